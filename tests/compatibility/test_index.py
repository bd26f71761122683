"""The indexes of every release that has one."""

import json
import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import fastad
from fastad.labels.verdicts import read_verdicts
from tests.compatibility import RELEASES, STORED_DIRECTORY
from tests.compatibility.test_resume import select_stored_keys
from tests.serve.api.helpers import get_json
from tests.stored.batch import load_model, run_command
from tests.stored.index import SEARCH_ARGUMENTS, VIDEO_NAME
from tests.support.inbox_servers import run_server
from tests.support.recognition import install_plugin

pytestmark = pytest.mark.parametrize(
    "release",
    [name for name in RELEASES if (STORED_DIRECTORY / name / "index").is_dir()],
    indirect=True,
)


def parse_lines(text):
    return [json.loads(line) for line in text.splitlines()]


def deny_writes(monkeypatch):
    """Make every index read-only, without permissions, which root ignores."""
    connect = sqlite3.connect

    def connect_read_only(database, **options):
        return connect(database if "?" in database else f"{database}?mode=ro", **options)

    monkeypatch.setattr(os, "access", lambda path, mode: mode != os.W_OK)
    monkeypatch.setattr(sqlite3, "connect", connect_read_only)


def test_stored_index_has_its_tracks_verdicts_and_thumbnails(release):
    expected = parse_lines(Path("search.jsonl").read_text())
    actual = parse_lines(run_command(*SEARCH_ARGUMENTS))
    assert select_stored_keys(actual, expected) == expected != []
    assert [verdict.label for verdict in read_verdicts("index")] == ["normal"]
    fastad.report(fastad.search("index"), "report.html", jobs=1, on_problem=lambda error: None)
    assert Path("report.html").read_text().count("data:image/webp") >= len(expected)


def test_stored_index_recognizes_its_moved_footage(release):
    expected_ids = [match.id for match in fastad.search("index")]
    shutil.copy("incident.mp4", VIDEO_NAME)
    summary = fastad.index(VIDEO_NAME, "index", load_model(), time_zone="Europe/Berlin", jobs=1)
    assert (summary.scanned_count, summary.unchanged_count) == (0, 1)
    assert [(m.id, m.path) for m in fastad.search("index")] == [
        (i, VIDEO_NAME) for i in expected_ids
    ]


def test_read_only_index_is_searched_and_unchanged(release, monkeypatch):
    data = Path("index/index.sqlite").read_bytes()
    deny_writes(monkeypatch)
    expected_ids = [line["id"] for line in parse_lines(Path("search.jsonl").read_text())]
    assert [line["id"] for line in parse_lines(run_command(*SEARCH_ARGUMENTS))] == expected_ids
    with pytest.raises(fastad.DatabaseError, match="has no embeddings"):
        fastad.search("index", label="person")
    assert Path("index/index.sqlite").read_bytes() == data


@pytest.mark.parametrize("is_read_only", [False, True])
def test_stored_index_is_served_whole(release, monkeypatch, is_read_only):
    data = (path := Path("index/index.sqlite")).read_bytes()
    with closing(sqlite3.connect(f"file:{path}?immutable=1", uri=True)) as connection:
        (schema_version,) = connection.execute("PRAGMA user_version").fetchone()
        event_ids, track_ids = (
            [row[0] for row in connection.execute(f"SELECT public_id FROM {table} ORDER BY 1")]
            for table in ("events", "tracks")
        )
    if is_read_only:
        deny_writes(monkeypatch)
    with run_server("index") as server:
        events = get_json(server.client, "events", status="all")["events"]
        tracks = get_json(server.client, "search")["matches"]
        (camera,) = get_json(server.client, "cameras")
        assert sorted(event["id"] for event in events) == event_ids != []
        assert sorted(track["id"] for track in tracks) == track_ids != []
        for url in [camera["picture_url"], *(item["thumbnail_url"] for item in events + tracks)]:
            assert server.client.get(url).headers["content-type"].startswith("image/")
        # An imported verdict marks its event only after the migration to version 3.
        status = "new" if is_read_only and schema_version < 3 else "normal"
        assert [event["status"] for event in events] == [status]
        response = server.client.put(
            f"/api/events/{event_ids[0]}/verdict", json={"label": "incident"}
        )
        assert response.status_code == (409 if is_read_only else 200)
    assert (path.read_bytes() == data) == is_read_only


def test_stored_index_is_embedded_from_its_thumbnails(release, monkeypatch):
    install_plugin(monkeypatch)
    summary = fastad.embed_tracks("index")
    assert summary.thumbnail_count == len(fastad.search("index", "gray")) > 0
