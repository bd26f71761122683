"""Temporal aggregation of per-frame features into cue maps and view states."""

import math
from functools import lru_cache
from typing import NamedTuple, Self

import numpy as np

from fastad.core.score_rows import ViewState
from fastad.methods.base import TemporalWindow
from fastad.methods.cues.motion import get_flow_lag
from fastad.methods.smoothing import compute_window_sums
from fastad_ext import CUBE_DEPTH
from fastad_ext.grid import average_over_regions, sum_along_trajectories

# Under 1 s, to allow for the source frames between two analyzed frames.
_MAX_LOOKAHEAD_SECONDS = 0.92
_LOOKBACK_SECONDS = 8.0  # the most that a cue can read
_REGION_WINDOW_SECONDS = 0.3
# The 3x3 sum, of at most 9, that a cell must exceed to start a trajectory.
MIN_SEED_SCORE = 0.15
_VIEW_STATE_SECONDS = 1.5


@lru_cache
def get_cue_window(frame_interval: float) -> TemporalWindow:
    """Return the cue method's temporal context at `frame_interval` seconds per frame."""
    radius = max(CUBE_DEPTH // 2, get_flow_lag(frame_interval))
    lookahead_budget = max(0, math.floor(_MAX_LOOKAHEAD_SECONDS / frame_interval) - radius)
    return TemporalWindow(
        radius,
        max(4, round(_LOOKBACK_SECONDS / frame_interval)),
        max(0, lookahead_budget - 2),
        min(2, lookahead_budget),
    )


class FeatureWindow(NamedTuple):
    """A range of frames with the features around it. The fields are as in `Method.score_frames`."""

    features: np.ndarray
    is_valid: np.ndarray
    frames: slice
    frame_interval: float

    @classmethod
    def from_features(cls, features: np.ndarray, frame_interval: float) -> Self:
        """Return a window over all of `features`, which are all valid."""
        return cls(features, np.ones(len(features), bool), slice(0, len(features)), frame_interval)

    @property
    def extent(self) -> TemporalWindow:
        """The lookback and lookahead that a result may depend on."""
        return get_cue_window(self.frame_interval)

    def average_along_trajectories(
        self, field_name: str, lookback_seconds: float, out: np.ndarray
    ) -> None:
        """Average a field of 3x3 sums along the flow, from `lookback_seconds` before each frame.

        `out` is float32, shape (frames in `frames`, rows, cols).
        """
        lookback, lookahead = round(lookback_seconds / self.frame_interval), self.extent.lookahead
        sum_along_trajectories(
            self.features["flow"],
            self.features[field_name],
            self.frames,
            lookback,
            lookahead,
            MIN_SEED_SCORE,
            gain=1 / (9 * (lookback + 1 + lookahead)),
            out=out,
        )

    def average_over_regions(self, field_name: str, out: np.ndarray) -> None:
        """Average a per-region field over 3x3 regions and nearby frames, at the cells with motion.

        `out` is float32, shape (frames in `frames`, rows, cols).
        """
        lookback = round(_REGION_WINDOW_SECONDS / self.frame_interval)
        lookahead = min(lookback, self.extent.lookahead)
        regions, mask = self.features[field_name], self.features["motion_mask"]
        average_over_regions(regions, mask, self.frames.start, lookback, lookahead, out)


def compute_view_states(window: FeatureWindow, transition_states: np.ndarray) -> np.ndarray:
    """Debounce the per-frame view states, so that a brief occlusion or flash is not tampering.

    A frame is KNOWN if any valid frame in its window is, and otherwise takes the most frequent
    state.

    Args:
        window: The features, and the frames to classify.
        transition_states: See `BackgroundModel.transition_states`.

    Returns:
        `ViewState` values, shape (frames in `window.frames`,).
    """
    features, is_valid, frames, frame_interval = window
    lookback = max(1, round(_VIEW_STATE_SECONDS / frame_interval))
    start, lookahead = max(0, frames.start - lookback), window.extent.lookahead
    states, background_indices = features["view_state"][start:], features["background_index"]
    # A switch between two learned backgrounds can be tampering too.
    if transition_states.any():
        current = np.arange(start, len(is_valid))
        earlier = current - 3 * lookback
        is_comparable = (
            is_valid[current]
            & (earlier >= 0)
            & is_valid[earlier.clip(0)]
            & (states == ViewState.KNOWN)
        )
        is_comparable &= features["view_state"][earlier.clip(0)] == ViewState.KNOWN
        states = np.where(
            is_comparable,
            transition_states[background_indices[earlier.clip(0)], background_indices[current]],
            states,
        )
    inner = slice(frames.start - start, frames.stop - start)
    if not states.any():
        return states[inner]
    votes = compute_window_sums(
        np.eye(len(ViewState))[states] * is_valid[start:, None], inner, lookback, lookahead
    )
    return np.where(votes[:, ViewState.KNOWN] > 0, ViewState.KNOWN, votes.argmax(axis=1))
