"""The strategies by method name. Importing this module does not import PyTorch."""

import pkgutil
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING

from cade.strategies.configs import (
    CadeConfig,
    FineTuningConfig,
    IcarlConfig,
    StrategyConfig,
    SynapticIntelligenceConfig,
    WeightRegularizationConfig,
)

if TYPE_CHECKING:
    from cade.strategies.base import ContinualStrategy


@dataclass(frozen=True)
class StrategySpec:
    """The declaration of a strategy.

    Attributes:
        class_path: "module:class", relative to this package.
        config_class: The config that the class takes.
        default_strengths: Default of the setting `strength` by base model, chosen on held-out
            training videos of UCF-Crime.
        track_class_path: The class for bags of tracks, if it is another.
    """

    class_path: str
    config_class: type[StrategyConfig]
    default_strengths: Mapping[str, float] = field(default_factory=dict)
    track_class_path: str | None = None

    @property
    def uses_base_model(self) -> bool:
        """Whether the strategy trains one of the base models."""
        return "base" in self.config_field_names

    @property
    def config_field_names(self) -> list[str]:
        """The names of the settings that the strategy receives."""
        return [config_field.name for config_field in fields(self.config_class)]

    def load_class(self, has_tracks: bool = False) -> type[ContinualStrategy]:
        """Import and return the strategy's class for whole frames, or for bags of tracks."""
        class_path = (has_tracks and self.track_class_path) or self.class_path
        return pkgutil.resolve_name(f"{__package__}.{class_path}")


STRATEGIES = {
    "ridge": StrategySpec("ridge:Ridge", StrategyConfig, track_class_path="track_ridge:TrackRidge"),
    "ft": StrategySpec("fine_tuning:FineTuning", FineTuningConfig),
    "ewc": StrategySpec(
        "ewc:ElasticWeightConsolidation",
        WeightRegularizationConfig,
        {"sultani": 100.0, "mist": 100.0, "rtfm": 100.0, "urdmu": 10_000.0},
    ),
    "si": StrategySpec(
        "synaptic_intelligence:SynapticIntelligence",
        SynapticIntelligenceConfig,
        {"sultani": 1.0, "mist": 1.0, "rtfm": 100.0, "urdmu": 1.0},
    ),
    "icarl": StrategySpec("icarl:Icarl", IcarlConfig),
    "cade": StrategySpec("cade:Cade", CadeConfig),
    "mtl": StrategySpec("joint_training:JointTraining", FineTuningConfig),
}
# What the method "auto" resolves to, without and with a base model.
DEFAULT_METHOD, DEFAULT_BASE_MODEL_METHOD = "ridge", "cade"
