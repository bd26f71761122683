"""The one thread that runs the networks for all cameras."""

import threading
import time
from dataclasses import dataclass

import numpy as np

from fastad.live.recognition.camera_queue import CameraQueue, Match, QueuedCrop
from fastad.live.recognition.track_embeddings import TrackEmbeddings
from fastad.recognition.crops import MAX_CROP_SIDE
from fastad.recognition.embedding import embed_crop_images
from fastad.recognition.protocol import TrackEncoder
from fastad.recognition.recognizer import TrackRecognizer

_MAX_BATCH_SECONDS = 0.1  # an urgent crop waits for the running batch
_MAX_PRIORITY_SCORE = 4.0  # so one camera's crops pass a waiting camera at most five times
_JOIN_TIMEOUT_SECONDS = 2.0


@dataclass(eq=False)
class _Camera:
    queue: CameraQueue
    recognizer: TrackRecognizer
    tracks: TrackEmbeddings
    skipped_turn_count: int = 0


class RecognitionWorker:
    """Embeds the cameras' crops with `encoder`, and scores their samples.

    The most unusual crop goes first, but a camera's priority grows with each turn that it waits.

    Attributes:
        encoder: As passed.
    """

    def __init__(self, encoder: TrackEncoder, with_descriptors: bool = False) -> None:
        self.encoder, self._with_descriptors = encoder, with_descriptors
        self._condition, self._is_closed = threading.Condition(), False
        self._cameras: list[_Camera] = []
        self._batch_size = 1
        self._thread = threading.Thread(target=self._run, daemon=True)
        # The first call is slow, and must not delay an alert.
        encoder.classify_track(
            encoder.embed_images([np.zeros((MAX_CROP_SIDE, MAX_CROP_SIDE, 3), np.uint8)])
        )

    def add_camera(self, recognizer: TrackRecognizer, tracks: TrackEmbeddings) -> CameraQueue:
        """Return the queue of a camera. Its samples go to `recognizer`, its crops to `tracks`."""
        with self._condition:
            self._cameras = [
                *self._cameras,
                _Camera(CameraQueue(self._condition), recognizer, tracks),
            ]
            return self._cameras[-1].queue

    def remove_camera(self, queue: CameraQueue) -> None:
        """Forget the camera that has `queue`."""
        with self._condition:
            self._cameras = [camera for camera in self._cameras if camera.queue is not queue]

    def start(self) -> None:
        """Start the thread, unless that has been done."""
        with self._condition:
            if self._thread.ident is None:
                self._thread.start()

    def close(self) -> None:
        """End the thread, or abandon it if the plugin does not return."""
        with self._condition:
            self._is_closed = True
            self._condition.notify_all()
        if self._thread.is_alive():
            self._thread.join(_JOIN_TIMEOUT_SECONDS)

    def _run(self) -> None:
        while self._wait_for_work():
            for camera in self._cameras:
                self._score_samples(camera)
            if batch := self._select_batch():
                self._embed_batch(batch)

    def _wait_for_work(self) -> bool:
        def has_work(queue: CameraQueue) -> bool:
            return queue.get_max_score() is not None or bool(queue.list_ready_samples())

        with self._condition:
            self._condition.wait_for(
                lambda: self._is_closed or any(has_work(camera.queue) for camera in self._cameras)
            )
            return not self._is_closed

    def _score_samples(self, camera: _Camera) -> None:
        queue = camera.queue
        items, threshold = queue.list_ready_samples(), queue.threshold
        if not (samples := [item.sample for item in items]):
            return
        try:
            scores = camera.recognizer.score_samples(samples, threshold)
        except Exception as error:  # other alerts must continue
            queue.fail_crops((sample.crop for sample in samples), error)
            return
        matches = [
            Match(scorer_index, samples[index], float(scores[scorer_index, index]))
            for scorer_index, index in np.argwhere(scores > threshold).tolist()
        ]
        queue.finish_samples(items, matches)

    def _select_batch(self) -> list[tuple[_Camera, QueuedCrop]]:
        batch: list[tuple[_Camera, QueuedCrop]] = []
        with self._condition:
            while len(batch) < self._batch_size and (camera := self._select_camera()):
                batch.append((camera, camera.queue.pop_crop()))
        return batch

    def _select_camera(self) -> _Camera | None:
        priorities = {}
        for camera in self._cameras:
            if (score := camera.queue.get_max_score()) is not None:
                camera.skipped_turn_count += 1
                priorities[camera] = (
                    1 + min(score, _MAX_PRIORITY_SCORE)
                ) * camera.skipped_turn_count
        if not priorities:
            return None
        camera = max(priorities, key=priorities.__getitem__)
        camera.skipped_turn_count = 0
        return camera

    def _embed_batch(self, batch: list[tuple[_Camera, QueuedCrop]]) -> None:
        started_at = time.perf_counter()
        try:
            images = {item.crop: item.image for _, item in batch}
            embeddings = embed_crop_images(images, self.encoder, self._with_descriptors)
            for (camera, item), embedding in zip(batch, embeddings, strict=True):
                camera.tracks.add_crop(item.crop, embedding, camera.queue.threshold)
                camera.queue.finish_crop(item.crop, embedding)
        except Exception as error:  # other alerts must continue
            for camera, item in batch:
                camera.queue.fail_crops([item.crop], error)
            return
        is_fast = time.perf_counter() - started_at < _MAX_BATCH_SECONDS
        batch_size = 2 * self._batch_size if is_fast else len(batch) // 2
        self._batch_size = max(1, min(batch_size, self.encoder.batch_size))
