"""Reading of sampled frame sequences, in tasks that do not depend on the worker count."""

from collections.abc import Iterator
from contextlib import closing
from itertools import islice, pairwise
from typing import NamedTuple

import numpy as np

from fastad.preprocessing.pyramid import Pyramid
from fastad.sources.base import ReadOptions, Source
from fastad.training.frame_sequence import FrameSequence
from fastad.training.read_intervals import choose_read_interval, compute_stride
from fastad.utils.worker_pool import raise_if_cancelled
from fastad.video.packet_index import PacketIndex, SeekPoint
from fastad.video.read_log import ReadLog


class SequenceReadTask(NamedTuple):
    """A range of frames for one worker to read.

    Attributes:
        source: The recording to read.
        read_options: How the frames are decoded and preprocessed.
        min_frame_interval: A frame is dropped if it follows the last retained one by fewer seconds.
        seek_point: Where decoding starts.
        skip_count: Number of frames from `seek_point` to the start of the range.
        frame_count: Number of frames in the range, or None to read to the end.
        is_continuation: Whether the range starts where the previous task's ends.
        weight: The `FrameSequence.weight` of its sequences.
    """

    source: Source
    read_options: ReadOptions
    min_frame_interval: float
    seek_point: SeekPoint
    skip_count: int
    frame_count: int | None
    is_continuation: bool
    weight: float


class SequenceReadResult(NamedTuple):
    """The output of one `SequenceReadTask`.

    Attributes:
        sequences: The retained frames, split at unreadable frames and frame size changes.
        read_frame_count: Number of frames read, including skipped and dropped ones.
        read_log: Notices and corruption found while reading.
    """

    sequences: list[FrameSequence]
    read_frame_count: int
    read_log: ReadLog


def plan_read_tasks(
    source: Source,
    packet_index: PacketIndex,
    weights: np.ndarray,
    read_options: ReadOptions,
    min_frame_interval: float,
    sequence_length: int,
) -> Iterator[SequenceReadTask]:
    """Yield the tasks that read the sampled frames of one recording.

    Args:
        source: The recording.
        packet_index: Its packet index.
        weights: Sampling weights of shape (frame_count,). Frames with weight 0 are not read.
        read_options: How the frames are decoded and preprocessed.
        min_frame_interval: Minimum seconds between retained frames.
        sequence_length: Long runs are split at keyframes, about every this many retained frames.
    """
    stride = compute_stride(packet_index, min_frame_interval)
    task_length = sequence_length * stride  # in input frames
    interval = choose_read_interval(packet_index, min_frame_interval, read_options.frame_interval)
    read_options = read_options._replace(frame_interval=interval)
    run_bounds = np.flatnonzero(np.diff(weights > 0, prepend=False, append=False)).reshape(-1, 2)
    for run_start, run_stop in run_bounds.tolist() if packet_index.frame_count else [(0, 0)]:
        split_indexes = [run_start]
        weight = float(weights[run_start:run_stop].mean(dtype=float)) if run_stop else 1.0
        for target_index in range(run_start, run_stop - task_length // 2, task_length):
            keyframe_index = packet_index.find_seek_point_by_frame(target_index).frame_index
            if keyframe_index > split_indexes[-1] + task_length // 2:
                split_indexes.append(keyframe_index)
        for task_start, task_stop in pairwise([*split_indexes, run_stop]):
            seek_point = packet_index.find_seek_point_by_frame(task_start)
            # Align to the stride, to retain the same frames as a scan does.
            aligned_start = task_start + -task_start % stride
            frame_count = (
                None
                if task_stop == packet_index.frame_count
                else task_stop + -task_stop % stride - aligned_start
            )
            skip_count = aligned_start - seek_point.frame_index
            yield SequenceReadTask(
                source,
                read_options,
                min_frame_interval,
                seek_point,
                skip_count,
                frame_count,
                task_start > run_start,
                weight,
            )


def read_sequences(task: SequenceReadTask) -> SequenceReadResult:
    """Decode the frames of `task`. This runs in a worker."""
    source, read_options, min_frame_interval, seek_point, skip_count, frame_count, _, weight = task
    runs, read_frame_count, read_log = list[list[tuple[float, Pyramid]]](), 0, ReadLog()
    with closing(source.read_frames(read_options, read_log, seek_point, skip_count)) as frames:
        is_discontinuity = True
        for timestamp, pyramid, is_skipped in islice(
            frames, skip_count, frame_count and skip_count + frame_count
        ):
            raise_if_cancelled()
            read_frame_count += bool(pyramid or is_skipped)
            if pyramid is None:
                is_discontinuity |= not is_skipped
                continue
            if is_discontinuity or pyramid.frame_size != runs[-1][-1][1].frame_size:
                runs.append([])
            elif timestamp - runs[-1][-1][0] < min_frame_interval:
                continue
            runs[-1].append((timestamp, pyramid))
            is_discontinuity = False
    # Each run is released once it is copied, which bounds the peak memory.
    sequences = [FrameSequence.from_pyramids(runs.pop(0), weight) for _ in range(len(runs))]
    return SequenceReadResult(sequences, read_frame_count, read_log)
