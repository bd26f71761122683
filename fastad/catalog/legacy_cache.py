"""The cache files of releases up to 0.6.0, which identified a file by its path and fingerprint."""

import json
import os
import shutil
from contextlib import suppress
from pathlib import Path

import numpy as np
import safetensors

from fastad.catalog.cache_store import compute_json_digest, read_fingerprint
from fastad.schemas import decode_json
from fastad.sources.base import Source


def compute_legacy_key(source: Source) -> str | None:
    """Return a digest of the path and the fingerprint of `source`, or None if it has none."""
    fingerprint = read_fingerprint(source)
    return fingerprint and compute_json_digest([os.path.abspath(source.name), fingerprint])


def read_entry_file[Schema](
    path: Path, schema: type[Schema]
) -> tuple[Schema | None, dict[str, np.ndarray]]:
    """Return the metadata of the file `path` as `schema` and its arrays, or else (None, {})."""
    with (
        suppress(FileNotFoundError, safetensors.SafetensorError, ValueError),
        safetensors.safe_open(path, "numpy") as file,
    ):
        return decode_json(json.loads(file.metadata()["facts"]), schema), file.get_tensors()
    return None, {}


def remove_probe_files(directory: Path) -> None:
    """Delete the headers, content IDs and boundaries in `directory`, which are probed again."""
    shutil.rmtree(directory / "boundaries", ignore_errors=True)
    for name in ("headers", "ids"):
        for path in directory.glob(f"{name}-*.safetensors"):
            path.unlink()
