"""The object level on recorded footage, with default settings."""

import pytest

import fastad
from tests.support.injection import compute_box_coverage
from tests.support.media import DATA_DIRECTORY, requires_data

pytestmark = [requires_data, pytest.mark.slow]
CASES_DIRECTORY, CAMERAS_DIRECTORY = DATA_DIRECTORY / "cases", DATA_DIRECTORY / "cameras"


@pytest.fixture(scope="module")
def yard_model():
    return fastad.fit(CASES_DIRECTORY / "empty_yard.mp4")


def get_center(box):
    x, y, width, height = box
    return x + width / 2, y + height / 2


def test_simultaneous_objects_are_separate_events(yard_model):
    bottom, top = fastad.detect(CASES_DIRECTORY / "two_objects.mp4", yard_model).events
    assert (bottom.start, bottom.end, top.start, top.end) == pytest.approx((3, 13, 6, 11), abs=1.5)
    assert get_center(top.box)[1] < 120 < get_center(bottom.box)[1]


def test_slow_intruder_is_one_event(yard_model):
    assert len(fastad.detect(CASES_DIRECTORY / "slow_intruder.mp4", yard_model).events) == 1


def test_loiterer_is_one_event():
    model = fastad.fit(CASES_DIRECTORY / "busy_path.mp4")
    (event,) = fastad.detect(CASES_DIRECTORY / "loiterer.mp4", model).events
    assert event.cue == "dwell"
    assert get_center(event.box) == pytest.approx((200, 110), abs=25)


@pytest.mark.parametrize("use_model", [False, True], ids=["no model", "model"])
def test_lone_night_walker_is_an_event(use_model):
    path = CASES_DIRECTORY / "day_then_night.mp4"
    events = fastad.detect(path, fastad.fit(path) if use_model else None).events
    (event,) = [event for event in events if event.end > 75 or event.cue == "presence"]
    assert (event.start, event.end) == pytest.approx((135, 148), abs=2)


@pytest.mark.parametrize("nuisance", ["clouds", "headlights", "web", "rain"])
def test_only_the_figure_is_an_event_after_an_unseen_nuisance(nuisance):
    path = CASES_DIRECTORY / f"{nuisance}_then_intruder.mp4"
    (event,) = fastad.detect(path, fastad.fit(path, end=89)).events
    assert (event.start, event.end) == pytest.approx((135, 141), abs=1)


def test_normal_traffic_raises_at_most_one_event():
    result = fastad.detect(CAMERAS_DIRECTORY / "junction_dahua.dav", top=50)
    assert sum(event.score >= result.threshold for event in result.events) <= 1
    # Without the loop filter, one of its GOPs drifts as far as a corrupt one.
    assert not any(event.damaged for event in result.events)


@pytest.mark.parametrize(
    ("name", "expected_box"),
    [
        ("courtyard_left_object.avi", (452, 365, 48, 48)),
        ("platform_left_suitcase.mp4", (68, 265, 78, 130)),
    ],
)
def test_left_object_is_boxed_and_linked_to_its_owner(name, expected_box):
    events = fastad.detect(CAMERAS_DIRECTORY / name).events
    (event,) = [
        event
        for event in events
        if event.cue == "stillness"
        and compute_box_coverage(expected_box, event.box) > 0.4
        and compute_box_coverage(event.box, expected_box) > 0.4
    ]
    assert event.owner
    assert event.objects[-1] == event.owner.id
