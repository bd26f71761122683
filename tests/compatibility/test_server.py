"""What `fastad serve` stored in each release. Every test uses it from another directory."""

import json
import shutil
from base64 import b64decode
from pathlib import Path
from urllib.parse import urlsplit

import pytest

import fastad
from fastad.labels.verdicts import read_verdicts
from fastad.live.camera_monitor import CameraMonitor
from fastad.teaching.teacher import Teacher
from tests.compatibility import STORED_DIRECTORY
from tests.compatibility.test_resume import select_stored_keys
from tests.serve.api.helpers import get_json, measure_video_seconds
from tests.stored.batch import decompress_file
from tests.stored.server import (
    CAMERA_NAME,
    CONFIG_PATH,
    DIRECTORY_NAME,
    INDEX_DIRECTORY,
    describe_index,
    redirect_hosts,
    teach_in_process,
)
from tests.support.inbox_indexes import create_client
from tests.support.inbox_servers import run_server
from tests.support.live_sources import get_closed_alerts, send_response
from tests.support.mqtt_client import subscribe_mqtt
from tests.support.notifications import serve_phone
from tests.support.servers import create_mqtt_broker, run_http_server, wait_until


@pytest.fixture(
    params=sorted(STORED_DIRECTORY.glob(f"*/{DIRECTORY_NAME}")), ids=lambda path: path.parent.name
)
def expected(request, tmp_path, monkeypatch):
    """Change into a copy of a release's directory, and return what that release served."""
    monkeypatch.chdir(shutil.copytree(request.param, tmp_path / "stored"))
    decompress_file("camera.model.xz")
    return json.loads(Path("expected.json").read_text())


def create_watch():
    """Return the stored camera, with no receivers."""
    receivers = {"webhook": (), "notify": (), "home_assistant": None}
    return fastad.Watch.from_config(CONFIG_PATH, index=INDEX_DIRECTORY, state="state", **receivers)


def read_outbox(pattern):
    """Return each message and its picture, or None, in the directory that matches `pattern`."""
    return [
        (json.loads(path.read_text()), picture.read_bytes() if picture.exists() else None)
        for path in sorted(INDEX_DIRECTORY.glob(f"outbox/{pattern}/*.json"))
        for picture in [path.with_suffix(".jpg")]
    ]


def test_index_is_served_as_in_its_release(expected):
    del expected["discovery"]
    with run_server(INDEX_DIRECTORY) as server:
        assert select_stored_keys(describe_index(server.client), expected) == expected
        for event in expected["events"]:
            assert measure_video_seconds(server.client.get(event["clip_url"])) > event["duration"]
            assert server.client.get(event["picture_url"]).headers["content-type"] == "image/jpeg"
    statuses = [event["status"] for event in expected["events"]]
    assert statuses == ["incident", "new", "silenced", "normal"]
    assert any("deleted by retention" in note for note in expected["pruned_notes"])


@pytest.mark.usefixtures("expected")
def test_verdicts_on_events_apply_to_their_clips():
    verdicts = read_verdicts(INDEX_DIRECTORY)
    assert [verdict.label for verdict in verdicts] == ["normal", "incident"]
    assert {Path(v.video_path).parent for v in verdicts} == {(INDEX_DIRECTORY / "clips").resolve()}


def test_normal_verdict_silences_a_repeat_until_it_is_undone(expected):
    assert get_closed_alerts(create_watch()) == []
    client, normal_id = create_client(INDEX_DIRECTORY), expected["events"][-1]["id"]
    silenced_events = get_json(client, "events", status="silenced")["events"]
    assert [event["silenced_by"] for event in silenced_events] == [normal_id] * 2
    client.delete(f"/api/events/{normal_id}/verdict").raise_for_status()
    counts = get_json(client, "inbox")["counts"]
    assert counts == {"new": 4, "silenced": 0, "normal": 0, "incident": 1}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("deleted_patterns", "training_count"),
    [(["clips"], 0), (["clips", "rankers/*/run-*"], 1), (["rankers"], 1)],
    ids=["from the run", "from the examples", "from the clips"],
)
@pytest.mark.usefixtures("expected")
def test_incident_verdict_still_teaches_its_camera(monkeypatch, deleted_patterns, training_count):
    pytest.importorskip("torch", reason="needs the extra cade")
    for pattern in deleted_patterns:
        shutil.rmtree(*INDEX_DIRECTORY.glob(pattern))
    push_frame = CameraMonitor._push_frame

    def teach_and_push_frame(monitor, frame):
        if 1 <= frame.time < 2:  # the camera has its model, and no object is in view yet
            teacher.update_rankers()
        push_frame(monitor, frame)

    monkeypatch.setattr(CameraMonitor, "_push_frame", teach_and_push_frame)
    with teach_in_process() as training_mock:
        teacher = Teacher(INDEX_DIRECTORY, (watch := create_watch())._runtime)
        alerts = get_closed_alerts(watch)
    assert "from 1 incident, 1 normal verdict" in teacher.get_status(CAMERA_NAME).message
    assert training_mock.call_count == training_count
    assert [(alert.event.cue, alert.event.start > 9) for alert in alerts] == [("learned", True)]


def test_outbox_is_delivered_and_home_assistant_keeps_its_entities(expected, tmp_path):
    alerts, notifications, events = map(read_outbox, ["http_*", "notify_*", "home_assistant_*"])
    assert [len(alerts), len(notifications), len(events)] == [8, 4, 4]
    discovery, bodies = expected["discovery"], []
    topics = {
        key: component.get("state_topic") or component["image_topic"]
        for key, component in discovery["components"].items()
    }

    def accept_message(request):
        bodies.append(json.loads(request.rfile.read(int(request.headers["Content-Length"]))))
        send_response(request)

    with (
        run_http_server(accept_message) as url,
        serve_phone() as phone,
        create_mqtt_broker(tmp_path) as broker,
        subscribe_mqtt(broker.port) as received,
        redirect_hosts([urlsplit(url).port, urlsplit(phone.url).port, broker.port]),
    ):
        list(fastad.Watch.from_config(CONFIG_PATH, index=INDEX_DIRECTORY, state=INDEX_DIRECTORY))
        wait_until(lambda: json.loads(dict(received).get(topics["event"], "{}")) == events[-1][0])
    assert not list(INDEX_DIRECTORY.glob("outbox/*/*"))

    pictures = [b64decode(body.pop("picture", "")) or None for body in bodies]
    assert list(zip(bodies, pictures, strict=True)) == alerts
    for message, (notification, picture) in zip(phone.delivered, notifications, strict=True):
        assert message["title"] == notification["title"]
        assert message["message"].splitlines() == [*notification["lines"], notification["link"]]
        assert b64decode(message["attachments"][0]["base64"]) == picture
    assert dict(received)[topics["snapshot"]] == events[-1][1]
    config = json.loads(dict(received)[discovery["topic"]])
    assert config["device"]["identifiers"] == discovery["identifiers"]
    components = discovery["components"]
    assert select_stored_keys(config["components"], components) == components
