"""Optical flow and global motion estimation, which need no fitted model."""

from typing import NamedTuple, Self

import numpy as np

from fastad.preprocessing.roi import get_pyramid_level
from fastad_ext import CELL_SIZE, estimate_flow, estimate_global_motion, nuisance
from fastad_ext.grid import apply_mask, compute_motion_weights, gather_flow_vectors

_LAG_SECONDS = 0.3  # long enough for a distant pedestrian to move a pixel or two
# Limits between consecutive frames. The gain change is relative.
_MAX_STABLE_SHIFT_PIXELS = 0.25
_MAX_STABLE_GAIN_CHANGE = 0.04
_MIN_MOTION_WEIGHT = 0.2


class MotionVectors(NamedTuple):
    """Sparse optical flow in log-polar form. Each array has one element per moving cell.

    Attributes:
        frame_index: Index of the frame.
        cell_index: Row-major index of the cell.
        weight: Confidence of the match, in [0, 1].
        log_speed: Natural logarithm of the speed in pixels per frame.
        direction: Angle as a fraction of the full circle, in [0, 1].
    """

    frame_index: np.ndarray
    cell_index: np.ndarray
    weight: np.ndarray
    log_speed: np.ndarray
    direction: np.ndarray


class MotionObservation(NamedTuple):
    """The motion measurements of consecutive frames.

    Attributes:
        flow: float32, shape (frame_count, rows, cols, 3): dx and dy in cells per frame, and the
            match weight.
        motion_weight: float32, shape (frame_count, rows, cols), in [0, 1]. Confidence that an
            object moves in the cell, with or without a flow match.
        is_stable: bool, shape (frame_count,). Whether both the camera and the illumination are
            constant over the frame's window.
        thumbnail: uint8, shape (frame_count, rows, cols). The gray level of each cell.
        change_kind: uint8 `ChangeKind` values, shape (frame_count, rows, cols). All are NONE for a
            model that does not reject nuisances.
    """

    flow: np.ndarray
    motion_weight: np.ndarray
    is_stable: np.ndarray
    thumbnail: np.ndarray
    change_kind: np.ndarray

    @property
    def motion_mask(self) -> np.ndarray:
        """The cells with motion; bool, shape (frame_count, rows, cols)."""
        return self.motion_weight > _MIN_MOTION_WEIGHT

    def apply_mask(self, mask: np.ndarray) -> Self:
        """Return a copy with no motion outside `mask`: bool, shape (frame_count, rows, cols)."""
        if not (is_removed := ~mask & (self.motion_weight > 0)).any():
            return self
        flow = self.flow.copy()
        flow.reshape(-1, 3)[np.flatnonzero(is_removed)] = 0
        return self._replace(flow=flow, motion_weight=apply_mask(self.motion_weight, mask))


def get_flow_lag(frame_interval: float) -> int:
    """Return the maximum block matching lag in frames, at `frame_interval` seconds per frame."""
    return max(1, round(_LAG_SECONDS / frame_interval))


def estimate_motion(
    pyramids: np.ndarray,
    frame_interval: float,
    source_intervals: np.ndarray,
    *,
    rejects_nuisances: bool = True,
    flow_out: np.ndarray | None = None,
) -> MotionObservation:
    """Estimate the optical flow of the central frames, compensated for global motion.

    `pyramids`, `frame_interval` and `source_intervals` are as in `Method.extract_features`.
    `change_kind` is measured only if `rejects_nuisances` is set. `flow_out` may be a field of
    records that receives the flow.
    """
    radius, images = (len(pyramids) - len(source_intervals)) // 2, get_pyramid_level(pyramids, 2)
    global_motions = estimate_global_motion(images)
    flow, transient_counts = estimate_flow(
        images, global_motions, _select_lags(frame_interval, source_intervals), flow_out
    )
    is_unstable_step = (np.abs(global_motions[:, :2]).sum(1) > _MAX_STABLE_SHIFT_PIXELS) | (
        np.abs(global_motions[:, 2] - 1) > _MAX_STABLE_GAIN_CHANGE
    )
    is_stable = np.convolve(is_unstable_step, np.ones(2 * radius), "valid") == 0
    motion_weight = compute_motion_weights(flow, transient_counts, 2 / CELL_SIZE**2)
    lag, motion_mask = get_flow_lag(frame_interval), motion_weight > _MIN_MOTION_WEIGHT
    change_kind = (
        nuisance.classify_changes(images[radius - lag : -radius], lag, motion_mask)
        if rejects_nuisances
        else np.zeros(motion_mask.shape, np.uint8)
    )
    thumbnail = get_pyramid_level(pyramids[radius:-radius], 1)
    return MotionObservation(flow, motion_weight, is_stable, thumbnail, change_kind)


def _select_lags(frame_interval: float, source_intervals: np.ndarray) -> np.ndarray:
    """Return a long and a short lag for each frame: int32, shape (frame_count, 2), in frames.

    Footage at another frame rate is resampled by blending, which doubles edges. Frames that are a
    whole number of source intervals apart have equal blend weights, and so still match.
    """
    lags = np.arange(1, get_flow_lag(frame_interval) + 1)
    is_native_rate = np.abs(source_intervals / frame_interval - 1) < 0.11  # so not resampled
    if is_native_rate.all():
        return np.full((len(source_intervals), 2), (lags[-1], 1), np.int32)
    source_steps = lags * frame_interval / source_intervals[:, None]
    phase_error = (
        np.abs(source_steps - source_steps.round().clip(1))
        * source_intervals[:, None]
        / frame_interval
    )
    phase_error[is_native_rate] = 0
    long, short = ((phase_error + cost * lags).argmin(axis=1) for cost in (-0.25, 0.1))
    return np.stack([lags[long], lags[short]], axis=1, dtype=np.int32)


def extract_motion_vectors(flow: np.ndarray, mask: np.ndarray | None = None) -> MotionVectors:
    """Return the cells of (frame_count, rows, cols, 3) `flow` that have a positive weight.

    `mask`, bool of shape (frame_count, rows, cols), restricts the result to its cells.
    """
    frame_index, cell_index, vectors = gather_flow_vectors(flow, mask)
    return MotionVectors(frame_index, cell_index, *convert_to_polar(vectors))


def convert_to_polar(vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Convert (count, 3) flow `vectors` to weight, log speed and direction; see `MotionVectors`."""
    dx, dy, weight = vectors.T.copy()
    # Adding the minimum resolvable speed keeps the logarithm from amplifying noise.
    log_speed = np.log(CELL_SIZE * np.sqrt(dx * dx + dy * dy) + 0.2)
    return weight, log_speed, np.arctan2(dy, dx) / (2 * np.pi) + 0.5
