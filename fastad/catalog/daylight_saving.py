"""Interpretation of a recorder's local times around a change of daylight saving time."""

from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta, timezone
from itertools import pairwise

_ROUNDING_SECONDS = (0, -1, 1, -2, 2)  # between the end of a file and the name of the next
_MAX_GAP_SECONDS = 60  # between files that count as continuous across a change


def resolve_daylight_saving(
    files: Sequence[tuple[datetime, float]],
) -> list[tuple[datetime, str | None]]:
    """Return the start of each of one camera's `files`, and a notice if it rests on an assumption.

    A start in the repeated hour gets the `fold` with which its file adjoins another. If the clock
    runs on through a change, all starts get the fixed UTC offset from before it.

    Args:
        files: Each file's start as the recorder's clock showed it, and its duration in seconds.
            The start has the recorder's zone, or is naive for this machine's.
    """
    starts, durations = [start for start, _ in files], [duration for _, duration in files]
    unresolved = _resolve_folds(starts, durations)
    if (time := _find_ignored_change(list(zip(starts, durations, strict=True)))) is not None:
        offset = f"{time:%:z}"
        notice = (
            "the recorder's clock does not follow the daylight saving change on "
            f"{time:%Y-%m-%d}, so its times are taken as UTC{offset}; give --time-zone={offset} "
            "for later footage too"
        )
        return [(start.replace(tzinfo=time.tzinfo), notice) for start in starts]
    notice = (
        "the start is in the hour that repeats when daylight saving time ends, and is taken as its "
        "first occurrence; for the second, give --recorded-at or --time-zone with the UTC offset"
    )
    return [(start, notice if index in unresolved else None) for index, start in enumerate(starts)]


def _resolve_folds(starts: list[datetime], durations: list[float]) -> set[int]:
    """Set `fold` in the `starts` that are in a repeated hour, and return the undecided indexes."""
    unresolved = {index for index, start in enumerate(starts) if _get_fold_seconds(start) > 0}
    if not unresolved:
        return unresolved
    order = sorted(unresolved, key=starts.__getitem__)

    def get_bounds(index: int, fold: int) -> tuple[int, int]:
        seconds = starts[index].replace(fold=fold).timestamp()
        return round(seconds), round(seconds + durations[index])

    def attach_files(fold: int, side: int) -> None:
        """Give `fold` to each file whose start (`side` 0) or end (1) adjoins a resolved file."""
        resolved = set(range(len(starts))) - unresolved
        edges = Counter(get_bounds(index, starts[index].fold)[1 - side] for index in resolved)
        for index in order[::-1] if side else order:
            bounds = get_bounds(index, fold)
            nearby = (bounds[side] + error for error in _ROUNDING_SECONDS)
            if index in unresolved and (edge := next(filter(edges.get, nearby), None)):
                edges.update({edge: -1})
                edges.update({bounds[1 - side]: 1})
                starts[index] = starts[index].replace(fold=fold)
                unresolved.remove(index)

    attach_files(fold=0, side=0)
    attach_files(fold=1, side=1)
    # The file during which the clock is set back, if the next one shows it.
    second_starts = {get_bounds(index, 1)[0] for index in order}
    for index in unresolved.copy():
        if any(get_bounds(index, 0)[1] + error in second_starts for error in _ROUNDING_SECONDS):
            unresolved.remove(index)
    attach_files(fold=1, side=0)
    attach_files(fold=0, side=1)
    return unresolved


def _find_ignored_change(files: list[tuple[datetime, float]]) -> datetime | None:
    """Return a time just before a change that the clock ignored, with its fixed UTC offset."""
    times = [(_fix_offset(start), duration) for start, duration in files]

    def find_continuous_changes(is_by_clock: bool) -> list[datetime]:
        def get_position(time: datetime) -> float:
            return (time.replace(tzinfo=UTC) if is_by_clock else time).timestamp()

        ordered = sorted(times, key=lambda file: get_position(file[0]))
        return [
            first
            for (first, duration), (second, _) in pairwise(ordered)
            if first.tzinfo != second.tzinfo
            and abs(get_position(second) - get_position(first) - duration) <= _MAX_GAP_SECONDS
        ]

    skipped = [_fix_offset(start) for start, _ in files if _get_fold_seconds(start) < 0]
    ignored = find_continuous_changes(is_by_clock=True)
    # A clock that is changed a moment late also shows a skipped time, but then it jumps.
    if find_continuous_changes(is_by_clock=False) and not (skipped and ignored):
        return None
    return min(skipped + ignored, default=None)


def _fix_offset(time: datetime) -> datetime:
    offset_seconds = round(time.replace(tzinfo=UTC).timestamp() - time.timestamp())
    return time.replace(tzinfo=timezone(timedelta(seconds=offset_seconds)))


def _get_fold_seconds(time: datetime) -> float:
    """Return a positive number if `time` is in a repeated hour, and a negative one if skipped."""
    return time.replace(fold=1).timestamp() - time.replace(fold=0).timestamp()
