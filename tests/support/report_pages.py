"""Synthetic results for tests of the report page, and readers of what the page draws."""

from dataclasses import replace
from datetime import datetime
from zoneinfo import ZoneInfo

import numpy as np

import fastad
from fastad.core.recording import Camera
from fastad.core.result import assign_ids, assign_start_time
from tests.support.numbered_video import FPS, create_result, write_numbered_video

ZONE = ZoneInfo("Europe/Berlin")


def create_recording(path, camera_name, start_text, *event_times, seconds=25):
    """Write a numbered video, and return its Result.

    Args:
        path: The video file, whose name makes its content unique.
        camera_name: The name and the ID of its camera.
        start_text: Its start in `ZONE` as ISO 8601 text, or None if it is unknown.
        *event_times: As for `create_result`.
        seconds: Its duration.
    """
    write_numbered_video(path, seconds * FPS, prepare=set_title(path.name))
    result = create_result(path, seconds * FPS, *event_times)
    result = assign_ids(replace(result, camera=Camera(camera_name, (96, 32), name=camera_name)))
    if start_text is None:
        return result
    return assign_start_time(result, datetime.fromisoformat(start_text).replace(tzinfo=ZONE))


def set_title(title):
    return lambda stream: stream.container.metadata.update(title=title)


def write_three_camera_report(directory):
    """Write a report with seven events around midnight, and return its path.

    | Camera | Files of 25 s | Events, at seconds of the file |
    | ch1 | 23:59:00, 23:59:25, 00:02:00 | 5, 10, 15 |
    | ch4 | 23:59:00, 00:01:00 | 20; 5 |
    | yard | 23:59:00, 00:02:00 | 2; 20, and a near miss at 5 |
    """
    files = [
        ("ch1", "14T23:59:00", 5),
        ("ch1", "14T23:59:25", 10),
        ("ch1", "15T00:02:00", 15),
        ("ch4", "14T23:59:00", 20),
        ("ch4", "15T00:01:00", 5),
        ("yard", "14T23:59:00", 2),
        ("yard", "15T00:02:00", 20, 5),
    ]
    results = []
    for index, (name, start_text, *starts) in enumerate(files):
        event_times = [(start, start + 2) for start in starts]
        result = create_recording(
            directory / f"{index}.mp4", name, f"2026-03-{start_text}", *event_times
        )
        event, *others = result.events
        score, box = 9 - index / 2, (12 * index, 24, 8, 8)
        trajectory = ((event.peak, score, *box),)
        result.events = [replace(event, score=score, box=box, trajectory=trajectory)]
        result.near_misses = [replace(other, score=2.5) for other in others]
        rows = result.score_rows
        for item in result.events + result.near_misses:
            rows["score"][item.first_frame : item.last_frame + 1] = item.score
        results.append(result)
    results[3].score_rows["score"][50] = 1.5
    fastad.report(results, directory / "r.html", jobs=1)
    return directory / "r.html"


def read_heat_map(page):
    """Return the opacity of each cell of the first camera's heat map, shape (rows, columns)."""
    pixels = page.evaluate(
        """(({width, height}) => [...arguments[0].getContext("2d")
            .getImageData(0, 0, width, height).data])(arguments[0])""",
        page.find(".picture canvas"),
    )
    return np.reshape(pixels[3::4], (-1, 96))
