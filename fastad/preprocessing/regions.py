"""Parsing of the `watch` and `ignore` regions, and their conversion to a RegionOfInterest."""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from av.video.reformatter import VideoReformatter

from fastad.core.config import RegionLike
from fastad.errors import RegionError
from fastad.preprocessing.roi import NormalizedRect, RegionOfInterest
from fastad.utils.polygons import is_single_region, parse_polygon
from fastad.video.image_decoder import ImageDecoder
from fastad.video.media_stream import FRAME_SIZE_LIMIT_MESSAGE


class RegionSelection:
    """Regions that are parsed on construction, and rasterized once the frame size is known.

    Args:
        watch: The regions to analyze. If empty, the whole frame is analyzed.
        ignore: The regions to exclude, which take precedence over `watch`.

    Raises:
        RegionError: A region is invalid, or its mask image is unreadable.
        TypeError: `watch` or `ignore` is a single region instead of a list.
    """

    def __init__(self, watch: Sequence[RegionLike] = (), ignore: Sequence[RegionLike] = ()) -> None:
        self._watched_regions, self._ignored_regions = _read_regions(watch), _read_regions(ignore)

    def __bool__(self) -> bool:
        return bool(self._watched_regions or self._ignored_regions)

    def compute_digest(self) -> str:
        """Return a hash of the regions' geometry, which is independent of mask file paths."""
        serialized_regions = [
            [(geometry.shape, geometry.tobytes()) for _, geometry in regions]
            for regions in (self._watched_regions, self._ignored_regions)
        ]
        return hashlib.sha256(repr(serialized_regions).encode()).hexdigest()

    def create_roi(self, frame_size: tuple[int, int], grid_size: int) -> RegionOfInterest:
        """Return a masked ROI that is cropped to the bounding box of the included pixels.

        Where the frame allows, the crop is no smaller than the analysis resolution, to avoid
        upscaling.

        Args:
            frame_size: The frame's (width, height), in pixels.
            grid_size: The number of tiles per side.

        Raises:
            RegionError: A polygon covers no pixel, or the regions exclude every pixel.
        """
        roi, mask = RegionOfInterest(grid_size=grid_size), self._build_mask(frame_size)
        edges = []
        for is_included, min_length in zip(
            (np.max(mask, 0), np.max(mask, 1)), roi.shape[::-1], strict=True
        ):
            first, last = np.flatnonzero(is_included)[[0, -1]].tolist()
            length = min(max(last + 1 - first, min_length), len(is_included))
            start = min(max((first + last + 1 - length) // 2, 0), len(is_included) - length)
            edges.append((start / len(is_included), (start + length) / len(is_included)))
        (left, right), (top, bottom) = edges
        return _apply_mask(replace(roi, crop=NormalizedRect(left, top, right, bottom)), mask)

    def restrict_roi(self, roi: RegionOfInterest, frame_size: tuple[int, int]) -> RegionOfInterest:
        """Return `roi` with these regions added to its mask, for (width, height) `frame_size`.

        The crop is unchanged, because a fitted model depends on it.

        Raises:
            RegionError: A polygon covers no pixel, or the regions exclude every pixel of `roi`.
        """
        return _apply_mask(roi, self._build_mask(frame_size))

    def _build_mask(self, frame_size: tuple[int, int]) -> np.ndarray:
        """Return a bool array of shape (height, width) that is true for included pixels."""
        mask = np.full(frame_size[::-1], not self._watched_regions)
        for name, geometry in self._watched_regions:
            mask |= _rasterize_region(name, geometry, frame_size)
        for name, geometry in self._ignored_regions:
            mask &= ~_rasterize_region(name, geometry, frame_size)
        if not mask.any():
            raise RegionError("the watch and ignore regions exclude every pixel of the frame")
        return mask


def _apply_mask(roi: RegionOfInterest, mask: np.ndarray) -> RegionOfInterest:
    left, top, right, bottom = roi.crop.to_pixels(*mask.shape[::-1])
    mask = resize_mask(mask[top:bottom, left:right], roi.shape)
    if roi.mask is not None:
        mask &= roi.mask
    if not mask.any():
        raise RegionError("the watch and ignore regions exclude every pixel of the analyzed area")
    return replace(roi, mask=None if mask.all() else mask)


def _read_regions(regions: Sequence[RegionLike]) -> list[tuple[str, np.ndarray]]:
    """Return each region's display name and geometry."""
    if is_single_region(regions):
        raise TypeError("watch and ignore must be lists of regions, got a single region")
    return [
        (str(region) if not isinstance(region, np.ndarray) else "<array>", read_region(region))
        for region in regions
    ]


def read_region(region: RegionLike) -> np.ndarray:
    """Return a bool mask, or polygon vertices as float (x, y) of shape (vertex_count, 2)."""
    if polygon := parse_polygon(region):
        return np.array(polygon)
    if isinstance(region, str | os.PathLike):
        return _read_mask(os.fspath(region))
    return np.asarray(region) != 0


def _read_mask(path: str) -> np.ndarray:
    if not os.path.isfile(path):
        raise RegionError(f"{path}: neither a mask image nor X,Y,WIDTH,HEIGHT or X,Y corners")
    if (frame := ImageDecoder()(path)) is None:
        raise RegionError(f"{path}: not an image, or corrupt ({FRAME_SIZE_LIMIT_MESSAGE})")
    pixels = VideoReformatter().reformat(frame, format="rgba", threads=1).to_ndarray()
    is_opaque = pixels[..., 3] > 127
    brightness = pixels[..., :3].max(axis=2)

    # With transparency, alpha is the mask. Otherwise, half the maximum rejects JPEG ringing.
    mask = brightness > brightness.max() // 2 if is_opaque.all() else is_opaque
    if not mask.any():
        raise RegionError(f"{path}: the mask is empty; paint the region white on black")
    return mask


def _rasterize_region(name: str, geometry: np.ndarray, frame_size: tuple[int, int]) -> np.ndarray:
    if geometry.dtype == bool:
        return resize_mask(geometry, frame_size[::-1])
    from skimage.draw import polygon2mask

    # Vertices are on pixel edges, whereas scikit-image's coordinates are pixel centers.
    mask = polygon2mask(frame_size[::-1], geometry[:, ::-1] - 0.5)  # type: ignore[no-untyped-call]
    if not mask.any():
        raise RegionError("{}: covers no pixel of the {}x{} frame".format(name, *frame_size))
    return mask


def resize_mask(mask: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Resize `mask` to `shape` by nearest-neighbor sampling at pixel centers."""
    center_indexes = [
        (2 * np.arange(new_length) + 1) * old_length // (2 * new_length)
        for old_length, new_length in zip(mask.shape, shape, strict=True)
    ]
    return mask[np.ix_(*center_indexes)]
