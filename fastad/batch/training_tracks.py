"""Selection and embedding of the normal tracks that `fit --embed` stores in a model."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from fastad.batch.object_scans import ScanObjectScorer
from fastad.batch.scans import Scan, scan_sources
from fastad.core.context import ExecutionContext
from fastad.errors import InputError
from fastad.methods.training_tracks import MAX_TRAINING_CROP_COUNT, TrainingTracks
from fastad.model import Model
from fastad.recognition.crops import Crop
from fastad.recognition.embedding import embed_crops, list_crops
from fastad.recognition.protocol import TRACK_KEY_BITS, TrackEncoder
from fastad.recognition.sampler import TrackSampler
from fastad.schemas.model import TrainingTracksSchema
from fastad.sources.base import Source
from fastad.sources.trimmed import trim_source
from fastad.utils.timecodes import TimeRange
from fastad.video.frames import FrameRate

# The footage that is scanned for tracks: at most this many streams and seconds, in excerpts.
_MAX_STREAM_COUNT, _MAX_SECONDS, _MAX_EXCERPT_SECONDS = 240, 7200.0, 120.0


class _Excerpt(NamedTuple):
    stream: Source
    trimmed_stream: Source


def embed_training_tracks(
    model: Model,
    sources: list[Source],
    time_range: TimeRange,
    frame_rate: FrameRate,
    encoder: TrackEncoder,
    context: ExecutionContext,
) -> Model:
    """Return `model` with a sample of the tracks in `time_range` of its training `sources`.

    Unreadable footage is skipped, since fitting has reported it.
    """
    excerpts = list(_select_excerpts(sources, time_range, frame_rate))
    trimmed_streams = [excerpt.trimmed_stream for excerpt in excerpts]
    scans = scan_sources(trimmed_streams, lambda source: (source, model), frame_rate, context)
    candidates = list[tuple[int, Crop]]()  # with the index of its excerpt
    for index, scan in enumerate(scans):
        if isinstance(scan, Scan):
            samples = TrackSampler().push(ScanObjectScorer(model).score_scan(scan).frames)
            candidates += [(index, crop) for crop in list_crops(samples)]
    selection = np.random.default_rng(0).permutation(len(candidates))[:MAX_TRAINING_CROP_COUNT]
    track_keys, crops = list[int](), list[Crop]()

    def report_progress(crop_count: int, fraction: float) -> None:
        context.progress("embedding", (len(crops) + fraction * crop_count) / len(selection))

    selected = (candidates[index] for index in sorted(selection))
    for index, group in groupby(selected, itemgetter(0)):
        stream, new_crops = excerpts[index].stream, [crop for _, crop in group]
        on_progress = partial(report_progress, len(new_crops))
        with suppress(InputError):
            embed_crops(stream, frame_rate, new_crops, encoder, on_progress, with_descriptors=True)
            track_keys += [(~index << TRACK_KEY_BITS) + crop.object_id for crop in new_crops]
            crops += new_crops
    shape = len(crops), encoder.dimension
    tracks = TrainingTracks(
        TrainingTracksSchema(encoder_name=encoder.name, encoder_id=encoder.id),
        np.array(track_keys, np.int64),
        np.array([crop.time for crop in crops], np.float64),
        np.array([crop.embedding for crop in crops], np.float16).reshape(shape),
        np.array([crop.descriptor for crop in crops], np.float16).reshape(shape),
    )
    return replace(model, training_tracks=tracks)


def _select_excerpts(
    sources: list[Source], time_range: TimeRange, frame_rate: FrameRate
) -> Iterator[_Excerpt]:
    """Yield all of `time_range` of the streams of `sources`, or evenly spaced parts of that."""
    sources = sources[:: math.ceil(len(sources) / _MAX_STREAM_COUNT)]
    streams = [stream for source in sources for stream in source.list_streams()]
    for stream in streams:
        with suppress(InputError):
            index = stream.index_packets(frame_rate, time_range.end)
            end = min(time_range.end, index.frame_count * index.mean_frame_duration)
            budget_seconds, ranges = _MAX_SECONDS / len(streams), [time_range]
            if end - time_range.start > budget_seconds:
                count = math.ceil(budget_seconds / _MAX_EXCERPT_SECONDS)
                starts = np.linspace(time_range.start, end, count, endpoint=False).tolist()
                ranges = [TimeRange(start, start + budget_seconds / count) for start in starts]
            yield from (_Excerpt(stream, trim_source(stream, item, frame_rate)) for item in ranges)
