"""Tests of the search by region, time and text."""

from datetime import datetime, timedelta

import fastad
from tests.serve.api.helpers import assert_error, get_json
from tests.support.inbox_indexes import create_client, get_yesterday_noon
from tests.support.recognition import install_plugin


def test_search_by_region_equals_that_of_the_python_api(archive):
    client, region = create_client(archive), "140,0,40,240"
    result = get_json(client, "search", region=region, order="score", limit=2)
    expected = fastad.search(archive, region=region, top=2)
    assert [(m["id"], m["start"]) for m in result["matches"]] == [(m.id, m.start) for m in expected]
    assert result["match_count"] == expected.match_count > 0
    assert client.get(result["matches"][0]["picture_url"]).headers["content-type"] == "image/jpeg"


def test_search_without_a_match_lists_the_gap(shared_client):
    start, end = (get_yesterday_noon() + timedelta(seconds=seconds) for seconds in (30, 125))
    bounds = {"from": start.isoformat(), "to": end.isoformat()}
    result = get_json(shared_client, "search", camera="gate", **bounds)
    ((gap,), (note,)) = result["unscanned"], result["notes"]
    assert result["matches"] == []
    assert [(datetime.fromisoformat(gap[key]) - start).seconds for key in ("start", "end")] == [
        30,
        90,
    ]
    assert note.startswith("gate: not scanned")


def test_search_by_text_loads_the_encoder_once(archive, monkeypatch):
    client = create_client(archive)
    assert_error(client.get("/api/search?text=cart"), 409, "needs embeddings")
    plugin = install_plugin(monkeypatch)
    fastad.embed_tracks(archive)
    assert get_json(client, "server")["has_embeddings"]
    with monkeypatch.context() as patch:
        patch.setattr("fastad.recognition.plugins.entry_points", lambda group: {})
        assert_error(client.get("/api/search?text=gray"), 501, "fastad[cade]")
    matches = get_json(client, "search", text="gray")["matches"]
    assert [m["similarity"] for m in matches] == [
        m.similarity for m in fastad.search(archive, "gray")
    ]
    plugin.load_encoder = None
    assert get_json(client, "search", text="gray")["matches"] == matches != []
