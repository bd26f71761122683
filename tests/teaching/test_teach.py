"""`fastad teach`, with the color plugin, which keeps the bags that it is given."""

import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastad
from fastad.labels.verdicts import Verdict
from fastad.recognition.sampler import TrackSampler
from fastad.teaching import api
from fastad.teaching.examples import Example
from fastad.utils.timecodes import TimeRange
from tests.support.cli import run_cli
from tests.support.media import write_video
from tests.support.recognition import COLOR_NAMES, install_plugin
from tests.support.synthetic_scene import FPS, PedestrianCrossing
from tests.support.teaching import (
    FALSE_ALARMS,
    INCIDENTS,
    ORDINARY,
    fit_walking_model,
    render_figures,
    write_site,
    write_verdicts,
)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    directory = tmp_path_factory.mktemp("site")
    return directory, write_site(directory)


@pytest.fixture
def videos(site, tmp_path, monkeypatch):
    """The files of a copy of the site, which is the working directory."""
    shutil.copytree(site[0], tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    paths = [tmp_path / "yard" / Path(path).name for path in site[1]]
    for old_path, path in zip(site[1], paths, strict=True):
        execute_sql(
            "UPDATE recordings SET path = ? WHERE path = ?", *map(os.fsencode, (path, old_path))
        )
    return paths


@pytest.fixture
def plugin(monkeypatch):
    return install_plugin(monkeypatch)


def execute_sql(statement, *values):
    with closing(sqlite3.connect("yard.index/index.sqlite", autocommit=True)) as connection:
        connection.execute(statement, values)


def teach_verdicts(videos, output="run", from_run=None, model=None, **verdicts):
    path = write_verdicts(Path("verdicts.csv"), videos, **verdicts)
    return fastad.teach("yard.index", output, verdicts=path, from_run=from_run, model=model)


def list_colors(plugin, kind):
    """Return the distinct colors of the crops in each bag of `kind`."""
    return [
        {COLOR_NAMES[index] for index in bag.samples.embeddings.argmax(axis=1)}
        for bag in plugin.bags
        if bag.kind == kind
    ]


def read_files(directory):
    return {path.name: path.read_bytes() for path in Path(directory).iterdir()}


def test_command_teaches_each_verdict_and_ordinary_tracks(plugin, videos):
    write_verdicts(Path("v.csv"), videos)
    result = run_cli("teach", "yard.index", "--verdicts", "v.csv", "-o", "runs/yard")
    assert (result.exit_code, result.stderr) == (0, "")
    assert result.stdout.splitlines() == [
        "runs/yard: learned from 3 incidents, 3 normal verdicts and 3 ordinary moments",
        "An estimate of its accuracy needs 8 incidents at different times.",
    ]
    assert list_colors(plugin, "incident") == [{"red"}] * 3
    assert list_colors(plugin, "normal") == [{"blue"}] * 3
    assert list_colors(plugin, "ordinary") == [{"gray"}] * 3
    assert plugin.encoder.image_count == sum(len(bag.samples.embeddings) for bag in plugin.bags)
    assert os.listdir("runs") == ["yard"]


def test_samples_equal_those_of_detect_also_across_files(plugin, videos):
    teach_verdicts(videos)
    sampler, expected = TrackSampler(), []
    for index, result in enumerate(fastad.detect_all("yard", fit_walking_model(), jobs=1)):
        expected += [sample.motion for sample in sampler.push(result.frames.shift_time(40 * index))]
    for motion in np.concatenate([bag.samples.motion for bag in plugin.bags]):
        assert np.abs(expected - motion).max(axis=1).min() < 1e-5
    assert max(bag.samples.times.max() for bag in plugin.bags) > 40.5


def test_unreviewed_events_and_tracks_near_incidents_are_not_ordinary(plugin, videos):
    teach_verdicts(videos)
    teach_verdicts(videos, "near", incidents=ORDINARY[2:], normal=())
    assert list_colors(plugin, "ordinary") == []
    execute_sql("DELETE FROM verdicts")
    teach_verdicts(videos, "unreviewed", "run", incidents=(), normal=ORDINARY[:1])
    assert {"red"} in list_colors(plugin, "ordinary")
    assert not any("blue" in colors for colors in list_colors(plugin, "ordinary"))
    list(fastad.detect_all("yard", fit_walking_model(), resume="yard.index", ranker="red", jobs=1))
    fastad.teach("yard.index", "unreviewed", from_run="run")
    assert list_colors(plugin, "ordinary") == []


def test_too_few_verdicts_are_counted_before_the_encoder_loads(plugin, videos):
    plugin.load_encoder = None
    with pytest.raises(
        fastad.LabelError, match="needs 2 more incidents and 1 more normal verdict,"
    ):
        teach_verdicts(videos, incidents=INCIDENTS[:1], normal=FALSE_ALARMS[:2])
    with pytest.raises(fastad.LabelError, match="needs 1 more normal verdict,"):
        teach_verdicts(videos, normal=())
    assert sorted(os.listdir()) == ["verdicts.csv", "yard", "yard.index"]


def test_newest_verdict_wins_and_an_incident_takes_shared_tracks(plugin, videos):
    teach_verdicts(videos)
    corrected = FALSE_ALARMS[1]._replace(start=44.2)
    long_range = PedestrianCrossing(51, pause_seconds=20)  # also spans two incidents
    teach_verdicts(videos, incidents=[corrected], normal=[long_range])
    assert list_colors(plugin, "incident").count({"blue"}) == 1
    assert list_colors(plugin, "normal") == [{"blue"}] * 3


def test_unusable_verdicts_are_named(plugin, videos):
    teach_verdicts(videos)
    summary = teach_verdicts(videos, "a", incidents=ORDINARY[:1], normal=(), region="2 0 0 9 9")
    assert list(map(str, summary.skipped)) == [
        f"yard/{videos[0].name}: the incident verdict at 00:00:02.0 is skipped: it covers no track"
    ]
    videos[1].unlink()
    result = run_cli("teach", "yard.index", "-o", "b")
    assert result.stderr.count("is skipped: the file is gone") == 5
    assert "needs 3 more incidents and 2 more normal verdicts" in result.stderr
    assert result.exit_code == 1


def test_rerun_keeps_examples_of_deleted_footage_and_other_files(plugin, videos):
    teach_verdicts(videos)
    Path("run/notes.txt").write_text("mine")
    videos[1].unlink()
    plugin.encoder.image_count = 0
    summary = teach_verdicts(videos, incidents=(), normal=ORDINARY[:1])
    assert (summary.counts, summary.skipped) == ({"incident": 3, "normal": 4, "ordinary": 2}, [])
    assert list_colors(plugin, "incident") == [{"red"}] * 3
    assert plugin.encoder.image_count <= 3
    assert Path("run/notes.txt").read_text() == "mine"


def test_parent_is_unchanged_and_its_verdicts_count_once(plugin, videos):
    teach_verdicts(videos)
    parent_files = read_files("run")
    with pytest.raises(
        fastad.LabelError, match="1 more verdict that is not among the parent run's 6"
    ):
        teach_verdicts(videos, "child", "run", incidents=[INCIDENTS[0]._replace(start=61.3)])
    summary = teach_verdicts(
        videos, "child", "run", incidents=FALSE_ALARMS[:1], normal=ORDINARY[:1]
    )
    assert (summary.counts, summary.inherited_count) == ({"normal": 1}, 5)
    assert "run learned it as normal" in summary.skipped[0].message
    assert read_files("run") == parent_files


def test_output_that_would_lose_data_is_rejected(plugin, videos):
    teach_verdicts(videos)
    teach_verdicts(videos, "child", "run", incidents=(), normal=ORDINARY[:1])
    run_files = read_files("run")
    for output, from_run, message in [
        ("yard", None, "neither empty nor a run"),
        ("yard.index", None, "neither empty nor a run"),
        ("verdicts.csv", None, "neither empty nor a run"),
        ("run", "run", "is the parent run"),
        ("run/inner", "run", "is the parent run"),
        ("child", None, "was taught with --from"),
    ]:
        with pytest.raises(fastad.FastadError, match=message):
            fastad.teach("yard.index", output, from_run=from_run)
    plugin.encoder.id = "other"
    with pytest.raises(fastad.FastadError, match="taught with another encoder"):
        fastad.teach("yard.index", "run")
    execute_sql("DELETE FROM verdicts WHERE start = 21")
    execute_sql("UPDATE recordings SET public_id = 'other'")
    with pytest.raises(fastad.FastadError, match="has learned other verdicts"):
        fastad.teach("yard.index", "run")
    assert read_files("run") == run_files


def test_undone_verdict_leaves_the_run(plugin, videos):
    assert teach_verdicts(videos, normal=[*FALSE_ALARMS, ORDINARY[0]]).counts["normal"] == 4
    execute_sql("DELETE FROM verdicts WHERE start = 2")
    notes = []
    assert fastad.teach("yard.index", "run", on_note=notes.append).counts["normal"] == 3
    assert "no longer has are left out: 1" in notes[0]


@pytest.mark.parametrize("failing_rename", [0, 2])
def test_interruption_keeps_the_earlier_run(plugin, videos, monkeypatch, failing_rename):
    teach_verdicts(videos, "runs/a")
    run_files, rename, calls = read_files("runs/a"), Path.rename, []

    def interrupt(path, target):
        calls.append(path)
        if len(calls) == failing_rename or not failing_rename:
            raise KeyboardInterrupt
        return rename(path, target)

    if failing_rename:
        monkeypatch.setattr(Path, "rename", interrupt)
    else:
        monkeypatch.setattr(api, "write_stored_run", lambda *arguments: interrupt(None, None))
    with pytest.raises(KeyboardInterrupt):
        teach_verdicts(videos, "runs/a", incidents=(), normal=ORDINARY[:1])
    assert (os.listdir("runs"), read_files("runs/a")) == (["a"], run_files)


@pytest.mark.slow
def test_footage_without_a_cached_scan_is_scanned_with_the_model(plugin, videos):
    execute_sql("DELETE FROM cache_entries")
    write_verdicts(Path("v.csv"), videos)
    result = run_cli("teach", "yard.index", "--verdicts", "v.csv", "-o", "run")
    assert result.stderr.count("give its camera's --model") == 6
    teach_verdicts(videos, model=fit_walking_model())
    assert list_colors(plugin, "incident") == [{"red"}] * 3


@pytest.mark.slow
def test_verdicts_on_live_clips_use_the_saved_model(plugin, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fast = [crossing._replace(start=crossing.start - 30) for crossing in FALSE_ALARMS[:2]]
    video = write_video(tmp_path / "a.mp4", render_figures(22, red=fast[:1], blue=fast[1:]), FPS)
    options = {"names": ["gate"], "index": "live", "clips": "clips", "lead": 2, "speed": np.inf}
    alerts = list(fastad.Watch([str(video)], fit_walking_model(), state="live", **options))
    clips = [alert.clip for alert in alerts if getattr(alert, "state", None) == "closed"]
    rows = [
        f"{clip},0,5,{label}" for clip, label in zip(clips, ["incident", "normal"], strict=True)
    ]
    Path("v.csv").write_text("\n".join(["video,start,end,verdict", *rows]))
    Path("live/gate-0123abcd").mkdir()
    fit_walking_model().save("live/gate-0123abcd/camera.model")
    fastad.teach("live", "run", verdicts="v.csv", from_run="parent")
    assert list_colors(plugin, "incident") == [{"red"}]
    assert list_colors(plugin, "normal") == [{"blue"}]


def test_estimate_is_printed_only_for_kinds_with_enough_examples(plugin, videos, monkeypatch):
    monkeypatch.setattr(api, "MIN_ESTIMATE_COUNT", 3)
    monkeypatch.setattr(api, "_GROUP_SECONDS", 5.0)
    execute_sql("DELETE FROM tracks")
    write_verdicts(Path("v.csv"), videos)
    assert run_cli("teach", "yard.index", "--verdicts", "v.csv", "-o", "run").stdout.endswith(
        "In cross-validation, it fired on 3 of 3 incidents, 0 of 3 normal verdicts.\n"
    )


@given(
    st.lists(
        st.tuples(st.sampled_from(["incident", "normal", "ordinary"]), st.integers(0, 40)),
        max_size=60,
    )
)
def test_folds_keep_nearby_examples_together_and_leave_incidents_to_train_on(items):
    examples = [
        Example(Verdict("", TimeRange(30 * n, 30 * n + 1), True, Path(), "", "id"), kind, batch=[1])
        for kind, n in items
    ]
    bags, kinds = api._assign_folds(examples, has_parent=False)
    folds = {}
    for bag, (_, number) in zip(bags, items, strict=True):
        assert folds.setdefault(number // 2, bag.fold) == bag.fold
    incident_folds = {bag.fold for bag in bags if bag.kind == "incident"}
    assert len(incident_folds) == 4 if kinds else incident_folds <= {None}
    assert not kinds or sum(kind == "incident" for kind, _ in items) >= api.MIN_ESTIMATE_COUNT
