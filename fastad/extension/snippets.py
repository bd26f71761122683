"""Reading videos as snippets of RGB frames, in parallel within a video and across videos."""

import math
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, cycle, islice, tee

import numpy as np

from fastad.errors import InputError
from fastad.extension._snippet_chunks import (
    DecodedChunk,
    SnippetChunk,
    SnippetFormat,
    create_shared_array,
    decode_chunk,
    plan_chunks,
)
from fastad.extension.frames import FrameStream
from fastad.utils.worker_pool import WorkerPool, raise_if_cancelled, try_task

__all__ = ["SnippetFormat", "SnippetReader"]

_SLOT_BYTES, _MIN_SLOT_SNIPPETS = 2**25, 32  # the capacity for one chunk
_CHUNKS_PER_WORKER = 2  # that are queued, running or waiting to be consumed

type _ChunkResults = Iterator[tuple[DecodedChunk | InputError | None, int]]  # with slot indexes


class SnippetReader:
    """Reads the snippets of videos. The pixels do not depend on the number of workers.

    Workers decode chunks that start at keyframes, and skip the frames that nothing depends on.
    Adjacent chunks must agree on the time and pixels of one frame. From the first chunk that does
    not, or that is damaged, the video is read sequentially, as pipes and time ranges are.

    Args:
        snippet_format: The frames to read.
        pool: A local pool whose workers have not started yet, since they must inherit the reader's
            shared memory. With one worker, all videos are read sequentially.
    """

    def __init__(self, snippet_format: SnippetFormat, pool: WorkerPool) -> None:
        self._format, self._pool = snippet_format, pool
        self._slot_capacity = max(
            _MIN_SLOT_SNIPPETS, _SLOT_BYTES // math.prod(snippet_format.shape)
        )
        self._max_pending_count = _CHUNKS_PER_WORKER * pool.local_core_count
        self._slots = create_shared_array(
            (self._max_pending_count + 1, self._slot_capacity, *snippet_format.shape)
        )

    def read(self, streams: Iterable[FrameStream]) -> Iterator[np.ndarray | InputError | None]:
        """Read each of `streams` to its end. The iterator must be exhausted before another call.

        Yields:
            For each stream, uint8 arrays of shape (snippets, *snippet_format.shape), each of which
            is valid until the next item. Then None, or the error if the stream is unreadable.
        """
        for stream, plan, results in self._start_reading(streams):
            try:
                with stream:
                    yield from self._read_stream(stream, plan, results)
            except InputError as error:
                yield error
            else:
                yield None

    def _start_reading(
        self, streams: Iterable[FrameStream]
    ) -> Iterator[tuple[FrameStream, list[SnippetChunk], _ChunkResults]]:
        """Yield each stream with its chunks and their results, while workers read ahead."""
        if self._pool.is_serial:
            yield from ((stream, [], iter(())) for stream in streams)
            return
        plans, task_plans = tee(self._plan_streams(iter(streams)))
        chunks = (chunk for _, plan in task_plans for chunk in plan)
        slot_indexes, task_slot_indexes = tee(cycle(range(len(self._slots))))
        decoded_chunks = self._pool.map(
            partial(try_task, partial(decode_chunk, self._format, id(self._slots))),
            zip(chunks, task_slot_indexes, strict=False),
            get_name=lambda task: task[0].source.name,
            max_pending_count=self._max_pending_count,
        )
        results = zip(decoded_chunks, slot_indexes, strict=False)
        for stream, plan in plans:
            yield stream, plan, islice(results, len(plan))

    def _plan_streams(
        self, streams: Iterator[FrameStream]
    ) -> Iterator[tuple[FrameStream, list[SnippetChunk]]]:
        """Yield each stream with its chunks, or with none if it must be read sequentially."""
        first_streams = list(islice(streams, self._max_pending_count))
        streams, task_streams = tee(chain(first_streams, streams))
        target_chunk_count = math.ceil(self._max_pending_count / max(1, len(first_streams)))
        plans = self._pool.try_map(
            partial(plan_chunks, self._format.length, self._slot_capacity, target_chunk_count),
            filter(None, (stream.seekable_video for stream in task_streams)),
            get_name=lambda video: video[0].name,
        )
        for stream in streams:
            plan = next(plans) if stream.seekable_video else []
            # For a single chunk, the decoder's threads are the only parallelism.
            if isinstance(plan, InputError) or len(plan) == len(first_streams) == 1:
                plan = []
            yield stream, plan

    def _read_stream(
        self,
        stream: FrameStream,
        plan: list[SnippetChunk],
        results: _ChunkResults,
    ) -> Iterator[np.ndarray]:
        snippet_count, expected_signature = 0, None
        for chunk, (result, slot_index) in zip(plan, results, strict=True):
            if not isinstance(result, DecodedChunk) or (
                chunk.start_frame and result.start_signature != expected_signature
            ):
                deque(results, maxlen=0)
                break
            stream.append_frames(result.start_times, result.frame_size, result.read_log)
            chunk_snippet_count = math.ceil(len(result.start_times) / self._format.length)
            yield self._slots[slot_index, :chunk_snippet_count]
            if chunk.is_last:
                return
            snippet_count += chunk_snippet_count
            expected_signature = result.stop_signature
        for snippet in islice(iter_snippets(stream, self._format), snippet_count, None):
            raise_if_cancelled()
            yield np.array(
                [[stream.convert_to_rgb(frame, self._format.frame_size) for frame in snippet]]
            )


def iter_snippets[Frame](
    frames: Iterable[Frame], snippet_format: SnippetFormat
) -> Iterator[Sequence[Frame]]:
    """Yield the frames that `snippet_format` samples from each snippet of `frames`."""
    window, frame_count = deque[Frame](maxlen=snippet_format.length), 0

    def sample_window() -> list[Frame]:
        return [window[index] for index in snippet_format.list_frame_indexes(len(window))]

    for frame_count, frame in enumerate(frames, 1):
        window.append(frame)
        if not frame_count % snippet_format.length:
            yield sample_window()
    if frame_count % snippet_format.length:
        yield sample_window()
