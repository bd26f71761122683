"""An index that is built in several runs equals one that is built in a single run."""

import os
import random
import shutil
import sqlite3
import subprocess
import sys
import time
from compression import zstd
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest

import fastad
from fastad.batch import index_update, pipeline, recording_scorer, scan_chains
from fastad.batch.scan_cache import ScanCache
from fastad.errors import DatabaseError
from fastad.store.database import DATABASE_NAME, open_index
from tests.methods.test_stationary_objects import BAG, render_traffic
from tests.support.cli import run_cli
from tests.support.media import write_video
from tests.support.stationary_scenes import draw_box, draw_visit

FILE_COUNT, FILE_SECONDS = 6, 8
NAMES = [f"ch01_20260314_0800{FILE_SECONDS * index:02}.mp4" for index in range(FILE_COUNT)]
ENCODER_OPTIONS = {"qp": "10", "g": "10", "preset": "ultrafast"}
# Row IDs and random keys depend on the order of the runs, so each row is named by its recording.
TABLE_QUERIES = {
    "recordings": "SELECT recordings.public_id, cameras.public_id, name, start_time, duration "
    "FROM recordings LEFT JOIN cameras ON cameras.id = camera_id",
    "coverage": "SELECT start_time, end_time FROM coverage",
} | {
    table_name: f"SELECT recordings.public_id, {columns} FROM {table_name} AS item "
    "JOIN recordings ON recordings.id = recording_id"
    for table_name, columns in {
        "tracks": "item.public_id, time, start, end, score, trajectory",
        "events": "item.public_id, time, start, end, score, cue, track_ids",
        "thumbnails": "item.public_id",
        "changes": "is_provisional, planes",
        "snapshots": "is_provisional, opens_span, levels, ages",
    }.items()
}


@pytest.fixture(scope="module")
def path_model():
    return fastad.fit(render_traffic(40), fps=10, jobs=1)


@pytest.fixture(scope="module")
def frames():
    """Walkers, and a bag that is left at 13 s and taken at 38 s."""
    frames = draw_box(render_traffic(FILE_COUNT * FILE_SECONDS, ground_row=110), BAG, 13, 38)
    return draw_visit(draw_visit(frames, BAG[0] + 2, 12), BAG[0] + 2, 37)


@pytest.fixture(scope="module")
def originals(tmp_path_factory, frames):
    directory = tmp_path_factory.mktemp("originals")
    for name, part in zip(NAMES, np.split(frames, FILE_COUNT), strict=True):
        write_video(directory / name, part, options=ENCODER_OPTIONS)
    return directory


@pytest.fixture(scope="module")
def working_directory(tmp_path_factory):
    """One directory for all tests, since a camera's ID depends on its path."""
    return tmp_path_factory.mktemp("updates")


@pytest.fixture(scope="module")
def expected(working_directory, originals, path_model):
    """The tables after a single run on all files."""
    footage = shutil.copytree(originals, working_directory / "footage")
    fastad.index(footage, working_directory / "expected", path_model, jobs=1)
    tables = read_tables(working_directory / "expected")
    assert "stillness" in {row[-2] for row in tables["events"]}
    assert all(tables.values())
    return tables


@pytest.fixture(autouse=True)
def reset_working_directory(working_directory, expected, monkeypatch):
    shutil.rmtree(working_directory)
    (working_directory / "footage").mkdir(parents=True)
    monkeypatch.chdir(working_directory)


@pytest.fixture
def add_files(originals):
    def copy_files(indexes):
        return [shutil.copy(originals / NAMES[index], "footage") for index in indexes]

    return copy_files


@pytest.fixture
def update_index(path_model):
    def run_index(inputs="footage", directory="index", **options):
        summary = fastad.index(inputs, directory, path_model, jobs=1, **options)
        return summary.scanned_count, summary.unchanged_count

    return run_index


def query(sql, directory="index"):
    with open_index(directory) as connection:
        return sorted(connection.execute(sql), key=repr)


def read_tables(directory="index"):
    return {name: query(sql, directory) for name, sql in TABLE_QUERIES.items()}


def read_results():
    rows = query("SELECT json FROM results")
    results = (fastad.Result.from_json(zstd.decompress(data).decode()) for (data,) in rows)
    return sorted(results, key=lambda result: result.path)


@pytest.mark.parametrize(
    "batches",
    [
        pytest.param([[0, 1, 2], [3], [4, 5]], id="in order"),
        pytest.param([[0, 1, 2, 4, 5], [3]], id="late file", marks=pytest.mark.slow),
        pytest.param([[3, 4, 5], [0, 1, 2]], id="earlier files", marks=pytest.mark.slow),
    ],
)
def test_runs_on_only_the_new_files_equal_one_run(expected, add_files, update_index, batches):
    for indexes in batches:
        assert update_index(add_files(indexes)) == (len(indexes), 0)
    assert read_tables() == expected
    assert query("SELECT name FROM cache_entries WHERE name LIKE 'raw%'") == []


@pytest.mark.slow
def test_files_far_from_a_new_one_are_not_loaded(add_files, update_index, monkeypatch):
    monkeypatch.setattr(index_update, "_NEIGHBOR_SECONDS", FILE_SECONDS - 1)
    add_files(range(5))
    update_index()
    add_files([5])
    with patch.object(
        ScanCache, "load_scan", autospec=True, side_effect=ScanCache.load_scan
    ) as load_scan:
        assert update_index() == (2, 4)
    assert [Path(call.args[1].name).name for call in load_scan.call_args_list] == NAMES[2:4]


@pytest.mark.slow
def test_grown_file_replaces_its_entry(expected, add_files, update_index, frames):
    (*_, last_path) = add_files(range(4))
    write_video(last_path, frames[240:280], options=ENCODER_OPTIONS)
    update_index()
    add_files(range(3, 6))
    assert update_index() == (4, 2)  # the file before the grown one read its start
    assert read_tables() == expected
    assert query("SELECT count(DISTINCT content_id) FROM cache_entries") == [(FILE_COUNT,)]


@pytest.mark.slow
def test_deleted_footage_stays_and_is_continued(expected, add_files, update_index):
    first_path, *_ = add_files(range(5))
    update_index()
    os.remove(first_path)
    assert update_index() == (0, 4)
    add_files([5])
    assert update_index() == (2, 3)
    assert read_tables() == expected


@pytest.mark.slow
def test_full_scan_completes_a_quick_index(expected, add_files, update_index):
    add_files(range(FILE_COUNT))
    update_index(quick=True)
    update_index()
    assert read_tables() == expected


@pytest.mark.slow
def test_late_file_does_not_rescan_a_long_recording(add_files, update_index, monkeypatch):
    monkeypatch.setattr(scan_chains, "MAX_RESCAN_SECONDS", 20)
    add_files([0, 1, 3, 4, 5])
    update_index()
    later_tracks = "SELECT id, public_id FROM tracks WHERE recording_id > 2 AND recording_id < 6"
    tracks = query(later_tracks)
    add_files([2])
    assert update_index() == (2, 4)
    assert query(later_tracks) == tracks != []
    assert [end - start for start, end in query(TABLE_QUERIES["coverage"])] == [48]
    os.utime(Path("footage", NAMES[0]))
    assert update_index() == (0, 6)


@pytest.mark.parametrize(
    "transfer", [shutil.move, pytest.param(shutil.copytree, marks=pytest.mark.slow)]
)
def test_moved_footage_keeps_its_records_and_is_continued(
    expected, add_files, update_index, transfer
):
    add_files(range(4))
    update_index()
    tracks = query("SELECT * FROM tracks")
    transfer("footage", "mount/yard")
    shutil.move("index", "moved")
    assert update_index("mount", "moved") == (0, 4)
    shutil.move("moved", "index")
    assert query("SELECT * FROM tracks") == tracks
    assert {
        Path(file.path).parent
        for result in read_results()
        for file in (result, *result.recording.adjacent_files)
    } == {Path("mount/yard").absolute()}
    os.makedirs("footage", exist_ok=True)
    for path in add_files([4, 5]):
        shutil.move(path, "mount/yard")
    assert update_index("mount") == (3, 3)
    assert read_tables() == expected


def test_camera_with_event_numbers_outlives_its_first_file(add_files, update_index):
    paths = [f"footage/{index:02}-{name[5:]}" for index, name in enumerate(NAMES[:3])]
    for original, path in zip(add_files(range(3)), paths, strict=True):
        os.rename(original, path)
    update_index()
    tables = read_tables()
    os.remove(paths[0])
    update_index()
    assert read_tables() == tables


def test_moved_footage_is_reported_with_the_remedy(add_files, update_index):
    add_files([1])
    update_index()
    shutil.move("footage", "mount")
    with pytest.raises(fastad.InputError, match="run `fastad index` on its new location"):
        fastad.cut_clips(fastad.search("index"), "clips")


def test_renamed_file_keeps_its_camera_and_clock(add_files, update_index):
    (path,) = add_files([1])
    update_index()
    tables = read_tables()
    os.rename(path, "footage/bag.mp4")
    assert [update_index(), update_index(false_alarms=1)] == [(0, 1)] * 2
    assert [read_tables()[name] for name in ("recordings", "tracks")] == [
        tables["recordings"],
        tables["tracks"],
    ]
    assert query("SELECT path FROM recordings") == [(os.fsencode(Path.cwd() / "footage/bag.mp4"),)]


@pytest.mark.slow
@pytest.mark.parametrize("indexes", [[1], [1, 2]], ids=["whole", "part"])
def test_identical_file_of_another_time_or_camera_is_indexed_too(add_files, update_index, indexes):
    path, *_ = add_files(indexes)
    distinct_names = ["ch01_20260315_080008.mp4", *(NAMES[1].replace("01", n, 1) for n in "23")]
    Path("footage/zip").mkdir()
    for name in [*distinct_names, "copy.mp4", f"zip/{NAMES[1]}"]:
        shutil.copy(path, Path("footage", name))
    update_index()
    tables = read_tables()
    assert query(
        "SELECT name, count(DISTINCT recording_id) FROM tracks "
        "JOIN cameras ON cameras.id = camera_id GROUP BY name"
    ) == [("ch2", 1), ("ch3", 1), ("footage/ch01", len(indexes) + 1)]
    os.utime(path)
    assert update_index() == (0, len(indexes) + 5)
    assert read_tables() == tables


def test_unreadable_file_is_noted_only_for_its_camera(add_files, update_index):
    (path,) = add_files([1])
    shutil.copy(path, path.replace("ch01", "ch02"))
    Path("footage", NAMES[0]).write_text("not a video")
    update_index()
    for camera, expected_count in (("ch01", 1), ("ch02", 0)):
        notes = fastad.search("index", camera=camera).notes
        assert sum(NAMES[0] in note for note in notes) == expected_count


@pytest.mark.slow
def test_indexed_files_are_not_opened(add_files, update_index):
    paths = add_files([0, 1])
    update_index()
    for path in paths:  # the size and the modification time stay
        status = os.stat(path)
        Path(path).write_bytes(bytes(status.st_size))
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    add_files([4])
    with patch("fastad.sources.mp4_fragments.classify_mp4_segment", return_value=None) as classify:
        assert update_index() == (1, 2)
    assert [Path(call.args[0]).name for call in classify.call_args_list] == [NAMES[4]]


@pytest.mark.slow
def test_overwritten_footage_of_another_time_stays(originals, update_index):
    for index, recorded_at in enumerate(["2026-03-14 08:00:00", "2026-03-15 08:00:00"]):
        shutil.copy(originals / NAMES[index], "footage/ring.mp4")
        update_index(recorded_at=recorded_at)
    Path("footage/ring.mp4").write_text("not a video")
    update_index(recorded_at=recorded_at)
    assert query("SELECT count(DISTINCT recording_id) FROM tracks") == [(2,)]
    assert len(query(TABLE_QUERIES["coverage"])) == 2


@pytest.mark.slow
def test_results_are_rewritten_only_if_an_option_changes_them(add_files, update_index, path_model):
    add_files(range(3))
    update_index()
    with open_index("index", "write") as connection:
        connection.execute("UPDATE tracks SET score = -1")
    for options in [{}, {"top": 1}, {"start": 2}]:
        list(fastad.detect_all("footage", path_model, resume="index", jobs=1, **options))
    assert query("SELECT DISTINCT score FROM tracks") == [(-1,)]
    assert update_index(false_alarms=100) == (0, 3)
    assert min(query("SELECT score FROM tracks"))[0] >= 0
    threshold = path_model.adjusted(false_alarms=100).threshold
    assert [result.threshold for result in read_results()] == [pytest.approx(threshold)] * 3
    assert update_index(recorded_at="ch01_%Y%m%d_%M%H%S.mp4") == (0, 3)
    assert {result.recording.start_time.hour for result in read_results()} == {0}


def test_rerun_on_unchanged_files_starts_no_scan(add_files, update_index, path_model, monkeypatch):
    add_files([0, 1])
    Path("footage/broken.mp4").write_text("not a video")
    first = fastad.index("footage", "footage/index", path_model, jobs=1)
    with monkeypatch.context() as patcher:
        patcher.delattr(pipeline, "scan_recordings")
        second = fastad.index("footage", "footage/index", path_model, jobs=2)
    assert (second.cameras, second.errors) == (first.cameras, first.errors)
    assert (second.scanned_count, list(second.errors)) == (0, ["footage/broken.mp4"])
    os.remove("footage/broken.mp4")
    update_index(directory="footage/index", ignore=["0,0,9,9"])
    update_index(directory="footage/index")
    areas = "SELECT area FROM recordings JOIN scan_modes ON scan_modes.id = scan_mode_id"
    assert query(areas, "footage/index") == [(b"",)] * 2


@pytest.mark.slow
def test_interrupted_run_continues_from_a_checkpoint(
    expected, add_files, update_index, path_model, monkeypatch
):
    monkeypatch.setattr(recording_scorer, "_CHECKPOINT_INTERVAL_SECONDS", FILE_SECONDS)
    add_files(range(FILE_COUNT))
    results = fastad.detect_all("footage", path_model, resume="index", jobs=1)
    for _ in range(4):
        next(results)
    assert len(query("SELECT id FROM recordings")) > 0  # a reader is not blocked
    with pytest.raises(DatabaseError, match="another scan is writing to index"):
        update_index()
    results.close()
    update_index()
    assert read_tables() == expected


@pytest.mark.slow
def test_full_disk_is_reported_and_loses_nothing(expected, add_files, update_index, monkeypatch):
    add_files(range(3))
    update_index()
    tracks, connect = query(TABLE_QUERIES["tracks"]), sqlite3.connect

    def connect_without_free_space(*arguments, **options):
        connection = connect(*arguments, **options)
        connection.execute("PRAGMA max_page_count = 1")
        return connection

    add_files(range(3, FILE_COUNT))
    with monkeypatch.context() as patcher:
        patcher.setattr(sqlite3, "connect", connect_without_free_space)
        with pytest.raises(DatabaseError, match="disk is full"):
            update_index()
    assert query(TABLE_QUERIES["tracks"]) == tracks
    update_index()
    assert read_tables() == expected


@pytest.mark.slow
def test_corrupt_database_is_reported_and_the_models_outlive_it(add_files):
    add_files([0, 1])
    assert run_cli("index", "footage", "-o", "index", "--jobs", "1").exit_code == 0
    model_paths = list(Path("index").glob("*/*.model"))
    os.truncate(database_path := Path("index", DATABASE_NAME), 10_000)
    result = run_cli("index", "footage", "-o", "index")
    assert (result.exit_code, database_path.stat().st_size) == (1, 10_000)
    assert "malformed; move it away" in result.stderr
    database_path.unlink()
    assert fastad.index("footage", "index", jobs=1).scanned_count == 2
    assert list(Path("index").glob("*/*.model")) == model_paths != []


@pytest.mark.slow
def test_runs_that_are_killed_at_random_equal_one_run(expected, add_files, path_model):
    add_files(range(FILE_COUNT))
    path_model.save("path.model")
    script = (
        "import fastad, fastad.batch.pipeline; from fastad.batch import recording_scorer;"
        f"recording_scorer._CHECKPOINT_INTERVAL_SECONDS = {FILE_SECONDS};"
        "model = fastad.load('path.model'); print(flush=True);"
        "fastad.index('footage', 'index', model, jobs=2)"
    )

    def run_until(timeout_seconds):
        """Return the seconds that the scan ran before it ended or was killed."""
        with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as process:
            process.stdout.readline()
            start_time = time.perf_counter()
            try:
                assert process.wait(timeout_seconds) == 0
            except subprocess.TimeoutExpired:
                process.kill()
        return time.perf_counter() - start_time

    scan_seconds, rng = run_until(None), random.Random(0)
    for _ in range(4):
        shutil.rmtree("index")
        for timeout_seconds in (
            rng.uniform(0.3, 1) * scan_seconds,
            rng.random() * scan_seconds / 2,
            None,
        ):
            run_until(timeout_seconds)
        assert read_tables() == expected
        assert query("PRAGMA integrity_check") == [("ok",)]
