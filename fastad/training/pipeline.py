"""Fitting a model on a set of inputs, for `fit`, scans and feedback."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime

from fastad.catalog.recordings import Catalog
from fastad.core.context import ExecutionContext
from fastad.core.diagnostics import Diagnostic, DiagnosticCode, Severity
from fastad.errors import InputError
from fastad.methods.view_aware import ViewAwareMethod
from fastad.model import Model
from fastad.sources.base import ReadOptions, Source
from fastad.sources.trimmed import trim_source
from fastad.training.multi_view import combine_models, describe_view_groups, group_sources_by_view
from fastad.training.trainer import Trainer
from fastad.utils.allocator import trim_heap
from fastad.utils.time_options import AUTOMATIC_TIMES, TimeOptions
from fastad.utils.timecodes import FULL_RANGE, TimeRange
from fastad.utils.worker_pool import WorkerPool
from fastad.video.frames import FrameRate
from fastad.video.packet_index import PacketIndex


def fit_views(
    sources: list[Source],
    time_range: TimeRange,
    trainer: Trainer,
    is_all_normal: bool,
    context: ExecutionContext,
    time_options: TimeOptions = AUTOMATIC_TIMES,
) -> Model:
    """Fit each camera view in `sources`, and return the combined model.

    Args:
        sources: The inputs.
        time_range: The part of each input to train on.
        trainer: The training settings.
        is_all_normal: Whether the inputs are known to contain no anomalies.
        context: Workers and callbacks. With `fail_fast`, a partly readable input is a warning of
            the model, and is not reported.
        time_options: How the inputs' start times are found.
    """
    read_errors, diagnostics = list[InputError](), list[Diagnostic]()
    read_context, frame_rate = context.defer_failures(read_errors), trainer.frame_rate
    start_times, packet_indexes = _list_training_sources(
        sources, time_range, frame_rate, read_context, time_options
    )
    training_sources = list(start_times)
    groups = group_sources_by_view(training_sources, packet_indexes, frame_rate, context)
    if len(groups) > 1:
        diagnostics.append(describe_view_groups(groups, trainer.method_class))
    models = list[Model]()
    for group in (
        groups if issubclass(trainer.method_class, ViewAwareMethod) else [training_sources]
    ):
        # The first view sets the frame interval. Slower video is upsampled to it, so its budget is
        # scaled down.
        frame_interval = models[0].interval if models else None
        budget_scale = (
            min(1, frame_interval / max(packet_indexes[source].frame_duration for source in group))
            if frame_interval
            else 1
        )
        sample = trainer.sample_frames(
            group, is_all_normal, read_context, packet_indexes, budget_scale, start_times
        )
        fatal_error = read_errors.pop() if read_errors and not sample.frame_count else None
        diagnostics += sample.diagnostics
        for error in read_errors:
            context.report_failure(error)
        for error in sample.partial_read_errors:
            diagnostic = Diagnostic.from_error(error, DiagnosticCode.PARTIAL_READ)
            if context.fail_fast:
                diagnostics.append(replace(diagnostic, severity=Severity.WARNING))
            else:
                context.report(diagnostic)
        read_errors.clear()
        if fatal_error:
            raise fatal_error
        input_name = _describe_sources(group if len(groups) > 1 else sources)
        models.append(trainer.fit(input_name, sample, is_all_normal, context, frame_interval))
        trainer = trainer.with_roi(models[0].roi)
    model = trainer.apply_threshold(combine_models(models))
    return replace(
        model, training_diagnostics=(*dict.fromkeys(diagnostics), *model.training_diagnostics)
    )


def fit_unsupervised(
    packet_indexes: Mapping[Source, PacketIndex],
    trainer: Trainer,
    context: ExecutionContext,
    *,
    start_times: Mapping[Source, datetime | None] = {},
    read_options: ReadOptions | None = None,
    is_decoded: bool = False,
) -> Model:
    """Fit a model on recordings that may contain anomalies, treating those as outliers.

    Args:
        packet_indexes: The recordings of one view, with their packet indexes.
        trainer: The training settings.
        context: Workers and callbacks.
        start_times: Wall-clock time of timestamp 0 of the sources that have one.
        read_options: As for `Trainer.sample_frames`.
        is_decoded: The frames are already decoded, so workers would only add a copy of them.

    Raises:
        InputError: No source is readable, or there are too few frames.
    """
    sources, read_errors = list(packet_indexes), list[InputError]()
    read_context = replace(context, pool=WorkerPool(1)) if is_decoded else context
    sample = trainer.sample_frames(
        sources,
        is_all_normal=False,
        context=read_context.defer_failures(read_errors),
        packet_indexes=packet_indexes,
        start_times=start_times,
        read_options=read_options,
    )
    if read_errors and not sample.frame_count:
        raise read_errors[0]
    model = trainer.fit(_describe_sources(sources), sample, is_all_normal=False, context=context)
    trim_heap()
    return model


def _describe_sources(sources: list[Source]) -> str:
    return sources[0].name if len(sources) == 1 else f"{len(sources)} inputs"


def _list_training_sources(
    sources: Sequence[Source],
    time_range: TimeRange,
    frame_rate: FrameRate,
    context: ExecutionContext,
    time_options: TimeOptions,
) -> tuple[dict[Source, datetime | None], dict[Source, PacketIndex]]:
    """Return the distinct recordings in `sources` with their start times, and packet indexes.

    Args:
        sources: The inputs, as `find_input_sources` lists them.
        time_range: The part of each input to train on. Files are joined only for `FULL_RANGE`.
        frame_rate: Frame rate of inputs that have no timestamps.
        context: Workers and callbacks.
        time_options: How the inputs' start times are found.
    """
    catalog = Catalog(
        sources,
        frame_rate,
        context,
        time_options=time_options,
        keep_packet_indexes=True,
        join_consecutive=time_range == FULL_RANGE,
    )
    for source, diagnostic in catalog.clock_diagnostics.items():
        context.report(replace(diagnostic, source=source.name))
    start_times = dict[Source, datetime | None]()
    for recording in catalog.recordings:
        if recording.original is None:
            try:
                source = trim_source(recording.source, time_range, frame_rate)
                start_times[source] = catalog.get_start_datetime(recording.segments[0].source)
            except InputError as error:
                context.report_failure(error)
    return start_times, catalog.packet_indexes
