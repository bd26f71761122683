"""Sentences on what a timeline covers, for the terminal and the report."""

import os
from collections.abc import Iterable, Sequence

from fastad.core.quick_coverage import QuickCoverage, merge_sampled_ranges, shift_sampled_ranges
from fastad.core.result import Result
from fastad.core.timelines import Timeline, get_scanned_ranges
from fastad.utils.text import format_count
from fastad.utils.time_ranges import sum_durations
from fastad.utils.timecodes import FULL_RANGE, format_duration, format_timecode

_MAX_LISTED_FILES = 3


def describe_missing_footage(timeline: Timeline) -> list[str]:
    """Return a sentence on the time between the files of `timeline` with no footage, if any."""
    ranges = timeline.missing_ranges
    return [f"Missing footage: {timeline.describe_ranges(ranges)}."] if ranges else []


def describe_unscanned_footage(timeline: Timeline) -> list[str]:
    """Return sentences on the footage of `timeline` that was not scanned, or was only sampled."""
    results = [result for result in timeline.offsets if not result.alert]
    sentences = []
    if results and (ranges := timeline.unscanned_ranges):
        has_clock = timeline.epoch is not None
        text = timeline.describe_ranges(ranges) if has_clock else ""
        sentences.append(f"Not scanned: {text or format_duration(sum_durations(ranges))}.")
    for start, end in sorted({result.scan.time_range for result in results} - {FULL_RANGE}):
        end_text = "the end" if end == FULL_RANGE.end else format_timecode(end)
        sentences.append(f"Only {format_timecode(start)} to {end_text} of each file was requested.")
    if timeline.failed_results:
        sentences.append(_describe_files(timeline.failed_results, "could not be scanned"))
    if partial_results := [result for result in results if not result.complete]:
        sentences.append(_describe_files(partial_results, "could be read only in part"))
    if any(result.quick for result in results):
        sampled_ranges = merge_sampled_ranges(
            sampled_range
            for result, offset in timeline.offsets.items()
            if result.quick
            for sampled_range in shift_sampled_ranges(result.quick.sampled_ranges, offset)
        )
        coverage = QuickCoverage(tuple(sampled_ranges))
        sentences.append(coverage.describe(sum_durations(timeline.scanned_ranges)))
    return sentences


def _describe_files(results: Sequence[Result], predicate: str) -> str:
    names = ", ".join(os.path.basename(result.path) for result in results[:_MAX_LISTED_FILES])
    if (omitted_count := len(results) - _MAX_LISTED_FILES) > 0:
        names += f" and {omitted_count:,} more"
    return f"{format_count(len(results), 'file')} {predicate}: {names}."


def describe_normal_activity(timelines: Iterable[Timeline]) -> str:
    """Return a sentence on the activity that raised no event, or "" if it was not measured."""
    total_seconds = object_seconds = weather_seconds = 0.0
    for timeline in timelines:
        file_seconds = {r: sum_durations(get_scanned_ranges(r)) for r in timeline.offsets}
        # Overlapping files share their time.
        weight = sum_durations(timeline.scanned_ranges) / max(sum(file_seconds.values()), 1e-9)
        for result, seconds in file_seconds.items():
            if activity := result.normal_activity:
                total_seconds += weight * seconds
                object_seconds += weight * activity.objects
                weather_seconds += weight * activity.weather
    if not total_seconds:
        return ""
    text = f"{format_duration(object_seconds)} of moving objects"
    text += f" ({object_seconds / total_seconds:.0%} of the time)"
    if weather_seconds > 0:
        text += f", and {format_duration(weather_seconds)} of rain or moving shadows"
    return f"Activity taken as normal: {text}."
