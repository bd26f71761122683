"""Presence in a light, or at an hour, in which a busy view is usually empty."""

from datetime import datetime, timedelta, timezone
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastad
from fastad.core.score_rows import SCORE_ROW_DTYPE, ActivityFlag
from fastad.core.wall_clock_hours import compute_hours_of_day
from fastad.live.occupancy import OccupancyMeter
from fastad.methods.cues.hours import HourlyOccupancy
from fastad.scoring.quiet_periods import QuietCause, QuietPeriodClassifier
from tests.support.cli import run_cli
from tests.support.media import write_video
from tests.support.synthetic_scene import (
    FPS,
    HEIGHT,
    WIDTH,
    PedestrianCrossing,
    assert_events_match,
    render_scene,
)

NIGHT_VISIT = PedestrianCrossing(85)
NIGHT_GAIN = 0.35
# An infrared lamp lights the center, and auto exposure restores the mean brightness.
INFRARED_GAIN = 0.25 + 1.1 * np.exp(
    -((np.hypot(*np.ogrid[-HEIGHT / 2 : HEIGHT / 2, -WIDTH / 2 : WIDTH / 2]) / 55) ** 2)
)
START_TIME = datetime(2026, 3, 14, tzinfo=timezone(timedelta(hours=2)))


def list_pedestrians(start, end):
    return [PedestrianCrossing(time) for time in np.arange(start, end - 5, 6.5)]


def apply_gain(frames, gain, start):
    """Fade the light to `gain` over the 3 s from `start`, in place."""
    for index, frame in enumerate(frames[start * FPS :]):
        frame[:] = (frame * (1 + (gain - 1) * min(1, index / (3 * FPS)))).clip(0, 255)
    return frames


def render_day_and_night(gain=NIGHT_GAIN):
    return apply_gain(render_scene(100, [*list_pedestrians(0, 46), NIGHT_VISIT]), gain, 46)


@pytest.fixture(scope="module")
def street_model():
    return fastad.fit(render_day_and_night(), fps=FPS)


@pytest.mark.parametrize("gain", [NIGHT_GAIN, INFRARED_GAIN], ids=["night", "infrared"])
def test_only_the_night_visit_is_an_event_without_a_model(gain):
    events = fastad.detect(render_day_and_night(gain), fps=FPS).events
    assert_events_match(events, [NIGHT_VISIT])


def test_saved_model_reports_the_night_visit_with_its_reason(street_model, tmp_path):
    street_model.save(path := tmp_path / "street.model")
    events = fastad.detect(render_day_and_night(), fastad.load(path)).events
    assert_events_match(events, [NIGHT_VISIT])
    assert "in a light in which this view is usually empty" in events[0].reason
    lights = sorted(fastad.load(path).info()["lights"], key=lambda light: light["brightness"])
    assert (lights[0]["is_quiet"], lights[-1]["is_quiet"]) == (True, False)
    assert run_cli("info", str(path)).stdout.count("so every visit is an event") == 1


def test_brief_exposure_dip_raises_no_event(street_model):
    frames = render_scene(20, list_pedestrians(0, 20))
    apply_gain(frames[:140], NIGHT_GAIN, 8)
    rows = fastad.detect(frames, street_model).score_rows
    assert not (rows["activity"] & ActivityFlag.QUIET_LIGHT).any()


def test_lull_under_a_cloud_is_no_quiet_regime():
    lights = fastad.fit(render_day_and_night(0.6), fps=FPS).info()["lights"]
    assert {light["is_quiet"] for light in lights} == {False}


@pytest.mark.slow
def test_short_busy_day_is_not_quiet_in_a_view_that_is_quiet_overall():
    model = fastad.fit(
        apply_gain(render_scene(220, list_pedestrians(0, 46)), NIGHT_GAIN, 46), fps=FPS
    )
    assert model.info()["is_quiet"]
    assert_events_match(fastad.detect(render_day_and_night(), model).events, [NIGHT_VISIT])


def test_streaming_detector_equals_detect_across_a_change_of_regime(street_model):
    detector, frames = fastad.Detector(street_model), render_day_and_night()[400:]
    events = [event for i, frame in enumerate(frames) for event in detector.push(frame, i / FPS)]
    assert events + detector.flush() == fastad.detect(frames, street_model).events != []


def test_normal_verdict_suppresses_a_night_visit(street_model, tmp_path):
    path = write_video(tmp_path / "a.mp4", render_day_and_night()[750:])
    (event,) = fastad.detect(path, street_model).events
    verdicts_path = tmp_path / "verdicts.csv"
    verdicts_path.write_text(f"video,start,end,verdict\na.mp4,{event.start},{event.end},normal\n")
    corrected_model = fastad.correct(street_model, verdicts_path).model
    assert fastad.detect(path, corrected_model).events == []
    assert corrected_model.info()["lights"] == street_model.info()["lights"]


@pytest.mark.slow
def test_visit_at_a_quiet_hour_is_an_event_until_it_is_marked_normal(tmp_path):
    paths = [
        write_video(tmp_path / "14.03.2026 14h.mp4", render_scene(46, list_pedestrians(0, 46))),
        write_video(tmp_path / "15.03.2026 03h.mp4", render_scene(46)),
    ]
    model_path, pattern = str(tmp_path / "a.model"), "%d.%m.%Y %Hh"
    run_cli("fit", *map(str, paths), "--recorded-at", pattern, "-o", model_path)
    assert "03:00-04:00" in run_cli("info", model_path).stdout
    model, visit = fastad.load(model_path), PedestrianCrossing(3)
    path = write_video(tmp_path / "16.03.2026 03h.mp4", render_scene(12, [visit]))
    assert fastad.detect(path, model).events == []
    assert fastad.detect(path, model, recorded_at="2026-03-16 14:30:00").events == []
    events = fastad.detect(path, model, recorded_at=pattern).events
    assert_events_match(events, [visit])
    assert events[0].reason == "present at an hour when this view is usually empty"
    named_path = path.copy(tmp_path / "ch1_20260316_030000Z.mp4")
    assert len(fastad.detect(named_path, model, time_zone="UTC").events) == 1
    assert fastad.detect(named_path, model, time_zone="+11:00").events == []
    verdicts_path = tmp_path / "verdicts.csv"
    verdicts_path.write_text(f"video,start,end,verdict\n{path.name},3,9,normal\n")
    options = ["--model", model_path, "--verdicts", str(verdicts_path), "--recorded-at", pattern]
    run_cli("fit", *options, "-o", str(tmp_path / "b.model"))
    assert fastad.detect(path, fastad.load(tmp_path / "b.model"), recorded_at=pattern).events == []


@pytest.mark.slow
def test_unseen_light_is_quiet_only_after_it_has_been_empty():
    model = fastad.fit(render_scene(46, list_pedestrians(0, 46)), fps=FPS)
    visit = PedestrianCrossing(50)
    events = fastad.detect(apply_gain(render_scene(60, [visit]), NIGHT_GAIN, 0), model).events
    assert_events_match(events, [visit])
    assert "unfamiliar light" in events[0].reason
    busy_night = apply_gain(render_scene(60, list_pedestrians(0, 60)), NIGHT_GAIN, 0)
    assert fastad.detect(busy_night, model).events == []


def list_quiet_hours(observations):
    hourly = HourlyOccupancy()
    for observation in observations:
        hourly = hourly.with_observation(*observation)
    return np.flatnonzero(hourly.is_quiet).tolist()


@pytest.mark.parametrize(
    ("observations", "expected"),
    [
        ([(hour, 12 * (6 <= hour < 22), 12) for hour in range(24)], [0, 1, 2, 3, 4, 22, 23]),
        ([(hour, 12 * (hour not in (2, 3)), 12) for hour in range(24)], []),
        ([(13, 0, 60), (14, 500, 600)], []),
        ([(2, 0, 600), (3, 60, 60), (4, 0, 600), (14, 500, 600)], [2, 4]),
    ],
    ids=["sparse night", "too little evidence", "lull in one recording", "busy hour at night"],
)
def test_quiet_hours_need_evidence(observations, expected):
    assert list_quiet_hours(observations) == expected


def test_hours_follow_daylight_saving_time():
    start_time = datetime(2026, 3, 29, 1, 30, tzinfo=ZoneInfo("Europe/Berlin"))
    assert compute_hours_of_day(start_time, np.array([0, 1799, 1800.0])).tolist() == [1, 1, 3]


def create_rows(times, activity):
    rows = np.zeros(len(times), SCORE_ROW_DTYPE)
    rows["time"], rows["duration"], rows["activity"] = times, 1, activity
    return rows


def test_live_meter_adds_an_hour_once_it_has_ended():
    meter = OccupancyMeter()
    for minute in range(5 * 60 + 50):
        rows = create_rows(60 * minute + np.arange(60), ActivityFlag.OBJECT * (minute < 120))
        meter.add_score_rows(rows, False, START_TIME)
    assert np.flatnonzero(meter.hourly.is_quiet).tolist() == [2, 3, 4]


def test_rows_in_a_quiet_hour_are_quiet_only_with_a_clock():
    rows, is_hour_quiet = create_rows([7199, 7200, 10800], 0), np.arange(24) == 2
    causes = QuietPeriodClassifier().classify_rows(rows, is_hour_quiet, START_TIME)
    assert causes.tolist() == [QuietCause.NONE, QuietCause.HOUR, QuietCause.NONE]
    assert not QuietPeriodClassifier().classify_rows(rows, is_hour_quiet, None).any()


@given(st.integers(1, 119))
def test_unseen_light_is_quiet_for_one_visit_after_an_empty_period(split_index):
    times, classifier = np.arange(120), QuietPeriodClassifier()
    rows = create_rows(times, ActivityFlag.UNSEEN_LIGHT | ActivityFlag.OBJECT * (times > 50))
    causes = [
        classifier.classify_rows(block, np.zeros(24, bool), None)
        for block in np.split(rows, [split_index])
    ]
    assert np.flatnonzero(np.concatenate(causes)).tolist() == list(range(40, 80))
