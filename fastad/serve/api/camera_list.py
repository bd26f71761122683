"""The cameras that requests can name: those of the index and the running ones, merged by name."""

import sqlite3
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from http import HTTPStatus

from fastapi import HTTPException

from fastad.core.recording import compute_id
from fastad.live.camera_status import CameraStatus
from fastad.live.watch import Watch
from fastad.serve.api.models import EventCounts
from fastad.store.cameras import CameraRow, read_cameras
from fastad.utils.text import escape_unprintable, get_natural_sort_key


@dataclass
class ListedCamera:
    """One camera of the API.

    Attributes:
        name: Its printable name.
        rows: Its rows of `cameras`, oldest first. A live camera has one for each frame size.
        is_live: Whether their recordings have no files.
        status: Its health, if the server runs it.
    """

    name: str
    rows: list[CameraRow] = field(default_factory=list)
    is_live: bool = False
    status: CameraStatus | None = None

    @property
    def id(self) -> str:
        """What names it in a URL, whichever characters its name has."""
        return compute_id(self.name.encode())

    @property
    def row_ids(self) -> list[int]:
        """The IDs of `rows`."""
        return [row.id for row in self.rows]

    def sum_counts(self, counts: Mapping[int, Counter[str]]) -> EventCounts:
        """Return its part of the result of `count_events`."""
        return EventCounts(**sum((counts[row.id] for row in self.rows), Counter[str]()))


class CameraList:
    """The cameras of the index of `connection`, and those of `watch`.

    Attributes:
        cameras: All of them, by name.
    """

    def __init__(self, connection: sqlite3.Connection, watch: Watch | None = None) -> None:
        live_names = dict(
            connection.execute(
                "SELECT id, name FROM cameras "
                "WHERE (SELECT is_live FROM recordings WHERE camera_id = cameras.id)"
            )
        )
        by_name, self._by_row_id = dict[str, ListedCamera](), dict[int, ListedCamera]()
        for row in read_cameras(connection):
            name = live_names.get(row.id, row.name)
            self._by_row_id[row.id] = camera = by_name.setdefault(name, ListedCamera(name))
            camera.rows.append(row)
            camera.is_live = row.id in live_names
        for status in watch.get_camera_statuses() if watch else ():
            name = escape_unprintable(status.name)
            by_name.setdefault(name, ListedCamera(name)).status = status
        self.cameras = sorted(by_name.values(), key=lambda c: get_natural_sort_key(c.name))

    def find(self, key: str) -> ListedCamera:
        """Return the camera whose ID or name is `key`, or raise HTTPException."""
        for camera in self.cameras:
            if key in (camera.id, camera.name):
                return camera
        raise HTTPException(HTTPStatus.NOT_FOUND, f"there is no camera {key!r}")

    def get_by_row_id(self, row_id: int) -> tuple[ListedCamera, tuple[int, int]]:
        """Return the camera of the row `row_id` of `cameras`, and that row's frame size."""
        camera = self._by_row_id[row_id]
        return camera, next((row.width, row.height) for row in camera.rows if row.id == row_id)
