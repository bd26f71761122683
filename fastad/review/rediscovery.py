"""Cameras and clock times for stored results that lack them, or whose options have changed."""

from dataclasses import replace
from datetime import datetime, timedelta

from fastad.catalog.start_times import read_start_times
from fastad.core.cameras import CameraFile, CameraKey, identify_cameras
from fastad.core.diagnostics import DiagnosticHandler
from fastad.core.result import Result, assign_start_time
from fastad.utils.path_times import parse_path
from fastad.utils.time_options import TimeOptions
from fastad.utils.timecodes import TimeRange

_MAX_ALIGNMENT = timedelta(minutes=1)  # by which joining files can move a start time


def assign_clocks(
    results: list[Result], options: TimeOptions, report: DiagnosticHandler
) -> list[Result]:
    """Return the single-stream `results` with the start times that `options` give.

    Without `options.recorded_at`, times are found for the results of earlier releases that have
    none, and those that were found are moved to `options.zone`. `report` gets what is ambiguous.

    Raises:
        ValueError: `options.recorded_at` does not suit the paths.
    """
    selected = [
        result
        for result in results
        if not result.alert
        and (
            options.recorded_at
            or options.zone
            or (_is_unnamed(result) and not result.recording.clock)
        )
    ]
    paths = list(dict.fromkeys(result.path for result in selected))
    starts = dict(zip(paths, read_start_times(paths, options), strict=True)) if paths else {}
    diagnostics = {
        (start.camera_key, diagnostic.code): replace(diagnostic, source=path)
        for path, start in reversed(starts.items())
        if (diagnostic := start.create_diagnostic())
    }
    for diagnostic in reversed(diagnostics.values()):
        report(diagnostic)
    updates = {
        result: assign_start_time(result, time)
        for result in selected
        if (time := starts[result.path].time)
        and (options.recorded_at or _is_compatible(time, result.recording.start_time))
    }
    return [updates.get(result, result) for result in results]


def assign_cameras(results: list[Result]) -> list[Result]:
    """Return the single-stream `results` with cameras as a scan finds them, where unnamed."""
    files = {}
    for result in filter(_is_unnamed, results):
        assert result.camera
        view, start_time = result.camera.view, result.recording.start_time
        files[result] = CameraFile(
            CameraKey.from_path(parse_path(result.path), result.recording.stream),
            result.camera.frame_size,
            view and (result.results_path, view),
            TimeRange(0, result.known_duration).shift(start_time.timestamp())
            if start_time
            else None,
        )
    by_path = {(result.path, file.key.stream): file for result, file in files.items()}
    for result, file in files.items():
        next_file = result.recording.next_file
        if next_file and (successor := by_path.get((next_file.path, file.key.stream))):
            successor.previous = file
    updates = {
        result: replace(result, camera=replace(result.camera, id=camera.id, name=camera.name))
        for result, camera in zip(files, identify_cameras(list(files.values())), strict=True)
        if result.camera
    }
    return [updates.get(result, result) for result in results]


def _is_unnamed(result: Result) -> bool:
    """Return whether `result` is of a file, and from a release that did not name cameras."""
    camera, is_file = result.camera, result.recording.size_bytes != 0 and not result.alert
    return bool(camera and is_file and camera.name is None)


def _is_compatible(time: datetime, stored: datetime | None) -> bool:
    """Return whether `stored` is absent, or is `time` read or shown in another time zone."""
    return (
        stored is None
        or abs(time.replace(tzinfo=stored.tzinfo) - stored) <= _MAX_ALIGNMENT
        or abs(time.astimezone(stored.tzinfo) - stored) <= _MAX_ALIGNMENT
    )
