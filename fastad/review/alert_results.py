"""Conversion of live alerts to results.

Each event becomes one result whose recording is the event's clip, with times relative to that
clip. Previews, verdicts and model updates then treat it like any other video file.
"""

import os
import re
from collections.abc import Iterable
from contextlib import closing, suppress
from dataclasses import replace
from datetime import timedelta
from typing import NamedTuple

import numpy as np

from fastad.core.alerts import Alert
from fastad.core.events import shift_event
from fastad.core.frame_scores import ScoreSummary
from fastad.core.recording import Camera, Recording, WallClock, compute_id
from fastad.core.result import AlertInfo, Result, ScanInfo
from fastad.errors import InputError
from fastad.export.previews import read_snapshot
from fastad.export.rendering import FrameRenderer, convert_to_pil_image, fit_size_to_budget
from fastad.sources.video_file import VideoFile
from fastad.sources.video_segment import read_segment
from fastad.utils.timecodes import CLIP_PADDING_SECONDS, TimeRange
from fastad.utils.worker_pool import WorkerPool

_ALIGNMENT_PIXELS, _MAX_ALIGNMENT_SECONDS = 320 * 240, 120.0


class LoadedAlert(NamedTuple):
    """An alert, and the file that it was read from or ""."""

    alert: Alert
    results_path: str


def convert_alerts(alerts: Iterable[LoadedAlert], jobs: int | None) -> list[Result]:
    """Return one result per event in `alerts`, in time order, using `jobs` worker processes."""
    alerts_by_event = dict[tuple[str, str], list[LoadedAlert]]()
    for loaded in sorted(alerts, key=lambda loaded: loaded.alert.state == "closed"):
        alerts_by_event.setdefault((loaded.alert.source, loaded.alert.id), []).append(loaded)
    if not alerts_by_event:
        return []
    groups = sorted(alerts_by_event.values(), key=lambda group: group[0].alert.time.timestamp())
    with WorkerPool(jobs) as pool:
        return list(
            pool.map_batched(_convert_event, groups, get_name=lambda group: group[0].alert.id)
        )


def _convert_event(group: list[LoadedAlert]) -> Result:
    """Convert the alerts of one event, of which the open ones come first. Runs in a worker."""
    (first, _), (last, results_path) = group[0], group[-1]
    snapshot_path = _resolve_path(last.snapshot or first.snapshot, results_path)
    frame_size, clip_error = last.frame_size, None
    try:
        recording, offset = _find_clip(first, last, snapshot_path, results_path)
    except InputError as error:
        recording, offset, clip_error = Recording(last.id, last.id), last.event.start, error.cause
    if frame_size is None and snapshot_path:
        with suppress(InputError):
            frame_size = read_snapshot(snapshot_path).size
    event = shift_event(last.event, -offset)
    start_time = last.time - timedelta(seconds=event.start)
    event = replace(event, start=max(0.0, event.start))  # it may be dated before its clip
    peaks = {alert.event.peak: alert.event for alert in (first, last)}
    trajectory = [[round(t - offset, 3), peaks[t].score, *peaks[t].box] for t in sorted(peaks)]
    return Result(
        replace(recording, clock=WallClock.from_start(start_time, event.end)),
        ScoreSummary(
            event.last_frame - event.first_frame + 1,
            event.end,
            np.zeros((0, 2)),
            np.array(trajectory, float),
        ),
        [replace(event, stream=0)],  # a clip has one video stream
        camera=Camera(compute_id(last.source.encode(errors="surrogatepass")), frame_size),
        scan=ScanInfo(threshold=last.threshold, time_range=TimeRange(event.start)),
        alert=AlertInfo(last.source, last.state == "closed", snapshot_path, offset, clip_error),
        results_path=results_path,
    )


def _resolve_path(path: str | None, results_path: str) -> str | None:
    """Return `path`, or if it is missing, its longest suffix that exists beside `results_path`.

    The file name contains the alert's ID, so it identifies the file in a moved directory.
    """
    if path is None or os.path.isfile(path):
        return path
    directory, parts = os.path.dirname(results_path), re.split(r"[/\\]", path)
    candidates = (os.path.join(directory, *parts[index:]) for index in range(len(parts)))
    return next(filter(os.path.isfile, candidates), path)


def _find_clip(
    first: Alert, last: Alert, snapshot_path: str | None, results_path: str
) -> tuple[Recording, float]:
    """Return an event's clip, and its start in camera time, or raise InputError with the cause."""
    if (path := _resolve_path(last.clip or first.clip, results_path)) is None:
        raise InputError(last.id, "watch saved no clip of this event; that requires --clips")
    clip = VideoFile(path)
    if not (os.path.isfile(path) and (content_id := clip.content_id)):
        raise InputError(last.id, f"its clip {path} was not saved, or has been moved")
    if (start := last.clip_start) is None:
        if first.state != "open" or not (snapshot_path and os.path.isfile(snapshot_path)):
            cause = f"the start time of its clip {path} needs the open alert and the snapshot"
            raise InputError(last.id, cause)
        start = first.event.peak - _find_snapshot_time(clip, snapshot_path, first)
    recording = Recording(path, content_id, size_bytes=clip.size_bytes, content_id=content_id)
    return recording, round(
        min(start, last.event.peak if last.event.trajectory else last.event.start), 3
    )


def _find_snapshot_time(clip: VideoFile, snapshot_path: str, open_alert: Alert) -> float:
    """Return the time in `clip` of the frame that is most similar to the snapshot.

    Releases up to 0.3.0 did not store when a clip starts, which depends on `--lead` and on the
    keyframes. The snapshot shows the peak of `open_alert`, so it aligns the two timelines.
    """
    snapshot, event = read_snapshot(snapshot_path), open_alert.event
    renderer = FrameRenderer(fit_size_to_budget(snapshot.size, _ALIGNMENT_PIXELS))
    expected = np.asarray(snapshot.convert("L").resize(renderer.frame_size), np.float32)
    default_time = min(event.peak, CLIP_PADDING_SECONDS + event.peak - event.start)
    candidates = []
    search_range = TimeRange(0.0, min(event.peak + 0.01, _MAX_ALIGNMENT_SECONDS))
    with closing(read_segment(clip, search_range)) as frames:
        for time, frame in frames:
            actual = np.asarray(convert_to_pil_image(renderer.render_frame(frame)).convert("L"))
            error = round(float(np.square(actual - expected).mean()), 1)
            candidates.append((error, abs(time - default_time), time))  # static frames are tied
    return min(candidates)[2]
