"""Drawing of figures, bags and vehicles that stop, on frames of `synthetic_scene`."""

import numpy as np

from tests.support.synthetic_scene import FPS, HEIGHT, WIDTH

FIGURE_HEIGHT, GROUND_ROW = 26, 80


def draw_box(frames, box, start=0, end=None, level=25):
    """Draw a static object at `box`, (x, y, width, height), from `start` to `end` seconds."""
    x, y, width, height = box
    stop = None if end is None else round(end * FPS)
    frames[round(start * FPS) : stop, y : y + height, x : x + width] = level
    return frames


def draw_path(frames, waypoints, size=(8, FIGURE_HEIGHT), ground_row=GROUND_ROW, level=45):
    """Draw an object that moves linearly between `waypoints`, which are (seconds, x)."""
    (times, positions), (width, height) = zip(*waypoints, strict=True), size
    for index in range(round(times[0] * FPS), min(len(frames), round(times[-1] * FPS))):
        x = round(np.interp(index / FPS, times, positions))
        columns = slice(max(0, x), max(0, x + width))
        frames[index, ground_row - height : ground_row, columns] = level
        frames[index, ground_row - height // 2 :][:2, columns] = level + 25
    return frames


def draw_visit(frames, x, time, pause_seconds=1.5, **options):
    """Draw an object that crosses at 30 pixels per second, and stops at `x` from `time`."""
    end = time + pause_seconds
    waypoints = [(time - (x + 30) / 30, -30), (time, x), (end, x), (end + (WIDTH - x) / 30, WIDTH)]
    return draw_path(frames, waypoints, **options)


def draw_pacing(frames, x, start, end, amplitude=8, period_seconds=8):
    """Draw a figure that walks to `x`, paces around it from `start` to `end`, and walks on."""
    times = np.arange(start, end, 0.5)
    positions = x + amplitude * np.sin((times - start) * 2 * np.pi / period_seconds)
    waypoints = [(start - x / 30, 0), *zip(times, positions, strict=True), (end + 3, WIDTH)]
    return draw_path(frames, waypoints)


def scale_brightness(frames, gains):
    """Return `frames` times `gains`, which broadcasts against them."""
    return (frames * np.float32(gains)).clip(0, 255).astype(np.uint8)


def get_times(frames):
    """Return the time of each frame in seconds, shape (frame_count, 1, 1)."""
    return np.arange(len(frames))[:, None, None] / FPS


def get_grid():
    """Return the row and the column of each pixel, as arrays that broadcast."""
    return np.ogrid[:HEIGHT, :WIDTH]
