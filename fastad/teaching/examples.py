"""Selection of the track samples that verdicts cover, and of ordinary tracks."""

import os
import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from fastad.core.events import Event
from fastad.core.result import Result
from fastad.errors import InputError
from fastad.labels.verdicts import Verdict, drop_superseded_verdicts
from fastad.recognition.crops import Crop
from fastad.recognition.embedding import list_crops
from fastad.recognition.protocol import BagKind, SampleBatch
from fastad.recognition.sampler import TrackSample
from fastad.review.search_results import read_result
from fastad.review.verdict_import import find_clip_results
from fastad.store.recordings import read_stored_result
from fastad.teaching.excerpts import Excerpt, select_event_samples, select_samples
from fastad.teaching.footage import IndexedFootage
from fastad.utils.timecodes import TimeRange

MAX_VERDICT_CROP_COUNT, MAX_ORDINARY_CROP_COUNT = 48, 240
_MAX_WINDOW_CROP_COUNT, _WINDOW_SECONDS = 8, 10.0  # of one example of ordinary tracks
_MAX_WINDOW_COUNT = 2000  # candidates, most of which may be in deleted files
INCIDENT_MARGIN_SECONDS = 30.0  # without ordinary tracks, since a fallen person stays down
EVENT_MARGIN_SECONDS = 5.0  # likewise, around an event that is not marked normal
_TIME_TOLERANCE_SECONDS = 0.02


class EmptyVerdictError(InputError):
    """A verdict's footage is readable, but has no track to learn from."""


@dataclass
class Example:
    """The samples of one verdict, or of a few ordinary tracks.

    Attributes:
        verdict: The verdict, which is a synthetic normal one for ordinary tracks.
        kind: Its label, or "ordinary".
        excerpt: Its one or more samples, or None if its footage is gone.
        batch: The embedded samples, once they are known.
    """

    verdict: Verdict
    kind: BagKind
    excerpt: Excerpt | None = None
    batch: SampleBatch | None = None


class ExampleReader:
    """Makes examples from the index in `directory`, whose verdicts are `verdicts`.

    Attributes:
        verdicts: Those that no newer one supersedes, grouped by recording.
    """

    def __init__(
        self,
        connection: sqlite3.Connection,
        directory: str,
        footage: IndexedFootage,
        verdicts: list[Verdict],
    ) -> None:
        self._connection, self._directory, self._footage = connection, directory, footage
        groups = defaultdict[str | None, list[Verdict]](list)
        for verdict in verdicts:
            groups[verdict.content_id].append(verdict)
        self._verdicts = {key: drop_superseded_verdicts(group) for key, group in groups.items()}
        self.verdicts = [verdict for group in self._verdicts.values() for verdict in group]
        clips = find_clip_results(connection, verdicts)
        self._clips = {clip.recording.content_id: clip for clip in clips}

    def read_verdict(self, verdict: Verdict) -> Example:
        """Return the example of `verdict`.

        Raises:
            InputError: Its footage cannot be read, or it covers no track.
        """
        result, event = self._find_recording(verdict)
        excerpt, _ = self._footage.read_excerpt(result, verdict.time_range)
        samples = select_samples(excerpt.samples, verdict.time_range, verdict.region)
        if verdict.is_normal:
            incidents = [v for v in self._list_nearby_verdicts(result) if not v.is_normal]
            if samples and not (samples := _remove_samples(samples, incidents)):
                raise EmptyVerdictError(result.path, "an incident covers all of its tracks")
        elif event:  # a report gives a region only to simultaneous events
            samples = select_event_samples(samples, event) or samples
        if not samples:
            raise EmptyVerdictError(result.path, "it covers no track")
        peaks = dict[Crop, float]()
        for sample in samples:
            peaks[sample.crop] = max(peaks.get(sample.crop, 0), float(sample.motion[0]))
        crops = set(sorted(peaks, key=peaks.__getitem__)[-MAX_VERDICT_CROP_COUNT:])
        samples = [sample for sample in samples if sample.crop in crops]
        kind: BagKind = "normal" if verdict.is_normal else "incident"
        verdict = verdict._replace(video_path=result.path)
        return Example(verdict, kind, replace(excerpt, samples=samples))

    def list_ordinary_windows(self) -> Iterator[tuple[int, Verdict]]:
        """Yield time ranges that have a track, with their rows in `recordings`.

        The cameras alternate. The order is pseudorandom, and changes little as the index grows.
        """
        rows = self._connection.execute(
            """
            SELECT recording_id, recordings.public_id, path, floor(peak / ?1) * ?1 AS start FROM (
                SELECT recording_id, peak, row_number() OVER (
                    PARTITION BY camera_id ORDER BY id * 2654435761 % 4294967296
                ) AS camera_rank FROM tracks
                WHERE recording_id IN (SELECT id FROM recordings WHERE NOT is_live)
                ORDER BY camera_rank LIMIT ?2
            ) JOIN recordings ON id = recording_id
            GROUP BY recording_id, start ORDER BY min(camera_rank), recording_id
            """,
            (_WINDOW_SECONDS, _MAX_WINDOW_COUNT),
        )
        for row_id, content_id, path, start in rows.fetchall():
            time_range = TimeRange(start, start + _WINDOW_SECONDS)
            yield row_id, Verdict(os.fsdecode(path), time_range, True, Path(), "", content_id)

    def read_ordinary_window(self, row_id: int, window: Verdict) -> Example | None:
        """Return the example of an item of `list_ordinary_windows`, unless it has no such track.

        Raises:
            InputError: Its footage cannot be read.
        """
        start, end = window.time_range
        context = TimeRange(start, end + EVENT_MARGIN_SECONDS)
        result = read_result(self._connection, self._directory, row_id, context.end)
        verdicts = self._list_nearby_verdicts(result)
        if any(
            verdict.time_range.get_overlap_seconds(window.time_range) > -INCIDENT_MARGIN_SECONDS
            for verdict in verdicts
            if not verdict.is_normal
        ):
            return None
        excerpt, rows = self._footage.read_excerpt(result, context)
        # The stored events include those of a ranker, which are not in the detector's scores.
        peaks = self._connection.execute(
            "SELECT peak FROM events WHERE recording_id = ? AND cue != 'camera'", (row_id,)
        )
        is_unusual = rows["score"] > (result.threshold or 0)
        event_times = np.append(rows["time"][is_unusual], peaks.fetchall())
        if _has_unreviewed_event(event_times, verdicts, window.time_range):
            return None
        samples = _remove_samples([s for s in excerpt.samples if start <= s.end < end], verdicts)
        all_crops = list_crops(samples)
        crops = set(all_crops[:: -(-len(all_crops) // _MAX_WINDOW_CROP_COUNT) or 1])
        if not (samples := [sample for sample in samples if sample.crop in crops]):
            return None
        return Example(window, "ordinary", replace(excerpt, samples=samples))

    def _find_recording(self, verdict: Verdict) -> tuple[Result, Event | None]:
        """Return the result that `verdict` is on, and its event of the same time range if any."""
        rows = self._connection.execute(
            "SELECT id, path FROM recordings WHERE public_id = ? AND NOT is_live",
            (verdict.content_id,),
        )
        if not (row := max(rows, key=lambda row: os.path.exists(row[1]), default=None)):
            if clip := self._clips.get(verdict.content_id):
                return clip, None
            raise InputError(verdict.video_path, "its recording or clip is gone")
        stored = read_stored_result(self._connection, row[0])
        events = (
            event
            for event in (stored.events + stored.near_misses if stored else ())
            if abs(event.start - verdict.time_range.start) < _TIME_TOLERANCE_SECONDS
            and verdict.time_range.end < event.end + _TIME_TOLERANCE_SECONDS
            and verdict.applies_to_event(event)
        )
        end = verdict.time_range.end
        return read_result(self._connection, self._directory, row[0], end), next(events, None)

    def _list_nearby_verdicts(self, result: Result) -> list[Verdict]:
        """Return the verdicts on the file of `result` and on its adjacent files, in its time."""
        recording = result.recording
        files = [(file.content_id, file.offset) for file in recording.adjacent_files]
        return [
            verdict.shift_time(offset)
            for content_id, offset in [(recording.content_id, 0.0), *files]
            for verdict in self._verdicts.get(content_id, ())
        ]


def _remove_samples(samples: list[TrackSample], verdicts: Iterable[Verdict]) -> list[TrackSample]:
    """Return those of `samples` that none of `verdicts` covers."""
    covered = {id(s) for v in verdicts for s in select_samples(samples, v.time_range, v.region)}
    return [sample for sample in samples if id(sample) not in covered]


def _has_unreviewed_event(times: np.ndarray, verdicts: list[Verdict], window: TimeRange) -> bool:
    """Return whether one of the frames at `times` is near `window` and in none of `verdicts`."""
    for start, end in (verdict.time_range for verdict in verdicts):
        times = times[(times < start - _TIME_TOLERANCE_SECONDS) | (times > end)]
    distances = np.maximum(window.start - times, times - window.end)
    return bool((distances < EVENT_MARGIN_SECONDS).any())
