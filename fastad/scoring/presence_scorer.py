"""Detection of tracked objects at times when their view is quiet."""

import numpy as np

from fastad.core.detections import Detections
from fastad.methods.cues.method import CueMethod
from fastad.methods.cues.quiet_view import PRESENCE_SCORE
from fastad.methods.objects.presence import detect_suppressed_points, detect_travelers
from fastad.methods.objects.track_scorer import ScoredTracks
from fastad.scoring.quiet_periods import REASON_BY_CAUSE, QuietCause


def score_presence(
    method: CueMethod,
    frames: np.ndarray,
    row_causes: np.ndarray,
    tracks: ScoredTracks,
    boxes: np.ndarray,
) -> Detections:
    """Return a detection for each point of `tracks` that travels in a quiet view.

    This advances filters of the points, so call it once for all of them.

    Args:
        method: The fitted method.
        frames: The `FRAME_DTYPE` records that the points and the result refer to.
        row_causes: The `QuietCause` of each score row that `frames` refer to.
        tracks: The track points.
        boxes: The box of each point in frame pixels.
    """
    points = tracks.points
    row_indexes: np.ndarray = frames["frame_index"][points.frame_index]
    causes = row_causes[row_indexes]
    is_present = detect_travelers(points) & tracks.is_aligned & (causes != QuietCause.NONE.value)
    if not is_present.any():
        return Detections.empty()
    is_present &= ~detect_suppressed_points(
        points,
        frames["view_index"][points.frame_index],
        [view.presence_mask for view in method.views],
    )
    reason_indexes = np.zeros(len(QuietCause), int)
    for cause, reason in REASON_BY_CAUSE.items():
        reason_indexes[cause] = method.reasons.index(reason)
    # The small term puts the event's peak at the frame in which the object is largest.
    scores = PRESENCE_SCORE + 0.01 * points.area / (points.area + 100)
    return Detections(
        points.frame_index,
        boxes,
        scores,
        reason_indexes[causes],
        np.ones(len(points)),
        method.reasons,
        object_id=points.object_id,
    )[is_present]
