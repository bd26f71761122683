"""`HealthNotifier`: notifications of the failures and recoveries of cameras and of the disk."""

import threading
import time
from collections.abc import Callable

from fastad.core.alerts import Notice
from fastad.core.diagnostics import DiagnosticCode
from fastad.live.camera_status import CameraState, CameraStatus
from fastad.live.notifications.failure_debouncer import FailureDebouncer
from fastad.live.notifications.messages import describe_status
from fastad.schemas.live import NotificationSchema

_REPETITION_INTERVAL_SECONDS = 6 * 3600.0  # between notifications of one recurring error
_CODES_IN_STATUS = {DiagnosticCode.INPUT_FAILED, DiagnosticCode.CAMERA_FAILED}

type _Key = tuple[str | None, str, str]  # camera name, source, and a recovery summary or a code


class HealthNotifier:
    """Debounces the failures of each source. It is thread-safe.

    Args:
        send: Receives each notification, and its camera's name or None if it concerns all.
    """

    def __init__(self, send: Callable[[NotificationSchema, str | None], None]) -> None:
        self._send = send
        self._debouncers: dict[_Key, FailureDebouncer] = {}
        self._interval_ends: dict[_Key, float] = {}
        self._lock = threading.RLock()  # a failure to spool a notification causes a notice

    def add_status(self, status: CameraStatus, camera_name: str) -> None:
        """Record the current `status` of a video track of `camera_name`."""
        now, source, cause = time.monotonic(), status.name, status.cause
        with self._lock:
            video = self._get_debouncer((camera_name, source, "video is back"))
            detection = self._get_debouncer((camera_name, source, "detection is back to normal"))
            if status.state == CameraState.OFFLINE:
                video.set_failure("no video", cause or "", now, is_urgent=False)
            elif status.state == CameraState.FAILED:
                video.set_failure("not being watched", cause or "", now, is_urgent=True)
            elif status.state in (CameraState.WARMING_UP, CameraState.WATCHING):
                video.clear_failure(now)
                if cause:
                    detection.set_failure("detection is limited", cause, now, is_urgent=False)
                else:
                    detection.clear_failure(now)

    def add_notice(self, notice: Notice, camera_name: str | None) -> None:
        """Record `notice`, if it is about a failure that a camera's status does not show."""
        now, source = time.monotonic(), notice.source
        disk_key = camera_name, source, "saving works again"
        with self._lock:
            if notice.code == DiagnosticCode.WRITE_FAILED:
                if self._start_interval(disk_key, now):  # one file's failure has no recovery
                    self._debouncers.pop(disk_key, None)
                disk = self._get_debouncer(disk_key)
                disk.set_failure("cannot save", notice.text, now, is_urgent=False)
            elif notice.code == DiagnosticCode.WRITE_RECOVERED:
                self._get_debouncer(disk_key).clear_failure(now)
            elif (
                notice.kind == "error"
                and notice.code not in _CODES_IN_STATUS
                and self._start_interval((camera_name, source, notice.code), now)
            ):
                error = describe_status(source, "error", notice.text, notice.time, is_failure=True)
                self._send(error, camera_name)

    def send_due_notifications(self) -> None:
        """Send the failures and recoveries whose delay has elapsed."""
        with self._lock:
            for (camera_name, _, _), debouncer in list(self._debouncers.items()):
                if notification := debouncer.pop_notification(time.monotonic()):
                    self._send(notification, camera_name)

    def _get_debouncer(self, key: _Key) -> FailureDebouncer:
        if key not in self._debouncers:
            self._debouncers[key] = FailureDebouncer(*key[1:])
        return self._debouncers[key]

    def _start_interval(self, key: _Key, now: float) -> bool:
        """Start a repetition interval for `key` and return True, unless one is running."""
        if has_elapsed := now >= self._interval_ends.get(key, now):
            self._interval_ends[key] = now + _REPETITION_INTERVAL_SECONDS
        return has_elapsed
