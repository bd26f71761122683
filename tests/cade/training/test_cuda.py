"""Training on a GPU."""

import pytest
import torch

import cade
from cade.settings import BASE_NAMES
from cade.strategies.registry import STRATEGIES
from cade.training.finished_run import FinishedRun
from cade.training.scoring import score_videos
from tests.cade.support.factories import create_small_settings, requires_cuda
from tests.cade.support.track_bags import write_track_dataset

pytestmark = [requires_cuda, pytest.mark.usefixtures("_disable_plots", "short_epochs")]


@pytest.mark.parametrize("has_tracks", [False, True])
@pytest.mark.parametrize(
    ("method", "base"),
    [*((method, "none") for method in STRATEGIES), *(("cade", base) for base in BASE_NAMES)],
)
def test_cuda_run_scores_alike_on_both_devices(demo_dataset, tmp_path, method, base, has_tracks):
    dataset = cade.load(write_track_dataset(tmp_path / "data")) if has_tracks else demo_dataset
    settings = create_small_settings(method=method, base=base, precision="fp32")
    cade.run(dataset, tmp_path / "run", settings, device="cuda")
    expected, actual = (
        score_videos(FinishedRun(tmp_path / "run").load_strategy(torch.device(name)), dataset.test)
        for name in ("cpu", "cuda")
    )
    for video, scores in expected.items():
        assert actual[video] == pytest.approx(scores, abs=1e-3)
