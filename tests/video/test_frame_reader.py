"""The decode loop with a custom transform and skip predicate."""

import numpy as np
import pytest

from fastad.errors import InputError
from fastad.video.decoder import VideoDecoder
from fastad.video.demuxer import demux_packets
from fastad.video.frame_reader import FrameReader
from fastad.video.frames import FrameRate, FrameTransform
from fastad.video.media_stream import open_media
from fastad.video.packet_index import STREAM_START
from fastad.video.read_log import ReadLog
from tests.support.media import write_video


class CountingTransform(FrameTransform):
    """Returns the number of earlier calls, so that its first result is falsy."""

    call_count = 0

    def __call__(self, decoded_frame):
        self.call_count += 1
        return self.call_count - 1


@pytest.fixture(scope="module")
def video_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("reader") / "black.mp4"
    return str(write_video(path, np.zeros((20, 48, 64), np.uint8), options={"bf": "0"}))


def create_reader(media):
    return FrameReader(
        VideoDecoder(media, CountingTransform()), FrameRate.from_fps(None), ReadLog()
    )


def test_skipped_frames_keep_their_times_and_are_not_transformed(video_path):
    with open_media(video_path) as media:
        frames = list(
            create_reader(media).read_file(STREAM_START, lambda _, time, __: 1 <= time < 1.5, 0)
        )
    assert [frame.time for frame in frames] == pytest.approx(np.arange(20) / 10)
    assert [frame.image for frame in frames] == [*range(10), *[None] * 5, *range(10, 15)]
    assert [frame.is_skipped for frame in frames] == [frame.image is None for frame in frames]


@pytest.mark.parametrize(("can_skip", "lookahead_count"), [(None, 0), (lambda *_: False, 1)])
def test_read_packets_reads_ahead_only_for_skipping(video_path, can_skip, lookahead_count):
    read_packets = []
    with open_media(video_path) as media:
        packets = (
            read_packets.append(packet) or packet for packet in demux_packets(media, ReadLog())
        )
        frames = create_reader(media).read_packets([(packets, can_skip)])
        delays = [len(read_packets) - frame_count for frame_count, _ in enumerate(frames, 1)]
    assert max(delays[5:]) == 1 + lookahead_count  # burst smoothing holds one frame


def test_open_media_reports_out_of_range_stream_index(video_path):
    with pytest.raises(InputError, match="from 0 to 0, got 1"), open_media(video_path, None, 1):
        pass
