"""The experiment grid behind the paper's tables, and the execution of one trial."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from cade.data.dataset import Dataset
from cade.settings import BASE_NAMES, Settings
from cade.strategies.registry import STRATEGIES

_ONE_DISCRIMINATOR = {"multi_discriminator": False, "distance_weight": 0.0}
# Setting overrides by variant name, which is also part of the run directory's name.
VARIANTS: dict[str, dict[str, Any]] = {
    **{method: {"method": method} for method in STRATEGIES},
    "ft-ensemble": {"replay": 0.0, "gan_weight": 0.0, "diversity_weight": 0.0},
    "appended": {"replay_bags": False},
    "literal": {"replay_bags": False, "components": 0, "kl_weight": 1.0, "balance": False},
    "vaes": {**_ONE_DISCRIMINATOR, "shared_code": False, "gan_weight": 0.0},
    "dg": _ONE_DISCRIMINATOR,
    "dg-md": {"distance_weight": 0.0},
    **{f"replay-{thirds}": {"replay": thirds / 3} for thirds in (1, 2, 4, 5, 6)},
}
# Variant headings by table number. Tables 3 to 5 use only MIST.
TABLE_VARIANTS = {
    1: {"ft": "FT", "cade": "CADE", "mtl": "MTL"},
    2: {"ft": "FT", "ewc": "EWC", "si": "SI", "icarl": "iCaRL", "cade": "CADE", "mtl": "MTL"},
    3: {
        "ft-ensemble": "Three FT models, no replay",
        "vaes": "Two plain VAEs",
        "dg": "DG",
        "dg-md": "DG + MD",
        "cade": "DG + MD + distance loss",
        "appended": "CADE, replay in the real bags",
        "literal": "CADE, literal reading",
    },
    4: {"cade" if thirds == 3 else f"replay-{thirds}": f"{thirds}/3" for thirds in range(1, 7)},
    5: {"cade": "CADE"},
}
_SLOW_BASE_NAMES = ("rtfm", "urdmu")


class ExperimentKey(NamedTuple):
    """One experiment, whose trials differ only in their seed.

    Attributes:
        dataset_name: Name of the dataset's directory.
        base: Name of the base model.
        variant: A key of `VARIANTS`.
    """

    dataset_name: str
    base: str
    variant: str


@dataclass(frozen=True)
class Trial:
    """The arguments of one training run.

    Attributes:
        experiment_key: The experiment that the run belongs to.
        dataset: Training and test data.
        settings: Settings, including the seed.
        output_directory: The run directory.
        device: Device name.
    """

    experiment_key: ExperimentKey
    dataset: Dataset
    settings: Settings
    output_directory: Path
    device: str


def get_table_numbers(dataset: Dataset) -> tuple[int, ...]:
    """Return the tables for `dataset`: ablations if it has scenes, otherwise baselines."""
    return (1, 3, 4, 5) if dataset.has_scenes else (2, 5)


def build_trials(
    datasets: dict[str, Dataset],
    table_numbers: Collection[int],
    base_names: Collection[str],
    seed_count: int | None,
    common_settings: Settings,
    output_directory: Path,
    device: str,
) -> list[Trial]:
    """Return the trials for the requested tables, slowest first to balance the workers' load.

    Args:
        datasets: Datasets by name.
        table_numbers: Tables to reproduce.
        base_names: Base models to include.
        seed_count: Seeds per experiment. None means 3, or 1 for slow models on the cpu preset.
        common_settings: Settings that each variant overrides.
        output_directory: Root of the run directories.
        device: Device name.
    """
    experiment_keys = {
        ExperimentKey(name, base, variant): None
        for name, dataset in datasets.items()
        for table in get_table_numbers(dataset)
        for base in (BASE_NAMES if table <= 2 else ["mist"])
        for variant in TABLE_VARIANTS[table]
        if table in table_numbers and base in base_names
    }
    trials = [
        Trial(
            key,
            datasets[key.dataset_name],
            Settings.from_stored(
                common_settings.to_stored()
                | {"base": key.base, "seed": seed}
                | VARIANTS[key.variant]
            ),
            output_directory / key.dataset_name / f"{key.base}-{key.variant}-{seed}",
            device,
        )
        for key in experiment_keys
        for seed in range(
            seed_count
            or (1 if common_settings.preset == "cpu" and key.base in _SLOW_BASE_NAMES else 3)
        )
    ]
    return sorted(
        trials,
        key=lambda trial: (
            (trial.experiment_key.base not in _SLOW_BASE_NAMES) + (trial.settings.method != "cade")
        ),
    )


def run_trial(trial: Trial) -> dict[str, Any]:
    """Run or resume `trial`, and return its metrics with the training time under "seconds".

    It uses one thread, so that the result is independent of the number of concurrent trials.
    """
    import torch

    from cade.training.run import run
    from cade.training.run_directory import RunDirectory

    torch.set_num_threads(1)
    metrics = run(
        trial.dataset,
        trial.output_directory,
        trial.settings,
        device=trial.device,
        keep_checkpoints=False,
        on_note=lambda note: None,  # every trial would repeat the same warnings
    )
    return metrics | {
        "seconds": sum(RunDirectory(trial.output_directory).read_training_seconds().values())
    }
