"""Linking of blobs into tracks, and causal filters along the tracks."""

from functools import cached_property

import numpy as np

from fastad_ext.objects import POINT_COLUMNS, BlobTracker, TrackFilters

_MAX_STEP_SECONDS = 0.3  # that one point stands for after an occlusion
_MAX_SMALL_AREA = 48  # of a box, in pixels
_MIN_EDGE_CONTRAST, _EDGE_CONTRAST_RANGE = 6, 6  # log levels
# A piece of web or a rain streak is narrower than this in pixels, and relative to its length.
_MAX_LINE_WIDTH, _MAX_LINE_ASPECT = 3.5, 0.14


class Tracker:
    """Links the blobs of consecutive frames, and holds the filter states of `TrackPoints`."""

    def __init__(self) -> None:
        self._blob_tracker = BlobTracker()
        self._filter_states = dict[str, object]()

    def end_tracks(self) -> None:
        """End all tracks. Later ones get new IDs."""
        self._blob_tracker.reset()

    def push(self, times: np.ndarray, blobs: np.ndarray, frame_interval: float) -> TrackPoints:
        """Add frames, with the arguments of `BlobTracker.link_blobs`, and return their points."""
        points, keys = self._blob_tracker.link_blobs(times, blobs, frame_interval)
        return TrackPoints(points, keys, frame_interval, self._filter_states)


class TrackPoints(TrackFilters):
    """The positions of tracks in some frames, as columns of shape (point_count,) in frame order.

    Lengths are in pixels of the analyzed image, and velocities in pixels per second.

    Attributes:
        frame_index: Index among the frames that were pushed together.
        object_id: The track's number.
        area: Foreground pixels. It is 0 for a track that has stopped and has no blob.
        age: Seconds since the track's first point.
        step: Seconds since its previous point, or 0.
    """

    def __init__(
        self,
        points: np.ndarray,
        keys: np.ndarray,
        frame_interval: float,
        filter_states: dict[str, object],
    ) -> None:
        columns = dict(zip(POINT_COLUMNS, np.ascontiguousarray(points.T), strict=True))
        self.frame_index = columns["frame_index"].astype(int)
        self.object_id, slots = np.ascontiguousarray(keys.T)
        self.left, self.top = columns["left"], columns["top"]
        self.right, self.bottom = columns["right"], columns["bottom"]
        self.width, self.height = self.right - self.left, self.bottom - self.top
        self.center_x, self.center_y = columns["center_x"], columns["center_y"]
        self.area, self.edge_contrast = columns["area"], columns["edge_contrast"]
        self.age, self.step = columns["age"], columns["step"]
        self.velocity_x, self.velocity_y = columns["velocity_x"], columns["velocity_y"]
        self.shift_x, self.shift_y = columns["shift_x"], columns["shift_y"]
        self.flow_weight = columns["flow_weight"]
        self.flow_x, self.flow_y, self.descent, self.onset = (
            columns[name] / frame_interval for name in ("flow_x", "flow_y", "descent", "onset")
        )
        self.is_continued = self.step > 0
        self.duration = self.step.clip(frame_interval, max(frame_interval, _MAX_STEP_SECONDS))
        super().__init__(slots, self.step, self.duration, filter_states)

    @cached_property
    def box(self) -> np.ndarray:
        """(x, y, width, height), integers of shape (point_count, 4)."""
        return np.column_stack([self.left, self.top, self.width, self.height]).astype(int)

    @cached_property
    def objectness(self) -> np.ndarray:
        """Confidence in [0, 1] that the track is a solid object, whose edges are sharp."""
        length = np.hypot(self.width, self.height)
        is_line = self.area < length * np.minimum(_MAX_LINE_WIDTH, _MAX_LINE_ASPECT * length)
        contrast = self.average("contrast", self.edge_contrast * ~is_line, 1, np.sqrt(self.area))
        return ((contrast - _MIN_EDGE_CONTRAST) / _EDGE_CONTRAST_RANGE).clip(0, 1)

    @cached_property
    def is_small(self) -> np.ndarray:
        """Whether the track has always been too small for dependable optical flow."""
        return self.integrate("is_small", self.width * self.height > _MAX_SMALL_AREA) == 0

    @cached_property
    def displacement(self) -> np.ndarray:
        """The distance from the track's origin, in pixels.

        Its velocity drifts and its centroid jumps, so this is the lower of the two estimates.
        """
        dx = self.integrate("dx", self.velocity_x * self.duration)
        dy = self.integrate("dy", self.velocity_y * self.duration)
        shift_x = self.center_x - self.integrate("origin_x", self.center_x * ~self.is_continued)
        shift_y = self.center_y - self.integrate("origin_y", self.center_y * ~self.is_continued)
        return np.minimum(np.hypot(dx, dy), np.hypot(shift_x, shift_y))

    @cached_property
    def has_moved(self) -> np.ndarray:
        """Whether the track has ever been farther from its origin than foliage sways."""
        is_far = (self.displacement > 4 + np.sqrt(self.area) / 2) & (self.area > 0)
        return self.integrate("has_moved", is_far) > 0

    @cached_property
    def is_steady(self) -> np.ndarray:
        """Whether the track has traveled smoothly, unlike an insect or raindrops."""
        return self.has_moved & (self.displacement > 10 * self.jitter)

    @cached_property
    def is_lingering(self) -> np.ndarray:
        """Whether the track has stayed in about one place, relative to its size, for a second."""
        speed = np.hypot(
            self.differentiate("center_x", self.center_x, 1),
            self.differentiate("center_y", self.center_y, 1),
        )
        extent = self.average("extent", np.maximum(self.width, self.height), 1)
        return (self.age > 1) & (speed < 0.3 * extent)

    @cached_property
    def jitter(self) -> np.ndarray:
        """The recent RMS deviation of the centroid's steps from the velocity, in pixels.

        It is large for an insect, and for a track that hops between leaves or raindrops.
        """
        error_x = self.shift_x - self.velocity_x * self.step
        error_y = self.shift_y - self.velocity_y * self.step
        is_measured = self.is_continued & (self.area > 0)
        return np.sqrt(self.average("jitter", error_x**2 + error_y**2, 3, is_measured))

    def differentiate(self, name: str, values: np.ndarray, seconds: float) -> np.ndarray:
        """Return the rate of change of `values` per second, over about the last `seconds`."""
        elapsed = self.age - self.average(f"{name}.age", self.age, seconds)
        return (values - self.average(name, values, seconds)) / (elapsed + 0.02)
