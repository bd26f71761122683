"""With no model, footage is decoded once, and gives the results that decoding it again would."""

import errno
import itertools
import os
import threading

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastad
from fastad.batch import file_batches, scheduler
from fastad.methods.cues.method import CueMethod
from fastad.preprocessing.pyramid import Pyramid
from fastad.sources import frame_spool
from fastad.sources.array import ArraySource
from fastad.sources.base import ReadOptions
from fastad.sources.video_file import VideoFile
from fastad.video.frames import FrameRate, SourceFrame
from fastad.video.packet_index import SeekPoint
from fastad.video.read_log import ReadLog
from tests.catalog.segment_files import write_segments
from tests.support.media import CLOSED_GOP_OPTIONS, write_video

pytestmark = pytest.mark.skipif(not hasattr(os, "pwrite"), reason="a spool needs pwrite")


@pytest.fixture(scope="module")
def frames(full_scene_frames):
    """Half-size frames, with the anomaly (a cart) in frames 310 to 350."""
    return full_scene_frames[300:700, ::2, ::2]


@pytest.fixture(scope="module")
def video_path(frames, tmp_path_factory):
    path = tmp_path_factory.mktemp("video") / "a.ts"
    return write_video(path, frames, options=CLOSED_GOP_OPTIONS)


@pytest.fixture(scope="module")
def video_result(video_path):
    return fastad.detect(video_path, jobs=1)


@pytest.fixture
def read_frame_times(monkeypatch):
    """The time of every frame that this process reads from a video file."""
    times, read_frames = [], VideoFile.read_frames

    def record_frames(*arguments):
        for frame in read_frames(*arguments):
            times.append(frame.time)
            yield frame

    monkeypatch.setattr(VideoFile, "read_frames", record_frames)
    return times


def create_pipe(directory, video_path):
    os.mkfifo(pipe := directory / "pipe")
    threading.Thread(target=pipe.write_bytes, args=[video_path.read_bytes()], daemon=True).start()
    return pipe


def load_cached_model(resume_directory):
    (model_path,) = resume_directory.glob("*/*.model")
    return fastad.load(model_path)


def assert_results_equal(actual, expected):
    assert actual.frames == expected.frames
    assert (actual.error, actual.gaps) == (expected.error, expected.gaps)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.h264", "open.ts", "b.avi"])
def test_each_format_is_decoded_once(get_video_path, tmp_path, name, read_frame_times):
    result = fastad.detect(get_video_path(name), fps=20, resume=tmp_path, jobs=1)
    assert 1200 <= len(read_frame_times) < 1210
    expected = fastad.detect(get_video_path(name), load_cached_model(tmp_path), fps=20)
    assert_results_equal(result, expected)


def test_rounded_timestamps_are_decoded_once(frames, tmp_path, read_frame_times):
    timestamps = (np.arange(len(frames)) / 30).round(2).tolist()  # as a Dahua recorder rounds them
    path = write_video(
        tmp_path / "a.mkv", frames, 30, timestamps=timestamps, options=CLOSED_GOP_OPTIONS
    )
    result = fastad.detect(path, resume=tmp_path, jobs=1)
    assert len(frames) <= len(read_frame_times) < len(frames) + 10
    model = load_cached_model(tmp_path)
    assert model.interval == pytest.approx(0.1, rel=0.005)
    assert_results_equal(result, fastad.detect(path, model))


def test_consecutive_files_are_decoded_once(frames, tmp_path, read_frame_times, monkeypatch):
    monkeypatch.setattr(file_batches, "_BATCH_SECONDS", 5)
    pattern = "{time:%Y%m%d_%H%M%S}.mp4"
    paths = write_segments(tmp_path / "videos", frames, [0, 100, 300, 400], pattern, fps=25)
    results = list(fastad.detect_all(paths, resume=tmp_path / "state", jobs=1))
    assert len(frames) <= len(read_frame_times) < 1.2 * len(frames)  # probing reads a few
    expected_results = fastad.detect_all(paths, load_cached_model(tmp_path / "state"), jobs=1)
    for result, expected in zip(results, expected_results, strict=True):
        assert_results_equal(result, expected)


def test_chunks_of_corrupt_file_report_the_damage_once(frames, tmp_path, monkeypatch):
    monkeypatch.setattr(scheduler, "_MIN_CHUNK_SECONDS", 0.001)
    path = write_video(tmp_path / "a.mp4", frames, options=CLOSED_GOP_OPTIONS)
    with av.open(path) as container, path.open("r+b") as file:
        for packet in list(container.demux(video=0))[270:274]:
            file.seek(packet.pos)
            file.write(b"\xff" * packet.size)
    result = fastad.detect(path, resume=tmp_path, jobs=3)
    assert "damaged" in result.error
    assert_results_equal(result, fastad.detect(path, load_cached_model(tmp_path), jobs=1))


def test_sample_does_not_depend_on_the_spool(video_path, monkeypatch, read_frame_times):
    requirements = CueMethod.sampling_requirements._replace(unsupervised_frame_budget=240)
    monkeypatch.setattr(CueMethod, "sampling_requirements", requirements)
    spooled = fastad.detect(video_path, jobs=1)
    assert len(read_frame_times) == 400
    monkeypatch.setattr(frame_spool, "MAX_SPOOL_BYTES", 0)
    assert_results_equal(fastad.detect(video_path, jobs=1), spooled)
    assert len(read_frame_times) >= 2 * 400 + 240


def test_full_disk_does_not_change_the_result(video_path, video_result, monkeypatch):
    write_numbers, pwrite = itertools.count(), os.pwrite

    def write_until_full(*arguments):
        if next(write_numbers) >= 100:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return pwrite(*arguments)

    monkeypatch.setattr(os, "pwrite", write_until_full)
    assert_results_equal(fastad.detect(video_path, jobs=1), video_result)
    assert next(write_numbers) > 100


def test_spool_is_reused_for_later_views(frames, tmp_path, monkeypatch, read_frame_times):
    monkeypatch.setattr(frame_spool, "MAX_SPOOL_BYTES", 100 * 20_800)
    paths = [
        write_video(tmp_path / f"{name}.mp4", frames[:60, :height])
        for name, height in [("yard", 60), ("front door", 80), ("car park", 100)]
    ]
    assert [result.error for result in fastad.detect_all(paths, jobs=1)] == [None] * 3
    assert read_frame_times.count(3.3) == 3 + 3  # probing each file's end also passes this frame


def test_spool_has_no_name(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr("tempfile.tempdir", None)
    with frame_spool.open_spool_file() as spool_file:
        assert os.fstat(spool_file.descriptor).st_dev == tmp_path.stat().st_dev
        assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("options", [{"jobs": 2}, {"end": 100}])
def test_pipe_gives_the_result_of_its_file(
    video_path, video_result, tmp_path, monkeypatch, options
):
    monkeypatch.setattr(scheduler, "_MIN_CHUNK_SECONDS", 0.001)
    result = fastad.detect(create_pipe(tmp_path, video_path), **options)
    assert result.events
    assert_results_equal(result, video_result)


def test_regions_apply_to_a_pipe(video_path, tmp_path):
    options = {"watch": [(0, 20, 120, 80)], "ignore": [(0, 0, 30, 50)]}
    result = fastad.detect(create_pipe(tmp_path, video_path), **options)
    assert_results_equal(result, fastad.detect(video_path, jobs=1, **options))


def test_pipe_that_exceeds_the_spool_is_scanned_whole(video_path, tmp_path, monkeypatch):
    monkeypatch.setattr(frame_spool, "MAX_SPOOL_BYTES", 290 * 20_800)
    result = fastad.detect(create_pipe(tmp_path, video_path), resume=tmp_path)
    assert any("before 00:00:28.8" in item.message for item in result.diagnostics)
    assert_results_equal(result, fastad.detect(video_path, load_cached_model(tmp_path)))


def test_pipe_with_no_temporary_directory_is_an_error(tmp_path, frames, monkeypatch):
    pipe = create_pipe(tmp_path, write_video(tmp_path / "a.ts", frames[:3]))
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "missing"))
    with pytest.raises(fastad.InputError, match="set TMPDIR, or pass --model"):
        fastad.detect(pipe)


@given(st.lists(st.sampled_from(["new", "repeated", "skipped", "unreadable"])), st.integers(0, 70))
def test_spool_replays_its_frames(kinds, start_index):
    expected, pyramid = [], Pyramid(np.zeros(8, np.uint8), (1, 1))
    for index, kind in enumerate(kinds * 5):
        if kind == "new":
            pyramid = Pyramid(np.full(8, index % 256, np.uint8), (index, 2))
        image = pyramid if kind in ("new", "repeated") else None
        expected.append(SourceFrame(index / 7, image, kind == "skipped"))
    with frame_spool.open_spool_file() as spool_file:
        writer = frame_spool.SpoolWriter(spool_file, 8)
        for frame in expected:
            writer.push(*frame)
        source = writer.finish(ArraySource(np.zeros((1, 1, 1), np.uint8)), ReadLog(), 0.0)
        options = ReadOptions(FrameRate.from_fps(None))
        actual = list(source.read_frames(options, ReadLog(), SeekPoint(start_index)))
    np.testing.assert_equal(actual, expected[start_index:])
