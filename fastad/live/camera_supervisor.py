"""The thread of one camera, which contains its failures and restarts it."""

import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from fastad.core.alerts import Alert, Message, Notice
from fastad.core.config import RegionLike
from fastad.core.diagnostics import DiagnosticCode
from fastad.errors import FastadError, InputError, RegionError, describe_unexpected_error
from fastad.live.addresses import CameraAddress
from fastad.live.camera_monitor import CameraMonitor
from fastad.live.camera_specs import CameraSpec
from fastad.live.camera_status import CameraState, CameraStatus, StatusRecorder
from fastad.live.retry_queue import get_next_backoff
from fastad.live.watch_runtime import WatchRuntime
from fastad.training.trainer import Trainer

_STABLE_RUN_SECONDS = 300.0  # a run that lasts this long resets the backoff


class CameraSupervisor:
    """Runs a `CameraMonitor`, and replaces it after an unexpected error.

    Args:
        address: The camera, or a further video track of it.
        camera: Its settings.
        runtime: What all cameras share.
        start_track: Called with the address and the settings of each further video track.

    Attributes:
        recorder: The camera's status and latest frame.
    """

    def __init__(
        self,
        address: CameraAddress,
        camera: CameraSpec,
        runtime: WatchRuntime,
        start_track: Callable[[CameraAddress, CameraSpec], None],
    ) -> None:
        self._address, self._camera, self._runtime = address, camera, runtime
        self._start_track = start_track
        self._monitor: CameraMonitor | None = None
        self._thread: threading.Thread | None = None
        self._lock = threading.Lock()  # guards `_camera`, `_monitor` and `_has_invalid_regions`
        self._has_invalid_regions = False
        self.recorder = StatusRecorder(
            CameraStatus(
                name=address.name,
                watch=tuple(camera.fit_config.watch),
                ignore=tuple(camera.fit_config.ignore),
                region_frame_size=camera.user_model.frame_size if camera.user_model else None,
            )
        )

    @property
    def is_running(self) -> bool:
        """Whether `join` would wait."""
        return self._thread is not None and self._thread.is_alive()

    def start(self) -> None:
        """Start monitoring the camera."""
        thread = threading.Thread(target=self._run, name=self._address.name, daemon=True)
        thread.start()
        self._thread = thread

    def join(self) -> None:
        """Wait until the camera has stopped, ended or been abandoned."""
        if self._thread:
            self._thread.join()

    def set_regions(self, watch: Sequence[RegionLike], ignore: Sequence[RegionLike]) -> None:
        """Validate and apply the regions, as `Watch.set_regions` documents."""
        with self._lock:
            old = self._camera
            camera = CameraSpec.create(
                old.address,
                old.config,
                replace(old.fit_config, watch=watch, ignore=ignore),
                old.recognition_config,
                old.user_model,
            )
            if isinstance(trainer := camera.model_or_trainer, Trainer) and trainer.regions:
                if not (frame_size := self.recorder.status.region_frame_size):
                    raise RegionError("regions require the frame size, but no video has arrived")
                trainer.resolve_roi(frame_size)
            self._camera = camera
            self.recorder.update(watch=tuple(watch), ignore=tuple(ignore))
            if self._monitor:
                self._monitor.requested_camera = camera
            if self._has_invalid_regions:
                self._has_invalid_regions = False
                self.recorder.set_state(CameraState.CONNECTING)
                self.start()

    def _run(self) -> None:
        backoff, reported_cause = 0.0, None
        while not self._runtime.stop_event.wait(backoff):
            started_at = time.monotonic()
            try:
                self._run_monitor()
                break
            except InputError as error:
                return self._report_failure(DiagnosticCode.INPUT_FAILED, error.cause)
            except RegionError as error:
                with self._lock:
                    self._has_invalid_regions = True
                    return self._report_failure(DiagnosticCode.INPUT_FAILED, str(error))
            except FastadError as error:
                cause = str(error)
            except Exception as error:
                cause = f"unexpected {describe_unexpected_error(error)}"
            self.recorder.increment("failure_count")
            if self._address.is_file:  # a restart would repeat its events
                return self._report_failure(DiagnosticCode.CAMERA_FAILED, cause)
            if time.monotonic() > started_at + _STABLE_RUN_SECONDS:
                backoff, reported_cause = 0.0, None
            if cause != reported_cause:
                self._report_failure(DiagnosticCode.CAMERA_FAILED, f"{cause}; restarting")
            self.recorder.set_state(CameraState.FAILED, f"{cause}; restarting")
            backoff, reported_cause = get_next_backoff(backoff), cause
        has_ended = not self._runtime.stop_event.is_set()
        return self.recorder.set_state(
            CameraState.STOPPED, "its video has ended" if has_ended else None
        )

    def _run_monitor(self) -> None:
        monitor = CameraMonitor(
            self._address,
            self._camera,
            self._runtime,
            self.recorder,
            self._emit,
            lambda address: self._start_track(address, self._camera),
        )
        with self._lock:
            self._monitor, monitor.requested_camera = monitor, self._camera
        try:
            monitor.run()
        finally:
            self._monitor = None

    def _report_failure(self, code: DiagnosticCode, cause: str) -> None:
        self.recorder.set_state(CameraState.FAILED, cause)
        self._emit(Notice.from_code(self._address.name, code, cause))

    def _emit(self, message: Message) -> None:
        if isinstance(message, Alert) and message.state == "open":
            self.recorder.increment("event_count")
        self._runtime.emit(message, self._camera.address.name)
