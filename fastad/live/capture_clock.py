"""The wall-clock times at which a connection's frames were captured."""

import math
import time
from datetime import datetime

from fastad.live.packet_reader import ReceivedPacket

_MAX_STEP_SECONDS = 2.0


class CaptureClock:
    """Maps camera time to the system's time, from the arrival of packets.

    Args:
        is_replay: The packets may arrive at any speed, so only the first one dates the stream.
    """

    def __init__(self, is_replay: bool) -> None:
        self._is_replay = is_replay
        # The monotonic time of camera time 0, by the least delayed packet since the last anchor.
        self._origin, self._is_origin_used = math.inf, False
        self._system_offset = _measure_system_offset()

    @property
    def has_stepped(self) -> bool:
        """Whether the system's clock has been set since the last `anchor_time`."""
        step_seconds = abs(_measure_system_offset() - self._system_offset)
        return step_seconds > _MAX_STEP_SECONDS and not self._is_replay

    def add_packet(self, received: ReceivedPacket) -> None:
        """Note the arrival of the next packet."""
        if not (self._is_replay and self._origin < math.inf):
            origin = received.captured_at - received.time
            self._origin = origin if self._is_origin_used else min(self._origin, origin)
            self._is_origin_used = False

    def anchor_time(self, camera_time: float) -> datetime:
        """Return the naive local time of `camera_time`, and start a new estimate of the drift."""
        if not self._is_replay:
            self._system_offset, self._is_origin_used = _measure_system_offset(), True
        return datetime.fromtimestamp(round(self._system_offset + self._origin + camera_time, 3))


def _measure_system_offset() -> float:
    return time.time() - time.monotonic()
