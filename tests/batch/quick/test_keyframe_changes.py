"""Tests of the comparison of keyframes."""

from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fastad.batch.quick.keyframe_changes import find_clock_overlays, is_idle_pair
from fastad.preprocessing.pyramid import TiledPyramidBuilder
from fastad.video.frames import DecodedFrame
from tests.support.quick_scenes import draw_clock
from tests.support.synthetic_scene import HEIGHT, WIDTH, render_background

BACKGROUND = render_background()


def build_keyframe(image, seed, noise=1.0):
    noisy = image + np.random.default_rng(seed).normal(0, noise, image.shape)
    luma = noisy.round().clip(0, 255).astype(np.uint8)
    return TiledPyramidBuilder()(DecodedFrame(luma, (WIDTH, HEIGHT)))


@given(st.integers(0, 999), st.floats(0.35, 3), st.floats(-3, 3))
def test_noise_and_slow_light_changes_are_idle(seed, noise, brightness_step):
    earlier = build_keyframe(BACKGROUND, seed, noise)
    later = build_keyframe(BACKGROUND + brightness_step, seed + 1, noise)
    assert is_idle_pair(earlier, later, list)


def test_heavy_noise_is_rarely_a_change():
    """The thresholds are capped, so such noise sometimes costs the decoding of a GOP."""
    keyframes = [build_keyframe(BACKGROUND, seed, 4.2) for seed in range(201)]
    assert sum(not is_idle_pair(*pair, list) for pair in pairwise(keyframes)) <= 4


@given(
    st.integers(0, WIDTH - 2),
    st.integers(0, HEIGHT - 5),
    st.floats(0.3, 4),
    st.sampled_from([-1, 1]),
    st.floats(-3, 3),
)
def test_smallest_figure_is_a_change_anywhere(left, top, noise, sign, brightness_step):
    image = BACKGROUND + brightness_step
    image[top : top + 5, left : left + 2] += sign * max(10, 6 * noise)
    earlier, later = build_keyframe(BACKGROUND, 0, noise), build_keyframe(image, 1, noise)
    assert not is_idle_pair(earlier, later, list)
    assert not is_idle_pair(later, earlier, list)


def test_sudden_light_or_new_frame_size_is_a_change():
    earlier, later = build_keyframe(BACKGROUND, 0), build_keyframe(BACKGROUND, 1)
    assert not is_idle_pair(earlier, build_keyframe(BACKGROUND + 8, 1), list)
    assert not is_idle_pair(earlier, later._replace(frame_size=(320, 240)), list)


def test_keyframes_with_barely_any_noise_are_inconclusive():
    earlier = build_keyframe(BACKGROUND.round(), 0, 0)
    assert is_idle_pair(earlier, earlier, list)
    assert not is_idle_pair(earlier, build_keyframe(BACKGROUND.round(), 1, 0.22), list)


@pytest.mark.parametrize("interval", [0.5, 1, 2, 5, 10])
@pytest.mark.parametrize("top", [4, 110])
def test_clock_is_ignored_but_a_figure_beside_it_is_not(interval, top):
    images = draw_clock(np.repeat(BACKGROUND[None], round(60 / interval), 0), 1 / interval, top)
    keyframes = [build_keyframe(image, seed) for seed, image in enumerate(images)]
    overlays = find_clock_overlays((interval, keyframe) for keyframe in keyframes)
    assert not is_idle_pair(keyframes[0], keyframes[-1], list)
    assert all(is_idle_pair(keyframes[0], other, lambda: overlays) for other in keyframes[1:])
    images[1, top : top + 5, 100:102] = 20
    assert not is_idle_pair(keyframes[0], build_keyframe(images[1], 1), lambda: overlays)


@pytest.mark.parametrize("speed", [1, 2, 5])
@pytest.mark.parametrize("interval", [1, 2])
def test_distant_figure_is_not_a_clock(speed, interval):
    images = np.repeat(BACKGROUND[None], 12, 0)
    for index, image in enumerate(images):
        image[8:13, 10 + speed * interval * index :][:, :3] = 20
    keyframes = ((interval, build_keyframe(image, seed)) for seed, image in enumerate(images))
    assert find_clock_overlays(keyframes) == []
