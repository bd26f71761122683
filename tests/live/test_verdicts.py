"""The effect of an index's verdicts on a `Watch`."""

import sqlite3
from functools import partial
from itertools import count

import numpy as np
import pytest
from PIL import Image

import fastad
from fastad.live import decode_session, online_trainer, verdict_reader
from fastad.store.database import open_index
from fastad.store.event_verdicts import set_event_verdict
from tests.support import nuisance_scenes as scenes
from tests.support.color_scenes import BLUE, RED, fit_path_model, render_colors
from tests.support.live_sources import collect_alerts_and_notices, get_closed_events
from tests.support.marked_events import read_statuses
from tests.support.object_scenes import fit_scene_model
from tests.support.quick_scenes import write_camera_video
from tests.support.recognition import install_plugin
from tests.support.stationary_scenes import draw_box, draw_visit
from tests.support.synthetic_scene import render_scene


class Camera:
    """Replays videos as the runs of one camera, whose index is in `directory`."""

    def __init__(self, directory):
        self.directory, self._run_count = directory, 0

    def watch(self, frames, model, name="yard", **options):
        """Return the emitted events. An idle start gives each run's events other IDs."""
        self._run_count += 1
        frames = np.concatenate([frames[: 2 * self._run_count], frames])
        path = write_camera_video(self.directory / "camera.ts", frames)
        self.alerts, self.notices = collect_alerts_and_notices(
            path, model, names=[name], index=self.directory, state=self.directory, **options
        )
        return get_closed_events(self.alerts)

    def set_verdicts(self, events, label="normal"):
        assert events
        with open_index(self.directory, "write") as connection:
            assert all(set_event_verdict(connection, event.id, label) for event in events)

    def read_statuses(self):
        with open_index(self.directory) as connection:
            return list(read_statuses(connection).values())


@pytest.fixture
def camera(tmp_path, monkeypatch):
    monkeypatch.setattr(decode_session, "_MAX_BURST_PACKETS", 3)  # as at 10 fps in real time
    return Camera(tmp_path)


def render_visits(*draw_fns, seed=0, seconds=9):
    rng = np.random.default_rng(seed)
    return np.concatenate([draw_fn(render_scene(seconds), rng) for draw_fn in draw_fns])


def run_before_read(monkeypatch, read_index, action_fn):
    """Call `action_fn` when a camera reads its verdicts for the time `read_index`, from 0."""
    read_version, read_indexes = verdict_reader.read_verdict_version, count()

    def read_version_after_action(*arguments):
        if next(read_indexes) == read_index:
            action_fn()
        return read_version(*arguments)

    monkeypatch.setattr(verdict_reader, "read_verdict_version", read_version_after_action)


def test_normal_on_a_cat_silences_cats_but_no_visitor_until_undone(camera):
    model = fit_scene_model(render_scene)
    (cat,) = camera.watch(render_visits(scenes.draw_cat), model)
    camera.set_verdicts([cat])
    frames = render_visits(scenes.draw_cat, scenes.draw_visitor, seed=1)
    other_regions = {"ignore": [(0, 0, 40, 20)]}
    (visitor,) = camera.watch(frames, model, clips=camera.directory, **other_regions)
    assert visitor.start > 9
    assert camera.alerts[0].event.end < visitor.start + 1.5
    assert camera.notices[-1].text == "repeats of 1 event marked normal raise no alert"
    assert camera.read_statuses() == ["normal", cat.id, "new"]
    assert len(list(camera.directory.glob("*.jpg"))) == 2
    assert len(camera.watch(frames[:90], model, name="gate")) == 1
    camera.set_verdicts([cat], None)
    assert camera.read_statuses() == ["new"] * 4


def test_silenced_event_alerts_with_a_new_snapshot_when_it_becomes_different(camera):
    def draw_detour(frames, rng):
        keyframes = [(1, -8, 104), (4, 80, 104), (6, 80, 40)]
        for frame, (x, y) in scenes.iterate_keyframes(frames, keyframes):
            scenes.draw_segment(frame, (x - 7, y - 4), (x + 7, y - 4), 8, seed=3)
        return frames

    model = fit_scene_model(render_scene)
    camera.set_verdicts(camera.watch(render_visits(scenes.draw_cat), model))
    (event,) = camera.watch(render_visits(draw_detour), model, clips=camera.directory)
    opened = camera.alerts[0]
    assert event.start < 3 < 4.4 < opened.event.peak < 5.6
    assert camera.read_statuses() == ["normal", "new"]
    with Image.open(opened.snapshot) as image:
        gray_levels = np.asarray(image.convert("L").resize((160, 120)))
    assert gray_levels[70:95, 74:86].mean(axis=1).min() < 70


@pytest.mark.parametrize("is_undone", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_undo_or_a_read_error_releases_an_open_event(camera, monkeypatch, is_undone):
    def raise_error():
        raise sqlite3.OperationalError

    model, frames = fit_scene_model(render_scene), render_visits(scenes.draw_cat)
    camera.set_verdicts(events := camera.watch(frames, model))
    undo_fn = partial(camera.set_verdicts, events, None)
    run_before_read(monkeypatch, 4, undo_fn if is_undone else raise_error)
    (event,) = camera.watch(frames, model)
    assert event.start + 1 < camera.alerts[0].event.end < event.end - 1


def test_open_event_that_is_marked_normal_alerts_again_when_it_leaves(camera, monkeypatch):
    def mark_open_event():
        with open_index(camera.directory, "write") as connection:
            set_event_verdict(connection, next(iter(read_statuses(connection))), "normal")

    frames = render_scene(11)
    keyframes = [*((1 + step / 2, 30 + step % 2 * 10) for step in range(13)), (10, 150)]
    scenes.animate_figure(frames, [(*keyframe, 80, 36) for keyframe in keyframes])
    run_before_read(monkeypatch, 9, mark_open_event)
    marked, changed = camera.watch(frames, fit_scene_model(render_scene))
    assert 7 < marked.end < camera.alerts[2].event.peak + 0.2 < 8.5 < changed.end
    assert camera.read_statuses() == ["normal", "new"]


@pytest.mark.slow
def test_verdict_survives_refits_of_an_online_model(camera, monkeypatch):
    monkeypatch.setattr(online_trainer, "_REFIT_INTERVAL_SECONDS", 9)
    frames = np.concatenate([render_scene(12), render_visits(scenes.draw_car, seconds=6)])
    camera.set_verdicts(events := camera.watch(frames, None, warm_up=10))
    (model_path,) = camera.directory.rglob("*.model")
    first_model = model_path.read_bytes()
    frames = render_visits(scenes.draw_car, scenes.draw_car, scenes.draw_cat, seed=1)
    (cat,) = camera.watch(frames, None, warm_up=10)
    assert cat.start > 18
    assert model_path.read_bytes() != first_model
    assert camera.read_statuses() == ["normal", events[0].id, events[0].id, "new"]


@pytest.mark.slow
def test_events_without_tracks_are_compared_by_their_frames(camera):
    model = fastad.fit(render_scene(10), fps=10, method="paper", jobs=1)
    camera.set_verdicts(events := camera.watch(render_visits(scenes.draw_car, seconds=6), model))
    reverse_car = partial(scenes.draw_car, speed=-55)
    frames = render_visits(scenes.draw_car, reverse_car, seed=1, seconds=6)
    (event,) = camera.watch(frames, model)
    assert event.start > 6
    assert not event.trajectory
    assert camera.read_statuses() == ["normal", events[0].id, "new"]


@pytest.mark.slow
def test_left_object_is_silenced_only_at_its_position(camera):
    def render_delivery(x):
        return draw_box(draw_visit(render_scene(18), x, 5), (x, 70, 9, 10), 5.5)

    model = fit_scene_model(render_scene)
    events = camera.watch(render_delivery(50), model)
    assert "stillness" in [event.cue for event in events]
    camera.set_verdicts(events)
    assert not camera.watch(render_delivery(53), model)
    assert "stillness" in [event.cue for event in camera.watch(render_delivery(100), model)]


@pytest.mark.slow
def test_normal_on_a_description_silences_no_other(camera, monkeypatch):
    install_plugin(monkeypatch)
    frames, model = render_colors(20, [RED, BLUE]), fit_path_model()
    camera.set_verdicts(camera.watch(frames, model, alert_on="red"))
    (event,) = camera.watch(frames, model, alert_on=["red", "blue"])
    assert event.reason == "car: looks blue"
    assert len(camera.read_statuses()) == 3
