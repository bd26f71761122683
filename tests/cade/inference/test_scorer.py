"""Scoring with a finished run."""

import json
import shutil
from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest
import safetensors.numpy
from click.testing import CliRunner

import cade
import fastad
from cade.cli import score
from cade.data import dataset, feature_files
from fastad.core.frame_scores import FrameScores
from fastad.core.recording import AdjacentFile, Camera, Recording
from fastad.core.result import ScanInfo
from fastad.extension import snippets
from fastad.scoring.event_builder import Event
from fastad.scoring.frame_scorer import SCORE_ROW_DTYPE
from fastad.utils.timecodes import TimeRange
from tests.cade.support.backbones import create_frames, write_exported_module
from tests.cade.support.factories import (
    create_random_features,
    create_small_settings,
    create_video_specs,
    save_array,
    write_dataset,
)
from tests.support.media import read_gray_frames, write_video
from tests.support.numbered_video import create_result


@pytest.fixture(scope="module")
def scorer(site_directory):
    return cade.Scorer(site_directory / "run")


@pytest.fixture(scope="module")
def video_path(tmp_path_factory):
    """Return an 80 s video with an anomaly from 48 to 51.2 s."""
    path = tmp_path_factory.mktemp("day") / "day.mp4"
    return write_video(path, create_frames(800, [(480, 512)], 9), options={"g": "20"})


def invoke_score_command(*arguments):
    return CliRunner().invoke(score.command, list(map(str, arguments)))


def create_detection_result(video, *event_specs, first_frame=0):
    """Return a `fastad.Result` with (start, end, cue) events in descending order of score."""
    events = [
        Event(
            start / 10,
            end / 10,
            start / 10,
            start,
            end - 1,
            start,
            50.0 - index,
            (index, 2, 3, 4),
            "it moved",
            cue,
        )
        for index, (start, end, cue) in enumerate(event_specs)
    ]
    score_rows = np.zeros(800 - first_frame, SCORE_ROW_DTYPE)
    score_rows["time"], score_rows["duration"] = np.arange(first_frame, 800) / 10, 0.1
    time_range = TimeRange.parse(first_frame / 10, None)
    return fastad.Result(
        Recording(str(video), size_bytes=video.stat().st_size),
        FrameScores(score_rows, first_frame=first_frame),
        events,
        camera=Camera(frame_size=(64, 48)),
        scan=ScanInfo(threshold=3.0, time_range=time_range),
    )


def test_score_command_detects_and_reports_anomaly(site_directory, video_path, tmp_path):
    result = invoke_score_command(
        site_directory / "run", video_path, "--json", "--scores", tmp_path / "scores.csv"
    )
    document = json.loads(result.stdout)
    assert (document["frames"], document["duration"], document["method"]) == (800, 80, "cade:ridge")
    top_event = max(document["events"], key=lambda event: event["score"])
    assert 46 <= top_event["start"] <= 48 <= top_event["peak"] < 51.2 <= top_event["end"] <= 53
    assert len((tmp_path / "scores.csv").read_text().splitlines()) == 801
    (tmp_path / "day.jsonl").write_text(result.stdout)
    fastad.report(tmp_path / "day.jsonl", tmp_path / "day.html", on_problem=pytest.fail)
    assert "like the abnormal videos" in (tmp_path / "day.html").read_text()
    assert (
        len(
            json.loads(
                invoke_score_command(site_directory / "run", video_path, "--json", "--top=3").stdout
            )["events"]
        )
        == 3
    )


def test_feature_archive_is_not_reopened_per_video(scorer, site_directory, tmp_path, monkeypatch):
    features = np.load(next((site_directory / "features").rglob("*.npy")))
    np.savez(tmp_path / "all.npz", **{f"v{index}": features for index in range(9)})
    monkeypatch.setattr(
        feature_files, "_open_archive", open_archive_spy := Mock(wraps=feature_files._open_archive)
    )
    assert [result.error for result in scorer.score_all(tmp_path / "all.npz")] == [None] * 9
    assert open_archive_spy.call_count == 2  # once to list the members, once to read them


def test_video_scores_equal_scores_of_its_features(site_directory, scorer, tmp_path):
    expected_by_path = {}
    for sidecar_path in (site_directory / "features").rglob("*.json"):
        feature_path = sidecar_path.with_name(sidecar_path.name.replace(".cade.json", ".npy"))
        expected_by_path[str(feature_path)] = scorer.score(
            json.loads(sidecar_path.read_text())["video"]
        )
    results = list(scorer.score_all(site_directory / "features"))
    assert len(results) == 8
    for result in results:
        assert result.scores.tolist() == expected_by_path[result.path].scores.tolist()
        assert result.times == pytest.approx(expected_by_path[result.path].times)
    fastad.report(results, tmp_path / "page.html", on_problem=pytest.fail)
    assert "it was scored from features" in (tmp_path / "page.html").read_text()


@pytest.mark.usefixtures("short_epochs", "_disable_plots")
@pytest.mark.parametrize("overrides", [{"method": "ridge"}, {"base": "sultani"}, {"base": "rtfm"}])
def test_scorer_reproduces_test_scores_from_training(tmp_path, overrides):
    data = write_dataset(tmp_path / "data", create_video_specs("a"), (40, 2, 6))
    cade.run(data, tmp_path / "run", create_small_settings(**overrides))
    expected = 10 * safetensors.numpy.load_file(tmp_path / "run" / "scores.safetensors")["v3"]
    np.savez(tmp_path / "all.npz", v3=np.load(data / "v3.npy"))
    crops_first = np.load(data / "v3.npy").swapaxes(0, 1)
    for scorer_input in (data / "v3.npy", tmp_path / "all.npz", crops_first):
        assert cade.Scorer(tmp_path / "run").score(scorer_input).scores == pytest.approx(
            expected, abs=0.05
        )
    with pytest.raises(cade.BackboneError, match="externally extracted features"):
        cade.Scorer(tmp_path / "run").score(create_frames(20))


def test_blockwise_pool_segments_matches_single_pass(monkeypatch):
    expected = dataset.pool_segments(array := create_random_features(101, 2, 3), 7)
    monkeypatch.setattr(dataset, "_BLOCK_ELEMENTS", 16)
    assert dataset.pool_segments(array, 7) == pytest.approx(expected)


def test_score_command_writes_a_recap(site_directory, video_path, tmp_path):
    arguments = site_directory / "run", video_path, "--top", 1, "--recap", tmp_path / "r.mp4"
    assert invoke_score_command(*arguments).exit_code == 0
    assert 60 < len(read_gray_frames(tmp_path / "r.mp4")) < 200


def test_invalid_input_does_not_stop_scoring(site_directory, video_path, tmp_path):
    save_array(tmp_path / "nan.npy", np.full((4, 48), np.nan))
    save_array(tmp_path / "narrow.npy", create_random_features(4, 47))
    (tmp_path / "junk.npy").write_text("junk")
    (tmp_path / "junk.mp4").write_text("junk")
    save_array(tmp_path / "good.npy", create_random_features(4, 48))
    names = ["nan.npy", "narrow.npy", "junk.npy", "junk.mp4", "gone.npz", "good.npy"]
    result = invoke_score_command(
        site_directory / "run", *(tmp_path / name for name in names), "--json"
    )
    errors = [json.loads(line)["error"] for line in result.stdout.splitlines()]
    assert (result.exit_code, [bool(error) for error in errors]) == (1, [True] * 5 + [False])
    assert "NaN" in errors[0]
    assert "48 features, got 47" in errors[1]
    assert "only the feature dimension is checked" in result.stderr
    assert (
        invoke_score_command(site_directory / "run", video_path, "--report", video_path).exit_code
        == 2
    )


@pytest.mark.parametrize("first_frame", [0, 50])
def test_reranking_decodes_only_padded_event_frames(scorer, video_path, monkeypatch, first_frame):
    event_specs = (100, 120, "place"), (130, 140, "camera"), (480, 512, "speed")
    original, decoded_frames, iter_snippets = (
        create_detection_result(video_path, *event_specs, first_frame=first_frame),
        [],
        snippets.iter_snippets,
    )
    monkeypatch.setattr(
        snippets,
        "iter_snippets",
        lambda frames, snippet_format: iter_snippets(
            (decoded_frames.append(frame) or frame for frame in frames), snippet_format
        ),
    )
    reranked = scorer.score(original)
    assert len(decoded_frames) == reranked.scan.analyzed_frame_count == (170 - 70) + (542 - 450)
    assert [replace(event, score=0) for event in reranked.events] == [
        replace(event, score=0) for event in original.events
    ]
    normal_score, camera_score, anomaly_score = (event.score for event in reranked.events)
    assert normal_score < camera_score == reranked.scan.threshold < anomaly_score
    assert reranked.times == pytest.approx(original.times)
    assert not reranked.scores[200 - first_frame : 440 - first_frame].any()
    assert [event.cue for event in scorer.score(original, top=1).events] == ["speed"]


def test_overlapping_events_keep_their_own_scores_and_trajectories(scorer, video_path):
    original = create_detection_result(
        video_path, (100, 520, "stillness"), (130, 160, "speed"), (480, 512, "speed")
    )
    original.events = [
        replace(event, trajectory=((event.start, event.score, *event.box),))
        for event in original.events
    ]
    reranked = scorer.score(original)
    assert reranked.scan.analyzed_frame_count == 550 - 70
    outer_score, normal_score, anomaly_score = (event.score for event in reranked.events)
    assert normal_score < reranked.scan.threshold < anomaly_score <= outer_score
    for event, expected in zip(reranked.events, original.events, strict=True):
        assert replace(event, score=0) == replace(expected, score=0)
        assert reranked.get_trajectory(event)[:, 2:].tolist() == [list(expected.box)]


def test_saved_results_are_reranked_independently(site_directory, video_path, tmp_path):
    missing_video_result = create_detection_result(video_path, (5, 9, "place"))
    missing_video_result.recording = replace(missing_video_result.recording, path="gone.mp4")
    results = [
        fastad.Result.from_error("bad.mp4", "no video"),
        missing_video_result,
        create_detection_result(video_path),
    ]
    json_lines = [
        result.to_json()
        for result in [*results, create_detection_result(video_path, (480, 512, "speed"))]
    ]
    json_lines.append(json_lines[-1].replace('"frames": 800', '"frames": 8'))
    (path := tmp_path / "day.jsonl").write_text("\n".join(json_lines))
    result = invoke_score_command(site_directory / "run", path, "--json")
    failed, missing, empty, reranked, inconsistent = map(json.loads, result.stdout.splitlines())
    assert (result.exit_code, failed["error"]) == (1, "no video")
    assert "no such recording" in missing["error"]
    assert (empty["events"], empty["analysed"], empty["complete"]) == ([], 0, True)
    assert reranked["events"][0]["score"] == max(reranked["track"]["scores"]) > 5
    assert "are inconsistent" in inconsistent["error"]


@pytest.mark.usefixtures("_disable_plots")
def test_exported_module_is_loaded_only_when_named_explicitly(site_directory, tmp_path):
    module = write_exported_module(tmp_path / "own.pt2")
    cade.extract_features(site_directory / "clips", tmp_path / "features", backbone=module)
    cade.run(tmp_path / "features", run := tmp_path / "run")
    with pytest.raises(cade.BackboneError, match=r"if you trust it, add --backbone .*own\.pt2"):
        cade.Scorer(run).score(create_frames(20))
    moved_module = shutil.move(module, tmp_path / "moved.pt2")
    assert cade.Scorer(run, backbone=moved_module).score(create_frames(120, [(48, 80)])).events


def test_event_spanning_two_files_is_rescored_in_full(scorer, tmp_path):
    frames = create_frames(200, [(110, 142)], 9)
    paths = [
        write_video(tmp_path / f"{index}.mp4", frames[100 * index :][:100]) for index in range(2)
    ]
    second = create_result(paths[1], 100).recording
    neighbor = AdjacentFile(second.path, 10.0, 10.0, second.size_bytes, second.content_id)
    first_result = create_result(
        paths[0], 100, (6, 14), frame_size=(64, 48), adjacent_files=[neighbor]
    )
    result = scorer.score(first_result)
    (event,) = result.events
    assert (result.frame_count, event.end, event.score > 5) == (100, 14, True)
    assert json.loads(result.to_json())["content_id"] == first_result.recording.content_id
