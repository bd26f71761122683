"""The clips that `watch` saved, which stand in for the file that a live match does not have."""

import os
import sqlite3
from dataclasses import replace

from fastad.query.matches import LiveClip, Match, to_display_path
from fastad.store.clips import find_event_file, iterate_clips_at


def locate_in_clip(connection: sqlite3.Connection, camera_id: int, match: Match) -> Match:
    """Return `match` in the time of the existing clip that shows most of it from its start.

    It is unchanged if the row `camera_id` of `cameras` has no such clip.
    """
    if match.time is None:
        return match
    time = match.time.timestamp()
    for row in iterate_clips_at(connection, camera_id, time, match.end - match.start):
        if real_path := find_event_file(match.origin.directory, row.event_id, row.path):
            path = to_display_path(os.fsencode(real_path), os.getcwd())
            offset = round(match.start - (time - row.start_time), 2)
            clip = LiveClip(path, offset, row.end_time - row.start_time)
            start, end, peak = (round(t - offset, 2) for t in (match.start, match.end, match.peak))
            origin = match.origin._replace(track_start=match.origin.track_start - offset, clip=clip)
            return replace(match, path=clip.path, start=start, end=end, peak=peak, origin=origin)
    return match
