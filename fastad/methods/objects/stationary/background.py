"""The long-term adaptive background, in which stationary objects are layers."""

from collections import deque

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from fastad.methods.objects.stationary.regions import MIN_EDGE_RATIO, classify_change
from fastad_ext.stationary import (
    CELL_DTYPE,
    Region,
    estimate_illumination,
    label_regions,
    split_patches,
    update_cells,
)

_MIN_REGION_CELLS = 4  # an object of 5x5 pixels covers this many completely
_MAX_VISIT_AGE_SECONDS = 3.0  # from a track's passage to the foreground that it owns
_MAX_FOREGROUND_FRACTION = 0.4  # above this, the whole view has changed
_MIN_RESIDUAL = 10  # log levels; as for foreground
_MIN_RELIT_CELLS = 100
_MIN_SEPARABLE_CELLS, _MIN_SEPARATE_EDGE_RATIO = 100, 4.0
_RECENT_IMAGE_COUNT = 20
_APPROACH_SECONDS = 4.5
_TRANSITION_SECONDS = 2.5  # for which a cell is unstable after any change


class LongTermBackground:
    """The state of each cell of a stable image of shape `image_shape`.

    The background follows the illumination, but never absorbs foreground by itself. The caller
    classifies each region, and merges it as a layer or as a change of illumination. Only when
    the foreground exceeds `max_foreground_fraction` of the image is all of it merged at once.

    Attributes:
        levels: The current stable image.
        cells: Records of `CELL_DTYPE`, with the same shape.
        merge_times: When each cell's background was last replaced, in seconds, or -inf.
    """

    def __init__(
        self,
        image_shape: tuple[int, int],
        max_foreground_fraction: float = _MAX_FOREGROUND_FRACTION,
    ) -> None:
        self._max_foreground_fraction = max_foreground_fraction
        self.levels = np.zeros(image_shape, np.uint8)
        self.cells = np.zeros(image_shape, CELL_DTYPE)
        self.cells["visit_time"] = -np.inf
        self.merge_times = np.full(image_shape, -np.inf)
        self._foreground_count = 0
        self._recent_images = deque[tuple[float, np.ndarray]](maxlen=_RECENT_IMAGE_COUNT)

    def apply_patches(self, patches: np.ndarray) -> None:
        """Write records of `PATCH_DTYPE` to `levels`."""
        target = split_patches(self.levels)
        patch_indexes = np.divmod(patches["patch_index"], target.shape[1])
        target[patch_indexes] = patches["levels"]

    def update(self, time: float, elapsed_seconds: float) -> None:
        """Classify the cells of `levels`, and adapt the background."""
        self._recent_images.append((time, self.levels.copy()))
        offsets = estimate_illumination(self.levels, self.cells)
        min_visit_time = time - _MAX_VISIT_AGE_SECONDS - elapsed_seconds
        self._foreground_count = update_cells(
            self.levels, offsets, time, elapsed_seconds, min_visit_time, self.cells
        )
        if self._foreground_count > self._max_foreground_fraction * self.levels.size:
            self._merge_cells(np.nonzero(self.levels), time)
            self._foreground_count = 0

    def find_regions(self, min_static_seconds: float, *, merges_small: bool = True) -> list[Region]:
        """Return the foreground regions whose cells have been static for `min_static_seconds`.

        Those too small for an object are omitted, and with `merges_small` become background.
        """
        if not self._foreground_count:
            return []
        labels, statistics = label_regions(self.levels, self.cells)
        regions, small_labels = [], []
        for label, (_, _, width, height, area, seconds) in enumerate(statistics.tolist(), 1):
            if seconds < min_static_seconds:
                continue
            if area >= _MIN_REGION_CELLS and min(width, height) > 1:
                regions.append(Region((labels.ravel() == label).nonzero()[0], labels.shape))
            else:
                small_labels.append(label)
        if small_labels and merges_small:
            is_small = np.zeros(len(statistics) + 1, bool)
            is_small[small_labels] = True
            indexes = np.flatnonzero(is_small.take(labels))
            self._merge_cells(np.divmod(indexes, labels.shape[1]), -np.inf)
        return regions

    def separate_object(self, region: Region) -> Region:
        """Return a clear object that barely touches a larger, unclear change in `region`.

        Such a change can be a train or a door. If there is no such object, return `region`.
        """
        if region.area < _MIN_SEPARABLE_CELLS:
            return region
        eroded = np.zeros_like(self.levels)
        eroded[region.get_slices()] = _list_neighbors(region.mask).all(axis=0)
        labels, statistics = label_regions(eroded, self.cells)
        neighbor_labels = _list_neighbors(labels[region.get_slices()])[:, region.mask]
        for label in np.flatnonzero(statistics[:, 4] >= _MIN_REGION_CELLS) + 1:
            is_part = (neighbor_labels == label).any(axis=0)
            if 2 * is_part.sum() > region.area:
                continue
            part, rest = region.select_cells(is_part), region.select_cells(~is_part)
            part_ratio, rest_ratio = (
                classify_change(core, self.levels, self.cells)[1]
                for core in (item.extract_core(self.levels, self.cells) for item in (part, rest))
            )
            if part_ratio >= _MIN_SEPARATE_EDGE_RATIO and rest_ratio < MIN_EDGE_RATIO:
                return part
        return region

    def merge_illumination(self, region: Region, time: float) -> None:
        """Merge `region` into the background, apart from any object that it encloses."""
        rows, cols = indexes = region.indexes
        difference = self.levels[indexes] - self.cells["background"][indexes]
        if len(difference) >= _MIN_RELIT_CELLS:
            offset = _compute_median(difference)
            is_relit = np.abs(difference - offset) <= _MIN_RESIDUAL
            if is_relit.mean() > 0.5:
                self.cells["background"][indexes] = np.clip(
                    self.cells["background"][indexes] + offset, 1, 255
                )
                indexes = rows[is_relit], cols[is_relit]
        self._merge_cells(indexes, time)

    def merge_layer(self, region: Region, time: float) -> np.ndarray:
        """Merge `region` into the background, and return the argument for `restore_layer`."""
        records = self.cells[region.indexes]
        records["background"] -= self.levels[region.indexes]
        self._merge_cells(region.indexes, time)
        return records

    def restore_layer(self, region: Region, records: np.ndarray) -> None:
        """Undo `merge_layer`, which returned `records`, at the current illumination.

        What remains of the object is foreground again, with its original start time and owner.
        """
        cells = self.cells[region.indexes]
        cells["foreground_level"], cells["static_seconds"] = cells["background"].clip(1), 0
        cells["background"] = np.clip(cells["background"] + records["background"], 1, 255)
        for name in ("background_seconds", "start_time", "owner_id", "owner_height"):
            cells[name] = records[name]
        self.cells[region.indexes] = cells
        self.merge_times[region.indexes] = -np.inf
        self._foreground_count += 1

    def measure_exposed_fraction(self, region: Region, records: np.ndarray) -> float:
        """Return the fraction of a layer's cells that show what the layer covered."""
        levels, depth = self.levels[region.indexes], records["background"]
        residual = levels - self.cells["background"][region.indexes] - depth
        is_exposed = (levels > 0) & (np.abs(residual) < 0.4 * np.abs(depth))
        return int(np.count_nonzero(is_exposed)) / region.area

    def measure_clear_fraction(self, indexes: tuple[np.ndarray, np.ndarray]) -> float:
        """Return the fraction of the cells at `indexes` that are stable and background."""
        is_clear = (self.levels[indexes] > 0) & (self.cells["foreground_level"][indexes] == 0)
        return int(np.count_nonzero(is_clear)) / max(1, is_clear.size)

    def measure_age(self, region: Region) -> float:
        """Return for how many seconds the background of `region` has been seen, at the median."""
        return float(_compute_median(self.cells["background_seconds"][region.indexes]))

    def count_changed_neighbors(self, region: Region, start_time: float) -> int:
        """Return how many cells near `region` are foreground, or were merged since `start_time`."""
        slices = region.get_slices(3)
        is_foreground = (self.cells["foreground_level"][slices] > 0) & (self.levels[slices] > 0)
        is_changed = is_foreground | (self.merge_times[slices] >= start_time)
        return int(np.count_nonzero(is_changed)) - region.area

    def is_abrupt(self, region: Region, start_time: float) -> bool:
        """Return whether `region` is known to have appeared at `start_time` with no approach."""
        images, start_times = self._recent_images, self.cells["start_time"][region.indexes]
        if np.mean(np.abs(start_times - start_time) < 1.5) < 0.8:
            return False
        if len(images) == images.maxlen and images[0][0] > start_time - _APPROACH_SECONDS:
            return False
        for time, image in images:
            if start_time - _APPROACH_SECONDS <= time <= start_time:
                motion_count = np.count_nonzero(image[region.get_slices(4)] == 0)
                if time > start_time - _TRANSITION_SECONDS:
                    motion_count -= np.count_nonzero(image[region.get_slices(1)] == 0)
                if motion_count > region.area / 4:
                    return False
        return True

    def _merge_cells(self, indexes: tuple[np.ndarray, ...], time: float) -> None:
        self.cells["background"][indexes] = self.levels[indexes]
        self.cells["foreground_level"][indexes] = self.cells["background_seconds"][indexes] = 0
        previous_times = self.merge_times[indexes]
        self.merge_times[indexes] = np.maximum(previous_times, time)


def _compute_median(values: np.ndarray) -> np.floating:
    """Return `np.median(values)`, whose first call would take 15 ms to import `numpy.ma`."""
    ordered = np.sort(values)
    return (ordered[(len(values) - 1) // 2] + ordered[len(values) // 2]) / 2


def _list_neighbors(image: np.ndarray) -> np.ndarray:
    """Return the 3x3 neighbors of each cell, shape (9, *image.shape), with 0 outside `image`."""
    return sliding_window_view(np.pad(image, 1), image.shape).reshape(9, *image.shape)
