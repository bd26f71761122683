"""The region of interest (crop, tile grid and mask), and access to tiled pyramids."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fastad.defaults import MAX_GRID_SIZE
from fastad_ext import PYRAMID_BYTES, SCALE_SHAPES


class NormalizedRect(NamedTuple):
    """A rectangle in normalized frame coordinates.

    Attributes:
        left: The left edge, as a fraction of the frame's width.
        top: The top edge, as a fraction of the frame's height.
        right: The right edge, as a fraction of the frame's width.
        bottom: The bottom edge, as a fraction of the frame's height.
    """

    left: float = 0.0
    top: float = 0.0
    right: float = 1.0
    bottom: float = 1.0

    def to_pixels(self, width: int, height: int) -> tuple[int, int, int, int]:
        """Return the enclosing (left, top, right, bottom) in a frame of `width` by `height`.

        `right` and `bottom` are exclusive, and the result covers at least one pixel.
        """
        left, top = math.floor(self.left * width + 1e-6), math.floor(self.top * height + 1e-6)
        right, bottom = (math.ceil(x - 1e-6) for x in (self.right * width, self.bottom * height))
        return left, top, max(right, left + 1), max(bottom, top + 1)


UNIT_RECT = NormalizedRect()


@dataclass(frozen=True, eq=False)
class RegionOfInterest:
    """The part of a frame that is analyzed, and its resolution.

    Attributes:
        crop: The analyzed rectangle.
        grid_size: The number of tiles per side of the crop. A frame's pyramid is the concatenation
            of its tiles' pyramids.
        mask: A bool array of shape `shape` whose false pixels are set to black, or None.
    """

    crop: NormalizedRect = UNIT_RECT
    grid_size: int = 1
    mask: np.ndarray | None = None

    def __post_init__(self) -> None:
        left, top, right, bottom = self.crop
        if self.grid_size not in range(1, MAX_GRID_SIZE + 1):
            raise ValueError(f"grid must be from 1 to {MAX_GRID_SIZE}, got {self.grid_size}")
        if not (0 <= left < right <= 1 and 0 <= top < bottom <= 1):
            raise ValueError(f"crop must be a non-empty rectangle within [0, 1], got {self.crop}")
        if self.mask is not None and (self.mask.shape != self.shape or self.mask.dtype != bool):
            raise ValueError(
                f"mask must be bool of shape {self.shape}, got {self.mask.dtype} {self.mask.shape}"
            )

    @property
    def shape(self) -> tuple[int, int]:
        """The (height, width) of the analyzed image at its finest scale, in pixels."""
        return self.grid_size * SCALE_SHAPES[-1][0], self.grid_size * SCALE_SHAPES[-1][1]

    @property
    def area_fraction(self) -> float:
        """The fraction of the frame's area that is inside the crop and not masked out."""
        left, top, right, bottom = self.crop
        return (
            (right - left) * (bottom - top) * (1 if self.mask is None else float(self.mask.mean()))
        )

    @property
    def pyramid_pixel_count(self) -> int:
        """The length of one frame's pyramid, over all tiles and scales."""
        return self.grid_size**2 * PYRAMID_BYTES

    def get_downscale_factor(self, width: int, height: int) -> float:
        """Return the frame pixels per analyzed pixel along one axis, whatever the rotation.

        `width` and `height` are the frame's size, in pixels.
        """
        left, top, right, bottom = self.crop
        analysis_height, analysis_width = self.shape
        return min(right - left, bottom - top) * min(
            min(width, height) / analysis_height, max(width, height) / analysis_width
        )

    def to_pixel_boxes(
        self, cell_boxes: np.ndarray, map_shape: tuple[int, ...], frame_size: tuple[int, int]
    ) -> np.ndarray:
        """Convert boxes from anomaly map cells to frame pixels, rounding outward.

        Args:
            cell_boxes: (x, y, width, height) in cells, integers of shape (box_count, 4).
            map_shape: The (rows, columns) of the map, which covers the crop.
            frame_size: The frame's (width, height), in pixels.

        Returns:
            (x, y, width, height) in pixels, integers of shape (box_count, 4).
        """
        origin, end = np.array(self.crop.to_pixels(*frame_size)).reshape(2, 2)
        starts, stops = cell_boxes[:, :2], cell_boxes[:, :2] + cell_boxes[:, 2:]
        top_left = starts * (end - origin) // map_shape[::-1]
        bottom_right = -((origin - end) * stops // map_shape[::-1])  # ceiling division
        return np.hstack([origin + top_left, bottom_right - top_left])


FULL_FRAME = RegionOfInterest()


def split_tiles(pyramids: np.ndarray) -> list[np.ndarray]:
    """Split `pyramids`, uint8 of shape (frame_count, tile_count * PYRAMID_BYTES), by tile.

    Returns:
        One contiguous array of shape (frame_count, PYRAMID_BYTES) per tile, in row-major order.
    """
    return [
        np.ascontiguousarray(pyramids[:, start : start + PYRAMID_BYTES])
        for start in range(0, pyramids.shape[1], PYRAMID_BYTES)
    ]


def stitch_tiles(tile_maps: list[np.ndarray]) -> np.ndarray:
    """Join per-tile maps into maps of the whole grid.

    Args:
        tile_maps: One array of shape (frame_count, rows, columns) per tile, in row-major order.

    Returns:
        An array of the same dtype, of shape (frame_count, grid_size * rows, grid_size * columns).
    """
    grid_size = math.isqrt(len(tile_maps))
    return (
        np.block([tile_maps[i : i + grid_size] for i in range(0, len(tile_maps), grid_size)])
        if grid_size > 1
        else tile_maps[0]
    )


def get_pyramid_level(pyramids: np.ndarray, level: int) -> np.ndarray:
    """Return the analyzed images at one scale, with their tiles stitched.

    Args:
        pyramids: uint8 of shape (frame_count, tile_count * PYRAMID_BYTES).
        level: An index into `SCALE_SHAPES`; 0 is the coarsest.

    Returns:
        uint8 of shape (frame_count, grid_size * height, grid_size * width), where (height, width)
        is `SCALE_SHAPES[level]`.
    """
    start = sum(map(math.prod, SCALE_SHAPES[:level]))
    stop = start + math.prod(SCALE_SHAPES[level])
    if pyramids.shape[1] == PYRAMID_BYTES:
        return pyramids[:, start:stop].reshape(-1, *SCALE_SHAPES[level])
    level_pixels = pyramids.reshape(len(pyramids), -1, PYRAMID_BYTES)[..., start:stop]
    return stitch_tiles(
        [tile.reshape(-1, *SCALE_SHAPES[level]) for tile in level_pixels.swapaxes(0, 1)]
    )
