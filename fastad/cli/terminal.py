"""Diagnostics and the progress bar, written to stderr."""

import sys
import time
from typing import TYPE_CHECKING, Self

from fastad.utils.text import escape_unprintable

if TYPE_CHECKING:
    from fastad.core.diagnostics import Diagnostic

_MIN_REDRAW_INTERVAL_SECONDS = 0.1


def print_diagnostic(level: str, message: str) -> None:
    """Print `level` and `message` to stderr, with unprintable characters escaped."""
    print(f"{level}: {escape_unprintable(message)}", file=sys.stderr, flush=True)


def report_diagnostic(diagnostic: Diagnostic) -> None:
    """Print `diagnostic` to stderr, as an error or a note."""
    print_diagnostic("error" if diagnostic.is_error else "note", str(diagnostic))


class ProgressBar:
    """A ProgressCallback that draws a bar if stderr is a TTY, and erases it on context exit.

    It redraws only when called, since a refresh thread would prevent forking worker processes.

    Args:
        label: Text before the stage name. A long label is truncated from the left.

    Attributes:
        has_reported_error: Whether `report_diagnostic` has received an error.
    """

    def __init__(self, label: str) -> None:
        self._label = escape_unprintable(label if len(label) <= 36 else f"...{label[-33:]}")
        self._bar, self._last_draw_time = None, 0.0
        self.has_reported_error = False
        if sys.stderr.isatty():
            from rich import progress as rich_progress
            from rich.console import Console

            self._bar = rich_progress.Progress(
                rich_progress.TextColumn("{task.description}", markup=False),
                rich_progress.BarColumn(),
                rich_progress.TaskProgressColumn(),
                rich_progress.TimeRemainingColumn(),
                console=Console(stderr=True, soft_wrap=True),
                auto_refresh=False,
                transient=True,
                redirect_stdout=False,
                redirect_stderr=False,
            )
            self._task_id = self._bar.add_task(self._label, total=1)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.hide()

    def __call__(self, stage: str, fraction: float) -> None:
        """Show that `fraction` (0 to 1) of `stage` is complete. Redraws are rate-limited."""
        if not (bar := self._bar):
            return
        if is_new_stage := (description := f"{self._label}  {stage}") != bar.tasks[0].description:
            bar.reset(self._task_id, description=description)
        bar.update(self._task_id, completed=fraction)
        if (
            is_new_stage
            or not bar.live.is_started
            or time.monotonic() > self._last_draw_time + _MIN_REDRAW_INTERVAL_SECONDS
        ):
            bar.start()
            bar.refresh()
            self._last_draw_time = time.monotonic()

    def print_diagnostic(self, level: str, message: str) -> None:
        """Hide the bar, and print `level` and `message` to stderr."""
        self.hide()
        print_diagnostic(level, message)

    def report_diagnostic(self, diagnostic: Diagnostic) -> None:
        """Hide the bar, and print `diagnostic` to stderr."""
        self.hide()
        self.has_reported_error |= diagnostic.is_error
        report_diagnostic(diagnostic)

    def hide(self) -> None:
        """Erase the bar until the next progress update, so that other output can be printed."""
        if self._bar and self._bar.live.is_started:
            self._bar.stop()
