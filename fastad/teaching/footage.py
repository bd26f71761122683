"""The detector's scores of any part of an index's footage."""

import json
import os
import sqlite3
from compression import zstd
from contextlib import suppress
from functools import cache, lru_cache
from glob import escape
from pathlib import Path

import numpy as np

from fastad.batch.pipeline import scan_recordings
from fastad.batch.stored_frames import decode_columns
from fastad.catalog.cache_store import CACHE_VERSION, decode_arrays
from fastad.core.config import FitConfig, ScanConfig
from fastad.core.context import ExecutionContext
from fastad.core.detections import Reason
from fastad.core.frame_scores import FrameScores
from fastad.core.result import Result
from fastad.errors import InputError
from fastad.live.addresses import CameraAddress
from fastad.model import Model, load
from fastad.schemas import decode_json
from fastad.schemas.resume import ScanSchema
from fastad.sources.base import Source
from fastad.teaching.excerpts import Excerpt, sample_recording
from fastad.utils.files import get_default_state_directory
from fastad.utils.timecodes import TimeRange


class IndexedFootage:
    """Reads the cached scans of an index, and scans the footage that has none.

    Args:
        connection: The index.
        directory: Its directory.
        model: Scans the footage that has no cached scan, instead of the model that is found for it.
    """

    def __init__(self, connection: sqlite3.Connection, directory: str, model: Model | None) -> None:
        self._connection, self._directory, self._model = connection, directory, model
        self._read_cached_frames = lru_cache(4)(self._decode_cached_frames)
        self._load_model = cache(load)

    def read_excerpt(self, result: Result, time_range: TimeRange) -> tuple[Excerpt, np.ndarray]:
        """Return the `sample_recording` of `time_range` of `result`.

        Raises:
            InputError: The file of `result` is missing or has changed, or cannot be scanned.
        """
        if not os.path.exists(result.path):
            raise InputError(result.path, "the file is gone; if it has moved, index it again")

        def scan_file(source: Source, file_range: TimeRange) -> FrameScores:
            if frames := self._read_cached_frames(source.content_id):
                return frames
            start, end = max(0, file_range.start), file_range.end
            config = ScanConfig(start=start, end=end, fps=result.recording.fps, jobs=1)
            model = self._find_model(result)
            (scanned,) = scan_recordings([source], model, FitConfig(), config, ExecutionContext())
            if isinstance(scanned.frames, FrameScores) and scanned.frames:
                return scanned.frames
            raise InputError(source.name, str(scanned.error))

        return sample_recording(result, time_range, scan_file)

    def _decode_cached_frames(self, content_id: str | None) -> FrameScores | None:
        """Return the scored scan that the index's records of `content_id` come from, if any."""
        for text, data in self._connection.execute(
            "SELECT metadata, arrays FROM cache_entries JOIN recordings ON public_id = content_id "
            "WHERE content_id = ? AND version = ? AND name GLOB 'scored*' "
            "AND result_key GLOB json_extract(metadata, '$.key') || ' *'",
            (content_id, CACHE_VERSION),
        ):
            with suppress(ValueError, zstd.ZstdError):
                cues = decode_json(json.loads(text), ScanSchema).cues
                return decode_columns(decode_arrays(data), tuple(Reason(cue, "") for cue in cues))
        return None

    def _find_model(self, result: Result) -> Model:
        """Return the given model, or else the one that `index` or `watch` fitted for `result`."""
        if self._model:
            return self._model
        paths = [
            Path(self._directory, settings, name)
            for settings, name in self._connection.execute(
                "SELECT settings, json_extract(metadata, '$.model') AS model FROM cache_entries "
                "WHERE content_id = ? AND model != ''",
                (result.recording.content_id,),
            )
        ]
        if result.camera and result.camera.name and not result.results_path:  # a clip of `watch`
            stem = escape(CameraAddress(result.camera.name, "").file_stem)
            for state_directory in self._directory, get_default_state_directory():
                paths += Path(state_directory).glob(f"{stem}-{'[0-9a-f]' * 8}/camera.model")
        if not (paths := list(filter(Path.is_file, paths))):
            raise InputError(result.path, "the index has no scan of it; give its camera's --model")
        return self._load_model(max(paths, key=os.path.getmtime))
