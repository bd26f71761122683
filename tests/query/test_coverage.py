"""What a search says that it could not see."""

from datetime import datetime

import numpy as np
import pytest

import fastad
from fastad.store.coverage import ScanMode
from fastad.store.schema import AREA_SHAPE
from tests.support.index_rows import add_recording, create_crossing
from tests.support.media import write_video

LEFT_HALF = np.packbits(np.indices(AREA_SHAPE)[1] < AREA_SHAPE[1] / 2).tobytes()


def at(time_of_day):
    return f"2026-03-14T{time_of_day}+01:00"


def test_gaps_between_and_within_files_are_listed(tmp_path):
    add_recording(tmp_path, "a", at("08:00"), scanned_ranges=[(0, 20), (30, 60)])
    add_recording(tmp_path, "b", at("08:01:01"))  # its name is rounded
    add_recording(tmp_path, "c", at("09:00"))
    assert fastad.search(tmp_path, start=at("08:00:30"), end="08:02").notes == []
    result = fastad.search(tmp_path)
    assert result.notes == [
        "gate: not scanned: 2026-03-14 08:00:20 to 08:00:30 (10.0 s) and "
        "2026-03-14 08:02:01 to 09:00:00 (57 min 59 s)"
    ]
    assert result.unscanned["gate"][1][1] == datetime.fromisoformat(at("09:00"))
    assert result.description == "Tracks on gate, from 2026-03-14 08:00:00 to 09:01:00"


def test_range_beyond_the_footage_is_not_scanned(tmp_path):
    add_recording(tmp_path, "a", at("08:00"))
    add_recording(tmp_path, "b", at("08:00"), camera="yard", duration=600)
    (note,) = fastad.search(tmp_path).notes
    assert note.startswith("gate: not scanned: 2026-03-14 08:01:00 to 08:10:00")
    for bounds in ({"start": "yesterday"}, {"end": "2026-03-13"}, {"start": "2999-01-01"}):
        assert fastad.search(tmp_path, camera="gate", **bounds).notes == [
            "gate: nothing was scanned in this range; the index has its footage "
            "from 2026-03-14 08:00:00 to 08:01:00"
        ]
    (note,) = fastad.search(tmp_path, camera="gate", start=at("08:00")).notes
    assert note.startswith("gate: not scanned: 2026-03-14 08:01:00 to 20")  # until now


@pytest.mark.parametrize("start", [at("08:00"), None])
@pytest.mark.parametrize(
    ("scan_mode", "region", "expected", "is_blind"),
    [
        (ScanMode(guarantee=2), (), "can miss what is in view for under 2 s", False),
        (ScanMode(has_tracks=False), (), "its model tracks no objects", True),
        (ScanMode(area=LEFT_HALF), (), "excluded about 49% of the frame", False),
        (ScanMode(area=LEFT_HALF), "400,0,9,9", "excluded all of the region", True),
        (ScanMode(area=LEFT_HALF), "0,0,322,480", None, False),
    ],
)
def test_limits_of_the_scan_are_stated(tmp_path, start, scan_mode, region, expected, is_blind):
    add_recording(tmp_path, "a", start, scan_mode=scan_mode)
    result = fastad.search(tmp_path, region=region)
    assert [expected in note and "1 min 00 s" in note for note in result.notes] == [True] * bool(
        expected
    )
    assert bool(result.unscanned.get("gate")) == bool(is_blind and start)


def test_footage_without_a_clock_is_named_in_a_timed_search(tmp_path):
    add_recording(
        tmp_path, "a", None, [create_crossing("a", 1)], camera="shed", scanned_ranges=[(0, 40)]
    )
    add_recording(tmp_path, "b", at("08:00"), [create_crossing("b", 5)])
    result = fastad.search(tmp_path)
    assert [(match.id, bool(match.time)) for match in result] == [("b", True), ("a", False)]
    assert result.notes == ["shed: not scanned: 20.0 s in 1 file"]
    for bounds in ({"start": at("08:00")}, {"end": at("08:01")}):
        result = fastad.search(tmp_path, **bounds)
        assert [match.id for match in result] == ["b"]
        assert "shed: not searched: 1 file whose clock time is unknown" in result.notes[-1]


def test_failed_files_are_listed_unless_they_are_out_of_scope(tmp_path):
    add_recording(tmp_path, "good", at("08:00"))
    add_recording(tmp_path, "empty", None, camera=None, duration=0, error="no video stream")
    add_recording(tmp_path, "cut", at("08:00"), camera="yard", error="truncated")
    add_recording(tmp_path, "old", "2026-03-01T08:00+01:00", error="truncated")
    bounds = {"start": at("08:00"), "end": "08:01"}
    notes = [
        f"unreadable footage in {tmp_path}/{t}"
        for t in ("cut: truncated", "empty: no video stream")
    ]
    assert fastad.search(tmp_path, **bounds).notes == notes
    assert fastad.search(tmp_path, camera="gate", **bounds).notes == notes[1:]


def test_empty_index_says_so(tmp_path):
    add_recording(tmp_path, "empty", None, camera=None, duration=0)
    assert fastad.search(tmp_path).notes == ["the index has no footage"]


def test_unfinished_scan_is_noted_until_one_completes(tmp_path, model, incident_frames):
    footage, directory = tmp_path / "footage", tmp_path / "index"
    footage.mkdir()
    write_video(footage / "gate_20260314_080000.mp4", incident_frames[:20])
    fastad.index(footage, directory, model, jobs=1)
    results = fastad.detect_all(footage, model, resume=directory, jobs=1)
    next(results)
    results.close()
    assert "running or was interrupted" in fastad.search(directory).notes[-1]
    fastad.index(footage, directory, model, jobs=1)
    assert fastad.search(directory).notes == []
