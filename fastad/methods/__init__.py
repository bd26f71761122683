"""Registry of the detection methods, each of which is imported on first use."""

from typing import TYPE_CHECKING

from fastad.defaults import METHODS

if TYPE_CHECKING:
    from fastad.methods.base import Method


def get_method_class(name: str) -> type[Method]:
    """Return the class of the method `name`.

    Raises:
        ValueError: If `name` is not in `METHODS`.
    """
    match name:
        case "cues":
            from fastad.methods.cues.method import CueMethod

            return CueMethod
        case "paper":
            from fastad.methods.sparse_combination.method import SparseCombinationMethod

            return SparseCombinationMethod
    raise ValueError(f"method must be one of {', '.join(METHODS)}, got {name!r}")
