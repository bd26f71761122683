"""The `detect` and `detect_all` entry points, which scan whole recordings."""

import os
from collections.abc import Generator, Iterable, Sequence
from contextlib import ExitStack, suppress
from copy import copy
from datetime import datetime, tzinfo
from itertools import chain
from typing import TYPE_CHECKING

from fastad.batch.index_update import IndexUpdate
from fastad.batch.model_providers import FixedModelProvider, ModelProvider
from fastad.batch.quick.samplers import attach_idle_samplers
from fastad.batch.recognition_setup import prepare_recognition
from fastad.batch.result_queue import ResultQueue
from fastad.batch.scan_cache import ScanCache
from fastad.batch.scan_index import open_scan_index
from fastad.batch.scan_queue import ScanQueue
from fastad.batch.top_events import select_top_events
from fastad.catalog.input_filter import find_input_sources
from fastad.catalog.probe_cache import ProbeCache
from fastad.catalog.recordings import Catalog
from fastad.core.config import NO_RECOGNITION, FitConfig, RecognitionConfig, RegionLike, ScanConfig
from fastad.core.context import ExecutionContext
from fastad.core.result import Result, merge_streams
from fastad.errors import InputError
from fastad.model import Model, apply_fit_config
from fastad.sources.base import Source
from fastad.sources.discovery import SourceLike, create_worker_pool
from fastad.utils.files import StrPath
from fastad.utils.progress import ProgressCallback, ignore_progress
from fastad.utils.redaction import redact_message
from fastad.utils.timecodes import FULL_RANGE
from fastad.video.frames import FrameRate

if TYPE_CHECKING:
    from fastad.recognition.models import RecognitionModels


def detect(
    input: SourceLike,
    model: Model | None = None,
    *,
    top: int | None = None,
    start: float | str | None = None,
    end: float | str | None = None,
    recorded_at: datetime | str | None = None,
    time_zone: tzinfo | str | None = None,
    fps: float | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    resume: StrPath | None = None,
    quick: bool = False,
    alert_on: str | Sequence[str] = (),
    ranker: StrPath | None = None,
    appearance: bool = False,
    encoder: StrPath | None = None,
    device: str = "auto",
    progress: ProgressCallback = ignore_progress,
    method: str | None = None,
    grid: int | None = None,
    false_alarms: float | None = None,
    watch: Sequence[RegionLike] = (),
    ignore: Sequence[RegionLike] = (),
    exact: bool | None = None,
    bound: float | None = None,
    size: int | None = None,
) -> Result:
    """Detect the events in one recording.

    Args:
        input: A path, or a uint8 array of shape (frames, height, width).
        model: The fitted model. If None, a model is first fitted on the recording itself.
        top: If set, the result's events are its `top` highest-scoring intervals, whatever the
            threshold.
        start: Start of the part of the input to scan, as seconds or a timecode. The scores equal
            those of a full scan, except for objects that arrived over 10 s earlier.
        end: End of that part.
        recorded_at: Wall-clock time of the first frame, a pattern that reads it from each path, or
            "container". By default, it is found in the container or the path.
        time_zone: The recorder's time zone, such as "Europe/Berlin" or "+01:00". By default, that
            of this machine.
        fps: Frame rate of inputs that have no timestamps.
        jobs: Number of worker processes, or None to choose it automatically.
        scheduler: Address of a Dask scheduler, whose workers then run the scans.
        resume: Directory that caches models and scans, so that a later call processes only new or
            modified files.
        quick: Decode the frames between two keyframes only if those differ. This can miss what is
            in view for less than the keyframe interval; see `Result.quick`.
        alert_on: One or more descriptions. Each object that fits one is also an event. This and the
            next two need the `cade` extra.
        ranker: A run directory of `teach`. The incidents that it was taught are also events.
        appearance: Also report objects that look unlike those that the camera has seen.
        encoder: Hugging Face ID or directory of the model that recognizes objects.
        device: Where that model runs: "auto", "cpu", "cuda" or "cuda:N".
        progress: Called with the name of the current stage and its completed fraction.
        method: As for `fit`. With `model`, it must be the model's method.
        grid: As for `fit`, and only without `model`.
        false_alarms: As for `fit`, or with `model` as for `Model.adjusted`.
        watch: As for `fit`, or with `model` as for `Model.adjusted`.
        ignore: As for `fit`, or with `model` as for `Model.adjusted`.
        exact: As for `fit`, and only without `model`.
        bound: As for `fit`, and only without `model`.
        size: As for `fit`, and only without `model`.

    Returns:
        The result, which is not `complete` if the input could be read only in part.

    Raises:
        InputError: The input is unusable, or does not contain exactly one recording.
        ValueError: An option has an invalid value.
    """
    fit_config = FitConfig(
        method=method,
        grid=grid,
        false_alarms=false_alarms,
        watch=watch,
        ignore=ignore,
        exact=exact,
        bound=bound,
        size=size,
    )
    scan_config = ScanConfig(
        start=start,
        end=end,
        fps=fps,
        jobs=jobs,
        scheduler=scheduler,
        top=top,
        recorded_at=recorded_at,
        time_zone=time_zone,
        resume=resume,
        quick=quick,
    )
    recognition_config = RecognitionConfig(
        alert_on=alert_on, ranker=ranker, appearance=appearance, encoder=encoder, device=device
    )
    sources = find_input_sources(input)
    if len(sources) != 1:
        raise InputError(
            redact_message(str(input)),
            f"expected 1 recording, found {len(sources)}; use detect_all",
        )
    results = scan_recordings(
        sources, model, fit_config, scan_config, ExecutionContext(progress), recognition_config
    )
    (result,) = select_top_events(results, top)
    if result.error and not result.frame_count:
        raise InputError(result.path, result.error)
    return result


def detect_all(
    inputs: SourceLike | Iterable[SourceLike],
    model: Model | None = None,
    *,
    top: int | None = None,
    start: float | str | None = None,
    end: float | str | None = None,
    recorded_at: datetime | str | None = None,
    time_zone: tzinfo | str | None = None,
    fps: float | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    resume: StrPath | None = None,
    quick: bool = False,
    alert_on: str | Sequence[str] = (),
    ranker: StrPath | None = None,
    appearance: bool = False,
    encoder: StrPath | None = None,
    device: str = "auto",
    progress: ProgressCallback = ignore_progress,
    method: str | None = None,
    grid: int | None = None,
    false_alarms: float | None = None,
    watch: Sequence[RegionLike] = (),
    ignore: Sequence[RegionLike] = (),
    exact: bool | None = None,
    bound: float | None = None,
    size: int | None = None,
) -> Generator[Result]:
    """Detect the events in several recordings.

    Consecutive files are scanned as one recording, and an event belongs to the file in which it
    starts.

    Args:
        inputs: One or more paths, glob patterns or uint8 arrays of shape (frames, height, width).
        model: The fitted model. If None, a model is fitted for each camera view, on all of its
            files.
        top: If set, the events are the `top` highest-scoring intervals of each camera, whatever the
            threshold. A camera's results are then yielded once its last file has been scanned.
        start: Start of the part of each input to scan, as seconds or a timecode. The scores equal
            those of a full scan, except for objects that arrived over 10 s earlier.
        end: End of that part.
        recorded_at: Wall-clock time of the first frame, a pattern that reads it from each path, or
            "container". By default, it is found in the container or the path.
        time_zone: The recorder's time zone, such as "Europe/Berlin" or "+01:00". By default, that
            of this machine.
        fps: Frame rate of inputs that have no timestamps.
        jobs: Number of worker processes, or None to choose it automatically.
        scheduler: Address of a Dask scheduler, whose workers then run the scans.
        resume: Directory that caches models and scans, so that a later call processes only new or
            modified files.
        quick: Decode the frames between two keyframes only if those differ. This can miss what is
            in view for less than the keyframe interval; see `Result.quick`.
        alert_on: One or more descriptions. Each object that fits one is also an event. This and the
            next two need the `cade` extra.
        ranker: A run directory of `teach`. The incidents that it was taught are also events.
        appearance: Also report objects that look unlike those that the camera has seen.
        encoder: Hugging Face ID or directory of the model that recognizes objects.
        device: Where that model runs: "auto", "cpu", "cuda" or "cuda:N".
        progress: Called with the name of the current stage and its completed fraction.
        method: As for `fit`. With `model`, it must be the model's method.
        grid: As for `fit`, and only without `model`.
        false_alarms: As for `fit`, or with `model` as for `Model.adjusted`.
        watch: As for `fit`, or with `model` as for `Model.adjusted`.
        ignore: As for `fit`, or with `model` as for `Model.adjusted`.
        exact: As for `fit`, and only without `model`.
        bound: As for `fit`, and only without `model`.
        size: As for `fit`, and only without `model`.

    Returns:
        A generator of one result per input, in input order. An unusable input gives a result with
        no frames, whose `error` is the cause.

    Raises:
        ValueError: An option has an invalid value.
    """
    fit_config = FitConfig(
        method=method,
        grid=grid,
        false_alarms=false_alarms,
        watch=watch,
        ignore=ignore,
        exact=exact,
        bound=bound,
        size=size,
    )
    scan_config = ScanConfig(
        start=start,
        end=end,
        fps=fps,
        jobs=jobs,
        scheduler=scheduler,
        top=top,
        recorded_at=recorded_at,
        time_zone=time_zone,
        resume=resume,
        quick=quick,
    )
    recognition_config = RecognitionConfig(
        alert_on=alert_on, ranker=ranker, appearance=appearance, encoder=encoder, device=device
    )
    sources = find_input_sources(inputs)
    results = scan_recordings(
        sources, model, fit_config, scan_config, ExecutionContext(progress), recognition_config
    )
    return select_top_events(results, top)


def scan_recordings(
    sources: list[Source],
    model: Model | None,
    fit_config: FitConfig,
    scan_config: ScanConfig,
    context: ExecutionContext,
    recognition_config: RecognitionConfig = NO_RECOGNITION,
    *,
    is_incremental: bool = False,
    loaded_models: RecognitionModels | None = None,
) -> Generator[Result]:
    """Return a generator of the results of `sources`. This implements `detect_all`.

    No footage is read before the first result is requested. `scan_config.top` only adds near
    misses, for `select_top_events` to choose from.

    With `is_incremental`, the index's earlier files count as inputs, though they yield no result,
    and a file that needs no update gives the result of `IndexUpdate.describe_unchanged`.
    `loaded_models` are those of `recognition_config`, if an earlier call has loaded their encoder.

    Raises:
        ValueError: `fit_config` does not suit `model`, or `scan_config` does not suit `sources`.
    """
    # Each input needs its own identity, also if one Source is given twice.
    sources = [copy(source) for source in sources]
    time_range = scan_config.time_range
    scan_config.time_options.read_explicit_times([source.name for source in sources])  # validates
    pool = create_worker_pool(sources, scan_config.jobs, scan_config.scheduler)
    if model is None:
        from fastad.batch.view_models import ViewModelProvider
        from fastad.sources.frame_spool import open_spool_file
        from fastad.training.trainer import Trainer

        trainer = Trainer(fit_config, scan_config.fps)
        frame_rate, known_diagnostics = trainer.frame_rate, []
    else:
        fixed_model, known_diagnostics = apply_fit_config(model, fit_config), model.diagnostics
        frame_rate = FrameRate.from_fps(scan_config.fps, 1 / model.interval)

    start_recognition = prepare_recognition(
        recognition_config, sources, model, fit_config.method, loaded_models
    )

    def generate_results(scan_config: ScanConfig) -> Generator[Result]:
        with ExitStack() as exit_stack:
            spool_file = index = cache = update = None
            if scan_config.resume is not None:
                settings = fixed_model.compute_digest() if model else trainer.get_cache_key_fields()
                threshold_key = fixed_model.threshold if model else fit_config.false_alarms
                index = exit_stack.enter_context(
                    open_scan_index(sources, scan_config, settings, threshold_key, frame_rate, pool)
                )
                scan_config = index.scan_config
                if recognition_config.scores_tracks:
                    index = index._replace(recognition_key=f" {os.urandom(8).hex()}")
            # It must exist before the workers are forked. A cluster's workers cannot share it, and
            # a time range may need only a small part of the footage.
            if not model and pool.is_local and time_range == FULL_RANGE:
                with suppress(OSError):  # then the sampled frames are decoded twice
                    spool_file = exit_stack.enter_context(open_spool_file())
            pool_context = exit_stack.enter_context(context.start_workers(pool))
            store, all_sources = index.store if index else None, sources
            recognition = start_recognition(frame_rate, context.progress, store)
            if index and is_incremental:
                all_sources = sources + index.find_earlier_sources(sources, pool_context)
            catalog = Catalog(
                all_sources,
                frame_rate,
                pool_context,
                time_options=scan_config.time_options,
                cache=ProbeCache(store) if store else None,
                keep_packet_indexes=not model,
            )
            model_provider: ModelProvider = (
                FixedModelProvider(fixed_model)
                if model
                else ViewModelProvider(catalog, trainer, store, spool_file, exit_stack)
            )
            for recording in catalog.recordings if scan_config.quick else ():
                attach_idle_samplers(recording.segments)
            if index:
                index.thumbnail_maker.attach_hooks(chain.from_iterable(catalog.streams))
                cache = ScanCache(index.store, catalog, model_provider, scan_config)
                catalog.recordings = cache.recordings
                update = IndexUpdate(index, catalog, cache)
                if is_incremental:
                    catalog.recordings, catalog.aliases = update.select_stale_recordings(), {}
            scan_queue = ScanQueue(catalog, model_provider, cache, time_range)
            result_queue = ResultQueue(
                catalog,
                model_provider,
                scan_queue,
                scan_config,
                known_diagnostics,
                update,
                recognition,
            )
            for input_index, streams in enumerate(catalog.streams):
                result = merge_streams([result_queue.pop_result(stream) for stream in streams])
                if input_index < len(sources):
                    yield result

    return generate_results(scan_config)
