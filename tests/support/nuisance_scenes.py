"""Generated cameras with recurring nuisances, and with anomalies that occur among them.

Each `draw_*` function adds one random occurrence to `frames`, from 1 s on, and returns them.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from tests.support.object_scenes import (
    FAR_ROW,
    NEAR_ROW,
    animate_figure,
    draw_pedestrian,
    draw_segment,
    draw_vehicle,
    iterate_keyframes,
    render_street,
)
from tests.support.synthetic_scene import FPS, WIDTH, render_scene

CAT_ROW, ROAD_ROW, FLAG_POSITION = 104, 24, (28, 48)


class NuisanceScene(NamedTuple):
    render: Callable[[int], np.ndarray]  # the normal view, for a number of seconds
    nuisances: dict[str, Callable]
    anomalies: dict[str, Callable]


def vary(rng, value, fraction=0.15):
    return value * rng.uniform(1 - fraction, 1 + fraction)


def draw_cat(frames, rng, ground_row=CAT_ROW):
    """Draw a small, low animal that crosses rightward at an uneven pace."""
    times = 1 + np.cumsum([0, *rng.uniform(0.9, 1.8, 4)])
    rows = ground_row + rng.uniform(-5, 5, 5)
    keyframes = list(zip(times, np.linspace(-8, WIDTH + 8, 5), rows, strict=True))
    for frame, (x, y) in iterate_keyframes(frames, keyframes):
        draw_segment(frame, (x - 7, y - 4), (x + 7, y - 4), 8, seed=3)
    return frames


def draw_flag(frames, rng, seconds=None):
    """Draw a flag that flutters about its pole."""
    (x, y), phase, length = FLAG_POSITION, rng.uniform(0, 6), vary(rng, 20)
    for index, frame in enumerate(frames[FPS : round((seconds or rng.uniform(3, 10)) * FPS)]):
        angle = 0.7 * np.sin(phase + index / 1.5) + rng.normal(0, 0.15)
        draw_segment(frame, (x, y), (x + length * np.cos(angle), y + length * np.sin(angle)), 9)
    return frames


def draw_car(frames, rng, ground_row=ROAD_ROW, size=(30, 13), speed=55):
    size = np.multiply(size, vary(rng, 1))
    return draw_vehicle(frames, 1, ground_row + rng.uniform(-2, 2), size, vary(rng, speed, 0.25))


def draw_person(frames, rng, ground_row, height=36, speed=30):
    return draw_pedestrian(frames, 1, ground_row, vary(rng, height), vary(rng, speed))


def draw_visitor(frames, rng):
    """Draw a figure that enters on the cat's path, and walks up to a door."""
    height, x = vary(rng, 36), vary(rng, 110)
    keyframes = [(1, -8, CAT_ROW), (4, x - 20, CAT_ROW), (6, x, 74), (9, x, 72)]
    return animate_figure(frames, [(*keyframe, height) for keyframe in keyframes])


def draw_person_by_flag(frames, rng):
    """Draw a figure that passes the flag after it has begun to flutter."""
    draw_flag(frames, rng, seconds=11)
    return draw_pedestrian(frames, 4, FLAG_POSITION[1] + 20, vary(rng, 34), vary(rng, 30))


def draw_stopping_car(frames, rng, x, ground_row, size=(30, 13)):
    """Draw a car that brakes, and stays at `x` until the end."""
    x, y = x + rng.uniform(-4, 4), ground_row - size[1] / 2 + rng.uniform(-2, 2)
    keyframes = [(1, -20), (1 + x / vary(rng, 40), x), (len(frames) / FPS, x)]
    for frame, (center,) in iterate_keyframes(frames, keyframes):
        draw_segment(frame, (center - size[0] / 2, y), (center + size[0] / 2, y), size[1], seed=9)
    return frames


NUISANCE_SCENES = {
    "yard": NuisanceScene(
        render_scene,
        {
            "cat": draw_cat,
            "flag": draw_flag,
            "road": draw_car,
            "parking": partial(draw_stopping_car, x=120, ground_row=48),
        },
        {
            "visitor": draw_visitor,
            "person on the cat's path": partial(draw_person, ground_row=CAT_ROW),
            "person on the road": partial(draw_person, ground_row=ROAD_ROW + 2, height=20),
            "person by the flag": draw_person_by_flag,
            "cat elsewhere": partial(draw_cat, ground_row=76),
            "wrong way": partial(draw_car, speed=-55),
            "parking on the road": partial(draw_stopping_car, x=80, ground_row=ROAD_ROW),
        },
    ),
    "street": NuisanceScene(
        render_street,
        {
            "cyclist": partial(draw_car, ground_row=50, size=(12, 14), speed=35),
            "bus": partial(draw_car, ground_row=FAR_ROW, size=(44, 20), speed=24),
        },
        {
            "speeding cyclist": partial(draw_car, ground_row=50, size=(12, 14), speed=105),
            "car on the cycle path": partial(draw_car, ground_row=50, size=(34, 16), speed=35),
            "speeding": partial(draw_car, ground_row=FAR_ROW, size=(16, 8), speed=70),
            "wrong way": partial(draw_car, ground_row=NEAR_ROW, size=(40, 18), speed=-48),
            "person on the road": partial(draw_person, ground_row=FAR_ROW, height=22, speed=15),
        },
    ),
}
