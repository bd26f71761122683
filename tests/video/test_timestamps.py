"""StreamClock and the detection of PTS outliers."""

from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fastad.video.timestamps import StreamClock, flag_timestamp_outliers


@given(
    st.lists(st.none() | st.integers(-10_000, 10_000), min_size=1), st.none() | st.integers(-99, 99)
)
def test_stream_clock_is_strictly_increasing(timestamps, origin_pts):
    clock = StreamClock(Fraction(1, 100), origin_pts, 0.04)
    times = [clock.advance(pts) for pts in timestamps]
    assert times[0] >= 0
    assert (np.diff(times) > 0).all()


def test_stream_clock_does_not_drift_on_reordered_pts():
    clock = StreamClock(Fraction(1, 25), None, 0.04)
    times = [clock.advance(3 * group + i) for group in range(100) for i in (0, 2, 1)]
    assert times[-1] == pytest.approx(299 / 25, abs=0.041)


@given(st.lists(st.integers(1, 10) | st.integers(1, 5000), min_size=1), st.integers(0, 30))
def test_pauses_and_pts_reset_are_not_outliers(pts_deltas, frames_before_reset):
    timestamps = [*range(10**6, 10**6 + frames_before_reset), *np.cumsum(pts_deltas).tolist()]
    assert list(flag_timestamp_outliers(timestamps, int, Fraction(1, 100))) == [
        (pts, False) for pts in timestamps
    ]
