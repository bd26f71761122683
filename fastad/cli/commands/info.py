"""The `info` subcommand."""

import json

import click

import fastad
from fastad.cli import formatting
from fastad.cli import options as shared
from fastad.cli.common import StrictCommand


@click.command(cls=StrictCommand)
@click.argument("model_path", metavar="MODEL")
@shared.json_option
def info(model_path: str, as_json: bool) -> None:
    """Show a model's settings and statistics.

    Example: fastad info lobby.model
    """
    from fastad_ext import get_active_isa

    model_info = fastad.load(model_path).info() | {"kernels": get_active_isa()}
    click.echo(json.dumps(model_info) if as_json else formatting.format_model_info(model_info))
