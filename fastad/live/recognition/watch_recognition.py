"""The networks of a `Watch`: one encoder and one worker, and each camera's own scorers."""

import os
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache

import numpy as np

from fastad.core.detections import Reason
from fastad.core.diagnostics import DiagnosticCode
from fastad.core.watch_config import WatchConfig
from fastad.errors import DatabaseError
from fastad.live.camera_specs import CameraSpec
from fastad.live.recognition.camera_recognition import CameraRecognition
from fastad.live.recognition.worker import RecognitionWorker
from fastad.model import Model
from fastad.recognition.models import RecognitionModels, check_has_tracks, select_encoder_name
from fastad.recognition.plugins import load_plugin
from fastad.recognition.protocol import NormalTracks, Ranker, SampleBatch, TrackEncoder, TrackScorer
from fastad.recognition.recognizer import TrackRecognizer
from fastad.store.database import open_index
from fastad.store.embeddings import check_encoder, read_encoder

_TAUGHT_REASON = Reason("learned", "like the incidents that were taught")


class _ReplaceableScorer:
    """A `TrackScorer` that delegates to `scorer`, which any thread may replace. None scores 0."""

    def __init__(self, scorer: TrackScorer | None) -> None:
        self.scorer, self.reason = scorer, scorer.reason if scorer else _TAUGHT_REASON

    def score_samples(
        self, samples: SampleBatch, normal_tracks: NormalTracks, threshold: float
    ) -> np.ndarray:
        if scorer := self.scorer:
            return scorer.score_samples(samples, normal_tracks, threshold)
        return np.zeros(len(samples.times))


@dataclass
class MonitoredCamera:
    """A camera, or a further video track of it, whose monitor has been created.

    Attributes:
        spec: Its settings.
        get_model: Returns its current model, if it has one.
        recognition: That of its latest monitor.
        ranker_scorer: Applies its ranker, once `recognition` has been enabled.
    """

    spec: CameraSpec
    get_model: Callable[[], Model | None]
    recognition: CameraRecognition
    ranker_scorer: _ReplaceableScorer | None = None


class WatchRecognition:
    """Loads and validates the networks that `cameras` and `config` request, and no others.

    All methods are thread-safe.

    Attributes:
        accepts_rankers: Set it before any camera is added, to allow `set_ranker`.
        cameras: The cameras that recognize tracks or can be given a ranker, by name.

    Raises:
        ValueError: A model has no tracks.
        FastadError: A network cannot be loaded, or does not fit a model or the index.
    """

    def __init__(self, cameras: Sequence[CameraSpec], config: WatchConfig) -> None:
        self._specs, self._config = cameras, config
        self._load_ranker = cache(lambda path: load_plugin().load_ranker(path))
        self._lock, self._load_lock = threading.Lock(), threading.Lock()
        self._worker: RecognitionWorker | None = None
        self._taught_rankers: dict[str, Ranker | None] = {}
        self.accepts_rankers, self.cameras = False, dict[str, MonitoredCamera]()
        requesting_cameras = list(filter(self._is_requested, cameras))
        for camera in requesting_cameras:
            check_has_tracks(camera.user_model, camera.fit_config.method)
            check_has_tracks(None, camera.fit_config.method)
        for camera in requesting_cameras:  # fails if its model or ranker needs another encoder
            self._create_networks(camera).create_scorers()

    def load_encoder(self) -> TrackEncoder:
        """Return the encoder of all cameras. The first call loads it, and may download it.

        Raises:
            FastadError: It cannot be loaded, or is not that of the index.
        """
        with self._load_lock:
            self._worker = self._worker or RecognitionWorker(
                self._create_encoder(), any(c.recognition_config.appearance for c in self._specs)
            )
            return self._worker.encoder

    def add_camera(
        self,
        name: str,
        spec: CameraSpec,
        get_model: Callable[[], Model | None],
        stop_event: threading.Event,
        emit_notice: Callable[[DiagnosticCode, str], None],
    ) -> CameraRecognition | None:
        """Return the recognition for a new monitor of the camera `name`, if it can need one."""
        if not (self.accepts_rankers or self._is_requested(spec)):
            return None
        recognition = CameraRecognition(self._config.embed, stop_event, emit_notice)
        camera = MonitoredCamera(spec, get_model, recognition)
        with self._lock:
            self._apply_ranker(camera, self._taught_rankers.get(name))
            self.cameras = self.cameras | {name: camera}
        return recognition

    def set_ranker(self, name: str, ranker: Ranker | None) -> None:
        """Score the camera `name` with `ranker` from now on, or if None, as it is configured.

        Raises:
            FastadError: The encoder cannot be loaded, or does not fit `ranker` or the model.
        """
        if ranker:
            self.load_encoder()  # without the lock, for which a restarted camera would wait
        with self._lock:
            self._apply_ranker(self.cameras[name], ranker)
            self._taught_rankers[name] = ranker

    def close(self) -> None:
        """End the worker's thread."""
        if self._worker:
            self._worker.close()

    def _is_requested(self, camera: CameraSpec) -> bool:
        return self._config.embed or camera.recognition_config.scores_tracks

    def _get_configured_ranker(self, camera: CameraSpec) -> Ranker | None:
        path = camera.recognition_config.ranker
        return None if path is None else self._load_ranker(os.fspath(path))

    def _create_encoder(self) -> TrackEncoder:
        cameras = list(filter(self._is_requested, self._specs)) or self._specs
        config, index_directory, stored = cameras[0].recognition_config, self._config.index, None
        if self._config.embed and index_directory is not None:
            # The watch creates a missing index, and reports an unreadable one.
            with suppress(DatabaseError), open_index(index_directory) as connection:
                stored = read_encoder(connection)
        rankers = map(self._get_configured_ranker, cameras)
        name = select_encoder_name(config, rankers, (camera.user_model for camera in cameras))
        encoder = load_plugin().load_encoder(
            name or (stored.name if stored else None), config.device
        )
        if stored and index_directory is not None:
            with open_index(index_directory) as connection:
                check_encoder(connection, encoder)
        return encoder

    def _create_networks(self, camera: CameraSpec) -> RecognitionModels:
        ranker, encoder = self._get_configured_ranker(camera), self.load_encoder()
        return RecognitionModels(camera.recognition_config, camera.user_model, ranker, encoder)

    def _apply_ranker(self, camera: MonitoredCamera, taught_ranker: Ranker | None) -> None:
        if is_enabled := bool(taught_ranker) or self._is_requested(camera.spec):
            networks = self._create_networks(camera.spec)
            ranker = taught_ranker or self._get_configured_ranker(camera.spec)
            scorer = ranker.create_scorer(networks.encoder) if ranker else None
            if not camera.ranker_scorer:
                replaceable_scorer = _ReplaceableScorer(scorer)
                scorers = networks.create_scorers(
                    replaceable_scorer if scorer or self.accepts_rankers else None
                )
                recognizer = TrackRecognizer(scorers, networks.create_normal_tracks())
                assert self._worker
                camera.recognition.attach_worker(self._worker, recognizer)
                camera.ranker_scorer = replaceable_scorer
            camera.ranker_scorer.scorer = scorer
        camera.recognition.is_enabled = is_enabled
