"""The region of a search, as a mask over each camera's frame."""

import math
import os
from collections.abc import Sequence
from itertools import batched, pairwise
from typing import TYPE_CHECKING

from fastad.errors import RegionError
from fastad.utils.polygons import Polygon, list_regions, parse_polygon
from fastad_ext.visits import MASK_HEIGHT, MASK_WIDTH

if TYPE_CHECKING:
    from fastad.core.config import RegionLike

FULL_MASK = b"\1" * (MASK_WIDTH * MASK_HEIGHT)


class SearchRegion:
    """The union of `regions`, each as for `watch`. With none, it is false and the whole frame.

    Attributes:
        names: Each region as text.
        polygons: Those that are rectangles or polygons.

    Raises:
        RegionError: A region is invalid, or its mask image is unreadable.
    """

    def __init__(self, regions: RegionLike | Sequence[RegionLike] = ()) -> None:
        self.names, self.polygons = list[str](), list[Polygon]()
        self._image_mask = bytes(len(FULL_MASK))
        for region in list_regions(regions):
            if polygon := parse_polygon(region):
                self.polygons.append(polygon)
            else:
                self._add_image(region)
            if isinstance(region, str | os.PathLike):
                self.names.append(os.fspath(region))
            else:
                self.names.append(",".join(f"{x:g},{y:g}" for x, y in polygon or ()) or "<array>")

    def __bool__(self) -> bool:
        return bool(self.names)

    def rasterize(self, frame_size: tuple[int, int]) -> bytes:
        """Return the mask of a `Region`, with 1 inside, for (width, height) `frame_size`."""
        if not self:
            return FULL_MASK
        mask = bytearray(self._image_mask)
        x_scale, y_scale = MASK_WIDTH / frame_size[0], MASK_HEIGHT / frame_size[1]
        for polygon in self.polygons:
            _fill_polygon(mask, [(x * x_scale, y * y_scale) for x, y in polygon])
        return bytes(mask)

    def _add_image(self, region: RegionLike) -> None:
        import numpy as np

        from fastad.preprocessing.regions import read_region, resize_mask

        if not (pixels := resize_mask(read_region(region), (MASK_HEIGHT, MASK_WIDTH))).any():
            raise RegionError("the mask of the region is empty, or its region is too small")
        self._image_mask = (np.frombuffer(self._image_mask, bool) | pixels.ravel()).tobytes()


def _fill_polygon(mask: bytearray, polygon: Polygon) -> None:
    """Set the pixels of `mask` that `polygon` covers, or those that it touches if it is thin."""
    top = max(0.0, min(y for _, y in polygon))
    bottom = min(MASK_HEIGHT, max(y for _, y in polygon))
    edges = list(pairwise([*polygon, polygon[0]]))
    for row in range(int(top), math.ceil(bottom)):
        y = (max(row, top) + min(row + 1, bottom)) / 2
        crossings = sorted(
            x0 + (y - y0) / (y1 - y0) * (x1 - x0)
            for (x0, y0), (x1, y1) in edges
            if (y0 <= y) != (y1 <= y)
        )
        for left, right in batched(crossings, 2, strict=True):
            start, stop = max(0, math.floor(left)), min(MASK_WIDTH, math.ceil(right))
            if left < right and start < stop:
                mask[row * MASK_WIDTH + start : row * MASK_WIDTH + stop] = b"\1" * (stop - start)
