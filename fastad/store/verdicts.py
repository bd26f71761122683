"""The verdicts of an index, which refer to recordings by content ID."""

import json
import os
import sqlite3
from collections.abc import Iterable
from typing import NamedTuple

from fastad.store.database import write_transaction


class StoredVerdict(NamedTuple):
    """A row of `verdicts`. Its attributes are as in `Verdict`."""

    content_id: str
    size_bytes: int | None
    start: float
    end: float
    is_normal: bool
    region: tuple[tuple[float, ...], ...]


def write_verdicts(connection: sqlite3.Connection, verdicts: Iterable[StoredVerdict]) -> None:
    """Add `verdicts` as the newest. Each replaces any on the same time range and region."""
    with write_transaction(connection):
        connection.executemany(
            "REPLACE INTO verdicts (content_id, size_bytes, start, end, is_normal, region) "
            "VALUES (?, ?, ?, ?, ?, ?)",
            [(*verdict[:-1], json.dumps(verdict.region)) for verdict in verdicts],
        )


def delete_verdict(connection: sqlite3.Connection, verdict: StoredVerdict) -> None:
    """Delete `verdict`, from `read_stored_verdicts`, within a transaction."""
    connection.execute(
        "DELETE FROM verdicts WHERE (content_id, start, end, region) = (?, ?, ?, ?)",
        (verdict.content_id, verdict.start, verdict.end, json.dumps(verdict.region)),
    )


def read_stored_verdicts(
    connection: sqlite3.Connection, file_id: str | None = None
) -> list[tuple[str, StoredVerdict]]:
    """Return the verdicts on the content ID `file_id`, or all, oldest first, after their paths."""
    rows = connection.execute(
        f"""
        SELECT (SELECT path FROM recordings WHERE public_id = content_id ORDER BY id DESC),
            content_id, verdicts.size_bytes, start, end, is_normal, region
        FROM verdicts WHERE {"content_id = ?" if file_id else "? IS NULL"} ORDER BY id
        """,
        (file_id,),
    )
    return [
        (
            os.fsdecode(path or content_id),
            StoredVerdict(
                content_id, size, start, end, bool(is_normal), tuple(map(tuple, json.loads(region)))
            ),
        )
        for path, content_id, size, start, end, is_normal, region in rows
    ]
