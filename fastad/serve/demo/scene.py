"""The scene of `fastad.demo`, endless and in color, with a cyclist as a second anomaly."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

FPS, FRAME_SIZE = 10, (640, 360)
NORMAL_PERIOD_SECONDS, ANOMALY_PERIOD_SECONDS = 40, 30

_SUPERSAMPLING, _POSE_COUNT = 3, 8
_DARK_COLOR, _SKIN_COLOR = "#23272f", "#c98f6b"
_SHIRT_COLORS = ("#1f4e8c", "#8c2f39", "#2d5f57", "#5b3a82", "#8a4b16", "#37414f")


class _Actor(NamedTuple):
    poses: list[Image.Image]  # one cycle of motion, which takes a second
    bottom: int
    speed: float  # in pixels per second, positive to the right
    entry_time: float
    period: float


class Scene:
    """Renders people on a walkway, and if `has_anomalies`, a cart on the lawn and a cyclist."""

    def __init__(self, has_anomalies: bool = True) -> None:
        self._background = _draw_background()
        self._actors = []
        rng = np.random.default_rng(0)
        for bottom, speed in ((262, 52), (318, -56)):
            for index, color in enumerate(rng.permutation(_SHIRT_COLORS)):
                entry_time = (index + rng.uniform(0, 0.5)) * NORMAL_PERIOD_SECONDS / 6
                poses = _draw_poses(partial(_draw_pedestrian, str(color)), (34, 58), speed)
                self._actors.append(_Actor(poses, bottom, speed, entry_time, NORMAL_PERIOD_SECONDS))
        if has_anomalies:
            self._actors += [
                _Actor(
                    _draw_poses(_draw_cart, (104, 68), 1), 172, 170, 1.5, ANOMALY_PERIOD_SECONDS
                ),
                _Actor(
                    _draw_poses(_draw_cyclist, (76, 72), -1), 322, -200, 14, ANOMALY_PERIOD_SECONDS
                ),
            ]

    def render_frame(self, time: float) -> Image.Image:
        """Return the RGB frame at `time` seconds."""
        frame = self._background.copy()
        for poses, bottom, speed, entry_time, period in self._actors:
            elapsed_seconds = (time - entry_time) % period
            pose = poses[int(elapsed_seconds * _POSE_COUNT) % _POSE_COUNT]
            left = elapsed_seconds * speed + (-pose.width if speed > 0 else frame.width)
            frame.paste(pose, (round(left), bottom - pose.height), pose)
        return frame


class _Canvas:
    """An RGBA image of `size` that is drawn at a higher resolution, for antialiasing."""

    def __init__(self, size: tuple[int, int]) -> None:
        self._image = Image.new("RGBA", (size[0] * _SUPERSAMPLING, size[1] * _SUPERSAMPLING))
        self._draw = ImageDraw.Draw(self._image)

    def draw_box(self, color: str, *corners: float, radius: float = 0) -> None:
        self._draw.rounded_rectangle(_scale(corners), radius * _SUPERSAMPLING, color)

    def draw_circle(self, color: str, x: float, y: float, radius: float, width: int = 0) -> None:
        bounds = _scale((x - radius, y - radius, x + radius, y + radius))
        self._draw.ellipse(bounds, None if width else color, color, width * _SUPERSAMPLING)

    def draw_line(self, color: str, width: int, *points: float) -> None:
        self._draw.line(_scale(points), color, width * _SUPERSAMPLING, "curve")

    def to_image(self) -> Image.Image:
        return self._image.reduce(_SUPERSAMPLING)


def _scale(values: tuple[float, ...]) -> list[float]:
    return [value * _SUPERSAMPLING for value in values]


def _draw_poses(
    draw_fn: Callable[[_Canvas, float], None], size: tuple[int, int], direction: float
) -> list[Image.Image]:
    """Return a cycle of poses. `draw_fn` draws one that faces right, at a phase in radians."""
    poses = []
    for index in range(_POSE_COUNT):
        draw_fn(canvas := _Canvas(size), math.tau * index / _POSE_COUNT)
        pose = canvas.to_image()
        poses.append(pose if direction > 0 else pose.transpose(Image.Transpose.FLIP_LEFT_RIGHT))
    return poses


def _draw_pedestrian(shirt_color: str, canvas: _Canvas, phase: float) -> None:
    swing = 9 * math.sin(phase)
    for offset in (swing, -swing):
        canvas.draw_line(_DARK_COLOR, 6, 17, 32, 18 + offset / 2, 45, 17 + offset, 57)
    canvas.draw_box(shirt_color, 10, 12, 24, 36, radius=5)
    canvas.draw_line(shirt_color, 4, 17, 16, 17 - swing, 33)
    canvas.draw_circle(_DARK_COLOR, 17, 6, 6)
    canvas.draw_circle(_SKIN_COLOR, 19, 8, 4)


def _draw_cart(canvas: _Canvas, phase: float) -> None:
    canvas.draw_line("#dfe3e8", 3, 16, 40, 18, 4)
    canvas.draw_line("#dfe3e8", 3, 82, 40, 74, 4)
    canvas.draw_box("#f4f5f7", 10, 1, 82, 8, radius=3)
    canvas.draw_box("#c2410c", 38, 22, 53, 42, radius=5)
    canvas.draw_circle(_SKIN_COLOR, 46, 17, 6)
    canvas.draw_box("#f4f5f7", 2, 35, 102, 58, radius=8)
    canvas.draw_box("#1d6fb8", 2, 44, 102, 48)
    for x in (22, 82):
        canvas.draw_circle(_DARK_COLOR, x, 57, 10)
        canvas.draw_circle("#aab0b8", x + math.cos(phase), 57 + math.sin(phase), 4)


def _draw_cyclist(canvas: _Canvas, phase: float) -> None:
    for wheel_x in (15, 61):
        canvas.draw_circle(_DARK_COLOR, wheel_x, 57, 14, width=3)
    canvas.draw_line("#b91c1c", 4, 15, 57, 29, 38, 54, 38, 36, 57, 15, 57)
    canvas.draw_line("#b91c1c", 4, 61, 57, 53, 30)
    for sign in (1, -1):
        x, y = sign * 6 * math.cos(phase), sign * 6 * math.sin(phase)
        canvas.draw_line(_DARK_COLOR, 6, 28, 33, 41, 42 + y / 2, 36 + x, 57 + y)
    canvas.draw_line("#b91c1c", 14, 28, 35, 41, 15)
    canvas.draw_line("#b91c1c", 4, 41, 18, 54, 31)
    canvas.draw_circle(_DARK_COLOR, 46, 8, 7)
    canvas.draw_circle(_SKIN_COLOR, 48, 11, 4)


def _draw_background() -> Image.Image:
    (width, height), rng = FRAME_SIZE, np.random.default_rng(0)
    canvas = _Canvas(FRAME_SIZE)
    for top in range(0, height, 22):  # mown stripes
        canvas.draw_box("#4f8a45" if top % 44 else "#56934b", 0, top, width, top + 22)
    canvas.draw_box("#9b968a", 0, 198, width, 336)
    canvas.draw_box("#d3cdbf", 0, 202, width, 332)
    for top in (235, 267, 300):
        canvas.draw_line("#c4bdae", 1, 0, top, width, top)
    for x in range(-40, width + 80, 48):
        canvas.draw_line("#c4bdae", 1, x, 202, x + (x - width / 2) / 6, 332)
    canvas.draw_box("#2c5733", 0, 0, width, 34)
    for x in range(0, width + 14, 14):  # a hedge
        canvas.draw_circle("#2c5733", x, 32 + rng.uniform(-2, 2), 11)
    for x in (70, 215, 470, 590):  # trees
        canvas.draw_box("#43773b", x - 26, 84, x + 34, 96, radius=6)
        canvas.draw_box("#54402e", x - 4, 50, x + 4, 91)
        for color, spread in (("#1f4a2b", 24), ("#35703c", 18), ("#4a8a48", 11)):
            for dx, dy in rng.uniform(-spread, spread, (12, 2)):
                canvas.draw_circle(color, x + dx, 12 + spread + dy * 0.7, 4 + spread / 2)
    for x in (318, 362):  # a bench
        canvas.draw_box(_DARK_COLOR, x, 62, x + 3, 88)
    for top in (62, 68, 76):
        canvas.draw_box("#a9743f", 312, top, 371, top + 4, radius=1)
    image = canvas.to_image().convert("RGB").filter(ImageFilter.GaussianBlur(0.4))
    grain = rng.normal(0, 3, (height // 2, width // 2, 1)).repeat(2, axis=0).repeat(2, axis=1)
    pixels = np.asarray(image) + grain
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))
