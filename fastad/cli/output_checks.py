"""Validation of output paths before a scan, so that an unusable path wastes no work."""

import os
from collections.abc import Sequence
from pathlib import Path

import click

from fastad.cli.options import convert_value_errors
from fastad.errors import FastadError
from fastad.utils.files import check_not_protected_file
from fastad.utils.text import escape_unprintable


def check_output_file(path: str, input_paths: Sequence[str | None]) -> None:
    """Check that `path` can be written without overwriting one of `input_paths`.

    Raises:
        click.UsageError: `path` is a directory, an input, a video or a protected file.
        FastadError: The parent directory is missing or read-only.
    """
    if os.path.isfile(path):
        from fastad.sources.discovery import check_safe_to_overwrite  # loads PyAV

        with convert_value_errors():
            check_safe_to_overwrite(path, input_paths)
            check_not_protected_file(path)
    elif os.path.isdir(path or os.curdir):
        raise click.UsageError(f"{escape_unprintable(path)!r} is a directory; specify a file.")
    elif os.path.exists(path):  # a pipe or a device
        return
    check_parent_directory(path)


def check_parent_directory(path: str) -> None:
    """Raise FastadError unless the file `path` would be in a writable directory."""
    parent_directory = os.path.dirname(os.path.realpath(path))
    if not (os.path.isdir(parent_directory) and os.access(parent_directory, os.W_OK)):
        raise FastadError(f"{path}: the parent directory is missing or read-only")


def check_output_directory(path: str) -> None:
    """Check that `path` is a writable directory, or can be created as one.

    Raises:
        click.UsageError: `path` is empty, or exists and is not a directory.
        FastadError: The directory is read-only or cannot be created.
    """
    if not path or (os.path.exists(path) and not os.path.isdir(path)):
        raise click.UsageError(
            f"{escape_unprintable(path)!r} is not a directory; specify a new or existing one."
        )
    existing_ancestor = next(
        candidate
        for candidate in (Path(path), *Path(path).absolute().parents)
        if candidate.exists()
    )
    if not (existing_ancestor.is_dir() and os.access(existing_ancestor, os.W_OK)):
        raise FastadError(f"{path}: the directory is read-only or cannot be created")
