"""Events with straight trajectories, and indexes of them, for tests of verdicts."""

from datetime import UTC, datetime

import numpy as np

from fastad.core.events import Event
from fastad.core.frame_scores import ScoreSummary
from fastad.core.recording import Camera, Recording, WallClock
from fastad.core.result import Result
from fastad.store.coverage import ScanMode
from fastad.store.database import write_transaction
from fastad.store.live_updates import LiveUpdate, write_live_update

FRAME_SIZE = 640, 360


def create_event(
    event_id="cat",
    path=((0, 20, 300), (5, 620, 300)),
    size=(50, 30),
    score=6.0,
    cue="place",
    reason="motion where there is usually none",
    label=None,
):
    """Return an event whose box's center moves along `path`, which has (seconds, x, y)."""
    times, *columns = zip(*path, strict=True)
    sample_times = np.linspace(times[0], times[-1], min(64, round(5 * times[-1]) + 1)).round(3)
    x, y = (np.interp(sample_times, times, column) for column in columns)
    corners = np.column_stack([x - size[0] / 2, y - size[1] / 2]).clip(0).astype(int).tolist()
    trajectory = tuple(
        (time, score, *corner, *size)
        for time, corner in zip(sample_times.tolist(), corners, strict=True)
    )
    return Event(
        *(times[0], times[-1] + 0.1, times[0], 0, round(10 * times[-1]), 0),
        *(score, trajectory[0][2:], reason, cue),
        id=event_id,
        trajectory=trajectory,
        label=label,
    )


def create_result(events, camera="yard", recording_id=None):
    """Return a recording of `camera` with `events`. By default, it has the ID of the first."""
    clock = WallClock.from_start(datetime(2026, 3, 14, tzinfo=UTC), 600)
    recording_id = recording_id or events[0].id
    return Result(
        Recording(f"{recording_id}.mp4", recording_id, clock),
        camera=Camera(camera, FRAME_SIZE, name=camera),
        frames=ScoreSummary(6000, 600.0, np.zeros((0, 2)), np.zeros((0, 6))),
        events=list(events),
    )


def write_live_events(connection, *events, camera="yard", is_open=False):
    """Write `events` as a live camera does, in the recording of the first."""
    open_ids = {event.id for event in events if is_open}
    update = LiveUpdate(
        create_result(events, camera), ScanMode(), events=list(events), open_event_ids=open_ids
    )
    with write_transaction(connection):
        write_live_update(connection, update)


def read_statuses(connection):
    """Return by event ID its status, or the ID of the event whose verdict silenced it."""
    return dict(
        connection.execute(
            "SELECT inbox.event_id, coalesce(event_verdicts.event_id, status) FROM inbox "
            "LEFT JOIN silenced_events USING (event_id) "
            "LEFT JOIN event_verdicts ON event_verdicts.id = verdict_id ORDER BY inbox.id"
        )
    )
