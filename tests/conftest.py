"""Fixtures shared by all tests: synthetic frames, fitted models and sample videos."""

import time

import numpy as np
import pytest
from hypothesis import settings

import fastad
import fastad_ext
from fastad import demo
from tests.ext.runners import use_isa
from tests.support.media import VIDEO_FORMATS, write_video

settings.register_profile("quick", max_examples=30, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def isolate_state_directory(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path_factory.mktemp("config")))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "cache"))


@pytest.fixture
def berlin_time(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "Europe/Berlin")
        time.tzset()
        yield
    time.tzset()


@pytest.fixture(params=fastad_ext.list_supported_isas())
def each_isa(request):
    """Run the test once with each SIMD instruction set that this CPU supports."""
    with use_isa(request.param):
        yield


@pytest.fixture(scope="session")
def normal_frames():
    """60 s of the demo scene without the cart, at 10 fps: uint8, shape (600, 240, 320)."""
    return np.array(list(demo.generate_frames(60, seed=1)))


@pytest.fixture(scope="session")
def full_scene_frames():
    """70 s of the demo scene, with the cart in frames 610 to 650."""
    return np.array(list(demo.generate_frames(70)))


@pytest.fixture(scope="session")
def incident_frames(full_scene_frames):
    """12 s of the demo scene, with the cart from 5 to 9 s."""
    return full_scene_frames[560:680]


@pytest.fixture(scope="session")
def model(normal_frames):
    return fastad.fit(normal_frames, fps=10)


@pytest.fixture(scope="session")
def paper_model(normal_frames):
    return fastad.fit(normal_frames, fps=10, method="paper")


@pytest.fixture(scope="session")
def sample_directory(tmp_path_factory, model, normal_frames, incident_frames):
    """A shared directory with normal.mp4, incident.mp4 and scene.model. Do not modify it."""
    directory = tmp_path_factory.mktemp("files")
    write_video(directory / "normal.mp4", normal_frames[:200])
    write_video(directory / "incident.mp4", incident_frames)
    model.save(directory / "scene.model")
    return directory


@pytest.fixture(scope="session")
def get_video_path(tmp_path_factory, full_scene_frames):
    """Return a function that encodes a VIDEO_FORMATS entry on first use and returns its path.

    Each video is 60 s of 160x120 at 20 fps, with the cart from 51 to 55 s.
    """
    directory = tmp_path_factory.mktemp("kinds")

    def get_path(name):
        if not (directory / name).exists():
            codec, options = VIDEO_FORMATS[name]
            # Live Matroska has neither a duration nor an index.
            muxer_options = {"live": "1"} if name == "live.mkv" else {}
            frames = full_scene_frames[100:, ::2, ::2].repeat(2, axis=0)
            write_video(directory / name, frames, 20, codec, options=options, muxer=muxer_options)
        return directory / name

    return get_path
