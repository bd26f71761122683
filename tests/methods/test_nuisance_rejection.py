"""Nuisances that the model has never seen, on generated scenes."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

import fastad
from tests.support.synthetic_scene import (
    HEIGHT,
    WIDTH,
    PedestrianCrossing,
    add_cloud_shadows,
    add_rain,
    assert_events_match,
    render_scene,
)

Y, X = np.ogrid[:HEIGHT, :WIDTH]


def blend_frame(frame, opacity, level=255):
    frame[:] = frame + (level - frame.astype(float)) * opacity


def add_headlights(frames, radius=14, speed=8):
    for index, frame in enumerate(frames[10:]):
        distance = np.hypot(X - (speed * index % 280 - 60), Y - 85)
        frame[:] = (frame + 150 * np.exp(-((distance / radius) ** 2) / 2)).clip(0, 255)
    return frames


def add_web(frames, amplitude=6, period=14):
    for index, frame in enumerate(frames[10:]):
        sway = amplitude * np.sin(np.pi * Y / HEIGHT) * np.sin(2 * np.pi * index / period)
        blend_frame(frame, 0.9 * np.exp(-(((X - 50 - Y / 2 - sway) / 1.5) ** 2) / 2))
    return frames


def add_insect(frames):
    positions = np.random.default_rng(0).normal((80, 80), 12, (len(frames), 2))
    for frame, (x, y) in zip(frames[10:], positions, strict=False):
        blend_frame(frame, 0.8 * np.exp(-((np.hypot(X - x, Y - y) / 9) ** 2) / 2))
    return frames


NUISANCES = {
    "headlights": add_headlights,
    "web": add_web,
    "insect": add_insect,
    "clouds": lambda frames: add_cloud_shadows(frames, 1, 10),
    "rain": lambda frames: add_rain(frames, 1, 10),
}


def list_pedestrians(seconds):
    return [PedestrianCrossing(start, top_row=10) for start in np.arange(0, seconds, 6.5)]


@cache
def fit_model(is_busy):
    return fastad.fit(render_scene(40, list_pedestrians(40) * is_busy), fps=10)


@pytest.mark.parametrize("name", NUISANCES)
@pytest.mark.parametrize("is_busy", [False, True], ids=["quiet", "busy"])
def test_nuisance_raises_no_event_and_hides_no_intruder(name, is_busy):
    pedestrians, intruder = list_pedestrians(10) * is_busy, PedestrianCrossing(3, top_row=75)
    frames = NUISANCES[name](render_scene(10, pedestrians))
    assert fastad.detect(frames, fit_model(is_busy)).events == []
    frames = NUISANCES[name](render_scene(10, [*pedestrians, intruder]))
    assert_events_match(fastad.detect(frames, fit_model(is_busy)).events, [intruder])


@settings(max_examples=8)
@given(st.integers(9, 25), st.integers(2, 14), st.integers(2, 10), st.integers(6, 50))
def test_any_headlight_and_web_is_ignored(radius, speed, amplitude, period):
    for frames in (
        add_headlights(render_scene(6), radius, speed),
        add_web(render_scene(6), amplitude, period),
    ):
        assert fastad.detect(frames, fit_model(False)).events == []


@pytest.mark.parametrize(
    ("size", "level", "speed", "blur"),
    [((14, 4), 255, 1.5, 0), ((30, 10), 30, 3, 2), ((110, 40), 30, 9, 3), ((24, 8), 20, 12, 0)],
    ids=["small and bright", "blurred", "near and blurred", "fast"],
)
def test_object_that_resembles_a_nuisance_is_detected(size, level, speed, blur):
    frames = render_scene(6)
    for index, frame in enumerate(frames[10:]):
        mask = (np.abs(Y - 60.5) < size[0] / 2) & (np.abs(X - speed * index + 0.5) < size[1] / 2)
        blend_frame(frame, ndimage.gaussian_filter(mask.astype(float), blur), level)
    assert len(fastad.detect(frames, fit_model(False)).events) == 1


def test_stored_setting_enables_rejection(tmp_path):
    model, frames = fit_model(False), add_headlights(render_scene(6))
    old_view = replace(model.method.views[0], rejects_nuisances=False)
    replace(model, method=replace(model.method, views=(old_view,))).save(tmp_path / "old.model")
    model.save(tmp_path / "new.model")
    assert fastad.detect(frames, fastad.load(tmp_path / "old.model")).events
    assert not fastad.detect(frames, fastad.load(tmp_path / "new.model")).events
