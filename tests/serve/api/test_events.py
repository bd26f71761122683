"""Tests of the lists of events, their counts and their verdicts."""

import os
import sqlite3
from contextlib import closing
from urllib.parse import quote

import pytest

from fastad.serve.api.routers import verdicts
from fastad.utils.files import DATABASE_NAME
from tests.serve.api.helpers import assert_error, execute_sql, get_json, list_event_ids
from tests.support.inbox_indexes import (
    LARGE_INDEX_CASES,
    add_event,
    copy_events,
    create_client,
    get_yesterday_noon,
)


def put_verdict(client, event_id, label):
    return client.put(f"/api/events/{quote(event_id, safe='')}/verdict", json={"label": label})


@pytest.mark.parametrize(
    ("parameters", "expected"),
    [
        ({}, [2, 4, 1, 3, 5, 0]),
        ({"order": "time"}, [5, 4, 3, 2, 1, 0]),
        ({"camera": "yard", "status": "all"}, [1, 3, 5]),
        ({"status": "incident"}, []),
    ],
)
def test_pages_list_each_event_once_in_order(shared_client, parameters, expected):
    event_ids, cursor = [], ""
    while cursor is not None:
        page = get_json(shared_client, "events", limit=2, cursor=cursor, **parameters)
        assert page["events"] or not expected
        event_ids, cursor = event_ids + [e["id"] for e in page["events"]], page["next_cursor"]
    assert event_ids == [f"event-{number}" for number in expected]


def test_verdicts_do_not_shift_the_next_page(client):
    page = get_json(client, "events", limit=2)
    for event in page["events"]:
        put_verdict(client, event["id"], "incident")
    assert list_event_ids(client, limit=2, cursor=page["next_cursor"]) == ["event-1", "event-3"]


def test_verdict_and_undo_update_lists_counts_and_revision(client):
    before = get_json(client, "inbox")
    assert put_verdict(client, "event-1", "incident").json()["status"] == "incident"
    assert list_event_ids(client, status="incident") == ["event-1"]
    assert "event-1" not in list_event_ids(client)
    after = get_json(client, "inbox")
    camera_id = get_json(client, "events/event-1")["camera_id"]
    assert after["cameras"][camera_id] == {"new": 2, "silenced": 0, "normal": 0, "incident": 1}
    assert put_verdict(client, "event-1", "normal").json()["status"] == "normal"
    assert client.delete("/api/events/event-1/verdict").json()["status"] == "new"
    undone = get_json(client, "inbox")
    assert undone["counts"] == before["counts"]
    assert before["revision"] < after["revision"] < undone["revision"]
    assert get_json(client, "inbox") == undone


def test_normal_verdict_silences_a_similar_event_until_it_is_undone(client, directory):
    add_event(directory, "event-9", box_key="event-2", score=11.0)
    event = put_verdict(client, "event-2", "normal").json()
    silenced_events = get_json(client, "events", status="silenced")["events"]
    assert ("event-9", "event-2") in [(e["id"], e["silenced_by"]) for e in silenced_events]
    assert event["silenced_count"] == len(silenced_events)
    assert f"silences {len(silenced_events)} similar event" in event["effect"]
    assert client.delete("/api/events/event-2/verdict").json()["effect"] == "Verdict removed."
    assert list_event_ids(client, status="silenced") == []
    assert_error(put_verdict(client, "missing", "normal"), 404, "no event 'missing'")


def test_open_event_keeps_its_verdict_when_it_closes(client, directory):
    start = get_yesterday_noon().replace(hour=13)
    add_event(directory, "event-9", start=start, is_open=True)
    event = put_verdict(client, "event-9", "incident").json()
    assert (event["is_open"], event["clip_state"]) == (True, "pending")
    revision = get_json(client, "inbox")["revision"]
    add_event(directory, "event-9", start=start, score=20.0)
    (event,) = get_json(client, "events", status="incident")["events"]
    assert (event["is_open"], event["clip_state"], event["score"]) == (False, "ready", 20.0)
    assert get_json(client, "inbox")["revision"] > revision


def test_names_and_ids_stay_text(client, directory):
    names = ["a/b", "c/b", "..", "<b>'\"%s?#&{0}", "حديقة 庭"]
    for name in names:
        add_event(directory, f"event-{name}/x", name, codec=None)
    cameras = {camera["name"]: camera for camera in get_json(client, "cameras")}
    for name in names:
        (event,) = get_json(client, "events", camera=cameras[name]["id"])["events"]
        assert (event["id"], event["camera"]) == (f"event-{name}/x", name)
        assert client.get(event["thumbnail_url"]).headers["content-type"] == "image/webp"
        assert client.get(cameras[name]["picture_url"]).status_code == 200
        assert put_verdict(client, event["id"], "incident").json()["status"] == "incident"
        (match,) = get_json(client, "search", camera=name)["matches"]
        assert match["camera"] == name


def test_archive_event_has_its_file_and_its_cameras_clock(archive):
    (event,) = get_json(create_client(archive), "events")["events"]
    assert event["file"] == "ch01_20260314_080000.mkv"
    assert event["time"].startswith("2026-03-14T08:00:05")
    assert event["time"].endswith("+09:00")


@pytest.mark.parametrize("case", LARGE_INDEX_CASES)
def test_first_page_takes_no_more_steps_in_a_larger_index(client, directory, monkeypatch, case):
    (options, camera), steps, connect = LARGE_INDEX_CASES[case], [], sqlite3.connect

    def connect_and_count(*arguments, **options):
        connection = connect(*arguments, **options)
        connection.set_progress_handler(lambda: steps.append(None), 1)
        return connection

    def count_steps():
        steps.clear()
        with monkeypatch.context() as patch:
            patch.setattr(sqlite3, "connect", connect_and_count)
            for path in ("server", "inbox", "cameras", "events/event-2"):
                get_json(client, path)
            for order in ("score", "time"):
                page = get_json(client, "events", camera=camera or "", order=order, limit=1)
                get_json(
                    client, "events", status="all", order=order, limit=1, cursor=page["next_cursor"]
                )
        return len(steps)

    step_count = count_steps()
    copy_events(directory, 300, **options)
    assert count_steps() < step_count + 1800  # a scan takes several steps for each event


def test_locked_index_is_listed_but_takes_no_verdict(client, directory, monkeypatch):
    monkeypatch.setattr(verdicts, "LOCK_TIMEOUT_SECONDS", 0.01)
    with closing(sqlite3.connect(directory / DATABASE_NAME, autocommit=True)) as connection:
        connection.execute("BEGIN IMMEDIATE")
        assert_error(put_verdict(client, "event-1", "normal"), 503, "locked")
        assert len(list_event_ids(client)) == 6


def test_full_index_takes_no_verdict(client, directory, monkeypatch):
    add_event(directory, event_id := "x" * 500, codec=None)
    execute_sql(directory, "CREATE TABLE filler (data)")
    execute_sql(
        directory,
        "CREATE TRIGGER fill AFTER INSERT ON event_verdicts "
        "BEGIN INSERT INTO filler VALUES (zeroblob(100000)); END",
    )
    connect = sqlite3.connect

    def connect_to_full_disk(*arguments, **options):
        (connection := connect(*arguments, **options)).execute("PRAGMA max_page_count = 1")
        return connection

    monkeypatch.setattr(sqlite3, "connect", connect_to_full_disk)
    assert_error(put_verdict(client, event_id, "normal"), 507, "full")
    assert list_event_ids(client, status="normal") == []


def test_read_only_index_takes_no_verdict(client, monkeypatch):
    monkeypatch.setattr(
        os, "access", lambda path, mode: mode != os.W_OK
    )  # root ignores permissions
    assert get_json(client, "server")["is_read_only"]
    assert_error(put_verdict(client, "event-1", "normal"), 409, "read-only")
