"""Drawing of textured, articulated figures and vehicles on frames of `synthetic_scene`."""

from functools import cache

import numpy as np
from scipy import ndimage

import fastad
from tests.support.injection import compute_box_coverage
from tests.support.synthetic_scene import FPS, HEIGHT, WIDTH, render_scene

ROOM_FIGURE_HEIGHT, ROOM_GROUND_ROW = 56, 92
FAR_ROW, NEAR_ROW = 76, 110  # ground rows of the street's lanes


@cache
def generate_texture(seed):
    noise = ndimage.gaussian_filter(
        np.random.default_rng(seed).normal(size=(64, 64)), 1.3, mode="wrap"
    )
    return (42 + 16 * noise / noise.std()).clip(8, 80)


def draw_segment(frame, start, end, thickness, seed=0):
    """Draw an antialiased, textured rectangle whose axis is from `start` to `end`, both (x, y)."""
    start, end = np.array([start, end], float)
    left, top = (np.minimum(start, end) - thickness / 2 - 1).clip(0, (WIDTH, HEIGHT)).astype(int)
    right, bottom = (
        (np.maximum(start, end) + thickness / 2 + 2).clip(0, (WIDTH, HEIGHT)).astype(int)
    )
    x, y = np.arange(left, right) + 0.5 - start[0], np.arange(top, bottom)[:, None] + 0.5 - start[1]
    length = np.hypot(*(end - start))
    cosine, sine = (end - start) / length
    u, v = x * cosine + y * sine, y * cosine - x * sine
    alpha = (np.minimum(u, length - u) + 0.5).clip(0, 1) * (thickness / 2 + 0.5 - abs(v)).clip(0, 1)
    texture = ndimage.map_coordinates(generate_texture(seed), [u, v], order=1, mode="grid-wrap")
    patch = frame[top:bottom, left:right]
    patch[:] = patch + alpha * (texture - patch)


def draw_figure(frame, x, ground_row, height, tilt=0, knee_bend=0, arm_angles=None):
    """Draw a figure whose gait phase follows `x`. Angles are in radians from the upright pose."""
    rotation = np.array([[np.cos(tilt), np.sin(tilt)], [-np.sin(tilt), np.cos(tilt)]])
    stride = 0.13 * np.sin(7 * x / height)
    knee = np.array([0, -0.25])
    hip = knee - 0.24 * np.array([np.sin(knee_bend), np.cos(knee_bend)])
    neck = hip - (0, 0.37)
    segments = [(hip, neck, 0.23), (neck, neck - (0, 0.14), 0.12)]
    for offset, angle in zip(
        (stride, -stride), arm_angles or (-2 * stride, 2 * stride), strict=True
    ):
        hand = neck + 0.4 * np.array([np.sin(angle), np.cos(angle)])
        joint = offset / 2, knee[1]
        segments += [(hip, joint, 0.12), (joint, (offset, 0), 0.1), (neck, hand, 0.08)]
    for seed, (start, end, thickness) in enumerate(segments):
        points = np.array([start, end]) @ rotation * height + (x, ground_row)
        draw_segment(frame, *points, thickness * height, seed)


def iterate_keyframes(frames, keyframes):
    """Yield each frame that `keyframes`, (seconds, *values), span, with interpolated values."""
    times, *columns = zip(*keyframes, strict=True)
    for index in range(max(0, round(times[0] * FPS)), min(len(frames), round(times[-1] * FPS))):
        yield frames[index], [np.interp(index / FPS, times, column) for column in columns]


def animate_figure(frames, keyframes):
    """Draw a figure from `keyframes`: the time, followed by the arguments of `draw_figure`."""
    for frame, values in iterate_keyframes(frames, keyframes):
        draw_figure(frame, *values)
    return frames


def list_crossing_keyframes(start, speed, margin, *values):
    """Return keyframes (seconds, x, *values) for `speed` pixels per second, negative leftward."""
    first, last = (-margin, WIDTH + margin) if speed > 0 else (WIDTH + margin, -margin)
    return [(start, first, *values), (start + (last - first) / speed, last, *values)]


def draw_pedestrian(frames, start, ground_row, height, speed):
    """Draw a figure that crosses the frame."""
    return animate_figure(
        frames, list_crossing_keyframes(start, speed, height / 4, ground_row, height)
    )


def draw_vehicle(frames, start, ground_row, size, speed):
    """Draw a rigid object of `size`, (width, height), that crosses the frame."""
    width, height = size
    for frame, (x,) in iterate_keyframes(frames, list_crossing_keyframes(start, speed, width / 2)):
        y = ground_row - height / 2
        draw_segment(frame, (x - width / 2, y), (x + width / 2, y), height, seed=9)
    return frames


def render_room(seconds):
    """Return a close view that a figure crosses in both directions, around `ROOM_GROUND_ROW`."""
    frames = render_scene(seconds)
    for index, start in enumerate(range(0, seconds, 5)):
        offset, speed = (index % 3 - 1) * 6, (36 + index % 4 * 3) * (-1) ** index
        draw_pedestrian(frames, start, ROOM_GROUND_ROW + offset, ROOM_FIGURE_HEIGHT + offset, speed)
    return frames


def render_street(seconds):
    """Return one-way traffic, which is smaller and slower in the far lane than in the near."""
    frames = render_scene(seconds)
    for index, start in enumerate(range(-4, seconds, 5)):
        gain = 0.9 + index % 3 / 10
        draw_vehicle(frames, start, FAR_ROW + index % 2, (16, 8), 20 * gain)
        draw_vehicle(frames, start + 2, NEAR_ROW + index % 2, (40, 18), 48 * gain)
    return frames


def render_plaza(seconds):
    """Return a far path with figures of 5 or 6 pixels, and a near one with figures of 14."""
    frames = render_scene(seconds)
    for index, start in enumerate(range(-8, seconds, 4)):
        variant, sign = index % 3, (-1) ** index
        if index % 4 != 3:
            draw_pedestrian(
                frames, start, 40 + 2 * variant, 5 + index % 2, sign * (5 + variant / 2)
            )
        draw_pedestrian(frames, start, 100 + 2 * variant, 14, sign * (13 + variant))
    return frames


def render_fall(x=68, tilt=1.5, duration=0.7, seed=0):
    """Return 8 s in which a figure walks to `x`, and from 3 s tilts about its feet to the floor."""
    poses = [(1, x - 82, 0), (3, x - 4, 0), (3 + duration, x, tilt), (8, x, tilt)]
    keyframes = [
        (time, feet_x, ROOM_GROUND_ROW, ROOM_FIGURE_HEIGHT, angle) for time, feet_x, angle in poses
    ]
    return animate_figure(render_scene(8, seed=seed), keyframes)


@cache
def fit_scene_model(render):
    """Return a model of the 40 s that `render(seconds)` generates."""
    return fastad.fit(render(40), fps=FPS, jobs=1)


def assert_box_matches(box, expected_box):
    """Assert that each of two boxes, (x, y, width, height), covers much of the other."""
    assert compute_box_coverage(expected_box, box) > 0.4, (box, expected_box)
    assert compute_box_coverage(box, expected_box) > 0.3, (box, expected_box)
