"""Sliding-window sums over frames."""

import numpy as np


def compute_window_sums(
    values: np.ndarray, frames: slice, lookback: int, lookahead: int
) -> np.ndarray:
    """Return `sum(values[i - lookback : i + lookahead + 1])` for each index i in `frames`.

    Windows are truncated at the ends of `values`, whose first axis is time. The result has the
    shape and dtype of `values[frames]`. Floats are added in a fixed order, so a sum is
    bit-identical however the stream was divided into batches.
    """
    if values.dtype.kind == "b":
        return _compute_window_unions(values, frames, lookback, lookahead)
    if values.dtype.kind == "i":
        totals = _pad_windows(values, frames, lookback + 1, lookahead).cumsum(0, values.dtype)
        return totals[lookback + 1 + lookahead :] - totals[: frames.stop - frames.start]
    start, sums = frames.start, values[frames].copy()
    for distance in range(1, max(lookback, lookahead) + 1):
        if distance <= lookback:
            earlier = values[max(0, start - distance) : max(0, frames.stop - distance)]
            sums[len(sums) - len(earlier) :] += earlier
        if distance <= lookahead:
            later = values[start + distance : frames.stop + distance]
            sums[: len(later)] += later
    return sums


def _compute_window_unions(
    flags: np.ndarray, frames: slice, lookback: int, lookahead: int
) -> np.ndarray:
    """Double the length of the windows in each step, since they may overlap in a union."""
    unions, length = _pad_windows(flags, frames, lookback, lookahead), 1
    while (step := min(length, lookback + 1 + lookahead - length)) > 0:
        unions, length = unions[step:] | unions[:-step], length + step
    return unions


def _pad_windows(values: np.ndarray, frames: slice, lookback: int, lookahead: int) -> np.ndarray:
    """Return a copy of `frames` and their context, with zeros beyond the ends of `values`."""
    start, stop = frames.start - lookback, frames.stop + lookahead
    padded = np.zeros((stop - start, *values.shape[1:]), values.dtype)
    available = values[max(0, start) : stop]
    padded[max(0, -start) :][: len(available)] = available
    return padded
