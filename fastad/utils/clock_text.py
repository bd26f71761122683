"""Formatting of wall-clock times and ranges, with no more detail than makes them unambiguous."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from datetime import date, datetime, timedelta, timezone
from itertools import chain

from fastad.utils.timecodes import format_duration

type ClockRange = tuple[datetime, datetime]
"""A zone-aware start and end."""

_MAX_LISTED_RANGES = 3


class ClockFormatter:
    """Formats the zone-aware times of one list or message, each in its own time zone.

    A time has its date if the list has several dates. It has its UTC offset if the list has several
    offsets on that date, or if it is in the hour that repeats when daylight saving time ends.

    Args:
        times: The times of the list, or those that bound it.
        always_date: Include the date even if all of `times` share it.

    Attributes:
        has_dates: Whether times include their date.
    """

    def __init__(self, times: Iterable[datetime], always_date: bool = False) -> None:
        self._offsets_by_date = defaultdict[date, set[timedelta | None]](set)
        for time in times:
            self._offsets_by_date[time.date()].add(time.utcoffset())
        self.has_dates = always_date or len(self._offsets_by_date) > 1

    def format_time(self, time: datetime) -> str:
        """Format `time` like "03:12:07", "2026-03-14 03:12:07" or "02:30:00+01:00"."""
        return (f"{time:%Y-%m-%d} " if self.has_dates else "") + self._format_time_of_day(time)

    def format_range(self, start: datetime, end: datetime) -> str:
        """Format a range like "03:10:00 to 03:25:00", without repeating the date of `start`."""
        format_end = self._format_time_of_day if end.date() == start.date() else self.format_time
        return f"{self.format_time(start)} to {format_end(end)}"

    def _format_time_of_day(self, time: datetime) -> str:
        has_offset = len(self._offsets_by_date.get(time.date(), ())) > 1 or _is_repeated(time)
        return time.strftime("%H:%M:%S%:z" if has_offset else "%H:%M:%S")


def _is_repeated(time: datetime) -> bool:
    """Return whether `time` occurs twice in its zone, or for a fixed offset in the local zone."""
    if isinstance(time.tzinfo, timezone):
        if time.astimezone().utcoffset() != time.utcoffset():
            return False
        time = time.replace(tzinfo=None)
    return time.replace(fold=0).timestamp() != time.replace(fold=1).timestamp()


def describe_clock_ranges(
    ranges: Sequence[ClockRange], formatter: ClockFormatter | None = None
) -> str:
    """Return `describe_unix_ranges` of the zone-aware `ranges`."""
    times = {time.timestamp(): time for pair in ranges for time in pair}
    unix_ranges = [(start.timestamp(), end.timestamp()) for start, end in ranges]
    return describe_unix_ranges(unix_ranges, times.__getitem__, formatter)


def describe_unix_ranges(
    ranges: Sequence[tuple[float, float]],
    to_datetime: Callable[[float], datetime],
    formatter: ClockFormatter | None = None,
) -> str:
    """Return a phrase that lists `ranges`, or if there are many, their total and the longest.

    Args:
        ranges: One or more disjoint ranges of Unix time, in time order.
        to_datetime: Returns a Unix time in its time zone. It is called only for the listed ranges.
        formatter: Formats the times. By default, every range has its date.

    Returns:
        Text like "03:10:00 to 03:25:00 (15 min 00 s)", or "18 h 04 min in 212 periods, the longest
        01:00:07 to 04:10:00 (3 h 10 min), ...".
    """
    durations = [end - start for start, end in ranges]
    is_summary = len(ranges) > _MAX_LISTED_RANGES
    longest_indexes = sorted(range(len(ranges)), key=lambda index: -round(durations[index]))
    listed_ranges = {
        index: list(map(to_datetime, ranges[index]))
        for index in sorted(longest_indexes[: 2 if is_summary else None])
    }
    formatter = formatter or ClockFormatter(chain(*listed_ranges.values()), always_date=True)
    *others, last = (
        f"{formatter.format_range(*times)} ({format_duration(durations[index])})"
        for index, times in listed_ranges.items()
    )
    text = f"{', '.join(others)} and {last}" if others else last
    if is_summary:
        return f"{format_duration(sum(durations))} in {len(ranges):,} periods, the longest {text}"
    return text
