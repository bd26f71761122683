"""Recognition of events that recur for hours, which a live camera then learns as normal."""

from collections import deque

# Events in at least 20 of the last 24 five-minute buckets are persistent.
_BUCKET_SECONDS, _WINDOW_BUCKET_COUNT, _MIN_EVENT_BUCKET_COUNT = 300.0, 24, 20


class EventHistory:
    """The recent intervals that had an event. Times are seconds of footage, without outages."""

    def __init__(self) -> None:
        self._bucket_indexes = deque[int](maxlen=_MIN_EVENT_BUCKET_COUNT)

    def add_event(self, time: float) -> None:
        """Note that an event was in progress at `time`."""
        if (index := int(time / _BUCKET_SECONDS)) not in self._bucket_indexes:
            self._bucket_indexes.append(index)

    def has_persistent_events(self, time: float) -> bool:
        """Return whether most of the intervals before `time` had an event."""
        indexes, current_index = self._bucket_indexes, time / _BUCKET_SECONDS
        return (
            len(indexes) == _MIN_EVENT_BUCKET_COUNT
            and current_index - indexes[0] <= _WINDOW_BUCKET_COUNT <= current_index
        )
