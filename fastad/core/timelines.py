"""Timelines: the results of one camera on a common time axis."""

import math
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta, timezone
from functools import cached_property
from itertools import groupby
from pathlib import PurePath

from fastad.core.cameras import identify_camera
from fastad.core.result import Result
from fastad.utils.clock_text import ClockFormatter, describe_clock_ranges
from fastad.utils.time_ranges import MAX_ROUNDING_GAP_SECONDS, merge_ranges, subtract_ranges
from fastad.utils.timecodes import TimeRange

_MIN_UNSCANNED_SECONDS = 0.01  # JSON rounds times to milliseconds


@dataclass
class Timeline:
    """The results of one camera. A position is a time on their common axis, in seconds.

    Attributes:
        name: Display name of the camera.
        offsets: Position of time 0 of each result that has frames, in time order. Unless every
            start time is known, the results are placed end to end, and duplicates coincide.
        epoch: Wall-clock time of position 0 as a POSIX timestamp, or None if it is unknown.
        utc_offsets: (position, UTC offset from there on), in seconds and in time order.
        failed_results: The camera's inputs of which no frame was read.
    """

    name: str
    offsets: dict[Result, float]
    epoch: float | None = None
    utc_offsets: list[tuple[float, float]] = field(default_factory=list)
    failed_results: list[Result] = field(default_factory=list)

    @property
    def is_live(self) -> bool:
        """Whether the timeline has alerts, so that only the time within events is known."""
        return any(result.alert for result in self.offsets)

    @property
    def is_sampled(self) -> bool:
        """Whether a quick scan decoded only the keyframes in part of the timeline."""
        return any(result.quick and result.quick.sampled_ranges for result in self.offsets)

    @cached_property
    def scanned_ranges(self) -> list[TimeRange]:
        """The disjoint ranges of positions whose frames were scanned."""
        ranges = (
            time_range.shift(offset)
            for result, offset in self.offsets.items()
            for time_range in get_scanned_ranges(result)
        )
        return merge_ranges(ranges)

    @cached_property
    def unscanned_ranges(self) -> list[TimeRange]:
        """The positions that have footage which is unreadable or was not requested."""
        return subtract_ranges(self._recorded_ranges, self.scanned_ranges, _MIN_UNSCANNED_SECONDS)

    @cached_property
    def missing_ranges(self) -> list[TimeRange]:
        """The positions between the first and last file that have no footage.

        There are none in a live timeline, or without wall-clock times.
        """
        ranges = self._recorded_ranges
        if self.epoch is None or self.is_live or not ranges:
            return []
        end = max(ranges[-1].end, *self._file_offsets.values())
        return subtract_ranges([(0, end)], ranges, MAX_ROUNDING_GAP_SECONDS)

    @cached_property
    def clock_formatter(self) -> ClockFormatter:
        """Formats the wall-clock times of this timeline. It needs `epoch`."""
        positions = [position for position, _ in self.utc_offsets]
        positions += [position - 1 for position in positions[1:]]
        # A day's last file may end just after midnight.
        positions += [max(0, end - MAX_ROUNDING_GAP_SECONDS) for _, end in self._recorded_ranges]
        return ClockFormatter(map(self.get_time, positions))

    def get_time(self, position: float) -> datetime:
        """Return the zone-aware wall-clock time of `position`. It needs `epoch`."""
        assert self.epoch is not None
        index = bisect_right(self.utc_offsets, position, key=lambda pair: pair[0])
        zone = timezone(timedelta(seconds=self.utc_offsets[max(0, index - 1)][1]))
        return datetime.fromtimestamp(self.epoch + position, zone)

    def describe_ranges(self, ranges: Sequence[TimeRange]) -> str:
        """Return the non-empty `ranges` of positions as wall-clock text. It needs `epoch`."""
        clock_ranges = [(self.get_time(start), self.get_time(end)) for start, end in ranges]
        return describe_clock_ranges(clock_ranges, self.clock_formatter)

    @cached_property
    def _file_offsets(self) -> dict[Result, float]:
        """`offsets`, and the positions of the `failed_results` whose start is known."""
        return self.offsets | {
            result: start_time.timestamp() - self.epoch
            for result in self.failed_results
            if self.epoch is not None and (start_time := result.recording.start_time)
        }

    @cached_property
    def _recorded_ranges(self) -> list[TimeRange]:
        """The disjoint ranges of positions that have footage, whether or not it was scanned.

        A file whose end was not read lasts until the next file, or at most as long as the longest
        file whose end was read.
        """
        offsets = self._file_offsets
        starts, ranges = sorted(offsets.values()), []
        max_duration = max(
            (result.known_duration for result in self.offsets if _is_end_known(result)),
            default=math.inf,
        )
        for result, offset in offsets.items():
            duration, next_index = result.known_duration, bisect_right(starts, offset)
            if next_index < len(starts) and not _is_end_known(result):
                duration = max(duration, min(starts[next_index] - offset, max_duration))
            pauses = result.gaps if result.complete else []
            ranges += [part.shift(offset) for part in subtract_ranges([(0, duration)], pauses)]
        return merge_ranges(ranges)


def get_scanned_ranges(result: Result) -> list[TimeRange]:
    """Return the ranges of one stream's `result` that were scanned, in seconds from its start."""
    return subtract_ranges([result.scanned_range], result.gaps)


def _is_end_known(result: Result) -> bool:
    return result.complete and result.scan.time_range.end > result.duration + 1


def get_timeline_key(result: Result) -> Hashable:
    """Return a key that the results of one camera share. An input of no camera has its own."""
    if result.alert:
        return "live", result.alert.source
    return (result.camera.id if result.camera else result.recording.camera_id) or result


def ends_timeline(result: Result) -> bool:
    """Return whether it is known that no later result of its scan has the timeline of `result`."""
    return result.scan.is_last_of_camera or get_timeline_key(result) is result


def build_timelines(results: Iterable[Result]) -> list[Timeline]:
    """Group the streams of `results` into one timeline per camera, by first appearance.

    A camera of which no frame was read has no timeline.
    """
    groups = defaultdict[Hashable, list[Result]](list)
    for result in results:
        for stream in result.streams or [result]:
            groups[get_timeline_key(stream)].append(stream)
    timelines = [
        _build_timeline(group) for group in groups.values() if any(r.camera for r in group)
    ]
    name_counts = Counter(timeline.name for timeline in timelines)
    for number, timeline in enumerate(timelines, 1):
        if not timeline.name:
            timeline.name = f"Camera {number}"
        elif name_counts[timeline.name] > 1:
            timeline.name += f" (camera {number})"
    return timelines


def _build_timeline(streams: list[Result]) -> Timeline:
    """Lay out one camera's `streams` by wall-clock time if all have one, else end to end."""
    results = [result for result in streams if result.camera]
    timeline = Timeline(_get_camera_name(results[0]), {})
    timeline.failed_results = [result for result in streams if not result.camera]
    if all(result.recording.clock for result in results):
        clocks = {result: clock for result in streams if (clock := result.recording.clock)}
        timeline.epoch = epoch = min(clock.start.timestamp() for clock in clocks.values())
        for result in sorted(results, key=lambda result: clocks[result].start):
            timeline.offsets[result] = clocks[result].start.timestamp() - epoch
        utc_offsets = sorted(
            (time.timestamp() - epoch, (time.utcoffset() or timedelta()).total_seconds())
            for clock in clocks.values()
            for time in filter(None, clock)
        )
        timeline.utc_offsets = [next(run) for _, run in groupby(utc_offsets, lambda pair: pair[1])]
        return timeline
    offsets_by_content, end = dict[Hashable, float](), 0.0
    for result in _order_by_recording(results):
        offset = offsets_by_content.setdefault(result.recording.content_id or result, end)
        timeline.offsets[result], end = offset, max(end, offset + result.known_duration)
    timeline.offsets = dict(sorted(timeline.offsets.items(), key=lambda item: item[1]))
    return timeline


def _get_camera_name(result: Result) -> str:
    """Return the name of the camera of `result`, or the name of its input if it has none."""
    if result.alert:
        return f"{result.alert.source} (live)"
    if result.camera and result.camera.id:
        return result.camera.name or identify_camera(result.path).name or ""
    return PurePath(result.path).name


def _order_by_recording(results: list[Result]) -> list[Result]:
    """Return `results` in input order, but with consecutive files together in time order."""
    by_path = {result.path: result for result in results}
    next_results = {
        result: by_path.get(file.path) if (file := result.recording.next_file) else None
        for result in results
    }
    continuations, ordered = set(next_results.values()), dict[Result, None]()
    for first in sorted(results, key=lambda result: result in continuations):
        result: Result | None = first
        while result and result not in ordered:
            ordered[result], result = None, next_results[result]
    return list(ordered)
