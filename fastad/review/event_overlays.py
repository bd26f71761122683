"""The boxes and camera names that clips and recaps draw."""

from collections.abc import Iterable

import numpy as np

from fastad.core.events import Event
from fastad.core.result import Result
from fastad.core.timelines import Timeline
from fastad.export.overlay import BLUE, BoxTrack


def list_box_tracks(result: Result, event: Event, lead_seconds: float) -> list[BoxTrack]:
    """Return the boxes of `event`. The object that left, took or changed something is blue.

    The location of a change is marked from `lead_seconds` before it until as long after it.
    """
    if event.cue in ("changed", "before_change", "after_change"):
        times = event.start - lead_seconds, event.end + lead_seconds
        rows = np.array([(time, event.score, *event.box) for time in times])
        tracks, cause_points = [BoxTrack(rows, True, has_score=False)], event.trajectory
    else:
        rows = result.get_trajectory(event)
        tracks = [BoxTrack(rows, bool(event.trajectory), has_score=event.cue != "track")]
        cause_points = event.owner.trajectory if event.owner else ()
    if cause_points:
        rows = np.array([(point[0], 0.0, *point[-4:]) for point in cause_points])
        tracks.insert(0, BoxTrack(rows, True, has_score=False, color=BLUE))
    return tracks


def get_camera_names(timelines: Iterable[Timeline]) -> dict[Result, str]:
    """Return the name of the camera of each result in `timelines`."""
    return {
        result: result.alert.source if result.alert else timeline.name
        for timeline in timelines
        for result in timeline.offsets
    }
