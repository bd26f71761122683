"""Exceptions for user-correctable failures. Each message is one line that names the cause."""

from collections.abc import Sequence

from fastad import FastadError

_MAX_LISTED_ITEMS = 5


class DataError(FastadError):
    """Features, video lists or labels are missing, invalid or incompatible."""


class RunError(FastadError):
    """A run cannot be started, resumed or loaded."""


class BackboneError(FastadError):
    """A backbone cannot be found, loaded or run."""


def raise_if_any(message: str, invalid_items: Sequence[str]) -> None:
    """Raise `DataError` with `message` and the first few `invalid_items`, if there are any."""
    if invalid_items:
        overflow_text = (
            f" and {len(invalid_items) - _MAX_LISTED_ITEMS} more"
            if len(invalid_items) > _MAX_LISTED_ITEMS
            else ""
        )
        raise DataError(f"{message}: {', '.join(invalid_items[:_MAX_LISTED_ITEMS])}{overflow_text}")
