"""Reports, clips and verdicts from the alerts that `watch` printed."""

import json
import math
import shutil
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import numpy as np
import pytest

import fastad
from fastad.core.timelines import build_timelines
from fastad.review.loading import load_results
from tests.compatibility import RELEASES, STORED_DIRECTORY
from tests.support.cli import run_cli
from tests.support.media import read_gray_frames, write_video
from tests.support.numbered_video import write_verdicts

REFERENCE_DIRECTORY = STORED_DIRECTORY / "0.3.0"


@pytest.fixture(scope="module")
def stored_model():
    return fastad.load(REFERENCE_DIRECTORY / "cues.model")


@pytest.fixture(scope="module")
def alerts(tmp_path_factory, stored_model):
    """The open and the closed alert of one event, with its snapshot and clip."""
    directory = tmp_path_factory.mktemp("alerts")
    frames = read_gray_frames(REFERENCE_DIRECTORY / "incident.mp4")
    path = write_video(directory / "gate.mp4", np.asarray(frames), options={"g": "15"})
    options = {"clips": directory, "state": directory, "speed": math.inf, "names": ["gate"]}
    watch = fastad.Watch([str(path)], stored_model, **options)
    return [message for message in watch if isinstance(message, fastad.Alert)]


def assert_clip_is_aligned(result, video_path):
    """Assert that the event's peak in its clip is the frame that `watch` scored."""
    (event,) = result.events
    peak_frame = read_gray_frames(result.path)[round(10 * event.peak)].astype(int)
    differences = np.abs(read_gray_frames(video_path) - peak_frame).mean(axis=(1, 2))
    assert differences.argmin() == event.peak_frame


def test_alerts_become_one_result_on_their_clip(alerts):
    (result,) = load_results([*alerts[::-1], fastad.Notice("gate", "lost", "no video")], jobs=1)
    assert (result.events[0].id, result.events[0].time) == (alerts[0].id, alerts[0].time)
    assert (result.path, result.alert.is_closed) == (alerts[0].clip, True)
    assert_clip_is_aligned(result, Path(result.path).with_name("gate.mp4"))
    assert fastad.Result.from_json(result.to_json()).to_json() == result.to_json()


@pytest.mark.parametrize("release", RELEASES)
def test_stored_alerts_are_aligned_by_their_snapshot(release):
    (result,) = load_results(STORED_DIRECTORY / release / "alerts.jsonl", jobs=1)
    assert_clip_is_aligned(result, STORED_DIRECTORY / release / "incident.mp4")


def test_file_of_several_killed_runs_keeps_every_complete_alert(alerts, tmp_path):
    later = replace(alerts[0], id="later", time=alerts[0].time + timedelta(hours=1))
    opened, closed, unclosed, other = (
        alert.to_json() for alert in (*alerts, later, replace(alerts[1], source="yard"))
    )
    notice = fastad.Notice("gate", "lost", '{"source": ').to_json()
    text = f"{opened}\n{notice}\n{closed}\n{opened[:50]}{unclosed}{other}\n{closed[:5]}"
    (path := tmp_path / "alerts.jsonl").write_text(text)
    notes = []
    results = load_results([path, REFERENCE_DIRECTORY / "cues.jsonl"], None, 1, notes.append)
    assert len(notes) == 2
    scan, gate, yard = build_timelines(results)
    assert (scan.is_live, gate.name, yard.name) == (False, "gate (live)", "yard (live)")
    assert [result.alert.is_closed for result in gate.offsets] == [True, False]
    assert list(gate.offsets.values()) == pytest.approx([0, 3600])


@pytest.mark.parametrize("clip_directory", ["alerts", "."])
@pytest.mark.parametrize("prefix", ["/srv/site/alerts/", "C:\\site\\alerts\\"])
def test_moved_clip_is_found_beside_the_alerts_file(alerts, tmp_path, prefix, clip_directory):
    (tmp_path / "alerts").mkdir()
    clip_path = Path(shutil.copy(alerts[1].clip, tmp_path / clip_directory))
    alert = replace(alerts[1], clip=prefix + clip_path.name)
    (path := tmp_path / "alerts.jsonl").write_text(alert.to_json())
    (result,) = load_results(path, jobs=1)
    assert (result.path, result.alert.clip_error) == (str(clip_path), None)


def test_empty_file_is_an_error_only_without_other_inputs(alerts, tmp_path):
    (path := tmp_path / "alerts.jsonl").touch()
    cli_result = run_cli("report", path, "-o", tmp_path / "r.html", "--jobs", 1)
    assert (cli_result.exit_code, cli_result.stderr.count("contains no results or alerts")) == (
        1,
        1,
    )
    assert not (tmp_path / "r.html").exists()
    assert len(load_results([path, *alerts], jobs=1)) == 1


def test_verdict_on_alert_updates_the_model(alerts, stored_model, tmp_path):
    (result,) = load_results(alerts, jobs=1)
    (event,) = result.events
    verdicts = write_verdicts(tmp_path / "v.csv", (result.path, event.start, event.end, "normal"))
    correction = fastad.correct(stored_model, verdicts, jobs=1)
    assert (correction.normal, correction.silent) == (1, 1)


def test_normal_clip_excludes_the_event_of_another_alert(alerts, tmp_path):
    closed = alerts[1]
    earlier = replace(
        closed,
        id="earlier",
        time=closed.time - timedelta(seconds=2),
        event=replace(closed.event, start=3.2, peak=3.5, end=4.0),
        clip=shutil.copy(closed.clip, tmp_path),
    )
    with open(earlier.clip, "ab") as file:
        file.write(b"\0\0\0\x08free")  # an empty box, for a different content ID
    time_range = closed.event.start - closed.clip_start, closed.event.end - closed.clip_start
    verdicts = write_verdicts(tmp_path / "v.csv", (closed.clip, *time_range, "normal"))
    fastad.cut_clips([earlier, closed], tmp_path / "out", verdicts=verdicts, jobs=1)
    (clip,) = (tmp_path / "out" / "normal").iterdir()
    assert len(read_gray_frames(clip)) <= 80  # from 4 s to the end of the video


@pytest.mark.slow
def test_page_previews_alerts_and_refuses_verdicts_without_a_clip(browser, alerts, tmp_path):
    closed = alerts[1]
    snapshot_only = replace(closed, source="yard", id="b", clip="missing.mp4")
    no_files = replace(alerts[0], source="roof", id="c", clip=None, snapshot=None)
    path = tmp_path / "report.html"
    fastad.report([closed, snapshot_only, no_files], path, jobs=1, on_problem=pytest.fail)
    with browser.open_page(path) as page:
        rows = {name: f"li:nth-child({i})" for i, name in enumerate(page.get_texts(".source"), 1)}
        assert "scanned" not in page.get_text("header")
        assert len(page.get_texts("li img")) == 2
        page.click(rows["roof (live)"])
        assert "requires --clips" in page.get_text(".viewer-message")
        assert "never closed" in page.get_text("#duration")
        page.click(rows["yard (live)"])
        page.press_keys("n")
        assert "missing.mp4" in page.get_text("#verdict-error")
        assert not page.find("#export").is_enabled()
        page.click(rows["gate (live)"])
        page.press_keys("n")
        assert page.find("#export").is_enabled()
        data = json.loads(page.get_text("#data"))
    assert not any("timestamps" in r for camera in data["cameras"] for r in camera["recordings"])
