"""A source for a directory of numbered images."""

import hashlib
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from typing import override

from fastad.sources.base import ReadOptions, Source
from fastad.sources.content_id import compute_content_id
from fastad.sources.random_access import RandomAccessSource
from fastad.utils.files import get_file_signature
from fastad.video.frames import DecodedFrame
from fastad.video.image_decoder import ImageDecoder
from fastad.video.media_stream import LumaExtractor


class ImageSequence(RandomAccessSource):
    """One sequence of numbered images in a directory.

    Args:
        name: The directory's path.
        paths_by_stream: The frame paths of each sequence in the directory.
        stream_index: The index of the sequence to read.

    Attributes:
        paths: The frame paths of this sequence, in order.
    """

    def __init__(
        self, name: str, paths_by_stream: Sequence[list[str]], stream_index: int = 0
    ) -> None:
        super().__init__(name)
        self._paths_by_stream, self.stream_index = paths_by_stream, stream_index
        self.paths = paths_by_stream[stream_index]
        self.frame_count = len(self.paths)
        self._working_directory = os.getcwd()  # a worker's may differ

    @override
    def list_streams(self) -> list[Source]:
        return [
            self
            if index == self.stream_index
            else ImageSequence(self.name, self._paths_by_stream, index)
            for index in range(len(self._paths_by_stream))
        ]

    @cached_property
    @override
    def size_bytes(self) -> int:
        with suppress(OSError):
            return self.frame_count * max(1, os.path.getsize(self.paths[self.frame_count // 2]))
        return self.frame_count

    @override
    def compute_fingerprint(self) -> str | None:
        signatures = [(os.path.basename(path), get_file_signature(path)) for path in self.paths]
        return hashlib.sha256(ascii(signatures).encode()).hexdigest()

    @cached_property
    @override
    def content_id(self) -> str | None:
        with suppress(OSError):
            return compute_content_id(
                [self._get_frame_path(index) for index in range(self.frame_count)]
            )
        return None

    @override
    def create_frame_reader[Image](
        self, read_options: ReadOptions[Image]
    ) -> Callable[[int], DecodedFrame | None]:
        extract_luma, options = LumaExtractor(self.name), {}
        # Every chunk derives its options from frame 0, so that all decode identically.
        if read_options.decode_options.reduce_size and (
            first_frame := ImageDecoder()(self._get_frame_path(0))
        ):
            options = read_options.decode_options.to_ffmpeg_options(
                "mjpeg",
                read_options.roi.get_downscale_factor(first_frame.width, first_frame.height),
            )
        image_decoder = ImageDecoder(options)

        def read_frame(frame_index: int) -> DecodedFrame | None:
            frame = image_decoder(self._get_frame_path(frame_index))
            return extract_luma(frame, image_decoder.lowres_context) if frame else None

        return read_frame

    def _get_frame_path(self, frame_index: int) -> str:
        return os.path.join(self._working_directory, self.paths[frame_index])
