"""Exclusion of recognized incidents from the training frames of a live camera."""

import math
from collections import defaultdict

from fastad.live.sample_buffer import BufferedSequence
from fastad.utils.time_ranges import merge_ranges
from fastad.utils.timecodes import TimeRange

_MARGIN_SECONDS = 3.0  # an incident is recognized after its onset
_MAX_EXCLUDED_FRACTION = 0.5  # of the footage since the last fit


class IncidentFilter:
    """Remembers incidents until the next fit, since they are recognized after their frames."""

    def __init__(self) -> None:
        self._ranges = defaultdict[int, list[TimeRange]](list)  # by scorer index
        self._filtered_until = -math.inf

    def add_incident(self, scorer_index: int, start: float, end: float) -> None:
        """Exclude `start` to `end`, in seconds, which the scorer with `scorer_index` reported."""
        time_range = start - _MARGIN_SECONDS, end + _MARGIN_SECONDS
        self._ranges[scorer_index] = merge_ranges([*self._ranges[scorer_index], time_range])

    def filter_sequences(self, sequences: list[BufferedSequence]) -> list[BufferedSequence]:
        """Return the buffer `sequences`, which are oldest first, without the incidents.

        So that a frequent match cannot starve training, only a fraction of the new sequences is
        removed: those of the rarest scorer first, and of each scorer the earliest.
        """
        if not sequences:
            return sequences
        new_count = sum(sequence.timestamps[0] > self._filtered_until for sequence in sequences)
        self._filtered_until = sequences[-1].timestamps[-1]
        overlaps = [
            [sequence for sequence in sequences if _overlaps_any(sequence, ranges)]
            for ranges in self._ranges.values()
        ]
        candidates = dict.fromkeys(item for items in sorted(overlaps, key=len) for item in items)
        max_count = min(math.ceil(_MAX_EXCLUDED_FRACTION * new_count), len(sequences) - 1)
        excluded = set(list(candidates)[:max_count])
        for ranges in self._ranges.values():
            ranges[:] = [item for item in ranges if item.end > self._filtered_until]
        return [sequence for sequence in sequences if sequence not in excluded]


def _overlaps_any(sequence: BufferedSequence, ranges: list[TimeRange]) -> bool:
    first, last = sequence.timestamps[0], sequence.timestamps[-1]
    return any(start <= last and first <= end for start, end in ranges)
