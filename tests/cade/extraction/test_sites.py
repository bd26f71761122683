"""The sites and splits that cade.extract derives from directory names."""

import shutil

import pytest

import cade
from cade.data.index_csv import read_index
from tests.cade.support.backbones import create_frames
from tests.cade.support.discovery import create_placeholder_files, list_annotations_and_notes
from tests.support.media import write_video


@pytest.mark.parametrize(
    ("directories", "expected"),
    [
        (["gate", "Testing"], [("gate", False), ("Testing", False)]),
        (["Testing"], [("Testing", False)]),
        (["gate", "test", "Train station"], [("gate", 0), ("test", 0), ("Train station", 0)]),
        (["gate", "Training"], [("gate", False), ("Training", False)]),
        (["gate/1", "Testing/2"], [("gate/1", False), ("Testing/2", False)]),
        (["testing", "training"], [("clips", True), ("clips", False)]),
        (["gate", "gate/Testing"], [("gate", False), ("gate", True)]),
        (["gate", "test/gate"], [("gate", False), ("gate", True)]),
        (["test/yard", "train/gate"], [("yard", True), ("gate", False)]),
    ],
)
def test_directory_name_is_a_split_only_in_a_split_layout(tmp_path, directories, expected):
    create_placeholder_files(
        tmp_path / "clips", *(f"{directory}/normal/1.mp4" for directory in directories)
    )
    assert [
        (site, is_test) for site, _, is_test in list_annotations_and_notes(tmp_path / "clips")[0]
    ] == expected


@pytest.fixture
def extract(tmp_path, backbone):
    """Return a function that extracts from directories and lists the index's sites.

    It writes one video into each directory that does not exist yet.
    """

    def extract_sites(*names, subdirectory="normal"):
        for name in names:
            if not (directory := tmp_path / name / subdirectory).exists():
                directory.mkdir(parents=True)
                write_video(directory / f"{name[0]}.mp4", create_frames(16, [], 1))
        inputs = [tmp_path / name for name in names]
        cade.extract_features(inputs, tmp_path / "features", backbone=backbone)
        return sorted(
            annotation.scene for annotation in read_index(tmp_path / "features/index.csv")
        )

    return extract_sites


def test_directories_with_same_name_are_separate_sites(extract, tmp_path):
    assert extract("a/clips") == ["clips"]
    shutil.rmtree(tmp_path / "a")
    assert extract("b/clips") == ["b/clips", "clips"]
    assert extract("c/clips", "b/clips") == ["b/clips", "c/clips", "clips"]


def test_moved_directory_keeps_its_site(extract, tmp_path):
    assert extract("a/clips", "b/clips") == ["b/clips", "clips"]
    (tmp_path / "a").rename(tmp_path / "c")
    assert extract("c/clips") == ["b/clips", "clips"]


def test_site_accumulates_videos_across_input_directories(extract):
    extract("monday", subdirectory="gate/normal")
    for _ in range(2):
        assert extract("tuesday", subdirectory="gate/normal") == ["gate", "gate"]
