"""Alerts and `Receivers` without a camera, and an HTTP receiver behind Apprise."""

import json
import time
from concurrent.futures import Future
from contextlib import contextmanager
from datetime import datetime, timedelta
from types import SimpleNamespace

import fastad
from fastad.core.watch_config import CameraConfig, WatchConfig
from fastad.live.alert_pictures import replace_picture
from fastad.live.camera_status import CameraStatus, StatusRecorder
from fastad.live.receivers import Receivers
from tests.support.live_sources import send_response
from tests.support.servers import run_http_server


def create_alert(
    alert_id, state="open", source="gate", score=2.0, age_seconds=0, picture=None, cue="speed"
):
    event = fastad.Event(1, 2, 1, 10, 20, 10, score, (0, 0, 8, 8), "faster than usual", cue)
    start, future = datetime.now().astimezone() - timedelta(seconds=age_seconds), Future()
    future.set_result(picture)
    return replace_picture(fastad.Alert(source, state, alert_id, start, event), future)


def create_receivers(settings_by_camera, **settings):
    cameras = [
        SimpleNamespace(address=SimpleNamespace(name=name), config=CameraConfig(**camera_settings))
        for name, camera_settings in settings_by_camera.items()
    ]
    return Receivers(cameras, WatchConfig(**settings))


@contextmanager
def run_receivers(state_directory, settings_by_camera, **settings):
    """Yield started `Receivers`, with the extra attributes `notices` and `recorders`, by camera."""
    receivers = create_receivers(settings_by_camera, **settings)
    receivers.notices = []
    receivers.recorders = {
        name: StatusRecorder(CameraStatus(name=name)) for name in settings_by_camera
    }
    for name, recorder in receivers.recorders.items():
        receivers.add_recorder(recorder, name)
    receivers.open(state_directory, receivers.notices.append, receivers.notices.append)
    receivers.start()
    try:
        yield receivers
    finally:
        receivers.close(lambda: 0)


@contextmanager
def serve_phone(get_status=lambda message: 200):
    """Yield a receiver whose `url` is for Apprise. Messages that got a 200 are `delivered`.

    Each has the Unix time of its arrival as "received".
    """
    phone = SimpleNamespace(delivered=[], get_status=get_status)

    def handle_request(request):
        message = json.loads(request.rfile.read(int(request.headers["Content-Length"])))
        if (status := phone.get_status(message)) == 200:
            phone.delivered.append(message | {"received": time.time()})
        send_response(request, status=status)

    with run_http_server(handle_request) as url:
        phone.url = url.replace("http", "json")
        yield phone
