"""Drawing of boxes and a caption into the planes of YUV 4:2:0 frames."""

import os
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from functools import lru_cache
from operator import itemgetter
from typing import NamedTuple

import av
import numpy as np
from av.video.reformatter import ColorRange

from fastad.core.recording import WallClock
from fastad.export.rendering import FrameRenderer, FrameSize, get_planes, orient_planes
from fastad.export.text_masks import get_line_height, render_text_mask
from fastad.utils.timecodes import TimeRange, format_timecode, format_wall_clock_time
from fastad.video.frames import DecodedFrame
from fastad_ext.drawing import Canvas

type Color = tuple[int, int, int]
"""Y, U and V in limited range."""

AMBER: Color = 183, 33, 168
BLUE: Color = 150, 180, 70
_BLACK: Color = 16, 128, 128
_WHITE_LUMA = 235
_MAX_BOX_AGE_SECONDS = 0.6  # maximum time between a frame and the box drawn on it
_TRACK_END_SECONDS = 0.15  # the same beyond the ends of a track, whose object moves on
_MIN_FONT_SIZE, _FONT_SIZES_PER_FRAME = 11, 26  # the latter along the frame's shorter side
_MIN_LINES_FOR_NOTE = 10  # in a lower frame, a note would cover too much


class BoxTrack(NamedTuple):
    """One box over time.

    Attributes:
        trajectory: Rows of (time, score, x, y, width, height) in time order, shape (points, 6),
            with the box in the source's display pixels.
        is_continuous: Interpolate between rows. Otherwise a frame shows the nearest recent row.
        has_score: Label the box with its score.
        color: Color of the box.
    """

    trajectory: np.ndarray
    is_continuous: bool = False
    has_score: bool = True
    color: Color = AMBER

    @property
    def visible_range(self) -> TimeRange:
        """The range outside which the box is not drawn. It needs at least one row."""
        first_time, last_time = self.trajectory[[0, -1], 0].tolist()
        return TimeRange(first_time - _MAX_BOX_AGE_SECONDS, last_time + _MAX_BOX_AGE_SECONDS)

    def shift_time(self, offset_seconds: float) -> BoxTrack:
        """Return the track with `offset_seconds` added to its times."""
        return self._replace(trajectory=np.add(self.trajectory, (offset_seconds, 0, 0, 0, 0, 0)))


class Caption(NamedTuple):
    """The text in a frame's lower left corner. Its sequences are in time order.

    Attributes:
        camera: Name of the camera.
        clock: Wall-clock time of the source. Without it, the file and its timecode are shown.
        files: (time of its first frame, path) of each file of the source; at least one.
        notes: (start time, text) of each note above that line. The first has no start.
    """

    camera: str
    clock: WallClock | None
    files: Sequence[tuple[float, str]]
    notes: Sequence[tuple[float, str]] = ()

    def format_fields(self, time: float) -> tuple[str, str, str]:
        """Return the note, the name and the time to show at `time` seconds."""
        note = _get_current_item(self.notes, time)[1] if self.notes else ""
        if self.clock:
            return note, self.camera, format_wall_clock_time(self.clock.get_time(time))
        offset, path = _get_current_item(self.files, time)
        name = os.path.basename(os.path.normpath(path))
        name = name if self.camera in name else f"{self.camera}  {name}"
        return note, name, format_timecode(int(max(0, time - offset + 1e-6)))[:-2]


def _get_current_item(items: Sequence[tuple[float, str]], time: float) -> tuple[float, str]:
    return items[max(0, bisect_right(items, time + 1e-6, key=lambda item: item[0]) - 1)]


class Overlay(NamedTuple):
    """What to draw on the frames of one source."""

    tracks: Sequence[BoxTrack] = ()
    caption: Caption | None = None

    @classmethod
    def from_trajectory(cls, trajectory: np.ndarray) -> Overlay:
        """Return an overlay of one box. `trajectory` is as in `BoxTrack`, in any order."""
        return cls([BoxTrack(trajectory[trajectory[:, 0].argsort(kind="stable")])])


class OverlayRenderer:
    """Letterboxes frames to `frame_size` (width, height), and draws `overlay`. Not thread-safe."""

    def __init__(self, frame_size: FrameSize, overlay: Overlay) -> None:
        self._frame_size, self._overlay = frame_size, overlay
        self._track_rows = [track.trajectory.tolist() for track in overlay.tracks]
        self._line_width = 1 + max(frame_size) // 1200
        self._renderer = FrameRenderer(frame_size)
        self._frame = av.VideoFrame(*frame_size, "yuv420p")
        self._frame.color_range = ColorRange.MPEG
        self._planes = get_planes(self._frame)
        self._frame_canvas = Canvas(*self._planes)
        self._display_size: FrameSize | None = None

    def render_frame(self, decoded_frame: DecodedFrame, time: float) -> av.VideoFrame:
        """Render `decoded_frame`, shown at `time` seconds. The next call overwrites the result."""
        if decoded_frame.display_size != self._display_size:
            self._fit_picture(decoded_frame.display_size)
        if self._renderer.frame_size != self._frame_size:
            for plane, value in zip(self._planes, _BLACK, strict=True):
                plane.fill(value)
        frame = self._renderer.scale_frame(decoded_frame)
        self._frame.colorspace = frame.colorspace
        picture, scales = self._picture_planes, self._scales
        for plane, source_plane in zip(picture, orient_planes(frame, decoded_frame), strict=True):
            plane[:] = source_plane
        for track, rows in zip(self._overlay.tracks, self._track_rows, strict=True):
            if row := _get_row(rows, time, track.is_continuous):
                _, score, *bounds = row
                box = [max(0, round(v * scale)) for v, scale in zip(bounds, scales, strict=True)]
                label = f"{score:.1f}" if track.has_score else ""
                _draw_box(self._picture_canvas, box, label, track.color, self._line_width)
        if caption := self._overlay.caption:
            self._draw_caption(*caption.format_fields(time))
        return self._frame

    def _fit_picture(self, display_size: FrameSize) -> None:
        """Select the part of the frame that shows a source of `display_size`, and its scale."""
        self._display_size = display_size
        self._renderer.frame_size = width, height = _fit_size_within(display_size, self._frame_size)
        # From here on, coordinates are in chroma samples, each of which covers 2x2 luma pixels.
        left, top = (self._frame_size[0] - width) // 4, (self._frame_size[1] - height) // 4
        self._picture_planes = _crop_planes(self._planes, left, top, width // 2, height // 2)
        self._picture_canvas = Canvas(*self._picture_planes)
        self._scales = (width / 2 / display_size[0], height / 2 / display_size[1]) * 2

    def _draw_caption(self, note: str, name: str, time_text: str) -> None:
        """Draw white text on a darkened background, through which the picture stays visible."""
        bottom = self._frame_size[1] // 2
        for text_luma in _render_caption_lines(note, name, time_text, self._frame_size):
            if (bottom := bottom - len(text_luma) // 2) < 0:
                break
            self._frame_canvas.draw_text(text_luma, 0, bottom, is_translucent=True)


def _fit_size_within(size: FrameSize, max_size: FrameSize) -> FrameSize:
    """Scale `size` to fill one side of `max_size`. A margin of a rounding error is filled too."""
    scale = min(max_size[0] / size[0], max_size[1] / size[1])
    width, height = (
        max_side if side * scale > max_side - 4 else max(2, 2 * round(side * scale / 2))
        for side, max_side in zip(size, max_size, strict=True)
    )
    return width, height


def _get_row(rows: list[list[float]], time: float, is_continuous: bool) -> list[float] | None:
    """Return the row of a `BoxTrack` to draw at `time`, if any."""
    index = bisect_left(rows, time, key=itemgetter(0))
    neighbors = rows[max(0, index - 1) : index + 1]
    if is_continuous and len(neighbors) == 2:
        before, after = neighbors
        fraction = (time - before[0]) / (after[0] - before[0])
        return [
            first + fraction * (last - first) for first, last in zip(before, after, strict=True)
        ]
    row = min(neighbors, key=lambda row: abs(row[0] - time), default=None)
    max_age = _TRACK_END_SECONDS if is_continuous else _MAX_BOX_AGE_SECONDS
    return row if row and abs(row[0] - time) <= max_age else None


def _crop_planes(
    planes: list[np.ndarray], left: int, top: int, width: int, height: int
) -> list[np.ndarray]:
    luma, u, v = planes
    right, bottom = left + width, top + height
    return [
        luma[2 * top : 2 * bottom, 2 * left : 2 * right],
        u[top:bottom, left:right],
        v[top:bottom, left:right],
    ]


def _draw_box(canvas: Canvas, box: list[int], label: str, color: Color, line_width: int) -> None:
    """Draw the outline of `box`, (x, y, width, height), with `label` above it or else below."""
    x, y, width, height = box
    canvas.draw_outline(x, y, width or 1, height or 1, line_width, color)
    if not label:
        return
    label_luma = _render_label(label, 8 + 8 * line_width, color[0])
    label_height, label_width = label_luma.shape[0] // 2, label_luma.shape[1] // 2
    left = max(0, min(x, canvas.width - label_width))
    top = y - label_height if y >= label_height else min(y + height, canvas.height - label_height)
    canvas.draw_text(label_luma, left, min(max(0, top), canvas.height), color[1], color[2])


@lru_cache(1024)
def _render_label(text: str, font_size: int, background_luma: int) -> np.ndarray:
    masks = [render_text_mask(character, font_size) for character in text]
    return _compose_line(masks, font_size, background_luma, _BLACK[0])


@lru_cache(4)
def _render_caption_lines(
    note: str, name: str, time_text: str, frame_size: FrameSize
) -> list[np.ndarray]:
    """Return the luma of each line of a caption, from the bottom up.

    The time is set one character at a time, so that its glyphs are rasterized only once.
    """
    width, height = frame_size
    font_size = max(_MIN_FONT_SIZE, min(frame_size) // _FONT_SIZES_PER_FRAME)
    max_width = width - font_size
    name_mask = render_text_mask(name, font_size, max_width)
    time_text = time_text.replace(" ", "  ")  # one space is narrower than the gaps around a 1
    time_masks = [render_text_mask(character, font_size) for character in time_text]
    lines = [[name_mask, render_text_mask("    ", font_size), *time_masks]]
    if sum(mask.shape[1] for mask in lines[0]) > max_width:
        lines = [time_masks, [name_mask]]
    if note and height >= _MIN_LINES_FOR_NOTE * get_line_height(font_size):
        lines.append([render_text_mask(note, font_size, max_width)])
    return [_compose_line(masks, font_size, _BLACK[0], _WHITE_LUMA)[:, :width] for masks in lines]


def _compose_line(
    masks: list[np.ndarray], font_size: int, background_luma: int, text_luma: int
) -> np.ndarray:
    """Return the uint8 luma of `masks` side by side, with margins and an even width."""
    margin = np.zeros((get_line_height(font_size), font_size // 3), np.uint8)
    mask = np.hstack([margin, *masks, margin])
    coverage = mask[:, : mask.shape[1] // 2 * 2] / 255
    return (background_luma + (text_luma - background_luma) * coverage).astype(np.uint8)
