"""The typed config of each strategy.

A field takes the resolved value of the field of `cade.Settings` with the same name, which documents
and validates it. The configs are apart from the strategies so that `--help` needs no PyTorch.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class StrategyConfig:
    """The settings that every strategy has, and all that ridge has."""

    scale: float


@dataclass(frozen=True)
class FineTuningConfig(StrategyConfig):
    """The settings of training a base model by gradient descent."""

    base: str
    seed: int
    epochs: int
    batch: int
    segments: int
    run_length: int
    precision: str


@dataclass(frozen=True)
class WeightRegularizationConfig(FineTuningConfig):
    """The settings of a quadratic weight penalty, as in EWC."""

    strength: float


@dataclass(frozen=True)
class SynapticIntelligenceConfig(WeightRegularizationConfig):
    """The settings of synaptic intelligence."""

    damping: float


@dataclass(frozen=True)
class IcarlConfig(FineTuningConfig):
    """The settings of iCaRL."""

    exemplars: int


@dataclass(frozen=True)
class CadeConfig(FineTuningConfig):
    """The settings of CADE."""

    replay: float
    components: int
    pairs: int
    shared_code: bool
    multi_discriminator: bool
    ensemble: bool
    kl_weight: float
    gan_weight: float
    distance_weight: float
    critic_weight: float
    diversity_weight: float
    printed_diversity: bool
    all_to_all: bool
    replay_bags: bool
    top_filter: bool
    balance: bool
