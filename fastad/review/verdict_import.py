"""The `add_verdicts` entry point, which stores verdict files in an index."""

import os
import sqlite3
from collections.abc import Iterable
from pathlib import PureWindowsPath

import numpy as np

from fastad.core.diagnostics import DiagnosticHandler, create_diagnostic_handler
from fastad.core.frame_scores import ScoreSummary
from fastad.core.recording import Camera, Recording
from fastad.core.result import Result
from fastad.errors import LabelError
from fastad.labels.index_verdicts import mark_covered_events
from fastad.labels.verdicts import Verdict, read_verdicts
from fastad.review.verdict_assignment import match_verdicts
from fastad.sources.video_file import VideoFile
from fastad.store.clips import find_clip_file
from fastad.store.database import open_index, write_transaction
from fastad.store.recordings import read_stored_result
from fastad.store.verdicts import StoredVerdict, write_verdicts
from fastad.utils.files import StrPath
from fastad.utils.progress import NoteCallback
from fastad.video.frames import DEFAULT_FPS


def add_verdicts(
    directory: StrPath,
    verdicts: StrPath | Iterable[StrPath],
    *,
    on_note: NoteCallback | None = None,
) -> int:
    """Store verdicts in an index, whose directory can then be passed in place of a verdict file.

    A verdict supersedes an earlier one on the same event.

    Args:
        directory: The index directory.
        verdicts: One or more verdict files.
        on_note: Called with the text of each warning. By default, they are logged.

    Returns:
        The number of verdicts stored. Those on videos that are not in the index are skipped.

    Raises:
        DatabaseError: The index cannot be read or written.
        LabelError: A file is invalid, or matches none of the index's recordings.
    """
    return import_verdicts(directory, verdicts, create_diagnostic_handler(None, on_note))


def import_verdicts(
    directory: StrPath, paths: StrPath | Iterable[StrPath], report: DiagnosticHandler
) -> int:
    """Implement `add_verdicts` for the files `paths`, reporting to `report`."""
    verdicts = read_verdicts(paths)
    with open_index(directory, "write") as connection:
        results = _load_candidate_results(connection, verdicts)
        results += (clips := find_clip_results(connection, verdicts))
        if verdicts and not results:
            raise LabelError(
                f"{verdicts[0].location}: {verdicts[0].video_path!r} is not in the index"
            )
        stored_verdicts = {  # copies of a recording match the same verdict
            StoredVerdict(
                content_id,
                result.recording.size_bytes,
                *verdict.time_range,
                verdict.is_normal,
                verdict.region,
            ): None
            for result, result_verdicts in match_verdicts(verdicts, results, report).items()
            if (content_id := result.recording.content_id)
            for verdict in result_verdicts
        }
        with write_transaction(connection):
            for clip in clips:  # retention deletes one only while it holds the write lock
                if not os.path.isfile(clip.path):
                    raise LabelError(f"{clip.path}: retention has just deleted this clip")
            write_verdicts(connection, stored_verdicts)
            mark_covered_events(connection, overwrites=True)
    return len(stored_verdicts)


def find_clip_results(connection: sqlite3.Connection, verdicts: list[Verdict]) -> list[Result]:
    """Return an empty result for each clip of `watch` with the size or the name in `verdicts`."""
    sizes = {verdict.size_bytes for verdict in verdicts}
    names = {PureWindowsPath(verdict.video_path).name for verdict in verdicts}
    results = []
    for event_id, duration, camera_id, camera_name in connection.execute(
        "SELECT event_id, max(end_time - start_time), public_id, name FROM clips "
        "JOIN cameras ON cameras.id = camera_id GROUP BY path"
    ):
        if not (path := find_clip_file(connection, event_id)):
            continue
        if (clip := VideoFile(path)).size_bytes in sizes or os.path.basename(path) in names:
            content_id, frame_count = clip.content_id, round(DEFAULT_FPS * duration)
            results.append(
                Result(
                    Recording(path, content_id, size_bytes=clip.size_bytes, content_id=content_id),
                    ScoreSummary(frame_count, duration, np.zeros((0, 2)), np.zeros((0, 6))),
                    camera=Camera(camera_id, name=camera_name),
                )
            )
    return results


def _load_candidate_results(
    connection: sqlite3.Connection, verdicts: list[Verdict]
) -> list[Result]:
    """Return the results that have the content ID or the file name of one of `verdicts`."""
    content_ids = {verdict.content_id for verdict in verdicts}
    names = {  # a Windows path takes either separator
        name.casefold()
        for path in (PureWindowsPath(v.video_path) for v in verdicts if not v.content_id)
        for name in (path.name, path.stem)
    }
    results = []
    for row_id, content_id, encoded_path in connection.execute(
        "SELECT id, public_id, path FROM recordings WHERE public_id NOT NULL ORDER BY path, stream"
    ).fetchall():
        is_candidate = content_id in content_ids or (
            names and PureWindowsPath(os.fsdecode(encoded_path)).stem.casefold() in names
        )
        if is_candidate and (result := read_stored_result(connection, row_id)):
            results.append(result)
    return results
