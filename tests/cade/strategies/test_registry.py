"""The strategy registry, and the contract between strategies and the code that runs them."""

from dataclasses import asdict

import pytest
import torch

import cade
from cade.settings import get_setting_specs, list_setting_names
from cade.strategies.base import ContinualStrategy
from cade.strategies.configs import StrategyConfig
from cade.strategies.registry import STRATEGIES, StrategySpec
from tests.cade.support.factories import create_random_features


class ConstantStrategy(ContinualStrategy):
    """A strategy that implements only the abstract methods."""

    def train_domain(self, stage):
        return len(stage.videos)

    def score(self, bags):
        return torch.full((len(bags), bags.shape[2]), 0.25, dtype=torch.float64)


def test_method_choices_are_the_registered_strategies():
    (method_spec,) = [spec for spec in get_setting_specs() if spec.attribute == "method"]
    assert method_spec.choices == ("auto", "ridge", "ft", "ewc", "si", "icarl", "cade", "mtl")
    assert all(issubclass(spec.load_class(), ContinualStrategy) for spec in STRATEGIES.values())


def test_every_setting_affects_some_method():
    used_names = {name for method in STRATEGIES for name in list_setting_names(method)}
    assert used_names == cade.Settings().to_stored().keys()


def test_strategy_config_has_only_its_own_resolved_settings():
    def create_config(method):
        settings = cade.Settings(method=method, scale=2.0, damping=0.5, replay=3.0)
        return asdict(settings.resolve_defaults().create_strategy_config())

    assert create_config("ridge") == {"scale": 2.0}
    assert create_config("si") == create_config("ft") | {"strength": 1.0, "damping": 0.5}


@pytest.mark.usefixtures("_disable_plots")
def test_minimal_strategy_trains_saves_and_scores(demo_dataset, tmp_path, monkeypatch):
    monkeypatch.setattr(StrategySpec, "load_class", lambda *args: ConstantStrategy)
    monkeypatch.setitem(STRATEGIES, "mtl", StrategySpec("", StrategyConfig))
    metrics = cade.run(demo_dataset, tmp_path, cade.Settings(method="mtl"))
    assert [stage["steps"] for stage in metrics["stages"]] == [24, 24, 24]
    assert set(cade.Scorer(tmp_path).score(create_random_features(4, 64)).scores) == {2.5}
