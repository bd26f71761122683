"""`fastad watch` against real servers, which are killed, suspended and restarted."""

import base64
import json
import signal
import socket
import subprocess
import sys
import time
from datetime import datetime
from io import BytesIO

import pytest
from PIL import Image

import fastad
from fastad.preprocessing.resampling import can_skip_frame
from fastad.scoring.detector import Detector
from tests.support.media import read_gray_frames, write_video
from tests.support.mqtt_client import subscribe_mqtt
from tests.support.servers import (
    PASSWORD,
    WatchProcess,
    create_mqtt_broker,
    create_rtsp_server,
    run_http_server,
    serve_mid_stream,
    wait_until,
)

CAMERA_ENCODER_OPTIONS = {"preset": "ultrafast", "g": "5", "qp": "15"}


@pytest.fixture(scope="module")
def loop_video_path(tmp_path_factory, incident_frames):
    """An eight-second video with an incident from 2 to 6 s."""
    path = tmp_path_factory.mktemp("loop") / "loop.mp4"
    return write_video(path, incident_frames[30:110], options=CAMERA_ENCODER_OPTIONS)


@pytest.mark.slow
def test_rtsp_camera_reconnects_after_crash_and_stall(
    loop_video_path, sample_directory, model, tmp_path
):
    (expected,) = fastad.detect(loop_video_path, model).events
    options = [
        "--model",
        sample_directory / "scene.model",
        "--timeout",
        2,
        "--clips",
        tmp_path / "clips",
    ]
    with (
        create_rtsp_server(tmp_path, loop_video_path) as server,
        WatchProcess(server.url, *options) as watch,
    ):
        open_alert, closed_alert = watch.wait_for_alert(0), watch.wait_for_alert(1)
        assert [open_alert["state"], closed_alert["state"], closed_alert["id"]] == [
            "open",
            "closed",
            open_alert["id"],
        ]
        assert closed_alert["source"] == f"rtsp://***@127.0.0.1:{server.port}/cam"
        assert (closed_alert["score"], closed_alert["box"]) == (expected.score, list(expected.box))
        started_at = datetime.fromisoformat(closed_alert["time"]).timestamp()
        assert started_at == pytest.approx(server.read_start_times()[0] + expected.start, abs=1)

        watch.wait_for_alert(2)
        server.kill()
        assert watch.wait_for_alert(3)["state"] == "closed"
        watch.wait_for_stderr("Connection refused")
        server.start()
        watch.wait_for_stderr("reconnected after")

        server.suspend()
        watch.wait_for_stderr("no data received within the timeout of 2 s")
        server.resume()
        watch.wait_for_stderr("reconnected after", 2)
        wait_until(lambda: watch.alerts[-1]["state"] == "open")
        assert watch.stop(signal.SIGINT) == 0
    assert [alert["state"] for alert in watch.alerts] == ["open", "closed"] * (
        len(watch.alerts) // 2
    )
    assert not any("between keyframes" in line for line in watch.stderr_lines)
    start_times = [alert["start"] for alert in watch.alerts]
    assert start_times == sorted(start_times)
    saved_paths = {alert[key] for alert in watch.alerts for key in ("clip", "snapshot")}
    assert saved_paths == set(map(str, (tmp_path / "clips").iterdir()))
    assert len(read_gray_frames(closed_alert["clip"])) > 10 * (
        closed_alert["end"] - closed_alert["start"] + 3
    )
    process_output = json.dumps([watch.alerts, watch.stderr_lines]).encode()
    for data in (process_output, *(path.read_bytes() for path in (tmp_path / "clips").iterdir())):
        assert PASSWORD.encode() not in data


@pytest.mark.slow
def test_wrong_password_ends_watch_and_is_redacted(loop_video_path, tmp_path):
    with create_rtsp_server(tmp_path, loop_video_path) as server:
        url = server.url.replace(PASSWORD, "wr0ng") + "?token=t0ken"
        with WatchProcess(url, "--state", tmp_path) as watch:
            assert watch.wait() == 1
    (line,) = watch.stderr_lines
    assert line.endswith("/cam?token=***: the user name or password was refused")
    assert "wr0ng" not in line


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_signal_stops_watch_blocked_in_connect(signal_number, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"rtsp://127.0.0.1:{listener.getsockname()[1]}/cam"
        with (
            WatchProcess(url, "--timeout", 600, "--state", tmp_path) as watch,
            listener.accept()[0],
        ):
            assert watch.stop(signal_number) == 0


@pytest.mark.parametrize(
    "exit_statement",
    [
        "threading.Thread(target=lambda: (input(), watch.stop())).start(); list(watch)",
        "threading.Thread(target=list, args=[watch], daemon=True).start(); input()",
    ],
    ids=["stopped", "abandoned"],
)
def test_no_reader_thread_remains_at_interpreter_exit(exit_statement, tmp_path):
    """A thread that is still inside PyAV can crash the process at interpreter shutdown."""
    program = f"""
import atexit, faulthandler, sys, threading
atexit.register(faulthandler.dump_traceback, sys.stdout)
import fastad
watch = fastad.Watch(sys.argv[1], timeout=1, state=sys.argv[2])
{exit_statement}"""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"rtsp://127.0.0.1:{listener.getsockname()[1]}/cam"
        command, pipe = [sys.executable, "-c", program, url, tmp_path], subprocess.PIPE
        with subprocess.Popen(command, stdin=pipe, stdout=pipe) as process, listener.accept()[0]:
            stacks, _ = process.communicate(b"\n", timeout=40)
    assert process.returncode == 0
    assert b"Current thread" in stacks
    assert b"packet_reader.py" not in stacks


@pytest.mark.slow
def test_mjpeg_over_http_uses_arrival_timestamps(incident_frames, sample_directory, tmp_path):
    def send_stream(request):
        request.send_response(200)
        request.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
        request.end_headers()
        started_at = time.monotonic()
        for frame_index, frame in enumerate(incident_frames[30:]):
            Image.fromarray(frame).save(jpeg := BytesIO(), "JPEG", quality=90)
            time.sleep(max(0, started_at + frame_index / 10 - time.monotonic()))
            header = f"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: {jpeg.tell()}\r\n\r\n"
            request.wfile.write(header.encode() + jpeg.getvalue() + b"\r\n")

    options = ["--model", sample_directory / "scene.model", "--clips", tmp_path]
    with run_http_server(send_stream) as url, WatchProcess(f"{url}/video.cgi", *options) as watch:
        closed_alert = wait_until(
            lambda: [
                alert for alert in watch.alerts if alert["state"] == "closed" and alert["end"] > 4
            ]
        )[0]
        assert watch.stop() == 0
    assert closed_alert["end"] - closed_alert["start"] == pytest.approx(3.8, abs=0.8)
    assert closed_alert["clip"].endswith(".mkv")
    assert len(read_gray_frames(closed_alert["clip"])) > 50


@pytest.mark.parametrize("is_live", [False, True])
def test_http_file_ends_and_live_mp4_reconnects(incident_frames, model, tmp_path, is_live):
    muxer = {"movflags": "frag_keyframe+empty_moov"}
    path = write_video(
        tmp_path / "a.mp4", incident_frames[:20], muxer=muxer, options=CAMERA_ENCODER_OPTIONS
    )

    def handle_request(request):
        request.send_response(200)
        if not is_live:
            request.send_header("Content-Length", path.stat().st_size)
        request.end_headers()
        request.wfile.write(path.read_bytes())

    with run_http_server(handle_request) as url:
        watch, kinds = fastad.Watch(url, model, speed=20), []
        for notice in watch:
            kinds.append(notice.kind)
            if notice.kind == "gap":
                watch.stop()
    assert kinds[:3] == (["ready", "lost", "gap"] if is_live else ["ready"])


def test_stream_joined_between_keyframes_starts_at_next_keyframe(incident_frames, model, tmp_path):
    options = {"preset": "ultrafast", "g": "30"}
    path = write_video(tmp_path / "a.ts", incident_frames, options=options)
    with serve_mid_stream(path, 5) as url:
        watch = fastad.Watch(url, model, clips=tmp_path / "clips", lead=1)
        for message in watch:
            if isinstance(message, fastad.Alert) and (alert := message).state == "closed":
                watch.stop()
    assert alert.event.start == pytest.approx(5.2 - 3, abs=0.3)
    # The clip starts at the keyframe before its padding, which is the first one received.
    clip_event = fastad.detect(alert.clip, model).events[0]
    assert clip_event.start == pytest.approx(alert.event.start, abs=0.1)


def test_frame_skipping_keeps_required_frames_after_reconnect(
    incident_frames, model, tmp_path, monkeypatch
):
    data = write_video(tmp_path / "a.ts", incident_frames[:60], 50).read_bytes()
    frames, gap_count = [], 0
    monkeypatch.setattr(Detector, "add_frame", lambda self, frame: frames.append(frame))

    def handle_request(request):
        request.send_response(200)
        request.end_headers()
        request.wfile.write(data)

    with run_http_server(handle_request) as url:
        watch = fastad.Watch(url, model)
        for notice in watch:
            if (gap_count := gap_count + (notice.kind == "gap")) == 2:
                watch.stop()
    assert any(frame.is_skipped for frame in frames[60:120])
    for previous, frame, following in zip(frames, frames[1:119], frames[2:], strict=False):
        assert previous.time < frame.time < following.time
        assert frame.image or can_skip_frame(
            previous.time, frame.time, following.time, model.interval
        )


def test_webhook_receives_every_alert_after_recovery(sample_directory, model):
    requests = []

    def handle_request(request):
        body = request.rfile.read(int(request.headers["Content-Length"]))
        requests.append((request.path, request.headers["Authorization"], body.decode()))
        request.send_response(503 if len(requests) < 3 else 204)
        request.end_headers()

    with run_http_server(handle_request) as url:
        webhook_url = url.replace("//", f"//me:{PASSWORD}@") + "/s3cret?key=1"
        messages = list(
            fastad.Watch(
                sample_directory / "incident.mp4", model, speed=float("inf"), webhook=webhook_url
            )
        )
    lines = [message.to_json() for message in messages if isinstance(message, fastad.Alert)]
    authorization = f"Basic {base64.b64encode(f'me:{PASSWORD}'.encode()).decode()}"
    assert requests[2:] == [("/s3cret?key=1", authorization, line) for line in lines] != []
    delivery_notices = [
        (message.source, message.text)
        for message in messages
        if getattr(message, "kind", "") == "undelivered"
    ]
    assert delivery_notices == [
        (url, "the server responded with status 503; retrying"),
        (url, "delivery has recovered"),
    ]


def test_mqtt_receives_alerts_and_notices_with_send_notices(sample_directory, tmp_path):
    with create_mqtt_broker(tmp_path) as broker, subscribe_mqtt(broker.port) as received:
        options = ["--model", sample_directory / "scene.model", "--speed", "inf", "--send-notices"]
        options += ["--mqtt", f"mqtt://127.0.0.1:{broker.port}/site/yard"]
        with WatchProcess(sample_directory / "incident.mp4", *options) as watch:
            assert watch.wait() == 0
        wait_until(lambda: len(received) == 3)
    notice, *alerts = (json.loads(payload) for topic, payload in received if topic == "site/yard")
    assert (notice["state"], notice["kind"]) == ("notice", "ready")
    assert [alert | {"printed": 0} for alert in alerts] == [
        printed_alert | {"printed": 0} for printed_alert in watch.alerts
    ]
