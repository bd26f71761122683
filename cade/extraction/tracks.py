"""Extraction of bags of tracks, which a model of each site's normal videos finds and scores."""

import hashlib
import os
from collections.abc import Callable, Generator, Sequence
from functools import lru_cache, partial
from pathlib import Path
from typing import override

import fastad
from cade.data.domains import normalize_scene_name
from cade.data.feature_metadata import FeatureMetadata
from cade.data.track_bags import TRACK_INDEX_SUFFIX, create_track_signature, write_track_bag
from cade.errors import DataError
from cade.extraction.discovery import LabeledVideo
from cade.extraction.extractor import ExtractionTask, Extractor
from cade.recognition.encoder import load_encoder
from fastad import InputError, Model
from fastad.extension.recognition import TrackEncoder
from fastad.extension.tracks import extract_track_bag
from fastad.extension.utils import (
    ExecutionContext,
    StrPath,
    WorkerPool,
    raise_if_cancelled,
    sanitize_file_name,
)

_MODELS_SUBDIRECTORY = "models"
_load_worker_encoder = lru_cache(maxsize=1)(load_encoder)


class TrackExtractor(Extractor):
    """Scans each video with its site's model, and embeds its tracks.

    Args:
        encoder_name: Model ID or directory of the encoder, or None for the default one.
        device: Where the encoder runs.
        model: The detector's model of every site, or its file. With None, a site keeps its stored
            model, or else gets one that is fitted on its normal training videos.
        jobs: Videos processed concurrently. Defaults to 1, or to all threads of a cluster.
        scheduler: Address of a Dask scheduler, or None.

    Raises:
        DataError: `model` does not track objects.
    """

    def __init__(
        self,
        encoder_name: StrPath | None,
        device: str,
        model: Model | StrPath | None,
        jobs: int | None,
        scheduler: str | None,
    ) -> None:
        self._given_model = (
            model if model is None or isinstance(model, Model) else fastad.load(model)
        )
        if self._given_model and not self._given_model.method.tracks_objects:
            raise DataError("the model does not track objects; fit one with the default method")
        self._pool = WorkerPool(jobs if jobs or scheduler else 1, scheduler, use_threads=True)
        self._device, self._models = device, dict[str, tuple[Model, str] | InputError]()
        self._encoder = load_encoder(os.fspath(encoder_name) if encoder_name else None, device)
        self.signature = create_track_signature(self._encoder)

    @override
    def prepare_sites(
        self, videos: Sequence[LabeledVideo], output_directory: Path, context: ExecutionContext
    ) -> None:
        """Load or fit the model of each site in `videos`, and store it in `output_directory`."""
        videos_by_site = dict[str, list[LabeledVideo]]()
        for video in videos:
            site = normalize_scene_name(video.annotation.scene)
            videos_by_site.setdefault(site, []).append(video)
        (models_directory := output_directory / _MODELS_SUBDIRECTORY).mkdir(exist_ok=True)
        for site, site_videos in videos_by_site.items():
            digest = hashlib.sha256(ascii(site).encode()).hexdigest()[:12]
            path = models_directory / f"{sanitize_file_name(site)}-{digest}.model"
            try:
                if self._given_model or not path.exists():
                    (self._given_model or _fit_site_model(site_videos, context)).save(path)
            except InputError as error:
                self._models[site] = error
                continue
            model = fastad.load(path)
            self._models[site] = model, model.compute_digest()

    @override
    def is_current(self, task: ExtractionTask, metadata: FeatureMetadata) -> bool:
        """Return whether the bag of `task` is complete, and from the current model of its site."""
        entry = self._models[normalize_scene_name(task.site)]
        return (
            isinstance(entry, tuple)
            and metadata.model_digest == entry[1]
            and task.path.with_suffix(TRACK_INDEX_SUFFIX).exists()
        )

    @override
    def extract_videos(
        self,
        tasks: Sequence[ExtractionTask],
        context: ExecutionContext,
        report_progress: Callable[[float], None],
    ) -> Generator[FeatureMetadata | InputError]:
        pool = self._pool
        with context.start_workers(pool):
            task_fn = partial(
                _extract_video,
                self._encoder if pool.is_local else (self._encoder.name, self._device),
                report_progress if pool.is_serial else None,
            )
            items = [(task, self._models[normalize_scene_name(task.site)]) for task in tasks]
            yield from pool.try_map(task_fn, items, get_name=lambda item: item[0].source.name)


def _fit_site_model(videos: Sequence[LabeledVideo], context: ExecutionContext) -> Model:
    site = videos[0].annotation.scene
    sources = [
        source for source, annotation, *_ in videos if not (annotation.label or annotation.is_test)
    ]
    if not sources:
        raise InputError(site, "it has no normal training video; add one, or use --model")
    # Forking is unsafe once the encoder has threads. Extraction reports the unreadable videos.
    return fastad.fit(
        sources,
        jobs=1,
        progress=lambda stage, fraction: context.progress(f"{site}: {stage}", fraction),
        on_problem=lambda error: None,
    )


def _extract_video(
    encoder: TrackEncoder | tuple[str, str],
    report_progress: Callable[[float], None] | None,
    item: tuple[ExtractionTask, tuple[Model, str] | InputError],
) -> FeatureMetadata:
    (source, site, path), entry = item
    if isinstance(entry, InputError):
        raise InputError(source.name, f"the site {site} has no model: {entry.cause}")
    if isinstance(encoder, tuple):
        encoder = _load_worker_encoder(*encoder)

    def on_progress(fraction: float) -> None:
        raise_if_cancelled()
        if report_progress:
            report_progress(fraction * source.size_bytes)

    model, model_digest = entry
    bag = extract_track_bag(source, model, encoder, on_progress)
    signature = create_track_signature(encoder)
    return write_track_bag(path, bag, signature, os.path.abspath(source.name), model_digest)
