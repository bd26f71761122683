"""Notifications through Apprise, to HTTP receivers on the loopback interface."""

import io
import json
import logging
import re
from base64 import b64decode

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import fastad
from fastad.errors import ConfigError
from fastad.live import event_recorder
from fastad.live.camera_status import CameraState
from fastad.live.notifications import failure_debouncer
from fastad.live.notifications.apprise_sink import neutralize_markup
from tests.support.faults import raise_disk_full
from tests.support.live_sources import collect_alerts_and_notices, send_response
from tests.support.notifications import create_alert, create_receivers, run_receivers, serve_phone
from tests.support.servers import PASSWORD, run_http_server, serve_webhook, wait_until

pytest.importorskip("apprise")
pytestmark = pytest.mark.usefixtures("short_backoff")


def get_picture(message):
    (attachment,) = message["attachments"]
    return b64decode(attachment["base64"])


def test_event_is_sent_once_with_its_picture_and_link(invoke_watch, monkeypatch, tmp_path):
    with serve_phone() as phone, serve_webhook() as webhook:
        monkeypatch.setenv("FASTAD_NOTIFY", phone.url)
        options = ["--name", "back door", "--public-url", "https://inbox.example/"]
        result = invoke_watch(*options, "--webhook", webhook.url, "--send-pictures")
    (message,), (open_alert, closed_alert) = phone.delivered, webhook.delivered
    reason, time, link = message["message"].splitlines()
    assert message["title"] == "back door: unusual activity"
    assert reason.lower() == open_alert["reason"]
    assert time.endswith(open_alert["time"][11:19])
    assert link == "https://inbox.example/#event/" + open_alert["id"].replace(" ", "%20")
    assert get_picture(message) == b64decode(open_alert.pop("picture"))
    assert [open_alert, closed_alert] == list(map(json.loads, result.stdout.splitlines()))
    pixels = np.array(Image.open(io.BytesIO(get_picture(message))), int)
    x, y, _, height = open_alert["box"]
    red, _, blue = pixels[y + height // 2, x + 1]
    assert red > blue + 60  # the amber outline
    assert list((tmp_path / "state").rglob("*.*g")) == []


def test_picture_is_sent_when_the_clips_directory_is_full(
    sample_directory, model, tmp_path, monkeypatch
):
    def reserve_temp_path(path, display_path, reserve_fn=event_recorder.reserve_temp_path):
        is_full = path.parent == tmp_path / "clips"
        return raise_disk_full() if is_full else reserve_fn(path, display_path)

    monkeypatch.setattr(event_recorder, "reserve_temp_path", reserve_temp_path)
    with serve_phone() as phone:
        options = {"clips": tmp_path / "clips", "state": tmp_path, "notify": phone.url}
        alerts, _ = collect_alerts_and_notices(sample_directory / "incident.mp4", model, **options)
    assert get_picture(phone.delivered[0]).startswith(b"\xff\xd8")
    assert "snapshots and clips lost: 2" in phone.delivered[-1]["message"].lower()
    assert list(map(type, alerts)) == [fastad.Alert] * 2


def test_picture_survives_a_restart(tmp_path):
    with serve_phone(lambda message: 503) as phone:
        cameras = {"gate": {"notify": phone.url}}
        with run_receivers(tmp_path, cameras) as receivers:
            receivers.send(create_alert("a", picture=b"jpeg"), "gate")
            wait_until(lambda: receivers.get_statuses()[0].error)
            (status,) = receivers.get_statuses()
        assert (status.name, status.queued_count) == ("JSON", 1)
        assert status.error == "the server responded with status 503"
        phone.get_status = lambda message: 200
        with run_receivers(tmp_path, cameras) as receivers:
            wait_until(lambda: not receivers.get_statuses()[0].queued_count)
    assert get_picture(phone.delivered[0]) == b"jpeg"
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == []


def test_backlog_becomes_one_summary_with_the_strongest_picture(tmp_path):
    with serve_phone(lambda message: 503) as phone:
        cameras = {name: {"notify": phone.url} for name in ("gate", "yard")}
        with run_receivers(tmp_path, cameras) as receivers:
            for index in range(60):
                name, score = "yard" if index % 3 else "gate", 2 + (index == 7)
                fields = {"age_seconds": 9000 - index, "picture": b"%d" % index, "score": score}
                receivers.send(create_alert(str(index), source=name, **fields), name)
            wait_until(lambda: receivers.get_statuses()[0].queued_count <= 5)
        phone.get_status = lambda message: 200
        with run_receivers(tmp_path, cameras) as receivers:
            receivers.send(create_alert("new"), "gate")
            wait_until(lambda: not receivers.get_statuses()[0].queued_count)
    # A request that was in flight at the restart is repeated.
    delivered = {message["message"]: message for message in phone.delivered}.values()
    summary, *others = sorted(delivered, key=lambda message: "delayed" not in message["title"])
    merged_count = 61 - len(others)
    assert len(others) <= 5
    assert summary["title"] == f"{merged_count} events while notifications were delayed"
    assert sum(map(int, re.findall(r"(?:gate|yard): (\d+)", summary["message"]))) == merged_count
    assert get_picture(summary) == b"7"


def test_service_that_refuses_attachments_gets_the_text(tmp_path, request):
    logging.disable(logging.ERROR)  # as the command does
    request.addfinalizer(lambda: logging.disable(logging.NOTSET))
    requests = []

    def handle_request(request):
        body = request.rfile.read(int(request.headers["Content-Length"]))
        requests.append((request.headers["X-Click"], body))
        if body == b"jpeg":
            return send_response(request, b'{"code": 40014}', 400)
        return send_response(request)

    with run_http_server(handle_request) as url:
        cameras = {"gate": {"notify": url.replace("http", "ntfy") + "/topic"}}
        with run_receivers(tmp_path, cameras, public_url="http://inbox.example") as receivers:
            receivers.send(create_alert("a", picture=b"jpeg"), "gate")
            wait_until(lambda: receivers.get_statuses()[0].delivered_count)
    _, (click_url, body) = requests
    assert click_url == "http://inbox.example/#event/a"
    assert json.loads(body)["message"].startswith("Faster than usual\n")


def test_messages_go_only_to_their_cameras_receivers(tmp_path, monkeypatch):
    monkeypatch.setattr(failure_debouncer, "_FAILURE_DELAY_SECONDS", 0)
    monkeypatch.setattr(failure_debouncer, "_MIN_RECOVERY_DELAY_SECONDS", 0)
    with serve_phone() as phone, serve_phone() as other_phone, serve_webhook() as webhook:
        cameras = {
            "gate": {"notify": phone.url, "cooldown": 600},
            "yard": {"notify": other_phone.url, "webhook": webhook.url},
        }
        with run_receivers(tmp_path, cameras) as receivers:
            for alert_id in "ab":
                receivers.send(create_alert(alert_id), "gate")
            receivers.send(fastad.Notice("gate", "lost", "no video"), "gate")
            receivers.recorders["gate"].set_state(CameraState.OFFLINE, "timed out")
            wait_until(lambda: len(phone.delivered) == 2)
            receivers.recorders["gate"].set_state(CameraState.WATCHING)
            wait_until(lambda: len(phone.delivered) == 3)
            for _ in range(2):
                receivers.send(fastad.Notice("disk", "error", "files lost"))
            wait_until(lambda: not any(status.queued_count for status in receivers.get_statuses()))
    titles = ["gate: unusual activity", "gate: no video", "gate: video is back", "disk: error"]
    assert [message["title"] for message in phone.delivered] == titles
    assert [message["title"] for message in other_phone.delivered] == ["disk: error"]
    assert {message["source"] for message in webhook.delivered} == {"disk"}


@pytest.mark.parametrize(("settings", "expected_ids"), [({}, "abcd"), ({"max_age": "1d"}, "cd")])
def test_webhook_backlog_is_limited_only_with_retention(
    settings, expected_ids, tmp_path, monkeypatch
):
    monkeypatch.setattr("fastad.live.receivers._MAX_BACKLOG_WITH_RETENTION", 2)
    with serve_webhook() as webhook:
        cameras = {"gate": {"webhook": webhook.url}}
        receivers = create_receivers(cameras)
        receivers.open(tmp_path, print, print)
        for alert_id in "abcd":
            receivers.send(create_alert(alert_id), "gate")
        with run_receivers(tmp_path, cameras, **settings) as receivers:
            wait_until(lambda: not receivers.get_statuses()[0].queued_count)
    assert [message["id"] for message in webhook.delivered] == [*expected_ids]
    assert receivers.get_statuses()[0].dropped_count == 4 - len(expected_ids)
    assert [notice.kind for notice in receivers.notices].count("error") == bool(settings)


def test_receivers_are_checked_across_cameras():
    receivers = create_receivers({name: {"webhook": f"http://a.b/{name[0]}"} for name in "xy"})
    names = [status.name for status in receivers.get_statuses()]
    assert names == ["http://a.b:80", "http://a.b:80 (2)"]
    with pytest.raises(ConfigError, match="webhook has two URLs with the same address"):
        create_receivers({name: {"webhook": f"http://u:{name}@a.b"} for name in "xy"})


@pytest.mark.parametrize(
    "url",
    ["{}", "{}://x", "tgram://{}", "json://u:{}@[", "https://a.invalid/{}", "ntfy://[::1]/{}/b"],
)
def test_invalid_url_is_an_error_without_its_text(url, invoke_watch, caplog):
    caplog.set_level(1)
    result = invoke_watch("--notify", url.format(PASSWORD))
    assert (result.exit_code, result.stdout) == (2, "")
    assert "--notify" in result.stderr
    assert PASSWORD not in result.stderr + caplog.text


def test_failing_url_is_never_shown(invoke_watch, caplog, tmp_path):
    caplog.set_level(logging.DEBUG)
    with serve_phone(lambda message: 401) as phone:
        result = invoke_watch("--notify", f"{phone.url}/{PASSWORD}")
    assert result.exit_code == 1
    assert "JSON: the server responded with status 401" in result.stderr
    assert PASSWORD not in result.output + caplog.text
    for path in tmp_path.rglob("*"):
        assert PASSWORD.encode() not in (path.read_bytes() if path.is_file() else bytes(path))


def test_plain_names_are_not_changed():
    assert neutralize_markup("Tom & Ann's front_door #2 (é)") == "Tom & Ann's front_door #2 (é)"


@given(st.text("*_`~|<>[]()@&#;\\\n\0a ", max_size=20))
def test_text_has_no_markup(text):
    line = neutralize_markup(text)
    assert line.isprintable()
    assert not re.search(r"[*`~|<>\[\]@\\]|\b_|_\b|&#?\w+;|^#", line)
