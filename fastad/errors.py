"""Exceptions for failures that a user can correct. Each message is one line with the cause."""

import os


class FastadError(Exception):
    """The base class of fastad's exceptions."""


class InputError(FastadError):
    """An input cannot be read, or is too short to use.

    Attributes:
        name: The input's path or display name.
        cause: The reason for the failure, without the name.
    """

    def __init__(self, name: str, cause: str) -> None:
        super().__init__(name, cause)
        self.name, self.cause = name, cause

    def __str__(self) -> str:
        return f"{self.name}: {self.cause}"


class ModelError(FastadError):
    """A model file cannot be loaded."""


class LabelError(FastadError):
    """Labels, masks or verdicts cannot be read, or do not match the inputs."""


class ResultsError(FastadError):
    """A results file cannot be read."""


class DatabaseError(FastadError):
    """An index is missing, or cannot be read or written."""


class RegionError(FastadError):
    """A `watch` or `ignore` region is invalid, or the regions exclude every pixel."""


class WorkerError(FastadError):
    """A Dask cluster is unreachable, or a worker died on every attempt at a task."""


class PluginError(FastadError):
    """The plugin that recognizes objects is not installed, or cannot load a model or a run."""


class ConfigFileError(FastadError):
    """A config file cannot be read or written, or has a mistake at the stated line and key."""


class ConfigError(ValueError):
    """A setting is invalid. The CLI shows the parameter as its command-line option.

    Attributes:
        parameter: Name of the keyword argument.
        problem: The rest of the message.
    """

    def __init__(self, parameter: str, problem: str) -> None:
        super().__init__(parameter, problem)
        self.parameter, self.problem = parameter, problem

    def __str__(self) -> str:
        return f"{self.parameter} {self.problem}"


def get_error_message(error: Exception) -> str:
    """Return the message of `error`, without the errno and file name of OS and FFmpeg errors."""
    return getattr(error, "strerror", None) or str(error)


def describe_unexpected_error(error: Exception) -> str:
    """Return the type and source line of the raised `error`. Its message could quote a secret."""
    import traceback

    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__} at {os.path.basename(frame.filename)}:{frame.lineno}"
