"""The cache entries in an index, which are keyed by the content of their files."""

import hashlib
import json
import os
import sqlite3
from collections.abc import Iterable
from compression import zstd
from contextlib import suppress
from pathlib import Path

import numpy as np
import safetensors.numpy

from fastad.core.context import ExecutionContext
from fastad.schemas import decode_json, encode_json
from fastad.sources.base import Source
from fastad.store.database import write_transaction
from fastad.utils.files import StrPath
from fastad.video.frames import FrameRate

_DIRECTORY_VERSION = 2  # part of each directory's name, so a change would abandon stored models
CACHE_VERSION = 4  # increment when the same model would give other rows, or a probe other values


class CacheStore:
    """The cache entries for one set of settings.

    Args:
        connection: The index.
        root_directory: The index directory.
        settings: JSON value that identifies the model or the training options.
        frame_rate: Frame rate of inputs that have no timestamps.

    Attributes:
        connection: As passed.
        directory: The subdirectory for the models of `settings` and `frame_rate`.
    """

    def __init__(
        self,
        connection: sqlite3.Connection,
        root_directory: StrPath,
        settings: object,
        frame_rate: FrameRate,
    ) -> None:
        hashed_values = [_DIRECTORY_VERSION, [settings, [frame_rate.fps, frame_rate.is_assumed]]]
        self.connection = connection
        self.directory = Path(root_directory, compute_json_digest(hashed_values))
        self._content_ids: dict[Source, str | None] = {}

    def identify_sources(self, sources: Iterable[Source], context: ExecutionContext) -> None:
        """Find the content IDs of `sources`, reading only the files that are new or modified.

        Call it before the scan, so that a file that changes meanwhile is scanned again in the next
        run. The entries of content that has been overwritten are deleted.
        """
        fingerprints = dict[Source, str]()
        for source in sources:
            if source not in self._content_ids and not self.recognize_source(source):
                self._content_ids[source] = None
                if fingerprint := read_fingerprint(source):
                    fingerprints[source] = fingerprint
        if fingerprints:
            self._content_ids |= read_content_ids(list(fingerprints), context)
            self._save_files(fingerprints)

    def recognize_source(self, source: Source) -> str | None:
        """Return the content ID of `source` if it is unchanged since an earlier run, or None."""
        row = self.connection.execute(
            "SELECT content_id FROM files WHERE location = ? AND fingerprint = ?",
            (os.fsencode(source.location), read_fingerprint(source)),
        ).fetchone()
        if row:
            self._content_ids[source] = row[0]
        return row[0] if row else None

    def get_content_id(self, source: Source) -> str | None:
        """Return the ID that `identify_sources` found for `source`, or None if it is not a file."""
        return self._content_ids.get(source)

    def read_entry[Schema](
        self, source: Source, name: str, schema: type[Schema], with_arrays: bool = True
    ) -> tuple[Schema | None, dict[str, np.ndarray]]:
        """Return the metadata of the entry `name` of `source`, and its arrays if `with_arrays`.

        A missing entry gives (None, {}), so that the caller recomputes it. So does one that is
        corrupt or does not match `schema`, which is deleted.
        """
        row = self.connection.execute(
            f"SELECT metadata, {'arrays' if with_arrays else 'NULL'} FROM cache_entries "
            "WHERE content_id = ? AND settings = ? AND name = ? AND version = ?",
            (*self._get_key(source, name), CACHE_VERSION),
        ).fetchone()
        if row is None:
            return None, {}
        with suppress(ValueError, zstd.ZstdError):
            return decode_json(json.loads(row[0]), schema), decode_arrays(row[1])
        self.delete_entry(source, name)
        return None, {}

    def has_entry(self, source: Source, name: str) -> bool:
        """Return whether `source` has an entry `name`."""
        query = "SELECT 1 FROM cache_entries WHERE content_id = ? AND settings = ? AND name = ?"
        return bool(self.connection.execute(query, self._get_key(source, name)).fetchone())

    def write_entry(
        self, source: Source, name: str, metadata: object, arrays: dict[str, np.ndarray]
    ) -> None:
        """Store `metadata` and `arrays` as the entry `name` of `source`, if that is a file."""
        if self.get_content_id(source):
            text = json.dumps(encode_json(metadata), separators=(",", ":"))
            self.connection.execute(
                "REPLACE INTO cache_entries VALUES (?, ?, ?, ?, ?, ?)",
                (*self._get_key(source, name), CACHE_VERSION, text, _encode_arrays(arrays)),
            )

    def delete_entry(self, source: Source, name: str) -> None:
        """Delete the entry `name` of `source`, if it exists."""
        self.connection.execute(
            "DELETE FROM cache_entries WHERE content_id = ? AND settings = ? AND name = ?",
            self._get_key(source, name),
        )

    def _get_key(self, source: Source, name: str) -> tuple[str | None, str, str]:
        return self.get_content_id(source), self.directory.name, name

    def _save_files(self, fingerprints: dict[Source, str]) -> None:
        connection, replaced_ids = self.connection, []
        with write_transaction(connection):
            for source, fingerprint in fingerprints.items():
                if content_id := self._content_ids[source]:
                    location = os.fsencode(source.location)
                    replaced_ids += connection.execute(
                        "DELETE FROM files WHERE location = ? RETURNING content_id", (location,)
                    ).fetchall()
                    connection.execute(
                        "INSERT INTO files VALUES (?, ?, ?)", (location, fingerprint, content_id)
                    )
            connection.executemany(
                "DELETE FROM cache_entries WHERE content_id = ?1 "
                "AND NOT EXISTS (SELECT 1 FROM files WHERE content_id = ?1)",
                replaced_ids,
            )


def compute_json_digest(value: object) -> str:
    """Return the first 24 hex digits of the SHA-256 of `value` as JSON with sorted keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:24]


def read_content_ids(sources: list[Source], context: ExecutionContext) -> dict[Source, str | None]:
    """Return the `content_id` of each of `sources`, which the workers of `context` compute."""
    content_ids = dict[Source, str | None]()
    results = context.pool.map_batched(_get_content_id, sources, get_name=lambda item: item.name)
    for source, content_id in zip(sources, results, strict=True):
        content_ids[source] = content_id
        context.progress("looking for copies", len(content_ids) / len(sources))
    return content_ids


def read_fingerprint(source: Source) -> str | None:
    """Return `source.compute_fingerprint()`, or None if its files cannot be accessed."""
    with suppress(OSError):
        return source.compute_fingerprint()
    return None


def _get_content_id(source: Source) -> str | None:
    return source.content_id


def _encode_arrays(arrays: dict[str, np.ndarray]) -> bytes | None:
    """Compress `arrays`, with the bytes of times and indexes as shuffled differences."""
    if not arrays:
        return None
    filtered = dict(arrays)
    for name, array in arrays.items():
        if _is_delta_coded(array):
            values = array.view(f"u{array.itemsize}")
            differences = np.diff(values, prepend=values.dtype.type(0))
            shuffled = differences.view(np.uint8).reshape(-1, array.itemsize).T.ravel()
            filtered[name] = shuffled.view(array.dtype)
    options: dict[int, int] = {zstd.CompressionParameter.checksum_flag: 1}
    return zstd.compress(safetensors.numpy.save(filtered), options=options)


def decode_arrays(data: bytes | None) -> dict[str, np.ndarray]:
    """Return the arrays in `data`, a value of the column `cache_entries.arrays`."""
    arrays = safetensors.numpy.load(zstd.decompress(data)) if data else {}
    for name, array in arrays.items():
        if _is_delta_coded(array):
            unshuffled = array.view(np.uint8).reshape(array.itemsize, -1).T.ravel()
            differences = unshuffled.view(f"u{array.itemsize}")
            arrays[name] = differences.cumsum(dtype=differences.dtype).view(array.dtype)
    return arrays


def _is_delta_coded(array: np.ndarray) -> bool:
    return array.ndim == 1 and (array.dtype.kind == "i" or array.itemsize == 8)
