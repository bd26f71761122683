"""Chunked scans, with any worker count and with frame skipping, equal a single pass."""

import math
import os
from itertools import pairwise

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastad
from fastad.batch import chunks, scheduler
from fastad.batch.scans import create_scan_chunk
from fastad.preprocessing.resampling import FrameResampler, can_skip_frame
from fastad.sources.array import ArraySource
from fastad.sources.base import ReadOptions
from fastad.sources.discovery import find_sources
from fastad.video.frames import FrameRate
from fastad.video.packet_index import STREAM_START, SeekPoint
from fastad.video.read_log import ReadLog
from tests.support.media import (
    CLOSED_GOP_OPTIONS,
    VIDEO_FORMAT_PARAMS,
    write_images,
    write_video,
)


@pytest.fixture(scope="module")
def frames(full_scene_frames):
    """Half-size frames, with the anomaly (a cart) in frames 510 to 550."""
    return full_scene_frames[100:, ::2, ::2]


@pytest.fixture
def rescanned_chunks(monkeypatch):
    """The chunks that are scanned again because a boundary did not match."""
    recorded_chunks, scan_chunk = [], chunks.scan_chunk
    monkeypatch.setattr(
        chunks, "scan_chunk", lambda chunk: recorded_chunks.append(chunk) or scan_chunk(chunk)
    )
    return recorded_chunks


def scan_source(source, model, boundaries=(), fps=20):
    boundaries = [(0, STREAM_START), *boundaries, (math.inf, None)]
    unsplit_chunk = create_scan_chunk(source, model, FrameRate.from_fps(fps))
    source_chunks = [
        unsplit_chunk._replace(seek_point=seek_point, stop_time=stop_time)
        for (_, seek_point), (stop_time, _) in pairwise(boundaries)
    ]
    return chunks.merge_chunk_scans(source_chunks, map(scheduler.scan_chunk, source_chunks))


def scan_file_in_chunks(path, model, chunk_count):
    (source,) = find_sources(path)
    boundaries = source.find_chunk_boundaries(FrameRate.from_fps(20), lambda seconds: chunk_count)
    assert len(boundaries) >= (chunk_count - 1) // 2
    return scan_source(source, model, boundaries)


def assert_scans_equal(actual, expected):
    assert actual.frames == expected.frames
    assert (actual.stats, actual.read_log) == (expected.stats, expected.read_log)


@pytest.mark.parametrize("name", VIDEO_FORMAT_PARAMS)
def test_chunking_and_frame_skipping_do_not_change_scan(
    get_video_path, model, name, rescanned_chunks, monkeypatch
):
    scans = [
        scan_file_in_chunks(get_video_path(name), model, chunk_count) for chunk_count in (1, 3, 8)
    ]
    assert rescanned_chunks == [] or name == "a.mpg"  # only some of its frames have a PTS
    monkeypatch.setattr("fastad.sources.base.can_skip_frame", lambda *timestamps: False)
    reference = scan_file_in_chunks(get_video_path(name), model, 1)
    assert (len(reference.frames.rows), reference.read_log.error_message) == (1200, None)
    assert reference.frames.rows["score"].max() > model.threshold
    for actual in scans:
        assert_scans_equal(actual, reference)


@pytest.mark.parametrize("name", ["a.mp4", "a.ts", "hevc.mp4", "b.avi", "mjpeg.avi"])
def test_frames_between_sample_times_are_skipped(get_video_path, name):
    (source,) = find_sources(get_video_path(name))
    frames = list(
        source.read_frames(ReadOptions(FrameRate.from_fps(20), frame_interval=0.1), ReadLog())
    )
    assert not any(frame.is_skipped for frame in frames[::2])
    assert sum(frame.is_skipped for frame in frames[1::2]) > 590


@given(st.lists(st.sampled_from([0.02, 0.033, 0.034, 0.04, 0.05, 0.095, 0.3]), min_size=2))
def test_resampler_output_does_not_depend_on_skipped_frames(intervals):
    timestamps = np.cumsum(intervals).tolist()
    reference = FrameResampler(0.1)
    skipping_resampler = FrameResampler(0.1)
    for i, timestamp in enumerate(timestamps):
        pixels = np.uint8([i * 101 % 256])
        is_skipped = 0 < i < len(timestamps) - 1 and can_skip_frame(*timestamps[i - 1 : i + 2], 0.1)
        assert skipping_resampler.push(timestamp, None if is_skipped else pixels) == reference.push(
            timestamp, pixels
        )


@pytest.mark.slow
@given(
    st.sets(st.integers(1, 599), max_size=4), st.sampled_from([3, 7.5, 9.2, 10, 25]), st.booleans()
)
def test_scan_does_not_depend_on_chunk_boundaries(
    model, paper_model, frames, frame_indexes, fps, is_paper
):
    source = ArraySource(np.concatenate([frames[380:], 255 - frames[:380]])[:, ::2, ::2])
    model = paper_model if is_paper else model
    boundaries = [(index / fps, SeekPoint(index)) for index in sorted(frame_indexes)]
    assert_scans_equal(
        scan_source(source, model, boundaries, fps), scan_source(source, model, (), fps)
    )


@pytest.mark.parametrize("packet_index", [100, 590, 597, 600, 603, 620, 1195])
def test_chunked_scan_of_corrupt_file_equals_single_pass(
    get_video_path, model, tmp_path, packet_index
):
    data = bytearray(get_video_path("a.mp4").read_bytes())
    with av.open(get_video_path("a.mp4")) as container:
        for corrupt_packet in list(container.demux(video=0))[packet_index : packet_index + 4]:
            data[corrupt_packet.pos : corrupt_packet.pos + corrupt_packet.size] = (
                b"\xff" * corrupt_packet.size
            )
    (path := tmp_path / "a.mp4").write_bytes(data)
    single_pass = scan_file_in_chunks(path, model, 1)
    assert single_pass.read_log.corrupt_count
    assert_scans_equal(scan_file_in_chunks(path, model, 4), single_pass)


def test_truncated_file_is_reported_once(get_video_path, model, tmp_path):
    (path := tmp_path / "a.mkv").write_bytes(get_video_path("a.mkv").read_bytes())
    os.truncate(path, path.stat().st_size * 3 // 4)
    single_pass = scan_file_in_chunks(path, model, 1)
    assert "the data ends" in single_pass.read_log.error_message
    assert_scans_equal(scan_file_in_chunks(path, model, 6), single_pass)


@pytest.mark.slow
@pytest.mark.parametrize("chunk_count", [2, 3, 5])
def test_chunked_scan_keeps_all_frames_when_timestamps_repeat(
    get_video_path, model, tmp_path, chunk_count
):
    (path := tmp_path / "a.ts").write_bytes(3 * get_video_path("a.ts").read_bytes())
    (source,) = find_sources(path)
    actual = scan_source(
        source,
        model,
        source.find_chunk_boundaries(FrameRate.from_fps(20), lambda seconds: chunk_count),
    )
    assert len(actual.frames.rows) == 3600
    assert_scans_equal(actual, scan_source(source, model))


def test_unreadable_images_at_chunk_boundary_do_not_change_scan(model, frames, tmp_path):
    write_images(tmp_path, frames[:200, ::2, ::2], "{}.bmp")
    for index in (1, 100, 103, 200):
        (tmp_path / f"{index}.bmp").write_text("damaged")
    (source,) = find_sources(tmp_path)
    boundaries = source.find_chunk_boundaries(FrameRate.from_fps(10), lambda seconds: 4)
    assert_scans_equal(
        scan_source(source, model, boundaries, 10), scan_source(source, model, (), 10)
    )


@pytest.mark.slow
@pytest.mark.parametrize("with_model", [True, False])
def test_results_do_not_depend_on_job_count(get_video_path, model, sample_directory, with_model):
    inputs = [
        sample_directory / "incident.mp4",
        get_video_path("open.ts"),
        sample_directory / "missing.mp4",
        get_video_path("a.mp4"),
    ]
    serial, *parallel_runs = (
        list(fastad.detect_all(inputs, model if with_model else None, jobs=jobs))
        for jobs in (1, 2, 5)
    )
    assert [bool(result.events) for result in serial] == [True, True, False, True]
    for parallel in parallel_runs:
        for actual, expected in zip(serial, parallel, strict=True):
            assert actual.to_json() == expected.to_json()
            assert actual.frames == expected.frames


def test_event_across_chunk_boundary_is_not_split(model, frames):
    array = np.concatenate([frames, frames[:460]])  # the cart is in the very middle
    (event,) = fastad.detect(array, model, jobs=2).events
    assert event.first_frame < 530 < event.last_frame
    assert [event] == fastad.detect(array, model, jobs=1).events


@pytest.mark.slow
@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.h264", "open.ts", "b.avi"])
def test_fit_samples_each_frame_once_for_any_job_count(get_video_path, name):
    serial, parallel = (fastad.fit(get_video_path(name), fps=20, jobs=jobs) for jobs in (1, 3))
    assert serial.compute_digest() == parallel.compute_digest()
    assert (serial.training_frame_count, serial.interval) == (
        pytest.approx(600, abs=3),
        pytest.approx(0.1),
    )


def test_threaded_decoding_of_single_gop_equals_serial_scan(model, frames, tmp_path):
    path = write_video(tmp_path / "a.mp4", frames, 20, options=CLOSED_GOP_OPTIONS | {"g": "999"})
    data = bytearray(path.read_bytes())
    data[len(data) // 2 : len(data) // 2 + 300] = bytes(range(100)) * 3
    (corrupt_path := tmp_path / "b.mp4").write_bytes(data)
    for input_path in (path, corrupt_path):
        serial, parallel = (fastad.detect(input_path, model, jobs=jobs) for jobs in (1, 2))
        assert serial.to_json() == parallel.to_json()
        assert serial.detections == parallel.detections
        np.testing.assert_array_equal(serial.score_rows, parallel.score_rows)


def test_fit_tolerates_undecodable_last_gop(frames, tmp_path):
    path = write_video(tmp_path / "a.mp4", frames[:330], options=CLOSED_GOP_OPTIONS | {"g": "120"})
    with av.open(path) as container, path.open("r+b") as file:
        for corrupt_packet in list(container.demux(video=0))[240:330]:
            file.seek(corrupt_packet.pos)
            file.write(b"\xff" * corrupt_packet.size)
    model = fastad.fit(path)
    assert model.training_frame_count == pytest.approx(240, abs=2)
    assert "only partly read" in model.caveats[0]


@given(st.integers(2, 6), st.integers(1, 400_000))
def test_chunks_cover_the_recording_and_do_not_grow(worker_count, frame_count):
    source = ArraySource(np.zeros((frame_count, 1, 1), np.uint8))
    chunk = chunks.Chunk(source, ReadOptions(FrameRate.from_fps(10)), None)
    boundaries = scheduler._find_boundaries(chunk, worker_count, worker_count)
    lengths = np.diff([0, *(point.frame_index for _, point in boundaries), frame_count])
    assert lengths.min() > 0
    assert (np.diff(lengths) <= 1).all()
    assert len(lengths) % worker_count == 0 or frame_count < 600 * worker_count
