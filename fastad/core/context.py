"""`ExecutionContext`: the workers and callbacks of one long-running call."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from fastad.core.diagnostics import (
    Diagnostic,
    DiagnosticCode,
    DiagnosticHandler,
    create_diagnostic_handler,
    log_diagnostic,
)
from fastad.errors import InputError
from fastad.utils.progress import NoteCallback, ProgressCallback, ignore_progress
from fastad.utils.worker_pool import WorkerPool


@dataclass(frozen=True)
class ExecutionContext:
    """Where work runs, and where its progress and diagnostics go.

    Attributes:
        progress: Receives the name of the current stage and its completed fraction.
        report: Receives each diagnostic.
        fail_fast: Make `report_failure` raise its error.
        pool: The workers. Outside `start_workers`, tasks run in the caller's thread.
    """

    progress: ProgressCallback = ignore_progress
    report: DiagnosticHandler = log_diagnostic
    fail_fast: bool = False
    pool: WorkerPool = field(default_factory=lambda: WorkerPool(1))

    @classmethod
    def from_callbacks(
        cls,
        progress: ProgressCallback,
        on_problem: Callable[[InputError], None] | None = None,
        on_note: NoteCallback | None = None,
        fail_fast: bool = False,
    ) -> ExecutionContext:
        """Return the context of a public call. Diagnostics whose callback is None are logged."""
        return cls(progress, create_diagnostic_handler(on_problem, on_note), fail_fast)

    @contextmanager
    def start_workers(self, pool: WorkerPool) -> Iterator[ExecutionContext]:
        """Enter `pool`, and yield a context that runs tasks on it and reports their retries."""
        pool.on_retry = lambda name, message: self.report(
            Diagnostic(DiagnosticCode.WORKER_RETRY, message, source=name)
        )
        with pool:
            yield replace(self, pool=pool)

    def report_failure(self, error: InputError) -> None:
        """Report the `error` of an input that the caller skips, or raise it if `fail_fast`."""
        if self.fail_fast:
            raise error
        self.report(Diagnostic.from_error(error))

    def defer_failures(self, failures: list[InputError]) -> ExecutionContext:
        """Return a context that appends error diagnostics to `failures` instead of reporting."""

        def report(diagnostic: Diagnostic) -> None:
            if diagnostic.is_error:
                failures.append(InputError(diagnostic.source or "", diagnostic.message))
            else:
                self.report(diagnostic)

        return replace(self, report=report)
