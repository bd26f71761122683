"""Fitting a view's model so that the scan that follows need not decode its footage again.

The footage is decoded into a spool, from which both the sample and the scan are read. Footage that
does not fit is sampled by seeking, which gives the same sample and costs little at that length.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import partial

from fastad.batch.chunks import Chunk
from fastad.batch.file_batches import FittedView
from fastad.batch.pipes import spool_pipe
from fastad.batch.quick.samplers import copy_without_samplers
from fastad.batch.scheduler import process_sources
from fastad.catalog.recordings import Catalog, JoinedStream
from fastad.core.context import ExecutionContext
from fastad.errors import InputError
from fastad.sources.base import ReadOptions, Source
from fastad.sources.frame_spool import SpooledSource, SpoolFile, SpoolWriter
from fastad.training.pipeline import fit_unsupervised
from fastad.training.read_intervals import choose_read_interval, compute_stride, plan_frame_interval
from fastad.training.sampler import index_sources
from fastad.training.trainer import Trainer
from fastad.video.packet_index import PacketIndex

# From this much footage on, a quick scan can afford to decode every frame of the training sample.
_MIN_FULL_SAMPLE_SECONDS = 7200


def fit_view(
    recordings: Sequence[JoinedStream],
    catalog: Catalog,
    trainer: Trainer,
    spool_file: SpoolFile | None,
    exit_stack: ExitStack,
) -> FittedView:
    """Fit a model on `recordings`, which may contain anomalies.

    Args:
        recordings: The distinct recordings of one view.
        catalog: Their catalog, whose packet indexes of `recordings` are removed.
        trainer: The training settings.
        spool_file: Receives the frames of files, if they fit. The workers must share it.
        exit_stack: Closes the spool of a pipe, after its scan.

    Raises:
        InputError: No recording is readable, or there are too few frames.
    """
    context, first_source = catalog.context, recordings[0].source
    if len(recordings) == 1 and not (first_source.size_bytes or first_source.is_in_memory):
        context.progress("decoding", 0.0)
        pipe = spool_pipe(first_source, trainer, spool_file, exit_stack)
        model = fit_unsupervised(
            {pipe.head: pipe.packet_index},
            pipe.trainer,
            context,
            start_times={pipe.head: catalog.get_start_datetime(first_source)},
            is_decoded=True,
        )
        return FittedView(model, {first_source: pipe.replay_source})
    packet_indexes = _index_recordings(recordings, catalog)
    min_interval = trainer.method_class.sampling_requirements.min_frame_interval
    read_options = trainer.create_read_options(
        [recording.source for recording in packet_indexes],
        plan_frame_interval(list(packet_indexes.values()), min_interval),
    )
    file_options, spooled = dict[Source, ReadOptions](), dict[Source, SpooledSource]()
    max_pyramid_count = sum(_count_max_pyramids(i, min_interval) for i in packet_indexes.values())
    footage_seconds = sum(i.frame_count * i.frame_duration for i in packet_indexes.values())
    unsampled = dict[Source, Source]()
    if footage_seconds > _MIN_FULL_SAMPLE_SECONDS:
        unsampled = copy_without_samplers(s.source for r in packet_indexes for s in r.segments)
    spool_bytes = max_pyramid_count * trainer.roi.pyramid_pixel_count
    if spool_file and spool_bytes < spool_file.free_bytes and not unsampled:
        file_options = dict(_list_file_options(packet_indexes, read_options, min_interval))
        spooled = _spool_files(file_options, spool_file, context)
    sources = {
        recording: recording.with_sources(unsampled or spooled).source
        for recording in packet_indexes
    }
    model = fit_unsupervised(
        {source: packet_indexes[recording] for recording, source in sources.items()},
        trainer,
        context,
        start_times={
            source: catalog.get_start_datetime(recording.segments[0].source)
            for recording, source in sources.items()
        },
        read_options=read_options,
        is_decoded=len(spooled) > len(file_options) / 2,
    )
    return FittedView(
        model,
        {
            source: spooled_source
            for source, spooled_source in spooled.items()
            if file_options[source].frame_interval == model.interval
            or not spooled_source.has_skipped_frames
        },
    )


def _index_recordings(
    recordings: Sequence[JoinedStream], catalog: Catalog
) -> dict[JoinedStream, PacketIndex]:
    """Return the packet index of each readable recording. The scan reports the others."""
    sources, failures = [recording.source for recording in recordings], list[InputError]()
    packet_indexes = index_sources(
        sources,
        catalog.packet_indexes,
        catalog.frame_rate,
        catalog.context.defer_failures(failures),
    )
    for source in sources:
        catalog.packet_indexes.pop(source, None)
    if not packet_indexes:
        raise failures[0]
    return {
        recording: packet_indexes[recording.source]
        for recording in recordings
        if recording.source in packet_indexes
    }


def _count_max_pyramids(packet_index: PacketIndex, min_frame_interval: float) -> float:
    """Return an upper bound: with irregular timestamps, each analyzed frame blends two."""
    return packet_index.frame_count * min(1, 2 / compute_stride(packet_index, min_frame_interval))


def _list_file_options(
    packet_indexes: Mapping[JoinedStream, PacketIndex],
    read_options: ReadOptions,
    min_frame_interval: float,
) -> Iterator[tuple[Source, ReadOptions]]:
    """Yield each file that is worth spooling, with the options that its recording is read with."""
    for recording, packet_index in packet_indexes.items():
        interval = choose_read_interval(
            packet_index, min_frame_interval, read_options.frame_interval
        )
        for source, offset, *_ in recording.segments:
            if source.size_bytes and not source.is_in_memory:
                yield source, read_options._replace(frame_interval=interval, time_offset=offset)


def _spool_files(
    file_options: Mapping[Source, ReadOptions], spool_file: SpoolFile, context: ExecutionContext
) -> dict[Source, SpooledSource]:
    """Decode the files in parallel, and return those that succeed.

    The scan decodes the others again, and reports their errors.
    """

    def create_chunk(source: Source) -> Chunk[SpooledSource]:
        pyramid_bytes = file_options[source].roi.pyramid_pixel_count
        return Chunk(source, file_options[source], partial(SpoolWriter, spool_file, pyramid_bytes))

    outputs = process_sources(list(file_options), create_chunk, context, "decoding")
    return {
        source: output
        for source, output in zip(file_options, outputs, strict=True)
        if isinstance(output, SpooledSource)
    }
