"""The demo of `fastad serve`, as a newcomer uses it."""

import time
from urllib.parse import quote

import psutil
import pytest

from tests.support.inbox_servers import ServeProcess
from tests.support.servers import wait_until

pytestmark = pytest.mark.long
MAX_FIRST_CLIP_SECONDS = 15


def test_demo_shows_event_promptly_and_verdict_silences_one_kind(record_metric):
    started_at = time.monotonic()
    with ServeProcess() as server:
        client, process = server.client, psutil.Process(server.process.pid)

        def list_events():
            time.sleep(0.25)
            events = client.get("/api/events?status=all").json()["events"]
            return sorted(events, key=lambda event: event["start"])

        cart = wait_until(list_events)[0]
        client.get(cart["picture_url"]).raise_for_status()
        event_seconds = time.monotonic() - started_at
        wait_until(lambda: list_events()[0]["clip_state"] == "ready")
        client.get(list_events()[0]["clip_url"]).raise_for_status()
        clip_seconds, initial_cpu_seconds = (
            time.monotonic() - started_at,
            sum(process.cpu_times()[:2]),
        )
        verdict_url = f"/api/events/{quote(cart['id'])}/verdict"
        client.put(verdict_url, json={"label": "normal"}).raise_for_status()
        time.sleep(30)
        cpu_fraction = (sum(process.cpu_times()[:2]) - initial_cpu_seconds) / 30
        wait_until(lambda: list_events()[3:])
        assert [event["status"] for event in list_events()] == ["normal", "new", "silenced", "new"]
        record_metric("demo: first event, clip", f"{event_seconds:.1f} s, {clip_seconds:.1f} s")
        memory_bytes = process.memory_info().rss
        record_metric(
            "demo: CPU, memory", f"{cpu_fraction:.0%} of a core, {memory_bytes / 1e6:.0f} MB"
        )
        assert server.stop() == 0
    assert clip_seconds < MAX_FIRST_CLIP_SECONDS
