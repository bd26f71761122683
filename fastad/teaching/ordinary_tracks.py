"""Ordinary tracks of a live camera, of which the index has no footage but only thumbnails."""

import io
import math
import sqlite3
from collections import deque
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from fastad.core.events import MAX_EVENT_SECONDS
from fastad.core.trajectories import interpolate_trajectory
from fastad.labels.verdicts import Verdict
from fastad.recognition.crops import Crop
from fastad.recognition.embedding import create_sample_batch
from fastad.recognition.motion import HISTORY_SECONDS, TrackState, compute_motion_features
from fastad.recognition.protocol import TrackEncoder
from fastad.recognition.sampler import SAMPLE_SECONDS, TrackSample
from fastad.store.trajectory_codec import decode_trajectory
from fastad.teaching.examples import EVENT_MARGIN_SECONDS, INCIDENT_MARGIN_SECONDS, Example
from fastad.utils.timecodes import TimeRange

_MAX_TRACK_COUNT, _MAX_CANDIDATE_COUNT = 24, 240
_MIN_TRACK_SECONDS, _MAX_TRACK_SECONDS = 1.0, 10.0  # a longer one is cut


def embed_ordinary_tracks(
    connection: sqlite3.Connection, camera_id: int, end_time: float, encoder: TrackEncoder
) -> Iterator[Example]:
    """Yield some of the latest tracks before the Unix time `end_time` that are near no event.

    They do not depend on any verdict. `camera_id` is a row of `cameras`.
    """
    rows = connection.execute(
        """
        SELECT tracks.public_id, start, score, trajectory, image, cameras.width, cameras.height
        FROM recordings JOIN cameras ON cameras.id = recordings.camera_id
        CROSS JOIN tracks ON tracks.recording_id = recordings.id
        JOIN thumbnails ON thumbnails.recording_id = recordings.id
        WHERE recordings.camera_id = :camera_id AND start_time < :end_time
            AND thumbnails.public_id = tracks.public_id
            AND start_time + end < :end_time AND end - start >= :min_seconds AND NOT EXISTS (
                SELECT 1 FROM inbox JOIN events USING (id) WHERE inbox.camera_id = :camera_id
                    AND status IN ('new', 'silenced', 'normal', 'incident')  -- selects an index
                    AND inbox.time > tracks.time - :margin_after - :max_event_seconds
                    AND inbox.time < start_time + tracks.end + :margin_before
                    AND inbox.time + events.end - events.start > tracks.time - :margin_after
            )
        ORDER BY start_time DESC, end DESC LIMIT :count
        """,
        {
            "camera_id": camera_id,
            "end_time": end_time,
            "min_seconds": _MIN_TRACK_SECONDS,
            "margin_before": EVENT_MARGIN_SECONDS,
            "margin_after": INCIDENT_MARGIN_SECONDS,
            "max_event_seconds": MAX_EVENT_SECONDS,
            "count": _MAX_CANDIDATE_COUNT,
        },
    ).fetchall()
    step = math.ceil(len(rows) / _MAX_TRACK_COUNT) or 1
    for track_id, start, score, data, thumbnail, width, height in rows[::step]:
        image = np.asarray(Image.open(io.BytesIO(thumbnail)).convert("RGB"))
        crop = Crop(0, start, (), score, encoder.embed_images([image])[0])
        samples = _sample_trajectory(decode_trajectory(data, start, (width, height)), height, crop)
        verdict = Verdict("", TimeRange(start, samples[-1].end), True, Path(), "", track_id)
        yield Example(verdict, "ordinary", batch=create_sample_batch(samples))


def _sample_trajectory(trajectory: np.ndarray, frame_height: int, crop: Crop) -> list[TrackSample]:
    """Return the samples of a `Track.trajectory`, which all have `crop` and its score."""
    start, end = trajectory[[0, -1], 0]
    times = np.arange(start, min(end, start + _MAX_TRACK_SECONDS), SAMPLE_SECONDS)
    history, samples = deque[TrackState](maxlen=round(HISTORY_SECONDS / SAMPLE_SECONDS) + 1), []
    for time, *box in interpolate_trajectory(trajectory, times).tolist():
        history.append(TrackState(time, [max(1, v) / frame_height for v in box], crop.score))
        if len(history) > 1:
            motion = compute_motion_features(history, {}, crop.score, is_stopped=False)
            samples.append(TrackSample(0, history[-2].time, time, box, motion, crop))
    return samples
