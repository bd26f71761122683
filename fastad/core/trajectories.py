"""Boxes over time. A trajectory's rows start with a time and end with (x, y, width, height)."""

from dataclasses import dataclass, field

import numpy as np

from fastad.core.frame_scores import FrameScores
from fastad.core.observations import TRACKS_TABLE

MAX_TRACK_POINTS = 60  # of a track in JSON
_MIN_SAME_OBJECT_IOU = 0.3
_OVERLAY_INTERVAL_SECONDS = 0.1


@dataclass(frozen=True, eq=False)
class Track:
    """The positions of one object.

    Attributes:
        id: Identifier that is safe as a file name, as in `Event.objects`.
        start: Time of the first position, in seconds.
        end: Time of the last position.
        trajectory: Rows of (time in seconds, x, y, width, height), with the box in pixels; float64
            of shape (points, 5).
    """

    id: str
    start: float
    end: float
    trajectory: np.ndarray = field(repr=False)

    @classmethod
    def from_trajectory(cls, track_id: str, trajectory: np.ndarray) -> Track:
        """Return the track `track_id`, which spans its non-empty `trajectory`."""
        return cls(track_id, float(trajectory[0, 0]), float(trajectory[-1, 0]), trajectory)


def extract_track_trajectories(
    frames: FrameScores, object_ids: list[int] | None = None
) -> dict[int, np.ndarray]:
    """Return the `Track.trajectory` in `frames` of each of `object_ids`, or of every object."""
    if (records := frames.observations.get(TRACKS_TABLE)) is None:
        return {}
    if object_ids is not None:
        is_selected = np.isin(records["object_id"], object_ids)
        records = records[is_selected]
    records = records[records["object_id"].argsort(kind="stable")]
    times = frames.rows["time"][records["frame_index"] - frames.first_frame].round(3)
    distinct_ids, starts = np.unique(records["object_id"], return_index=True)
    trajectories = np.split(np.column_stack([times, records["box"]]), starts)[1:]
    return dict(zip(distinct_ids.tolist(), trajectories, strict=True))


def subsample_trajectory(trajectory: np.ndarray, max_count: int) -> np.ndarray:
    """Return at most `max_count` evenly spaced rows of `trajectory`, with the first and last."""
    count = min(max_count, len(trajectory))
    return trajectory[np.linspace(0, len(trajectory) - 1, count).round().astype(int)]


def interpolate_trajectory(trajectory: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Return the rows of `trajectory` at `times`. Beyond its ends, it is constant."""
    columns = (np.interp(times, trajectory[:, 0], column) for column in trajectory.T[1:])
    return np.column_stack([times, *columns])


def resample_for_overlay(trajectory: np.ndarray) -> np.ndarray:
    """Return `trajectory` with interpolated rows, so that a drawn box does not flicker."""
    regular_times = np.arange(trajectory[0, 0], trajectory[-1, 0], _OVERLAY_INTERVAL_SECONDS)
    return interpolate_trajectory(trajectory, np.union1d(trajectory[:, 0], regular_times))


def compute_intersection_areas(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the areas that corresponding boxes share. Both have shape (count, 4)."""
    first_start, second_start = first[:, :2], second[:, :2]
    first_stop, second_stop = first_start + first[:, 2:], second_start + second[:, 2:]
    sides = np.minimum(first_stop, second_stop) - np.maximum(first_start, second_start)
    return sides.clip(0).prod(axis=1)


def is_same_object(first: np.ndarray, second: np.ndarray) -> bool:
    """Return whether the boxes of two trajectories mostly coincide while both exist.

    They are compared at the times of the sparser one, which needs no interpolation if it is a
    subsample of the other. review/page/verdicts.js implements the same rule.
    """
    start, end = max(first[0, 0], second[0, 0]), min(first[-1, 0], second[-1, 0])
    shared_times = [
        times[(start <= times) & (times <= end)] for times in (first[:, 0], second[:, 0])
    ]
    times = min(filter(len, shared_times), key=len, default=np.array([start]))
    boxes = [interpolate_trajectory(trajectory, times)[:, -4:] for trajectory in (first, second)]
    intersection = compute_intersection_areas(*boxes)
    union = boxes[0][:, 2:].prod(axis=1) + boxes[1][:, 2:].prod(axis=1) - intersection
    return bool(2 * np.count_nonzero(intersection > _MIN_SAME_OBJECT_IOU * union) > len(times))
