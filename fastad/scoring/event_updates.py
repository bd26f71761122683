"""Conversion of an `EventBuilder`'s events to one update when each opens and one when it closes."""

from typing import Literal

from fastad.core.events import Event

type EventUpdate = tuple[Literal["open", "closed"], Event]
type EventKey = tuple[int | None, int | None]


def get_event_key(event: Event) -> EventKey:
    """Return a key that is the same in all updates of `event`, and unique among open events."""
    return event.sequence_number, event.first_frame if event.sequence_number is None else None


class EventAnnouncer:
    """Remembers which events of one `EventBuilder` have been reported as open."""

    def __init__(self) -> None:
        self._announced_events: dict[EventKey, Event] = {}

    @property
    def open_events(self) -> list[Event]:
        """The latest state of each event that has been reported as open, and not as closed."""
        return list(self._announced_events.values())

    def list_updates(
        self, closed_events: list[Event], open_events: list[Event]
    ) -> list[EventUpdate]:
        """Return the updates, given the newly `closed_events` and all current `open_events`."""
        # A freeze is not announced while another event of the whole frame is open.
        frame_events = [event for event in open_events if event.sequence_number is None]
        current_keys = set(map(get_event_key, closed_events + open_events))
        # An announced event that is missing was merged into a camera event.
        updates: list[EventUpdate] = [
            ("closed", self._announced_events.pop(key))
            for key in list(self._announced_events)
            if key not in current_keys
        ]
        for event in closed_events:
            if self._announced_events.pop(get_event_key(event), None) is None:
                updates.append(("open", event))
            updates.append(("closed", event))
        for event in open_events:
            if (key := get_event_key(event)) not in self._announced_events:
                if event in frame_events[1:]:
                    continue
                updates.append(("open", event))
            self._announced_events[key] = event
        return updates
