"""Storage of the change log, in the tables `changes` and `snapshots`."""

import sqlite3
from collections.abc import Iterator
from compression import zstd
from functools import lru_cache
from typing import Any

from fastad.core.change_log import CellGrid, ChangeLog, SceneChange, Snapshot
from fastad.store.database import write_transaction

GRID_COLUMNS = "left, top, right, bottom, row_count, column_count"


class ChangeLogWriter:
    """Appends the consecutive logs of one `ChangeLogger` to the index of `connection`.

    Attributes:
        previous_id: The row of `recordings` whose provisional records the next log replaces.
    """

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        self.previous_id: int | None = None

    def write(self, recording_id: int, log: ChangeLog) -> None:
        """Add `log` to the row `recording_id` of `recordings`, in place of another writer's."""
        with write_transaction(self._connection):
            for table_name in ("changes", "snapshots"):
                self._connection.execute(
                    f"DELETE FROM {table_name} WHERE recording_id = :previous AND is_provisional "
                    "OR recording_id = :current AND :current IS NOT :previous",
                    {"previous": self.previous_id, "current": recording_id},
                )
            for index, record in enumerate(log.records + log.provisional_records):
                table_name, values = _to_row(record)
                self._connection.execute(
                    f"INSERT INTO {table_name} VALUES (NULL, ?, ?{', ?' * len(values)})",
                    (recording_id, index >= len(log.records), *values),
                )
        self.previous_id = recording_id


def read_snapshot_levels(
    connection: sqlite3.Connection, row_ids: list[int]
) -> Iterator[tuple[CellGrid, bytes]]:
    """Yield the `grid` and the `levels` of each of the rows `row_ids` of `snapshots`."""
    for row in connection.execute(  # CROSS JOIN keeps the order of the IDs
        f"SELECT {GRID_COLUMNS}, levels FROM json_each(?) "
        "CROSS JOIN snapshots ON snapshots.id = value",
        (str(row_ids),),
    ):
        yield to_cell_grid(row[:-1]), row[-1]


def read_snapshot_ages(connection: sqlite3.Connection, row_id: int) -> bytes:
    """Return the `ages` of the row `row_id` of `snapshots`."""
    (data,) = connection.execute("SELECT ages FROM snapshots WHERE id = ?", (row_id,)).fetchone()
    return zstd.decompress(data)


@lru_cache(16)
def to_cell_grid(values: tuple[Any, ...]) -> CellGrid:
    """Return the grid whose `GRID_COLUMNS` are `values`."""
    return CellGrid(values[:4], values[4:])


def _to_row(record: SceneChange | Snapshot) -> tuple[str, tuple[object, ...]]:
    """Return the table of `record`, and its values after `is_provisional`."""
    grid = *record.grid.bounds, *record.grid.shape
    if isinstance(record, SceneChange):
        return "changes", (*record[:5], *grid, record.planes)
    return "snapshots", (*record[:3], *grid, record.levels, zstd.compress(record.ages))
