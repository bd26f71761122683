"""`/healthz`: whether the server works. It needs no password, so it names nothing."""

import shutil
from collections import Counter
from enum import StrEnum, auto
from typing import Literal

from fastapi import APIRouter, Response
from pydantic import BaseModel

from fastad.errors import DatabaseError
from fastad.live.camera_status import CameraState
from fastad.serve.context import Context, ServerContext
from fastad.store.database import is_read_only, open_index

_MIN_FREE_BYTES = 2**26

router = APIRouter(tags=["monitoring"])


class Problem(StrEnum):
    """Why the server is not healthy. Only `index_unreadable` means that it has failed."""

    INDEX_UNREADABLE = auto()
    DISK_FULL = auto()
    WRITES_FAILING = auto()
    OVER_MAX_SIZE = auto()
    CAMERAS_DOWN = auto()
    DETECTION_LIMITED = auto()
    RECEIVERS_FAILING = auto()


class Health(BaseModel):
    """The server's status, what causes it, and the number of cameras in each state."""

    status: Literal["ok", "degraded", "failed"]
    problems: list[Problem]
    cameras: dict[CameraState, int]


def list_problems(context: ServerContext) -> list[Problem]:
    """Return the current problems of the server of `context`."""
    conditions = {}
    try:
        with open_index(context.directory):
            if not is_read_only(context.directory):
                free_bytes = shutil.disk_usage(context.directory).free
                conditions[Problem.DISK_FULL] = free_bytes < _MIN_FREE_BYTES
    except DatabaseError, OSError:
        conditions[Problem.INDEX_UNREADABLE] = True
    if watch := context.watch:
        storage, cameras = watch.get_storage_status(), watch.get_camera_statuses()
        conditions |= {
            Problem.WRITES_FAILING: storage.is_failing,
            Problem.OVER_MAX_SIZE: storage.is_over_limit,
            Problem.CAMERAS_DOWN: any(
                camera.state not in (CameraState.WATCHING, CameraState.WARMING_UP)
                for camera in cameras
            ),
            Problem.DETECTION_LIMITED: any(
                camera.state == CameraState.WATCHING and camera.cause for camera in cameras
            ),
            Problem.RECEIVERS_FAILING: any(r.error for r in watch.get_receiver_statuses()),
        }
    return [problem for problem, is_present in conditions.items() if is_present]


@router.get("/healthz", responses={503: {"model": Health}})
@router.head("/healthz", include_in_schema=False)
def get_health(context: Context, response: Response, strict: bool = False) -> Health:
    """Report the server's health.

    The HTTP status is 503 if the server has failed, or with `strict` also if it is degraded.
    """
    problems = list_problems(context)
    has_failed = Problem.INDEX_UNREADABLE in problems
    if has_failed or (strict and problems):
        response.status_code = 503
    cameras = context.watch.get_camera_statuses() if context.watch else []
    return Health(
        status="failed" if has_failed else "degraded" if problems else "ok",
        problems=problems,
        cameras=Counter(camera.state for camera in cameras),
    )
