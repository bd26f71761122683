"""Score calibration and the false alarm rate."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastad
from fastad.methods.cues.builtin import CUES
from fastad.methods.cues.calibration import Calibration, compute_threshold


def generate_peaks(rng, hours, scale):
    """Return cue peaks at 1 fps. Every 10 s, one of three cues has an exponential spike."""
    peaks = np.zeros((len(CUES), hours * 3600))
    frame_indices = np.arange(0, peaks.shape[1], 10)
    cue_indices = rng.integers(0, 3, len(frame_indices))
    peaks[cue_indices, frame_indices] = rng.exponential(scale * np.array([1, 5, 20])[cue_indices])
    return peaks


@pytest.mark.parametrize("scale", [0.1, 3])
@pytest.mark.parametrize("rate", [0.5, 4, 30])
def test_held_out_false_alarm_rate_matches_requested_rate(scale, rate):
    rng = np.random.default_rng(0)
    peaks = generate_peaks(rng, 10, scale)
    calibration = Calibration.fit(CUES, peaks, peaks.any(axis=0), 1, is_all_normal=True)
    scores = calibration.compute_scores(generate_peaks(rng, 200, scale)).max(axis=0)
    assert (scores > compute_threshold(rate)).sum() / 200 == pytest.approx(rate, rel=0.35)


@given(st.integers(0, 2**32), st.integers(1, 400), st.floats(0, 1), st.booleans())
def test_scores_increase_monotonically_from_zero(seed, frame_count, active_fraction, is_all_normal):
    rng = np.random.default_rng(seed)
    peaks = rng.exponential(size=(len(CUES), frame_count)) * (
        rng.random(frame_count) < active_fraction
    )
    calibration = Calibration.fit(CUES, peaks, peaks.any(axis=0), 0.1, is_all_normal)
    scores = calibration.compute_scores(np.tile(np.linspace(0, 20, 500), (len(CUES), 1)))
    assert not scores[:, 0].any()
    assert (np.diff(scores) > 0).all()


def test_false_alarm_rate_changes_threshold_but_not_scores(model, incident_frames):
    default_result, strict_result = (
        fastad.detect(incident_frames, model, false_alarms=rate) for rate in (None, 1e-3)
    )
    np.testing.assert_array_equal(default_result.scores, strict_result.scores)
    assert (default_result.scan.threshold, strict_result.scan.threshold) == pytest.approx(
        np.log10([900, 3.6e6]), abs=1e-4
    )
    assert strict_result.events[0].start > default_result.events[0].start
    assert "for 0.001 false alarms an hour is extrapolated from 59 s" in strict_result.notices[-1]


def test_measurable_false_alarm_rate_has_no_extrapolation_caveat(model):
    assert model.adjusted(false_alarms=300).caveats == []
    assert model.info()["notices"] == model.caveats != []


@pytest.mark.parametrize("rate", [0, -1, np.nan, 1000])
def test_fit_rejects_invalid_false_alarm_rate_before_reading(rate):
    with pytest.raises(ValueError, match="between 0 and 360"):
        fastad.fit("missing.mp4", false_alarms=rate)
