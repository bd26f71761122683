"""Batching of streams of snippets."""

from contextlib import nullcontext
from unittest.mock import Mock, patch

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from cade.backbones import batching
from cade.backbones.base import Backbone
from tests.cade.support.factories import requires_cuda


class FirstPixelBackbone(Backbone):
    def forward(self, pixels):
        return (255 * pixels[:, 0, :1, 0, 0]).round()


@pytest.mark.parametrize("device", ["cpu", "simulated", pytest.param("cuda", marks=requires_cuda)])
@settings(max_examples=30, deadline=None)
@given(st.lists(st.lists(st.integers(0, 255), max_size=9) | st.none()), st.integers(1, 5))
def test_features_and_markers_keep_their_order(device, items, batch_size):
    is_simulated, context = device == "simulated", nullcontext()
    backbone = FirstPixelBackbone(
        (1, 1), 1, torch.device("cpu" if is_simulated else device), batch_size
    )
    if is_simulated:  # the batching of CUDA, with tensors on the CPU
        backbone = Mock(wraps=backbone, **vars(backbone) | {"device": torch.device("cuda")})
        mock_torch = Mock(empty=lambda shape, **options: torch.empty(shape, dtype=torch.uint8))
        context = patch.object(batching, "torch", mock_torch)

    def generate_items():
        buffer = np.empty((9, 1, 1, 1, 3), np.uint8)  # reused, as the reader's slots are
        for values in items:
            buffer[: len(values or ()), 0, 0, 0, 0] = values or []
            yield None if values is None else buffer[: len(values)]

    def flatten(blocks):
        return [value for block in blocks for value in np.ravel(block).tolist()]

    with context:
        assert flatten(batching.iter_batched_features(backbone, generate_items())) == flatten(items)
