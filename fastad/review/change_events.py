"""The events and the fallback pictures of a search's changes."""

import sqlite3
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from PIL import Image, ImageDraw

from fastad.core.change_log import CellGrid
from fastad.core.events import Event
from fastad.core.result import Result
from fastad.core.trajectories import interpolate_trajectory
from fastad.export.rendering import encode_image
from fastad.query.matches import ChangeMatch, Moment
from fastad.store.change_log import read_snapshot_levels
from fastad.utils.clock_text import ClockFormatter
from fastad.utils.timecodes import format_timecode
from fastad_ext.stationary import LOG_LEVELS

MAX_EVENT_SECONDS = 180.0  # if before and after are further apart, each is an event
_MOMENT_SECONDS = 0.5  # the duration of such an event
_REASONS = {
    "appeared": "something appeared here",
    "disappeared": "something disappeared from here",
    "replaced": "something changed here",
}
_PICTURE_WIDTH = 480


def create_change_events(match: ChangeMatch, result: Result) -> Iterator[tuple[int, Event]]:
    """Yield the events of `match`, each with its row of `recordings`.

    `result` is that of `match.before`, with the adjacent files for `MAX_EVENT_SECONDS` after it.
    """
    before, after, reason = match.before, match.after, _REASONS[match.change]
    offsets = {file.path: file.offset for file in result.recording.adjacent_files}
    end = (offsets | {result.path: 0.0}).get(after.path, np.inf) + after.offset
    if 0 < end - before.offset <= MAX_EVENT_SECONDS:
        event = _create_event(match, result, before, round(end, 2), reason, "changed")
        yield before.recording_id, _add_track(event, match)
        return
    if before.time and after.time:
        formatter = ClockFormatter([before.time, after.time], always_date=True)
        times = formatter.format_time(before.time), formatter.format_time(after.time)
    else:
        times = _describe_position(before), _describe_position(after)
    for name, moment in (("before", before), ("after", after)):
        text = f"{name} {reason}, between {times[0]} and {times[1]}"
        end = moment.offset + _MOMENT_SECONDS
        event = _create_event(match, result, moment, end, text, f"{name}_change")
        yield moment.recording_id, replace(event, id=f"{match.change_id}-{name}")


def render_change_pictures(
    connection: sqlite3.Connection, match: ChangeMatch, frame_size: tuple[int, int]
) -> list[bytes]:
    """Return JPEG images of the logged scene before and after `match`, with its area outlined."""
    ((grid, levels),) = read_snapshot_levels(connection, [match.change_origin.snapshot_id])
    size = _PICTURE_WIDTH, max(1, round(_PICTURE_WIDTH * frame_size[1] / frame_size[0]))
    pictures, scale = [], _PICTURE_WIDTH / frame_size[0]
    x, y, width, height = (scale * value for value in match.area)
    for index in (0, 1):
        picture = Image.new("RGB", size)
        _paste_levels(picture, grid, levels, 0)
        for part in match.change_origin.parts:
            _paste_levels(picture, part.grid, part.planes, index)
        ImageDraw.Draw(picture).rectangle(
            (x - 4, y - 4, x + width + 4, y + height + 4), outline="red"
        )
        pictures.append(encode_image(picture, "jpg"))
    return pictures


def _create_event(
    match: ChangeMatch, result: Result, start: Moment, end: float, reason: str, cue: str
) -> Event:
    frame_rate = result.frame_count / max(result.duration, _MOMENT_SECONDS)
    peak = start.offset
    if cue == "changed":
        peak = round(min(max(match.change_origin.peak, peak), end), 2)
    return Event(
        start=start.offset,
        end=end,
        peak=peak,
        first_frame=round(start.offset * frame_rate),
        last_frame=round(end * frame_rate),
        peak_frame=round(peak * frame_rate),
        score=match.score,
        box=match.area,
        reason=reason,
        cue=cue,
        stream=result.recording.stream,
        id=match.change_id,
        time=start.time,
        objects=(match.track,) if match.track else (),
        trajectory=tuple((time, match.score, *match.area) for time in (start.offset, end)),
    )


def _add_track(event: Event, match: ChangeMatch) -> Event:
    """Return `event` with the trajectory of the track of `match`, if it has one."""
    if not match.change_origin.points:
        return event
    points = np.array(match.change_origin.points)
    times = np.unique(np.append(points[:, 0], event.peak).clip(event.start, event.end).round(2))
    rows = interpolate_trajectory(points, times).tolist()
    trajectory = tuple((time, event.score, *map(round, box)) for time, *box in rows)
    return replace(event, trajectory=trajectory)


def _describe_position(moment: Moment) -> str:
    return f"{format_timecode(moment.offset)} in {moment.path}"


def _paste_levels(picture: Image.Image, grid: CellGrid, images: bytes, index: int) -> None:
    """Draw image `index` of `images` in `grid` of `picture`, where its log levels are known."""
    levels = np.frombuffer(images, np.uint8).reshape(-1, *grid.shape)[index]
    edges = np.rint(np.multiply(grid.bounds, picture.size * 2))
    left, top, right, bottom = edges.astype(int).tolist()
    size = max(1, right - left), max(1, bottom - top)
    gray_levels = LOG_LEVELS.searchsorted(levels).clip(max=255).astype(np.uint8)
    mask = Image.fromarray(levels > 0).resize(size)
    picture.paste(Image.fromarray(gray_levels).resize(size), (left, top), mask)
