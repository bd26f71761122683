"""The meaning of `--from` and `--to`."""

from datetime import UTC, date, datetime, time, timedelta
from time import tzset

import pytest

import fastad
from fastad.errors import ConfigError
from fastad.query.time_bounds import parse_time_bounds
from tests.support.index_rows import add_recording, create_crossing


@pytest.mark.parametrize(
    ("start", "end", "expected_start", "expected_end"),
    [
        ("2026-03-14", "2026-03-14", "2026-03-14T00:00", "2026-03-15T00:00"),
        (date(2026, 3, 14), date(2026, 3, 15), "2026-03-14T00:00", "2026-03-16T00:00"),
        ("2026-03-14 8:30", "2026-03-14T24:00", "2026-03-14T08:30", "2026-03-15T00:00"),
        ("2026/3/14 2pm", "3:15 PM", "2026-03-14T14:00", "2026-03-14T15:15"),
        ("2026-03-14, 12am", "2026.03.14 12 pm", "2026-03-14T00:00", "2026-03-14T12:00"),
        ("20260314083000", "2026-03-14 9", "2026-03-14T08:30", "2026-03-14T09:00"),
        ("20260314_083000", "15:00", "2026-03-14T08:30", "2026-03-14T15:00"),
        ("2026-03-14 22:00", "6:00", "2026-03-14T22:00", "2026-03-15T06:00"),
        ("2026-03-14T08:02:15.5+01:00", "9:00", "2026-03-14T07:02:15.5Z", "2026-03-14T08:00Z"),
    ],
)
def test_bounds_are_parsed(start, end, expected_start, expected_end):
    expected = tuple(map(datetime.fromisoformat, (expected_start, expected_end)))
    assert parse_time_bounds(start, end) == expected


def test_relative_days_are_whole_local_days():
    midnight, day = datetime.combine(date.today(), time()), timedelta(days=1)
    assert parse_time_bounds("Yesterday", "yesterday") == (midnight - day, midnight)
    assert parse_time_bounds("yesterday 12:00", "today") == (midnight - day / 2, midnight + day)
    assert parse_time_bounds("today", None) == (midnight, None)
    assert parse_time_bounds("12:00", "24:00") == (midnight + day / 2, midnight + day)


@pytest.mark.parametrize(
    "text",
    ["", "14pm", "14", "90", "last week", "2026-02-30", "14/03/2026", "0001-01-01", "today 25:00"],
)
def test_invalid_start_is_rejected(text):
    with pytest.raises(ConfigError, match="start must be like 2026-03-14"):
        parse_time_bounds(text, None)


def search_ids(directory, start, end):
    return [match.id for match in fastad.search(directory, start=start, end=end)]


def test_time_without_zone_is_on_each_cameras_clock(tmp_path, berlin_time):
    add_recording(tmp_path, "a", "2026-03-14T14:00-05:00", [create_crossing("a", 1)], camera="a")
    add_recording(tmp_path, "b", "2026-03-14T14:00+09:00", [create_crossing("b", 1)], camera="b")
    assert search_ids(tmp_path, "2026-03-14 14:00", "14:01") == ["b", "a"]
    assert search_ids(tmp_path, datetime(2026, 3, 14, 19, tzinfo=UTC), None) == ["a"]
    with pytest.raises(ConfigError, match="end must be after the start"):
        search_ids(tmp_path, "2026-03-15", "2026-03-14 12:00")


@pytest.mark.parametrize("zone", ["Europe/Berlin", "America/New_York"])
def test_repeated_hour_is_searched_twice_from_any_zone(tmp_path, berlin_time, monkeypatch, zone):
    tracks = [create_crossing(str(hour), 3600 * hour + 1800) for hour in range(4)]
    add_recording(tmp_path, "night", "2026-10-25T01:00", tracks, duration=4 * 3600)
    monkeypatch.setenv("TZ", zone)
    tzset()
    matches = fastad.search(tmp_path, start="2026-10-25 02:15", end="02:45")
    assert [match.time.isoformat()[11:] for match in matches] == [
        "02:30:00+02:00",
        "02:30:00+01:00",
    ]
    assert search_ids(tmp_path, "2026-10-25 03:00", None) == ["3"]
    ((start, end),) = fastad.search(tmp_path, start="2026-10-25", end="2026-10-25 04:00").unscanned[
        "gate"
    ]
    assert end - start == timedelta(hours=1)


def test_skipped_hour_is_no_gap(tmp_path, berlin_time):
    add_recording(tmp_path, "a", "2026-03-29T01:00", duration=3600)
    add_recording(tmp_path, "b", "2026-03-29T03:00", [create_crossing("b", 2400)], duration=3600)
    result = fastad.search(tmp_path, start="2026-03-29 01:00", end="04:00")
    assert (len(result), result.notes) == (1, [])
    assert search_ids(tmp_path, "2026-03-29 02:30", None) == ["b"]
