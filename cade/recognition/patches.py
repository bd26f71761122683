"""Division of a crop into fewer patches than the model was trained with."""

import math

import numpy as np
from PIL import Image

# The grid's side, relative to the model's own. It is the same for crops of all sizes, since two
# grids make embeddings of one image differ more than those of different pedestrians.
GRID_FRACTION = 10 / 14
_MIN_REGISTER_NORM_RATIO, _MAX_REGISTER_COUNT = 1.15, 8


class PatchGrid:
    """A coarser grid than the model's, whose patches take the nearest position embeddings.

    Interpolated position embeddings would be unlike any that the model knows. It also keeps global
    state at a few positions with large embeddings (registers), so those are always included.

    Args:
        positions: The model's position embeddings, of shape (grid size ** 2, channels).
        patch_size: The side of a patch, in pixels.
        grid_fraction: The ratio of the two grids' sides.

    Attributes:
        positions: The position embedding of each token, of shape (tokens, channels).
        cell_count: The number of tokens before those of the added registers.
    """

    def __init__(
        self, positions: np.ndarray, patch_size: int, grid_fraction: float = GRID_FRACTION
    ) -> None:
        model_grid_size = math.isqrt(len(positions))
        self._patch_size, self._grid_size = patch_size, round(grid_fraction * model_grid_size)
        self.cell_count = self._grid_size**2
        cells = np.arange(self.cell_count)
        indexes = _map_cells(cells, self._grid_size, model_grid_size)
        norms = np.linalg.norm(positions, axis=1)
        largest = np.argsort(-norms)[:_MAX_REGISTER_COUNT]
        registers = largest[norms[largest] > _MIN_REGISTER_NORM_RATIO * np.median(norms)]
        registers = np.setdiff1d(registers, indexes)
        self._cells = np.hstack([cells, _map_cells(registers, model_grid_size, self._grid_size)])
        self.positions = positions[np.hstack([indexes, registers])]

    def extract_patches(self, image: np.ndarray) -> np.ndarray:
        """Return uint8 of shape (tokens, 3 * patch size ** 2), with the channels outermost.

        `image` is uint8 RGB of shape (height, width, 3).
        """
        size, count = self._patch_size, self._grid_size
        resized = Image.fromarray(image).resize((count * size,) * 2, Image.Resampling.BILINEAR)
        grid = np.asarray(resized).reshape(count, size, count, size, 3)
        return grid.transpose(0, 2, 4, 1, 3).reshape(count**2, -1)[self._cells]


def _map_cells(indexes: np.ndarray, source_size: int, target_size: int) -> np.ndarray:
    """Return the cells of a square grid that contain the centers of cells of another one."""
    coordinates = np.array(np.divmod(indexes, source_size))
    rows, columns = (2 * coordinates + 1) * target_size // (2 * source_size)
    return rows * target_size + columns
