"""Transfer of embeddings to the identical tracks of a recording that is written again."""

import io
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from PIL import Image

from fastad.core.result import Result
from fastad.store.embeddings import TrackEmbedding, add_embedding
from fastad.store.recordings import find_recording, list_superseded_recordings

_COMPARED_SIZE, _MAX_LEVEL_DIFFERENCE = (6, 6), 24  # of two thumbnails of one object
_THUMBNAIL_SQL = (
    "(SELECT image FROM thumbnails "
    "WHERE thumbnails.public_id = tracks.public_id AND recording_id = tracks.recording_id)"
)


@contextmanager
def preserve_embeddings(connection: sqlite3.Connection, result: Result) -> Iterator[None]:
    """Keep the embeddings of the tracks that the block, which writes `result`, stores again.

    A track is the same if its start and its whole trajectory are, whatever its ID. If the file's
    content has changed, it may have been overwritten, so its thumbnail must be similar too.
    """
    recording = result.recording
    identity = recording.id, result.path, recording.start_time
    old_row = find_recording(connection, *identity)
    row_ids = list_superseded_recordings(connection, result) + ([old_row.id] if old_row else [])
    stored = {
        (start, trajectory): (TrackEmbedding(*columns), public_id == recording.id, thumbnail)
        for row_id in row_ids
        for start, trajectory, public_id, thumbnail, *columns in connection.execute(
            f"SELECT round(start, 2), trajectory, recordings.public_id, {_THUMBNAIL_SQL}, label, "
            "vectors, is_from_thumbnail FROM tracks "
            "JOIN recordings ON recordings.id = recording_id "
            "JOIN embeddings ON track_id = tracks.id WHERE recording_id = ?",
            (row_id,),
        )
    }
    yield
    if not (stored and (new_row := find_recording(connection, *identity))):
        return
    for row_id, start, trajectory, thumbnail in connection.execute(
        f"SELECT id, round(start, 2), trajectory, {_THUMBNAIL_SQL} FROM tracks "
        "WHERE recording_id = ?",
        (new_row.id,),
    ).fetchall():
        if item := stored.get((start, trajectory)):
            embedding, is_same_content, old_thumbnail = item
            if is_same_content or _are_similar_images(old_thumbnail, thumbnail):
                add_embedding(connection, row_id, embedding)


def _are_similar_images(first: bytes | None, second: bytes | None) -> bool:
    if not (first and second):
        return False
    images = (Image.open(io.BytesIO(data)).convert("RGB") for data in (first, second))
    pixels = np.array([image.resize(_COMPARED_SIZE, Image.Resampling.BOX) for image in images])
    return bool(np.ptp(pixels, axis=0).max() <= _MAX_LEVEL_DIFFERENCE)
