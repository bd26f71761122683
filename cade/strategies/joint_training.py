"""Joint (multi-task) training, the usual upper bound for continual learning."""

from collections.abc import Sequence
from typing import override

from cade.data.bags import BagSampler
from cade.data.dataset import DatasetVideo
from cade.strategies.fine_tuning import FineTuning


class JointTraining(FineTuning):
    """Fine-tuning in which every stage samples from all domains."""

    is_joint_training = True
    _bag_sampler: BagSampler | None = None

    @override
    def create_bag_sampler(self, videos: Sequence[DatasetVideo]) -> BagSampler:
        """Load `videos` only once, since they are the same in every stage."""
        if self._bag_sampler is None:
            self._bag_sampler = super().create_bag_sampler(videos)
        return self._bag_sampler
