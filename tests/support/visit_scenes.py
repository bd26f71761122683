"""Generated clips with known visits to regions, and the scoring of a search against them."""

from datetime import datetime, timedelta
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

import fastad
from tests.support.media import write_video
from tests.support.object_scenes import draw_figure, draw_segment
from tests.support.synthetic_scene import FPS, HEIGHT, WIDTH, render_scene

START = datetime(2026, 3, 14, 8).astimezone()
DOOR = 66, 18, 14, 26  # where some figures appear or vanish
_PILLAR_COLUMNS = slice(104, 122)
_TOLERANCE_SECONDS, _FILE_SECONDS = 0.3, 20


class Actor(NamedTuple):
    keyframes: np.ndarray  # rows of (seconds, x, ground row)
    size: tuple[float, float]
    is_vehicle: bool
    opacity: float

    def get_boxes(self):
        """Return the frame indexes in which the actor exists, and its (x, y, width, height)."""
        times, xs, rows = self.keyframes.T
        indexes = np.arange(np.ceil(times[0] * FPS), times[-1] * FPS).astype(int)
        x, row = np.interp(indexes / FPS, times, xs), np.interp(indexes / FPS, times, rows)
        width, height = self.size
        return indexes, np.column_stack([x - width / 2, row - height, *np.outer(self.size, x**0)])


class Visit(NamedTuple):
    start: float
    end: float
    is_required: bool = True  # if not, the object only grazes the region, and counts neither way


def create_actor(rng, start):
    """Return a figure or vehicle that crosses the frame or uses the door, and may stop."""
    is_vehicle = rng.random() < 0.3
    height = rng.uniform(7, 16) if is_vehicle else rng.uniform(9, 34)
    size = height * (2.2 if is_vehicle else 0.36), height
    speed = rng.uniform(30, 130) if is_vehicle else height * rng.uniform(0.7, 1.8)
    rows = rng.uniform(height + 8, HEIGHT - 2, 2)
    rows[1] = rows[0] + (rows[1] - rows[0]) * (0.15 if is_vehicle else 0.6)
    points = np.column_stack([rng.permutation([-size[0], WIDTH + size[0]]), rows])
    if not is_vehicle and height < DOOR[3] and rng.random() < 0.4:
        points[rng.integers(2)] = DOOR[0] + DOOR[2] / 2, DOOR[1] + DOOR[3]
    middle = points[0] + rng.uniform(0.3, 0.7) * (points[1] - points[0])
    middle[1] += 0 if is_vehicle else rng.uniform(-6, 6)
    path = np.array([points[0], middle, middle, points[1]])
    steps = np.hypot(*np.diff(path, axis=0).T) / speed
    steps[1] = rng.uniform(1, 15) if rng.random() < 0.25 else 1e-3
    times = start + np.cumsum([0, *steps])
    return Actor(np.column_stack([times, path]), size, is_vehicle, rng.uniform(0.45, 1))


def render_visit_scene(seed, seconds, seconds_per_actor, noise_amplitude=2):
    """Return uint8 frames, and the actors that cross them at random times."""
    rng = np.random.default_rng(seed)
    starts = rng.uniform(1, seconds - 3, round(seconds / seconds_per_actor))
    actors = [create_actor(rng, start) for start in starts]
    actors = [actor for actor in actors if actor.keyframes[-1, 0] < seconds - 1]
    frames = render_scene(seconds, seed=seed, noise_amplitude=0).astype(np.float32)
    for actor in sorted(actors, key=lambda actor: actor.keyframes[1, 2]):  # the nearest is last
        for index, (x, y, width, height) in zip(*actor.get_boxes(), strict=True):
            layer = frames[index].copy()
            if actor.is_vehicle:
                draw_segment(layer, (x, y + height / 2), (x + width, y + height / 2), height, 9)
            else:
                draw_figure(layer, x + width / 2, y + height, height)
            frames[index] += actor.opacity * (layer - frames[index])
    if seed % 2:  # a pillar hides whatever passes behind it
        frames[..., _PILLAR_COLUMNS] = 130
    frames += rng.integers(-noise_amplitude, noise_amplitude + 1, frames.shape, np.int8)
    return frames.clip(0, 255).astype(np.uint8), actors


def list_regions(seed, count):
    """Return the door, and random rectangles from a gate to a quarter of the frame."""
    rng = np.random.default_rng(seed)
    sizes = np.exp(rng.uniform(np.log(10), np.log(70), (count - 1, 2)))
    corners = rng.uniform((0, 20), (WIDTH, HEIGHT) - sizes)
    return [DOOR, *map(tuple, np.hstack([corners, sizes]).astype(int).tolist())]


def find_visit(times, boxes, region):
    """Return the visit of an object with `boxes` to the rectangle `region`, or None.

    It is required if a third of the box is in the region, or covers a third of it.
    """
    corner, size = np.array(region[:2]), np.array(region[2:])
    sides = np.minimum(boxes[:, :2] + boxes[:, 2:], corner + size) - np.maximum(
        boxes[:, :2], corner
    )
    fractions = sides.clip(0).prod(axis=1) / np.minimum(boxes[:, 2:].prod(axis=1), size.prod())
    if not len(inside_times := times[fractions > 0]):
        return None
    return Visit(inside_times[0], inside_times[-1], bool(fractions.max() >= 1 / 3))


def list_visits(actors, region):
    tracks = (actor.get_boxes() for actor in actors)
    visits = (find_visit(indexes / FPS, boxes, region) for indexes, boxes in tracks)
    return list(filter(None, visits))


def search_intervals(directory, region, start=-60, end=86400):
    """Return the (ID, start, end) of each match from `start` to `end`, in seconds after `START`."""
    start_time, end_time = (START + timedelta(seconds=float(seconds)) for seconds in (start, end))
    return [
        (match.id, offset, offset + match.end - match.start)
        for match in fastad.search(directory, region=region, start=start_time, end=end_time)
        for offset in [(match.time - START).total_seconds()]
    ]


def measure_search(directory, region, visits):
    """Compare the search of `region` in the index `directory` with its true `visits`.

    Returns:
        An array of four counts. The required visits; those with a stay of their own in the region;
        those that a search of their own time finds, although objects that move together are one
        track; and the tracks that are left over when each visit has taken at most one.
    """
    is_required = np.array([visit.is_required for visit in visits], bool)
    matches_by_visit = [
        search_intervals(directory, region, start - _TOLERANCE_SECONDS, end + _TOLERANCE_SECONDS)
        for start, end, _ in visits
    ]

    def assign_visits(key_length):
        keys = [{match[:key_length] for match in matches} for matches in matches_by_visit]
        all_keys = sorted(set().union(*keys))
        is_possible = np.array([[key in row for key in all_keys] for row in keys], bool)
        is_possible = is_possible.reshape(len(visits), len(all_keys))
        rows, columns = linear_sum_assignment(is_possible * (1 + is_required[:, None]), True)
        return rows[is_possible[rows, columns]]

    return np.array(
        [
            is_required.sum(),
            is_required[assign_visits(2)].sum(),
            is_required[list(map(bool, matches_by_visit))].sum(),
            len(search_intervals(directory, region)) - len(assign_visits(1)),
        ]
    )


def measure_scene(directory, seed, seconds, seconds_per_actor, noise_amplitude):
    """Index a scene as files of 20 s, with no model, and sum `measure_search` over 12 regions."""
    frames, actors = render_visit_scene(seed, seconds, seconds_per_actor, noise_amplitude)
    for second in range(0, seconds, _FILE_SECONDS):
        path = directory / f"ch01_{START + timedelta(seconds=second):%Y%m%d_%H%M%S}.mp4"
        write_video(path, frames[second * FPS : (second + _FILE_SECONDS) * FPS])
    fastad.index(directory, directory / "index", jobs=1)
    return sum(
        measure_search(directory / "index", region, list_visits(actors, region))
        for region in list_regions(seed, 12)
    )
