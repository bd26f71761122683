"""Global motion and optical flow estimation, on synthetic images with known ground truth."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

import fastad_ext
from tests.ext.runners import run_motion_driver, run_motion_native
from tests.support.reference import PIXEL_GENERATORS

seeds = st.integers(0, 2**32)


def make_smooth_noise(rng, shape, sigma=1.5):
    noise = ndimage.gaussian_filter(rng.normal(size=shape), sigma)
    return 128 + 30 * noise / noise.std()


def make_scene(seed, velocity, frame_count, side=32, sigma=1.5, camera_shift=(0, 0), gain=1.0):
    """Render a moving square, centered in the middle frame, under camera shift and gain."""
    rng = np.random.default_rng(seed)
    background = make_smooth_noise(rng, (160, 200))
    texture = make_smooth_noise(rng, (160, 200), sigma)
    object_mask = np.pad(np.ones((side, side)), [(80 - side // 2,) * 2, (100 - side // 2,) * 2])
    images = []
    for t in np.arange(frame_count) - frame_count // 2:
        alpha, foreground = (
            ndimage.shift(x, t * np.flip(velocity), order=1) for x in (object_mask, texture)
        )
        image = ndimage.shift(
            background + alpha * (foreground - background), t * np.flip(camera_shift), order=3
        )
        images.append(image[20:-20, 20:-20] * gain**t)
    return np.clip(images, 1, 255).round().astype(np.uint8)


def measure_flow(images, lag):
    """Return the median velocity in pixels per frame, and the weight in and outside the square."""
    flow = fastad_ext.estimate_flow(
        images, fastad_ext.estimate_global_motion(images), np.int32([(lag, 1)])
    )[0][0]
    inner, outer = flow[12:18, 17:23].reshape(-1, 3), flow[..., 2].copy()
    outer[6:24, 11:29] = 0
    return 4 * np.median(inner[inner[:, 2] > 0, :2], axis=0), inner[:, 2].mean(), outer.sum()


@given(seeds, st.floats(0, 2 * np.pi), st.sampled_from([0.5, 1, 2, 3.5, 6, 9, 12]))
def test_estimate_flow_recovers_slow_and_fast_velocities(seed, angle, speed):
    velocity = speed * np.array([np.cos(angle), np.sin(angle)])
    estimate, weight, _ = measure_flow(make_scene(seed, velocity, 7, sigma=2), 3)
    assert estimate == pytest.approx(velocity, abs=0.1 + 0.06 * speed)
    assert weight > 0.15


@given(seeds, st.floats(-2.5, 2.5), st.floats(-2.5, 2.5), st.floats(0.85, 1.15))
def test_estimate_global_motion_ignores_moving_object(seed, dx, dy, gain):
    images = make_scene(seed, (3, 1), 3, camera_shift=(dx, dy), gain=gain)
    estimate = fastad_ext.estimate_global_motion(images)[1]
    assert estimate[:2] == pytest.approx((dx, dy), abs=0.2)
    assert 128 * estimate[2] + estimate[3] == pytest.approx(128 * gain, abs=4)


@given(seeds, st.floats(-1.5, 1.5), st.floats(-1.5, 1.5), st.floats(0.95, 1.05))
def test_estimate_flow_compensates_global_motion(seed, dx, dy, gain):
    images = make_scene(seed, (1.5, 0), 7, camera_shift=(dx, dy), gain=gain)
    estimate, weight, background_weight = measure_flow(images, 3)
    assert estimate == pytest.approx((1.5, 0), abs=0.25)
    assert weight > 0.1
    assert background_weight < 1


def test_estimate_flow_ignores_step_change():
    images = make_scene(0, (0, 0), 12)
    images[6:, 40:80, 60:100] = 255 - images[6:, 40:80, 60:100]
    flow, transient_counts = fastad_ext.estimate_flow(
        images, fastad_ext.estimate_global_motion(images), np.int32([(3, 1)] * 6)
    )
    assert not flow[..., 2].any()
    assert not transient_counts.any()


@given(
    seeds,
    st.sampled_from([*sorted(PIXEL_GENERATORS), 0.7, 4, 11, 20]),
    st.sampled_from([0, 0.25, -1.5, 9]),
)
def test_motion_kernels_are_bit_identical_across_isas(isa, driver, seed, content, shift):
    if content in PIXEL_GENERATORS:
        images = PIXEL_GENERATORS[content](np.random.default_rng(seed), (5, 120, 160)).astype(
            np.uint8
        )
    else:
        images = make_scene(seed, (content, -content / 3), 5, 60, 3, (shift, shift / 2), 1.05)
    inputs = images, (shift, shift / 2)
    outputs = run_motion_driver(driver, *inputs) if driver else run_motion_native(isa, *inputs)
    for actual, portable in zip(outputs, run_motion_native("portable", *inputs), strict=True):
        assert np.isfinite(actual).all()
        np.testing.assert_array_equal(actual, portable)
