"""`Teacher`: the background thread that teaches each camera of a server its incidents."""

import math
import sqlite3
import threading
import time
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple, Self

from fastad.core.alerts import Notice
from fastad.core.diagnostics import DiagnosticCode
from fastad.errors import DatabaseError, FastadError, PluginError, get_error_message
from fastad.live.camera_names import compute_camera_id
from fastad.live.recognition.watch_recognition import MonitoredCamera
from fastad.live.watch_runtime import WatchRuntime
from fastad.recognition.plugins import load_plugin
from fastad.store.database import open_index
from fastad.teaching.camera_ranker import CameraRankerStore, MarkedEvent
from fastad.utils.redaction import redact_message
from fastad.utils.text import format_count

type TeachingState = Literal["off", "idle", "waiting", "teaching", "ready", "failed"]

MAX_INCIDENT_COUNT, MAX_NORMAL_COUNT = 100, 30  # the latest verdicts of a camera are used
_POLL_SECONDS = 1.0
_MIN_RETRY_SECONDS, _MAX_RETRY_SECONDS = 30.0, 3600.0
_JOIN_TIMEOUT_SECONDS = 2.0


class TeachingStatus(NamedTuple):
    """The `state` of a camera's teaching, and a `message` that explains it to the user."""

    state: TeachingState
    message: str


_DISABLED_STATUS = TeachingStatus("off", "teaching is turned off on this server")
_IDLE_STATUS = TeachingStatus("idle", "no event is marked as an incident")


@dataclass
class _CameraState:
    store: CameraRankerStore
    status: TeachingStatus = _IDLE_STATUS
    inputs: object = None  # of the latest attempt
    run_directory: Path | None = None  # of the ranker in use
    run_incidents: set[MarkedEvent] = field(default_factory=set)
    retry_at: float = math.inf
    retry_seconds: float = 0.0
    reported_message: str | None = None


class Teacher:
    """A context manager that keeps each camera's ranker in step with the verdicts in the index.

    It loads nothing of the plugin until a camera has an incident. See docs/recognition.md.

    Args:
        directory: The index directory.
        runtime: That of the cameras, which must not have started yet.
        is_enabled: If False, it only reports that it is off.
    """

    def __init__(self, directory: Path, runtime: WatchRuntime, is_enabled: bool = True) -> None:
        self._directory, self._runtime, self._is_enabled = directory, runtime, is_enabled
        self._states: dict[str, _CameraState] = {}
        self._stop_event = threading.Event()
        self._thread = threading.Thread(target=self._run, name="teacher", daemon=True)
        self._recognition = runtime.load_recognition()
        self._recognition.accepts_rankers = is_enabled

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._stop_event.set()
        self._thread.join(_JOIN_TIMEOUT_SECONDS)  # a download cannot be interrupted

    def get_status(self, camera_name: str) -> TeachingStatus:
        """Return the status of the camera `camera_name`, without waiting."""
        if state := self._states.get(camera_name):
            return state.status
        return _IDLE_STATUS if self._is_enabled else _DISABLED_STATUS

    def update_rankers(self) -> None:
        """Teach each camera whose verdicts or clips have changed, or whose retry is due."""
        with open_index(self._directory) as connection:
            events_by_name = _read_marked_events(connection)
        for name, camera in self._recognition.cameras.items():
            if name not in self._states:
                self._states[name] = _CameraState(CameraRankerStore(self._directory, name))
            state, events = self._states[name], events_by_name[name]
            incidents = [event for event in events if not event.is_normal][-MAX_INCIDENT_COUNT:]
            normal_events = [event for event in events if event.is_normal][-MAX_NORMAL_COUNT:]
            usable_events = list(filter(state.store.has_input, incidents + normal_events))
            inputs = incidents, usable_events, camera.get_model() is None
            if inputs != state.inputs or time.monotonic() >= state.retry_at:
                state.inputs, state.retry_at = inputs, math.inf
                self._update_ranker(name, camera, incidents, usable_events)
                if camera.get_model():  # until then, the stored run cannot be put to use
                    state.store.delete_unused(events, state.run_directory)

    def _run(self) -> None:
        while self._is_enabled and not self._stop_event.wait(_POLL_SECONDS):
            with suppress(DatabaseError, OSError):  # the cameras report an unusable index
                self.update_rankers()

    def _update_ranker(
        self,
        name: str,
        camera: MonitoredCamera,
        incidents: list[MarkedEvent],
        events: list[MarkedEvent],
    ) -> None:
        state = self._states[name]
        try:
            status = self._teach_camera(name, camera, incidents, events)
            state.retry_seconds, state.reported_message = 0.0, None
        except Exception as error:  # detection must continue
            status = self._report_failure(name, error)
        # After a failure, the earlier ranker stays in use unless it has an undone incident.
        keeps_run = status.state in ("ready", "failed") and state.run_incidents.issubset(incidents)
        if state.run_directory and not keeps_run:
            self._recognition.set_ranker(name, None)
            state.run_directory = None
        state.status = status

    def _teach_camera(
        self,
        name: str,
        camera: MonitoredCamera,
        incidents: list[MarkedEvent],
        events: list[MarkedEvent],
    ) -> TeachingStatus:
        """Give `camera` the ranker of `events`, which are the verdicts that have a clip."""
        state, parent_directory = self._states[name], camera.spec.recognition_config.ranker
        if not incidents:
            return _IDLE_STATUS
        try:
            load_plugin()
        except PluginError as error:
            return TeachingStatus("off", str(error))
        if not (model := camera.get_model()):
            return TeachingStatus("waiting", "the camera has no model yet")
        if not model.method.tracks_objects:
            return TeachingStatus("off", "the camera's model does not track objects")
        if all(event.is_normal for event in events):
            return TeachingStatus("waiting", "no incident has a clip yet")
        state.status = TeachingStatus("teaching", "loading the encoder, which is downloaded once")
        encoder = self._recognition.load_encoder()
        state.status = TeachingStatus("teaching", "learning from the verdicts")
        bags, causes = state.store.load_bags(events, model, encoder)
        counts = Counter(bag.kind for bag in bags)
        causes |= {event: "it has no clip yet" for event in incidents if event not in events}
        detail = ""
        if skipped := [causes[event] for event in incidents if event in causes]:
            detail = f"; skipped {format_count(len(skipped), 'incident')}: {skipped[-1]}"
        if not counts["incident"]:
            return TeachingStatus("waiting", f"another incident is needed{detail}")
        if counts["incident"] == len(bags) and parent_directory is None:
            message = "mark an event of this camera as normal, to contrast the incident with"
            return TeachingStatus("waiting", message)
        ranker, run_directory = state.store.train_ranker(
            bags, encoder, parent_directory, self._stop_event
        )
        self._recognition.set_ranker(name, ranker)
        state.run_directory, state.run_incidents = run_directory, set(incidents) - causes.keys()
        return TeachingStatus(
            "ready",
            f"learned from {format_count(counts['incident'], 'incident')}, "
            f"{format_count(counts['normal'], 'normal verdict')} and "
            f"{format_count(counts['ordinary'], 'ordinary track')}{detail}",
        )

    def _report_failure(self, name: str, error: Exception) -> TeachingStatus:
        """Schedule a retry of the camera `name`, and emit a notice unless it would be a repeat."""
        state = self._states[name]
        state.retry_seconds = min(2 * state.retry_seconds or _MIN_RETRY_SECONDS, _MAX_RETRY_SECONDS)
        state.retry_at = time.monotonic() + state.retry_seconds
        prefix = "" if isinstance(error, FastadError | OSError) else f"{type(error).__name__}: "
        message = redact_message(prefix + get_error_message(error).partition("\n")[0])
        if message != state.reported_message and not self._stop_event.is_set():
            state.reported_message, text = message, f"teaching failed, and is retried: {message}"
            self._runtime.emit(Notice.from_code(name, DiagnosticCode.RECOGNITION_FAILED, text))
        return TeachingStatus("failed", message)


def _read_marked_events(connection: sqlite3.Connection) -> defaultdict[str, list[MarkedEvent]]:
    """Return the verdicts of the live cameras that have an incident, oldest first, by name."""
    events = defaultdict[str, list[MarkedEvent]](list)
    for public_id, name, width, height, *columns in connection.execute(
        """
        SELECT public_id, name, width, height, event_id, cameras.id, is_normal, time, path
        FROM event_verdicts JOIN cameras ON cameras.id = event_verdicts.camera_id
        LEFT JOIN clips USING (event_id)
        WHERE name IN (
            SELECT name FROM event_verdicts JOIN cameras ON cameras.id = camera_id
            WHERE NOT is_normal
        ) ORDER BY event_verdicts.id
        """
    ):
        if public_id == compute_camera_id(name, (width, height)):  # not an archive's namesake
            events[name].append(MarkedEvent(*columns))
    return events
