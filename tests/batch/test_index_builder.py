"""The training and the notices of `index`, which equal those of `detect`."""

import shutil
from datetime import UTC, datetime, timedelta, timezone

import pytest

import fastad
from fastad.store.database import open_index
from tests.support.cli import run_cli


@pytest.fixture
def footage_directory(sample_directory, tmp_path):
    """Identical files of one camera, on three days."""
    (directory := tmp_path / "footage").mkdir()
    for day in (14, 15, 16):
        shutil.copy(sample_directory / "normal.mp4", directory / f"ch01_202603{day}_080000.mp4")
    return directory


def test_identical_files_are_all_indexed_but_count_once_in_training(footage_directory, tmp_path):
    summary = fastad.index(footage_directory, tmp_path / "all", jobs=1)
    fastad.index(min(footage_directory.iterdir()), tmp_path / "first", jobs=1)
    models = list(map(fastad.load, tmp_path.glob("*/*/*.model")))
    assert summary.cameras[0].recording_count == 3
    assert models[0].training_frame_count == models[1].training_frame_count


def test_repeated_notices_are_counted(footage_directory, tmp_path):
    notes = run_cli("index", footage_directory, "-o", tmp_path / "index", "--jobs", "1").stderr
    assert "note: ch01 (3 files): " in notes
    assert notes == run_cli("detect", footage_directory, "--jobs", "1").stderr


def list_start_times(index_directory):
    with open_index(index_directory) as connection:
        rows = connection.execute("SELECT start_time FROM recordings ORDER BY start_time")
        return [datetime.fromtimestamp(time, UTC).strftime("%d %H:%M") for (time,) in rows]


@pytest.mark.parametrize("zone", ["Asia/Kolkata", timezone(timedelta(hours=5.5), "local")])
def test_later_run_keeps_the_time_zone(footage_directory, model, tmp_path, zone):
    *first_paths, last_path = sorted(footage_directory.iterdir())
    fastad.index(first_paths, tmp_path / "index", model, time_zone=zone, jobs=1)
    fastad.index(last_path, tmp_path / "index", model, jobs=1)
    fastad.index(footage_directory, tmp_path / "index", model, jobs=1)
    assert list_start_times(tmp_path / "index") == ["14 02:30", "15 02:30", "16 02:30"]
    fastad.index(footage_directory, tmp_path / "index", model, time_zone="UTC", jobs=1)
    fastad.index(footage_directory, tmp_path / "index", model, jobs=1)
    assert list_start_times(tmp_path / "index") == ["14 08:00", "15 08:00", "16 08:00"]


@pytest.mark.parametrize("command", [("index", "-o"), ("detect", "--resume")])
def test_moved_camera_with_a_time_zone_needs_it_again(footage_directory, model, tmp_path, command):
    fastad.index(footage_directory, tmp_path / "index", model, time_zone="Asia/Kolkata", jobs=1)
    moved_directory = footage_directory.move(tmp_path / "moved")
    outcome = run_cli(*command, tmp_path / "index", moved_directory)
    assert (outcome.exit_code, "--time-zone" in outcome.stderr) == (2, True)
    assert "may be in Asia/Kolkata or this machine's zone" in outcome.stderr
    assert list_start_times(tmp_path / "index") == ["14 02:30", "15 02:30", "16 02:30"]
