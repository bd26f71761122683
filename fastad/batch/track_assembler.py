"""Assembly of the whole tracks that an index stores, from consecutive blocks of frames."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from fastad.batch.track_linking import is_link_expired, link_fragments
from fastad.core.events import Event
from fastad.core.frame_scores import FrameScores
from fastad.core.observations import MIN_SOLID_FRACTION, POSITIONS_TABLE, TRACKS_TABLE
from fastad.store.writer import ScoredTrack
from fastad.utils.runs import split_runs

_MIN_PEAK_SCORE = 1.0  # below this, a track's peak is where its box is largest
# After a link's deadline, the time for the tracker to give up on a stopped track, and for a
# continuation to prove to be an object.
_GRACE_SECONDS = 8.0
_NO_POINTS = np.zeros((0, 5))


@dataclass
class _Fragment:
    """What is known of one of the tracker's IDs. Trajectories are as in `Track`.

    Attributes:
        points: The trajectory of its blobs.
        event_points: That of its event, which outlasts the blobs of a stationary object.
        event_end: The end of the last event that names it, if any does.
    """

    points: np.ndarray = field(default_factory=lambda: _NO_POINTS)
    event_points: np.ndarray = field(default_factory=lambda: _NO_POINTS)
    event_end: float | None = None
    has_moved: bool = False
    is_steady: bool = False
    solid_count: int = 0
    score: float = 0.0
    peak: float = 0.0

    @property
    def is_object(self) -> bool:
        # Foliage and rain never travel steadily, and their blobs are sparse or have soft edges.
        is_solid = self.solid_count > MIN_SOLID_FRACTION * len(self.points)
        return self.event_end is not None or (self.has_moved and (self.is_steady or is_solid))

    @property
    def trajectory(self) -> np.ndarray:
        if not (len(self.points) and len(self.event_points)):
            return self.points if len(self.points) else self.event_points
        is_later = self.event_points[:, 0] > self.points[-1, 0] + 1
        return np.vstack([self.points, self.event_points[is_later]])


class TrackAssembler:
    """Turns the tracker's fragments in one recording or stream into one track for each object.

    Every object that an event names keeps its ID. All times are those of the recording.
    """

    def __init__(self) -> None:
        self._fragments = defaultdict[str, _Fragment](_Fragment)

    @property
    def earliest_start(self) -> float:
        """The earliest time at which a track that has not been popped can start, or infinity."""
        trajectories = (fragment.trajectory for fragment in self._fragments.values())
        return min((float(rows[0, 0]) for rows in trajectories if len(rows)), default=math.inf)

    def add_frames(
        self, frames: FrameScores, id_prefix: str, frame_size: tuple[int, int], offset: float = 0.0
    ) -> None:
        """Add the next `frames` that an `ObjectScorer` has returned.

        Args:
            frames: The frames, whose time 0 is at `offset` seconds.
            id_prefix: What precedes an object's number in its ID.
            frame_size: The (width, height) to which boxes are scaled if the frames' size changes.
            offset: See `frames`.
        """
        times = frames.rows["time"] + offset
        if (records := frames.observations.get(POSITIONS_TABLE)) is not None:
            records = records[records["object_id"].argsort(kind="stable")]
            row_indexes = records["frame_index"] - frames.first_frame
            scales = np.tile(frame_size / frames.rows["frame_size"][row_indexes].clip(1), 2)
            points = np.column_stack([times[row_indexes], (records["box"] * scales).round()])
            runs = split_runs(records["object_id"])
            starts = [run.start for run in runs]
            for run, object_id, steady_count, solid_count in zip(
                runs,
                records["object_id"][starts].tolist(),
                np.add.reduceat(records["is_steady"], starts, dtype=int).tolist(),
                np.add.reduceat(records["is_solid"], starts, dtype=int).tolist(),
                strict=True,
            ):
                fragment = self._fragments[f"{id_prefix}{object_id}"]
                fragment.points = np.concatenate([fragment.points, points[run]])
                fragment.is_steady |= steady_count > 0
                fragment.solid_count += solid_count
        if (records := frames.observations.get(TRACKS_TABLE)) is not None:
            for object_id in np.unique(records["object_id"]).tolist():
                self._fragments[f"{id_prefix}{object_id}"].has_moved = True
        detections = frames.detections
        order = np.argsort(-detections.score, kind="stable")
        object_ids, first_indexes = np.unique(detections.object_id[order], return_index=True)
        for object_id, index in zip(object_ids.tolist(), order[first_indexes], strict=True):
            scored = self._fragments.get(f"{id_prefix}{object_id}")
            if scored and (score := float(detections.score[index])) > scored.score:
                row_index = detections.frame_index[index] - frames.first_frame
                scored.score, scored.peak = score, float(times[row_index])

    def add_events(self, events: Iterable[Event], offset: float = 0.0) -> None:
        """Keep the objects of `events`, whose time 0 is at `offset` seconds, under their IDs."""
        for event in events:
            for index, object_id in enumerate(event.objects):
                fragment = self._fragments[object_id]
                fragment.event_end = max(event.end + offset, fragment.event_end or 0.0)
                if index == 0 and not (event.owner and event.owner.id == object_id):
                    rows = np.array(event.trajectory or [(event.peak, *event.box)], float)
                    fragment.event_points = np.column_stack([rows[:, 0] + offset, rows[:, -4:]])
                    if event.score > fragment.score:
                        fragment.score, fragment.peak = event.score, event.peak + offset

    def list_tracks(self) -> list[ScoredTrack]:
        """Return the tracks so far that have not been popped. Later frames can join two of them."""
        return [self._create_track(chain) for chain in self._link_fragments()]

    def pop_tracks(self, time: float, started_before: float = -math.inf) -> list[ScoredTrack]:
        """Remove and return the tracks that no frame after `time` can continue.

        Those that start before `started_before` are popped too, and so may be split.
        """
        end_time = time - _GRACE_SECONDS

        def is_finished(chain: list[str]) -> bool:
            fragments = [self._fragments[fragment_id] for fragment_id in chain]
            first, last = fragments[0].trajectory, fragments[-1].trajectory
            if len(first) and first[0, 0] < started_before:
                return True
            return all((item.event_end or 0.0) <= end_time for item in fragments) and (
                not len(last) or is_link_expired(last, end_time)
            )

        chains = self._link_fragments()
        linked_ids = {fragment_id for chain in chains for fragment_id in chain}
        finished_chains = list(filter(is_finished, chains))
        tracks = list(map(self._create_track, finished_chains))
        other_chains = ([key] for key in self._fragments if key not in linked_ids)
        for chain in [*finished_chains, *filter(is_finished, other_chains)]:
            for fragment_id in chain:
                del self._fragments[fragment_id]
        return tracks

    def _link_fragments(self) -> list[list[str]]:
        """Return the IDs of each object's fragments, of which at most one is named by an event."""
        trajectories = {
            fragment_id: trajectory
            for fragment_id, fragment in self._fragments.items()
            if fragment.is_object and len(trajectory := fragment.trajectory)
        }
        ids = sorted(trajectories, key=lambda fragment_id: trajectories[fragment_id][0, 0])
        # What was left or removed has no blobs, and is not the object that stops or starts there.
        chains = [[key] for key in ids if not len(self._fragments[key].points)]
        ids = [key for key in ids if len(self._fragments[key].points)]
        links, open_chains = (
            link_fragments([trajectories[key] for key in ids]),
            dict[int, list[str]](),
        )
        for index, fragment_id in enumerate(ids):
            chain = open_chains.pop(index, [])
            if not chain or len(self._select_named([*chain, fragment_id])) > 1:
                chains.append(chain := [])
            chain.append(fragment_id)
            if index in links:
                open_chains[links[index]] = chain
        return chains

    def _select_named(self, chain: list[str]) -> list[str]:
        return [key for key in chain if self._fragments[key].event_end is not None]

    def _create_track(self, chain: list[str]) -> ScoredTrack:
        fragments = [self._fragments[key] for key in chain]
        trajectory = fragments[0].trajectory
        for points in (fragment.trajectory for fragment in fragments[1:]):
            is_earlier = trajectory[:, 0] < points[0, 0]
            trajectory = np.vstack([trajectory[is_earlier], points])
        strongest = max(fragments, key=lambda fragment: fragment.score)
        if strongest.score > _MIN_PEAK_SCORE:
            peak_index = np.abs(trajectory[:, 0] - strongest.peak).argmin()
        else:
            peak_index = (trajectory[:, 3] * trajectory[:, 4]).argmax()
        track_id = (self._select_named(chain) or chain)[0]
        score = round(strongest.score, 3)
        return ScoredTrack(track_id, trajectory, score, int(peak_index), tuple(chain))


def shift_track(track: ScoredTrack, seconds: float) -> ScoredTrack:
    """Return `track` with `seconds` added to its times."""
    times = (track.trajectory[:, 0] + seconds).round(3)
    return track._replace(trajectory=np.column_stack([times, track.trajectory[:, 1:]]))
