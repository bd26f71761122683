"""The creation of a strategy from settings, and the loop that trains it on each domain."""

import math
import time
from collections.abc import Iterator
from copy import replace
from functools import partial

import numpy as np
import torch

from cade.data.bag_shape import BagShape
from cade.data.bags import MAX_INSTANCES_PER_STEP
from cade.data.dataset import Dataset
from cade.data.domains import Domain
from cade.data.loader import MAX_CROP_COUNT, MAX_FEATURE_DIM
from cade.devices import select_precision, translate_out_of_memory_error
from cade.errors import RunError
from cade.rng import TorchRng
from cade.settings import Settings
from cade.strategies.base import ContinualStrategy, TrainingStage
from fastad.extension.utils import ProgressCallback


def resolve_settings(
    settings: Settings, dataset: Dataset, first_domain: Domain, device: torch.device
) -> Settings:
    """Return `settings` with every automatic value resolved.

    Args:
        settings: The requested settings.
        dataset: Limits the default segment count if its rows are segments, since more segments
            would only repeat rows.
        first_domain: Determines the default feature scale.
        device: Determines the default precision.
    """
    resolved = settings.resolve_defaults()
    if dataset.is_segmented and resolved.segments:
        segment_count = settings.segments or min(resolved.segments, dataset.train[0].row_count)
        resolved = replace(resolved, segments=segment_count, run_length=settings.run_length)
    if not resolved.scale:
        is_rescaled = resolved.preset == "cpu" and not dataset.motion_dim
        scale = _compute_feature_scale(first_domain) if is_rescaled else 1.0
        resolved = replace(resolved, scale=scale)
    return replace(resolved, precision=select_precision(resolved.precision, device))


def _compute_feature_scale(domain: Domain) -> float:
    """Return the power of two that brings the mean norm of the video embeddings closest to 1.

    With few training steps, large features saturate the sigmoid.
    """
    mean_norm = np.mean([np.linalg.norm(video.embedding) for video in domain.train])
    return 2.0 ** -round(math.log2(mean_norm)) if mean_norm > 1e-20 else 1.0


def compute_bag_shape(settings: Settings, dataset: Dataset) -> BagShape:
    """Return the shape of a training bag for resolved `settings` and `dataset`."""
    strategy_class = settings.strategy_spec.load_class(dataset.motion_dim > 0)
    return strategy_class.compute_bag_shape(settings.create_strategy_config(), dataset)


def create_strategy(settings: Settings, shape: BagShape, device: torch.device) -> ContinualStrategy:
    """Create a seeded, untrained strategy on `device` from resolved `settings` and bag `shape`.

    Raises:
        RunError: The strategy would exceed a limit. An untrusted run can declare any `shape`.
    """
    if not (
        0 < shape.crop_count <= MAX_CROP_COUNT
        and 0 <= shape.instance_count <= MAX_INSTANCES_PER_STEP
        and 0 <= shape.motion_dim < shape.feature_dim <= MAX_FEATURE_DIM
    ):
        raise RunError(f"{shape} exceeds the supported limits")
    strategy_class, rng = settings.strategy_spec.load_class(shape.motion_dim > 0), TorchRng(device)
    rng.seed(settings.seed)
    with device, translate_out_of_memory_error(device):
        return strategy_class(settings.create_strategy_config(), shape, rng)


def train_domains(
    strategy: ContinualStrategy,
    domains: list[Domain],
    progress: ProgressCallback,
    completed_count: int = 0,
) -> Iterator[tuple[int, float]]:
    """Train `strategy` on `domains` in order.

    Args:
        strategy: Strategy to train in place.
        domains: All domains of the run.
        progress: Called with a stage name and the fraction of that stage completed.
        completed_count: Number of leading domains to skip, since they are already trained.

    Yields:
        For each domain, the number of optimizer steps and the training time in seconds.

    Raises:
        RunError: Training diverged or ran out of memory.
    """
    all_videos = [video for domain in domains for video in domain.train]
    for domain_number, domain in enumerate(domains[completed_count:], completed_count + 1):
        start_time, labels = time.perf_counter(), [video.label for video in domain.train]
        stage = TrainingStage(
            videos=all_videos if strategy.is_joint_training else domain.train,
            domain_video_counts=[labels.count(0), labels.count(1)],
            on_progress=partial(progress, f"domain {domain_number} of {len(domains)}"),
        )
        step_count = strategy.train_domain(stage)
        strategy.trained_domain_count += 1
        if not all(weight.sum().isfinite() for weight in strategy.parameters()):
            raise RunError(f"training diverged on domain {domain.name}; lower the loss weights")
        yield step_count, time.perf_counter() - start_time
