"""Injection of anomalies and nuisances into real footage.

Frames are uint8 gray levels of shape (frame_count, height, width), at 10 fps.
"""

import numpy as np
from scipy import ndimage


def render_texture(height, width, seed=0):
    """Return a dark texture of 3x3 random gray blocks."""
    coarse = np.random.default_rng(seed).uniform(10, 70, (3, 3))
    return ndimage.zoom(coarse, (height / 3, width / 3), order=0, grid_mode=True, mode="nearest")


def inject_object(frames, start_frame, stop_frame, origin, velocity, object_size):
    """Return a copy with a moving object, and a function from a frame index to its box.

    `origin` is (x, y) and `object_size` is (width, height), in pixels. `velocity` is in pixels per
    frame.
    """
    frames, (width, height) = frames.copy(), object_size
    texture = render_texture(height, width)

    def get_box(frame_index):
        x, y = (
            round(p + v * (frame_index - start_frame))
            for p, v in zip(origin, velocity, strict=True)
        )
        return x, y, width, height

    for frame_index in range(start_frame, stop_frame):
        x, y, _, _ = get_box(frame_index)
        frames[frame_index, y : y + height, x : x + width] = texture
    return frames, get_box


def compute_box_coverage(covering_box, covered_box):
    """Return the fraction of `covered_box` inside `covering_box`, both (x, y, width, height)."""
    sides = [
        min(covering_box[i] + covering_box[i + 2], covered_box[i] + covered_box[i + 2])
        - max(covering_box[i], covered_box[i])
        for i in (0, 1)
    ]
    return np.clip(sides, 0, None).prod() / (covered_box[2] * covered_box[3])


def extract_pedestrian_sprite(frames):
    """Return the gray levels and mask of the largest isolated, upright foreground component."""
    background, best = np.median(frames[::10], axis=0), (0,)
    for frame in frames[::10]:
        labels, _ = ndimage.label(ndimage.binary_opening(np.abs(frame - background) > 25))
        for label, bounds in enumerate(ndimage.find_objects(labels), 1):
            mask = labels[bounds] == label
            if len(frame) / 5 > mask.shape[0] > 2.6 * mask.shape[1] and mask.sum() > best[0]:
                best = mask.sum(), frame[bounds], mask
    return best[1:]


def inject_fall(frames, sprite, start_frame, foot_position, direction=1):
    """Return a copy in which `sprite` walks, falls for 0.8 s from `start_frame`, and lies still."""
    frames, (levels, mask) = frames.copy(), sprite
    for frame_index in range(len(frames)):
        angle = direction * np.pi / 2 * np.clip((frame_index - start_frame) / 8, 0, 1) ** 2
        rotation = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
        pivot = np.array(
            [foot_position[1], foot_position[0] - 3 * direction * max(0, start_frame - frame_index)]
        )
        offset = np.array([len(mask), mask.shape[1] / 2]) - rotation @ pivot
        alpha, warped_levels = (
            ndimage.affine_transform(np.float32(layer), rotation, offset, frames.shape[1:], order=1)
            for layer in (mask, levels * mask)
        )
        frames[frame_index] = frames[frame_index] * (1 - alpha) + warped_levels
    return frames


def _to_uint8(frames):
    return np.clip(frames, 0, 255).round().astype(np.uint8)


def _get_timestamps(frames):
    return np.arange(len(frames))[:, None, None] / 10


def add_exposure_oscillation(frames):
    return _to_uint8(frames * 1.45 ** np.sin(_get_timestamps(frames) * 2))


def add_infrared_switch(frames):
    """Switch to infrared at 4 s: remapped gray levels, vignetting and sensor noise."""
    rng, (_, height, width) = np.random.default_rng(0), frames.shape
    y, x = np.ogrid[-1 : 1 : height * 1j, -1 : 1 : width * 1j]
    levels = np.interp(frames, [0, 60, 110, 170, 255], [20, 110, 90, 170, 200])
    infrared = levels * np.exp(-0.7 * (x**2 + y**2)) + rng.normal(0, 5, frames.shape)
    return np.where(_get_timestamps(frames) < 4, frames, _to_uint8(infrared))


def add_global_illumination_change(frames):
    """Start dim, flicker twice at 4 s, then brighten one side gradually from 6 s."""
    timestamps, x = _get_timestamps(frames), np.linspace(-1, 2, frames.shape[2])
    is_lit = (timestamps > 4.35) | np.isin(timestamps, (4.0, 4.2))
    lamp_gain = 1 + 0.5 * np.clip(timestamps - 6, 0, 1) * np.exp(-(x**2) * 2)
    return _to_uint8(frames * np.where(is_lit, lamp_gain, 0.3))


def add_local_illumination_change(frames):
    """Add a sharp-edged patch of light from 2 s, as from an open door."""
    _, height, width = frames.shape
    y, x = np.ogrid[0 : 1 : height * 1j, 0 : 1 : width * 1j]
    return _to_uint8(
        frames * np.where((_get_timestamps(frames) > 2) & (abs(x - 0.65) < 0.1) & (y > 0.4), 1.5, 1)
    )


def add_foliage_motion(frames):
    """Warp the top of each frame sinusoidally, with a phase that varies by position."""
    _, height, width = frames.shape
    y, x = np.mgrid[:height, :width]
    amplitude = width / 160 * np.clip(3 - 10 * y / height, 0, 1)

    def warp_frame(frame_index, frame):
        dx, dy = np.sin(frame_index / 2 + x / 25 + y / 17), np.sin(frame_index / 2.7 + x / 19) / 2
        coordinates = [y + amplitude * dy, x + amplitude * dx]
        return ndimage.map_coordinates(frame, coordinates, order=1, mode="nearest")

    return np.array([warp_frame(*pair) for pair in enumerate(frames)])


def add_camera_shake(frames):
    """Add sinusoidal and random translation of up to about 1% of the width."""
    sway = np.sin(_get_timestamps(frames)[:, 0] * (7, 4.4)) / 180
    shifts = frames.shape[2] * (sway + np.random.default_rng(0).normal(0, 1 / 500, sway.shape))
    pairs = zip(frames, shifts, strict=True)
    return np.array([ndimage.shift(*pair, order=1, mode="nearest") for pair in pairs])


def add_timestamp_overlay(frames, start_seconds=0):
    """Draw a large seven-segment HHMMSS clock that starts at `start_seconds`."""
    frames, segment_masks = frames.copy(), (119, 18, 93, 91, 58, 107, 111, 82, 127, 123)
    segments = [(0, 0, 2, 10), (0, 0, 9, 2), (0, 8, 9, 2), (7, 0, 2, 10)]
    segments += [(7, 0, 9, 2), (7, 8, 9, 2), (14, 0, 2, 10)]
    for frame_index, frame in enumerate(frames):
        second = start_seconds + frame_index // 10
        digits = f"{second // 3600 % 24:02}{second // 60 % 60:02}{second % 60:02}"
        for digit_index, digit in enumerate(map(int, digits)):
            for bit, (y, x, height, width) in enumerate(segments):
                if segment_masks[digit] >> (6 - bit) & 1:
                    frame[8 + y :, 10 + 13 * digit_index + x :][:height, :width] = 255
    return frames
