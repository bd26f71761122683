"""Segmentation of anomaly maps into the regions of separate detections."""

from typing import NamedTuple

import numpy as np

from fastad_ext.grid import label_other_components


class Components(NamedTuple):
    """Connected components of a sequence of maps, as a list of their cells.

    Attributes:
        map_index: The map of each component, shape (count,), non-decreasing.
        component_index: The component of each cell, shape (cell_count,), non-decreasing.
        cell_index: Each cell's index in its flattened map, shape (cell_count,).
    """

    map_index: np.ndarray
    component_index: np.ndarray
    cell_index: np.ndarray

    def compute_peaks(self, maps: np.ndarray) -> np.ndarray:
        """Return each component's maximum in each layer of `maps`, shape (layer_count, count).

        `maps` has shape (layer_count, map_count, rows, cols).
        """
        flat_maps = maps.reshape(*maps.shape[:2], -1)
        values = flat_maps[:, self.map_index[self.component_index], self.cell_index]
        starts = self.component_index.searchsorted(np.arange(len(self.map_index)))
        return np.maximum.reduceat(values, starts, axis=1)

    def extract_maps(self, maps: np.ndarray, layer_indexes: np.ndarray | None = None) -> np.ndarray:
        """Return a map for each component that is 0 outside it, shape (count, rows, cols).

        Args:
            maps: Shape (map_count, rows, cols), or with `layer_indexes`, as for `compute_peaks`.
            layer_indexes: The layer that supplies each component's values, shape (count,).
        """
        map_count, rows, cols = maps.shape[-3:]
        sources = self.map_index + (0 if layer_indexes is None else map_count * layer_indexes)
        values = maps.reshape(-1, rows * cols)[sources[self.component_index], self.cell_index]
        flat_maps = np.zeros((len(sources), rows * cols), maps.dtype)
        flat_maps[self.component_index, self.cell_index] = values
        return flat_maps.reshape(-1, rows, cols)


def find_other_components(
    maps: np.ndarray, boxes: np.ndarray, min_value: float, min_peak: float
) -> Components | None:
    """Return the components that are separate from each frame's strongest detection, if any.

    The arguments are as for `label_other_components`.
    """
    labels = label_other_components(maps, boxes, min_value, min_peak)
    if not len(cells := np.flatnonzero(labels > 0)):
        return None
    counts = labels.max(axis=(1, 2)).astype(int)
    map_indexes, cell_indexes = np.divmod(cells, labels[0].size)
    component_indexes = (counts.cumsum() - counts - 1)[map_indexes] + labels.take(cells)
    order = component_indexes.argsort(kind="stable")
    return Components(
        np.arange(len(maps)).repeat(counts), component_indexes[order], cell_indexes[order]
    )
