"""The cameras, times and pixels that a search covers."""

import math
import sqlite3
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from typing import NamedTuple

from fastad.errors import ConfigError, RegionError
from fastad.query.regions import SearchRegion
from fastad.store.cameras import get_unqualified_name, read_cameras
from fastad.store.clocks import CameraClock
from fastad.store.track_blocks import UNKNOWN_TIME
from fastad.utils.text import escape_unprintable, format_truncated_list, get_natural_sort_key
from fastad.utils.timecodes import TimeRange

_MAX_LISTED_NAMES = 30


class SearchCamera(NamedTuple):
    """One camera of a search.

    Attributes:
        id: Its row in `cameras`.
        name: Its name.
        frame_size: Its (width, height), in display pixels.
        clock: Its time zone.
        time_range: The searched Unix times. It is infinite where the search is unbounded, except
            that a search by time ends before `UNKNOWN_TIME`.
        mask: The searched pixels, as `SearchRegion.rasterize` returns them.
    """

    id: int
    name: str
    frame_size: tuple[int, int]
    clock: CameraClock
    time_range: TimeRange
    mask: bytes


@dataclass(frozen=True)
class SearchScope:
    """What a search covers.

    Attributes:
        directory: The index directory, as an absolute path.
        connection: A snapshot of its database.
        cameras: The searched cameras, by name.
        region: The searched region.
        start: The requested start, or None.
        end: The requested end, or None.
        notes: Sentences on how the region was applied.
    """

    directory: str
    connection: sqlite3.Connection
    cameras: list[SearchCamera]
    region: SearchRegion
    start: datetime | None
    end: datetime | None
    notes: list[str]

    @property
    def is_timed(self) -> bool:
        """Whether the search has a start or an end."""
        return bool(self.start or self.end)


def resolve_scope(
    directory: str,
    connection: sqlite3.Connection,
    camera_names: Sequence[str],
    region: SearchRegion,
    bounds: tuple[datetime | None, datetime | None],
) -> SearchScope:
    """Return the scope of a search of `camera_names`, or of all cameras if there are none.

    Raises:
        ConfigError: A camera is unknown, or the end in `bounds` is not after the start.
        RegionError: A polygon of `region` is outside the frame of every camera.
    """
    (start, end), rasterize, cameras = bounds, cache(region.rasterize), []
    for camera_id, name, width, height in _select_cameras(connection, camera_names):
        clock = CameraClock(connection, camera_id)
        time_range = TimeRange(
            clock.list_unix_times(start)[0] if start else -math.inf,
            clock.list_unix_times(end)[-1] if end else UNKNOWN_TIME if start else math.inf,
        )
        if time_range.start >= time_range.end:
            raise ConfigError("end", f"must be after the start, got {start} to {end}")
        frame_size = width, height
        cameras.append(
            SearchCamera(camera_id, name, frame_size, clock, time_range, rasterize(frame_size))
        )
    included = [camera for camera in cameras if 1 in camera.mask]
    excluded = [camera for camera in cameras if 1 not in camera.mask]
    frame_sizes, notes = {camera.frame_size for camera in cameras}, []
    for polygon in region.polygons if cameras else ():
        if not any(1 in SearchRegion([polygon]).rasterize(size) for size in frame_sizes):
            raise RegionError(
                f"the region at {polygon[0][0]:g},{polygon[0][1]:g} covers no pixel of "
                f"{_describe_frames(cameras)}; give it in pixels, from the top left corner"
            )
    if excluded:
        notes.append(f"not searched, because the region is outside: {_describe_frames(excluded)}")
    if region.polygons and len({camera.frame_size for camera in included}) > 1:
        notes.append(
            f"the region is taken as the same pixels in {_describe_frames(included)}; "
            "name the camera that it was drawn for"
        )
    return SearchScope(directory, connection, included, region, start, end, notes)


def join_names(names: Sequence[str]) -> str:
    """Return the distinct `names` as a list in words, which is cut short if it is long."""
    return format_truncated_list(list(dict.fromkeys(names)), _MAX_LISTED_NAMES)


def _describe_frames(cameras: list[SearchCamera]) -> str:
    return join_names(["{} ({}x{})".format(camera.name, *camera.frame_size) for camera in cameras])


def _select_cameras(
    connection: sqlite3.Connection, names: Sequence[str]
) -> list[tuple[int, str, int, int]]:
    """Return (ID, name, width, height) of the cameras with `names`.

    A name that no camera has selects those that have it in another case, or after a directory.
    """
    rows = [(c.id, c.name, c.width, c.height) for c in read_cameras(connection)]
    rows.sort(key=lambda row: get_natural_sort_key(row[1]))
    known_names, selected_names = [row[1] for row in rows], set[str]()
    for name in map(escape_unprintable, names):
        similar_names = [
            known
            for known in known_names
            if name.casefold() in (known.casefold(), get_unqualified_name(known).casefold())
        ]
        if not similar_names:
            choices = join_names(known_names) or "the index has none"
            raise ConfigError("camera", f"must be an indexed camera ({choices}), got '{name}'")
        selected_names.update([name] if name in similar_names else similar_names)
    return [row for row in rows if row[1] in selected_names or not names]
