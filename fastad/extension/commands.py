"""The parts of an extension's click commands."""

from collections.abc import Callable, Generator, Sequence
from functools import wraps
from typing import TYPE_CHECKING, Any

import click

from fastad.cli import options
from fastad.cli.common import (
    CONTEXT_SETTINGS,
    ErrorReportingCommand,
    compose_decorators,
    run_command,
)
from fastad.cli.formatting import format_table
from fastad.cli.options import create_jobs_option
from fastad.cli.output_checks import check_output_directory
from fastad.cli.terminal import ProgressBar
from fastad.utils.allocator import raise_mmap_threshold
from fastad.utils.timecodes import format_duration

if TYPE_CHECKING:
    from fastad.core.result import Result

__all__ = [
    "Command",
    "ProgressBar",
    "check_output_directory",
    "create_jobs_option",
    "format_duration",
    "format_table",
    "scan_command",
]

type ScanPlan = tuple[Callable[..., Generator[Result]], Sequence[str], Sequence[str | None]]


class Command(ErrorReportingCommand):
    """The class of a top-level command, which prints a `FastadError` as one line."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.context_settings = CONTEXT_SETTINGS

    def run(self, program_name: str) -> None:
        """Set up the process and its allocator, run this command as `program_name`, and exit."""
        raise_mmap_threshold()
        run_command(self, program_name)


def scan_command(plan_fn: Callable[..., ScanPlan]) -> Callable:
    """Make a command callback that prints and writes results as `fastad detect` does.

    This adds the INPUTS argument and the output options. The exit status is 1 if an input was
    incomplete or an export failed.

    Args:
        plan_fn: Receives `inputs`, `top`, `fps` and its own parameters. Returns a function that
            takes a `progress` callback and yields one result per input, the names of the inputs,
            and the paths of further files (or None). No output may overwrite an input or those
            files.
    """

    @wraps(plan_fn)
    def run_scan(
        *, as_json: bool, scores: str | None, report: str | None, recap: str | None, **kwargs: Any
    ) -> None:
        from fastad.cli.batch import print_and_write_results
        from fastad.cli.output_config import OutputConfig
        from fastad.core.config import ScanConfig

        output_config = OutputConfig(as_json=as_json, scores=scores, report=report, recap=recap)
        scan_config = ScanConfig(top=kwargs["top"])
        exit_status = print_and_write_results(*plan_fn(**kwargs), output_config, scan_config)
        click.get_current_context().exit(exit_status)

    return compose_decorators(
        options.inputs_argument,
        options.result_options,
        options.create_fps_option("Frame rate of inputs that have no timestamps.  [default: 25]"),
    )(run_scan)
