"""The kernels of the long-term background, against NumPy references."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from fastad_ext import stationary
from fastad_ext.stationary import CELL_DTYPE, LOG_LEVELS, PATCH_SHAPE

seeds = st.integers(0, 2**32)
shapes = st.tuples(st.integers(1, 4), st.integers(1, 4)).map(
    lambda counts: (counts[0] * PATCH_SHAPE[0], counts[1] * PATCH_SHAPE[1])
)


def make_state(seed, shape):
    """Return a stable image, and cells whose background is near it or anywhere."""
    rng = np.random.default_rng(seed)
    levels = (rng.integers(1, 256, shape) * (rng.random(shape) < rng.choice([0, 0.5, 0.9]))).astype(
        np.uint8
    )
    cells = np.zeros(shape, CELL_DTYPE)
    spread = rng.choice([2, 12, 200])
    background = (levels + rng.integers(-spread, spread, shape) + rng.integers(-20, 20)).clip(
        1, 255
    )
    cells["background"] = background * (rng.random(shape) < 0.9)
    foreground_levels = (levels + rng.integers(-12, 12, shape)).clip(1, 255)
    cells["foreground_level"] = foreground_levels * (rng.random(shape) < 0.15)
    for name in ("visit_time", "static_seconds", "visitor_height", "visitor_id"):
        cells[name] = rng.integers(0, 10, shape)
    return levels, cells


def sum_patches(image):
    rows, cols = PATCH_SHAPE
    return image.reshape(-1, rows, image.shape[1] // cols, cols).sum(axis=(1, 3))


@given(seeds, st.integers(0, 3), st.integers(1, 20), st.integers(1, 70))
def test_halve_images_matches_reference(seed, frame_count, rows, cols):
    rng = np.random.default_rng(seed)
    images = rng.integers(0, 256, (frame_count + 1, 2 * rows, 2 * cols), np.uint8)
    records = np.zeros(len(images), [("time", "f8"), ("image", "u1", (rows, cols))])
    stationary.halve_images(images, records["image"])
    expected = (images.reshape(-1, rows, 2, cols, 2).sum(axis=(2, 4)) + 2) // 4
    np.testing.assert_array_equal(records["image"], expected)


@given(seeds, shapes, st.sampled_from([3, 20, 256]))
def test_stable_image_matches_reference(seed, shape, spread):
    rng = np.random.default_rng(seed)
    samples = rng.integers(0, 257 - spread, shape) + rng.integers(0, spread, (5, *shape))
    ordered = np.sort(LOG_LEVELS[samples], axis=0).astype(int)
    expected = ordered[2] * (ordered[3:] - ordered[:2] <= 7).any(axis=0)
    actual = stationary.compute_stable_images(np.uint8(samples), rng.permutation(5)[None])
    np.testing.assert_array_equal(actual, [expected])


@given(seeds, shapes, st.integers(-3, 3))
def test_changed_patches_match_reference(seed, shape, offset):
    rng = np.random.default_rng(seed)
    previous = rng.integers(20, 200, shape)
    current = previous + offset + rng.integers(-12, 12, shape) * (rng.random(shape) < 0.05)
    current, previous = (image * (rng.random(shape) > 0.01) for image in (current, previous))
    difference = (current - previous) * (current > 0) * (previous > 0)
    is_changed = (np.abs(difference) > 7) | ((current > 0) != (previous > 0))
    expected = (sum_patches(is_changed) >= 2) | (np.abs(sum_patches(difference)) > 96)
    actual = stationary.detect_changed_patches(np.uint8(current), np.uint8(previous))
    np.testing.assert_array_equal(actual, expected)


@given(seeds, shapes)
def test_illumination_matches_reference(seed, shape):
    levels, cells = make_state(seed, shape)
    is_sample = (levels > 1) & (cells["background"] > 0) & (cells["foreground_level"] == 0)
    is_sample[1::2] = is_sample[:, 1::2] = False
    difference = levels - cells["background"]
    median = np.quantile(difference[is_sample], 0.5, method="lower") if is_sample.any() else 0
    is_sample &= np.abs(difference - median) <= 10
    total, weight = (
        ndimage.convolve(sum_patches(image), np.ones((3, 3)), mode="constant")
        for image in ((difference - median) * is_sample, is_sample)
    )
    actual = stationary.estimate_illumination(levels, cells)
    np.testing.assert_allclose(actual, median + total / (weight + 1), atol=1e-4)


@given(seeds, shapes, st.integers(-20, 20))
def test_update_cells_matches_reference(seed, shape, offset):
    levels, cells = make_state(seed, shape)
    expected, background = cells.copy(), cells["background"]
    was_foreground, difference = cells["foreground_level"] > 0, levels - background
    limit, is_compared = np.where(was_foreground, 7, 10), (background > 0) & (levels > 0)
    is_relit = is_compared & (np.abs(difference - offset) <= limit)
    is_constant = is_compared & ~is_relit & (np.abs(difference) <= limit)
    is_foreground = is_compared & ~is_relit & ~is_constant
    is_new = is_foreground & ~was_foreground
    is_same = np.abs(levels.astype(int) - cells["foreground_level"] - offset) <= 7
    steps = np.select(
        [is_relit, is_constant], [offset + (difference - offset) / 4, difference / 4], offset
    )
    expected["background"] = np.where(background > 0, (background + steps).clip(1, 255), levels)
    expected["background_seconds"] += 1.5 * is_relit
    expected["foreground_level"][is_compared] = (levels * is_foreground)[is_compared]
    static_seconds = (cells["static_seconds"] + 1.5) * (is_same & was_foreground)
    expected["static_seconds"][is_foreground] = static_seconds[is_foreground]
    expected["start_time"][is_new] = 11
    expected["owner_height"][is_new] = cells["visitor_height"][is_new]
    owner_ids = np.where(cells["visit_time"] >= 5, cells["visitor_id"], -1)
    expected["owner_id"][is_new] = owner_ids[is_new]
    offsets = np.full(sum_patches(levels).shape, offset, np.float32)
    assert stationary.update_cells(levels, offsets, 11, 1.5, 5, cells) == is_foreground.sum()
    np.testing.assert_array_equal(cells, expected)


@given(seeds, shapes)
def test_label_regions_matches_reference(seed, shape):
    levels, cells = make_state(seed, shape)
    mask = (levels > 0) & (cells["foreground_level"] > 0)
    # Blocks of 2x2 touch exactly if their cells are at most two apart.
    blocks = ndimage.maximum_filter(np.pad(mask, 1), 2, mode="constant")
    expected = ndimage.label(blocks, np.ones((3, 3)))[0][1:-1, 1:-1] * mask
    labels, statistics = stationary.label_regions(levels, cells)
    np.testing.assert_array_equal(labels, expected)
    assert len(statistics) == expected.max()
    for label, (rows, cols) in enumerate(ndimage.find_objects(expected), 1):
        seconds = cells["static_seconds"][expected == label]
        box = cols.start, rows.start, cols.stop - cols.start, rows.stop - rows.start
        np.testing.assert_allclose(
            statistics[label - 1], [*box, len(seconds), seconds.mean()], rtol=1e-6
        )


def test_mismatched_shapes_are_rejected():
    levels, cells = make_state(0, (12, 16))
    offsets = np.zeros((2, 2), np.float32)
    for call, message in [
        (lambda: stationary.halve_images(levels[None], levels[None]), "images must have shape"),
        (
            lambda: stationary.compute_stable_images(levels[None], np.zeros((1, 4))),
            "must have shape",
        ),
        (lambda: stationary.compute_stable_images(levels[None], np.ones((1, 5))), "must be in"),
        (lambda: stationary.detect_changed_patches(levels, levels[:6]), "previous must have"),
        (lambda: stationary.estimate_illumination(levels[:7], cells[:7]), "whole patches"),
        (lambda: stationary.update_cells(levels, offsets[:1], 0, 0, 0, cells), "offsets must"),
        (lambda: stationary.label_regions(levels, cells[:6]), "cells must have shape"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
