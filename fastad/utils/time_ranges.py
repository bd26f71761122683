"""Set operations on time ranges."""

from collections.abc import Iterable

from fastad.utils.timecodes import TimeRange

# File names have a resolution of 1 s, so a gap up to this long between two files is rounding.
MAX_ROUNDING_GAP_SECONDS = 2.0


def merge_ranges(ranges: Iterable[tuple[float, float]], tolerance: float = 0.0) -> list[TimeRange]:
    """Return the union of `ranges` in time order, closing gaps of at most `tolerance` seconds."""
    return [TimeRange(start, end) for start, end in _merge_bounds(ranges, tolerance)]


def subtract_ranges(
    ranges: Iterable[tuple[float, float]],
    removed: Iterable[tuple[float, float]],
    min_seconds: float = 0.0,
) -> list[TimeRange]:
    """Return the parts of `ranges` outside `removed` that exceed `min_seconds`, in time order."""
    pending, parts = _merge_bounds(removed, 0)[::-1], []
    for start, end in _merge_bounds(ranges, 0):
        while pending and pending[-1][1] <= end:
            removed_start, removed_end = pending.pop()
            parts.append((start, removed_start))
            start = max(start, removed_end)
        parts.append((start, min(end, pending[-1][0]) if pending else end))
    return [TimeRange(start, end) for start, end in parts if end - start > min_seconds]


def sum_durations(ranges: Iterable[tuple[float, float]]) -> float:
    """Return the total duration of `ranges` in seconds."""
    return sum(end - start for start, end in ranges)


def _merge_bounds(ranges: Iterable[tuple[float, float]], tolerance: float) -> list[list[float]]:
    """Return `merge_ranges` as lists, which are several times faster to create."""
    merged = list[list[float]]()
    for start, end in sorted(bounds for bounds in ranges if bounds[1] > bounds[0]):
        if not merged or start > merged[-1][1] + tolerance:
            merged.append([start, end])
        elif end > merged[-1][1]:
            merged[-1][1] = end
    return merged
