"""Text output of a scan: one list per camera, as soon as the camera's last file is done."""

import sys
import time
from collections.abc import Hashable

import click

from fastad.cli.timeline_formatting import TimelineSummary, format_timeline, get_guarantee
from fastad.core.event_ranking import EventRanking
from fastad.core.quick_coverage import format_guarantee_limit
from fastad.core.result import Result
from fastad.core.timelines import ends_timeline, get_timeline_key
from fastad.utils.text import format_count
from fastad.utils.time_ranges import sum_durations
from fastad.utils.timecodes import format_duration

MAX_TERMINAL_ROWS = 25


class TimelinePrinter:
    """Prints each timeline to stdout, and then the totals. Its creation starts their timer.

    Args:
        input_count: Number of results that a complete scan has.
        top: Number of events per timeline, whatever the threshold. If None, the events above the
            threshold are listed; on a TTY, at most `MAX_TERMINAL_ROWS` for a camera's files.

    Attributes:
        event_count: Events of the timelines that have been printed.
    """

    def __init__(self, input_count: int, top: int | None) -> None:
        self._input_count, self._top = input_count, top
        self._max_rows = MAX_TERMINAL_ROWS if top is None and _is_terminal() else None
        self._summaries: dict[Hashable, TimelineSummary] = {}
        self.event_count = self._result_count = self._reused_count = self._incomplete_count = 0
        self._video_seconds = self._guarantee = 0.0
        self._start_time = self._last_result_time = time.perf_counter()
        self._separator = ""

    def add_result(self, result: Result) -> None:
        """Add the `result` of the next input, before `top` is applied."""
        elapsed_seconds = time.perf_counter() - self._last_result_time
        self._result_count += 1
        self._reused_count += result.is_reused
        self._incomplete_count += not result.complete
        for stream in result.streams or [result]:
            key = get_timeline_key(stream)
            summary = self._summaries.setdefault(key, TimelineSummary(EventRanking(self._top)))
            summary.add_result(stream)
            summary.elapsed_seconds = max(elapsed_seconds, stream.scan.elapsed_seconds)
            if result.streams:
                summary.stream_label = f" (video track {stream.recording.stream + 1})"
            if ends_timeline(stream):
                self._print_timeline(self._summaries.pop(key), is_partial=False)
        self._last_result_time = time.perf_counter()

    def flush(self) -> None:
        """Print the remaining timelines and the totals, as partial if results are outstanding."""
        is_partial = self._result_count < self._input_count
        for key in list(self._summaries):
            self._print_timeline(self._summaries.pop(key), is_partial)
        if self._input_count > 1 and self._result_count:
            self._print_block(self._format_totals(is_partial))

    def _print_timeline(self, summary: TimelineSummary, is_partial: bool) -> None:
        if timeline := summary.build_timeline():
            self.event_count += len(summary.ranking.list_entries())
            self._video_seconds += sum_durations(timeline.scanned_ranges)
            self._guarantee = max(self._guarantee, get_guarantee(timeline.offsets))
            self._print_block(format_timeline(timeline, summary, self._max_rows, is_partial))

    def _print_block(self, text: str) -> None:
        click.echo(self._separator + text)
        self._separator = "\n"

    def _format_totals(self, is_partial: bool) -> str:
        parts = [
            f"Only {self._result_count:,} of " * is_partial + f"{self._input_count:,} inputs",
            f"{format_duration(self._video_seconds)} of footage",
        ]
        parts += [f"{self._reused_count:,} from an earlier run"] if self._reused_count else []
        parts += [f"{self._incomplete_count:,} incomplete"] if self._incomplete_count else []
        parts.append(format_count(self.event_count, "event"))
        elapsed_text = format_duration(time.perf_counter() - self._start_time)
        clauses = [
            ", ".join(parts),
            f"{'stopped after' if is_partial else 'done in'} {elapsed_text}",
        ]
        clauses += [format_guarantee_limit(self._guarantee)] if self._guarantee else []
        return "; ".join(clauses)


def _is_terminal() -> bool:
    return sys.stdout is not None and sys.stdout.isatty()
