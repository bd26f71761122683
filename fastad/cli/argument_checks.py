"""Validation that no URL, which may hold credentials, is passed as a path or another value."""

import click

from fastad.errors import FastadError
from fastad.utils.redaction import reject_addresses

# Parameters that accept URLs, or that redact them and report each one separately.
_ADDRESS_PARAMETERS = {
    *("inputs", "names", "scheduler", "urls"),
    *("home_assistant", "mqtt", "notify", "public_url", "webhook"),
}


def check_address_arguments(command: click.Command, arguments: list[str]) -> None:
    """Raise FastadError if `arguments` pass a URL to a `command` parameter that takes none."""
    if isinstance(command, click.Group):
        if arguments and arguments[0] in command.commands:
            check_address_arguments(command.commands[arguments[0]], arguments[1:])
        return
    context = command.make_context(command.name, list(arguments), resilient_parsing=True)
    parameter_names = context.params.keys() - _ADDRESS_PARAMETERS
    try:
        reject_addresses(*(context.params[name] for name in parameter_names))
    except ValueError as error:
        raise FastadError(str(error)) from None
