"""Recognition of the calls and the files that an index has seen, without opening a video.

Any write of a recording deletes the finished runs, so one that remains describes the index.
"""

import errno
import glob
import hashlib
import json
import os
import time
from collections.abc import Container, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, override

import numpy as np

from fastad.core.config import FitConfig, ScanConfig
from fastad.store.database import has_unfinished_scan, open_index
from fastad.utils.files import DATABASE_NAME, StrPath, get_file_signature

if TYPE_CHECKING:
    from fastad.model import Model


class IndexedVideos(Container[str]):
    """The paths of the files that the index in `directory` has, if they are unchanged."""

    def __init__(self, directory: StrPath) -> None:
        self._fingerprints: dict[bytes, str] = {}
        if Path(directory, DATABASE_NAME).exists():
            with open_index(directory) as connection:
                self._fingerprints.update(
                    connection.execute(
                        "SELECT path, fingerprint FROM files JOIN recordings "
                        "ON path = location AND public_id = content_id"
                    )
                )

    @override
    def __contains__(self, path: object) -> bool:
        fingerprint = self._fingerprints.get(os.fsencode(os.path.abspath(str(path))))
        with suppress(OSError):
            return fingerprint is not None and fingerprint == get_file_signature(str(path))
        return False


def compute_run_key(
    paths: Sequence[StrPath], model: Model | None, fit_config: FitConfig, scan_config: ScanConfig
) -> str | None:
    """Return a digest of the options, and of the name, size and times of every file in `paths`.

    Returns:
        None if a path is a pipe, is the index directory or cannot be listed.
    """
    regions = [*fit_config.watch, *fit_config.ignore]
    options = [
        paths,
        model and (model.compute_digest(), model.threshold),
        fit_config,
        replace(scan_config, jobs=None, scheduler=None, resume=None),
        (time.tzname, time.timezone),
        [region.tobytes() for region in regions if isinstance(region, np.ndarray)],
    ]
    digest = hashlib.sha256(ascii(options).encode())
    visited_paths = {os.path.realpath(scan_config.resume or "")}
    try:
        matches = [
            os.fspath(item)
            for item in regions
            if isinstance(item, str | os.PathLike) and os.path.isfile(item)
        ]
        for path in [os.fspath(item) for item in paths]:
            matches += [path] if os.path.lexists(path) else sorted(glob.glob(path)) or [path]
        for path in map(os.path.abspath, matches):
            if not os.path.isfile(path) and (
                not os.path.isdir(path) or os.path.realpath(path) in visited_paths
            ):
                return None
            for entry in _list_entries(path, os.path.isdir(path), visited_paths):
                digest.update(os.fsencode(entry))
    except OSError, TypeError, ValueError:
        return None
    return digest.hexdigest()


def find_finished_run(directory: StrPath, run_key: str | None) -> tuple[int, dict[str, str]] | None:
    """Return the input count and the errors of the run `run_key`, if it need not be repeated."""
    if not (run_key and Path(directory, DATABASE_NAME).exists()) or has_unfinished_scan(directory):
        return None
    with open_index(directory) as connection:
        row = connection.execute(
            "SELECT input_count, errors FROM runs WHERE key = ? AND model_names = ?",
            (run_key, _list_model_names(directory)),
        ).fetchone()
    return (row[0], json.loads(row[1])) if row else None


def save_finished_run(
    directory: StrPath, run_key: str | None, input_count: int, errors: dict[str, str]
) -> None:
    """Record the run `run_key`, unless one of its `errors` is the system's and may not recur."""
    causes = "\n".join(errors.values())
    codes = errno.errorcode.keys() - {errno.EINVAL, errno.EPERM}  # FFmpeg uses these for bad data
    if run_key and not any(os.strerror(code) in causes for code in codes):
        with open_index(directory, "write") as connection:
            connection.execute(
                "REPLACE INTO runs VALUES (?, ?, ?, ?)",
                (run_key, _list_model_names(directory), input_count, json.dumps(errors)),
            )


def _list_model_names(directory: StrPath) -> str:
    return json.dumps(sorted(glob.glob("*/*.model", root_dir=directory)))


def _list_entries(path: str, is_directory: bool, visited_paths: set[str]) -> Iterator[str]:
    if not is_directory:
        status = os.stat(path)
        yield f"{path}\0{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}\0"
    elif (real_path := os.path.realpath(path)) not in visited_paths:
        visited_paths.add(real_path)
        with os.scandir(path) as entries:
            children = [(entry.path, entry.is_dir()) for entry in entries if entry.name[0] != "."]
        for child in sorted(children):
            yield from _list_entries(*child, visited_paths)
