"""Division of a block's patches and track points into the frames that the monitor takes."""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from fastad.methods.objects.stationary.patches import PIXELS_PER_CELL
from fastad.methods.objects.tracks import TrackPoints

_MIN_OBJECTNESS = 0.25


class Frame(NamedTuple):
    """The observations of one analyzed frame.

    Attributes:
        patches: Its records of `PATCH_DTYPE`, of which most frames have none.
        tracks: float64, shape (track_count, 6): each track's ID, whether it has moved from its
            origin, and its x, y, width and height in cells.
    """

    patches: np.ndarray
    tracks: np.ndarray


def split_frames(
    frame_count: int, patches: np.ndarray, patch_frame_indexes: np.ndarray, points: TrackPoints
) -> Iterable[Frame]:
    """Return each of `frame_count` analyzed frames.

    Args:
        frame_count: The number of frames.
        patches: Records of `PATCH_DTYPE`, in frame order.
        patch_frame_indexes: The analyzed frame of each of `patches`.
        points: The track points of the frames.
    """
    tracks, track_frame_indexes = np.empty((0, 6)), points.frame_index
    if points:
        # A track without a blob has stopped, and is found in the stable image instead.
        is_seen = (points.area > 0) & (points.objectness > _MIN_OBJECTNESS)
        tracks = np.column_stack([points.object_id, points.has_moved, points.box / PIXELS_PER_CELL])
        tracks, track_frame_indexes = tracks[is_seen], points.frame_index[is_seen]
    return map(
        Frame,
        _split_records(patches, patch_frame_indexes, frame_count),
        _split_records(tracks, track_frame_indexes, frame_count),
        strict=True,
    )


def _split_records(
    records: np.ndarray, frame_indexes: np.ndarray, frame_count: int
) -> Iterator[np.ndarray]:
    bounds, empty = frame_indexes.searchsorted(np.arange(frame_count + 1)).tolist(), records[:0]
    return (records[start:stop] if stop > start else empty for start, stop in pairwise(bounds))
