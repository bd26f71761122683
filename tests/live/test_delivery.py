"""Each alert is delivered, or spooled and retried, or reported as lost."""

import json
import math
import os
import subprocess
import sys
import threading

import pytest

import fastad
from fastad.core.alerts import HealthFilter
from fastad.live import watch_runtime
from fastad.live.sinks import MqttSink
from fastad.live.spool import Spool
from tests.support.faults import raise_disk_full
from tests.support.live_sources import get_notice_texts
from tests.support.servers import (
    PASSWORD,
    ServerProcess,
    WatchProcess,
    find_free_port,
    require_executable,
    run_http_server,
    serve_webhook,
)

TOKEN = "T0KENT0KEN"

pytestmark = pytest.mark.usefixtures("short_backoff")


def run_watch(sample_directory, state_directory, video_name, *options):
    model_options = [
        "--model",
        sample_directory / "scene.model",
        "--speed",
        "inf",
        "--state",
        state_directory,
    ]
    with WatchProcess(sample_directory / video_name, *model_options, *options) as process:
        process.exit_status = process.wait()
    return process


def test_alerts_survive_a_kill_and_a_corrected_password(sample_directory, tmp_path):
    with serve_webhook(lambda message: 401) as webhook:
        url = webhook.url.replace("//", f"//me:{PASSWORD}@") + f"/{TOKEN}?key={TOKEN}"
        options = [
            "--model",
            sample_directory / "scene.model",
            "--speed",
            "inf",
            "--state",
            tmp_path,
        ]
        with WatchProcess(
            sample_directory / "incident.mp4", *options, "--webhook", url
        ) as killed_process:
            killed_process.wait_for_alert(1)
        paths = list(tmp_path.rglob("*"))
        stored_text = str(paths) + "".join(path.read_text() for path in paths if path.is_file())
        webhook.get_response = lambda message: 204
        restarted_process = run_watch(
            sample_directory, tmp_path, "normal.mp4", "--webhook", url.replace("hunter", "")
        )
    assert restarted_process.exit_status == 0
    assert [message | {"printed": 0} for message in webhook.delivered] == [
        alert | {"printed": 0} for alert in killed_process.alerts
    ]
    assert not list(tmp_path.rglob("*.json"))
    for secret in (PASSWORD, TOKEN):
        assert secret not in stored_text + str(
            [killed_process.stderr_lines, restarted_process.stderr_lines, webhook.delivered]
        )


def test_alerts_are_not_sent_to_another_path(sample_directory, model, tmp_path, monkeypatch):
    monkeypatch.setattr(watch_runtime, "_EOF_DRAIN_TIMEOUT_SECONDS", 0.2)
    options = {"speed": math.inf, "state": tmp_path}
    with serve_webhook(lambda message: 503) as webhook:
        first_messages = list(
            fastad.Watch(
                sample_directory / "incident.mp4", model, webhook=f"{webhook.url}/a", **options
            )
        )
        second_messages = list(
            fastad.Watch(
                sample_directory / "normal.mp4", model, webhook=f"{webhook.url}/b", **options
            )
        )
    assert get_notice_texts(first_messages, "undelivered")[-1].startswith(
        "undelivered messages: 2;"
    )
    assert get_notice_texts(first_messages, "error") == []
    assert "holds messages for another path" in get_notice_texts(second_messages, "undelivered")[0]
    assert len(list(tmp_path.rglob("*.json"))) == 2
    assert "/b" not in webhook.paths


def test_alerts_neither_sent_nor_spooled_give_exit_status_1(invoke_watch, monkeypatch):
    monkeypatch.setattr(Spool, "write_message", raise_disk_full)
    monkeypatch.setattr(watch_runtime, "_EOF_DRAIN_TIMEOUT_SECONDS", 20)
    with serve_webhook() as webhook:
        assert invoke_watch("--webhook", webhook.url).exit_code == 0
        assert [message.get("kind") for message in webhook.delivered] == [None, "unsaved", None]
        monkeypatch.setattr(watch_runtime, "_EOF_DRAIN_TIMEOUT_SECONDS", 0)
        webhook.get_response = lambda message: 503
        result = invoke_watch("--webhook", webhook.url)
    assert result.exit_code == 1
    assert "messages lost: 3" in result.stderr


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_log_on_a_full_disk_does_not_end_the_alerts(sample_directory, tmp_path):
    command = [
        sys.executable,
        "-m",
        "fastad",
        "watch",
        sample_directory / "incident.mp4",
        "--speed",
        "inf",
    ]
    command += ["--model", sample_directory / "scene.model", "--state", tmp_path]
    with serve_webhook() as webhook, open("/dev/full", "w") as log:
        process = subprocess.run([*command, "--webhook", webhook.url], stdout=log, stderr=log)
    kinds = sorted(message.get("kind", message["state"]) for message in webhook.delivered)
    assert (process.returncode, kinds) == (1, ["closed", "open", "unsaved", "unsaved"])


def test_each_webhook_gets_every_alert(invoke_watch, monkeypatch):
    monkeypatch.setattr(watch_runtime, "_EOF_DRAIN_TIMEOUT_SECONDS", 20)
    with serve_webhook() as first_webhook, serve_webhook() as second_webhook:
        result = invoke_watch("--webhook", first_webhook.url, "--webhook", second_webhook.url)
    alerts = [json.loads(line) for line in result.stdout.splitlines()]
    assert first_webhook.delivered == second_webhook.delivered == alerts != []


def test_acl_denial_is_an_error_and_keeps_the_alerts(invoke_watch, tmp_path):
    port, acl_path, config_path = find_free_port(), tmp_path / "acl", tmp_path / "mosquitto.conf"
    acl_path.write_text("topic readwrite allowed/#\n")
    config = f"listener {port} 127.0.0.1\nallow_anonymous true\nuser root\nacl_file {acl_path}\n"
    config_path.write_text(config)
    with ServerProcess([require_executable("mosquitto"), "-c", config_path], port):
        MqttSink(f"mqtt://127.0.0.1:{port}/allowed/a").send("1")
        result = invoke_watch("--mqtt", f"mqtt://127.0.0.1:{port}/denied")
    assert result.exit_code == 1
    assert "the broker rejected a message (Not authorized)" in result.stderr
    assert len(list(tmp_path.rglob("*.json"))) == 2


@pytest.mark.slow
def test_hung_and_unreachable_sinks_do_not_delay_alerts_or_exit(sample_directory, tmp_path):
    release_event = threading.Event()
    with run_http_server(lambda request: release_event.wait(60)) as url:
        options = ["--webhook", url, "--mqtt", f"mqtt://me:{PASSWORD}@127.0.0.1:{find_free_port()}"]
        options += ["--model", sample_directory / "scene.model", "--speed", 4, "--state", tmp_path]
        with WatchProcess(sample_directory / "incident.mp4", *options) as watch:
            assert watch.wait_for_alert(1)["state"] == "closed"
            assert watch.stop() == 0
        release_event.set()
    assert sum("undelivered messages: 2" in line for line in watch.stderr_lines) == 2
    assert len(list(tmp_path.rglob("*.json"))) == 4
    assert PASSWORD not in "".join(watch.stderr_lines)


def test_sinks_receive_outage_and_recovery_notices_by_default(model, get_video_path, tmp_path):
    data, responses = get_video_path("a.ts").read_bytes()[:60_000], [200, 503]

    def serve_camera(request):
        request.send_response(status := responses.pop() if responses else 200)
        request.end_headers()
        request.wfile.write(data if status == 200 else b"")

    with run_http_server(serve_camera) as url, serve_webhook() as webhook:
        watch = fastad.Watch(url, model, webhook=webhook.url, state=tmp_path)
        for message in watch:
            if getattr(message, "kind", None) == "gap":
                watch.stop()
    kinds = [message["kind"] for message in webhook.delivered if message["state"] == "notice"]
    assert kinds[:4] == ["lost", "ready", "lost", "gap"]


def test_health_filter_skips_routine_notices():
    kinds = [
        "warm-up",
        "ready",
        "damage",
        "dropped",
        "dropped",
        "waiting",
        "ready",
        "ready",
        "view",
    ]
    notices = filter(
        HealthFilter().accept_message, (fastad.Notice("a", kind, "") for kind in kinds)
    )
    assert [notice.kind for notice in notices] == ["dropped", "waiting", "ready", "view"]


def test_slow_reader_gets_every_message(sample_directory, model):
    watch = fastad.Watch(sample_directory / "normal.mp4", model, speed=math.inf)
    for index in range(1500):
        watch._runtime.emit(fastad.Notice("camera", "input", str(index)))
    assert get_notice_texts(watch, "input")[:1500] == [str(index) for index in range(1500)]
