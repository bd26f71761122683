"""Distribution of recordings over workers, and collection of their outputs in order."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import accumulate, chain, islice, pairwise, tee

from fastad.batch.chunks import (
    Chunk,
    ChunkScan,
    WorkerLostError,
    merge_chunk_scans,
    scan_chunk,
    scan_chunks,
)
from fastad.core.context import ExecutionContext
from fastad.errors import InputError
from fastad.sources.base import Source
from fastad.utils.worker_pool import WorkerPool, count_usable_cores, join_task_names, try_task
from fastad.video.packet_index import STREAM_START, SeekPoint

# Seconds of work per chunk. Merging a boundary takes about 0.05 s in the main process, so the
# maximum grows with the worker count.
_MIN_CHUNK_SECONDS, _MAX_CHUNK_SECONDS, _MAX_CHUNK_SECONDS_PER_WORKER = 0.12, 5.0, 0.5
_MAX_CHUNKS_PER_WORKER = 16  # per file, since opening a long file can be slow
_PIECES_PER_CHUNK, _MAX_TAPERED_ROUNDS = 4, 4
_MIN_TAIL_SECONDS = 0.4  # a smaller last chunk saves less than its boundary costs
_MAX_UNSPLIT_BYTES = 2**28  # a larger file is split even if other files can occupy the workers
_MAX_TASK_BYTES = 2**21
_MAX_TASK_FILES = 16

# Chunks for the workers, one chunk for this process, or an error.
_ChunkPlan = list[Chunk] | Chunk | InputError


def process_sources[Output](
    sources: list[Source],
    create_chunk: Callable[[Source], Chunk[Output]],
    context: ExecutionContext,
    stage: str,
) -> Iterator[Output | InputError]:
    """Yield the output or the error of each of `sources`, in order.

    Args:
        sources: The recordings.
        create_chunk: Called once per source, in order. Returns a chunk that covers all of it or of
            a substitute, or raises `InputError`.
        context: Workers and callbacks.
        stage: The name under which progress is reported.
    """
    pool = context.pool
    total_bytes, scanned_bytes = sum(source.size_bytes for source in sources), 0

    def generate_plans(remaining_bytes: int) -> Iterator[_ChunkPlan]:
        for source in sources:
            try:
                yield _plan_chunks(
                    create_chunk(source), remaining_bytes, pool, is_only_source=len(sources) == 1
                )
            except InputError as error:
                yield error
            remaining_bytes -= source.size_bytes

    def report_progress(source: Source, fraction: float) -> None:
        context.progress(
            stage,
            (scanned_bytes + fraction * source.size_bytes) / total_bytes
            if total_bytes
            else fraction,
        )

    def receive_chunk_scans(chunks: list[Chunk]) -> Iterator[ChunkScan | InputError]:
        for received_count, chunk_scan in enumerate(islice(chunk_scans, len(chunks)), 1):
            report_progress(chunks[0].source, received_count / len(chunks))
            yield chunk_scan

    def retry_separately(chunks: list[Chunk], error: InputError) -> list[ChunkScan | InputError]:
        """Retry a task that crashed its worker chunk by chunk, so that only the cause fails."""
        if len(chunks) == 1:
            return [WorkerLostError(error.name, error.cause)]
        return list(scan_in_workers([chunk] for chunk in chunks))

    def scan_in_workers(task_batches: Iterable[list[Chunk]]) -> Iterator[ChunkScan | InputError]:
        results = pool.map(
            scan_chunks,
            task_batches,
            get_name=lambda chunks: join_task_names(chunk.source.name for chunk in chunks),
            on_worker_lost=retry_separately,
        )
        return chain.from_iterable(results)

    plans, pool_plans = (
        (generate_plans(total_bytes), iter(()))
        if pool.is_serial
        else tee(generate_plans(total_bytes))
    )
    task_batches = _batch_chunks(pool_plans, total_bytes, pool.worker_count)
    chunk_scans = scan_in_workers(task_batches)
    for source, plan in zip(sources, plans, strict=True):
        if isinstance(plan, InputError):
            yield plan
        elif isinstance(plan, Chunk):
            scan_fn = partial(scan_chunk, report_fraction=partial(report_progress, source))
            yield _merge_and_drain([plan], iter([try_task(scan_fn, plan)]))
        else:
            yield _merge_and_drain(plan, receive_chunk_scans(plan))
        scanned_bytes += source.size_bytes


def _merge_and_drain[Output](
    chunks: list[Chunk[Output]], chunk_scans: Iterator[ChunkScan[Output] | InputError]
) -> Output | InputError:
    """Merge `chunk_scans` and always exhaust it, so the next source starts at its own scans."""
    try:
        return merge_chunk_scans(chunks, chunk_scans)
    except InputError as error:
        return error
    finally:
        deque(chunk_scans, maxlen=0)


def _plan_chunks(
    unsplit_chunk: Chunk, remaining_bytes: int, pool: WorkerPool, is_only_source: bool
) -> _ChunkPlan:
    """Choose how to split one source. `remaining_bytes` includes it and all later sources."""
    source, worker_count = unsplit_chunk.source, pool.worker_count
    if not source.size_bytes:
        # A pipe cannot be read again, so its thread count must not depend on the job count.
        return unsplit_chunk.with_thread_count(count_usable_cores())
    if pool.is_serial:
        return unsplit_chunk
    # Workers are allotted in proportion to the remaining bytes.
    proportional_worker_count = (
        worker_count * source.size_bytes / max(remaining_bytes, source.size_bytes)
    )
    if proportional_worker_count <= 1 and source.size_bytes < _MAX_UNSPLIT_BYTES:
        return [unsplit_chunk]

    assigned_worker_count = max(1, round(proportional_worker_count))
    boundaries = [
        (0.0, STREAM_START),
        *_find_boundaries(unsplit_chunk, assigned_worker_count, worker_count),
        (math.inf, STREAM_START),
    ]
    if len(boundaries) == 2 and is_only_source and pool.is_local:
        return unsplit_chunk.with_thread_count(pool.local_core_count)
    return [
        unsplit_chunk._replace(seek_point=seek_point, stop_time=stop_time)
        for (_, seek_point), (stop_time, _) in pairwise(boundaries)
    ]


def _find_boundaries(
    chunk: Chunk, assigned_worker_count: int, worker_count: int
) -> list[tuple[float, SeekPoint]]:
    """Return the boundaries that split `chunk` among `assigned_worker_count` of the workers.

    If each gets only a few chunks, the last ones are small, so that the workers finish together.
    """
    piece_counts = [1]  # of each chunk

    def get_piece_count(work_seconds: float) -> int:
        max_seconds = max(_MAX_CHUNK_SECONDS, _MAX_CHUNK_SECONDS_PER_WORKER * worker_count)
        round_count = math.ceil(work_seconds / assigned_worker_count / max_seconds)
        chunk_count = assigned_worker_count * min(round_count, _MAX_CHUNKS_PER_WORKER)
        max_piece_count = int(work_seconds / _MIN_CHUNK_SECONDS)
        tapered_counts = [_PIECES_PER_CHUNK] * chunk_count + [1] * assigned_worker_count
        is_tapered = (
            assigned_worker_count == worker_count
            and round_count <= _MAX_TAPERED_ROUNDS
            and work_seconds / sum(tapered_counts) >= _MIN_TAIL_SECONDS
        )
        equal_counts = [1] * max(1, min(chunk_count, max_piece_count))
        piece_counts[:] = tapered_counts if is_tapered else equal_counts
        return sum(piece_counts)

    boundaries = chunk.source.find_chunk_boundaries(chunk.read_options.frame_rate, get_piece_count)
    # There are fewer boundaries than requested if keyframes are far apart.
    scale = (len(boundaries) + 1) / sum(piece_counts)
    numbers = {round(scale * count) for count in accumulate(piece_counts)}
    return [boundary for number, boundary in enumerate(boundaries, 1) if number in numbers]


def _batch_chunks(
    plans: Iterable[_ChunkPlan], remaining_bytes: int, worker_count: int
) -> Iterator[list[Chunk]]:
    """Yield the workers' tasks, each with the chunks of several small files or one large chunk."""
    task_batch, size_bytes = list[Chunk](), 0
    for chunks in (plan for plan in plans if isinstance(plan, list)):
        for chunk in chunks:
            task_batch.append(chunk)
            size_bytes += chunk.source.size_bytes // len(chunks)
            is_full = (
                size_bytes > min(_MAX_TASK_BYTES, remaining_bytes / (4 * worker_count))
                or len(task_batch) == _MAX_TASK_FILES
            )
            if is_full or len(chunks) > 1:
                yield task_batch
                task_batch, size_bytes, remaining_bytes = [], 0, remaining_bytes - size_bytes
    if task_batch:
        yield task_batch
