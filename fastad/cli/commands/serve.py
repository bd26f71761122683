"""The `serve` subcommand."""

import os
import sys
from contextlib import suppress

import click

import fastad
from fastad.cli import live_output
from fastad.cli import options as shared
from fastad.cli.common import StrictCommand
from fastad.cli.terminal import print_diagnostic
from fastad.defaults import DEFAULT_HOST, DEFAULT_PORT

_DEFAULT_CONFIG_PATH = "fastad.toml"


@click.command(cls=StrictCommand)
@click.argument("directory", required=False, metavar="[DIR]")
@click.option(
    "--config",
    "config_path",
    metavar="TOML",
    help=f"The file that names the cameras.  [default: with no DIR, ./{_DEFAULT_CONFIG_PATH}]",
)
@click.option(
    "--host",
    metavar="H",
    help="The address to listen on. Any but loopback requires a password, as in FASTAD_PASSWORD."
    f"  [default: {DEFAULT_HOST}]",
)
@click.option(
    "--port",
    type=int,
    metavar="P",
    help=f"The TCP port, or 0 for any free one.  [default: {DEFAULT_PORT}]",
)
@click.option(
    "--teach/--no-teach",
    default=None,
    help="Learn each camera's incidents from the verdicts, if fastad[cade] is installed."
    "  [default: teach]",
)
def serve(
    directory: str | None,
    config_path: str | None,
    host: str | None,
    port: int | None,
    teach: bool | None,
) -> None:
    """Watch the cameras of a config file, and serve their events as an inbox in the browser.

    DIR is the index. With DIR alone, it is served with no cameras. With neither DIR nor a config
    file, a demo scene is the camera. Requires fastad[serve].

    Example: fastad serve --config fastad.toml
    """
    if directory is None and config_path is None and os.path.lexists(_DEFAULT_CONFIG_PATH):
        config_path = _DEFAULT_CONFIG_PATH
    with shared.convert_value_errors():
        server = fastad.Server(
            directory, config_path, host=host, port=port, teach=teach, on_message=_print_message
        )
    with server:
        live_output.handle_stop_signals(server.stop, server.watch)
        subject = directory or config_path or "the demo"
        print_diagnostic("note", f"serving {subject} at {server.url} until Ctrl-C")
        server.wait()
    live_output.exit_process(has_failed=False)


def _print_message(message: fastad.Alert | fastad.Notice) -> None:
    with suppress(OSError):  # the index has the events, so a full or closed log stops nothing
        live_output.print_message(message, as_json=not sys.stdout.isatty())
