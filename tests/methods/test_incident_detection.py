"""Detection, localization and event reasons of the default method on real footage."""

import numpy as np
import pytest

import fastad
from tests.support.incident_scenarios import (
    SCENARIO_FACTORIES,
    find_matching_event,
    fit_campus_model,
    load_campus_split,
)
from tests.support.injection import compute_box_coverage
from tests.support.media import DATA_DIRECTORY, requires_data

pytestmark = [requires_data, pytest.mark.slow]
CCTV_DIRECTORY = DATA_DIRECTORY / "cctv"


@pytest.mark.parametrize(
    ("name", "expected_reason"),
    [
        ("runner", "x faster than usual"),
        ("crowd scatters", "x faster than usual"),
        ("fall", "as in a fall"),
        ("wrong way", "unusual direction"),
        ("trespasser", "usually none"),
        ("bag left", "was left here"),
        ("flames", "unlike the usual"),
        ("intruder at 1 fps", "usually none"),
    ],
)
def test_scenario_is_detected_with_expected_reason(name, expected_reason):
    event = find_matching_event(SCENARIO_FACTORIES[name]())
    assert event
    assert expected_reason in event.reason


def test_unmodified_footage_has_no_events():
    assert fastad.detect(load_campus_split()[1], fit_campus_model()).events == []


def test_cyclist_is_detected_without_model():
    (event,) = fastad.detect(CCTV_DIRECTORY / "motorway_cyclist.avi").events
    top = np.interp(event.peak, (4.6, 6.9, 9.1), (180, 150, 126))  # model-labeled from frames
    left = np.interp(event.peak, (4.6, 6.9, 9.1), (252, 266, 277))
    cyclist_box = (left, top, 14, 36)
    assert compute_box_coverage(event.box, cyclist_box) > 0.6
    assert compute_box_coverage(cyclist_box, event.box) > 0.25
    assert event.reason == "motion where there is usually none"


def test_steady_traffic_has_no_events():
    assert fastad.detect(CCTV_DIRECTORY / "motorway_720p.mp4").events == []


def test_hand_is_detected_and_foliage_motion_is_ignored():
    events = fastad.detect(CCTV_DIRECTORY / "tree_cinepak.avi").events
    assert events
    assert events[0].start == pytest.approx(24, abs=1)
