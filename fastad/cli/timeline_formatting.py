"""The heading, event table and coverage of one timeline, as `detect` prints them."""

import math
import os
import shutil
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from itertools import takewhile

from fastad.cli.formatting import format_table
from fastad.core.event_ranking import EventRanking, RankedEvent
from fastad.core.frame_scores import FrameScores
from fastad.core.quick_coverage import format_guarantee_limit
from fastad.core.result import Result
from fastad.core.timeline_text import (
    describe_missing_footage,
    describe_normal_activity,
    describe_unscanned_footage,
)
from fastad.core.timelines import Timeline, build_timelines
from fastad.utils.clock_text import ClockFormatter
from fastad.utils.text import escape_unprintable, format_count
from fastad.utils.time_ranges import MAX_ROUNDING_GAP_SECONDS, sum_durations
from fastad.utils.timecodes import FULL_RANGE, format_duration, format_timecode

_DEFAULT_WIDTH = 100


@dataclass
class TimelineSummary:
    """What the terminal shows of one timeline. It holds no per-frame scores.

    Attributes:
        ranking: The timeline's events.
        track_starts: For each result so far, the time at which each of its tracks starts, by ID.
        has_near_misses: Whether `--top` would list something if there are no events.
        elapsed_seconds: Wall-clock time of the last result's scan.
        stream_label: What distinguishes the video track from the others of its file, if any.
    """

    ranking: EventRanking
    track_starts: dict[Result, dict[str, float]] = field(default_factory=dict)
    has_near_misses: bool = False
    elapsed_seconds: float = 0.0
    stream_label: str = ""

    def add_result(self, result: Result) -> None:
        """Add the `result` of one video stream."""
        tracks = result.tracks if isinstance(result.frames, FrameScores) else []
        self.track_starts[self.ranking.add_result(result)] = {t.id: t.start for t in tracks}
        self.has_near_misses |= bool(result.near_misses)

    def build_timeline(self) -> Timeline | None:
        """Return the timeline of the results so far, or None if no frame was read."""
        return next(iter(build_timelines(self.track_starts)), None)


def format_timeline(
    timeline: Timeline, summary: TimelineSummary, max_rows: int | None, is_partial: bool
) -> str:
    """Format one camera's heading, its events by descending score, and what was not scanned.

    Args:
        timeline: The timeline of `summary`.
        summary: Its events and tracks.
        max_rows: The number of events to list if there are several files, or None for all.
        is_partial: Whether the scan ended before the timeline did.
    """
    entries = summary.ranking.list_entries()
    if len(summary.track_starts) == 1:
        (result,) = timeline.offsets
        heading, sentences = _format_file_heading(result, summary), []
        table = _format_file_table(result, entries)
    else:
        heading = _format_camera_heading(timeline, summary)
        table = _format_camera_table(timeline, entries[:max_rows])
        sentences = _describe_omitted_events(entries, max_rows)
        # The files that a partial scan has not reached are not missing.
        sentences += [] if is_partial else describe_missing_footage(timeline)
        sentences += describe_unscanned_footage(timeline)
    if is_partial:
        sentences.append("This list is partial: the scan stopped before it was complete.")
    if not entries:
        table = _describe_no_events(timeline, summary, is_partial)
    return "\n\n".join(
        filter(None, [heading, table, "\n".join(map(escape_unprintable, sentences))])
    )


def get_guarantee(results: Iterable[Result]) -> float:
    """Return the longest guarantee of `results` in seconds, or 0 if none was only sampled."""
    return max((result.quick.guarantee for result in results if result.quick), default=0.0)


def _format_file_heading(result: Result, summary: TimelineSummary) -> str:
    start, end = result.scanned_range
    range_text = format_duration(end)
    if result.scan.time_range != FULL_RANGE:
        range_text = f"{format_timecode(start)} to {format_timecode(end)}"
    speed_text = "in an earlier run"
    if not result.is_reused:
        seconds = summary.elapsed_seconds
        speed_text = f"in {format_duration(seconds)} ({(end - start) / seconds:.0f}x real time)"
    parts = [range_text, *_describe_training([result]), f"scanned {speed_text}"]
    lines = [
        f"{escape_unprintable(result.path)}{summary.stream_label}  {', '.join(parts)}",
        f"{result.frame_count:,} frames read, {result.scan.analyzed_frame_count:,} analyzed",
        *([result.quick.describe(end - start)] if result.quick else []),
    ]
    return "\n".join(lines)


def _format_camera_heading(timeline: Timeline, summary: TimelineSummary) -> str:
    results, ranges, parts = list(timeline.offsets), timeline.scanned_ranges, []
    if timeline.epoch is not None and ranges:
        start, end = timeline.get_time(ranges[0].start), timeline.get_time(round(ranges[-1].end))
        parts.append(ClockFormatter([start, end], always_date=True).format_range(start, end))
    parts.append(
        f"{format_duration(sum_durations(ranges))} in {format_count(len(results), 'file')}"
    )
    if results[0].scan.tracks_objects and results[0].normal_activity:  # not reranked
        parts.append(format_count(_count_objects(timeline, summary), "object"))
    prefix = _find_common_prefix([result.path for result in summary.track_starts])
    details = ([f"{prefix}*"] if prefix else []) + _describe_training(results)
    lines = f"{timeline.name}  {', '.join(parts)}", ", ".join(details)
    return "\n".join(escape_unprintable(line) for line in lines if line)


def _describe_training(results: list[Result]) -> list[str]:
    """Return a phrase on the models of `results`, if those were fitted on the inputs."""
    file_counts = {
        result.camera.view: result.scan.view_file_count
        for result in results
        if result.camera and result.scan.view_file_count
    }
    if len(file_counts) > 1:
        return [f"trained on each of its {len(file_counts)} views"]
    return [
        f"trained on the {count:,} files of view {view}"
        if count > 1
        else "trained on the recording itself"
        for view, count in file_counts.items()
    ]


def _count_objects(timeline: Timeline, summary: TimelineSummary) -> int:
    """Count the distinct tracks, except those that start in footage which an earlier file has."""
    track_ids, end = set[str](), -math.inf
    for result, offset in timeline.offsets.items():
        min_start = end - offset - MAX_ROUNDING_GAP_SECONDS
        starts = summary.track_starts[result]
        track_ids.update(track_id for track_id, start in starts.items() if start >= min_start)
        end = max(end, offset + result.duration)
    return len(track_ids)


def _find_common_prefix(texts: Collection[str], separators: str = f"-_ /{os.sep}") -> str:
    """Return the longest common prefix of `texts` that ends with one of `separators`."""
    pairs = takewhile(lambda pair: pair[0] == pair[1], zip(min(texts), max(texts), strict=False))
    prefix = "".join(character for character, _ in pairs)
    return prefix[: max(map(prefix.rfind, separators)) + 1]


def _format_file_table(result: Result, entries: list[RankedEvent]) -> str:
    times = [entry.event.time for entry in entries if entry.event.time]
    formatter = ClockFormatter(
        [*times, *filter(None, result.recording.clock or ())], always_date=True
    )
    columns = {"time": list(map(formatter.format_time, times))} if times else {}
    columns["start"] = [format_timecode(entry.event.start) for entry in entries]
    boxes = [
        "{2}x{3} at {0},{1}".format(*event.box)
        if result.camera and result.camera.is_localized(event.box)
        else "all"
        for _, event, *_ in entries
    ]
    return _format_event_table(entries, columns, {"box": boxes})


def _format_camera_table(timeline: Timeline, entries: list[RankedEvent]) -> str:
    """Format `entries` with their files, without their common prefix if the table is too wide."""
    paths = {result.path for result in timeline.offsets}
    names = {path: os.path.basename(path) for path in paths}
    if len(set(names.values())) < len(paths):
        directory = _find_common_prefix(paths, f"/{os.sep}")
        names = {path: path.removeprefix(directory) for path in paths}
    starts = [entry.event.start for entry in entries]

    def format_with_prefix_length(length: int) -> str:
        files = ["*" * bool(length) + names[entry.result.path][length:] for entry in entries]
        if timeline.epoch is None:
            columns = {"file": files, "start": list(map(format_timecode, starts))}
            return _format_event_table(entries, columns, {})
        formatter = timeline.clock_formatter
        times = [formatter.format_time(e.event.time) if e.event.time else "" for e in entries]
        offsets = ["{:02}:{:02}".format(*divmod(int(start), 60)) for start in starts]
        return _format_event_table(entries, {"time": times}, {"file": files, "at": offsets})

    table = format_with_prefix_length(0)
    if max(map(len, table.splitlines())) <= shutil.get_terminal_size((_DEFAULT_WIDTH, 0)).columns:
        return table
    return format_with_prefix_length(len(_find_common_prefix(names.values())))


def _format_event_table(
    entries: list[RankedEvent],
    leading_columns: dict[str, list[str]],
    trailing_columns: dict[str, list[str]],
) -> str:
    """Format `entries`, with further columns before their length and after their score."""
    columns = {
        "#": [f"{rank:2}" for rank in range(1, len(entries) + 1)],
        **leading_columns,
        "length": [format_duration(entry.event.end - entry.event.start) for entry in entries],
        "score": [f"{entry.event.score:.1f}" for entry in entries],
        **trailing_columns,
        "why": [
            event.reason + " (under the threshold)" * (event.score < (result.threshold or 0))
            for result, event, *_ in entries
        ],
    }
    rows = [list(map(escape_unprintable, row)) for row in zip(*columns.values(), strict=True)]
    alignments = "".join(">" if name in {"#", "length", "score", "at"} else "<" for name in columns)
    return format_table([list(columns), *rows], alignments)


def _describe_omitted_events(entries: list[RankedEvent], max_rows: int | None) -> list[str]:
    if max_rows is None or not (omitted := [entry.event for entry in entries[max_rows:]]):
        return []
    text = f"{format_count(len(omitted), 'more event')} with a score up to {omitted[0].score:.1f}"
    if fault_count := sum(event.cue == "camera" for event in omitted):
        text += f", including {format_count(fault_count, 'camera fault')}"
    return [f"{text}. --top {len(entries)}, --report or a pipe lists all."]


def _describe_no_events(timeline: Timeline, summary: TimelineSummary, is_partial: bool) -> str:
    is_complete = all(result.complete for result in summary.track_starts) and not is_partial
    text = "No events" if is_complete else "No events in the part that was read"
    if guarantee := get_guarantee(timeline.offsets):
        text += f", but {format_guarantee_limit(guarantee)}"
    hint = "Add --top 5 to see the highest-scoring events." * summary.has_near_misses
    return " ".join(filter(None, [f"{text}.", describe_normal_activity([timeline]), hint]))
