"""Embedding of an index's tracks, and what happens to the embeddings afterwards."""

import os
import shutil
from pathlib import Path

import pytest

import fastad
from fastad.store.database import open_index
from tests.embedding.conftest import (
    CROSSINGS,
    ENCODER_OPTIONS,
    LABELS,
    NAMES,
    list_labels,
    render_crossings,
)
from tests.support.cli import run_cli
from tests.support.media import write_video
from tests.support.synthetic_scene import FPS

INDEX_COMMAND = "index", "yard", "-o", "index", "--model", "path.model", "-j", "1"


def execute_sql(statement):
    with open_index("index", "write") as connection:
        return connection.execute(statement).fetchall()


def test_finished_scan_is_embedded_once_and_a_rerun_loads_no_model(plugin):
    run_cli(*INDEX_COMMAND)
    output = run_cli(*INDEX_COMMAND, "--embed").stdout
    assert "0 scanned, 3 already indexed" in output
    assert "3 tracks embedded, 0 already embedded" in output
    assert list_labels() == LABELS
    plugin.load_encoder = lambda name, device: pytest.fail("the encoder was loaded")
    output = run_cli("index", "-o", "index", "--embed").stdout
    assert "0 tracks embedded, 3 already embedded" in output


def test_missing_extra_is_reported_before_the_scan(plugin):
    def check_installation():
        raise ModuleNotFoundError

    plugin.check_installation = check_installation
    result = run_cli("index", "yard", "-o", "new", "--embed")
    assert "pip install 'fastad[cade]'" in result.stderr
    assert not os.path.exists("new")
    assert "require --embed" in run_cli(*INDEX_COMMAND, "--encoder", "colors").stderr


def test_interrupted_run_stores_the_highest_scoring_track_and_resumes(plugin):
    execute_sql("UPDATE tracks SET score = 9 WHERE id = 3")
    plugin.encoder.batch_size = 1

    def interrupt(stage, fraction):
        if fraction:
            assert list_labels() == [None, None, "car"]
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fastad.embed_tracks("index", progress=interrupt, jobs=2)
    summary = fastad.embed_tracks("index")
    assert (summary.embedded_count, summary.unchanged_count) == (2, 1)
    assert list_labels() == LABELS


def test_track_that_a_scan_replaces_meanwhile_gets_no_embedding(plugin):
    def replace_track(stage, fraction):
        if fraction > 0.5:
            execute_sql("UPDATE tracks SET trajectory = zeroblob(16) WHERE id = 1")

    plugin.encoder.batch_size = 100
    assert fastad.embed_tracks("index", progress=replace_track).missing_count == 1
    assert list_labels() == [None, *LABELS[1:]]


def test_thumbnails_replace_missing_footage_until_it_returns(plugin):
    os.rename("yard", "unmounted")
    execute_sql("DELETE FROM thumbnails WHERE recording_id = 3")
    output = run_cli("index", "-o", "index", "--embed").stdout
    assert "2 tracks embedded (2 from thumbnails" in output
    assert "1 not embedded" in output
    assert list_labels() == [*LABELS[:2], None]
    assert fastad.embed_tracks("index").embedded_count == 0
    os.rename("unmounted", "yard")
    summary = fastad.embed_tracks("index")
    assert (summary.embedded_count, summary.thumbnail_count, summary.missing_count) == (3, 0, 0)


def test_other_encoder_is_rejected_unless_all_tracks_are_embedded_again(plugin):
    fastad.embed_tracks("index")
    plugin.encoder.name, plugin.encoder.id = "hues", "hues-1"
    with pytest.raises(fastad.DatabaseError, match=r"the encoder colors.*--reembed"):
        fastad.embed_tracks("index", encoder="hues")
    with pytest.raises(fastad.DatabaseError, match="incompatible"):
        fastad.search("index", "red")
    execute_sql("DELETE FROM embeddings WHERE track_id = 1")
    with pytest.raises(fastad.DatabaseError, match="incompatible"):
        fastad.embed_tracks("index")
    assert "3 tracks embedded" in run_cli("index", "-o", "index", "--reembed").stdout
    assert execute_sql("SELECT id FROM encoder") == [("hues-1",)]


def test_embeddings_survive_a_new_threshold_and_a_move(plugin, path_model):
    fastad.embed_tracks("index")
    result_keys = execute_sql("SELECT result_key FROM recordings")
    shutil.move("yard", "archive")
    fastad.index("archive", "index", path_model, false_alarms=0.1, jobs=1)
    assert set(execute_sql("SELECT result_key FROM recordings")).isdisjoint(result_keys)
    assert list_labels() == LABELS
    execute_sql("DELETE FROM recordings")
    assert execute_sql("SELECT * FROM embeddings") == []


def test_embeddings_survive_the_growth_of_a_file(plugin, path_model, frames):
    for seconds, expected in ((19, [None, None]), (30, [*LABELS[:2], None])):
        write_video(Path(NAMES[0]), frames[: seconds * FPS], FPS, options=ENCODER_OPTIONS)
        fastad.index(NAMES[0], "new", path_model, jobs=1)
        assert list_labels("new") == expected
        fastad.embed_tracks("new")


def test_overwritten_file_does_not_pass_its_embedding_to_another_object(plugin, path_model):
    crossing, trajectories = next(iter(CROSSINGS.values())), set()
    for color, label in (((100, 0, 0), "person"), ((0, 0, 255), "car")):  # of equal luma
        frames = render_crossings(9, {color: crossing})
        write_video(Path("clip.mp4"), frames, FPS, options={"qp": "0"})
        fastad.index("clip.mp4", "new", path_model, jobs=1)
        assert list_labels("new") == [None]
        fastad.embed_tracks("new")
        (match,) = fastad.search("new", label=label)
        trajectories.add(match.origin.trajectory)
    assert len(trajectories) == 1
