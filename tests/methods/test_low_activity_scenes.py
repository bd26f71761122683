"""Low-occupancy views, weather, and the reporting of normal activity."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fastad
from fastad.core.score_rows import SCORE_ROW_DTYPE, ActivityFlag
from fastad.live.occupancy import OccupancyMeter
from tests.support.cli import run_cli
from tests.support.live_sources import collect_alerts_and_notices, get_closed_events
from tests.support.media import DATA_DIRECTORY, requires_data, write_video
from tests.support.synthetic_scene import (
    PedestrianCrossing,
    add_cloud_shadows,
    add_rain,
    assert_events_match,
    render_scene,
)

VISITS = [PedestrianCrossing(start) for start in (10, 40, 70, 100)]  # 18% of two minutes


@pytest.fixture(scope="module")
def yard():
    return render_scene(120, VISITS)


@pytest.fixture(scope="module")
def yard_model(yard):
    return fastad.fit(yard, fps=10)


def test_repeated_visits_are_all_events(yard):
    events = fastad.detect(yard, fps=10).events
    assert_events_match(events, VISITS)
    assert {(event.cue, event.reason) for event in events} == {
        ("presence", "something moves in a view that is usually empty")
    }
    x, y, width, height = events[0].box
    assert x <= 30 * (events[0].peak - 10) + 4 <= x + width
    assert y <= 60 <= y + height < y + 45


@settings(max_examples=10)
@given(st.integers(0, 95), st.sampled_from([-6, -3, -1.5, 1.5, 3, 6]), st.sampled_from([0, 2.5]))
def test_model_fitted_on_visits_reports_any_visit(yard_model, top, speed, pause):
    visit = PedestrianCrossing(3, top, speed, pause)
    assert_events_match(fastad.detect(render_scene(20, [visit]), yard_model).events, [visit])


@pytest.mark.parametrize(
    "anomalous_visit",
    [
        PedestrianCrossing(55, top_row=90),
        PedestrianCrossing(55, speed=9),
        PedestrianCrossing(55, speed=-3),
    ],
)
def test_anomalous_visit_scores_above_ordinary_visits(anomalous_visit):
    visits = sorted([*VISITS, anomalous_visit])
    events = fastad.detect(render_scene(135, visits), fps=10).events
    assert_events_match(events, visits)
    anomalous_event = events.pop(2)
    assert anomalous_event.cue != "presence"
    assert anomalous_event.score > max(event.score for event in events) + 1


def test_each_visit_is_one_event_at_1_fps():
    visits = [PedestrianCrossing(start, speed=1.7) for start in (20, 70, 120, 170)]
    events = fastad.detect(render_scene(200, visits)[::10], fps=1).events
    assert [event.start for event in events] == pytest.approx([22, 72, 122, 172], abs=2)


def test_saved_model_keeps_its_occupancy(yard_model, tmp_path):
    yard_model.save(tmp_path / "yard.model")
    info = fastad.load(tmp_path / "yard.model").info()
    assert (info["is_quiet"], info["occupancy"]) == (True, pytest.approx(0.16, abs=0.03))


def test_streaming_detector_equals_detect(yard, yard_model):
    detector, frames = fastad.Detector(yard_model), yard[:500]
    events = [event for i, frame in enumerate(frames) for event in detector.push(frame, i / 10)]
    assert events + detector.flush() == fastad.detect(frames, yard_model).events != []


def test_normal_verdict_suppresses_only_its_trajectory(yard_model, tmp_path):
    write_video(tmp_path / "a.mp4", render_scene(15, [PedestrianCrossing(5)]))
    (event,) = fastad.detect(tmp_path / "a.mp4", yard_model).events
    verdicts_path = tmp_path / "verdicts.csv"
    verdicts_path.write_text(f"video,start,end,verdict\na.mp4,{event.start},{event.end},normal\n")
    fastad.correct(yard_model, verdicts_path).model.save(tmp_path / "new.model")
    visits = [
        PedestrianCrossing(3, top_row=53, speed=2.7),
        PedestrianCrossing(13, top_row=90),
        PedestrianCrossing(23, speed=9),
    ]
    events = fastad.detect(render_scene(30, visits), fastad.load(tmp_path / "new.model")).events
    assert_events_match(events, visits[1:])


def test_busy_view_reports_normal_activity(sample_directory):
    arguments = [
        "detect",
        str(sample_directory / "normal.mp4"),
        "--model",
        str(sample_directory / "scene.model"),
    ]
    fields = json.loads(run_cli(*arguments, "--json").stdout)
    seconds = fields["normal_activity"]["objects"]
    assert (fields["events"], seconds) == ([], pytest.approx(19.5, abs=0.6))
    expected = f"No events. Activity taken as normal: {seconds:.1f} s of moving objects"
    assert expected in run_cli(*arguments).stdout


def test_detected_visits_are_not_normal_activity(yard, yard_model):
    assert fastad.detect(yard[:300], yard_model).normal_activity == pytest.approx((0, 0), abs=0.5)


@pytest.mark.slow
@pytest.mark.parametrize("add_weather", [add_rain, add_cloud_shadows])
@pytest.mark.parametrize("is_busy", [False, True], ids=["quiet", "busy"])
def test_intruders_are_detected_during_and_after_weather(add_weather, is_busy):
    intruders = [PedestrianCrossing(40, top_row=90), PedestrianCrossing(92, top_row=65)]
    pedestrians = [
        PedestrianCrossing(start, top_row=10) for start in np.arange(0, 100, 6.5)
    ] * is_busy
    frames = add_weather(render_scene(105, pedestrians + intruders), 20, 80)
    result = fastad.detect(frames, fps=10)
    assert [event.start for event in result.events] == pytest.approx([40, 92], abs=1.5)
    assert result.normal_activity.weather == pytest.approx(55, abs=8)


@pytest.mark.slow
@pytest.mark.parametrize(("period", "is_quiet"), [(27, True), (11, False)])
def test_sampled_recording_estimates_its_occupancy(tmp_path, period, is_quiet):
    """Two thirds of the sample are taken from the visits."""
    visits = [PedestrianCrossing(start) for start in range(5, 740, period)]
    result = fastad.detect(write_video(tmp_path / "a.mp4", render_scene(750, visits)))
    assert_events_match(result.events, visits * is_quiet)


def test_watch_detects_visits_after_visit_during_warm_up(yard, tmp_path):
    path, state_directory = write_video(tmp_path / "yard.mp4", yard[:800]), tmp_path / "state"
    alerts, notices = collect_alerts_and_notices(path, state=state_directory, warm_up=60)
    assert_events_match(get_closed_events(alerts), VISITS[2:3])
    assert "the warm-up had events, which raised no alert, from 00:00:10" in notices[-1].text
    assert_events_match(
        get_closed_events(
            next(collect_alerts_and_notices(path, state=state_directory, warm_up=60))
        ),
        VISITS[:3],
    )


def test_watch_reclassifies_view_as_quiet_after_busy_warm_up(tmp_path):
    visits = [
        PedestrianCrossing(1),
        PedestrianCrossing(8),
        PedestrianCrossing(15),
        PedestrianCrossing(100),
    ]
    path = write_video(tmp_path / "yard.mp4", render_scene(110, visits))
    alerts, notices = collect_alerts_and_notices(path, state=tmp_path / "state", warm_up=22)
    assert_events_match(get_closed_events(alerts), visits[3:])
    assert "now mostly empty" in notices[-1].text


@pytest.mark.parametrize(
    ("hours", "expected"),
    [([0] * 21 + [1] * 3, 1 / 8), ([1] * 12 + [0] * 2, 0), ([0] * 12 + [1] * 12, 1 / 2)],
    ids=["rush in a quiet day", "night in a street", "day in a street"],
)
def test_live_occupancy_is_the_lower_average(hours, expected):
    meter, rows = OccupancyMeter(), np.zeros(60, SCORE_ROW_DTYPE)
    rows["duration"] = 1
    for is_occupied in np.repeat(hours, 60):
        rows["activity"] = ActivityFlag.OBJECT * is_occupied
        meter.add_score_rows(rows, has_event=False)
    assert meter.occupancy == pytest.approx(expected)


@requires_data
@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "training", "expected_starts"),
    [
        ("four_visits", None, [20, 100, 170, 250]),
        ("intruder", "one_visit", [10]),
        ("rain_then_intruder", None, [135]),
        ("clouds_then_intruder", None, [135]),
    ],
)
def test_recorded_cases_have_expected_event_starts(name, training, expected_starts):
    model = training and fastad.fit(DATA_DIRECTORY / "cases" / f"{training}.mp4")
    events = fastad.detect(DATA_DIRECTORY / "cases" / f"{name}.mp4", model).events
    assert [event.start for event in events] == pytest.approx(expected_starts, abs=1)


@requires_data
@pytest.mark.slow
def test_people_close_to_the_camera_are_not_weather():
    model = fastad.fit(sorted((DATA_DIRECTORY / "urfd" / "train").iterdir()))
    assert not any(view.scene_statistics.has_weather for view in model.method.views)
