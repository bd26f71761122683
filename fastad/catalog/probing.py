"""Probing of a video file's header and its first and last frames, before it is scanned."""

import math
from collections import deque
from contextlib import closing, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import islice, pairwise
from typing import NamedTuple

import numpy as np

from fastad.errors import InputError
from fastad.preprocessing.pyramid import Pyramid
from fastad.preprocessing.roi import get_pyramid_level
from fastad.sources.base import ReadOptions, Source
from fastad.sources.video_file import VideoFile
from fastad.utils.worker_pool import raise_if_cancelled
from fastad.video.clip_metadata import has_clip_comment
from fastad.video.frames import FrameRate, SourceFrame
from fastad.video.packet_index import STREAM_START, PacketIndex, SeekPoint
from fastad.video.read_log import ReadLog

_BOUNDARY_FRAME_COUNT = 6  # frames compared at each end of a file
_MAX_SINGLE_FRAME_SECONDS = 20.0  # up to this duration, the first frame represents both ends
_NOISE_GRAY_LEVELS = 4  # compression noise in a thumbnail's pixel at a keyframe
_OVERLAY_ROW_COUNT = 4  # at the top and bottom of a thumbnail, where timestamp overlays are


class VideoHeader(NamedTuple):
    """Container metadata. The defaults describe an input that has no container.

    Attributes:
        stream_count: Number of video streams.
        first_timestamp: First PTS, in seconds.
        creation_time: The `creation_time` tag, as Unix time.
        duration: Declared duration of the first video stream, in seconds. It may be wrong.
        is_clip: Whether fastad exported the file.
        fps: Frame rate at which the file is read if it has no timestamps, otherwise None.
        has_local_timestamps: Whether the PTS are the recorder's local date and time, as in DHAV.
    """

    stream_count: int = 1
    first_timestamp: float | None = None
    creation_time: float | None = None
    duration: float = 0.0
    is_clip: bool = False
    fps: float | None = None
    has_local_timestamps: bool = False


@dataclass(frozen=True)
class StreamBoundaries:
    """The first and last frames of a video stream, and its length.

    Attributes:
        thumbnails: The first and last frames, uint8 of shape (2, 30, 40).
        frame_sizes: Their [width, height], in pixels.
        tolerances: For each end, the `measure_difference` that one frame interval can cause.
        last_frame_time: Timestamp of the last frame, in seconds.
        duration: Duration in seconds, including the last frame.
        frame_count: Number of frames.
        is_rate_assumed: The frame rate is a default, so `duration` is not comparable with
            wall-clock times.
        is_tail_estimated: An earlier keyframe substitutes for the last frame.
    """

    thumbnails: np.ndarray
    frame_sizes: list[list[int]]
    tolerances: list[float]
    last_frame_time: float
    duration: float
    frame_count: int
    is_rate_assumed: bool
    is_tail_estimated: bool = False


def read_header(video: VideoFile, frame_rate: FrameRate) -> VideoHeader | None:
    """Return the header of `video`, or None if the file cannot be opened.

    `frame_rate` applies if the file has no timestamps.
    """
    with suppress(InputError), video.open(headers_only=True) as media:
        container, creation_time = media.container, None
        with suppress(KeyError, ValueError):
            time = datetime.fromisoformat(container.metadata["creation_time"])
            creation_time = time.replace(tzinfo=time.tzinfo or UTC).timestamp()
        return VideoHeader(
            len(video.list_streams()) if len(container.streams.video) > 1 else 1,
            float(media.origin_pts * media.time_base)
            if media.has_timestamps and media.origin_pts is not None
            else None,
            creation_time,
            float((media.stream.duration or 0) * media.time_base) or media.duration_seconds,
            has_clip_comment(container),
            None if media.has_timestamps else video.resolve_frame_rate(frame_rate).fps,
            container.format.name == "dhav",
        )
    return None


def read_boundaries(
    task: tuple[Source, float | None], frame_rate: FrameRate
) -> tuple[StreamBoundaries | None, PacketIndex | None]:
    """Decode a stream's first frames and its last GOP.

    Args:
        task: The source, and its header's duration in seconds if another file starts when that
            ends. If the packets confirm the duration, at most the first and last keyframes are
            decoded.
        frame_rate: Frame rate of a stream that has no timestamps.

    Returns:
        The boundaries and the packet index, each None if it cannot be read.
    """
    (source, expected_duration), read_log = task, ReadLog()
    try:
        packet_index = source.index_packets(frame_rate)
        tail_frame_index = max(0, packet_index.frame_count - _BOUNDARY_FRAME_COUNT)
        seek_point = packet_index.find_seek_point_by_frame(tail_frame_index)
        duration = packet_index.frame_count * packet_index.frame_duration
        is_tail_estimated = abs(duration - (expected_duration or math.inf)) < 1e-3
        if is_tail_estimated:
            head_frames = _read_frames(source, frame_rate, read_log, STREAM_START, 0, 1)
            is_short = seek_point == STREAM_START or duration < _MAX_SINGLE_FRAME_SECONDS + 1e-3
            tail_frames = (
                head_frames
                if is_short
                else _read_frames(source, frame_rate, read_log, seek_point, 0, 1)
            )
            last_frame_time = (packet_index.frame_count - 1) * packet_index.frame_duration
        else:
            head_frames = _read_frames(
                source, frame_rate, read_log, STREAM_START, 0, _BOUNDARY_FRAME_COUNT
            )
            tail_frames = _read_frames(
                source,
                frame_rate,
                read_log,
                seek_point,
                tail_frame_index - seek_point.frame_index,
                None,
            )
            last_frame_time = (tail_frames or head_frames)[-1].time
    except InputError:
        return None, None
    boundary_pyramids = [
        [frame.image for frame in frames if frame.image]
        for frames in (head_frames, tail_frames[::-1])
    ]
    if not boundary_pyramids[0]:
        return None, packet_index
    # If the last frames are corrupt, the first frame still identifies the view.
    boundary_pyramids[1] = boundary_pyramids[1] or boundary_pyramids[0][:1]
    thumbnails = [_get_thumbnails(pyramids) for pyramids in boundary_pyramids]
    # The mean interval is accurate even if the timestamps are rounded.
    mean_interval = last_frame_time / max(1, packet_index.frame_count - 1)
    is_constant_rate = abs(mean_interval - packet_index.frame_duration) < 1e-3
    last_frame_duration = mean_interval if is_constant_rate else packet_index.frame_duration
    boundaries = StreamBoundaries(
        np.array([images[0] for images in thumbnails]),
        [list(pyramids[0].frame_size) for pyramids in boundary_pyramids],
        [_estimate_tolerance(images) for images in thumbnails],
        last_frame_time,
        round(last_frame_time + last_frame_duration, 9),
        packet_index.frame_count,
        any(warning in read_log.diagnostics for warning in frame_rate.diagnostics),
        is_tail_estimated,
    )
    return boundaries, packet_index


def measure_difference(first: np.ndarray, second: np.ndarray) -> float:
    """Return the sum of absolute differences between the thumbnails `first` and `second`.

    Both are uint8 of shape (30, 40). Compression noise, a global brightness change and the
    timestamp overlay rows are discounted.
    """
    differences = (first.astype(np.int16) - second)[_OVERLAY_ROW_COUNT:-_OVERLAY_ROW_COUNT].ravel()
    median = np.partition(differences, len(differences) // 2)[len(differences) // 2]
    return float(np.maximum(np.abs(differences - median) - _NOISE_GRAY_LEVELS, 0).sum())


def _read_frames(
    source: Source,
    frame_rate: FrameRate,
    read_log: ReadLog,
    seek_point: SeekPoint,
    skip_count: int,
    max_frame_count: int | None,
) -> list[SourceFrame]:
    """Read up to `max_frame_count` frames, and return the last `_BOUNDARY_FRAME_COUNT`."""
    last_frames = deque[SourceFrame](maxlen=_BOUNDARY_FRAME_COUNT)
    with closing(
        source.read_frames(ReadOptions(frame_rate), read_log, seek_point, skip_count)
    ) as frames:
        for frame in islice(frames, max_frame_count):
            raise_if_cancelled()
            last_frames.append(frame)
    return list(last_frames)


def _get_thumbnails(pyramids: list[Pyramid]) -> np.ndarray:
    return get_pyramid_level(np.array([pyramid.pixels for pyramid in pyramids]), 1)


def _estimate_tolerance(thumbnails: np.ndarray) -> float:
    """Return the largest difference expected between consecutive frames next to `thumbnails`.

    It is 75% of the cumulative difference, clamped to 1.25 to 2.5 times the largest single one.
    """
    differences = [measure_difference(*pair) for pair in pairwise(thumbnails)]
    max_difference = max(differences, default=0.0)
    # A constant-frame-rate export repeats frames, which add nothing to the total.
    moving_count = sum(difference > max_difference / 10 for difference in differences)
    total_difference = (
        measure_difference(thumbnails[0], thumbnails[-1]) * len(differences) / max(1, moving_count)
    )
    return min(max(0.75 * total_difference, 1.25 * max_difference), 2.5 * max_difference)
