"""Sparse per-frame records, which a method passes to the object scorer."""

from collections.abc import Callable, Iterable, Iterator, Mapping

import numpy as np

TRACKS_TABLE = "tracks"
TRACK_DTYPE = np.dtype([("frame_index", "i8"), ("object_id", "i4"), ("box", "u2", (4,))])
"""One position of a tracked object. `box` is (x, y, width, height) in frame pixels."""

POSITIONS_TABLE = "positions"
POSITION_DTYPE = np.dtype([*TRACK_DTYPE.descr, ("is_steady", "?"), ("is_solid", "?")])
"""One blob of any track, also before the track has moved."""
MIN_SOLID_FRACTION = 0.4  # a track is solid if more of its positions than this have `is_solid`


class Observations(Mapping[str, np.ndarray]):
    """Immutable named tables, each with any number of records per frame.

    A table without records is omitted, so read a table with `get`.

    Args:
        tables: One-dimensional structured arrays by name. Each has an integer field `frame_index`,
            which does not decrease. A table may have a float field `time_offset`, which the frame
            scorer sets to the analyzed frame's time minus its row's time, in seconds.

    Raises:
        ValueError: A table is not one-dimensional, or its `frame_index` is missing or decreases.
    """

    __slots__ = ("_tables",)

    def __init__(self, tables: Mapping[str, np.ndarray] | None = None) -> None:
        self._tables = {name: table for name, table in (tables or {}).items() if table.size}
        for name, table in self._tables.items():
            if table.ndim != 1 or "frame_index" not in (table.dtype.names or ()):
                raise ValueError(
                    f"table {name!r} must be one-dimensional with a field frame_index, "
                    f"got shape {table.shape} and dtype {table.dtype}"
                )
            if (table["frame_index"][1:] < table["frame_index"][:-1]).any():
                raise ValueError(f"frame_index of table {name!r} must not decrease")

    @classmethod
    def concatenate(cls, parts: Iterable[Observations]) -> Observations:
        """Join `parts` in frame order. Within a frame, the records of earlier parts come first."""
        parts = [part for part in parts if part]
        if len(parts) < 2:
            return parts[0] if parts else NO_OBSERVATIONS
        tables = {}
        for name in dict.fromkeys(name for part in parts for name in part):
            table = concatenate_records([part[name] for part in parts if name in part])
            if (table["frame_index"][1:] < table["frame_index"][:-1]).any():
                table = table.take(table["frame_index"].argsort(kind="stable"))
            tables[name] = table
        return cls(tables)

    def __getitem__(self, name: str) -> np.ndarray:
        return self._tables[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._tables)

    def __len__(self) -> int:
        return len(self._tables)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Observations):
            return NotImplemented
        return self.keys() == other.keys() and all(
            np.array_equal(table, other[name]) for name, table in self.items()
        )

    __hash__ = None  # type: ignore[assignment]

    def __repr__(self) -> str:
        return f"Observations({self._tables!r})"

    def slice_frames(self, start: int, stop: int) -> Observations:
        """Return views of the records with `start <= frame_index < stop`."""

        def slice_records(table: np.ndarray) -> np.ndarray:
            first, last = table["frame_index"].searchsorted([start, stop]).tolist()
            return table[first:last]

        return self._map_tables(slice_records)

    def shift_frames(self, offset: int) -> Observations:
        """Return the records with `offset` added to `frame_index`."""
        if not offset:
            return self
        return self._map_tables(lambda table: _reindex(table, table["frame_index"] + offset))

    def take_frames(self, frame_indexes: np.ndarray) -> Observations:
        """Return observations in which frame `i` has the records of frame `frame_indexes[i]`."""

        def take_records(table: np.ndarray) -> np.ndarray:
            indexes, new_frame_index = find_frame_records(table["frame_index"], frame_indexes)
            return _reindex(table.take(indexes), new_frame_index)

        return self._map_tables(take_records)

    def assign_to_rows(self, row_indexes: np.ndarray, time_offsets: np.ndarray) -> Observations:
        """Return observations in which the records of frame `i` belong to `row_indexes[i]`.

        Args:
            row_indexes: Non-decreasing, shape (frame_count,).
            time_offsets: Each frame's `time_offset` in seconds, shape (frame_count,).
        """

        def assign_records(table: np.ndarray) -> np.ndarray:
            frame_indexes = table["frame_index"]
            assigned = _reindex(table, row_indexes[frame_indexes])
            if "time_offset" in (table.dtype.names or ()):
                assigned["time_offset"] = time_offsets[frame_indexes]
            return assigned

        return self._map_tables(assign_records)

    def _map_tables(self, transform: Callable[[np.ndarray], np.ndarray]) -> Observations:
        """Return the transformed tables, skipping validation."""
        if not self._tables:
            return self
        observations = object.__new__(Observations)
        observations._tables = {
            name: transformed
            for name, table in self._tables.items()
            if len(transformed := transform(table))
        }
        return observations


NO_OBSERVATIONS = Observations()


def find_frame_records(
    frame_index: np.ndarray, selected_frames: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Find the records of each of `selected_frames` in the non-decreasing column `frame_index`.

    Returns:
        The index of each record, and the index of its frame in `selected_frames`.
    """
    starts = frame_index.searchsorted(selected_frames)
    counts = frame_index.searchsorted(selected_frames, "right") - starts
    selection_indexes = np.arange(len(counts)).repeat(counts)
    offsets = (starts + counts - counts.cumsum()).repeat(counts)
    return np.arange(len(selection_indexes)) + offsets, selection_indexes


def concatenate_records(blocks: list[np.ndarray]) -> np.ndarray:
    """Join one or more one-dimensional `blocks` of the same structured dtype."""
    return np.concatenate(list(map(_view_as_opaque, blocks))).view(blocks[0].dtype)


def _reindex(table: np.ndarray, frame_index: np.ndarray) -> np.ndarray:
    copy = _view_as_opaque(table).copy().view(table.dtype)
    copy["frame_index"] = frame_index
    return copy


def _view_as_opaque(table: np.ndarray) -> np.ndarray:
    """Return a view without fields, which NumPy copies much faster."""
    return table.view(np.dtype((np.void, table.dtype.itemsize)))
