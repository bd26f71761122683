"""Fine-tuning, the base class of all gradient-based strategies."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar, override

import numpy as np
import torch
from torch import Tensor

from cade.data.bag_shape import BagShape
from cade.data.bags import MAX_INSTANCES_PER_STEP, BagConfig, BagSampler
from cade.data.dataset import Dataset, DatasetVideo
from cade.devices import translate_out_of_memory_error
from cade.errors import RunError
from cade.models import MODEL_CLASSES
from cade.models.base import BagBatch, MILModel
from cade.rng import TorchRng
from cade.strategies.base import ContinualStrategy, TrainingStage
from cade.strategies.configs import FineTuningConfig

_MIN_STEPS_PER_EPOCH = 20


def count_training_steps(video_counts: Sequence[int], config: FineTuningConfig) -> int:
    """Return the optimizer steps for a domain with `video_counts` training videos per label."""
    return config.epochs * max(_MIN_STEPS_PER_EPOCH, math.ceil(max(video_counts) / config.batch))


class FineTuning(ContinualStrategy):
    """Training with the base model's loss on the current domain only.

    Attributes:
        network: The base model.
    """

    config: FineTuningConfig
    stored_names: ClassVar[dict[str, str]] = {"network": "network"}

    def __init__(self, config: FineTuningConfig, bag_shape: BagShape, rng: TorchRng) -> None:
        super().__init__(config, bag_shape, rng)
        self.network = MODEL_CLASSES[config.base](bag_shape.feature_dim, rng)
        self.test_segment_count = self.network.test_segment_count
        self.track_history_length = self.network.track_history_length

    @classmethod
    @override
    def compute_bag_shape(cls, config: FineTuningConfig, dataset: Dataset) -> BagShape:
        """Return the shape of a training bag, or raise `RunError` if a step would be too large."""
        crop_count = dataset.crop_count if MODEL_CLASSES[config.base].trains_on_all_crops else 1
        instance_count = config.segments * (config.run_length or 1)
        real_count = 2 * config.batch * crop_count * instance_count
        total_count = round(real_count * (1 + cls.get_replay_ratio(config)))
        if total_count > MAX_INSTANCES_PER_STEP:
            raise RunError(
                f"a training step would have {total_count:,} instances, "
                f"and the limit is {MAX_INSTANCES_PER_STEP:,}; lower --batch or --segments"
            )
        return BagShape(crop_count, instance_count, dataset.feature_dim, dataset.motion_dim)

    @classmethod
    def get_replay_ratio(cls, config: Any) -> float:
        """Return how many instances a step adds per sampled instance, under `config`."""
        return 0

    @override
    def train_domain(self, stage: TrainingStage) -> int:
        bag_sampler, batch_size = self.create_bag_sampler(stage.videos), self.config.batch
        step_count = count_training_steps(stage.domain_video_counts, self.config)
        seed_keys = self.config.seed, int(self.trained_domain_count) + 1
        bag_sampler.rng = np.random.default_rng(seed_keys)
        self.rng.seed(*seed_keys)
        with translate_out_of_memory_error(self.rng.device):
            self.train().begin_domain(bag_sampler)
            for _ in stage.iter_with_progress(range(step_count), step_count):
                normal_bags = bag_sampler.sample_bags(label=0, bag_count=batch_size)
                abnormal_bags = bag_sampler.sample_bags(label=1, bag_count=batch_size)
                self.train_step(BagBatch.from_bags(normal_bags, abnormal_bags))
            self.end_domain(bag_sampler)
        return step_count

    def create_bag_sampler(self, videos: Sequence[DatasetVideo]) -> BagSampler:
        """Load `videos` into a sampler of bags in the strategy's shape, dtype and device."""
        bag_config = BagConfig(
            self.bag_shape, self.config.run_length, self.config.scale, self.dtype, self.rng.device
        )
        return BagSampler(videos, bag_config)

    def begin_domain(self, bag_sampler: BagSampler) -> None:
        """Prepare to train on the domain in `bag_sampler`, with a new optimizer.

        Adagrad's accumulated gradients would otherwise freeze the model and mimic retention.
        """
        self.optimizer = self.network.create_optimizer(list(self.network.parameters()))

    def train_step(self, batch: BagBatch) -> None:
        """Take one optimizer step on `batch`."""
        self.optimizer.zero_grad()
        with self.autocast():
            loss = self.compute_loss(batch)
        torch.autograd.backward(loss)
        self.update_weights()

    def compute_loss(self, batch: BagBatch) -> Tensor:
        """Run the network on `batch` and return the scalar loss."""
        return self.network.compute_loss(self.network(batch.bags, batch.normal_count), batch)

    def update_weights(self) -> None:
        """Clip the gradients and apply the optimizer."""
        self.network.clip_gradient()
        self.optimizer.step()

    def end_domain(self, bag_sampler: BagSampler) -> None:
        """Update retained state from `bag_sampler`, before its domain becomes unavailable."""

    def get_scoring_networks(self) -> list[MILModel]:
        """Return the networks whose scores `score` averages."""
        return [self.network]

    @override
    @torch.no_grad()
    def score(self, bags: Tensor) -> Tensor:
        with self.autocast():
            logits = torch.stack([network(bags).logits for network in self.get_scoring_networks()])
        return logits.double().sigmoid().mean((0, 2))

    @property
    @override
    def dtype(self) -> torch.dtype:
        return torch.bfloat16 if self.config.precision == "bf16" else torch.float32

    def autocast(self) -> torch.autocast:
        """Return an autocast context that is enabled if the precision is bf16."""
        return torch.autocast(self.rng.device.type, torch.bfloat16, self.dtype != torch.float32)
