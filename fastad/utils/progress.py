"""Callback types for the progress and warnings of long-running calls."""

from collections.abc import Callable

type ProgressCallback = Callable[[str, float], None]
"""Receives the name of the current stage and its completed fraction, from 0 to 1."""

type NoteCallback = Callable[[str], None]
"""Receives a message for the user that is not an error."""


def ignore_progress(stage: str, fraction: float) -> None:
    """Discard `stage` and `fraction`. This is the default ProgressCallback."""
