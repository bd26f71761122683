"""Sliding-window sums over frames."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from fastad.methods.smoothing import compute_window_sums


@given(
    st.integers(0, 2**32),
    st.sampled_from([bool, int, np.float32]),
    st.integers(0, 40),
    st.integers(0, 9),
)
def test_compute_window_sums_matches_definition(seed, dtype, lookback, lookahead):
    rng = np.random.default_rng(seed)
    values = (rng.random((30, 4)) < 0.1).astype(dtype)
    start, stop = sorted(rng.choice(31, 2, replace=False).tolist())
    sums = compute_window_sums(values, slice(start, stop), lookback, lookahead)
    expected = [
        values[max(0, i - lookback) : i + lookahead + 1].sum(axis=0, dtype=dtype)
        for i in range(start, stop)
    ]
    np.testing.assert_array_equal(sums, expected, strict=True)
