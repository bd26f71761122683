"""A gray scene that colored figures cross, and checks of their thumbnails."""

import io
from functools import cache
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image

import fastad
from fastad.store.database import open_index
from fastad.store.thumbnails import read_thumbnail
from tests.support.media import write_video
from tests.support.synthetic_scene import FPS, PedestrianCrossing, render_scene

SCENE_SECONDS = 20
CROSSINGS = PedestrianCrossing(4, 30, 4.0), PedestrianCrossing(12, 80, -4.0)
RED, BLUE = PedestrianCrossing(3, 50, 3.0), PedestrianCrossing(12, 50, 3.0)


def render_colors(seconds, crossings):
    """Return RGB frames, whose figures are red in the first half and blue in the second."""
    gray_frames = render_scene(seconds, crossings)
    frames, half = np.repeat(gray_frames[..., None], 3, axis=3), len(gray_frames) // 2
    frames[gray_frames < 40] = 0, 0, 170
    frames[:half][gray_frames[:half] < 40] = 90, 0, 0
    return frames


@cache
def fit_path_model():
    """Return a model under which `RED` and `BLUE` are normal."""
    crossings = [PedestrianCrossing(start, 50, 3.0) for start in range(1, 55, 7)]
    with TemporaryDirectory() as directory:
        return fastad.fit(write_video(f"{directory}/a.mp4", render_colors(60, crossings), FPS))


@cache
def render_color_scene():
    """Return RGB frames of `CROSSINGS`, whose figures are 8 by 16 pixels of red. Do not modify."""
    gray_frames = render_scene(SCENE_SECONDS, CROSSINGS)
    frames = np.repeat(gray_frames[..., None], 3, axis=3)
    frames[gray_frames < 40] = 120, 0, 0
    return frames


def find_red_pixels(image_bytes):
    """Return a mask of the red pixels of an encoded image."""
    pixels = np.asarray(Image.open(io.BytesIO(image_bytes)).convert("RGB")).astype(int)
    return pixels[..., 0] - pixels[..., 1] > 60


def assert_thumbnails_show_figures(directory, event_count=2):
    """Assert that each figure has a track, and that each thumbnail has one upright."""
    with open_index(directory) as connection:
        track_ids, event_ids = (
            [row[0] for row in connection.execute(f"SELECT public_id FROM {table_name}")]
            for table_name in ("tracks", "events")
        )
        images = [read_thumbnail(connection, item_id) for item_id in track_ids + event_ids]
    assert len(track_ids) == len(CROSSINGS)
    assert len(event_ids) == event_count
    for is_red in map(find_red_pixels, images):
        rows, columns = np.nonzero(is_red)
        assert abs(np.ptp(columns) + 1 - 8) <= 3
        assert abs(np.ptp(rows) + 1 - 16) <= 3
