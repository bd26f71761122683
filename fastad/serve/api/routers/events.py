"""Lists of events, single events and their verdicts."""

import os
import sqlite3
import time
from base64 import urlsafe_b64decode, urlsafe_b64encode
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Literal

from fastapi import APIRouter, Query
from pydantic import Field, TypeAdapter

from fastad.errors import ConfigError, InputError
from fastad.serve.api import models
from fastad.serve.api.camera_list import CameraList
from fastad.serve.api.footage import get_event, load_event_footage
from fastad.serve.api.parameters import CameraFilter, Id
from fastad.serve.api.routers.media import format_media_urls, is_served_unchanged
from fastad.serve.context import Context
from fastad.store.clips import find_event_file, read_event_clip
from fastad.store.clocks import convert_unix_time
from fastad.store.database import open_index
from fastad.store.inbox import (
    EVENT_STATUSES,
    EventStatus,
    InboxEvent,
    SortKey,
    count_silenced_events,
    list_sort_keys,
    read_inbox_event,
)

_MAX_CLIP_DELAY_SECONDS = 30.0  # from the end of a clip until its file exists
_CURSOR_ADAPTER = TypeAdapter[tuple[float, str, int]](
    tuple[float, str, Annotated[int, Field(ge=0, lt=2**63)]]
)

router = APIRouter(prefix="/events", tags=["events"])


@router.get("")
def list_events(
    context: Context,
    status: EventStatus | Literal["all"] = "new",
    camera: CameraFilter = None,
    order: Annotated[Literal["score", "time"], Query(description="Highest first.")] = "score",
    cursor: Annotated[
        str | None, Query(max_length=2000, description="The `next_cursor` of the previous page.")
    ] = None,
    limit: Annotated[int, Query(ge=1, le=200)] = 50,
) -> models.EventPage:
    """Return a page of events, strongest or newest first."""
    statuses = EVENT_STATUSES if status == "all" else [status]
    after = _parse_cursor(cursor) if cursor else None
    with open_index(context.directory) as connection:
        cameras = CameraList(connection, context.watch)
        camera_ids = cameras.find(camera).row_ids if camera else None
        keys = list_sort_keys(connection, statuses, camera_ids, order, after, limit + 1)
        rows = [read_inbox_event(connection, key.row_id) for key in keys[:limit]]
        return models.EventPage(
            events=[_describe_event(connection, context.directory, cameras, row) for row in rows],
            next_cursor=_format_cursor(keys[-2]) if len(keys) > limit else None,
        )


@router.get("/{id:path}")
def read_event(context: Context, id: Id) -> models.EventDetail:
    """Return one event."""
    with open_index(context.directory) as connection:
        row = get_event(connection, id)
        event = _describe_event(connection, context.directory, CameraList(connection), row)
        boxes = _list_clip_boxes(connection, context.directory, row) if row.is_live else []
        silenced_count = count_silenced_events(connection, id)
    return models.EventDetail(**dict(event), clip_boxes=boxes, silenced_count=silenced_count)


def _format_cursor(key: SortKey) -> str:
    return urlsafe_b64encode(_CURSOR_ADAPTER.dump_json(key)).decode()


def _parse_cursor(cursor: str) -> SortKey:
    try:
        return SortKey(*_CURSOR_ADAPTER.validate_json(urlsafe_b64decode(cursor)))
    except ValueError:
        raise ConfigError("cursor", "must be the next_cursor of an earlier page") from None


def _describe_event(
    connection: sqlite3.Connection, directory: Path, cameras: CameraList, row: InboxEvent
) -> models.Event:
    camera, frame_size = cameras.get_by_row_id(row.camera_id)
    start_time = None
    if row.time is not None:
        start_time = convert_unix_time(row.time, row.utc_offset or 0, row.offset_change)
    return models.Event(
        id=row.event_id,
        camera_id=camera.id,
        camera=camera.name,
        time=start_time,
        file=None if row.is_live else models.format_file_name(os.fsdecode(row.path)),
        start=row.start,
        duration=round(row.end - row.start, 3),
        score=row.score,
        box=(row.x, row.y, row.width, row.height),
        frame_size=frame_size,
        clip_state=_get_clip_state(connection, directory, row),
        reason=row.reason,
        cue=row.cue,
        status=row.status,
        silenced_by=row.silenced_by,
        is_open=bool(row.is_open),
        **format_media_urls("events", row.event_id),
    )


def _get_clip_state(
    connection: sqlite3.Connection, directory: Path, row: InboxEvent
) -> models.ClipState:
    if not row.is_live:
        return "ready"
    clip = read_event_clip(connection, row.event_id)
    if clip and find_event_file(directory, row.event_id, clip.path):
        return "ready"
    is_recent = clip and time.time() < clip.end_time + _MAX_CLIP_DELAY_SECONDS
    return "pending" if row.is_open or is_recent else "missing"


def _list_clip_boxes(
    connection: sqlite3.Connection, directory: Path, row: InboxEvent
) -> list[list[float]]:
    with suppress(InputError):
        footage = load_event_footage(connection, directory, row)
        if (clip := footage.clip) and is_served_unchanged(directory, clip.path):
            points = footage.result.get_trajectory(footage.event).tolist()
            return [[round(point[0] - clip.offset, 3), *point[2:]] for point in points]
    return []
