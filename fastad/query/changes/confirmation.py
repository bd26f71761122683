"""Selection of the candidate changes that are lasting, and their grouping by incident."""

import math
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import pairwise

from fastad.core.change_log import MIN_STATE_SECONDS, ChangeFlag, SceneChange
from fastad.query.changes.timeline import SnapshotEntry

_MAX_ONSET_SPREAD_SECONDS = 5.0  # of the parts of one change
_TIME_TOLERANCE_SECONDS = 2.0


def confirm_changes(
    candidates: Sequence[SceneChange], entries: Sequence[SnapshotEntry]
) -> list[SceneChange]:
    """Return the lasting changes among `candidates`, each once.

    A change at the edge of a span is lasting if the snapshots on both sides differ there too, if
    the next span begins by undoing it much later, or if there is no further footage.

    Args:
        candidates: The logged changes of a region, and those between its snapshots.
        entries: The snapshots that show the region, in time order.
    """
    changes = sorted(candidates, key=lambda change: change.before)
    confirmed_indexes, duplicate_indexes = set(_find_undone_changes(changes, entries)), set[int]()
    for pair in _find_simultaneous_pairs(changes):
        logged, compared = sorted(pair, key=lambda i: ChangeFlag.COMPARED in changes[i].flags)
        if ChangeFlag.COMPARED in changes[logged].flags ^ changes[compared].flags:
            confirmed_indexes.add(logged)
            duplicate_indexes.add(compared)
    first_end = entries[0].end if entries else math.inf
    last_gap_time = max(
        (entry.end for entry, following in pairwise(entries) if following.opens_span),
        default=-math.inf,
    )

    def is_lasting(index: int, change: SceneChange) -> bool:
        return index in confirmed_indexes or (
            index not in duplicate_indexes
            and (ChangeFlag.BRIEF_BEFORE not in change.flags or change.before < first_end)
            and (ChangeFlag.BRIEF_AFTER not in change.flags or change.after > last_gap_time)
        )

    return [change for index, change in enumerate(changes) if is_lasting(index, change)]


def group_changes(changes: Sequence[SceneChange]) -> list[list[SceneChange]]:
    """Divide `changes` into those that happened together, in time order."""
    groups: list[list[SceneChange]] = []
    for change in sorted(changes, key=lambda change: change.onset):
        if groups and change.onset - groups[-1][0].onset <= _MAX_ONSET_SPREAD_SECONDS:
            groups[-1].append(change)
        else:
            groups.append([change])
    return groups


def _find_simultaneous_pairs(changes: Sequence[SceneChange]) -> Iterator[tuple[int, int]]:
    """Yield the indexes of each two `changes`, sorted by `before`, that meet in time and area."""
    indexes: list[int] = []
    for index, change in enumerate(changes):
        indexes = [
            i for i in indexes if changes[i].after + _TIME_TOLERANCE_SECONDS >= change.before
        ]
        yield from ((i, index) for i in indexes if _overlaps(changes[i], change))
        indexes.append(index)


def _find_undone_changes(
    changes: Sequence[SceneChange], entries: Sequence[SnapshotEntry]
) -> Iterator[int]:
    """Yield the indexes of each change that ends a span, and of its reversal in the next one."""
    for index, first in enumerate(changes):
        if ChangeFlag.BRIEF_AFTER not in first.flags:
            continue
        following_index = bisect_left(entries, (first.after,)) + 1
        for later_index in range(index + 1, len(changes)):
            second = changes[later_index]
            if following_index >= len(entries) or second.before > entries[following_index].end:
                break
            if ChangeFlag.COMPARED not in second.flags and _overlaps(first, second):
                is_lasting = second.before - first.onset >= MIN_STATE_SECONDS
                if is_lasting and ChangeFlag.BRIEF_BEFORE in second.flags:
                    yield from (index, later_index)
                break


def _overlaps(first: SceneChange, second: SceneChange) -> bool:
    a, b = first.grid.bounds, second.grid.bounds
    return all(a[axis] < b[axis + 2] and b[axis] < a[axis + 2] for axis in (0, 1))
