"""Parsing of regions that are given as coordinates, without NumPy."""

import os
import re
from collections.abc import Iterator
from typing import Any

from fastad.errors import RegionError

type Polygon = list[tuple[float, float]]
"""Vertices as (x, y), in pixels."""

_NUMBER_PATTERN = r"-?\d+(?:\.\d+)?"
_MAX_COORDINATE = 1e6


def is_single_region(regions: Any) -> bool:
    """Return whether `regions` is one text, path, array or list of numbers, not a list of them."""
    if isinstance(regions, str | os.PathLike) or hasattr(regions, "ndim"):
        return True
    return len(regions) > 0 and isinstance(regions[0], int | float)


def list_regions(regions: Any) -> list[Any]:
    """Return `regions`, which is one region or several, as a list."""
    return [regions] if is_single_region(regions) else list(regions)


def parse_polygon(region: Any) -> Polygon | None:
    """Return the vertices of the rectangle or polygon `region`, or None if it is a mask.

    Raises:
        RegionError: `region` has too few coordinates, or invalid ones.
    """
    if isinstance(region, str | os.PathLike):
        text = os.fspath(region)
        if os.path.exists(text) or re.sub(rf"{_NUMBER_PATTERN}|[\s,;()\[\]]", "", text):
            return None
        numbers = list(map(float, re.findall(_NUMBER_PATTERN, text)))
    elif getattr(region, "ndim", 0) == 2 and region.shape[1] > 2:
        return None
    else:
        numbers = list(_flatten_numbers(region))
    if len(numbers) == 4 and min(numbers[2:]) > 0:
        x, y, width, height = numbers
        numbers = [x, y, x + width, y, x + width, y + height, x, y + height]
    if len(numbers) < 6 or len(numbers) % 2 or not all(abs(n) < _MAX_COORDINATE for n in numbers):
        raise RegionError(f"{region}: expected X,Y,WIDTH,HEIGHT or three or more X,Y corners")
    if min(numbers) >= 0 and max(numbers) < 2:
        raise RegionError(f"{region}: expected pixels, not fractions of the frame")
    return list(zip(numbers[::2], numbers[1::2], strict=True))


def _flatten_numbers(values: Any) -> Iterator[float]:
    if isinstance(values, str) or not hasattr(values, "__len__"):
        yield float(values)
    else:
        for value in values:
            yield from _flatten_numbers(value)
