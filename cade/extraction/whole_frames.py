"""Extraction of the features of whole frames."""

import os
from collections.abc import Callable, Generator, Iterator, Sequence
from functools import partial
from itertools import tee
from typing import override

from cade.backbones.config import BackboneConfig
from cade.data.feature_metadata import FeatureMetadata
from cade.extraction.extractor import ExtractionTask, Extractor
from fastad import InputError
from fastad.extension.frames import FrameStream, Source
from fastad.extension.utils import ExecutionContext, WorkerPool, atomic_write


class WholeFrameExtractor(Extractor):
    """Runs the backbone `config` on snippets, with the workers of `jobs` and `scheduler`."""

    def __init__(self, config: BackboneConfig, jobs: int | None, scheduler: str | None) -> None:
        self._config, self._jobs, self._scheduler = config, jobs, scheduler
        self.signature = config.signature

    @override
    def extract_videos(
        self,
        tasks: Sequence[ExtractionTask],
        context: ExecutionContext,
        report_progress: Callable[[float], None],
    ) -> Generator[FeatureMetadata | InputError]:
        config = self._config
        if self._scheduler:
            pool = WorkerPool(self._jobs, self._scheduler)
        else:
            pool = config.load().create_decoder_pool(self._jobs)
        with context.start_workers(pool):
            if pool.is_local:
                yield from _extract_videos(config, tasks, pool, report_progress)
            else:
                task_fn = partial(_extract_video_on_cluster, config)
                yield from pool.map(task_fn, tasks, get_name=lambda task: task.source.name)


def _extract_video_on_cluster(
    config: BackboneConfig, task: ExtractionTask
) -> FeatureMetadata | InputError:
    return next(_extract_videos(config, [task], WorkerPool(1), thread_count=1))


def _extract_videos(
    config: BackboneConfig,
    tasks: Sequence[ExtractionTask],
    pool: WorkerPool,
    report_progress: Callable[[float], None] = lambda bytes_read: None,
    thread_count: int | None = None,
) -> Iterator[FeatureMetadata | InputError]:
    """Write the features of each task, and yield its metadata or error."""
    from cade.extraction.snippets import FeatureExtractor

    def create_stream(source: Source) -> FrameStream:
        return FrameStream(
            source,
            thread_count=thread_count,
            on_progress=lambda fraction_read: report_progress(fraction_read * source.size_bytes),
        )

    extractor = FeatureExtractor(config.load(), pool)
    streams, input_streams = tee(create_stream(task.source) for task in tasks)
    blocks = extractor.extract(input_streams)
    for (source, _, path), frames in zip(tasks, streams, strict=True):
        try:
            with atomic_write(path) as file:
                extractor.write_features(frames, blocks, file)
                if frames.is_interrupted:  # discard the partial file, since a retry may succeed
                    raise InputError(source.name, str(frames.error))
        except InputError as error:
            yield error
            continue
        metadata = FeatureMetadata(
            backbone=config.signature,
            video_path=os.path.abspath(source.name),
            frame_count=frames.frame_count,
            duration_seconds=float(frames.timestamps[-1]),
            error=frames.error,
        )
        metadata.write(path)
        yield metadata
