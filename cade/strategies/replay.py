"""Mixing of generated instances from earlier domains into a training batch."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from cade.models.base import BagBatch
from cade.strategies.configs import CadeConfig

type ReplaySampler = Callable[[int, int], Tensor]
"""Maps (bag_count, instance_count) to features of shape (2, bags, instances, feature_dim)."""


def add_replay_samples(
    batch: BagBatch, sample_replay: ReplaySampler, is_label_seen: Sequence[bool], config: CadeConfig
) -> BagBatch:
    """Return `batch` extended with generated instances.

    A label absent from `batch` gets purely generated bags. A label absent from earlier domains
    repeats its real instances instead.

    Args:
        batch: Real bags of the current domain.
        sample_replay: Generates instances of both labels.
        is_label_seen: For each label, whether an earlier domain had it.
        config: `replay` is the ratio of generated to real instances. With `replay_bags` they form
            separate bags; otherwise they are appended to each real bag.
    """
    if not (any(is_label_seen) and config.replay):
        return batch
    crop_count, instance_count = batch.bags.shape[1:3]
    output_shape = [config.batch, crop_count, instance_count]
    axis = 0 if config.replay_bags else 2
    replay_shape = output_shape.copy()
    replay_shape[axis] = max(1, round(config.replay * output_shape[axis]))
    output_shape[axis] += replay_shape[axis]
    bags_by_label = batch.bags_by_label
    sample_shape = replay_shape if all(map(len, bags_by_label)) else output_shape
    samples = sample_replay(sample_shape[0], sample_shape[2])[:, :, None].expand(
        -1, -1, crop_count, -1, -1
    )

    mixed_bags, masks = [], []
    for label, bags in enumerate(bags_by_label):
        if len(bags) and is_label_seen[label]:
            mixed_bags.append(
                torch.cat([bags, samples[label].narrow(axis, 0, replay_shape[axis])], axis)
            )
        elif len(bags):
            repeated_indices = (
                torch.arange(output_shape[axis], device=bags.device) % bags.shape[axis]
            )
            mixed_bags.append(bags.index_select(axis, repeated_indices))
        elif is_label_seen[label]:
            mixed_bags.append(samples[label])
        else:
            continue
        real_mask = batch.real_mask[: len(bags)]
        masks.append(
            F.pad(real_mask, (0, output_shape[2] - instance_count, 0, output_shape[0] - len(bags)))
        )
    return BagBatch(
        torch.cat(mixed_bags),
        output_shape[0] * bool(batch.normal_count or is_label_seen[0]),
        torch.cat(masks),
    )
