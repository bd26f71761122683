"""The search for tracks by region, time and text."""

import heapq
import re
import threading
from contextlib import nullcontext
from http import HTTPStatus
from itertools import filterfalse
from typing import TYPE_CHECKING, Annotated, Literal

from fastapi import APIRouter, HTTPException, Query, Request
from pydantic import StringConstraints

from fastad.errors import ConfigError
from fastad.query.api import OpenSearch, open_search
from fastad.query.api import Query as SearchQuery
from fastad.query.matches import Match
from fastad.query.similarity import load_encoder
from fastad.serve.api import models
from fastad.serve.api.camera_list import CameraList
from fastad.serve.api.parameters import MAX_TEXT_LENGTH, CameraFilter
from fastad.serve.api.routers.media import format_media_urls
from fastad.serve.context import Context
from fastad.store.database import open_index
from fastad.store.embeddings import read_encoder

if TYPE_CHECKING:
    from fastad.recognition.protocol import TrackEncoder

_MAX_GAP_COUNT = 1000
_REGION_PATTERN = re.compile(r"-?\d+(\.\d+)?(, ?-?\d+(\.\d+)?)+", re.ASCII)
_Region = Annotated[str, StringConstraints(max_length=1000)]
_TIME_DESCRIPTION = "Like `2026-03-14`, `2026-03-14 08:30`, `today` or `yesterday 14:00`."

router = APIRouter(tags=["search"])


@router.get("/search")
def search_tracks(
    context: Context,
    request: Request,
    text: Annotated[
        str, Query(max_length=MAX_TEXT_LENGTH, description="Rank by this description.")
    ] = "",
    camera: CameraFilter = None,
    region: Annotated[
        tuple[_Region, ...],
        Query(
            max_length=models.MAX_REGION_COUNT,
            description="`X,Y,WIDTH,HEIGHT` or a polygon's `X,Y` vertices, in pixels.",
        ),
    ] = (),
    start: Annotated[str, Query(alias="from", max_length=50, description=_TIME_DESCRIPTION)] = "",
    end: Annotated[str, Query(alias="to", max_length=50, description=_TIME_DESCRIPTION)] = "",
    order: Annotated[
        Literal["time", "score"], Query(description="Without `text`: oldest or strongest first.")
    ] = "time",
    limit: Annotated[int, Query(ge=1, le=500)] = 100,
) -> models.SearchResult:
    """Return the objects that were in a region during a time range, and what was not scanned."""
    text = text.strip()
    for numbers in filterfalse(_REGION_PATTERN.fullmatch, region):  # it could be a mask's path
        raise ConfigError(
            "region", f"must be numbers that are separated by commas, got {numbers!r}"
        )
    with open_index(context.directory) as connection:
        selected = CameraList(connection, context.watch).find(camera) if camera else None
        if text and not read_encoder(connection):
            raise HTTPException(
                HTTPStatus.CONFLICT,
                "a search by text needs embeddings: with the cade extra, run `fastad index "
                "--embed` on this index, or set `embed = true` in the config file",
            )
    if selected and not selected.rows:
        note = f"{selected.name}: nothing has been scanned yet"
        description = f"Tracks on {selected.name}"
        return models.SearchResult(
            matches=[], match_count=0, description=description, notes=[note], unscanned=[]
        )
    query = SearchQuery(
        camera=[row.name for row in selected.rows] if selected else (),
        region=region,
        start=start or None,
        end=end or None,
        top=limit if text or order == "score" else None,
        text=text or None,
    )
    encoders: TextEncoderCache = request.app.state.text_encoders
    with (
        encoders.lock if text else nullcontext(),
        open_search(context.directory, query, limit, load_encoder=encoders.load) as search,
    ):
        cameras = CameraList(search.scope.connection, context.watch)
        row_ids = {item.name: item.id for item in search.scope.cameras}
        result = search.collect()
        unseen_names = [] if selected else [c.name for c in cameras.cameras if not c.rows]
        return models.SearchResult(
            matches=[_describe_match(m, cameras, row_ids[m.camera]) for m in result],
            match_count=result.match_count,
            description=result.description,
            notes=[*result.notes, *(f"{n}: nothing has been scanned yet" for n in unseen_names)],
            unscanned=_list_gaps(search, cameras),
        )


class TextEncoderCache:
    """Keeps the latest encoder loaded.

    Attributes:
        lock: Must be held from a call of `load` until the encoder has been used.
    """

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self._encoders: dict[tuple[str, str], TrackEncoder] = {}

    def load(self, name: str, device: str) -> TrackEncoder:
        """Return `load_encoder(name, device)`."""
        if (name, device) not in self._encoders:
            self._encoders = {(name, device): load_encoder(name, device)}
        return self._encoders[name, device]


def _describe_match(match: Match, cameras: CameraList, row_id: int) -> models.Track:
    camera, frame_size = cameras.get_by_row_id(row_id)
    peak_offset = max(0.0, match.peak - match.origin.track_start)
    return models.Track(
        id=match.id,
        camera_id=camera.id,
        camera=camera.name,
        time=match.time,
        file=None if camera.is_live else models.format_file_name(match.path),
        start=match.start,
        duration=round(match.end - match.start, 3),
        score=match.score,
        box=match.box,
        frame_size=frame_size,
        clip_state="missing" if camera.is_live and not match.origin.clip else "ready",
        label=match.label,
        similarity=match.similarity,
        **format_media_urls("tracks", match.id, f"?peak={peak_offset:.2f}"),
    )


def _list_gaps(search: OpenSearch, cameras: CameraList) -> list[models.Gap]:
    ranges = (
        (time_range, item)
        for item in search.scope.cameras
        for time_range in search.coverage.unscanned.get(item.name, ())
    )
    longest = heapq.nlargest(_MAX_GAP_COUNT, ranges, key=lambda pair: pair[0].end - pair[0].start)
    gaps = []
    for time_range, item in sorted(longest, key=lambda pair: pair[0]):
        camera, _ = cameras.get_by_row_id(item.id)
        start, end = map(item.clock.to_datetime, time_range)
        gaps.append(models.Gap(camera_id=camera.id, camera=camera.name, start=start, end=end))
    return gaps
