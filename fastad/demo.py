"""A synthetic demo scene: pedestrians on a walkway (normal), and a cart on a lawn (anomalous)."""

from collections.abc import Iterable, Iterator
from fractions import Fraction
from typing import IO

import av
import numpy as np

FPS, DURATION_SECONDS = 10, 90
WIDTH, HEIGHT = 320, 240
CART_INTERVAL_SECONDS = (61.0, 65.0)

_WALKWAY_ROWS = slice(140, 220)
_LANES = ((146, 3.0), (180, -3.0))  # (top row, velocity in pixels per frame) of pedestrians
_CART_TOP, _CART_SIZE = 50, (30, 50)


def get_cart_box(time: float) -> tuple[int, int, int, int]:
    """Return the cart's (x, y, width, height) in pixels at `time` seconds."""
    height, width = _CART_SIZE
    return round(np.interp(time, CART_INTERVAL_SECONDS, (-width, WIDTH))), _CART_TOP, width, height


def generate_frames(
    end: float = DURATION_SECONDS, fps: float = FPS, start: float = 0, seed: int = 0
) -> Iterator[np.ndarray]:
    """Yield grayscale frames of the scene, each uint8 of shape (HEIGHT, WIDTH).

    Args:
        end: The exclusive end time, in seconds.
        fps: The frame rate.
        start: The start time, in seconds.
        seed: Seeds the pedestrians' entry times and the sensor noise, but not the background.
    """
    background = np.kron(
        np.random.default_rng(0).normal(95, 5, (HEIGHT // 4, WIDTH // 4)), np.ones((4, 4))
    )
    background[_WALKWAY_ROWS] += 70
    rng = np.random.default_rng(seed)
    pedestrians = [
        (top, speed * FPS, entry_time)
        for top, speed in _LANES
        for entry_time in rng.uniform(1.5, 5, DURATION_SECONDS).cumsum() - 12
    ]
    for frame_index in range(round(start * fps), round(end * fps)):
        time, frame = frame_index / fps, background.copy()
        for top, speed, entry_time in pedestrians:
            left = (time - entry_time) * speed + (-14 if speed > 0 else WIDTH)
            _fill_box(frame, (round(left) + 3, top, 8, 8), 215)
            _fill_box(frame, (round(left), top + 8, 14, 24), 45)
        x, y, width, height = cart_box = get_cart_box(time)
        _fill_box(frame, cart_box, 230)
        for wheel_x in (x + 6, x + width - 16):
            _fill_box(frame, (wheel_x, y + height - 10, 10, 10), 20)
        yield (frame + rng.integers(-2, 3, frame.shape, np.int8)).astype(np.uint8)


def write_video(file: IO[bytes], frames: Iterable[np.ndarray]) -> None:
    """Encode `frames`, each uint8 of shape (HEIGHT, WIDTH), to `file` as H.264 in MP4."""
    with av.open(file, "w", format="mp4") as container:
        stream = container.add_stream("h264", Fraction(FPS), {"preset": "veryfast"})
        stream.cctx.width, stream.cctx.height = WIDTH, HEIGHT
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "gray")))
        container.mux(stream.encode())


def _fill_box(frame: np.ndarray, box: tuple[int, int, int, int], gray_level: int) -> None:
    x, y, width, height = box
    frame[y : y + height, max(0, x) : max(0, x + width)] = gray_level
