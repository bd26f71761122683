"""The mapping between results and their JSON (see docs/formats.md)."""

import json
import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime
from typing import Any

import numpy as np
from msgspec import UNSET, ValidationError
from msgspec.structs import asdict

from fastad.core.diagnostics import decode_diagnostics, encode_diagnostics
from fastad.core.events import Event, Owner
from fastad.core.frame_scores import ScoreSummary
from fastad.core.normal_activity import NormalActivity
from fastad.core.quick_coverage import QuickCoverage, SampledRange
from fastad.core.recording import AdjacentFile, Camera, Recording, WallClock
from fastad.core.result import (
    AlertInfo,
    Result,
    ScanInfo,
    assign_ids,
    assign_start_time,
    map_events,
    with_streams,
)
from fastad.core.trajectories import Track
from fastad.errors import ResultsError
from fastad.schemas import decode_json, encode_json
from fastad.schemas.results import (
    RESULTS_VERSION,
    ActivitySchema,
    AdjacentFileSchema,
    AlertInfoSchema,
    CameraSchema,
    EventSchema,
    GapSchema,
    OwnerSchema,
    QuickCoverageSchema,
    ResultSchema,
    SampledRangeSchema,
    ScoreTimelineSchema,
    StreamSchema,
    TimeRangeSchema,
    TrackSchema,
    VersionSchema,
)
from fastad.utils.timecodes import TimeRange, format_iso_time, parse_datetime

_FEATURES_FRAME_SIZE, _UNKNOWN_FRAME_SIZE = (1, 1), (0, 0)


def parse_json(line: str) -> Any:
    """Parse `line`, and raise ValueError for NaN and infinity."""
    return json.loads(line, parse_constant=int)


@contextmanager
def convert_parse_errors(prefix: str = "") -> Iterator[None]:
    """Convert the errors of parsing and decoding to a ResultsError that starts with `prefix`."""
    try:
        yield
    except ResultsError as error:
        raise ResultsError(f"{prefix}{error}") from error
    except (ValueError, OverflowError, RecursionError) as error:
        detail = f" ({error})" if isinstance(error, ValidationError) else ""
        raise ResultsError(
            f"{prefix}invalid results{detail}; expected one JSON object per line, "
            "from `fastad detect --json` or `fastad watch --json`"
        ) from error


def encode_result(result: Result) -> dict[str, Any]:
    """Return the JSON object of `result`."""
    recording, scan, clock = result.recording, result.scan, result.recording.clock
    end, offset_change = scan.time_range.end, clock.offset_change if clock else None
    schema = ResultSchema(
        **asdict(_encode_stream(result)),
        path=result.path,
        is_complete=result.complete,
        error=result.error,
        events=[encode_event(event, scan.tracks_objects) for event in result.events],
        method=scan.method,
        is_self_trained=scan.is_unsupervised,
        near_misses=[encode_event(event, scan.tracks_objects) for event in result.near_misses],
        notices=result.notices,
        diagnostics=encode_diagnostics(result.diagnostics),
        time_range=TimeRangeSchema(
            start=scan.time_range.start, end=end if end < math.inf else None
        ),
        recorded_at=clock.start.isoformat() if clock else None,
        offset_change=offset_change.isoformat() if offset_change else UNSET,
        camera_id=recording.camera_id or UNSET,
        size_bytes=recording.size_bytes,
        fps=recording.fps,
        other_streams=list(map(_encode_stream, result.streams[1:])),
        alert=AlertInfoSchema(**result.alert._asdict()) if result.alert else UNSET,
        tracks=[
            TrackSchema(
                id=track.id,
                start=track.start,
                end=track.end,
                trajectory=_encode_points(track.trajectory.tolist()),
            )
            for track in result.objects
        ]
        if scan.tracks_objects
        else UNSET,
    )
    return encode_json(schema)


def _encode_stream(result: Result) -> StreamSchema:
    recording, summary, activity = result.recording, result.summarize(), result.normal_activity
    timestamps, scores = summary.timeline.T.tolist()
    return StreamSchema(
        stream_index=recording.stream,
        frame_count=summary.frame_count,
        duration=summary.duration,
        camera=_encode_camera(result),
        threshold=result.scan.threshold,
        analyzed_count=result.scan.analyzed_frame_count,
        gaps=[GapSchema(start=round(start, 3), end=round(end, 3)) for start, end in result.gaps],
        content_id=recording.content_id,
        normal_activity=ActivitySchema(
            object_seconds=activity.objects, weather_seconds=activity.weather
        )
        if activity
        else None,
        adjacent_files=[AdjacentFileSchema(**file._asdict()) for file in recording.adjacent_files],
        continued_until=result.continued_until,
        score_timeline=ScoreTimelineSchema(timestamps=timestamps, scores=scores),
        trajectory=_encode_points(summary.trajectory.tolist()),
        recording_id=recording.id,
        quick=_encode_coverage(result.quick) if result.quick else UNSET,
    )


def _encode_coverage(coverage: QuickCoverage) -> QuickCoverageSchema:
    ranges = [
        SampledRangeSchema(start=round(start, 3), end=round(end, 3), interval=interval)
        for start, end, interval in coverage.sampled_ranges
    ]
    return QuickCoverageSchema(guarantee=coverage.guarantee, sampled_ranges=ranges)


def _encode_points(points: Iterable[Sequence[float]]) -> list[list[float]]:
    """Return the `points` of a trajectory with their boxes as integers."""
    return [[*point[:-4], *map(int, point[-4:])] for point in points]


def _decode_points(points: list[list[float]]) -> tuple[tuple[float, ...], ...]:
    return tuple(map(tuple, _encode_points(points)))


def _encode_camera(result: Result) -> CameraSchema | None:
    if not (camera := result.camera):
        return None
    width, height = camera.frame_size or (
        _FEATURES_FRAME_SIZE if result.scan.is_from_features else _UNKNOWN_FRAME_SIZE
    )
    return CameraSchema(
        width=width, height=height, view=camera.view, id=camera.id, name=camera.name
    )


def encode_event(event: Event, tracks_objects: bool = False) -> EventSchema:
    """Convert `event` to its schema. With `tracks_objects`, a camera event has `objects` too."""
    return EventSchema(
        start=event.start,
        end=event.end,
        peak=event.peak,
        first_frame=event.first_frame,
        last_frame=event.last_frame,
        peak_frame=event.peak_frame,
        score=event.score,
        box=event.box,
        reason=event.reason,
        cue=event.cue,
        stream_index=event.stream,
        is_corrupt=event.damaged,
        id=event.id,
        time=format_iso_time(event.time) if event.time else None,
        object_ids=list(event.objects) if tracks_objects or event.trajectory else UNSET,
        owner=OwnerSchema(
            id=owner.id, passed_at=owner.passed_at, trajectory=_encode_points(owner.trajectory)
        )
        if (owner := event.owner)
        else UNSET,
        trajectory=_encode_points(event.trajectory) or UNSET,
        label=event.label or UNSET,
    )


def decode_result(fields: object) -> Result:
    """Convert the JSON object `fields`, of any release, to a result.

    Raises:
        ResultsError: The format needs a newer fastad.
        ValueError: `fields` is not a valid result.
    """
    if (version := decode_json(fields, VersionSchema).version) > RESULTS_VERSION:
        raise ResultsError(f"results format version {version} needs a newer fastad")
    schema = decode_json(fields, ResultSchema)
    first = _decode_stream(schema, schema)
    if not schema.other_streams:
        return first
    other_streams = (_decode_stream(schema, stream) for stream in schema.other_streams)
    return with_streams(first, [first, *other_streams])


def _decode_stream(schema: ResultSchema, stream: ResultSchema | StreamSchema) -> Result:
    camera, timeline, activity = stream.camera, stream.score_timeline, stream.normal_activity
    frame_size = (camera.width, camera.height) if camera else _UNKNOWN_FRAME_SIZE
    is_from_features = frame_size == _FEATURES_FRAME_SIZE and not schema.size_bytes
    has_frame_size = all(frame_size) and not is_from_features
    adjacent_files = (AdjacentFile(**asdict(file)) for file in stream.adjacent_files)

    def select_events(events: list[EventSchema]) -> list[Event]:
        return [decode_event(e) for e in events if camera and e.stream_index == stream.stream_index]

    result = Result(
        Recording(
            schema.path,
            id=stream.recording_id or None,
            clock=_decode_clock(schema),
            stream=stream.stream_index,
            size_bytes=schema.size_bytes,
            content_id=stream.content_id or None,
            fps=schema.fps,
            adjacent_files=tuple(sorted(adjacent_files, key=lambda file: file.offset)),
            camera_id=schema.camera_id or None,
        ),
        ScoreSummary(
            stream.frame_count,
            stream.duration,
            np.array([timeline.timestamps, timeline.scores], float).T,
            np.array(stream.trajectory, float).reshape(-1, 6),
        ),
        select_events(schema.events),
        select_events(schema.near_misses),
        Camera(camera.id, frame_size if has_frame_size else None, camera.view, camera.name)
        if camera
        else None,
        ScanInfo(
            method=schema.method,
            threshold=stream.threshold,
            time_range=TimeRange.parse(schema.time_range.start, schema.time_range.end),
            analyzed_frame_count=stream.analyzed_count,
            is_from_features=is_from_features,
            tracks_objects=schema.tracks is not UNSET,
            is_unsupervised=schema.is_self_trained,
        ),
        NormalActivity(activity.object_seconds, activity.weather_seconds) if activity else None,
        stream.continued_until,
        [(gap.start, gap.end) for gap in stream.gaps],
        decode_diagnostics(schema.diagnostics, schema.notices, schema.error),
        alert=None if schema.alert is UNSET else AlertInfo(**asdict(schema.alert)),
        quick=None
        if stream.quick is UNSET
        else QuickCoverage(tuple(SampledRange(**asdict(r)) for r in stream.quick.sampled_ranges)),
    )
    object_ids = {object_id for event in result.events for object_id in event.objects}
    result.objects = [
        Track(track.id, track.start, track.end, np.array(track.trajectory, float).reshape(-1, 5))
        for track in schema.tracks or ()
        if track.id in object_ids
    ]
    # Releases up to 0.3.0 stored no IDs and no event times, and their start time may be naive.
    if schema.recorded_at and not (start_time := parse_datetime(schema.recorded_at)).tzinfo:
        result = assign_start_time(result, start_time)
    elif clock := result.recording.clock:
        result = map_events(
            result, lambda event: replace(event, time=event.time or clock.get_time(event.start))
        )
    ids = [result.recording.id, *(event.id for event in result.events + result.near_misses)]
    if camera and schema.size_bytes != 0:
        ids.append(camera.id)
    return result if all(ids) or result.alert else assign_ids(result)


def _decode_clock(schema: ResultSchema) -> WallClock | None:
    start = decode_time(schema.recorded_at)
    return WallClock(start, decode_time(schema.offset_change or None)) if start else None


def decode_time(text: str | None) -> datetime | None:
    """Parse the ISO 8601 `text` as a zone-aware time. Without a UTC offset, it is local time."""
    if not text:
        return None
    time = parse_datetime(text)
    return time if time.tzinfo else time.astimezone()


def decode_event(event: EventSchema) -> Event:
    """Convert the schema `event` to an event, or raise ValueError if its times are inconsistent."""
    if not event.start <= event.peak <= event.end:
        raise ValueError(f"peak must be from {event.start} to {event.end}, got {event.peak}")
    return Event(
        start=event.start,
        end=event.end,
        peak=event.peak,
        first_frame=event.first_frame,
        last_frame=event.last_frame,
        peak_frame=event.peak_frame,
        score=event.score,
        box=event.box,
        reason=event.reason,
        cue=event.cue,
        stream=event.stream_index,
        damaged=event.is_corrupt,
        id=event.id,
        time=decode_time(event.time),
        objects=tuple(event.object_ids or ()),
        owner=None
        if (owner := event.owner) is UNSET
        else Owner(owner.id, owner.passed_at, _decode_points(owner.trajectory)),
        trajectory=_decode_points(event.trajectory or []),
        label=event.label or None,
    )
