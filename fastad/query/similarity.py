"""Exact ranking of tracks by the similarity of their embeddings to a text or to another track."""

import json
import sqlite3
from itertools import chain
from typing import TYPE_CHECKING

import numpy as np

from fastad.errors import ConfigError
from fastad.store.embeddings import StoredEncoder, get_vector_dtype

if TYPE_CHECKING:
    from fastad.recognition.protocol import TrackEncoder

_BATCH_SIZE = 128  # tracks whose vectors, as float32, fit in the CPU's cache


def load_encoder(name: str, device: str) -> TrackEncoder:
    """Return the plugin's encoder `name` on `device`, or raise PluginError."""
    from fastad.core.config import RecognitionConfig
    from fastad.recognition.plugins import load_plugin

    return load_plugin().load_encoder(name, RecognitionConfig(device=device).device)


def read_example(
    connection: sqlite3.Connection, public_id: str, encoder: StoredEncoder
) -> tuple[np.ndarray, set[int]]:
    """Return the mean direction of a track or of an event's own track, and that track's rows.

    Raises:
        ConfigError: The index has no such track, or it is not embedded.
    """
    query = "SELECT track_ids ->> 0 FROM events WHERE public_id = ?"
    (track_id,) = connection.execute(query, (public_id,)).fetchone() or (public_id,)
    if track_id is None:
        raise ConfigError("like", f"must be an event of an object, and {public_id} has none")
    rows = connection.execute(
        "SELECT id, vectors FROM tracks LEFT JOIN embeddings ON track_id = id WHERE public_id = ?",
        (track_id,),
    ).fetchall()
    if not rows:
        problem = f"must be the ID of a track or an event in the index, got {public_id!r}"
        raise ConfigError("like", problem)
    if not (data := next((data for _, data in rows if data), None)):
        problem = f"needs an embedded track, and {public_id} is not; run `fastad index --embed`"
        raise ConfigError("like", problem)
    records = np.frombuffer(data, get_vector_dtype(encoder.dimension))
    vector = records["scale"] @ records["levels"]
    return vector / np.linalg.norm(vector), {row_id for row_id, _ in rows}


def rank_tracks(
    connection: sqlite3.Connection, row_ids: list[int], query: np.ndarray, limit: int
) -> dict[int, float]:
    """Return the `limit` highest similarities of the embedded tracks `row_ids`, in order.

    A track's similarity is the highest dot product of `query` with one of its vectors.
    """
    dtype, similarities = get_vector_dtype(len(query)), np.empty(len(row_ids), np.float32)
    for start in range(0, len(row_ids), _BATCH_SIZE):
        batch = slice(start, start + _BATCH_SIZE)
        rows = connection.execute(
            "SELECT vectors FROM json_each(?) CROSS JOIN embeddings ON track_id = value",
            (json.dumps(row_ids[batch]),),
        )
        blobs = list(chain.from_iterable(rows))
        counts = np.fromiter(map(len, blobs), np.intp) // dtype.itemsize
        records = np.frombuffer(b"".join(blobs), dtype)
        products = records["scale"] * (records["levels"].astype(np.float32) @ query)
        similarities[batch] = np.maximum.reduceat(products, counts.cumsum() - counts)
    indexes = np.argsort(-similarities, kind="stable")[:limit].tolist()
    return {row_ids[index]: float(similarities[index]) for index in indexes}
