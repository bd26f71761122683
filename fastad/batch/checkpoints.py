"""Checkpoints of the object scorer, so that a later run can continue its recording.

A checkpoint is a pickle without the model. An index may come from someone else, so loading one
admits only the scorer's own classes, and arrays in NumPy's format.
"""

import io
import pickle
import sqlite3
from compression import zstd
from contextlib import suppress
from datetime import datetime
from functools import cache
from importlib.metadata import version
from typing import Any, NamedTuple, override

import numpy as np

from fastad.batch.object_scans import ScanObjectScorer
from fastad.catalog.cache_store import CacheStore
from fastad.methods.cues.method import CueMethod
from fastad.model import Model

_STATE_MODULES = (
    "fastad.batch.object_scans",
    "fastad.core.change_log",
    "fastad.core.detections",
    "fastad.methods.objects.",
    "fastad.preprocessing.roi",
    "fastad.scoring.",
    "fastad_ext.",
)
# Scanning a shorter recording again is cheap, so only the latest of their checkpoints are kept.
_MAX_SHORT_SECONDS, _MAX_SHORT_COUNT = 3600.0, 16


class Checkpoint(NamedTuple):
    """The state of an object scorer after one file.

    Attributes:
        scan_id: The ID of that file's scored scan.
        track_id_prefix: That of the recording, which it identifies.
        is_quick: Whether the state depends on frames that were not decoded.
        end: The recording's time at the end of the file, in seconds.
        state: The result of `encode_checkpoint`.
    """

    scan_id: str
    track_id_prefix: str
    is_quick: bool
    end: float
    state: bytes


def read_checkpoint(connection: sqlite3.Connection, scan_id: str) -> Checkpoint | None:
    """Return the checkpoint after the scan `scan_id`, if this release stored an intact one."""
    row = connection.execute(
        "SELECT scan_id, track_id_prefix, is_quick, end, state FROM checkpoints "
        "WHERE scan_id = ? AND version = ?",
        (scan_id, _get_release()),
    ).fetchone()
    with suppress(pickle.UnpicklingError, zstd.ZstdError):
        if row and _StateUnpickler(row[-1], {}).load():
            return Checkpoint(row[0], row[1], bool(row[2]), *row[3:])
    return None


def save_checkpoint(store: CacheStore, checkpoint: Checkpoint, tail_start: float) -> None:
    """Store `checkpoint`, and delete the others of its recording before `tail_start` or after it.

    A quick checkpoint keeps the full ones, from which a later full scan continues.
    """
    connection, settings = store.connection, store.directory.name
    connection.execute(
        "DELETE FROM checkpoints WHERE settings = :settings AND track_id_prefix = :track_id_prefix "
        "AND (end < :tail_start AND is_quick >= :is_quick OR end >= :end AND is_quick = :is_quick)",
        checkpoint._asdict() | {"settings": settings, "tail_start": tail_start},
    )
    connection.execute(
        "INSERT INTO checkpoints VALUES (?, ?, ?, ?, ?, ?, ?)",
        (_get_release(), settings, *checkpoint),
    )
    connection.execute(
        "DELETE FROM checkpoints WHERE rowid IN "
        "(SELECT rowid FROM checkpoints WHERE end < ? ORDER BY rowid DESC LIMIT -1 OFFSET ?)",
        (_MAX_SHORT_SECONDS, _MAX_SHORT_COUNT),
    )


def encode_checkpoint(scorer: ScanObjectScorer, model: Model) -> bytes:
    """Return the compressed state of `scorer`, which was created with `model`."""
    arguments = _list_arguments(model, scorer.scorer.start_time)
    indexes = {id(value): index for index, value in enumerate(arguments) if value is not None}

    class Pickler(pickle.Pickler):
        @override
        def persistent_id(self, value: object) -> int | None:
            return indexes.get(id(value))

        @override
        def reducer_override(self, value: object) -> Any:
            if not isinstance(value, np.ndarray | np.generic):
                return NotImplemented
            np.save(array_file := io.BytesIO(), value, allow_pickle=False)
            return _load_array, (array_file.getvalue(),)

    Pickler(file := io.BytesIO()).dump(scorer)
    return zstd.compress(file.getvalue(), options={zstd.CompressionParameter.checksum_flag: 1})


def decode_checkpoint(data: bytes, model: Model, start_time: datetime | None) -> ScanObjectScorer:
    """Return the scorer from which `encode_checkpoint` made `data`, with `model`.

    Its timestamp 0 is at `start_time`.

    Raises:
        pickle.UnpicklingError: `data` refers to anything but the state of a scorer.
        zstd.ZstdError: `data` is corrupt.
    """
    scorer = _StateUnpickler(data, dict(enumerate(_list_arguments(model, start_time)))).load()
    scorer.scorer.start_time = start_time  # also if it was unknown
    return scorer


class _StateUnpickler(pickle.Unpickler):
    """Loads the compressed `data`, with `arguments` for the objects that it omits."""

    def __init__(self, data: bytes, arguments: dict[int, object]) -> None:
        super().__init__(io.BytesIO(zstd.decompress(data)))
        self._arguments = arguments

    @override
    def persistent_load(self, index: int) -> object:
        return self._arguments.get(index)

    @override
    def find_class(self, module_name: str, name: str) -> Any:
        if (module_name, name) in {("collections", "deque"), (__name__, "_load_array")}:
            return super().find_class(module_name, name)
        if module_name.startswith(_STATE_MODULES) and "." not in name:
            value = super().find_class(module_name, name)
            is_class = isinstance(value, type) and value.__module__ == module_name
            if is_class or name.startswith("__pyx_unpickle_"):
                return value
        raise pickle.UnpicklingError(f"{module_name}.{name} is not part of a scorer")


@cache
def _get_release() -> str:
    return version("fastad")


def _list_arguments(model: Model, start_time: datetime | None) -> list[object]:
    """Return the objects that a scorer refers to and that a checkpoint omits."""
    object_models = model.method.object_models if isinstance(model.method, CueMethod) else ()
    return [model, start_time, *(part.stationary_statistics for part in object_models)]


def _load_array(data: bytes) -> Any:
    array = np.load(io.BytesIO(data), allow_pickle=False)
    return array if array.ndim else array[()]
