"""Set operations on time ranges, and their wall-clock text."""

import random
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from zoneinfo import ZoneInfo

import pytest

from fastad.utils.clock_text import ClockFormatter, describe_clock_ranges
from fastad.utils.time_ranges import merge_ranges, subtract_ranges


def list_seconds(ranges):
    return {second for start, end in ranges for second in range(start, end)}


def test_range_operations_equal_set_operations():
    rng = random.Random(0)
    for _ in range(500):
        ranges, removed = (
            [(start, start + rng.randrange(9)) for start in rng.choices(range(40), k=count)]
            for count in rng.choices(range(7), k=2)
        )
        merged, difference = merge_ranges(ranges), subtract_ranges(ranges, removed)
        assert list_seconds(merged) == list_seconds(ranges)
        assert list_seconds(difference) == list_seconds(ranges) - list_seconds(removed)
        for result in merged, difference:
            bounds = [bound for time_range in result for bound in time_range]
            assert all(earlier < later for earlier, later in pairwise(bounds))


def test_tolerance_closes_gaps_and_min_seconds_drops_parts():
    assert merge_ranges([(0, 10), (12, 20), (23, 30)], 2) == [(0, 20), (23, 30)]
    assert subtract_ranges([(0, 30)], [(0, 10), (12, 20), (23, 30)], 2) == [(20, 23)]


def test_ranges_have_dates_only_if_they_cross_midnight():
    times = [datetime(2026, 3, 14, 22, tzinfo=UTC) + timedelta(hours=hour) for hour in range(6)]
    assert (
        describe_clock_ranges([(times[0], times[1])], ClockFormatter(times[:2]))
        == "22:00:00 to 23:00:00 (1 h 00 min)"
    )
    assert describe_clock_ranges([(times[1], times[3]), (times[4], times[5])]) == (
        "2026-03-14 23:00:00 to 2026-03-15 01:00:00 (2 h 00 min) and "
        "2026-03-15 02:00:00 to 03:00:00 (1 h 00 min)"
    )


def test_many_ranges_are_summarized():
    starts = [datetime(2026, 3, 14, tzinfo=UTC) + timedelta(minutes=3 * i) for i in range(300)]
    seconds = {7: 150, 200: 120}
    ranges = [(t, t + timedelta(seconds=seconds.get(i, 60))) for i, t in enumerate(starts)]
    assert describe_clock_ranges(ranges, ClockFormatter(starts)) == (
        "5 h 02 min in 300 periods, the longest 00:21:00 to 00:23:30 (2 min 30 s) and "
        "10:00:00 to 10:02:00 (2 min 00 s)"
    )


@pytest.mark.parametrize("has_fixed_offsets", [False, True])
def test_repeated_hour_has_its_utc_offset(has_fixed_offsets):
    first = datetime(2026, 10, 25, 2, 30, tzinfo=ZoneInfo("Europe/Berlin"))
    times = first, first.replace(fold=1)
    if has_fixed_offsets:
        times = tuple(datetime.fromisoformat(time.isoformat()) for time in times)
    else:
        assert ClockFormatter([first]).format_time(first) == "02:30:00+02:00"
    assert (
        describe_clock_ranges([times], ClockFormatter(times))
        == "02:30:00+02:00 to 02:30:00+01:00 (1 h 00 min)"
    )
