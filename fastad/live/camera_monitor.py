"""The per-camera loop: connections, scoring, and emission of alerts."""

import math
import time
from collections.abc import Callable, Sequence
from contextlib import closing, nullcontext
from datetime import datetime
from functools import partial
from typing import TYPE_CHECKING

from fastad.core.alerts import Alert, MessageCallback, Notice
from fastad.core.diagnostics import DiagnosticCode
from fastad.core.events import STATIONARY_CUES, Event
from fastad.core.frame_scores import FrameScores
from fastad.core.score_rows import ViewState
from fastad.errors import InputError
from fastad.live.addresses import CameraAddress
from fastad.live.alert_builder import AlertBuilder
from fastad.live.alert_filter import AlertFilter
from fastad.live.camera_indexer import CameraIndexer
from fastad.live.camera_locks import hold_scoring_lock
from fastad.live.camera_specs import CameraSpec
from fastad.live.camera_status import CameraState, StatusRecorder
from fastad.live.decode_session import DecodeSession
from fastad.live.event_recorder import EventRecorder
from fastad.live.frame_converter import FrameConverter
from fastad.live.online_trainer import OnlineTrainer
from fastad.live.packet_reader import PacketReader, ReceivedPacket
from fastad.live.playlists import PlaylistState
from fastad.live.reconnection import ReconnectionPolicy
from fastad.live.region_changes import is_same_roi
from fastad.live.state_directory import StateDirectory
from fastad.live.watch_runtime import WatchRuntime
from fastad.model import Model
from fastad.preprocessing.roi import RegionOfInterest
from fastad.scoring.detector import Detector
from fastad.scoring.event_builder import TAMPER_REASONS, describe_tamper_effect
from fastad.sources.base import ReadOptions
from fastad.thumbnails.live import LiveThumbnailer
from fastad.training.trainer import Trainer
from fastad.utils.timecodes import format_duration
from fastad.video.frames import FrameRate, SourceFrame

if TYPE_CHECKING:
    from fastad.live.recognition.camera_recognition import CameraRecognition

_MIN_GAP_SECONDS = 0.5  # lower bound between connections; capture times are estimates
_MAX_SHORT_BURST_CAMERA_COUNT = 8
_MIN_SUBPROCESS_CAMERA_COUNT = 4  # with this many, a fit on a thread delays alerts by seconds
_OVERSAMPLING = 4  # source pixels per analyzed pixel, which averages out compression noise
_MAX_UNSCORED_SECONDS = 0.5  # with recognition, for which each unscored frame is held at full size
_FINAL_FLUSH_SECONDS, _OUTAGE_FLUSH_SECONDS = 5.0, 1.0  # the latter delays a reconnection

type _ScorerUpdate = tuple[int | None, str, Event]  # the scorer's index is None for the detector


class CameraMonitor:
    """Monitors one camera and reconnects to it after outages.

    Event times are seconds since the camera's first frame, including any outages.

    Args:
        address: The camera, or a further video track of it.
        camera: Its settings.
        runtime: What all cameras share.
        status: Receives its state, counters and latest frame.
        emit: Receives each alert and notice.
        start_camera: Called with the address of each further video track of the camera, to
            monitor it on a separate connection.

    Attributes:
        requested_camera: `camera`, which any thread may replace by one with other regions.
    """

    def __init__(
        self,
        address: CameraAddress,
        camera: CameraSpec,
        runtime: WatchRuntime,
        status: StatusRecorder,
        emit: MessageCallback,
        start_camera: Callable[[CameraAddress], None],
    ) -> None:
        self._address, self._config, self._status = address, camera.config, status
        self._camera = self.requested_camera = camera
        self._index_queue, self._recording_config = runtime.index_queue, runtime.recording_config
        self._has_many_cameras = runtime.camera_count > _MAX_SHORT_BURST_CAMERA_COUNT
        self._stop_event, self._emit = runtime.stop_event, emit
        self._indexer: CameraIndexer | None = None  # of the current connection
        self._start_camera, self._track_count = start_camera, 1
        self._online_trainer: OnlineTrainer | None = None
        self._recognition: CameraRecognition | None = None
        model_or_trainer = camera.model_or_trainer
        self._model = model_or_trainer if isinstance(model_or_trainer, Model) else None
        if runtime.recognition:
            self._recognition = runtime.recognition.add_camera(
                address.name, camera, lambda: self._model, self._stop_event, self._emit_notice
            )
        if isinstance(model_or_trainer, Trainer):
            self._online_trainer = OnlineTrainer(
                address.name,
                model_or_trainer,
                camera.config.warm_up,
                StateDirectory(runtime.state_directory, address, model_or_trainer),
                self._stop_event,
                self._emit_notice,
                needs_tracks=camera.recognition_config.scores_tracks,
                fits_in_subprocess=runtime.camera_count >= _MIN_SUBPROCESS_CAMERA_COUNT
                and camera.config.speed < math.inf,
            )
            self._model = self._online_trainer.model
            status.set_region_frame_size(self._online_trainer.region_frame_size)
        self._detector = Detector(self._model, can_change_model=self._online_trainer is not None)
        self._alert_builder = AlertBuilder(address)
        self._alert_filter = AlertFilter(
            self._alert_builder, runtime.verdict_reader, self._emit_notice
        )
        self._unscored_since = math.inf  # the time of the first frame after the last scoring
        self._reported_view_state = ViewState.KNOWN
        self._reconnection = ReconnectionPolicy(status, self._emit_notice)
        self._playlist = PlaylistState()

    def run(self) -> None:
        """Monitor the camera until a stop, the end of a recording or a permanent failure.

        Raises:
            InputError: The camera is abandoned, or the recording is unreadable.
            RegionError: A region does not fit the frame.
        """
        try:
            self._run_connection_loop()
        finally:
            for alert in self._alert_builder.close_open_alerts():  # scoring has failed
                if not self._alert_filter.is_withheld(alert):
                    self._emit(alert)
            if self._recognition:
                self._recognition.close()
            if self._online_trainer:
                self._online_trainer.close()

    def _run_connection_loop(self) -> None:
        delay = 0.0
        while not self._stop_event.wait(delay):
            started_at, error = time.monotonic(), InputError(self._address.name, "the stream ended")
            self._apply_requested_regions()
            # A connection that only probes the frame size must not mark segments as read.
            playlist = PlaylistState() if self._has_unresolved_regions else self._playlist
            config, min_pixels = self._config, self._get_min_pixels()
            with PacketReader(
                self._address, config.speed, config.timeout, config.fps, playlist, min_pixels
            ) as reader:
                try:
                    if not self._process_connection(reader):
                        delay = 0.0
                        continue
                except InputError as failure:
                    if reader.is_finite:
                        raise
                    error = failure
            if reader.is_finite or self._stop_event.is_set():
                return
            last_packet = self._alert_builder.last_packet
            video_seconds = last_packet.received_at - started_at if last_packet else 0.0
            delay = self._reconnection.handle_failure(error, video_seconds)

    @property
    def _is_provisional(self) -> bool:
        """Whether the model only provides the tracks for recognition, during the warm-up."""
        trainer = self._online_trainer
        return bool(trainer and self._model and self._model is trainer.provisional_model)

    @property
    def _scored_roi(self) -> RegionOfInterest:
        """That of the model, or during the warm-up that of the model to come."""
        if self._model:
            return self._model.roi
        assert self._online_trainer
        return self._online_trainer.trainer.roi

    @property
    def _has_unresolved_regions(self) -> bool:
        return bool(self._online_trainer and self._online_trainer.trainer.regions)

    def _get_min_pixels(self) -> float:
        """Return the pixels per frame that the analysis needs from a multi-variant playlist."""
        if self._has_unresolved_regions:  # their coordinates refer to the largest variant
            return math.inf
        if self._model and not self._online_trainer:  # calibrated for its training frame size
            return math.prod(self._model.frame_size)
        roi = self._get_read_options().roi
        left, top, right, bottom = roi.crop
        return _OVERSAMPLING * math.prod(roi.shape) / ((right - left) * (bottom - top))

    def _process_connection(self, reader: PacketReader) -> bool:
        """Decode and score the stream of `reader` until it ends.

        Returns:
            False if monitoring stopped before the stream opened, or if the connection was
            closed in order to read the stream with another crop.

        Raises:
            InputError: The connection or the stream failed.
        """
        session = DecodeSession(
            self._address.name,
            reader,
            self._config.timeout,
            self._stop_event,
            self._emit_notice,
        )
        if (media := session.connect()) is None:
            return False
        if self._address.track_index == 0:
            self._start_other_tracks(
                reader.track_count, is_pipe=self._address.is_file and not media.size_bytes
            )
        if self._has_unresolved_regions:
            if first_frame := session.decode_first_frame(media):
                self._status.set_picture(first_frame)
                self._apply_regions(first_frame.display_size)
            return False
        recorder = self._recording_config and EventRecorder(self._recording_config, media)
        self._alert_builder.recorder, self._alert_builder.speed_ratio = recorder, reader.speed_ratio
        self._alert_builder.corrupt_ranges = session.read_log.corrupt_ranges
        session.frame_interval = (
            self._model.interval if self._model and not self._is_provisional else 0
        )
        session.on_first_packet, session.on_packet = self._on_first_packet, self._on_packet
        session.has_many_cameras = self._has_many_cameras
        session.on_drop = partial(self._status.increment, "dropped_frame_count")
        session.on_burst_end = lambda: self._on_burst_end(session, reader)
        read_options, codec_name = self._get_read_options(), media.stream.cctx.name
        self._converter = FrameConverter(read_options, codec_name, self._status)
        read_options = self._converter.read_options
        if recognition := self._recognition:
            read_options = recognition.start_connection(read_options, codec_name, reader.can_block)
        if self._index_queue:
            thumbnailer = LiveThumbnailer(read_options, codec_name)
            read_options = thumbnailer.read_options
            self._indexer = CameraIndexer(
                self._index_queue,
                self._address.name,
                self._alert_builder.track_id_prefix,
                reader,
                thumbnailer,
                self._recording_config.padding_seconds if self._recording_config else 0.0,
                recognition.tracks if recognition and recognition.stores_embeddings else None,
            )
        try:
            with closing(session.read_frames(media, read_options)) as frames:
                for frame in frames:
                    if frame is None:
                        self._process_scores(flush_timeout=0.0)
                    else:
                        self._push_frame(frame)
        finally:
            is_final = reader.is_finite or self._stop_event.is_set()
            with closing(recorder) if recorder else nullcontext():
                self._process_scores(_FINAL_FLUSH_SECONDS if is_final else _OUTAGE_FLUSH_SECONDS)
        return not session.is_cancelled

    def _start_other_tracks(self, track_count: int, is_pipe: bool) -> None:
        for track_index in range(self._track_count, track_count):
            if is_pipe:
                self._emit_notice(
                    DiagnosticCode.INPUT_FAILED,
                    f"cannot watch video track {track_index + 1}: a pipe has one reader",
                )
            else:
                self._start_camera(self._address.with_track(track_index))
        self._track_count = max(self._track_count, track_count)

    def _get_read_options(self) -> ReadOptions:
        if online_trainer := self._online_trainer:
            frame_rate, trainer = FrameRate.from_fps(self._config.fps), online_trainer.trainer
            return ReadOptions(frame_rate, online_trainer.sample_roi, trainer.decode_options)
        model = self._model
        assert model
        frame_rate = FrameRate.from_fps(self._config.fps, 1 / model.interval)
        return ReadOptions(frame_rate, model.roi, model.decode_options)

    def _on_packet(self, received_packet: ReceivedPacket) -> None:
        self._alert_builder.last_packet = received_packet
        self._converter.add_packet(received_packet.time, received_packet.packet)
        if self._indexer:
            self._indexer.add_packet(received_packet)
        if recorder := self._alert_builder.recorder:
            recorder.add_packet(received_packet.time, received_packet.packet)
        if self._recognition:
            self._recognition.frame_buffer.add_packet(received_packet.time, received_packet.packet)

    def _on_first_packet(self, first_packet: ReceivedPacket) -> float:
        """Report a new connection, and return the camera time of `first_packet` in seconds."""
        self._reconnection.record_video()
        camera_time = 0.0
        if last_packet := self._alert_builder.last_packet:
            gap_seconds = max(first_packet.captured_at - last_packet.captured_at, _MIN_GAP_SECONDS)
            self._emit_notice(
                DiagnosticCode.RECONNECTED,
                f"reconnected after {format_duration(gap_seconds)} without video",
            )
            self._status.increment("reconnection_count")
            camera_time = max(last_packet.time, self._detector.scored_until) + gap_seconds
        elif self._online_trainer:
            self._online_trainer.emit_startup_notice()
        else:
            self._emit_notice(DiagnosticCode.READY, "watching")
        age_seconds = time.monotonic() - first_packet.captured_at + camera_time
        self._detector.start_time = datetime.fromtimestamp(time.time() - age_seconds).astimezone()
        return camera_time

    def _push_frame(self, frame: SourceFrame) -> None:
        converter = self._converter
        converter.add_frame(frame)
        self._detector.add_frame(converter.convert_frame(frame, self._scored_roi))
        if self._indexer:
            self._indexer.add_frame(frame)
        if frame.image:
            self._alert_builder.frame_size = frame.image.frame_size
        if trainer := self._online_trainer:
            trainer.push(converter.convert_frame(frame, trainer.sample_roi))
        if self._recognition and not self._model:  # or 128 full-size frames would stay queued
            self._recognition.frame_buffer.add_frame(frame)
            self._recognition.frame_buffer.discard_frames(frame.time)
        elif self._recognition:
            self._recognition.add_frame(frame)
            self._unscored_since = min(self._unscored_since, frame.time)
            is_due = frame.time >= self._unscored_since + _MAX_UNSCORED_SECONDS
            if is_due and self._recognition.is_enabled:
                self._process_scores()

    def _apply_requested_regions(self) -> None:
        if self.requested_camera is not self._camera:
            self._camera = self.requested_camera
            self._apply_regions(self._status.status.region_frame_size)

    def _apply_regions(self, frame_size: tuple[int, int] | None) -> None:
        """Switch to the regions of `_camera`. Only without any may `frame_size` be unknown."""
        self._reset_detector()
        if isinstance(model_or_trainer := self._camera.model_or_trainer, Model):
            self._set_model(model_or_trainer)
        elif trainer := self._online_trainer:
            trainer.apply_regions(model_or_trainer, frame_size)
            self._status.set_region_frame_size(trainer.region_frame_size)
            self._set_model(trainer.model)

    def _reset_detector(self) -> None:
        """Close the open events, and discard all that depends on the region of interest."""
        self._process_scores(flush_timeout=0.0)
        self._detector.clear_model()
        if self._indexer:
            self._indexer.restart_change_log()

    def _set_model(self, model: Model | None) -> None:
        self._model = model
        if model:
            self._detector.set_model(model)

    def _on_burst_end(self, session: DecodeSession, reader: PacketReader) -> None:
        """Score the decoded frames, and switch to new regions or a new model."""
        self._process_scores()
        self._apply_requested_regions()
        if trainer := self._online_trainer:
            if reader.can_block:
                trainer.wait_for_fit()
            if (model := trainer.model or trainer.provisional_model) and model is not self._model:
                if not is_same_roi(model.roi, self._scored_roi):
                    self._reset_detector()
                self._set_model(model)
                session.frame_interval = 0 if self._is_provisional else model.interval
            # The crop selects the decoder's options and a playlist's variant.
            has_new_crop = trainer.sample_roi.crop != self._converter.read_options.roi.crop
            session.is_cancelled = has_new_crop and not reader.is_finite
        self._update_status(session)
        session.is_urgent = bool(self._recognition and self._recognition.is_active)

    def _update_status(self, session: DecodeSession) -> None:
        trainer = self._online_trainer
        if not session.has_started:
            if not self._reconnection.outage_cause:
                self._status.set_state(CameraState.CONNECTING, "waiting for a keyframe")
        elif trainer and (not self._model or self._is_provisional):
            self._status.set_state(CameraState.WARMING_UP, None, trainer.warm_up_fraction)
        elif trainer and trainer.is_warming_up:
            cause = "only part of the new regions is watched until they are learned"
            self._status.set_state(CameraState.WATCHING, cause, trainer.warm_up_fraction)
        else:
            events = self._alert_builder.open_detector_events
            reasons = (event.reason for event in events if event.cue == "camera")
            view_cause = next(reasons, TAMPER_REASONS.get(self._reported_view_state))
            self._status.set_state(CameraState.WATCHING, view_cause)

    def _process_scores(self, flush_timeout: float | None = None) -> None:
        """Score pending frames and emit alerts.

        A `flush_timeout` marks a discontinuity, which closes all open events. It is the maximum
        wait in seconds for those that are still being recognized.
        """
        indexer, model, trainer = self._indexer, self._model, self._online_trainer
        is_discontinuity, self._unscored_since = flush_timeout is not None, math.inf
        is_provisional = self._is_provisional
        with hold_scoring_lock():
            frames, event_updates = self._detector.pop_updates(
                is_discontinuity,
                partial(indexer.add_raw_frames, model) if indexer and model else None,
                builds_events=not is_provisional,
            )
        if trainer and not is_provisional:
            # Something that stays for hours must not exclude all that time from training.
            has_open_event = any(
                not (event.trajectory and event.cue in STATIONARY_CUES)
                for event in self._alert_builder.open_detector_events
            )
            trainer.observe_scores(
                frames.rows, bool(event_updates) or has_open_event, self._detector.start_time
            )
        if indexer and model and not (is_provisional or model.method.tracks_objects):
            self._alert_filter.add_untracked_frames(frames, model.threshold)
        alerts = self._create_alerts(
            [(None, *update) for update in event_updates],
            [(None, "open", event) for event in self._detector.open_events],
        )
        earliest_start = self._detector.earliest_pending_start
        try:
            if self._recognition and model:
                alerts += self._recognize_tracks(self._recognition, frames, model, flush_timeout)
                earliest_start = min(earliest_start, self._recognition.earliest_pending_start)
            if indexer and model:
                indexer.add_scores(model, frames, alerts, is_discontinuity)
        finally:  # after the commit, so that a crash cannot lose an event that was reported
            for alert in self._alert_filter.pop_alerts():
                self._emit(alert)
        if frames and not is_provisional:
            self._report_view_change(ViewState(frames.rows["view_state"][-1]))
        if recorder := self._alert_builder.recorder:
            threshold = model.threshold if model else math.inf
            recorder.update_clips(frames, threshold, self._detector.scored_until, earliest_start)

    def _recognize_tracks(
        self,
        recognition: CameraRecognition,
        frames: FrameScores,
        model: Model,
        flush_timeout: float | None,
    ) -> list[Alert]:
        updates = recognition.push(frames, model.threshold)
        if flush_timeout is not None:
            updates += recognition.flush(flush_timeout)
        open_events = recognition.list_open_events()
        if trainer := self._online_trainer:
            for scorer_index, _, event in updates + open_events:
                trainer.exclude_incident(scorer_index, event.start, event.end)
        return self._create_alerts(updates, open_events)

    def _create_alerts(
        self, updates: Sequence[_ScorerUpdate], open_events: Sequence[_ScorerUpdate]
    ) -> list[Alert]:
        """Pass the alerts of `updates` to the alert filter, and return those for the index."""
        builder, threshold = self._alert_builder, self._model.threshold if self._model else math.inf
        alerts = [
            builder.create_alert(state, self._label_event(event), threshold, index)
            for index, state, event in updates
        ]
        if self._indexer:  # it has the verdicts
            alerts += [
                builder.update_alert(self._label_event(event), index)
                for index, _, event in open_events
            ]
        return self._alert_filter.push(alerts)

    def _label_event(self, event: Event) -> Event:
        tracks = self._recognition.tracks if self._recognition else None
        return tracks.label_event(event) if tracks else event

    def _report_view_change(self, view_state: ViewState) -> None:
        """Report a change of `view_state` while no event of the whole frame is open.

        A tamper event can close while the tampering persists, which must not look like recovery.
        """
        if view_state != self._reported_view_state and all(
            event.trajectory for event in self._alert_builder.open_detector_events
        ):
            self._reported_view_state = view_state
            text = "the camera view is recognized again"
            if view_state != ViewState.KNOWN:
                assert self._model
                effect = describe_tamper_effect(view_state, self._model.method.tracks_objects)
                text = f"{TAMPER_REASONS[view_state]}; {effect} while that lasts"
            self._emit_notice(DiagnosticCode.VIEW_CHANGE, text)

    def _emit_notice(self, code: DiagnosticCode, text: str) -> None:
        self._emit(Notice.from_code(self._address.name, code, text))
