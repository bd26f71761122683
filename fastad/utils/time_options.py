"""The options that override or qualify the times that are found: `recorded_at` and `time_zone`."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime, tzinfo
from typing import NamedTuple

from fastad.errors import ConfigError
from fastad.utils.path_times import parse_path, parse_utc_offset
from fastad.utils.timecodes import parse_datetime

CONTAINER_TIME = "container"  # the `recorded_at` that takes each file's metadata as it is

_NUMERIC_DIRECTIVES = frozenset("mdHIMS")
_DIRECTIVE_REGEXES = dict.fromkeys(_NUMERIC_DIRECTIVES, r"\d\d") | {
    "Y": r"\d{4}",
    "y": r"\d\d",
    "p": "[AaPp][Mm]",
    "z": r"Z|[+-]\d\d:?\d\d",
    "s": r"\d{10}",
}
_WILDCARD_REGEXES = {"*": ".*?", "?": "."}


class TimeOptions(NamedTuple):
    """How the start times of recordings are found.

    Attributes:
        recorded_at: A datetime or ISO 8601 text for a single recording, a pattern to search for in
            each path, `CONTAINER_TIME`, or None to find the times automatically.
        zone: The recorder's time zone, or None for that of this machine.
    """

    recorded_at: datetime | str | None = None
    zone: tzinfo | None = None

    @classmethod
    def parse(
        cls, recorded_at: datetime | str | None, time_zone: tzinfo | str | None
    ) -> TimeOptions:
        """Return the options with `time_zone`, such as "Europe/Berlin" or "+01:00", converted.

        Raises:
            ConfigError: `time_zone` is not a time zone.
        """
        return cls(recorded_at, _parse_time_zone(time_zone))

    def read_explicit_times(self, paths: list[str]) -> Sequence[datetime | None]:
        """Return the start time that `recorded_at` gives each of `paths`, or None for no time.

        Raises:
            ValueError: `recorded_at` is invalid, is one time for several recordings, or is a
                pattern that fits none of `paths`, or does not fit one without a recognized time.
        """
        recorded_at = self.recorded_at
        if recorded_at is None or recorded_at == CONTAINER_TIME:
            return [None] * len(paths)
        if isinstance(recorded_at, str) and "%" in recorded_at:
            return _match_pattern(recorded_at, paths)
        if len(paths) > 1:
            raise ValueError(
                f"one time cannot be the start of {len(paths)} recordings; give the pattern of the "
                "times in their names, such as %Y%m%d_%H%M%S"
            )
        return [parse_datetime(recorded_at)] * len(paths)


AUTOMATIC_TIMES = TimeOptions()


def _parse_time_zone(value: tzinfo | str | None) -> tzinfo | None:
    if value is None or isinstance(value, tzinfo):
        return value
    from zoneinfo import ZoneInfo

    text = str(value).strip()
    with suppress(ValueError):
        return parse_utc_offset(re.sub("(?i)^(?:utc|gmt)", "", text))
    with suppress(KeyError, OSError, ValueError):
        return UTC if text.upper() == "UTC" else ZoneInfo(text)
    raise ConfigError(
        "time_zone", f"must be a zone like Europe/Berlin or an offset like +01:00, got {value!r}"
    )


def _match_pattern(pattern: str, paths: list[str]) -> list[datetime | None]:
    """Read the time of each of `paths` from its name, or if no name has one, from the full path.

    It is None for a path with a time of another form, as from another recorder in the export.
    """
    regex, directives = _translate_pattern(pattern)
    matches = [re.search(regex, os.path.basename(path)) for path in paths]
    if not any(matches):  # the innermost directory takes precedence
        texts = (os.path.abspath(path).replace(os.sep, "/") for path in paths)
        matches = [re.match(f".*{regex}", text) for text in texts]
    times, has_match = list[datetime | None](), any(matches)
    for path, match in zip(paths, matches, strict=True):
        if has_match and not match and parse_path(path).time:
            times.append(None)
            continue
        # A repeated field belongs to the end time.
        fields = dict(zip(directives[::-1], match.groups()[::-1], strict=True)) if match else {}
        try:
            times.append(_convert_fields(fields))
        except ValueError:
            raise ValueError(f"{path!r} has no date and time of the form {pattern}") from None
    return times


def _translate_pattern(pattern: str) -> tuple[str, list[str]]:
    """Return the regex of `pattern`, and the directive of each of its groups."""
    directives = re.findall("%(.?)", pattern)
    if not _DIRECTIVE_REGEXES.keys() >= set(directives):
        raise ValueError(
            "a date pattern may contain only %Y, %y, %m, %d, %H, %I, %p, %M, %S, %z and %s, "
            f"got {pattern!r}"
        )
    fields = {directive.replace("Y", "y") for directive in directives}
    if not ("s" in fields or fields >= {"y", "m", "d"}):
        raise ValueError(
            f"a date pattern needs the year, month and day (%Y, %m, %d), got {pattern!r}"
        )
    if "I" in fields and "p" not in fields:
        raise ValueError(f"a date pattern with %I needs %p, got {pattern!r}")
    tokens, regex = re.findall(r"(?s)%.|.", re.sub(r"\*+", "*", pattern)), r"(?<!\d)"
    is_numeric = [
        False,
        *(token[0] == "%" and token not in ("%p", "%z") for token in tokens),
        False,
    ]
    for index, token in enumerate(tokens):
        if token[1:] in _NUMERIC_DIRECTIVES and not (is_numeric[index] or is_numeric[index + 2]):
            regex += r"(\d\d|\d(?!\d))"  # between separators, the leading zero is optional
        elif token == "*" and is_numeric[index + 2]:
            regex += r"(?:.*?\D)??"  # so that the field does not start within a number
        elif token[0] == "%":
            regex += f"({_DIRECTIVE_REGEXES[token[1]]})"
        else:
            regex += _WILDCARD_REGEXES.get(token) or re.escape(token)
    return regex, directives


def _convert_fields(fields: dict[str, str]) -> datetime:
    """Return the time whose text by `strptime` directive is `fields`, or raise ValueError."""
    if "s" in fields:
        return datetime.fromtimestamp(int(fields["s"]), UTC)
    if not fields:
        raise ValueError("fields is empty")
    if "p" in fields and 1 <= int(fields.get("H", 0)) <= 12:
        fields["I"] = fields.pop("H")
    date_format = " ".join(f"%{directive}" for directive in fields)
    return parse_datetime(datetime.strptime(" ".join(fields.values()), date_format))
