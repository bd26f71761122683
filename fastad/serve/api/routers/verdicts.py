"""Giving and undoing the verdict on an event."""

from http import HTTPStatus

from fastapi import APIRouter, HTTPException

from fastad.labels.index_verdicts import mark_event
from fastad.serve.api import models
from fastad.serve.api.parameters import Id
from fastad.serve.api.routers.events import read_event
from fastad.serve.context import Context, ServerContext
from fastad.store.database import is_read_only, open_index
from fastad.store.event_verdicts import VerdictLabel
from fastad.utils.text import format_count

LOCK_TIMEOUT_SECONDS = 10.0

router = APIRouter(prefix="/events", tags=["events"])


@router.put("/{id:path}/verdict")
def set_verdict(context: Context, id: Id, verdict: models.Verdict) -> models.MarkedEvent:
    """Give the event a verdict, which replaces any earlier one, and return the event."""
    return _write_verdict(context, id, verdict.label)


@router.delete("/{id:path}/verdict")
def delete_verdict(context: Context, id: Id) -> models.MarkedEvent:
    """Undo the event's verdict and its effect, and return the event."""
    return _write_verdict(context, id, None)


def _write_verdict(
    context: ServerContext, event_id: str, label: VerdictLabel | None
) -> models.MarkedEvent:
    if is_read_only(context.directory):
        raise HTTPException(HTTPStatus.CONFLICT, "the index is read-only, so it takes no verdicts")
    with open_index(context.directory, "write", LOCK_TIMEOUT_SECONDS) as connection:
        mark_event(connection, event_id, label)
    event = read_event(context, event_id)
    return models.MarkedEvent(**dict(event), effect=_describe_effect(context, event))


def _describe_effect(context: ServerContext, event: models.EventDetail) -> str:
    match event.status:
        case "new":
            return "Verdict removed."
        case "silenced":
            return "Verdict removed. Another verdict still silences this event."
        case "normal" if event.cue == "camera":
            return "Marked normal. Camera faults are never silenced."
        case "normal":
            events = format_count(event.silenced_count, "similar event")
            if event.file is not None:
                return f"Marked normal, which silences {events}."
            events = f"{events} and any future ones" if event.silenced_count else "similar events"
            return f"Marked normal, which silences {events} on {event.camera}."
    statuses = context.watch.get_camera_statuses() if context.watch else ()
    if not (context.teacher and any(status.name == event.camera for status in statuses)):
        return "Marked as an incident."
    state, message = context.teacher.get_status(event.camera)
    if state == "off":
        return f"Marked as an incident. No ranker learns from it: {message}."
    return f"Marked as an incident, which is an example for the ranker of {event.camera}."
