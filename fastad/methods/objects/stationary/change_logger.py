"""The sequential stage that logs every lasting change of a scene, whether it is normal or not."""

import math
from typing import NamedTuple

import numpy as np

from fastad.core.change_log import (
    LATENCY_SECONDS,
    LEVEL_TOLERANCE,
    MIN_STATE_SECONDS,
    CellGrid,
    ChangeFlag,
    ChangeLog,
    SceneChange,
    Snapshot,
)
from fastad.core.frame_scores import FrameScores
from fastad.methods.objects.foreground import FRAMES_TABLE
from fastad.methods.objects.stationary.background import LongTermBackground
from fastad.methods.objects.stationary.differences import (
    MAX_CHANGED_FRACTION,
    Difference,
    detect_relighting,
    find_objects,
)
from fastad.methods.objects.stationary.monitor import MAX_UPDATE_INTERVAL_SECONDS
from fastad.methods.objects.stationary.patches import PATCH_DTYPE, PATCHES_TABLE, PIXELS_PER_CELL
from fastad.methods.objects.stationary.stream import is_gap
from fastad.preprocessing.roi import RegionOfInterest
from fastad_ext.stationary import Region

_MIN_BRIEF_STATE_SECONDS = 2.5  # of a state that the start or the end of a span cuts short
_MAX_PENDING_SECONDS = 20.0  # until a region is logged despite motion along its outline
_MAX_UNSTABLE_FRACTION = 0.1
_OPENING_SECONDS, _SNAPSHOT_SECONDS = 60.0, 600.0
_SNAPSHOT_LEVEL_STEP = 30  # log levels of brightness, so that one snapshot precedes the dark
_MAX_HISTORY_LENGTH = 128
_VISIBILITY_TOLERANCE = 0.05  # below the best fraction of visible cells


class ChangeLogger:
    """Logs the changes of one recording or camera, whose rows it must receive in order.

    Its records do not depend on how the rows are divided into blocks.

    Args:
        roi: The analyzed part of the frame.
        frame_interval: Seconds between analyzed frames.
    """

    def __init__(self, roi: RegionOfInterest, frame_interval: float) -> None:
        image_shape = roi.shape[0] // PIXELS_PER_CELL, roi.shape[1] // PIXELS_PER_CELL
        self._grid, self._frame_interval = CellGrid(roi.crop, image_shape), frame_interval
        self._records: list[SceneChange | Snapshot] = []
        self._span: _Span | None = None
        self._time, self._view_index = -math.inf, -1

    def push(self, frames: FrameScores, offset_seconds: float = 0.0) -> None:
        """Add `frames`, with their raw observations, whose times count from `offset_seconds`."""
        if (analyzed := frames.observations.get(FRAMES_TABLE)) is None:
            return
        is_aligned = analyzed["is_aligned"]
        analyzed = analyzed[is_aligned]
        patches = frames.observations.get(PATCHES_TABLE, np.empty(0, PATCH_DTYPE))
        times, patch_times = (
            frames.rows["time"][table["frame_index"] - frames.first_frame] + table["time_offset"]
            for table in (analyzed, patches)
        )
        columns = zip(
            (times + offset_seconds).tolist(),
            analyzed["view_index"].tolist(),
            patch_times.searchsorted(times - 1e-4).tolist(),
            patch_times.searchsorted(times + 1e-4).tolist(),
            strict=True,
        )
        for time, view_index, start, stop in columns:
            step, self._time = time - self._time, time
            if view_index != self._view_index or step < 0 or is_gap(step, self._frame_interval):
                self._view_index = view_index
                self._close_span()
            if stop > start:
                self._span = self._span or _Span(self._grid, time)
                self._span.background.apply_patches(patches[start:stop])
            if self._span and (
                stop > start or time - self._span.time >= MAX_UPDATE_INTERVAL_SECONDS
            ):
                self._update_span(self._span, time)

    def pop_log(self, offset_seconds: float = 0.0) -> ChangeLog:
        """Return the records since the previous call, with times counted from `offset_seconds`."""
        records, self._records = self._records, []
        final_records = self._span.list_final_records() if self._span else []
        return ChangeLog(records, final_records).shift(-offset_seconds)

    def _update_span(self, span: _Span, time: float) -> None:
        regions = span.update(time)
        if sum(region.area for region in regions) <= MAX_CHANGED_FRACTION * math.prod(
            self._grid.shape
        ):
            self._records += span.merge_regions(regions)
            return
        self._records.append(span.take_snapshot())
        self._span = _Span(self._grid, time)
        self._span.background.levels[:] = span.background.levels
        self._span.update(time)

    def _close_span(self) -> None:
        if self._span:
            self._records += self._span.list_final_records()
        self._span = None


class _Sample(NamedTuple):
    """The stable image at one time, and which of its cells showed the background."""

    time: float
    levels: np.ndarray
    is_clear: np.ndarray


class _Span:
    """An interval of uninterrupted observation, which begins at `time` seconds."""

    def __init__(self, grid: CellGrid, time: float) -> None:
        self.background = LongTermBackground(grid.shape, max_foreground_fraction=1)
        self._grid = grid
        self.time = self._snapshot_time = time
        self._is_opening = True  # until the first snapshot
        self._first_seen_times, self._last_seen_times = np.full((2, *grid.shape), time)
        self._brightness_range = 0.0, 0.0  # of the snapshots since the last periodic one
        self._history: list[_Sample] = []

    def update(self, time: float) -> list[Region]:
        """Process the background's `levels`, and return the regions in a lasting new state."""
        background = self.background
        background.update(time, time - self.time)
        self.time, levels, cells = time, background.levels.copy(), background.cells
        is_clear = (levels > 0) & (cells["foreground_level"] == 0)
        np.copyto(self._last_seen_times, time, where=is_clear)
        if self._is_opening:
            np.copyto(self._first_seen_times, time, where=cells["background_seconds"] == 0)
        if len(self._history) == _MAX_HISTORY_LENGTH:  # older samples become ever sparser
            del self._history[1 : _MAX_HISTORY_LENGTH // 2 : 2]
        self._history.append(_Sample(time, levels, is_clear))
        return background.find_regions(MIN_STATE_SECONDS - 1)

    def merge_regions(self, regions: list[Region]) -> list[SceneChange | Snapshot]:
        """Merge the unobstructed `regions` into the background, and return the new records."""
        background, records = self.background, list[SceneChange | Snapshot]()
        for region in regions:
            if not self._is_stationary(region):
                continue
            if not (differences := find_objects(background, region)):
                background.merge_illumination(region, self.time)
                continue
            for change in self._list_changes(differences, ChangeFlag(0)):
                if self._is_opening and ChangeFlag.BRIEF_BEFORE not in change.flags:
                    records.append(self._commit_snapshot())
                records.append(change)
            background.merge_layer(region, self.time)
        interval = _OPENING_SECONDS if self._is_opening else _SNAPSHOT_SECONDS
        is_due = self.time - self._snapshot_time >= interval
        if self._extend_brightness_range(is_due) or is_due:
            records.append(self._commit_snapshot())
        return records

    def list_final_records(self) -> list[SceneChange | Snapshot]:
        """Return the records that would close the span now, without changing its state."""
        background, records = self.background, list[SceneChange | Snapshot]()
        for region in background.find_regions(_MIN_BRIEF_STATE_SECONDS, merges_small=False):
            records += self._list_changes(find_objects(background, region), ChangeFlag.BRIEF_AFTER)
        return [*records, self.take_snapshot()]

    def take_snapshot(self) -> Snapshot:
        """Return the current background."""
        last_times = self._last_seen_times
        first_times = self._first_seen_times if self._is_opening else last_times
        planes = np.array(
            [self.background.cells["background"], self.time - first_times, self.time - last_times]
        )
        planes = planes.round().clip(0, 255).astype(np.uint8)
        levels, ages = planes[0].tobytes(), planes[1:].tobytes()
        return Snapshot(self._snapshot_time, self.time, self._is_opening, self._grid, levels, ages)

    def _is_stationary(self, region: Region) -> bool:
        """Return whether nothing moves at `region` or has just joined it, or it has timed out."""
        levels = self.background.levels
        seconds = self.background.cells["static_seconds"][region.indexes]
        return bool(
            seconds.mean() >= _MAX_PENDING_SECONDS
            or (
                region.is_static(levels)
                and np.mean(levels[region.get_slices(1)] == 0) <= _MAX_UNSTABLE_FRACTION
                and np.mean(seconds < MIN_STATE_SECONDS / 2) <= _MAX_UNSTABLE_FRACTION
            )
        )

    def _extend_brightness_range(self, is_reset: bool) -> bool:
        """Return whether the scene is much darker or brighter than in the recent snapshots."""
        sample = np.sort(self.background.cells["background"][::6, ::8], axis=None)
        level, (low, high) = float(sample[len(sample) * 3 // 4]), self._brightness_range
        if is_reset or not (low and sample[len(sample) // 4]):
            self._brightness_range = level, level
        elif not low - _SNAPSHOT_LEVEL_STEP < level < high + _SNAPSHOT_LEVEL_STEP:
            self._brightness_range = min(low, level), max(high, level)
            return True
        return False

    def _commit_snapshot(self) -> Snapshot:
        snapshot = self.take_snapshot()
        self._snapshot_time, self._is_opening = self.time, False
        return snapshot

    def _list_changes(self, differences: list[Difference], flags: ChangeFlag) -> list[SceneChange]:
        return [change for item in differences if (change := self._describe_change(item, flags))]

    def _describe_change(self, difference: Difference, flags: ChangeFlag) -> SceneChange | None:
        """Return the change that `difference` is, unless it is light or was hardly ever seen."""
        background, core = self.background, difference.core
        merge_time = np.sort(background.merge_times[core.indexes])[core.area // 2]
        if merge_time == -math.inf and (age := background.measure_age(core)) < MIN_STATE_SECONDS:
            if age < _MIN_BRIEF_STATE_SECONDS - 1:
                return None
            if self._is_opening and not flags:  # no snapshot will show the old state
                flags = ChangeFlag.BRIEF_BEFORE
        onset, *_ = core.find_origin(background.cells)
        slices = core.get_slices(2)
        times = np.array([sample.time for sample in self._history])
        crops = [sample.levels[slices] for sample in self._history]
        levels, old_levels = np.array(crops, np.int16), background.cells["background"][slices]
        is_old = np.array([sample.is_clear[slices] for sample in self._history])
        is_old[times <= merge_time] = False
        is_old |= np.abs(levels - old_levels) <= LEVEL_TOLERANCE
        is_new = (np.abs(levels - levels[-1]) <= LEVEL_TOLERANCE) & (levels > 0)
        mask = np.zeros(background.levels.shape, bool)
        mask[core.indexes] = True
        weights = np.where(mask[slices], 3, 1)
        onset_index = min(max(1, int(times.searchsorted(onset))), len(times) - 1)
        before = self._history[_find_best_samples(is_old[:onset_index], weights)[-1]]
        after = self._history[onset_index + _find_best_samples(is_new[onset_index:], weights)[0]]
        moments = (
            before.time - LATENCY_SECONDS,
            onset - LATENCY_SECONDS,
            after.time - LATENCY_SECONDS,
        )
        return difference.to_change(
            self._grid, moments, flags, detect_relighting(before.levels, after.levels, core)
        )


def _find_best_samples(is_visible: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the indexes of the samples of `is_visible` with about the most visible cells."""
    fractions = (is_visible * weights).sum(axis=(1, 2)) / weights.sum()
    return np.flatnonzero(fractions >= fractions.max() - _VISIBILITY_TOLERANCE)
