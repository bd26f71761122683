"""The cues on tracks, on generated scenes: each with its reason, its box and a negative case."""

import re

import numpy as np
import pytest

import fastad
from tests.support.media import write_video
from tests.support.object_scenes import (
    FAR_ROW,
    NEAR_ROW,
    ROOM_FIGURE_HEIGHT,
    ROOM_GROUND_ROW,
    animate_figure,
    assert_box_matches,
    draw_figure,
    draw_pedestrian,
    draw_vehicle,
    fit_scene_model,
    iterate_keyframes,
    render_fall,
    render_plaza,
    render_room,
    render_street,
)
from tests.support.synthetic_scene import FPS, WIDTH, render_scene

STANCE = ROOM_GROUND_ROW, ROOM_FIGURE_HEIGHT
UNKNOWN_VIEW_SEED = 3


def detect_events(frames, model):
    events = fastad.detect(frames, model, fps=FPS, jobs=1).events
    return [event for event in events if event.cue != "camera"]


def detect_cues(frames, model):
    return {event.cue for event in detect_events(frames, model)}


def get_crossing_box(event, ground_row, size, speed, margin):
    """Return the box at `event.peak` of an object that started to cross the frame at 1 s."""
    center = (-margin if speed > 0 else WIDTH + margin) + speed * (event.peak - 1)
    left, right = np.clip([center - size[0] / 2, center + size[0] / 2], 0, WIDTH)
    return left, ground_row - size[1], right - left, size[1]


@pytest.mark.parametrize("render", [render_room, render_street, render_plaza])
def test_normal_traffic_raises_no_event(render):
    assert detect_events(render(12) + np.uint8(3), fit_scene_model(render)) == []


@pytest.mark.parametrize(
    "options",
    [{}, {"tilt": -1.5}, {"duration": 1.1}, {"seed": UNKNOWN_VIEW_SEED}],
    ids=str,
)
def test_fall_is_one_posture_event(options):
    (event,) = detect_events(render_fall(**options), fit_scene_model(render_room))
    assert (event.cue, event.reason) == ("posture", "a sudden change of posture, as in a fall")
    assert 3 < event.start < 4
    assert_box_matches(event.box, (12 if "tilt" in options else 68, 76, 56, 22))


def test_fall_of_a_pure_black_figure_is_a_posture_event():
    frames = render_fall()
    frames[frames < 85] = 0
    (event,) = detect_events(frames, fit_scene_model(render_room))
    assert event.cue == "posture"
    assert_box_matches(event.box, (68, 76, 56, 22))


@pytest.mark.parametrize("duration", [0.6, 1])
def test_sitting_down_raises_no_event(duration):
    poses = [(1, -14, 0), (3, 64, 0), (3.5, 64, 0), (3.5 + duration, 64, 1.5), (7, 64, 1.5)]
    keyframes = [(time, x, *STANCE, 0, knee_bend) for time, x, knee_bend in poses]
    frames = animate_figure(render_scene(7), keyframes)
    assert detect_events(frames, fit_scene_model(render_room)) == []


@pytest.mark.parametrize(("seed", "end"), [(0, 6), (0, 4.7), (UNKNOWN_VIEW_SEED, 4.7)])
def test_leaving_by_the_bottom_edge_is_not_a_fall(seed, end):
    keyframes = [(1, -14, *STANCE), (3, 64, *STANCE), (end, 90, 200, 76)]
    frames = animate_figure(render_scene(7, seed=seed), keyframes)
    assert "posture" not in detect_cues(frames, fit_scene_model(render_room))


def render_scuffle(seed):
    """Return two figures that meet at 3 s, and then lunge and swing their arms twice a second."""
    frames, rng = render_scene(9), np.random.default_rng(seed)
    for entry_x, center_x in (-14, 70), (174, 92):
        animate_figure(frames, [(1, entry_x, *STANCE), (3, center_x, *STANCE)])
        keyframes, pose = [], (center_x, 0, 0, 0)
        for time in np.arange(3, 9.6, 0.5):
            keyframes += [(time, *pose), (time + 0.3, *pose)]
            pose = center_x + rng.uniform(-14, 14), rng.uniform(-0.2, 0.2), *rng.uniform(-2, 2, 2)
        for frame, (x, tilt, *arm_angles) in iterate_keyframes(frames, keyframes):
            draw_figure(frame, x, *STANCE, tilt, arm_angles=arm_angles)
    return frames


def test_scuffle_is_an_agitation_event():
    (event,) = detect_events(render_scuffle(0), fit_scene_model(render_room))
    assert (event.cue, event.reason) == ("agitation", "abrupt, agitated movements")
    assert event.start > 3
    assert_box_matches(event.box, (46, 36, 60, 56))


@pytest.mark.parametrize("speed", [120, 180])
def test_fast_vehicle_is_fast_and_not_agitated(speed):
    frames = draw_vehicle(render_scene(4), 1, NEAR_ROW, (40, 18), speed)
    (event,) = detect_events(frames, fit_scene_model(render_street))
    assert event.cue == "speed"
    assert_box_matches(event.box, get_crossing_box(event, NEAR_ROW, (40, 18), speed, 20))


@pytest.mark.parametrize("speed", [110, 160])
def test_near_runner_is_a_speed_event(speed):
    frames = draw_pedestrian(render_scene(4), 1, *STANCE, speed)
    (event,) = detect_events(frames, fit_scene_model(render_room))
    assert event.cue == "speed"
    factor = re.fullmatch(r"moving (.*)x faster than usual here", event.reason)[1]
    assert float(factor) == pytest.approx(speed / 40, rel=0.25)
    assert_box_matches(event.box, get_crossing_box(event, ROOM_GROUND_ROW, (18, 56), speed, 14))


def test_near_vehicle_that_goes_the_wrong_way_is_a_direction_event():
    frames = draw_vehicle(render_scene(6), 1, NEAR_ROW, (40, 18), -48)
    (event,) = detect_events(frames, fit_scene_model(render_street))
    assert (event.cue, event.reason) == ("direction", "moving in an unusual direction here")
    assert_box_matches(event.box, get_crossing_box(event, NEAR_ROW, (40, 18), -48, 20))


def test_vehicle_among_pedestrians_is_a_size_event():
    frames = draw_vehicle(render_scene(8), 1, ROOM_GROUND_ROW, (90, 50), 40)
    (event,) = detect_events(frames, fit_scene_model(render_room))
    assert (event.cue, event.reason) == ("size", "larger than usual here")
    assert_box_matches(event.box, get_crossing_box(event, ROOM_GROUND_ROW, (90, 50), 40, 45))


def test_bus_whose_roof_covers_a_slower_lane_is_not_fast():
    model = fit_scene_model(render_street)
    frames = draw_vehicle(render_scene(7), 1, NEAR_ROW, (90, 46), 48)
    assert not detect_cues(frames, model) & {"speed", "agitation", "size"}
    # The same speed is too fast for a vehicle that is in the far lane.
    assert detect_cues(draw_vehicle(render_scene(6), 1, FAR_ROW, (16, 8), 48), model) == {"speed"}


def render_lingering(x=90, ground_row=62):
    """Return a figure that leaves the usual route at 3 s, and shifts its weight from 5 to 16 s."""
    keyframes = [(1, x - 104, *STANCE), (3, x - 26, *STANCE), (5, x, ground_row, 52)]
    keyframes += [(6 + index, x + 5 * (-1) ** index, ground_row, 52) for index in range(11)]
    return animate_figure(render_scene(16), keyframes)


def test_lingering_off_the_routes_is_a_route_event():
    model = fit_scene_model(render_room)
    (event,) = detect_events(render_lingering(), model)
    assert (event.cue, event.reason) == ("route", "lingers off the usual routes")
    assert_box_matches(event.box, (82, 10, 16, 52))
    assert "route" not in detect_cues(render_lingering(ground_row=ROOM_GROUND_ROW), model)


@pytest.mark.parametrize(
    ("ground_row", "speed", "expected_cue"), [(42, 22, "speed"), (14, 5, "route"), (68, 5, "route")]
)
def test_figure_of_a_twenty_fourth_of_the_height_is_detected(ground_row, speed, expected_cue):
    frames = draw_pedestrian(render_scene(10), 1, ground_row, 5, speed)
    (event,) = detect_events(frames, fit_scene_model(render_plaza))
    assert event.cue == expected_cue
    assert_box_matches(event.box, get_crossing_box(event, ground_row, (3, 5), speed, 1.25))


def test_small_figure_at_the_usual_speed_on_the_usual_route_raises_no_event():
    frames = draw_pedestrian(render_scene(10), 1, 42, 5, 5.5)
    assert detect_events(frames, fit_scene_model(render_plaza)) == []


@pytest.mark.parametrize(
    ("render", "other_x", "cue"),
    [
        (render_fall, 20, "posture"),
        pytest.param(render_lingering, 40, "route", marks=pytest.mark.slow),
    ],
)
def test_normal_verdict_suppresses_a_cue_only_at_its_position(tmp_path, render, other_x, cue):
    model, path = fit_scene_model(render_room), write_video(tmp_path / "a.mp4", render())
    (event,) = fastad.detect(path, model, jobs=1).events
    assert event.cue == cue
    verdicts_path = tmp_path / "verdicts.csv"
    verdicts_path.write_text(f"video,start,end,verdict\na.mp4,{event.start},{event.end},normal\n")
    fastad.correct(model, verdicts_path, jobs=1).model.save(tmp_path / "a.model")
    updated_model = fastad.load(tmp_path / "a.model")
    assert detect_events(render(), updated_model) == []
    assert detect_cues(render(x=other_x), updated_model) == {cue}


def test_runner_does_not_take_over_the_event_of_a_fall():
    poses = [(1, -14, 92, 56, 0), (3, 64, 92, 56, 0), (3.7, 68, 92, 56, 1.5), (14, 68, 92, 56, 1.5)]
    frames = animate_figure(render_scene(14), poses)
    draw_pedestrian(frames, 8, 92, 56, 110)
    events = detect_events(frames, fit_scene_model(render_room))
    assert [event.cue for event in events] == ["posture", "speed"]
