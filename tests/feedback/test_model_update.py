"""Model updates from verdicts."""

import os
import shutil
from dataclasses import replace

import numpy as np
import pytest

import fastad
from tests.support import injection
from tests.support.cli import run_cli
from tests.support.media import DATA_DIRECTORY, requires_data, write_video


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_labeled_videos(model, **verdicts):
    """Write NAME.mp4 for each NAME=(frames, label), and label all of its events in v.csv."""
    with open("v.csv", "w") as file:
        print("video,start,end,verdict", file=file)
        for name, (frames, verdict) in verdicts.items():
            events = fastad.detect(write_video(f"{name}.mp4", frames), model).events
            assert events
            for event in events:
                print(f"{name}.mp4,{event.start},{event.end},{verdict}", file=file)


def inject_crossing_object(normal_frames, start=0, top=50, speed=6, left=10):
    """Return 12 s of frames in which an object moves horizontally at `speed` pixels per frame."""
    frame_count = min(40, 260 // abs(speed))
    return injection.inject_object(
        normal_frames[start:][:120], 50, 50 + frame_count, (left, top), (speed, 0), (40, 30)
    )[0]


def test_normal_verdict_suppresses_only_similar_events(model, normal_frames):
    reverse_crossing = inject_crossing_object(normal_frames, 100, speed=-6, left=270)
    write_labeled_videos(
        model,
        delivery=(inject_crossing_object(normal_frames), "normal"),
        thief=(reverse_crossing, "incident"),
    )
    correction = fastad.correct(model, "v.csv")
    assert (
        correction.normal,
        correction.silent,
        correction.incidents,
        correction.firing,
        correction.notes,
    ) == (1, 1, 1, 1, [])
    correction.model.save("m")
    has_events = {
        name: bool(fastad.detect(frames, fastad.load("m")).events)
        for name, frames in {
            "marked normal": "delivery.mp4",
            "the same on another day": inject_crossing_object(normal_frames, 300, top=53, left=14),
            "no one": normal_frames,
            "marked incident": "thief.mp4",
            "much faster": inject_crossing_object(normal_frames, 200, speed=18),
            "elsewhere": inject_crossing_object(normal_frames, 200, top=2),
        }.items()
    }
    assert list(has_events.values()) == [False] * 3 + [True] * 3, has_events


def test_incident_takes_precedence_over_identical_normal_clip(model, normal_frames):
    other_crossing = inject_crossing_object(normal_frames, top=2, speed=-6, left=270)
    crossing = inject_crossing_object(normal_frames)
    write_labeled_videos(
        model, a=(crossing, "normal"), b=(crossing, "incident"), c=(other_crossing, "normal")
    )
    correction = fastad.correct(model, "v.csv")
    assert [bool(fastad.detect(f"{n}.mp4", correction.model).events) for n in "abc"] == [
        True,
        True,
        False,
    ]
    assert (correction.normal, correction.silent) == (2, 1)
    assert "a.mp4 at 00:00:05" in correction.notes[0]


def test_stationary_object_and_new_background_can_be_suppressed(model, normal_frames):
    parked = injection.inject_object(normal_frames[:200], 90, 200, (200, 60), (0, 0), (50, 40))[0]
    night = np.concatenate(
        [
            normal_frames[:130],
            normal_frames[130:230].swapaxes(1, 2)[:, 40:280].repeat(4, 2)[..., ::3],
        ]
    )
    write_labeled_videos(model, parked=(parked, "normal"), night=(night, "normal"))
    assert fastad.detect("night.mp4", model).events[0].cue == "camera"
    updated_model = fastad.correct(model, "v.csv").model
    assert fastad.detect("parked.mp4", updated_model).events == []
    assert "camera" not in [event.cue for event in fastad.detect("night.mp4", updated_model).events]


def test_sparse_combination_method_suppresses_false_positive(paper_model, normal_frames):
    other_crossing = inject_crossing_object(normal_frames, top=2, speed=-6, left=270)
    write_labeled_videos(
        paper_model,
        a=(inject_crossing_object(normal_frames, top=90), "normal"),
        b=(other_crossing, "incident"),
    )
    updated_model = fastad.correct(paper_model, "v.csv").model
    assert [bool(fastad.detect(f"{name}.mp4", updated_model).events) for name in "ab"] == [
        False,
        True,
    ]


@pytest.mark.slow
def test_fit_command_applies_verdicts_with_and_without_model(sample_directory, full_scene_frames):
    shutil.copy(sample_directory / "scene.model", "m")
    write_labeled_videos(None, day=(full_scene_frames, "normal"))
    for arguments in (["--model", "m"], ["day.mp4"], [sample_directory / "normal.mp4"]):
        cli_result = run_cli("fit", *arguments, "--verdicts", "v.csv", "-o", "new")
        assert (
            cli_result.stdout
            == "new  marked normal: 1 of 1 suppressed; incidents: 0 of 0 detected\n"
        )
        assert fastad.detect("day.mp4", fastad.load("new")).events == []
    os.remove("day.mp4")
    missing_video_result = run_cli("fit", "--model", "m", "--verdicts", "v.csv", "-o", "never")
    assert (missing_video_result.exit_code, os.path.exists("never")) == (1, False)
    assert "day.mp4: not found in the working directory" in missing_video_result.stderr


@pytest.mark.slow
def test_correct_uses_scan_frame_rate_without_timestamps(full_scene_frames):
    write_video("day.h264", full_scene_frames[:, ::2, ::2].repeat(2, axis=0), 25)
    (event,) = fastad.detect("day.h264").events
    with open("v.csv", "w") as file:
        print(f"video,start,end,verdict\nday.h264,{event.start},{event.end},incident", file=file)
    assert fastad.correct(None, "v.csv", "day.h264").firing == 1


def test_verdicts_on_another_view_are_skipped(model, incident_frames):
    other = incident_frames.swapaxes(1, 2)[:, 40:280].repeat(4, 2)[..., ::3]
    write_labeled_videos(model, ours=(incident_frames, "incident"), other=(other, "normal"))
    correction = fastad.correct(model, "v.csv")
    assert correction.model.compute_digest() == model.compute_digest()
    assert "shows another view" in correction.notes[0]
    assert "not among the inputs" in fastad.correct(model, "v.csv", "ours.mp4").notes[0]
    with pytest.raises(fastad.LabelError, match="matches none"):
        fastad.correct(model, "v.csv", write_video("third.mp4", incident_frames[:9]))
    os.remove("other.mp4")
    with pytest.raises(fastad.LabelError, match=r"line 3: 'other\.mp4' is neither an input nor"):
        fastad.correct(model, "v.csv", "ours.mp4")


@pytest.mark.slow
@requires_data
def test_correct_removes_false_alarms_and_keeps_incidents_on_ped2():
    ped2 = DATA_DIRECTORY / "ucsd" / "ped2"
    model = replace(fastad.fit(sorted(ped2.glob("train/*"))[:6]), threshold=1.2)
    false_alarms = [
        (result.path, event)
        for result in fastad.detect_all(sorted(ped2.glob("train/*"))[6:], model)
        for event in result.events
    ]
    with open("v.csv", "w") as file:
        print("video,start,end,verdict", file=file)
        print(
            *(f"{path},{event.start},{event.end},normal" for path, event in false_alarms),
            sep="\n",
            file=file,
        )
    updated_model = fastad.correct(model, "v.csv").model
    remaining_events = [
        event
        for result in fastad.detect_all(sorted({path for path, _ in false_alarms}), updated_model)
        for event in result.events
    ]
    assert (len(false_alarms) > 2, remaining_events) == (True, [])
    assert all(result.events for result in fastad.detect_all(ped2 / "test", updated_model))
