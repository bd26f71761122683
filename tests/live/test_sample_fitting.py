"""Fitting of a camera's sample in a child process."""

from concurrent.futures import CancelledError
from itertools import count

import pytest

import fastad
from fastad.core.config import FitConfig
from fastad.live.sample_buffer import load_sequences
from fastad.live.sample_fitting import fit_sample
from fastad.training.trainer import Trainer


def test_child_fits_the_same_model_and_can_be_cancelled(sample_directory, tmp_path):
    list(
        fastad.Watch(sample_directory / "normal.mp4", warm_up=5, state=tmp_path, speed=float("inf"))
    )
    (model_path,), trainer = tmp_path.glob("*/camera.model"), Trainer(FitConfig())
    sequences = load_sequences(model_path.parent, trainer.roi)

    def fit(uses_subprocess, is_cancelled=lambda: False):
        options = {"uses_subprocess": uses_subprocess, "is_urgent": True}
        return fit_sample("gate", trainer, sequences, is_cancelled, **options)

    actual, expected = fit(uses_subprocess=True), fit(uses_subprocess=False)
    assert actual.threshold == pytest.approx(expected.threshold, rel=0.01)
    assert actual.training_frame_count == expected.training_frame_count > 40
    check_indexes = count()
    with pytest.raises(CancelledError):
        fit(True, lambda: next(check_indexes) > 0)
