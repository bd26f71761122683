"""The shape of a training bag. This module does not import PyTorch."""

from typing import NamedTuple


class BagShape(NamedTuple):
    """The shape of one bag.

    Attributes:
        crop_count: Spatial crops per instance.
        instance_count: Instances (segments or snippets) per bag; 0 if whole videos are used.
        feature_dim: Length of a feature vector.
        motion_dim: How many of the last features are a track's motion, or 0 for whole frames.
    """

    crop_count: int
    instance_count: int
    feature_dim: int
    motion_dim: int = 0

    @property
    def tensor_shape(self) -> tuple[int, int, int]:
        """The shape (crops, instances, feature_dim) of a bag's tensor."""
        return self.crop_count, self.instance_count, self.feature_dim
