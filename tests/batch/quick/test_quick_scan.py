"""Tests that a quick scan finds the events of a full one, and states what it only sampled."""

import csv
import json
import os
import threading

import av
import numpy as np
import pytest

import fastad
from fastad import DiagnosticCode, Result
from fastad.batch import scheduler, view_training
from fastad.batch.chunks import scan_chunk
from fastad.batch.quick.gops import KeyframeDecoder
from fastad.batch.quick.samplers import attach_idle_samplers
from fastad.batch.scans import create_scan_chunk
from fastad.core.score_rows import is_approximate
from fastad.methods.objects.foreground import unpack_blobs
from fastad.preprocessing.pyramid import TiledPyramidBuilder
from fastad.sources.concatenated import FileSegment
from fastad.sources.video_file import VideoFile
from fastad.video.frames import FrameRate
from tests.support.cli import run_cli
from tests.support.dask_cluster import run_dask_cluster
from tests.support.dvr_formats import pack_dahua, read_encoded_frames
from tests.support.media import VIDEO_FORMATS, copy_packets, write_video
from tests.support.quick_scenes import (
    assert_same_events,
    draw_clock,
    fit_quiet_model,
    write_camera_video,
)
from tests.support.stationary_scenes import (
    draw_box,
    draw_path,
    draw_visit,
    get_times,
    scale_brightness,
)
from tests.support.synthetic_scene import (
    FPS,
    HEIGHT,
    WIDTH,
    PedestrianCrossing,
    assert_events_match,
    render_scene,
)

CROSSINGS = [PedestrianCrossing(17.3), PedestrianCrossing(38.5, 80, -6)]


def scan_both(path, **options):
    """Return the quick and the full result of `path`."""
    model = fit_quiet_model()
    return (fastad.detect(path, model, quick=quick, jobs=1, **options) for quick in (True, False))


def write_files(directory, frames, file_seconds):
    """Write `frames` as consecutive files whose names have their start times."""
    directory.mkdir(exist_ok=True)
    for start in range(0, len(frames) // FPS, file_seconds):
        name = "cam_20260314_08{:02}{:02}.mp4".format(*divmod(start, 60))
        write_camera_video(directory / name, frames[start * FPS : (start + file_seconds) * FPS])
    return directory


@pytest.fixture(scope="module")
def yard_frames():
    return draw_clock(render_scene(59, CROSSINGS))


@pytest.fixture(scope="module")
def yard_path(tmp_path_factory, yard_frames):
    return write_camera_video(tmp_path_factory.mktemp("quick") / "yard.mp4", yard_frames)


@pytest.fixture(scope="module")
def model_path(tmp_path_factory):
    fit_quiet_model().save(path := tmp_path_factory.mktemp("quick") / "yard.model")
    return path


@pytest.fixture
def pyramid_counter(monkeypatch):
    """A list with an item for each frame that has been decoded to a pyramid."""
    calls, build_pyramid = [], TiledPyramidBuilder.__call__
    monkeypatch.setattr(
        TiledPyramidBuilder, "__call__", lambda *args: calls.append(1) or build_pyramid(*args)
    )
    return calls


def test_only_gops_around_changes_are_decoded(yard_path, pyramid_counter):
    model = fit_quiet_model()
    pyramid_counter.clear()
    quick = fastad.detect(yard_path, model, quick=True, jobs=1)
    assert len(pyramid_counter) == 8 * FPS + 4 * FPS + FPS + 30  # crossings, last GOP, keyframes
    full = fastad.detect(yard_path, model, jobs=1)
    assert full.quick is None
    np.testing.assert_allclose(quick.quick.sampled_ranges, [(0, 16, 2), (24, 38, 2), (42, 58, 2)])
    assert (quick.quick.guarantee, quick.quick.sampled_seconds) == pytest.approx((2, 46))
    np.testing.assert_array_equal(quick.times, full.times)
    assert_events_match(quick.events, CROSSINGS)
    assert_same_events(quick.events, full.events, 0.15)
    assert Result.from_json(quick.to_json()).quick == quick.quick
    assert "quick" not in json.loads(full.to_json())


def test_clock_gives_the_tracker_no_blobs_in_sampled_ranges(yard_path):
    def list_blob_times():
        chunk = create_scan_chunk(source, fit_quiet_model(), FrameRate.from_fps(FPS))
        frames = scan_chunk(chunk).output.frames
        analyzed_frames, blobs = unpack_blobs(frames.observations)
        return frames.rows["time"][analyzed_frames["frame_index"][blobs[:, 0].astype(int)]]

    source = VideoFile(str(yard_path))
    assert list_blob_times().min() < 16
    attach_idle_samplers([FileSegment(source)])
    assert 16 <= list_blob_times().min() < CROSSINGS[0].start + 0.5


@pytest.mark.slow
def test_cluster_gives_the_local_result(tmp_path, yard_path):
    expected = fastad.detect(yard_path, quick=True, jobs=1)
    with run_dask_cluster(tmp_path) as (address, *_):
        result = fastad.detect(yard_path, quick=True, scheduler=address)
    assert (result.frames, result.quick) == (expected.frames, expected.quick)


def test_events_match_with_no_model(yard_path):
    quick, full = (fastad.detect(yard_path, quick=quick, jobs=1) for quick in (True, False))
    assert quick.quick.sampled_seconds == pytest.approx(46)
    assert_events_match(quick.events, CROSSINGS)
    assert_same_events(quick.events, full.events)


def test_long_footage_gets_the_model_of_a_full_scan(tmp_path, yard_path, monkeypatch):
    monkeypatch.setattr(view_training, "_MIN_FULL_SAMPLE_SECONDS", 30)
    digests = set()
    for quick in True, False:
        result = fastad.detect(yard_path, quick=quick, jobs=1, resume=tmp_path / str(quick))
        assert bool(result.quick and result.quick.sampled_ranges) == quick
        (path,) = (tmp_path / str(quick)).glob("*/*.model")
        digests.add(str(fastad.load(path).compute_digest()))
    assert len(digests) == 1


def draw_slow_figure(frames):
    return draw_path(frames, [(15, 20), (35, 50)], size=(3, 6))


def draw_faint_figure(frames):
    for index in range(205, 245):
        frames[index, 60:80, 3 * (index - 200) :][:, :7] -= 30
    return frames


def draw_left_bag(frames):
    return draw_box(draw_visit(frames, 70, 15), (80, 70, 9, 9), 16)


def draw_removed_bag(frames):
    return draw_box(draw_visit(frames, 70, 34), (80, 70, 9, 9), 0, 35)


def draw_parked_car(frames):
    return draw_visit(frames, 70, 5, pause_seconds=80, size=(24, 14))


def cover_camera(frames):
    frames[213:370] = frames[213:370] % 5 + 60
    return frames


def freeze_video(frames):
    frames[305:470] = frames[305]
    return draw_visit(frames, 70, 15)


def fade_light(frames):
    return scale_brightness(draw_visit(frames, 70, 40), 1 - get_times(frames) / 200)


@pytest.mark.parametrize(
    ("draw_incident", "expected_cue"),
    [
        (draw_slow_figure, None),
        (draw_faint_figure, None),
        (draw_left_bag, "stillness"),
        (draw_removed_bag, "removed"),
        (draw_parked_car, "dwell"),
        (cover_camera, "camera"),
        (freeze_video, "camera"),
        (fade_light, None),
    ],
)
def test_events_of_a_full_scan_are_found(tmp_path, draw_incident, expected_cue):
    options = {"x264-params": "qp=18:scenecut=0"} if draw_incident is freeze_video else {}
    path = write_camera_video(tmp_path / "a.mp4", draw_incident(render_scene(70)), **options)
    quick, full = scan_both(path)
    assert full.events
    assert expected_cue in {None, *(event.cue for event in full.events)}
    assert quick.quick.sampled_seconds > 30
    assert_same_events(quick.events, full.events, 2.1 if draw_incident is freeze_video else 0.5)


def test_large_packets_reveal_a_visit_between_keyframes(tmp_path):
    frames = render_scene(24, noise_amplitude=1)
    draw_path(frames, [(13.2, -30), (14.6, WIDTH)], size=(30, 60))
    path = write_camera_video(tmp_path / "a.mp4", frames, g="40", **{"x264-params": "qp=22"})
    quick, full = scan_both(path)
    assert full.events
    assert_same_events(quick.events, full.events)
    assert [item.interval for item in quick.quick.sampled_ranges] == [4, 4]


def test_result_does_not_depend_on_chunks_or_time_range(yard_path, monkeypatch):
    expected = fastad.detect(yard_path, fit_quiet_model(), quick=True, jobs=1)
    monkeypatch.setattr(scheduler, "_MIN_CHUNK_SECONDS", 1e-3)
    chunked = fastad.detect(yard_path, fit_quiet_model(), quick=True, jobs=3)
    assert (chunked.frames, chunked.events) == (expected.frames, expected.events)
    assert chunked.quick == expected.quick
    part = fastad.detect(yard_path, fit_quiet_model(), quick=True, jobs=1, start=45, end=51)
    np.testing.assert_allclose(part.quick.sampled_ranges, [(45, 51, 2)])
    np.testing.assert_array_equal(part.scores, expected.scores[450:510])


def test_file_boundaries_hide_nothing_and_need_no_decoding(tmp_path):
    crossings = [PedestrianCrossing(18.7, speed=7)]  # in no keyframe but a file's first
    directory = write_files(tmp_path, render_scene(60, crossings), 20)
    results = list(fastad.detect_all(directory, fit_quiet_model(), quick=True, jobs=1))
    assert_events_match([event for result in results for event in result.events], crossings)
    np.testing.assert_allclose(
        [result.quick.sampled_ranges for result in results],
        [[(0, 18, 2)], [(2, 20, 2)], [(0, 18, 2)]],
    )


def test_dahua_file_is_sampled(tmp_path, yard_frames):
    encoded_frames = read_encoded_frames(write_camera_video(tmp_path / "a.h264", yard_frames))
    (path := tmp_path / "a.dav").write_bytes(pack_dahua(encoded_frames, (WIDTH, HEIGHT)))
    result = fastad.detect(path, fit_quiet_model(), quick=True, jobs=2)
    assert result.quick.sampled_seconds == pytest.approx(46, abs=0.3)
    assert_events_match(result.events, CROSSINGS)


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=() if name in ("open.ts", "mjpeg.avi") else pytest.mark.slow)
        for name in VIDEO_FORMATS
    ],
)
def test_each_format_has_the_frames_and_events_of_a_full_scan(tmp_path, name, monkeypatch):
    codec, options = VIDEO_FORMATS[name]
    frames = render_scene(30, CROSSINGS[:1])
    quick, full = scan_both(
        path := write_video(tmp_path / name, frames, FPS, codec, options=options), fps=FPS
    )
    np.testing.assert_allclose(quick.times, full.times)
    assert (quick.error, quick.gaps) == (full.error, full.gaps)
    assert_same_events(quick.events, full.events)
    is_unavailable = any(d.code is DiagnosticCode.QUICK_UNAVAILABLE for d in quick.diagnostics)
    assert is_unavailable == (name.endswith((".avi", ".mjpeg")) or name == "fields.ts")
    assert is_unavailable or quick.quick.sampled_seconds > 10
    monkeypatch.setattr(scheduler, "_MIN_CHUNK_SECONDS", 1e-3)
    chunked = fastad.detect(path, fit_quiet_model(), quick=True, jobs=3, fps=FPS)
    assert (chunked.frames, chunked.quick) == (quick.frames, quick.quick)


@pytest.mark.parametrize(("gop_length", "cause"), [(120, "over 10 s apart"), (1, "under 4 frames")])
def test_unsuitable_keyframe_interval_is_decoded_fully(tmp_path, gop_length, cause):
    path = write_camera_video(tmp_path / "a.mp4", render_scene(25), g=str(gop_length))
    quick, full = scan_both(path)
    assert quick.frames == full.frames
    assert quick.quick.guarantee == 0
    assert cause in quick.notices[0]


def test_array_and_pipe_are_decoded_fully(tmp_path):
    frames = render_scene(5)
    data = write_camera_video(tmp_path / "a.ts", frames).read_bytes()
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_bytes, args=[data], daemon=True).start()
    for source, cause in (pipe, "a pipe"), (frames, "arrays"):
        result = fastad.detect(source, fit_quiet_model(), quick=True, fps=FPS)
        assert (result.frame_count, result.quick.sampled_ranges) == (50, ())
        assert cause in result.notices[0]


def test_missing_footage_and_undecodable_keyframes_are_not_sampled(
    tmp_path, yard_path, monkeypatch
):
    path = copy_packets(yard_path, tmp_path / "a.mkv", lambda index, _: not 440 <= index < 560)
    quick, full = scan_both(path)
    assert quick.gaps == full.gaps != []
    assert quick.quick.guarantee == 2
    assert quick.quick.sampled_ranges[-1][:2] == pytest.approx((56, 58))
    monkeypatch.setattr(KeyframeDecoder, "decode", lambda *_: None)
    assert fastad.detect(path, fit_quiet_model(), quick=True, jobs=1).frames == full.frames


def test_zeroed_sector_between_keyframes_is_reported(tmp_path, yard_path):
    with av.open(yard_path) as container:
        offset = list(container.demux())[105].pos + 20
    data = bytearray(yard_path.read_bytes())
    data[offset : offset + 512] = bytes(512)
    (path := tmp_path / "a.mp4").write_bytes(data)
    quick, full = scan_both(path, end=15)
    assert not full.complete
    assert (quick.error, quick.gaps) == (full.error, full.gaps)


@pytest.mark.parametrize("file_seconds", [pytest.param(80, marks=pytest.mark.slow), 40])
def test_full_scan_resumes_a_quick_one(tmp_path, pyramid_counter, file_seconds):
    crossings = [PedestrianCrossing(start, 20 + start) for start in range(5, 66, 5)]
    directory = write_files(tmp_path / "in", render_scene(80, crossings), file_seconds)

    def scan(**options):
        model = fit_quiet_model()
        pyramid_counter.clear()
        return list(fastad.detect_all(directory, model, jobs=1, **options))

    expected, expected_count = scan(), len(pyramid_counter)
    options = {"resume": tmp_path / "state"}
    quick = scan(quick=True, **options)
    assert [result.to_json() for result in scan(quick=True, **options)] == [
        result.to_json() for result in quick
    ]
    assert not pyramid_counter
    resumed = scan(**options)
    assert len(pyramid_counter) < expected_count - 15 * FPS
    for result, expected_result in zip(resumed, expected, strict=True):
        assert not is_approximate(result.score_rows).any()
        assert result.frames == expected_result.frames
        assert result.to_json() == expected_result.to_json()
    for result in scan(quick=True, **options):
        assert result.is_reused
        assert result.quick.sampled_ranges == ()


def test_outputs_state_the_guarantee(tmp_path, yard_path, model_path):
    scores_path, report_path = tmp_path / "scores.csv", tmp_path / "report.html"
    outputs = "--scores", scores_path, "--report", report_path
    run = run_cli("detect", yard_path, "--model", model_path, "--quick", "--end", 15, *outputs)
    limit = "No events, but a quick scan can miss what is in view for under 2 s."
    assert run.exit_code == 0
    assert "anything in view for 2 s or more" in run.stdout
    assert limit in run.stdout
    page = report_path.read_text()
    assert limit in page
    assert "nothing left out" not in page
    assert '"sampledRanges":[[0.0,15.0]]' in page
    run_cli("detect", yard_path, "--model", model_path, "--quick", "--scores", scores_path)
    with scores_path.open() as file:
        intervals = [float(row["sampled_interval"]) for row in csv.DictReader(file)]
    assert intervals == [2] * 160 + [0] * 80 + [2] * 140 + [0] * 40 + [2] * 160 + [0] * 10
