"""A source for a video file, which is read to the end of its data regardless of its header."""

import math
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import AbstractContextManager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any, override

from fastad.errors import InputError
from fastad.sources.base import COST_SECONDS_PER_FRAME, COST_SECONDS_PER_PIXEL, ReadOptions, Source
from fastad.sources.content_id import compute_content_id
from fastad.utils.files import get_file_signature
from fastad.video.container import count_video_streams, list_video_streams
from fastad.video.decoder import VideoDecoder
from fastad.video.frame_reader import FrameReader
from fastad.video.frames import FrameRate, SourceFrame
from fastad.video.media_stream import MediaStream, open_media
from fastad.video.packet_index import STREAM_START, PacketIndex, SeekPoint
from fastad.video.read_log import ReadLog
from fastad.video.seeking import (
    build_packet_index,
    count_preceding_frames,
    find_boundary_keyframes,
)

_PROCESS_LOCAL_PREFIXES = ("/dev/std", "/dev/fd/", "/proc/")  # resolved per process
_TYPICAL_BYTES_PER_PIXEL = 0.005  # estimates the frame count if the duration is unknown
_MIN_CHUNK_BYTES = 2**12  # bounds the number of seeks that a corrupt header can cause

type FrameReadFn = Callable[[ReadOptions[Any]], Generator[SourceFrame[Any]]]
type ReadHook = Callable[[FrameReadFn, ReadOptions[Any]], Generator[SourceFrame[Any]]]
"""Yields the frames of the function and the options that it receives, and observes them."""


class FrameSampler(ABC):
    """Makes a `VideoFile` decode only some frames, and substitute images for the others."""

    @abstractmethod
    def create_decoder(
        self, media: MediaStream, read_options: ReadOptions[Any], read_log: ReadLog
    ) -> VideoDecoder[Any]:
        """Return the decoder of one read of `media`, whose outputs may hold placeholders."""

    @abstractmethod
    def resolve_frames(
        self, frames: Iterable[SourceFrame[Any]], read_log: ReadLog
    ) -> Generator[SourceFrame[Any]]:
        """Yield `frames` with their placeholders replaced, and log those as sampled ranges."""


class VideoFile(Source):
    """One video stream of a file or pipe.

    Args:
        name: The file's path.
        segment_paths: An MP4 initialization segment and its fragments, to read as one file instead
            of `name`.

    Attributes:
        paths: The absolute paths of the files that are read.
        sampler: If set, it applies to all reads, which must then build pyramids.
        read_hook: If set, it wraps all reads, unless any frame can be read again by itself.
    """

    sampler: FrameSampler | None = None
    read_hook: ReadHook | None = None

    def __init__(self, name: str, segment_paths: Sequence[str] = ()) -> None:
        super().__init__(name)
        # Absolute paths, because a worker's working directory may differ.
        self.paths = [path and os.path.join(os.getcwd(), path) for path in segment_paths or [name]]

    @cached_property
    @override
    def size_bytes(self) -> int:
        are_regular_files = all(map(os.path.isfile, self.paths))
        if not are_regular_files or self.paths[0].startswith(_PROCESS_LOCAL_PREFIXES):
            return 0
        return sum(map(os.path.getsize, self.paths))

    @override
    def compute_fingerprint(self) -> str | None:
        if not self.size_bytes:
            return None
        suffix = f" {self.stream_index}" if self.stream_index else ""
        return " ".join(map(get_file_signature, self.paths)) + suffix

    @cached_property
    @override
    def content_id(self) -> str | None:
        with suppress(OSError):
            return compute_content_id(self.paths, self.stream_index) if self.size_bytes else None
        return None

    @override
    def list_streams(self) -> list[Source]:
        stream_count = count_video_streams(self.paths[0], self.paths[1:]) if self.size_bytes else 1
        return [self._select_stream(index) for index in range(stream_count)]

    def _select_stream(self, stream_index: int) -> VideoFile:
        if stream_index == self.stream_index:
            return self
        video = VideoFile(self.name)
        video.paths, video.stream_index = self.paths, stream_index
        return video

    @override
    def resolve_frame_rate(self, frame_rate: FrameRate) -> FrameRate:
        if frame_rate.is_assumed and self.size_bytes:
            with suppress(InputError), self.open() as media:
                return media.resolve_frame_rate(frame_rate)
        return frame_rate

    @override
    def check_readable(self) -> None:
        with self.open():
            pass

    @override
    def index_packets(self, frame_rate: FrameRate, end_time: float = math.inf) -> PacketIndex:
        with self.open(headers_only=True) as media:
            return build_packet_index(media, frame_rate, end_time)

    @override
    def count_frames_before(self, seek_point: SeekPoint) -> int:
        if seek_point == STREAM_START:
            return 0
        with self.open() as media:
            return count_preceding_frames(media, seek_point)

    @override
    def find_chunk_boundaries(
        self, frame_rate: FrameRate, get_chunk_count: Callable[[float], int]
    ) -> list[tuple[float, SeekPoint]]:
        with self.open(headers_only=True) as media:
            # FFmpeg guesses a multiple of the rate from irregular timestamps.
            rates = filter(None, (media.stream.guessed_rate, media.stream.average_rate))
            frame_count = media.duration_seconds * min(map(float, rates), default=frame_rate.fps)
            frame_count = frame_count or media.size_bytes / (
                media.frame_pixel_count * _TYPICAL_BYTES_PER_PIXEL
            )
            chunk_count = get_chunk_count(
                self.relative_cost
                * frame_count
                * (COST_SECONDS_PER_FRAME + media.frame_pixel_count * COST_SECONDS_PER_PIXEL)
            )
            chunk_count = min(chunk_count, media.size_bytes // _MIN_CHUNK_BYTES)
            boundaries = [(0.0, STREAM_START)]
            for time, seek_point in (
                find_boundary_keyframes(media, frame_rate, chunk_count) if chunk_count > 1 else ()
            ):
                if (
                    time > boundaries[-1][0]
                    and seek_point.byte_offset > boundaries[-1][1].byte_offset
                ):
                    boundaries.append((time, seek_point))
            return boundaries[1:]

    @override
    def read_frames[Image](
        self,
        read_options: ReadOptions[Image],
        read_log: ReadLog,
        seek_point: SeekPoint = STREAM_START,
        skip_count: int = 0,
    ) -> Generator[SourceFrame[Image]]:
        def decode_frames(read_options: ReadOptions[Image]) -> Generator[SourceFrame[Image]]:
            decoder = (
                self.sampler.create_decoder(media, read_options, read_log)
                if self.sampler
                else read_options.create_decoder(media)
            )
            can_skip = read_options.create_skip_predicate()
            reader = FrameReader(decoder, read_options.frame_rate, read_log)
            frames = reader.read_file(seek_point, can_skip, skip_count)
            yield from self.sampler.resolve_frames(frames, read_log) if self.sampler else frames
            reader.finish(decoder.is_last_gop_corrupt())

        with self._open_media() as media:
            if self.read_hook and not (self.size_bytes and media.stream.cctx.codec.intra_only):
                yield from self.read_hook(decode_frames, read_options)
            else:
                yield from decode_frames(read_options)
            if not self.size_bytes and any(
                stream.cctx and stream.cctx.width
                for stream in list_video_streams(media.container)[1:]
            ):
                read_log.truncation_reason = (
                    "only the first of its video tracks can be read from a pipe"
                )

    def open(self, *, headers_only: bool = False) -> AbstractContextManager[MediaStream]:
        """Open the file for an additional pass, such as indexing.

        Args:
            headers_only: Passed to `open_media`, for a pass that decodes no frames.

        Raises:
            InputError: The file is unreadable, or is a pipe and so can be read only once.
        """
        if Path(self.paths[0]).is_fifo():
            raise InputError(
                self.name, "a pipe can be read only once, but this needs two passes; use a file"
            )
        return self._open_media(headers_only=headers_only)

    def _open_media(self, *, headers_only: bool = False) -> AbstractContextManager[MediaStream]:
        return open_media(
            self.paths[0], self.name, self.stream_index, self.paths[1:], headers_only=headers_only
        )
