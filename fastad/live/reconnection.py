"""When to connect to a camera again after a failure, and when to abandon it."""

from collections.abc import Callable

from fastad.core.diagnostics import DiagnosticCode
from fastad.errors import InputError
from fastad.live.addresses import AccessDeniedError
from fastad.live.camera_status import CameraState, StatusRecorder
from fastad.live.retry_queue import get_next_backoff

_STABLE_CONNECTION_SECONDS = 10.0  # a connection that lasts this long resets the backoff
# Cameras lock an account after a few failed logins. The last delay repeats.
_LOGIN_RETRY_DELAYS_SECONDS = (15.0, 60.0, 240.0, 900.0)
_LOGIN_CONFIRMATION_SECONDS = 5.0  # delay before the single retry of an initial 401


class ReconnectionPolicy:
    """Chooses the delays between one camera's connections, and reports each cause of an outage.

    Args:
        status: Receives the outages.
        emit_notice: Called with the code and text of each notice.

    Attributes:
        outage_cause: The reported cause, or None if video has arrived since.
    """

    def __init__(
        self, status: StatusRecorder, emit_notice: Callable[[DiagnosticCode, str], None]
    ) -> None:
        self._status, self._emit_notice = status, emit_notice
        self.outage_cause: str | None = None
        self._backoff, self._has_had_video = 0.0, False
        self._denial_count = 0  # 401 and 403 responses since video was last received

    def record_video(self) -> None:
        """Note that a connection has started to deliver video."""
        self.outage_cause, self._denial_count, self._has_had_video = None, 0, True

    def handle_failure(self, error: InputError, video_seconds: float) -> float:
        """Return the seconds to wait after `error` ended a connection that lasted `video_seconds`.

        Raises:
            AccessDeniedError: The camera's first two responses both had status 401, so the
                credentials are considered wrong.
        """
        if not isinstance(error, AccessDeniedError):
            self._report_outage(error.cause, "retrying")
            was_stable = video_seconds > _STABLE_CONNECTION_SECONDS
            self._backoff = get_next_backoff(0 if was_stable else self._backoff)
            return self._backoff
        self._denial_count += 1
        if error.is_unauthorized and not (self._has_had_video or self.outage_cause):
            if self._denial_count > 1:
                raise error
            return _LOGIN_CONFIRMATION_SECONDS
        self._report_outage(error.cause, "retrying at long intervals to avoid an account lockout")
        return _LOGIN_RETRY_DELAYS_SECONDS[: self._denial_count][-1]

    def _report_outage(self, cause: str, action: str) -> None:
        self._status.set_state(CameraState.OFFLINE, cause)
        if cause != self.outage_cause:
            prefix = "no video, so detection is paused" if self._has_had_video else "cannot connect"
            self._emit_notice(DiagnosticCode.CONNECTION_LOST, f"{prefix}: {cause}; {action}")
        self.outage_cause = cause
