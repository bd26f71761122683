"""The ranking of one camera's events across its files."""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastad.core.events import MAX_NEAR_MISSES, Event
from fastad.core.frame_scores import ScoreSummary
from fastad.core.result import Result
from fastad.core.trajectories import compute_intersection_areas
from fastad.utils.time_ranges import MAX_ROUNDING_GAP_SECONDS
from fastad.utils.timecodes import TimeRange

_EMPTY_TIMELINE, _EMPTY_TRAJECTORY = np.zeros((0, 2)), np.zeros((0, 6))


class RankedEvent(NamedTuple):
    """An entry of an `EventRanking`.

    Attributes:
        result: What `EventRanking.add_result` returned for the result that lists the event.
        event: The event or near miss, without its trajectory.
        event_index: Its index in that result's `events + near_misses`.
        is_near_miss: Whether it is one of the near misses.
    """

    result: Result
    event: Event
    event_index: int
    is_near_miss: bool


class EventRanking:
    """Ranks the events of one timeline by score, without keeping their results' scores.

    An event that duplicate or overlapping files share is ranked once.

    Args:
        top: If set, the length of the ranking, in which near misses follow the events.
    """

    def __init__(self, top: int | None = None) -> None:
        self._top = top
        self._entries: list[RankedEvent] = []

    def add_result(self, result: Result) -> Result:
        """Add the events of one stream's `result`, and return it without events and scores."""
        metadata = Result(
            result.recording,
            ScoreSummary(result.frame_count, result.duration, _EMPTY_TIMELINE, _EMPTY_TRAJECTORY),
            camera=result.camera,
            scan=result.scan,
            normal_activity=result.normal_activity,
            gaps=result.gaps,
            diagnostics=result.diagnostics,
            alert=result.alert,
            quick=result.quick,
        )
        candidates = result.events + result.near_misses if self._top else result.events
        self._entries += [
            RankedEvent(metadata, replace(event, trajectory=()), index, index >= len(result.events))
            for index, event in enumerate(candidates)
        ]
        if self._top and len(self._entries) > 4 * self._top:
            self._entries = self.list_entries()
        return metadata

    def list_entries(self) -> list[RankedEvent]:
        """Return the ranking of the results so far, by descending score."""
        ranking = list[RankedEvent]()
        entries_by_peak = defaultdict[Hashable, list[RankedEvent]](list)
        for entry in sorted(self._entries, key=lambda e: (e.is_near_miss, -e.event.score)):
            if len(ranking) == self._top:
                break
            event = entry.event
            keys: list[Hashable] = [event.id]
            if event.time:
                peak_time = event.time.timestamp() + event.peak - event.start
                keys = [peak_time // MAX_ROUNDING_GAP_SECONDS + step for step in (0, -1, 1)]
            if not any(_is_duplicate(entry, e) for key in keys for e in entries_by_peak[key]):
                entries_by_peak[keys[0]].append(entry)
                ranking.append(entry)
        return ranking


def _is_duplicate(first: RankedEvent, second: RankedEvent) -> bool:
    """Return whether two entries with about the same peak time show the same incident."""
    if first.result is second.result:
        return False
    first_start, second_start = (entry.result.recording.start_time for entry in (first, second))
    if first_start == second_start and first.event.id and first.event.id == second.event.id:
        return True
    if not (first_start and second_start):
        return False
    second_range = TimeRange(0, second.result.duration).shift(
        (second_start - first_start).total_seconds()
    )
    overlap_seconds = TimeRange(0, first.result.duration).get_overlap_seconds(second_range)
    shared_areas = compute_intersection_areas(
        np.array([first.event.box]), np.array([second.event.box])
    )
    return overlap_seconds > MAX_ROUNDING_GAP_SECONDS and bool(shared_areas[0])


def limit_near_misses(result: Result) -> Result:
    """Return one stream's `result` without the further near misses that a scan finds for `top`."""
    ranked_near_misses = sorted(result.near_misses, key=lambda event: -event.score)
    near_misses = sorted(ranked_near_misses[:MAX_NEAR_MISSES], key=lambda event: event.first_frame)
    return replace(result, near_misses=near_misses)
