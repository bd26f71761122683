"""Tests of the resolution of input paths to sources."""

import os
import shutil

import pytest

import fastad
from fastad.sources.discovery import find_sources, resolve_referenced_source
from tests.support.media import write_images


def find_source_names(*inputs):
    return [source.name for source in find_sources(inputs)]


def test_images_beside_videos_are_source_unless_thumbnails(tmp_path, incident_frames):
    write_images(tmp_path, incident_frames[:12], "clip{}.bmp")
    for index in range(1, 13):
        (tmp_path / f"clip{index}.mp4").touch()
    assert len(find_source_names(tmp_path)) == 12
    write_images(tmp_path, incident_frames[:12], "yard{}.bmp")
    assert find_source_names(tmp_path)[12:] == [str(tmp_path)]
    assert resolve_referenced_source(str(tmp_path), "results.json").frame_count == 12


@pytest.mark.parametrize(
    ("video", "other_files"),
    [
        ("2026/03/14/Front_00_20260314080000.mp4", "2026/03/14/Front_00_2026031408{:02}03.jpg"),
        ("01-20260314080000.mkv", "01-20260314080000-{:02}.jpg"),
        ("1/2026-03-14/7/7-video.mp4", "1/2026-03-14/7/{:05}-capture.jpg"),
        ("001/dav/08/08.00.00-08.15.00[M][0@0][0].dav", "001/jpg/08/00/{:02}[M][0@0][0].jpg"),
        ("Door/20260314AM/Door-20260314-080000.mp4", "Door/@SSRECMETA/Preview/{}.mp4"),
        ("gate.20260314_080000Z.bvr", "$RECYCLE.BIN/{}.mp4"),
    ],
)
def test_snapshots_and_previews_of_a_recorder_are_not_footage(tmp_path, video, other_files):
    for name in (video, *map(other_files.format, range(12))):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    assert find_source_names(tmp_path) == [str(tmp_path / video)]


def test_directories_are_searched_in_natural_order(
    tmp_path, sample_directory, incident_frames, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    for directory in ("top/clip", "top/clip_gt", "top/day 2"):
        write_images(tmp_path / directory, incident_frames[:5], "{}.png")
    for name in ("10.mp4", "9.MP4", "day 2/export.bin", "._9.MP4"):
        shutil.copy(sample_directory / "normal.mp4", tmp_path / "top" / name)
    (tmp_path / "top" / "empty.avi").touch()
    (tmp_path / "top" / "notes.txt").write_text("not footage\n" * 200)
    (tmp_path / "top" / "loop").symlink_to(tmp_path / "top")
    expected = ["9.MP4", "10.mp4", "clip", "day 2/export.bin", "empty.avi"]
    assert find_source_names("top") == [os.path.join("top", name) for name in expected]


def test_literal_path_takes_precedence_over_glob(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("[ab].mp4", "a.mp4", "b.mp4"):
        (tmp_path / name).touch()
    assert find_source_names("[ab].mp4", "?.mp4", "c*.mp4") == [
        "[ab].mp4",
        "a.mp4",
        "b.mp4",
        "c*.mp4",
    ]


def test_detect_rejects_multiple_recordings(sample_directory, model):
    with pytest.raises(fastad.InputError, match="expected 1 recording, found 2"):
        fastad.detect(sample_directory, model)
