"""The result of a scan, of a saved results file, or of a live alert."""

import json
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import NamedTuple

import numpy as np

from fastad.core.cameras import identify_camera
from fastad.core.change_log import ChangeLog
from fastad.core.detections import Detections
from fastad.core.diagnostics import (
    Diagnostic,
    DiagnosticCode,
    Severity,
    get_error_messages,
    get_notice_messages,
)
from fastad.core.events import Event, assign_event_time, qualify_object_ids
from fastad.core.frame_scores import MAX_TIMELINE_POINTS, FrameScores, ScoreSummary
from fastad.core.normal_activity import NormalActivity
from fastad.core.quick_coverage import QuickCoverage
from fastad.core.recording import Camera, Recording, WallClock, compute_id
from fastad.core.trajectories import (
    MAX_TRACK_POINTS,
    Track,
    extract_track_trajectories,
    subsample_trajectory,
)
from fastad.errors import ResultsError
from fastad.utils.timecodes import FULL_RANGE, TimeRange


@dataclass(frozen=True, kw_only=True)
class ScanInfo:
    """How a result was computed. JSON omits the last four attributes.

    Attributes:
        method: Name of the scoring method, if known.
        threshold: Score above which a frame is anomalous, if known.
        time_range: The time range that was requested.
        analyzed_frame_count: Number of frames analyzed at the model's frame rate.
        is_from_features: Whether precomputed features were scored, so there are no frames to show.
        tracks_objects: Whether the model tracks objects, and has one event for each.
        is_unsupervised: Whether the model was fitted on the scanned inputs themselves.
        view_file_count: If so, the number of inputs that share the model; otherwise 0.
        is_reused: Whether the scores came from the cache of an earlier run.
        elapsed_seconds: Processing time of the slowest chunk.
        is_last_of_camera: Whether it is known that no later result of the scan has this camera.
    """

    method: str | None = None
    threshold: float | None = None
    time_range: TimeRange = FULL_RANGE
    analyzed_frame_count: int = 0
    is_from_features: bool = False
    tracks_objects: bool = False
    is_unsupervised: bool = False
    view_file_count: int = 0
    is_reused: bool = False
    elapsed_seconds: float = 0.0
    is_last_of_camera: bool = False


class AlertInfo(NamedTuple):
    """The origin of a result that was made from a live alert.

    Attributes:
        source: Name of the camera.
        is_closed: False if no closed alert exists, so that the event's end is unknown.
        snapshot: Path of the event's snapshot, if any.
        offset: The result's time 0, in seconds since the camera's first frame in that run.
        clip_error: Why the result's recording is not a usable clip of the event, or None if it is.
    """

    source: str
    is_closed: bool
    snapshot: str | None
    offset: float
    clip_error: str | None


@dataclass(eq=False)
class Result:
    """The events and scores of one input, or the event of one live alert.

    Only the result of a scan has per-frame data. For any other, `scores`, `times`, `v`,
    `detections`, `tracks`, `score_rows` and `first_frame` raise `ResultsError`; use `summarize` and
    `objects` instead.

    Attributes:
        recording: The input. For a live alert, it is the event's clip.
        frames: The scores of every frame, or only their summary.
        events: Detected events, in time order.
        near_misses: Score peaks below the threshold, in time order.
        camera: The camera, or None if no frame was read.
        scan: How the scores were computed.
        normal_activity: Seconds of activity outside the events, or None if it was not measured.
        continued_until: End, in seconds, of an event that an earlier file's result lists.
        gaps: (start, end) of each unreadable time range, in seconds.
        diagnostics: Errors from reading the input, and warnings about it or the model.
        model_diagnostics: Those of `diagnostics` that all results of the model share.
        streams: For a file with several video streams, the result of each readable one. This
            result then has the events of all streams and the scores of the first.
        alert: For the result of a live alert, its origin.
        results_path: The file that the result was loaded from, or "".
        objects: The tracks that the events' `objects` name, each with at most 60 positions.
        track_id_prefix: What precedes a `Detections.object_id` in the ID of its track.
        quick: For a quick scan, its guarantee and the ranges that it only sampled; otherwise None.
        change_log: What the scan added to the change log of an index, if any. JSON omits it.
    """

    recording: Recording
    frames: FrameScores | ScoreSummary = field(default_factory=FrameScores)
    events: list[Event] = field(default_factory=list)
    near_misses: list[Event] = field(default_factory=list)
    camera: Camera | None = None
    scan: ScanInfo = field(default_factory=ScanInfo)
    normal_activity: NormalActivity | None = None
    continued_until: float = 0.0
    gaps: list[tuple[float, float]] = field(default_factory=list)
    diagnostics: list[Diagnostic] = field(default_factory=list)
    model_diagnostics: list[Diagnostic] = field(default_factory=list)
    streams: list[Result] = field(default_factory=list, repr=False)
    alert: AlertInfo | None = None
    results_path: str = ""
    objects: list[Track] = field(default_factory=list)
    track_id_prefix: str = field(default="", repr=False)
    quick: QuickCoverage | None = None
    change_log: ChangeLog | None = field(default=None, repr=False)

    @classmethod
    def from_json(cls, line: str) -> Result:
        """Parse one line that `to_json` or any release's `fastad detect --json` wrote.

        Raises:
            ResultsError: `line` is not a result, or its format needs a newer fastad.
        """
        from fastad.core.result_json import convert_parse_errors, decode_result, parse_json

        with convert_parse_errors():
            return decode_result(parse_json(line))

    @classmethod
    def from_error(cls, path: str, cause: str) -> Result:
        """Return the result of the input `path`, which could not be scanned because of `cause`."""
        error = Diagnostic(DiagnosticCode.INPUT_FAILED, cause, Severity.ERROR)
        return cls(Recording(path), diagnostics=[error])

    def to_json(self) -> str:
        """Serialize the result as one line of JSON, with a summary of its per-frame scores."""
        from fastad.core.result_json import encode_result

        return json.dumps(encode_result(self), allow_nan=False)

    @property
    def path(self) -> str:
        """Path or name of the input."""
        return self.recording.path

    @property
    def error(self) -> str | None:
        """Why the input could not be read completely, or None."""
        return "; ".join(get_error_messages(self.diagnostics)) or None

    @property
    def notices(self) -> list[str]:
        """The text of each of `diagnostics` that is not an error."""
        return get_notice_messages(self.diagnostics)

    @property
    def complete(self) -> bool:
        """Whether the input was read without an error."""
        return self.error is None

    @property
    def threshold(self) -> float | None:
        """Score above which a frame is anomalous, or None if it is unknown."""
        return self.scan.threshold

    @property
    def is_reused(self) -> bool:
        """Whether the scores came from the cache of an earlier run."""
        return self.scan.is_reused

    @property
    def frame_count(self) -> int:
        """Number of frames that were read."""
        return self.frames.frame_count

    @property
    def duration(self) -> float:
        """End time of the last frame in seconds, or 0 if no frame was read."""
        return self.frames.duration

    @property
    def scanned_range(self) -> TimeRange:
        """The range from the first frame to the end of the last; empty if no frame was read."""
        start = self.scan.time_range.start
        return TimeRange(start, max(start, self.duration))

    @property
    def known_duration(self) -> float:
        """End time in seconds of the last frame or the last gap, whichever is later."""
        return max([self.scanned_range.end, *(end for _, end in self.gaps)])

    @property
    def first_frame(self) -> int:
        """Frame index of the first item of the per-frame arrays."""
        return self._get_frame_scores().first_frame

    @property
    def score_rows(self) -> np.ndarray:
        """Per-frame predictions, shape (frames,), dtype `SCORE_ROW_DTYPE`."""
        return self._get_frame_scores().rows

    @property
    def detections(self) -> Detections:
        """The anomalous regions of every frame, with frame indexes as in events."""
        return self._get_frame_scores().detections

    @property
    def tracks(self) -> list[Track]:
        """All tracked objects, with their positions in this input, in order of appearance."""
        trajectories = extract_track_trajectories(self._get_frame_scores())
        tracks = (
            Track.from_trajectory(f"{self.track_id_prefix}{object_id}", trajectory)
            for object_id, trajectory in trajectories.items()
        )
        return sorted(tracks, key=lambda track: track.start)

    @property
    def times(self) -> np.ndarray:
        """Frame timestamps in seconds from the input's start, shape (frames,), float64."""
        return self.score_rows["time"]

    @property
    def scores(self) -> np.ndarray:
        """Anomaly score of each frame, as a float array of shape (frames,)."""
        return self.score_rows["score"]

    @property
    def v(self) -> np.ndarray:
        """The paper's per-frame abnormality indicator V, as an int array of shape (frames,)."""
        return self.score_rows["v"].astype(int)

    def summarize(self, max_timeline_points: int = MAX_TIMELINE_POINTS) -> ScoreSummary:
        """Return the trajectories, and a timeline of at most `max_timeline_points` scores."""
        result = self.streams[0] if self.streams else self
        return self.frames.summarize(result.events + result.near_misses, max_timeline_points)

    def get_trajectory(self, event: Event) -> np.ndarray:
        """Return the boxes of `event`, as one or more rows like `ScoreSummary.trajectory`."""
        if event.trajectory:
            return np.array(event.trajectory, float)
        frames = self.frames
        rows = (frames if isinstance(frames, ScoreSummary) else self.summarize()).trajectory
        rows = rows[slice(*np.searchsorted(rows[:, 0], [event.start, event.end]))]
        if event.cue == "camera" and any(other.trajectory for other in self.events):
            rows = np.column_stack([rows[:, :2], np.tile(event.box, (len(rows), 1))])
        return rows if len(rows) else np.array([[event.peak, event.score, *event.box]])

    def _get_frame_scores(self) -> FrameScores:
        if isinstance(self.frames, ScoreSummary):
            raise ResultsError(
                f"{self.path}: a result from JSON or an alert has no per-frame arrays; "
                "use summarize() for its score timeline and trajectories"
            )
        return self.frames


def format_track_id_prefix(recording_id: str) -> str:
    """Return what precedes a track's number in its ID, in the recording with `recording_id`."""
    return f"{recording_id}-object-"


def find_event_tracks(frames: FrameScores, events: list[Event]) -> list[Track]:
    """Return the tracks that `events` name by number. One not in `frames` has its event's boxes."""
    trajectories = {}
    for event in events:
        for object_id in event.objects:
            is_owner = event.owner is not None and event.owner.id == object_id
            points = event.owner.trajectory if event.owner and is_owner else event.trajectory
            rows = np.array(points or [(event.start, *event.box)], float)
            trajectories[int(object_id)] = rows[:, [0, -4, -3, -2, -1]]
    trajectories |= extract_track_trajectories(frames, list(trajectories))
    return [
        Track.from_trajectory(str(object_id), subsample_trajectory(trajectory, MAX_TRACK_POINTS))
        for object_id, trajectory in trajectories.items()
    ]


def assign_ids(result: Result) -> Result:
    """Return one stream's `result` with the IDs of its recording, its camera and its events.

    An event's ID has the ID of the recording that contains its peak, and the index of the peak
    frame. Unlike the bounds of an event, its peak rarely changes with the threshold. An object's
    event adds the position of its box, since several can peak in one frame.
    """
    recording, camera = result.recording, result.camera
    if camera is None:
        return result
    if not (recording_id := recording.content_id or recording.id):
        recording_id = compute_id(b"%d " % recording.stream + result.summarize().timeline.tobytes())
    if camera.frame_size and recording.size_bytes != 0:
        camera_id = camera.id or identify_camera(result.path, recording.stream).id
        camera = replace(camera, id=camera_id)
    next_file, stop_frame = recording.next_file, result.frame_count
    if isinstance(result.frames, FrameScores):
        stop_frame += result.first_frame
    elif result.scan.time_range.start:
        next_file = None  # the JSON does not have the file's frame count
    id_counts = Counter[str]()
    prefix = result.track_id_prefix or format_track_id_prefix(recording_id)

    def identify_event(event: Event) -> Event:
        event_id = f"{recording_id}-{event.peak_frame}"
        if (
            next_file
            and next_file.content_id
            and event.peak_frame >= stop_frame
            and event.peak < next_file.time_range.end - 1e-3
        ):
            event_id = f"{next_file.content_id}-{event.peak_frame - stop_frame}"
        event_id += "-camera" * (event.cue == "camera")  # a freeze can overlap another event
        event_id += "-{}x{}".format(*event.box) * bool(event.trajectory)
        id_counts[event_id] += 1
        event_id += f"-{id_counts[event_id]}" * (id_counts[event_id] > 1)
        return replace(qualify_object_ids(event, prefix), id=event_id, stream=recording.stream)

    result = replace(result, recording=replace(recording, id=recording_id), camera=camera)
    result.track_id_prefix = prefix
    result.objects = [
        replace(track, id=prefix + track.id) if track.id.isdigit() else track
        for track in result.objects
    ]
    return map_events(result, identify_event)


def assign_start_time(result: Result, start_time: datetime) -> Result:
    """Return one stream's `result` with wall-clock times. A naive `start_time` is local time."""
    end = max([result.known_duration, *(e.end for e in result.events + result.near_misses)])
    clock = WallClock.from_start(start_time, end)
    return map_events(
        replace(result, recording=replace(result.recording, clock=clock)),
        lambda event: assign_event_time(event, clock.get_time(event.start)),
    )


def map_events(result: Result, map_fn: Callable[[Event], Event]) -> Result:
    """Return `result` with `map_fn` applied to its events and near misses."""
    return replace(
        result,
        events=list(map(map_fn, result.events)),
        near_misses=list(map(map_fn, result.near_misses)),
    )


def merge_streams(streams: list[Result]) -> Result:
    """Merge the results of one file's video `streams`, given in stream order."""
    if len(streams) == 1:
        return streams[0]

    def label_by_stream(groups: Iterable[list[Diagnostic]]) -> list[Diagnostic]:
        return [
            diagnostic.with_prefix(f"stream {index}")
            for index, diagnostics in enumerate(groups)
            for diagnostic in diagnostics
        ]

    readable_streams = [stream for stream in streams if stream.frame_count]
    first = (readable_streams or streams)[0]
    return replace(
        with_streams(first, readable_streams),
        scan=replace(first.scan, is_reused=all(stream.is_reused for stream in streams)),
        diagnostics=label_by_stream(stream.diagnostics for stream in streams),
        model_diagnostics=label_by_stream(stream.model_diagnostics for stream in streams),
    )


def with_streams(result: Result, streams: list[Result]) -> Result:
    """Return a file's `result` with `streams`, and with their events, near misses and tracks."""
    return replace(
        result,
        events=sorted((e for s in streams for e in s.events), key=lambda e: e.start),
        near_misses=sorted((e for s in streams for e in s.near_misses), key=lambda e: e.start),
        streams=streams,
        objects=[track for stream in streams for track in stream.objects],
    )
