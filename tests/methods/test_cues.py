"""The `Cue` protocol, and the order of cues in stored models."""

from dataclasses import replace

import numpy as np
import pytest

import fastad
from fastad.core.detections import Reason
from fastad.methods.base import FeedbackClip
from fastad.methods.cues import builtin
from fastad.methods.cues.cue import Cue, CuePrior
from tests.methods.test_sparse_combination import build_pyramids


class BrightnessCue(Cue):
    """Cells that are almost white."""

    name = "brightness"
    prior = CuePrior(min_tail_threshold=0.01, exponent=1)
    reason = Reason("shape", "something is white")

    def list_feature_fields(self, map_shape, region_shape):
        return [("is_white", "?", map_shape)]

    def extract_features(self, measurements, out):
        out["is_white"] = measurements.observation.thumbnail > 250

    def compute_map(self, window, out):
        out[:] = window.features["is_white"][window.frames]


@pytest.fixture
def register_cue(monkeypatch):
    """Return a function that registers `BrightnessCue` first, which shifts all other indices."""
    return lambda: monkeypatch.setattr(builtin, "CUES", (BrightnessCue(), *builtin.CUES))


@pytest.fixture(scope="module")
def extended_model(normal_frames):
    """A model that was fitted with `BrightnessCue` as its last cue."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(builtin, "CUES", (*builtin.CUES, BrightnessCue()))
        return fastad.fit(normal_frames[:100], fps=10, size=2, jobs=1)


@pytest.fixture(scope="module")
def white_patch_frames(normal_frames):
    frames = normal_frames[:40].copy()
    frames[:, 16:32, 32:48] = 255
    return frames


def detect_serially(frames, model):
    return fastad.detect(frames, model, fps=10, jobs=1)


def test_added_cue_is_calibrated_scored_and_explained(extended_model, white_patch_frames):
    (event,) = detect_serially(white_patch_frames, extended_model).events
    assert (event.reason, tuple(event.box)) == ("something is white", (32, 16, 16, 16))


def test_feedback_on_added_cue_survives_storage_in_stored_order(
    extended_model, white_patch_frames, register_cue, tmp_path
):
    clip = FeedbackClip(build_pyramids(white_patch_frames), slice(0, 40), 0.1, 0.1)
    method = extended_model.method.suppress_false_positive(clip, 1.0, dilate=True)
    (updated_model := replace(extended_model, method=method)).save(tmp_path / "m")
    register_cue()
    result = detect_serially(white_patch_frames, fastad.load(tmp_path / "m"))
    assert not result.events
    np.testing.assert_array_equal(
        result.scores, detect_serially(white_patch_frames, updated_model).scores
    )


def test_model_that_predates_a_cue_scores_without_it(
    model, white_patch_frames, register_cue, tmp_path
):
    model.save(tmp_path / "m")
    expected = detect_serially(white_patch_frames, model)
    register_cue()
    loaded_model = fastad.load(tmp_path / "m")
    assert loaded_model.compute_digest() == model.compute_digest()
    np.testing.assert_array_equal(
        detect_serially(white_patch_frames, loaded_model).scores, expected.scores
    )


def test_load_rejects_unknown_cue(extended_model, tmp_path):
    extended_model.save(tmp_path / "m")
    with pytest.raises(fastad.ModelError, match="m: cue 'brightness' needs a newer fastad"):
        fastad.load(tmp_path / "m")


def test_views_with_different_cues_cannot_be_combined(model, extended_model):
    with pytest.raises(ValueError, match="same cues"):
        model.method.combine_views([model.method, extended_model.method])
