"""Corrections to the score rows in and around the ranges that were only sampled."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fastad.batch.quick.keyframe_changes import CLOCK_BAND_FRACTION
from fastad.core.frame_scores import FrameScores
from fastad.core.observations import Observations
from fastad.core.quick_coverage import SampledRange
from fastad.core.score_rows import ActivityFlag, get_sampling_intervals
from fastad.methods.objects.foreground import BLOBS_TABLE, FRAMES_TABLE
from fastad.model import Model
from fastad.scoring.sequence_scorer import get_context_seconds
from fastad_ext.objects import BLOB_COLUMNS

_MAX_JUMP_SPACING = 1.25  # in keyframe intervals


def correct_sampled_rows(
    frames: FrameScores, ranges: Sequence[SampledRange], model: Model
) -> FrameScores:
    """Return `frames`, which `model` scored, without the side effects of repeating keyframes.

    They are numbered from 0, and have not passed through the object scorer. Their rows are
    modified in place. `ranges` are where keyframes were repeated.
    """
    _flag_rows(frames.rows, ranges, get_context_seconds(model))
    if BLOBS_TABLE not in frames.observations:
        return frames
    return replace(frames, observations=_drop_clock_blobs(frames, ranges, model.roi.shape[0]))


def _drop_clock_blobs(
    frames: FrameScores, ranges: Sequence[SampledRange], image_height: int
) -> Observations:
    """Return the observations of `frames` without the sampled rows' blobs where a clock can be.

    Between repeated keyframes a blob has no jitter, so a clock's digits would seem to travel.
    """
    blobs, analyzed = frames.observations[BLOBS_TABLE], frames.observations[FRAMES_TABLE].copy()
    top, bottom = (blobs["columns"][:, BLOB_COLUMNS.index(name) - 1] for name in ("top", "bottom"))
    band_height = CLOCK_BAND_FRACTION * image_height
    is_dropped = (bottom <= band_height) | (top >= image_height - band_height)
    is_dropped &= get_sampling_intervals(ranges, frames.rows["time"][blobs["frame_index"]]) > 0
    analyzed_indexes = np.arange(len(analyzed)).repeat(analyzed["blob_count"])
    analyzed["blob_count"] = np.bincount(analyzed_indexes[~is_dropped], minlength=len(analyzed))
    tables = {FRAMES_TABLE: analyzed, BLOBS_TABLE: blobs[~is_dropped]}
    return Observations({**frames.observations, **tables})


def _flag_rows(
    rows: np.ndarray, ranges: Sequence[SampledRange], context_seconds: tuple[float, float]
) -> None:
    """Set APPROXIMATE in the `rows` that depend on `ranges`, and JUMP between noisy keyframes.

    A repeated keyframe is static. Where the keyframes themselves show sensor noise, the camera is
    live, and the freeze detector must not learn that it is often static.

    Args:
        rows: Shape (frames,), dtype `SCORE_ROW_DTYPE`. Modified in place.
        ranges: The ranges in which keyframes were repeated.
        context_seconds: The seconds before and after a frame that affect its row.
    """
    times, flags = np.ascontiguousarray(rows["time"]), rows["activity"]
    lookback_seconds, lookahead_seconds = context_seconds
    for start, end, _ in ranges:
        first, stop = times.searchsorted([start - lookahead_seconds, end + lookback_seconds])
        flags[first:stop] |= ActivityFlag.APPROXIMATE.value
    jump_times = np.r_[-np.inf, times[flags & ActivityFlag.JUMP.value > 0], np.inf]
    spacings = np.diff(jump_times)[jump_times.searchsorted(times, "right") - 1]
    is_live = spacings < _MAX_JUMP_SPACING * get_sampling_intervals(ranges, times)
    flags[is_live] = flags[is_live] & ~np.uint8(ActivityFlag.STATIC) | ActivityFlag.JUMP.value
