"""Smoothing the timestamps of frames that arrive in bursts."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastad
from fastad.sources.base import ReadOptions
from fastad.sources.discovery import find_sources
from fastad.video.burst_smoothing import smooth_bursts
from fastad.video.frames import FrameRate
from fastad.video.read_log import ReadLog
from tests.support.dvr_formats import (
    H264_OPTIONS,
    assert_chunked_scan_matches,
)
from tests.support.media import CLOSED_GOP_OPTIONS, write_video


def create_burst_timestamps(burst_sizes, is_delayed, frame_interval_ms=100):
    """Return arrival times in milliseconds for bursts of `burst_sizes` frames, 1 ms apart.

    Frames are captured every `frame_interval_ms`. The last frame of each burst has its capture
    time if `is_delayed`, and otherwise the first does.
    """
    ends = np.cumsum(burst_sizes)
    return [
        int(
            (end - 1) * frame_interval_ms - burst_size + 1
            if is_delayed
            else (end - burst_size) * frame_interval_ms
        )
        + index
        for end, burst_size in zip(ends, burst_sizes, strict=True)
        for index in range(burst_size)
    ]


def smooth_timestamps(timestamps):
    return list(smooth_bursts(timestamps, int, lambda _, pts: pts, max_pts_delta=6))


@given(st.lists(st.integers(1, 12), min_size=4, max_size=30), st.booleans())
def test_smooth_bursts_restores_uniform_timestamps(burst_sizes, is_delayed):
    # The first bursts determine which end of a burst has the accurate timestamp.
    burst_sizes = [3, 7, 2, 5, *burst_sizes]
    assert smooth_timestamps(create_burst_timestamps(burst_sizes, is_delayed)) == [
        *range(0, 100 * sum(burst_sizes), 100)
    ]


@given(st.lists(st.integers(7, 5000), max_size=50))
def test_variable_rate_is_not_smoothed(pts_deltas):
    timestamps = np.cumsum(pts_deltas).tolist()
    assert smooth_timestamps(timestamps) == timestamps


def test_high_frame_rate_and_pauses_are_not_smoothed():
    high_rate_pts = [*range(0, 2000, 4), *range(60_000, 62_000, 4)]
    assert smooth_timestamps(high_rate_pts) == high_rate_pts
    paused_pts = [pts + 60_000 * (pts >= 2000) for pts in create_burst_timestamps([10] * 4, False)]
    assert smooth_timestamps(paused_pts) == [*range(0, 2000, 100), *range(62_000, 64_000, 100)]


@pytest.mark.parametrize(
    ("name", "fps", "burst_sizes", "is_delayed"),
    [("a.mp4", 10, [8] * 25, False), ("a.mkv", 25, [3, 9, 1, 7] * 10, True)],
)
def test_bursty_video_scores_like_regular_video(
    tmp_path, model, frames, name, fps, burst_sizes, is_delayed
):
    times = np.array(create_burst_timestamps(burst_sizes, is_delayed, 1000 // fps)) / 1000
    options = CLOSED_GOP_OPTIONS | {"qp": "20"}  # so that the encoder ignores the timestamps
    bursty = write_video(tmp_path / name, frames, fps, timestamps=times - times[0], options=options)
    regular = write_video(tmp_path / "regular.mp4", frames, fps, options=options)
    result, expected = (fastad.detect(path, model, jobs=1) for path in (bursty, regular))
    assert result.times == pytest.approx(expected.times, abs=1e-3)
    assert result.scores == pytest.approx(expected.scores, abs=0.3)
    assert_chunked_scan_matches(bursty, model)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts"])
@pytest.mark.parametrize(
    ("burst_sizes", "is_delayed"),
    [([8] * 19, False), ([3] + [8] * 18 + [5], False), ([3, 9, 2, 5] * 8, True)],
)
def test_bursty_video_has_the_same_times_from_any_keyframe(
    tmp_path, frames, name, burst_sizes, is_delayed
):
    times = np.array(create_burst_timestamps(burst_sizes, is_delayed)) / 1000
    write_video(
        tmp_path / name, frames[:152], timestamps=times - times[0], options=CLOSED_GOP_OPTIONS
    )
    (source,), frame_rate = find_sources(tmp_path / name), FrameRate.from_fps(None)
    packet_index = source.index_packets(frame_rate)
    assert packet_index.frame_duration == pytest.approx(0.1)
    assert packet_index.seek_times[-6:] == pytest.approx(np.arange(2.5, 15.2, 2.5), abs=0.25)
    for frame_index in (0, 50, 75, 100, 125, 150):
        resumed = source.read_frames(
            ReadOptions(frame_rate), ReadLog(), packet_index.find_seek_point_by_frame(frame_index)
        )
        assert [frame.time for frame in resumed] == pytest.approx(np.arange(frame_index, 152) / 10)


def test_bursty_video_is_joined_across_files(tmp_path, model, frames):
    times, options = np.array(create_burst_timestamps([10] * 20, False)) / 1000, H264_OPTIONS
    write_video(tmp_path / "uncut.mp4", frames, timestamps=times, options=options)
    (tmp_path / "cut").mkdir()
    for first_index in (0, 100):
        path = tmp_path / "cut" / f"ch01_20260314_0800{first_index // 10:02}.mp4"
        write_video(
            path, frames[first_index : first_index + 100], timestamps=times[:100], options=options
        )
    results = list(fastad.detect_all(tmp_path / "cut", model, jobs=1))
    assert [(result.frame_count, result.error) for result in results] == [(100, None)] * 2
    expected = fastad.detect(tmp_path / "uncut.mp4", model, jobs=1).scores
    assert np.concatenate([result.scores for result in results]) == pytest.approx(expected)
