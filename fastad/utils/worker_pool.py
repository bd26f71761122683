"""Parallel execution of tasks on local threads or processes, or on a Dask cluster.

All backends return `concurrent.futures` futures, so callers have one code path. A task is a
module-level function and one argument, both picklable.
"""

import logging
import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, CancelledError, Executor, Future
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import batched, chain, islice
from typing import TYPE_CHECKING, Self

from fastad.errors import InputError, WorkerError
from fastad.utils.logs import log_message

if TYPE_CHECKING:
    from fastad.utils.process_pool import RestartingProcessPool

MAX_JOB_COUNT = 1024
_PENDING_TASKS_PER_WORKER = 4  # queue depth, so that one slow task does not idle other workers
_MAX_BATCH_SIZE = 16
_CONNECT_TIMEOUT_SECONDS, _WORKER_JOIN_TIMEOUT_SECONDS = 10, 60
_WORKER_LOST_MESSAGE = (
    "its worker process died on each attempt; if memory ran out, use fewer --jobs"
)


class _ThreadState(threading.local):
    shutdown_event: threading.Event | None = None  # in a worker: set when its pool shuts down


_thread_state = _ThreadState()


def count_usable_cores() -> int:
    """Return the number of CPU cores that this process may run on."""
    return os.process_cpu_count() or 1


def raise_if_cancelled() -> None:
    """Raise CancelledError if this worker's pool is shutting down.

    Long tasks call this periodically, so that the shutdown need not wait for them to finish.
    """
    if _thread_state.shutdown_event and _thread_state.shutdown_event.is_set():
        raise CancelledError


def try_task[Item, Result](task_fn: Callable[[Item], Result], item: Item) -> Result | InputError:
    """Return `task_fn(item)`, or the `InputError` that it raises."""
    try:
        return task_fn(item)
    except InputError as error:
        return error


def ungroup_outcomes[Result](
    groups: Iterable[Sequence[int]], outcomes: Iterable[Sequence[Result] | InputError]
) -> Iterator[Result | InputError]:
    """Yield the result of each item in order of index, as soon as the earlier ones are yielded.

    Args:
        groups: A partition of the items' indexes, which start at 0.
        outcomes: For each group, a result for each of its items, or the error of them all.
    """
    pending_results, next_index = dict[int, Result | InputError](), 0
    for group, outcome in zip(groups, outcomes, strict=True):
        for position, index in enumerate(group):
            pending_results[index] = (
                outcome if isinstance(outcome, InputError) else outcome[position]
            )
        while next_index in pending_results:
            yield pending_results.pop(next_index)
            next_index += 1


def join_task_names(names: Iterable[str]) -> str:
    """Return the name of one task that processes the items called `names`."""
    return ", ".join(dict.fromkeys(names))


def _get_default_name(item: object) -> str:
    return "a task"


class WorkerPool:
    """A context manager that maps functions over items in parallel.

    Local workers start on the first `map` with more than one item.

    Args:
        jobs: The number of concurrent tasks. Defaults to all usable cores, or to all of a cluster's
            threads.
        scheduler: The address of a Dask scheduler, or None to run locally.
        use_threads: Run local tasks on threads, so that nothing is pickled.

    Attributes:
        worker_count: The number of concurrent tasks.
        local_core_count: The number of cores for work that stays in this process.
        on_retry: Receives a task's name and a message when its worker was killed. By default,
            they are logged.

    Raises:
        ValueError: `jobs` is not an integer from 1 to `MAX_JOB_COUNT`.
        WorkerError: On entry, if Dask is missing, or the cluster is unreachable or has no workers.
    """

    def __init__(
        self, jobs: int | None = None, scheduler: str | None = None, use_threads: bool = False
    ) -> None:
        if jobs is not None and jobs not in range(1, MAX_JOB_COUNT + 1):
            raise ValueError(f"jobs must be from 1 to {MAX_JOB_COUNT}, got {jobs}")
        self._job_count, self._scheduler, self._use_threads = jobs, scheduler, use_threads
        self.worker_count = jobs or count_usable_cores()
        self.local_core_count = min(self.worker_count, count_usable_cores())
        self.on_retry: Callable[[str, str], None] = lambda name, message: log_message(
            logging.WARNING, f"{name}: {message}"
        )
        self._executor: Executor | RestartingProcessPool | None = None
        self._killed_worker_error: type[BaseException] = (
            BrokenExecutor  # a task failed all its retries
        )
        self._cluster_errors: tuple[type[BaseException], ...] = ()
        self._exit_stack = ExitStack()

    def __enter__(self) -> Self:
        if self._scheduler is not None:
            with ExitStack() as self._exit_stack:
                self._executor = self._connect_cluster(self._scheduler)
                self._exit_stack = self._exit_stack.pop_all()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._exit_stack.close()

    @property
    def is_local(self) -> bool:
        """Whether tasks run on this machine, rather than on a cluster."""
        return self._scheduler is None

    @property
    def is_serial(self) -> bool:
        """Whether all tasks run in the caller's thread."""
        return self.is_local and self.worker_count == 1

    def map[Item, Result](
        self,
        task_fn: Callable[[Item], Result],
        items: Iterable[Item],
        *,
        get_name: Callable[[Item], str] = _get_default_name,
        on_worker_lost: Callable[[Item, InputError], Result] | None = None,
        max_pending_count: int | None = None,
    ) -> Iterator[Result]:
        """Yield `task_fn(item)` for each of `items`, in order.

        Args:
            task_fn: A picklable function.
            items: Consumed lazily.
            get_name: Returns an item's name, for messages about its worker's death.
            on_worker_lost: Returns a substitute result, from the item and an error, for an item
                whose worker also died on the retry.
            max_pending_count: Maximum number of tasks that are submitted after the one whose
                result was last yielded. Defaults to `_PENDING_TASKS_PER_WORKER` per worker.

        Raises:
            WorkerError: The cluster failed, or a retry failed and `on_worker_lost` is None.
        """
        items = iter(items)
        first_items = list(islice(items, 0 if self.is_serial else 2))
        if self.is_local and len(first_items) < 2:
            yield from map(task_fn, chain(first_items, items))
            return
        pending = deque[tuple[Item, str, Future[Result]]]()
        max_pending_count = max_pending_count or _PENDING_TASKS_PER_WORKER * self.worker_count
        for item in chain(first_items, items):
            name = get_name(item)
            pending.append((item, name, self._submit(task_fn, item, name)))
            while pending and (pending[0][2].done() or len(pending) > max_pending_count):
                yield self._wait_for_result(*pending.popleft(), on_worker_lost)
        while pending:
            yield self._wait_for_result(*pending.popleft(), on_worker_lost)

    def map_batched[Item, Result](
        self,
        task_fn: Callable[[Item], Result],
        items: Sequence[Item],
        *,
        get_name: Callable[[Item], str] = _get_default_name,
    ) -> Iterator[Result]:
        """Like `map`, but in batches, to amortize the dispatch of very short tasks."""
        batch_size = min(
            _MAX_BATCH_SIZE, len(items) // (_PENDING_TASKS_PER_WORKER * self.worker_count) + 1
        )
        results = self.map(
            partial(_run_batch, task_fn),
            batched(items, batch_size, strict=False),
            get_name=lambda batch: join_task_names(map(get_name, batch)),
        )
        return chain.from_iterable(results)

    def try_map[Item, Result](
        self,
        task_fn: Callable[[Item], Result],
        items: Iterable[Item],
        *,
        get_name: Callable[[Item], str],
        isolate_crashes: bool = False,
    ) -> Iterator[Result | InputError]:
        """Like `map`, but yield a task's `InputError`, so that one bad input aborts no other.

        With `isolate_crashes`, so does a task whose worker dies on each attempt.
        """
        return self.map(
            partial(try_task, task_fn),
            items,
            get_name=get_name,
            on_worker_lost=(lambda item, error: error) if isolate_crashes else None,
        )

    def try_map_batched[Item, Result](
        self,
        task_fn: Callable[[Item], Result],
        items: Sequence[Item],
        *,
        get_name: Callable[[Item], str],
    ) -> Iterator[Result | InputError]:
        """Like `map_batched`, but yield a task's `InputError`."""
        return self.map_batched(partial(try_task, task_fn), items, get_name=get_name)

    def _submit[Item, Result](
        self, task_fn: Callable[[Item], Result], item: Item, name: str
    ) -> Future[Result]:
        executor = self._executor = self._executor or self._create_local_executor()
        if not isinstance(executor, Executor):
            return executor.submit(task_fn, item, name)
        with self._translate_cluster_errors():
            return executor.submit(task_fn, item)

    def _wait_for_result[Item, Result](
        self,
        item: Item,
        name: str,
        future: Future[Result],
        on_worker_lost: Callable[[Item, InputError], Result] | None,
    ) -> Result:
        with self._translate_cluster_errors():
            try:
                if self._executor is None or isinstance(self._executor, Executor):
                    return future.result()
                return self._executor.wait_for_result(future)
            except self._killed_worker_error as cause:
                error = InputError(name, _WORKER_LOST_MESSAGE)
                if on_worker_lost is None:
                    raise WorkerError(str(error)) from cause
                return on_worker_lost(item, error)

    @contextmanager
    def _translate_cluster_errors(self) -> Iterator[None]:
        try:
            yield
        except self._cluster_errors as error:
            cause = (
                str(error).partition("\n")[0]
                or "tasks were canceled, or the scheduler is unreachable"
            )
            raise WorkerError(f"the workers failed: {cause}") from error

    def _create_local_executor(self) -> Executor | RestartingProcessPool:
        """Return a process pool, which avoids the GIL, if forking is safe; else a thread pool.

        Spawning processes would take longer than a short scan, and would rerun the caller's script.
        """
        import multiprocessing
        from concurrent.futures import ThreadPoolExecutor

        can_fork = threading.active_count() == 1 and not multiprocessing.current_process().daemon
        if self._use_threads or not can_fork or sys.platform != "linux":
            shutdown_event = threading.Event()
            thread_pool = ThreadPoolExecutor(
                self.worker_count, "", set_shutdown_event, (shutdown_event,)
            )
            self._exit_stack.callback(thread_pool.shutdown, cancel_futures=True)
            self._exit_stack.callback(shutdown_event.set)
            return thread_pool
        # Imported here, because its base classes do not exist on Windows.
        from fastad.utils.process_pool import RestartingProcessPool

        process_pool = RestartingProcessPool(
            self.worker_count, set_shutdown_event, self._report_retry
        )
        self._exit_stack.callback(process_pool.shutdown)
        return process_pool

    def _report_retry(self, name: str) -> None:
        self.on_retry(name, "its worker process was killed; retrying")

    def _connect_cluster(self, address: str) -> Executor:
        try:
            import distributed

            from fastad.utils.io_loop import run_io_loop
        except ImportError as error:
            raise WorkerError("a cluster needs Dask: pip install 'fastad[cluster]'") from error
        io_loop = self._exit_stack.enter_context(run_io_loop())
        try:
            client = distributed.Client(
                address,
                loop=io_loop,
                timeout=_CONNECT_TIMEOUT_SECONDS,
                set_as_default=False,
            )
        except (OSError, ValueError) as error:
            raise WorkerError(f"{address}: cannot connect to a Dask scheduler") from error
        self._exit_stack.callback(client.close)
        try:
            client.wait_for_workers(1, _WORKER_JOIN_TIMEOUT_SECONDS)
        except TimeoutError as error:
            raise WorkerError(
                f"{address}: no worker joined in {_WORKER_JOIN_TIMEOUT_SECONDS} s"
            ) from error
        self.worker_count = self._job_count or sum(client.nthreads().values()) or 1
        self._killed_worker_error = distributed.KilledWorker
        self._cluster_errors = (CancelledError, OSError, ImportError)
        return client.get_executor(pure=False)


def _run_batch[Item, Result](
    task_fn: Callable[[Item], Result], items: Sequence[Item]
) -> list[Result]:
    return [task_fn(item) for item in items]


def set_shutdown_event(shutdown_event: threading.Event) -> None:
    """Make `raise_if_cancelled` raise in this thread once `shutdown_event` is set."""
    _thread_state.shutdown_event = shutdown_event
