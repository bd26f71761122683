"""The effect of verdicts on the events of an index."""

import numpy as np
import pytest

from fastad.store.coverage import ScanMode
from fastad.store.database import open_index
from fastad.store.event_verdicts import read_verdict_version, set_event_verdict
from fastad.store.recordings import delete_unused_camera
from fastad.store.writer import IndexWriter
from tests.support.marked_events import (
    create_event,
    create_result,
    read_statuses,
    write_live_events,
)

PERSON = create_event("person", size=(40, 90))
FIRST_SECOND = (0, 20, 300), (1, 140, 300)


@pytest.fixture
def connection(tmp_path):
    with open_index(tmp_path, "create") as connection:
        write_live_events(connection, create_event("cat"), create_event("earlier"), PERSON)
        yield connection


def test_normal_silences_earlier_and_later_repeats_until_undone(connection):
    write_live_events(connection, create_event("elsewhere"), camera="gate")
    assert set_event_verdict(connection, "cat", "normal")
    write_live_events(connection, create_event("later"))
    IndexWriter(connection).write_result(create_result([create_event("file")]), [], [], ScanMode())
    assert read_statuses(connection) == {
        "cat": "normal",
        **dict.fromkeys(["earlier", "later", "file"], "cat"),
        **dict.fromkeys(["person", "elsewhere"], "new"),
    }
    assert set_event_verdict(connection, "cat", None)
    assert set(read_statuses(connection).values()) == {"new"}
    assert not set_event_verdict(connection, "unknown", "normal")


def test_incident_on_a_silenced_event_restores_its_repeats(connection):
    write_live_events(connection, create_event("later"))
    set_event_verdict(connection, "cat", "normal")
    statuses = read_statuses(connection)
    set_event_verdict(connection, "earlier", "incident")
    assert read_statuses(connection) == statuses | {"earlier": "incident", "later": "new"}
    set_event_verdict(connection, "earlier", None)
    assert read_statuses(connection) == statuses


def test_verdict_outlives_its_event_and_keeps_its_camera(connection):
    set_event_verdict(connection, "cat", "normal")
    connection.execute("DELETE FROM recordings")
    delete_unused_camera(connection, "yard")
    for table_name in ("silenced_events", "event_signatures"):
        assert not connection.execute(f"SELECT * FROM {table_name}").fetchall()
    write_live_events(connection, create_event("elsewhere"), camera="gate")
    write_live_events(connection, create_event("later"))
    assert read_statuses(connection) == {"elsewhere": "new", "later": "cat"}
    assert set_event_verdict(connection, "cat", None)
    assert read_statuses(connection)["later"] == "new"


def test_events_of_an_earlier_schema_are_silenced(connection):
    connection.execute("DELETE FROM event_signatures")
    set_event_verdict(connection, "cat", "normal")
    assert read_statuses(connection) == {"cat": "normal", "earlier": "cat", "person": "new"}


@pytest.mark.parametrize(("delay_seconds", "expected"), [(0, "open"), (40, "new")])
def test_verdict_on_an_open_event_follows_it_briefly(connection, delay_seconds, expected):
    write_live_events(connection, create_event("open", FIRST_SECOND), is_open=True)
    set_event_verdict(connection, "open", "normal")
    assert read_statuses(connection)["cat"] == "new"
    version = read_verdict_version(connection, "yard")
    connection.execute("UPDATE event_verdicts SET time = time - ?", (delay_seconds,))
    write_live_events(connection, create_event("open"))
    assert read_statuses(connection)["cat"] == expected
    assert (read_verdict_version(connection, "yard") == version) == (expected == "new")


def test_event_that_has_alerted_stays_new(connection):
    set_event_verdict(connection, "cat", "normal")
    write_live_events(connection, create_event("open", FIRST_SECOND), is_open=True)
    assert read_statuses(connection)["open"] == "cat"
    write_live_events(connection, create_event("open", size=(40, 90)), is_open=True)
    write_live_events(connection, create_event("open"))
    assert read_statuses(connection)["open"] == "new"


def test_statuses_depend_only_on_the_current_verdicts(tmp_path):
    rng = np.random.default_rng(0)
    events = [
        create_event(
            f"event-{index}",
            [(0, rng.uniform(0, 200), y), (rng.uniform(2, 4), rng.uniform(400, 600), y)],
            score=rng.uniform(4, 9),
        )
        for index, y in enumerate(rng.uniform(100, 220, 30))
    ]
    labels, silenced_count = {}, 0
    with open_index(tmp_path, "create") as connection:
        write_live_events(connection, *events)
        for _ in range(40):
            event_id = f"event-{rng.integers(10)}"
            labels[event_id] = ("normal", "normal", "incident", None)[rng.integers(4)]
            set_event_verdict(connection, event_id, labels[event_id])
            statuses = read_statuses(connection)
            silenced_count += sum(status in labels for status in statuses.values())
            connection.execute("DELETE FROM events")
            write_live_events(connection, *events)
            assert read_statuses(connection) == statuses
    assert silenced_count > 100
