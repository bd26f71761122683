"""Recognition of the tracks in the scans of recorded files."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from fastad.batch.scans import Scan
from fastad.catalog.cache_store import CacheStore
from fastad.core.config import RecognitionConfig
from fastad.core.result import Result, map_events
from fastad.errors import ConfigError, InputError
from fastad.model import Model
from fastad.recognition.crops import Crop
from fastad.recognition.embedding import embed_crops, list_crops
from fastad.recognition.labels import EventLabeler
from fastad.recognition.models import RecognitionModels, check_has_tracks
from fastad.recognition.normal_tracks import NormalTrackBuffer
from fastad.recognition.recognizer import (
    DEMOTED_REASON,
    TrackRecognizer,
    add_detections,
    create_detections,
    demote_detections,
)
from fastad.recognition.sampler import TrackSampler
from fastad.sources.base import Source
from fastad.utils.progress import ProgressCallback
from fastad.video.frames import FrameRate


def load_scan_models(
    config: RecognitionConfig, sources: list[Source], model: Model | None, method: str | None = None
) -> RecognitionModels:
    """Return the networks of `config`, for a scan of `sources` by `model` or a new one of `method`.

    Raises:
        ValueError: The model has no tracks, or a source cannot be read twice.
        FastadError: As for `RecognitionModels`.
    """
    check_has_tracks(model, method)
    for source in sources:
        if not (source.size_bytes or source.is_in_memory) and Path(source.name).is_fifo():
            raise ConfigError(
                "recognition",
                f"of objects reads each input twice, but {source.name} is a pipe; "
                "save it as a file, or use watch",
            )
    return RecognitionModels(config, model)


class ScanRecognition:
    """The state that all recordings of one run share.

    Args:
        models: The networks.
        frame_rate: The frame rate of files without timestamps.
        progress: Receives the fraction of each file's crops that is embedded.
        store: Caches the embeddings of each file, if given.
    """

    def __init__(
        self,
        models: RecognitionModels,
        frame_rate: FrameRate,
        progress: ProgressCallback,
        store: CacheStore | None = None,
    ) -> None:
        self.encoder, self.frame_rate, self.progress = models.encoder, frame_rate, progress
        self._models, self._store, self._recording_count = models, store, 0
        self._normal_tracks: dict[str | None, NormalTrackBuffer] = {}

    def create_recognizer(self, camera_id: str | None) -> RecordingRecognizer:
        """Return the recognizer of a further recording of the camera `camera_id`."""
        if camera_id not in self._normal_tracks:
            self._normal_tracks[camera_id] = self._models.create_normal_tracks()
        self._recording_count += 1
        recognizer = TrackRecognizer(
            self._models.create_scorers(), self._normal_tracks[camera_id], self._recording_count
        )
        return RecordingRecognizer(self, recognizer)

    def embed_file_crops(self, source: Source, crops: list[Crop], offset_seconds: float) -> None:
        """Set the `embedding` of `crops`, in whose time `source` starts at `offset_seconds`.

        Raises:
            InputError: `source` cannot be read again.
        """
        keys = [(round(crop.time - offset_seconds, 4), *crop.box) for crop in crops]
        with_descriptors = self._models.config.appearance
        entry_name = f"{'descriptors' if with_descriptors else 'crops'}.{self.encoder.id}"
        rows = {}  # each crop's embedding, followed by any descriptor
        if self._store and (arrays := self._store.read_entry(source, entry_name, dict)[1]):
            stored_keys = map(tuple, arrays["keys"].tolist())
            rows = dict(zip(stored_keys, arrays["embeddings"], strict=True))
        new_crops = {key: crop for key, crop in zip(keys, crops, strict=True) if key not in rows}
        try:
            embed_crops(
                source,
                self.frame_rate,
                [*new_crops.values()],
                self.encoder,
                partial(self.progress, "recognizing"),
                offset_seconds=offset_seconds,
                with_descriptors=with_descriptors,
            )
        finally:  # an interrupted run continues from here
            for key, crop in new_crops.items():
                if crop.embedding is not None:
                    descriptor = () if crop.descriptor is None else crop.descriptor
                    rows[key] = np.append(crop.embedding, descriptor).astype(np.float16)
            if self._store and new_crops and rows:
                arrays = {"keys": np.array([*rows]), "embeddings": np.array([*rows.values()])}
                self._store.write_entry(source, entry_name, {}, arrays)
        for key, crop in zip(keys, crops, strict=True):
            row, dimension = rows[key].astype(np.float32), self.encoder.dimension
            crop.embedding = row[:dimension]
            crop.descriptor = row[dimension:] if with_descriptors else None


class RecordingRecognizer:
    """Adds what `recognizer` finds to the scans of one recording's files, in order."""

    def __init__(self, recognition: ScanRecognition, recognizer: TrackRecognizer) -> None:
        self._recognition, self._recognizer = recognition, recognizer
        self._sampler, self._labeler = TrackSampler(), EventLabeler(recognition.encoder)

    def recognize_scan(
        self, source: Source, scan: Scan, offset_seconds: float = 0.0
    ) -> Scan | InputError:
        """Return `scan`, of the file `source` at `offset_seconds`, with further detections."""
        frames = scan.frames.shift_time(offset_seconds)
        samples = self._sampler.push(frames) + self._sampler.flush(frames)
        crops = [crop for crop in list_crops(samples) if crop.embedding is None]
        try:
            self._recognition.embed_file_crops(source, crops, offset_seconds)
        except InputError as error:
            self._sampler = TrackSampler()
            return error
        self._labeler.add_crops(crops)
        scores = self._recognizer.score_samples(samples, scan.model.threshold)
        reasons = (*scan.model.method.reasons, DEMOTED_REASON, *self._recognizer.reasons)
        frames = demote_detections(frames, samples, scores, scan.model.threshold, reasons)
        frames = add_detections(
            frames, create_detections(frames, samples, scores, reasons), reasons
        )
        frames.rows["time"] = scan.frames.rows["time"]
        read_log = scan.read_log
        if diagnostic := self._recognizer.diagnose_normal_tracks():
            read_log = replace(read_log, diagnostics=[*read_log.diagnostics, diagnostic])
        return scan._replace(frames=frames, read_log=read_log)

    def label_result(self, result: Result, offset_seconds: float) -> Result:
        """Return the `result` of the next file, at `offset_seconds`, with its events labeled."""
        self._labeler.discard_crops(offset_seconds)
        return map_events(result, partial(self._labeler.label_event, offset_seconds=offset_seconds))
