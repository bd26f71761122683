"""Access to the named arrays of a stored model."""

import numpy as np


def get_validated_array(
    arrays: dict[str, np.ndarray], name: str, dtype: type, shape: tuple[int, ...] | None = None
) -> np.ndarray:
    """Return a copy of `arrays[name]` after checking its `dtype` and, if given, its `shape`.

    Raises:
        KeyError: If the array is missing.
        TypeError: If its dtype differs.
        ValueError: If its shape differs.
    """
    if shape not in (None, arrays[name].shape):
        raise ValueError(f"array {name!r} must have shape {shape}, got {arrays[name].shape}")
    if arrays[name].dtype != dtype:
        raise TypeError(f"array {name!r} must be {np.dtype(dtype)}, got {arrays[name].dtype}")
    return arrays[name].copy()


def add_prefix(arrays: dict[str, np.ndarray], prefix: str) -> dict[str, np.ndarray]:
    """Return `arrays` with `prefix` before each name, to nest them in those of a larger model."""
    return {prefix + name: array for name, array in arrays.items()}


def select_by_prefix(arrays: dict[str, np.ndarray], prefix: str) -> dict[str, np.ndarray]:
    """Return the `arrays` whose names start with `prefix`, without it."""
    return {
        name.removeprefix(prefix): array
        for name, array in arrays.items()
        if name.startswith(prefix)
    }
