"""The differences between two states of a scene that are objects and not illumination."""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from fastad.core.change_log import (
    LEVEL_TOLERANCE,
    MIN_CELL_COUNT,
    CellGrid,
    ChangeFlag,
    ChangeKind,
    SceneChange,
)
from fastad.methods.objects.stationary.background import LongTermBackground
from fastad.methods.objects.stationary.regions import (
    MIN_SMALL_EDGE_RATIO,
    SMALL_CELL_COUNT,
    Change,
    classify_change,
)
from fastad_ext.stationary import LOG_LEVELS, PATCH_SHAPE, Region, label_regions

MAX_CHANGED_FRACTION = 0.3  # of the image; a larger change is not followed cell by cell
_KINDS = {
    Change.ARRIVAL: ChangeKind.APPEARED,
    Change.DEPARTURE: ChangeKind.DISAPPEARED,
    Change.REPLACEMENT: ChangeKind.REPLACED,
}
_MIN_REPLACED_EDGE_STEP = 30  # log levels, across the outline both before and after
_MIN_RELIT_FRACTION = 0.1
_MIN_ENCLOSING_CELLS, _MIN_ENCLOSED_CONTRAST = 40, 15
_MIN_SAME_EDGE_CORRELATION, _MIN_SAME_VIEW_CORRELATION = 0.55, 0.4
# Log levels. Soft light and foliage stay below the first two, and hard shadows below the third.
_FAINT_CONTRAST, _CLEAR_CONTRAST, _MAX_SHADOW_CONTRAST = 20, 35, 60
_MAX_SHADOW_SPREAD = 0.08  # the median deviation of the differences, relative to the contrast


class Difference(NamedTuple):
    """A region of foreground that has the outline of an object.

    Attributes:
        core: The region without its shadow.
        kind: What happened to its outline.
        contrast: The mean absolute difference, in log levels.
        is_ambiguous: Whether it is small or keeps its edges, as a branch that has moved does.
        is_uniform: Whether all of it changed by one factor, as in a shadow.
        planes: As in `SceneChange`.
    """

    core: Region
    kind: ChangeKind
    contrast: float
    is_ambiguous: bool
    is_uniform: bool
    planes: bytes

    def to_change(
        self, grid: CellGrid, moments: tuple[float, float, float], flags: ChangeFlag, is_relit: bool
    ) -> SceneChange | None:
        """Return the change at `moments`, or None if illumination explains it.

        Args:
            grid: The cells of the stable image.
            moments: The change's `before`, `onset` and `after`.
            flags: The flags that are known so far.
            is_relit: The result of `detect_relighting` for `before` and `after`.
        """
        if is_relit and self.contrast < _FAINT_CONTRAST:
            return None
        if self.is_ambiguous or (
            is_relit and self.is_uniform and self.contrast < _MAX_SHADOW_CONTRAST
        ):
            flags |= ChangeFlag.AMBIGUOUS
        return SceneChange(*moments, self.kind, flags, grid.crop(self.core.box), self.planes)


def find_objects(background: LongTermBackground, region: Region) -> list[Difference]:
    """Return `region` of `background` if it is an object, or else the objects in its light."""
    levels, cells = background.levels, background.cells
    if difference := _classify_region(levels, cells, region):
        return [difference]
    if region.area < _MIN_ENCLOSING_CELLS:
        return []
    level_differences = levels - cells["background"]
    shifts = np.where(levels > 0, level_differences, 0)
    offsets = _compute_local_medians(shifts)
    candidates = np.zeros_like(levels)
    candidates[region.indexes] = np.abs(shifts - offsets)[region.indexes] > _MIN_ENCLOSED_CONTRAST
    labels, statistics = label_regions(candidates, cells)
    differences = []
    for label in np.flatnonzero(statistics[:, 4] >= SMALL_CELL_COUNT) + 1:
        part, relit_cells = Region(np.flatnonzero(labels == label), levels.shape), cells.copy()
        relit_levels = cells["background"] + offsets[part.indexes].mean()
        relit_cells["background"] = relit_levels.clip(1, 255) * (cells["background"] > 0)
        difference = _classify_region(levels, relit_cells, part)
        if difference and not difference.is_ambiguous and difference.contrast >= _FAINT_CONTRAST:
            differences.append(difference)
    return differences


def _classify_region(levels: np.ndarray, cells: np.ndarray, region: Region) -> Difference | None:
    core = region.extract_core(levels, cells)
    change, edge_ratio = classify_change(core, levels, cells)
    if change is Change.ILLUMINATION or core.area < MIN_CELL_COUNT:
        return None
    old_levels = cells["background"]
    differences = np.sort(levels[core.indexes] - old_levels[core.indexes])
    contrast = float(np.abs(differences).mean())
    keeps_edges = _correlate_gradients(old_levels, levels, core) > _MIN_SAME_EDGE_CORRELATION
    if keeps_edges and contrast < _FAINT_CONTRAST:
        return None
    is_ambiguous = (keeps_edges and contrast < _CLEAR_CONTRAST) or (
        core.area < SMALL_CELL_COUNT and edge_ratio < MIN_SMALL_EDGE_RATIO
    )
    spread = (differences[core.area * 3 // 4] - differences[core.area // 4]) / 2
    is_uniform = bool(spread < _MAX_SHADOW_SPREAD * contrast)
    slices = core.get_slices()
    planes = np.array([old_levels[slices].round(), levels[slices], core.mask], np.uint8)
    kind = _KINDS[change]
    if min(core.measure_edge_steps(levels, cells, True)[:2]) >= _MIN_REPLACED_EDGE_STEP:
        kind = ChangeKind.REPLACED
    return Difference(core, kind, contrast, is_ambiguous, is_uniform, planes.tobytes())


def detect_relighting(before: np.ndarray, after: np.ndarray, region: Region) -> bool:
    """Return whether the images `before` and `after` are lit differently outside `region`."""
    is_known = np.minimum(before, after) > 1
    is_known[region.get_slices(2)] = False
    return _measure_changed_fraction(before[is_known], after[is_known]) > _MIN_RELIT_FRACTION


def match_exposure(images: np.ndarray) -> np.ndarray:
    """Return two stable `images`, shape (2, rows, cols), with the darker one brightened to match.

    Log levels are linear near black, so at night an offset would not do that.
    """
    is_known = images.min(axis=0) > 1
    if not is_known.any():
        return images
    gray_table = np.interp(np.arange(256), LOG_LEVELS, np.arange(256))
    old_grays, new_grays = (gray_table.take(image[is_known]) for image in images)
    ratios = np.sort(new_grays / old_grays)
    ratio = ratios[len(ratios) // 2]
    gains = max(ratio, 1), max(1 / ratio, 1)
    tables = np.interp(np.outer(gains, gray_table), np.arange(256), LOG_LEVELS)
    tables = tables.round().astype(np.uint8)
    tables[:, 0] = 0  # unknown cells
    return np.array([table.take(image) for table, image in zip(tables, images, strict=True)])


def is_same_view(before: np.ndarray, after: np.ndarray) -> bool:
    """Return whether the stable images `before` and `after` share their levels or their edges."""
    if _measure_changed_fraction(before, after) <= MAX_CHANGED_FRACTION:
        return True
    whole_image = Region(np.arange(before.size), before.shape)
    return _correlate_gradients(before, after, whole_image) >= _MIN_SAME_VIEW_CORRELATION


def find_differences(before: np.ndarray, after: np.ndarray, mask: np.ndarray) -> list[Difference]:
    """Return the objects that touch `mask` in which the images `before` and `after` differ."""
    background = LongTermBackground(before.shape, max_foreground_fraction=1)
    background.cells["background"], background.levels[:] = before, after
    background.update(0, 0)
    regions = [region for region in background.find_regions(0) if mask[region.indexes].any()]
    return [difference for region in regions for difference in find_objects(background, region)]


def _compute_local_medians(image: np.ndarray) -> np.ndarray:
    """Return for each cell the median of `image` over the 3x3 patches around its own."""
    rows, cols = PATCH_SHAPE
    padded = np.pad(image, [(rows, rows), (cols, cols)], "reflect")
    windows = sliding_window_view(padded, (3 * rows, 3 * cols))[::rows, ::cols, ::2, ::2]
    samples = np.sort(windows.reshape(*windows.shape[:2], -1))
    return samples[..., samples.shape[2] // 2].repeat(rows, axis=0).repeat(cols, axis=1)


def _measure_changed_fraction(before: np.ndarray, after: np.ndarray) -> float:
    is_changed = np.abs(after.astype(np.int16) - before) > LEVEL_TOLERANCE
    return int(np.count_nonzero(is_changed)) / max(1, before.size)


def _correlate_gradients(before: np.ndarray, after: np.ndarray, region: Region) -> float:
    """Return the correlation of two images' gradients within and along `region`."""
    slices, mask = region.get_slices(1), np.zeros(before.shape, bool)
    mask[region.indexes] = True
    crops = before[slices], after[slices]
    images, mask = np.array(crops, np.float32), mask[slices]
    gradients = []
    for pair, is_inside in ((images, mask), (images.swapaxes(1, 2), mask.T)):
        is_known = pair.all(axis=0)
        is_used = (is_inside[1:] | is_inside[:-1]) & is_known[1:] & is_known[:-1]
        gradients.append((pair[:, 1:] - pair[:, :-1])[:, is_used])
    old, new = np.hstack(gradients)
    return float(old @ new) / max(1.0, float(np.sqrt((old @ old) * (new @ new))))
