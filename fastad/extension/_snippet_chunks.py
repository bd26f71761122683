"""Decoding of a video's snippets in independent chunks, into memory that workers share."""

import math
import mmap
import zlib
from collections.abc import Sequence
from contextlib import closing
from functools import partial
from typing import NamedTuple
from weakref import WeakValueDictionary

import numpy as np
from av.video.reformatter import VideoReformatter

from fastad.sources.base import ReadOptions, Source
from fastad.utils.worker_pool import raise_if_cancelled
from fastad.video.frames import DecodedFrame, FrameRate, IdentityTransform
from fastad.video.packet_index import STREAM_START, SeekPoint
from fastad.video.read_log import ReadLog

_MIN_CHUNK_SNIPPETS = 8  # a chunk also opens the file, and decodes up to one snippet twice
_shared_arrays = WeakValueDictionary[int, np.ndarray]()  # by ID; forked workers inherit them


class SnippetFormat(NamedTuple):
    """How a video is divided into snippets, and which of their pixels are needed.

    An incomplete last snippet overlaps the previous one, since padding would look like motion
    stopping.

    Attributes:
        length: Number of consecutive frames that a snippet covers.
        sample_count: Number of evenly spaced frames to take from each snippet.
        frame_size: The (width, height) to which those are resized, in pixels.
    """

    length: int
    sample_count: int
    frame_size: tuple[int, int]

    @property
    def shape(self) -> tuple[int, int, int, int]:
        """The shape of a snippet's RGB array: (sample_count, height, width, 3)."""
        return self.sample_count, self.frame_size[1], self.frame_size[0], 3

    def list_frame_indexes(self, stop_frame: int) -> list[int]:
        """Return the sampled frames of the snippet that ends before the frame `stop_frame`."""
        length = min(self.length, stop_frame)
        return [
            stop_frame - length + (2 * index + 1) * length // (2 * self.sample_count)
            for index in range(self.sample_count)
        ]


class SnippetChunk(NamedTuple):
    """Consecutive snippets of a video, for one worker to decode.

    Attributes:
        source: The video.
        frame_rate: The frame rate to use if it has no timestamps.
        frame_duration: Its mean frame duration, in seconds.
        seek_point: A keyframe at or before `start_frame`.
        start_frame: Index of the first frame, which starts a snippet.
        stop_frame: Index of the next chunk's first frame, or the video's frame count.
        is_last: Whether the video should end at `stop_frame`.
    """

    source: Source
    frame_rate: FrameRate
    frame_duration: float
    seek_point: SeekPoint
    start_frame: int
    stop_frame: int
    is_last: bool


class DecodedChunk(NamedTuple):
    """The result of decoding a `SnippetChunk`, apart from its pixels.

    Attributes:
        start_times: Start of each frame in seconds.
        frame_size: Display (width, height) of the first frame, in pixels.
        read_log: The progress and warnings.
        start_signature: Time and checksum of the first frame.
        stop_signature: The same of the next chunk's first frame, or None at the end of the video.
    """

    start_times: list[float]
    frame_size: tuple[int, int]
    read_log: ReadLog
    start_signature: tuple[float, int]
    stop_signature: tuple[float, int] | None


def convert_to_rgb(
    reformatter: VideoReformatter, frame: DecodedFrame, size: tuple[int, int]
) -> np.ndarray:
    """Return `frame` upright and resized to `size` (width, height), as uint8 (height, width, 3)."""
    av_frame, (width, height) = frame.get_unrotated_frame(size)
    rgb = reformatter.reformat(
        av_frame, width, height, "rgb24", interpolation="BICUBIC", threads=1
    ).to_ndarray()
    return np.rot90(rgb[::-1] if frame.is_flipped else rgb, frame.quarter_turns)


def create_shared_array(shape: Sequence[int]) -> np.ndarray:
    """Return a uint8 array that threads and later forked workers can find by its `id`."""
    shared_array = np.ndarray(shape, np.uint8, mmap.mmap(-1, math.prod(shape)))
    _shared_arrays[id(shared_array)] = shared_array
    return shared_array


def plan_chunks(
    snippet_length: int,
    max_snippet_count: int,
    target_chunk_count: int,
    video: tuple[Source, FrameRate],
) -> list[SnippetChunk]:
    """Split `video` near its keyframes, or return no chunk if those are too far apart.

    Args:
        snippet_length: Frames per snippet.
        max_snippet_count: Maximum snippets per chunk.
        target_chunk_count: Number of chunks to aim for, if `max_snippet_count` allows it.
        video: The source, and its frame rate if it has no timestamps.

    Raises:
        InputError: The source cannot be opened.
    """
    source, frame_rate = video
    packet_index = source.index_packets(frame_rate)
    frame_count, max_length = packet_index.frame_count, max_snippet_count * snippet_length
    target_length = max(frame_count / target_chunk_count, _MIN_CHUNK_SNIPPETS * snippet_length)
    boundaries = -(-packet_index.seek_points[:, 0] // snippet_length) * snippet_length
    boundaries = boundaries[(boundaries > 0) & (boundaries <= frame_count - snippet_length)]
    chunks, start_frame, previous_boundary = list[SnippetChunk](), 0, 0

    def add_chunk(stop_frame: int) -> int:
        seek_point = packet_index.find_seek_point_by_frame(start_frame)
        chunks.append(
            SnippetChunk(
                source,
                frame_rate,
                packet_index.mean_frame_duration,
                seek_point if start_frame else STREAM_START,
                start_frame,
                stop_frame,
                is_last=stop_frame == frame_count,
            )
        )
        return stop_frame

    for boundary in [*boundaries.tolist(), frame_count]:
        if boundary - previous_boundary > max_length:
            return []
        if boundary - start_frame > max_length:
            start_frame = add_chunk(previous_boundary)
        if boundary - start_frame >= target_length or start_frame < boundary == frame_count:
            start_frame = add_chunk(boundary)
        previous_boundary = boundary
    return chunks


def decode_chunk(
    snippet_format: SnippetFormat, array_id: int, task: tuple[SnippetChunk, int]
) -> DecodedChunk | None:
    """Decode a chunk's snippets into a shared array. This runs in a worker.

    Args:
        snippet_format: The frames to convert.
        array_id: ID of a shared array of shape (slots, snippets, *snippet_format.shape).
        task: The chunk, and the index of the slot that receives its snippets.

    Returns:
        None if the chunk is damaged, or does not have the planned number of frames.

    Raises:
        InputError: No frame can be decoded.
    """
    chunk, slot_index = task
    read_fn = partial(_read_chunk, chunk, snippet_format, _shared_arrays[array_id][slot_index])
    # With a variable frame rate, a frame's index cannot be predicted before it is decoded.
    return read_fn(skips_frames=True) or read_fn(skips_frames=False)


def _read_chunk(
    chunk: SnippetChunk, snippet_format: SnippetFormat, snippets: np.ndarray, *, skips_frames: bool
) -> DecodedChunk | None:
    outputs_by_frame = _map_frames_to_outputs(chunk, snippet_format, snippets)
    first_index, times = chunk.seek_point.frame_index, list[float]()

    def can_skip(previous_time: float, time: float, next_time: float) -> bool:
        if not (skips_frames and times):
            return False
        frame_offset = round((time - times[-1]) / chunk.frame_duration)
        return first_index + len(times) - 1 + frame_offset not in outputs_by_frame

    read_options = ReadOptions(
        chunk.frame_rate, create_transform=lambda roi: IdentityTransform(), can_skip=can_skip
    )
    read_log, reformatter = ReadLog(), VideoReformatter()
    boundary_frames = dict[int, DecodedFrame]()
    with closing(chunk.source.read_frames(read_options, read_log, chunk.seek_point)) as frames:
        for frame_index, (time, frame, _) in enumerate(frames, first_index):
            times.append(time)
            if (outputs := outputs_by_frame.get(frame_index)) is None:
                continue
            if frame is None:
                return None
            raise_if_cancelled()
            for output in outputs:
                output[:] = convert_to_rgb(reformatter, frame, snippet_format.frame_size)
            if frame_index in (chunk.start_frame, chunk.stop_frame):
                boundary_frames[frame_index] = frame
            if frame_index == chunk.stop_frame:
                break
    is_complete = first_index + len(times) == chunk.stop_frame + (not chunk.is_last)
    if not is_complete or read_log.error_message or read_log.gaps:
        return None
    signatures = {
        index: (times[index - first_index], zlib.crc32(frame.luma.tobytes()))
        for index, frame in boundary_frames.items()
    }
    return DecodedChunk(
        times[chunk.start_frame - first_index : chunk.stop_frame - first_index],
        boundary_frames[chunk.start_frame].display_size,
        read_log,
        signatures[chunk.start_frame],
        signatures.get(chunk.stop_frame),
    )


def _map_frames_to_outputs(
    chunk: SnippetChunk, snippet_format: SnippetFormat, snippets: np.ndarray
) -> dict[int, list[np.ndarray]]:
    """Return the indexes of the frames to decode, each with the parts of `snippets` it fills."""
    outputs_by_frame: dict[int, list[np.ndarray]] = {chunk.start_frame: [], chunk.stop_frame: []}
    start_frames = range(chunk.start_frame, chunk.stop_frame, snippet_format.length)
    for start_frame, snippet in zip(start_frames, snippets, strict=False):
        stop_frame = min(start_frame + snippet_format.length, chunk.stop_frame)
        for index, output in zip(
            snippet_format.list_frame_indexes(stop_frame), snippet, strict=True
        ):
            outputs_by_frame.setdefault(index, []).append(output)
    return outputs_by_frame
