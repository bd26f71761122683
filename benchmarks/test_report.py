"""Overhead of `--report`, and the size and latency of a report on a day of video."""

import json
import time
from datetime import UTC, datetime, timedelta

import pytest

import fastad
from benchmarks.support import commands
from benchmarks.support.commands import run_command, time_command
from fastad.core.result import assign_start_time
from fastad.export.preview_videos import create_previews
from fastad.review import report_media
from tests.support.browser import launch_browser
from tests.support.media import concatenate_videos, requires_data

pytestmark = requires_data
_KEY_LATENCY_SCRIPT = """(async keys => {
    const started = performance.now();
    for (const key of keys) {
        document.body.dispatchEvent(new KeyboardEvent("keydown", { key, bubbles: true }));
        await new Promise(requestAnimationFrame);
    }
    return (performance.now() - started) / keys.length;
})(arguments[0])"""


@pytest.mark.long
def test_report_overhead_relative_to_detect(motorway_files, work_directory, check_speed_ratio):
    normal_path, reversed_path, model_path = motorway_files
    clip_paths = [
        normal_path,
        reversed_path,
        normal_path,
        normal_path,
        reversed_path,
        normal_path,
        normal_path,
    ] * 5
    video_path = concatenate_videos(work_directory / "ten-events.mp4", clip_paths)
    detect_command = commands.build_fastad_command(
        "detect", video_path, "--model", model_path, "--json"
    )
    outputs = []
    check_speed_ratio(
        "detect --report / detect",
        lambda: outputs.append(
            run_command([*detect_command, "--report", work_directory / "r.html"])
        ),
        lambda: time_command(detect_command),
        rounds=1,
    )
    assert len(json.loads(outputs[0])["events"]) >= 10


def test_report_of_500_events_meets_size_and_latency_limits(
    motorway_files, work_directory, record_metric, monkeypatch
):
    """One result is repeated 500 times, and its previews are cached to keep the test fast."""
    normal_path, reversed_path, model_path = motorway_files
    video_path = concatenate_videos(
        work_directory / "one-event.mp4", [reversed_path, *[normal_path] * 8]
    )
    result = fastad.detect(video_path, fastad.load(model_path))
    del result.events[1:]  # each vehicle has its own
    assert (len(result.events), 500 * result.duration > 86_400) == (1, True)
    preview_cache = {}

    def create_cached_previews(task):
        key = tuple(spec.peak_time for spec in task[0])
        return preview_cache.get(key) or preview_cache.setdefault(key, create_previews(task))

    monkeypatch.setattr(report_media, "create_previews", create_cached_previews)
    midnight, step = datetime(2026, 3, 14, tzinfo=UTC), timedelta(seconds=result.duration)
    results = [assign_start_time(result, midnight + index * step) for index in range(500)]
    fastad.report(results, report_path := work_directory / "day.html", jobs=1)
    with launch_browser() as browser:
        start_time = time.perf_counter()
        with browser.open_page(report_path) as page:
            load_seconds = time.perf_counter() - start_time
            assert len(page.get_texts("li img")) == 500
            key_latency_ms = page.evaluate(_KEY_LATENCY_SCRIPT, ["j", "n", "+", "i", "-"] * 6)
    size_megabytes = report_path.stat().st_size / 1e6
    record_metric("a report of a day with 500 events", f"{size_megabytes:.1f} MB")
    record_metric(
        "", f"opens in {load_seconds:.1f} s, and answers a key in {key_latency_ms:.0f} ms"
    )
    assert size_megabytes < 25
    assert load_seconds < 10
    assert key_latency_ms < 200
