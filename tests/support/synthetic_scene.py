"""A synthetic static scene, to which tests add pedestrians and weather."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

FPS, HEIGHT, WIDTH = 10, 120, 160


class PedestrianCrossing(NamedTuple):
    start: float  # seconds
    top_row: int = 50  # row of the pedestrian's head
    speed: float = 3.0  # pixels per frame; negative from right to left
    pause_seconds: float = 0.0  # duration of a stop in the middle of the frame

    @property
    def end(self):
        return self.start + WIDTH / abs(self.speed) / FPS + self.pause_seconds


def render_background(seed=0):
    rng = np.random.default_rng(seed)
    blocks = np.kron(rng.uniform(90, 190, (HEIGHT // 10, WIDTH // 10)), np.ones((10, 10)))
    return ndimage.gaussian_filter(blocks, 0.7).astype(np.float32)


def render_scene(seconds, crossings=(), seed=0, noise_amplitude=2):
    """Return uint8 frames. `seed` selects the background, and so the camera."""
    frames = np.repeat(render_background(seed).astype(np.uint8)[None], round(seconds * FPS), 0)
    for crossing in crossings:
        first_frame = round(crossing.start * FPS)
        offsets = np.arange(0, WIDTH, abs(crossing.speed))
        middle = len(offsets) // 2
        offsets = np.insert(
            offsets, middle, [offsets[middle]] * round(crossing.pause_seconds * FPS)
        )
        for frame, offset in zip(frames[first_frame:], offsets, strict=False):
            left = round(offset if crossing.speed > 0 else WIDTH - 8 - offset)
            frame[crossing.top_row : crossing.top_row + 6, max(0, left + 2) : max(0, left + 6)] = 60
            frame[crossing.top_row + 6 : crossing.top_row + 22, max(0, left) : max(0, left + 8)] = (
                20
            )
    return frames + np.random.default_rng(seed).integers(
        0, 2 * noise_amplitude + 1, frames.shape, np.uint8
    )


def add_rain(frames, start, end):
    rng = np.random.default_rng(0)
    for frame in frames[round(start * FPS) : round(end * FPS)]:
        for x, y, length in rng.integers((0, -10, 8), (WIDTH, HEIGHT, 25), (70, 3)):
            frame[max(0, y) : max(0, y + length), x] = 255
    return frames


def add_cloud_shadows(frames, start, end):
    """Add soft shadows that cross at walking speed, from `start` to `end` seconds, in place."""
    y, x = np.ogrid[:HEIGHT, :WIDTH]
    for index, frame in enumerate(frames[round(start * FPS) : round(end * FPS)]):
        distance = np.hypot(x - (3 * index % 300 - 70), (y - 60) / 2)
        frame[:] = frame * (1 - 0.5 / (1 + np.exp((distance - 35) / 5)))
    return frames


def assert_events_match(events, crossings):
    """Assert that each crossing has exactly one event, which covers most of it."""
    assert len(events) == len(crossings)
    for event, crossing in zip(events, crossings, strict=True):
        assert crossing.start - 0.5 < event.start < crossing.start + 1.5
        assert crossing.end - 1.5 < event.end < crossing.end + 1
