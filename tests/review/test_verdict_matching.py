"""Matching of verdicts to recordings and events, and protection of verdict files."""

import os
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

import fastad
from fastad.core.frame_scores import FrameScores
from fastad.core.result import ScanInfo
from fastad.utils.timecodes import TimeRange
from tests.support.cli import run_cli
from tests.support.media import write_video
from tests.support.numbered_video import (
    create_result,
    list_clips,
    read_frame_numbers,
    write_numbered_video,
    write_verdicts,
)

VIDEO_PATH = "yard/0800.mp4"


@pytest.fixture
def results_by_day(tmp_path, monkeypatch):
    """Results of different videos at VIDEO_PATH in mon/ and tue/. Changes directory to tue/."""
    results = {}
    for day, first_number in (("mon", 0), ("tue", 1000)):
        write_numbered_video(tmp_path / day / VIDEO_PATH, 200, first_number)
        monkeypatch.chdir(tmp_path / day)
        results[day] = create_result(VIDEO_PATH, 200, (8, 10))
        Path("r.jsonl").write_text(results[day].to_json())
    return results


def cut_clips(results, *verdicts, **options):
    fastad.cut_clips(results, "clips", verdicts=verdicts, jobs=1, **options)
    return list_clips("clips")


@pytest.mark.parametrize("kind", ["ID", "path", "name", "stem", "deleted", "parent"])
def test_verdict_is_rejected_for_different_file_with_same_name(results_by_day, kind):
    video = {"name": "0800.mp4", "stem": r"YARD\0800"}.get(kind, VIDEO_PATH)
    path = {"ID": "v.csv", "parent": "../v.csv"}.get(kind, "../mon/v.csv")
    write_verdicts(path, (video, 8, 10, "normal", *[results_by_day["mon"]] * (kind == "ID")))
    if kind == "deleted":
        os.remove(f"../mon/{VIDEO_PATH}")
    with pytest.raises(fastad.LabelError, match=r"line 2: .* (is another recording|could be)"):
        cut_clips(results_by_day["tue"], path)
    assert not Path("clips").exists()


@pytest.mark.parametrize("has_ids", [False, True])
def test_verdict_files_match_videos_in_their_directories(results_by_day, has_ids):
    for day, label in (("mon", "normal"), ("tue", "incident")):
        write_verdicts(
            f"../{day}/v.csv", (VIDEO_PATH, 8, 10, label, *[results_by_day[day]] * has_ids)
        )
    cut_clips(["../mon/r.jsonl", "r.jsonl"], "../mon/v.csv", "v.csv")
    (normal,), (abnormal,) = (Path("clips").glob(f"{label}/*") for label in ("normal", "abnormal"))
    assert (read_frame_numbers(normal)[0], read_frame_numbers(abnormal)[0]) == (50, 1050)


def test_verdicts_without_content_id_match_by_name(results_by_day):
    write_verdicts("../downloads/v.csv", (VIDEO_PATH, 8, 10, "normal"))
    recording = replace(results_by_day["tue"].recording, content_id=None)
    Path("r.jsonl").write_text(replace(results_by_day["tue"], recording=recording).to_json())
    assert cut_clips("r.jsonl", "../downloads/v.csv") == ["normal/0800_00-00-08.mp4"]


def test_verdict_follows_renamed_video_among_inputs(results_by_day):
    write_verdicts("v.csv", (VIDEO_PATH, 8, 10, "incident", results_by_day["tue"]))
    os.rename(VIDEO_PATH, "kept.mp4")
    shutil.copy(f"../mon/{VIDEO_PATH}", VIDEO_PATH)
    results = [create_result(name, 200, (8, 10)) for name in (VIDEO_PATH, "kept.mp4")]
    expected = ["abnormal/kept_00-00-08.mp4", "unreviewed/0800_00-00-08.mp4"]
    assert cut_clips(results, "v.csv") == expected


@pytest.mark.parametrize("has_id", [False, True])
def test_correct_ignores_different_file_with_same_name(
    sample_directory, model, tmp_path, monkeypatch, has_id
):
    for path, name in ((f"mon/{VIDEO_PATH}", "normal.mp4"), (f"tue/{VIDEO_PATH}", "incident.mp4")):
        (tmp_path / path).parent.mkdir(parents=True)
        shutil.copy(sample_directory / name, tmp_path / path)
    monday_result = create_result(tmp_path / "mon" / VIDEO_PATH, 200)
    verdicts = write_verdicts(
        tmp_path / "mon/v.csv", (VIDEO_PATH, 5, 9, "normal", *[monday_result] * has_id)
    )
    if has_id:
        os.renames(monday_result.path, tmp_path / "mon/archive/2026/renamed.mp4")
    monkeypatch.chdir(tmp_path / "tue")
    correction = fastad.correct(model, verdicts, jobs=1)
    assert (correction.normal, correction.model.compute_digest()) == (1, model.compute_digest())
    shutil.rmtree(tmp_path / "mon" / ("archive" if has_id else VIDEO_PATH), ignore_errors=True)
    Path(monday_result.path).unlink(missing_ok=True)
    with pytest.raises(fastad.FastadError, match=r"does not match the content_id|could be"):
        fastad.correct(model, verdicts, jobs=1)


def test_correct_rejects_training_input_with_same_name(results_by_day):
    verdicts = write_verdicts("../mon/v.csv", (VIDEO_PATH, 8, 10, "normal"))
    with pytest.raises(fastad.LabelError, match="is another recording"):
        fastad.correct(None, verdicts, "yard")


def test_correct_follows_verdict_across_file_boundary(
    model, incident_frames, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    names = ["cam_20260314_080000.mp4", "cam_20260314_080006.mp4"]
    for name, frames in zip(names, (incident_frames[:60], incident_frames[60:]), strict=True):
        write_video(name, frames)
    (event,), _ = (result.events for result in fastad.detect_all(names, model, jobs=1))
    assert event.start < 6 < 8 < event.end
    write_verdicts("v.csv", (names[0], event.start, event.end, "normal"))
    corrected = fastad.correct(model, "v.csv", jobs=1).model
    assert [result.events for result in fastad.detect_all(names, corrected, jobs=1)] == [[], []]


@pytest.mark.parametrize(
    ("event_ranges", "expected"),
    [
        ([(3.5, 4.5), (12.2, 13)], []),  # a higher threshold
        ([(3, 3.6), (4.4, 5), (11, 15, 12.5)], []),  # split, and longer
        ([(3, 5), (7, 8), (12, 14)], ["unreviewed/0800_00-00-07.mp4"]),
    ],
)
def test_verdicts_apply_after_event_bounds_change(results_by_day, event_ranges, expected):
    write_verdicts("v.csv", (VIDEO_PATH, 3, 5, "normal"), (VIDEO_PATH, 12, 14, "incident"))
    reviewed_clips = ["abnormal/0800_00-00-12.mp4", "normal/0800_00-00-03.mp4"]
    assert (
        cut_clips(create_result(VIDEO_PATH, 200, *event_ranges), "v.csv")
        == reviewed_clips + expected
    )


def test_changed_verdict_removes_superseded_clip(results_by_day):
    assert cut_clips(
        results_by_day["tue"], write_verdicts("v.csv", (VIDEO_PATH, 1, 2, "normal"))
    ) == [
        "normal/0800_00-00-01.mp4",
        "unreviewed/0800_00-00-08.mp4",
    ]
    verdict_paths = ["v.csv"]
    for start, label, directory in (
        (8, "normal", "normal"),
        (7.9, "incident", "abnormal"),
        (8, "normal", "normal"),
    ):
        verdict_paths.append(
            write_verdicts(f"{len(verdict_paths)}.csv", (VIDEO_PATH, start, 10, label))
        )
        clips = cut_clips(results_by_day["tue"], *verdict_paths)
        clip_labels = [name.partition("/")[0] for name in clips if "00-00-01" not in name]
        assert (clip_labels, len(clips)) == ([directory], 2)


def test_only_clips_of_the_corrected_recording_are_removed(results_by_day):
    cut_clips("../mon/r.jsonl", write_verdicts("../mon/v.csv", (VIDEO_PATH, 8, 10, "normal")))
    Path("clips/unreviewed").mkdir()
    shutil.copy(VIDEO_PATH, "clips/unreviewed/0800_00-00-08.mp4")
    notes = []
    verdicts = write_verdicts("v.csv", (VIDEO_PATH, 8, 10, "incident"))
    assert len(cut_clips(results_by_day["tue"], verdicts, on_note=notes.append)) == 3
    assert ["is kept" in note for note in notes] == [True]


@pytest.mark.parametrize("verdict_range", [(20, 22), (500, 510), (15, 40)])
@pytest.mark.parametrize("command", ["report", "clips", "trimmed", "fit"])
def test_verdict_beyond_the_end_is_an_error(
    results_by_day, sample_directory, command, verdict_range
):
    write_verdicts("v.csv", (VIDEO_PATH, 1, 2, "incident"), (VIDEO_PATH, *verdict_range, "normal"))
    if command == "trimmed":
        result = replace(
            results_by_day["tue"],
            frames=FrameScores(results_by_day["tue"].score_rows[:120]),
            scan=ScanInfo(threshold=3.0, time_range=TimeRange(0, 12)),
        )
        Path("r.jsonl").write_text(result.to_json())
    arguments = {
        "clips": ["report", "r.jsonl", "--clips", "out"],
        "fit": ["fit", "--model", sample_directory / "scene.model", "-o", "out"],
    }.get(command, ["report", "r.jsonl", "-o", "out"])
    cli_result = run_cli(*arguments, "--verdicts", "v.csv", "--jobs", 1)
    assert (cli_result.exit_code, os.path.exists("out")) == (1, False)
    assert "line 3" in cli_result.stderr
    assert f"is beyond the end of {VIDEO_PATH}, which ends at 00:00:20.0" in cli_result.stderr


def test_verdict_beyond_scanned_range_is_accepted(results_by_day):
    result = replace(
        results_by_day["tue"],
        frames=FrameScores(results_by_day["tue"].score_rows[:120]),
        scan=ScanInfo(threshold=3.0, time_range=TimeRange(0, 12)),
    )
    verdicts = write_verdicts("v.csv", (VIDEO_PATH, 18, 20, "incident"))
    assert "abnormal/0800_00-00-18.mp4" in cut_clips(result, verdicts)


def test_invalid_content_id_is_rejected(results_by_day):
    Path("v.csv").write_text(
        f"video,start,end,verdict,content_id\n{VIDEO_PATH},8,10,normal,1.2E+15"
    )
    with pytest.raises(fastad.LabelError, match=r"line 2: '1.2E\+15' is not a content_id"):
        cut_clips(results_by_day["tue"], "v.csv")


@pytest.mark.parametrize(
    "content",
    [
        b"video,start,end,verdict\na.mp4,1,2,normal\n",
        "Monday\r\n\r\nVerdict\tVideo\tStart\tEnd\r\nnormal\té.mp4\t1\t2".encode("utf-16"),
        '"video";"start";"end";"verdict"\né.mp4;1;2;normal'.encode("cp1252"),
    ],
)
def test_no_output_overwrites_verdicts(results_by_day, model, content):
    Path("marks.txt").write_bytes(content)
    os.symlink("marks.txt", "link")
    for arguments in (
        ["detect", VIDEO_PATH, "--scores"],
        ["detect", VIDEO_PATH, "--report"],
        ["report", "r.jsonl", "-o"],
        ["fit", VIDEO_PATH, "-o"],
        ["demo", "-o"],
    ):
        cli_result = run_cli(*arguments, "link")
        assert (cli_result.exit_code, "link is a verdict file" in cli_result.stderr) == (2, True)
    for write_output in (model.save, lambda path: fastad.report(results_by_day["tue"], path)):
        with pytest.raises(ValueError, match="is a verdict file"):
            write_output("marks.txt")
    assert Path("marks.txt").read_bytes() == content


def test_report_overwrites_existing_report(results_by_day):
    for _ in range(2):
        assert run_cli("report", "r.jsonl", "-o", "r.html", "--jobs", 1).exit_code == 0
