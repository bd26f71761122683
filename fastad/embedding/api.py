"""The `embed_tracks` entry point."""

import io
import os
import sqlite3
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, partial
from itertools import chain

import numpy as np
from PIL import Image

from fastad.core.config import RecognitionConfig
from fastad.embedding.track_images import (
    ReadTask,
    StoredTrack,
    TrackImages,
    plan_read_tasks,
    read_track_images,
)
from fastad.recognition.plugins import load_plugin
from fastad.store.database import open_index, write_transaction
from fastad.store.embeddings import (
    TrackEmbedding,
    check_encoder,
    encode_vectors,
    read_encoder,
    store_track_embedding,
)
from fastad.utils.files import StrPath
from fastad.utils.progress import ProgressCallback, ignore_progress
from fastad.utils.worker_pool import WorkerPool, count_usable_cores

# Tracks are embedded in rounds of descending score. A round reads each of its files once.
_FIRST_ROUND_TRACK_COUNT, _ROUND_GROWTH = 32, 8
_MAX_DEFAULT_READER_COUNT = 12


@dataclass
class EmbeddingSummary:
    """The outcome of `embed_tracks`.

    Attributes:
        embedded_count: Tracks that this call embedded.
        thumbnail_count: Those of them whose thumbnail was embedded, for lack of footage.
        unchanged_count: Tracks that were already embedded.
        missing_count: Tracks that have no embedding, because they have no footage or thumbnail, or
            were added during the call.
    """

    embedded_count: int = 0
    thumbnail_count: int = 0
    unchanged_count: int = 0
    missing_count: int = 0


def embed_tracks(
    directory: StrPath,
    *,
    encoder: StrPath | None = None,
    device: str = "auto",
    reembed: bool = False,
    jobs: int | None = None,
    progress: ProgressCallback = ignore_progress,
) -> EmbeddingSummary:
    """Embed and label the tracks of an index, for `search` by text, example or label.

    The most unusual tracks come first. Each batch is stored at once, so a later call does only the
    rest. It requires the `cade` extra.

    Args:
        directory: The directory that `index` filled.
        encoder: The Hugging Face ID or the directory of the model. The default is that of the
            index's embeddings, or else the plugin's.
        device: "auto", "cpu", "cuda" or "cuda:N".
        reembed: Delete the index's embeddings first, as a change of `encoder` requires.
        jobs: Number of threads that decode the footage. The default is one per core, up to 12.
        progress: As for `detect_all`.

    Raises:
        DatabaseError: The index cannot be read or written, or has another encoder's embeddings.
        PluginError: The extra is not installed, or the model cannot be loaded.
        ValueError: An option has an invalid value.
    """
    config = RecognitionConfig(encoder=encoder, device=device)
    if jobs is None:
        jobs = min(count_usable_cores(), _MAX_DEFAULT_READER_COUNT)
    pool = WorkerPool(jobs, use_threads=True)
    with open_index(directory, "write") as connection, pool:
        embedder = _TrackEmbedder(connection, config, reembed)
        pending_tracks = _list_pending_tracks(connection)
        tasks = _plan_rounds(connection, os.path.abspath(directory), pending_tracks)
        for done_count, item in enumerate(chain.from_iterable(pool.map(read_track_images, tasks))):
            progress("embedding", done_count / len(pending_tracks))
            embedder.push(item)
        embedder.flush()
        track_count, embedding_count = connection.execute(
            "SELECT (SELECT count(*) FROM tracks), (SELECT count(*) FROM embeddings)"
        ).fetchone()
    summary = embedder.summary
    summary.unchanged_count = max(0, embedding_count - summary.embedded_count)
    summary.missing_count = track_count - embedding_count
    return summary


def _list_pending_tracks(connection: sqlite3.Connection) -> list[tuple[int, int]]:
    """Return the (recording, track) row IDs to embed, by descending score.

    They include the tracks that were embedded from a thumbnail, if their file has reappeared.
    """
    pending_tracks = connection.execute(
        "SELECT recording_id, id FROM tracks WHERE id IN (SELECT id FROM tracks "
        "EXCEPT SELECT track_id FROM embeddings INDEXED BY embedding_labels) "
        "ORDER BY score DESC, id"
    ).fetchall()
    file_exists = cache(os.path.exists)
    return pending_tracks + [
        (recording_id, row_id)
        for recording_id, row_id, path in connection.execute(
            "SELECT recording_id, track_id, path FROM embeddings "
            "CROSS JOIN tracks ON tracks.id = track_id "
            "CROSS JOIN recordings ON recordings.id = recording_id "
            "WHERE is_from_thumbnail AND NOT is_live ORDER BY score DESC"
        )
        if file_exists(path)
    ]


def _plan_rounds(
    connection: sqlite3.Connection, directory: str, pending_tracks: list[tuple[int, int]]
) -> Iterator[ReadTask]:
    start, stop = 0, _FIRST_ROUND_TRACK_COUNT
    while start < len(pending_tracks):
        row_ids_by_recording = defaultdict[int, set[int]](set)
        for recording_id, row_id in pending_tracks[start:stop]:
            row_ids_by_recording[recording_id].add(row_id)
        for recording_id, row_ids in row_ids_by_recording.items():
            yield from plan_read_tasks(connection, directory, recording_id, row_ids)
        start, stop = stop, stop * _ROUND_GROWTH


class _TrackEmbedder:
    """Embeds images in batches, and commits each. It loads the encoder only if it needs it."""

    def __init__(
        self, connection: sqlite3.Connection, config: RecognitionConfig, reembed: bool
    ) -> None:
        self._connection, self.summary = connection, EmbeddingSummary()
        self._batch: list[tuple[TrackImages, bool]] = []  # and whether it is a thumbnail
        self._image_count, stored = 0, None if reembed else read_encoder(connection)
        name = config.encoder_name or (stored.name if stored else None)
        self._get_encoder = cache(partial(load_plugin().load_encoder, name, config.device))
        if reembed:
            self._get_encoder()  # if this fails, the old embeddings stay
            connection.execute("DELETE FROM embeddings")
        elif stored and stored.name != name:
            check_encoder(connection, self._get_encoder())

    def push(self, item: TrackImages) -> None:
        """Add a track. If `item` has no images, its thumbnail is embedded."""
        if is_thumbnail := not item.images:
            item = TrackImages(item.track, self._read_thumbnail(item.track))
        if item.images:
            self._batch.append((item, is_thumbnail))
            self._image_count += len(item.images)
            if self._image_count >= self._get_encoder().batch_size:
                self.flush()

    def flush(self) -> None:
        """Embed and store the added tracks."""
        if not (batch := self._batch):
            return
        self._batch, self._image_count, encoder = [], 0, self._get_encoder()
        embeddings = encoder.embed_images([image for item, _ in batch for image in item.images])
        boundaries = np.cumsum([len(item.images) for item, _ in batch])[:-1]
        track_embeddings = [
            TrackEmbedding(encoder.classify_track(rows), encode_vectors(rows), is_thumbnail)
            for (item, is_thumbnail), rows in zip(
                batch, np.split(embeddings, boundaries), strict=True
            )
        ]
        with write_transaction(self._connection):
            for (item, _), embedding in zip(batch, track_embeddings, strict=True):
                if self._is_unchanged(track := item.track):
                    store_track_embedding(
                        self._connection, encoder, track.recording_id, track.id, embedding
                    )
                    self.summary.embedded_count += 1
                    self.summary.thumbnail_count += embedding.is_from_thumbnail

    def _is_unchanged(self, track: StoredTrack) -> bool:
        """Return whether no scan has replaced `track` since it was read."""
        query = "SELECT 1 FROM tracks WHERE id = ? AND public_id = ? AND trajectory = ?"
        values = track.row_id, track.id, track.trajectory
        return bool(self._connection.execute(query, values).fetchone())

    def _read_thumbnail(self, track: StoredTrack) -> list[np.ndarray]:
        """Return the thumbnail of `track`, unless it has none or is already embedded."""
        rows = self._connection.execute(
            "SELECT image FROM thumbnails WHERE public_id = ? AND recording_id = ? "
            "AND NOT EXISTS (SELECT 1 FROM embeddings WHERE track_id = ?)",
            (track.id, track.recording_id, track.row_id),
        )
        return [np.asarray(Image.open(io.BytesIO(data)).convert("RGB")) for (data,) in rows]
