"""The manifest and the checksum list of a directory of clips."""

import hashlib
import json
from dataclasses import replace
from datetime import datetime, timedelta
from pathlib import Path

import av
import pytest

import fastad
from fastad.core.recording import AdjacentFile
from fastad.core.result import assign_ids, assign_start_time
from tests.support.cli import run_cli
from tests.support.media import read_gray_frames, write_images
from tests.support.numbered_video import (
    FPS,
    create_result,
    read_frame_numbers,
    render_numbered_frames,
    write_numbered_video,
    write_verdicts,
)

START_TIME = datetime.fromisoformat("2026-03-14T08:00:00+01:00")


def compute_sha256(path):
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()


def read_entries(name="manifest.json"):
    return {clip["file"]: clip for clip in json.loads(Path("clips", name).read_text())["clips"]}


def verify_checksums():
    """Return whether each file in SHA256SUMS has its checksum, as `sha256sum -c` does."""
    lines = (line.split("  ", 1) for line in Path("clips/SHA256SUMS").read_text().splitlines())
    return {name: compute_sha256(f"clips/{name}") == sha256 for sha256, name in lines}


def export_clips(*event_times, **options):
    """Cut clips from a.mp4 into clips/, and return the notes."""
    notes, result = [], assign_ids(create_result("a.mp4", 100, *event_times))
    fastad.cut_clips(result, "clips", lead=0.5, jobs=1, on_note=notes.append, **options)
    return notes


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_numbered_video("a.mp4", 100)


@pytest.mark.parametrize(("gop_size", "encoding"), [(10, "copied"), (100, "re-encoded")])
def test_entry_has_the_exact_times_and_sources_of_its_clip(tmp_path, gop_size, encoding):
    paths = [write_numbered_video(tmp_path / f"{i}.mp4", 100, 100 * i, gop_size) for i in (0, 1)]
    other = create_result(paths[1], 100).recording
    neighbor = AdjacentFile(other.path, 10, 10, other.size_bytes, other.content_id)
    result = create_result(paths[0], 100, (8.5, 12), adjacent_files=[neighbor])
    result = assign_start_time(assign_ids(result), START_TIME)
    (clip_path,) = fastad.cut_clips(result, "clips", lead=1, jobs=1)
    entry, numbers = read_entries()[clip_path.name], read_frame_numbers(clip_path)
    for key, number in {"first_frame": numbers[0], "last_frame": numbers[-1]}.items():
        assert entry[key] == {
            "source": str(paths[number // 100]),
            "seconds": number % 100 / FPS,
            "time": (START_TIME + timedelta(seconds=number / FPS)).isoformat("T", "milliseconds"),
        }
    assert entry["sources"] == [
        {"path": str(path), "bytes": path.stat().st_size, "sha256": compute_sha256(path)}
        for path in paths
    ]
    assert (entry["encoding"], entry["events"]) == (encoding, [result.events[0].id])
    assert verify_checksums() == {clip_path.name: True}
    with av.open(clip_path) as container:
        assert container.metadata["creation_time"].startswith("2026-03-14T07:00:07")


def test_sources_of_an_image_sequence_are_the_clips_images(tmp_path):
    write_images(tmp_path / "images", render_numbered_frames(range(30)), "{:03}.png")
    result = create_result(tmp_path / "images", 30, (1, 1.5))
    result.recording = replace(result.recording, size_bytes=None)
    fastad.cut_clips(result, "clips", lead=0, jobs=1)
    (entry,) = read_entries().values()
    expected = sorted(map(str, (tmp_path / "images").iterdir()))[10:15]
    assert [source["path"] for source in entry["sources"]] == expected


def test_name_that_is_not_utf8_survives(tmp_path):
    path = Path("a.mp4").rename(tmp_path / "двор\udcff.mp4")
    for start in (2, 6):
        fastad.cut_clips(create_result(path, 100, (start, 7)), "clips", clock=True, jobs=1)
    assert [entry["sources"][0]["path"] for entry in read_entries().values()] == [str(path)] * 2
    assert list(verify_checksums().values()) == [True, True]


def test_clock_option_draws_on_clips():
    Path("r.jsonl").write_text(create_result("a.mp4", 100, (4, 5)).to_json())
    assert "--clock requires --clips" in run_cli("report", "r.jsonl", "-oa.html", "--clock").stderr
    assert run_cli("report", "r.jsonl", "--clips", "clips", "--clock", "-j1").exit_code == 0
    ((name, entry),) = read_entries().items()
    assert (entry["encoding"], entry["drawn"]) == ("re-encoded", ["clock"])
    assert read_gray_frames(f"clips/{name}")[0, 16:, 40:].max() > 150  # black in the source


def test_later_runs_add_entries_and_keep_the_checksum_of_an_altered_clip():
    assert export_clips((2, 3)) + export_clips((6, 7)) + export_clips((6, 7)) == []
    entries, altered_path = read_entries(), Path("clips/a_00-00-02.mp4")
    altered_path.write_bytes(altered_path.read_bytes()[::-1])
    (note,) = export_clips((2, 3))
    assert f"{altered_path} was altered" in note
    assert entries.items() < read_entries().items()
    assert verify_checksums() == {
        "a_00-00-02.mp4": False,
        "a_00-00-02-2.mp4": True,
        "a_00-00-06.mp4": True,
    }


def test_entries_follow_clips_that_are_relabeled_moved_or_deleted():
    export_clips((2, 3), (6, 7), verdicts=write_verdicts("v.csv", ("a.mp4", 8, 9, "incident")))
    Path("clips/abnormal/a_00-00-08.mp4").unlink()
    Path("clips/unreviewed/a_00-00-06.mp4").rename("clips/abnormal/a_00-00-06.mp4")
    (note,) = export_clips((2, 3), verdicts=write_verdicts("v.csv", ("a.mp4", 2, 3, "normal")))
    assert "a_00-00-08.mp4 is missing" in note
    expected = {"abnormal/a_00-00-06.mp4": True, "normal/a_00-00-02.mp4": True}
    assert (verify_checksums(), read_entries().keys()) == (expected, expected.keys())


@pytest.mark.parametrize(
    "text", ["mine\n", '{"clips": []}', '{"format": "fastad clips", "version": 2, "clips": []}']
)
def test_other_files_with_the_same_names_are_kept(text):
    paths = [Path("clips/manifest.json"), Path("clips/SHA256SUMS")]
    Path("clips").mkdir()
    for path in paths:
        path.write_text(text)
    assert len(export_clips((2, 3))) == len(export_clips((6, 7))) == 2
    assert [path.read_text() for path in paths] == [text, text]
    assert len(read_entries("manifest-2.json")) == 2
