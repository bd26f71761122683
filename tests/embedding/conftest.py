"""A recording of red, green and blue objects in three files, and its index."""

import shutil

import numpy as np
import pytest

import fastad
from tests.support.media import write_video
from tests.support.recognition import install_plugin
from tests.support.synthetic_scene import FPS, PedestrianCrossing, render_scene

# The green object enters half a second before the second file.
CROSSINGS = {
    (110, 0, 0): PedestrianCrossing(2, 20, 3.0),
    (0, 110, 0): PedestrianCrossing(9.3, 50, 3.0),
    (0, 0, 170): PedestrianCrossing(21, 80, 3.0),
}
LABELS = ["person", "animal", "car"]
NAMES = [f"ch01_20260314_0800{seconds:02}.mp4" for seconds in (0, 10, 20)]
ENCODER_OPTIONS = {"qp": "10", "g": "10", "preset": "ultrafast"}


def render_crossings(seconds, crossings_by_color):
    gray_frames = render_scene(seconds, crossings_by_color.values())
    frames = np.repeat(gray_frames[..., None], 3, axis=3)
    for color, crossing in crossings_by_color.items():
        rows = slice(crossing.top_row, crossing.top_row + 22)
        frames[:, rows][gray_frames[:, rows] < 40] = color
    return frames


def list_labels(directory="index"):
    return [match.label for match in fastad.search(directory)]


@pytest.fixture(scope="package")
def frames():
    return render_crossings(30, CROSSINGS)


@pytest.fixture(scope="package")
def path_model():
    crossings = [PedestrianCrossing(1 + 3 * i, 20 + 30 * (i % 3), 3.0) for i in range(9)]
    return fastad.fit(render_scene(32, crossings), fps=FPS, jobs=1)


@pytest.fixture(scope="package")
def original_directory(tmp_path_factory, frames, path_model):
    """The directory in which the tests run, and a copy from which each restores it."""
    directory = tmp_path_factory.mktemp("embedding")
    (directory / "work" / "yard").mkdir(parents=True)
    for name, part in zip(NAMES, np.split(frames, len(NAMES)), strict=True):
        write_video(directory / "work" / "yard" / name, part, FPS, options=ENCODER_OPTIONS)
    path_model.save(directory / "work" / "path.model")
    fastad.index(directory / "work" / "yard", directory / "work" / "index", path_model, jobs=1)
    return shutil.copytree(directory / "work", directory / "original")


@pytest.fixture
def plugin(original_directory, monkeypatch):
    """The color plugin, in a working directory with yard/, index/ and path.model."""
    directory = original_directory.with_name("work")
    shutil.rmtree(directory)
    monkeypatch.chdir(shutil.copytree(original_directory, directory))
    return install_plugin(monkeypatch)
