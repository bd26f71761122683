"""Which events a camera's verdicts silence."""

from dataclasses import replace

import numpy as np
import pytest

from fastad.core.camera_verdicts import CameraVerdicts, SignedVerdict
from fastad.core.event_signatures import MarkedEvents, compute_signature
from fastad.core.events import QUIET_VIEW_REASON
from tests.support.marked_events import FRAME_SIZE, create_event

CAT = create_event()
FLAG_PATH = [(second, 100 + 8 * (second % 2), 80) for second in range(9)]
FLAG = create_event("flag", FLAG_PATH, (60, 60))
NIGHT_REASON = "present at an hour when this view is usually empty"


def is_silenced(event, normal=(CAT,), incidents=(), is_open=False):
    verdicts = CameraVerdicts(
        [
            SignedVerdict(index + 1, marked.id, index < len(normal), sign_event(marked).tobytes())
            for index, marked in enumerate([*normal, *incidents])
        ]
    )
    return bool(verdicts.find_silencing_verdicts(sign_event(event, is_open))[0])


def sign_event(event, is_open=False):
    return compute_signature(event, FRAME_SIZE[0], is_open=is_open)


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"path": [(0, 10, 320), (4, 630, 285)], "size": (60, 36), "score": 8.0},
        {"path": [(0, 200, 300), (2, 440, 300)]},
        {"score": 3.1, "cue": "speed", "reason": "moving 2x faster than usual here"},
        {"cue": "presence", "reason": f"cat: {QUIET_VIEW_REASON}", "label": "cat"},
    ],
)
def test_repeat_is_silenced(changes):
    assert is_silenced(create_event(**changes))


@pytest.mark.parametrize(
    "changes",
    [
        {"path": [(0, 20, 200), (5, 620, 200)]},
        {"path": [(0, 620, 300), (5, 20, 300)]},
        {"path": [(0, 20, 300), (1.6, 620, 300)]},
        {"path": [(0, 20, 300), (15, 620, 300)]},
        {"path": [(0, 20, 300), (2.5, 320, 300), (5.5, 320, 300), (8, 620, 300)]},
        {"path": [(0, 20, 300), (4, 500, 300), (5, 560, 220)]},
        {"size": (40, 90)},
        {"size": (14, 10)},
        {"score": 9.5},
        {"cue": "posture"},
        {"cue": "stillness"},
        {"cue": "camera"},
        {"cue": "learned"},
        {"cue": "presence", "reason": NIGHT_REASON},
    ],
)
def test_different_event_is_not_silenced(changes):
    assert not is_silenced(create_event(**changes))


@pytest.mark.parametrize(
    ("marked", "other", "expected"),
    [
        ({"cue": "camera"}, {"cue": "camera"}, False),
        ({"cue": "camera"}, {}, False),
        ({"cue": "presence", "reason": QUIET_VIEW_REASON}, {"cue": "speed"}, False),
        ({"cue": "presence", "reason": NIGHT_REASON},) * 2 + (True,),
        ({"cue": "dwell"}, {"cue": "dwell"}, True),
        ({"cue": "dwell"}, {}, True),
        ({"cue": "posture"}, {"cue": "posture", "score": 7}, True),
        ({"cue": "posture"}, {"cue": "posture", "score": 8}, False),
        ({"score": 1.6}, {"score": 3}, False),
        ({"cue": "stillness"}, {"cue": "removed"}, False),
        ({"label": "dog"}, {"label": "person"}, False),
        ({"label": "dog"}, {}, True),
        ({"cue": "learned"}, {"cue": "learned"}, True),
        ({"cue": "learned"}, {}, False),
        ({"cue": "description", "reason": 'fits "a van"'},) * 2 + (True,),
        (
            {"cue": "description", "reason": 'fits "a van"'},
            {"cue": "description", "reason": 'fits "a fire"'},
            False,
        ),
    ],
)
def test_cue_label_and_score_limit_a_verdict(marked, other, expected):
    assert is_silenced(create_event(**other), [create_event(**marked)]) == expected


def test_duration_of_motion_in_place_is_ignored():
    path = [(second, 104 - 6 * (second % 2), 82) for second in range(280)]
    assert is_silenced(create_event(path=path, size=(60, 60)), [FLAG])
    assert not is_silenced(create_event(path=[*path, (280, 200, 82)], size=(60, 60)), [FLAG])


def test_another_size_on_the_path_is_silenced_only_for_the_first_second():
    early, late = (
        create_event(path=[(0, 20, 300), (seconds, 20 + 120 * seconds, 300)], size=(40, 90))
        for seconds in (0.6, 1.1)
    )
    assert is_silenced(early, is_open=True)
    assert not is_silenced(early)
    assert not is_silenced(late, is_open=True)


def test_incident_overrules_normal_for_similar_events():
    start = create_event(path=[(0, 20, 300), (0.5, 80, 300)])
    assert not is_silenced(CAT, incidents=[create_event(score=7)])
    assert not is_silenced(start, incidents=[create_event(score=7)], is_open=True)
    assert not is_silenced(create_event(score=8), incidents=[create_event(score=10)])


def test_incident_that_contains_a_nuisance_does_not_overrule_it():
    intruder = create_event(path=[*FLAG_PATH, (12, 500, 200)], size=(60, 60))
    assert is_silenced(FLAG, [FLAG], [intruder])
    assert not is_silenced(intruder, [FLAG], [intruder])


def test_blocks_of_random_events_match_like_single_pairs():
    rng = np.random.default_rng(0)
    events = [
        create_event(
            path=[(0, *rng.uniform(80, 160, 2)), (rng.uniform(0, 4), *rng.uniform(80, 260, 2))],
            size=rng.integers(30, 70, 2).tolist(),
            score=rng.uniform(3, 9),
        )
        for _ in range(100)
    ]
    events[0] = replace(events[0], trajectory=())
    signatures = np.concatenate([sign_event(event) for event in events])
    is_repeat = np.array(
        [MarkedEvents(marked).find_repeats(signatures) == 0 for marked in signatures[:, None]]
    )
    assert is_repeat.diagonal().all()
    expected = np.where(is_repeat[:50].any(axis=0), is_repeat.argmax(axis=0), -1)
    assert 50 < np.count_nonzero(expected >= 0) < 100
    assert MarkedEvents(signatures[:50]).find_repeats(signatures).tolist() == expected.tolist()
