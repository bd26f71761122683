"""What part of a search's scope was never scanned, or was scanned with limits."""

import json
import math
import os
import time
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache

from fastad.core.quick_coverage import format_guarantee_limit
from fastad.query.matches import to_display_path
from fastad.query.scope import SearchCamera, SearchScope, join_names
from fastad.store.coverage import ScanMode, read_pruned_period
from fastad.store.database import has_unfinished_scan
from fastad.store.schema import AREA_SHAPE
from fastad.utils.clock_text import ClockFormatter, describe_unix_ranges
from fastad.utils.text import format_count
from fastad.utils.time_ranges import (
    MAX_ROUNDING_GAP_SECONDS,
    merge_ranges,
    subtract_ranges,
    sum_durations,
)
from fastad.utils.timecodes import TimeRange, format_duration
from fastad_ext.visits import MASK_WIDTH

_MAX_LISTED_FAILURES = 3
_ASSUMED_FILE_SECONDS = 3600.0  # of a file of which no frame was read
_MIN_EXCLUDED_FRACTION = 0.005

type _RangesByMode = dict[ScanMode, list[tuple[float, float]]]


class SearchCoverage:
    """The limits of what a search within `scope` can find.

    A search with no start begins with the footage of its cameras. One with no end ends with that
    footage, or now if it has a start.

    Attributes:
        description: The cameras, region and times, as a phrase that starts with "on".
        notes: A sentence for each limit.
        unscanned: For each camera's name, the Unix times in which nothing could have been found.
    """

    def __init__(self, scope: SearchScope) -> None:
        self._scope = scope
        self._scan_modes = {
            row[0]: ScanMode(*row[1:])
            for row in scope.connection.execute(
                "SELECT id, guarantee, has_tracks, area FROM scan_modes"
            )
        }
        self.unscanned = dict[str, list[TimeRange]]()
        coverages = [self._read_coverage(camera) for camera in scope.cameras]
        all_ranges = [ranges for coverage in coverages for ranges in coverage.values()]
        first_time = min((ranges[0][0] for ranges in all_ranges), default=math.inf)
        last_time = max((ranges[-1][1] for ranges in all_ranges), default=-math.inf)
        names_by_note, period = defaultdict[str, list[str]](list), ""
        for camera, coverage in zip(scope.cameras, coverages, strict=True):
            start, end = camera.time_range
            end = min(end, max(last_time, time.time()) if scope.is_timed else last_time)
            time_range = TimeRange(start if scope.start else first_time, end)
            notes = list(self._describe_unclocked_footage(camera))
            if self._has_clock(camera):
                notes += self._describe_coverage(camera, coverage, time_range)
                if not period and time_range.start < time_range.end:
                    period = f", {_describe_period(camera, time_range)}"
            for note in notes:
                names_by_note[note].append(camera.name)
        self.description = self._describe_cameras() + period
        self.notes = [
            *(scope.notes if scope.cameras else ["the index has no footage"]),
            *(f"{join_names(names)}: {note}" for note, names in names_by_note.items()),
            *self._describe_failures(),
        ]
        if has_unfinished_scan(scope.directory):
            self.notes.append(
                "the last scan is running or was interrupted, so cameras and times may be missing"
            )

    def _describe_cameras(self) -> str:
        names, region = [camera.name for camera in self._scope.cameras], self._scope.region
        cameras = join_names(names) if 0 < len(names) <= 3 else format_count(len(names), "camera")
        return f"on {cameras}" + (f" in region {' and '.join(region.names)}" if region else "")

    def _read_coverage(self, camera: SearchCamera) -> _RangesByMode:
        """Return the ranges of each scan mode within the camera's time range, in time order."""
        ranges_by_mode = {}
        for mode_id, scan_mode in self._scan_modes.items():
            if ranges := self._scope.connection.execute(
                "SELECT max(start_time, :start), min(end_time, :end) FROM coverage "
                "WHERE camera_id = :camera AND scan_mode_id = :mode "
                "AND start_time < :end AND end_time > :start ORDER BY start_time",
                {"camera": camera.id, "mode": mode_id, **camera.time_range._asdict()},
            ).fetchall():
                ranges_by_mode[scan_mode] = ranges
        return ranges_by_mode

    def _has_clock(self, camera: SearchCamera) -> bool:
        query = "SELECT 1 FROM recordings WHERE camera_id = ? AND start_time NOT NULL LIMIT 1"
        return bool(self._scope.connection.execute(query, (camera.id,)).fetchone())

    def _describe_coverage(
        self, camera: SearchCamera, coverage: _RangesByMode, time_range: TimeRange
    ) -> Iterator[str]:
        """Yield the notes on the camera's footage that has a clock, and fill `unscanned`."""
        ranges_by_limit = defaultdict[str, list[tuple[float, float]]](list)
        scanned_ranges, searched_ranges = list[tuple[float, float]](), list[tuple[float, float]]()
        for scan_mode, ranges in coverage.items():
            scanned_ranges += ranges
            if scan_mode.has_tracks and _measure_excluded_fraction(camera.mask, scan_mode.area) < 1:
                searched_ranges += ranges
            for limit in self._list_limits(camera, scan_mode):
                ranges_by_limit[limit] += ranges
        gaps = subtract_ranges([time_range], scanned_ranges, MAX_ROUNDING_GAP_SECONDS)
        self.unscanned[camera.name] = (
            gaps
            if len(searched_ranges) == len(scanned_ranges)
            else subtract_ranges([time_range], searched_ranges, MAX_ROUNDING_GAP_SECONDS)
        )
        if pruned_ranges := self._find_pruned_ranges(camera, scanned_ranges):
            ranges_text = describe_unix_ranges(pruned_ranges, camera.clock.to_datetime)
            yield f"deleted by retention, except events with verdicts: {ranges_text}"
            gaps = subtract_ranges(gaps, pruned_ranges, MAX_ROUNDING_GAP_SECONDS)
        if not (coverage or pruned_ranges):
            yield f"nothing was scanned in this range{self._describe_extent(camera)}"
        elif gaps:
            yield f"not scanned: {describe_unix_ranges(gaps, camera.clock.to_datetime)}"
        for limit, ranges in ranges_by_limit.items():
            merged_ranges = merge_ranges(ranges, MAX_ROUNDING_GAP_SECONDS)
            yield f"{limit}: {describe_unix_ranges(merged_ranges, camera.clock.to_datetime)}"

    def _find_pruned_ranges(
        self, camera: SearchCamera, scanned_ranges: list[tuple[float, float]]
    ) -> list[TimeRange]:
        if not (period := read_pruned_period(self._scope.connection, camera.id)):
            return []
        start = max(period.start, camera.time_range.start)
        end = min(period.end, camera.time_range.end)
        return subtract_ranges([(start, end)], scanned_ranges) if start < end else []

    def _describe_extent(self, camera: SearchCamera) -> str:
        start, end = self._scope.connection.execute(
            "SELECT min(start_time), max(end_time) FROM coverage WHERE camera_id = ?", (camera.id,)
        ).fetchone()
        if start is None:
            return ""
        return f"; the index has its footage {_describe_period(camera, TimeRange(start, end))}"

    def _list_limits(self, camera: SearchCamera, scan_mode: ScanMode) -> Iterator[str]:
        if not scan_mode.has_tracks:
            yield "not searched, because its model tracks no objects"
            return
        if scan_mode.guarantee:
            yield format_guarantee_limit(scan_mode.guarantee)
        fraction = _measure_excluded_fraction(camera.mask, scan_mode.area)
        if fraction >= _MIN_EXCLUDED_FRACTION:
            amount = "all" if fraction == 1 else f"about {min(max(fraction, 0.01), 0.99):.0%}"
            subject = "region" if self._scope.region else "frame"
            yield f"the scan's --watch or --ignore excluded {amount} of the {subject}"

    def _describe_unclocked_footage(self, camera: SearchCamera) -> Iterator[str]:
        rows = self._scope.connection.execute(
            "SELECT scan_mode_id, duration, scanned_ranges FROM recordings "
            "WHERE camera_id = ? AND start_time IS NULL",
            (camera.id,),
        ).fetchall()
        if rows and self._scope.is_timed:
            yield (
                f"not searched: {format_count(len(rows), 'file')} whose clock time is unknown; "
                "search without a time range, or index again with --recorded-at"
            )
            return
        durations_by_limit = defaultdict[str, list[float]](list)
        for mode_id, duration, scanned_ranges in rows:
            for limit in self._list_limits(camera, self._scan_modes[mode_id]):
                durations_by_limit[limit].append(duration)
            gap_seconds = duration - sum_durations(json.loads(scanned_ranges))
            if gap_seconds > MAX_ROUNDING_GAP_SECONDS:
                durations_by_limit["not scanned"].append(gap_seconds)
        for limit, durations in durations_by_limit.items():
            files = format_count(len(durations), "file")
            yield f"{limit}: {format_duration(sum(durations))} in {files}"

    def _describe_failures(self) -> Iterator[str]:
        """Yield the errors of the files that may belong to the scope."""
        cameras, messages = {camera.id: camera for camera in self._scope.cameras}, []
        start = min((camera.time_range.start for camera in cameras.values()), default=-math.inf)
        end = max((camera.time_range.end for camera in cameras.values()), default=math.inf)
        for camera_id, path, error in self._scope.connection.execute(
            "SELECT coalesce(camera_id, (SELECT id FROM cameras WHERE public_id = path_camera)), "
            "path, error FROM recordings INDEXED BY recordings_with_errors "
            "WHERE error NOT NULL AND coalesce(start_time < ? AND start_time + "
            "iif(duration, duration, ?) > ?, 1) ORDER BY path",
            (end, _ASSUMED_FILE_SECONDS, start),
        ):
            if camera_id is None or camera_id in cameras:
                messages.append(f"{to_display_path(path, os.getcwd())}: {error}")
        for message in messages[:_MAX_LISTED_FAILURES]:
            yield f"unreadable footage in {message}"
        if omitted_count := len(messages[_MAX_LISTED_FAILURES:]):
            yield f"unreadable footage in {format_count(omitted_count, 'more file')}"


def _describe_period(camera: SearchCamera, time_range: TimeRange) -> str:
    start, end = map(camera.clock.to_datetime, time_range)
    return f"from {ClockFormatter([start, end], always_date=True).format_range(start, end)}"


@lru_cache(16)
def _measure_excluded_fraction(mask: bytes, area: bytes) -> float:
    """Return the fraction of the pixels of `mask` that are outside the `ScanMode.area` `area`."""
    if not area:
        return 0.0
    column_count = AREA_SHAPE[1]
    cell_size = MASK_WIDTH // column_count
    bits = f"{int.from_bytes(area):0{8 * len(area)}b}".encode()
    cells = bits.replace(b"0", bytes(cell_size)).replace(b"1", b"\1" * cell_size)
    rows = (cells[i : i + MASK_WIDTH] * cell_size for i in range(0, len(cells), MASK_WIDTH))
    included, searched = int.from_bytes(b"".join(rows)), int.from_bytes(mask)
    if not included & searched:
        return 1.0
    for shift in (4 * cell_size, 4 * cell_size * MASK_WIDTH):  # a cell's edge is half a cell off
        included |= included << shift | included >> shift
    return (searched & ~included).bit_count() / searched.bit_count()
