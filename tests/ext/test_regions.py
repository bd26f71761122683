"""The measurements of a region of the stable image, against NumPy references."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from fastad_ext.stationary import Region, TrackRegistry, find_similar_examples
from tests.ext.test_stationary import make_state, seeds, shapes


def make_region(seed, shape):
    """Return a region, and its mask in the whole image."""
    rng, mask = np.random.default_rng(seed), np.zeros(shape, bool)
    top, left = rng.integers(0, shape) // 2
    part = mask[top : top + rng.integers(1, 12), left : left + rng.integers(1, 12)]
    part[:] = rng.random(part.shape) < rng.choice([0.3, 0.9, 1])
    mask[top, left] = True
    return Region(np.flatnonzero(mask), shape), mask


def list_outline(mask):
    """Return positions of shape (2, pair_count, 4): 1 cell inside the edge to 2 cells outside."""
    pairs = []
    for axis, sign in (0, -1), (0, 1), (1, -1), (1, 1):
        points, direction = np.argwhere(mask), sign * np.eye(2, dtype=int)[axis]
        for line in set(points[:, 1 - axis]):
            edge = max(points[points[:, 1 - axis] == line], key=direction.dot)
            positions = edge + np.outer([-1, 0, 1, 2], direction)
            if (positions >= 0).all() and (positions < mask.shape).all():
                pairs.append(positions)
    return np.moveaxis(np.array(pairs, int).reshape(-1, 4, 2), 2, 0)


def compute_mean_step(samples):
    return np.abs(samples[:, :2] - samples[:, 2:]).max(axis=1).sum() / max(1, len(samples))


@given(seeds, shapes)
def test_outline_measurements_match_reference(seed, shape):
    (levels, cells), (region, mask) = make_state(seed, shape), make_region(seed, shape)
    np.testing.assert_array_equal(region.mask, mask[region.get_slices()])
    assert region.touches_border == (mask[1:-1, 1:-1].sum() < region.area)
    other, other_mask = make_region(seed + 1, shape)
    assert region.intersects(other) == (mask & other_mask).any()
    rows, cols = list_outline(mask)
    outer_cells = zip(*region.list_outer_cells(), strict=True)
    assert sorted(outer_cells) == sorted(zip(rows[:, 3], cols[:, 3], strict=True))
    after, before = (
        image[rows, cols][:, [0, 1, 3]].astype(float) for image in (levels, cells["background"])
    )
    is_known = after.all(axis=1) & before.all(axis=1)
    expected = [compute_mean_step(item[is_known]) for item in (after, before, after - before)]
    assert region.measure_edge_steps(levels, cells, True) == pytest.approx(expected)
    expected[:2] = [compute_mean_step(item[item.all(axis=1)]) for item in (after, before)]
    assert region.measure_edge_steps(levels, cells, False) == pytest.approx(expected)
    is_moving, is_top = ~levels[rows, cols][:, 2:].all(axis=1), rows[:, 3] < rows[:, 1]
    assert region.is_static(levels) == (
        is_moving.sum() <= 0.3 * len(is_moving) and is_moving[is_top].sum() <= is_top.sum() / 2
    )


@given(seeds, shapes)
def test_interior_measurements_match_reference(seed, shape):
    (levels, cells), (region, mask) = make_state(seed, shape), make_region(seed, shape)
    contrast, interior = np.abs(levels - cells["background"]), ndimage.binary_erosion(mask)
    is_core = mask & (contrast >= 0.4 * np.sort(contrast[mask])[region.area * 3 // 4])
    np.testing.assert_array_equal(region.extract_core(levels, cells).indexes, is_core.nonzero())
    images = np.array([levels, cells["background"]], float)
    vertical = np.diff(images, axis=1)[:, interior[1:] & interior[:-1]]
    horizontal = np.diff(images, axis=2)[:, interior[:, 1:] & interior[:, :-1]]
    after, before = np.hstack([vertical, horizontal])
    correlation = after @ before / (np.linalg.norm(after) * np.linalg.norm(before) or 1)
    expected = contrast[mask].mean(), correlation, len(after)
    assert region.measure_interior(levels, cells) == pytest.approx(expected, rel=1e-5)


@given(seeds, shapes, st.integers(1, 9))
def test_origin_and_last_visit_match_reference(seed, shape, unowned_odds):
    rng, (_, cells) = np.random.default_rng(seed), make_state(seed, shape)
    cells["start_time"], cells["owner_height"] = rng.integers(1, 5, (2, *shape))
    cells["owner_id"] = rng.integers(-unowned_odds, 3, shape).clip(-1)
    region, mask = make_region(seed, shape)
    start_time = np.sort(cells["start_time"][mask])[region.area // 4]
    early = cells[mask & (cells["start_time"] <= start_time)]
    owned, expected = early[early["owner_id"] >= 0], (start_time, -1, np.inf)
    if 3 * len(owned) >= len(early):
        owner_id = np.bincount(owned["owner_id"]).argmax()
        expected = start_time, owner_id, owned["owner_height"][owned["owner_id"] == owner_id].max()
    assert region.find_origin(cells) == expected
    surroundings = cells[region.get_slices()]
    visit = surroundings.flat[surroundings["visit_time"].argmax()]
    assert region.find_last_visit(cells) == (visit["visitor_id"], visit["visit_time"])


@pytest.mark.parametrize(
    ("cell_indexes", "shape", "message"),
    [
        ([], (6, 8), "length"),
        ([48], (6, 8), "cell_indexes"),
        ([-1], (6, 8), "cell_indexes"),
        ([0], (6, 0), "image_shape"),
        ([0], (12, 8), "levels must have shape"),
    ],
)
def test_invalid_region_argument_is_rejected(cell_indexes, shape, message):
    with pytest.raises(ValueError, match=message):
        Region(cell_indexes, shape).measure_interior(*make_state(0, (6, 8)))


@pytest.mark.parametrize(
    ("has_moved", "box", "expected_slices"),
    [
        (True, (2.5, 3.5, 2, 2), np.s_[3:7, 1:5]),
        (True, (-9, 10, 11, 1e30), np.s_[9:, :3]),
        (True, (np.nan, 0, 2, 2), np.s_[:0]),
        (False, (2, 3, 2, 2), np.s_[:0]),
    ],
)
def test_moved_track_visits_the_cells_within_one_of_its_box(has_moved, box, expected_slices):
    (_, cells), expected = make_state(0, (12, 16)), np.zeros((12, 16), bool)
    expected[expected_slices] = True
    TrackRegistry().update(50, np.array([[77, has_moved, *box]], float), cells)
    np.testing.assert_array_equal(
        (cells["visitor_id"] == 77) & (cells["visit_time"] == 50), expected
    )


@given(seeds)
def test_similar_examples_match_reference(seed):
    examples = np.random.default_rng(seed).uniform(1, 20, (200, 8)).astype(np.float32)
    examples[:, 0] = np.arange(200) % 2
    kind, x, y, width, height, radius = examples.T[:6]
    is_similar = (kind == 1) & (np.hypot(x - 8, y - 10) <= radius)
    is_similar &= (width >= 2) & (width <= 18) & (height >= 4) & (height <= 16)
    actual = find_similar_examples(examples, 1, (5, 6, 6, 8), (3, 2))
    assert actual == np.flatnonzero(is_similar).tolist()
