"""The embeddings and labels of an index's tracks. It loads NumPy only for embeddings."""

import json
import sqlite3
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple, Protocol

from fastad.errors import DatabaseError

if TYPE_CHECKING:
    import numpy as np

_MAX_LEVEL = 127  # of an int8 component
_MAX_VECTOR_COUNT = 4  # of one track


class EncoderIdentity(Protocol):
    """The part of a `TrackEncoder` that indexes and runs store."""

    @property
    def name(self) -> str:
        """The name from which `Plugin.load_encoder` loads it again."""

    @property
    def id(self) -> str:
        """A digest that is equal for encoders whose embeddings can be compared."""

    @property
    def dimension(self) -> int:
        """The length of an embedding."""


class StoredEncoder(NamedTuple):
    """The `EncoderIdentity` of all embeddings in an index."""

    name: str
    id: str
    dimension: int


class TrackEmbedding(NamedTuple):
    """What an index stores of a recognized track.

    Attributes:
        label: One of `TRACK_LABELS`.
        vectors: From `encode_vectors`.
        is_from_thumbnail: Whether the footage was unreadable, so that its thumbnail was embedded.
    """

    label: str
    vectors: bytes
    is_from_thumbnail: bool = False


def encode_vectors(embeddings: np.ndarray) -> bytes:
    """Return a track's `embeddings`, of shape (crops, dimension), in `get_vector_dtype`.

    Of over `_MAX_VECTOR_COUNT` rows, it keeps the first, the last and evenly spaced others.
    """
    import numpy as np

    count = min(len(embeddings), _MAX_VECTOR_COUNT)
    vectors = embeddings[np.linspace(0, len(embeddings) - 1, count).round().astype(int)]
    max_values = np.abs(vectors).max(axis=1, keepdims=True).clip(1e-12)
    levels = np.rint(vectors * _MAX_LEVEL / max_values)
    records = np.zeros(len(vectors), get_vector_dtype(vectors.shape[1]))
    records["levels"], records["scale"] = levels, 1 / np.linalg.norm(levels, axis=1).clip(1)
    return records.tobytes()


def get_vector_dtype(dimension: int) -> np.dtype:
    """Return the layout of one stored unit vector, which is `scale` times `levels`."""
    import numpy as np

    return np.dtype([("scale", "<f4"), ("levels", "i1", (dimension,))])


def read_encoder(connection: sqlite3.Connection) -> StoredEncoder | None:
    """Return the encoder of the index's embeddings, or None if it has none."""
    row = connection.execute(
        "SELECT name, id, dimension FROM encoder WHERE EXISTS (SELECT 1 FROM embeddings)"
    ).fetchone()
    return StoredEncoder(json.loads(row[0]), *row[1:]) if row else None


def check_encoder(connection: sqlite3.Connection, encoder: EncoderIdentity) -> None:
    """Raise DatabaseError if the index has embeddings that those of `encoder` do not match."""
    if (stored := read_encoder(connection)) and stored.id != encoder.id:
        difference = "another version of" if stored.name == encoder.name else "the encoder"
        raise DatabaseError(
            f"the index was embedded with {difference} {stored.name}, which is incompatible with "
            "this encoder; use that one, or replace the embeddings with `fastad index --reembed`"
        )


def store_track_embedding(
    connection: sqlite3.Connection,
    encoder: EncoderIdentity,
    recording_id: int,
    track_id: str,
    embedding: TrackEmbedding,
) -> None:
    """Insert or replace a track's `embedding` within a transaction, if the index has that track.

    Args:
        connection: The index.
        encoder: The encoder that computed it.
        recording_id: The row of `recordings` in which the track starts.
        track_id: The track's public ID.
        embedding: Its label and vectors.

    Raises:
        DatabaseError: As for `check_encoder`.
    """
    identity = StoredEncoder(encoder.name, encoder.id, encoder.dimension)
    if read_encoder(connection) != identity:
        check_encoder(connection, encoder)
        connection.execute("DELETE FROM encoder")
        connection.execute(
            "INSERT INTO encoder VALUES (?, ?, ?)", (json.dumps(encoder.name), *identity[1:])
        )
    connection.execute(
        "REPLACE INTO embeddings (track_id, label, vectors, is_from_thumbnail) "
        "SELECT id, ?, ?, ? FROM tracks WHERE recording_id = ? AND public_id = ?",
        (*embedding, recording_id, track_id),
    )


def read_embeddings(
    connection: sqlite3.Connection, recording_id: int, track_ids: Sequence[str]
) -> dict[str, TrackEmbedding]:
    """Return the embeddings that the tracks `track_ids` of the row `recording_id` have, by ID."""
    rows = connection.execute(
        "SELECT public_id, label, vectors, is_from_thumbnail FROM tracks "
        "CROSS JOIN embeddings ON track_id = id "
        "WHERE recording_id = ? AND public_id IN (SELECT value FROM json_each(?))",
        (recording_id, json.dumps(track_ids)),
    )
    return {track_id: TrackEmbedding(*columns) for track_id, *columns in rows}


def add_embedding(connection: sqlite3.Connection, row_id: int, embedding: TrackEmbedding) -> None:
    """Give the row `row_id` of `tracks` an `embedding` that was read in the same transaction."""
    connection.execute(
        "REPLACE INTO embeddings (track_id, label, vectors, is_from_thumbnail) VALUES (?, ?, ?, ?)",
        (row_id, *embedding),
    )
