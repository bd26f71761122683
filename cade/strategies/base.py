"""The interface between continual learning strategies and the code that trains and scores."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from cade.data.bag_shape import BagShape
from cade.data.dataset import Dataset, DatasetVideo
from cade.rng import TorchRng
from cade.strategies.configs import StrategyConfig
from fastad.extension.utils import raise_if_cancelled


@dataclass(frozen=True)
class TrainingStage:
    """The input of training on one domain.

    Attributes:
        videos: The training videos that the strategy may read: those of the domain, or of all
            domains in joint training.
        domain_video_counts: Training videos of the domain itself, indexed by label.
        on_progress: Called with the fraction completed.
    """

    videos: Sequence[DatasetVideo]
    domain_video_counts: Sequence[int]
    on_progress: Callable[[float], None]

    def iter_with_progress[Item](self, items: Iterable[Item], item_count: int) -> Iterator[Item]:
        """Yield the `item_count` `items`, reporting progress and checking for cancellation."""
        for index, item in enumerate(items):
            raise_if_cancelled()
            self.on_progress(index / item_count)
            yield item


class ContinualStrategy(nn.Module, ABC):
    """A model together with its method of training on successive domains.

    Only the `state_dict`, which is the checkpoint, may carry information between domains.

    Args:
        config: An instance of the config class that the strategy is registered with.
        bag_shape: Shape of a training bag, from `compute_bag_shape`.
        rng: The run's generator, which also determines the device.

    Attributes:
        is_joint_training: Whether every stage trains on all domains, so that none can be added.
        context_radius: Instances on each side that a score depends on, or 0 if not bounded.
        test_segment_count: Segments to pool a test video into, or None to score every snippet.
        track_history_length: How many of a track's latest samples the score of the last depends on.
        trained_domain_count: Scalar buffer with the number of completed domains.
        stored_names: The checkpoint key of each stateful attribute that a class adds. The values
            must never change; see `cade.training.checkpoint_keys`.
    """

    is_joint_training: ClassVar[bool] = False
    context_radius: ClassVar[int] = 0
    test_segment_count: int | None = None
    track_history_length = 1
    trained_domain_count: Tensor
    stored_names: ClassVar[dict[str, str]] = {"trained_domain_count": "learned"}

    def __init__(self, config: StrategyConfig, bag_shape: BagShape, rng: TorchRng) -> None:
        super().__init__()
        self.config, self.bag_shape, self.rng = config, bag_shape, rng
        self.trained_domain_count = nn.Buffer(torch.tensor(0))

    @classmethod
    def compute_bag_shape(cls, config: Any, dataset: Dataset) -> BagShape:
        """Return the shape of a training bag for the strategy's `config` and `dataset`.

        The default is for strategies that train on whole videos.
        """
        return BagShape(1, 0, dataset.feature_dim, dataset.motion_dim)

    @abstractmethod
    def train_domain(self, stage: TrainingStage) -> int:
        """Train on the next domain, and return the number of optimizer steps taken.

        The result may depend only on `stage`, the config and the `state_dict`, so that a resumed
        run equals an uninterrupted one.
        """

    @abstractmethod
    def score(self, bags: Tensor) -> Tensor:
        """Score `bags` of shape (bags, crops, instances, feature_dim).

        Returns:
            Scores in [0, 1] of shape (bags, instances). They are float64, which preserves the
            ranking of values near 0 or 1.
        """

    @property
    def dtype(self) -> torch.dtype:
        """The dtype of input bags."""
        return torch.float32
