"""Conversion between Unix time and the wall-clock time that an indexed camera showed."""

import sqlite3
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, timezone
from functools import cache

_DAY_SECONDS = 86400


def convert_unix_time(time: float, utc_offset: int, offset_change: str | None) -> datetime:
    """Return `time` as the clock shows it of a row of `recordings` with the other two values."""
    if offset_change and time >= (change := datetime.fromisoformat(offset_change)).timestamp():
        return datetime.fromtimestamp(time, change.tzinfo)
    return datetime.fromtimestamp(time, _get_zone(utc_offset))


@cache
def _get_zone(utc_offset: int) -> timezone:
    return timezone(timedelta(seconds=utc_offset))


@dataclass(frozen=True)
class CameraClock:
    """The time zone of the row `camera_id` of `cameras`, as the UTC offsets of its recordings."""

    connection: sqlite3.Connection
    camera_id: int

    def to_datetime(self, time: float) -> datetime:
        """Return the Unix time `time` with the UTC offset of the nearest recording.

        Between recordings, the rules of the local zone apply if that recording agrees with them.
        """
        local_time = datetime.fromtimestamp(time, UTC).astimezone()
        rows = [
            row
            for condition in ("<= ? ORDER BY start_time DESC", "> ? ORDER BY start_time")
            for row in self.connection.execute(
                "SELECT start_time, start_time + duration, utc_offset, offset_change "
                f"FROM recordings WHERE camera_id = ? AND start_time {condition} LIMIT 1",
                (self.camera_id, time),
            )
        ]
        if not rows:
            return local_time
        start, end, utc_offset, change = min(rows, key=lambda r: max(r[0] - time, time - r[1]))
        local_offset = datetime.fromtimestamp(start, UTC).astimezone().utcoffset()
        if local_offset == timedelta(seconds=utc_offset) and not start <= time <= end:
            return local_time
        return convert_unix_time(time, utc_offset, change)

    def list_unix_times(self, time: datetime) -> list[float]:
        """Return the ascending Unix times of `time`, which is on this clock if it is naive.

        There are two in the hour that repeats when daylight saving time ends, and otherwise one.
        """
        if time.tzinfo:
            return [time.timestamp()]
        seconds = time.replace(tzinfo=UTC).timestamp()
        candidates = [
            time.replace(tzinfo=self.to_datetime(seconds + shift).tzinfo).timestamp()
            for shift in (-_DAY_SECONDS, 0, _DAY_SECONDS)
        ]
        exact_times = {t for t in candidates if self.to_datetime(t).replace(tzinfo=None) == time}
        return sorted(exact_times) or candidates[:1]  # a skipped time has the earlier offset
