"""`CameraStatus`: a camera's health, as its own thread records it and any other thread reads it."""

import threading
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from enum import StrEnum, auto
from typing import Any

import av

from fastad.core.config import RegionLike
from fastad.export.rendering import (
    FrameRenderer,
    convert_to_pil_image,
    encode_image,
    fit_size_to_budget,
)
from fastad.live.camera_names import compute_camera_id
from fastad.thumbnails.full_size import decode_full_size
from fastad.video.frames import DecodedFrame

_FPS_WINDOW_FRAME_COUNT = 50
_MAX_PICTURE_PIXEL_COUNT, _JPEG_QUALITY = 1920 * 1080, 85


class CameraState(StrEnum):
    """What a camera is doing. Only `watching` detects events."""

    CONNECTING = auto()
    WARMING_UP = auto()
    WATCHING = auto()
    OFFLINE = auto()
    FAILED = auto()
    STOPPED = auto()


@dataclass(frozen=True, kw_only=True)
class CameraStatus:
    """The health of a camera, or of a further video track of one. It contains no secret.

    Attributes:
        name: The `source` of its messages.
        camera_id: Its ID in an index, or None until its frame size is known.
        state: What it is doing.
        cause: Why it has that state, or what limits detection while it is watching, if anything.
        since: When it entered that state.
        warm_up_fraction: The progress of a warm-up from 0 to 1, or None if there is none.
        last_frame_time: When its latest frame was decoded, if any.
        frame_size: That frame's (width, height), in pixels.
        fps: The frame rate of its latest frames, or None without video.
        frame_count: Frames read since the `Watch` started.
        dropped_frame_count: Frames dropped because processing fell behind.
        event_count: Events opened.
        reconnection_count: Recoveries from an outage.
        failure_count: Unexpected errors, after each of which a live camera is restarted.
        watch: The regions that are analyzed, as they were given. If empty, the whole frame is.
        ignore: The regions that are excluded.
        region_frame_size: The (width, height) that the regions' coordinates refer to. It is
            `frame_size`, unless a model was trained, or the regions were set, at another size.
    """

    name: str
    camera_id: str | None = None
    state: CameraState = CameraState.CONNECTING
    cause: str | None = None
    since: datetime = field(default_factory=lambda: datetime.now().astimezone())
    warm_up_fraction: float | None = None
    last_frame_time: datetime | None = None
    frame_size: tuple[int, int] | None = None
    fps: float | None = None
    frame_count: int = 0
    dropped_frame_count: int = 0
    event_count: int = 0
    reconnection_count: int = 0
    failure_count: int = 0
    watch: Sequence[RegionLike] = ()
    ignore: Sequence[RegionLike] = ()
    region_frame_size: tuple[int, int] | None = None


class StatusRecorder:
    """Holds the status and the latest frame of one camera, starting from `status`.

    Attributes:
        status: The current status. Each change replaces it.
    """

    def __init__(self, status: CameraStatus) -> None:
        self.status, self._lock = status, threading.RLock()
        self._region_frame_size = status.region_frame_size
        self._frame_times = deque[float](maxlen=_FPS_WINDOW_FRAME_COUNT)
        self._new_frame_count = 0  # not yet in `status`
        self._latest_frame: tuple[DecodedFrame, av.Packet | None] | None = None

    def update(self, **fields: Any) -> None:
        """Set `fields` of the status."""
        with self._lock:
            self.status = replace(self.status, **fields)

    def increment(self, counter_name: str, count: int = 1) -> None:
        """Add `count` to the field `counter_name`."""
        with self._lock:
            self.update(**{counter_name: getattr(self.status, counter_name) + count})

    def set_state(
        self, state: CameraState, cause: str | None = None, warm_up_fraction: float | None = None
    ) -> None:
        """Record `state` and its details, with the frames that were added since the last call."""
        now = datetime.now().astimezone()
        fields: dict[str, Any] = {"cause": cause, "warm_up_fraction": warm_up_fraction}
        if state != self.status.state:
            fields |= {"state": state, "since": now}
        if state not in (CameraState.WARMING_UP, CameraState.WATCHING):
            self._frame_times.clear()
        times = self._frame_times
        fields["fps"] = (len(times) - 1) / (times[-1] - times[0]) if len(times) > 1 else None
        if self._new_frame_count:
            fields["frame_count"] = self.status.frame_count + self._new_frame_count
            fields["last_frame_time"], self._new_frame_count = now, 0
        self.update(**fields)

    def add_frame(self, time: float) -> None:
        """Count a frame with the camera time `time`."""
        self._new_frame_count += 1
        self._frame_times.append(time)

    def set_picture(self, frame: DecodedFrame, packet: av.Packet | None = None) -> None:
        """Keep `frame` as the latest. `packet` is as for `decode_full_size`."""
        self._latest_frame = frame, packet
        if (frame_size := frame.display_size) != self.status.frame_size:
            self.update(
                camera_id=compute_camera_id(self.status.name, frame_size),
                frame_size=frame_size,
                region_frame_size=self._region_frame_size or frame_size,
            )

    def set_region_frame_size(self, size: tuple[int, int] | None) -> None:
        """Record the `size` that regions refer to, or None if it is that of the latest frame."""
        self._region_frame_size = size
        self.update(region_frame_size=size or self.status.frame_size)

    def encode_picture(self) -> bytes | None:
        """Return the latest frame as JPEG, or None if there is none."""
        if not (latest_frame := self._latest_frame):
            return None
        frame = decode_full_size(*latest_frame)
        renderer = FrameRenderer(fit_size_to_budget(frame.display_size, _MAX_PICTURE_PIXEL_COUNT))
        image = convert_to_pil_image(renderer.render_frame(frame))
        return encode_image(image, "jpg", quality=_JPEG_QUALITY)
