"""Live recordings with events and files, which are written to an index with no video."""

import os
from datetime import UTC, datetime
from types import SimpleNamespace

import numpy as np

from fastad.core.change_log import CellGrid, ChangeLog, Snapshot
from fastad.core.events import Event
from fastad.core.frame_scores import ScoreSummary
from fastad.core.recording import Camera, Recording, WallClock
from fastad.core.result import Result
from fastad.store.change_log import ChangeLogWriter
from fastad.store.coverage import ScanMode
from fastad.store.database import write_transaction
from fastad.store.embeddings import TrackEmbedding, store_track_embedding
from fastad.store.live_updates import EventClip, LiveUpdate, write_live_update
from fastad.store.thumbnails import Thumbnail, add_thumbnails
from fastad.utils.timecodes import TimeRange
from tests.support.index_rows import FRAME_SIZE, create_crossing

RECORDING_SECONDS = 600
_ENCODER = SimpleNamespace(name="encoder", id="0", dimension=4)
_EMBEDDING = TrackEmbedding("car", bytes(8))


def add_live_recording(
    connection, clip_directory, start_time, camera="gate", event_count=1, clip_bytes=1000, **options
):
    """Add ten minutes from the Unix `start_time`, with a track for each event and one more.

    `options` may have `is_open`. Each returned event has `id`, `track_id`, `clip` and `snapshot`.
    """
    clock = WallClock(datetime.fromtimestamp(start_time, UTC))
    prefix = f"{camera}_{clock.start:%Y-%m-%d_%H-%M-%S}"
    tracks = [create_crossing(f"{prefix}-t{index}", index + 10) for index in range(event_count + 1)]
    events, clips, stored_events = [], [], []
    clip_directory.mkdir(exist_ok=True)
    for index, track in enumerate(tracks[:-1]):
        start, event_id = index + 10, f"{prefix}_{index}"
        identity = {"id": event_id, "time": clock.get_time(start), "objects": (track.id,)}
        events.append(
            Event(start, start + 6, start, 0, 1, 0, 5.0, (0, 200, 40, 100), "why", "x", **identity)
        )
        clip, snapshot = clip_directory / f"{event_id}.mp4", clip_directory / f"{event_id}.jpg"
        clip.write_bytes(event_id.encode().ljust(clip_bytes))
        snapshot.write_bytes(b"snapshot")
        clips.append(EventClip(event_id, str(clip), str(snapshot), TimeRange(start, start + 6)))
        stored_events.append(
            SimpleNamespace(id=event_id, track_id=track.id, clip=clip, snapshot=snapshot)
        )
    result = Result(
        Recording(camera, os.urandom(8).hex(), clock),
        ScoreSummary(1, RECORDING_SECONDS, np.zeros((0, 2)), np.zeros((0, 6))),
        events=events,
        camera=Camera(camera, FRAME_SIZE, name=camera),
    )
    update = LiveUpdate(result, ScanMode(), tracks, events=events, clips=clips)
    update.scanned_ranges = [TimeRange(0, RECORDING_SECONDS)]
    update.open_event_ids = {event.id for event in events if options.get("is_open")}
    grid = CellGrid((0, 0, 1, 1), (2, 2))
    log = ChangeLog([Snapshot(0, RECORDING_SECONDS, False, grid, b"dddd", bytes(4))], [])
    with write_transaction(connection):
        recording_id = write_live_update(connection, update)
        thumbnails = (Thumbnail(item.id, 0, b"image") for item in [*events, *tracks])
        add_thumbnails(connection, recording_id, thumbnails)
        ChangeLogWriter(connection).write(recording_id, log)
        for track in tracks:
            store_track_embedding(connection, _ENCODER, recording_id, track.id, _EMBEDDING)
    return stored_events
