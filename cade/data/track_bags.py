"""The files of a bag of track samples, and the conversion of its row scores to frame scores.

A row is a sample's embedding followed by its motion features. Rows are sorted by track and then by
time, so that a segment of a bag is mostly one track. A video without tracks has one row of zeros,
which covers no frame.
"""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from cade.data.feature_metadata import BackboneSignature, FeatureMetadata
from cade.errors import DataError
from fastad.extension.utils import atomic_write

if TYPE_CHECKING:
    from fastad.extension.recognition import EncoderIdentity, SampleBatch, TrackBag

TRACK_INDEX_SUFFIX = ".tracks"
TRACK_INDEX_DTYPE = np.dtype(
    [("track", "<i8"), ("time", "<f8"), ("first_frame", "<i8"), ("stop_frame", "<i8")]
)
"""A row's track key, its end time in seconds, and its half-open range of frame indexes."""
# A person who lies still loses their track, so the last rows also cover this much of a gap.
_HOLD_SECONDS = 3.0


def create_track_signature(encoder: EncoderIdentity) -> BackboneSignature:
    """Return the identity of the rows that consist of `encoder`'s embeddings and of motion."""
    from fastad.extension.recognition import MOTION_FEATURE_NAMES  # imports PyAV

    return BackboneSignature(
        name=encoder.name, digest=encoder.id, motion_features=list(MOTION_FEATURE_NAMES)
    )


def create_track_rows(samples: SampleBatch, indexes: np.ndarray | slice) -> np.ndarray:
    """Return the rows of `samples` at `indexes`, as float32 of shape (rows, feature_dim)."""
    crop_indexes: np.ndarray = samples.crop_indexes[indexes]
    embeddings = samples.embeddings[crop_indexes]
    return np.concatenate([embeddings, samples.motion[indexes]], axis=1, dtype=np.float32)


def write_track_bag(
    path: Path,
    bag: TrackBag,
    signature: BackboneSignature,
    video_path: str,
    model_digest: str | None = None,
) -> FeatureMetadata:
    """Write `bag` to the .npy file `path` and its two sidecars, and return the metadata.

    Args:
        path: The feature file, whose directory must exist.
        bag: The samples of one video.
        signature: From `create_track_signature`.
        video_path: Absolute path of the video.
        model_digest: Identifies the detector that found the tracks.
    """
    order = bag.samples.track_keys.argsort(kind="stable")
    rows = create_track_rows(bag.samples, order)
    index = np.zeros(max(1, len(order)), TRACK_INDEX_DTYPE)
    if len(order):
        index["track"], index["time"] = bag.samples.track_keys[order], bag.samples.times[order]
        index["first_frame"], index["stop_frame"] = _extend_into_gaps(bag)[order].T
    else:
        rows = np.zeros((1, rows.shape[1]), np.float32)
    for array_path, array in (path, rows), (path.with_suffix(TRACK_INDEX_SUFFIX), index):
        with atomic_write(array_path) as file:
            np.save(file, array)
    metadata = FeatureMetadata(
        backbone=signature,
        video_path=video_path,
        frame_count=bag.frame_count,
        duration_seconds=bag.duration_seconds,
        error=bag.error,
        model_digest=model_digest,
    )
    metadata.write(path)
    return metadata


def _extend_into_gaps(bag: TrackBag) -> np.ndarray:
    """Return `bag.frame_ranges`, with those that precede frames without tracks extended."""
    firsts, stops = bag.frame_ranges.T
    order = firsts.argsort()
    sorted_firsts: np.ndarray = np.concatenate([firsts[order], [bag.frame_count]])
    next_indexes: np.ndarray = sorted_firsts[:-1].searchsorted(stops, "right")
    latest_stops: np.ndarray = np.maximum.accumulate(stops[order])
    precedes_gap: np.ndarray = latest_stops[next_indexes - 1] == stops
    gap_lengths: np.ndarray = sorted_firsts[next_indexes] - stops
    hold_frames = round(_HOLD_SECONDS * bag.frame_count / max(bag.duration_seconds, 1e-3))
    extensions: np.ndarray = precedes_gap * gap_lengths.clip(0, hold_frames)
    return np.column_stack([firsts, stops + extensions])


def read_track_index(feature_path: Path, row_count: int) -> np.ndarray:
    """Return the `TRACK_INDEX_DTYPE` records of the `row_count` rows in `feature_path`.

    Raises:
        DataError: The sidecar is missing or corrupt.
    """
    path = feature_path.with_suffix(TRACK_INDEX_SUFFIX)
    try:
        index = np.lib.format.open_memmap(path, "r")
        if index.dtype != TRACK_INDEX_DTYPE or index.shape != (row_count,):
            raise ValueError(f"expected {row_count} records")
    except (OSError, ValueError) as error:
        raise DataError(
            f"{path}: is missing or corrupt; delete {feature_path.name} and extract again"
        ) from error
    return np.array(index)


def has_samples(index: np.ndarray) -> bool:
    """Return whether the bag with the track `index` has any track."""
    return bool(index["stop_frame"].any())


def spread_over_frames(scores: np.ndarray, index: np.ndarray, frame_count: int) -> np.ndarray:
    """Return each frame's maximum of the row `scores` that cover it, or 0; shape (frame_count,)."""
    frame_scores = np.zeros(frame_count, scores.dtype)
    for score, (_, _, first, stop) in zip(scores.tolist(), index.tolist(), strict=True):
        covered_scores: np.ndarray = frame_scores[first:stop]
        covered_scores.clip(min=score, out=covered_scores)
    return frame_scores
