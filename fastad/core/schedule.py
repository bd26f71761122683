"""`Schedule`: weekly periods of local time."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Self

from fastad.errors import ConfigError

_DAY_NAMES = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_DAY_INDEXES = {key: index for index, name in enumerate(_DAY_NAMES) for key in (name, name[:3])}
_MINUTES_PER_DAY = 24 * 60
_MINUTES_PER_WEEK = 7 * _MINUTES_PER_DAY
_TIME = r"(?:[01]?[0-9]|2[0-3]):[0-5][0-9]"
_PERIOD = rf"(?P<days>[a-z][a-z,-]*)? ?(?:(?P<start>{_TIME})-(?P<end>{_TIME}|24:00))?"


@dataclass(frozen=True)
class Schedule:
    """Periods that repeat each week. They follow the wall clock through daylight saving changes.

    Attributes:
        periods: Each one's start, in minutes since Monday 00:00, and its duration in minutes.
            If there is none, the schedule contains every time.
    """

    periods: tuple[tuple[int, int], ...]

    @classmethod
    def parse(cls, periods: str | Sequence[str]) -> Self:
        """Return the union of `periods`, such as "mon-fri 18:00-07:00", "sat,sun" or "9:00-17:00".

        A period that crosses midnight belongs to the day on which it starts.

        Raises:
            ConfigError: A period is malformed.
        """
        texts = [periods] if isinstance(periods, str) else periods
        return cls(tuple(period for text in texts for period in _parse_period(text)))

    def __contains__(self, time: datetime) -> bool:
        """Return whether a period contains `time`, as read in its own time zone."""
        minute = time.weekday() * _MINUTES_PER_DAY + time.hour * 60 + time.minute
        return not self.periods or any(
            (minute - start) % _MINUTES_PER_WEEK < duration for start, duration in self.periods
        )


def _parse_period(text: str) -> list[tuple[int, int]]:
    match = re.fullmatch(_PERIOD, re.sub(r" ?([,-]) ?", r"\1", " ".join(text.lower().split())))
    day_ranges = [days.split("-") for days in ((match and match["days"]) or "mon-sun").split(",")]
    has_valid_days = all(len(days) <= 2 and {*days} <= {*_DAY_INDEXES} for days in day_ranges)
    if not (match and match[0] and has_valid_days):
        example = "'mon-fri 18:00-07:00', 'sat,sun' or '22:00-06:00'"
        raise ConfigError("schedule", f"must be days, hours or both, like {example}, got {text!r}")
    start, end = _parse_minutes(match["start"] or "0:00"), _parse_minutes(match["end"] or "24:00")
    if start == end:
        raise ConfigError("schedule", f"must have different start and end times, got {text!r}")
    duration = end - start if end > start else end - start + _MINUTES_PER_DAY
    periods = []
    for days in day_ranges:
        first_day, last_day = _DAY_INDEXES[days[0]], _DAY_INDEXES[days[-1]]
        for day in range(first_day, first_day + (last_day - first_day) % 7 + 1):
            periods.append((day % 7 * _MINUTES_PER_DAY + start, duration))
    return periods


def _parse_minutes(time: str) -> int:
    hours, minutes = time.split(":")
    return 60 * int(hours) + int(minutes)
