"""Writing to an index on its own thread, so that a locked or full database delays no alert."""

import sqlite3
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack
from typing import NamedTuple

from fastad.core.alerts import MessageCallback, Notice
from fastad.core.diagnostics import DiagnosticCode
from fastad.store.database import open_index, write_transaction
from fastad.utils.files import StrPath

_MAX_QUEUED_BYTES = 2**25  # or twice that for a job with an alert
_MAX_ALERT_DELAY_SECONDS = 1.5
_MAX_BLOCKING_JOB_COUNT = 8
_LOCK_TIMEOUT_SECONDS, _RETRY_SECONDS = 5, 1.0


class _Job(NamedTuple):
    write: Callable[[], None]
    byte_count: int
    submitted_at: float  # `time.monotonic`


class IndexQueue:
    """Runs each job in one transaction, in order, and retries it while the index is unavailable.

    Args:
        directory: The index directory. It is created if it is missing.
        emit: Receives the notices of failure and recovery.

    Attributes:
        connection: The index. Only jobs may use it.

    Raises:
        DatabaseError: The index cannot be opened.
    """

    def __init__(self, directory: StrPath, emit: MessageCallback) -> None:
        with ExitStack() as exit_stack:
            self.connection = exit_stack.enter_context(open_index(directory, "create"))
            self.connection.execute(f"PRAGMA busy_timeout = {1000 * _LOCK_TIMEOUT_SECONDS}")
            self._exit_stack = exit_stack.pop_all()
        self._name, self._emit = str(directory), emit
        self._jobs, self._queued_bytes = deque[_Job](), 0  # the head stays queued while it runs
        self._condition = threading.Condition()
        self._is_closed = self._is_failing = self._is_dropping = self._has_lost_jobs = False
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    @property
    def is_failing(self) -> bool:
        """Whether the last attempt to write failed, as on a locked index or a full disk."""
        return self._is_failing

    def submit(
        self, write_fn: Callable[[], None], byte_count: int, can_block: bool, has_alert: bool
    ) -> bool:
        """Queue a job, and return whether it was accepted.

        Args:
            write_fn: The job, which may run several times.
            byte_count: Memory that it holds until it has run.
            can_block: Wait for earlier jobs, unless the index is unavailable.
            has_alert: Wait for its commit, so that a crash cannot lose an event that was reported.
                The wait ends if the index is unavailable, or is 1.5 s behind.
        """
        with self._condition:
            self._condition.wait_for(
                lambda: (
                    not can_block or self._is_failing or len(self._jobs) < _MAX_BLOCKING_JOB_COUNT
                )
            )
            if self._queued_bytes <= _MAX_QUEUED_BYTES * (1 + has_alert):
                self._jobs.append(job := _Job(write_fn, byte_count, time.monotonic()))
                self._queued_bytes += byte_count
                self._condition.notify_all()
                if has_alert:
                    self._wait_for_commit(job)
                return True
            if not self._is_dropping:
                text = "the write queue of the index is full, so new footage is not indexed"
                self._emit_notice(DiagnosticCode.WRITE_FAILED, text)
            self._is_dropping = self._has_lost_jobs = True
            return False

    def close(self) -> None:
        """Run the queued jobs until one fails, close the index, and report any loss."""
        with self._condition:
            self._is_closed = True
            self._condition.notify_all()
        self._thread.join()
        self._exit_stack.close()
        if self._jobs or self._has_lost_jobs:
            text = "some footage was not indexed; a search lists it as not scanned"
            self._emit_notice(DiagnosticCode.OUTPUT_LOST, text)

    def _wait_for_commit(self, job: _Job) -> None:
        while not self._is_failing and job in self._jobs:
            timeout = self._jobs[0].submitted_at + _MAX_ALERT_DELAY_SECONDS - time.monotonic()
            if timeout <= 0:
                return
            self._condition.wait(timeout)

    def _run(self) -> None:
        while True:
            with self._condition:
                self._condition.wait_for(lambda: self._jobs or self._is_closed)
                if not self._jobs:
                    return
            is_done = self._run_job(self._jobs[0])
            with self._condition:
                self._is_failing = not is_done
                self._condition.notify_all()
                if is_done:
                    self._queued_bytes -= self._jobs.popleft().byte_count
                    self._is_dropping &= bool(self._jobs)
                elif self._is_closed:
                    return
                else:
                    self._condition.wait_for(lambda: self._is_closed, _RETRY_SECONDS)

    def _run_job(self, job: _Job) -> bool:
        """Run `job`, and return False if it is to be retried."""
        try:
            with write_transaction(self.connection):
                job.write()
        except Exception as error:  # alerts must continue
            is_transient = isinstance(error, sqlite3.OperationalError)
            if not (self._is_failing if is_transient else self._has_lost_jobs):
                text = f"cannot write to the index: {error}" + "; retrying" * is_transient
                self._emit_notice(DiagnosticCode.WRITE_FAILED, text)
            self._has_lost_jobs |= not is_transient
            return not is_transient
        if self._is_failing:
            self._emit_notice(DiagnosticCode.WRITE_RECOVERED, "writing to the index works again")
        return True

    def _emit_notice(self, code: DiagnosticCode, text: str) -> None:
        self._emit(Notice.from_code(self._name, code, text))
