"""Streaming event detection on frames that arrive one at a time."""

import math
from collections import deque
from collections.abc import Callable
from datetime import datetime

import numpy as np

from fastad.core.events import Event
from fastad.core.frame_scores import FrameScores
from fastad.model import Model
from fastad.preprocessing.pyramid import Pyramid, TiledPyramidBuilder
from fastad.scoring.event_builder import EventBuilder
from fastad.scoring.event_updates import EventAnnouncer, EventUpdate
from fastad.scoring.frame_scorer import FrameScorer
from fastad.scoring.object_scorer import ObjectScorer
from fastad.scoring.sequence_scorer import get_context_seconds
from fastad.sources.array import wrap_luma_array
from fastad.video.frames import SourceFrame

# Batching may delay an event that `push` returns by up to _MAX_EXTRA_LATENCY_SECONDS.
_BATCH_SIZE, _MAX_EXTRA_LATENCY_SECONDS = 64, 0.35
_CHANGEABLE_BATCH_SIZE = 32  # for live cameras, whose feature buffers are most of their memory
_CONTEXT_SECONDS = 20.0  # exceeds a score's temporal context at 1 fps or more


class Detector:
    """Streaming detector that returns each event shortly after it ends.

    For the same frames and model, the events equal those of `detect`.

    Args:
        model: The fitted model that scores the frames.
        can_change_model: Buffer recent frames, so that `set_model` starts with full context.
            `model` may then be None until the first one is set.

    Attributes:
        scored_until: Timestamp in seconds up to which no further frames will be returned.
        start_time: Wall-clock time of timestamp 0, which the caller may set, or None.
    """

    # Users' arrays go through `push` and `flush`; decoded sources through `add_frame` and
    # `pop_updates`.

    def __init__(self, model: Model | None, *, can_change_model: bool = False) -> None:
        if model is None and not can_change_model:
            raise TypeError("model must be a Model, got None")
        self._scorer: FrameScorer | None = None
        self._batch_size = _CHANGEABLE_BATCH_SIZE if can_change_model else _BATCH_SIZE
        self._object_scorer: ObjectScorer | None = None
        self.start_time: datetime | None = None
        self._event_builder = EventBuilder(math.inf)
        self._context_frames = deque[SourceFrame[Pyramid]](maxlen=None if can_change_model else 0)
        self._context_seconds = _CONTEXT_SECONDS
        self._next_frame_index = 0  # of the first frame that is neither returned nor left unscored
        self._announcer = EventAnnouncer()
        self._last_timestamp = self._last_scoring_time = self.scored_until = -math.inf
        if model:
            self.set_model(model)

    @property
    def earliest_pending_start(self) -> float:
        """The earliest time to which a future event can be backdated, or infinity."""
        return self._object_scorer.earliest_pending_start if self._object_scorer else math.inf

    @property
    def open_events(self) -> list[Event]:
        """The latest state of each event that `pop_updates` has reported as open."""
        return self._announcer.open_events

    def push(self, frame: np.ndarray, time: float) -> list[Event]:
        """Add one frame, and return the events that have closed since the previous call.

        Args:
            frame: Grayscale image, uint8 of shape (height, width). The caller may reuse the buffer
                as soon as the call returns.
            time: The frame's timestamp in seconds.

        Raises:
            ValueError: `time` is not finite, or not greater than the previous timestamp.
        """
        if not self._last_timestamp < time < math.inf:
            raise ValueError(
                f"time must be finite and increase with each frame, got {time} "
                f"after {self._last_timestamp}"
            )
        if not self._scorer:
            raise ValueError("push requires a model; call set_model first")
        pyramid = self._build_pyramid(wrap_luma_array(np.asarray(frame)))
        self.add_frame(SourceFrame(float(time), pyramid))
        # Scoring is cheaper in batches, so defer it for as long as no event could close.
        if (
            time - self._last_scoring_time
            > _MAX_EXTRA_LATENCY_SECONDS + self._event_builder.min_seconds_until_close
        ):
            self._scorer.score_pending()
            self._last_scoring_time = time
        return self._event_builder.push(self._pop_frames()) if self._scorer.has_rows else []

    def flush(self) -> list[Event]:
        """Score the buffered frames, and return the remaining events, closing any that is open."""
        _, updates = self.pop_updates(is_discontinuity=True)
        return [event for state, event in updates if state == "closed"]

    def set_model(self, model: Model) -> None:
        """Use `model`, which must have any earlier model's `roi`, for the frames not yet returned.

        The first model applies only to frames that are added after this call.
        """
        if not self._scorer:
            self._event_builder = EventBuilder(model.threshold, model.roi.crop)
            self._build_pyramid = TiledPyramidBuilder(model.roi)
            self.scored_until = self._last_timestamp
        self._object_scorer = self._object_scorer or ObjectScorer(model)
        self._object_scorer.set_model(model)
        self._event_builder.threshold = model.threshold
        self._event_builder.tracks_objects = model.method.tracks_objects
        self._scorer = FrameScorer(model, self._batch_size)
        self._context_seconds = min(_CONTEXT_SECONDS, sum(get_context_seconds(model)))
        for frame in self._context_frames:
            self._scorer.push(*frame)

    def clear_model(self) -> None:
        """Score no frames until `set_model`, whose model may have another `roi`.

        This must follow `flush`. Frames and objects continue to be numbered.
        """
        self._scorer = None
        if self._object_scorer:
            self._object_scorer.forget_stationary_objects()

    def add_frame(self, frame: SourceFrame[Pyramid]) -> None:
        """Add `frame`, which is scored only if a model is set."""
        self._last_timestamp = frame.time
        self._context_frames.append(frame)
        min_time = frame.time - self._context_seconds
        while self._context_frames and self._context_frames[0].time < min_time:
            self._context_frames.popleft()
        if self._scorer:
            self._scorer.push(*frame)
        else:
            self._next_frame_index += 1

    def pop_updates(
        self,
        is_discontinuity: bool = False,
        on_raw_frames: Callable[[FrameScores], None] | None = None,
        *,
        builds_events: bool = True,
    ) -> tuple[FrameScores, list[EventUpdate]]:
        """Score the pending frames, and return what is new since the previous call.

        Args:
            is_discontinuity: The stream was interrupted, so close open events and discard the
                context.
            on_raw_frames: Receives the new frames before their objects are scored.
            builds_events: If False, the new frames are part of no event.

        Returns:
            The newly scored frames, and the events that opened or closed.
        """
        if is_discontinuity:
            self._context_frames.clear()
        if not (self._scorer and self._object_scorer):
            return FrameScores(), []
        if is_discontinuity:
            self._scorer.flush()
        self._scorer.score_pending()
        frames = self._pop_frames(on_raw_frames)
        closed_events = self._event_builder.push(frames) if builds_events else []
        if is_discontinuity:
            closed_events += self._event_builder.flush()
            self._object_scorer.mark_discontinuity()
        open_events = self._event_builder.get_open_events()
        return frames, self._announcer.list_updates(closed_events, open_events)

    def _pop_frames(
        self, on_raw_frames: Callable[[FrameScores], None] | None = None
    ) -> FrameScores:
        """Return the scorer's frames, except context that an earlier model has already scored."""
        assert self._scorer
        assert self._object_scorer
        frames, _ = self._scorer.pop_frames()
        start = frames.rows["time"].searchsorted(self.scored_until, "right")
        if frames := frames[start:].renumber(self._next_frame_index):
            self.scored_until = float(frames.rows["time"][-1])
            self._next_frame_index += len(frames)
            if on_raw_frames:
                on_raw_frames(frames)
            self._object_scorer.start_time = self.start_time
            frames = self._object_scorer.push(frames)
        return frames
