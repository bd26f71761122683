"""Uniform timestamps for frames that a recorder timestamped on arrival, in bursts."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice, pairwise

from fastad_ext._stream import Burst, split_bursts

# A longer run of small PTS deltas is video with a high frame rate, not a burst.
MAX_BURST_FRAMES = 200
_LOOKAHEAD_BURSTS = 3
_MAX_PARTIAL_GAP_FRAMES = 50  # a longer gap next to a partial burst is a recording pause
_MIN_VARIATION_DIFFERENCE = 0.1  # in log(frame spacing)


def smooth_bursts[Item](
    items: Iterable[Item],
    get_pts: Callable[[Item], int | None],
    replace_pts: Callable[[Item, int], Item],
    max_pts_delta: int,
) -> Iterator[Item]:
    """Yield `items`, with each burst spread uniformly over the adjacent timestamp gap.

    Frames outside bursts keep their PTS.

    Args:
        items: Frames in presentation order. An item that is None has no PTS.
        get_pts: Returns the PTS of a frame, or None if it has none.
        replace_pts: Returns a frame with the given PTS.
        max_pts_delta: The largest PTS difference between consecutive frames of one burst.
    """
    bursts = split_bursts(items, get_pts, max_pts_delta, MAX_BURST_FRAMES)
    lookahead = deque[Burst[Item]]()
    previous: Burst[Item] | None = None
    spacing: float | None = None
    is_delayed = False  # True if a burst's last PTS is the accurate one, False if its first is
    while burst := (lookahead.popleft() if lookahead else next(bursts, None)):
        if not 1 < len(burst.items) <= MAX_BURST_FRAMES:
            previous, spacing = burst, None
            yield from burst.items
            continue
        if spacing is None:
            lookahead += islice(bursts, _LOOKAHEAD_BURSTS - len(lookahead))
        if previous is None and all(len(other.items) == 1 for other in lookahead):
            previous = burst  # smoothing an isolated first burst would shift the time origin
            yield from burst.items
            continue
        window = [previous, burst, *lookahead] if previous else [burst, *lookahead]
        neighbors = [other for other in window if not _may_be_partial(other)] or window
        delayed_variation = _measure_spacing_variation(neighbors, is_delayed=True)
        variation_difference = (
            _measure_spacing_variation(neighbors, is_delayed=False) - delayed_variation
        )
        if abs(variation_difference) > _MIN_VARIATION_DIFFERENCE:
            is_delayed = variation_difference > 0
        spacings = sorted(filter(None, (_get_spacing(other, is_delayed) for other in neighbors)))
        expected_spacing = spacing or (spacings[(len(spacings) - 1) // 2] if spacings else None)
        previous, spacing = burst, _get_spacing(burst, is_delayed)
        # A spacing over twice the expected one means that the gap contains a recording pause.
        if expected_spacing and (
            _may_be_partial(burst) or (spacing or math.inf) > 2 * expected_spacing
        ):
            spacing = expected_spacing
        if spacing is None or spacing <= max_pts_delta:
            spacing = None
            yield from burst.items
            continue
        start = _get_start(burst, is_delayed, spacing)
        for index, item in enumerate(burst.items):
            yield replace_pts(item, round(start + index * spacing))


def _get_spacing(burst: Burst, is_delayed: bool) -> float | None:
    """Return the PTS delta that spreads the frames over the adjacent gap, or None if unknown.

    That is the gap before the burst if `is_delayed`, and otherwise the gap after it.
    """
    start, end = (
        (burst.previous_pts, burst.last_pts) if is_delayed else (burst.first_pts, burst.next_pts)
    )
    if start is None or end is None or end <= start:
        return None
    return (end - start) / len(burst.items)


def _may_be_partial(burst: Burst) -> bool:
    """Return whether a neighbor's PTS is unknown, as at either end of the stream."""
    return burst.previous_pts is None or burst.next_pts is None


def _get_start(burst: Burst, is_delayed: bool, spacing: float) -> float:
    """Return the smoothed PTS of the first frame, for frames that are `spacing` apart.

    The burst keeps its last PTS if `is_delayed`, and otherwise its first. A partial burst is
    instead placed next to its neighbor, unless a pause separates them.
    """
    assert burst.first_pts is not None
    assert burst.last_pts is not None
    duration, max_gap = len(burst.items) * spacing, _MAX_PARTIAL_GAP_FRAMES * spacing
    if is_delayed:
        start = burst.last_pts - duration + spacing
        if burst.next_pts is None and burst.previous_pts is not None:
            return burst.previous_pts + spacing if start - burst.previous_pts < max_gap else start
        return start
    if burst.previous_pts is None and burst.next_pts is not None:
        start = burst.next_pts - duration
        return start if start - burst.first_pts < max_gap else burst.first_pts
    return burst.first_pts


def _measure_spacing_variation[Item](bursts: Sequence[Burst[Item]], is_delayed: bool) -> float:
    """Return the total variation of log(spacing) over `bursts`, in the `is_delayed` direction."""
    spacings = [_get_spacing(burst, is_delayed) for burst in bursts]
    return sum(abs(math.log(left / right)) for left, right in pairwise(spacings) if left and right)
