"""The recent positions of tracked objects."""

from collections import deque
from itertools import takewhile

import numpy as np

from fastad.core.frame_scores import FrameScores
from fastad.core.observations import TRACKS_TABLE

HISTORY_SECONDS = 180.0


class TrackHistory:
    """Keeps the records of the tracks table from `HISTORY_SECONDS` before the latest block."""

    def __init__(self) -> None:
        self._blocks = deque[tuple[np.ndarray, np.ndarray]]()  # (times, records)

    def push(self, frames: FrameScores) -> None:
        """Add the tracks of the stream's next `frames`."""
        if (records := frames.observations.get(TRACKS_TABLE)) is None:
            return
        times = frames.rows["time"]
        while self._blocks and self._blocks[0][0][-1] < times[0] - HISTORY_SECONDS - 10:
            self._blocks.popleft()
        self._blocks.append((times[records["frame_index"] - frames.first_frame], records))

    def get_trajectory(self, object_id: int, start: float, end: float) -> np.ndarray:
        """Return rows of (time, x, y, width, height) of `object_id` from `start` until `end`."""
        parts = [np.zeros((0, 5))]
        for times, records in takewhile(lambda b: b[0][-1] >= start, reversed(self._blocks)):
            window = slice(*times.searchsorted([start, end]).tolist())
            is_selected = records["object_id"][window] == object_id
            parts.append(np.column_stack([times[window], records["box"][window]])[is_selected])
        return np.vstack(parts[::-1])
