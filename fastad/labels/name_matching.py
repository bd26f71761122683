"""Matching of the names in label files to recordings."""

import os
from collections import defaultdict
from collections.abc import Sequence

from fastad.errors import LabelError
from fastad.sources.discovery import VIDEO_SUFFIXES


class NameMatcher:
    """An index of recordings by the trailing components of their paths.

    Letter case and the video extension are significant only where they disambiguate.

    Attributes:
        paths: The paths of the recordings. The methods return indexes into this list.
    """

    def __init__(self, paths: Sequence[str]) -> None:
        self.paths = list(paths)
        self._indexes_by_suffix: dict[tuple[int, tuple[str, ...]], list[int]] = defaultdict(list)
        for index, path in enumerate(paths):
            for normalization_level, parts in enumerate(
                _list_normalized_forms(os.path.abspath(path))
            ):
                for start in range(len(parts)):
                    self._indexes_by_suffix[normalization_level, parts[start:]].append(index)

    def resolve_index(self, name: str, location: str) -> int:
        """Return the index of the recording that matches `name`.

        Raises:
            LabelError: There is not exactly one match. The message starts with `location`.
        """
        if (index := self.find_index(name, location)) is None:
            raise LabelError(f"{location}: {name!r} matches none of the {len(self.paths)} inputs")
        return index

    def find_index(self, name: str, location: str) -> int | None:
        """Return the index of the recording that matches `name`, or None if there is none.

        Raises:
            LabelError: There are several matches. The message starts with `location`.
        """
        match self.list_matches(name):
            case [index]:
                return index
            case [first, second, *_]:
                candidates = f"{self.paths[first]} or {self.paths[second]}"
                raise LabelError(f"{location}: {name!r} could be {candidates}")
        return None

    def list_matches(self, name: str) -> list[int]:
        """Return the indexes that match `name`, at the strictest normalization with any match."""
        for key in enumerate(_list_normalized_forms(name)):
            if indexes := self._indexes_by_suffix.get(key):
                return indexes
        return []

    def resolve_numbered_index(self, number: int, location: str) -> int:
        """Return the index of the recording whose stem is `number`, with optional zero padding.

        Raises:
            LabelError: There is not exactly one match. The message starts with `location`.
        """
        for digit_count in range(2, 7):
            if (2, (name := f"{number:0{digit_count}}",)) in self._indexes_by_suffix:
                return self.resolve_index(name, location)
        return self.resolve_index(str(number), location)


def _list_normalized_forms(path: str) -> list[tuple[str, ...]]:
    """Return the components of `path`: unchanged, case-folded, and also without the extension."""
    exact_parts = tuple(
        part for part in path.replace("\\", "/").split("/") if part not in ("", ".", "..")
    )
    folded_parts = tuple(part.casefold() for part in exact_parts)
    if folded_parts and folded_parts[-1].endswith(VIDEO_SUFFIXES):
        return [
            exact_parts,
            folded_parts,
            (*folded_parts[:-1], os.path.splitext(folded_parts[-1])[0]),
        ]
    return [exact_parts, folded_parts, folded_parts]
