"""The time zone that each camera of an index was last scanned in.

Without it, a run that omits `time_zone` would shift the stored times of the files that remain.
"""

import json
import sqlite3
from collections.abc import Sequence
from dataclasses import replace
from datetime import timezone, tzinfo

from fastad.core.cameras import CameraKey, identify_camera
from fastad.core.config import ScanConfig
from fastad.errors import ConfigError
from fastad.store.database import write_transaction
from fastad.utils.path_times import parse_path

_MACHINE_ZONE = ""


def apply_stored_time_zone(
    connection: sqlite3.Connection, paths: list[str], scan_config: ScanConfig
) -> ScanConfig:
    """Return `scan_config`, by default with the zone of the cameras of `paths`, and store its zone.

    Raises:
        ConfigError: `scan_config` has no zone, and the stored one is ambiguous.
    """
    paths_by_key = {CameraKey.from_path(parse_path(path)): path for path in paths}
    cameras = list(map(identify_camera, paths_by_key.values()))
    ids, names = [camera.id for camera in cameras], [ascii(camera.name) for camera in cameras]

    def select_zones(column: str, values: Sequence[str | None]) -> set[str]:
        query = f"SELECT zone FROM time_zones WHERE {column} IN (SELECT value FROM json_each(?))"
        return {zone for (zone,) in connection.execute(query, (json.dumps(values),))}

    if zone := scan_config.time_options.zone:
        zone_name = _format_zone(zone)
    else:
        # In another directory, a camera of the same name may have moved or be another recorder's.
        zones = select_zones("path_camera", ids) or {_MACHINE_ZONE, *select_zones("name", names)}
        if len(zones) > 1:
            choices = " or ".join(sorted(name or "this machine's zone" for name in zones))
            raise ConfigError(
                "time_zone", f"must be given: by the index, these files may be in {choices}"
            )
        zone_name = zones.pop()
        scan_config = replace(scan_config, time_zone=zone_name or None)
    with write_transaction(connection):
        connection.executemany(
            "REPLACE INTO time_zones VALUES (?, ?, ?)",
            [(*camera, zone_name) for camera in zip(ids, names, strict=True)],
        )
    return scan_config


def _format_zone(zone: tzinfo) -> str:
    """Return `zone` as `time_zone` accepts it. A fixed offset may have any name of its own."""
    offset = zone.utcoffset(None)
    return str(zone if offset is None else timezone(offset))
