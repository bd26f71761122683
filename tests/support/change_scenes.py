"""Scenes in which one spot changes or only seems to, and their indexing as a camera's files."""

from collections.abc import Callable
from datetime import datetime, timedelta
from functools import cache
from typing import NamedTuple

import numpy as np

import fastad
from fastad.preprocessing.pyramid import TiledPyramidBuilder
from fastad.scoring.frame_scorer import FrameScorer
from fastad.sources.array import wrap_luma_array
from tests.support.media import write_video
from tests.support.stationary_scenes import (
    GROUND_ROW,
    draw_box,
    draw_path,
    draw_visit,
    get_grid,
    get_times,
    scale_brightness,
)
from tests.support.synthetic_scene import FPS, WIDTH, add_cloud_shadows, render_scene

START_TIME = datetime(2026, 3, 14, 8)
SECONDS = 70
BAG, CAR, DOOR = (70, GROUND_ROW - 10, 10, 10), (62, GROUND_ROW - 16, 34, 16), (68, 50, 14, 30)
LOOSE_REGION = 45, 40, 70, 55


class ChangeScene(NamedTuple):
    """`draw` edits the frames of an empty scene, after which `box` changes at each of `times`."""

    draw: Callable[[np.ndarray], np.ndarray]
    box: tuple[int, int, int, int] = BAG
    times: tuple[float, ...] = ()
    has_track: bool = True


def draw_left_and_taken(frames):
    return draw_visit(draw_visit(draw_box(frames, BAG, 21, 46), 71, 20), 71, 45)


def draw_taken(frames):
    return draw_visit(draw_box(frames, BAG, 0, 31), 71, 30)


def draw_swapped(frames):
    return draw_visit(draw_box(draw_box(frames, BAG, 0, 31), BAG, 31, level=250), 71, 30)


def draw_moved(frames):
    draw_box(draw_box(frames, BAG, 0, 31), (BAG[0] + 6, *BAG[1:]), 31)
    return draw_visit(frames, 73, 30)


def draw_parking(frames):
    waypoints = [(17, -40), (20, CAR[0]), (45, CAR[0]), (49, WIDTH)]
    return draw_path(frames, waypoints, size=CAR[2:])


def draw_door(frames):
    x, y, width, height = DOOR
    for column in range(width):
        draw_box(frames, (x + column, y, 1, height), 30 + column / 10, level=20)
    return draw_visit(frames, x - 6, 29.5)


def draw_hidden_removal(frames):
    draw_box(frames, BAG, 0, 32)
    return draw_path(frames, [(24, -70), (40, WIDTH)], size=(70, 40), level=60)


def draw_busy_path(frames):
    for time in range(4, SECONDS, 6):
        draw_visit(frames, 71, time, pause_seconds=0.1)
    return frames


def draw_left_among_passers(frames):
    draw_box(frames, BAG, 31)
    for time in (15, 21, 36, 41, 47):
        draw_visit(frames, 71, time, pause_seconds=0.1)
    return draw_visit(frames, 71, 30)


def draw_sunlit_patch(frames):
    rows, columns = get_grid()
    patch = 1 / (1 + np.exp((np.hypot(columns - 75, rows - 75) - 20) / 4))
    return scale_brightness(frames, 1 + 0.5 * patch * (get_times(frames) > 30))


def draw_creeping_shadow(frames):
    _, columns = get_grid()
    return scale_brightness(frames, 1 - 0.45 * (columns - 55 - get_times(frames) / 2).clip(0, 1))


def draw_clock(frames):
    for time in range(0, SECONDS, 15):
        draw_box(frames, (6 + time // 15 % 2 * 8, 4, 8, 8), time, time + 15, level=255)
    return frames


CHANGE_SCENES = {
    "left and taken": ChangeScene(draw_left_and_taken, BAG, (21, 46)),
    "present, then taken": ChangeScene(draw_taken, BAG, (31,)),
    "swapped": ChangeScene(draw_swapped, BAG, (31,)),
    "moved": ChangeScene(draw_moved, BAG, (31,)),
    "parks and leaves": ChangeScene(draw_parking, CAR, (20, 45)),
    "door opens": ChangeScene(draw_door, DOOR, (31,)),
    "taken behind a truck": ChangeScene(draw_hidden_removal, BAG, (32,)),
    "left among passers-by": ChangeScene(draw_left_among_passers, BAG, (31,)),
    "appears by itself": ChangeScene(lambda frames: draw_box(frames, BAG, 30), BAG, (30,), False),
    "passers-by": ChangeScene(draw_busy_path),
    "someone stands": ChangeScene(lambda frames: draw_visit(frames, 71, 30, pause_seconds=7)),
    "sunlit patch": ChangeScene(draw_sunlit_patch),
    "clouds": ChangeScene(lambda frames: add_cloud_shadows(frames, 15, 50)),
    "creeping shadow": ChangeScene(draw_creeping_shadow),
    "exposure": ChangeScene(
        lambda frames: scale_brightness(draw_box(frames, BAG), 1 - 0.6 * (get_times(frames) > 30))
    ),
    "clock elsewhere": ChangeScene(draw_clock),
}


@cache
def fit_change_model(seed=0):
    return fastad.fit(draw_busy_path(render_scene(30, seed=seed)), fps=FPS, jobs=1)


def scan_raw_frames(frames, model):
    """Return the rows of `frames` with the observations that the object scorer would receive."""
    scorer, build_pyramid = FrameScorer(model, 256), TiledPyramidBuilder(model.roi)
    for index, frame in enumerate(frames):
        scorer.push(index * model.interval, build_pyramid(wrap_luma_array(frame)))
    scorer.flush()
    scorer.score_pending()
    return scorer.pop_frames()[0]


def write_camera_file(directory, frames, offset_seconds, fps=FPS):
    """Write `frames` as the file of camera `yard` that starts `offset_seconds` after 08:00."""
    directory.mkdir(parents=True, exist_ok=True)
    time = START_TIME + timedelta(seconds=offset_seconds)
    path = directory / f"yard_{time:%Y%m%d_%H%M%S}.mp4"
    return write_video(path, frames, fps, options={"preset": "ultrafast", "crf": "20"})


def index_frames(directory, frames, model=None, file_seconds=3600, fps=FPS):
    """Index `frames` as files of `file_seconds` under `directory`, and return the index."""
    for start in range(0, len(frames), file_seconds * fps):
        part = frames[start : start + file_seconds * fps]
        write_camera_file(directory / "footage", part, start / fps, fps)
    fastad.index(directory / "footage", directory / "index", model, jobs=1)
    return directory / "index"


def get_interval(match):
    """Return the seconds from `START_TIME` to the `before` and the `after` of `match`."""
    return tuple(
        moment.time.timestamp() - START_TIME.timestamp() for moment in (match.before, match.after)
    )
