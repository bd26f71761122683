"""The base class, batch types and shared losses of multiple-instance learning (MIL) models."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar, NamedTuple, Self, override

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cade.models.layers import LogitHead
from cade.rng import TorchRng


class BagBatch(NamedTuple):
    """A training batch, with the normal bags before the abnormal ones.

    Attributes:
        bags: Tensor of shape (bags, crops, instances, feature_dim).
        normal_count: Number of normal bags.
        real_mask: Float tensor of shape (bags, instances): 1 for real instances, 0 for generated.
    """

    bags: Tensor
    normal_count: int
    real_mask: Tensor

    @classmethod
    def from_bags(cls, normal_bags: Tensor, abnormal_bags: Tensor) -> Self:
        """Concatenate `normal_bags` and `abnormal_bags`, marking every instance as real."""
        bags = torch.cat([normal_bags, abnormal_bags])
        return cls(bags, len(normal_bags), torch.ones(len(bags), bags.shape[2], device=bags.device))

    @property
    def bags_by_label(self) -> tuple[Tensor, ...]:
        """The normal bags and the abnormal bags, as views of `bags`."""
        return self.bags.tensor_split([self.normal_count])

    @property
    def labels(self) -> Tensor:
        """A float32 tensor of shape (bags,): 0 for normal, 1 for abnormal."""
        return (torch.arange(len(self.bags), device=self.bags.device) >= self.normal_count).float()


class MILOutput(NamedTuple):
    """The output of a model's forward pass.

    Attributes:
        hidden: Input of the last layer, of shape (bags, crops, instances, hidden_dim).
        logits: float32 tensor of shape (bags, crops, instances).
        intermediates: Model-specific tensors for `compute_ranking_loss`.
    """

    hidden: Tensor
    logits: Tensor
    intermediates: tuple[Tensor, ...] = ()

    @property
    def scores(self) -> Tensor:
        """Anomaly probabilities of shape (bags, instances), averaged over crops."""
        return self.logits.sigmoid().mean(1)


class MILModel(nn.Module, ABC):
    """A network that learns instance scores from bag labels.

    Args:
        feature_dim: Length of an input feature vector.
        rng: Generator for weight initialization, dropout and sampling.

    Attributes:
        head: The last layer.
        trains_on_all_crops: Whether a training bag has all crops rather than one random crop.
        test_segment_count: Segments to pool a test video into, or None to score every snippet.
        track_history_length: Samples of a track that it receives in order to score the last one.
    """

    head: LogitHead
    trains_on_all_crops: ClassVar[bool] = False
    test_segment_count: ClassVar[int | None] = None
    track_history_length: ClassVar[int] = 1
    stored_names: ClassVar[dict[str, str]] = {"head": "head"}

    def __init__(self, feature_dim: int, rng: TorchRng) -> None:
        super().__init__()
        self.rng = rng

    @override
    @abstractmethod
    def forward(self, bags: Tensor, normal_count: int = 0) -> MILOutput:
        """Score `bags` of shape (bags, crops, instances, feature_dim).

        In training, the first `normal_count` bags are known to be normal.
        """

    @abstractmethod
    def compute_ranking_loss(self, output: MILOutput, batch: BagBatch) -> Tensor:
        """Return the published scalar loss of `output` on a `batch` that has both labels."""

    @abstractmethod
    def create_optimizer(self, parameters: list[nn.Parameter]) -> torch.optim.Optimizer:
        """Create the published optimizer for `parameters`."""

    def get_top_k(self, instance_count: int) -> int:
        """Return how many of a bag's `instance_count` scores are averaged into its bag score."""
        return 1

    def clip_gradient(self) -> None:
        """Clip gradients before an optimizer step. The default does nothing."""

    def compute_loss(self, output: MILOutput, batch: BagBatch) -> Tensor:
        """Return the scalar loss of `output` on `batch`.

        A batch with only one label uses the L1 distance between each bag's maximum score and its
        label, instead of the ranking loss.
        """
        if 0 < batch.normal_count < len(batch.bags):
            return self.compute_ranking_loss(output, batch)
        return (output.scores.amax(1) - batch.labels).abs().mean()

    def compute_bag_scores(self, output: MILOutput) -> Tensor:
        """Return the mean of each bag's top-k scores in `output`, with shape (bags,)."""
        return compute_top_k_mean(output.scores, self.get_top_k(output.logits.shape[-1]))

    def initialize_weights(self, init_fn: Callable[..., Tensor]) -> None:
        """Apply `init_fn` to the weight of every linear layer, and zero its bias."""
        for layer in self.modules():
            if isinstance(layer, nn.Linear):
                init_fn(layer.weight, generator=self.rng.generator)
                if layer.bias is not None:
                    nn.init.zeros_(layer.bias)


def compute_top_k_mean(values: Tensor, k: int) -> Tensor:
    """Return the mean of the `k` largest `values` along the last axis."""
    return values.topk(k, sorted=False).values.mean(-1)


def compute_hinge_loss(bag_scores: Tensor, normal_count: int) -> Tensor:
    """Return the ranking loss of CADE's equation 2, averaged over all normal-abnormal pairs.

    `bag_scores` has shape (bags,), and its first `normal_count` elements are normal.
    """
    return F.relu(1 - bag_scores[normal_count:, None] + bag_scores[:normal_count]).mean()


def compute_smoothness_loss(scores: Tensor, real_mask: Tensor) -> Tensor:
    """Return each bag's sum of squared differences of adjacent `scores`, with shape (bags,).

    Both arguments have shape (bags, instances). Instances where `real_mask` is 0 are excluded,
    since generated instances have no temporal order.
    """
    return (scores.diff().square() * real_mask[:, 1:] * real_mask[:, :-1]).sum(1)


def compute_binary_cross_entropy(probabilities: Tensor, targets: Tensor | float) -> Tensor:
    """Return the mean binary cross-entropy of `probabilities` against broadcastable `targets`.

    Averaged sigmoids have no logits, and CUDA autocast rejects `F.binary_cross_entropy`.
    """
    probabilities = probabilities.float().clamp(1e-30, 1 - 1e-7)
    return -(targets * probabilities.log() + (1 - targets) * (-probabilities).log1p()).mean()


def compute_kl_divergence(mean: Tensor, log_variance: Tensor) -> Tensor:
    """Return the KL divergence of diagonal Gaussians from the standard normal distribution.

    `mean` and `log_variance` have shape (..., latent_dim), and the result has shape (...).
    """
    return (mean.square() + log_variance.exp() - log_variance - 1).sum(-1) / 2


def average_selected_instances(instances: Tensor, indices: Tensor) -> Tensor:
    """Average the selected instances of each bag and crop.

    Args:
        instances: Tensor of shape (bags, crops, instances, channels).
        indices: Integer tensor of shape (bags, k).

    Returns:
        A float32 tensor of shape (bags, crops, channels).
    """
    return instances.take_along_dim(indices[:, None, :, None], 2).float().mean(2)
