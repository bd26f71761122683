"""Indexes of live cameras and of an archive, and clients of their API."""

import shutil

import pytest

import fastad
from tests.support.inbox_indexes import create_client, create_inbox_index
from tests.support.media import write_video

ARCHIVE_FILE_NAMES = "ch01_20260314_080000.mkv", "ch01_20260314_080007.mkv"


@pytest.fixture
def directory(tmp_path):
    """An index with six events of two live cameras."""
    return create_inbox_index(tmp_path / "index")


@pytest.fixture
def client(directory):
    return create_client(directory)


@pytest.fixture(scope="session")
def shared_client(tmp_path_factory):
    """A client of an index like `directory`. Do not modify it."""
    return create_client(create_inbox_index(tmp_path_factory.mktemp("inbox")))


@pytest.fixture(scope="session")
def shared_archive(tmp_path_factory, model, incident_frames):
    root = tmp_path_factory.mktemp("archive")
    (root / "footage").mkdir()
    parts = incident_frames[:70], incident_frames[70:]
    for name, frames in zip(ARCHIVE_FILE_NAMES, parts, strict=True):
        write_video(root / "footage" / name, frames)
    fastad.index(root / "footage", root / "index", model, time_zone="Asia/Tokyo", jobs=1)
    shutil.copytree(root / "footage", root / "originals")
    return root


@pytest.fixture
def archive(shared_archive, tmp_path):
    """A copy of an index, whose event from 5 to 9 s crosses from one file into the next."""
    yield shutil.copytree(shared_archive / "index", tmp_path / "archive")
    shutil.copytree(shared_archive / "originals", shared_archive / "footage", dirs_exist_ok=True)


@pytest.fixture
def archive_paths(shared_archive, archive):
    """The footage of `archive`, which is restored afterwards."""
    return [shared_archive / "footage" / name for name in ARCHIVE_FILE_NAMES]
