"""The events, near misses and matches that a report lists."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from fastad.core.event_ranking import EventRanking
from fastad.core.events import Event
from fastad.core.result import Result
from fastad.core.timelines import Timeline
from fastad.export.previews import Preview, get_preview_ranges
from fastad.review.result_sources import get_readable_range
from fastad.utils.timecodes import TimeRange

MAX_PREVIEWS, _MAX_LISTED_EVENTS, _MAX_NEAR_MISSES = 1000, 5000, 100
# Near misses below this fraction of the threshold are omitted, except for the top few.
_MIN_NEAR_MISS_NORMALIZED_SCORE, _MIN_NEAR_MISSES = 0.4, 3
_TYPICAL_THRESHOLD = 3.0


def get_score_scale(result: Result) -> float:
    """Return the threshold of `result`, or a substitute below its events' scores if it has none."""
    scores = (event.score for event in result.events)
    return max(result.scan.threshold or min([_TYPICAL_THRESHOLD, *scores]), 1e-9)


@dataclass(eq=False)
class ReportItem:
    """An event or near miss that the report lists.

    Attributes:
        result: The result that contains it.
        event: Its time range, score and box.
        is_event: True for an event, False for a near miss.
        preview: Its thumbnail and video, once created.
        preview_error: Why a picture from the video is missing.
        images: What its row shows: one picture, or the two before and after a change.
        is_cropped: Whether `images` are the index's thumbnails, which are not whole frames.
    """

    result: Result
    event: Event
    is_event: bool = False
    preview: Preview | None = None
    preview_error: str = "the report has no room for more"
    images: Sequence[bytes] = ()
    is_cropped: bool = False

    @property
    def is_change(self) -> bool:
        """Whether the event's start shows its spot before a change, and its end after."""
        return self.event.cue == "changed"

    @property
    def preview_ranges(self) -> list[TimeRange]:
        """The ranges of its video, within the footage that its result can read."""
        start = get_readable_range(self.result).start
        ranges = get_preview_ranges(self.event, not self.is_event)
        return [TimeRange(max(start, r.start), r.end) for r in ranges if r.end > start]

    @property
    def normalized_score(self) -> float:
        """Score divided by threshold, which is comparable across methods."""
        return self.event.score / get_score_scale(self.result)

    @property
    def frame_size(self) -> tuple[int, int] | None:
        """The (width, height) in pixels of the frame that the event's box refers to, if known."""
        if self.preview:
            return self.preview.frame_size
        return self.result.camera.frame_size if self.result.camera else None

    @property
    def has_box(self) -> bool:
        """Whether to draw the box. A snapshot has its own, from an earlier frame than the peak."""
        if self.preview:
            return bool(self.preview.video)
        return bool(self.frame_size) and not self.is_cropped


def select_items(cameras: list[Timeline]) -> tuple[list[ReportItem], list[str]]:
    """Return the items by descending normalized score, and notes on the omitted events."""

    def sort_by_score(items: Iterable[ReportItem]) -> list[ReportItem]:
        return sorted(items, key=lambda item: -item.normalized_score)

    results = [result for camera in cameras for result in camera.offsets]
    events = sort_by_score(item for camera in cameras for item in _list_distinct_events(camera))
    near_misses = sort_by_score(
        ReportItem(result, near_miss) for result in results for near_miss in result.near_misses
    )
    max_near_miss_count = min(_MAX_NEAR_MISSES, max(0, MAX_PREVIEWS - len(events)))
    selected_near_misses = [
        item
        for rank, item in enumerate(near_misses[:max_near_miss_count])
        if item.normalized_score > _MIN_NEAR_MISS_NORMALIZED_SCORE or rank < _MIN_NEAR_MISSES
    ]
    notes = _describe_omissions(len(events), "highest-scoring", "events")
    return sort_by_score(events[:_MAX_LISTED_EVENTS] + selected_near_misses), notes


def _list_distinct_events(camera: Timeline) -> list[ReportItem]:
    """Return the events of `camera`, with only one of those that overlapping files share."""
    if camera.is_live:  # the clips of simultaneous events overlap
        return [ReportItem(r, event, is_event=True) for r in camera.offsets for event in r.events]
    ranking = EventRanking()
    results = {ranking.add_result(result): result for result in camera.offsets if result.events}
    return [
        ReportItem(results[key], results[key].events[event_index], is_event=True)
        for key, _, event_index, _ in ranking.list_entries()
    ]


def select_matches(
    results: list[Result], ranks: Mapping[str, int]
) -> tuple[list[ReportItem], list[str]]:
    """Return a search's matches by `ranks` or else in time order, and notes on the omitted ones."""
    items = [ReportItem(result, e, is_event=True) for result in results for e in result.events]
    items.sort(key=lambda item: item.event.time.timestamp() if item.event.time else math.inf)
    items.sort(key=lambda item: ranks.get(item.event.id or "", math.inf))
    return items[:_MAX_LISTED_EVENTS], _describe_omissions(len(items), "first", "matches")


def _describe_omissions(count: int, adjective: str, noun: str) -> list[str]:
    limits = (_MAX_LISTED_EVENTS, "are listed"), (MAX_PREVIEWS, "have previews")
    return [
        f"only the {adjective} {max_count:,} of {count:,} {noun} {description}"
        for max_count, description in limits
        if count > max_count
    ]
