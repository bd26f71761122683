"""NumPy wrappers of the kernels for foreground blobs and their tracks.

Lengths are in pixels of the analyzed image. A block is 2x2 pixels.
"""

import numpy as np
from numpy.typing import NDArray

from fastad_ext import _blobs, _tracker
from fastad_ext._tracker import TRACK_SLOT_COUNT, TrackFilters
from fastad_ext.nuisance import detect_rain

__all__ = [
    "BLOB_COLUMNS",
    "POINT_COLUMNS",
    "TRACK_SLOT_COUNT",
    "BlobTracker",
    "TrackFilters",
    "attenuate_maps",
    "compute_pixel_masks",
    "extract_blobs",
]

# Flow statistics are weighted means over the blob's cells, in pixels per frame.
BLOB_COLUMNS = (
    "frame_index",
    "left",
    "top",
    "right",  # exclusive
    "bottom",  # exclusive
    "area",
    "center_x",
    "center_y",
    "edge_contrast",  # log levels; low for light and shadow
    "flow_weight",  # cells with a flow match
    "flow_x",
    "flow_y",
    "descent",  # the downward part of the flow
    "onset",  # the speed of flow that starts abruptly, at its maximum over the lookahead
)
POINT_COLUMNS = (
    *BLOB_COLUMNS,
    "age",  # seconds since the track's first point
    "step",  # seconds since its previous point; 0 for the first
    "velocity_x",  # smoothed, in pixels per second
    "velocity_y",
    "shift_x",  # of the center since the previous point; 0 for the first
    "shift_y",
)


def compute_pixel_masks(
    images: NDArray[np.uint8],
    min_gray_levels: NDArray[np.uint8],
    log_levels: NDArray[np.uint8],
    backgrounds: NDArray[np.uint8],
    tolerances: NDArray[np.uint8],
    background_indexes: NDArray[np.int32],
    lag: int,
    features: np.ndarray,
) -> None:
    """Mark the pixels of the central `images` that differ from the background, or are transient.

    A transient pixel differs from both the image `lag` frames earlier and the one `lag` frames
    later. Each difference is taken in log levels, less its median, and its threshold rises with
    its noise.

    Args:
        images: uint8, shape (count + 2 * radius, rows, cols), each contiguous.
        min_gray_levels: The lower bound of each pixel, shape (rows, cols). A pixel whose log level
            is then 0 is masked.
        log_levels: The lookup table from gray levels to log levels, shape (256,).
        backgrounds: Log levels, shape (background_count, rows, cols).
        tolerances: Log levels added to the threshold, with the shape of `backgrounds`.
        background_indexes: The background of each central image, or -1 for none; shape (count,).
        lag: Frames, from 1 to `radius`.
        features: Records of shape (count,), with `change_kind` and `motion_mask`. Two fields are
            written. `pixel_mask` has two uint16 maps with a bit per pixel, of the background
            differences and of the transients, which are 0 in light, and in thin detail during
            rain. `edge_contrast` has the largest step in each cell of the difference from the
            background, or else from the earlier image. No blob can be over one row of cells away
            from all motion and background differences, so both fields are 0 there.

    Raises:
        ValueError: If an array has the wrong shape, dtype or strides, or an index is out of range.
    """
    scratch = np.empty((2 * lag + 5, 2 * images.shape[1] * images.shape[2]), np.uint8)
    _blobs.compute_pixel_masks(
        images,
        min_gray_levels,
        log_levels,
        backgrounds,
        tolerances,
        background_indexes,
        lag,
        features["motion_mask"].view(np.uint8),
        features["change_kind"],
        detect_rain(features).view(np.uint8),
        scratch,
        features["pixel_mask"],
        features["edge_contrast"],
    )


def extract_blobs(
    features: np.ndarray,
    is_valid: NDArray[np.bool_],
    has_background: NDArray[np.bool_],
    frames: slice,
    hold_frames: int,
    stale_frames: int,
    slow_lag: int,
    nuisance_frames: int,
    onset_lag: int,
    lookahead: int,
    max_count: int,
) -> NDArray[np.float32]:
    """Return the connected components of the foreground near recent motion.

    The foreground is the difference from the background. In a stale cell, which differed from the
    background while nothing moved near it, it is the transient pixels instead.

    Args:
        features: Records with `flow` and the fields of `compute_pixel_masks`.
        is_valid: Whether each record has features.
        has_background: Whether each record was compared with a background.
        frames: The records to segment. `hold_frames + stale_frames + slow_lag` earlier ones are
            read, or `nuisance_frames` if that is more.
        hold_frames: For how long motion keeps the cells around it in the foreground.
        stale_frames: For how long a cell stays stale.
        slow_lag: A cell also moves if two of its pixels are foreground now and a frame ago, but
            were not this many frames earlier, unless that is so in 3% of the cells.
        nuisance_frames: For how long foreground near a nuisance has no edge contrast.
        onset_lag: Flow starts abruptly if its origin had none this many frames earlier.
        lookahead: Later frames that `onset` reads.
        max_count: Only the largest this many blobs of a frame are returned.

    Returns:
        Rows of `BLOB_COLUMNS` in frame order, with `frame_index` counted from `frames.start`.

    Raises:
        ValueError: If an array has the wrong shape, dtype or strides, or a count is out of range.
    """
    rows, cols = features["motion_mask"].shape[1:]
    out = np.empty(((frames.stop - frames.start) * max_count + 1, len(BLOB_COLUMNS)), np.float32)
    count = _blobs.extract_blobs(
        features["pixel_mask"],
        features["edge_contrast"],
        features["motion_mask"].view(np.uint8),
        features["change_kind"],
        features["flow"],
        is_valid.view(np.uint8),
        detect_rain(features).view(np.uint8),
        has_background.view(np.uint8),
        frames.start,
        frames.stop,
        hold_frames,
        stale_frames,
        slow_lag,
        nuisance_frames,
        onset_lag,
        lookahead,
        max_count,
        np.zeros((7, (rows + 2) * cols), np.uint16),
        np.zeros((2 * rows + 4, 2 * cols + 2), np.uint8),
        np.empty(4 * rows * cols + 1, np.int32),
        out,
    )
    return out[:count]


def attenuate_maps(
    blobs: NDArray[np.float32], is_attenuated: NDArray[np.bool_], maps: NDArray[np.float32]
) -> None:
    """Scale `maps` in place within two cells of each large, solid blob.

    The gain falls from 1 at an area of 180 pixels to 0.5 at 450. The area includes the blobs whose
    boxes overlap, and is discounted if it fills under 45% of its box, as a crowd does.

    Args:
        blobs: Rows of `BLOB_COLUMNS` in frame order.
        is_attenuated: Which layers to scale, shape (layer_count,).
        maps: Shape (layer_count, frame_count, rows, cols), with contiguous maps.

    Raises:
        ValueError: If an array has the wrong shape, dtype or strides, or a blob is out of range.
    """
    gains, areas = np.empty(maps.shape[2:], np.float32), np.empty(len(blobs), np.float32)
    _blobs.attenuate_maps(blobs, is_attenuated.view(np.uint8), areas, gains, maps)


class BlobTracker(_tracker.Tracker):
    """Links blobs into tracks, of which `TRACK_SLOT_COUNT` can exist at a time.

    A track survives 1.5 s without a blob, 5 s while another blob covers it, and 10 s if it had
    stopped. The result does not depend on how the frames are divided among calls.
    """

    def link_blobs(
        self, times: NDArray[np.float64], blobs: NDArray[np.float32], frame_interval: float
    ) -> tuple[NDArray[np.float32], NDArray[np.int32]]:
        """Add frames, and return a point for each track that is seen or has stopped in each.

        Args:
            times: The time of each frame, in seconds, increasing.
            blobs: Rows of `BLOB_COLUMNS` in frame order, whose `frame_index` is into `times`.
            frame_interval: Seconds between frames.

        Returns:
            points: Rows of `POINT_COLUMNS`, in frame order. The fragments of a track are merged.
                A stopped track without a blob has its last box, and an `area` of 0.
            keys: The object ID and the slot of each point's track, shape (point_count, 2).

        Raises:
            ValueError: If an array has the wrong shape, dtype or strides.
        """
        capacity = len(blobs) + len(times) * _tracker.MAX_STOPPED_POINTS + 1
        points = np.empty((capacity, len(POINT_COLUMNS)), np.float32)
        keys = np.empty((capacity, 2), np.int32)
        count = self.update(times, blobs, frame_interval, points, keys)
        return points[:count], keys[:count]
