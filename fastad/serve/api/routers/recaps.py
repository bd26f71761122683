"""The recap of a day. Encoding can take minutes, so a client polls until it is ready."""

import datetime
import threading
import time
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import partial
from http import HTTPStatus
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, HTTPException, Query, Request, Response
from fastapi import Path as PathParameter

from fastad.errors import ConfigError, FastadError
from fastad.serve.api import models
from fastad.serve.api.camera_list import CameraList
from fastad.serve.api.encoding import write_video
from fastad.serve.api.errors import describe_error
from fastad.serve.api.footage import load_event_footage
from fastad.serve.api.media_cache import Cache, MediaCache
from fastad.serve.api.parameters import CameraFilter
from fastad.serve.api.recap_events import RecapDay, read_recap_day
from fastad.serve.api.routers.media import describe_media, send_video
from fastad.serve.context import Context
from fastad.store.database import open_index
from fastad.store.inbox import find_inbox_event
from fastad.utils.files import atomic_write
from fastad.utils.text import escape_unprintable

_MAX_POLL_INTERVAL_SECONDS = 10.0
_MAX_LISTED_ERRORS = 5

router = APIRouter(tags=["recaps"])


@router.get("/recap")
def get_recap(
    context: Context,
    request: Request,
    date: Annotated[datetime.date | None, Query(description="The default is yesterday.")] = None,
    camera: CameraFilter = None,
) -> models.Recap:
    """Return the state of a day's recap, and start to encode it unless it is cached."""
    date = date or datetime.date.today() - datetime.timedelta(days=1)
    with open_index(context.directory) as connection:
        cameras = CameraList(connection, context.watch)
        selected = cameras.find(camera) if camera else None
        try:
            day = read_recap_day(
                connection, context.directory, date, [selected] if selected else cameras.cameras
            )
        except ConfigError:
            raise ConfigError("date", f"must be from 1971 to 2999, got {date}") from None
    recap = models.Recap(
        date=date,
        camera_id=selected.id if selected else None,
        event_count=day.event_count,
        notes=day.notes,
        previous_date=day.previous_date,
        next_date=day.next_date,
    )
    if day.events:
        request.app.state.recap_encoder.update_recap(recap, context.directory, day)
    return recap


@router.get("/recaps/{name}", **describe_media("video/mp4"))
def get_recap_video(
    cache: Cache, name: Annotated[str, PathParameter(pattern=r"^recap-[0-9a-f]{16}\.mp4$")]
) -> Response:
    """Return the video at a recap's `video_url`."""
    if path := cache.find_file(name):
        return send_video(path)
    raise HTTPException(HTTPStatus.NOT_FOUND, "this recap is not cached; request /api/recap again")


@dataclass
class _Job:
    """The encoding of the file `name` for `subject`, a date and a camera."""

    subject: object
    name: str
    future: Future[Path] = field(init=False)
    progress: float = 0.0
    poll_time: float = field(default_factory=time.monotonic)


class RecapEncoder:
    """Encodes one recap at a time into `cache`. Another starts when it is next requested."""

    def __init__(self, cache: MediaCache) -> None:
        self._cache, self._lock = cache, threading.Lock()
        self._job: _Job | None = None

    def update_recap(self, recap: models.Recap, directory: Path, day: RecapDay) -> None:
        """Give `recap` the state of the video of `day`, from the index in `directory`."""
        subject = recap.date, recap.camera_id
        name = self._cache.compute_name("recap", day.content_key)
        with self._lock:
            job, recap.state = self._job, "encoding"
            if job and not job.future.done():
                if job.subject == subject:
                    job.poll_time, recap.progress = time.monotonic(), job.progress
                    return
            elif job and job.subject == subject:
                # A busy camera adds events faster than they are encoded, so the client that has
                # waited for the job gets its result even if that is out of date.
                is_awaited = time.monotonic() < job.poll_time + _MAX_POLL_INTERVAL_SECONDS
                self._job, name = None, job.name if is_awaited else name
                if name == job.name and (error := job.future.exception()):
                    if not isinstance(error, FastadError | OSError):
                        raise error
                    recap.state = "failed"
                    recap.notes.append(escape_unprintable(describe_error(error)[1]))
                    return
            if self._cache.find_file(name):
                recap.state, recap.progress, recap.video_url = "ready", 1.0, f"/api/recaps/{name}"
                if notes_path := self._cache.find_file(f"{name}.txt"):
                    recap.notes += notes_path.read_text("utf-8", "replace").splitlines()
            elif not self._job or self._job.future.done():
                job = _Job(subject, name)
                write_fn = partial(_write_recap, job, directory, day)
                job.future, self._job = self._cache.request_file("recap", name, write_fn), job


def _write_recap(job: _Job, directory: Path, day: RecapDay, path: Path) -> None:
    """Write the video of `day` to `path`, and the notes on what it omits beside that."""

    def set_progress(_: str, fraction: float) -> None:
        job.progress = fraction

    with open_index(directory) as connection:
        rows = [find_inbox_event(connection, event.event_id) for event in day.events]
        footages = [load_event_footage(connection, directory, row) for row in rows if row]
    causes = list(dict.fromkeys(map(str, write_video(footages, path, set_progress))))
    notes = [f"omitted: {escape_unprintable(cause)}" for cause in causes[:_MAX_LISTED_ERRORS]]
    if omitted_count := len(causes[_MAX_LISTED_ERRORS:]):
        notes.append(f"omitted: {omitted_count:,} more whose video is missing")
    (notes_path := Path(f"{path}.txt")).unlink(missing_ok=True)  # it may be a symbolic link
    with atomic_write(notes_path) as file:
        file.write("\n".join(notes).encode())
