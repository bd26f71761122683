"""The `index` entry point, which scans recordings into an index and keeps no results."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime, tzinfo
from typing import TYPE_CHECKING

from fastad.batch.finished_runs import (
    IndexedVideos,
    compute_run_key,
    find_finished_run,
    save_finished_run,
)
from fastad.core.config import FitConfig, RegionLike, ScanConfig
from fastad.core.context import ExecutionContext
from fastad.core.diagnostics import Diagnostic, DiagnosticCode, Severity
from fastad.store.cameras import read_cameras
from fastad.store.database import open_index
from fastad.utils.files import StrPath
from fastad.utils.progress import ProgressCallback, ignore_progress

if TYPE_CHECKING:
    from fastad.model import Model


@dataclass(frozen=True)
class IndexedCamera:
    """What an index holds of one camera.

    Attributes:
        name: The camera's name.
        recording_count: Number of its recordings.
        seconds: Their total duration.
        track_count: Number of its tracks.
        event_count: Number of its events.
    """

    name: str
    recording_count: int
    seconds: float
    track_count: int
    event_count: int


@dataclass
class IndexSummary:
    """The outcome of `index`.

    Attributes:
        cameras: All cameras in the index, including those of earlier calls, by name.
        scanned_count: Inputs that this call scanned.
        unchanged_count: Inputs that were already in the index.
        errors: Why each incomplete input could not be read, by path.
    """

    cameras: list[IndexedCamera] = field(default_factory=list)
    scanned_count: int = 0
    unchanged_count: int = 0
    errors: dict[str, str] = field(default_factory=dict)


def index(
    inputs: StrPath | Iterable[StrPath],
    directory: StrPath,
    model: Model | None = None,
    *,
    recorded_at: datetime | str | None = None,
    time_zone: tzinfo | str | None = None,
    fps: float | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    quick: bool = False,
    progress: ProgressCallback = ignore_progress,
    grid: int | None = None,
    false_alarms: float | None = None,
    watch: Sequence[RegionLike] = (),
    ignore: Sequence[RegionLike] = (),
) -> IndexSummary:
    """Add recordings to an index, which `search` then queries without decoding them.

    Only new or changed files are scanned. The index is also what `detect` keeps in `resume`.

    Args:
        inputs: One or more paths or glob patterns.
        directory: The index directory. It is created if it is missing.
        model: As for `detect_all`.
        recorded_at: As for `detect_all`.
        time_zone: As for `detect_all`.
        fps: As for `detect_all`.
        jobs: As for `detect_all`.
        scheduler: As for `detect_all`.
        quick: As for `detect_all`.
        progress: As for `detect_all`.
        grid: As for `detect_all`.
        false_alarms: As for `detect_all`.
        watch: As for `detect_all`.
        ignore: As for `detect_all`.

    Raises:
        DatabaseError: The index cannot be read or written.
        ValueError: An option has an invalid value.
    """
    fit_config = FitConfig(grid=grid, false_alarms=false_alarms, watch=watch, ignore=ignore)
    scan_config = ScanConfig(
        fps=fps,
        jobs=jobs,
        scheduler=scheduler,
        recorded_at=recorded_at,
        time_zone=time_zone,
        resume=directory,
        quick=quick,
    )
    return update_index(inputs, model, fit_config, scan_config, ExecutionContext(progress))


def update_index(
    inputs: StrPath | Iterable[StrPath],
    model: Model | None,
    fit_config: FitConfig,
    scan_config: ScanConfig,
    context: ExecutionContext,
) -> IndexSummary:
    """Implement `index` for the directory `scan_config.resume`, reporting to `context`."""
    directory = scan_config.resume
    assert directory is not None
    paths = [inputs] if isinstance(inputs, str | os.PathLike) else list(inputs)
    run_key = compute_run_key(paths, model, fit_config, scan_config)
    if outcome := find_finished_run(directory, run_key):
        summary = IndexSummary(unchanged_count=outcome[0], errors=outcome[1])
        for path, error in summary.errors.items():
            context.report(Diagnostic(DiagnosticCode.INPUT_FAILED, error, Severity.ERROR, path))
    else:
        summary = _scan_inputs(paths, model, fit_config, scan_config, context)
        input_count = summary.scanned_count + summary.unchanged_count
        save_finished_run(directory, run_key, input_count, summary.errors)
    summary.cameras = _list_cameras(directory)
    return summary


def _scan_inputs(
    paths: list[StrPath],
    model: Model | None,
    fit_config: FitConfig,
    scan_config: ScanConfig,
    context: ExecutionContext,
) -> IndexSummary:
    from fastad.batch.pipeline import scan_recordings
    from fastad.catalog.input_filter import find_input_sources
    from fastad.core.diagnostic_reporter import DiagnosticReporter

    assert scan_config.resume is not None
    sources = find_input_sources(paths, context.report, IndexedVideos(scan_config.resume))
    summary, diagnostic_reporter = IndexSummary(), DiagnosticReporter(context.report)
    try:
        for result in scan_recordings(
            sources, model, fit_config, scan_config, context, is_incremental=True
        ):
            summary.unchanged_count += result.is_reused
            summary.scanned_count += not result.is_reused
            if result.error:
                summary.errors[result.path] = result.error
            diagnostic_reporter.add_result(result)
    finally:  # after an interruption too, since the next run skips the indexed files
        diagnostic_reporter.flush()
    return summary


def _list_cameras(directory: StrPath) -> list[IndexedCamera]:
    with open_index(directory) as connection:
        rows = connection.execute(
            """
            SELECT camera_id, count(*), total(duration),
                sum((SELECT count(*) FROM tracks WHERE recording_id = recordings.id)),
                sum((SELECT count(*) FROM events WHERE recording_id = recordings.id))
            FROM recordings WHERE camera_id NOT NULL GROUP BY camera_id
            """
        )
        names = {camera.id: camera.name for camera in read_cameras(connection)}
        cameras = [IndexedCamera(names[camera_id], *totals) for camera_id, *totals in rows]
    return sorted(cameras, key=lambda camera: camera.name)
