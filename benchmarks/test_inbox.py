"""The inbox in Chromium: its first paint with 100,000 events, and the delay of a new event."""

import time
from statistics import median
from urllib.parse import urlencode

import pytest

from tests.support.browser import launch_browser
from tests.support.inbox_indexes import (
    LARGE_INDEX_CASES,
    add_event,
    copy_events,
    create_inbox_index,
)
from tests.support.inbox_servers import run_server
from tests.support.servers import wait_until

pytestmark = pytest.mark.long

_CAMERAS = "gate", "yard", "dock", "lobby"
_ROUND_COUNT, _MAX_RATIO = 7, 2.0
# It resolves to the milliseconds from navigation until a frame has shown a card's picture.
_FIRST_PAINT_SCRIPT = """() => {
    window.firstPaint = new Promise((resolve) => {
        const check = () => document.querySelector(".sighting img")?.naturalWidth
            ? setTimeout(() => resolve(performance.now())) : requestAnimationFrame(check);
        requestAnimationFrame(check);
    });
}"""
_ARRIVAL_COUNT = 20
# It records the Unix time at which each card is added to the page.
_RECORD_ARRIVALS_SCRIPT = """window.arrivalTimes = {};
    new MutationObserver(() => {
        for (const {dataset} of document.querySelectorAll(".sighting")) {
            arrivalTimes[dataset.id] ??= Date.now() / 1000;
        }
    }).observe(document.querySelector(".grid"), {childList: true})"""


@pytest.fixture(scope="module")
def driver():
    with launch_browser() as browser:
        browser.driver.script.add_preload_script(_FIRST_PAINT_SCRIPT)
        yield browser.driver


def measure_first_paint(driver, url):
    driver.get("about:blank")
    driver.execute_cdp_cmd("Network.clearBrowserCache", {})
    driver.get(url)
    return driver.execute_script("return firstPaint")


@pytest.mark.parametrize("case", LARGE_INDEX_CASES)
def test_first_paint_does_not_depend_on_the_event_count(driver, tmp_path, record_metric, case):
    options, camera = LARGE_INDEX_CASES[case]
    directories = [
        create_inbox_index(tmp_path / name, 100, _CAMERAS) for name in ("small", "large")
    ]
    copy_events(directories[1], 999, **options)
    with run_server(directories[0]) as small, run_server(directories[1]) as large:
        assert sum(large.client.get("/api/inbox").json()["counts"].values()) == 100_000
        camera_ids = {item["name"]: item["id"] for item in small.client.get("/api/cameras").json()}
        route = f"#inbox?{urlencode({'camera': camera_ids[camera]})}" if camera else ""
        rounds = [
            [measure_first_paint(driver, f"{server.url}/{route}") for server in (small, large)]
            for _ in range(1 + _ROUND_COUNT)
        ]
    small_time, large_time = map(median, zip(*rounds[1:], strict=True))  # the first fills caches
    ratio = large_time / small_time
    record_metric(
        f"inbox, first paint, {case}",
        f"{large_time:.0f} ms / {small_time:.0f} ms = {ratio:.2f}x  (target {_MAX_RATIO}x)",
    )
    assert ratio <= _MAX_RATIO


def test_new_event_appears_by_itself(driver, tmp_path, record_metric):
    directory, indexed_times = create_inbox_index(tmp_path / "index", 2), {}
    with run_server(directory) as server:
        measure_first_paint(driver, server.url)
        driver.execute_script(_RECORD_ARRIVALS_SCRIPT)
        for number in range(_ARRIVAL_COUNT):
            add_event(directory, event_id := f"event-new-{number}")
            indexed_times[event_id] = time.time()
            time.sleep(0.53)  # out of phase with the page's polls
        wait_until(lambda: driver.execute_script("return arrivalTimes[arguments[0]]", event_id))
        arrival_times = driver.execute_script("return arrivalTimes")
        driver.get("about:blank")
    delays = [arrival_times[key] - indexed_time for key, indexed_time in indexed_times.items()]
    record_metric(
        "inbox, from the index to the page",
        f"median {median(delays):.2f} s, maximum {max(delays):.2f} s",
    )
    assert median(delays) < 1
