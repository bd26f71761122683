"""The pictures and videos of a report, within its size budget."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice

from fastad.core.context import ExecutionContext
from fastad.core.result import Result
from fastad.core.timelines import Timeline
from fastad.errors import InputError
from fastad.export.preview_videos import PreviewSpec, create_previews, group_overlapping_specs
from fastad.export.previews import (
    Preview,
    create_snapshot_preview,
    create_still_preview,
    get_still_range,
)
from fastad.review.report_items import MAX_PREVIEWS, ReportItem
from fastad.review.result_sources import find_video_segments
from fastad.review.search_info import SearchInfo
from fastad.sources.video_segment import VideoSegment
from fastad.utils.timecodes import TimeRange
from fastad.utils.worker_pool import ungroup_outcomes

_MIN_PREVIEW_BYTES, _MAX_PREVIEW_BYTES = 8000, 200_000
_CAMERA_PICTURES_BUDGET_FRACTION = 0.08


class MediaLoader:
    """Encodes the media of one report.

    Args:
        budget_bytes: Limit of their total size.
        context: Supplies the workers, and receives the progress and the errors.
        search: The search whose thumbnails replace unreadable video, if any.
    """

    def __init__(
        self, budget_bytes: float, context: ExecutionContext, search: SearchInfo | None
    ) -> None:
        self._budget_bytes, self._context, self._search = budget_bytes, context, search
        self._errors = list[tuple[ReportItem, InputError]]()

    def create_camera_pictures(self, cameras: list[Timeline]) -> list[bytes]:
        """Return an image of the whole view of each of `cameras`, or b"" if none is readable."""
        max_bytes = self._divide_budget(len(cameras) / _CAMERA_PICTURES_BUDGET_FRACTION)
        candidates = [_list_picture_candidates(camera) for camera in cameras]
        pictures = [b""] * len(cameras)
        for attempt in zip(*candidates, strict=True):
            indexes = {result: i for i, result in enumerate(attempt) if not pictures[i]}
            ranges = {
                result: [TimeRange(result.scanned_range.start, result.scanned_range.start + 0.2)]
                for result in indexes
                if not result.scan.is_from_features
            }
            segments = find_video_segments(ranges, self._context.pool, lambda *_: None)
            stills = self._create_stills([segment for (segment,) in segments.values()], max_bytes)
            for result, still in zip(segments, stills, strict=True):
                if isinstance(still, Preview):
                    pictures[indexes[result]] = still.thumbnail
        if search := self._search:
            pictures = [
                picture or next(iter(search.read_thumbnails(results[0], None)), b"")
                for picture, results in zip(pictures, candidates, strict=True)
            ]
        return [picture if self._reserve_bytes(len(picture)) else b"" for picture in pictures]

    def attach_previews(self, items: list[ReportItem]) -> None:
        """Set the preview and images of the first `MAX_PREVIEWS` of `items`, or their error."""
        items = items[:MAX_PREVIEWS]
        segments_by_item = self._find_segments(items)
        changes = [item for item in segments_by_item if item.is_change]
        snapshot_paths = {
            item: path
            for item in items
            if (path := item.result.alert and item.result.alert.snapshot)
        }
        # The two pictures of a change have half of a preview's budget each.
        max_bytes = self._divide_budget(
            len(segments_by_item.keys() | snapshot_paths) + len(changes)
        )
        still_segments = [segments_by_item[item].pop(0) for item in changes for _ in range(2)]
        stills = iter(self._create_stills(still_segments, max_bytes // 2))
        for item in changes:
            self._attach_comparison(item, list(islice(stills, 2)))
        specs = [
            PreviewSpec(segments, item.event.peak) for item, segments in segments_by_item.items()
        ]
        for item, preview in zip(
            segments_by_item, self._create_videos(specs, max_bytes), strict=True
        ):
            self._attach_preview(item, preview)
        snapshot_items = [item for item in snapshot_paths if not item.preview]
        previews = self._context.pool.try_map_batched(
            create_snapshot_preview,
            [(snapshot_paths[item], max_bytes) for item in snapshot_items],
            get_name=lambda task: task[0],
        )
        for item, preview in zip(snapshot_items, previews, strict=True):
            self._attach_preview(item, preview)
        if self._search:
            for item in items:
                self._attach_thumbnails(item, self._search)
        causes = ((e.name, e.cause) for item, e in self._errors if not item.is_cropped)
        for name, cause in dict.fromkeys(causes):
            self._context.report_failure(InputError(name, f"no pictures: {cause}"))

    def _find_segments(self, items: list[ReportItem]) -> dict[ReportItem, list[VideoSegment]]:
        """Return the segments of the readable `items`. Those of a change start with two stills."""
        ranges_by_item = dict[ReportItem, list[TimeRange]]()
        items_by_result = defaultdict[Result, list[ReportItem]](list)
        for item in items:
            if item.result.scan.is_from_features:
                item.preview_error = "it was scored from features"
            elif (alert := item.result.alert) and alert.clip_error:
                item.preview_error = alert.clip_error
            else:
                still_times = (item.event.start, item.event.end) if item.is_change else ()
                ranges_by_item[item] = [*map(get_still_range, still_times), *item.preview_ranges]
                items_by_result[item.result].append(item)

        def record_result_error(result: Result, error: InputError) -> None:
            for item in items_by_result[result]:
                self._record_error(item, error)

        ranges_by_result = {
            result: [time_range for item in result_items for time_range in ranges_by_item[item]]
            for result, result_items in items_by_result.items()
        }
        segments_by_result = find_video_segments(
            ranges_by_result, self._context.pool, record_result_error, can_start_late=True
        )
        iterators = {result: iter(segments) for result, segments in segments_by_result.items()}
        return {
            item: list(islice(iterators[item.result], len(ranges)))
            for item, ranges in ranges_by_item.items()
            if item.result in iterators
        }

    def _create_videos(
        self, specs: list[PreviewSpec], max_bytes: int
    ) -> Iterator[Preview | InputError]:
        groups = group_overlapping_specs(specs)
        outcomes = self._context.pool.try_map(
            create_previews,
            [([specs[index] for index in group], max_bytes) for group in groups],
            get_name=lambda task: task[0][0].segments[0].source.name,
            isolate_crashes=True,
        )
        for count, preview in enumerate(ungroup_outcomes(groups, outcomes), 1):
            self._context.progress("encoding previews", count / len(specs))
            yield preview

    def _create_stills(
        self, segments: list[VideoSegment], max_bytes: int
    ) -> list[Preview | InputError]:
        stills = self._context.pool.try_map(
            create_still_preview,
            [(segment, max_bytes) for segment in segments],
            get_name=lambda task: task[0].source.name,
            isolate_crashes=True,
        )
        return list(stills)

    def _attach_preview(self, item: ReportItem, preview: Preview | InputError) -> None:
        if isinstance(preview, InputError):
            self._record_error(item, preview)
        elif self._reserve_bytes(preview.size_bytes):
            item.preview, item.images = preview, item.images or [preview.thumbnail]

    def _attach_comparison(self, item: ReportItem, stills: Sequence[Preview | InputError]) -> None:
        images = [still.thumbnail for still in stills if isinstance(still, Preview)]
        if error := next((still for still in stills if isinstance(still, InputError)), None):
            self._record_error(item, error)
        elif self._reserve_bytes(sum(map(len, images))):
            item.images = images

    def _attach_thumbnails(self, item: ReportItem, search: SearchInfo) -> None:
        if len(item.images) < 1 + item.is_change:
            images = search.read_thumbnails(item.result, item.event)
            if len(images) > len(item.images) and self._reserve_bytes(sum(map(len, images))):
                item.images, item.is_cropped = images, True

    def _record_error(self, item: ReportItem, error: InputError) -> None:
        item.preview_error = error.cause
        self._errors.append((item, error))

    def _divide_budget(self, count: float) -> int:
        max_bytes = self._budget_bytes / max(1, count)
        return int(min(max(max_bytes, _MIN_PREVIEW_BYTES), _MAX_PREVIEW_BYTES))

    def _reserve_bytes(self, size_bytes: int) -> bool:
        """Subtract `size_bytes` from the budget if they fit, and return whether they do."""
        if fits := size_bytes <= self._budget_bytes:
            self._budget_bytes -= size_bytes
        return fits


def _list_picture_candidates(camera: Timeline) -> list[Result]:
    """Return four results to try in turn. The middle one is first, since midday is well lit."""
    results = list(camera.offsets)
    with_events = next((result for result in results if result.events), results[0])
    return [results[len(results) // 2], with_events, results[-1], results[0]]
