"""Streaming of decoded frames through a backbone into a feature file, in bounded memory."""

from collections.abc import Iterable, Iterator
from typing import IO

import numpy as np

from cade.backbones.base import Backbone
from cade.backbones.batching import iter_batched_features
from cade.data.dataset import SNIPPET_FRAMES
from cade.errors import BackboneError
from fastad import InputError
from fastad.extension.frames import FrameStream
from fastad.extension.snippets import SnippetFormat, SnippetReader
from fastad.extension.utils import WorkerPool

type FeatureBlocks = Iterator[np.ndarray | InputError | None]
"""For each video, float32 arrays of shape (snippets, feature_dim), then its error or None."""


class FeatureExtractor:
    """Computes the features of videos with one backbone and parallel decoders.

    Args:
        backbone: The network.
        pool: Decodes the videos. Its workers must be local, and not have started yet.
    """

    def __init__(self, backbone: Backbone, pool: WorkerPool) -> None:
        self._backbone = backbone
        self._reader = SnippetReader(
            SnippetFormat(SNIPPET_FRAMES, backbone.input_frame_count, backbone.frame_size), pool
        )

    def extract(self, streams: Iterable[FrameStream]) -> FeatureBlocks:
        """Return the features of `streams`. Pass them to `write_features` once per stream."""
        return iter_batched_features(self._backbone, self._reader.read(streams))

    def write_features(self, frames: FrameStream, blocks: FeatureBlocks, file: IO[bytes]) -> None:
        """Write a video's features as a float32 .npy array of shape (snippets, feature_dim).

        Args:
            frames: The video. It reports progress after each block.
            blocks: A result of `extract`, in which `frames` is next.
            file: Seekable output file.

        Raises:
            InputError: No frame can be decoded.
            BackboneError: The features are not finite.
        """
        snippet_count = 0

        def write_header() -> None:
            """Write the .npy header, which NumPy pads so that the first axis can grow in place."""
            header = {
                "descr": "<f4",
                "fortran_order": False,
                "shape": (snippet_count, self._backbone.feature_dim),
            }
            np.lib.format.write_array_header_1_0(file, header)

        write_header()
        while (features := next(blocks)) is not None:
            if isinstance(features, InputError):
                raise features
            if not np.isfinite(features).all():
                raise BackboneError(f"{frames.name}: the backbone returned NaN or infinity")
            file.write(features.astype("<f4").tobytes())
            snippet_count += len(features)
            frames.report_progress()
        file.seek(0)
        write_header()
        file.flush()
