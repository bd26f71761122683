"""Selection of the frame that best shows an object, and encoding of its thumbnail."""

import math
from typing import NamedTuple

import numpy as np

from fastad.core.events import Event
from fastad.core.trajectories import interpolate_trajectory
from fastad.export.rendering import encode_image, fit_size_to_budget
from fastad.thumbnails.stills import MAX_INTERVAL_SECONDS, MIN_INTERVAL_SECONDS, Still
from fastad_ext.thumbnails import select_frame

MAX_THUMBNAIL_PIXEL_COUNT = 112**2
_MAX_GAP_SECONDS = 0.55 * MAX_INTERVAL_SECONDS  # from a frame to the nearest trajectory point
_MARGIN = 0.2  # on each side, as a fraction of the box's longer side
_MIN_CROP_SIDE = 40  # in pixels of the still
_WEBP_QUALITY = 50
_MAX_VIEW_PIXEL_COUNT, _VIEW_QUALITY = 640 * 360, 60


class BestFrame(NamedTuple):
    """A frame that shows an object.

    Attributes:
        frame_index: Its index among the candidate frames.
        box: The object's (x, y, width, height), in display pixels.
        quality: Higher for a better picture of the same object.
    """

    frame_index: int
    box: list[float]
    quality: float


def get_peak_trajectory(event: Event, end_time: float = math.inf) -> np.ndarray:
    """Return rows of (time, x, y, width, height) around `event`'s peak, or up to `end_time`."""
    time = min(event.peak, end_time)
    if not event.trajectory:
        return np.array([[time, *event.box]])
    trajectory = np.array(event.trajectory)[:, [0, -4, -3, -2, -1]]
    times = time + np.array([-0.5, 0, 0.5]) * MIN_INTERVAL_SECONDS
    return interpolate_trajectory(trajectory, times.clip(event.start, min(event.end, end_time)))


def select_best_frame(
    trajectory: np.ndarray, frame_times: np.ndarray, frame_size: tuple[int, int]
) -> BestFrame | None:
    """Return the frame in which an object is large and whole, or None if no frame is close in time.

    Args:
        trajectory: Rows of (time, x, y, width, height), in time order.
        frame_times: The times of the candidate frames in seconds, in order.
        frame_size: The display (width, height) of the frames.
    """
    bounds = [trajectory[0, 0] - _MAX_GAP_SECONDS, trajectory[-1, 0] + _MAX_GAP_SECONDS]
    start, stop = frame_times.searchsorted(bounds).tolist()
    # A box that is much larger than usual contains several objects.
    areas = trajectory[:, 3] * trajectory[:, 4]
    typical_area = np.sort(areas)[len(areas) * 2 // 3]
    points, times = np.asarray(trajectory, float), np.asarray(frame_times[start:stop], float)
    selected = select_frame(points, times, *frame_size, typical_area, _MAX_GAP_SECONDS)
    return BestFrame(start + selected[0], *selected[1:]) if selected else None


def encode_thumbnail(
    still: Still, box: list[float], max_pixel_count: float = MAX_THUMBNAIL_PIXEL_COUNT
) -> bytes:
    """Return a WebP image of `box` (x, y, width, height) in `still`, with some context."""
    still_width, still_height = still.size
    x, y, width, height = (value * still_width / still.frame_size[0] for value in box)
    margin = _MARGIN * max(width, height)
    left, right = fit_interval(x + width / 2, max(width + 2 * margin, _MIN_CROP_SIDE), still_width)
    top, bottom = fit_interval(
        y + height / 2, max(height + 2 * margin, _MIN_CROP_SIDE), still_height
    )
    size = fit_size_to_budget((right - left, bottom - top), max_pixel_count)
    image = still.crop_image((left, top, right, bottom), size)
    return encode_image(image, "webp", quality=_WEBP_QUALITY, method=2)


def encode_view_thumbnail(still: Still) -> bytes:
    """Return a JPEG image of all of `still`. WebP would take ten times as long."""
    size = fit_size_to_budget(still.size, _MAX_VIEW_PIXEL_COUNT)
    return encode_image(still.crop_image((0, 0, *still.size), size), "jpg", quality=_VIEW_QUALITY)


def fit_interval(center: float, length: float, limit: int) -> tuple[int, int]:
    """Return the (start, stop) of about `length` around `center`, within 0 and `limit`."""
    pixel_count = min(2 * max(1, round(length / 2)), limit)
    start = min(max(round(center - pixel_count / 2), 0), limit - pixel_count)
    return start, start + pixel_count
