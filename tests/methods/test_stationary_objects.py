"""Objects that are left, are removed or stay, on generated scenes."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

import fastad
from tests.support import injection
from tests.support.live_sources import collect_alerts_and_notices, get_closed_events
from tests.support.media import DATA_DIRECTORY, requires_data, write_video
from tests.support.stationary_scenes import (
    FIGURE_HEIGHT,
    GROUND_ROW,
    draw_box,
    draw_pacing,
    draw_path,
    draw_visit,
    get_grid,
    get_times,
    scale_brightness,
)
from tests.support.synthetic_scene import render_scene

BAG = 74, GROUND_ROW - 8, 10, 8
CAR_SIZE = 30, 14
STATIONARY_CUES = {"stillness", "removed", "dwell"}


def render_traffic(seconds, start=4, ground_row=GROUND_ROW):
    """Return a scene that a figure crosses every 6 s from `start`."""
    frames = render_scene(seconds)
    for time in range(start, seconds, 6):
        draw_path(frames, [(time, -8), (time + 5.5, 160)], ground_row=ground_row)
    return frames


def render_drop(seconds, box=BAG, end=None):
    """Return a scene in which a figure puts down `box` at 6 s, and walks on."""
    frames = draw_box(render_scene(seconds), box, 6, end)
    return draw_visit(frames, box[0] + 2, 5, ground_row=box[1] + box[3])


def select_stationary(events):
    return [event for event in events if event.cue in STATIONARY_CUES]


def detect_stationary(frames, model=None, **options):
    return select_stationary(fastad.detect(frames, model, **{"fps": 10} | options).events)


def assert_boxed_on(event, box):
    assert injection.compute_box_coverage(event.box, box) > 0.6
    assert injection.compute_box_coverage(box, event.box) > 0.4


@pytest.fixture(scope="module")
def path_model():
    return fastad.fit(render_traffic(40), fps=10)


@settings(max_examples=6)
@given(st.integers(30, 120), st.integers(40, 100), st.integers(5, 12), st.integers(5, 12))
def test_left_object_is_boxed_dated_and_owned(path_model, x, y, width, height):
    (event,) = detect_stationary(render_drop(22, (x, y, width, height)), path_model)
    assert event.cue == "stillness"
    assert_boxed_on(event, (x, y, width, height))
    assert 4.5 < event.start < 7.5
    assert event.end > 21
    assert event.owner


def test_left_object_is_found_when_it_is_in_the_training_median():
    (event,) = detect_stationary(render_drop(40))
    assert (event.cue, round(event.end)) == ("stillness", 40)
    assert_boxed_on(event, BAG)


def test_left_object_survives_occlusion_and_dusk_and_ends_when_taken(path_model):
    frames = render_drop(60, end=46)
    draw_visit(frames, 70, 20, pause_seconds=8, size=(18, 30), ground_row=GROUND_ROW + 4, level=90)
    draw_visit(frames, 76, 45)
    frames = scale_brightness(frames, np.interp(get_times(frames), [32, 38], [1, 0.55]))
    (event,) = detect_stationary(frames, path_model)
    assert event.cue == "stillness"
    assert event.start < 7.5
    assert 45 < event.end < 50


def test_attended_object_is_reported_once_its_owner_leaves(path_model):
    frames = draw_visit(draw_box(render_scene(40), BAG, 6), 82, 5, pause_seconds=20)
    assert detect_stationary(frames[:250], path_model) == []
    (event,) = detect_stationary(frames, path_model)
    assert (event.cue, event.start < 7.5, bool(event.owner)) == ("stillness", True, True)
    assert_boxed_on(event, BAG)


def test_removed_object_is_reported_with_its_taker(path_model):
    frames = draw_visit(draw_box(render_scene(30), BAG, end=16), 76, 15)
    (event,) = detect_stationary(frames, path_model)
    assert event.cue == "removed"
    assert_boxed_on(event, BAG)
    assert 14.5 < event.start < 17.5
    assert event.owner


@pytest.mark.parametrize("size", [(8, 26), CAR_SIZE])
def test_object_that_stops_or_starts_by_itself_is_not_left_or_removed(path_model, size):
    frames = draw_visit(render_scene(35), 70, 5, pause_seconds=20, size=size)
    draw_path(frames, [(0, 40), (15, 40), (19, 160)], size, ground_row=40)
    assert detect_stationary(frames, path_model) == []


@pytest.mark.parametrize("amplitude", [0, 1.5, 10])
def test_loiterer_among_passers_by_is_one_dwell_event(path_model, amplitude):
    frames = render_traffic(85, ground_row=GROUND_ROW + 6)
    (event,) = detect_stationary(draw_pacing(frames, 90, 5, 70, amplitude), path_model)
    assert event.cue == "dwell"
    assert event.start < 8
    assert 68 < event.end < 80
    assert abs(event.box[0] + event.box[2] / 2 - 94) < FIGURE_HEIGHT


def test_parking_is_normal_only_where_training_samples_show_it():
    def render_bay(x):
        frames = render_traffic(12, start=0, ground_row=112)
        return frames if x is None else draw_box(frames, (x, 26, *CAR_SIZE), level=45)

    model = fastad.fit([render_bay(x) for x in (None, 20, None, 24, None)], fps=10)
    frames = draw_visit(render_scene(70), 22, 5, pause_seconds=80, size=CAR_SIZE, ground_row=40)
    draw_visit(frames, 115, 10, pause_seconds=80, size=CAR_SIZE, ground_row=85)
    (event,) = detect_stationary(frames, model)
    assert event.cue == "dwell"
    assert_boxed_on(event, (115, 71, *CAR_SIZE))


@pytest.mark.slow
def test_repeated_waits_at_a_light_are_normal_without_a_model():
    frames = render_scene(190)
    for time in (5, 67, 129):
        draw_visit(frames, 70, time, pause_seconds=52, size=CAR_SIZE)
    assert detect_stationary(frames) == []


def add_lamp(frames):
    rows, cols = get_grid()
    distance = np.hypot(rows - 50, cols - 80)
    gain = 1 + 4 * (distance < 4) + np.exp(-distance / 8)
    return scale_brightness(frames, np.where(abs(get_times(frames) - 14) < 7, gain, 1))


def add_lit_window_at_night(frames):
    return draw_box(scale_brightness(frames, 0.3), (60, 40, 10, 12), 8, 20, level=170)


def add_creeping_shadow(frames):
    rows, cols = get_grid()
    return scale_brightness(frames, np.where(cols + rows / 2 < 40 + get_times(frames), 0.5, 1))


def add_patch_of_sunlight(frames):
    frames[80:, 35:75, 55:105] = scale_brightness(frames[80:, 35:75, 55:105], 1.3)
    return frames


def add_exposure_step(frames):
    return scale_brightness(frames, np.where(get_times(frames) < 10, 1, 0.5))


def add_clock(frames):
    return injection.add_timestamp_overlay(frames, start_seconds=3590)


def shift_camera(frames):
    for box in [(30, 40, 6, 6), (90, 70, 8, 8)]:
        draw_box(frames, box)
    frames[120:] = ndimage.shift(frames[120:], (0, 3, 5), order=0, mode="nearest")
    return frames


@pytest.mark.parametrize(
    "add_nuisance",
    [
        add_lamp,
        add_lit_window_at_night,
        add_creeping_shadow,
        add_patch_of_sunlight,
        add_exposure_step,
        add_clock,
        shift_camera,
        injection.add_camera_shake,
    ],
)
def test_nuisance_is_not_a_stationary_object(path_model, add_nuisance):
    assert detect_stationary(add_nuisance(render_scene(30)), path_model) == []


@pytest.mark.parametrize(
    ("stride", "options"),
    [
        (10, {}),
        (1, {"grid": 2}),
        (1, {"watch": ["40,30,100,70"], "ignore": ["100,30,40,30"]}),
    ],
)
def test_left_object_is_found_at_other_rates_and_regions(stride, options):
    frames = draw_box(render_scene(34), BAG, 16)
    frames = draw_path(frames, [(7, -8), (15, 76), (17, 76), (25, 160)])[::stride]
    model = fastad.fit(
        render_traffic(40 if stride > 1 else 12)[::stride], fps=10 / stride, **options
    )
    (event,) = detect_stationary(frames, model, fps=10 / stride)
    assert event.cue == "stillness"
    assert_boxed_on(event, BAG)
    assert 14 < event.start < 19


def test_watch_reports_the_same_left_object_as_detect(path_model, tmp_path):
    write_video(path := tmp_path / "bag.mp4", render_drop(25))
    (expected,) = select_stationary(fastad.detect(path, path_model).events)
    alerts, _ = collect_alerts_and_notices(path, path_model)
    (event,) = select_stationary(get_closed_events(alerts))
    assert (event.start, event.box, event.cue) == (expected.start, expected.box, "stillness")


@pytest.mark.slow
def test_frozen_crowd_has_not_stopped(model, normal_frames):
    assert detect_stationary(normal_frames[np.arange(620).clip(0, 60)], model) == []


def render_bag_and_loiterer(shift=0):
    x, y, width, height = BAG
    frames = render_drop(60, (x + shift, y + 25, width, height))
    return draw_pacing(frames, 40 + shift, 3, 70)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("normal_cue", "incident_cue"), [("dwell", "stillness"), ("stillness", "dwell")]
)
def test_normal_verdict_suppresses_its_kind_at_its_location(
    path_model, tmp_path, normal_cue, incident_cue
):
    path = write_video(tmp_path / "a.mp4", render_bag_and_loiterer())
    labels, lines = (
        {normal_cue: "normal", incident_cue: "incident"},
        ["video,start,end,verdict,region"],
    )
    for event in select_stationary(fastad.detect(path, path_model).events):
        region = "/".join(" ".join(map(str, [time, *box])) for time, _, *box in event.trajectory)
        lines.append(f"a.mp4,{event.start},{event.end},{labels[event.cue]},{region}")
    (tmp_path / "v.csv").write_text("\n".join(lines))
    correction = fastad.correct(path_model, tmp_path / "v.csv", jobs=1)
    assert (correction.silent, correction.firing) == (1, 1)
    correction.model.save(tmp_path / "a.model")
    updated_model = fastad.load(tmp_path / "a.model")
    for shift, expected_cues in [(2, {incident_cue}), (60, {normal_cue, incident_cue})]:
        events = detect_stationary(render_bag_and_loiterer(shift), updated_model)
        assert {event.cue for event in events} == expected_cues


@requires_data
@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "start", "box"),
    [
        ("courtyard_left_object.avi", 14, (450, 368, 54, 48)),
        ("platform_left_suitcase.mp4", 18, (72, 269, 72, 134)),
    ],
)
def test_real_left_object_is_found_without_a_model(name, start, box):
    (event,) = select_stationary(fastad.detect(DATA_DIRECTORY / "cameras" / name).events)
    assert event.cue == "stillness"
    assert event.start == pytest.approx(start, abs=2.5)
    assert_boxed_on(event, box)
    assert event.owner


@requires_data
@pytest.mark.slow
def test_loiterer_in_a_real_crowd_is_one_dwell_event():
    model = fastad.fit(DATA_DIRECTORY / "cases" / "busy_path.mp4")
    (event,) = select_stationary(
        fastad.detect(DATA_DIRECTORY / "cases" / "loiterer.mp4", model).events
    )
    assert (event.cue, event.start < 6, event.end > 72) == ("dwell", True, True)
    assert injection.compute_box_coverage((170, 70, 60, 80), event.box) > 0.8
