"""Resampling, feature extraction, cut detection and scoring of a gapless frame sequence."""

from dataclasses import replace

import numpy as np

from fastad.core.frame_scores import FrameScores, is_static
from fastad.core.score_rows import PREDICTION_FIELDS, ActivityFlag, ViewState
from fastad.methods.smoothing import compute_window_sums
from fastad.model import Model
from fastad.preprocessing.resampling import MAX_STEP_RATIO, FrameResampler
from fastad.scoring import scene_cuts

_MAX_COMPUTED_FRACTION = 0.75  # of a batch, above which skipping repeated frames saves no time


def build_prediction_dtype(model: Model, with_anomaly_maps: bool) -> np.dtype:
    """Return the record dtype of one frame that `model` has analyzed.

    Its `anomaly_map` field holds the anomaly map, and has size 0 unless `with_anomaly_maps` is set.
    """
    map_shape = model.method.map_shape if with_anomaly_maps else (0, 0)
    return np.dtype(
        [("time", "f8"), ("anomaly_map", "f4", map_shape), *PREDICTION_FIELDS], align=True
    )


def get_context_seconds(model: Model) -> tuple[float, float]:
    """Return the maximum seconds before and after a frame that can affect its `model` score."""
    lookback_seconds, lookahead_seconds = (
        (frame_count + 1) * MAX_STEP_RATIO * model.interval
        for frame_count in _get_context_frame_counts(model)
    )
    return lookback_seconds, lookahead_seconds


def _get_context_frame_counts(model: Model) -> tuple[int, int]:
    """Return the (lookback, lookahead) of scoring and cut detection, in analyzed frames."""
    window = model.method.get_window(model.interval)
    return (
        window.lookback + window.radius + scene_cuts.get_cut_lookback(model.interval),
        window.lookahead + window.radius + window.cut_lookahead,
    )


class SequenceScorer:
    """Scores a gapless sequence of equal-sized frames at the model's frame rate.

    Args:
        model: The fitted model.
        batch_size: Analyzed frames to score at a time.
        frame_size: (width, height) of the input frames, in pixels.
        prediction_dtype: The result of `build_prediction_dtype`.

    Attributes:
        frame_size: As passed.
        last_timestamp: Timestamp of the last pushed frame, in seconds.
        finalized_blocks: Analyzed frames with rows of `prediction_dtype`, which the caller removes.
    """

    def __init__(
        self, model: Model, batch_size: int, frame_size: tuple[int, int], prediction_dtype: np.dtype
    ) -> None:
        self._model = model
        self._prediction_dtype = prediction_dtype
        self.frame_size = frame_size
        self.last_timestamp = 0.0
        self._resampler = FrameResampler(model.interval)
        self._window = window = model.method.get_window(model.interval)
        self._lookback, self._lookahead = _get_context_frame_counts(model)
        self._pyramid_capacity = batch_size + 2 * window.radius
        self._pyramids = np.empty((0, model.roi.pyramid_pixel_count), np.uint8)
        self._pyramid_count = self._new_pyramid_count = 0
        # Per-frame buffers. The extra capacity makes it rare that their contents must shift.
        context_count = self._lookback + self._lookahead
        extra_count = min(context_count, batch_size * model.roi.grid_size**2)
        capacity = context_count + self._pyramid_capacity + extra_count
        self._timestamps, self._source_intervals = np.zeros((2, capacity))
        self._frame_differences = np.zeros(capacity, scene_cuts.FRAME_DIFFERENCE_DTYPE)
        self._features = np.zeros(0, model.method.feature_dtype)
        self._frame_count = self._finalized_count = 0  # finalized frames stay buffered as context
        self.finalized_blocks: list[FrameScores] = []

    def compact_buffers(self) -> None:
        """Discard obsolete frames, and release unused capacity until the next `push`."""
        self._discard_old_frames()
        self._pyramids = _copy_with_padding(
            self._pyramids[: self._pyramid_count], self._pyramid_count
        )
        self._features = _copy_with_padding(self._features[: self._frame_count], self._frame_count)

    def push(self, timestamp: float, pyramid: np.ndarray | None) -> None:
        """Add one input frame, and score a batch if that fills it.

        Args:
            timestamp: Presentation time in seconds.
            pyramid: uint8 of shape (pyramid_pixel_count,), or None for a skipped frame.
        """
        if len(self._features) < len(self._timestamps):
            self._features = _copy_with_padding(self._features, len(self._timestamps))
            buffered_pyramids = self._pyramids
            self._pyramids = np.empty(
                (self._pyramid_capacity, buffered_pyramids.shape[1]), np.uint8
            )
            self._pyramids[: len(buffered_pyramids)] = buffered_pyramids
        source_interval = (
            timestamp - self.last_timestamp if self._frame_count else self._model.interval
        )
        self.last_timestamp = timestamp
        for sample_time, resampled in self._resampler.push(timestamp, pyramid):
            self._pyramids[self._pyramid_count] = resampled
            self._timestamps[self._frame_count] = sample_time
            self._source_intervals[self._frame_count] = source_interval
            self._pyramid_count += 1
            self._new_pyramid_count += 1
            self._frame_count += 1
            if self._pyramid_count == self._pyramid_capacity:
                self.score_pending(is_final=False)

    def score_pending(self, is_final: bool) -> None:
        """Finalize the frames whose lookahead is complete, or all frames if `is_final`."""
        self._extract_features()
        stop = self._frame_count if is_final else self._frame_count - self._lookahead
        if stop > self._finalized_count:
            self._finalize_frames(slice(self._finalized_count, stop))
            self._finalized_count = stop
        if self._frame_count + self._pyramid_capacity > len(self._timestamps):
            self._discard_old_frames()

    def _discard_old_frames(self) -> None:
        discard_count = max(0, self._finalized_count - self._lookback)
        for buffer in (
            self._timestamps,
            self._source_intervals,
            self._frame_differences,
            _view_as_bytes(self._features),
        ):
            buffer[: self._frame_count - discard_count] = buffer[discard_count : self._frame_count]
        self._frame_count -= discard_count
        self._finalized_count -= discard_count

    def _extract_features(self) -> None:
        """Compute the new frames' differences, and features wherever the window is complete."""
        pyramid_count = self._pyramid_count
        new_count = self._new_pyramid_count
        frame_count = self._frame_count
        radius = self._window.radius
        if not new_count:
            return
        pyramids = self._pyramids[:pyramid_count]
        self._frame_differences[frame_count - new_count : frame_count] = (
            scene_cuts.compute_frame_differences(pyramids[-new_count - 1 :])[-new_count:]
        )
        if pyramid_count > 2 * radius:
            target_slice = slice(frame_count - pyramid_count + radius, frame_count - radius)
            self._fill_features(pyramids, target_slice)
            if "time" in (self._features.dtype.names or ()):
                self._features["time"][target_slice] = self._timestamps[target_slice]
        self._pyramid_count, self._new_pyramid_count = min(pyramid_count, 2 * radius), 0
        self._pyramids[: self._pyramid_count] = pyramids[-self._pyramid_count :]

    def _fill_features(self, pyramids: np.ndarray, target_slice: slice) -> None:
        """Extract the features of `target_slice`, the central frames of `pyramids`.

        Within a run of identical pyramids, all complete windows have the same features, so only the
        first is computed.
        """
        method, interval, radius = self._model.method, self._model.interval, self._window.radius
        out, source_intervals = self._features[target_slice], self._source_intervals[target_slice]
        differences = self._frame_differences[self._frame_count - len(pyramids) : self._frame_count]
        is_changed = differences["changed_fraction"] > 0
        is_changed[0] = True
        is_needed = compute_window_sums(is_changed, slice(0, len(pyramids)), 2 * radius, 0)
        is_computed = is_needed[2 * radius :]
        if (count := np.count_nonzero(is_computed)) > _MAX_COMPUTED_FRACTION * len(out):
            method.extract_features(pyramids, interval, source_intervals, out)
            return
        features = np.zeros(count, out.dtype)
        method.extract_features(
            pyramids[is_needed], interval, source_intervals[is_computed], features
        )
        # Any mode other than "raise" writes to `out` without a buffer.
        _view_as_bytes(features).take(is_computed.cumsum() - 1, 0, _view_as_bytes(out), "clip")

    def _finalize_frames(self, frame_slice: slice) -> None:
        """Score `frame_slice`, omitting frames whose window crosses a cut or a sequence end."""
        model, radius, frame_count = self._model, self._window.radius, self._frame_count
        is_valid = np.zeros(frame_count, bool)
        is_valid[radius : max(0, frame_count - radius)] = True
        difference_flags = scene_cuts.classify_frame_differences(
            self._frame_differences[:frame_count]
        )
        for cut_index in scene_cuts.find_scene_cuts(
            self._frame_differences[:frame_count], model.interval, self._window.cut_lookahead
        ):
            is_valid[max(0, cut_index - radius) : cut_index + radius] = False
            # Flag the frames up to the first valid one, so that the jump reaches a score row.
            difference_flags[cut_index : cut_index + radius + 1] = ActivityFlag.JUMP
        if not (is_scored := is_valid[frame_slice]).any():
            return
        # Cuts are final only within this slice, and only its features are read.
        start = max(0, frame_slice.start - self._window.lookback)
        context_slice = slice(start, min(frame_count, frame_slice.stop + self._window.lookahead))
        features, is_valid = self._features[context_slice], is_valid[context_slice]
        _view_as_bytes(features)[~is_valid] = 0
        target_slice = slice(frame_slice.start - start, frame_slice.stop - start)
        predictions = model.method.score_frames(features, is_valid, target_slice, model.interval)
        rows = np.empty(len(is_scored), self._prediction_dtype)
        if rows["anomaly_map"].size:
            rows["anomaly_map"] = predictions.compute_anomaly_maps()
        rows["time"], rows["v"] = self._timestamps[frame_slice], features["v"][target_slice]
        rows["score"], rows["view_state"] = predictions.score, predictions.view_state
        rows["activity"] = predictions.activity | difference_flags[frame_slice]
        rows["frame_size"] = self.frame_size
        if detections := predictions.detections:
            if (is_frame_blank := is_blank(rows)).any():
                detections = detections[~is_frame_blank[detections.frame_index]]
            boxes = model.roi.to_pixel_boxes(
                detections.box, model.method.map_shape, self.frame_size
            )
            detections = replace(detections, box=boxes)
        block = FrameScores(rows, detections, observations=predictions.observations)
        self.finalized_blocks.append(
            block if is_scored.all() else block.take(np.flatnonzero(is_scored))
        )


def is_blank(rows: np.ndarray) -> np.ndarray:
    """Return whether each of `rows` is a static frame of a known view with score 0."""
    return is_static(rows) & (rows["score"] == 0) & (rows["view_state"] == ViewState.KNOWN)


def _copy_with_padding(array: np.ndarray, length: int) -> np.ndarray:
    """Return a copy of `array`, zero-padded to `length` along the first axis."""
    padded = np.zeros((length, *array.shape[1:]), array.dtype)
    padded[: len(array)].view(np.uint8)[:] = array.view(np.uint8)
    return padded


def _view_as_bytes(records: np.ndarray) -> np.ndarray:
    """Return a 2-D uint8 view, since NumPy copies records much more slowly, field by field."""
    return records.view(np.uint8).reshape(len(records), -1)
