"""The current verdicts of an index, for the cameras that fill it."""

import sqlite3
import threading
from contextlib import ExitStack

from fastad.core.camera_verdicts import CameraVerdicts
from fastad.core.recording import Camera
from fastad.store.database import open_index
from fastad.store.event_verdicts import read_verdict_version
from fastad.store.silenced_events import read_camera_verdicts
from fastad.utils.files import StrPath

NO_VERDICTS = CameraVerdicts()
_LOCK_TIMEOUT_MILLISECONDS = 100  # a writer does not block a reader, but recovery does


class VerdictReader:
    """Reads the verdicts of the existing index in `directory`, which any process may change.

    Raises:
        DatabaseError: The index cannot be opened.
    """

    def __init__(self, directory: StrPath) -> None:
        self._exit_stack, self._lock = ExitStack(), threading.Lock()
        self._connection = self._exit_stack.enter_context(open_index(directory, "write"))
        self._connection.execute(f"PRAGMA busy_timeout = {_LOCK_TIMEOUT_MILLISECONDS}")
        self._cache: dict[str, tuple[tuple[int, ...], CameraVerdicts]] = {}

    def read_verdicts(self, camera: Camera) -> CameraVerdicts:
        """Return the verdicts of `camera`. This is thread-safe.

        The result is the same object until they change. While the index cannot be read, it is
        `NO_VERDICTS`, so that every event raises an alert.
        """
        camera_id = camera.id
        assert camera_id
        with self._lock:
            try:
                if not (version := read_verdict_version(self._connection, camera_id)):
                    return NO_VERDICTS
                if camera_id not in self._cache or self._cache[camera_id][0] != version:
                    verdicts = read_camera_verdicts(self._connection, version[0])
                    self._cache[camera_id] = version, verdicts
            except sqlite3.DatabaseError:
                return NO_VERDICTS
            return self._cache[camera_id][1]

    def close(self) -> None:
        """Close the index."""
        with self._lock:
            self._exit_stack.close()
