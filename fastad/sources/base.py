"""The `Source` interface, and the records that its methods take and return."""

import math
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator
from typing import Any, NamedTuple

from fastad.preprocessing.pyramid import Pyramid, TiledPyramidBuilder
from fastad.preprocessing.resampling import can_skip_frame
from fastad.preprocessing.roi import FULL_FRAME, RegionOfInterest
from fastad.video.decode_options import EXACT_DECODE, FastDecodeOptions
from fastad.video.decoder import VideoDecoder
from fastad.video.frame_skipping import SkipPredicate
from fastad.video.frames import FrameRate, FrameTransform, SourceFrame
from fastad.video.media_stream import MediaStream
from fastad.video.packet_index import STREAM_START, PacketIndex, SeekPoint
from fastad.video.read_log import ReadLog

# Estimated single-core scan costs. They affect only the number of chunks.
COST_SECONDS_PER_FRAME, COST_SECONDS_PER_PIXEL = 2e-4, 1e-9
_PYRAMID_TRANSFORM_FACTORY: Callable[[RegionOfInterest], FrameTransform[Any]] = TiledPyramidBuilder


class ReadOptions[Image = Pyramid](NamedTuple):
    """Options of `Source.read_frames`.

    Attributes:
        frame_rate: The frame rate to use if the input has no timestamps.
        roi: The analyzed region and its resolution, which limits the `decode_options` that apply.
        decode_options: The decoder's trade-offs of accuracy for speed.
        frame_interval: The caller's resampling interval, in seconds. Frames that resampling does
            not use may be skipped; 0 skips none.
        thread_count: The number of decoder threads.
        skip_before_time: Frames before this time, in seconds, may be skipped.
        time_offset: Seconds that the caller adds to frame times before resampling.
        create_transform: Returns the transform of one read, given `roi`. The default transform
            builds pyramids.
        can_skip: If set, it selects the frames that may be skipped, instead of `frame_interval`
            and `skip_before_time`.
    """

    frame_rate: FrameRate
    roi: RegionOfInterest = FULL_FRAME
    decode_options: FastDecodeOptions = EXACT_DECODE
    frame_interval: float = 0
    thread_count: int = 1
    skip_before_time: float = -math.inf
    time_offset: float = 0.0
    create_transform: Callable[[RegionOfInterest], FrameTransform[Image]] = (
        _PYRAMID_TRANSFORM_FACTORY
    )
    can_skip: SkipPredicate | None = None

    def create_decoder(
        self, media: MediaStream, factory: Callable[..., VideoDecoder[Image]] = VideoDecoder
    ) -> VideoDecoder[Image]:
        """Return a decoder from `factory` for `media`, with these options."""
        context = media.stream.cctx
        ffmpeg_options = self.decode_options.to_ffmpeg_options(
            context.name, self.roi.get_downscale_factor(context.width, context.height)
        )
        return factory(media, self.create_transform(self.roi), ffmpeg_options, self.thread_count)

    def create_skip_predicate(self) -> SkipPredicate:
        """Return a predicate for the frames before `skip_before_time` or unused by resampling."""
        min_time, offset, interval = self.skip_before_time, self.time_offset, self.frame_interval

        def can_skip(previous_time: float, time: float, next_time: float) -> bool:
            return next_time < min_time or can_skip_frame(
                previous_time + offset, time + offset, next_time + offset, interval
            )

        return self.can_skip or can_skip


class Source(ABC):
    """One recording. Its methods raise InputError if it is entirely unreadable.

    A source holds no open file, so it can be pickled and sent to a worker.

    Attributes:
        name: The path or display name, for results and messages.
        is_in_memory: Whether the source holds its frames, which makes pickling expensive.
        stream_index: Its index among the video streams of its file.
        relative_cost: The estimated time of a read, relative to decoding every frame.
    """

    is_in_memory = False
    stream_index = 0
    relative_cost = 1.0

    def __init__(self, name: str) -> None:
        self.name = name

    @property
    def size_bytes(self) -> int:
        """The approximate size, or 0 if only this process can read the source, such as a pipe."""
        return 0

    def compute_fingerprint(self) -> str | None:
        """Return a cache key that changes when the data does, or None if there is no such key."""
        return None

    @property
    def content_id(self) -> str | None:
        """A hash that is equal for copies. None for a pipe, an array or an unreadable input."""
        return None

    @property
    def recording_id(self) -> str | None:
        """`content_id`, or a hash of frames that are in memory. None if there is neither."""
        return self.content_id

    @property
    def location(self) -> str:
        """The absolute path and stream index. Cache entries are named after this spelling."""
        return os.path.abspath(self.name) + (f"\0{self.stream_index}" if self.stream_index else "")

    def list_streams(self) -> list[Source]:
        """Return one source per video stream, ordered by `stream_index`. This never raises."""
        return [self]

    def resolve_frame_rate(self, frame_rate: FrameRate) -> FrameRate:
        """Return the stream's declared rate if `frame_rate` is assumed, or `frame_rate`."""
        return frame_rate

    def check_readable(self) -> None:
        """Raise InputError if `index_packets` would, without decoding any frame."""
        self.index_packets(FrameRate.from_fps(None))

    @abstractmethod
    def index_packets(self, frame_rate: FrameRate, end_time: float = math.inf) -> PacketIndex:
        """Index the frames up to about `end_time` seconds, timed by `frame_rate` if no PTS."""

    def count_frames_before(self, seek_point: SeekPoint) -> int:
        """Return the number of frames that a read from the start yields before `seek_point`."""
        return seek_point.frame_index

    def find_chunk_boundaries(
        self, frame_rate: FrameRate, get_chunk_count: Callable[[float], int]
    ) -> list[tuple[float, SeekPoint]]:
        """Split the recording into chunks for a parallel scan.

        Args:
            frame_rate: The frame rate to use if the input has no timestamps.
            get_chunk_count: Maps the estimated scan time, in seconds, to the target chunk count.

        Returns:
            The start time in seconds and the seek point of each chunk but the first, in order.
        """
        return []

    @abstractmethod
    def read_frames[Image](
        self,
        read_options: ReadOptions[Image],
        read_log: ReadLog,
        seek_point: SeekPoint = STREAM_START,
        skip_count: int = 0,
    ) -> Generator[SourceFrame[Image]]:
        """Yield every frame from `seek_point` on, in presentation order.

        Args:
            read_options: How to decode and preprocess the frames.
            read_log: Updated with the progress, gaps, corruption and notices.
            seek_point: The position to start from.
            skip_count: The number of leading frames that may be yielded as skipped.
        """
