"""Reading full-size frames of a time range with `read_segment`."""

import numpy as np
import pytest
from PIL import Image

from fastad.errors import InputError
from fastad.preprocessing.pyramid import TiledPyramidBuilder
from fastad.sources.discovery import find_sources
from fastad.sources.video_file import VideoFile
from fastad.sources.video_segment import create_video_segments, read_segment
from fastad.utils.timecodes import TimeRange
from fastad.video.frames import FrameRate
from fastad.video.packet_index import STREAM_START
from fastad.video.read_log import ReadLog
from tests.support.media import write_video

GRAY_STEP = 6
FRAME_RATE = FrameRate.from_fps(10)


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    """A video at 10 fps in which each frame's gray level is `GRAY_STEP` times its index."""
    frames = [np.full((48, 64), GRAY_STEP * index, np.uint8) for index in range(40)]
    path = tmp_path_factory.mktemp("segment") / "ramp.mp4"
    return VideoFile(str(write_video(path, frames, options={"g": "10"})))


def get_frame_index(decoded_frame):
    gray_level = decoded_frame.luma.mean()
    if decoded_frame.is_limited_range:
        gray_level = (gray_level - 16) * 255 / 219
    return round(gray_level / GRAY_STEP)


@pytest.mark.parametrize(
    ("options", "expected_indexes"),
    [
        ({}, range(40)),
        ({"time_range": TimeRange(1.55, 2.3)}, range(15, 23)),
        ({"time_range": TimeRange(3.5)}, range(35, 40)),
        ({"time_range": TimeRange(0, 2), "max_fps": 5}, range(0, 20, 2)),
        ({"time_range": TimeRange(0, 2), "max_fps": 2}, range(0, 20, 5)),
    ],
)
def test_read_segment_yields_displayed_frames_without_building_pyramids(
    video, monkeypatch, options, expected_indexes
):
    monkeypatch.setattr(TiledPyramidBuilder, "__call__", lambda *_: pytest.fail("built a pyramid"))
    times, frames = zip(*read_segment(video, **options), strict=True)
    assert times == pytest.approx([index / 10 for index in expected_indexes])
    assert list(map(get_frame_index, frames)) == list(expected_indexes)
    assert {frame.display_size for frame in frames} == {(64, 48)}


def test_read_segment_does_not_index_planned_segment_again(video, monkeypatch):
    (segment,) = create_video_segments(video, FRAME_RATE, [TimeRange(2.2, 2.5)])
    monkeypatch.setattr(VideoFile, "index_packets", lambda *_: pytest.fail("indexed again"))
    assert [get_frame_index(frame) for _, frame in read_segment(*segment)] == [22, 23, 24]


def test_read_segment_omits_or_fills_unreadable_frames(tmp_path):
    for index in range(12):
        Image.new("L", (32, 24), GRAY_STEP * index).save(tmp_path / f"{index:02}.png")
    for index in (0, 3):
        (tmp_path / f"{index:02}.png").write_bytes(b"not an image")
    (source,), read_log = find_sources(str(tmp_path)), ReadLog()
    time_range = TimeRange(0, 0.5)
    omitted = read_segment(source, time_range, FRAME_RATE, read_log=read_log)
    assert [(time, get_frame_index(frame)) for time, frame in omitted] == [
        (0.1, 1),
        (0.2, 2),
        (0.4, 4),
    ]
    assert read_log.corrupt_count == 2
    filled = read_segment(source, time_range, FRAME_RATE, fill_unreadable=True)
    assert [(time, get_frame_index(frame)) for time, frame in filled] == [
        (0, 1),
        (0.1, 1),
        (0.2, 2),
        (0.3, 2),
        (0.4, 4),
    ]


@pytest.mark.parametrize(
    ("options", "error_type", "message"),
    [
        ({"time_range": TimeRange(60, 61)}, InputError, "no decodable frame at 00:01:00"),
        ({"max_fps": 0}, ValueError, "max_fps must be positive, got 0"),
        ({"seek_point": STREAM_START}, ValueError, "frame_duration must be positive"),
    ],
)
def test_read_segment_rejects_invalid_arguments(video, options, error_type, message):
    with pytest.raises(error_type, match=message):
        next(read_segment(video, **options))
