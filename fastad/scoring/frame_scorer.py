"""Streaming scorer that produces a score row and detections for each input frame.

A row depends only on the model and the frames in its method's temporal window, not on the batch
size. A row repeats the detections of the nearest analyzed frame. An analyzed frame's observations
go to exactly one row, the first whose nearest analyzed frame is not an earlier one.
"""

from dataclasses import dataclass, field, replace

import numpy as np

from fastad.core.detections import Detections
from fastad.core.frame_scores import FrameScores
from fastad.core.observations import Observations
from fastad.core.score_rows import PREDICTION_FIELDS, SCORE_ROW_DTYPE
from fastad.model import Model
from fastad.preprocessing.pyramid import Pyramid
from fastad.scoring.sequence_scorer import (
    SequenceScorer,
    build_prediction_dtype,
    get_context_seconds,
)
from fastad.video.timestamps import get_max_gap_seconds

SLOW_FRAME_INTERVALS = 1.9  # model frame intervals above which an input frame counts as slow
_MAX_INTERPOLATED_INTERVALS = 2.5  # longest span of unreadable frames to interpolate over


@dataclass
class ScanStats:
    """Frame statistics of a scan. `a + b` combines those of consecutive parts.

    Attributes:
        frame_sizes: Distinct (width, height) values, in order of appearance.
        analyzed_frame_count: Frames that the method scored, at the model's frame rate.
        unscored_frame_count: Input frames in sequences that have no analyzed frame.
        slow_frame_count: Input frames that arrived at about half the model's frame rate or less.
    """

    frame_sizes: list[tuple[int, int]] = field(default_factory=list)
    analyzed_frame_count: int = 0
    unscored_frame_count: int = 0
    slow_frame_count: int = 0

    def __add__(self, other: ScanStats) -> ScanStats:
        return ScanStats(
            list(dict.fromkeys(self.frame_sizes + other.frame_sizes)),
            self.analyzed_frame_count + other.analyzed_frame_count,
            self.unscored_frame_count + other.unscored_frame_count,
            self.slow_frame_count + other.slow_frame_count,
        )


class FrameScorer:
    """Splits input frames into gapless sequences, scores those, and buffers a row per frame.

    Args:
        model: The fitted model.
        batch_size: Tiles to score at a time. More raises throughput, and fewer lowers latency.
        with_anomaly_maps: Also keep each row's anomaly map.

    Attributes:
        stats: Statistics since the last `pop_frames`.
    """

    def __init__(self, model: Model, batch_size: int, with_anomaly_maps: bool = False) -> None:
        self._model, self._context_seconds = model, get_context_seconds(model)
        self._frames_per_batch = max(1, batch_size // model.roi.grid_size**2)
        self._sequence_scorer: SequenceScorer | None = None
        self._pending_timestamps: list[float] = []  # of the frames that have no row yet
        self._prediction_dtype = build_prediction_dtype(model, with_anomaly_maps)
        # The current sequence's last finalized prediction, and any others whose observations have
        # no row yet, numbered from 0.
        self._recent_predictions = FrameScores(np.zeros(0, self._prediction_dtype))
        self._last_frame_duration = model.interval
        self._row_buffer = bytearray()  # grows in place; concatenation would hold two copies
        self._detection_blocks: list[Detections] = []  # indexed by row of `_row_buffer`
        self._observation_blocks: list[Observations] = []  # likewise
        self._anomaly_maps: list[np.ndarray] = []
        self.stats = ScanStats()

    def push(self, timestamp: float, pyramid: Pyramid | None, is_skipped: bool = False) -> None:
        """Add one input frame.

        Args:
            timestamp: Presentation time in seconds.
            pyramid: The frame's image pyramid, or None if the frame is skipped or unreadable.
            is_skipped: The frame was not decoded, because resampling does not need it.
        """
        sequence_scorer = self._sequence_scorer
        frame_interval = self._model.interval
        stats = self.stats
        is_unreadable = not (pyramid or is_skipped)
        if sequence_scorer and (
            timestamp - sequence_scorer.last_timestamp > get_max_gap_seconds(frame_interval)
            or (pyramid and pyramid.frame_size != sequence_scorer.frame_size)
            or (
                is_unreadable
                and timestamp - sequence_scorer.last_timestamp
                > _MAX_INTERPOLATED_INTERVALS * frame_interval
            )
        ):
            self.flush()
            sequence_scorer = None
        if self._pending_timestamps:
            self._last_frame_duration = timestamp - self._pending_timestamps[-1]
            stats.slow_frame_count += (
                self._last_frame_duration > SLOW_FRAME_INTERVALS * frame_interval
            )
        self._pending_timestamps.append(timestamp)
        if pyramid and sequence_scorer is None:
            sequence_scorer = self._sequence_scorer = SequenceScorer(
                self._model, self._frames_per_batch, pyramid.frame_size, self._prediction_dtype
            )
            if pyramid.frame_size not in stats.frame_sizes:
                stats.frame_sizes.append(pyramid.frame_size)
        if sequence_scorer and not is_unreadable:
            sequence_scorer.push(timestamp, pyramid.pixels if pyramid else None)
            if sequence_scorer.finalized_blocks:
                self._emit_rows(sequence_scorer, is_final=False)
        # Zero scores keep events out of unreadable frames.
        elif is_unreadable and not sequence_scorer:
            self._append_rows(
                FrameScores(np.zeros(len(self._pending_timestamps), self._prediction_dtype))
            )

    def flush(self) -> None:
        """End the current sequence and score its remaining frames. `push` may follow."""
        if self._sequence_scorer:
            self._sequence_scorer.score_pending(is_final=True)
            self._emit_rows(self._sequence_scorer, is_final=True)
        self._sequence_scorer, self._recent_predictions = None, self._recent_predictions[:0]

    @property
    def has_rows(self) -> bool:
        """Whether `pop_frames` would return any rows."""
        return bool(self._row_buffer)

    def pop_frames(self) -> tuple[FrameScores, list[np.ndarray]]:
        """Remove and return the buffered rows and detections, and reset `stats`.

        Returns:
            The frames, numbered from 0, and their anomaly maps, if requested, in float32 blocks of
            shape (row_count, *map_shape).
        """
        rows = np.frombuffer(self._row_buffer, SCORE_ROW_DTYPE)
        frames = FrameScores(
            rows,
            Detections.concatenate(self._detection_blocks),
            observations=Observations.concatenate(self._observation_blocks),
        )
        self._observation_blocks = []
        anomaly_maps = self._anomaly_maps
        self._row_buffer, self._detection_blocks, self._anomaly_maps = bytearray(), [], []
        self.stats = ScanStats()
        return frames, anomaly_maps

    def is_warmed_up(self, start_time: float) -> bool:
        """Return whether future rows equal those of a scan that began before `start_time`.

        `start_time` is the first pushed timestamp, in seconds. This may score pending frames.
        """
        lookback_seconds, lookahead_seconds = self._context_seconds
        if (
            not self._sequence_scorer
            or self._sequence_scorer.last_timestamp
            < start_time + lookback_seconds + lookahead_seconds
        ):
            return False
        self.score_pending()
        return (
            bool(self._pending_timestamps)
            and self._pending_timestamps[0] > start_time + lookback_seconds
        )

    def prepend_rows(self, previous_scorer: FrameScorer) -> None:
        """Insert the rows and statistics of `previous_scorer` before this scorer's.

        `previous_scorer` must have received every frame up to the one at which this scorer warmed
        up.
        """
        previous_scorer.score_pending()
        own_detections = Detections.concatenate(self._detection_blocks)
        self._detection_blocks = previous_scorer._detection_blocks
        self._detection_blocks.append(own_detections.shift_frames(previous_scorer._row_count))
        own_observations = Observations.concatenate(self._observation_blocks)
        self._observation_blocks = previous_scorer._observation_blocks
        self._observation_blocks.append(own_observations.shift_frames(previous_scorer._row_count))
        previous_scorer._row_buffer += self._row_buffer
        self._row_buffer = previous_scorer._row_buffer
        self._anomaly_maps = previous_scorer._anomaly_maps + self._anomaly_maps
        self.stats = previous_scorer.stats + self.stats

    def compact_buffers(self) -> None:
        """Score pending frames and shrink the buffers, before pickling for another process."""
        self.score_pending()
        if self._sequence_scorer:
            self._sequence_scorer.compact_buffers()

    def score_pending(self) -> None:
        """Score every frame whose context is complete, without waiting for a full batch."""
        if sequence_scorer := self._sequence_scorer:
            sequence_scorer.score_pending(is_final=False)
            if sequence_scorer.finalized_blocks:
                self._emit_rows(sequence_scorer, is_final=False)

    @property
    def _row_count(self) -> int:
        return len(self._row_buffer) // SCORE_ROW_DTYPE.itemsize

    def _emit_rows(self, sequence_scorer: SequenceScorer, is_final: bool) -> None:
        """Give each pending frame the nearest analyzed frame's prediction, once that is final."""
        self.stats.analyzed_frame_count += sum(map(len, sequence_scorer.finalized_blocks))
        predictions = FrameScores.concatenate(
            [self._recent_predictions, *sequence_scorer.finalized_blocks]
        )
        observations, sequence_scorer.finalized_blocks = predictions.observations, []
        predictions = FrameScores(predictions.rows, predictions.detections)
        self._recent_predictions = predictions[-1:].renumber(0)
        timestamps = np.array(self._pending_timestamps)
        if not predictions:
            predictions = FrameScores(np.zeros(1, self._prediction_dtype))
            self.stats.unscored_frame_count += len(timestamps)
        times = predictions.rows["time"]
        row_count = (
            len(timestamps) if is_final else int(timestamps.searchsorted(times[-1], "right"))
        )
        midpoints = (times[1:] + times[:-1]) / 2
        nearest_indexes = midpoints.searchsorted(timestamps[:row_count] - 1e-6)
        if observations:  # each goes to the first row whose nearest frame is not an earlier one
            row_indexes = nearest_indexes.searchsorted(np.arange(len(times)))
            assigned_count = int(row_indexes.searchsorted(row_count))
            row_indexes = row_indexes[:assigned_count]
            time_offsets = (times[:assigned_count] - timestamps[row_indexes]).round(6)
            self._observation_blocks.append(
                observations.slice_frames(0, assigned_count).assign_to_rows(
                    row_indexes + self._row_count, time_offsets
                )
            )
            start = min(assigned_count, len(times) - 1)
            self._recent_predictions = replace(
                predictions[start:].renumber(0),
                observations=observations.slice_frames(assigned_count, len(times)).shift_frames(
                    -start
                ),
            )
        self._append_rows(predictions.take(nearest_indexes))

    def _append_rows(self, predictions: FrameScores) -> None:
        """Append rows and detections for the first `len(predictions)` pending frames."""
        row_count, timestamps = len(predictions), np.array(self._pending_timestamps)
        rows = np.empty(row_count, SCORE_ROW_DTYPE)
        rows["time"] = timestamps[:row_count]
        durations = np.full(len(timestamps), self._last_frame_duration)
        durations[:-1] = timestamps[1:] - timestamps[:-1]
        rows["duration"] = durations[:row_count]
        for field_name, _ in PREDICTION_FIELDS:
            rows[field_name] = predictions.rows[field_name]
        del self._pending_timestamps[:row_count]
        if predictions.detections:
            self._detection_blocks.append(predictions.renumber(self._row_count).detections)
        self._row_buffer += rows.data
        if predictions.rows["anomaly_map"].size:
            self._anomaly_maps.append(predictions.rows["anomaly_map"])
