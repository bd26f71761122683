"""The thumbnails, pictures and clips of events and tracks."""

import asyncio
import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from http import HTTPStatus
from pathlib import Path
from typing import Annotated, Any, Literal, TypedDict
from urllib.parse import quote

from fastapi import APIRouter, Depends, HTTPException, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import FileResponse

from fastad.errors import InputError
from fastad.serve.api.encoding import limit_jpeg_width, write_picture, write_preview
from fastad.serve.api.footage import Footage, get_event, load_event_footage, load_track_footage
from fastad.serve.api.media_cache import Cache, MediaKind
from fastad.serve.api.parameters import Id, MaxWidth
from fastad.serve.context import Context
from fastad.store.clips import find_event_file, read_event_clip
from fastad.store.database import open_index
from fastad.store.thumbnails import read_thumbnail
from fastad.video.clip_metadata import has_clip_comment
from fastad.video.media_stream import open_media

type _Collection = Literal["events", "tracks"]

_CACHE_CONTROL = "private, max-age=3600"
_POLL_SECONDS = 0.02

router = APIRouter(tags=["media"])


class MediaUrls(TypedDict):
    """Those fields of a `Sighting`."""

    thumbnail_url: str
    picture_url: str
    clip_url: str


def format_media_urls(collection: _Collection, public_id: str, query: str = "") -> MediaUrls:
    """Return the URLs of the event or track `public_id`. Its picture and clip get `query`."""
    url = f"/api/{collection}/{quote(public_id, safe='')}"
    return MediaUrls(
        thumbnail_url=f"{url}/thumbnail",
        picture_url=f"{url}/picture{query}",
        clip_url=f"{url}/clip{query}",
    )


def describe_media(*media_types: str) -> dict[str, Any]:
    """Return the arguments that document a route whose body has one of `media_types`."""
    content: dict[str, object] = {media_type: {} for media_type in media_types}
    return {"response_class": Response, "responses": {200: {"content": content}}}


def send_video(path: str | Path) -> Response:
    """Return the response of the MP4 at `path`, which supports range requests."""
    headers = {"Cache-Control": _CACHE_CONTROL}
    return FileResponse(path, 200, headers, "video/mp4", stat_result=os.stat(path))


def is_served_unchanged(directory: Path, clip_path: str) -> bool:
    """Return whether the real `clip_path` is in the index `directory` and plays in any browser."""
    if _is_inside(directory, clip_path):
        with suppress(InputError), open_media(clip_path) as media:
            codec_context = media.stream.cctx
            return (
                "mp4" in media.container.format.name
                and has_clip_comment(media.container)
                and codec_context.name == "h264"
                and codec_context.pix_fmt in ("yuv420p", "yuvj420p")
            )
    return False


@dataclass
class _Subject:
    """The event or track that a request names."""

    request: Request
    context: Context
    cache: Cache
    collection: _Collection
    id: Id
    peak: Annotated[
        float | None,
        Query(ge=0, le=1e7, description="The moment to show, in seconds from a track's start."),
    ] = None

    def load_footage(self) -> Footage:
        """Return its footage, or raise HTTPException or InputError."""
        with open_index(directory := self.context.directory) as connection:
            if self.collection == "tracks":
                footage = load_track_footage(connection, directory, self.id, self.peak)
            else:
                footage = load_event_footage(connection, directory, get_event(connection, self.id))
        if footage.is_live and not footage.clip:  # also if a preview is still cached
            raise InputError(self.id, "its clip has not been saved, or has been deleted")
        return footage


Subject = Annotated[_Subject, Depends()]


@router.get("/{collection}/{id:path}/thumbnail", **describe_media("image/webp", "image/jpeg"))
async def get_thumbnail(subject: Subject) -> Response:
    """Return a small picture of the object from the index, or else the whole picture."""
    # That of a live object is replaced by better ones.
    response = await run_in_threadpool(_send_thumbnail, subject, "private, max-age=60")
    return response or await get_picture(subject)


@router.get("/{collection}/{id:path}/picture", **describe_media("image/jpeg", "image/webp"))
async def get_picture(subject: Subject, width: MaxWidth = None) -> Response:
    """Return the peak frame with the box drawn on it, or else the snapshot or the thumbnail."""
    try:
        footage = await run_in_threadpool(subject.load_footage)
        path = await _encode_file(subject, "picture", footage, write_picture)
        return await run_in_threadpool(_send_jpeg, path, width, _CACHE_CONTROL)
    except InputError, OSError:
        if response := await run_in_threadpool(_send_substitute, subject, width):
            return response
        raise


@router.get("/{collection}/{id:path}/clip", **describe_media("video/mp4"))
async def get_clip(subject: Subject) -> Response:
    """Return an H.264 MP4. Unless a live camera saved one, the first request encodes it."""
    footage = await run_in_threadpool(subject.load_footage)
    clip = footage.clip if subject.collection == "events" else None
    if clip:
        is_playable = await run_in_threadpool(
            is_served_unchanged, subject.context.directory, clip.path
        )
        if is_playable:
            return send_video(clip.path)
    return send_video(await _encode_file(subject, "clip", footage, write_preview))


async def _encode_file(
    subject: _Subject, kind: MediaKind, footage: Footage, write_fn: Callable[[Footage, Path], None]
) -> Path:
    """Return the cached file of `footage`, which `write_fn` creates if the client waits for it.

    Otherwise a user who steps through events would wait for the clips of all that were skipped.
    """
    name, future = subject.cache.compute_name(kind, footage.content_key), None
    while not future or future.cancelled():  # by another client that requested it
        future = subject.cache.request_file(kind, name, partial(write_fn, footage))
        while not future.done():
            await asyncio.sleep(_POLL_SECONDS)
            if await subject.request.is_disconnected():
                future.cancel()  # unless it has started
                raise HTTPException(HTTPStatus.REQUEST_TIMEOUT, "the client has disconnected")
    return future.result()


def _send_thumbnail(subject: _Subject, cache_control: str) -> Response | None:
    with open_index(subject.context.directory) as connection:
        image = read_thumbnail(connection, subject.id)
    return Response(image, 200, {"Cache-Control": cache_control}, "image/webp") if image else None


def _send_substitute(subject: _Subject, width: int | None) -> Response | None:
    """Return the snapshot from a live event's opening if it is in the index, or the thumbnail."""
    with open_index(directory := subject.context.directory) as connection:
        clip = read_event_clip(connection, subject.id)
    path = (
        clip and clip.snapshot_path and find_event_file(directory, subject.id, clip.snapshot_path)
    )
    if path and _is_inside(directory, path):
        with suppress(InputError, OSError):
            return _send_jpeg(Path(path), width, "no-store")  # the clip may be about to be saved
    return _send_thumbnail(subject, "no-store")


def _send_jpeg(path: Path, width: int | None, cache_control: str) -> Response:
    image = limit_jpeg_width(path.read_bytes(), width)
    return Response(image, 200, {"Cache-Control": cache_control}, "image/jpeg")


def _is_inside(directory: Path, real_path: str) -> bool:
    return Path(real_path).is_relative_to(directory.resolve())
