"""Retention by age and size, and the cleanup after a crash."""

import math
import os
import shutil
import sqlite3
import threading
import time
from datetime import UTC, datetime
from functools import partial
from itertools import islice
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastad
from fastad.core.watch_config import WatchConfig
from fastad.errors import ConfigError
from fastad.live.file_writer import BackgroundFileWriter
from fastad.live.storage import pruning
from fastad.live.storage import retention as retention_module
from fastad.live.storage.maintenance import StorageMaintenance
from fastad.live.storage.pruning import Pruner
from fastad.live.storage.retention import Retention, find_expiry_time
from fastad.sources.video_file import VideoFile
from fastad.store.database import open_index
from fastad.store.disk_reserve import create_reserve
from fastad.store.event_verdicts import set_event_verdict
from fastad.store.recordings import read_stored_result
from fastad.store.verdicts import StoredVerdict, write_verdicts
from tests.support.faults import raise_disk_full
from tests.support.inbox_servers import run_server, write_config
from tests.support.index_rows import add_recording, create_crossing
from tests.support.live_recordings import RECORDING_SECONDS, add_live_recording
from tests.support.servers import wait_until

MEGABYTE, YEAR_SECONDS = 10**6, 365 * 86_400


class Store:
    """An index of live cameras in `directory`, with its clips."""

    def __init__(self, directory, connection):
        self.directory, self.connection = directory, connection
        self.clip_directory, self.now = directory / "clips", time.time()

    def add_footage(self, recording_count, end_time=None, **options):
        """Add consecutive recordings up to `end_time` or now, and return their events."""
        start_time = (end_time or self.now) - recording_count * RECORDING_SECONDS
        return [
            event
            for offset in range(0, recording_count * RECORDING_SECONDS, RECORDING_SECONDS)
            for event in add_live_recording(
                self.connection, self.clip_directory, start_time + offset, **options
            )
        ]

    def maintain(self, **limits):
        """Run the maintenance of `watch`, and return its status and its notices by code."""
        config = WatchConfig(index=self.directory, clips=self.clip_directory, **limits)
        addresses, notices = [SimpleNamespace(name="gate", file_stem="gate")], []
        maintenance = StorageMaintenance(
            config, self.directory, addresses, [], 0, threading.Event(), notices.append
        )
        maintenance.close()
        return maintenance.status, {notice.code: notice.text for notice in notices}

    def read_column(self, query):
        return [row[0] for row in self.connection.execute(query)]

    def read_event_ids(self):
        return self.read_column("SELECT public_id FROM events ORDER BY id")

    def list_files(self):
        return set(self.clip_directory.iterdir())


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.setattr(retention_module, "_MIN_PAUSE_SECONDS", 0)
    monkeypatch.setattr(retention_module, "_MIN_FREE_BYTES", 0)
    with open_index(tmp_path / "index", "create") as connection:
        yield Store(tmp_path / "index", connection)


def get_ids(events):
    return [event.id for event in events]


def get_files(events):
    return {path for event in events for path in (event.clip, event.snapshot)}


def write_old_file(path, modified_time):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(b"data")
    os.utime(path, (modified_time, modified_time))
    return path


@pytest.mark.parametrize(
    ("max_age", "max_size", "expected"),
    [
        ("30d", "20GB", (30 * 86_400, 20e9)),
        ("1.5 h", "2 mib", (5400, 2**21)),
        ("unlimited", None, (math.inf, math.inf)),
    ],
)
def test_limits_are_parsed(max_age, max_size, expected):
    config = WatchConfig(max_age=max_age, max_size=max_size)
    assert (config.max_age_seconds, config.max_size_bytes) == expected


@pytest.mark.parametrize("name", ["max_age", "max_size"])
@pytest.mark.parametrize("text", ["30", 30, "0d", "0GB", "-1d", "1m", "", "nan GB"])
def test_invalid_limit_is_rejected(name, text):
    with pytest.raises(ConfigError, match=f"{name} must be a positive number with a unit"):
        WatchConfig(**{name: text})


def test_limit_requires_an_index():
    with pytest.raises(ConfigError, match="max_size requires an index"):
        fastad.Watch("a.mp4", max_size="1GB")


def test_nothing_is_deleted_without_limits(store):
    events = store.add_footage(3, end_time=store.now - YEAR_SECONDS) + store.add_footage(3)
    assert store.maintain()[0].pruned_at is None
    assert (store.read_event_ids(), store.list_files()) == (get_ids(events), get_files(events))


def test_default_limits_spare_what_was_stored_before_the_first_server(store, tmp_path, monkeypatch):
    def serve_until_pruned(**limits):
        cameras = {"other": {"url": tmp_path / "empty.mp4"}}
        config_path = write_config(tmp_path, cameras, index=store.directory, **limits)
        with run_server(config=config_path, teach=False) as server:
            wait_until(lambda: server.watch.get_storage_status().pruned_at)
        return any(message.kind == "retention" for message in server.messages)

    monkeypatch.setattr("fastad.serve.server.DEFAULT_MAX_AGE", "15min")
    (tmp_path / "empty.mp4").touch()
    early_events = store.add_footage(3, store.now - 1800)
    assert serve_until_pruned()
    events = store.add_footage(3)
    assert serve_until_pruned(max_size="1GB")
    assert store.read_event_ids() == get_ids(early_events + events[1:])
    assert not serve_until_pruned(max_size="1GB", max_age="15min")
    assert store.read_event_ids() == get_ids(events[1:])


def test_reserve_is_released_to_open_an_index_on_a_full_disk(tmp_path, monkeypatch):
    with open_index(tmp_path, "create"):
        create_reserve(tmp_path)
    names = set(os.listdir(tmp_path))
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(total=10**12, free=0))
    for expected_names in ({"index.sqlite-wal", "index.sqlite-shm"}, set()):  # then it is immutable
        with open_index(tmp_path):
            assert set(os.listdir(tmp_path)) == {"index.sqlite", *expected_names}
    assert ".reserve" in names


def test_old_footage_is_deleted_from_every_table(store):
    events = store.add_footage(5)
    status, notices = store.maintain(max_age="25min")
    assert (status.deleted_event_count, notices) == (2, {})
    assert store.read_event_ids() == get_ids(events[2:])
    assert store.list_files() == get_files(events[2:])
    row_counts = dict.fromkeys(["recordings", "results", "inbox", "clips", "snapshots"], 3)
    for name, row_count in (row_counts | {"tracks": 6, "embeddings": 6, "thumbnails": 9}).items():
        assert store.read_column(f"SELECT count(*) FROM {name}") == [row_count]
    assert store.read_column("PRAGMA foreign_key_check") == []


@pytest.mark.parametrize("options", [{}, {"changed": True, "region": (0, 0, 100, 100)}])
def test_search_says_that_a_period_was_deleted(store, options):
    store.add_footage(1, end_time=store.now - 2400, camera="removed")
    store.add_footage(5)
    store.maintain(max_age="25min")
    start, end = (datetime.fromtimestamp(store.now - age, UTC) for age in (2900, 2500))
    matches = fastad.search(store.directory, start=start, end=end, **options)
    assert not matches
    assert any(note.startswith("gate, removed: deleted by retention") for note in matches.notes)
    assert set(matches.unscanned) == {"gate", "removed"}
    assert all(matches.unscanned.values())


def test_verdicts_keep_their_events_until_they_are_undone(store):
    incident, normal, imported, _ = store.add_footage(1, store.now - 1200, event_count=4)
    recent_events = store.add_footage(2)
    set_event_verdict(store.connection, incident.id, "incident")
    set_event_verdict(store.connection, normal.id, "normal")
    clip = VideoFile(str(imported.clip))
    verdict = StoredVerdict(clip.content_id, clip.size_bytes, 0, 5, False, ())
    write_verdicts(store.connection, [verdict])
    store.maintain(max_age="15min")
    kept_events = [incident, normal, imported]
    assert store.read_event_ids() == get_ids(kept_events + recent_events)
    assert store.list_files() == get_files([incident, imported, *recent_events])
    assert get_ids(read_stored_result(store.connection, 1).events) == get_ids(kept_events)
    track_ids = [event.track_id for event in kept_events]
    assert store.read_column("SELECT public_id FROM tracks WHERE recording_id = 1") == track_ids
    assert set(store.read_column("SELECT public_id FROM thumbnails WHERE recording_id = 1")) == {
        *track_ids,
        *get_ids(kept_events),
    }
    assert get_ids(fastad.search(store.directory))[:3] == track_ids
    for event in (incident, normal):
        set_event_verdict(store.connection, event.id, None)
    store.maintain(max_age="15min")
    assert store.read_event_ids() == get_ids([imported, *recent_events])


@pytest.mark.parametrize("transaction_count", range(4))
def test_concurrent_verdict_keeps_all_of_its_event_or_fails(store, monkeypatch, transaction_count):
    monkeypatch.setattr(pruning, "_EVENT_BATCH_SIZE", 1)
    event = store.add_footage(2, event_count=3)[2]
    pruner = Pruner(store.connection, store.clip_directory)
    steps = pruner.prune_recording(pruner.list_recordings()[0])
    list(islice(steps, transaction_count))
    is_marked = set_event_verdict(store.connection, event.id, "incident")
    list(steps)
    assert is_marked == (transaction_count < 3) == event.clip.exists()
    assert (event.track_id in store.read_column("SELECT public_id FROM tracks")) == is_marked


def test_archive_and_foreign_files_are_neither_deleted_nor_counted(store, tmp_path):
    add_recording(store.directory, "a.mp4", "2001-01-01T00:00Z", [create_crossing("a", 0)])
    store.connection.execute("INSERT INTO results VALUES (1, zeroblob(3000000))")
    linked, renamed, *events = store.add_footage(4, camera="yard")
    linked.clip.symlink_to(linked.clip.rename(tmp_path / linked.clip.name))
    statement = "UPDATE clips SET path = ? WHERE event_id = ?"
    video_path = write_old_file(store.clip_directory / "holiday.mp4", 0)
    store.connection.execute(statement, (os.fsencode(video_path), renamed.id))
    status, _ = store.maintain(max_age="15min", max_size="1MB")
    assert status.used_bytes < MEGABYTE
    assert store.read_event_ids() == get_ids(events)
    assert video_path.exists()
    assert (tmp_path / linked.clip.name).exists()
    assert get_ids(fastad.search(store.directory, camera="gate")) == ["a"]


def test_pruning_a_copy_keeps_the_original(store, tmp_path):
    events = store.add_footage(3)
    copy = Store(Path(shutil.copytree(store.directory, tmp_path / "copy")), None)
    copy.maintain(max_age="5min")
    assert (len(copy.list_files()), store.list_files()) == (2, get_files(events))


def test_size_limit_deletes_what_was_stored_first_whatever_the_clock(store):
    events = store.add_footage(3, clip_bytes=MEGABYTE)
    events += store.add_footage(3, store.now - YEAR_SECONDS, clip_bytes=MEGABYTE)
    status, notices = store.maintain(max_size="4.5MB")
    assert store.read_event_ids() == get_ids(events[2:])
    assert status.used_bytes == pytest.approx(4 * MEGABYTE, rel=0.02)
    assert (status.is_over_limit, notices) == (False, {})


def test_size_limit_deletes_only_files_of_a_growing_recording(store, monkeypatch):
    monkeypatch.setattr(pruning, "_EVENT_BATCH_SIZE", 1)
    events = store.add_footage(1, event_count=4, clip_bytes=MEGABYTE)
    store.maintain(max_size="2.5MB")
    assert (store.read_event_ids(), store.list_files()) == (get_ids(events), get_files(events[2:]))


def test_incidents_above_the_size_limit_are_reported_and_spare_the_newest_events(store):
    incidents = store.add_footage(3, store.now - 3600, clip_bytes=MEGABYTE)
    events = store.add_footage(5, store.now - 600, clip_bytes=80_000)
    for event in incidents:
        set_event_verdict(store.connection, event.id, "incident")
    status, notices = store.maintain(max_size="2MB")
    assert store.list_files() == get_files(incidents + events[-2:])
    assert status.is_over_limit
    assert "3.2 MB is stored although max_size is 2MB" in notices["size_exceeded"]


def test_pruning_on_a_full_disk_is_bounded_by_the_safety_fraction(store, monkeypatch):
    events = store.add_footage(20, clip_bytes=100_000)
    monkeypatch.setattr(retention_module, "_MIN_FREE_BYTES", 10**9)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(total=10**12, free=0))
    _, notices = store.maintain(max_size="20GB")
    assert store.read_event_ids() in (get_ids(events[2:]), get_ids(events[3:]))
    assert "the disk is nearly full" in notices["disk_low"]


def test_files_are_deleted_even_if_no_commit_succeeds(store, monkeypatch):
    def raise_database_full(connection):
        raise sqlite3.OperationalError("database or disk is full")

    events = store.add_footage(4)
    with monkeypatch.context() as patch:
        patch.setattr("fastad.store.database.update_track_blocks", raise_database_full)
        status, notices = store.maintain(max_age="15min")
    assert status.is_failing
    assert "disk is full" in notices["write_failed"]
    assert store.list_files() == get_files(events[2:])
    assert not store.maintain(max_age="15min")[0].is_failing
    assert store.read_event_ids() == get_ids(events[2:])


@pytest.mark.parametrize("step_seconds", [YEAR_SECONDS, -YEAR_SECONDS])
def test_clock_step_deletes_nothing_recent(store, step_seconds):
    events = store.add_footage(4, store.now - step_seconds) + store.add_footage(1)
    _, notices = store.maintain(max_age="1h")
    assert store.read_event_ids() == get_ids(events)
    assert ("retention_postponed" in notices) == (step_seconds > 0)


def test_old_incident_is_no_sign_of_a_clock_step(store):
    incident, *_ = store.add_footage(12, clip_bytes=MEGABYTE)
    set_event_verdict(store.connection, incident.id, "incident")
    store.maintain(max_size="3.5MB")
    assert store.maintain(max_age="1h")[1] == {}


@given(st.lists(st.tuples(st.integers(0, 5000), st.integers(1, 600))), st.integers(10, 3000))
def test_expiry_time_is_exact_unless_a_gap_is_long(bounds, max_age):
    ranges = [(start, start + seconds) for start, seconds in bounds]
    assert find_expiry_time(ranges, 5000, max_age) <= 5000 - max_age + 1e-6
    assert find_expiry_time([*ranges, (0, 5000)], 5000, max_age) == pytest.approx(5000 - max_age)


def test_footage_expires_while_the_cameras_are_offline(store, monkeypatch):
    store.add_footage(2, event_count=70)
    retention = Retention(WatchConfig(max_age="1d"), threading.Event())
    for seconds in (0, 86_401):
        clock = SimpleNamespace(time=partial(float, store.now + seconds))
        clock.monotonic = clock.time
        monkeypatch.setattr(retention_module, "time", clock)
        retention.apply_limits(Pruner(store.connection, None))
    assert (retention.deleted_event_count, store.list_files()) == (140, set())
    assert store.read_column("SELECT id FROM track_blocks") == []


def test_open_event_is_kept_until_its_camera_stops_writing(store):
    store.add_footage(1, store.now - 1200, camera="killed", is_open=True)
    events = store.add_footage(1, store.now - 1200, is_open=True) + store.add_footage(2)
    store.maintain()
    assert store.read_column("SELECT event_id FROM inbox WHERE is_open") == [events[0].id]
    store.maintain(max_age="15min")
    assert store.read_event_ids() == get_ids(events)


def test_leftover_files_are_deleted_only_if_fastad_wrote_them(store):
    incident, *_ = store.add_footage(5)
    set_event_verdict(store.connection, incident.id, "incident")
    store.maintain(max_age="25min")
    pruned_time, name = store.now - 2500, "gate_2026-03-14_08-00-00"
    os.utime(incident.clip, (pruned_time, pruned_time))
    deleted_paths = [
        write_old_file(store.directory / path, pruned_time)
        for path in (
            f"clips/{name}_1.mp4",
            "clips/.fastad-0.part",
            "outbox/host/.fastad-0.part",
            "cache/recap-0123456789abcdef.mp4",
            "cache/recap-0123456789abcdef.mp4.txt",
        )
    ]
    kept_paths = [
        write_old_file(store.directory / path, modified_time)
        for path, modified_time in {
            f"clips/{name}_2.mp4": store.now - YEAR_SECONDS,
            f"clips/{name}_1 copy.mp4": pruned_time,
            f"clips/other_{name}_1.mp4": pruned_time,
            "clips/.fastad-1.part": store.now,
            "cache/notes.txt": pruned_time,
        }.items()
    ]
    store.maintain(max_age="25min")
    assert not any(path.exists() for path in deleted_paths)
    assert all(path.exists() for path in [*kept_paths, incident.clip])


def test_file_writer_recovers_without_another_job(tmp_path):
    notices = []
    writer = BackgroundFileWriter(notices.append, can_block=False)
    writer.submit(tmp_path / "a.jpg", raise_disk_full, 0)
    writer.close(lambda: math.inf)
    writer.probe_directory(tmp_path / "missing")
    assert writer.is_failing
    writer.probe_directory(tmp_path)
    assert (writer.is_failing, [notice.kind for notice in notices]) == (False, ["unsaved", "saved"])
