"""Options and checks shared by the commands."""

from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from typing import Any, override

import click

from cade.backbones.config import MAX_BATCH_SIZE
from cade.errors import RunError
from cade.settings import PRECISIONS, Settings, SettingSpec, get_setting_specs, list_setting_names
from cade.strategies.registry import STRATEGIES
from fastad.extension.commands import Command

device_option = click.option(
    "--device", default="auto", show_default=True, metavar="NAME", help="auto, cpu, cuda or cuda:N."
)
scheduler_option = click.option(
    "--scheduler",
    metavar="ADDRESS",
    help="Run on this Dask scheduler's workers, which must see the same paths.",
)


class GroupedHelpCommand(Command):
    """A command whose help lists each option under the methods that it affects."""

    @override
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        records_by_heading: dict[str, list[tuple[str, str]]] = {}
        for parameter in self.get_params(ctx):
            methods = [name for name in STRATEGIES if parameter.name in list_setting_names(name)]
            is_specific = 0 < len(methods) < len(STRATEGIES)
            heading = f"Options for --method {', '.join(methods)}" if is_specific else "Options"
            if record := parameter.get_help_record(ctx):
                records_by_heading.setdefault(heading, []).append(record)
        for heading, records in records_by_heading.items():
            with formatter.section(heading):
                formatter.write_dl(records)


def backbone_options(default_help: str) -> Callable[[Callable], Callable]:
    """Return a decorator that adds the backbone options.

    Args:
        default_help: Text that describes the default in the help of --backbone.
    """
    backbone_option = click.option(
        "--backbone",
        metavar="NAME",
        help=f"Hugging Face model ID, model directory or .pt2 file.  {default_help}",
    )
    precision_option = click.option(
        "--precision",
        type=click.Choice(PRECISIONS, case_sensitive=False),
        default="auto",
        help="Backbone precision. Auto is bf16 where the hardware supports it.",
    )
    batch_option = click.option(
        "--batch",
        type=click.IntRange(1, MAX_BATCH_SIZE),
        metavar="N",
        help="Snippets per forward pass of the backbone.",
    )
    return lambda command: backbone_option(device_option(precision_option(batch_option(command))))


def setting_options(*names: str) -> Callable[[Callable], Callable]:
    """Return a decorator that adds an option for each setting in `names`, or for all if empty."""
    specs = [spec for spec in get_setting_specs() if spec.stored_name in names or not names]

    def add_options(command: Callable) -> Callable:
        for spec in reversed(specs):
            command = _create_setting_option(spec)(command)
        return command

    return add_options


def _create_setting_option(spec: SettingSpec) -> Callable:
    name = spec.stored_name.replace("_", "-")
    option_kwargs: dict[str, Any] = {"default": spec.default, "help": spec.description}
    if spec.value_type is bool:
        return click.option(f"--{name}/--no-{name}", show_default=True, **option_kwargs)
    if spec.value_type is not str:
        option_kwargs |= {"metavar": "N", "type": spec.value_type}
    elif spec.choices:
        option_kwargs["type"] = click.Choice(spec.choices, case_sensitive=False)
    return click.option(f"--{name}", show_default=True, **option_kwargs)


def parse_settings(options: dict[str, Any]) -> Settings:
    """Build `Settings` from parsed `options`, raising `click.UsageError` for an invalid value."""
    try:
        return Settings.from_stored(options)
    except ValueError as error:
        raise click.UsageError(f"{error}.") from error


def check_dependencies(*libraries: str) -> None:
    """Import PyTorch, and check that the other optional dependencies are installed.

    Args:
        *libraries: Modules that the command needs in addition to the common ones.

    Raises:
        RunError: A dependency is not installed.
    """
    required_modules = ("h5py", "matplotlib", "sklearn", *libraries)
    try:
        import_module("torch")
        missing_modules = [name for name in required_modules if not find_spec(name)]
    except ImportError:
        missing_modules = ["PyTorch"]
    if missing_modules:
        raise RunError(f"cade needs {missing_modules[0]}: pip install 'fastad[cade]'")
