"""The `FrameSampler`s that make the reads of a video file skip GOPs."""

from abc import abstractmethod
from collections.abc import Generator, Iterable, Sequence
from copy import copy
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any, override

from fastad.batch.quick.gop_selection import (
    ByteRangeSelector,
    GopSelector,
    IdleGopSelector,
    create_unavailable_notice,
)
from fastad.batch.quick.sampling_decoder import HeldKeyframe, SamplingDecoder
from fastad.core.diagnostics import Diagnostic
from fastad.core.quick_coverage import SampledRange
from fastad.preprocessing.roi import RegionOfInterest
from fastad.sources.base import ReadOptions, Source
from fastad.sources.concatenated import FileSegment
from fastad.sources.video_file import FrameSampler, VideoFile
from fastad.video.decoder import VideoDecoder
from fastad.video.frames import SourceFrame
from fastad.video.media_stream import MediaStream
from fastad.video.read_log import ReadLog

_RELATIVE_COST = 0.2  # of mostly idle footage; it affects only the number of chunks


def attach_idle_samplers(segments: Sequence[FileSegment]) -> None:
    """Make later reads of `segments`, the files of one recording, skip their idle GOPs."""
    videos = [_as_video_file(segment.source) for segment in segments]
    for video, next_video in pairwise([*videos, None]):
        if video:  # the copies have no sampler, so pickling one file does not pickle all
            video.sampler = IdleSampler(copy(video), copy(next_video))
            video.relative_cost = _RELATIVE_COST


def diagnose_unsampled_source(source: Source) -> list[Diagnostic]:
    """Return a warning if `source` is of a kind that a quick scan decodes in full."""
    if _as_video_file(source):
        return []
    cause = "in a pipe" if isinstance(source, VideoFile) else "in images or arrays"
    return [create_unavailable_notice(cause)]


def is_sampled(source: Source) -> bool:
    """Return whether reads of `source` skip GOPs."""
    return isinstance(source, VideoFile) and source.sampler is not None


def copy_without_samplers(sources: Iterable[Source]) -> dict[Source, Source]:
    """Return a copy that decodes every GOP, for each of `sources` that skips some."""
    copies = dict[Source, Source]()
    for video in filter(None, map(_as_video_file, filter(is_sampled, sources))):
        copies[video] = unsampled = copy(video)
        unsampled.sampler, unsampled.relative_cost = None, 1.0
    return copies


def _as_video_file(source: Source) -> VideoFile | None:
    return source if isinstance(source, VideoFile) and source.size_bytes else None


class _GopSampler(FrameSampler):
    """Repeats the keyframe throughout each GOP that its selector selects, and logs the ranges."""

    @abstractmethod
    def _create_selector(
        self, media: MediaStream, roi: RegionOfInterest, read_log: ReadLog
    ) -> GopSelector: ...

    @override
    def create_decoder(
        self, media: MediaStream, read_options: ReadOptions[Any], read_log: ReadLog
    ) -> VideoDecoder[Any]:
        context = media.stream.cctx
        if context.codec.intra_only:
            cause = f"in {context.name}, in which every frame is a keyframe"
        elif context.has_b_frames and media.is_timed_by_dts:
            cause = "in an AVI file with B-frames"
        else:
            fps = media.resolve_frame_rate(read_options.frame_rate).fps
            selector = self._create_selector(media, read_options.roi, read_log)
            create = partial(SamplingDecoder, selector, media.get_frame_duration(fps))
            return read_options.create_decoder(media, create)
        read_log.add_diagnostic(create_unavailable_notice(cause))
        return read_options.create_decoder(media)

    @override
    def resolve_frames(
        self, frames: Iterable[SourceFrame[Any]], read_log: ReadLog
    ) -> Generator[SourceFrame[Any]]:
        start: float | None = None  # of the current range
        interval = end = step = previous_time = 0.0
        try:
            for frame in frames:
                time, image, _ = frame
                if type(image) is HeldKeyframe:
                    if start is None:
                        start, interval = time, 0.0
                    interval, end = max(interval, image.interval), time
                    frame = SourceFrame(time, image.pyramid, image.pyramid is None)
                elif start is not None:
                    read_log.add_sampled_ranges([SampledRange(start, time, interval)])
                    start = None
                step, previous_time = time - previous_time, time
                yield frame
            if start is not None:
                end += step
        finally:  # if the read is abandoned, the next chunk logs its last frame
            if start is not None:
                read_log.add_sampled_ranges([SampledRange(start, end, interval)])


@dataclass
class IdleSampler(_GopSampler):
    """Skips the GOPs across which the keyframes do not change.

    Attributes:
        video: The file that is read.
        next_video: The file that continues the recording, if any.
    """

    video: VideoFile
    next_video: VideoFile | None

    @override
    def _create_selector(
        self, media: MediaStream, roi: RegionOfInterest, read_log: ReadLog
    ) -> GopSelector:
        return IdleGopSelector(media, roi, self.video, self.next_video, read_log)


@dataclass
class ByteRangeSampler(_GopSampler):
    """Skips the GOPs in `byte_ranges`, which are as for `ByteRangeSelector`."""

    byte_ranges: list[tuple[int, int]]

    @override
    def _create_selector(
        self, media: MediaStream, roi: RegionOfInterest, read_log: ReadLog
    ) -> GopSelector:
        return ByteRangeSelector(media, roi, self.byte_ranges)
