"""The progress, gaps and errors recorded while an input is read."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from fastad.core.diagnostics import Diagnostic, DiagnosticCode, Severity
from fastad.core.quick_coverage import SampledRange, merge_sampled_ranges
from fastad.utils.timecodes import TimeRange, format_time_ranges


@dataclass
class ReadLog:
    """The progress and diagnostics of one pass over an input, which readers update in place.

    Attributes:
        fraction_read: The fraction of the input read so far, from 0 to 1.
        byte_offset: The file offset of the last packet read.
        first_frame_index: The index of the first frame, if only a time range is read.
        diagnostics: Distinct warnings. Failures are in `error_message`.
        gaps: The (start, end) ranges, in seconds, that could not be read.
        corrupt_ranges: The (start, end) ranges, in seconds, that are scanned but may be corrupt.
        corrupt_count: The number of corrupt packets, frames or images.
        truncation_reason: Why reading ended early, or None.
        is_interrupted: Whether a disk or network error ended reading, so that a retry may succeed.
        sampled_ranges: The ranges in which only keyframes were decoded, in time order.
    """

    fraction_read: float = 0.0
    byte_offset: int = 0
    first_frame_index: int = 0
    diagnostics: list[Diagnostic] = field(default_factory=list)
    gaps: list[tuple[float, float]] = field(default_factory=list)
    corrupt_ranges: list[tuple[float, float]] = field(default_factory=list)
    corrupt_count: int = 0
    truncation_reason: str | None = None
    is_interrupted: bool = False
    sampled_ranges: list[SampledRange] = field(default_factory=list)

    def add_diagnostic(self, diagnostic: Diagnostic) -> None:
        """Append `diagnostic`, unless it is already present."""
        if diagnostic not in self.diagnostics:
            self.diagnostics.append(diagnostic)

    def add_gap(self, start: float, end: float) -> None:
        """Append the gap from `start` to `end` in seconds, merged with an adjoining last gap."""
        if self.gaps and start <= self.gaps[-1][1] + 1e-6:
            start = self.gaps.pop()[0]
        self.gaps.append((start, end))

    def add_sampled_ranges(self, ranges: Iterable[SampledRange]) -> None:
        """Make `sampled_ranges` the union of itself and `ranges`."""
        self.sampled_ranges = merge_sampled_ranges([*self.sampled_ranges, *ranges])

    def extend(self, next_log: ReadLog) -> None:
        """Merge in `next_log`, which covers a later part of the same input."""
        for diagnostic in next_log.diagnostics:
            self.add_diagnostic(diagnostic)
        for gap in next_log.gaps:
            self.add_gap(*gap)
        self.add_sampled_ranges(next_log.sampled_ranges)
        self.corrupt_ranges = list(dict.fromkeys(self.corrupt_ranges + next_log.corrupt_ranges))
        self.corrupt_count += next_log.corrupt_count
        self.truncation_reason = next_log.truncation_reason
        self.is_interrupted |= next_log.is_interrupted
        self.first_frame_index = next_log.first_frame_index

    def list_diagnostics(self) -> list[Diagnostic]:
        """Return the warnings, followed by an error if the input was only partly read."""
        if (message := self.error_message) is None:
            return list(self.diagnostics)
        time_range = None
        if self.gaps and not self.truncation_reason:
            time_range = TimeRange(self.gaps[0][0], self.gaps[-1][1])
        error = Diagnostic(DiagnosticCode.PARTIAL_READ, message, Severity.ERROR, None, time_range)
        return [*self.diagnostics, error]

    @property
    def error_message(self) -> str | None:
        """Why the input was only partly read, or None if it was read completely."""
        causes = [self.truncation_reason] if self.truncation_reason else []
        if self.corrupt_count:
            gap_text = (
                f", so {format_time_ranges(self.gaps)} could not be scanned" if self.gaps else ""
            )
            causes.append(f"the data is damaged{gap_text}")
        return f"only partly read: {'; '.join(causes)}" if causes else None
