"""Assignment of verdicts to results, with validation against the video's duration."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, suppress

from fastad.core.diagnostics import DiagnosticHandler
from fastad.core.result import Result
from fastad.errors import InputError, LabelError
from fastad.labels.verdicts import Verdict, read_verdicts
from fastad.review.result_sources import find_scanned_source, get_frame_rate, get_readable_range
from fastad.review.verdict_matching import VerdictMatcher
from fastad.sources.base import ReadOptions, Source
from fastad.sources.discovery import find_sources
from fastad.utils.files import StrPath
from fastad.utils.timecodes import CLIP_PADDING_SECONDS, format_timecode
from fastad.video.frames import FrameRate
from fastad.video.read_log import ReadLog

# Tolerance for a verdict that ends after its video. One exported from a report may continue, for
# up to the maximum event duration, in a following file that is not among the inputs.
_MAX_OVERRUN_SECONDS, _MAX_EXPORTED_OVERRUN_SECONDS = 1.0, 300.0
_MIN_ASSUMED_FPS = 0.1  # for video without timestamps, while the model's frame rate is unknown


def assign_verdicts(
    paths: StrPath | Iterable[StrPath], results: Sequence[Result], report: DiagnosticHandler
) -> dict[Result, list[Verdict]]:
    """Read the verdict files at `paths`, and return the verdicts of each result that has any.

    `report` is called for verdicts that are skipped, or matched to a renamed file.

    Raises:
        LabelError: A file is malformed, or a verdict matches none of `results` or exceeds its
            video's duration.
    """
    return match_verdicts(read_verdicts(paths), results, report)


def match_verdicts(
    verdicts: Sequence[Verdict], results: Sequence[Result], report: DiagnosticHandler
) -> dict[Result, list[Verdict]]:
    """Implement `assign_verdicts` for `verdicts` that have been read."""
    matches = VerdictMatcher(results, report).match_inputs(verdicts)
    verdicts_by_result = {results[index]: verdicts for index, verdicts in matches.items()}
    for result, verdicts in verdicts_by_result.items():
        _check_result_duration(result, verdicts)
    return verdicts_by_result


def find_adjacent_results(results: Sequence[Result]) -> dict[Result, dict[Result, float]]:
    """Map each of `results` to its adjacent results and their start offsets in seconds."""
    by_file = {
        (result.results_path, result.path, result.recording.stream): result for result in results
    }
    adjacent: dict[Result, dict[Result, float]] = {result: {} for result in results}
    for result in results:
        for neighbor in result.recording.adjacent_files:
            if other := by_file.get((result.results_path, neighbor.path, result.recording.stream)):
                adjacent[result][other], adjacent[other][result] = neighbor.offset, -neighbor.offset
    for first, second, offset in _find_overlapping_clips(results):
        adjacent[first][second], adjacent[second][first] = offset, -offset
    return adjacent


def list_nearby_verdicts(
    results: Sequence[Result], verdicts: dict[Result, list[Verdict]]
) -> dict[Result, list[Verdict]]:
    """Map each of `results` to its `verdicts` and those of adjacent results, in its own time."""
    return {
        result: [
            verdict.shift_time(offset)
            for other, offset in ({result: 0.0} | adjacent_results).items()
            for verdict in verdicts.get(other, ())
        ]
        for result, adjacent_results in find_adjacent_results(results).items()
    }


def _find_overlapping_clips(results: Sequence[Result]) -> Iterator[tuple[Result, Result, float]]:
    """Yield pairs of alert results whose clips may share frames, with the second's offset."""
    clips = sorted(
        ((r.alert, r.recording.clock, r) for r in results if r.alert and r.recording.clock),
        key=lambda clip: (clip[0].source, clip[0].offset),
    )
    for index, (alert, clock, result) in enumerate(clips):
        # The padding after an event is no longer than that before it, except at the camera's start.
        end = result.duration + max(result.scanned_range.start, CLIP_PADDING_SECONDS)
        for other_alert, other_clock, other in map(clips.__getitem__, range(index + 1, len(clips))):
            offset = other_alert.offset - alert.offset
            if other_alert.source != alert.source or offset > end:
                break
            # Camera time restarts with each run, so the wall-clock times must be close too.
            if abs((other_clock.start - clock.start).total_seconds()) <= end + CLIP_PADDING_SECONDS:
                yield result, other, offset


def check_verdicts(paths: Iterable[StrPath], video_paths: Sequence[str], fps: float | None) -> None:
    """Raise, before a scan, the errors that `assign_verdicts` is certain to raise after it.

    Args:
        paths: Verdict files.
        video_paths: Inputs of the scan.
        fps: Frame rate of inputs without timestamps, if given.
    """
    streams = [stream for source in find_sources(video_paths) for stream in source.list_streams()]
    matches = VerdictMatcher(streams, lambda note: None).match_inputs(read_verdicts(paths))
    for index, verdicts in matches.items():
        last_verdict = max(verdicts, key=lambda verdict: verdict.time_range.start)
        with suppress(InputError):  # the scan reports it
            if streams[index].size_bytes:  # a pipe can be read only once
                frame_rate = FrameRate.from_fps(fps, _MIN_ASSUMED_FPS)
                check_source_duration(
                    streams[index], frame_rate, last_verdict, last_verdict.time_range.start
                )


def _check_result_duration(result: Result, verdicts: Sequence[Verdict]) -> None:
    end = result.known_duration
    is_scanned_to_end = (
        not (result.error or result.alert) and result.scan.time_range.end == math.inf
    )
    for verdict in verdicts:
        if verdict.time_range.start < end and get_min_duration(verdict) < max(
            end, get_readable_range(result).end
        ):
            continue
        if is_scanned_to_end:
            raise create_overrun_error(verdict, end)
        with suppress(InputError):  # reported later, when the frames are decoded
            check_source_duration(
                find_scanned_source(result),
                get_frame_rate(result),
                verdict,
                get_min_duration(verdict),
            )


def get_min_duration(verdict: Verdict) -> float:
    """Return the video duration in seconds that `verdict` requires to be valid."""
    max_overrun = _MAX_EXPORTED_OVERRUN_SECONDS if verdict.content_id else _MAX_OVERRUN_SECONDS
    return max(verdict.time_range.start, verdict.time_range.end - max_overrun)


def check_source_duration(
    source: Source, frame_rate: FrameRate, verdict: Verdict, min_duration: float
) -> None:
    """Check that `source` is longer than the `min_duration` seconds that `verdict` requires.

    `frame_rate` applies if the source has no timestamps.

    Raises:
        LabelError: The source is too short.
        InputError: The source cannot be read.
    """
    packet_index, end = source.index_packets(frame_rate, min_duration + 1), 0.0
    read_options = ReadOptions(frame_rate, skip_before_time=min_duration)
    with closing(
        source.read_frames(
            read_options, ReadLog(), packet_index.find_seek_point_by_time(min_duration)
        )
    ) as frames:
        for frame in frames:
            if (end := frame.time + packet_index.frame_duration) > min_duration:
                return
    raise create_overrun_error(verdict, end)


def create_overrun_error(verdict: Verdict, duration: float) -> LabelError:
    """Return the error for a `verdict` that exceeds its video's `duration` in seconds."""
    start, end = format_timecode(verdict.time_range.start), format_timecode(verdict.time_range.end)
    return LabelError(
        f"{verdict.location}: {start} to {end} is beyond "
        f"the end of {verdict.video_path}, which ends at {format_timecode(duration)}"
    )
