"""A camera whose incidents are red, whose false alarms are blue and fast, and its verdicts."""

from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import fastad
from tests.support.media import write_video
from tests.support.synthetic_scene import FPS, PedestrianCrossing, render_scene

COLORS = {"red": (90, 0, 0), "green": (0, 70, 0), "blue": (0, 0, 170), "gray": (20, 20, 20)}
ENCODER_OPTIONS = {"preset": "ultrafast", "crf": "20", "g": "10"}
FAST_SPEED = 7.0
ORDINARY = [PedestrianCrossing(start) for start in (2, 11, 22)]
FALSE_ALARMS = [PedestrianCrossing(start, speed=FAST_SPEED) for start in (36, 44, 52)]
INCIDENTS = [PedestrianCrossing(start) for start in (61, 68, 77)]
FILE_SECONDS = 40  # the last incident crosses into the third file


def render_figures(seconds, **crossings_by_color):
    """Return RGB frames with figures of each of `COLORS`, which must not overlap in time."""
    gray_frames = render_scene(seconds, [c for group in crossings_by_color.values() for c in group])
    frames = np.repeat(gray_frames[..., None], 3, axis=3)
    for color, crossings in crossings_by_color.items():
        for crossing in crossings:
            span = slice(round(crossing.start * FPS), round(crossing.end * FPS) + 2)
            frames[span][gray_frames[span] < 40] = COLORS[color]
    return frames


@cache
def fit_walking_model():
    """Return a model under which only the fast figures are events."""
    gray, red = ([PedestrianCrossing(start) for start in range(first, 55, 14)] for first in (1, 8))
    with TemporaryDirectory() as directory:
        frames = render_figures(60, gray=gray, red=red)
        return fastad.fit(
            write_video(Path(directory, "a.mp4"), frames, FPS, options=ENCODER_OPTIONS), jobs=1
        )


def write_site(directory):
    """Write and index the camera's files under `directory`, and return their paths."""
    frames = render_figures(86, gray=ORDINARY, blue=FALSE_ALARMS, red=INCIDENTS)
    (directory / "yard").mkdir()
    paths = [
        write_video(
            directory / "yard" / f"yard_20260314_08{start // 60:02}{start % 60:02}.mp4",
            frames[start * FPS :][: FILE_SECONDS * FPS],
            FPS,
            options=ENCODER_OPTIONS,
        )
        for start in range(0, 86, FILE_SECONDS)
    ]
    fastad.index(directory / "yard", directory / "yard.index", fit_walking_model(), jobs=1)
    return paths


def write_verdicts(path, video_paths, incidents=INCIDENTS, normal=FALSE_ALARMS, region=""):
    """Write a verdict on each crossing, in the one of `video_paths` in which it starts."""
    lines = ["video,start,end,verdict,region"]
    for label, crossings in ("incident", incidents), ("normal", normal):
        for crossing in crossings:
            index, start = divmod(crossing.start, FILE_SECONDS)
            end = min(start + crossing.end - crossing.start, FILE_SECONDS + 0.9)
            lines.append(f"{video_paths[int(index)]},{start},{end},{label},{region}")
    path.write_text("\n".join(lines))
    return path
