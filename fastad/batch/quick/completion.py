"""Completion of a cached quick scan to a full one, without decoding its exact parts again.

The GOPs deep inside such a part are skipped. The rows that this affects are then replaced by the
cached ones, so the result equals that of a single full scan.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from fastad.batch.quick.samplers import ByteRangeSampler
from fastad.batch.scans import Scan
from fastad.core.frame_scores import FrameScores
from fastad.core.score_rows import is_approximate
from fastad.errors import InputError
from fastad.methods.objects.foreground import FRAMES_TABLE
from fastad.scoring.sequence_scorer import get_context_seconds
from fastad.sources.base import Source
from fastad.sources.video_file import VideoFile
from fastad.utils.runs import split_runs
from fastad.video.frames import FrameRate

_MARGIN_SECONDS = 1.0  # for the error of indexed times, and for reordered frames


def find_skippable_ranges(scan: Scan) -> list[tuple[float, float]]:
    """Return the (start, end) seconds of the frames that affect only exact rows of `scan`."""
    if scan.read_log.error_message or scan.read_log.corrupt_ranges:
        return []  # only decoding finds the corruption again
    lookback_seconds, lookahead_seconds = get_context_seconds(scan.model)
    times, is_inexact = scan.frames.rows["time"], is_approximate(scan.frames.rows)
    ranges = (
        (
            float(times[run.start]) + lookahead_seconds + _MARGIN_SECONDS,
            float(times[run.stop - 1]) - lookback_seconds - _MARGIN_SECONDS,
        )
        for run in split_runs(is_inexact)
        if not is_inexact[run.start]
    )
    return [(start, end) for start, end in ranges if start < end]


def attach_completion_sampler(
    source: Source, skippable_ranges: Sequence[tuple[float, float]], frame_rate: FrameRate
) -> bool:
    """Make later reads of `source` skip the GOPs in `skippable_ranges`, and return if any exist."""
    if not (skippable_ranges and isinstance(source, VideoFile)):
        return False
    byte_ranges = []
    with suppress(InputError):  # the scan reports it
        index = source.index_packets(frame_rate)
        for start, end in skippable_ranges:
            is_inside = (index.seek_times >= start) & (index.seek_times <= end)
            if len(offsets := index.seek_points[is_inside, 1]) > 1:
                byte_ranges.append((int(offsets[0]), int(offsets[-1])))
    if byte_ranges:
        source.sampler = ByteRangeSampler(byte_ranges)
    return bool(byte_ranges)


def complete_scan(scan: Scan, quick_scan: Scan, is_joined: bool) -> Scan:
    """Return `scan` with its approximate rows replaced by those of `quick_scan`.

    Args:
        scan: A file's scan that skipped the `find_skippable_ranges` of `quick_scan`.
        quick_scan: The file's cached quick scan.
        is_joined: Whether the file is one of several. Its count of analyzed frames then derives
            from the frame times alone, and needs no correction.
    """
    times, cached_times = scan.frames.rows["time"], quick_scan.frames.rows["time"]
    is_inexact, parts = is_approximate(scan.frames.rows), []
    for run in split_runs(is_inexact):
        if is_inexact[run.start]:
            bounds = times[run.start] - 1e-6, times[run.stop - 1] + 1e-6
            parts.append(quick_scan.frames[slice(*cached_times.searchsorted(bounds).tolist())])
        else:
            parts.append(scan.frames[run])
    frames = FrameScores.concatenate(parts).renumber(0)
    analyzed_count = scan.stats.analyzed_frame_count
    if not is_joined:
        analyzed_count += _count_analyzed_frames(frames) - _count_analyzed_frames(scan.frames)
    return scan._replace(
        frames=frames,
        stats=replace(scan.stats, analyzed_frame_count=analyzed_count),
        read_log=replace(scan.read_log, sampled_ranges=[]),
    )


def _count_analyzed_frames(frames: FrameScores) -> int:
    return len(frames.observations.get(FRAMES_TABLE, np.empty(0)))
