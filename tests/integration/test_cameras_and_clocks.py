"""Cameras and clock times of whole scans, of an index, and of stored results."""

import json
import shutil

import numpy as np
import pytest

import fastad
from fastad.core.timelines import build_timelines
from fastad.review.loading import load_results
from tests.catalog.segment_files import detect_all, write_segments
from tests.compatibility import STORED_DIRECTORY
from tests.support.media import DATA_DIRECTORY, read_gray_frames, requires_data, write_video

VIDEO_PATH = STORED_DIRECTORY / "0.6.0" / "incident.mp4"


@pytest.fixture(scope="module")
def stored_model():
    return fastad.load(VIDEO_PATH.with_name("cues.model"))


@pytest.fixture(scope="module")
def frames():
    return np.asarray(read_gray_frames(VIDEO_PATH))[:45]


def copy_video(directory, *names):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(VIDEO_PATH, directory / name)


def list_timelines(results):
    return {timeline.name: len(timeline.offsets) for timeline in build_timelines(results)}


def test_cameras_with_one_view_and_model_stay_apart(frames, stored_model, tmp_path):
    for shade, name in enumerate(["north/ch01", "north/ch02", "south/ch01", "north/gate"]):
        site, camera = name.split("/")
        pattern = camera + "_{time:%Y%m%d_%H%M%S}.mp4"
        write_segments(tmp_path / site, frames + shade, [0, 15, 30, 45], pattern)
    results = detect_all(tmp_path, stored_model)
    assert list_timelines(results) == {"north/ch01": 3, "ch02": 3, "gate": 3, "south/ch01": 3}
    for timeline in build_timelines(results):
        assert list(timeline.offsets.values()) == [0, 1.5, 3]
        assert timeline.missing_ranges == timeline.unscanned_ranges == []
    (alone,) = detect_all(results[1].path, stored_model)
    assert (alone.camera.id, alone.camera.name) == (results[0].camera.id, "ch01")


def test_camera_keeps_one_timeline_when_its_view_and_size_change(frames, stored_model, tmp_path):
    write_video(tmp_path / "ch4_20260314_120000.mp4", frames[:10])
    write_video(tmp_path / "ch4_20260314_230000.mp4", frames[:10, ::-2, ::-2].copy())
    (tmp_path / "ch4_20260314_233000.mp4").touch()
    day, night, empty = detect_all(tmp_path, stored_model)
    assert day.camera.id == night.camera.id
    recording = fastad.Result.from_json(empty.to_json()).recording
    assert (recording.camera_id, f"{recording.start_time:%H:%M}") == (day.camera.id, "23:30")


def test_unrelated_names_are_grouped_by_view(frames, stored_model, tmp_path):
    directory = tmp_path / "yard"
    directory.mkdir()
    write_video(directory / "monday.mp4", frames[:10])
    write_video(directory / "lobby.mp4", frames[:10, ::-1, ::-1].copy())
    write_video(directory / "friday.mp4", frames[30:40])
    assert list_timelines(detect_all(directory, stored_model)) == {"yard": 2, "lobby": 1}


def test_ambiguous_date_is_reported_once_and_the_pattern_settles_it(frames, stored_model, tmp_path):
    write_segments(tmp_path, frames, [0, 20, 40], "gate_03-04-2026_{time:%H-%M-%S}.mp4")
    results = detect_all(tmp_path, stored_model)
    assert [result.recording.clock for result in results] == [None, None]
    assert [[d.code for d in r.diagnostics] for r in results] == [["clock_ambiguous"], []]
    results = detect_all(tmp_path, stored_model, recorded_at="%d-%m-%Y*%H-%M-%S", time_zone="-03")
    assert results[1].recording.start_time.isoformat() == "2026-04-03T23:59:52-03:00"


def test_cached_scan_follows_the_time_zone(stored_model, tmp_path):
    copy_video(tmp_path, "in/a_20260314_080000.mp4")
    for zone, offset in ("Asia/Tokyo", "+09:00"), ("Europe/Berlin", "+01:00"):
        (result,) = detect_all(tmp_path / "in", stored_model, resume=tmp_path / "i", time_zone=zone)
        assert result.recording.start_time.isoformat() == f"2026-03-14T08:00:00{offset}"
        (match, *_) = fastad.search(tmp_path / "i")
        assert match.time.isoformat().endswith(offset)
    assert result.scan.is_reused


def test_index_distinguishes_namesakes_from_separate_runs(stored_model, tmp_path):
    copy_video(tmp_path, "north/ch01_20260314_080000.mp4", "south/ch01_20260314_090000.mp4")
    for site in ("north", "south"):
        detect_all(tmp_path / site, stored_model, resume=tmp_path / "index")

    def find_cameras(name):
        return {match.camera for match in fastad.search(tmp_path / "index", camera=name)}

    assert find_cameras("ch01") == {"north/ch01", "south/ch01"}
    assert find_cameras("south/ch01") == {"south/ch01"}


@pytest.mark.parametrize("release", ["0.2.0", "0.6.0"])
def test_results_of_earlier_releases_get_cameras_and_clocks(release, tmp_path):
    fields = json.loads((STORED_DIRECTORY / release / "cues.jsonl").read_text().splitlines()[0])
    paths = [f"/site/2026-03-14/{hour}/ch4_20260314_{hour}0000.mp4" for hour in ("08", "09")]
    lines = [json.dumps(fields | {"path": path, "recorded_at": None}) for path in paths]
    (tmp_path / "r.jsonl").write_text("\n".join(lines))
    results = load_results(tmp_path / "r.jsonl", time_zone="Europe/Berlin")
    assert list_timelines(results) == {"ch4": 2}
    assert results[1].recording.start_time.isoformat() == "2026-03-14T09:00:00+01:00"
    moved = load_results(results, time_zone="Asia/Tokyo")
    assert moved[1].recording.start_time.isoformat() == "2026-03-14T09:00:00+09:00"


@requires_data
def test_dhav_timestamps_are_the_local_time(stored_model):
    path = DATA_DIRECTORY / "cameras" / "junction_dahua.dav"
    result = fastad.detect(path, stored_model, end=1, time_zone="America/Sao_Paulo", jobs=1)
    assert result.recording.start_time.isoformat() == "2026-07-09T07:00:00-03:00"
