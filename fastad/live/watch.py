"""`Watch`: monitoring of several cameras in one process, and dispatch of their messages."""

import atexit
import logging
import threading
from collections.abc import Generator, Iterable, Sequence
from dataclasses import replace
from queue import Empty
from typing import Self

from fastad.core.alerts import Message, Notice
from fastad.core.config import FitConfig, RecognitionConfig, RegionLike
from fastad.core.watch_config import CameraConfig, WatchConfig
from fastad.defaults import DEFAULT_TIMEOUT_SECONDS, DEFAULT_WARM_UP_SECONDS
from fastad.errors import ConfigFileError
from fastad.live.addresses import CameraAddress
from fastad.live.camera_specs import CameraSpec, create_camera_specs
from fastad.live.camera_status import CameraStatus
from fastad.live.camera_supervisor import CameraSupervisor
from fastad.live.retry_queue import ReceiverStatus
from fastad.live.storage.maintenance import StorageStatus
from fastad.live.watch_runtime import WatchRuntime
from fastad.model import Model
from fastad.utils.files import StrPath
from fastad.utils.logs import log_message
from fastad.utils.redaction import reject_addresses
from fastad.utils.timecodes import CLIP_PADDING_SECONDS


class Watch:
    """An iterable that monitors cameras and yields each `Alert` and `Notice` as it occurs.

    Monitoring starts with the iteration, and a `Watch` can be iterated only once. A notice of
    kind "error" means that a camera failed or an output was lost. See docs/live.md and
    docs/alerts.md.

    Args:
        urls: One or more stream URLs, capture devices or video files.
        model: One model for all cameras, or a sequence with one per camera. A given model is
            never refitted. With None, each camera's model is trained online.
        names: A distinct display name per camera. By default, the redacted URLs are used.
        warm_up: Seconds of footage to collect before the first fit, if `model` is None.
        state: Directory for trained models and undelivered messages. By default, it is fastad's
            configuration directory.
        index: Directory of an index to add the cameras' tracks, events and coverage to, for
            `search`. It is created if it is missing, and may be `state`.
        embed: Also store each track's embedding and label in `index`, for a search by text.
        webhook: One or more HTTP(S) URLs to POST messages to.
        mqtt: One or more `mqtt://HOST/TOPIC` or `mqtts://HOST/TOPIC` URLs to publish messages to.
        notify: One or more Apprise URLs of phones or chats, which get each event's picture, and
            each failure and recovery.
        home_assistant: The `mqtt://HOST[/NAME]` URL of a broker on which to announce the cameras
            to Home Assistant.
        public_url: The address of the inbox, which `notify` and `home_assistant` link to.
        schedule: One or more periods of local time, such as "mon-fri 18:00-07:00". Receivers get
            only the events that open in one of them. By default, they get all.
        cooldown: Seconds after an event in which receivers get only a much stronger one.
        send_pictures: Add the event's picture to each open alert for `webhook` and `mqtt`.
        send_notices: Send all notices to `webhook` and `mqtt`. By default, they receive only
            alerts, and notices of failures and recoveries.
        clips: Directory for a snapshot and a clip of each event, or None to save neither.
        lead: Seconds of footage to include before and after the event in each clip.
        draw: Draw bounding boxes on the clips.
        max_age: Delete what cameras have stored in `index` and `clips` at this age, such as "30d",
            except marked incidents. See docs/serve.md.
        max_size: Likewise delete the oldest of it above this size, such as "20GB".
        timeout: Seconds without a response or video data after which a camera is reconnected.
        insecure: Skip TLS certificate verification for cameras. It does not apply to `webhook`
            and `mqtt`.
        speed: Replay speed of files relative to real time. With `math.inf`, they are read as
            fast as possible and no frame is dropped.
        fps: Frame rate override, or None to use the streams' timestamps.
        alert_on: As for `detect`. A match has its own alert, beside any other of that object.
        ranker: Likewise.
        appearance: Likewise.
        encoder: As for `detect`. It is loaded by the constructor.
        device: As for `detect`.
        method: As for `fit`. With `model`, it must be the model's method.
        grid: As for `fit`, and only without `model`.
        false_alarms: As for `fit`, or with `model` as for `Model.adjusted`.
        watch: As for `fit`, or with `model` as for `Model.adjusted`.
        ignore: As for `fit`, or with `model` as for `Model.adjusted`.
        exact: As for `fit`, and only without `model`.
        bound: As for `fit`, and only without `model`.
        size: As for `fit`, and only without `model`.

    Raises:
        ValueError: An argument is invalid.
        FastadError: A network for recognition cannot be loaded, or does not fit `model` or `index`.
    """

    def __init__(
        self,
        urls: StrPath | Iterable[StrPath],
        model: Model | Sequence[Model] | None = None,
        *,
        names: Sequence[str] = (),
        warm_up: float = DEFAULT_WARM_UP_SECONDS,
        state: StrPath | None = None,
        index: StrPath | None = None,
        embed: bool = False,
        webhook: str | Sequence[str] | None = None,
        mqtt: str | Sequence[str] | None = None,
        notify: str | Sequence[str] | None = None,
        home_assistant: str | None = None,
        public_url: str | None = None,
        schedule: str | Sequence[str] = (),
        cooldown: float = 0.0,
        send_pictures: bool = False,
        send_notices: bool = False,
        clips: StrPath | None = None,
        lead: float = CLIP_PADDING_SECONDS,
        draw: bool = False,
        max_age: str | None = None,
        max_size: str | None = None,
        timeout: float = DEFAULT_TIMEOUT_SECONDS,
        insecure: bool = False,
        speed: float = 1.0,
        fps: float | None = None,
        alert_on: str | Sequence[str] = (),
        ranker: StrPath | None = None,
        appearance: bool = False,
        encoder: StrPath | None = None,
        device: str = "auto",
        method: str | None = None,
        grid: int | None = None,
        false_alarms: float | None = None,
        watch: Sequence[RegionLike] = (),
        ignore: Sequence[RegionLike] = (),
        exact: bool | None = None,
        bound: float | None = None,
        size: int | None = None,
    ) -> None:
        reject_addresses(method, grid, watch, ignore, exact, size)
        config = WatchConfig(
            state=state,
            index=index,
            embed=embed,
            send_notices=send_notices,
            home_assistant=home_assistant,
            public_url=public_url,
            clips=clips,
            lead=lead,
            draw=draw,
            max_age=max_age,
            max_size=max_size,
        )
        camera_config = CameraConfig(
            warm_up=warm_up,
            webhook=webhook,
            mqtt=mqtt,
            notify=notify,
            send_pictures=send_pictures,
            schedule=schedule,
            cooldown=cooldown,
            timeout=timeout,
            insecure=insecure,
            speed=speed,
            fps=fps,
        )
        fit_config = FitConfig(
            method=method,
            grid=grid,
            false_alarms=false_alarms,
            watch=watch,
            ignore=ignore,
            exact=exact,
            bound=bound,
            size=size,
        )
        recognition_config = RecognitionConfig(
            alert_on=alert_on, ranker=ranker, appearance=appearance, encoder=encoder, device=device
        )
        if not (embed or recognition_config.scores_tracks):
            recognition_config.reject_encoder_options()
        cameras = create_camera_specs(
            urls, names, model, camera_config, fit_config, recognition_config
        )
        self._configure(cameras, config)

    @classmethod
    def from_config(cls, path: StrPath, **overrides: object) -> Self:
        """Return a `Watch` of the cameras in a config file. See docs/config.md.

        Args:
            path: The TOML file.
            **overrides: Arguments of the constructor, which replace the file's for all cameras.

        Raises:
            ConfigFileError: The file is unreadable, has a mistake or names no camera.
        """
        from fastad.live.config_file import read_config

        config = read_config(path, overrides)
        if not config.cameras:
            raise ConfigFileError(f"{path}: no camera to watch; add a [cameras.NAME] table")
        return cls._from_cameras(config.cameras, config.watch)

    @classmethod
    def _from_cameras(cls, cameras: Sequence[CameraSpec], config: WatchConfig) -> Self:
        """Return a `Watch` of `cameras`, which may each have other settings."""
        watch = cls.__new__(cls)
        watch._configure(cameras, config)
        return watch

    def _configure(self, cameras: Sequence[CameraSpec], config: WatchConfig) -> None:
        self._runtime = WatchRuntime(cameras, config)
        self._receivers = self._runtime.receivers
        self._finished_event = threading.Event()
        self._supervisors: dict[str, CameraSupervisor] = {}
        for camera in cameras:
            self._add_supervisor(camera.address, camera)

    def stop(self) -> None:
        """Close the open events and end the iteration after their alerts. This is thread-safe."""
        self._runtime.stop()

    def send_notice(self, notice: Notice) -> None:
        """Send `notice` to all receivers, filtered like a camera's notices.

        The iteration does not yield it.
        """
        self._receivers.send(notice)

    def join(self, timeout: float | None = None) -> bool:
        """Wait until the last message has been produced.

        Args:
            timeout: Maximum wait in seconds, or None for no limit.

        Returns:
            False if the timeout expired first.
        """
        return self._finished_event.wait(timeout)

    def get_camera_statuses(self) -> list[CameraStatus]:
        """Return the status of each camera, and then of each further video track, without waiting.

        Like `get_picture` and `set_regions`, it may be called at any time, from any thread.
        """
        statuses = [supervisor.recorder.status for supervisor in self._supervisors.copy().values()]
        if (index_queue := self._runtime.index_queue) and index_queue.is_failing:
            cause = "its events cannot be stored, because the index is locked or its disk is full"
            return [replace(status, cause=status.cause or cause) for status in statuses]
        return statuses

    def get_receiver_statuses(self) -> list[ReceiverStatus]:
        """Return the delivery state of each receiver, without waiting. This is thread-safe."""
        return self._receivers.get_statuses()

    def get_storage_status(self) -> StorageStatus:
        """Return the state of the index, the clips and their retention, without waiting."""
        return self._runtime.get_storage_status()

    def get_picture(self, name: str) -> bytes | None:
        """Return the latest frame of the camera `name` as JPEG, or None if it has sent none.

        A frame of over 1920x1080 pixels is scaled down.

        Raises:
            KeyError: No camera has that name.
        """
        return self._supervisors[name].recorder.encode_picture()

    def set_regions(
        self, name: str, watch: Sequence[RegionLike] = (), ignore: Sequence[RegionLike] = ()
    ) -> None:
        """Replace the regions of one camera, which keeps what it has learned. See docs/live.md.

        Args:
            name: The camera.
            watch: The regions to analyze, in pixels of its status's `region_frame_size`.
            ignore: The regions to exclude, likewise.

        Raises:
            KeyError: No camera has that name.
            RegionError: A region is invalid, or the camera's frame size is not known yet.
        """
        self._supervisors[name].set_regions(watch, ignore)

    def __iter__(self) -> Generator[Message]:
        """Return `iter_messages()`."""
        return self.iter_messages()

    def iter_messages(self, *, until_stopped: bool = False) -> Generator[Message]:
        """Start monitoring, and yield messages until `stop` is called or all cameras have ended.

        Closing the generator stops monitoring.

        Args:
            until_stopped: Continue even if all cameras have ended or been abandoned.

        Raises:
            DatabaseError: `index` cannot be opened.
        """
        self._runtime.open()
        messages = self._runtime.messages
        (thread := threading.Thread(target=self._run, args=[until_stopped], daemon=True)).start()

        def stop_and_join() -> None:
            self.stop()
            thread.join()

        atexit.register(stop_and_join)  # the program may end while another thread iterates
        try:
            while thread.is_alive() or not messages.empty():
                try:
                    yield messages.get(timeout=0.1)
                except Empty:
                    continue
        finally:
            stop_and_join()
            atexit.unregister(stop_and_join)
            while not messages.empty():  # leaving the loop early must not hide a loss
                if isinstance(message := messages.get(), Notice) and message.kind == "error":
                    log_message(logging.ERROR, f"{message.source}: {message.text}")

    def _add_supervisor(self, address: CameraAddress, camera: CameraSpec) -> CameraSupervisor:
        supervisor = CameraSupervisor(address, camera, self._runtime, self._start_track)
        self._supervisors[address.name] = supervisor
        self._receivers.add_recorder(supervisor.recorder, camera.address.name)
        return supervisor

    def _start_track(self, address: CameraAddress, camera: CameraSpec) -> None:
        if address.name not in self._supervisors:  # a restarted camera finds its tracks again
            self._add_supervisor(address, camera).start()

    def _run(self, until_stopped: bool) -> None:
        """Run all cameras to completion, then drain the shared services."""
        for supervisor in self._supervisors.copy().values():
            supervisor.start()
        if until_stopped:
            self._runtime.stop_event.wait()
        while running := [s for s in self._supervisors.copy().values() if s.is_running]:
            running[0].join()
        self._runtime.close()
        self._finished_event.set()
