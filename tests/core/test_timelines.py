"""Grouping of results by camera, and the missing and unscanned ranges of a timeline."""

import random
from dataclasses import replace
from datetime import datetime
from zoneinfo import ZoneInfo

from fastad.core.result import Result
from fastad.core.timelines import build_timelines
from fastad.utils.time_ranges import sum_durations
from fastad.utils.timecodes import TimeRange
from tests.support.timeline_results import create_file_result


def test_results_are_grouped_by_camera_in_time_order():
    results = [create_file_result(start, camera=c) for start in (120, 0) for c in ("b", "a")]
    second, first = build_timelines(results)
    assert (first.name, second.name) == ("a", "b")
    assert list(first.offsets.items()) == [(results[3], 0), (results[1], 120)]
    assert first.describe_ranges(first.missing_ranges) == "00:01:00 to 00:02:00 (1 min 00 s)"


def test_rounding_in_names_is_no_gap():
    (timeline,) = build_timelines(create_file_result(int(59.6 * i), 59.6) for i in range(50))
    assert timeline.missing_ranges == timeline.unscanned_ranges == []


def test_every_second_is_scanned_or_missing_once():
    rng = random.Random(0)
    for _ in range(50):
        files = [(10 * rng.randrange(30), 10 * rng.randrange(1, 6)) for _ in range(8)]
        (timeline,) = build_timelines(create_file_result(*file) for file in files)
        seconds = {second for start, length in files for second in range(start, start + length)}
        assert sum_durations(timeline.scanned_ranges) == len(seconds)
        span = max(seconds) + 1 - min(seconds)
        assert sum_durations(timeline.missing_ranges) == span - len(seconds)
        assert timeline.unscanned_ranges == []


def test_unreadable_footage_is_unscanned_and_a_pause_is_missing():
    (timeline,) = build_timelines(
        [
            create_file_result(0, gaps=[(10, 20)]),
            create_file_result(60, gaps=[(5, 6)], error="the data is damaged"),
            create_file_result(120, 15, error="the data ends inside a packet"),
            create_file_result(600),
        ]
    )
    assert timeline.unscanned_ranges == [(65, 66), (135, 180)]
    assert timeline.missing_ranges == [(10, 20), (180, 600)]


def test_failed_file_is_unscanned_on_its_camera():
    def create_failed_result(start):
        recording = replace(create_file_result(start).recording, camera_id="ch01")
        return replace(Result.from_error(recording.path, "the file is empty"), recording=recording)

    failed_results = [create_failed_result(start) for start in (0, 120, 900)]
    (timeline,) = build_timelines([*failed_results, create_file_result(60)])
    assert timeline.failed_results == failed_results
    assert timeline.unscanned_ranges == [(0, 60), (120, 180)]
    assert timeline.missing_ranges == [(180, 900)]
    assert build_timelines(failed_results) == []


def test_footage_outside_the_requested_range_is_not_missing():
    (timeline,) = build_timelines(
        create_file_result(start, 30, time_range=TimeRange(10, 30)) for start in (0, 60)
    )
    assert timeline.unscanned_ranges == [(0, 10), (30, 70)]
    assert timeline.missing_ranges == []


def test_duplicate_without_a_clock_counts_once():
    first, second = (create_file_result(start, epoch=None) for start in (0, 1))
    copy = replace(first, recording=replace(first.recording, path="ch01/copy.mp4"))
    (timeline,) = build_timelines([first, second, copy])
    assert list(timeline.offsets.items()) == [(first, 0), (copy, 0), (second, 60)]
    assert (timeline.scanned_ranges, timeline.missing_ranges) == ([(0, 120)], [])


def test_gap_across_the_end_of_daylight_saving_time_has_offsets():
    epoch = datetime(2026, 10, 25, 2, 29, tzinfo=ZoneInfo("Europe/Berlin"))
    (timeline,) = build_timelines(create_file_result(start, epoch=epoch) for start in (0, 3660))
    assert (
        timeline.describe_ranges(timeline.missing_ranges)
        == "02:30:00+02:00 to 02:30:00+01:00 (1 h 00 min)"
    )
