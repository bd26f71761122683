"""Run-length segmentation of arrays."""

from itertools import pairwise

import numpy as np


def split_runs(values: np.ndarray) -> list[slice]:
    """Return the slices of consecutive equal `values`, which has shape (count,) with count > 0."""
    bounds = [0, *((values[1:] != values[:-1]).nonzero()[0] + 1).tolist(), len(values)]
    return [slice(start, stop) for start, stop in pairwise(bounds)]


def detect_run_starts(values: np.ndarray) -> np.ndarray:
    """Return whether each of `values`, shape (count,), starts a run of equal ones."""
    is_start = np.ones(len(values), bool)
    is_start[1:] = values[1:] != values[:-1]
    return is_start
