"""Verdicts that are stored in an index."""

import shutil
from pathlib import Path

import pytest

import fastad
from fastad.labels.index_verdicts import mark_event
from fastad.labels.verdicts import read_verdicts
from fastad.store.database import open_index
from tests.support.cli import run_cli
from tests.support.color_scenes import BLUE, RED, render_colors
from tests.support.numbered_video import list_clips, write_verdicts
from tests.support.quick_scenes import fit_quiet_model, write_camera_video


@pytest.fixture
def result(tmp_path, monkeypatch, sample_directory, model):
    """The result of yard/a.mp4, which is in the index "index" of the working directory."""
    monkeypatch.chdir(tmp_path)
    Path("yard").mkdir()
    shutil.copy(sample_directory / "incident.mp4", "yard/a.mp4")
    return fastad.detect("yard/a.mp4", model, resume="index", jobs=1)


def write_verdict(result, label, video="yard/a.mp4", has_content_id=True):
    event = max(result.events, key=lambda event: event.score)
    return write_verdicts(
        "v.csv", (video, event.start, event.end, label, *[result] * has_content_id)
    )


@pytest.mark.parametrize("video", ["yard/a.mp4", "A", "renamed.mp4"])
def test_later_stored_verdict_labels_the_clips(result, video):
    for label in ("normal", "incident"):
        path = write_verdict(result, label, video, has_content_id=video == "renamed.mp4")
        assert "1 verdict stored" in run_cli("index", "-o", "index", "--verdicts", path).stdout
    Path(path).unlink()
    fastad.cut_clips(result, "clips", verdicts="index", jobs=1)
    labels = [name.partition("/")[0] for name in list_clips("clips")]
    assert (labels.count("abnormal"), labels.count("normal")) == (1, 0)


def test_stored_verdict_survives_a_rescan_and_updates_a_model(result, model):
    with pytest.raises(fastad.LabelError, match="no verdicts"):
        fastad.correct(model, "index")
    assert fastad.add_verdicts("index", write_verdict(result, "normal")) == 1
    fastad.index("yard", "index", model, false_alarms=8, jobs=1)
    assert fastad.correct(model, "index", jobs=1).normal == 1


def mark_top_event(label):
    with open_index("index", "write") as connection:
        (event_id,) = connection.execute("SELECT event_id FROM inbox ORDER BY -score").fetchone()
        assert mark_event(connection, event_id, label)


def read_statuses():
    with open_index("index") as connection:
        return [row[0] for row in connection.execute("SELECT status FROM inbox ORDER BY -score")]


def test_inbox_and_imported_verdicts_replace_and_undo_each_other(result):
    fastad.add_verdicts("index", write_verdict(result, "normal"))
    assert read_statuses()[0] == "normal"
    mark_top_event("incident")
    assert [verdict.label for verdict in read_verdicts("index")] == ["incident"]
    fastad.add_verdicts("index", write_verdict(result, "normal"))
    assert read_statuses()[0] == "normal"
    mark_top_event(None)
    assert (read_verdicts("index"), set(read_statuses())) == ([], {"new"})


@pytest.mark.slow
def test_server_shows_the_verdicts_that_an_earlier_release_imported(result):
    fastad.add_verdicts("index", write_verdict(result, "incident"))
    with open_index("index", "write") as connection:
        connection.execute("DELETE FROM event_verdicts")
    with fastad.Server("index", port=0):
        assert read_statuses() == ["incident"]


@pytest.mark.slow
def test_undoing_one_event_of_an_imported_range_keeps_the_other(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    video = write_camera_video(tmp_path / "a.mp4", render_colors(20, [RED, BLUE]))
    fastad.index(video, "index", fit_quiet_model(), jobs=1)
    fastad.add_verdicts("index", write_verdicts("v.csv", ("a.mp4", 0, 20, "normal")))
    assert read_statuses() == ["normal", "normal"]
    mark_top_event(None)
    assert read_statuses() == ["silenced", "normal"]  # the two figures take the same path
    (verdict,) = read_verdicts("index")
    assert verdict.time_range.end - verdict.time_range.start < 10


def test_inbox_verdict_survives_a_rescan_that_changes_the_event_id(result, model):
    mark_top_event("normal")
    with open_index("index", "write") as connection:
        connection.execute("UPDATE event_verdicts SET event_id = event_id || '0'")
    fastad.index("yard", "index", model, false_alarms=8, jobs=1)
    assert read_statuses()[0] == "normal"
    assert fastad.correct(model, "index", jobs=1).silent == 1
    mark_top_event(None)
    assert (read_verdicts("index"), set(read_statuses())) == ([], {"new"})


def test_stored_verdicts_on_other_videos_are_no_error(result, model, sample_directory):
    fastad.add_verdicts("index", write_verdict(result, "normal"))
    other_result, notes = fastad.detect(sample_directory / "normal.mp4", model, top=1, jobs=1), []
    fastad.cut_clips(other_result, "clips", verdicts="index", jobs=1, on_note=notes.append)
    assert len(list(Path("clips").rglob("*.mp4"))) == 1
    assert notes == []


@pytest.mark.parametrize(
    ("row", "message"),
    [(("b.mp4", 1, 2), "not in the index"), (("yard/a.mp4", 900, 901), "beyond the end")],
)
def test_invalid_verdict_is_not_stored(result, row, message):
    with pytest.raises(fastad.LabelError, match=message):
        fastad.add_verdicts("index", write_verdicts("v.csv", (*row, "normal")))
    assert read_verdicts("index") == []
