"""Tests of the tables that list and count an index's events."""

import os
from collections import Counter
from itertools import product

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fastad.store import schema
from fastad.store.database import open_index
from fastad.store.inbox import EVENT_STATUSES, count_events, list_sort_keys, read_revision
from tests.support.index_rows import add_recording

_INSERT_EVENT = (
    "INSERT INTO events VALUES (NULL, ?2, ?1, NULL, 0, 1, 0, ?3, 0, 0, 1, 1, 'speed', '', '[]')"
)
_STATEMENTS = [
    _INSERT_EVENT,
    _INSERT_EVENT,
    "DELETE FROM events WHERE public_id = ?1 AND recording_id = ?2 AND ?3",
    "REPLACE INTO event_verdicts (event_id, camera_id, is_normal, time) VALUES (?1, ?2, ?3 > 1, 0)",
    "DELETE FROM event_verdicts WHERE event_id = ?1 AND ?2 AND ?3",
    "REPLACE INTO silenced_events (event_id, verdict_id) "
    "SELECT ?1, id FROM event_verdicts WHERE ?2 AND ?3",
]
_EXPECTED_ROWS = """
    SELECT score, public_id, id, recording_id, coalesce(
        (SELECT iif(is_normal, 'normal', 'incident')
            FROM event_verdicts WHERE event_id = public_id),
        (SELECT 'silenced' FROM silenced_events WHERE event_id = public_id),
        'new'
    ) FROM events ORDER BY 1 DESC, 2 DESC, 3 DESC
"""


def create_index(directory):
    """Create an index whose cameras 1 and 2 have the recordings 1 and 2."""
    for camera in ("gate", "yard"):
        add_recording(directory, f"{camera}.mp4", None, camera=camera)
    return directory


@pytest.fixture(scope="module")
def connection(tmp_path_factory):
    with open_index(create_index(tmp_path_factory.mktemp("inbox")), "write") as connection:
        yield connection


@given(
    st.lists(
        st.tuples(*map(st.sampled_from, (_STATEMENTS, "abcd", (1, 2), (1, 2)))),
        min_size=8,
        max_size=30,
    )
)
def test_lists_and_counts_equal_a_full_scan(connection, steps):
    connection.execute("BEGIN")
    try:
        for statement, *values in steps:
            old_rows, old_revision = (
                connection.execute(_EXPECTED_ROWS).fetchall(),
                read_revision(connection),
            )
            connection.execute(statement, values)
            rows = connection.execute(_EXPECTED_ROWS).fetchall()
            assert rows == old_rows or read_revision(connection) > old_revision
        counts = count_events(connection)
        for camera_id in (1, 2):
            assert counts[camera_id] == Counter(row[4] for row in rows if row[3] == camera_id)
        for statuses, camera_ids in product([["new"], EVENT_STATUSES], [None, [2], [1, 2]]):
            keys = []
            while page := list_sort_keys(
                connection, statuses, camera_ids, "score", keys[-1] if keys else None, 2
            ):
                keys += page
            assert keys == [
                row[:3] for row in rows if row[4] in statuses and row[3] in (camera_ids or (1, 2))
            ]
    finally:
        connection.execute("ROLLBACK")


@pytest.mark.parametrize("is_writable", [True, False])
def test_events_of_an_earlier_version_are_listed(tmp_path, monkeypatch, is_writable):
    with monkeypatch.context() as patch:
        patch.setattr(schema, "MIGRATIONS", schema.MIGRATIONS[:2])
        with open_index(create_index(tmp_path), "write") as connection:
            connection.execute(_INSERT_EVENT, ("a", 2, 7.0))
    monkeypatch.setattr(
        os, "access", lambda path, mode: is_writable or mode != os.W_OK
    )  # root ignores permissions
    with open_index(tmp_path) as connection:
        assert list_sort_keys(connection, ["new"], [2], "score", None, 5) == [(7.0, "a", 1)]
        assert count_events(connection) == {2: {"new": 1}}
