"""Indexes that are written row by row, with no video."""

import json
import os
from datetime import datetime

import numpy as np

from fastad.core.recording import Camera, WallClock
from fastad.store.coverage import ScanMode, add_coverage, add_scan_mode
from fastad.store.database import open_index, write_transaction
from fastad.store.writer import IndexWriter, ScoredTrack
from fastad.utils.timecodes import TimeRange

FRAME_SIZE = 640, 480


def create_crossing(track_id, start, seconds=6.0, top=200, score=0.0):
    """Return a track whose 40x100 box crosses the frame from left to right."""
    trajectory = np.array([(start, 0, top, 40, 100), (start + seconds, 600, top, 40, 100)], float)
    return ScoredTrack(track_id, trajectory, score, 0)


def add_recording(directory, path, start, tracks=(), *, camera="gate", duration=60, **options):
    """Add a recording that starts at the ISO 8601 time `start`, or at an unknown one if None.

    `options` may have `frame_size`, `scan_mode`, `scanned_ranges` and `error`.
    """
    clock = start and WallClock.from_start(datetime.fromisoformat(start), duration)
    start_time = clock and clock.start.timestamp()
    scanned_ranges = options.get("scanned_ranges", [(0, duration)])
    with open_index(directory, "create") as connection, write_transaction(connection):
        writer, frame_size = IndexWriter(connection), options.get("frame_size", FRAME_SIZE)
        camera_id = camera and writer.add_camera(Camera(camera, frame_size, name=camera))
        scan_mode_id = add_scan_mode(connection, options.get("scan_mode", ScanMode()))
        recording_id = writer.insert_row(
            "recordings",
            camera_id=camera_id,
            path=os.fsencode(directory / path),
            stream=0,
            start_time=start_time,
            utc_offset=clock and int(clock.start.utcoffset().total_seconds()),
            offset_change=clock and clock.offset_change and clock.offset_change.isoformat(),
            duration=duration,
            scanned_ranges=json.dumps(scanned_ranges),
            scan_mode_id=scan_mode_id,
            error=options.get("error"),
        )
        for track in tracks:
            writer.add_track(recording_id, camera_id, start_time, track)
        for bounds in scanned_ranges if clock and camera else ():
            add_coverage(connection, camera_id, scan_mode_id, TimeRange(*bounds).shift(start_time))
