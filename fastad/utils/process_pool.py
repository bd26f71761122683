"""A pool of forked workers that restarts when one is killed, and retries the lost tasks."""

import gc
import itertools
import mmap
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor, wait
from dataclasses import dataclass, field
from multiprocessing import connection
from multiprocessing.context import ForkContext, ForkProcess
from typing import Any, cast, override

from fastad.utils.allocator import raise_mmap_threshold
from fastad.utils.files import exit_on_signal

_POLL_INTERVAL_SECONDS = 1
_TERMINATE_TIMEOUT_SECONDS = 1  # from SIGTERM to SIGKILL


class _WorkerProcess(ForkProcess):
    """A process that records its latest task, and whether the pool terminated it.

    Exit codes cannot tell a crash from a termination: any signal may come from outside, and the
    code is unknown for a moment when two threads wait for one process.
    """

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.task_id = memoryview(mmap.mmap(-1, 8)).cast("q")  # one shared integer; 0 for none
        self.is_terminated = False

    def wait_for_exit(self, timeout: float) -> bool:
        """Return whether the process has exited within `timeout` seconds."""
        return bool(connection.wait([self.sentinel], timeout))

    @override
    def terminate(self) -> None:
        """End the process unless it has exited. The executor calls this when a worker dies."""
        if not self.wait_for_exit(0):
            self.is_terminated = True
            super().terminate()  # SIGTERM lets it remove its temporary files
            if not self.wait_for_exit(_TERMINATE_TIMEOUT_SECONDS):
                self.kill()


class _WorkerContext(ForkContext):
    Process = _WorkerProcess


@dataclass(eq=False)
class _Task:
    function: Callable[[Any], Any]
    item: Any
    name: str
    id: int
    future: Future = field(default_factory=Future)  # of the latest attempt
    is_abandoned: bool = False  # it killed a worker while it ran alone


class RestartingProcessPool:
    """A process pool that survives the death of a worker.

    Use it from one thread, and get each future's result through `wait_for_result`.

    Args:
        worker_count: The number of processes.
        initializer: Runs in each worker, with an event that is set when the pool shuts down.
        on_retry: Receives the name of each task whose worker was killed.
    """

    def __init__(
        self,
        worker_count: int,
        initializer: Callable[[threading.Event], None],
        on_retry: Callable[[str], None],
    ) -> None:
        self._worker_count, self._initializer, self._on_retry = worker_count, initializer, on_retry
        self._task_ids = itertools.count(1)
        self._tasks: dict[Future, _Task] = {}  # by the future of their first attempt
        # A worker that garbage-collected an inherited decoder would deadlock joining its threads.
        gc.freeze()
        self._start_processes()

    def submit[Item, Result](
        self, function: Callable[[Item], Result], item: Item, name: str
    ) -> Future[Result]:
        """Schedule `function(item)` as the task `name`."""
        task = _Task(function, item, name, next(self._task_ids))
        self._start_attempt(task)
        self._tasks[task.future] = task
        return task.future

    def wait_for_result[Result](self, future: Future[Result]) -> Result:
        """Wait for the result of a `future` from `submit`, retrying its task if a worker dies.

        Raises:
            BrokenExecutor: The task's worker also died when the task was retried in isolation.
        """
        task = self._tasks[future]
        while not task.is_abandoned and self._is_lost(task):
            self._recover_lost_tasks()
        del self._tasks[future]
        return task.future.result()

    def shutdown(self) -> None:
        """Cancel the pending tasks, and wait for the workers to exit."""
        self._stop_processes()
        gc.unfreeze()

    def _start_processes(self) -> None:
        read_fd, write_fd = self._shutdown_pipe = list(os.pipe())
        arguments = read_fd, write_fd, self._initializer
        context = _WorkerContext()
        self._executor = ProcessPoolExecutor(self._worker_count, context, _init_worker, arguments)
        self._processes: dict[int, _WorkerProcess] = self._executor._processes  # type: ignore[assignment]

    def _stop_processes(self) -> None:
        while self._shutdown_pipe:
            os.close(self._shutdown_pipe.pop())
        # `shutdown` alone would hang if a worker died while it sent a result.
        for task in [task for task in self._tasks.values() if not task.future.cancel()]:
            self._is_lost(task)
        self._executor.shutdown(cancel_futures=True)

    def _start_attempt(self, task: _Task) -> None:
        try:
            task.future = self._executor.submit(_run_task, task.id, task.function, task.item)
        except BrokenExecutor as error:
            task.future = Future()
            task.future.set_exception(error)

    def _is_lost(self, task: _Task) -> bool:
        """Wait for the task's attempt, and return whether the pool broke before it finished."""
        while not wait([task.future], _POLL_INTERVAL_SECONDS).done:
            # The executor would wait forever for the rest of a result that a dead worker began.
            if any(process.wait_for_exit(0) for process in self._processes.values()):
                for process in self._processes.values():
                    process.terminate()
                self._executor._result_queue._writer.close()  # type: ignore[attr-defined]
        return isinstance(task.future.exception(), BrokenExecutor)

    def _recover_lost_tasks(self) -> None:
        """Retry the dead workers' tasks serially, in case memory ran out, then the others."""
        self._stop_processes()
        killed_ids = {
            process.task_id[0] for process in self._processes.values() if not process.is_terminated
        }
        lost_tasks = [
            task for task in self._tasks.values() if not (task.is_abandoned or _has_result(task))
        ]
        # If a worker died between tasks, one task still runs alone, so recovery terminates.
        suspect_tasks = [task for task in lost_tasks if task.id in killed_ids] or lost_tasks[:1]
        self._start_processes()
        for task in suspect_tasks:
            if task.id in killed_ids:
                self._on_retry(task.name)
            self._start_attempt(task)
            if self._is_lost(task):
                task.is_abandoned = True
                self._stop_processes()
                self._start_processes()
        for task in lost_tasks:
            if task not in suspect_tasks:
                self._start_attempt(task)


def _has_result(task: _Task) -> bool:
    future = task.future
    if not future.done() or future.cancelled():
        return False
    return not isinstance(future.exception(), BrokenExecutor)


def _run_task(task_id: int, function: Callable[[Any], Any], item: Any) -> Any:
    cast(_WorkerProcess, multiprocessing.current_process()).task_id[0] = task_id
    return function(item)


def _init_worker(
    read_fd: int,
    write_fd: int,
    initializer: Callable[[threading.Event], None],
) -> None:
    """Set up a worker. It ignores SIGINT; the parent signals shutdown by closing the pipe.

    The worker exits immediately only if the parent has died, because a running parent would block
    forever on a partly sent result.
    """

    def monitor_parent() -> None:
        os.read(read_fd, 1)
        shutdown_event.set()
        if parent := multiprocessing.parent_process():
            parent.join()
        os._exit(0)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, exit_on_signal)  # the inherited handler may not end the process
    os.close(write_fd)
    raise_mmap_threshold()
    shutdown_event = threading.Event()
    initializer(shutdown_event)
    threading.Thread(target=monitor_parent, daemon=True).start()
