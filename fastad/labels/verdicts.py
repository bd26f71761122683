"""Reading and merging of the verdict files that a report exports (see docs/formats.md)."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fastad.core.events import Event, TrajectoryPoint
from fastad.core.trajectories import is_same_object
from fastad.errors import LabelError, get_error_message
from fastad.store.database import open_index
from fastad.utils.csv_reader import read_csv_rows
from fastad.utils.files import DATABASE_NAME, VERDICT_COLUMNS, StrPath, to_path_list
from fastad.utils.redaction import redact_message
from fastad.utils.time_ranges import subtract_ranges
from fastad.utils.timecodes import TimeRange, format_timecode

_IS_NORMAL_BY_LABEL = {"normal": True, "incident": False, "abnormal": False}
# The size narrows the search for a renamed file, and keeps spreadsheets from seeing a number.
_CONTENT_ID_PATTERN = re.compile(r"([0-9a-f]{16})(?:-([0-9]{1,18}))?")
_REGION_POINT_PATTERN = re.compile(r"\s*-?[0-9]{1,9}(\.[0-9]+)?(\s+[0-9]{1,6}){4}\s*")
_ROUNDING_TOLERANCE_SECONDS = 0.05
_MIN_REMAINDER_SECONDS = 1.0
VERDICT_RESOLUTION_SECONDS = 0.01  # the times in a verdict file are rounded to this


class Verdict(NamedTuple):
    """A user's label for a time range of a video.

    Attributes:
        video_path: The video's path, as written in the row.
        time_range: The labeled range, in the video's time.
        is_normal: True for a false positive, false for an incident.
        csv_path: The verdict file, or the database of an index.
        location: The file and line of the row, for error messages.
        content_id: The video's content ID, or None if the row has only its path.
        size_bytes: The video's size, or None if the row does not give it.
        region: Points of (time, x, y, width, height) that follow the labeled object, in pixels. If
            there is none, the verdict is on the whole frame.
    """

    video_path: str
    time_range: TimeRange
    is_normal: bool
    csv_path: Path
    location: str
    content_id: str | None = None
    size_bytes: int | None = None
    region: tuple[TrajectoryPoint, ...] = ()

    @property
    def label(self) -> str:
        """The value of the `verdict` column: "normal" or "incident"."""
        return "normal" if self.is_normal else "incident"

    @property
    def is_stored(self) -> bool:
        """Whether it comes from an index, which also has verdicts on other videos."""
        return self.csv_path.name == DATABASE_NAME

    def shift_time(self, offset_seconds: float) -> Verdict:
        """Return the verdict with `offset_seconds` added to its times."""
        region = tuple((time + offset_seconds, *box) for time, *box in self.region)
        return self._replace(time_range=self.time_range.shift(offset_seconds), region=region)

    def matches_region(self, trajectory: Sequence[TrajectoryPoint]) -> bool:
        """Return whether `region` and `trajectory` follow one object, or either is empty."""
        return not (self.region and trajectory) or is_same_object(
            np.array(self.region, float), np.array(trajectory, float)
        )

    def applies_to_event(self, event: Event) -> bool:
        """Return whether the verdict covers `event`, whose bounds vary with the threshold.

        It does if it contains the event's peak or more than half of the event, or if it is an
        incident that lies mostly within the event. Its region must also match the event's boxes.
        review/page/verdicts.js implements the same rule.
        """
        overlap = self.time_range.get_overlap_seconds(TimeRange(event.start, event.end))
        return (
            self.time_range.start - _ROUNDING_TOLERANCE_SECONDS <= event.peak <= self.time_range.end
            or 2 * overlap > event.end - event.start
            or (not self.is_normal and 2 * overlap > self.time_range.end - self.time_range.start)
        ) and self.matches_region(event.trajectory or [(event.peak, *event.box)])

    def __str__(self) -> str:
        return f"{self.video_path} at {format_timecode(self.time_range.start)}"


def read_verdicts(paths: StrPath | Iterable[StrPath]) -> list[Verdict]:
    """Return the verdicts in `paths`, which are CSV files or index directories, in order.

    A later row replaces one with the same video, time range and region from a file in the same
    directory.

    Raises:
        DatabaseError: A directory has no usable index.
        LabelError: A file is unreadable, has an invalid row, or has no verdicts.
    """
    latest_verdicts = dict[object, Verdict]()
    for path in map(Path, to_path_list(paths)):
        for verdict in _read_index(path) if path.is_dir() else _read_file(path):
            key = (
                path.parent,
                verdict.video_path,
                verdict.content_id,
                verdict.time_range,
                verdict.region,
            )
            latest_verdicts.pop(key, None)
            latest_verdicts[key] = verdict
    return list(latest_verdicts.values())


def _read_file(path: Path) -> list[Verdict]:
    try:
        rows = list(read_csv_rows(path, VERDICT_COLUMNS, ["content_id", "region"]))
    except OSError as error:
        raise LabelError(redact_message(f"{path}: {get_error_message(error)}")) from error
    verdicts = [_parse_row(path, location, *cells) for location, cells in rows if cells[3]]
    if not verdicts:
        raise LabelError(f"{path}: the file contains no verdicts")
    return verdicts


def _read_index(directory: Path) -> list[Verdict]:
    from fastad.labels.index_verdicts import read_index_verdicts  # it imports this module

    with open_index(directory) as connection:
        return read_index_verdicts(connection, directory)


def _parse_row(
    csv_path: Path,
    location: str,
    video_path: str,
    start: str,
    end: str,
    label: str,
    id_cell: str,
    region: str,
) -> Verdict:
    if label.casefold() not in _IS_NORMAL_BY_LABEL:
        raise LabelError(f"{location}: the verdict must be normal or incident, got {label!r}")
    if not (video_path and start and end):
        raise LabelError(f"{location}: a verdict needs a video, a start and an end")
    try:
        verdict = Verdict(
            video_path,
            TimeRange.parse(start, end),
            _IS_NORMAL_BY_LABEL[label.casefold()],
            csv_path,
            location,
            region=_parse_region(region),
        )
    except ValueError as error:
        raise LabelError(f"{location}: {error}") from error
    if not id_cell:
        return verdict
    if not (match := _CONTENT_ID_PATTERN.fullmatch(id_cell.casefold())):
        raise LabelError(
            f"{location}: {id_cell!r} is not a content_id; restore it or leave it empty"
        )
    return verdict._replace(content_id=match[1], size_bytes=int(match[2]) if match[2] else None)


def _parse_region(text: str) -> tuple[TrajectoryPoint, ...]:
    points = []
    for point_text in text.split("/") if text else ():
        if not _REGION_POINT_PATTERN.fullmatch(point_text):
            raise ValueError(
                "region must be points of 'TIME X Y WIDTH HEIGHT' separated by '/', "
                f"got {point_text.strip()!r}"
            )
        points.append(tuple(map(float, point_text.split())))
    return tuple(sorted(points))


def format_content_id(content_id: str, size_bytes: int | None) -> str:
    """Return a verdict file's cell for a video's `content_id` and, if known, `size_bytes`."""
    return f"{content_id}-{size_bytes}" if size_bytes else content_id


def has_majority_overlap(first: TimeRange, second: TimeRange) -> bool:
    """Return whether `first` and `second` overlap by more than half of the longer range."""
    return 2 * first.get_overlap_seconds(second) > max(
        first.end - first.start, second.end - second.start
    )


def drop_superseded_verdicts(verdicts: Iterable[Verdict]) -> list[Verdict]:
    """Return one recording's `verdicts`, without those that a later one replaces."""
    active_verdicts: list[Verdict] = []
    for verdict in verdicts:
        start, end = verdict.time_range.start, verdict.time_range.end
        overlapping = [
            other
            for other in active_verdicts
            if other.time_range.start < end and start < other.time_range.end
        ]
        for other in overlapping:
            if has_majority_overlap(other.time_range, verdict.time_range) and (
                other.matches_region(verdict.region)
            ):
                active_verdicts.remove(other)
        active_verdicts.append(verdict)
    return active_verdicts


def subtract_time_ranges(
    time_range: TimeRange, excluded_ranges: Iterable[TimeRange]
) -> list[TimeRange]:
    """Return the parts of `time_range` outside all `excluded_ranges`.

    If anything is subtracted, remainders shorter than `_MIN_REMAINDER_SECONDS` are dropped.
    """
    overlapping = [other for other in excluded_ranges if time_range.get_overlap_seconds(other) > 0]
    if not overlapping:
        return [time_range]
    return [
        remainder
        for remainder in subtract_ranges([time_range], overlapping)
        if remainder.end - remainder.start >= _MIN_REMAINDER_SECONDS
    ]
