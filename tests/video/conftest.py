"""Fixtures shared by the tests of fastad.video."""

import pytest


@pytest.fixture(scope="module")
def frames(full_scene_frames):
    """20 s of 80x60 frames at 10 fps."""
    return full_scene_frames[480:680, ::4, ::4]
