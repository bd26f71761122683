"""Windowed scoring of long videos."""

import pytest
import torch

import cade
from cade.data import feature_files
from cade.training import scoring
from tests.cade.support.factories import (
    create_small_strategy,
    create_video_specs,
    write_dataset,
)


def test_windowed_scoring_matches_single_pass(tmp_path, monkeypatch):
    video = cade.load(write_dataset(tmp_path, create_video_specs("a"), (50, 3, 6))).test[0]
    strategy = create_small_strategy(base="mist").eval()
    (array,) = feature_files.read_features([video.feature_location])
    expected = strategy.score(torch.tensor(array).transpose(0, 1)[None])[0].numpy()
    monkeypatch.setattr(scoring, "MAX_WINDOW_SNIPPETS", 16)
    assert scoring.score_videos(strategy, [video])[video] == pytest.approx(expected, abs=1e-6)
