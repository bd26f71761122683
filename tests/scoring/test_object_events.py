"""One event for each object, from scripted detections."""

from dataclasses import astuple

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fastad.core.score_rows import ViewState
from fastad.scoring.event_builder import EventBuilder
from fastad.scoring.object_events import MAX_OPEN_EVENTS
from tests.support.object_rows import THRESHOLD, ScriptedObject, create_object_frames

BAG_BOX = 300, 300, 30, 30
OWNER = ScriptedObject(0, 60, (20, 240, 40, 90), (10, 0), object_id=1, score=1)
BAG = ScriptedObject(130, 400, BAG_BOX, object_id=2, cue="stillness", owner_id=1, dated_frame=30)


def push_frames(frames, block_size=10**9):
    builder, events = EventBuilder(THRESHOLD, tracks_objects=True), []
    for start in range(0, len(frames), block_size):
        events += builder.push(frames[start : start + block_size])
    return sorted(events + builder.flush(), key=lambda event: (event.start, event.box))


def build_events(*objects, frame_count=500):
    return push_frames(create_object_frames(objects, frame_count))


def get_spans(events):
    return [(event.start, event.end) for event in events]


@pytest.mark.parametrize("object_ids", [(1, 2), (-1, -1), (1, -1)])
def test_separate_objects_have_their_own_events(object_ids):
    objects = (
        ScriptedObject(30, 130, (20, 380, 40, 80), (4, 0), object_ids[0], 9),
        ScriptedObject(60, 110, (560, 20, 40, 80), (-2, 0), object_ids[1], 6, "posture"),
    )
    events = build_events(*objects)
    assert get_spans(events) == [(3, 13), (6, 11)]
    assert [(event.score, event.cue) for event in events] == [(9, "speed"), (6, "posture")]
    for event, item in zip(events, objects, strict=True):
        assert event.objects == ((str(item.object_id),) if item.object_id >= 0 else ())
        for time, _, *box in event.trajectory:
            assert tuple(box) == item.get_box(round(time * 10))


def test_track_switches_and_adjacent_boxes_make_one_event():
    (event,) = build_events(
        ScriptedObject(0, 30, (20, 200, 40, 80), (5, 0), 1),
        ScriptedObject(34, 60, (190, 200, 40, 80), (5, 0), 2),
        ScriptedObject(60, 90, (320, 200, 40, 80), (5, 0)),
        ScriptedObject(10, 50, (70, 285, 40, 20), (5, 0), score=9),
        ScriptedObject(10, 50, (70, 315, 40, 20), (5, 0), 3, score=5),
    )
    assert (event.start, event.end, event.score) == (0, 9, 9)
    assert event.objects[0] == "1"
    assert "2" in event.objects


def test_objects_that_separate_get_a_second_event():
    events = build_events(
        ScriptedObject(0, 50, (300, 200, 40, 80), (4, 0), 1),
        ScriptedObject(0, 50, (290, 200, 40, 80), (-4, 0), 2, score=7),
    )
    assert [event.objects for event in events] == [("1",), ("2",)]


@pytest.mark.parametrize("object_ids", [(1, 2), (-1, -1)])
def test_crossing_objects_stay_two_events_despite_occlusion(object_ids):
    hidden = ScriptedObject(0, 43, (500, 200, 40, 80), (-4, 0), object_ids[1], 6)
    events = build_events(
        ScriptedObject(0, 100, (100, 205, 40, 80), (4, 0), object_ids[0]),
        hidden,
        hidden._replace(first=57, stop=100, box=hidden.get_box(57)),
    )
    assert get_spans(events) == [(0, 10), (0, 10)]


def test_event_continues_while_its_track_is_briefly_below_the_threshold():
    def build_with_pause(stop):
        box = 100, 100, 40, 80
        return build_events(
            ScriptedObject(0, 20, box, object_id=1),
            ScriptedObject(20, stop, box, object_id=1, score=1),
            ScriptedObject(stop, stop + 20, box, object_id=1),
        )

    assert get_spans(build_with_pause(50)) == [(0, 7)]
    assert get_spans(build_with_pause(100)) == [(0, 2), (10, 12)]


def test_brief_weaker_detection_beside_an_event_is_not_reported():
    events = build_events(
        ScriptedObject(0, 50, (20, 20, 40, 80)), ScriptedObject(20, 22, (500, 300, 9, 9), score=5)
    )
    assert get_spans(events) == [(0, 5)]


def test_presence_that_lingers_behind_an_object_is_not_a_second_event():
    events = build_events(
        ScriptedObject(0, 50, (20, 200, 40, 80), (8, 0), 1),
        ScriptedObject(35, 70, (200, 210, 24, 8), score=5, cue="presence"),
    )
    assert get_spans(events) == [(0, 7)]


def test_storm_has_few_events():
    rng = np.random.default_rng(0)
    drops = [
        ScriptedObject(index // 3, index // 3 + 1, (*rng.integers(0, 460, 2), 12, 12))
        for index in range(900)
    ]
    assert len(build_events(*drops)) <= MAX_OPEN_EVENTS + 2


def test_left_object_is_backdated_and_linked_to_its_owner():
    (event,) = build_events(OWNER, BAG)
    assert (event.start, event.first_frame, event.end, event.box) == (3, 30, 40, BAG_BOX)
    assert event.objects == ("2", "1")
    assert event.reason == "left here, by the object that passed at 00:00:02.2"
    assert event.owner.trajectory[0] == (0, *OWNER.box)


@pytest.mark.parametrize("bag_id", [2, -1])
@pytest.mark.parametrize("passer_id", [3, -1])
@pytest.mark.parametrize("start_x", [100, 300])
def test_stationary_object_does_not_absorb_a_passer_by(bag_id, passer_id, start_x):
    passer_by = ScriptedObject(200, 260, (start_x, 298, 30, 36), (5, 0), passer_id, 9)
    bag_event, passer_event = build_events(OWNER, BAG._replace(object_id=bag_id), passer_by)
    assert get_spans([bag_event, passer_event]) == [(3, 40), (pytest.approx(20, abs=0.4), 26)]
    assert bag_event.cue == "stillness"
    assert "3" not in bag_event.objects


def test_left_object_is_one_event_for_as_long_as_it_stays():
    (event,) = build_events(
        BAG._replace(stop=2000), BAG._replace(first=2030, stop=7000), frame_count=7000
    )
    assert (event.start, event.end) == (3, 700)
    assert len(event.trajectory) <= 64


def test_event_is_not_backdated_into_the_previous_one_of_its_object():
    events = build_events(BAG._replace(stop=200), BAG._replace(first=300))
    assert get_spans(events) == [(3, 20), (20, 40)]


@pytest.mark.parametrize("view_state", [ViewState.DIFFERENT, ViewState.COVERED])
def test_tracked_object_is_reported_in_a_different_view(view_state):
    frames = create_object_frames(
        [
            ScriptedObject(10, 100, (0, 0, 640, 480)),
            ScriptedObject(50, 70, (100, 100, 80, 40), object_id=1, cue="posture", score=9),
        ],
        100,
    )
    frames.rows["view_state"][20:] = view_state
    expected = [("camera", 1, 10), *[("posture", 5, 7)] * (view_state == ViewState.DIFFERENT)]
    assert [(event.cue, event.start, event.end) for event in push_frames(frames)] == expected


@st.composite
def scripted_objects(draw):
    first, cue = draw(st.integers(0, 150)), draw(st.sampled_from(["speed", "speed", "stillness"]))
    return ScriptedObject(
        first,
        first + draw(st.integers(1, 60)),
        (draw(st.integers(200, 400)), draw(st.integers(0, 400)), 40, 60),
        (draw(st.integers(-3, 3)), 0),
        draw(st.integers(-1, 3)),
        draw(st.integers(1, 9)),
        cue,
        *((draw(st.integers(-1, 3)), first - 20) if cue == "stillness" else ()),
    )


@settings(max_examples=60)
@given(st.lists(scripted_objects(), max_size=10), st.integers(1, 40))
def test_events_cover_every_anomalous_frame_for_any_block_size(objects, block_size):
    frames = create_object_frames(objects, 220)
    events = push_frames(frames)
    assert list(map(astuple, push_frames(frames, block_size))) == list(map(astuple, events))
    covered_scores = np.full(len(frames), THRESHOLD)
    for event in events:
        assert 0 <= event.start <= event.peak < event.end
        assert event.first_frame == round(event.start * 10)
        span = covered_scores[event.first_frame : event.last_frame + 1]
        span[:] = np.maximum(span, event.score)
    assert (covered_scores >= frames.rows["score"]).all()
