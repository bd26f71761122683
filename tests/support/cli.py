"""Runs `fastad` commands in this process."""

from click.testing import CliRunner

from fastad.cli.command_group import cli


def run_cli(*arguments):
    return CliRunner().invoke(
        cli, [str(argument) for argument in arguments], catch_exceptions=False
    )
