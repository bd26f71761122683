"""Parsing and formatting of timecodes, durations, time ranges and dates."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

from fastad.utils.text import format_truncated_list

CLIP_PADDING_SECONDS = 3.0  # before and after a clip's event

_TIMECODE = re.compile(
    r"(?![1-9]\d{0,2},\d{3}$)"  # 1,260 is ambiguous: 1.26 or 1260 seconds
    r"(?:(?:(\d+):(?=[0-5]?\d:))?(\d+):(?=[0-5]?\d\b))?(\d+(?:[.,]\d+)?(?:[eE][+-]?\d\d?)?)"
)
_MAX_TIMECODE_SECONDS = 1e9  # keeps a start date plus this offset within datetime's range
_VALID_YEARS = range(100, 9900)


def parse_timecode(timecode: float | str) -> float:
    """Convert `timecode`, a number or text such as 90, 1:30 or 00:01:30.5, to seconds.

    Raises:
        ValueError: `timecode` is malformed, negative or too large.
    """
    seconds = timecode
    if isinstance(timecode, str) and (match := _TIMECODE.fullmatch(timecode.strip())):
        hours, minutes, seconds_field = (
            float(part.replace(",", ".")) for part in match.groups("0")
        )
        seconds = 3600 * hours + 60 * minutes + seconds_field
    if isinstance(seconds, str) or not 0 <= seconds < _MAX_TIMECODE_SECONDS:
        raise ValueError(f"{timecode!r} is not a time; write seconds, MM:SS or HH:MM:SS")
    return float(seconds)


def format_timecode(seconds: float) -> str:
    """Format `seconds` as HH:MM:SS.t, rounding first so that 59.96 carries into the minutes."""
    minutes, tenths = divmod(round(seconds * 10), 600)
    return f"{minutes // 60:02}:{minutes % 60:02}:{tenths / 10:04.1f}"


def format_time_ranges(time_ranges: Sequence[tuple[float, float]]) -> str:
    """Format the first few of `time_ranges`, and the number of omitted ones.

    Each (start, end) in seconds is shown as at least 0.1 s long, so that rounding cannot empty it.
    """
    formatted_ranges = [
        f"{format_timecode(start)} to {format_timecode(max(end, start + 0.1))}"
        for start, end in time_ranges
    ]
    return format_truncated_list(formatted_ranges)


def format_duration(seconds: float) -> str:
    """Format `seconds` like "4.2 s", "3 min 05 s" or "1 h 30 min"."""
    if round(seconds, 1) < 60:
        return f"{seconds:.1f} s"
    if round(seconds) < 3600:
        return "{} min {:02} s".format(*divmod(round(seconds), 60))
    return "{} h {:02} min".format(*divmod(round(seconds / 60), 60))


def format_wall_clock_time(time: datetime) -> str:
    """Format `time` as YYYY-MM-DD HH:MM:SS, in its own time zone."""
    return f"{time:%Y-%m-%d %H:%M:%S}"


def format_iso_time(time: datetime) -> str:
    """Format `time` as ISO 8601 with milliseconds, for JSON."""
    return time.isoformat(timespec="milliseconds")


def parse_datetime(value: datetime | str) -> datetime:
    """Convert `value`, a datetime or ISO 8601 text, to a datetime that may be naive.

    Raises:
        ValueError: `value` is malformed, or too near the limits of `datetime` to compute with.
    """
    with suppress(ValueError):
        time = value if isinstance(value, datetime) else datetime.fromisoformat(str(value).strip())
        if time.year in _VALID_YEARS:
            return time
    raise ValueError(f"{value!r} is not a date and time like 2026-03-14 08:30")


class TimeRange(NamedTuple):
    """A half-open interval of a recording.

    Attributes:
        start: The inclusive start, in seconds from the start of the recording.
        end: The exclusive end, in seconds; infinite for the end of the recording.
    """

    start: float = 0.0
    end: float = math.inf

    @classmethod
    def parse(cls, start: float | str | None, end: float | str | None) -> TimeRange:
        """Return the range between the timecodes `start` and `end`; None is unbounded.

        Raises:
            ValueError: A timecode is invalid, or `end` is not after `start`.
        """
        time_range = cls(
            parse_timecode(start or 0), math.inf if end is None else parse_timecode(end)
        )
        if time_range.start >= time_range.end:
            raise ValueError(f"end must be after start, got start={start or 0} and end={end}")
        return time_range

    def pad(self, before_seconds: float, after_seconds: float) -> TimeRange:
        """Return the range extended by `before_seconds` and `after_seconds`, clamped at 0."""
        return TimeRange(max(0.0, self.start - before_seconds), self.end + after_seconds)

    def shift(self, offset_seconds: float) -> TimeRange:
        """Return the range with `offset_seconds` added to both ends."""
        return TimeRange(self.start + offset_seconds, self.end + offset_seconds)

    def get_overlap_seconds(self, other: TimeRange) -> float:
        """Return the duration of the overlap with `other`, or the negated gap if disjoint."""
        return min(self.end, other.end) - max(self.start, other.start)


FULL_RANGE = TimeRange()
