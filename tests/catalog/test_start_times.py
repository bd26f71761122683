"""Start times from the paths and headers of a camera's files, in any time zone."""

from datetime import UTC, datetime, timedelta, timezone
from itertools import accumulate, pairwise
from zoneinfo import ZoneInfo

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from fastad.catalog.probing import VideoHeader
from fastad.catalog.start_times import align_start_times, find_start_times
from fastad.utils.time_options import TimeOptions

BERLIN = ZoneInfo("Europe/Berlin")
EIGHT_UTC = datetime(2026, 3, 14, 8, tzinfo=UTC).timestamp()
CHANGES = st.sampled_from(
    [datetime(2026, 3, 29, 1, tzinfo=UTC), datetime(2026, 10, 25, 1, tzinfo=UTC)]
)


def find_starts(durations_by_name, recorded_at=None, zone=BERLIN, **header_fields):
    paths = [f"/site/{name}.mp4" for name in durations_by_name]
    headers = [VideoHeader(duration=d, **header_fields) for d in durations_by_name.values()]
    return find_start_times(paths, headers, TimeOptions(recorded_at, zone))


def format_times(starts):
    return [start.time and f"{start.time:%m-%d %H:%M:%S%z}" for start in starts]


@pytest.mark.parametrize(
    ("other_name", "expected"),
    [
        ("a_03-04-2026_09-00-00", None),
        ("a_03-05-2026_09-00-00", None),
        ("b_14-04-2026_09-00-00", None),
        ("a_14-04-2026_09-00-00", "04-03 23:59:00+0200"),
        ("a_03-14-2026_09-00-00", "03-04 23:59:00+0100"),
        ("a_04-04-2026_00-00-00", "04-03 23:59:00+0200"),
    ],
)
def test_only_files_of_the_camera_settle_the_order_of_day_and_month(other_name, expected):
    start, _ = find_starts({"a_03-04-2026_23-59-00": 60, other_name: 60})
    assert format_times([start]) == [expected]
    assert expected or "--recorded-at '%d-%m-%Y*%H-%M-%S' or '%m-%d-%Y*%H-%M-%S'" in start.notice


@pytest.mark.parametrize(
    "names",
    [["2026-03-14/0001"], ["a_20260314_1234", "a_20260314_1235"], ["yard_2026-03-14"]],
)
def test_counter_or_bare_date_gives_a_notice_and_no_time(names):
    for start in find_starts(dict.fromkeys(names, 600)):
        assert start.time is None
        assert start.create_diagnostic().code == "clock_ambiguous"


@pytest.mark.parametrize(
    ("name", "has_notice"),
    [
        ("2026_0314_080000_001", True),
        ("VIRAT_S_000200_01_000226", False),
        ("ch01_00000000363000000", True),
        ("1/2026-03-14/47/47-video", True),
        ("2026-03-14/lobby", False),
    ],
)
def test_unrecognized_time_gives_a_notice(name, has_notice):
    starts = find_starts({name: 60})
    align_start_times(starts, [60], BERLIN)
    assert (starts[0].time, "--recorded-at" in (starts[0].notice or "")) == (None, has_notice)


def test_container_without_a_time_gives_a_notice():
    (start,) = find_starts({"20260314_080000": 60}, "container")
    assert (start.time, start.notice.split(";")[0]) == (None, "the container has no time")


def test_pattern_leaves_the_times_of_other_recorders_automatic():
    names = ["gate 03-04-2026 08.00.00", "ch01_20260403_090000"]
    starts = find_starts(dict.fromkeys(names, 60), "%d-%m-%Y*%H.%M.%S")
    assert format_times(starts) == ["04-03 08:00:00+0200", "04-03 09:00:00+0200"]


def test_overlapping_file_keeps_the_time_in_its_name():
    starts = find_starts({"20260314_080000": 40, "20260314_080030": 30})
    align_start_times(starts, [40, 30], BERLIN)
    assert format_times(starts) == ["03-14 08:00:00+0100", "03-14 08:00:30+0100"]


def test_small_numbers_are_times_if_they_advance_with_the_files():
    starts = find_starts({"a_20260314_0000": 900, "a_20260314_0015": 900})
    assert format_times(starts) == ["03-14 00:00:00+0100", "03-14 00:15:00+0100"]


def test_path_without_a_time_needs_no_notice():
    (start,) = find_starts({"2026-04-01/lobby": 60})
    assert (start.time, start.notice) == (None, None)


def test_names_with_end_times_are_recognized_by_the_durations():
    starts = find_starts({"20260314_080100": 60, "20260314_080120": 20, "20260314_080200": 40})
    assert [f"{start.time:%M:%S}" for start in starts] == ["00:00", "01:00", "01:20"]
    starts = find_starts({"20260314_080000": 25, "20260314_080040": 40})  # or a gap of 15 s
    assert [f"{start.time:%M:%S}" for start in starts] == ["00:00", "00:40"]


@pytest.mark.parametrize(
    ("name", "is_dhav", "recorded_at", "expected"),
    [
        ("a", True, None, "03-14 08:00:00+0100"),
        ("a", False, None, None),
        ("a", False, "container", "03-14 08:00:00+0100"),
        ("a_20260314080003", True, None, "03-14 08:00:00+0100"),
        ("a_20260314090000", True, None, "03-14 09:00:00+0100"),  # the timestamps are UTC
        ("a_20260314132300", True, None, None),
        ("a_20260401080000", True, None, None),
        ("a_20260401080000", True, "%Y%m%d%H%M%S", "04-01 08:00:00+0200"),
    ],
)
def test_timestamps_give_the_time_unless_it_is_in_doubt(name, is_dhav, recorded_at, expected):
    fields = {"first_timestamp": EIGHT_UTC, "has_local_timestamps": is_dhav}
    (start,) = find_starts({name: 60}, recorded_at, **fields)
    assert format_times([start]) == [expected]
    assert (start.notice is None) if expected else "--recorded-at" in start.notice


@pytest.mark.parametrize(
    ("offsets", "durations", "is_trusted"),
    [
        ([0, 60, 120], [60, 60, 20], True),
        ([60, 120, 140], [60, 60, 20], True),
        ([0, 60, 120], [60, 60, 60], False),
        ([0, 1, 2], [60, 60, 20], False),
        ([0], [60], False),
    ],
)
def test_creation_times_count_only_if_they_advance_with_the_files(offsets, durations, is_trusted):
    headers = [VideoHeader(creation_time=EIGHT_UTC + offset) for offset in offsets]
    starts = find_start_times([f"/{offset}.mp4" for offset in offsets], headers, TimeOptions())
    align_start_times(starts, durations, BERLIN)
    assert format_times(starts)[0] == ("03-14 09:00:00+0100" if is_trusted else None)
    assert is_trusted or "--recorded-at container" in starts[0].notice


def test_clip_has_its_creation_time_and_not_the_times_in_its_name():
    clip = {"ch01_20260314_070000_2026-03-14_09-00-03": 9}
    assert format_times(find_starts(clip, is_clip=True)) == [None]
    starts = find_starts(clip, is_clip=True, creation_time=EIGHT_UTC)
    assert format_times(starts) == ["03-14 09:00:00+0100"]


@pytest.mark.parametrize(
    ("name", "zone", "expected"),
    [
        ("2026-07-14/23/front/00.32", BERLIN, "07-15 01:00:32+0200"),
        ("1773475232", ZoneInfo("America/New_York"), "03-14 04:00:32-0400"),
        ("20260314_080032-0500", None, "03-14 08:00:32-0500"),
        ("20260314_080032-0500", BERLIN, "03-14 14:00:32+0100"),
    ],
)
def test_absolute_times_are_shown_in_the_zone(name, zone, expected):
    assert format_times(find_starts({name: 10}, zone=zone)) == [expected]


@given(CHANGES, st.integers(1, 7200), st.lists(st.integers(300, 1500), min_size=30, max_size=30))
def test_continuous_files_get_their_instants_across_a_change(change, lead_seconds, durations):
    offsets = accumulate(durations[:-1], initial=-lead_seconds)
    instants = [change + timedelta(seconds=offset) for offset in offsets]
    names = [f"{instant.astimezone(BERLIN):%Y%m%d_%H%M%S}" for instant in instants]
    clock_times = sorted(instant.astimezone(BERLIN).replace(tzinfo=None) for instant in instants)
    assume(all(b - a > timedelta(seconds=4) for a, b in pairwise(clock_times)))
    starts = find_starts(dict(zip(names, durations, strict=True)))
    assert [start.time.timestamp() for start in starts] == [time.timestamp() for time in instants]
    assert not any(start.notice for start in starts)


@given(CHANGES, st.integers(300, 3600))
def test_clock_that_ignores_a_change_keeps_its_offset(change, duration):
    first = (change - timedelta(hours=2)).astimezone(BERLIN)
    first = first.replace(tzinfo=timezone(first.utcoffset()))
    times = [first + timedelta(seconds=offset) for offset in range(0, 5 * 3600, duration)]
    starts = find_starts({f"{time:%Y%m%d_%H%M%S}": duration for time in times})
    assert [start.time.isoformat() for start in starts] == [time.isoformat() for time in times]
    assert f"--time-zone={first:%:z}" in starts[0].notice


@pytest.mark.usefixtures("berlin_time")
def test_isolated_file_in_the_repeated_hour_is_its_first_occurrence_with_a_notice():
    (start,) = find_starts({"20261025_023000": 20}, zone=None)
    assert start.time.astimezone().isoformat() == "2026-10-25T02:30:00+02:00"
    assert start.create_diagnostic().code == "clock_assumed"


@given(st.floats(0, 0.999), st.lists(st.floats(5, 60), min_size=2, max_size=20), st.booleans())
def test_rounded_names_give_a_clock_without_gaps_or_drift(fraction, durations, has_drift):
    instants = list(accumulate(durations[:-1], initial=EIGHT_UTC + fraction))
    names = [
        f"{datetime.fromtimestamp(int(instant), BERLIN):%Y%m%d_%H%M%S}" for instant in instants
    ]
    durations = [duration - 0.2 * has_drift for duration in durations]
    starts = find_starts(dict(zip(names, durations, strict=True)))
    align_start_times(starts, durations, BERLIN)
    times = [start.time.timestamp() for start in starts]
    assert times == pytest.approx(instants, rel=0, abs=2)
    if not has_drift:
        assert [b - a for a, b in pairwise(times)] == pytest.approx(durations[:-1], abs=0.002)
