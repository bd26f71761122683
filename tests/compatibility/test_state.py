"""State directories, outboxes and messages of `fastad watch`, as each release wrote them."""

import json
import math
import sys
from collections import namedtuple
from contextlib import closing
from datetime import datetime
from pathlib import Path
from urllib.parse import urlsplit

import msgspec
import pytest

import fastad
from fastad.core.config import FitConfig
from fastad.live.camera_names import parse_addresses, resolve_state_directory
from fastad.live.sample_buffer import BufferedSequence, load_sequences
from fastad.live.sinks import MqttSink
from fastad.live.state_directory import StateDirectory
from fastad.schemas import encode_json
from fastad.schemas.resume import FitOptionsSchema
from fastad.training.trainer import Trainer
from tests.compatibility import RELEASES, STORED_DIRECTORY
from tests.stored.state import CAMERA_URL, WEBHOOK_URL, redirect_webhook, replace_camera
from tests.support.live_sources import (
    collect_messages,
    get_closed_alerts,
    get_message_kind,
    send_response,
)
from tests.support.servers import run_http_server

OUTBOX_RELEASES = [name for name in RELEASES if (STORED_DIRECTORY / name / "state/outbox").exists()]
METADATA_RELEASES = [
    name for name in RELEASES if any((STORED_DIRECTORY / name).glob("state/*/camera.json"))
]
REFERENCE_DIRECTORY = STORED_DIRECTORY / "0.3.0"
CAMERA_DIRECTORY_NAME = "camera.invalid_live_a16a37-3db6a38e"


def get_directory_name(root, trainer):
    (address,) = parse_addresses([CAMERA_URL], ["gate"], False)
    return resolve_state_directory(root, address, trainer.get_cache_key_fields()).name


def read_spooled_messages(directory):
    return [path.read_text() for path in sorted(directory.glob("state/outbox/*/*.json"))]


@pytest.mark.usefixtures("release")
def test_camera_resumes_from_stored_state_without_warm_up():
    watch = fastad.Watch(CAMERA_URL.replace("password", "changed"), state="state", speed=math.inf)
    with replace_camera("incident.mp4"):
        messages = collect_messages(
            watch, lambda message: get_message_kind(message) in ("closed", "lost")
        )
    assert get_message_kind(messages[0]) == "ready"
    assert get_closed_alerts(messages)
    assert [path.parent.name for path in Path("state").glob("*/camera.model")] == [
        CAMERA_DIRECTORY_NAME
    ]


@pytest.mark.parametrize("release", METADATA_RELEASES, indirect=True)
@pytest.mark.parametrize("ignore", [[], [(0, 0, 40, 20)]])
@pytest.mark.usefixtures("release")
def test_stored_metadata_finds_the_state_and_tells_whether_the_regions_changed(ignore):
    expected = json.loads(Path("state", CAMERA_DIRECTORY_NAME, "camera.json").read_text())
    (address,), trainer = (
        parse_addresses([CAMERA_URL], [], False),
        Trainer(FitConfig(ignore=ignore)),
    )
    with closing(StateDirectory(Path("state"), address, trainer)) as directory:
        model, sequences = directory.load(pytest.fail)
    assert model
    assert sequences
    assert encode_json(directory.metadata).items() >= expected.items()
    assert (expected["regions"] == trainer.regions.compute_digest()) == (not ignore)


def test_regions_have_the_hash_that_release_0_9_0_gave():
    config = FitConfig(watch=[[(0, 0), (90, 0), (0, 90)]], ignore=[(0, 0, 40, 20)])
    assert Trainer(config).regions.compute_digest()[:16] == "fbbcfdeafa458752"


@pytest.mark.usefixtures("release")
def test_sample_files_load_and_are_saved_with_equal_bytes(tmp_path):
    (model_path,) = Path("state").glob("*/camera.model")
    expected = {path.name: path.read_bytes() for path in model_path.parent.glob("*.safetensors")}
    sequences = load_sequences(model_path.parent, roi := fastad.load(model_path).roi)
    assert len(sequences) == len(expected) > 0
    for sequence in sequences:
        BufferedSequence(sequence.read(), roi).save(tmp_path)
    assert {path.name: path.read_bytes() for path in tmp_path.glob("*.safetensors")} == expected


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, "gate-9a5f80ed"),
        ({"false_alarms": 2}, "gate-9a5f80ed"),
        ({"grid": 2}, "gate-1407a3ef"),
        ({"exact": True}, "gate-127c0dbe"),
        ({"method": "paper", "size": 4}, "gate-6fe6526f"),
        ({"ignore": [(0, 0, 40, 20)]}, "gate-88dd75dd"),
        ({"watch": [(0, 0, 40, 20)]}, "gate-49bb7cca"),
    ],
)
def test_state_directory_has_the_name_that_release_0_3_0_gave(tmp_path, options, expected):
    assert get_directory_name(tmp_path, Trainer(FitConfig(**options))) == expected


def test_added_settings_keep_the_state_directory(tmp_path, monkeypatch):
    class ExtendedOptions(FitOptionsSchema, kw_only=True):
        added: float = msgspec.field(name="added", default=0.5)

    monkeypatch.setattr(sys.modules[Trainer.__module__], FitOptionsSchema.__name__, ExtendedOptions)
    trainer = Trainer(FitConfig())
    extended_class = namedtuple("ExtendedDecodeOptions", [*trainer.decode_options._fields, "added"])
    trainer.decode_options = extended_class(*trainer.decode_options, False)
    assert get_directory_name(tmp_path, trainer) == "gate-9a5f80ed"


@pytest.mark.parametrize("release", OUTBOX_RELEASES, indirect=True)
@pytest.mark.usefixtures("release")
def test_spooled_messages_are_delivered_unchanged_and_in_order():
    expected, delivered = read_spooled_messages(Path()), []

    def accept_message(request):
        delivered.append(request.rfile.read(int(request.headers["Content-Length"])).decode())
        send_response(request)

    options = {"state": "state", "webhook": WEBHOOK_URL, "speed": math.inf}
    with run_http_server(accept_message) as url, redirect_webhook(urlsplit(url).port):
        list(fastad.Watch("incident.mp4", fastad.load("cues.model"), **options))
    assert [json.loads(line)["state"] for line in expected] == ["notice", "open", "closed"]
    assert delivered[: len(expected)] == expected
    assert read_spooled_messages(Path()) == []


def test_mqtt_spool_has_the_name_that_release_0_3_0_gave():
    sink = MqttSink("mqtts://guard:password@broker.invalid/site/alerts")
    assert sink.spool_key == "mqtts_broker.invalid_8883-797a85c44309"


@pytest.mark.parametrize("release", ["0.3.0"], indirect=True)
@pytest.mark.usefixtures("release")
def test_alerts_have_the_keys_and_types_of_release_0_3_0():
    def describe_layout(line):
        return [(key, type(value)) for key, value in json.loads(line).items()]

    watch = fastad.Watch("incident.mp4", fastad.load("cues.model"), clips="new", speed=math.inf)
    lines = [message.to_json() for message in watch if isinstance(message, fastad.Alert)]
    expected = Path("alerts.jsonl").read_text().splitlines()
    added_keys = [("threshold", float), ("frame_size", list), ("clip_start", float)]
    assert list(map(describe_layout, lines)) == [
        describe_layout(line) + added_keys for line in expected
    ]


def test_alerts_serialize_to_the_bytes_of_release_0_3_0():
    printed_lines = (REFERENCE_DIRECTORY / "alerts.jsonl").read_text().splitlines()
    for line in printed_lines + read_spooled_messages(REFERENCE_DIRECTORY)[1:]:
        source, state, alert_id, time, snapshot, clip, *event = json.loads(line).values()
        time, event = datetime.fromisoformat(time), fastad.Event(*event)
        assert fastad.Alert(source, state, alert_id, time, event, snapshot, clip).to_json() == line


def test_notices_serialize_to_the_bytes_of_release_0_3_0():
    line = read_spooled_messages(REFERENCE_DIRECTORY)[0]
    source, kind, text, time, _ = json.loads(line).values()
    arguments = source, kind, text, datetime.fromisoformat(time)
    assert fastad.Notice(*arguments).to_json() == line
    assert fastad.Notice(*arguments, "é\udcff.jpg").to_json() == line.replace(
        '"state"', r'"path": "\u00e9\udcff.jpg", "state"'
    )
