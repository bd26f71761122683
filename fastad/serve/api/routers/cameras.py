"""The cameras: their health, their latest picture and their regions."""

import sqlite3
import threading
from collections.abc import Sequence
from datetime import datetime
from http import HTTPStatus
from itertools import chain

from fastapi import APIRouter, HTTPException, Response

from fastad.core.config import RegionLike
from fastad.errors import ConfigFileError, RegionError
from fastad.live.camera_status import CameraStatus
from fastad.live.config_file import save_regions
from fastad.serve.api import models
from fastad.serve.api.camera_list import CameraList, ListedCamera
from fastad.serve.api.encoding import limit_jpeg_width
from fastad.serve.api.parameters import Id, MaxWidth
from fastad.serve.api.routers.media import describe_media
from fastad.serve.context import Context
from fastad.store.clocks import CameraClock
from fastad.store.database import open_index
from fastad.store.inbox import count_events
from fastad.store.thumbnails import read_view_thumbnail
from fastad.utils.polygons import Polygon, parse_polygon

router = APIRouter(prefix="/cameras", tags=["cameras"])

_regions_lock = threading.Lock()


@router.get("")
def list_cameras(context: Context) -> list[models.Camera]:
    """Return the running cameras and those of the index, by name."""
    with open_index(context.directory) as connection:
        counts, cameras = count_events(connection), CameraList(connection, context.watch).cameras
        return [_describe_camera(context, connection, c, c.sum_counts(counts)) for c in cameras]


@router.get("/{id}/picture", **describe_media("image/jpeg"))
def get_camera_picture(context: Context, id: Id, width: MaxWidth = None) -> Response:
    """Return the camera's latest frame, or else the index's latest picture of its view."""
    with open_index(context.directory) as connection:
        camera = CameraList(connection, context.watch).find(id)
        image = context.watch and camera.status and context.watch.get_picture(camera.status.name)
        for row in reversed(camera.rows):
            image = image or read_view_thumbnail(connection, row.public_id)
    if not image:
        raise HTTPException(HTTPStatus.NOT_FOUND, f"there is no picture of {camera.name} yet")
    return Response(limit_jpeg_width(image, width), media_type="image/jpeg")


@router.put("/{id}/regions")
def set_regions(context: Context, id: Id, regions: models.NewRegions) -> models.Camera:
    """Replace a running camera's regions, and save them in the config file: both, or neither."""
    watch, ignore = (list(map(_format_polygon, p)) for p in (regions.watch, regions.ignore))
    with _regions_lock:
        with open_index(context.directory) as connection:
            camera = CameraList(connection, context.watch).find(id)
        if problem := _get_regions_problem(status := camera.status):
            raise HTTPException(HTTPStatus.CONFLICT, problem)
        assert status
        assert context.watch
        try:
            context.watch.set_regions(status.name, watch, ignore)  # first, since it validates them
        except ValueError as error:
            raise RegionError(str(error)) from None
        try:
            if context.config_path:
                save_regions(context.config_path, status.name, watch, ignore)
        except ConfigFileError as error:
            context.watch.set_regions(status.name, status.watch, status.ignore)
            raise HTTPException(HTTPStatus.CONFLICT, str(error)) from None
        return next(item for item in list_cameras(context) if item.id == camera.id)


def _format_polygon(polygon: Polygon) -> str:
    return ",".join(f"{round(number, 1):g}" for number in chain.from_iterable(polygon))


def _list_polygons(regions: Sequence[RegionLike]) -> list[Polygon]:
    return list(filter(None, map(parse_polygon, regions)))


def _get_regions_problem(status: CameraStatus | None) -> str | None:
    """Return why the regions of the camera with `status` cannot be replaced, if they cannot."""
    if not status:
        return "this server does not run the camera"
    if not status.region_frame_size:
        return "the camera has not sent a frame yet"
    if not all(map(parse_polygon, [*status.watch, *status.ignore])):
        return "the camera's regions include a mask image, so edit them in the config file"
    return None


def _describe_camera(
    context: Context,
    connection: sqlite3.Connection,
    camera: ListedCamera,
    counts: models.EventCounts,
) -> models.Camera:
    status, health, regions, teaching = camera.status, None, None, None
    frame_size = (camera.rows[-1].width, camera.rows[-1].height) if camera.rows else None
    if status:
        health = models.CameraHealth.model_validate(status, from_attributes=True)
        frame_size = status.frame_size or frame_size
    if status and context.teacher:
        teaching = models.Teaching(**context.teacher.get_status(status.name)._asdict())
    if status and status.region_frame_size:
        regions = models.Regions(
            watch=_list_polygons(status.watch),
            ignore=_list_polygons(status.ignore),
            frame_size=status.region_frame_size,
        )
    times = [time for row_id in camera.row_ids for time in _read_extent(connection, row_id)]
    return models.Camera(
        id=camera.id,
        name=camera.name,
        health=health,
        teaching=teaching,
        frame_size=frame_size,
        picture_url=f"/api/cameras/{camera.id}/picture" if frame_size else None,
        first_time=min(times, default=None),
        last_time=max(times, default=None),
        counts=counts,
        regions=regions,
        regions_problem=_get_regions_problem(status),
    )


def _read_extent(connection: sqlite3.Connection, camera_id: int) -> list[datetime]:
    """Return the start and the end of the footage of the row `camera_id`, if it has a clock."""
    query = "FROM recordings WHERE camera_id = ?1 AND start_time NOT NULL ORDER BY start_time"
    times = connection.execute(
        f"SELECT (SELECT start_time {query}), (SELECT start_time + duration {query} DESC)",
        (camera_id,),
    ).fetchone()
    return [CameraClock(connection, camera_id).to_datetime(t) for t in times if t is not None]
