"""What a quick scan left undecoded, and what it guarantees nevertheless."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from fastad.utils.timecodes import TimeRange, format_duration

_TIME_TOLERANCE_SECONDS = 1e-6


class SampledRange(NamedTuple):
    """A time range in which only the keyframes were decoded.

    Attributes:
        start: The inclusive start, in seconds.
        end: The exclusive end, in seconds.
        interval: The longest time between two of its keyframes, in seconds.
    """

    start: float
    end: float
    interval: float


@dataclass(frozen=True)
class QuickCoverage:
    """The coverage of a quick scan.

    Attributes:
        sampled_ranges: The ranges in which only keyframes were decoded, in time order.
    """

    sampled_ranges: tuple[SampledRange, ...] = ()

    @property
    def guarantee(self) -> float:
        """Anything in view for this many seconds or more was seen; 0 if nothing was sampled."""
        return max((item.interval for item in self.sampled_ranges), default=0.0)

    @property
    def sampled_seconds(self) -> float:
        """The total duration of `sampled_ranges`."""
        return sum(item.end - item.start for item in self.sampled_ranges)

    def describe(self, total_seconds: float) -> str:
        """Return a sentence on the coverage of a scan of `total_seconds`."""
        if not self.sampled_ranges:
            return "Quick scan: every frame was decoded."
        fraction = min(1.0, self.sampled_seconds / max(total_seconds, 1e-9))
        return (
            f"Quick scan: covers anything in view for {_format_interval(self.guarantee)} or more. "
            f"Only keyframes were decoded in {format_duration(self.sampled_seconds)} "
            f"({fraction:.0%})."
        )


def format_guarantee_limit(guarantee: float) -> str:
    """Return a clause on what a scan with `guarantee` seconds may have missed."""
    return f"a quick scan can miss what is in view for under {_format_interval(guarantee)}"


def _format_interval(seconds: float) -> str:
    """Format `seconds`, rounded up to a tenth after allowing for rounded timestamps."""
    return f"{math.ceil(round(10 * seconds, 1)) / 10:g} s"


def merge_sampled_ranges(ranges: Iterable[SampledRange]) -> list[SampledRange]:
    """Return the union of `ranges`, in time order."""
    merged = list[SampledRange]()
    for start, end, interval in sorted(ranges):
        if merged and start <= merged[-1].end + _TIME_TOLERANCE_SECONDS:
            last = merged.pop()
            start, end, interval = last.start, max(end, last.end), max(interval, last.interval)
        merged.append(SampledRange(start, end, interval))
    return merged


def shift_sampled_ranges(ranges: Iterable[SampledRange], seconds: float) -> list[SampledRange]:
    """Return `ranges` with `seconds` added to their bounds."""
    return [SampledRange(start + seconds, end + seconds, step) for start, end, step in ranges]


def clip_sampled_ranges(ranges: Iterable[SampledRange], bounds: TimeRange) -> list[SampledRange]:
    """Return the parts of `ranges` within `bounds`."""
    clipped = (
        SampledRange(max(start, bounds.start), min(end, bounds.end), interval)
        for start, end, interval in ranges
    )
    return [item for item in clipped if item.end > item.start + _TIME_TOLERANCE_SECONDS]
