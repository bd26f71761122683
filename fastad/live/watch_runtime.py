"""What the cameras of one `Watch` share: receivers, the index, file writers and networks."""

import math
import tempfile
import threading
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from queue import SimpleQueue
from typing import TYPE_CHECKING

from fastad.core.alerts import Alert, Message, Notice
from fastad.core.diagnostics import DiagnosticCode
from fastad.core.watch_config import WatchConfig
from fastad.defaults import SAVE_TIMEOUT_SECONDS
from fastad.errors import ConfigError
from fastad.live.alert_pictures import replace_picture
from fastad.live.camera_specs import CameraSpec
from fastad.live.event_recorder import RecordingConfig
from fastad.live.file_writer import BackgroundFileWriter
from fastad.live.index_queue import IndexQueue
from fastad.live.receivers import Receivers
from fastad.live.storage.maintenance import StorageMaintenance, StorageStatus
from fastad.live.verdict_reader import VerdictReader
from fastad.utils.files import get_default_state_directory

if TYPE_CHECKING:
    from fastad.live.recognition.watch_recognition import WatchRecognition

# Maximum wait for delivery after a stop, and after the last file ends. The rest stays spooled.
_STOP_DRAIN_TIMEOUT_SECONDS = 2.0
_EOF_DRAIN_TIMEOUT_SECONDS = 15.0


class WatchRuntime:
    """The shared services of `cameras`. They are validated at once, and run from `open` to `close`.

    Attributes:
        config: As passed.
        camera_count: The number of `cameras`.
        state_directory: `config.state`, or its default.
        stop_event: Set by `stop`.
        messages: The emitted messages, for the iteration to yield.
        receivers: Where messages are delivered.
        recognition: The networks, if a camera needs them.
        recording_config: Snapshot and clip options, or None if none is needed. `open` sets it.
        first_pruned_id: Retention ignores earlier rows of `recordings`. Set it before `open`.
        index_queue: The index to fill, if any. `open` sets it.
        verdict_reader: The verdicts of that index. Likewise.

    Raises:
        ValueError: A setting is invalid.
        FastadError: A network for recognition cannot be loaded, or does not fit a model or index.
    """

    def __init__(self, cameras: Sequence[CameraSpec], config: WatchConfig) -> None:
        if config.embed and config.index is None:
            raise ConfigError("embed", "requires an index to store the embeddings in")
        for name in ("max_age", "max_size"):
            if getattr(config, name) is not None and config.index is None:
                raise ConfigError(name, "requires an index, which lists what may be deleted")
        self._cameras, self.config = cameras, config
        self.camera_count = len(cameras)
        self.state_directory = Path(
            get_default_state_directory() if config.state is None else config.state
        )
        self.stop_event, self._stopped_at = threading.Event(), math.inf
        self.messages = SimpleQueue[Message]()
        self.receivers = Receivers(cameras, config)
        self.recording_config: RecordingConfig | None = None
        self.index_queue: IndexQueue | None = None
        self._file_writers: list[BackgroundFileWriter] = []
        self.first_pruned_id = 0
        self._maintenance: StorageMaintenance | None = None
        self.verdict_reader: VerdictReader | None = None
        self.recognition: WatchRecognition | None = None
        if config.embed or any(camera.recognition_config.scores_tracks for camera in cameras):
            self.load_recognition()

    def load_recognition(self) -> WatchRecognition:
        """Return `recognition`, and create it if it is None."""
        from fastad.live.recognition.watch_recognition import WatchRecognition

        self.recognition = self.recognition or WatchRecognition(self._cameras, self.config)
        return self.recognition

    def open(self) -> None:
        """Start the services.

        Raises:
            DatabaseError: The index cannot be opened.
            FastadError: Another process has this one's name for Home Assistant.
        """
        self.receivers.open(self.state_directory, self.messages.put, self.emit)
        self.recording_config = self._create_recording_config()
        if self.config.index is not None:
            self.index_queue = IndexQueue(self.config.index, self.emit)
            self._maintenance = StorageMaintenance(
                self.config,
                self.state_directory,
                [camera.address for camera in self._cameras],
                self._file_writers,
                self.first_pruned_id,
                self.stop_event,
                self.emit,
            )
            self.verdict_reader = VerdictReader(self.config.index)
        self.receivers.start()

    def emit(self, message: Message, camera_name: str | None = None) -> None:
        """Send `message` to the receivers of `camera_name`, or to all, and to the iteration."""
        self.receivers.send(message, camera_name)  # first, so that a yielded message is spooled
        self.messages.put(replace_picture(message, None) if isinstance(message, Alert) else message)

    def get_storage_status(self) -> StorageStatus:
        """Return the state of the index, the clips and their retention, without waiting."""
        status = self._maintenance.status if self._maintenance else StorageStatus()
        parts = status, self.index_queue, *self._file_writers
        return replace(status, is_failing=any(part and part.is_failing for part in parts))

    def stop(self) -> None:
        """Ask the cameras to stop, and start the timeouts of `close`."""
        self._stopped_at = min(self._stopped_at, time.monotonic())
        self.stop_event.set()

    def close(self) -> None:
        """Drain the services' queues, once no camera is running."""
        if self.recognition:
            self.recognition.close()
        if self.verdict_reader:
            self.verdict_reader.close()
        if self.index_queue:
            self.index_queue.close()
        if self.recording_config:
            self._close_writers(self.recording_config)
        if self._maintenance:
            self._maintenance.close()
        ended_at = time.monotonic()

        def get_deadline() -> float:
            stopped_at = max(self._stopped_at, ended_at)
            return min(
                stopped_at + _STOP_DRAIN_TIMEOUT_SECONDS, ended_at + _EOF_DRAIN_TIMEOUT_SECONDS
            )

        self.receivers.close(get_deadline)

    def _create_recording_config(self) -> RecordingConfig | None:
        saves_files, has_pictures = self.config.clips is not None, self.receivers.needs_pictures
        if not (saves_files or has_pictures):
            return None
        output_directory = Path(
            tempfile.gettempdir() if self.config.clips is None else self.config.clips
        )
        output_directory.mkdir(parents=True, exist_ok=True)
        can_block = all(
            camera.address.is_file and camera.config.speed == math.inf for camera in self._cameras
        )
        snapshot_writer, clip_writer = self._file_writers = [
            BackgroundFileWriter(self.emit, can_block=can_block) for _ in range(2)
        ]
        return RecordingConfig(
            output_directory,
            self.config.padding_seconds if saves_files else 0.0,
            self.config.draw,
            snapshot_writer,
            clip_writer,
            has_pictures,
            saves_files,
        )

    def _close_writers(self, recording_config: RecordingConfig) -> None:
        for writer in self._file_writers:
            writer.close(lambda: self._stopped_at + SAVE_TIMEOUT_SECONDS)
        if failed_count := sum(writer.failed_count for writer in self._file_writers):
            self.emit(
                Notice.from_code(
                    str(recording_config.output_directory),
                    DiagnosticCode.OUTPUT_LOST,
                    f"snapshots and clips lost: {failed_count}",
                )
            )
