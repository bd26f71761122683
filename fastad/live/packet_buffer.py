"""A camera's recent packets, in memory up to a limit and beyond that in temporary files."""

import math
import mmap
import tempfile
from collections import deque
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import av

from fastad.live.file_writer import BackgroundFileWriter

_MAX_MEMORY_BYTES = 2**28


@dataclass(slots=True)
class BufferedPacket:
    """A compressed packet with its timing.

    Attributes:
        time: Decoding time in seconds of camera time.
        presentation_delay: PTS minus DTS, in seconds.
        is_keyframe: The packet starts a GOP.
        data: The payload; a view of a memory-mapped file once it is spilled.
        memory_bytes: Size counted against the memory limit; 0 once it is queued for spilling.
    """

    time: float
    presentation_delay: float
    is_keyframe: bool
    data: av.Packet | memoryview
    memory_bytes: int


class PacketBuffer:
    """A FIFO of whole GOPs, so that it always starts with a keyframe.

    Args:
        directory: Location of the unnamed temporary files for spilled packets.
        writer: Runs the spill jobs.

    Attributes:
        has_spill_failed: A spill was rejected or failed, so memory is not being freed.
    """

    def __init__(self, directory: Path, writer: BackgroundFileWriter) -> None:
        self._directory, self._writer = directory, writer
        self._gops = deque[list[BufferedPacket]]()
        self._memory_bytes = 0
        self.has_spill_failed = False

    @property
    def end_time(self) -> float:
        """The time of the newest packet in seconds, or `-inf` if the buffer is empty."""
        return self._gops[-1][-1].time if self._gops else -math.inf

    @property
    def is_full(self) -> bool:
        """Whether the packets in memory exceed the limit."""
        return self._memory_bytes > _MAX_MEMORY_BYTES

    def append(self, packet: BufferedPacket) -> None:
        """Add `packet`, unless it precedes the first keyframe."""
        if packet.is_keyframe:
            self._gops.append([])
        if self._gops:
            self._gops[-1].append(packet)
            self._memory_bytes += packet.memory_bytes

    def get_packets(self, start_time: float) -> list[BufferedPacket]:
        """Return the packets from the last keyframe at or before `start_time`, or all of them."""
        gops = list(self._gops)
        indexes = (index for index, gop in enumerate(gops) if gop[0].time <= start_time)
        return [packet for gop in gops[max(indexes, default=0) :] for packet in gop]

    def discard_before(self, start_time: float) -> None:
        """Discard the GOPs before the last keyframe at or before `start_time`."""
        while len(self._gops) > 1 and self._gops[1][0].time <= start_time:
            self._discard_oldest_gop()

    def discard_excess(self) -> None:
        """Discard the oldest GOPs until the buffer is within its memory limit."""
        while self.is_full:
            self._discard_oldest_gop()

    def clear(self) -> None:
        """Discard all packets and reset `has_spill_failed`."""
        self._gops.clear()
        self._memory_bytes, self.has_spill_failed = 0, False

    def spill_packets(self) -> None:
        """Start moving the packets that are in memory to a temporary file."""
        packets = [packet for gop in self._gops for packet in gop if packet.memory_bytes]
        if not self._writer.submit(None, partial(self._write_packets, packets), self._memory_bytes):
            self.has_spill_failed = True
            return
        for packet in packets:
            packet.memory_bytes = 0
        self._memory_bytes = 0

    def _discard_oldest_gop(self) -> None:
        self._memory_bytes -= sum(packet.memory_bytes for packet in self._gops.popleft())

    def _write_packets(self, packets: list[BufferedPacket]) -> None:
        try:
            with tempfile.TemporaryFile(dir=self._directory) as file:
                byte_counts = [file.write(packet.data) for packet in packets]
                file.flush()
                # The mapping keeps the file until the last of its packets is released.
                view = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))
        except OSError:
            self.has_spill_failed = True
            return
        for packet, byte_count in zip(packets, byte_counts, strict=True):
            packet.data, view = view[:byte_count], view[byte_count:]
