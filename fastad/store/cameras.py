"""The cameras of an index, with distinct names even if separate runs added them."""

import os
import sqlite3
from collections import Counter
from typing import NamedTuple

from fastad.utils.text import escape_unprintable, is_url


class CameraRow(NamedTuple):
    """A row of `cameras`."""

    id: int
    public_id: str
    name: str
    width: int
    height: int


def get_unqualified_name(name: str) -> str:
    """Return the camera name `name` without the directories that distinguish it from another."""
    return name if is_url(name) else name.rpartition("/")[2]


def read_cameras(connection: sqlite3.Connection) -> list[CameraRow]:
    """Return the cameras that have recordings, named as if one run had found them all."""
    rows = connection.execute(
        "SELECT id, public_id, name, width, height, "
        "(SELECT path FROM recordings WHERE camera_id = cameras.id) AS any_path "
        "FROM cameras WHERE any_path NOT NULL ORDER BY id"
    )
    paths = {CameraRow(*row[:-1]): os.fsdecode(row[-1]) for row in rows}
    name_counts = Counter(get_unqualified_name(camera.name) for camera in paths)
    namesakes = [camera for camera in paths if name_counts[get_unqualified_name(camera.name)] > 1]
    if not namesakes:
        return list(paths)
    from fastad.core.cameras import CameraKey, qualify_names
    from fastad.utils.path_times import parse_path

    names = qualify_names(
        [get_unqualified_name(camera.name) for camera in namesakes],
        [CameraKey.from_path(parse_path(paths[camera])).directories for camera in namesakes],
    )
    new_names = dict(zip(namesakes, map(escape_unprintable, names), strict=True))
    return [camera._replace(name=new_names.get(camera, camera.name)) for camera in paths]
