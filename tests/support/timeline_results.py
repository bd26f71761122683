"""Results with given cameras, times and events, made without a scan."""

from datetime import UTC, datetime, timedelta

import numpy as np

from fastad.core.diagnostics import Diagnostic, DiagnosticCode, Severity
from fastad.core.events import Event
from fastad.core.frame_scores import ScoreSummary
from fastad.core.recording import Camera, Recording
from fastad.core.result import Result, ScanInfo, assign_start_time
from fastad.utils.timecodes import FULL_RANGE

MIDNIGHT = datetime(2026, 3, 14, tzinfo=UTC)
THRESHOLD = 3.0


def create_file_result(
    start,
    duration=60.0,
    peaks=(),
    *,
    camera="ch01",
    epoch=MIDNIGHT,
    gaps=(),
    error=None,
    time_range=FULL_RANGE,
    is_last=False,
):
    """Return the result of a file that starts `start` seconds after `epoch`.

    Args:
        start: Seconds after `epoch`. With `camera`, it determines the path and the content ID.
        duration: Seconds that were read.
        peaks: (time, score) of each event, or near miss if the score is under `THRESHOLD`.
        camera: ID and name of the camera.
        epoch: Zone-aware time, or None for a file without a clock.
        gaps: As in `Result`.
        error: The message of a read error.
        time_range: The requested part of the file.
        is_last: Whether it is the camera's last result.
    """
    content_id = f"{camera}-{start:g}"
    events = [
        Event(
            time, time + 2, time + 1, *[round(10 * time)] * 3, score, (8, 4, 16, 32), "fast",
            "speed", id=f"{content_id}-{time:g}",
        )
        for time, score in sorted(peaks)
    ]  # fmt: skip
    errors = [Diagnostic(DiagnosticCode.PARTIAL_READ, error, Severity.ERROR)] if error else []
    result = Result(
        Recording(
            f"{camera}/{camera}_{start:06g}.mp4", content_id, size_bytes=1, content_id=content_id
        ),
        ScoreSummary(round(10 * duration), duration, np.zeros((0, 2)), np.zeros((0, 6))),
        [event for event in events if event.score > THRESHOLD],
        [event for event in events if event.score <= THRESHOLD],
        Camera(camera, (320, 240), name=camera),
        ScanInfo(threshold=THRESHOLD, time_range=time_range, is_last_of_camera=is_last),
        gaps=list(gaps),
        diagnostics=errors,
    )
    if epoch is None:
        return result
    start_time = epoch.astimezone(UTC) + timedelta(seconds=start)
    return assign_start_time(result, start_time.astimezone(epoch.tzinfo))
