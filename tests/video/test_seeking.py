"""Splitting formats that have no index at keyframes, and reading from those."""

from itertools import islice

import av
import numpy as np
import pytest

from fastad.sources.base import ReadOptions
from fastad.sources.video_file import VideoFile
from fastad.video.frames import FrameRate
from fastad.video.read_log import ReadLog
from tests.support.dvr_formats import (
    H264_OPTIONS,
    HEVC_OPTIONS,
    pack_dahua,
    pack_hikvision,
    pack_hisilicon,
    read_encoded_frames,
)
from tests.support.media import write_video

FRAME_SIZE, FRAME_COUNT = (64, 48), 400
READ_OPTIONS = ReadOptions(FrameRate.from_fps(None, 10))


def remux_video(path, format_name, **options):
    output_path = path.with_suffix(".remuxed")
    with av.open(path) as container, av.open(output_path, "w", format_name, options) as output:
        stream = output.add_stream_from_template(container.streams.video[0])
        for packet in container.demux():
            if packet.size:
                packet.stream = stream
                output.mux(packet)
    return output_path.read_bytes()


@pytest.fixture(scope="module")
def recordings(tmp_path_factory):
    """The content of a file in each format."""
    directory = tmp_path_factory.mktemp("seeking")
    frames = np.random.default_rng(0).integers(0, 256, (FRAME_COUNT, 48, 64), np.uint8)
    h264_path, mp4_path, ts_path, avi_path = (
        write_video(directory / name, frames, options=H264_OPTIONS)
        for name in ("a.h264", "a.mp4", "a.ts", "a.avi")
    )
    hevc_path = write_video(directory / "a.hevc", frames, codec="libx265", options=HEVC_OPTIONS)
    h264_frames, hevc_frames = read_encoded_frames(h264_path), read_encoded_frames(hevc_path)
    # At 15 fps, most keyframes are not at whole seconds. The millisecond counter wraps at 65.5 s.
    dahua_data = pack_dahua(h264_frames, FRAME_SIZE, fps=15, first_index=825)
    return {
        "dav": dahua_data,
        "dav with a reset": 2 * dahua_data,
        "hxvt": pack_hisilicon(hevc_frames, FRAME_SIZE),
        "program stream": pack_hikvision(hevc_frames),
        "h264": h264_path.read_bytes(),
        "hevc": hevc_path.read_bytes(),
        "ts": ts_path.read_bytes(),
        "ts with resets": 3 * ts_path.read_bytes(),
        "avi": avi_path.read_bytes().rpartition(b"idx1")[0],
        "mkv": remux_video(mp4_path, "matroska", live="1"),
        "mp4": remux_video(mp4_path, "mp4", movflags="frag_keyframe+empty_moov+skip_trailer"),
    }


@pytest.mark.parametrize("chunk_count", [2, 8])
@pytest.mark.parametrize(
    "name",
    [
        *("dav", "hxvt", "program stream", "h264", "hevc", "ts", "avi", "mkv", "mp4"),
        *("dav with a reset", "ts with resets"),
    ],
)
def test_chunks_are_balanced_and_continue_a_single_pass(recordings, tmp_path, name, chunk_count):
    (path := tmp_path / "recording").write_bytes(recordings[name])
    source = VideoFile(str(path))
    all_frames = list(source.read_frames(READ_OPTIONS, ReadLog()))
    times = np.array([frame.time for frame in all_frames])
    boundaries = source.find_chunk_boundaries(READ_OPTIONS.frame_rate, lambda _: chunk_count)
    assert len(boundaries) == chunk_count - 1
    for chunk_index, (time, seek_point) in enumerate(boundaries, 1):
        start_index = int(abs(times - time).argmin())
        assert times[start_index] == pytest.approx(time, abs=1e-6)
        assert abs(start_index - chunk_index * len(times) / chunk_count) <= 21  # one GOP
        frames = list(islice(source.read_frames(READ_OPTIONS, ReadLog(), seek_point), 18))
        expected_frames = all_frames[start_index : start_index + 18]
        assert [frame.time for frame in frames] == [frame.time for frame in expected_frames]
        assert np.array_equal(frames[-1].image.pixels, expected_frames[-1].image.pixels)
