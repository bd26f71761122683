"""Parsing and formatting of ages and sizes with a unit, such as "30d" and "20GB"."""

import math
import re
from collections.abc import Mapping

SECONDS_BY_UNIT = {"s": 1, "min": 60, "h": 3600, "d": 86_400, "w": 604_800}
BYTES_BY_UNIT = {
    **{f"{prefix}B": 1000**power for power, prefix in enumerate("kMGT", 1)},
    **{f"{prefix}iB": 1024**power for power, prefix in enumerate("KMGT", 1)},
}


def parse_quantity(text: str, factors_by_unit: Mapping[str, int]) -> float:
    """Convert `text`, a positive number with a unit, to base units. "unlimited" is infinity.

    Raises:
        ValueError: `text` is neither, ignoring case.
    """
    if (normalized := str(text).strip().lower()) == "unlimited":
        return math.inf
    for unit, factor in factors_by_unit.items():
        match = re.fullmatch(rf"(?a)(\d+(?:\.\d+)?) ?{unit.lower()}", normalized)
        if match and float(match[1]):
            return float(match[1]) * factor
    units = ", ".join(factors_by_unit)
    raise ValueError(
        f'must be a positive number with a unit ({units}) or "unlimited", got {text!r}'
    )


def format_size(byte_count: float) -> str:
    """Format `byte_count` like "1.5 GB"."""
    unit = next((unit for unit in ("TB", "GB", "MB") if byte_count >= BYTES_BY_UNIT[unit]), "kB")
    return f"{byte_count / BYTES_BY_UNIT[unit]:.1f} {unit}"
