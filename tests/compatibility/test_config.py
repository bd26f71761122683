"""The config file of every release that has one."""

import os
from unittest import mock

import pytest

from fastad.live.config_file import read_config
from tests.compatibility import STORED_DIRECTORY
from tests.stored.config import CONFIG_PATH, ENVIRONMENT


def get_values(config, names):
    return [getattr(config, name) for name in names.split()]


@pytest.mark.parametrize(
    "path", sorted(STORED_DIRECTORY.glob(f"*/{CONFIG_PATH}")), ids=lambda path: path.parts[-3]
)
def test_each_stored_key_keeps_its_meaning(path):
    with mock.patch.dict(os.environ, ENVIRONMENT):
        (gate, door), watch, server = read_config(path)
    directories = [str(path.parent / name) for name in ("cameras.index", "state", "clips")]
    assert get_values(watch, "index state clips") == directories
    assert get_values(watch, "padding_seconds max_age_seconds max_size_bytes") == [3, 604_800, 2e9]
    assert all(get_values(watch, "draw embed send_notices home_assistant public_url"))
    assert get_values(server, "port password teach") == [8123, "not a secret", False]
    assert list(server.allowed_hosts) == ["inbox.invalid"]

    assert gate.address.target == "rtsp://guard:p%40ss%2Fword@camera.invalid/gate"
    assert gate.config.webhook == "http://receiver.invalid/${literal}"
    assert get_values(gate.config, "warm_up timeout fps speed") == [90, 20, 12.5, 2]
    assert all(get_values(gate.config, "insecure mqtt notify send_pictures schedule"))
    assert gate.config.cooldown_seconds == 90
    assert get_values(gate.fit_config, "false_alarms grid exact bound size") == [2, 2, True, 60, 4]
    assert [len(regions) for regions in get_values(gate.fit_config, "watch ignore")] == [1, 1]

    assert (door.address.name, door.fit_config.false_alarms) == ("Back door", 6)
    assert door.user_model
    assert not door.config.webhook
    assert list(door.recognition_config.alert_on) == ["a ladder"]
    assert get_values(door.recognition_config, "encoder device ranker") == [
        "colors",
        "cpu",
        str(path.parents[1] / "run"),
    ]
