"""Parsing of the times that bound a search."""

import re
from contextlib import suppress
from datetime import date, datetime, time, timedelta

from fastad.errors import ConfigError

type TimeLike = datetime | date | str
"""A time, a whole day, or either as text."""

_VALID_YEARS = range(1971, 3000)
_DAY_AND_TIME = re.compile(
    r"(?P<day>today|yesterday|\d{8}|\d{4}[-/.]\d\d?[-/.]\d\d?)?"
    r"(?:(?(day)(?:[ t_,]+|(?=\d{6}$)))(?P<time>\d.*?) ?(?P<meridiem>[ap]m)?)?"
)


def parse_time_bounds(
    start: TimeLike | None, end: TimeLike | None
) -> tuple[datetime | None, datetime | None]:
    """Return the inclusive start and the exclusive end of a search, either of which may be naive.

    A day as `end` includes all of that day. A time of day as `end` is its next occurrence after
    `start`; without a `start` to follow, it is today's.

    Raises:
        ConfigError: `start` or `end` is invalid.
    """
    start_time = None if start is None else _parse_bound("start", start, None)
    return start_time, None if end is None else _parse_bound("end", end, start_time)


def _parse_bound(parameter: str, value: TimeLike, start: datetime | None) -> datetime:
    if isinstance(value, datetime) and value.year in _VALID_YEARS:
        return value
    text = str(value).strip().lower()
    if text == "now":
        return datetime.now().astimezone()
    with suppress(ValueError):
        if text and (match := _DAY_AND_TIME.fullmatch(text)):
            return _combine_fields(match, parameter == "end", start)
    raise ConfigError(
        parameter,
        f"must be like 2026-03-14, '2026-03-14 08:30', today or 'yesterday 14:00', got {value!r}",
    )


def _combine_fields(match: re.Match[str], is_end: bool, start: datetime | None) -> datetime:
    day_text, time_text, meridiem = match.group("day", "time", "meridiem")
    if not (day_text or meridiem or ":" in time_text):
        raise ValueError("a number alone is not a time of day")
    time_text = time_text and re.sub(r"^(\d(?!\d))", r"0\1", time_text).upper()
    is_day_end = time_text in ("24:00", "24:00:00") or (is_end and not time_text)
    time_of_day = time() if is_day_end or not time_text else time.fromisoformat(time_text)
    if meridiem:
        if not 1 <= time_of_day.hour <= 12:
            raise ValueError(f"the hour must be 1 to 12 with {meridiem}")
        time_of_day = time_of_day.replace(hour=time_of_day.hour % 12 + 12 * (meridiem == "pm"))
    if start and not day_text:
        end = datetime.combine(start, time_of_day, time_of_day.tzinfo or start.tzinfo)
        return end + timedelta(days=time_of_day.replace(tzinfo=None) <= start.time())
    if not day_text or day_text.isalpha():
        day = date.today() - timedelta(days=day_text == "yesterday")
    else:
        day = date(int(day_text[:4]), *map(int, re.findall(r"\d\d?", day_text[4:])))
    if day.year not in _VALID_YEARS:
        raise ValueError(f"year {day.year} is out of range")
    return datetime.combine(day + timedelta(days=is_day_end), time_of_day)
