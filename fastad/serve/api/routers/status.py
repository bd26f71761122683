"""What the server can do, and whether its events have changed."""

from collections import Counter

from fastapi import APIRouter, Request

from fastad.serve.api import models
from fastad.serve.api.camera_list import CameraList
from fastad.serve.context import Context
from fastad.store.database import is_read_only, open_index
from fastad.store.embeddings import read_encoder
from fastad.store.inbox import count_events, read_revision

router = APIRouter(tags=["status"])


@router.get("/server")
def get_server(context: Context, request: Request) -> models.Server:
    """Return what this server and its index support."""
    with open_index(context.directory) as connection:
        has_embeddings = read_encoder(connection) is not None
    return models.Server(
        version=request.app.version,
        is_demo=context.is_demo,
        has_password=context.has_password,
        has_cameras=context.watch is not None,
        is_read_only=is_read_only(context.directory),
        has_embeddings=has_embeddings,
    )


@router.get("/inbox")
def get_inbox(context: Context) -> models.Inbox:
    """Return the numbers of events. It is cheap enough to poll several times a second."""
    with open_index(context.directory) as connection:
        counts, cameras = count_events(connection), CameraList(connection).cameras
        return models.Inbox(
            revision=read_revision(connection),
            counts=models.EventCounts(**sum(counts.values(), Counter[str]())),
            cameras={camera.id: camera.sum_counts(counts) for camera in cameras},
        )
