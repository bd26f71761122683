"""The events of a live camera's recognized samples, which are scored late and out of order."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastad.core.detections import Detections, Reason
from fastad.core.events import Event
from fastad.core.frame_scores import FrameScores
from fastad.live.recognition.camera_queue import Match
from fastad.recognition.recognizer import add_detections, create_detections
from fastad.scoring.event_builder import EventBuilder
from fastad.scoring.event_updates import EventAnnouncer

_MAX_SAMPLE_SECONDS = 3.0  # a sample that has not ended yet can span frames of this age
_MIN_BLOCK_SECONDS = 0.5


class RecognizedUpdate(NamedTuple):
    """The `state`, "open" or "closed", of an `event` of the scorer with `scorer_index`."""

    scorer_index: int
    state: str
    event: Event


class RecognizedEventBuilder:
    """Builds the events of the scorer with `scorer_index` and `reason`, for gapless frames.

    Frames are held until no further sample can span them. A match on an object that has no event
    releases them at once, so its alert waits for no other track.
    """

    def __init__(self, scorer_index: int, reason: Reason) -> None:
        self._scorer_index, self._reason = scorer_index, reason
        self._builder, self._announcer = _create_event_builder(), EventAnnouncer()
        self._matches: list[Match] = []  # that end after `built_until`
        self.built_until = -math.inf

    @property
    def open_events(self) -> list[Event]:
        """The events that have been reported as open, as if they ended now."""
        return self._announcer.open_events

    def push(
        self, frames: FrameScores, matches: list[Match], pending_since: float
    ) -> list[RecognizedUpdate]:
        """Add this scorer's new `matches`, and return the events that open or close.

        Args:
            frames: From `clear_scores`: all frames after `built_until`, and those of `matches`.
            matches: In any order.
            pending_since: The earliest start of a sample that is not scored yet.
        """
        open_ids = {int(number) for event in self.open_events for number in event.objects}
        self._matches += [match for match in matches if match.sample.end > self.built_until]
        current_ids = open_ids | {match.sample.object_id for match in self._matches}
        late_matches = [match for match in matches if match.sample.object_id not in current_ids]
        updates = self._build_late_events(frames, late_matches) if late_matches else []
        end_time = min(pending_since, float(frames.rows["time"][-1]) - _MAX_SAMPLE_SECONDS)
        ends = [match.sample.end for match in matches if match.sample.object_id not in open_ids]
        if ends or end_time >= self.built_until + _MIN_BLOCK_SECONDS:
            updates += self._list_updates(self._build_events(frames, max([end_time, *ends])))
        return updates

    def flush(self, frames: FrameScores) -> list[RecognizedUpdate]:
        """Close all events. `frames` is as for `push`."""
        return self._list_updates(self._build_events(frames, math.inf) + self._builder.flush())

    def _build_events(self, frames: FrameScores, end_time: float) -> list[Event]:
        end_time = max(self.built_until, min(end_time, float(frames.rows["time"][-1])))
        start, stop = frames.rows["time"].searchsorted([self.built_until, end_time], "right")
        block = self._add_matches(frames[int(start) : int(stop)], self._matches)
        self._matches = [match for match in self._matches if match.sample.end > end_time]
        self.built_until = end_time
        return self._builder.push(block)

    def _build_late_events(
        self, frames: FrameScores, matches: list[Match]
    ) -> list[RecognizedUpdate]:
        """Return both updates of the events of `matches`, whose frames were already released."""
        builder = _create_event_builder()
        events = builder.push(self._add_matches(frames, matches)) + builder.flush()
        return [
            RecognizedUpdate(self._scorer_index, state, replace(event, sequence_number=0))
            for event in _select_object_events(events)
            for state in ("open", "closed")
        ]

    def _add_matches(self, frames: FrameScores, matches: list[Match]) -> FrameScores:
        if not (frames and matches):
            return frames
        samples, reasons = [match.sample for match in matches], (self._reason,)
        scores = np.array([[match.score for match in matches]], np.float32)
        return add_detections(frames, create_detections(frames, samples, scores, reasons), reasons)

    def _list_updates(self, closed_events: list[Event]) -> list[RecognizedUpdate]:
        open_events = _select_object_events(self._builder.get_open_events())
        updates = self._announcer.list_updates(_select_object_events(closed_events), open_events)
        return [RecognizedUpdate(self._scorer_index, *update) for update in updates]


def clear_scores(frames: FrameScores) -> FrameScores:
    """Return `frames` with their tracks, but without the detector's scores and detections."""
    rows = frames.rows.copy()
    rows["score"] = 0
    return replace(frames, rows=rows, detections=Detections.empty())


def _create_event_builder() -> EventBuilder:
    return EventBuilder(0.0, tracks_objects=True)  # it receives only matches


def _select_object_events(events: list[Event]) -> list[Event]:
    return [event for event in events if event.cue != "camera"]  # the detector reports those
