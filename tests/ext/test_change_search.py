"""The kernels of a search for changes, against NumPy."""

import numpy as np
import pytest

from fastad.core.trajectories import compute_intersection_areas, interpolate_trajectory
from fastad_ext.visits import (
    MASK_HEIGHT,
    MASK_WIDTH,
    Region,
    count_changed_cells,
    count_levels,
    trace_overlap,
)


@pytest.mark.parametrize("seed", range(20))
def test_cell_counts_equal_the_reference(seed):
    rng = np.random.default_rng(seed)
    before, after = rng.integers(0, 256, (2, *rng.integers(1, 30, 2)), np.uint8)
    mask = rng.random(before.shape) < rng.choice([0, 0.1, 1])
    differences = after.astype(int) - before
    sample = np.sort(differences[::3, ::3], axis=None)
    is_changed = np.abs(differences - sample[len(sample) // 2]) > 60
    images = before.tobytes(), after.tobytes(), mask.tobytes()
    assert count_changed_cells(*images, mask.shape[1], 60) == is_changed[mask].sum()
    assert count_levels(*images[1:], 50, 99) == (after[mask] // 50 == 1).sum()


@pytest.mark.parametrize("seed", range(20))
def test_overlap_equals_the_reference(seed):
    rng = np.random.default_rng(seed)
    count, box = rng.integers(1, 8), (30, 30, 20, 10)
    points = np.column_stack([rng.uniform(0, 3, count).cumsum(), rng.uniform(5, 50, (count, 4))])
    times = np.arange(max(2, points[0, 0]), min(9, points[-1, 0]) + 1e-3, 0.25)
    samples = interpolate_trajectory(points, times)
    overlaps = sum(
        compute_intersection_areas(samples[:, 1:], np.array([area])) / (area[2] * area[3])
        for area in (box, (26, 26, 28, 18))
    )
    result = trace_overlap(list(map(tuple, points.tolist())), 2, 9, 0.25, box, 4)
    assert bool(result) == overlaps.any()
    if result:
        assert result[:3] == pytest.approx((overlaps.sum() / 4, *times[overlaps > 0][[0, -1]]))
        assert overlaps[np.abs(times - result[3][0]).argmin()] == pytest.approx(overlaps.max())


def test_cells_are_measured_at_any_scale():
    mask = np.zeros((MASK_HEIGHT, MASK_WIDTH), bool)
    mask[: MASK_HEIGHT // 2, : MASK_WIDTH // 4] = True
    region = Region(mask.tobytes())
    assert region.bounds == (0, 0, 0.25, 0.5)
    assert region.measure_cells((0, 0, 1, 1), (2, 2)) == [0.5, 0, 0, 0]
    assert region.measure_cells((0, 0, 1e-4, 1e-4), (1, 2)) == [1, 1]
    assert region.measure_cells((1, 1, 2, 2), (1, 2)) == [0, 0]


def test_invalid_input_is_rejected():
    with pytest.raises(ValueError, match="levels must have 2 bytes"):
        count_levels(b"a", b"ab", 0, 1)
    with pytest.raises(ValueError, match="after must have 2 bytes"):
        count_changed_cells(b"ab", b"a", b"ab", 1, 1)
    with pytest.raises(ValueError, match="column_count must be from 1 to 2"):
        count_changed_cells(b"ab", b"ab", b"ab", 3, 1)
    with pytest.raises(ValueError, match="there must be points"):
        trace_overlap([], 0, 1, 1, (0, 0, 1, 1), 0)
