"""Home Assistant's discovery, against Mosquitto."""

import json
import re
import signal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fastad.errors import ConfigError, FastadError
from fastad.live.camera_status import CameraState
from fastad.live.notifications.discovery import Topics, create_slug, format_device_config
from tests.support.mqtt_client import publish_mqtt, subscribe_mqtt
from tests.support.notifications import create_alert, create_receivers, run_receivers
from tests.support.servers import PASSWORD, WatchProcess, create_mqtt_broker, wait_until

pytestmark = pytest.mark.usefixtures("short_backoff")

GATE_CONFIG_TOPIC = "homeassistant/device/fastad_site/gate/config"


@pytest.fixture
def broker(tmp_path):
    with create_mqtt_broker(tmp_path) as broker:
        broker.url = f"mqtt://127.0.0.1:{broker.port}"
        yield broker


def wait_for_states(received, expected):
    """Wait until each subtopic of `fastad/site` in `expected` has that as its last payload."""
    items = {(f"fastad/site/{topic}", payload) for topic, payload in expected.items()}
    wait_until(lambda: items <= dict(received).items())


@given(st.lists(st.text() | st.text("aA_ -/+#é", max_size=3), unique=True))
def test_any_names_give_valid_and_distinct_topics_and_ids(names):
    unique_ids = []
    for name in names:
        assert re.fullmatch(r"[a-z0-9_-]{1,57}", create_slug(name))
        config = json.loads(format_device_config(Topics("site", "homeassistant"), name, None))
        unique_ids += [component["unique_id"] for component in config["components"].values()]
    assert len({*unique_ids}) == 5 * len(names)


def test_slugs_are_stable():
    assert list(map(create_slug, ["gate", "Back door"])) == ["gate", "back_door-5c0875da"]


@pytest.mark.parametrize("suffix", ["/a/b", "/+", "?prefix=a", "?discovery_prefix=%23", "#"])
def test_invalid_url_is_an_error_without_its_password(suffix):
    with pytest.raises(ConfigError, match="home_assistant must") as error:
        create_receivers({}, home_assistant=f"mqtt://user:{PASSWORD}@127.0.0.1{suffix}")
    assert PASSWORD not in str(error.value)


def test_entities_follow_the_camera(broker, tmp_path):
    with subscribe_mqtt(broker.port) as received:
        with run_receivers(
            tmp_path, {"gate": {}}, home_assistant=f"{broker.url}/site"
        ) as receivers:
            wait_for_states(received, {"availability": b"online", "gate/availability": b"offline"})
            receivers.recorders["gate"].set_state(CameraState.WATCHING)
            for alert in map(create_alert, "ab"):
                receivers.send(alert, "gate")
            receivers.send(create_alert("a", "closed"), "gate")
            receivers.send(create_alert("c", picture=b"jpeg"), "gate")
            wait_until(lambda: b'"c"' in dict(received).get("fastad/site/gate/event", b""))
            wait_for_states(received, {"gate/availability": b"online", "gate/anomaly": b"ON"})
            topics = [topic for topic, _ in received if topic.endswith(("event", "snapshot"))]
            assert [topic.split("/")[-1] for topic in topics[-3:]] == [
                "snapshot",
                "last_event",
                "event",
            ]
            for alert_id in "bc":
                receivers.send(create_alert(alert_id, "closed"), "gate")
            receivers.recorders["gate"].set_state(CameraState.OFFLINE, "timed out")
            problem = b'{"cause": "timed out", "camera_state": "offline"}'
            expected = {"gate/anomaly": b"OFF", "gate/availability": b"offline"}
            wait_for_states(
                received, expected | {"gate/problem": problem, "gate/snapshot": b"jpeg"}
            )
        wait_for_states(received, {"availability": b"offline"})
    config_text = dict(received)[GATE_CONFIG_TOPIC].decode()
    assert {*re.findall(r'topic": "(.*?)"', config_text)} == dict(received).keys() - {
        GATE_CONFIG_TOPIC
    }


def test_all_is_republished_after_a_broker_restart_and_a_birth_message(broker, tmp_path):
    with run_receivers(tmp_path, {"gate": {}}, home_assistant=f"{broker.url}/site") as receivers:
        with subscribe_mqtt(broker.port) as received:
            wait_for_states(received, {"availability": b"online"})
        broker.kill()
        wait_until(lambda: receivers.get_statuses()[0].error)
        for index in range(3):
            alert = create_alert(str(index), age_seconds=600, picture=b"%d" % index)
            receivers.send(alert, "gate")
        wait_until(lambda: receivers.get_statuses()[0].merged_count == 2)
        broker.start()
        with subscribe_mqtt(broker.port) as received:
            expected = {"availability": b"online", "gate/anomaly": b"ON", "gate/snapshot": b"2"}
            wait_for_states(received, expected)
            wait_until(lambda: receivers.get_statuses()[0].delivered_count)
            received.clear()
            publish_mqtt(broker.port, "homeassistant/status", "online")
            wait_for_states(received, expected)
            wait_until(lambda: {GATE_CONFIG_TOPIC, "fastad/site/gate/event"} <= {*dict(received)})
        wait_until(lambda: not receivers.get_statuses()[0].error)


def test_removed_camera_is_cleaned_up_without_touching_another_process(broker, tmp_path):
    def list_devices():
        return sorted(
            t.split("/")[3] for t, payload in dict(received).items() if payload[:4] == b'{"de'
        )

    settings = {"home_assistant": broker.url}
    with (
        subscribe_mqtt(broker.port) as received,
        run_receivers(tmp_path / "a", {"gate": {}, "yard": {}}, **settings),
    ):
        with run_receivers(tmp_path / "b", {"gate": {}, "yard": {}}, **settings):
            wait_until(lambda: list_devices() == ["gate", "gate", "yard", "yard"])
        with run_receivers(tmp_path / "b", {"gate": {}}, **settings):
            wait_until(lambda: list_devices() == ["gate", "gate", "yard"])
            with pytest.raises(FastadError, match="give each its own name"):
                create_receivers({}, **settings).open(tmp_path / "b", print, print)
        wait_until(
            lambda: sum("/yard/" in t for t, payload in dict(received).items() if payload) == 4
        )


@pytest.mark.slow
def test_sensor_is_not_stuck_on_after_a_kill(broker, sample_directory, tmp_path):
    url = f"{broker.url}/site"
    arguments = [sample_directory / "incident.mp4", "--model", sample_directory / "scene.model"]
    options = ["--name", "gate", "--speed", 2, "--state", tmp_path, "--home-assistant", url]
    with subscribe_mqtt(broker.port) as received:
        with WatchProcess(*arguments, *options) as watch:
            wait_for_states(received, {"gate/anomaly": b"ON"})
            watch.stop(signal.SIGKILL)
        wait_for_states(received, {"availability": b"offline"})
        received.clear()
        with run_receivers(tmp_path, {"gate": {}}, home_assistant=url):
            wait_for_states(received, {"availability": b"online", "gate/anomaly": b"OFF"})
