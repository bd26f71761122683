"""What `fastad serve` loses when it is killed or its disk fills, and whether it grows."""

import math
import os
import random
import signal
import subprocess
import threading
import time
from contextlib import contextmanager, suppress

import httpx2
import numpy as np
import psutil
import pytest

from fastad.store.database import open_index
from tests.support.inbox_servers import ServeProcess, write_config
from tests.support.media import concatenate_videos
from tests.support.quick_scenes import fit_quiet_model, write_camera_video
from tests.support.servers import find_free_port, serve_webhook, wait_until
from tests.support.synthetic_scene import FPS, PedestrianCrossing, render_scene

pytestmark = pytest.mark.long
KILL_COUNT = 20
SERVER = {"teach": False}  # an Incident verdict would load PyTorch
SOAK_FPS = 2.0
SOAK_HOURS = float(os.environ.get("FASTAD_SOAK_HOURS", 0))


def write_visit_video(directory, seconds, visit_interval):
    """Return a 160x120 video of at least `seconds`, with a visit every `visit_interval` seconds."""
    frames = render_scene(visit_interval, [PedestrianCrossing(2, 50, 4.0)])
    clip_path = write_camera_video(directory / "visit.mp4", frames)
    return concatenate_videos(directory / "camera.mp4", [clip_path], seconds)


@pytest.fixture
def camera(tmp_path):
    """The settings of a camera that has an event every 2 s."""
    fit_quiet_model().save(tmp_path / "a.model")
    return {"url": write_visit_video(tmp_path, 1800, 10), "model": tmp_path / "a.model", "speed": 5}


def list_events(client):
    return client.get("/api/events", params={"status": "all", "limit": 100}).json()["events"]


def put_verdict(client, event_id, label="incident"):
    return client.put(f"/api/events/{event_id}/verdict", json={"label": label})


def measure_directory(directory):
    """Return the total size of the files below `directory`, which may be changing."""
    byte_count = 0
    for path in directory.rglob("*"):
        with suppress(FileNotFoundError):
            byte_count += path.stat().st_size
    return byte_count


def test_kills_lose_no_event_and_no_verdict(camera, tmp_path, record_metric):
    """Half of the kills are at the instant at which the webhook gets an alert."""
    rng, event_ids, incident_ids = random.Random(0), set(), set()
    kill_on_alert = threading.Event()

    def receive_message(message):
        if message["state"] == "open" and kill_on_alert.is_set():
            server.process.kill()
        return 204

    def review_events():
        with suppress(httpx2.TransportError):
            while True:
                for event in list_events(server.client):
                    event_ids.add(event["id"])
                    if event["status"] == "new" and rng.random() < 0.1:
                        put_verdict(server.client, event["id"]).raise_for_status()
                        incident_ids.add(event["id"])
                time.sleep(0.1)

    with serve_webhook(receive_message) as webhook:
        cameras = dict.fromkeys(["gate", "yard"], camera)
        config_path = write_config(tmp_path, cameras, webhook=webhook.url, server=SERVER)
        for kill_index in range(KILL_COUNT):
            kill_on_alert.clear()
            with ServeProcess("--config", config_path) as server:
                (thread := threading.Thread(target=review_events)).start()
                server.wait_for_alert(0)
                if kill_index % 2:
                    kill_on_alert.set()
                else:
                    time.sleep(rng.uniform(0, 2))
                    server.process.kill()
                assert server.wait() == -signal.SIGKILL
                thread.join()
            event_ids.update(alert["id"] for alert in server.alerts)
        event_ids.update(message["id"] for message in webhook.delivered if "id" in message)
        kill_on_alert.clear()
        with ServeProcess("--config", config_path) as server:
            wait_until(lambda: {alert["source"] for alert in server.alerts} == set(cameras))
            responses = {key: server.client.get(f"/api/events/{key}") for key in event_ids}
            events = {key: item.json() for key, item in responses.items() if item.is_success}
            urls = [event["picture_url"] for event in events.values()]
            urls += [item["clip_url"] for item in events.values() if item["clip_state"] == "ready"]
            broken_urls = [url for url in urls if server.client.get(url).is_error]
    stored_ids = {key for key, event in events.items() if event["status"] == "incident"}
    record_metric(
        f"lost over {KILL_COUNT} kills",
        f"{len(event_ids) - len(events)} of {len(event_ids)} events, "
        f"{len(incident_ids - stored_ids)} of {len(incident_ids)} verdicts  (target 0)",
    )
    assert set(events) == event_ids
    assert stored_ids >= incident_ids > set()
    assert not any(event["is_open"] for event in events.values())
    assert not broken_urls
    with open_index(tmp_path / "fastad.index") as connection:
        assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


@contextmanager
def mount_small_disk(directory, size):
    directory.mkdir()
    command = ["mount", "-t", "tmpfs", "-o", f"size={size}", "tmpfs", directory]
    if os.name != "posix" or subprocess.run(command, check=False).returncode:
        pytest.skip("mounting a tmpfs requires root on Linux")
    try:
        yield directory
    finally:
        subprocess.run(["umount", directory], check=True)


def test_full_disk_loses_no_event_and_recovers(camera, tmp_path):
    with mount_small_disk(tmp_path / "disk", "80m") as disk, serve_webhook() as webhook:
        config_path = write_config(
            tmp_path, {"gate": camera}, index=disk / "index", webhook=webhook.url, server=SERVER
        )
        with ServeProcess("--config", config_path) as server:
            client, incident_id = server.client, server.wait_for_alert(0)["id"]
            put_verdict(client, incident_id).raise_for_status()
            event_id = server.wait_for_alert(4)["id"]
            filler_path = disk / "filler"

            def fill_disk():
                with suppress(OSError), open(filler_path, "ab", buffering=0) as file:
                    while True:
                        file.write(bytes(2**16))
                return any("cannot write to the index" in line for line in server.stderr_lines)

            wait_until(fill_disk)
            alert_id = server.wait_for_alert(len(server.alerts) + 2)["id"]
            wait_until(lambda: any(alert_id == item.get("id") for item in webhook.delivered))
            assert "writes_failing" in client.get("/healthz").json()["problems"]
            assert client.get(f"/api/events/{incident_id}/picture").is_success
            assert client.get(f"/api/events/{incident_id}/clip").is_success
            assert incident_id in [event["id"] for event in list_events(client)]
            response = put_verdict(client, event_id)
            assert response.is_success or "disk is full" in response.json()["detail"]
            filler_path.unlink()
            wait_until(lambda: client.get("/healthz?strict=true").is_success)
            put_verdict(client, event_id).raise_for_status()
            assert server.stop() == 0
        with open_index(disk / "index") as connection:
            stored_ids = {row[0] for row in connection.execute("SELECT event_id FROM inbox")}
    assert stored_ids == {alert["id"] for alert in server.alerts}


@pytest.mark.parametrize("limit", ["max_age", "max_size"])
@pytest.mark.skipif(not SOAK_HOURS, reason="`make soak` runs it")
def test_memory_and_disk_do_not_grow(limit, tmp_path, record_metric):
    """Each limit holds under a quarter of the stream, and the webhook never answers."""
    video_path = write_visit_video(tmp_path, 3600 * SOAK_HOURS * SOAK_FPS / FPS, 24)
    camera = {"url": video_path, "fps": SOAK_FPS, "speed": math.inf}
    limits = {"max_age": f"{SOAK_HOURS / 8:g}h", "max_size": f"{2 * SOAK_HOURS:g}MB"}
    config_path = write_config(
        tmp_path,
        {"gate": camera},
        state=tmp_path / "state",
        server=SERVER,
        webhook=f"http://127.0.0.1:{find_free_port()}/",
        **{limit: limits[limit]},
    )
    samples = {}  # by the number of alerts, which measures the stream time
    with ServeProcess("--config", config_path) as server:
        process, incident_id = psutil.Process(server.process.pid), server.wait_for_alert(0)["id"]
        put_verdict(server.client, incident_id).raise_for_status()
        while server.client.get("/api/cameras").json()[0]["health"]["state"] != "stopped":
            list_events(server.client)
            sizes = map(measure_directory, (tmp_path / "fastad.index", tmp_path / "state"))
            samples[len(server.alerts)] = process.memory_info().rss, *sizes
            time.sleep(1)
        assert server.client.get(f"/api/events/{incident_id}/clip").is_success
        cpu_seconds = sum(process.cpu_times()[:2])
    quarters = 4 * np.array(list(samples)) // (max(samples) + 1)
    rows = np.array(list(samples.values())) / 1e6
    lows, peaks = (
        np.array([reduce_fn(rows[quarters == index], axis=0) for index in range(4)])
        for reduce_fn in (np.min, np.max)
    )
    for column, name in enumerate(("memory", "index and clips", "state")):
        ranges = (f"{lows[index, column]:.0f}-{peaks[index, column]:.0f}" for index in range(4))
        record_metric(
            f"serve, {SOAK_HOURS:g} h, {limits[limit]}: {name}",
            f"MB by quarter: {', '.join(ranges)}",
        )
    record_metric("  its events and CPU time", f"{len(server.alerts) // 2}, {cpu_seconds:.0f} s")
    assert peaks[3, 0] < 1.1 * peaks[:2, 0].max()
    # The disk's peaks depend on how much stream time the replay fits between two passes.
    assert lows[3, 1] < 1.2 * lows[1, 1]
