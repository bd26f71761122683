"""Stratified sampling of a bounded number of training frames from recordings."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from datetime import datetime
from functools import partial
from itertools import chain, pairwise

import numpy as np

from fastad.core.context import ExecutionContext
from fastad.core.diagnostics import Diagnostic
from fastad.core.wall_clock_hours import compute_hours_of_day
from fastad.errors import InputError
from fastad.methods.base import SamplingRequirements
from fastad.model import MIN_FRAME_INTERVAL_SECONDS
from fastad.preprocessing.resampling import FrameResampler
from fastad.scoring.scene_cuts import compute_frame_differences, find_scene_cuts
from fastad.sources.base import ReadOptions, Source
from fastad.training.frame_sequence import FrameSequence
from fastad.training.read_intervals import compute_stride, snap_interval
from fastad.training.sequence_reader import (
    SequenceReadTask,
    plan_read_tasks,
    read_sequences,
)
from fastad.video.frames import FrameRate
from fastad.video.packet_index import PacketIndex
from fastad.video.read_log import ReadLog
from fastad.video.timestamps import get_max_gap_seconds

_MAX_CLIP_PYRAMIDS = 1000  # bounds the memory that training needs for one clip


class TrainingSample:
    """Sequences of frame pyramids, sampled from the whole duration of the sources.

    Args:
        sources: The recordings to sample, which the constructor reads.
        frame_budget: Approximate maximum number of frames.
        requirements: The method's sequence length and minimum frame interval.
        read_options: How the frames are decoded and preprocessed. Its `frame_interval` is the
            result of `plan_frame_interval`, or 0.
        context: Workers and callbacks.
        packet_indexes: Packet indexes that need not be built again.
        start_times: Wall-clock time of timestamp 0 of the sources that have one.

    Attributes:
        frame_count: Number of frames in the sample.
        read_frame_count: Number of frames read, including those dropped to lower the frame rate.
        sampled_fraction: Fraction of the input that the sample covers.
        clip_weights: For each clip from `pop_clips`, the relative input time per sampled time.
        clip_hours: For each of those clips, the hour of the day, or None if it is unknown.
        read_options: As passed.
        diagnostics: Distinct warnings from reading the sources.
        partial_read_errors: An error for each source that was read only in part.
    """

    def __init__(
        self,
        sources: list[Source],
        frame_budget: int,
        requirements: SamplingRequirements,
        read_options: ReadOptions,
        context: ExecutionContext,
        packet_indexes: Mapping[Source, PacketIndex] = {},
        start_times: Mapping[Source, datetime | None] = {},
    ) -> None:
        self._start_times = start_times
        self.diagnostics: list[Diagnostic] = []
        self.partial_read_errors: list[InputError] = []
        self.frame_count = 0
        self.read_frame_count = 0
        self._sequences: list[FrameSequence] = []
        self._requirements, self.read_options = requirements, read_options
        all_packet_indexes = index_sources(
            sources, packet_indexes, read_options.frame_rate, context
        )
        weights = _compute_sampling_weights(
            list(all_packet_indexes.values()), frame_budget, requirements
        )
        self.clip_weights: list[float] = []
        self.clip_hours: list[int | None] = []
        self._read_logs = defaultdict[Source, ReadLog](ReadLog)
        self._selected_frame_count = max(1, int(np.count_nonzero(weights)))
        self.sampled_fraction = self._selected_frame_count / max(1, len(weights))
        tasks = list[SequenceReadTask]()
        for source, packet_index in all_packet_indexes.items():
            source_weights = weights[: packet_index.frame_count]
            weights = weights[packet_index.frame_count :]
            tasks += plan_read_tasks(
                source,
                packet_index,
                source_weights,
                read_options,
                requirements.min_frame_interval,
                requirements.sequence_length,
            )
        self._run_read_tasks(tasks, context)

    def estimate_sampled_count(self, frame_count: float) -> float:
        """Estimate how many of `frame_count` consecutive frames can be in the sample."""
        return max(self._requirements.sequence_length, frame_count * self.sampled_fraction)

    def get_dominant_frame_size(self) -> tuple[int, int]:
        """Return the most frequent (width, height) among the sampled frames."""
        frame_counts: Counter[tuple[int, int]] = Counter()
        for sequence in self._sequences:
            frame_counts[sequence.frame_size] += len(sequence.timestamps)
        return frame_counts.most_common(1)[0][0]

    def estimate_frame_interval(self) -> float:
        """Estimate the seconds between frames, from a duration-weighted median.

        The weights are capped, so that one long gap cannot dominate. A planned interval that is
        close to the estimate replaces it.
        """
        intervals = np.concatenate([np.diff(sequence.timestamps) for sequence in self._sequences])
        if not len(intervals):
            return 1.0
        weights = np.minimum(intervals, 25 * np.median(intervals))
        weighted_median = np.quantile(intervals, 0.5, weights=weights, method="inverted_cdf")
        # Timestamps are rounded and jitter, so average the intervals near the median.
        mean_interval = intervals[
            np.abs(intervals - weighted_median) < 0.3 * weighted_median
        ].mean()
        interval = max(MIN_FRAME_INTERVAL_SECONDS, round(float(mean_interval), 9))
        return snap_interval(interval, self.read_options.frame_interval)

    def pop_clips(self, frame_interval: float, cut_lookahead: int) -> list[np.ndarray]:
        """Resample the sequences, and split them at gaps and scene cuts.

        This empties the sample and fills `clip_weights` and `clip_hours`.

        Args:
            frame_interval: Seconds between output frames.
            cut_lookahead: The `lookahead` of `find_scene_cuts`.

        Returns:
            Clips, each uint8 of shape (frame_count, pyramid_pixel_count).
        """
        clips, grid_size = [], self.read_options.roi.grid_size
        max_clip_length = max(
            _MAX_CLIP_PYRAMIDS // grid_size**2, 2 * self._requirements.sequence_length
        )
        while self._sequences:
            sequence = self._sequences.pop(0)
            for timestamp, clip in _resample_sequence(sequence, frame_interval, max_clip_length):
                clips += np.split(
                    clip,
                    find_scene_cuts(compute_frame_differences(clip), frame_interval, cut_lookahead),
                )
                hour = None
                if sequence.start_time:
                    hour = int(compute_hours_of_day(sequence.start_time, np.array([timestamp]))[0])
                self.clip_hours += [hour] * (len(clips) - len(self.clip_hours))
            self.clip_weights += [sequence.weight] * (len(clips) - len(self.clip_weights))
        return clips

    def _run_read_tasks(
        self,
        tasks: list[SequenceReadTask],
        context: ExecutionContext,
    ) -> None:
        read_logs, failures = self._read_logs, list[tuple[Source, InputError]]()
        results = context.pool.try_map(
            read_sequences, tasks, get_name=lambda task: task.source.name
        )
        for task, result in zip(tasks, results, strict=True):
            if isinstance(result, InputError):
                failures.append((task.source, result))
                continue
            read_logs[task.source].extend(result.read_log)
            self.read_frame_count += result.read_frame_count
            for index, sequence in enumerate(result.sequences):
                sequence.start_time = self._start_times.get(task.source)
                self._append_sequence(sequence, task.is_continuation and not index)
            context.progress("sampling", min(1, self.read_frame_count / self._selected_frame_count))
        for source, error in dict(failures).items():
            if source in read_logs:
                read_logs[source].corrupt_count += 1
            else:
                context.report_failure(error)
        self.diagnostics = list(
            dict.fromkeys(chain(*(read_log.diagnostics for read_log in read_logs.values())))
        )
        self.partial_read_errors = [
            InputError(source.name, read_log.error_message)
            for source, read_log in read_logs.items()
            if read_log.error_message
        ]

    def _append_sequence(self, sequence: FrameSequence, is_continuation: bool) -> None:
        self.frame_count += len(sequence.timestamps)
        previous = self._sequences[-1] if is_continuation and self._sequences else None
        if (
            previous
            and previous.frame_size == sequence.frame_size
            and previous.timestamps[-1] < sequence.timestamps[0]
        ):
            previous.timestamps += sequence.timestamps
            previous.pyramid_blocks += sequence.pyramid_blocks
        else:
            self._sequences.append(sequence)


def index_sources(
    sources: list[Source],
    known_packet_indexes: Mapping[Source, PacketIndex],
    frame_rate: FrameRate,
    context: ExecutionContext,
) -> dict[Source, PacketIndex]:
    """Return the packet index of each readable source, and report the others to `context`.

    Args:
        sources: The recordings.
        known_packet_indexes: Packet indexes that need not be built again.
        frame_rate: Frame rate of sources that have no timestamps.
        context: Workers and callbacks.
    """
    results = context.pool.try_map_batched(
        partial(_index_source, frame_rate=frame_rate),
        [source for source in sources if source not in known_packet_indexes],
        get_name=lambda source: source.name,
    )
    packet_indexes = {}
    for index, source in enumerate(sources):
        context.progress("counting frames", index / len(sources))
        packet_index = (
            known_packet_indexes[source] if source in known_packet_indexes else next(results)
        )
        if isinstance(packet_index, InputError):
            context.report_failure(packet_index)
        else:
            packet_indexes[source] = packet_index
    return packet_indexes


def _index_source(source: Source, frame_rate: FrameRate) -> PacketIndex:
    return source.index_packets(frame_rate)


def _compute_sampling_weights(
    packet_indexes: list[PacketIndex], frame_budget: int, requirements: SamplingRequirements
) -> np.ndarray:
    """Return a float16 weight per frame of the concatenated recordings; 0 means not sampled."""
    total_frame_count = sum(packet_index.frame_count for packet_index in packet_indexes)
    strided_frame_count = sum(
        packet_index.frame_count / compute_stride(packet_index, requirements.min_frame_interval)
        for packet_index in packet_indexes
    )
    frame_budget, sequence_length = (
        round(frame_count * total_frame_count / max(1, strided_frame_count))
        for frame_count in (frame_budget, requirements.sequence_length)
    )
    weights = _sample_stratified(total_frame_count, frame_budget, sequence_length).astype(
        np.float16
    )
    if requirements.is_activity_weighted and not weights.all():
        _bias_toward_activity(
            weights,
            np.concatenate([packet_index.activity for packet_index in packet_indexes]),
            frame_budget,
            sequence_length,
        )
    return weights


def _sample_stratified(
    total_frame_count: int, frame_budget: int, sequence_length: int
) -> np.ndarray:
    """Return a boolean frame mask with one sequence per stratum, or all frames if they fit."""
    is_sampled = np.full(total_frame_count, total_frame_count <= frame_budget)
    if total_frame_count > frame_budget:
        bounds = _compute_stratum_bounds(total_frame_count, frame_budget, sequence_length)
        # A random offset in each stratum avoids aliasing with periodic activity, such as a traffic
        # light's cycle.
        for start in np.random.default_rng(0).integers(
            bounds[:-1], bounds[1:] - sequence_length + 1
        ):
            is_sampled[start : start + sequence_length] = True
    return is_sampled


def _bias_toward_activity(
    weights: np.ndarray, activity: np.ndarray, frame_budget: int, sequence_length: int
) -> None:
    """Move the sequence in two of every three strata to a window of high activity, in place.

    This is importance sampling, without which a mostly empty scene would give too few moving
    objects to train on. Each sequence's weight is inversely proportional to its sampling
    probability, which removes the bias.
    """
    rng = np.random.default_rng(0)
    for index, (start, stop) in enumerate(
        pairwise(_compute_stratum_bounds(len(weights), frame_budget, sequence_length))
    ):
        candidate_starts = np.arange(start, stop - sequence_length + 1, sequence_length // 4)
        cumulative_activity = np.cumulative_sum(
            activity[start:stop], dtype=float, include_initial=True
        )
        window_activity = (
            cumulative_activity[candidate_starts - start + sequence_length]
            - cumulative_activity[candidate_starts - start]
        )
        importance = (window_activity - np.median(window_activity)).clip(0) ** 2
        if not importance.any():
            continue
        sequence_start = start + int(weights[start:stop].argmax())
        if index % 3:
            sequence_start = rng.choice(candidate_starts, p=importance / importance.sum())
        relative_probability = (
            1 + 2 * np.interp(sequence_start, candidate_starts, importance) / importance.mean()
        ) / 3
        weights[start:stop] = 0
        weights[sequence_start : sequence_start + sequence_length] = 1 / relative_probability


def _compute_stratum_bounds(
    total_frame_count: int, frame_budget: int, sequence_length: int
) -> np.ndarray:
    return np.linspace(0, total_frame_count, frame_budget // sequence_length + 1).astype(int)


def _resample_sequence(
    sequence: FrameSequence, frame_interval: float, max_clip_length: int
) -> Iterator[tuple[float, np.ndarray]]:
    """Yield `sequence` resampled to `frame_interval`, split at gaps and at `max_clip_length`.

    Each clip comes with its first timestamp. Each pyramid block is released once it has been read.
    """
    resampler, clip = FrameResampler(frame_interval), list[np.ndarray]()
    blocks, previous_timestamp = sequence.pyramid_blocks, sequence.timestamps[0]
    first_timestamp = previous_timestamp
    pyramids = chain.from_iterable(blocks.pop(0) for _ in range(len(blocks)))
    for timestamp, pyramid in zip(sequence.timestamps, pyramids, strict=True):
        if (
            timestamp - previous_timestamp > get_max_gap_seconds(frame_interval)
            or len(clip) >= max_clip_length
        ):
            yield first_timestamp, np.array(clip)
            resampler, clip, first_timestamp = FrameResampler(frame_interval), [], timestamp
        clip += [pixels for _, pixels in resampler.push(timestamp, pyramid)]
        previous_timestamp = timestamp
    yield first_timestamp, np.array(clip)
