"""The scores of a recording: for every frame, and the summary that its JSON holds."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from fastad.core.detections import Detections
from fastad.core.events import Event
from fastad.core.observations import Observations, concatenate_records
from fastad.core.score_rows import SCORE_ROW_DTYPE, ActivityFlag

MAX_TIMELINE_POINTS = 2000
_TRAJECTORY_INTERVAL_SECONDS, _MAX_TRAJECTORY_POINTS_PER_EVENT = 0.2, 60


@dataclass(frozen=True, eq=False)
class ScoreSummary:
    """Downsampled scores, whose size does not grow with the number of frames.

    Attributes:
        frame_count: Number of frames that were read.
        duration: End time of the last frame in seconds, or 0 if no frame was read.
        timeline: Rows of (time in seconds, score), shape (points, 2), float64. Each is the
            highest-scoring frame of a block of frames.
        trajectory: Rows of (time in seconds, score, x, y, width, height) within events and near
            misses, with the box in pixels, shape (points, 6), float64.
    """

    frame_count: int
    duration: float
    timeline: np.ndarray = field(repr=False)
    trajectory: np.ndarray = field(repr=False)

    def summarize(self, events: Sequence[Event], max_timeline_points: int) -> ScoreSummary:
        """Return this summary with at most `max_timeline_points` in its timeline."""
        peak_indexes = find_peak_indexes(self.timeline[:, 1], max_timeline_points)
        return replace(self, timeline=self.timeline[peak_indexes])


class ScoredFrame(NamedTuple):
    """One frame of a `FrameScores`.

    Attributes:
        frame_index: Index of the frame.
        row: Its record of `SCORE_ROW_DTYPE`.
        block_detections: The detections of all frames of the `FrameScores`.
    """

    frame_index: int
    row: np.void
    block_detections: Detections

    @property
    def start(self) -> float:
        """Timestamp in seconds."""
        return float(self.row["time"])

    @property
    def end(self) -> float:
        """Time in seconds at which the frame ends."""
        return float(self.row["time"] + self.row["duration"])

    @property
    def detections(self) -> Detections:
        """The detections of this frame."""
        return self.block_detections.slice_frames(self.frame_index, self.frame_index + 1)


@dataclass(frozen=True, eq=False)
class FrameScores:
    """The output of scoring consecutive frames. `frames[start:stop]` is a view of some rows.

    Attributes:
        rows: Shape (frames,), dtype `SCORE_ROW_DTYPE`.
        detections: Their detections, whose frame indexes count from `first_frame`.
        first_frame: Frame index of the first row.
        continuation: In a result, the frames of its events and near misses that lie in the
            following files, with times relative to its file. Derived instances do not keep it.
        observations: The frames' sparse records, whose frame indexes count from `first_frame`.
    """

    rows: np.ndarray = field(default_factory=lambda: np.zeros(0, SCORE_ROW_DTYPE), repr=False)
    detections: Detections = field(default_factory=Detections.empty, repr=False)
    first_frame: int = 0
    continuation: FrameScores | None = field(default=None, repr=False)
    observations: Observations = field(default_factory=Observations, repr=False)

    @classmethod
    def concatenate(cls, parts: Sequence[FrameScores]) -> FrameScores:
        """Join one or more `parts`, numbering the frames consecutively from the first part's."""
        first_frame = next_frame = parts[0].first_frame
        detections, observations = [], []
        for part in parts:
            detections.append(part.detections.shift_frames(next_frame - part.first_frame))
            observations.append(part.observations.shift_frames(next_frame - part.first_frame))
            next_frame += len(part)
        return cls(
            concatenate_records([part.rows for part in parts]),
            Detections.concatenate(detections),
            first_frame,
            observations=Observations.concatenate(observations),
        )

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, row_slice: slice) -> FrameScores:
        indexes = range(self.first_frame, self.first_frame + len(self))[row_slice]
        if len(indexes) == len(self) and indexes.step == 1 and not self.continuation:
            return self
        detections = self.detections.slice_frames(indexes.start, indexes.stop)
        observations = self.observations.slice_frames(indexes.start, indexes.stop)
        return FrameScores(self.rows[row_slice], detections, indexes.start, None, observations)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, FrameScores):
            return NotImplemented
        return (
            self.first_frame == other.first_frame
            and np.array_equal(self.rows, other.rows)
            and self.detections == other.detections
            and self.observations == other.observations
        )

    __hash__ = None  # type: ignore[assignment]

    @property
    def frame_count(self) -> int:
        """Number of frames that were read."""
        return len(self)

    @property
    def duration(self) -> float:
        """End time of the last frame in seconds, or 0 if no frame was read."""
        return self.get_frame(len(self) - 1).end if self else 0.0

    def summarize(self, events: Sequence[Event], max_timeline_points: int) -> ScoreSummary:
        """Return at most `max_timeline_points` scores, and the trajectories of `events`."""
        peak_rows = self.rows[find_peak_indexes(self.rows["score"], max_timeline_points)]
        timeline = peak_rows["time"].round(3), peak_rows["score"].astype(float).round(4)
        return ScoreSummary(
            self.frame_count,
            round(self.duration, 3),
            np.column_stack(timeline),
            np.array(self._sample_trajectory(events), float).reshape(-1, 6),
        )

    def get_frame(self, row_index: int) -> ScoredFrame:
        """Return the frame of `rows[row_index]`, where `row_index` is not negative."""
        return ScoredFrame(self.first_frame + row_index, self.rows[row_index], self.detections)

    def take(self, row_indexes: np.ndarray) -> FrameScores:
        """Return copies of the frames at `row_indexes`, shape (count,), numbered from 0."""
        detections = self.detections.take_frames(row_indexes + self.first_frame)
        observations = self.observations.take_frames(row_indexes + self.first_frame)
        return FrameScores(self.rows.take(row_indexes), detections, observations=observations)

    def renumber(self, first_frame: int) -> FrameScores:
        """Return the same rows, with frame indexes that count from `first_frame`."""
        detections = self.detections.shift_frames(first_frame - self.first_frame)
        observations = self.observations.shift_frames(first_frame - self.first_frame)
        return FrameScores(self.rows, detections, first_frame, observations=observations)

    def shift_time(self, offset_seconds: float | np.ndarray) -> FrameScores:
        """Return a copy with `offset_seconds`, a scalar or one per row, added to the timestamps."""
        rows = self.rows.copy()
        rows["time"] = (rows["time"] + offset_seconds).round(9)
        return FrameScores(rows, self.detections, self.first_frame, observations=self.observations)

    def build_trajectory(
        self, row_indexes: np.ndarray, static_box: Sequence[int] = (0, 0, 0, 0)
    ) -> list[list[float]]:
        """Return [time, score, x, y, width, height] of the frames at `row_indexes`.

        The box is that of a frame's strongest detection. Without one, it is `static_box` if the
        frame repeats the previous one, and otherwise zeros.
        """
        frames = self.take(row_indexes)
        strongest, boxes = frames.detections.select_strongest(), np.zeros((len(frames), 4), int)
        boxes[is_static(frames.rows)] = static_box
        boxes[strongest.frame_index] = strongest.box
        columns = frames.rows["time"].tolist(), frames.rows["score"].tolist(), boxes.tolist()
        return [
            [round(time, 3), round(score, 2), *box]
            for time, score, box in zip(*columns, strict=True)
        ]

    def _sample_trajectory(self, events: Sequence[Event]) -> list[list[float]]:
        frames = FrameScores.concatenate([self, self.continuation]) if self.continuation else self
        trajectory = []
        for event in sorted(events, key=lambda event: event.start):
            point_count = min(
                _MAX_TRAJECTORY_POINTS_PER_EVENT,
                math.ceil((event.end - event.start) / _TRAJECTORY_INTERVAL_SECONDS),
            )
            frame_numbers = (
                np.linspace(event.first_frame, event.last_frame, point_count).round().astype(int)
            )
            trajectory += frames.build_trajectory(
                np.array(sorted({*frame_numbers.tolist(), event.peak_frame})) - self.first_frame,
                static_box=event.box if event.cue == "camera" else (0, 0, 0, 0),
            )
        # The rows of simultaneous events repeat and interleave.
        return [list(point) for point in sorted(set(map(tuple, trajectory)))]


def is_static(rows: np.ndarray) -> np.ndarray:
    """Return whether each of `rows` has the STATIC flag and not the JUMP flag."""
    return rows["activity"] & (ActivityFlag.STATIC | ActivityFlag.JUMP) == ActivityFlag.STATIC


def find_peak_indexes(scores: np.ndarray, max_count: int) -> np.ndarray:
    """Return the index of the maximum in each of at most `max_count` equal blocks of `scores`."""
    block_length = max(1, math.ceil(len(scores) / max_count))
    if block_length == 1:
        return np.arange(len(scores))
    padded = np.pad(scores, (0, -len(scores) % block_length), constant_values=-np.inf)
    return padded.reshape(-1, block_length).argmax(axis=1) + np.arange(0, len(scores), block_length)
