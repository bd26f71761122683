"""Presence of objects that are too slow or too small for optical flow."""

from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fastad
from tests.support.media import write_video
from tests.support.synthetic_scene import FPS, WIDTH, render_scene


@cache
def fit_model():
    return fastad.fit(render_scene(20), fps=FPS)


def render_figure(seconds, height, get_left, level=30, top=62):
    """Draw a figure from the first second on, whose left edge is `get_left(time)` pixels."""
    frames, columns = render_scene(seconds), np.arange(WIDTH)
    for index, frame in enumerate(frames[FPS:]):
        left, band = get_left(index / FPS), frame[top : top + height]
        coverage = np.minimum(columns + 1, left + 0.4 * height) - np.maximum(columns, left)
        band[:] = band + (level - band.astype(float)) * coverage.clip(0)
    return frames


@settings(max_examples=8)
@given(st.sampled_from([5, 12, 24]), st.sampled_from([-3.5, -1, 1, 3.5]), st.integers(10, 90))
def test_slow_or_small_figure_is_one_event(height, speed, top):
    frames = render_figure(20, height, lambda time: 75 + speed * time, top=top)
    (event,) = fastad.detect(frames, fit_model()).events
    x, y, width, box_height = event.box
    assert x - 2 <= 75 + speed * (event.peak - 1) + 0.2 * height <= x + width + 2
    assert y <= top + height / 2 <= y + box_height
    assert event.end > 19


@pytest.mark.parametrize("period", [1, 4])
def test_swaying_object_is_not_present(period):
    frames = render_figure(12, 6, lambda time: 75 + 2 * np.sin(2 * np.pi * time / period))
    events = fastad.detect(frames, fit_model()).events
    assert [event for event in events if event.cue == "presence"] == []


def test_normal_verdict_suppresses_only_the_path_of_a_slow_figure(tmp_path):
    path = write_video(tmp_path / "a.mp4", render_figure(20, 12, lambda time: 75 + time))
    (event,) = fastad.detect(path, fit_model()).events
    verdicts_path = tmp_path / "verdicts.csv"
    verdicts_path.write_text(f"video,start,end,verdict\na.mp4,{event.start},{event.end},normal\n")
    model = fastad.correct(fit_model(), verdicts_path).model
    assert fastad.detect(path, model).events == []
    elsewhere = render_figure(20, 12, lambda time: 75 + time, top=20)
    assert len(fastad.detect(elsewhere, model).events) == 1
