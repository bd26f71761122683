"""Sampling of training frames, and estimation of their frame interval."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastad
from fastad.core.context import ExecutionContext
from fastad.methods import get_method_class
from fastad.sources.array import ArraySource
from fastad.sources.base import ReadOptions
from fastad.sources.discovery import find_sources
from fastad.training.sampler import TrainingSample
from fastad.video.frames import FrameRate
from tests.support.injection import inject_object
from tests.support.media import write_video


def create_sample(sources, frame_budget, fps):
    requirements = get_method_class("cues").sampling_requirements
    read_options = ReadOptions(FrameRate.from_fps(fps))
    return TrainingSample(
        sources,
        frame_budget,
        requirements,
        read_options,
        ExecutionContext(fail_fast=True),
    )


@given(st.lists(st.integers(200, 2500), min_size=1, max_size=4))
def test_sample_is_bounded_and_covers_all_sources(lengths):
    total_frame_count = sum(lengths)
    ramp = (np.arange(total_frame_count) * 250 // total_frame_count).astype(np.uint8)[:, None, None]
    sources = [ArraySource(part) for part in np.split(ramp, np.cumsum(lengths)[:-1])]
    sample = create_sample(sources, 600, 10)
    gray_levels = np.concatenate(
        [clip[:, 0] for clip in sample.pop_clips(sample.estimate_frame_interval(), 2)]
    )
    assert sample.frame_count == len(gray_levels) == min(total_frame_count, 600)
    assert set(gray_levels // 50) == {0, 1, 2, 3, 4}


@pytest.mark.parametrize(("fps", "name"), [(10000 / 1001, "a.mkv"), (12.5, "a.mp4"), (1, "a.mp4")])
def test_the_interval_is_measured_from_the_timestamps(tmp_path, normal_frames, fps, name):
    model = fastad.fit(write_video(tmp_path / name, normal_frames[:90], fps))
    assert model.interval == pytest.approx(1 / fps, rel=1e-3)


def test_frame_interval_is_robust_to_long_gap(tmp_path, normal_frames):
    timestamps = [*np.arange(40) / 10, *(np.arange(40) / 10 + 3600)]
    assert (
        fastad.fit(
            write_video(tmp_path / "a.mkv", normal_frames[:80], timestamps=timestamps)
        ).interval
        == 0.1
    )


@pytest.mark.parametrize(("fps", "expected_fps"), [(15, 7.5), (25, 12.5), (30, 10), (60, 12)])
def test_high_frame_rate_is_subsampled_within_budget(fps, expected_fps):
    sources = [ArraySource(np.zeros((20_000, 1, 1), np.uint8))]
    sample = create_sample(sources, 600, fps)
    assert (sample.frame_count, 1 / sample.estimate_frame_interval()) == pytest.approx(
        (600, expected_fps)
    )


def test_sampling_prefers_activity_in_mostly_static_scene(tmp_path):
    frames = np.full((30_000, 32, 32), 100, np.uint8)
    for start in range(500, 30_000, 1500):
        frames[start : start + 24] = inject_object(frames[:24], 0, 24, (0, 8), (1, 0), (8, 16))[0]
    sources = find_sources(write_video(tmp_path / "a.mp4", frames))
    sample = create_sample(sources, 720, 10)
    assert sum(clip.min() < 90 for clip in sample.pop_clips(0.1, 2)) >= 4
