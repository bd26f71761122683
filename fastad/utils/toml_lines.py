"""Location of a key in TOML text, which `tomllib` does not report."""

import tomllib
from bisect import bisect_left
from collections.abc import Sequence
from typing import Any


def find_key_line(text: str, key_path: Sequence[str]) -> int:
    """Return the 1-based line of the valid TOML `text` whose statement defines `key_path`."""
    lines = text.split("\n")

    def is_defined(line_index: int) -> bool:
        """Return whether the key exists once the statement at `line_index` is complete."""
        for end in range(line_index + 1, len(lines) + 1):
            try:
                value: Any = tomllib.loads("\n".join(lines[:end]) + "\n")
            except tomllib.TOMLDecodeError:  # within a value of several lines
                continue
            for key in key_path:
                value = value.get(key) if isinstance(value, dict) else None
            return value is not None
        return False

    return bisect_left(range(len(lines)), True, key=is_defined) + 1
