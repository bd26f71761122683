"""A finished read frees its decoder's frames without waiting for the garbage collector."""

import gc
from contextlib import closing
from itertools import islice

import av
import pytest

from fastad.sources.base import ReadOptions
from fastad.sources.discovery import find_sources
from fastad.video.frames import FrameRate
from fastad.video.read_log import ReadLog
from tests.support.media import write_video


def count_decoders():
    return sum(type(item) is av.VideoCodecContext for item in gc.get_objects())


@pytest.mark.parametrize("frame_count", [None, 5])
def test_read_leaves_no_decoder(tmp_path, normal_frames, frame_count):
    (source,) = find_sources(write_video(tmp_path / "a.mp4", normal_frames[:60]))
    gc.collect()
    gc.disable()
    try:
        expected_count = count_decoders()
        with closing(source.read_frames(ReadOptions(FrameRate.from_fps(10)), ReadLog())) as frames:
            assert sum(1 for _ in islice(frames, frame_count)) == (frame_count or 60)
        assert count_decoders() == expected_count
    finally:
        gc.enable()
