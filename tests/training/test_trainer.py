"""Fitting and calibration, with and without normal footage."""

import numpy as np
import pytest

import fastad
from fastad.methods.sparse_combination.threshold import estimate_threshold_from_mixed


def test_unsupervised_fit_does_not_learn_anomaly_as_normal(full_scene_frames):
    result = fastad.detect(full_scene_frames, fps=10)
    (event,) = result.events
    assert (event.start, event.end) == pytest.approx((61, 65), abs=0.7)
    assert result.scan.is_unsupervised
    assert result.notices == ["the threshold for 4 false alarms an hour is extrapolated from 69 s"]


def test_anomaly_covering_much_of_short_clip_is_detected(incident_frames):
    events = fastad.detect(incident_frames[:, :120], fps=10).events  # the lawn alone
    assert events[0].start == pytest.approx(5, abs=0.7)
    assert 7 < events[-1].end < 9.7


def test_fifty_frames_give_a_result_and_a_notice(normal_frames):
    result = fastad.detect(normal_frames[:50], fps=10)
    assert result.frame_count == 50
    assert result.notices[0].startswith("the training set is small (50 frames, 5 s)")


@pytest.mark.parametrize("entry_point", [fastad.detect, fastad.fit])
@pytest.mark.parametrize(
    ("method", "frame_count", "message"),
    [
        ("paper", 49, "at least 50 frames, got 49"),
        ("cues", 9, "at least 10 frames, got 9"),
        ("cues", 12, "9 consecutive frames at 12.5 fps"),
    ],
)
def test_too_few_frames_error_states_the_minimum(
    normal_frames, entry_point, method, frame_count, message
):
    with pytest.raises(fastad.InputError, match=message):
        entry_point(normal_frames[:frame_count], method=method)


@pytest.mark.parametrize(
    ("gray_level", "expected_word"), [(0, "black"), (128, "frozen"), (255, "frozen")]
)
def test_blank_recording_is_one_camera_event(gray_level, expected_word):
    result = fastad.detect(np.full((300, 9, 9), gray_level, np.uint8))
    assert [(event.cue, expected_word in event.reason) for event in result.events] == [
        ("camera", True)
    ]
    assert result.near_misses == []
    assert not result.scores.any()


def test_fit_is_deterministic(normal_frames, model):
    refitted = fastad.fit(normal_frames, fps=10)
    assert refitted.info() == model.info()
    np.testing.assert_array_equal(
        *(
            fitted.method.views[0].normality_model.velocity_model.relative_frequency
            for fitted in (refitted, model)
        )
    )


@pytest.mark.parametrize("grid", [1, 2])
def test_model_does_not_depend_on_the_job_count(normal_frames, grid):
    (settings, arrays), (expected_settings, expected_arrays) = (
        fastad.fit(normal_frames[:150], fps=10, grid=grid, jobs=jobs).method.serialize()
        for jobs in (1, 3)
    )
    assert settings == expected_settings
    np.testing.assert_equal(arrays, expected_arrays)


def test_threshold_is_calibrated_on_held_out_frames(normal_frames):
    model = fastad.fit(normal_frames[:200], fps=10, method="paper", bound=30)
    assert model.threshold > 1.2 * fastad.detect(normal_frames[:200], model).scores.max()


@pytest.mark.parametrize(("pedestrian_count", "expected_count"), [(2, 2), (12, 0)])
def test_only_rare_activity_exceeds_threshold_in_empty_scene(pedestrian_count, expected_count):
    scores = np.zeros((12, 250))
    scores[:pedestrian_count, 100:121] = np.bartlett(21) * 10
    assert (
        scores.max(axis=1) > estimate_threshold_from_mixed(scores.ravel(), 0.5, 300)
    ).sum() == expected_count


@pytest.mark.parametrize("method", ["cues", "paper"])
def test_a_busy_day_after_an_empty_night_is_not_one_long_event(method):
    night = np.zeros((5000, 12, 16), np.uint8)
    day = night[:2000].copy()
    day[:, 8:] = np.random.default_rng(0).integers(0, 256, (2000, 4, 16))
    events = fastad.detect(np.concatenate([night, day]), fps=10, method=method, bound=20).events
    assert [(event.cue, event.start) for event in events] == [("camera", 0)]  # the black night


def test_fit_raises_on_unreadable_input_without_on_problem(sample_directory):
    inputs, problems = [sample_directory / "missing.mp4", sample_directory / "normal.mp4"], []
    with pytest.raises(fastad.InputError, match=r"missing\.mp4"):
        fastad.fit(inputs)
    assert fastad.fit(inputs, on_problem=problems.append).training_frame_count == 200
    assert [problem.name for problem in problems] == [str(inputs[0])]
