"""Writes what `fastad serve` stores: an index with verdicts, clips, rankers and an outbox.

Directory names are hashes of addresses, so the receivers' hosts are constants. None is ever
resolved: `redirect_hosts` maps them to loopback ports.
"""

import json
import os
import shutil
import socket
import sqlite3
from collections import deque
from contextlib import chdir, closing, contextmanager
from datetime import UTC, datetime
from pathlib import Path
from unittest import mock

from fastad.live.notifications.discovery import Topics, create_slug, format_device_config
from fastad.live.storage.pruning import Pruner
from fastad.store.database import open_index
from fastad.teaching import camera_ranker
from tests.stored.batch import compress_file
from tests.support.inbox_servers import run_server
from tests.support.live_recordings import add_live_recording
from tests.support.live_sources import get_closed_alerts
from tests.support.media import write_video
from tests.support.servers import wait_until
from tests.support.synthetic_scene import FPS, PedestrianCrossing
from tests.support.teaching import FAST_SPEED, fit_walking_model, render_figures

DIRECTORY_NAME, CAMERA_NAME = "server", "Back yard"
CONFIG_PATH, INDEX_DIRECTORY = Path("fastad.toml"), Path("fastad.index")
HOSTS = "receiver.invalid", "phone.invalid", "broker.invalid"
_CONFIG_TEXT = f"""\
lead = 1
home_assistant = "mqtt://broker.invalid"
public_url = "http://localhost:8123"

[cameras."{CAMERA_NAME}"]
url = "camera.mp4"
model = "camera.model"
speed = inf
webhook = "http://receiver.invalid/alerts"
send_pictures = true
notify = "json://phone.invalid"
"""


@contextmanager
def redirect_hosts(ports):
    """Connect each of `HOSTS` to the loopback port at its index in `ports`, with no proxy."""
    getaddrinfo, ports_by_host = socket.getaddrinfo, dict(zip(HOSTS, ports, strict=True))

    def resolve_host(host, port, *arguments, **options):
        address = ("127.0.0.1", ports_by_host[host]) if host in HOSTS else (host, port)
        return getaddrinfo(*address, *arguments, **options)

    with (
        mock.patch.object(socket, "getaddrinfo", resolve_host),
        mock.patch.dict(os.environ, no_proxy="*"),
    ):
        yield


@contextmanager
def teach_in_process():
    """Teach with the color encoder, which a child process would lack. Yield the training's mock."""
    from tests.stored.tracks import use_color_encoder  # needs the extra cade

    with use_color_encoder(), mock.patch.object(camera_ranker, "call_in_subprocess") as call_mock:
        call_mock.side_effect = lambda fn, stop_event: fn()
        yield call_mock


def describe_index(client):
    """Return the API's description of the index, and the notes of a search of the pruned day."""
    period = {"from": "2026-03-14T08:00Z", "to": "2026-03-14T08:10Z", "camera": "gate"}
    return {
        "events": client.get("/api/events?status=all&order=time").json()["events"],
        "tracks": client.get("/api/search").json()["matches"],
        "pruned_notes": client.get("/api/search", params=period).json()["notes"],
    }


def store_files():
    """Write `DIRECTORY_NAME`. Its video repeats the normal event, and then the incident's color."""
    Path(DIRECTORY_NAME).mkdir()
    with chdir(DIRECTORY_NAME):
        CONFIG_PATH.write_text(_CONFIG_TEXT)
        fit_walking_model().save("camera.model")
        _write_figures(
            51,
            gray=[PedestrianCrossing(2)],
            blue=[_create_runner(18), _create_runner(26)],
            green=[_create_runner(34, top_row=10)],
            red=[_create_runner(42, top_row=80)],
        )
        _store_pruned_footage()
        _run_camera()
        _replace_working_directory()
        with run_server(INDEX_DIRECTORY) as server:
            expected = describe_index(server.client) | {"discovery": _describe_discovery()}
        Path("expected.json").write_text(json.dumps(expected, indent=1) + "\n")
        _write_figures(18, blue=[_create_runner(3)], red=[PedestrianCrossing(10)])
        compress_file(Path("camera.model"))
        for path in INDEX_DIRECTORY.glob(".*"):
            path.unlink()
        shutil.rmtree(INDEX_DIRECTORY / "cache", ignore_errors=True)


def _create_runner(start, **options):
    return PedestrianCrossing(start, speed=FAST_SPEED, **options)


def _write_figures(seconds, **crossings_by_color):
    frames = render_figures(seconds, **crossings_by_color)
    write_video("camera.mp4", frames, FPS, options={"crf": "26", "g": "10"})


def _store_pruned_footage():
    start_time = datetime(2026, 3, 14, 8, tzinfo=UTC).timestamp()
    with open_index(INDEX_DIRECTORY, "create") as connection:
        add_live_recording(connection, INDEX_DIRECTORY / "clips", start_time, "gate")
        pruner = Pruner(connection, None)
        deque(pruner.prune_recording(*pruner.list_recordings()))


def _run_camera():
    """Serve the camera while its receivers refuse connections, and give two verdicts."""
    with socket.socket() as refusing_socket:
        refusing_socket.bind(("127.0.0.1", 0))
        with (
            redirect_hosts([refusing_socket.getsockname()[1]] * len(HOSTS)),
            teach_in_process(),
            run_server(config=CONFIG_PATH) as server,
        ):
            wait_until(lambda: len(list(INDEX_DIRECTORY.glob("clips/*.mp4"))) == 4)
            blue, _, _, red = get_closed_alerts(server.messages)
            for alert, label in (blue, "normal"), (red, "incident"):
                path = f"/api/events/{alert.id}/verdict"
                server.client.put(path, json={"label": label}).raise_for_status()
            wait_until(lambda: "1 normal" in server._teacher.get_status(CAMERA_NAME).message, 120)


def _replace_working_directory():
    """Make the absolute paths of the clips those of a site in /site."""
    prefix = os.getcwd()
    with closing(sqlite3.connect(INDEX_DIRECTORY / "index.sqlite", autocommit=True)) as connection:
        for column in ("path", "snapshot_path"):
            statement = f"UPDATE clips SET {column} = CAST(replace({column}, ?, '/site') AS BLOB)"
            connection.execute(statement, (prefix,))
        connection.execute("VACUUM")
    for path in INDEX_DIRECTORY.glob("outbox/*/*.json"):
        path.write_text(path.read_text().replace(prefix, "/site"))


def _describe_discovery():
    topics = Topics((INDEX_DIRECTORY / "home_assistant/name").read_text(), "homeassistant")
    config = json.loads(format_device_config(topics, CAMERA_NAME, None))
    return {
        "topic": topics.get_config_topic(create_slug(CAMERA_NAME)),
        "identifiers": config["device"]["identifiers"],
        "components": config["components"],
    }
