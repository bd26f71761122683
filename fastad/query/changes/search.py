"""The search for the times at which a region changed."""

import math
import os
from collections.abc import Iterator, Sequence

from fastad.core.change_log import ChangeFlag, ChangeKind, SceneChange
from fastad.query.changes.attribution import Cause, find_cause
from fastad.query.changes.confirmation import confirm_changes, group_changes
from fastad.query.changes.gaps import SnapshotComparison, compare_snapshots
from fastad.query.changes.masks import RegionMask
from fastad.query.changes.timeline import CameraTimeline, TimelineRecording
from fastad.query.matches import ChangeMatch, ChangeOrigin, MatchOrigin, Moment, to_display_path
from fastad.query.scope import SearchScope
from fastad.store.clocks import convert_unix_time
from fastad.utils.clock_text import describe_unix_ranges
from fastad.utils.text import format_count
from fastad.utils.time_ranges import (
    MAX_ROUNDING_GAP_SECONDS,
    merge_ranges,
    subtract_ranges,
    sum_durations,
)
from fastad.utils.timecodes import format_duration

_MIN_UNOBSERVED_SECONDS = 20.0  # a span's stable image can take 16 s to be complete


class ChangeSearch:
    """The lasting changes of the region of `scope`.

    Attributes:
        matches: In time order, with those of footage that has no clock last.
        notes: Sentences on the scanned times in which no change could be seen.
    """

    def __init__(self, scope: SearchScope) -> None:
        self._scope, self._working_directory = scope, os.getcwd()
        self.matches, self.notes = list[ChangeMatch](), list[str]()
        for camera in scope.cameras:
            region = RegionMask(camera.mask)
            for has_clock in (True,) if scope.is_timed else (True, False):
                self._search_timeline(CameraTimeline(scope.connection, camera, has_clock), region)
        self.matches.sort(key=lambda match: match.time.timestamp() if match.time else math.inf)

    def _search_timeline(self, timeline: CameraTimeline, region: RegionMask) -> None:
        start, end = timeline.camera.time_range
        comparison = compare_snapshots(timeline, region)
        self.notes += (
            f"{timeline.camera.name}: {note}" for note in _describe_limits(timeline, comparison)
        )
        entries = comparison.entries
        first_time = min(start, entries[0].start) if entries else start
        last_time = max(end, entries[-1].end) if entries else end
        logged_changes = timeline.read_changes(region.bounds, first_time, last_time)
        candidates = list(filter(region.includes, [*logged_changes, *comparison.changes]))
        for parts in group_changes(confirm_changes(candidates, entries)):
            change = _join_changes(parts)
            if change.after >= start and change.before < end:
                area = _compute_area(parts, timeline.camera.frame_size)
                cause = find_cause(timeline, change, area)
                if cause or ChangeFlag.AMBIGUOUS not in change.flags:
                    self.matches.append(self._create_match(timeline, change, parts, area, cause))

    def _create_match(
        self,
        timeline: CameraTimeline,
        change: SceneChange,
        parts: Sequence[SceneChange],
        area: tuple[int, int, int, int],
        cause: Cause | None,
    ) -> ChangeMatch:
        start, end, peak, box = change.before, change.after, change.before, area
        if cause:
            start, end, (peak, x, y, width, height) = cause.start, cause.end, cause.peak
            box = round(x), round(y), round(width), round(height)
        recording = timeline.find_recording(change.after)
        before, after, first = (
            self._locate(timeline, time, recording) for time in (change.before, change.after, start)
        )
        change_id = (
            f"{recording.public_id or recording.id}-change{round(after.offset * 10)}"
            f"-{area[0]}-{area[1]}"
        )
        shift, points = before.offset - change.before, cause.track.points if cause else []
        return ChangeMatch(
            id=cause.track.public_id if cause else change_id,
            camera=timeline.camera.name,
            path=first.path,
            start=first.offset,
            end=round(first.offset + end - start, 2),
            peak=round(first.offset + peak - start, 2),
            time=first.time,
            box=box,
            score=cause.track.score if cause else 0.0,
            label=None,
            origin=MatchOrigin(self._scope.directory, first.recording_id, 0.0, b""),
            change=change.kind.value,
            change_id=change_id,
            track=cause.track.public_id if cause else None,
            area=area,
            before=before,
            after=after,
            change_origin=ChangeOrigin(
                shift + (peak if cause else change.onset),
                parts,
                timeline.find_snapshot_id(change.before),
                [(point[0] + shift, *point[1:]) for point in points],
            ),
        )

    def _locate(
        self, timeline: CameraTimeline, time: float, recording: TimelineRecording
    ) -> Moment:
        """Return the frame at `time`, which is in `recording` if that shows it."""
        if not 0 <= time - recording.start < recording.duration:
            recording = timeline.find_recording(time)
        offset = round(max(0.0, min(time - recording.start, recording.duration - 0.1)), 2)
        clock_time = None
        if timeline.has_clock:
            clock_time = convert_unix_time(
                recording.start + offset, recording.utc_offset, recording.offset_change
            )
        path = to_display_path(recording.path, self._working_directory)
        return Moment(path, offset, clock_time, recording.id)


def _join_changes(parts: Sequence[SceneChange]) -> SceneChange:
    """Return the largest of `parts`, with the times of all."""
    areas = [part.mask.count(1) for part in parts]
    largest = parts[areas.index(max(areas))]
    kinds = {part.kind for part, area in zip(parts, areas, strict=True) if 2 * area >= max(areas)}
    is_clear = any(ChangeFlag.AMBIGUOUS not in part.flags for part in parts)
    return largest._replace(
        before=min(part.before for part in parts),
        after=max(part.after for part in parts),
        kind=ChangeKind.REPLACED
        if {ChangeKind.APPEARED, ChangeKind.DISAPPEARED} <= kinds
        else largest.kind,
        flags=largest.flags & ~ChangeFlag.AMBIGUOUS if is_clear else largest.flags,
    )


def _compute_area(
    parts: Sequence[SceneChange], frame_size: tuple[int, int]
) -> tuple[int, int, int, int]:
    """Return (x, y, width, height) around `parts`, in a frame of (width, height) `frame_size`."""
    lefts, tops, rights, bottoms = zip(*(part.grid.bounds for part in parts), strict=True)
    width, height = frame_size
    x, y = round(min(lefts) * width), round(min(tops) * height)
    return x, y, round(max(rights) * width) - x, round(max(bottoms) * height) - y


def _describe_limits(timeline: CameraTimeline, comparison: SnapshotComparison) -> Iterator[str]:
    start, end = timeline.camera.time_range
    unobserved_ranges = subtract_ranges(
        merge_ranges(timeline.read_scanned_ranges(), MAX_ROUNDING_GAP_SECONDS),
        [(entry.start, entry.end) for entry in comparison.entries],
        _MIN_UNOBSERVED_SECONDS if comparison.entries else 0,
    )
    unobserved_ranges += subtract_ranges(
        comparison.dark_ranges, [(-math.inf, start), (end, math.inf)], MAX_ROUNDING_GAP_SECONDS
    )
    view_changes = [(a, b) for a, b in comparison.view_changes if b >= start and a < end]
    for limit, ranges in (
        ("the region was too dark or not in the model's view", merge_ranges(unobserved_ranges)),
        ("no change can be found while the view itself changed", view_changes),
    ):
        if ranges and timeline.has_clock:
            yield f"{limit}: {describe_unix_ranges(ranges, timeline.camera.clock.to_datetime)}"
        elif ranges:
            duration = format_duration(sum_durations(ranges))
            yield f"{limit}: {duration} in {format_count(len(ranges), 'period')}"
