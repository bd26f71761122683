"""Click command classes and process setup for the commands of `fastad` and its extensions."""

import atexit
import copy
import logging
import signal
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, TextIO, override

import click

from fastad.cli.argument_checks import check_address_arguments
from fastad.cli.terminal import print_diagnostic
from fastad.errors import ConfigError, FastadError, RegionError, get_error_message
from fastad.utils.files import exit_on_signal
from fastad.utils.redaction import redact_message

CONTEXT_SETTINGS = {"help_option_names": ["-h", "--help"]}


class StrictCommand(click.Command):
    """A command that rejects conflicting values for a single-value option.

    By default, click silently keeps the last value.
    """

    @override
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        parameters = [copy.copy(parameter) for parameter in self.get_params(ctx)]
        single_value_options = [
            parameter
            for parameter in parameters
            if isinstance(parameter, click.Option)
            and not (parameter.multiple or parameter.is_flag or parameter.count)
        ]
        for option in single_value_options:
            option.multiple = True
        parser = click.Command(None, params=parameters, add_help_option=False).make_parser(ctx)
        values_by_name = parser.parse_args(list(args))[0]
        for option in single_value_options:
            if len(set(values_by_name.get(option.name, ()))) > 1 and not ctx.resilient_parsing:
                ctx.fail(f"{option.opts[-1]} takes one value, but was given conflicting values.")
        return super().parse_args(ctx, args)

    @override
    def invoke(self, ctx: click.Context) -> Any:
        """Invoke the command in `ctx`; a ConfigError becomes a usage error that names the flag."""
        try:
            return super().invoke(ctx)
        except ConfigError as error:
            flags = {parameter.name: parameter.opts[-1] for parameter in self.params}
            ctx.fail(f"{flags.get(error.parameter, error.parameter)} {error.problem}.")


class ErrorReportingCommand(StrictCommand):
    """A top-level command that prints expected errors as one line, with credentials redacted."""

    _arguments: Sequence[str] = ()

    @override
    def main(self, *args: Any, **kwargs: Any) -> Any:
        """Run the command, and exit with status 1 on an OSError, even from printing `--help`.

        Click itself handles a broken pipe, by exiting silently.
        """
        try:
            return super().main(*args, **kwargs)
        except OSError as error:
            print_diagnostic(
                "error",
                self._redact_message(
                    f"{error.filename or 'cannot write'}: {get_error_message(error)}"
                ),
            )
            sys.exit(1)

    @override
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        self._arguments = list(args)
        try:
            return super().parse_args(ctx, args)
        except click.exceptions.NoArgsIsHelpError:
            raise
        except click.UsageError as error:
            raise click.UsageError(self._redact_message(error.format_message()), ctx) from None

    @override
    def invoke(self, ctx: click.Context) -> Any:
        """Invoke the command in `ctx`; on FastadError or MemoryError, print it and exit with 1."""
        try:
            check_address_arguments(self, list(self._arguments))
            return super().invoke(ctx)
        except RegionError as error:
            raise click.UsageError(self._redact_message(str(error))) from None
        except click.UsageError as error:
            raise click.UsageError(
                self._redact_message(error.format_message()), error.ctx
            ) from None
        except FastadError as error:
            print_diagnostic("error", self._redact_message(str(error)))
        except MemoryError:
            print_diagnostic("error", "out of memory; try a lower --jobs")
        ctx.exit(1)

    def _redact_message(self, message: str) -> str:
        """Redact credentials, since `message` may quote a URL passed to the wrong parameter."""
        return redact_message(message, self._arguments)


def run_command(command: click.Command, program_name: str) -> None:
    """Set up logging, SIGTERM and stdout, run `command` as `program_name`, and exit."""
    logging.disable(logging.ERROR)  # Dask logs a traceback for errors reported here in one line
    signal.signal(signal.SIGTERM, exit_on_signal)
    if sys.stdout:
        # Reopen it buffered: under PYTHONUNBUFFERED, a short write to a full disk goes unnoticed.
        sys.stdout = open(  # noqa: SIM115
            sys.stdout.fileno(),
            "w",
            encoding=sys.stdout.encoding,
            errors="backslashreplace",  # redirected stdout on Windows uses a legacy code page
            closefd=False,
        )
        atexit.register(_close_output, sys.stdout)
    # Input discovery expands glob patterns, after trying each argument as a literal path.
    command(prog_name=program_name, windows_expand_args=False)


def _close_output(output: TextIO) -> None:
    with suppress(OSError):  # click flushes each line, so the failure has been reported
        output.close()


def compose_decorators(*decorators: Callable) -> Callable[[Callable], Callable]:
    """Return one decorator that is equivalent to stacking `decorators` from top to bottom."""

    def apply_decorators(command: Callable) -> Callable:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply_decorators
