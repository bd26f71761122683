"""Searches by text, example and label."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fastad
from fastad.store.database import open_index, write_transaction
from fastad.store.embeddings import (
    StoredEncoder,
    TrackEmbedding,
    encode_vectors,
    store_track_embedding,
)
from tests.embedding.conftest import LABELS
from tests.support.cli import run_cli
from tests.support.index_rows import add_recording, create_crossing


@pytest.fixture
def ids(plugin):
    """The IDs of the red, green and blue tracks of an embedded index."""
    fastad.embed_tracks("index")
    return [match.id for match in fastad.search("index")]


def test_text_ranks_the_tracks_within_the_other_filters(ids):
    lines = run_cli("search", "index", "a {blue} 'car'", "--json").stdout.splitlines()
    best, *others = map(json.loads, lines)
    assert (best["id"], best["label"], len(others)) == (ids[2], "car", 2)
    assert best["similarity"] > 0.9 > others[0]["similarity"] >= others[1]["similarity"]
    assert best["score"] == fastad.search("index")[2].score
    assert [match.id for match in fastad.search("index", "green", top=1)] == [ids[1]]
    assert [m.id for m in fastad.search("index", "green", region=(60, 20, 40, 20))] == [ids[0]]
    assert [m.id for m in fastad.search("index", "red", start="2026-03-14 08:00:20")] == [ids[2]]
    assert not fastad.search("index", "red", label="bus")
    table = run_cli("search", "index", "green").stdout
    assert re.search(rf"(?m)^1 .* animal +{ids[1]} ", table)


@pytest.mark.parametrize(
    ("label", "expected"), [("PERSON", ["person"]), (["Vehicle", "animal"], LABELS[1:])]
)
def test_label_selects_tracks_in_time_order(ids, label, expected):
    result = fastad.search("index", label=label)
    assert [match.label for match in result] == expected
    assert "similarity" not in result[0].to_json()


@pytest.mark.usefixtures("plugin")
@pytest.mark.parametrize("arguments", [["red"], ["--label", "car"], ["--like", "1"]])
def test_index_without_embeddings_is_an_error(arguments):
    result = run_cli("search", "index", *arguments)
    assert result.exit_code == 1
    assert re.search(r"has no embeddings.*--embed", result.stderr)


def test_tracks_without_embeddings_are_counted_within_the_scope(ids):
    with open_index("index", "write") as connection:
        connection.execute("DELETE FROM embeddings WHERE track_id = 3")
    note = r"not searched: 1 track with no embedding; run `fastad index -o \S+ --embed`"
    assert re.search(note, run_cli("search", "index", "blue", "--json").stderr)
    assert re.search(note, run_cli("search", "index", "--label", "car").stdout)
    assert (
        "embedding" not in run_cli("search", "index", "red", "--to", "2026-03-14 08:00:15").stdout
    )
    assert "needs an embedded track" in run_cli("search", "index", "--like", ids[2]).stderr
    assert "must be the ID of a track" in run_cli("search", "index", "--like", "' --").stderr


def test_event_stands_for_its_track_and_no_plugin_is_loaded(ids):
    with open_index("index", "write") as connection:
        connection.execute(
            "INSERT INTO events VALUES (NULL, 1, 'event', NULL, 0, 0, 0, 0, 0, 0, 0, 0, '', '', ?)",
            (json.dumps(ids[:2]),),
        )
    code = (
        "import fastad, sys; fastad.search('index', label='car');"
        "assert 'numpy' not in sys.modules;"
        "print(*sorted(match.id for match in fastad.search('index', like='event')));"
        "assert {'cade', 'torch', 'av'}.isdisjoint(sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == sorted(
        ids[1:]
    )


def test_report_and_clips_give_ranks_and_labels(ids):
    result = run_cli("search", "index", "blue", "--report", "r.html", "--clips", "clips", "-j", "1")
    assert result.exit_code == 0
    page = Path("r.html").read_text()
    assert page.index("car: rank 1, similarity") < page.index(": rank 2") < page.index(": rank 3")
    assert "Best match first" in page
    assert "car: rank 1" in Path("clips/manifest.json").read_text()


@settings(max_examples=8, deadline=None)
@given(
    seed=st.integers(0, 99), track_count=st.integers(2, 300), top=st.none() | st.integers(1, 400)
)
def test_similarities_equal_those_of_exact_vectors(tmp_path_factory, seed, track_count, top):
    rng, directory = np.random.default_rng(seed), tmp_path_factory.mktemp("vectors")
    tracks = [create_crossing(str(index), index / 10) for index in range(track_count)]
    add_recording(directory, "a.mp4", None, tracks)
    crops = [rng.normal(size=(count, 64)) for count in rng.integers(1, 5, track_count)]
    crops = [rows / np.linalg.norm(rows, axis=1, keepdims=True) for rows in crops]
    with open_index(directory, "write") as connection, write_transaction(connection):
        for index, track in enumerate(tracks):
            embedding = TrackEmbedding("car", encode_vectors(crops[index]))
            store_track_embedding(connection, StoredEncoder("a", "a", 64), 1, track.id, embedding)
    query = crops[0].sum(axis=0) / np.linalg.norm(crops[0].sum(axis=0))
    expected = np.array([(rows @ query).max() for rows in crops])
    result = fastad.search(directory, like="0", top=top)
    actual = [match.similarity for match in result]
    assert result.match_count == track_count - 1
    assert actual == sorted(actual, reverse=True)
    assert actual == pytest.approx(np.sort(expected[1:])[::-1][: top or 20], abs=0.01)
    assert actual == pytest.approx(expected[[int(match.id) for match in result]], abs=0.01)
