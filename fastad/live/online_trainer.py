"""Online training of a live camera's model: a warm-up, then periodic refits on normal footage."""

import math
import threading
from collections.abc import Callable
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from functools import partial

import numpy as np

from fastad.core.diagnostics import DiagnosticCode
from fastad.core.score_rows import ActivityFlag, ViewState
from fastad.core.wall_clock_hours import compute_hours_of_day
from fastad.errors import RegionError, get_error_message
from fastad.live.incident_filter import IncidentFilter
from fastad.live.occupancy import OccupancyMeter
from fastad.live.persistent_events import EventHistory
from fastad.live.region_changes import covers_roi, select_roi
from fastad.live.sample_buffer import (
    BufferedSequence,
    evict_sequences,
    iter_masked_frames,
)
from fastad.live.sample_fitting import fit_sample
from fastad.live.state_directory import StateDirectory
from fastad.methods.view_aware import ViewAwareMethod, get_occupancy, has_quiet_view
from fastad.model import Model, restrict_model
from fastad.preprocessing.pyramid import Pyramid
from fastad.preprocessing.roi import RegionOfInterest
from fastad.scoring.detector import Detector
from fastad.training.frame_sequence import FrameSequence
from fastad.training.trainer import Trainer
from fastad.utils.timecodes import format_duration, format_time_ranges
from fastad.video.frames import SourceFrame

_INITIAL_REFIT_INTERVAL_SECONDS, _REFIT_INTERVAL_SECONDS = 180.0, 900.0
_PROVISIONAL_FIT_SECONDS = 10.0
_EVENT_MARGIN_SECONDS = 3.0  # excluded after an event, whose object may still be in view
_MIN_GAP_SECONDS = 5.0  # a frame interval this long is an outage and does not count as footage


class OnlineTrainer:
    """Collects training frames from one camera and refits its model on a background thread.

    Args:
        name: Display name of the camera.
        trainer: Fit options.
        warm_up_seconds: Footage to collect before the first fit, or before learning a new view.
        state_directory: Where the model and the sample buffer are saved and restored from.
        stop_event: Set to cancel a running fit.
        emit_notice: Called with the code and text of each notice.
        needs_tracks: Fit a `provisional_model` early in the warm-up.
        fits_in_subprocess: Spend an interpreter's startup on each fit, to leave the GIL free.

    Attributes:
        trainer: Fit options, with the region of interest once it is resolved.
        model: The current model, or None during the warm-up. Each fit replaces it.
        provisional_model: A model that suffices to track objects until there is a `model`, or None.
        is_warming_up: Whether no model has been fitted for the current crop. `model` may still be
            that of an earlier crop.
        sample_roi: What the frames for `push` must be read with: `trainer`'s crop, and no mask.
        region_frame_size: The (width, height) that the resolved regions refer to, if there are any.
    """

    def __init__(
        self,
        name: str,
        trainer: Trainer,
        warm_up_seconds: float,
        state_directory: StateDirectory,
        stop_event: threading.Event,
        emit_notice: Callable[[DiagnosticCode, str], None],
        needs_tracks: bool = False,
        fits_in_subprocess: bool = False,
    ) -> None:
        self._name = name
        self.trainer = trainer
        self._warm_up_seconds = warm_up_seconds
        self._emit_notice = emit_notice
        self._stop_event = stop_event
        self._state_directory = state_directory
        self._lock = threading.Lock()  # orders a change of regions and the end of a fit
        self.model, self._sequences = state_directory.load(emit_notice)
        self._regions_digest = trainer.regions.compute_digest()
        self.region_frame_size: tuple[int, int] | None = None
        self._roi: RegionOfInterest | None = None  # what the next fit is for, once it is resolved
        self.sample_roi = trainer.roi
        # The ROI, model and sample that a new crop replaces, until that has been learned.
        self._replaced_state: tuple[RegionOfInterest, Model, list[BufferedSequence]] | None = None
        if self.model:
            self.model, self._roi = trainer.apply_threshold(self.model), self.model.roi
            self.sample_roi = replace(self._roi, mask=None)
        self.is_warming_up, self._warm_up_start = not self.model, 0.0
        # Added to frame times, so that new sequences sort after those of earlier runs.
        self._time_offset = self._sequences[-1].timestamps[-1] + 60 if self._sequences else 0.0
        self._timed_pyramids: list[tuple[float, Pyramid]] = []  # the sequence being collected
        # Held until the next sequence is scored, in case an event starts there.
        self._pending_sequence: BufferedSequence | None = None
        # Collected since the view was last recognized.
        self._unknown_view_sequences: list[BufferedSequence] = []
        self._footage_seconds = 0.0  # received in this run, excluding outages
        self._last_frame_time = -math.inf
        self._next_fit_seconds = _REFIT_INTERVAL_SECONDS if self.model else warm_up_seconds
        self._occupancy_meter = OccupancyMeter()
        if self.model and (occupancy := get_occupancy(self.model.method)) is not None:
            self._occupancy_meter.add_prior(occupancy, OccupancyMeter.SHORT_WINDOW_SECONDS)
        if self.model and isinstance(self.model.method, ViewAwareMethod):
            self._occupancy_meter.hourly = self.model.method.hourly_occupancy
        self._is_quiet_period = False  # by the light or the hour of the last scored row
        self._last_event_time, self._view_state = -math.inf, ViewState.KNOWN
        self._event_history = EventHistory()
        self._has_persistent_events, self._has_new_samples = False, False
        self._has_save_failed = False
        self._fit_thread: threading.Thread | None = None
        self._spill_thread: threading.Thread | None = None
        self._fit_error: Exception | None = None
        self._is_occupancy_outdated = False
        self._incident_filter = IncidentFilter()
        self.provisional_model: Model | None = None
        self._fits_in_subprocess = fits_in_subprocess
        self._needs_provisional_model = needs_tracks and warm_up_seconds > _PROVISIONAL_FIT_SECONDS
        self._is_provisional_fit_pending = self._needs_provisional_model and not self.model
        if self._sequences and self.model and get_occupancy(self.model.method) is None:
            # A model of an older format has no occupancy, so it is refitted immediately.
            self._next_fit_seconds = 0.0
            self._has_new_samples = issubclass(self.trainer.method_class, ViewAwareMethod)
        if self.model and state_directory.metadata.regions_digest == self._regions_digest:
            self.trainer = trainer.with_roi(self.model.roi)
            self.region_frame_size = state_directory.metadata.region_frame_size
        elif not trainer.regions:
            self.apply_regions(trainer, None)

    def emit_startup_notice(self) -> None:
        """Emit "ready" if a saved model was restored, and otherwise "warm-up"."""
        if self.model:
            text = f"watching, with the model saved in {self._state_directory.path}"
            self._emit_notice(DiagnosticCode.READY, text)
        else:
            text = f"learning normal activity, with no alerts for {self._warm_up_text}"
            if self._is_provisional_fit_pending:
                text += f"; recognition starts after {format_duration(_PROVISIONAL_FIT_SECONDS)}"
            self._emit_notice(DiagnosticCode.WARM_UP, text)

    def apply_regions(self, trainer: Trainer, frame_size: tuple[int, int] | None) -> None:
        """Train for the regions of `trainer`, in pixels of (width, height) `frame_size`.

        The model is at once restricted to them. It is refitted on the same sample if the crop can
        stay, and otherwise after a warm-up. Without regions, `frame_size` may be None.

        Raises:
            RegionError: A region does not fit the frame.
        """
        with self._lock:
            if self._replaced_state:  # so that undoing a change of crop loses nothing
                self._discard_sample()
                self._roi, self.model, self._sequences = self._replaced_state
                self._replaced_state, self.is_warming_up = None, False
            old_roi = self._roi
            roi = select_roi(trainer, frame_size, old_roi) if frame_size else trainer.roi
            self.trainer, self._roi = trainer.with_roi(roi), roi
            self.sample_roi, self.provisional_model = replace(roi, mask=None), None
            self._regions_digest = trainer.regions.compute_digest()
            self.region_frame_size = frame_size if trainer.regions else None
            if not old_roi:
                return
            if roi.crop != old_roi.crop:
                self._replaced_state = (
                    (old_roi, self.model, self._sequences) if self.model else None
                )
                self._discard_sample()
            try:
                if self.model and frame_size and trainer.regions:
                    self.model = restrict_model(self.model, trainer.regions, frame_size)
            except RegionError:  # the old and the new regions have nothing in common
                self.model = None
        if not covers_roi(old_roi, roi):
            self._is_occupancy_outdated = True
            masked_until = self._state_directory.metadata.masked_until
            self._sequences = [s for s in self._sequences if s.timestamps[0] > masked_until]
        self._has_new_samples = bool(self._sequences)
        self._is_provisional_fit_pending = self._needs_provisional_model and not self.model
        if not self._sequences and (roi.crop != old_roi.crop or not self.is_warming_up):
            self._restart_warm_up()
        elif not self.is_warming_up or self.warm_up_fraction == 1:
            self._next_fit_seconds = self._footage_seconds

    def push(self, frame: SourceFrame[Pyramid]) -> None:
        """Collect `frame`, which was read with `sample_roi`, and start a fit if one is due.

        An unexpected error of an earlier fit is raised here, on the camera's thread.
        """
        if self._fit_error:
            raise self._fit_error
        requirements = self.trainer.method_class.sampling_requirements
        frame_interval = frame.time - self._last_frame_time
        if frame.image is None or frame_interval < requirements.min_frame_interval:
            return
        if (
            self._timed_pyramids
            and self._timed_pyramids[-1][1].frame_size != frame.image.frame_size
        ):
            self._finish_sequence()
        self._timed_pyramids.append((self._time_offset + frame.time, frame.image))
        if frame_interval < _MIN_GAP_SECONDS:
            self._footage_seconds += frame_interval
        self._last_frame_time = frame.time
        is_fit_due = self._footage_seconds >= self._next_fit_seconds and not self._is_fitting
        if len(self._timed_pyramids) >= requirements.sequence_length or (
            is_fit_due and self.is_warming_up
        ):
            self._finish_sequence()
        if is_fit_due:
            self._start_fit()
        elif (
            self._is_provisional_fit_pending
            and self._footage_seconds >= self._warm_up_start + _PROVISIONAL_FIT_SECONDS
            and not self._is_fitting
        ):
            self._start_provisional_fit()

    def exclude_incident(self, scorer_index: int, start: float, end: float) -> None:
        """Keep the camera times `start` to `end` out of training, as `IncidentFilter` allows."""
        offset = self._time_offset
        self._incident_filter.add_incident(scorer_index, start + offset, end + offset)

    def observe_scores(
        self, score_rows: np.ndarray, has_event: bool, start_time: datetime | None = None
    ) -> None:
        """Update the view state, occupancy and event history, which select the training data.

        Args:
            score_rows: Newly scored rows, shape (rows,), dtype `SCORE_ROW_DTYPE`.
            has_event: Whether any of the rows belongs to an event.
            start_time: Wall-clock time of timestamp 0, or None if it is unknown.
        """
        if len(score_rows):
            self._view_state = ViewState(score_rows["view_state"][-1])
            self._is_quiet_period = bool(score_rows["activity"][-1] & ActivityFlag.QUIET_LIGHT)
            if start_time and (is_quiet := self._occupancy_meter.hourly.is_quiet).any():
                hour = compute_hours_of_day(start_time, score_rows["time"][-1:])[0]
                self._is_quiet_period |= bool(is_quiet[hour])
        self._occupancy_meter.add_score_rows(score_rows, has_event, start_time)
        if has_event:
            self._last_event_time = self._time_offset + self._last_frame_time
            self._event_history.add_event(self._footage_seconds)

    def wait_for_fit(self) -> None:
        """Block until the running fit, if any, has finished."""
        if self._fit_thread:
            self._fit_thread.join()

    def close(self) -> None:
        """Wait for the background threads, and release the state directory."""
        self.wait_for_fit()
        if self._spill_thread:
            self._spill_thread.join()
        self._discard_sample()  # deletes the spilled files
        self._state_directory.close()

    @property
    def warm_up_fraction(self) -> float:
        """The part of the warm-up's footage that has been collected, from 0 to 1."""
        return min(1.0, (self._footage_seconds - self._warm_up_start) / self._warm_up_seconds)

    @property
    def _is_fitting(self) -> bool:
        return self._fit_thread is not None and self._fit_thread.is_alive()

    @property
    def _warm_up_text(self) -> str:
        return format_duration(self._warm_up_seconds)

    def _discard_sample(self) -> None:
        self._sequences, self._timed_pyramids = [], []
        self._pending_sequence, self._unknown_view_sequences = None, []

    def _restart_warm_up(self) -> None:
        self.is_warming_up, self._warm_up_start = True, self._footage_seconds
        self._next_fit_seconds = self._footage_seconds + self._warm_up_seconds
        if self.model:
            text = (
                f"learning the new regions for {self._warm_up_text}; "
                "until then, only what the old ones included too is watched"
            )
            self._emit_notice(DiagnosticCode.RELEARNING, text)
        elif self._footage_seconds:
            self.emit_startup_notice()

    def _create_sequence(self) -> BufferedSequence:
        return BufferedSequence(FrameSequence.from_pyramids(self._timed_pyramids), self.trainer.roi)

    def _finish_sequence(self) -> None:
        """End the current sequence, and add the previous one to the buffer if it was normal."""
        sequence, self._timed_pyramids = self._create_sequence(), []
        previous_sequence, self._pending_sequence = self._pending_sequence, None
        if self.is_warming_up or not self.model:
            self._add_sequences([sequence])
        elif self._view_state in (ViewState.MOVED, ViewState.DIFFERENT):
            self._add_unknown_view_sequence(sequence)
        elif self._view_state == ViewState.KNOWN:
            self._pending_sequence, self._unknown_view_sequences = sequence, []
            # In a quiet view every visit is an event, even a learned one. Learning visits makes
            # them rank below anomalous ones.
            if previous_sequence and (
                has_quiet_view(self.model.method)
                or self._is_quiet_period
                or self._last_event_time < previous_sequence.timestamps[0] - _EVENT_MARGIN_SECONDS
                or self._update_persistent_events()
            ):
                self._add_sequences([previous_sequence])
            if not self._is_fitting:
                updated_model = self._apply_occupancy(self.model)
                if has_quiet_view(updated_model.method) != has_quiet_view(self.model.method):
                    self.model = updated_model
                    self._emit_notice(DiagnosticCode.RELEARNING, _describe_occupancy(updated_model))
        self._start_spill()

    def _start_spill(self) -> None:
        sequences = [s for s in self._sequences + self._unknown_view_sequences if s.is_in_memory]
        del sequences[-1:]  # it is usually evicted next, so writing it would only wear the disk
        if sequences and not (self._spill_thread and self._spill_thread.is_alive()):
            self._spill_thread = threading.Thread(target=self._spill, args=[sequences], daemon=True)
            self._spill_thread.start()

    def _spill(self, sequences: list[BufferedSequence]) -> None:
        with suppress(OSError):  # they stay in memory, and the next fit reports the cause
            self._state_directory.create()
            for sequence in sequences:
                sequence.spill(self._state_directory.path)

    def _apply_occupancy(self, model: Model) -> Model:
        """Return `model` with the measured occupancy.

        The fitted value is biased, because the buffer favors busy periods and excludes events.
        """
        occupancy = self._occupancy_meter.occupancy
        if occupancy is None or not isinstance(model.method, ViewAwareMethod):
            return model
        return replace(
            model, method=model.method.with_occupancy(occupancy, self._occupancy_meter.hourly)
        )

    def _add_sequences(self, sequences: list[BufferedSequence]) -> None:
        self._sequences = evict_sequences(
            self._sequences + sequences, self.trainer.get_frame_budget(is_all_normal=False)
        )
        self._has_new_samples = True

    def _add_unknown_view_sequence(self, sequence: BufferedSequence) -> None:
        """Collect `sequence`, and schedule a fit once the view has been unknown for a warm-up.

        Without that fit, detection would stay off. The old view's sequences are retained unless
        the camera has moved, because that view may return, as daylight does after infrared.
        """
        self._unknown_view_sequences = evict_sequences(
            [*self._unknown_view_sequences, sequence],
            self.trainer.get_frame_budget(is_all_normal=False) // 2,
        )
        if (
            sequence.timestamps[-1] - self._unknown_view_sequences[0].timestamps[0]
            >= self._warm_up_seconds
            and not self._is_fitting
        ):
            self._emit_notice(
                DiagnosticCode.RELEARNING,
                f"the view has been unrecognized for {self._warm_up_text}; learning it",
            )
            if self._view_state == ViewState.MOVED:
                self._sequences = []
            self._add_sequences(self._unknown_view_sequences)
            self._unknown_view_sequences, self._next_fit_seconds = [], self._footage_seconds

    def _update_persistent_events(self) -> bool:
        """Return whether events are persistent, and emit a notice when they become so."""
        had_persistent_events = self._has_persistent_events
        self._has_persistent_events = self._event_history.has_persistent_events(
            self._footage_seconds
        )
        if self._has_persistent_events and not had_persistent_events:
            self._emit_notice(
                DiagnosticCode.RELEARNING,
                "events have persisted for hours; learning them as normal",
            )
        return self._has_persistent_events

    def _start_fit(self) -> None:
        """Schedule the next fit, and start one now if the buffer has changed."""
        self._next_fit_seconds = self._footage_seconds + (
            _INITIAL_REFIT_INTERVAL_SECONDS if self.is_warming_up else _REFIT_INTERVAL_SECONDS
        )
        if self._has_new_samples:
            self._has_new_samples = self._is_provisional_fit_pending = False
            self._sequences = self._incident_filter.filter_sequences(self._sequences)
            self._start_thread(self._fit, self._sequences)

    def _start_provisional_fit(self) -> None:
        self._is_provisional_fit_pending, sequences = False, list(self._sequences)
        if self._timed_pyramids:
            sequences.append(self._create_sequence())
        self._start_thread(self._fit_provisional, sequences)

    def _start_thread(
        self,
        fit_fn: Callable[[Trainer, list[BufferedSequence]], None],
        sequences: list[BufferedSequence],
    ) -> None:
        def run_fit(trainer: Trainer) -> None:
            try:
                with suppress(CancelledError):
                    fit_fn(trainer, sequences)
            except Exception as error:
                self._fit_error = error

        self._fit_thread = threading.Thread(target=run_fit, args=[self.trainer], daemon=True)
        self._fit_thread.start()

    def _fit_provisional(self, trainer: Trainer, sequences: list[BufferedSequence]) -> None:
        if not (model := self._fit_model(trainer, sequences)):
            text = "too few consecutive frames to track objects; recognition waits for the warm-up"
            self._emit_notice(DiagnosticCode.WARM_UP, text)
            return
        with self._lock:
            if not self._is_cancelled(trainer):
                self.provisional_model = trainer.apply_threshold(model)

    def _is_cancelled(self, trainer: Trainer) -> bool:
        """Return whether monitoring has stopped, or the regions of `trainer` have been replaced."""
        return self._stop_event.is_set() or trainer is not self.trainer

    def _fit_model(self, trainer: Trainer, sequences: list[BufferedSequence]) -> Model | None:
        """Return `fit_sample` of `sequences`, or raise CancelledError."""
        return fit_sample(
            self._name,
            trainer,
            sequences,
            partial(self._is_cancelled, trainer),
            uses_subprocess=self._fits_in_subprocess,
            is_urgent=self.is_warming_up or not self.model or self._view_state != ViewState.KNOWN,
        )

    def _fit(self, trainer: Trainer, sequences: list[BufferedSequence]) -> None:
        """Fit a model on `sequences`, make it current, and save both. Runs on the fit thread."""
        if not (model := self._fit_model(trainer, sequences)):
            self._emit_notice(
                DiagnosticCode.WARM_UP,
                "too few consecutive frames to fit a model; the warm-up continues",
            )
            self._next_fit_seconds = self._footage_seconds + self._warm_up_seconds
            return
        with self._lock:
            if self._is_cancelled(trainer):
                return
            was_warming_up, had_model = self.is_warming_up, bool(self.model)
            regions = self._regions_digest, self.region_frame_size
            model = self._reconcile_occupancy(model)
            self.model = adjusted_model = trainer.apply_threshold(model)
            self.is_warming_up, self._replaced_state = False, None
        try:
            self._state_directory.save(model, sequences, *regions)
        except OSError as error:
            self._has_save_failed = True
            self._emit_notice(
                DiagnosticCode.WRITE_FAILED, f"cannot save the model: {get_error_message(error)}"
            )
        else:
            if self._has_save_failed:
                self._emit_notice(DiagnosticCode.WRITE_RECOVERED, "saving the model has recovered")
            self._has_save_failed = False
        if was_warming_up or not had_model:
            text = f"watching; the model is saved in {self._state_directory.path}"
            if was_warming_up and not had_model:
                text += _describe_warm_up_events(adjusted_model, sequences)
            self._emit_notice(DiagnosticCode.READY, text)

    def _reconcile_occupancy(self, model: Model) -> Model:
        """Return a new `model` with the measured occupancy, or start measuring from its own."""
        if self._is_occupancy_outdated:  # it was measured in a smaller area
            self._occupancy_meter, self._is_occupancy_outdated = OccupancyMeter(), False
        elif self.model and get_occupancy(self.model.method) is not None:
            return self._apply_occupancy(model)
        if (occupancy := get_occupancy(model.method)) is not None:
            self._occupancy_meter.add_prior(occupancy, model.training_frame_count * model.interval)
        return model


def _describe_warm_up_events(model: Model, sequences: list[BufferedSequence]) -> str:
    """Return a clause that lists the events that `model` detects in `sequences`, if any."""
    detector = Detector(model)
    for frame in iter_masked_frames(sequences, model.roi):
        detector.add_frame(frame)
    if not (time_ranges := [(event.start, event.end) for event in detector.flush()]):
        return ""
    ranges_text = format_time_ranges(time_ranges)
    return f"; the warm-up had events, which raised no alert, from {ranges_text}"


def _describe_occupancy(model: Model) -> str:
    if has_quiet_view(model.method):
        return "the view is now mostly empty, so every visit is an event"
    return "the view is now busy, so only unusual visits are events"
