"""What Normal verdicts silence and lose, how soon they act, and what they cost."""

import time
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

import fastad
from fastad.core.camera_verdicts import CameraVerdicts, SignedVerdict
from fastad.core.event_signatures import compute_signature
from fastad.labels.ground_truth import read_ground_truth
from fastad.store.database import open_index, write_transaction
from fastad.store.event_verdicts import set_event_verdict
from tests.support.inbox_servers import run_server, write_config
from tests.support.marked_events import (
    FRAME_SIZE,
    create_event,
    read_statuses,
    write_live_events,
)
from tests.support.media import DATA_DIRECTORY, requires_data
from tests.support.nuisance_scenes import NUISANCE_SCENES, draw_car
from tests.support.object_scenes import fit_scene_model
from tests.support.quick_scenes import write_camera_video
from tests.support.servers import wait_until
from tests.support.synthetic_scene import FPS, WIDTH, render_scene

# See "Verdicts" in docs/benchmarks.md for the data with which the tolerances were chosen.
SEEDS = range(200, 210)
DATASET_DIRECTORIES = "ucsd/ped2", "avenue", "urfd", "fights"
TRAFFIC_CLIPS = (
    "cameras/campus_sun_and_cloud.mp4",
    "cctv/campus_walkers.avi",
    "cctv/motorway_cyclist.avi",
    "cctv/motorway_720p.mp4",
    "cctv/road_overhead.avi",
)
TARGET_SECONDS = 10


def mark_normal(events, frame_width):
    return CameraVerdicts(
        [
            SignedVerdict(number, "", True, compute_signature(event, frame_width).tobytes())
            for number, event in enumerate(events, 1)
        ]
    )


def is_silenced(event, frame_width, verdicts):
    """Return whether `verdicts` silence `event` at each point of its trajectory, and at its end."""
    points = event.trajectory
    states = [
        replace(event, trajectory=points[:stop], score=max(point[1] for point in points[:stop]))
        for stop in range(1, len(points))
    ]
    signatures = [compute_signature(state, frame_width, is_open=True) for state in states]
    signatures.append(compute_signature(event, frame_width))
    return bool(verdicts.find_silencing_verdicts(np.concatenate(signatures)).all())


def count_repeats(events, frame_width):
    """Return how many of `events` are silenced, if each of the others is marked as it occurs."""
    marked = []
    for event in events:
        if not is_silenced(event, frame_width, mark_normal(marked, frame_width)):
            marked.append(event)
    return len(events) - len(marked)


def assume_quiet_view(model):
    return replace(model, method=model.method.with_occupancy(0.0))


@pytest.mark.long
@pytest.mark.parametrize("name", NUISANCE_SCENES)
def test_generated_repeats_are_silenced_and_anomalies_are_not(name, record_metric):
    scene = NUISANCE_SCENES[name]
    model, frames = fit_scene_model(scene.render), scene.render(12)

    def detect_occurrences(draw_fn):
        clips = (draw_fn(frames.copy(), np.random.default_rng(seed)) for seed in SEEDS)
        results = (fastad.detect(clip, model, fps=FPS, jobs=1) for clip in clips)
        return [result.events for result in results if result.events]

    def count_silenced(occurrences, marked_events):
        verdicts = mark_normal(marked_events, WIDTH)
        return sum(all(is_silenced(e, WIDTH, verdicts) for e in events) for events in occurrences)

    false_alarms, totals = [], Counter()
    for nuisance, draw_fn in scene.nuisances.items():
        occurrences = detect_occurrences(draw_fn)
        false_alarms += [event for events in occurrences for event in events]
        silenced_count = sum(count_silenced(occurrences, events) - 1 for events in occurrences)
        repeat_count = len(occurrences) * (len(occurrences) - 1)
        totals.update(silenced=silenced_count, repeats=repeat_count)
        record_metric(f"{name}, {nuisance}", f"{silenced_count} of {repeat_count} silenced")
    for anomaly, draw_fn in scene.anomalies.items():
        lost_count = count_silenced(occurrences := detect_occurrences(draw_fn), false_alarms)
        totals.update(lost=lost_count, anomalies=len(occurrences))
        record_metric(f"{name}, {anomaly}", f"{lost_count} of {len(occurrences)} lost")
    assert totals["silenced"] >= 0.8 * totals["repeats"]
    assert totals["lost"] <= 0.1 * totals["anomalies"]


@pytest.mark.long
@requires_data
def test_real_traffic_is_silenced(record_metric):
    totals = Counter()
    for name in TRAFFIC_CLIPS:
        model = assume_quiet_view(fastad.fit(DATA_DIRECTORY / name, jobs=1))
        result = fastad.detect(DATA_DIRECTORY / name, model, jobs=1)
        silenced_count = count_repeats(result.events, result.camera.frame_size[0])
        totals.update(silenced=silenced_count, events=len(result.events))
        record_metric(name, f"{silenced_count} of {len(result.events)} silenced")
    assert totals["silenced"] >= 0.25 * totals["events"]


@pytest.mark.long
@requires_data
@pytest.mark.parametrize("name", DATASET_DIRECTORIES)
def test_real_anomalies_are_not_lost(name, record_metric):
    directory = DATA_DIRECTORY / name
    model = fastad.fit(directory / "train", jobs=1)
    sensitive_model = model.adjusted(false_alarms=120)
    false_alarms, anomalies = [], []
    for path in sorted((directory / "train").iterdir()):
        false_alarms += fastad.detect(path, assume_quiet_view(sensitive_model), jobs=1).events
    paths = sorted(map(str, (directory / "test").iterdir()))
    for path, truth in zip(paths, read_ground_truth(paths, directory / "labels.csv"), strict=True):
        result = fastad.detect(path, sensitive_model, jobs=1)
        labels = truth.get_frame_labels(result.frame_count)
        for event in result.events:
            if not labels[event.first_frame : event.last_frame + 1].any():
                false_alarms.append(event)
            elif event.score > model.threshold and event.cue != "camera":
                anomalies.append(event)
    frame_width = result.camera.frame_size[0]
    verdicts = mark_normal(false_alarms, frame_width)
    lost_count = sum(is_silenced(event, frame_width, verdicts) for event in anomalies)
    record_metric(name, f"{lost_count} of {len(anomalies)} lost to {len(false_alarms)} verdicts")
    assert lost_count <= 0.1 * len(anomalies)


@pytest.mark.long
def test_normal_acts_on_a_running_camera_within_target(tmp_path, record_metric):
    rng = np.random.default_rng(0)
    frames = np.concatenate([draw_car(render_scene(6), rng) for _ in range(4)])
    fit_scene_model(render_scene).save(model_path := tmp_path / "yard.model")
    camera = {"url": write_camera_video(tmp_path / "yard.ts", frames), "model": model_path}
    with run_server(config=write_config(tmp_path, {"yard": camera})) as server:

        def list_alerts():
            return [message for message in server.messages if isinstance(message, fastad.Alert)]

        def count_silenced_events():
            return len(server.client.get("/api/events?status=silenced").json()["events"])

        wait_until(list_alerts)
        url, start_time = f"/api/events/{list_alerts()[0].id}/verdict", time.monotonic()
        server.client.put(url, json={"label": "normal"}).raise_for_status()
        seconds = time.monotonic() - start_time
        wait_until(lambda: count_silenced_events() == 3)
        assert len(list_alerts()) == 2
    record_metric("Normal verdict to its effect", f"{seconds:.3f} s  (target {TARGET_SECONDS} s)")
    assert seconds < TARGET_SECONDS


@pytest.mark.parametrize("event_count", [2_000, pytest.param(100_000, marks=pytest.mark.long)])
def test_verdicts_scale(tmp_path, event_count, record_metric):
    rng = np.random.default_rng(0)
    cat, verdict_count = create_event(), event_count // 20
    others = [
        create_event(path=[(0, *rng.uniform(20, 340, 2)), (4, *rng.uniform(20, 340, 2))])
        for _ in range(verdict_count)
    ]
    with open_index(tmp_path, "create") as connection:
        with write_transaction(connection):
            for start in range(0, event_count, 100):  # a tenth are cats
                events = [cat] * 10 + [others[i % verdict_count] for i in range(start, start + 90)]
                events = [replace(e, id=f"event-{start + i}") for i, e in enumerate(events)]
                write_live_events(connection, *events)
        for label in ("normal", None):
            start_time = time.process_time()
            set_event_verdict(connection, "event-0", label)
            seconds = time.process_time() - start_time
            count = Counter(read_statuses(connection).values())["event-0"]
            name = f"{label or 'undo'}, among {event_count} events"
            record_metric(name, f"{seconds:.2f} CPU s, {count} silenced")
            assert count >= event_count // 10 - 1 if label else count == 0
            assert seconds < TARGET_SECONDS
    verdicts, start_time = mark_normal(others, FRAME_SIZE[0]), time.process_time()
    for event in others[-100:]:
        assert verdicts.find_silencing_verdicts(compute_signature(event, FRAME_SIZE[0]))[0]
    milliseconds = 10 * (time.process_time() - start_time)
    record_metric(f"one comparison with {verdict_count} verdicts", f"{milliseconds:.2f} CPU ms")
