"""Unsupervised models, one for each camera view, fitted on demand."""

import json
import os
from collections import Counter, defaultdict
from collections.abc import Mapping
from contextlib import ExitStack

import safetensors.numpy

from fastad.batch.file_batches import FileBatch, FittedView
from fastad.batch.view_training import fit_view
from fastad.catalog.cache_store import CacheStore
from fastad.catalog.legacy_cache import compute_legacy_key, read_entry_file
from fastad.catalog.probe_cache import ProbeCache
from fastad.catalog.recordings import Catalog, JoinedStream
from fastad.catalog.view_clustering import ViewCluster, assign_views
from fastad.errors import InputError, RegionError
from fastad.methods.view_aware import ViewAwareMethod, get_occupancy
from fastad.model import Model, load
from fastad.schemas import encode_json
from fastad.schemas.resume import ViewSchema, ViewsSchema
from fastad.sources.base import Source
from fastad.sources.frame_spool import SpoolFile
from fastad.training.trainer import Trainer
from fastad.utils.files import atomic_write

# A cached model is refitted when its view has _REFIT_FACTOR times the footage, until it has been
# fitted on a whole day. The growth is geometric, so all rescans total at most two days of footage.
_REFIT_FACTOR, _MAX_REFIT_SECONDS = 2, 86_400
_VIEWS_FILE_NAME = "views.safetensors"  # beside the models, so both outlive the database
_MIN_REFIT_FRACTION = 0.9  # of an old-format model's footage, whose duration is only estimated


class ViewModelProvider:
    """A `ModelProvider` that clusters recordings by view and fits a model for each.

    Args:
        catalog: The recordings.
        trainer: The training settings.
        cache: Stores views and models, which later runs reuse.
        spool_file: As for `fit_view`.
        exit_stack: As for `fit_view`.
    """

    def __init__(
        self,
        catalog: Catalog,
        trainer: Trainer,
        cache: CacheStore | None,
        spool_file: SpoolFile | None,
        exit_stack: ExitStack,
    ) -> None:
        self._spool_file, self._exit_stack = spool_file, exit_stack
        self._catalog = catalog
        self._trainer = trainer
        self._cache = cache
        self._views: list[ViewCluster] = []
        # By view: (model file name, file count).
        self._model_entries: dict[int, tuple[str, int]] = {}
        self._fitted_seconds: dict[int, float] = {}  # by view: duration of the training footage
        self._view_indexes: dict[JoinedStream, int] = {}
        cached_view_indexes = self._load_views(cache) if cache else {}
        self._assign_views(catalog.recordings, cached_view_indexes)
        # By file, since a recording may be divided before it is scanned.
        self._view_indexes_by_source = {
            segment.source: view_index
            for recording, view_index in self._view_indexes.items()
            for segment in recording.segments
        }
        self._recordings_by_view = defaultdict[int, list[JoinedStream]](list)
        self._remaining_file_counts = Counter[int]()
        for recording in catalog.recordings:
            self._recordings_by_view[self._view_indexes[recording]].append(recording)
            self._remaining_file_counts[self._view_indexes[recording]] += len(recording.segments)
        for view_index, recordings in self._recordings_by_view.items():
            footage_seconds = (
                sum(map(catalog.get_duration, _select_training_recordings(recordings)))
                if cache
                else 0.0
            )
            if view_index not in self._model_entries or self._needs_refit(
                view_index, footage_seconds
            ):
                # A random name invalidates the cached scans of earlier models.
                model_name = f"view-{view_index + 1}-{os.urandom(4).hex()}.model"
                self._model_entries[view_index] = (
                    model_name,
                    self._remaining_file_counts[view_index]
                    if issubclass(trainer.method_class, ViewAwareMethod)
                    else 1,
                )
                self._fitted_seconds[view_index] = footage_seconds
        if cache:
            self._save_views(cache, cached_view_indexes)
        self._models: dict[int, Model | InputError] = {}
        self._replay_sources: dict[int, Mapping[Source, Source]] = {}  # by view, then by file
        self._unscanned_file_counts = self._remaining_file_counts.copy()

    def get_view_info(self, recording: JoinedStream) -> tuple[str, int | None, int]:
        """Return `recording`'s model name, 1-based view number, and the view's file count."""
        view_index = self._view_indexes_by_source[recording.segments[0].source]
        model_name, file_count = self._model_entries[view_index]
        return model_name, view_index + 1, file_count

    def acquire_model(self, batch: FileBatch) -> FittedView:
        """Return the model and the replay sources of `batch`'s view, fitted on first use.

        Call it once for every file. The model is released with the last file of its view.

        Raises:
            InputError: The view's model cannot be fitted.
            RegionError: There is only one view, and the regions are invalid for its frames.
        """
        view_index = self._view_indexes_by_source[batch.segments[0].source]
        if view_index not in self._models:
            try:
                self._models[view_index] = self._trainer.apply_threshold(
                    self._load_or_fit_model(view_index)
                )
            except InputError as error:
                self._models[view_index] = error
            except RegionError as error:
                if len(self._recordings_by_view) == 1:
                    raise
                # The region may be valid for other views, so fail only this one.
                self._models[view_index] = InputError(batch.source.name, str(error))
        self._remaining_file_counts[view_index] -= len(batch.segments)
        model = (
            self._models[view_index]
            if self._remaining_file_counts[view_index]
            else self._models.pop(view_index)
        )
        if isinstance(model, InputError):
            raise model
        return FittedView(model, self._replay_sources.get(view_index, {}))

    def release_file(self, recording: JoinedStream) -> None:
        """Note that a file of `recording` has been scanned. The last one frees its view's spool."""
        view_index = self._view_indexes_by_source[recording.segments[0].source]
        self._unscanned_file_counts[view_index] -= 1
        if not self._unscanned_file_counts[view_index]:
            self._replay_sources.pop(view_index, None)

    def _assign_views(
        self, recordings: list[JoinedStream], cached_view_indexes: dict[str, int]
    ) -> None:
        originals = [recording for recording in recordings if recording.original is None]
        if cache := self._cache:
            for recording in originals:
                keys = (
                    get_key(segment.source)
                    for segment in recording.segments
                    for get_key in (cache.get_content_id, compute_legacy_key)
                )
                if key := next((key for key in keys if key in cached_view_indexes), None):
                    self._view_indexes[recording] = cached_view_indexes[key]
        unassigned = [recording for recording in originals if recording not in self._view_indexes]
        if (len(originals) > 1 or cache) and issubclass(
            self._trainer.method_class, ViewAwareMethod
        ):
            sources = [recording.source for recording in unassigned]
            packet_indexes = self._catalog.packet_indexes
            view_indexes, new_packet_indexes = assign_views(
                sources,
                self._views,
                self._catalog.frame_rate,
                self._catalog.context,
                packet_indexes,
                ProbeCache(cache) if cache else None,
            )
            packet_indexes |= new_packet_indexes
        else:
            view_indexes = [len(self._views) + i for i in range(len(unassigned))]
            self._views += [ViewCluster() for _ in unassigned]
        self._view_indexes.update(zip(unassigned, view_indexes, strict=True))
        self._view_indexes |= {
            recording: self._view_indexes[recording.original]
            for recording in recordings
            if recording.original
        }

    def _needs_refit(self, view_index: int, footage_seconds: float) -> bool:
        """Return whether the view's cached model was fitted on much less than `footage_seconds`."""
        assert self._cache
        if view_index not in self._fitted_seconds:  # release 0.2.0 did not store it
            model_name, file_count = self._model_entries[view_index]
            model = load(self._cache.directory / model_name)
            is_sampled = (
                model.training_frame_count > self._trainer.get_frame_budget(is_all_normal=False) / 2
            )
            estimated_seconds = (
                footage_seconds * file_count / self._remaining_file_counts[view_index]
                if is_sampled
                else 0.0
            )
            self._fitted_seconds[view_index] = max(
                model.training_frame_count * model.interval, estimated_seconds
            )
            # Models of 0.2.0 treat repeated activity as normal, and a refit on as much footage
            # loses nothing.
            if (
                issubclass(self._trainer.method_class, ViewAwareMethod)
                and get_occupancy(model.method) is None
            ):
                return footage_seconds >= _MIN_REFIT_FRACTION * self._fitted_seconds[view_index]
        fitted_seconds = self._fitted_seconds[view_index]
        return (
            fitted_seconds < _MAX_REFIT_SECONDS and footage_seconds > _REFIT_FACTOR * fitted_seconds
        )

    def _load_or_fit_model(self, view_index: int) -> Model:
        model_path = self._cache and self._cache.directory / self._model_entries[view_index][0]
        if model_path and model_path.exists():
            return load(model_path)
        if self._spool_file and not self._replay_sources:
            self._spool_file.clear()
        model, replay_sources = fit_view(
            _select_training_recordings(self._recordings_by_view[view_index]),
            self._catalog,
            self._trainer,
            self._spool_file,
            self._exit_stack,
        )
        if replay_sources:
            self._replay_sources[view_index] = replay_sources
        if model_path:
            model.save(model_path)
        return model

    def _load_views(self, cache: CacheStore) -> dict[str, int]:
        """Restore the views in `cache`, and return the view index for each source key."""
        metadata, edge_descriptors = read_entry_file(
            cache.directory / _VIEWS_FILE_NAME, ViewsSchema
        )
        for view_index, view in enumerate(metadata.views if metadata else ()):
            self._views.append(ViewCluster(view.frame_size, edge_descriptors.get(str(view_index))))
            if view.model_name and (cache.directory / view.model_name).exists():
                self._model_entries[view_index] = view.model_name, view.file_count
                if view.fitted_seconds is not None:
                    self._fitted_seconds[view_index] = view.fitted_seconds
        return metadata.view_indexes if metadata else {}

    def _save_views(self, cache: CacheStore, cached_view_indexes: dict[str, int]) -> None:
        view_indexes = {
            key: view_index
            for source, view_index in self._view_indexes_by_source.items()
            if (key := cache.get_content_id(source))
        }
        views = []
        for view_index, view in enumerate(self._views):
            model_name, file_count = self._model_entries.get(view_index, (None, 0))
            views.append(
                ViewSchema(
                    frame_size=view.frame_size,
                    model_name=model_name,
                    file_count=file_count,
                    fitted_seconds=self._fitted_seconds.get(view_index),
                )
            )
        edge_descriptors = {
            str(i): view.edge_descriptors
            for i, view in enumerate(self._views)
            if view.edge_descriptors is not None
        }
        metadata = ViewsSchema(views=views, view_indexes=cached_view_indexes | view_indexes)
        header = {"facts": json.dumps(encode_json(metadata))}
        cache.directory.mkdir(exist_ok=True)
        with atomic_write(cache.directory / _VIEWS_FILE_NAME, allow_protected=True) as file:
            file.write(safetensors.numpy.save(edge_descriptors, header))


def _select_training_recordings(recordings: list[JoinedStream]) -> list[JoinedStream]:
    """Exclude duplicates, which would count twice, and clips, whose events would seem normal."""
    originals = [recording for recording in recordings if recording.original is None]
    return [recording for recording in originals if not recording.is_clip] or originals
