"""Recognition as one camera's thread sees it. That thread never calls the plugin."""

import math
import threading
import time
from collections.abc import Callable
from typing import Any

from fastad.core.diagnostics import DiagnosticCode
from fastad.core.frame_scores import FrameScores
from fastad.errors import FastadError
from fastad.live.recognition.camera_queue import CameraQueue, QueueResults
from fastad.live.recognition.frame_buffer import FrameBuffer
from fastad.live.recognition.recognized_events import (
    RecognizedEventBuilder,
    RecognizedUpdate,
    clear_scores,
)
from fastad.live.recognition.track_embeddings import TrackEmbeddings
from fastad.live.recognition.worker import RecognitionWorker
from fastad.recognition.recognizer import TrackRecognizer
from fastad.recognition.sampler import TrackSampler
from fastad.sources.base import ReadOptions
from fastad.utils.text import format_count
from fastad.video.frames import SourceFrame

_NOTICE_INTERVAL_SECONDS = 60.0
_ACTIVE_SECONDS = 1.0  # after a sample, the next one is expected for this long


class CameraRecognition:
    """Turns one camera's scored frames into work for a worker, and its results into events.

    Args:
        stores_embeddings: Whether the camera's index is to store the embeddings.
        stop_event: Set to end any wait for the worker that has no timeout.
        emit_notice: Called with the code and text of each notice.

    Attributes:
        is_enabled: Any thread may set it after `attach_worker`. While False, frames are skipped.
        tracks: The labels and embeddings so far, from `attach_worker`.
        stores_embeddings: As passed.
        is_active: Whether a recognized alert may be imminent.
        frame_buffer: From `start_connection`. The caller adds the packets.
    """

    def __init__(
        self,
        stores_embeddings: bool,
        stop_event: threading.Event,
        emit_notice: Callable[[DiagnosticCode, str], None],
    ) -> None:
        self.stores_embeddings, self._emit_notice = stores_embeddings, emit_notice
        self.tracks: TrackEmbeddings | None = None
        self._worker: RecognitionWorker | None = None
        self._queue, self._can_block = CameraQueue(threading.Condition()), False
        self._stop_event, self._sampler = stop_event, TrackSampler()
        self._builders: list[RecognizedEventBuilder] = []
        self._frames = FrameScores()  # those that a builder can still need
        self._last_sample_time = self._skipped_until = -math.inf
        self._loss_reporter = _LossReporter(emit_notice)
        self.is_enabled = self.is_active = False

    def attach_worker(self, worker: RecognitionWorker, recognizer: TrackRecognizer) -> None:
        """Have `worker` score the samples with `recognizer`. Any thread may call this, once."""
        if diagnostic := recognizer.diagnose_normal_tracks():
            self._emit_notice(diagnostic.code, diagnostic.message)
        self._worker, self.tracks = worker, TrackEmbeddings(worker.encoder)
        self._queue = worker.add_camera(recognizer, self.tracks)
        self._builders = [RecognizedEventBuilder(*item) for item in enumerate(recognizer.reasons)]
        worker.start()

    def start_connection(
        self, read_options: ReadOptions[Any], codec_name: str, can_block: bool
    ) -> ReadOptions[Any]:
        """Return the `read_options` for a new stream of `codec_name`.

        If it `can_block`, `push` waits for the worker, and nothing is dropped.
        """
        self._can_block = can_block
        self.frame_buffer = FrameBuffer(read_options, codec_name)
        return self.frame_buffer.read_options

    def add_frame(self, frame: SourceFrame[Any]) -> None:
        """Add the connection's next decoded `frame`."""
        self.frame_buffer.add_frame(frame)
        if not self.is_enabled:
            self.frame_buffer.discard_frames(frame.time)
            self._skipped_until = frame.time

    @property
    def earliest_pending_start(self) -> float:
        """The earliest time at which a future event can start, or infinity."""
        return float(self._frames.rows["time"][0]) if self._frames else math.inf

    def list_open_events(self) -> list[RecognizedUpdate]:
        """Return the current state of each open event."""
        return [
            RecognizedUpdate(index, "open", event)
            for index, builder in enumerate(self._builders)
            for event in builder.open_events
        ]

    def push(self, frames: FrameScores, threshold: float) -> list[RecognizedUpdate]:
        """Add the next `frames`, of a model with `threshold`; return what has opened or closed."""
        if self._frames and self._frames.rows["time"][-1] < self._skipped_until:
            self._queue.pop_results(drops_pending=True)  # not a loss: it has been disabled
            self.is_active = False
            return self.flush(0.0)
        if frames and frames.rows["time"][0] <= self._skipped_until:
            frames = frames[int(frames.rows["time"].searchsorted(self._skipped_until, "right")) :]
        if frames:
            self._submit_samples(frames, threshold)
        if self._can_block:
            self._queue.wait_until_empty(lambda: 0.0 if self._stop_event.is_set() else math.inf)
        return self._process_results(self._queue.pop_results())

    def flush(self, timeout: float) -> list[RecognizedUpdate]:
        """Wait up to `timeout` seconds for the pending samples, and close all events."""
        deadline = time.monotonic() + timeout
        self._queue.wait_until_empty(lambda: deadline)
        updates = self._process_results(self._queue.pop_results(drops_pending=True))
        if self._frames:
            updates += [item for builder in self._builders for item in builder.flush(self._frames)]
        self._frames, self._sampler = FrameScores(), TrackSampler()
        return updates

    def close(self) -> None:
        """Detach from the worker, and report the losses that the rate limit has held back."""
        if self._worker:
            self._worker.remove_camera(self._queue)
        self._loss_reporter.emit_notices(is_final=True)

    def _submit_samples(self, frames: FrameScores, threshold: float) -> None:
        samples, end_time = self._sampler.push(frames), float(frames.rows["time"][-1])
        crops = [sample.crop for sample in samples if sample.crop.time == sample.end]
        self._queue.threshold, self._queue.can_block = threshold, self._can_block
        if samples:
            self._queue.put(samples, self.frame_buffer.extract_images(crops))
            self._last_sample_time = end_time
        self.frame_buffer.discard_frames(end_time)
        if self._builders:
            frames = clear_scores(frames)
            self._frames = (
                FrameScores.concatenate([self._frames, frames]) if self._frames else frames
            )

    def _process_results(self, results: QueueResults) -> list[RecognizedUpdate]:
        for crop in results.dropped_crops + results.failed_crops:
            self._sampler.discard_crop(crop)
        self._loss_reporter.add_results(results)
        if not self._frames:
            return []
        updates, times = [], self._frames.rows["time"]
        for index, builder in enumerate(self._builders):
            matches = [match for match in results.matches if match.scorer_index == index]
            updates += builder.push(self._frames, matches, results.pending_since)
        self.is_active = (
            results.pending_since < math.inf or times[-1] < self._last_sample_time + _ACTIVE_SECONDS
        )
        start_time = min(results.pending_since, *(item.built_until for item in self._builders))
        self._frames = self._frames[int(times.searchsorted(start_time)) :]
        return updates


class _LossReporter:
    """Counts the crops that were not recognized, and reports them at a limited rate."""

    def __init__(self, emit_notice: Callable[[DiagnosticCode, str], None]) -> None:
        self._emit_notice = emit_notice
        self._object_ids: dict[DiagnosticCode, list[int]] = {}  # one per crop, not yet reported
        self._next_notice_times: dict[DiagnosticCode, float] = {}
        self._cause = ""

    def add_results(self, results: QueueResults) -> None:
        """Count the losses in `results`, and emit the notices that are due."""
        for code, crops in (
            (DiagnosticCode.TRACKS_DROPPED, results.dropped_crops),
            (DiagnosticCode.RECOGNITION_FAILED, results.failed_crops),
        ):
            if crops:
                self._object_ids.setdefault(code, []).extend(crop.object_id for crop in crops)
        if (error := results.error) is not None:
            prefix = "" if isinstance(error, FastadError) else f"{type(error).__name__}: "
            self._cause = prefix + str(error).partition("\n")[0]
        self.emit_notices()

    def emit_notices(self, *, is_final: bool = False) -> None:
        """Emit the notices that are due, or all if `is_final`."""
        now = time.monotonic()
        for code in list(self._object_ids):
            if is_final or now >= self._next_notice_times.get(code, now):
                self._next_notice_times[code] = now + _NOTICE_INTERVAL_SECONDS
                object_ids = self._object_ids.pop(code)
                counts = (
                    f"{format_count(len(object_ids), 'crop')} of "
                    f"{format_count(len(set(object_ids)), 'track')}"
                )
                text = f"recognition fell behind and dropped {counts}, the least unusual first"
                if code is DiagnosticCode.RECOGNITION_FAILED:
                    text = f"recognition failed for {counts}: {self._cause}"
                self._emit_notice(code, text)
