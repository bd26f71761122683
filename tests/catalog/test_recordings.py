"""Scans of consecutive files, duplicates and multiple video streams."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import av
import numpy as np
import pytest
import safetensors
import safetensors.numpy

import fastad
from fastad.batch import file_batches, recording_results, scheduler
from fastad.batch.result_builder import flag_corrupt_events
from fastad.core.timelines import build_timelines
from fastad.review.loading import load_results
from fastad.review.result_sources import find_video_segments
from fastad.sources.video_segment import read_segment
from fastad.utils.timecodes import TimeRange
from fastad.utils.worker_pool import WorkerPool
from tests.catalog.segment_files import (
    LOSSLESS_OPTIONS,
    SEGMENT_BOUNDS,
    detect_all,
    write_segments,
)
from tests.support.media import (
    read_gray_frames,
    write_video,
)
from tests.support.serialization import to_json_lines
from tests.support.synthetic_scene import PedestrianCrossing, render_scene

STORED_DIRECTORY = Path(__file__).parents[1] / "stored" / "0.2.0"


def remove_fitted_seconds(resume_directory):
    """Remove each model's footage duration from the cache, as release 0.2.0 did not store it."""
    (path,) = resume_directory.glob("*/views.safetensors")
    with safetensors.safe_open(path, "numpy") as file:
        metadata = json.loads(file.metadata()["facts"])
    metadata["views"] = [view[:3] for view in metadata["views"]]
    arrays = safetensors.numpy.load_file(path)
    safetensors.numpy.save_file(arrays, path, {"facts": json.dumps(metadata)})


def assert_equals_uncut(results, uncut):
    np.testing.assert_allclose(
        np.concatenate([result.scores for result in results]), uncut.scores, atol=1e-4
    )
    events, frame_offset = [], 0
    for result in results:
        for event in result.events:
            assert 0 <= event.start < result.duration
            start = event.start + uncut.times[frame_offset]
            events.append((start, event.end - event.start, event.last_frame + frame_offset))
        frame_offset += result.frame_count
    expected = [(event.start, event.end - event.start, event.last_frame) for event in uncut.events]
    np.testing.assert_allclose(events, expected, atol=2e-3)


def test_joined_files_give_the_scores_and_events_of_the_uncut_video(
    joined_results, uncut_path, small_model
):
    assert_equals_uncut(joined_results, fastad.detect(uncut_path, small_model, jobs=1))
    assert [(result.frame_count, result.error) for result in joined_results] == [
        (count, None) for count in np.diff(SEGMENT_BOUNDS)
    ]
    assert [len(result.events) for result in joined_results] == [0, 0, 1, 0, 0]
    assert joined_results[3].continued_until == pytest.approx(joined_results[2].events[0].end - 3.2)
    assert joined_results[3].continued_until > 1


def test_unsupervised_results_of_joined_files_equal_uncut_video(segments, uncut_path):
    assert_equals_uncut(detect_all(segments), fastad.detect(uncut_path, jobs=1))


@pytest.mark.parametrize("segment_bounds", [(2, 4, 118), (61, 124, 199)])
def test_file_boundaries_preserve_resampling_phase(tmp_path, frames, small_model, segment_bounds):
    frames = frames[100:]
    uncut = write_video(tmp_path / "uncut.mp4", frames, 25, options=LOSSLESS_OPTIONS)
    paths = write_segments(tmp_path / "cut", frames, [0, *segment_bounds, 200], fps=25)
    assert_equals_uncut(detect_all(paths, small_model), fastad.detect(uncut, small_model, jobs=1))


def test_results_do_not_depend_on_batches_jobs_or_input_order(
    segments, small_model, joined_results, monkeypatch
):
    monkeypatch.setattr(scheduler, "_MIN_CHUNK_SECONDS", 0.001)
    assert to_json_lines(detect_all(segments, small_model, jobs=3)) == to_json_lines(joined_results)
    monkeypatch.setattr(file_batches, "_BATCH_SECONDS", 5)
    assert to_json_lines(detect_all(segments[::-1], small_model)) == to_json_lines(
        joined_results[::-1]
    )


def test_freeze_across_file_boundaries_is_one_event(frames, small_model, tmp_path, monkeypatch):
    frames = np.concatenate([frames[:30], frames[30:31].repeat(370, axis=0)])
    paths = write_segments(tmp_path, frames, range(0, 401, 80), "{time:%Y%m%d_%H%M%S}.mp4")

    def list_freezes():
        results = detect_all(paths, small_model)
        return [
            (round(event.start), event.end)
            for result in results
            for event in result.events
            if event.cue == "camera"
        ]

    assert list_freezes() == [(3, 40)]
    monkeypatch.setattr(recording_results, "MAX_EVENT_OVERRUN_SECONDS", 12)
    assert list_freezes() == [(3, 24), (0, 16)]


def test_time_range_of_joined_files_preserves_scores(segments, small_model, joined_results):
    results = detect_all(segments, small_model, start=1, end=5)
    for result, full_result in zip(results[:4], joined_results, strict=False):
        assert result.first_frame == 10
        np.testing.assert_array_equal(result.scores, full_result.scores[10:50])
    assert "before the requested start" in results[4].error


def test_top_lists_event_across_file_boundary_once(segments, small_model):
    results, intervals = detect_all(segments, small_model, top=20), []
    for result, offset in zip(results, SEGMENT_BOUNDS, strict=False):
        intervals += [
            (event.first_frame + offset, event.last_frame + offset) for event in result.events
        ]
    assert len(intervals) > 3
    assert all(last < first for (_, last), (first, _) in pairwise(intervals))


def test_resume_rescans_only_the_files_near_a_new_one(
    segments, small_model, joined_results, tmp_path
):
    detect_all(segments[:3], small_model, resume=tmp_path)
    resumed = detect_all(segments, small_model, resume=tmp_path)
    assert [result.is_reused for result in resumed] == [True, True, False, False, False]
    reused = detect_all(segments, small_model, resume=tmp_path)
    assert all(result.is_reused for result in reused)
    assert to_json_lines(resumed) == to_json_lines(reused) == to_json_lines(joined_results)


def test_unreadable_file_does_not_fail_other_files(segments, small_model, joined_results, tmp_path):
    paths = [shutil.copy(path, tmp_path) for path in segments]

    def truncate_file(stage, fraction):
        if stage == "finding consecutive files" and fraction == 0.8:
            os.truncate(paths[0], 100)

    for results in (
        detect_all(paths, small_model, progress=truncate_file),
        detect_all(paths, small_model),
    ):
        assert [result.complete for result in results] == [False, True, True, True, True]
        assert results[2].events == joined_results[2].events


_CRASHING_SCAN_SCRIPT = """
import os, sys, fastad
from fastad.batch import chunks
scan_chunk = chunks.scan_chunk
chunks.scan_chunk = lambda c: os._exit(9) if "crash" in c.source.name else scan_chunk(c)
for result in fastad.detect_all(sys.argv[2:], fastad.load(sys.argv[1]), jobs=2):
    print(result.complete)
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="needs forked workers")
def test_worker_crash_does_not_fail_other_files(segments, small_model, tmp_path):
    small_model.save(model_path := tmp_path / "scene.model")
    paths = [segments[2], shutil.copy(segments[2], tmp_path / "crash.mp4"), *[segments[2]] * 18]
    command = [sys.executable, "-c", _CRASHING_SCAN_SCRIPT, model_path, *paths]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert output.split() == ["True", "False", *["True"] * 18]


def test_clips_and_previews_from_saved_results_cross_file_boundary(
    joined_results, frames, tmp_path
):
    (results_path := tmp_path / "events.jsonl").write_text(joined_results[2].to_json())
    (loaded,), (event,) = load_results(results_path), joined_results[2].events
    assert loaded.get_trajectory(event)[-1, 0] > joined_results[2].duration
    (video_segment,) = find_video_segments(
        {loaded: [TimeRange(-1, 5)]}, WorkerPool(1), pytest.fail
    )[loaded]
    assert [time for time, _ in read_segment(*video_segment)] == pytest.approx(
        np.arange(-10, 50) / 10
    )
    (clip,) = fastad.cut_clips(results_path, tmp_path / "clips", lead=0, jobs=1)
    last_frame = read_gray_frames(clip)[-1].astype(int)
    differences = np.abs(frames - last_frame).mean(axis=(1, 2))
    assert differences.argmin() == pytest.approx(SEGMENT_BOUNDS[2] + event.last_frame, abs=1)
    fastad.report(results_path, tmp_path / "report.html", jobs=1, on_problem=pytest.fail)


def test_cut_clips_reports_missing_adjacent_file_and_continues(segments, small_model, tmp_path):
    results = detect_all([shutil.copy(path, tmp_path) for path in segments[1:4]], small_model)
    os.remove(results[2].path)
    problems = []
    assert len(fastad.cut_clips(results, tmp_path / "clips", on_problem=problems.append)) == 1
    assert [problem.name for problem in problems] == [results[2].path]


def test_the_timeline_has_joined_files_in_time_order(joined_results):
    (camera,) = build_timelines(load_results(joined_results[::-1]))
    offsets = {loaded.path: offset for loaded, offset in camera.offsets.items()}
    assert [offsets[result.path] for result in joined_results] == pytest.approx(
        np.array(SEGMENT_BOUNDS[:-1]) / 10
    )


@pytest.mark.slow
def test_duplicate_files_do_not_change_events(segments, tmp_path):
    shutil.copytree(segments[0].parent, tmp_path / "footage")
    expected = [result.events for result in detect_all(tmp_path)]
    shutil.copytree(segments[0].parent, tmp_path / "other")
    shutil.copy(segments[2], tmp_path / "a copy.mp4")
    assert expected[2]
    assert [result.events for result in detect_all(tmp_path)] == [expected[2], *expected, *expected]


@pytest.mark.slow
def test_every_video_stream_is_scanned_and_clipped(frames, normal_frames, small_model, tmp_path):
    stream_frames = np.flip(normal_frames[:300, ::2, ::2], (1, 2)), frames
    with av.open(path := tmp_path / "tracks.mp4", "w") as container:
        streams = [
            container.add_stream("h264", 10, LOSSLESS_OPTIONS, width=160, height=120) for _ in "ab"
        ]
        for images in zip(*stream_frames, strict=True):
            for stream, image in zip(streams, images, strict=True):
                frame = av.VideoFrame.from_ndarray(np.dstack([image] * 3), "rgb24")
                container.mux(stream.encode(frame))
        for stream in streams:
            container.mux(stream.encode())
    result = fastad.detect(path, jobs=1)
    (event,) = result.events
    assert event.stream == 1
    assert 21 <= event.start < 23
    (results_path := tmp_path / "events.jsonl").write_text(result.to_json())
    assert [loaded.events for loaded in load_results(results_path)] == [[], [event]]
    (clip,) = fastad.cut_clips(results_path, tmp_path / "clips", jobs=1)
    assert np.abs(read_gray_frames(clip)[0].astype(int) - frames[180]).mean() < 10
    (labels_path := tmp_path / "labels.csv").write_text(
        "video,first_frame,last_frame\ntracks,5,9\n"
    )
    notices = fastad.evaluate(path, small_model, labels_path, jobs=1).notices
    assert f"{path}: only its first video track is evaluated" in notices


def test_flag_corrupt_events_flags_only_overlapping_events(joined_results):
    (event,) = joined_results[2].events
    assert flag_corrupt_events([event], [(0, event.start), (event.end, 99)]) == [event]
    expected = replace(event, damaged=True, reason=f"{event.reason}, in damaged footage")
    assert flag_corrupt_events([event], [(event.peak, 99)]) == [expected]


@pytest.mark.parametrize("is_old_format", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_resume_refits_only_when_footage_has_doubled(segments, tmp_path, is_old_format):
    def detect_with_resume(paths):
        results = detect_all(paths, resume=tmp_path)
        if is_old_format:
            remove_fitted_seconds(tmp_path)
        return results

    detect_with_resume(segments[:1])
    assert to_json_lines(detect_with_resume(segments[:4])) == to_json_lines(
        detect_all(segments[:4])
    )
    assert [result.scan.view_file_count for result in detect_with_resume(segments)] == [4] * 5


@pytest.mark.parametrize("has_training_footage", [True, False])
def test_resume_refits_old_format_model_only_with_its_training_footage(
    tmp_path, has_training_footage
):
    old_model = fastad.load(stored_path := STORED_DIRECTORY / "cues.model")
    seconds = (
        old_model.training_frame_count * old_model.interval * (1 if has_training_footage else 0.3)
    )
    path = write_video(
        tmp_path / "yard.mp4", render_scene(seconds, [PedestrianCrossing(1)], noise_amplitude=0)
    )
    detect_all(path, resume=tmp_path)
    shutil.copy(stored_path, next(tmp_path.glob("*/view-*.model")))
    remove_fitted_seconds(tmp_path)
    (tmp_path / "index.sqlite").unlink()
    (result,) = detect_all(path, resume=tmp_path)
    assert any("0.2.0" in notice for notice in result.notices) != has_training_footage


def test_avi_segments_with_continuing_timestamps_are_joined(tmp_path, frames, small_model):
    """FFmpeg pads each later file with empty chunks, up to its start time."""
    uncut_path = write_video(tmp_path / "uncut.avi", frames, codec="mpeg4", options={"g": "10"})
    (directory := tmp_path / "segments").mkdir()
    options = {"segment_time": "11", "segment_format": "avi"}
    with (
        av.open(uncut_path) as source,
        av.open(str(directory / "%d.avi"), "w", "segment", options) as output,
    ):
        stream = output.add_stream_from_template(source.streams.video[0])
        stream.time_base = source.streams.video[0].time_base
        for packet in filter(lambda packet: packet.size, source.demux()):
            packet.stream = stream
            output.mux(packet)
    results, (uncut,) = detect_all(directory, small_model), detect_all(uncut_path, small_model)
    assert len(results) == 3
    assert_equals_uncut(results, uncut)
    (clip,) = fastad.cut_clips(results, tmp_path / "clips", jobs=1)
    (uncut_clip,) = fastad.cut_clips(uncut, tmp_path / "clips", jobs=1)
    np.testing.assert_array_equal(read_gray_frames(clip), read_gray_frames(uncut_clip))
