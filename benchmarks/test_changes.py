"""Accuracy and cost of `search --changed`."""

import shutil
import time
from collections import Counter
from itertools import product

import av
import numpy as np
import pytest

import fastad
from benchmarks.support.commands import build_fastad_command, run_command, time_command
from fastad.methods.objects.stationary.change_logger import ChangeLogger
from fastad.store.database import open_index, write_transaction
from tests.support.change_scenes import (
    BAG,
    CHANGE_SCENES,
    LOOSE_REGION,
    SECONDS,
    draw_left_and_taken,
    fit_change_model,
    get_interval,
    index_frames,
)
from tests.support.media import DATA_DIRECTORY, requires_data
from tests.support.synthetic_scene import HEIGHT, WIDTH, render_scene

GRID_REGIONS = [(x, y, 40, 40) for x, y in product(range(0, WIDTH, 40), range(0, HEIGHT, 40))]
UNCHANGED = dict.fromkeys(GRID_REGIONS, ())
# Model-labelled. Regions are in a frame of 160x120, each with the seconds at which it changes.
REAL_CHANGES = {
    "cameras/courtyard_left_object.avi": {(98, 90, 16, 16): (14,), (0, 0, 60, 120): ()},
    "cameras/platform_left_suitcase.mp4": {(16, 60, 18, 24): (17,), (50, 70, 100, 35): ()},
    "cameras/carpark_stopping_cars.mp4": {
        (74, 32, 32, 14): (34, 63),
        (18, 72, 58, 28): (28,),
        (90, 60, 70, 60): (),
    },
    "cameras/junction_dahua.dav": {(84, 60, 14, 12): (43,), (20, 80, 140, 30): ()},
    "cameras/campus_sun_and_cloud.mp4": UNCHANGED,
    "cameras/waving_tree.mp4": {(0, 0, 160, 20): (), (0, 20, 40, 100): ()},
    "cctv/carpark_overhead.mp4": UNCHANGED,
    "cctv/driveway_exposure.avi": UNCHANGED,
    "cases/day_then_night.mp4": UNCHANGED,
    "cases/clouds_then_intruder.mp4": UNCHANGED,
    "cases/headlights_then_intruder.mp4": UNCHANGED,
}
TOLERANCE_SECONDS = 1.5


def count_outcomes(index, region, times):
    """Return the counts for `region`, which changes at `times`. A right track is there then."""
    matches = fastad.search(index, region=region, changed=True)
    counts = Counter(regions=1, changes=len(times), false=len(matches))
    for seconds in times:
        for match in matches:
            before, after = get_interval(match)
            if before - TOLERANCE_SECONDS <= seconds <= after + TOLERANCE_SECONDS:
                counts.update(found=1, false=-1, tracked=bool(match.track))
                start = before + match.time.timestamp() - match.before.time.timestamp()
                is_right = start - 3 <= seconds <= start + match.end - match.start + 3
                counts["right"] += bool(match.track) and is_right
                break
    return counts


def describe_outcomes(counts):
    return (
        "{found} of {changes} found, {tracked} with a track ({right} there at the time); "
        "{false} false in {regions} searches"
    ).format_map(counts)


def read_small_frames(path):
    """Return the video at `path` at 160x120 and about 10 fps, and that rate."""
    with av.open(path) as container:
        rate = float(container.streams.video[0].average_rate or 30)
        fps = min(10, round(rate))
        frames = [
            frame.reformat(WIDTH, HEIGHT, "gray", interpolation="AREA").to_ndarray()
            for index, frame in enumerate(container.decode(video=0))
            if index * fps // rate != (index - 1) * fps // rate
        ]
    return np.array(frames), fps


@pytest.mark.untimed
def test_changes_in_generated_scenes(tmp_path, record_metric):
    counts = Counter()
    for (seed, file_seconds), scene in product([(1, SECONDS), (2, 10)], CHANGE_SCENES.values()):
        frames = scene.draw(render_scene(SECONDS, seed=seed))
        index = index_frames(tmp_path / "scene", frames, fit_change_model(seed), file_seconds)
        for region in (scene.box, LOOSE_REGION):
            counts.update(count_outcomes(index, region, scene.times))
        shutil.rmtree(tmp_path / "scene")
    record_metric("changes, generated", describe_outcomes(counts))
    assert counts["found"] >= 0.95 * counts["changes"]
    assert counts["false"] <= 0.05 * counts["changes"]


@requires_data
@pytest.mark.long
def test_changes_in_real_clips(tmp_path, record_metric):
    counts = Counter()
    for name, regions in REAL_CHANGES.items():
        frames, fps = read_small_frames(DATA_DIRECTORY / name)
        for step, file_seconds in (1, 3600), (-1, 3600), (1, 10):
            index = index_frames(tmp_path / "clip", frames[::step], None, file_seconds, fps)
            for region, times in regions.items():
                shown_times = [t if step > 0 else len(frames) / fps - t for t in times]
                counts.update(outcomes := count_outcomes(index, region, shown_times))
                if outcomes["false"] or outcomes["right"] < len(times):
                    print(name, step, file_seconds, region, describe_outcomes(outcomes))
            shutil.rmtree(tmp_path / "clip")
    record_metric("changes, real clips", describe_outcomes(counts))
    assert counts["found"] >= 0.9 * counts["changes"]
    assert counts["false"] <= 0.03 * counts["regions"]


@requires_data
def test_change_log_of_a_busy_camera_is_small_and_cheap(tmp_path, monkeypatch, record_metric):
    push, durations = ChangeLogger.push, []

    def time_push(*arguments):
        start_time = time.process_time()
        push(*arguments)
        durations.append(time.process_time() - start_time)

    monkeypatch.setattr(ChangeLogger, "push", time_push)
    start_time = time.process_time()
    fastad.index(DATA_DIRECTORY / "cameras" / "carpark_stopping_cars.mp4", tmp_path, jobs=1)
    fraction = sum(durations) / (time.process_time() - start_time)
    with open_index(tmp_path) as connection:
        (byte_rate,) = connection.execute(
            "SELECT total(size + 80) / (SELECT total(duration) FROM recordings) "
            "FROM (SELECT length(planes) AS size FROM changes "
            "UNION ALL SELECT length(levels) + length(ages) FROM snapshots)"
        ).fetchone()
    record_metric("change log", f"{byte_rate:.0f} bytes per second, {fraction:.1%} of the CPU time")
    assert byte_rate < 200
    assert 0 < fraction < 0.03


def repeat_recording(index, count, period_seconds, change_period):
    """Follow the only recording of `index` with copies. Every `change_period`th has its changes."""
    with open_index(index, "write") as connection, write_transaction(connection):
        for table, condition in (
            ("recordings", "id = 1"),
            ("coverage", "TRUE"),
            ("snapshots", "recording_id = 1"),
            ("tracks", f"recording_id = 1 AND n % {change_period} = 0"),
            ("changes", f"recording_id = 1 AND n % {change_period} = 0"),
        ):
            expressions = {
                "id": "n + 1" if table == "recordings" else "NULL",
                "recording_id": "n + 1",
                "start_time": f"start_time + n * {period_seconds}",
                "end_time": f"end_time + n * {period_seconds}",
                "path": "CAST(path || n AS BLOB)",
            }
            names = [row[1] for row in connection.execute(f"PRAGMA table_info({table})")]
            connection.execute(
                f"WITH RECURSIVE copies(n) AS (SELECT 1 UNION SELECT n + 1 FROM copies LIMIT ?) "
                f"INSERT INTO {table} SELECT {', '.join(expressions.get(n, n) for n in names)} "
                f"FROM copies, {table} WHERE {condition}",
                (count - 1,),
            )


def test_search_of_30_days_relative_to_help(tmp_path, check_speed_ratio):
    """Every ten minutes has a clip with two snapshots, and the spot changes 12 times a day."""
    index = index_frames(tmp_path, draw_left_and_taken(render_scene(60)), fit_change_model())
    repeat_recording(index, 30 * 144, 600, 24)
    assert len(fastad.search(index, region=BAG, changed=True)) == 30 * 12
    command = build_fastad_command(
        "search", index, "--changed", "--region", "70,70,10,10", "--json"
    )
    check_speed_ratio(
        "search --changed, 30 days / --help",
        lambda: run_command(command),
        lambda: time_command(build_fastad_command("--help")),
        rounds=3,
    )
