"""Background writing of snapshots and clips, so that detection does not block on disk I/O."""

import tempfile
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from fastad.core.alerts import MessageCallback, Notice
from fastad.core.diagnostics import DiagnosticCode
from fastad.errors import InputError, get_error_message
from fastad.live.deadlines import wait_while

_MAX_QUEUED_BYTES = 2**30  # limit on the packet memory that queued jobs hold
_PROBE_BYTES = 2**20
_MAX_FAILED_PATHS = 1024  # far more than can fail while one event is open


class _Job(NamedTuple):
    path: Path | None
    write: Callable[[], object]
    byte_count: int


class BackgroundFileWriter:
    """Runs write jobs in order on one thread, and reports each file that is not saved.

    Args:
        emit: Receives the "unsaved" and "saved" notices.
        can_block: Make `submit` wait when the queue is full, instead of dropping the job.

    Attributes:
        failed_count: Number of files that were reported as unsaved or incomplete.
        failed_paths: Its keys are the most recent of those files, oldest first.
        is_failing: A job raised OSError, and no file or probe has been written since.
    """

    def __init__(self, emit: MessageCallback, *, can_block: bool) -> None:
        self._emit, self._can_block = emit, can_block
        self._jobs = deque[_Job]()  # the head stays queued while it runs
        self._condition = threading.Condition()
        self._queued_bytes, self._is_closed = 0, False
        self.failed_count = 0
        self.failed_paths: dict[Path, None] = {}
        self.is_failing = False
        threading.Thread(target=self._run, daemon=True).start()

    def submit(self, path: Path | None, write_fn: Callable[[], object], byte_count: int) -> bool:
        """Queue a job, and return whether it was accepted.

        Args:
            path: The file that `write_fn` creates, or None if a failure need not be reported.
            write_fn: The job, which returns the path that it wrote.
            byte_count: Memory that the job holds until it has run.
        """
        with self._condition:
            while self._can_block and self._queued_bytes > _MAX_QUEUED_BYTES:
                self._condition.wait()
            if self._queued_bytes <= _MAX_QUEUED_BYTES:
                self._jobs.append(_Job(path, write_fn, byte_count))
                self._queued_bytes += byte_count
                self._condition.notify_all()
                return True
        self.report_failure(path, "the write queue is full because saving is too slow")
        return False

    def probe_directory(self, directory: Path) -> None:
        """End `is_failing` if `directory` is writable again, which no job may show for hours."""
        if not self.is_failing:
            return
        with suppress(OSError):
            with tempfile.TemporaryFile(dir=directory) as file:
                file.write(bytes(_PROBE_BYTES))
            self.is_failing, text = False, "saving has recovered"
            self._emit(Notice.from_code(str(directory), DiagnosticCode.WRITE_RECOVERED, text))

    def close(self, get_deadline: Callable[[], float]) -> None:
        """Wait for queued jobs, and report those that do not finish.

        Args:
            get_deadline: Returns the `time.monotonic` deadline. It is polled, so it may change.
        """
        with self._condition:
            wait_while(self._condition, lambda: self._jobs, get_deadline)
            self._is_closed, unfinished_jobs = True, list(self._jobs)
            self._condition.notify_all()
        for job in unfinished_jobs:
            self.report_failure(job.path, "writing did not finish before exit")

    def report_failure(
        self, path: Path | None, cause: str, consequence: str = "was not saved"
    ) -> None:
        """Emit the notice "`path` `consequence`: `cause`", unless `path` is None."""
        if path:
            with self._condition:
                self.failed_count += path not in self.failed_paths
                self.failed_paths[path] = None
                if len(self.failed_paths) > _MAX_FAILED_PATHS:
                    del self.failed_paths[next(iter(self.failed_paths))]
            text = f"{path.name} {consequence}: {cause}"
            self._emit(
                Notice.from_code(
                    str(path.parent), DiagnosticCode.WRITE_FAILED, text, path=str(path)
                )
            )

    def _run(self) -> None:
        while True:
            with self._condition:
                self._condition.wait_for(lambda: self._jobs or self._is_closed)
                if self._is_closed:
                    return
            self._run_job(self._jobs[0])
            with self._condition:
                self._queued_bytes -= self._jobs.popleft().byte_count
                self._condition.notify_all()

    def _run_job(self, job: _Job) -> None:
        try:
            if job.path:
                job.path.parent.mkdir(exist_ok=True)  # a cleanup may have removed it
            saved_path = job.write()
        except Exception as error:  # later jobs may still succeed
            self.is_failing |= isinstance(error, OSError) and job.path is not None
            cause = error.cause if isinstance(error, InputError) else get_error_message(error)
            self.report_failure(job.path, cause or type(error).__name__)
        else:
            if job.path and saved_path != job.path:  # an existing file is never replaced
                text = f"{job.path.name} was saved as {saved_path}"
                self._emit(
                    Notice.from_code(
                        str(job.path.parent),
                        DiagnosticCode.FILE_RENAMED,
                        text,
                        path=str(saved_path),
                    )
                )
            if job.path and self.is_failing:
                self.is_failing = False
                text = f"saving has recovered, starting with {job.path.name}"
                self._emit(
                    Notice.from_code(
                        str(job.path.parent),
                        DiagnosticCode.WRITE_RECOVERED,
                        text,
                        path=str(job.path),
                    )
                )
