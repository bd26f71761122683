"""Scripted output of the object scorer, at 10 fps and 640x480."""

from typing import NamedTuple

import numpy as np

from fastad.core.detections import Detections, Reason
from fastad.core.frame_scores import FrameScores
from fastad.core.observations import TRACK_DTYPE, TRACKS_TABLE, Observations
from fastad.core.score_rows import SCORE_ROW_DTYPE

FRAME_SIZE, THRESHOLD = (640, 480), 4.0
REASONS = (
    Reason("speed", "fast"),
    Reason("stillness", "left here"),
    Reason("posture", "a fall"),
    Reason("presence", "a visit"),
)


class ScriptedObject(NamedTuple):
    """An object that is detected in the frames `first` to `stop`, and moves `step` per frame."""

    first: int
    stop: int
    box: tuple[int, int, int, int]
    step: tuple[float, float] = (0, 0)
    object_id: int = -1
    score: float = 8.0
    cue: str = "speed"
    owner_id: int = -1
    dated_frame: int | None = None

    def get_box(self, frame_index):
        x, y, width, height = self.box
        offsets = np.multiply(self.step, frame_index - self.first)
        return int(x + offsets[0]), int(y + offsets[1]), width, height


def create_object_frames(objects, frame_count):
    """Return `frame_count` rows with the detections and tracks of `objects`."""
    rows = np.zeros(frame_count, SCORE_ROW_DTYPE)
    rows["time"], rows["duration"] = np.arange(frame_count) / 10, 0.1
    rows["frame_size"] = FRAME_SIZE
    pairs = sorted(
        ((index, item) for item in objects for index in range(item.first, item.stop)),
        key=lambda pair: (pair[0], -pair[1].score),
    )
    pairs = [(index, item) for index, item in pairs if index < frame_count]
    cues = [reason.cue for reason in REASONS]
    ages = [0 if item.dated_frame is None else index - item.dated_frame for index, item in pairs]
    detections = Detections(
        [index for index, _ in pairs],
        np.reshape([item.get_box(index) for index, item in pairs], (-1, 4)),
        [item.score for _, item in pairs],
        [cues.index(item.cue) for _, item in pairs],
        np.zeros(len(pairs)),
        REASONS,
        object_id=[item.object_id for _, item in pairs],
        owner_id=[item.owner_id for _, item in pairs],
        age_seconds=np.divide(ages, 10),
        age_frames=ages,
    )
    np.maximum.at(rows["score"], detections.frame_index, detections.score)
    tracked = detections[(detections.object_id >= 0) & (detections.frame_index % 2 == 0)]
    tracks = np.zeros(len(tracked), TRACK_DTYPE)
    for name in TRACK_DTYPE.names:
        tracks[name] = getattr(tracked, name)
    return FrameScores(rows, detections, observations=Observations({TRACKS_TABLE: tracks}))
