"""Conversion of luma planes of any size to the fixed-size pyramids that the methods analyze."""

from collections.abc import Iterator
from itertools import pairwise, product
from typing import NamedTuple, override

import numpy as np

from fastad.preprocessing.roi import FULL_FRAME, NormalizedRect, RegionOfInterest, get_pyramid_level
from fastad.video.frames import DecodedFrame, FrameTransform
from fastad_ext import PYRAMID_BYTES, PyramidBuilder


class Pyramid(NamedTuple):
    """The multi-scale representation of one frame.

    Attributes:
        pixels: The tiles' pyramids in row-major order, uint8 of shape (tile_count *
            PYRAMID_BYTES,). They are upright and full-range, and are never modified.
        frame_size: The display (width, height) of the original frame, in pixels.
    """

    pixels: np.ndarray
    frame_size: tuple[int, int]


class TiledPyramidBuilder(FrameTransform[Pyramid]):
    """Crops, rotates, resizes and masks a DecodedFrame into a Pyramid.

    It caches the resize plan until the frame size or rotation changes, and is not thread-safe.

    Args:
        roi: The crop, tile grid and mask.
    """

    def __init__(self, roi: RegionOfInterest = FULL_FRAME) -> None:
        self._roi = roi
        self._is_full_frame = (
            roi.crop == FULL_FRAME.crop and roi.grid_size == 1 and roi.mask is None
        )
        self.get_thumbnail = lambda pyramid: get_pyramid_level(pyramid.pixels[None], 1)[0]
        self._layout: tuple | None = None
        self._tiles: list[tuple[tuple[slice, slice], PyramidBuilder, np.ndarray | None]] = []

    @override
    def __call__(self, decoded_frame: DecodedFrame) -> Pyramid:
        luma, is_limited_range = decoded_frame.luma, decoded_frame.is_limited_range
        if (layout := (luma.shape, decoded_frame.quarter_turns)) != self._layout:
            height, width = luma.shape
            self._tiles = list(self._plan_tiles(height, width, decoded_frame.quarter_turns))
            self._layout = layout
        pixels = np.empty(PYRAMID_BYTES * len(self._tiles), np.uint8)
        if self._is_full_frame:
            self._tiles[0][1].build(luma, is_limited_range, pixels)
        else:
            outputs = pixels.reshape(-1, PYRAMID_BYTES)
            for (tile_slices, builder, tile_mask), out in zip(self._tiles, outputs, strict=True):
                builder.build(luma[tile_slices], is_limited_range, out, tile_mask)
        return Pyramid(pixels, decoded_frame.display_size)

    def _plan_tiles(
        self, height: int, width: int, quarter_turns: int
    ) -> Iterator[tuple[tuple[slice, slice], PyramidBuilder, np.ndarray | None]]:
        """Yield each tile's slices of the stored luma, builder and mask, in upright order."""
        crop, grid_size, mask = self._roi.crop, self._roi.grid_size, self._roi.mask
        # Map the crop to stored coordinates, 90 degrees clockwise at a time.
        for _ in range(quarter_turns):
            crop = NormalizedRect(1 - crop.bottom, crop.left, 1 - crop.top, crop.right)
        left, top, right, bottom = crop.to_pixels(width, height)
        tile_slices = list(
            product(_split_range(top, bottom, grid_size), _split_range(left, right, grid_size))
        )
        stored_indexes = np.rot90(
            np.arange(grid_size**2).reshape(grid_size, grid_size), quarter_turns
        )
        for (row, column), index in np.ndenumerate(stored_indexes):
            row_slice, column_slice = tile_slices[index]
            builder = PyramidBuilder(
                row_slice.stop - row_slice.start,
                column_slice.stop - column_slice.start,
                quarter_turns,
            )
            tile_mask = (
                None
                if mask is None
                else np.hsplit(np.vsplit(mask, grid_size)[row], grid_size)[column]
            )
            yield (
                (row_slice, column_slice),
                builder,
                None if tile_mask is None else tile_mask.ravel() * np.uint8(255),
            )


def _split_range(start: int, stop: int, slice_count: int) -> list[slice]:
    edges = [start + (stop - start) * i // slice_count for i in range(slice_count + 1)]
    return [
        slice(slice_start, max(slice_stop, slice_start + 1))
        for slice_start, slice_stop in pairwise(edges)
    ]
