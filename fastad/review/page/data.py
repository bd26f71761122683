"""The JSON data that the report's scripts read."""

import hashlib
import math
import sys
from typing import Any

import numpy as np

from fastad.core.frame_scores import find_peak_indexes
from fastad.core.result import Result
from fastad.core.timelines import Timeline
from fastad.core.trajectories import subsample_trajectory
from fastad.labels.verdicts import Verdict, format_content_id
from fastad.review.report_items import ReportItem, get_score_scale
from fastad.review.verdict_assignment import find_adjacent_results
from fastad.utils.text import escape_unprintable
from fastad.utils.time_ranges import MAX_ROUNDING_GAP_SECONDS, merge_ranges
from fastad.utils.timecodes import TimeRange

_MAX_TIMELINE_POINTS = 150_000  # total over all recordings
_MAX_TRAJECTORY_POINTS = 30_000  # total over all items
_MAX_REGION_POINTS = 16
_MIN_SHARED_EXTENT_FRACTION = 0.25


def build_page_data(
    cameras: list[Timeline],
    items: list[ReportItem],
    verdicts: dict[Result, list[Verdict]],
    is_search: bool,
) -> dict[str, Any]:
    """Return the data of `cameras` and `items`. Positions are seconds after a camera's `epoch`."""
    indexes_by_result = {
        r: (i, j) for i, camera in enumerate(cameras) for j, r in enumerate(camera.offsets)
    }
    thresholds = {result.scan.threshold for result in indexes_by_result}
    point_count = sum(len(_get_timeline(result)) for result in indexes_by_result)
    block_length = math.ceil(point_count / _MAX_TIMELINE_POINTS) or 1
    adjacent_results = find_adjacent_results(list(indexes_by_result))
    reviewed_results = {item.result for item in items} | {r for r in verdicts if verdicts[r]}
    max_points = max(2, _MAX_TRAJECTORY_POINTS // max(1, len(items)))
    concurrent_items = _find_concurrent_items(cameras, items)

    def serialize_result(result: Result, offset: float) -> dict[str, Any]:
        adjacent = adjacent_results[result]
        if reviewed_results.isdisjoint([result, *adjacent]):
            adjacent = {}
        fields = _serialize_recording(result, block_length)
        fields |= _serialize_verdicts(result, verdicts.get(result, []), adjacent)
        return _drop_empty_fields(fields) | {"offset": round(offset, 3)}

    return {
        "isSearch": is_search,
        "threshold": thresholds.pop() if len(thresholds) == 1 else None,
        "isCalibrated": all(result.scan.method == "cues" for result in indexes_by_result),
        "cameras": [
            _serialize_camera(camera, extent)
            | {"recordings": [serialize_result(*pair) for pair in camera.offsets.items()]}
            for camera, extent in zip(cameras, _compute_extents(cameras), strict=True)
        ],
        "items": [
            _serialize_item(item, indexes_by_result[item.result], max_points)
            | _serialize_object(item, is_concurrent=index in concurrent_items)
            for index, item in enumerate(items)
        ],
    }


def get_frame_size(camera: Timeline) -> tuple[int, int] | None:
    """Return the display (width, height) of `camera` in pixels, if it is known."""
    return next(
        (r.camera.frame_size for r in camera.offsets if r.camera and r.camera.frame_size), None
    )


def _drop_empty_fields(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value}


def _compute_extents(cameras: list[Timeline]) -> list[TimeRange]:
    """Return the positions that each camera's plot spans.

    Cameras with wall-clock times share one span, so that their plots align, except for those that
    would fill little of it.
    """
    ends = [
        max(
            0.1,
            *(offset + result.known_duration for result, offset in camera.offsets.items()),
            *(time_range.end for time_range in camera.unscanned_ranges),
        )
        for camera in cameras
    ]
    spans = [(c.epoch, c.epoch + end) for c, end in zip(cameras, ends, strict=True) if c.epoch]
    shared = TimeRange(min((s[0] for s in spans), default=0), max((s[1] for s in spans), default=0))
    min_seconds = _MIN_SHARED_EXTENT_FRACTION * (shared.end - shared.start)
    return [
        shared.shift(-camera.epoch) if camera.epoch and end >= min_seconds else TimeRange(0, end)
        for camera, end in zip(cameras, ends, strict=True)
    ]


def _serialize_camera(camera: Timeline, extent: TimeRange) -> dict[str, Any]:
    def round_ranges(ranges: list[TimeRange]) -> list[list[float]]:
        return [[round(start, 2), round(end, 2)] for start, end in ranges]

    sampled_ranges = merge_ranges(
        (offset + start, offset + end)
        for result, offset in camera.offsets.items()
        for start, end, _ in (result.quick.sampled_ranges if result.quick else ())
    )
    return {
        "name": escape_unprintable(camera.name),
        "epoch": camera.epoch or 0,
        "utcOffsets": camera.utc_offsets,
        "isLive": camera.is_live,
        "frameSize": get_frame_size(camera) or (16, 9),
        "extent": extent,
        "scannedRanges": round_ranges(
            merge_ranges(camera.scanned_ranges, MAX_ROUNDING_GAP_SECONDS)
        ),
        "sampledRanges": round_ranges(sampled_ranges),
    }


def _find_concurrent_items(cameras: list[Timeline], items: list[ReportItem]) -> set[int]:
    """Return the indexes of `items` that overlap another, if either is the event of an object."""
    positions = {
        result: (camera_index, offset)
        for camera_index, camera in enumerate(cameras)
        for result, offset in camera.offsets.items()
    }
    spans = sorted(
        (camera_index, offset + item.event.start, offset + item.event.end, index)
        for index, item in enumerate(items)
        for camera_index, offset in [positions[item.result]]
    )
    concurrent_indexes, active_spans = set[int](), list[tuple[int, float, float, int]]()
    for span in spans:
        camera_index, start, _, index = span
        active_spans = [s for s in active_spans if s[0] == camera_index and s[2] > start + 1e-3]
        for *_, other_index in active_spans:
            if items[index].event.trajectory or items[other_index].event.trajectory:
                concurrent_indexes |= {index, other_index}
        active_spans.append(span)
    return concurrent_indexes


def _serialize_object(item: ReportItem, is_concurrent: bool) -> dict[str, Any]:
    """Serialize the boxes that distinguish `item` from others and its owner's track, in pixels."""
    event = item.event
    points = np.array(event.trajectory or [(event.peak, event.score, *event.box)], float)
    region = subsample_trajectory(points[:, [0, 2, 3, 4, 5]], _MAX_REGION_POINTS)
    fields = {
        "isObject": bool(event.trajectory),
        "label": event.label,
        "isConcurrent": is_concurrent,
        "region": [[time, *map(int, box)] for time, *box in region.tolist()],
        "ownerTrajectory": event.owner and event.owner.trajectory,
    }
    return _drop_empty_fields(fields)


def _serialize_recording(result: Result, block_length: int) -> dict[str, Any]:
    """Serialize `result`, max-pooling its score timeline over `block_length` points."""
    timestamps, scores = _get_timeline(result).T
    peak_indexes = find_peak_indexes(scores, math.ceil(len(scores) / block_length) or 1)
    display_name = escape_unprintable(result.path)
    return {
        "path": result.path,
        "displayName": display_name != result.path and display_name,
        "timestamps": timestamps[peak_indexes].round(2).tolist(),
        "normalizedScores": (scores[peak_indexes] / get_score_scale(result)).round(2).tolist(),
    }


def _serialize_verdicts(
    result: Result, verdicts: list[Verdict], adjacent_results: dict[Result, float]
) -> dict[str, Any]:
    """Serialize `verdicts`, with the ID under which the browser stores the result's marks.

    A non-file input has no content ID, so a hash of its scores is used instead.
    """
    content_id = result.recording.content_id
    recording_id = result.recording.id if result.alert else content_id
    return {
        "id": recording_id or hashlib.sha256(_get_timeline(result).tobytes()).hexdigest(),
        "contentId": format_content_id(content_id, result.recording.size_bytes)
        if content_id
        else "",
        "adjacentRecordings": [
            [other.recording.content_id, offset] for other, offset in adjacent_results.items()
        ],
        "verdicts": [
            {
                "start": verdict.time_range.start,
                "end": verdict.time_range.end,
                "verdict": verdict.label,
            }
            | ({"region": verdict.region} if verdict.region else {})
            for verdict in verdicts
        ],
    }


def _get_timeline(result: Result) -> np.ndarray:
    return result.summarize(sys.maxsize).timeline


def _serialize_item(item: ReportItem, indexes: tuple[int, int], max_points: int) -> dict[str, Any]:
    """Serialize `item` with at most `max_points` trajectory points, those of its preview first.

    Trajectory scores are divided by the threshold, and boxes by the frame size. `indexes` is the
    index of its camera, and of its recording within that camera.
    """
    event, preview = item.event, item.preview
    trajectory = item.result.get_trajectory(event)
    if len(trajectory) > max_points:
        is_shown = np.zeros(len(trajectory), bool)
        for time_range in item.preview_ranges:
            first, stop = np.searchsorted(trajectory[:, 0], time_range)
            is_shown[max(0, first - 1) : stop + 1] = True
        trajectory = subsample_trajectory(trajectory[is_shown], max_points)
    camera, frame_size = item.result.camera, item.frame_size or (1, 1)
    divisors = [1, get_score_scale(item.result), *frame_size, *frame_size]
    return {
        "id": event.id,
        "cameraIndex": indexes[0],
        "recordingIndex": indexes[1],
        "start": event.start,
        "end": event.end,
        "peak": event.peak,
        "score": event.score,
        "normalizedScore": item.normalized_score,
        "isEvent": item.is_event,
        "isFullFrame": event.cue == "camera" or not (camera and camera.is_localized(event.box)),
        "frameSize": frame_size,
        "hasBox": item.has_box,
        "isChange": item.is_change,
        "spot": item.is_change and np.divide(event.box, divisors[2:]).round(4).tolist(),
        "isCropped": item.is_cropped,
        "verdictError": item.result.alert and item.result.alert.clip_error,
        "trajectory": (trajectory / divisors).round(3).tolist(),
        "previewError": escape_unprintable(item.preview_error),
        "preview": {
            "frameTimes": preview.frame_times,
            "frameDuration": preview.frame_duration,
            "speed": round(preview.speed, 2),
        }
        if preview and preview.video
        else None,
    }
