"""The searched region on the cells of the change log."""

from functools import cache
from itertools import compress
from typing import NamedTuple

from fastad.core.change_log import CellGrid, SceneChange
from fastad_ext.visits import MASK_HEIGHT, MASK_WIDTH, Region

_MIN_OVERLAP_FRACTION = 0.3  # of the smaller of a change and the region
_SURROUNDING_CELLS = 6


class CellMasks(NamedTuple):
    """A region on a `CellGrid`. Each mask has a byte for each cell, which is 1 inside it.

    Attributes:
        cells: The cells that touch the region.
        cell_count: Their number.
        window: Their bounding box, with its surroundings.
        window_count: The number of its cells.
    """

    cells: bytes
    cell_count: int
    window: bytes
    window_count: int


class RegionMask:
    """The region whose pixels are `mask`, as in `SearchCamera`.

    Attributes:
        bounds: Its bounding box.
        get_masks: Returns its `CellMasks` on a `CellGrid`.
    """

    def __init__(self, mask: bytes) -> None:
        self._region, self._pixel_count = Region(mask), mask.count(1)
        self.bounds, self.get_masks = self._region.bounds, cache(self._create_masks)

    def includes(self, change: SceneChange) -> bool:
        """Return whether much of `change` is in the region, or it covers much of the region."""
        (left, top, right, bottom), mask = change.grid.bounds, change.mask
        overlap = sum(compress(self._region.measure_cells(*change.grid), mask))
        cell_area = (right - left) * (bottom - top) * MASK_WIDTH * MASK_HEIGHT / len(mask)
        return overlap >= _MIN_OVERLAP_FRACTION * min(mask.count(1), self._pixel_count / cell_area)

    def _create_masks(self, grid: CellGrid) -> CellMasks:
        cells = bytes(map(bool, self._region.measure_cells(*grid)))
        row_count, column_count = grid.shape
        if not (positions := [divmod(i, column_count) for i, cell in enumerate(cells) if cell]):
            return CellMasks(cells, 0, cells, 0)
        rows, columns = (
            range(min(axis) - _SURROUNDING_CELLS, max(axis) + 1 + _SURROUNDING_CELLS)
            for axis in zip(*positions, strict=True)
        )
        line = bytes(column in columns for column in range(column_count))
        window = b"".join(line if row in rows else bytes(len(line)) for row in range(row_count))
        return CellMasks(cells, len(positions), window, window.count(1))
