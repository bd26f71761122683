"""The track that caused a change."""

from typing import NamedTuple

from fastad.core.change_log import ChangeFlag, ChangeKind, SceneChange
from fastad.core.object_ids import is_static_object
from fastad.query.changes.timeline import CameraTimeline, TimelineTrack
from fastad_ext.visits import TrackPoint, trace_overlap

_MARGIN_SECONDS = 2.0  # around the time in which the spot was hidden
_MAX_HIDDEN_SECONDS = 120.0
_SAMPLE_SECONDS = 0.25
# How late the track of an object that sets off may begin, and how much coverage that is worth.
_MAX_STARTUP_SECONDS, _DEPARTURE_SECONDS = 6.0, 1.0
_REACH_FRACTION = 0.04  # of the frame's height; how far from the spot a track still touches it


class Cause(NamedTuple):
    """A track's visit to a changed spot.

    Attributes:
        track: The whole track.
        seconds: For how long it covered the spot, weighted by the covered fraction.
        start: When it reached the spot, on the timeline's axis.
        end: When it last touched the spot.
        peak: The point at which it covered the spot most.
    """

    track: TimelineTrack
    seconds: float
    start: float
    end: float
    peak: TrackPoint


def find_cause(
    timeline: CameraTimeline, change: SceneChange, box: tuple[int, int, int, int]
) -> Cause | None:
    """Return the track that covered `box`, the spot of `change`, longest while it was changing.

    An object that sets off is tracked only once it has moved, so a track that begins beside the
    spot that something has left counts too.
    """
    if ChangeFlag.UNOBSERVED in change.flags:
        return None
    start = max(change.before, change.onset - _MAX_HIDDEN_SECONDS) - _MARGIN_SECONDS
    end, may_depart = change.onset + _MARGIN_SECONDS, change.kind is not ChangeKind.APPEARED
    reach = _REACH_FRACTION * timeline.camera.frame_size[1]
    departure_reach, causes = max(reach, max(box[2:]) / 2), []
    for track in timeline.read_tracks(start, end + may_depart * _MAX_STARTUP_SECONDS):
        if is_static_object(track.public_id):
            continue
        points, first_time = track.points, track.points[0][0]
        is_departure = (
            may_depart
            and first_time >= start
            and bool(trace_overlap(points, first_time, first_time, 1, box, departure_reach))
        )
        # A track on the spot counts twice, and one beside it, as at a door, once.
        if overlap := trace_overlap(points, start, end, _SAMPLE_SECONDS, box, reach):
            causes.append(
                Cause(track, overlap[0] + is_departure * _DEPARTURE_SECONDS, *overlap[1:])
            )
        elif is_departure:
            last_time = min(points[-1][0], first_time + 1)
            causes.append(Cause(track, _DEPARTURE_SECONDS, first_time, last_time, points[0]))
    return max(causes, key=lambda cause: cause.seconds, default=None)
