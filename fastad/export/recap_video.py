"""Encoding of a recap's shots in parallel, and their concatenation into one MP4."""

import io
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import IO, TYPE_CHECKING, NamedTuple

import av
from av.container import OutputContainer

from fastad.core.context import ExecutionContext
from fastad.errors import InputError
from fastad.export.clips import ENCODER_OPTIONS
from fastad.export.overlay import Overlay, OverlayRenderer
from fastad.export.rendering import TIME_BASE, FrameSize, VideoEncoder
from fastad.sources.video_segment import VideoSegment, read_segment
from fastad.utils.timecodes import TimeRange, format_timecode
from fastad.utils.worker_pool import raise_if_cancelled, ungroup_outcomes
from fastad.video.clip_metadata import RECAP_COMMENT, RECAP_TRAILER
from fastad.video.frames import DecodedFrame

if TYPE_CHECKING:
    from av.container.core import Chapter

MAX_FPS = 30
# Without B-frames, packets of any frame rates can be concatenated with increasing timestamps.
# `stitchable` makes the parameter sets independent of the content.
RECAP_ENCODER_OPTIONS = ENCODER_OPTIONS | {"bf": "0", "x264-params": "stitchable=1"}
_MAX_FRAME_SECONDS = 2.0  # a gap in the footage, or a time-lapse frame, is shortened to this


class Shot(NamedTuple):
    """A continuous part of a recap, from one file.

    Attributes:
        video_segment: The footage.
        overlay: What to draw on it.
        is_continuation: Whether the previous shot has the frame that is displayed at its start.
    """

    video_segment: VideoSegment
    overlay: Overlay
    is_continuation: bool = False


class EncodedFrame(NamedTuple):
    """One H.264 access unit, and its display duration in `TIME_BASE` units."""

    data: bytes
    duration: int
    is_keyframe: bool


type EncodedShot = list[EncodedFrame] | InputError


class _EncodeTask(NamedTuple):
    """Shots in time order that start in one GOP of one file, so that one read serves them all."""

    shots: list[Shot]
    frame_size: FrameSize
    thread_count: int


def encode_shots(
    shots: Sequence[Shot], frame_size: FrameSize, context: ExecutionContext
) -> Iterator[EncodedShot]:
    """Yield the frames of each of `shots` at `frame_size`, or the error that prevents it.

    Each shot starts with an IDR frame, and all have the same parameter sets.
    """
    groups, open_groups = list[list[int]](), dict[object, list[int]]()
    for index, (segment, *_) in enumerate(shots):
        group = open_groups.get(key := (segment.source, segment.seek_point))
        if not group or segment.time_range.start < shots[group[-1]].video_segment.time_range.end:
            groups.append(group := [])
        group.append(index)
        open_groups[key] = group
    thread_count = max(1, context.pool.local_core_count // max(1, len(groups)))
    outcomes = context.pool.try_map(
        _encode_task,
        [_EncodeTask([shots[i] for i in group], frame_size, thread_count) for group in groups],
        get_name=lambda task: task.shots[0].video_segment.source.name,
        isolate_crashes=True,
    )
    for count, encoded_shot in enumerate(ungroup_outcomes(groups, outcomes), 1):
        context.progress("writing recap", count / len(shots))
        yield encoded_shot


def _encode_task(task: _EncodeTask) -> list[EncodedShot]:
    """Encode the shots of `task`. Runs in a worker."""
    first, last = task.shots[0].video_segment, task.shots[-1].video_segment
    video_segment = first._replace(
        time_range=TimeRange(first.time_range.start, last.time_range.end)
    )
    with closing(
        read_segment(*video_segment, max_fps=MAX_FPS, thread_count=task.thread_count)
    ) as frames:
        next_frame = next(frames, None)

        def read_shot(shot: Shot) -> Iterator[tuple[float, DecodedFrame]]:
            nonlocal next_frame
            start, end = shot.video_segment.time_range
            min_time = start - 1e-6 if shot.is_continuation else start - first.frame_duration
            while next_frame and next_frame[0] < end - 1e-6:
                raise_if_cancelled()
                if next_frame[0] >= min_time:
                    yield next_frame
                next_frame = next(frames, None)

        return [_encode_shot(shot, read_shot(shot), task) for shot in task.shots]


def _encode_shot(
    shot: Shot, frames: Iterable[tuple[float, DecodedFrame]], task: _EncodeTask
) -> EncodedShot:
    video_segment, packets = shot.video_segment, list[av.Packet]()
    renderer = OverlayRenderer(task.frame_size, shot.overlay)
    output_time, previous_time = 0.0, float("inf")
    with av.open(io.BytesIO(), "w", "mp4") as container:  # it selects global parameter sets
        encoder = _create_encoder(container, task.frame_size, task.thread_count)
        for time, decoded_frame in frames:
            output_time += min(max(0.0, time - previous_time), _MAX_FRAME_SECONDS)
            packets += encoder.encode(renderer.render_frame(decoded_frame, time), output_time)
            previous_time = time
        packets += encoder.stream.encode()
    if not packets:
        cause = f"no decodable frame at {format_timecode(video_segment.time_range.start)}"
        return [] if shot.is_continuation else InputError(video_segment.source.name, cause)
    last_duration = min(max(video_segment.frame_duration, 1 / MAX_FPS), _MAX_FRAME_SECONDS)
    times = [packet.pts or 0 for packet in packets]
    end_times = [*times[1:], times[-1] + round(last_duration / TIME_BASE)]
    return [
        EncodedFrame(bytes(packet), end - start, packet.is_keyframe)
        for packet, start, end in zip(packets, times, end_times, strict=True)
    ]


def _create_encoder(
    output: OutputContainer, frame_size: FrameSize, thread_count: int = 1
) -> VideoEncoder:
    template = av.VideoFrame(*frame_size, "yuv420p")
    return VideoEncoder(output, template, 1 / MAX_FPS, RECAP_ENCODER_OPTIONS, thread_count)


@contextmanager
def _open_mp4(path: str) -> Iterator[OutputContainer]:
    """Open the absolute `path` for muxing. An error is raised as Python's own writes raise it."""
    options = {"movflags": "+faststart", "use_editlist": "0", "fflags": "+bitexact"}
    try:
        with av.open(path, "w", "mp4", options) as output:
            yield output
    except av.FFmpegError as error:
        raise OSError(error.errno, error.strerror, path) from error


def mux_recap(
    file: IO[bytes], shots: Iterable[tuple[str, list[EncodedFrame]]], frame_size: FrameSize
) -> float:
    """Write an MP4 with its index first, and return its duration in seconds.

    Args:
        file: An empty regular file. FFmpeg opens it by name, since it rereads it to move the index.
        shots: The chapter title and the frames of each shot. A new title starts a chapter.
        frame_size: The (width, height) that the frames were encoded with.
    """
    chapters: list[Chapter] = []
    pts, previous_title = 0, None
    with _open_mp4(os.path.abspath(file.name)) as output:
        output.metadata["comment"] = RECAP_COMMENT
        stream = _create_encoder(output, frame_size).stream
        for title, frames in shots:
            if title != previous_title:
                chapters.append(
                    {
                        "id": len(chapters),
                        "start": pts,
                        "end": pts,
                        "time_base": TIME_BASE,
                        "metadata": {"title": title},
                    }
                )
            for frame in frames:
                packet = av.Packet(frame.data)
                packet.stream, packet.time_base = stream, TIME_BASE
                packet.pts = packet.dts = pts
                packet.duration, packet.is_keyframe = frame.duration, frame.is_keyframe
                output.mux(packet)
                pts += frame.duration
            chapters[-1]["end"], previous_title = pts, title
        output.set_chapters(chapters)
    file.seek(0, io.SEEK_END)
    file.write(RECAP_TRAILER)
    return float(pts * TIME_BASE)
