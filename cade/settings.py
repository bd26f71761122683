"""The settings that determine a run's result. Command-line options are generated from them."""

from collections.abc import Mapping
from functools import cache
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple, Self, get_args

import msgspec
import numpy as np
from msgspec import Meta, Struct, field

from cade.strategies.configs import StrategyConfig
from cade.strategies.registry import (
    DEFAULT_BASE_MODEL_METHOD,
    DEFAULT_METHOD,
    STRATEGIES,
    StrategySpec,
)

BaseName = Literal["sultani", "mist", "rtfm", "urdmu"]
Precision = Literal["auto", "bf16", "fp32"]
if TYPE_CHECKING:
    MethodName = str
else:
    MethodName = Literal["auto", *STRATEGIES]

BASE_NAMES: tuple[BaseName, ...] = get_args(BaseName)
_DEFAULT_BASE: BaseName = "mist"
# The settings that apply to every run, whatever its strategy's config contains.
_RUN_SETTING_NAMES = ("base", "method", "seed", "order", "clusters", "holdout")
PRECISIONS: tuple[Precision, ...] = get_args(Precision)

PRESETS: dict[str, dict[str, dict[str, int]]] = {
    "cpu": {
        "sultani": {"batch": 8, "segments": 32, "epochs": 5},
        "mist": {"batch": 8, "segments": 32, "epochs": 5},
        "rtfm": {"batch": 4, "segments": 32, "epochs": 5},
        "urdmu": {"batch": 4, "segments": 32, "epochs": 5},
    },
    "paper": {
        "sultani": {"batch": 30, "segments": 32, "epochs": 10},
        "mist": {"batch": 40, "segments": 32, "epochs": 10, "run_length": 7},
        "rtfm": {"batch": 32, "segments": 32, "epochs": 10},
        "urdmu": {"batch": 64, "segments": 200, "epochs": 10},
    },
}


class Settings(Struct, frozen=True):
    """The immutable hyperparameters of a run.

    Equation numbers refer to the CADE paper; see docs/cade/paper.md.

    Attributes:
        base: Base model: "sultani", "mist", "rtfm", "urdmu" or "none". With "none", every method
            except ridge uses "mist".
        method: Continual learning method: "ridge", "ft", "ewc", "si", "icarl", "cade" or "mtl".
            "auto" is "ridge" without a base model and "cade" with one.
        seed: Seed for weight initialization, sampling, the holdout split and the domain order.
        order: Domain order: "seeded", "name", or a list such as "03,01+02", where "+" merges
            domains.
        clusters: Number of k-means domains. 0 uses the scenes, or 10 clusters if there are none.
        holdout: Fraction of the training videos that replaces the test set. None is 0.2 if there
            are no test videos, otherwise 0.
        preset: Default sizes: "cpu", or "paper" for the authors' values.
        epochs: Epochs per domain. 0 uses the preset.
        batch: Bags per label in a step. 0 uses the preset.
        segments: Segments per training video. 0 uses the preset.
        run_length: Consecutive snippets sampled per segment, instead of its mean. 0 uses the
            preset.
        scale: Factor applied to the features. 0 uses the preset: for "cpu", the power of two that
            brings their norm closest to 1; for "paper", 1.
        precision: "bf16", "fp32", or "auto" for bf16 where the hardware supports it.
        replay: CADE: generated instances per real instance.
        components: CADE: Gaussian mixture components for sampling latents. 0 samples the prior.
        pairs: CADE: real normal-abnormal pairs per generator step.
        shared_code: CADE: whether the generators share part of the latent, rather than being two
            independent VAEs.
        multi_discriminator: CADE: whether to train three discriminators rather than one.
        ensemble: CADE: whether to score with all discriminators rather than the first.
        kl_weight: CADE: weight of the KL term in the ELBO.
        gan_weight: CADE: lambda 1, the weight of the generators' adversarial loss. 0 disables the
            GAN.
        distance_weight: CADE: lambda 2, the weight of the distance loss.
        critic_weight: CADE: lambda 3, the weight of the discriminators' adversarial loss.
        diversity_weight: CADE: lambda 4, the weight of the diversity loss.
        printed_diversity: CADE: whether to use equation 5 as printed rather than squared cosine
            similarity.
        all_to_all: CADE: whether every discriminator classifies the fakes of both generators.
        replay_bags: CADE: whether replayed instances form separate bags rather than extending real
            ones.
        top_filter: CADE: whether the generator trains only on the top-scoring abnormal instances.
        balance: CADE: whether the generators weight current and replayed instances by video count.
        strength: EWC and SI: weight of the penalty. 0 uses the value tuned for the base model.
        damping: SI: the damping term xi.
        exemplars: iCaRL: number of real bags to store.

    Raises:
        ValueError: A value has the wrong type or range, or ridge is combined with a base model.
    """

    # `name` is the key in stored runs. Runs that predate a field get its default, so a new field's
    # default must reproduce the earlier behavior.
    base: Annotated[
        Literal["none", BaseName],
        Meta(description="Base model. With none, the methods that need one use mist."),
    ] = field(default="none", name="base")
    method: Annotated[
        MethodName,
        Meta(description="Continual learning method. Auto is ridge, or cade with a --base."),
    ] = field(default="auto", name="method")
    seed: Annotated[
        int,
        Meta(
            ge=0,
            le=2**32 - 1,
            description="Seed for weights, sampling, the holdout split and the domain order.",
        ),
    ] = field(default=0, name="seed")
    order: Annotated[
        str, Meta(description="Domain order: seeded, name, or a list such as 03,01+02.")
    ] = field(default="seeded", name="order")
    clusters: Annotated[
        int,
        Meta(
            ge=0,
            le=1000,
            description="Number of k-means domains; 0 uses the scenes, or 10 without scenes.",
        ),
    ] = field(default=0, name="clusters")
    holdout: Annotated[
        Annotated[float, Meta(ge=0, le=0.9)] | None,
        Meta(
            description="Fraction of the training videos to test on.  "
            "[default: 0.2 without test videos, otherwise 0]"
        ),
    ] = field(default=None, name="holdout")

    preset: Annotated[
        Literal["cpu", "paper"],
        Meta(description="Default sizes: for a CPU, or the authors' values."),
    ] = field(default="cpu", name="preset")
    epochs: Annotated[
        int, Meta(ge=0, le=100_000, description="Epochs per domain; 0 uses the preset.")
    ] = field(default=0, name="epochs")
    batch: Annotated[
        int, Meta(ge=0, le=1024, description="Bags per label in a step; 0 uses the preset.")
    ] = field(default=0, name="batch")
    segments: Annotated[
        int, Meta(ge=0, le=4096, description="Segments per training video; 0 uses the preset.")
    ] = field(default=0, name="segments")
    run_length: Annotated[
        int,
        Meta(
            ge=0,
            le=64,
            description="Consecutive snippets per segment, not its mean; 0 uses the preset.",
        ),
    ] = field(default=0, name="run_length")
    scale: Annotated[
        float, Meta(ge=0, le=1e30, description="Factor applied to the features; 0 uses the preset.")
    ] = field(default=0.0, name="scale")
    precision: Annotated[
        Precision, Meta(description="Auto is bf16 where the hardware supports it.")
    ] = field(default="auto", name="precision")

    replay: Annotated[
        float, Meta(ge=0, le=16, description="Generated instances per real instance.")
    ] = field(default=1.0, name="replay")
    components: Annotated[
        int, Meta(ge=0, le=1024, description="Mixture components for latents; 0 samples the prior.")
    ] = field(default=64, name="components")
    pairs: Annotated[
        int,
        Meta(ge=1, le=65536, description="Real normal-abnormal pairs per generator step."),
    ] = field(default=64, name="pairs")
    shared_code: Annotated[
        bool, Meta(description="Share part of the latent between the two VAEs.")
    ] = field(default=True, name="shared_code")
    multi_discriminator: Annotated[
        bool, Meta(description="Train three discriminators instead of one.")
    ] = field(default=True, name="multi_discriminator")
    ensemble: Annotated[
        bool, Meta(description="Score with all discriminators instead of the first.")
    ] = field(default=True, name="ensemble")
    kl_weight: Annotated[
        float, Meta(ge=0, le=1e4, description="Weight of the KL term in the ELBO.")
    ] = field(default=0.05, name="kl_weight")
    gan_weight: Annotated[
        float,
        Meta(
            ge=0,
            le=1e4,
            description="Weight of the generators' GAN loss (lambda 1); 0 disables the GAN.",
        ),
    ] = field(default=0.1, name="gan_weight")
    distance_weight: Annotated[
        float, Meta(ge=0, le=1e4, description="Weight of the distance loss (lambda 2).")
    ] = field(default=1.0, name="distance_weight")
    critic_weight: Annotated[
        float, Meta(ge=0, le=1e4, description="Weight of the discriminators' GAN loss (lambda 3).")
    ] = field(default=0.1, name="critic_weight")
    diversity_weight: Annotated[
        float, Meta(ge=0, le=1e4, description="Weight of the diversity loss (lambda 4).")
    ] = field(default=0.1, name="diversity_weight")
    printed_diversity: Annotated[
        bool, Meta(description="Use equation 5 as printed instead of squared cosine similarity.")
    ] = field(default=False, name="printed_diversity")
    all_to_all: Annotated[
        bool, Meta(description="Let every discriminator classify the fakes of both generators.")
    ] = field(default=False, name="all_to_all")
    replay_bags: Annotated[
        bool, Meta(description="Replay in separate bags instead of extending the real ones.")
    ] = field(default=True, name="replay_bags")
    top_filter: Annotated[
        bool, Meta(description="Train the generator only on top-scoring abnormal instances.")
    ] = field(default=False, name="top_filter")
    balance: Annotated[
        bool, Meta(description="Weight current and replayed instances by video count.")
    ] = field(default=True, name="balance")

    strength: Annotated[
        float,
        Meta(
            ge=0, le=1e12, description="Weight of the penalty; 0 uses the base model's tuned value."
        ),
    ] = field(default=0.0, name="strength")
    damping: Annotated[
        float, Meta(ge=1e-12, le=1e4, description="Damping term xi of the importance.")
    ] = field(default=0.1, name="damping")
    exemplars: Annotated[
        int, Meta(ge=1, le=10_000, description="Number of real bags to store.")
    ] = field(default=200, name="exemplars")

    def __post_init__(self) -> None:
        for spec in get_setting_specs():
            value = spec.validate(getattr(self, spec.attribute))
            msgspec.structs.force_setattr(self, spec.attribute, value)
        if self.base != "none" and not self.strategy_spec.uses_base_model:
            raise ValueError(f"base must be none for the method {self.method}, got {self.base!r}")

    @classmethod
    def from_stored(cls, values: Mapping[str, Any]) -> Self:
        """Build settings from `values` keyed by stored name. Unknown names are ignored."""
        specs = [spec for spec in get_setting_specs() if spec.stored_name in values]
        return cls(**{spec.attribute: values[spec.stored_name] for spec in specs})

    def to_stored(self) -> dict[str, Any]:
        """Return the values by stored name."""
        return {spec.stored_name: getattr(self, spec.attribute) for spec in get_setting_specs()}

    @property
    def title(self) -> str:
        """The display name of the resolved method, such as "ridge" or "mist with cade"."""
        resolved = self.resolve_defaults()
        return (
            resolved.method
            if resolved.base == "none"
            else f"{resolved.base} with {resolved.method}"
        )

    @property
    def strategy_spec(self) -> StrategySpec:
        """The registry entry of the resolved method."""
        return STRATEGIES[self._resolve_method()]

    def resolve_defaults(self) -> Settings:
        """Return a copy with a concrete method and base, and preset values in place of zeros."""
        method, spec, values = self._resolve_method(), self.strategy_spec, self.to_stored()
        if not spec.uses_base_model:
            used_values = {name: values[name] for name in list_setting_names(method)}
            return self.from_stored({"precision": "fp32"} | used_values | {"method": method})
        base = _DEFAULT_BASE if self.base == "none" else self.base
        defaults = {"strength": spec.default_strengths.get(base, 0.0), **PRESETS[self.preset][base]}
        resolved_values = {name: values[name] or default for name, default in defaults.items()}
        return self.from_stored(values | resolved_values | {"base": base, "method": method})

    def create_strategy_config(self) -> StrategyConfig:
        """Return the strategy's own config. The settings must be resolved."""
        spec = self.strategy_spec
        return spec.config_class(**{name: getattr(self, name) for name in spec.config_field_names})

    def _resolve_method(self) -> str:
        if self.method != "auto":
            return self.method
        return DEFAULT_METHOD if self.base == "none" else DEFAULT_BASE_MODEL_METHOD


def list_setting_names(method: str) -> list[str]:
    """Return the stored names of the settings that affect `method`, a key of `STRATEGIES`."""
    strategy_spec = STRATEGIES[method]
    attributes = {*_RUN_SETTING_NAMES, *strategy_spec.config_field_names}
    if strategy_spec.uses_base_model:
        attributes.add("preset")
    return [spec.stored_name for spec in get_setting_specs() if spec.attribute in attributes]


class SettingSpec(NamedTuple):
    """The declaration of one field of `Settings`.

    Attributes:
        attribute: Python attribute name.
        stored_name: Key in stored runs, from which the option name is derived.
        default: Default value.
        annotation: Type annotation, including its constraints.
        description: Help text of the option.
        choices: Allowed strings, or empty if unrestricted.
        bounds: Inclusive (minimum, maximum), or None.
    """

    attribute: str
    stored_name: str
    default: Any
    annotation: Any
    description: str
    choices: tuple[str, ...]
    bounds: tuple[float, float] | None

    @property
    def value_type(self) -> type:
        """The built-in type of the setting's values other than None."""
        return float if self.default is None else type(self.default)

    def validate(self, value: Any) -> Any:
        """Return `value` as a built-in type, or raise a ValueError that names the setting."""
        if isinstance(value, np.float64 | np.str_):  # msgspec rejects these subclasses
            value = value.item()
        try:
            converted = msgspec.convert(value, self.annotation)
        except ValueError as error:
            expected = self.value_type.__name__
            if self.choices:
                expected = f"one of {', '.join(self.choices)}"
            elif self.bounds and type(value) in (int, self.value_type):
                expected = "from {} to {}".format(*self.bounds)
            elif self.bounds:
                expected += " from {} to {}".format(*self.bounds)
            raise ValueError(f"{self.stored_name} must be {expected}, got {value!r}") from error
        return value if type(value) is int else converted  # an int is stored as an int


@cache
def get_setting_specs() -> list[SettingSpec]:
    """Return the declaration of each field of `Settings`."""
    specs = []
    for info in msgspec.structs.fields(Settings):
        schema = msgspec.json.schema(info.type)
        constraints = schema.get("anyOf", [schema])[0]  # of the type that is not None
        is_bounded = "minimum" in constraints
        specs.append(
            SettingSpec(
                attribute=info.name,
                stored_name=info.encode_name,
                default=info.default,
                annotation=info.type,
                description=schema["description"],
                # The JSON schema would list the choices in alphabetical order.
                choices=get_args(get_args(info.type)[0]) if "enum" in constraints else (),
                bounds=(constraints["minimum"], constraints["maximum"]) if is_bounded else None,
            )
        )
    return specs
