"""The identity of a result's input: its camera, its recording and its wall-clock time."""

import hashlib
from bisect import bisect_left
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, timezone
from typing import NamedTuple

from fastad.utils.timecodes import TimeRange


@dataclass(frozen=True)
class Camera:
    """The camera that a recording comes from.

    Attributes:
        id: Hash of a live camera's name, or of what the paths of its files have in common. None
            for other inputs.
        frame_size: Display (width, height) in pixels, or None if it is unknown.
        view: In a scan without a model, a 1-based number that the inputs which were fitted together
            share. Unlike `id`, it depends on the other inputs.
        name: The name that its files have, such as "ch01", or that of their directory. None for
            inputs that are not files, and in results of earlier releases.
    """

    id: str | None = None
    frame_size: tuple[int, int] | None = None
    view: int | None = None
    name: str | None = None

    def is_localized(self, box: tuple[int, int, int, int]) -> bool:
        """Return whether `box`, (x, y, width, height) in pixels, is a proper part of the frame."""
        return self.frame_size is not None and tuple(box) != (0, 0, *self.frame_size)


def compute_id(data: bytes) -> str:
    """Return the first 16 hexadecimal digits of the SHA-256 of `data`."""
    return hashlib.sha256(data).hexdigest()[:16]


class AdjacentFile(NamedTuple):
    """A file that precedes or follows a recording's file without a gap.

    Attributes:
        path: Path of the file.
        offset: Seconds from the start of the recording's file to the start of this one.
        duration: Duration in seconds.
        size_bytes: File size.
        content_id: Fingerprint of the file's content, if known.
    """

    path: str
    offset: float
    duration: float
    size_bytes: int
    content_id: str | None

    @property
    def time_range(self) -> TimeRange:
        """The file's extent, in seconds from the start of the recording's file."""
        return TimeRange(self.offset, self.offset + self.duration)


class WallClock(NamedTuple):
    """The mapping from a recording's time to wall-clock time, in any machine's time zone.

    Attributes:
        start: Wall-clock time of the recording's time 0, with a fixed UTC offset.
        offset_change: The instant at which daylight saving time starts or ends during the
            recording, with the new UTC offset. None if the offset is constant.
    """

    start: datetime
    offset_change: datetime | None = None

    @classmethod
    def from_start(cls, start: datetime, duration: float) -> WallClock:
        """Return the clock of `duration` seconds from `start`, which is local time if naive."""

        def get_zoned_time(seconds: int) -> datetime:
            time = (utc_start + timedelta(seconds=seconds)).astimezone(start.tzinfo)
            return time.replace(tzinfo=timezone(time.utcoffset() or timedelta()))

        utc_start, end_seconds = start.astimezone(UTC).replace(microsecond=0), int(duration) + 2
        first = get_zoned_time(0).replace(microsecond=start.microsecond)
        change_seconds = bisect_left(
            range(end_seconds), True, key=lambda s: get_zoned_time(s).tzinfo != first.tzinfo
        )
        return cls(first, get_zoned_time(change_seconds) if change_seconds < end_seconds else None)

    def get_time(self, seconds: float) -> datetime:
        """Return the zone-aware time that is `seconds` of elapsed time after `start`."""
        time, change = self.start + timedelta(seconds=seconds), self.offset_change
        return time.astimezone(change.tzinfo) if change and time >= change else time


@dataclass(frozen=True)
class Recording:
    """One video stream of one input.

    Attributes:
        path: Path or name of the input.
        id: `content_id` for a file. For other inputs, a hash of the frames if they are in memory,
            or else of the scores. None if the input could not be read.
        clock: Its wall-clock time, if known.
        stream: 0-based index among the input's video streams.
        size_bytes: Size of the input; 0 if it is not a file, None if it is unknown.
        content_id: Fingerprint of the file's content. None if the input is not a file, or if a
            result of release 0.2.0 describes it.
        fps: Frame rate, given or assumed, for an input without timestamps.
        adjacent_files: Nearby consecutive files, in time order.
        camera_id: For a file that could not be read, the ID of the camera that its path names.
    """

    path: str
    id: str | None = None
    clock: WallClock | None = None
    stream: int = 0
    size_bytes: int | None = 0
    content_id: str | None = None
    fps: float | None = None
    adjacent_files: tuple[AdjacentFile, ...] = ()
    camera_id: str | None = None

    @property
    def start_time(self) -> datetime | None:
        """Zone-aware wall-clock time of the recording's time 0, if known."""
        return self.clock.start if self.clock else None

    @property
    def next_file(self) -> AdjacentFile | None:
        """The file that directly follows this one, if any."""
        return next((file for file in self.adjacent_files if file.offset > 0), None)
