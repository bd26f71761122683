"""Sampling of snippets, and the equality of parallel and sequential reads."""

from itertools import pairwise
from unittest.mock import Mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fastad import InputError
from fastad.extension import snippets
from fastad.extension._snippet_chunks import plan_chunks
from fastad.extension.frames import FrameStream, find_sources
from fastad.extension.snippets import SnippetFormat, SnippetReader, iter_snippets
from fastad.utils.worker_pool import WorkerPool
from fastad.video.packet_index import PacketIndex
from tests.support.media import copy_packets, write_images, write_video

FRAMES = np.random.default_rng(0).integers(0, 256, (421, 4, 6), np.uint8).repeat(8, 1).repeat(8, 2)
B_FRAME_OPTIONS = {"preset": "veryfast", "x264-params": "keyint=50:scenecut=0:b-adapt=0"}


def read_videos(paths, job_count, sample_count=2):
    """Return everything that a consumer can observe of each video."""
    streams, videos = [FrameStream(source) for source in find_sources(paths)], []
    with WorkerPool(job_count) as pool:
        items = SnippetReader(SnippetFormat(16, sample_count, (12, 8)), pool).read(streams)
        for stream in streams:
            pixels = b""
            while isinstance(item := next(items), np.ndarray):
                pixels += item.tobytes()
            metadata = item or (stream.timestamps.tolist(), stream.frame_size, stream.diagnostics)
            videos.append((pixels, stream.gaps, repr(metadata)))
    return videos


@pytest.fixture
def sequential_reads(monkeypatch):
    monkeypatch.setattr(snippets, "iter_snippets", mock := Mock(wraps=iter_snippets))
    return mock


@given(st.integers(1, 70), st.integers(1, 16))
def test_iter_snippets_samples_within_each_16_frame_window(frame_count, sample_count):
    samples = list(iter_snippets(range(frame_count), SnippetFormat(16, sample_count, (1, 1))))
    assert len(samples) == -(-frame_count // 16)
    for index, frames in enumerate(samples):
        end = min(frame_count, 16 * index + 16)
        assert (len(frames), len(set(frames))) == (sample_count, min(sample_count, frame_count))
        assert end - 16 <= frames[0] <= frames[-1] < end
        assert frames == sorted(frames)


@given(st.lists(st.integers(1, 300), min_size=1, max_size=30), st.integers(1, 40))
def test_chunks_partition_the_video_and_fit_their_slots(gop_lengths, target_chunk_count):
    *keyframes, frame_count = np.cumsum([0, *gop_lengths])
    seek_points = np.array([[index, index + 1, 0, 0] for index in keyframes])
    packet_index = PacketIndex(np.zeros(frame_count), 0.1, seek_points, seek_points[:, 0] / 10)
    source = Mock(index_packets=lambda frame_rate: packet_index)
    chunks = plan_chunks(16, 24, target_chunk_count, (source, None))
    assert (chunks[0].start_frame, chunks[-1].stop_frame) == (0, frame_count)
    assert [chunk.is_last for chunk in chunks] == [False] * (len(chunks) - 1) + [True]
    assert all(first.stop_frame == second.start_frame for first, second in pairwise(chunks))
    for chunk in chunks:
        assert chunk.start_frame % 16 == 0
        assert 0 <= chunk.start_frame - chunk.seek_point.frame_index < 16
        assert min(16, frame_count) <= chunk.stop_frame - chunk.start_frame <= 24 * 16


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("b_frames.mp4", {"options": B_FRAME_OPTIONS}),
        ("b_frames.ts", {"options": B_FRAME_OPTIONS}),
        ("no_timestamps.h264", {"options": B_FRAME_OPTIONS}),
        ("intra_only.avi", {"codec": "mjpeg", "pix_fmt": "yuvj420p"}),
        ("rotated.mp4", {"prepare": lambda stream: stream.set_display_rotation(90)}),
        (
            "variable_rate.mkv",
            {
                "options": B_FRAME_OPTIONS,
                "timestamps": np.random.default_rng(0).uniform(0.05, 0.2, len(FRAMES)).cumsum(),
            },
        ),
    ],
)
def test_chunks_equal_a_sequential_read(tmp_path, sequential_reads, name, settings):
    path = write_video(tmp_path / name, FRAMES, **settings)
    actual = read_videos(path, job_count=2)
    sequential_reads.assert_not_called()
    assert actual == read_videos(path, job_count=1)


@pytest.mark.parametrize("sample_count", [1, 8, 16])
def test_many_videos_reuse_the_slots(tmp_path, sequential_reads, sample_count):
    paths = [
        write_video(tmp_path / f"{count}.mp4", FRAMES[-count:], options=B_FRAME_OPTIONS)
        for count in (1, 5, 16, 17, 31, 32, 60, 140)
    ]
    write_images(image_directory := tmp_path / "images", FRAMES[:20], "{}.png")
    actual = read_videos([*paths, image_directory], 2, sample_count)
    sequential_reads.assert_not_called()
    assert actual == read_videos([*paths, image_directory], 1, sample_count)


def test_irregular_videos_fall_back_to_a_sequential_read(tmp_path):
    intact = write_video(tmp_path / "intact.mp4", FRAMES, options=B_FRAME_OPTIONS)
    open_gop_options = {"preset": "veryfast", "x264-params": "keyint=50:b-adapt=0:open-gop=1"}
    (unreadable := tmp_path / "unreadable.mp4").write_bytes(b"x" * 100)
    truncated = write_video(tmp_path / "truncated.avi", FRAMES, codec="mpeg4")
    truncated.write_bytes(truncated.read_bytes()[: truncated.stat().st_size * 3 // 4])
    paths = [
        copy_packets(intact, tmp_path / "lost.mp4", lambda index, _: not 300 <= index < 310),
        copy_packets(intact, tmp_path / "late.ts", lambda index, _: index > 20),
        write_video(tmp_path / "open_gop.mp4", FRAMES, options=open_gop_options),
        truncated,
        unreadable,
    ]
    for path in paths:
        actual, expected = (read_videos(path, job_count) for job_count in (2, 1))
        assert actual == expected, path.name
    assert InputError.__name__ in actual[0][2]
    assert read_videos([*paths, intact], 2) == read_videos([*paths, intact], 1)
