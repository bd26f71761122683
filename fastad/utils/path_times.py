"""Recognition of the dates and times in the paths that video recorders write."""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from functools import lru_cache
from typing import NamedTuple

MASK = "\0"  # replaces a date or a time, and cannot occur in a path

_MONTH_NAMES = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MIN_SHORT_YEAR = 2015  # of a two-digit year, so that fewer days can be taken for one
_MIN_DIGIT_COUNT = 5  # of a date, or of a time with seconds

_MONTH, _DAY = "(?:0[1-9]|1[0-2])", r"(?:0[1-9]|[12]\d|3[01])"
_MONTH_NAME = rf"(?:{'|'.join(_MONTH_NAMES)})(?:uary|ruary|ch|il|e|y|ust|tember|ober|ember)?"
_HOUR, _MINUTE = r"(?:[01]\d|2[0-3])", r"[0-5]\d"
_YEAR_FIRST_DATE = (
    rf"20\d\d(?:{_MONTH}/?{_DAY}|(?P<dash>[-_./])\d\d?(?:(?P=dash)|/)\d\d?"
    r"|[y年]\d\d?[m月]\d\d?[d日])"
)
_YEAR_LAST_DATE = (
    rf"(?:\d\d?(?P<dash>[-_.])\d\d?(?P=dash)|{_DAY}{_DAY}|\d\d?[-_. ]?{_MONTH_NAME}[-_. ]?"
    rf"|(?<![a-z]){_MONTH_NAME}[-_. ]?\d\d?,?[-_. ])20\d\d"
)
_SHORT_DATE = r"(?:\d{6}(?=[-_t]\d{6})|\d\d(?P<dash>[-.])\d\d(?P=dash)\d\d(?=[_t ]))"
_MERIDIEM = r"[\s_-]?[ap]m(?![a-z])"
_SEPARATED_TIME = "|".join(
    [rf"{_HOUR}{s}{_MINUTE}{s}{_MINUTE}" for s in "-_"]
    + [
        r"\d\d?[.:][0-5]\d[.:][0-5]\d",
        r"\d\d?h\d\dm\d\ds?",
        rf"\d\d?[-_.:]\d\d?[-_.:]\d\d?(?={_MERIDIEM})",
    ]
)
_SECOND_TIME = rf"{_SEPARATED_TIME}|{_HOUR}{_MINUTE}{_MINUTE}"
_MINUTE_TIME = rf"{_HOUR}[-_.:h]?{_MINUTE}|\d[-.:h]{_MINUTE}(?={_MERIDIEM})"
_FRACTION = r"(?:\.\d{3,9}|\d{3})?"
# An abbreviation such as CST is masked but not interpreted, since several zones share it.
_ZONE = (
    r"(?:(?P<utc>z|[ _]?(?:utc|gmt))(?![a-z])|[ _]?(?:[ecmp][sd]t|[ce]es?t|bst)(?![a-z]))?"
    r"(?P<offset>(?(utc)[+-]\d\d?(?:[:_.]?\d\d)?|(?:\+[01]\d|(?(second)-(?:0[1-9]|1[0-2])|(?!)))"
    r"[:_]?(?:00|30|45)(?![:_.]\d)))?"
)
# The lookarounds exclude hashes, and serial numbers such as T8410P1520123456.
_UNIX_TIME = re.compile(
    r"(?i)(?<![\da-f])(?<!\d[a-z])(1[4-9]\d{8})(?:\d{3}|\d{6}|\.\d+)?(?![\da-f])"
)
_DATE_SEPARATOR = r"(?:[-_t.,@\s]{0,3}|[ _]at[ _])"
_END_SEPARATOR = r"(?:[-_~ ]{1,3}|[ _]to[ _])"


def _build_time_regex(clock: str, has_seconds: bool = True) -> str:
    """Return a regex for the time of day `clock` with its zone, and an optional end time."""
    return (
        rf"(?P<clock>{clock})(?P<second>{_FRACTION if has_seconds else '(?!)'})?"
        rf"(?P<meridiem>{_MERIDIEM})?{_ZONE}(?!\d)"
        rf"(?:{_END_SEPARATOR}(?!20\d\d[-_.]\d\d?[-_.])(?:{clock})(?:{_MERIDIEM})?(?!\d))?"
    )


_START = r"(?i)(?<!\d)"
# Each list is in order of preference. Compiling them all would take 30 ms of every start.
_TIMESTAMP_PATTERNS = [
    rf"{_START}(?P<date>{date_regex}){_DATE_SEPARATOR}{_build_time_regex(clock, has_seconds)}"
    for date_regex, clock, has_seconds in (
        (_YEAR_FIRST_DATE, _SECOND_TIME, True),
        (_YEAR_LAST_DATE, _SECOND_TIME, True),
        (_SHORT_DATE, _SECOND_TIME, True),
        (_YEAR_FIRST_DATE, _MINUTE_TIME, False),
        (_YEAR_LAST_DATE, _MINUTE_TIME, False),
    )
]
_DATE_PATTERNS = [
    rf"{_START}(?P<date>{_YEAR_FIRST_DATE})(?:[ap]m|(?={_HOUR}h?(?:/|$))|(?!\d))",
    rf"{_START}(?P<date>{_YEAR_LAST_DATE})(?!\d)",
]
# The lookarounds exclude IP addresses.
_SEPARATED_TIME_PATTERN = rf"{_START}(?<!\d\.){_build_time_regex(_SEPARATED_TIME)}(?!\.\d)"
_TIME_PATTERNS = [
    _SEPARATED_TIME_PATTERN,
    rf"{_START}(?<![a-z]){_build_time_regex(_HOUR + _MINUTE + _MINUTE)}(?![a-z])",
    rf"{_START}^{_build_time_regex(_MINUTE_TIME, has_seconds=False)}$",
]
# Layouts that have the hour in a directory after the date, which is masked.
_HOUR_DIRECTORY = rf"(?i){MASK}[-_t/]?({_HOUR})h?/"
_MINUTE_PATHS = [
    rf"{_HOUR_DIRECTORY}[^/]*[^/\d][^/]*/({_MINUTE})\.({_MINUTE})$",  # Frigate
    rf"{_HOUR_DIRECTORY}(?:e\d)?({_MINUTE})m({_MINUTE})s\d*$",  # Xiaomi, Yi
    rf"{_HOUR_DIRECTORY}({_MINUTE})$",  # Wyze
]
# An hour with a minute and a second, or a channel with an hour and a minute.
_AMBIGUOUS_PATH = rf"{_HOUR_DIRECTORY}\d\d\D?\d\d$"
_FRIGATE_PATH = re.compile(r"/\d{4}-\d\d-\d\d/\d\d/[^/]+/\d\d\.\d\d$")  # in UTC
_ZONEMINDER_PATH = re.compile(r"/(\d\d)/(\d\d)/(\d\d)/(\d\d)/(\d\d)/(\d\d)/(\d+-video[^/]*)$")
# Hikvision's browser plug-in appends milliseconds without leading zeros.
_HIKVISION_MILLISECONDS = re.compile(r"(\.\d{1,3}_\d+_20\d{12})\d\d?(?!\d)")
_FILE_SUFFIX = re.compile(r"(?i)\.(?:[a-z]\w{0,4}|26[456]|3g[p2])$")


class PathTime(NamedTuple):
    """The time in a path.

    Attributes:
        readings: Its valid interpretations, by the order of the date's fields: "ymd", "dmy" or
            "mdy". Each is naive unless the path implies a UTC offset.
        resolution: The unit of its last field, in seconds.
        may_be_counter: Whether its time of day has the form of a sequence number.
        date_text: The date as it is written.
        time_text: The time of day as it is written.
    """

    readings: dict[str, datetime]
    resolution: float = 1.0
    may_be_counter: bool = False
    date_text: str = ""
    time_text: str = ""

    def format_pattern(self, order: str) -> str:
        """Return the `recorded_at` pattern that reads this time with its date in `order`."""
        year = "%Y" if len(re.findall(r"\d\d?", self.date_text)) > 3 else "%y"
        directives = [year if field == "y" else f"%{field}" for field in order]
        fields = iter([*directives, "%H", "%M", "%S"])
        text = re.sub(r"20\d\d$", "00", self.date_text) if year == "%Y" else self.date_text
        text = re.sub(r"\d\d?", lambda _: next(fields), f"{text}*{self.time_text}")
        return re.sub(r"(?i)[ap]m$", "%p", text)


class ParsedPath(NamedTuple):
    """A path, split into its time and the rest.

    Attributes:
        time: Its date and time of day, or None if it lacks either.
        directory: The absolute directory, with `MASK` in place of each date and time.
        stem: The name without its suffix, masked likewise.
    """

    time: PathTime | None
    directory: str
    stem: str


def parse_path(path: str) -> ParsedPath:
    """Find the time in `path`. Of a start time and an end time, the result has the start."""
    text = _FILE_SUFFIX.sub("", os.path.abspath(path).replace(os.sep, "/"))
    text = _ZONEMINDER_PATH.sub(r"/20\1\2\3_\4\5\6_\7", text)
    directory, _, stem = _HIKVISION_MILLISECONDS.sub(r"\1", text).rpartition("/")
    directory_date, directory = _mask_directory(directory)
    path_time, stem = _mask_timestamps(stem)
    if unix_time := _UNIX_TIME.search(stem):
        path_time = path_time or PathTime({"ymd": datetime.fromtimestamp(int(unix_time[1]), UTC)})
    stem_date, stem = _mask_dates(_UNIX_TIME.sub(MASK, stem))
    date_text, masked_path = stem_date or directory_date, f"{directory}/{stem}"
    if path_time:
        days = _parse_date(directory_date).values()  # these may settle the order of the fields
        readings = {order: t for order, t in path_time.readings.items() if t.date() in days}
        path_time = path_time._replace(readings=readings or path_time.readings)
    elif date_text and (match := _search_patterns(_MINUTE_PATHS, masked_path)):
        hour, minute, *seconds = map(int, match.groups())
        zone = UTC if _FRIGATE_PATH.search(text) else None
        readings = _combine_date_and_time(date_text, time(hour, minute, sum(seconds)), zone)
        path_time, stem = PathTime(readings, 1 if seconds else 60), MASK
    elif date_text and (match := _search_patterns(_TIME_PATTERNS, stem)):
        stem = stem[: match.start()] + MASK + stem[match.end() :]
        if not re.search(_AMBIGUOUS_PATH, masked_path):
            path_time = _read_time(match, date_text, is_detached=True)
    if path_time := path_time if path_time and path_time.readings else None:
        directory = _mask_partial_dates(directory, next(iter(path_time.readings.values())))
    stem = _substitute_patterns([_SEPARATED_TIME_PATTERN], lambda _: MASK, stem)
    return ParsedPath(path_time, directory, stem)


def _substitute_patterns(
    patterns: list[str], replace_fn: Callable[[re.Match[str]], str], text: str
) -> str:
    for pattern in patterns:
        if sum(map(str.isdigit, text)) >= _MIN_DIGIT_COUNT:
            text = re.sub(pattern, replace_fn, text)
    return text


def _search_patterns(patterns: list[str], text: str) -> re.Match[str] | None:
    return next(filter(None, (re.search(pattern, text) for pattern in patterns)), None)


@lru_cache(maxsize=256)
def _mask_directory(directory: str) -> tuple[str, str]:
    """Return the last date in `directory` that has no time of day, and `directory` masked."""
    _, directory = _mask_timestamps(directory)
    return _mask_dates(_UNIX_TIME.sub(MASK, directory))


def _mask_timestamps(text: str) -> tuple[PathTime | None, str]:
    """Return the first date with a time of day in `text`, and `text` with all of them masked."""
    path_times = list[PathTime]()

    def mask_match(match: re.Match[str]) -> str:
        if not (path_time := _read_time(match, match["date"])).readings:
            return match[0]
        path_times.append(path_time)
        return MASK

    text = _substitute_patterns(_TIMESTAMP_PATTERNS, mask_match, text)
    return (path_times[0] if path_times else None), text


def _mask_dates(text: str) -> tuple[str, str]:
    """Return the innermost valid date in the path `text` (or ""), and `text` with all masked."""
    dates_by_depth = dict[int, str]()

    def mask_match(match: re.Match[str]) -> str:
        if not _parse_date(match["date"]):
            return match[0]
        dates_by_depth.setdefault(match.string.count("/", match.end()), match["date"])
        return MASK

    text = _substitute_patterns(_DATE_PATTERNS, mask_match, text)
    return dates_by_depth.get(min(dates_by_depth, default=0), ""), text


def _mask_partial_dates(directory: str, start: datetime) -> str:
    """Mask the components of `directory` that have only the year, month or hour of `start`."""
    directory = re.sub(rf"/{start.year}(?:[-_/]?{start.month:02})?(?=/|$)", f"/{MASK}", directory)
    head, mask, tail = directory.partition(MASK)
    # Another number may be a channel, unless the name is in UTC and the directory is not.
    hour = _HOUR if start.tzinfo == UTC else f"{start.hour:02}"
    hour_regex = rf"(?i)(?:(?<={MASK})[-_t]?|(?<=/)){hour}(?:h|hour)?(?=/|$)"
    return head + re.sub(hour_regex, MASK, mask + tail)


def _read_time(match: re.Match[str], date_text: str, is_detached: bool = False) -> PathTime:
    """Return the time of day in `match` on the date `date_text`, with no readings if invalid."""
    hour, minute, *seconds = map(int, re.findall(r"\d\d?", match["clock"]))
    meridiem = (match["meridiem"] or "").lower()
    if meridiem and hour <= 12:
        hour = hour % 12 + 12 * ("p" in meridiem)
    readings = {}
    with suppress(ValueError):
        zone = (
            parse_utc_offset(match["offset"] or "+0") if match["offset"] or match["utc"] else None
        )
        readings = _combine_date_and_time(date_text, time(hour, minute, sum(seconds)), zone)
    return PathTime(
        readings,
        1 if seconds else 60,
        match["clock"].isdigit() and (is_detached or not seconds),
        date_text,
        match["clock"] + (match["meridiem"] or ""),
    )


def parse_utc_offset(text: str) -> timezone:
    """Convert `text`, such as +1, -0530 or +01:00, to a time zone.

    Raises:
        ValueError: `text` is not a UTC offset.
    """
    if not (match := re.fullmatch(r"([+-])(\d\d?)(?:[:_.]?([0-5]\d))?", text)):
        raise ValueError(f"{text!r} is not a UTC offset")
    offset = timedelta(hours=int(match[2]), minutes=int(match[3] or 0))
    return timezone(-offset if match[1] == "-" else offset)


def _combine_date_and_time(
    date_text: str, time_of_day: time, zone: tzinfo | None
) -> dict[str, datetime]:
    dates = _parse_date(date_text)
    return {order: datetime.combine(day, time_of_day, zone) for order, day in dates.items()}


@lru_cache(maxsize=256)
def _parse_date(text: str) -> dict[str, date]:
    """Return the valid interpretations of the date `text`, by the order of its fields."""
    text, orders = text.lower(), ["ymd", "dmy", "mdy"]
    if month_name := re.search(_MONTH_NAME, text):
        orders = ["dmy" if month_name.start() else "mdy"]
        text = text.replace(month_name[0], f" {_MONTH_NAMES.index(month_name[0][:3]) + 1} ")
    dates = {}
    for order in orders:
        for year_regex in (r"20\d\d", r"\d\d"):
            fields = [year_regex if field == "y" else r"\d\d|\d(?!\d)" for field in order]
            if match := re.fullmatch(r"\D*" + "".join(rf"({f})\D*" for f in fields), text):
                year, month, day = (int(match[order.index(field) + 1]) for field in "ymd")
                if year > 99 or _MIN_SHORT_YEAR <= (year := year + 2000) <= date.today().year:
                    with suppress(ValueError):
                        dates[order] = date(year, month, day)
    return dates
