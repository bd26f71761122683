"""Batching of a stream of snippets, which keeps a GPU busy while the next batch is filled."""

from collections import deque
from collections.abc import Iterable, Iterator

import numpy as np
import torch

from cade.backbones.base import Backbone
from cade.devices import translate_out_of_memory_error
from cade.errors import BackboneError

_MAX_PENDING_CUDA_BATCHES = 2


class _Batch[Marker]:
    """The snippets of one forward pass, and the markers between them."""

    def __init__(self, backbone: Backbone) -> None:
        self._backbone, self._is_cuda = backbone, backbone.device.type == "cuda"
        width, height = backbone.frame_size
        shape = backbone.batch_size, backbone.input_frame_count, height, width, 3
        with translate_out_of_memory_error(backbone.device, BackboneError):
            self._snippets = torch.empty(shape, dtype=torch.uint8, pin_memory=self._is_cuda)
        self._features = torch.empty(0)
        self._done_event: torch.cuda.Event | None = None
        self._markers = list[tuple[int, Marker]]()  # each with the number of snippets before it
        self.snippet_count = 0

    def add_snippets(self, snippets: np.ndarray) -> np.ndarray:
        """Copy as many of `snippets` as fit, and return the others."""
        free_rows = self._snippets.numpy()[self.snippet_count :][: len(snippets)]
        free_rows[:] = snippets[: len(free_rows)]
        self.snippet_count += len(free_rows)
        return snippets[len(free_rows) :]

    def add_marker(self, marker: Marker) -> None:
        self._markers.append((self.snippet_count, marker))

    def start_forward_pass(self) -> None:
        if not self.snippet_count:
            return
        if not self._is_cuda:
            self._features = self._backbone.compute_features(self._snippets[: self.snippet_count])
            return
        # A constant shape selects the same kernels, so rounding does not depend on other videos.
        self._snippets.numpy()[self.snippet_count :] = 0
        features = self._backbone.compute_features(self._snippets)
        self._features = features.to("cpu", non_blocking=True)
        self._done_event = torch.cuda.Event(blocking=True)
        self._done_event.record(torch.cuda.current_stream(self._backbone.device))

    def iter_results(self) -> Iterator[np.ndarray | Marker]:
        """Wait for the forward pass, and yield its features and the markers in order."""
        if self._done_event:
            self._done_event.synchronize()
        features, start = self._features.numpy(), 0
        for stop, marker in self._markers:
            if stop > start:
                yield features[start:stop]
            yield marker
            start = stop
        if self.snippet_count > start:
            yield features[start : self.snippet_count]


def iter_batched_features[Marker](
    backbone: Backbone, items: Iterable[np.ndarray | Marker]
) -> Iterator[np.ndarray | Marker]:
    """Replace the snippets in `items` with their features, in bounded memory.

    Args:
        backbone: The network.
        items: uint8 arrays of shape (snippets, frames, height, width, 3), each of which is copied
            before the next is requested, and markers, such as the end of a video. A batch ends at
            a marker, except with CUDA.

    Yields:
        float32 arrays of shape (snippets, feature_dim), and each marker after the same snippets.

    Raises:
        BackboneError: The device is out of memory.
    """
    is_cuda = backbone.device.type == "cuda"
    batch, pending_batches = _Batch[Marker](backbone), deque[_Batch[Marker]]()

    def submit_batch(max_pending_count: int) -> Iterator[np.ndarray | Marker]:
        nonlocal batch
        batch.start_forward_pass()
        pending_batches.append(batch)
        while len(pending_batches) > max_pending_count:
            yield from pending_batches.popleft().iter_results()
        batch = _Batch(backbone)

    for item in items:
        if not isinstance(item, np.ndarray):
            batch.add_marker(item)
            if not is_cuda:
                yield from submit_batch(0)
            continue
        snippets = item
        while len(snippets):
            snippets = batch.add_snippets(snippets)
            if batch.snippet_count == backbone.batch_size:
                yield from submit_batch(_MAX_PENDING_CUDA_BATCHES * is_cuda)
    yield from submit_batch(0)
