"""Teaching of running cameras from the verdicts on their events, by the color plugin."""

import errno
import math
import random
import shutil
import threading
import time
from functools import partial
from pathlib import Path

import pytest

import fastad
from fastad.errors import FastadError, PluginError
from fastad.labels.index_verdicts import mark_event
from fastad.labels.verdicts import read_verdicts
from fastad.live.camera_monitor import CameraMonitor
from fastad.store.database import open_index
from fastad.teaching import camera_ranker, teacher
from fastad.teaching.teacher import Teacher
from fastad.utils.subprocess_call import call_in_subprocess
from tests.support.inbox_servers import run_server, write_config
from tests.support.media import write_video
from tests.support.recognition import install_plugin
from tests.support.servers import wait_until
from tests.support.synthetic_scene import FPS, PedestrianCrossing
from tests.support.teaching import ENCODER_OPTIONS, FAST_SPEED, fit_walking_model, render_figures


def write_figures(path, seconds, **crossings_by_color):
    frames = render_figures(seconds, **crossings_by_color)
    return write_video(path, frames, FPS, options=ENCODER_OPTIONS)


def create_watch(directory, video, **options):
    options = {"index": directory, "speed": math.inf, "names": ["yard"]} | options
    return fastad.Watch(video, fit_walking_model(), **options)


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """Return a directory with an index and videos, and the ID of the event of each color."""
    directory, colors = tmp_path_factory.mktemp("teacher"), ("red", "blue", "green")
    crossings = {
        c: [PedestrianCrossing(18 + 8 * i, speed=FAST_SPEED)] for i, c in enumerate(colors)
    }
    video = write_figures(directory / "first.mp4", 42, gray=[PedestrianCrossing(2)], **crossings)
    watch = create_watch(directory / "index", video, clips=directory / "clips")
    event_ids = [m.id for m in watch if isinstance(m, fastad.Alert) and m.state == "closed"]
    write_figures(directory / "later.mp4", 26, red=[PedestrianCrossing(t) for t in (1, 10, 19)])
    return directory, dict(zip(colors, event_ids, strict=True))


class Site:
    """A copy of the recorded index, and replays of a video in which three red figures walk."""

    def __init__(self, recorded, directory, monkeypatch):
        source, self.event_ids = recorded
        self.directory = shutil.copytree(source / "index", directory / "index")
        self.video, self._monkeypatch = source / "later.mp4", monkeypatch
        self.plugin = install_plugin(monkeypatch)
        monkeypatch.setattr(camera_ranker, "call_in_subprocess", lambda fn, stop_event: fn())

    def mark(self, **labels):
        with open_index(self.directory, "write") as connection:
            for color, label in labels.items():
                assert mark_event(connection, self.event_ids[color], label)

    def execute(self, statement):
        with open_index(self.directory, "write") as connection:
            connection.execute(statement)

    def replay(self, steps, *, stops_early=False, **options):
        """Return the indexes of the figures with a taught event.

        `steps` has verdicts or a function by time. If it `stops_early`, the last one ends it.
        """
        watch, push_frame = (
            create_watch(self.directory, self.video, **options),
            CameraMonitor._push_frame,
        )
        self.statuses, site_teacher = [], Teacher(self.directory, watch._runtime)

        def run_due_step(monitor, frame):
            if steps and frame.time >= min(steps):
                step = steps.pop(min(steps))
                step() if callable(step) else self.mark(**step)
                site_teacher.update_rankers()
                self.statuses.append(site_teacher.get_status("yard"))
            elif stops_early and not steps:
                watch.stop()
            push_frame(monitor, frame)

        with self._monkeypatch.context() as patch:
            patch.setattr(CameraMonitor, "_push_frame", run_due_step)
            messages = list(watch)
        self.errors = [
            m.text for m in messages if isinstance(m, fastad.Notice) and m.kind == "error"
        ]
        alerts = [m for m in messages if isinstance(m, fastad.Alert) and m.state == "closed"]
        assert not steps
        assert len({m.id for m in messages if isinstance(m, fastad.Alert)}) == len(alerts)
        return [int(alert.event.start) // 9 for alert in alerts if alert.event.cue == "learned"]

    @property
    def states(self):
        return [status.state for status in self.statuses]

    def list_stored(self):
        return {path.name for path in self.directory.glob("rankers/*/*")}


@pytest.fixture
def site(recorded, tmp_path, monkeypatch):
    return Site(recorded, tmp_path, monkeypatch)


def fail_with(error):
    def raise_error(*args):
        raise error

    return raise_error


def test_one_incident_teaches_a_running_camera_until_it_is_undone(site):
    assert site.replay({0: {}, 9: {"red": "incident"}, 13: {"red": None}}) == [1]
    assert site.states == ["idle", "ready", "idle"]
    assert site.statuses[1].message.startswith("learned from 1 incident, 0 normal verdicts and ")
    assert not site.errors
    assert not site.list_stored()


def test_undone_verdicts_leave_the_run_of_never_having_given_them(site):
    snapshots = []

    def record_stored():
        snapshots.append(site.list_stored())

    steps = {0: {"red": "incident"}, 1: record_stored, 2: {"blue": "incident", "green": "normal"}}
    site.replay(
        steps | {3: record_stored, 4: {"blue": None, "green": None}, 5: record_stored},
        stops_early=True,
    )
    assert snapshots[0] == snapshots[2] != snapshots[1]


@pytest.mark.slow
def test_ranker_survives_a_restart_and_the_loss_of_the_clips(site, monkeypatch):
    site.replay({0: {"red": "incident", "blue": "normal"}}, stops_early=True)
    site.execute("DELETE FROM clips")
    with monkeypatch.context() as patch:
        patch.setattr(site.plugin, "train_ranker", fail_with(AssertionError))
        assert site.replay({0: {}}) == [0, 1, 2]
    shutil.rmtree(next(site.directory.glob("rankers/*/run-*")))
    assert site.replay({0: {}}) == [0, 1, 2]
    assert {bag.kind for bag in site.plugin.bags} == {"incident", "normal", "ordinary"}


@pytest.mark.slow
def test_taught_ranker_extends_the_configured_one_without_modifying_it(site, tmp_path):
    (parent := tmp_path / "red").mkdir()
    steps = {9: {"blue": "incident"}, 18: {}}
    assert site.replay(steps, ranker=parent) == [0, 1, 2]
    assert next(site.directory.glob("rankers/*/run-*/colors")).read_text() == "blue red"
    assert site.replay({0: {}, 9: {"blue": None}}, ranker=parent) == [0, 1, 2]
    assert not [*parent.iterdir(), *site.list_stored()]


@pytest.mark.slow
def test_status_names_the_missing_clip_and_then_the_missing_normal_verdict(site):
    site.execute("DELETE FROM thumbnails")
    site.execute("UPDATE clips SET event_id = '-' || event_id")
    restore_clips = partial(site.execute, "UPDATE clips SET event_id = substr(event_id, 2)")
    steps = {0: {"red": "incident"}, 1: restore_clips, 9: {"blue": "normal"}, 18: {"blue": None}}
    assert site.replay(steps) == [1]
    assert site.states == ["waiting", "waiting", "ready", "waiting"]
    assert "clip" in site.statuses[0].message
    assert "as normal" in site.statuses[1].message


@pytest.mark.slow
def test_failure_is_shown_and_retried_and_keeps_only_a_valid_ranker(site, monkeypatch):
    monkeypatch.setattr(teacher, "_MIN_RETRY_SECONDS", 0.0)
    full_disk = fail_with(OSError(errno.ENOSPC, "No space left on device"))
    steps = {
        0: {"red": "incident"},
        1: lambda: setattr(site.plugin, "train_ranker", full_disk),
        2: {"blue": "incident"},
        9: {"red": None},
        17: lambda: delattr(site.plugin, "train_ranker"),
    }
    assert site.replay(steps) == [0]
    assert site.states == ["ready", "ready", "failed", "failed", "ready"]
    assert site.errors == ["teaching failed, and is retried: No space left on device"]


def test_encoder_that_cannot_be_downloaded_does_not_stop_the_camera(site):
    site.plugin.load_encoder = fail_with(PluginError("cannot download the encoder"))
    site.replay({0: {"red": "incident"}, 3: {}}, stops_early=True)
    assert site.statuses[-1] == ("failed", "cannot download the encoder")


def test_corrupt_examples_are_embedded_again(site):
    site.replay({0: {"red": "incident"}}, stops_early=True)
    next(site.directory.glob("rankers/*/examples-*/*")).write_bytes(b"")
    site.replay({0: {}}, stops_early=True)
    assert site.states == ["ready"]


def test_verdicts_depend_only_on_each_events_last_label(site):
    rng, labels = random.Random(0), dict.fromkeys(site.event_ids)
    for _ in range(12):
        color = rng.choice([*labels])
        labels[color] = rng.choice(["normal", "incident", None])
        site.mark(**{color: labels[color]})
        actual = {Path(v.video_path).stem: v.label for v in read_verdicts(site.directory)}
        assert actual == {site.event_ids[key]: label for key, label in labels.items() if label}


def test_teaching_is_off_without_the_extra(site):
    site.plugin.check_installation = fail_with(ModuleNotFoundError())
    site.replay({0: {"red": "incident"}}, stops_early=True)
    assert site.states == ["off"]
    assert "fastad[cade]" in site.statuses[0].message


def test_other_cameras_and_normal_verdicts_load_no_plugin(site, monkeypatch):
    monkeypatch.setattr("fastad.recognition.plugins.entry_points", fail_with(AssertionError))
    site.replay({0: {"red": "normal"}}, stops_early=True)
    assert site.states == ["idle"]
    site.replay({0: {"red": "incident"}}, names=["gate"], stops_early=True)
    assert (site.states, site.errors) == (["idle"], [])


@pytest.mark.slow
def test_marked_live_events_are_verdicts_on_their_clips(site, tmp_path):
    site.mark(red="incident", blue="normal", green="normal")
    site.mark(green=None)
    verdicts = read_verdicts(site.directory)
    assert [verdict.label for verdict in verdicts] == ["incident", "normal"]
    for verdict in verdicts:
        (event,) = fastad.detect(verdict.video_path, fit_walking_model(), jobs=1).events
        assert verdict.applies_to_event(event)
    correction = fastad.correct(fit_walking_model(), site.directory, jobs=1)
    assert (correction.normal, correction.incidents, correction.firing) == (1, 1, 1)
    (path := tmp_path / "v.csv").write_text(
        f"video,start,end,verdict\n{verdicts[1].video_path},0,6,incident"
    )
    fastad.add_verdicts(site.directory, path)
    with open_index(site.directory) as connection:
        rows = connection.execute("SELECT status FROM inbox ORDER BY time").fetchall()
    assert rows == [("incident",), ("incident",), ("new",)]
    site.mark(blue=None)
    assert read_verdicts(site.directory) == verdicts[:1]


@pytest.mark.slow
@pytest.mark.parametrize(("teach", "state"), [(True, "ready"), (False, "off")])
def test_server_teaches_from_the_inbox(site, tmp_path, monkeypatch, teach, state):
    monkeypatch.setattr(teacher, "_POLL_SECONDS", 0.02)
    fit_walking_model().save(tmp_path / "yard.model")
    cameras = {"yard": {"url": site.video, "model": "yard.model"}}
    with run_server(
        site.directory, write_config(tmp_path, cameras, server={"teach": teach})
    ) as server:
        url = f"/api/events/{site.event_ids['red']}/verdict"
        server.client.put(url, json={"label": "incident"}).raise_for_status()
        wait_until(
            lambda: server.client.get("/api/cameras").json()[0]["teaching"]["state"] == state
        )
    assert bool(site.list_stored()) == teach


@pytest.mark.slow
def test_subprocess_call_reports_errors_and_can_be_stopped(tmp_path):
    stop_event = threading.Event()
    call_in_subprocess((tmp_path / "new").mkdir, stop_event.is_set)
    with pytest.raises(FastadError, match=r"^File exists$"):
        call_in_subprocess((tmp_path / "new").mkdir, stop_event.is_set)
    stop_event.set()
    with pytest.raises(FastadError, match="ended with status"):
        call_in_subprocess(partial(time.sleep, 600), stop_event.is_set)
