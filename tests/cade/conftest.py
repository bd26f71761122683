import pytest
import torch

import cade
from cade.data.demo import write_demo_dataset
from cade.strategies import fine_tuning
from cade.training import plots
from tests.cade.support.backbones import write_dinov2, write_labeled_clips


@pytest.fixture(scope="session", autouse=True)
def _limit_torch_threads():
    """Use one thread, since tests run in parallel and PyTorch's idle threads busy-wait."""
    torch.set_num_threads(1)


@pytest.fixture(scope="session")
def demo_directory(tmp_path_factory):
    write_demo_dataset(directory := tmp_path_factory.mktemp("demo"))
    return directory


@pytest.fixture(scope="session")
def demo_dataset(demo_directory):
    return cade.load(demo_directory)


@pytest.fixture
def short_epochs(monkeypatch):
    """Reduce each epoch to three steps."""
    monkeypatch.setattr(
        fine_tuning, "count_training_steps", lambda counts, config: 3 * config.epochs
    )


@pytest.fixture
def _disable_plots(monkeypatch):
    monkeypatch.setattr(plots, "write_plots", lambda *arguments: None)


@pytest.fixture(scope="session")
def backbone(tmp_path_factory):
    return write_dinov2(tmp_path_factory.mktemp("backbone"))


@pytest.fixture(scope="session")
def site_directory(tmp_path_factory, backbone):
    """Return a shared, read-only directory with clips/, features/ and run/."""
    write_labeled_clips((directory := tmp_path_factory.mktemp("site")) / "clips" / "gate", 4)
    cade.extract_features(directory / "clips", directory / "features", backbone=backbone)
    cade.run(directory / "features", directory / "run")
    return directory
