"""`search --changed`, on change logs that are written record by record."""

import subprocess
import sys
from datetime import datetime, timedelta

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fastad
from fastad.core.change_log import (
    CellGrid,
    ChangeFlag,
    ChangeKind,
    ChangeLog,
    SceneChange,
    Snapshot,
)
from fastad.store.change_log import ChangeLogWriter
from fastad.store.database import open_index
from fastad.store.writer import ScoredTrack
from tests.support.index_rows import add_recording

START = datetime.fromisoformat("2026-03-14T08:00+01:00")
GRID, SPOT = CellGrid((0, 0, 1, 1), (60, 80)), (320, 240, 32, 32)
SPOT_CELLS = np.s_[30:34, 40:44]


def create_snapshot(duration, level=120, spot_level=None):
    """Return the only snapshot of a span that covers a file of `duration` seconds."""
    levels = np.full(GRID.shape, level, np.uint8)
    levels[SPOT_CELLS] = spot_level or level
    ages = bytes([min(duration - 2, 255)]) * levels.size + bytes(levels.size)
    return Snapshot(2, duration, True, GRID, levels.tobytes(), ages)


def create_change(onset):
    planes, grid = bytes([120] * 16 + [200] * 16 + [1] * 16), GRID.crop((40, 30, 4, 4))
    return SceneChange(
        onset - 2, onset, onset + 1, ChangeKind.APPEARED, ChangeFlag(0), grid, planes
    )


def add_log(directory, offset, duration, records, tracks=(), has_clock=True):
    """Add the file `offset`.mp4, which starts `offset` seconds after `START`."""
    start = (START + timedelta(seconds=offset)).isoformat() if has_clock else None
    add_recording(directory, f"{offset}.mp4", start, tracks, duration=duration)
    with open_index(directory, "write") as connection:
        (recording_id,) = connection.execute("SELECT max(id) FROM recordings").fetchone()
        ChangeLogWriter(connection).write(recording_id, ChangeLog(records, []))


def find_changes(directory, **options):
    return fastad.search(directory, region=SPOT, changed=True, **options)


def test_short_clips_that_are_too_dark_are_noted(tmp_path):
    for offset, level in (0, 120), (600, 10), (1200, 120):
        add_log(tmp_path, offset, 15, [create_snapshot(15, level)])
    assert find_changes(tmp_path).notes[-1] == (
        "gate: the region was too dark or not in the model's view: "
        "2026-03-14 08:10:02 to 08:10:15 (13.0 s)"
    )
    assert not find_changes(tmp_path, start=START, end="08:00:15").notes


def test_change_is_in_the_file_that_shows_it_when_files_overlap(tmp_path):
    add_log(tmp_path, 0, 600, [create_change(300), create_snapshot(600)])
    add_log(tmp_path, 100, 20, [])
    (match,) = find_changes(tmp_path)
    assert (match.after.path, match.after.offset) == (str(tmp_path / "0.mp4"), 301)
    assert (match.before.time - START).total_seconds() == 298


@pytest.mark.parametrize("has_clock", [True, False])
def test_change_is_attributed_to_track_that_started_50_minutes_earlier(tmp_path, has_clock):
    rows = [(1, 0, 0, 40, 100), (2990, 0, 0, 40, 100), (3030, 316, 200, 40, 100)]
    track = ScoredTrack("a-object-1", np.array(rows, float), 0, 0)
    for offset in range(0, 3000, 600):
        add_log(tmp_path, offset, 600, [], [track] * (offset == 0), has_clock)
    add_log(tmp_path, 3000, 600, [create_change(30), create_snapshot(600)], (), has_clock)
    (match,) = find_changes(tmp_path)
    assert (match.track, match.path) == (track.id, str(tmp_path / "3000.mp4"))
    assert match.peak == pytest.approx(30, abs=0.5)


@pytest.fixture(scope="module")
def clip_index(tmp_path_factory):
    """A clip of a minute every five, some dark. The spot changes in three gaps and in one clip."""
    directory = tmp_path_factory.mktemp("clips")
    states = [(120, 120), (120, 200), (10, 10), (10, 10), (120, 120), (120, 120), (120, 200)]
    for index, levels in enumerate(states):
        changes = [create_change(30)] * (index == 5)
        add_log(directory, 300 * index, 60, [*changes, create_snapshot(60, *levels)])
    return directory


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.integers(-100, 2000), st.integers(1, 600))
def test_time_range_selects_from_the_changes_of_all_times(clip_index, offset, seconds):
    start, end = (START + timedelta(seconds=value) for value in (offset, offset + seconds))
    matches = find_changes(clip_index)
    assert len(matches) == 4
    expected = [match for match in matches if match.after.time >= start and match.before.time < end]
    assert list(find_changes(clip_index, start=start, end=end)) == expected


def test_brief_change_is_not_lasting_because_the_range_ends_before_the_next_clip(tmp_path):
    snapshot, change = create_snapshot(60), create_change(55)._replace(flags=ChangeFlag.BRIEF_AFTER)
    closing_snapshot = snapshot._replace(start=54.5, opens_span=False)
    add_log(tmp_path, 0, 60, [snapshot._replace(end=54.5), change, closing_snapshot])
    assert len(find_changes(tmp_path)) == 1
    add_log(tmp_path, 600, 60, [snapshot])
    assert not find_changes(tmp_path)
    assert not find_changes(tmp_path, start=START, end="08:00:54")


def test_numpy_is_not_loaded_unless_snapshots_differ(tmp_path):
    for offset in (0, 600):
        add_log(tmp_path, offset, 60, [create_change(30), create_snapshot(60)])
    script = (
        f"import sys, fastad; matches = fastad.search(sys.argv[1], region={SPOT}, changed=True); "
        "print(len(matches), 'numpy' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path]).split() == [
        b"2",
        b"False",
    ]
