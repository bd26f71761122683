"""Recordings and models that the catalog tests share."""

import numpy as np
import pytest

import fastad
from tests.catalog.segment_files import LOSSLESS_OPTIONS, SEGMENT_BOUNDS, detect_all, write_segments
from tests.support.media import (
    write_video,
)


@pytest.fixture(scope="package")
def frames(full_scene_frames):
    return full_scene_frames[400:, ::2, ::2]


@pytest.fixture(scope="package")
def empty_frames(full_scene_frames):
    noise = np.random.default_rng(0).integers(0, 4, (60, 120, 160), np.uint8)
    return full_scene_frames[0, ::2, ::2] + noise


@pytest.fixture(scope="package")
def small_model(normal_frames):
    return fastad.fit(normal_frames[:, ::2, ::2], fps=10)


@pytest.fixture(scope="package")
def uncut_path(tmp_path_factory, frames):
    return write_video(
        tmp_path_factory.mktemp("uncut") / "uncut.mp4", frames, options=LOSSLESS_OPTIONS
    )


@pytest.fixture(scope="package")
def segments(tmp_path_factory, frames):
    """Five read-only files. The anomaly crosses a boundary, and the last file has two frames."""
    return write_segments(tmp_path_factory.mktemp("segments"), frames, SEGMENT_BOUNDS)


@pytest.fixture(scope="package")
def joined_results(segments, small_model):
    return detect_all(segments, small_model)
