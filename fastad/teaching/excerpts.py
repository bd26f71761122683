"""The track samples of a part of a recording, as `detect --ranker` computes them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from fastad.core.events import Event, TrajectoryPoint
from fastad.core.frame_scores import FrameScores
from fastad.core.result import Result
from fastad.core.trajectories import compute_intersection_areas, interpolate_trajectory
from fastad.recognition.embedding import create_sample_batch, embed_crops, list_crops
from fastad.recognition.protocol import SampleBatch, TrackEncoder
from fastad.recognition.sampler import SAMPLE_SECONDS, TrackSample, TrackSampler
from fastad.review.result_sources import find_file_segments, get_frame_rate
from fastad.sources.base import Source
from fastad.sources.concatenated import FileSegment
from fastad.utils.timecodes import TimeRange
from fastad.video.frames import FrameRate

_LOOKBACK_SECONDS = 60.0  # a track's crops depend on its history
_LOOKAHEAD_SECONDS = 1.0  # completes the last samples
_MIN_REGION_OVERLAP = 0.3  # of the smaller box


@dataclass(frozen=True)
class Excerpt:
    """Some tracks of a recording. Times are seconds from the start of one of its files.

    Attributes:
        samples: Their samples, in time order.
        segments: The files, in time order.
        frame_rate: The frame rate of files without timestamps.
    """

    samples: list[TrackSample]
    segments: list[FileSegment]
    frame_rate: FrameRate

    def embed(self, encoder: TrackEncoder) -> SampleBatch:
        """Return one or more `samples` with embeddings, or raise InputError."""
        crops = [crop for crop in list_crops(self.samples) if crop.embedding is None]
        starts = [segment.offset - 1e-6 for segment in self.segments[1:]]
        file_indexes = np.searchsorted(starts, [crop.time for crop in crops])
        for file_index, (source, offset, *_) in enumerate(self.segments):
            file_crops = [crops[index] for index in np.flatnonzero(file_indexes == file_index)]
            embed_crops(source, self.frame_rate, file_crops, encoder, offset_seconds=offset)
        return create_sample_batch(self.samples)


def sample_recording(
    result: Result, time_range: TimeRange, scan_fn: Callable[[Source, TimeRange], FrameScores]
) -> tuple[Excerpt, np.ndarray]:
    """Return all tracks in at least `time_range` of `result`, and the score rows of their frames.

    `scan_fn` returns the frames of a file, with scored objects, in at least a range of its time.

    Raises:
        InputError: The file of `result` is missing or has changed.
    """
    time_range = TimeRange(
        time_range.start - _LOOKBACK_SECONDS, time_range.end + _LOOKAHEAD_SECONDS
    )
    segments, _ = find_file_segments(result, time_range)
    sampler, samples, rows = TrackSampler(), [], []
    for source, offset, *_ in segments:
        frames = scan_fn(source, file_range := time_range.shift(-offset))
        frames = frames[slice(*frames.rows["time"].searchsorted(file_range))].shift_time(offset)
        samples += sampler.push(frames)
        rows.append(frames.rows)
    return Excerpt(samples, segments, get_frame_rate(result)), np.concatenate(rows)


def select_samples(
    samples: Sequence[TrackSample], time_range: TimeRange, region: Sequence[TrajectoryPoint] = ()
) -> list[TrackSample]:
    """Return those of `samples` that overlap `time_range`, and any `region` of a `Verdict`.

    The sample just before counts too, since the last frames of a track are in none.
    """
    start, end = time_range.start - SAMPLE_SECONDS, time_range.end
    selected = [sample for sample in samples if sample.end > start and sample.start < end]
    if not (selected and region):
        return selected
    times = np.array([sample.end for sample in selected])
    regions = interpolate_trajectory(np.array(region, float), times)[:, 1:]
    boxes = np.array([sample.box for sample in selected], float)
    min_areas = np.minimum(regions[:, 2:].prod(axis=1), boxes[:, 2:].prod(axis=1))
    is_inside = compute_intersection_areas(regions, boxes) > _MIN_REGION_OVERLAP * min_areas
    return [selected[index] for index in np.flatnonzero(is_inside)]


def select_event_samples(samples: Sequence[TrackSample], event: Event) -> list[TrackSample]:
    """Return those of `samples` that coincide with the boxes of `event`, if it has any."""
    region = [(time, *box) for time, _, *box in event.trajectory]
    return select_samples(samples, TimeRange(event.start, event.end), region)
