"""The moments at which a stored track is embedded."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fastad.embedding.crop_selection import select_crop_points

FRAME_SIZE = 640, 480


def create_trajectory(height=100):
    """Return a track that crosses the frame in 12 s, and is cut off at both ends."""
    return np.array([(0, -20, 200, 0.4 * height, height), (12, 630, 200, 0.4 * height, height)])


@pytest.mark.parametrize(("height", "expected_count"), [(20, 1), (40, 2), (100, 3)])
def test_larger_object_gets_more_crops_and_all_are_whole(height, expected_count):
    points = select_crop_points(create_trajectory(height), [], FRAME_SIZE)
    assert (points[:, 0] * expected_count // 12).tolist() == list(range(expected_count))
    assert (points[:, 1] > 0).all()
    assert (points[:, 1] + points[:, 3] < FRAME_SIZE[0]).all()


def test_crops_avoid_a_companion_and_a_merged_box():
    trajectory = create_trajectory()
    companion = trajectory + np.array([0, 25, 0, 0, 0])
    companion[1] = (companion[0] + companion[1]) / 2
    assert select_crop_points(trajectory, [companion], FRAME_SIZE)[:, 0].min() > 6
    merged = np.array([(t, 50 * t + 10, 200, 160 if t in (5, 6) else 40, 100) for t in range(12)])
    assert select_crop_points(merged, [], FRAME_SIZE)[:, 3].max() == 40


@given(
    st.lists(st.tuples(st.floats(0, 900), *[st.integers(0, 700)] * 4), min_size=1, max_size=6),
    st.booleans(),
)
def test_any_track_gets_a_few_crops_within_its_life(rows, has_peak):
    trajectory = np.array(
        sorted({round(row[0], 2): (round(row[0], 2), *row[1:]) for row in rows}.values())
    )
    peak_point = trajectory[-1].tolist() if has_peak else None
    points = select_crop_points(trajectory, [create_trajectory()], FRAME_SIZE, peak_point)
    assert 1 <= len(points) <= 3 + has_peak
    assert trajectory[0, 0] <= points[:, 0].min() <= points[:, 0].max() <= trajectory[-1, 0]
    assert not has_peak or points[-1].tolist() == peak_point
