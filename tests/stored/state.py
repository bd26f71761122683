"""Stores what `fastad watch` writes: a state directory, an outbox, alerts and clips.

Directory names are hashes of addresses, so the addresses are constants. Neither is ever resolved:
`replace_camera` and `redirect_webhook` map them to a file and to a loopback port.
"""

import socket
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest import mock

import av
import numpy as np

import fastad
from fastad import demo
from tests.support.media import write_video

CAMERA_URL = "rtsp://guard:password@camera.invalid/live/Zx81kQp3Lw9TbV2m"
WEBHOOK_URL = "http://guard:password@receiver.invalid:8080/alerts?site=1"


def replace_camera(video_path):
    """Return a context in which any RTSP address streams the file at `video_path`."""
    open_container = av.open

    def open_camera(file, *arguments, **options):
        if str(file).startswith("rtsp:"):
            return open_container(video_path)
        return open_container(file, *arguments, **options)

    return mock.patch.object(av, "open", open_camera)


def redirect_webhook(port):
    """Return a context in which `WEBHOOK_URL` connects to `port` on loopback."""
    getaddrinfo = socket.getaddrinfo
    return mock.patch.object(
        socket, "getaddrinfo", lambda _host, _port, *rest: getaddrinfo("127.0.0.1", port, *rest)
    )


def store_camera_state():
    with TemporaryDirectory() as directory:
        video_path = write_video(
            Path(directory, "normal.mp4"), np.array(list(demo.generate_frames(9, start=5)))
        )
        watch = fastad.Watch(CAMERA_URL, state="state", warm_up=1.5)
        with replace_camera(video_path), closing(iter(watch)) as messages:
            next(message for message in messages if message.kind == "ready")


def store_outbox():
    """Spool a notice and an event's alerts for a webhook that refuses connections."""
    with socket.socket() as refusing_socket:
        refusing_socket.bind(("127.0.0.1", 0))
        model = fastad.load("cues.model")
        options = {"webhook": WEBHOOK_URL, "send_notices": True, "speed": float("inf")}
        with redirect_webhook(refusing_socket.getsockname()[1]):
            list(fastad.Watch("incident.mp4", model, state="state", **options))


def store_alerts():
    options = ["--model", "cues.model", "--speed", "inf", "--clips", "clips", "--lead", "1"]
    with open("alerts.jsonl", "xb") as output:
        command = [sys.executable, "-m", "fastad", "watch", "incident.mp4", *options]
        subprocess.run(command, stdout=output, check=True)


def store_files():
    """Write into the working directory, which must hold `cues.model` and `incident.mp4`."""
    store_camera_state()
    store_outbox()
    store_alerts()
