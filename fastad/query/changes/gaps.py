"""The changes between two spans of observation, which only their snapshots show."""

from bisect import bisect_left
from typing import NamedTuple

from fastad.core.change_log import (
    BLACK_LEVEL,
    LEVEL_TOLERANCE,
    MIN_CELL_COUNT,
    CellGrid,
    SceneChange,
    Snapshot,
)
from fastad.query.changes.masks import CellMasks, RegionMask
from fastad.query.changes.timeline import CameraTimeline, SnapshotEntry
from fastad.store.change_log import read_snapshot_ages, read_snapshot_levels
from fastad_ext.visits import count_changed_cells, count_levels

_MIN_VISIBLE_LEVEL = 53  # the log level of gray level 20
_MIN_VISIBLE_FRACTION = 0.25  # of the region and its surroundings


class SnapshotComparison(NamedTuple):
    """What the snapshots around a time range show of a region.

    Attributes:
        entries: Those in which the region is visible, from the last before the range to the second
            after it.
        dark_ranges: The (start, end) of the others.
        changes: The changes of the region between spans, and across times when it was too dark.
        view_changes: The (start, end) of each gap whose two sides show different views.
    """

    entries: list[SnapshotEntry]
    dark_ranges: list[tuple[float, float]]
    changes: list[SceneChange]
    view_changes: list[tuple[float, float]]


def compare_snapshots(timeline: CameraTimeline, region: RegionMask) -> SnapshotComparison:
    """Compare the snapshots of `timeline` in `region`, for the camera's time range."""
    (start, end), comparison = timeline.camera.time_range, SnapshotComparison([], [], [], [])
    entries = timeline.snapshots[_find_first_index(timeline, region, start) :]
    images = read_snapshot_levels(timeline.connection, [entry.id for entry in entries])
    old_grid, old_levels, is_interrupted = None, b"", False
    for entry, (grid, levels) in zip(entries, images, strict=True):
        masks = region.get_masks(grid)
        if not _is_visible(levels, masks):
            comparison.dark_ranges.append((entry.start, entry.end))
            is_interrupted = True
            continue
        if (
            old_grid
            and (is_interrupted or entry.opens_span)
            and (grid != old_grid or _may_differ(old_levels, levels, grid, masks))
        ):
            from fastad.query.changes.gap_changes import find_gap_changes

            old_entry = comparison.entries[-1]
            before = _read_snapshot(timeline, old_entry, old_grid, old_levels)
            changes = find_gap_changes(before, _read_snapshot(timeline, entry, grid, levels), masks)
            if changes is None:
                comparison.view_changes.append((old_entry.end, max(old_entry.end, entry.start)))
            else:
                comparison.changes.extend(changes)
        old_grid, old_levels, is_interrupted = grid, levels, False
        comparison.entries.append(entry)
        # A change that is dated within the range may depend on the gap after the first later entry.
        if len(comparison.entries) > 1 and comparison.entries[-2].start > end:
            break
    return comparison


def _find_first_index(timeline: CameraTimeline, region: RegionMask, time: float) -> int:
    """Return the index of the last snapshot before `time` that shows `region`, or else 0."""
    ids = [entry.id for entry in timeline.snapshots[: bisect_left(timeline.snapshots, (time,))]]
    for count, (grid, levels) in enumerate(read_snapshot_levels(timeline.connection, ids[::-1]), 1):
        if _is_visible(levels, region.get_masks(grid)):
            return len(ids) - count
    return 0


def _is_visible(levels: bytes, masks: CellMasks) -> bool:
    """Return whether a snapshot with `levels` includes the region, and is not too dark there."""
    visible_count = count_levels(levels, masks.window, _MIN_VISIBLE_LEVEL, 255)
    if visible_count > _MIN_VISIBLE_FRACTION * masks.window_count:
        return True
    masked_count = count_levels(levels, masks.window, BLACK_LEVEL, BLACK_LEVEL)
    return visible_count > _MIN_VISIBLE_FRACTION * (masks.window_count - masked_count)


def _may_differ(before: bytes, after: bytes, grid: CellGrid, masks: CellMasks) -> bool:
    """Return whether cells of the region differ by more than the exposure does."""
    count = count_changed_cells(before, after, masks.cells, grid.shape[1], LEVEL_TOLERANCE)
    return count >= min(MIN_CELL_COUNT, masks.cell_count / 4)


def _read_snapshot(
    timeline: CameraTimeline, entry: SnapshotEntry, grid: CellGrid, levels: bytes
) -> Snapshot:
    ages = read_snapshot_ages(timeline.connection, entry.id)
    return Snapshot(entry.start, entry.end, entry.opens_span, grid, levels, ages)
