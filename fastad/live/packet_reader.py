"""Demuxing of one camera connection on its own thread, so that slow scoring cannot stall it."""

import atexit
import math
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction
from itertools import dropwhile
from operator import attrgetter
from queue import Empty, Full, Queue
from typing import NamedTuple, Self

import av

from fastad.errors import InputError
from fastad.live.addresses import CameraAddress
from fastad.live.playlists import PlaylistState, describe_lost_segments
from fastad.video.demuxer import demux_packets
from fastad.video.frames import FrameRate
from fastad.video.media_stream import MediaStream
from fastad.video.read_log import ReadLog
from fastad.video.timestamps import StreamClock, flag_timestamp_outliers

_MAX_LIVE_QUEUE_PACKETS = 4000  # queue capacity for a real-time source
# A flooding stream is throttled, since it would take the other cameras' CPU time and memory.
_MAX_PACKETS_PER_SECOND, _MAX_BURST_PACKETS, _MAX_QUEUED_BYTES = 240, 4000, 2**28
_MAX_PREFETCH_PACKETS = 32  # queue capacity for a source that tolerates backpressure
_ARRIVAL_TIME_BASE = Fraction(1, 90_000)
_POLL_SECONDS = 0.2
_MAX_REORDER_SECONDS = 30

# For each reader thread, the maximum seconds that it can block in one FFmpeg call.
_timeout_by_reader_thread: dict[threading.Thread, float] = {}


@atexit.register
def join_reader_threads(timeout: float = math.inf) -> bool:
    """Wait up to `timeout` seconds for all reader threads, and return whether they have ended.

    An FFmpeg call cannot be interrupted, and PyAV calls back into Python during it, which
    crashes the process after interpreter shutdown.
    """
    started_at = time.monotonic()
    for thread, thread_timeout in _timeout_by_reader_thread.copy().items():
        thread.join(started_at + min(timeout, thread_timeout) - time.monotonic())
    return not _timeout_by_reader_thread


class ReceivedPacket(NamedTuple):
    """A demuxed packet with its timing.

    Attributes:
        packet: The compressed data.
        time: Decoding time in seconds of stream time.
        received_at: Arrival time on the `time.monotonic` clock.
        latency: Estimated seconds from capture to arrival; 0 except in a live playlist.
    """

    packet: av.Packet
    time: float
    received_at: float
    latency: float = 0.0

    @property
    def captured_at(self) -> float:
        """The estimated capture time on the `time.monotonic` clock."""
        return self.received_at - self.latency


class EndOfStreamError(Exception):
    """The stream has no more packets."""


class PacketReader:
    """A context manager that opens a camera and queues its packets from a background thread.

    The attributes that describe the source are final once `get_next_item` has returned the
    `MediaStream`, which stays open until the context exits.

    Args:
        address: The camera.
        speed_ratio: Replay speed if the source is a recording; `inf` disables pacing.
        timeout: Connection timeout in seconds.
        fps: Frame rate override, or None to use the stream's timestamps.
        playlist: State shared with the camera's earlier connections.
        min_pixels: Pixels per frame that the analysis needs; selects a playlist's variant.

    Attributes:
        last_read_at: Monotonic time of the last demuxed packet, which the timestamp outlier
            filter may not have released yet.
        read_log: Problems found by the demuxer.
        is_finite: The source is a recording or a pipe, so its end is not an outage.
        track_count: Number of video tracks in the source, of which one is read.
        speed_ratio: Seconds of stream time per second of wall-clock time.
        can_block: The source tolerates backpressure, so no frame needs to be dropped.
    """

    def __init__(
        self,
        address: CameraAddress,
        speed_ratio: float,
        timeout: float,
        fps: float | None,
        playlist: PlaylistState,
        min_pixels: float,
    ) -> None:
        self.playlist, self._min_pixels = playlist, min_pixels
        self._address = address
        self._replay_speed_ratio = speed_ratio
        self._timeout = timeout
        self._fps = fps
        self._queue = Queue[MediaStream | ReceivedPacket | Exception](_MAX_LIVE_QUEUE_PACKETS)
        self._close_event = threading.Event()
        self._read_bytes = self._consumed_bytes = 0  # each is written by one thread only
        self.last_read_at = -math.inf
        self.read_log = ReadLog()
        self.is_finite = address.is_file
        self.track_count = 1
        self.speed_ratio = 1.0
        self.can_block = False

    def __enter__(self) -> Self:
        thread = threading.Thread(target=self._run, daemon=True)
        # Covers opening plus probing, or a single read.
        _timeout_by_reader_thread[thread] = 2 * self._timeout + 2
        thread.start()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._close_event.set()

    @property
    def can_start_between_keyframes(self) -> bool:
        """Whether the source is a live network stream, which may be joined mid-GOP."""
        return not (self.is_finite or self._address.device_format)

    @property
    def queued_bytes(self) -> int:
        """The total size of the packets in the queue."""
        return self._read_bytes - self._consumed_bytes

    def get_next_item(self, block: bool) -> MediaStream | ReceivedPacket | None:
        """Return the `MediaStream` first and then each packet, or None if the queue is empty.

        Args:
            block: Wait up to `_POLL_SECONDS` for an item.

        Raises:
            EndOfStreamError: All packets have been returned.
            InputError: The connection or the stream failed.
        """
        try:
            item = self._queue.get(block, _POLL_SECONDS)
        except Empty:
            return None
        if isinstance(item, Exception):
            raise item
        if isinstance(item, ReceivedPacket):
            self._consumed_bytes += item.packet.size
        return item

    def _run(self) -> None:
        try:
            with self._address.open(self._timeout, self.playlist, self._min_pixels) as media:
                _timeout_by_reader_thread[threading.current_thread()] += (
                    self.playlist.max_wait_seconds
                )
                try:
                    self._read_packets(media)
                except Exception as error:
                    self._put_item(error)
                self._close_event.wait()
        except Exception as error:  # re-raised by `get_next_item`
            self._put_item(error)
        finally:
            del _timeout_by_reader_thread[threading.current_thread()]

    def _read_packets(self, media: MediaStream) -> None:
        # A live fragmented MP4 reports the duration of its first fragments, but no size.
        has_reliable_duration = media.container.format.name == "rtsp" or bool(media.container.size)
        is_replay = (
            bool(media.size_bytes)
            or self.playlist.is_finished
            or (media.duration_seconds > 0 and has_reliable_duration)
        )
        self.is_finite = self.is_finite or is_replay
        self.speed_ratio = self._replay_speed_ratio if is_replay else 1
        self.can_block = self.is_finite and (self._replay_speed_ratio == math.inf or not is_replay)
        self._queue.maxsize = _MAX_PREFETCH_PACKETS if self.can_block else _MAX_LIVE_QUEUE_PACKETS
        packets = demux_packets(media, self.read_log)
        if not self.is_finite:
            media.origin_pts = None
            if not (media.has_timestamps or self._fps):  # as with MJPEG over HTTP
                media.time_base = _ARRIVAL_TIME_BASE
                media.has_timestamps = True
                packets = _assign_arrival_timestamps(packets)
        self.track_count = self._address.count_tracks(media, self.playlist)
        self._put_item(media)
        received_packets = self._assign_stream_times(
            packets, media, is_paced=is_replay and not self.can_block
        )
        is_live_playlist = bool(self.playlist.segment_seconds) and not self.is_finite
        if is_live_playlist:
            # A new connection starts with older segments, which may already have been read.
            received_packets = dropwhile(
                lambda received: not self.playlist.is_new_keyframe(received.packet),
                self._add_latency(received_packets),
            )
        if not self.is_finite:
            received_packets = self._throttle_packets(received_packets)
        for received in received_packets:
            self._read_bytes += received.packet.size
            if not self._put_item(received):
                return
            if is_live_playlist and received.packet.is_keyframe:
                self.playlist.record_keyframe(received.packet)
        if self.read_log.truncation_reason and not self.is_finite:
            raise InputError(self._address.name, self.read_log.truncation_reason)
        if lost_count := self.playlist.lost_segment_count:
            self.read_log.truncation_reason = describe_lost_segments(lost_count)
        raise EndOfStreamError

    def _assign_stream_times(
        self, packets: Iterator[av.Packet], media: MediaStream, is_paced: bool
    ) -> Iterator[ReceivedPacket]:
        """Add stream times that ignore outlier timestamps. With `is_paced`, wait for each time."""
        frame_rate = media.resolve_frame_rate(FrameRate.from_fps(self._fps))
        clock = StreamClock(media.time_base, None, media.get_frame_duration(frame_rate.fps))
        if media.has_timestamps:
            packets = _clear_outlier_timestamps(map(self._record_read_time, packets), media)
        started_at = time.monotonic()
        for packet in packets:
            stream_time = clock.advance(packet.dts if media.has_timestamps else None)
            received_at = time.monotonic()
            if is_paced:
                due_at = started_at + stream_time / self._replay_speed_ratio
                self._close_event.wait(due_at - received_at)
                received_at = due_at
            yield ReceivedPacket(packet, stream_time, received_at)

    def _throttle_packets(self, packets: Iterator[ReceivedPacket]) -> Iterator[ReceivedPacket]:
        """Limit the rate of `packets` with a token bucket, and the bytes that they queue."""
        due_at, burst_seconds = -math.inf, _MAX_BURST_PACKETS / _MAX_PACKETS_PER_SECOND
        for received in packets:
            now = time.monotonic()
            due_at = max(due_at, now - burst_seconds) + 1 / _MAX_PACKETS_PER_SECOND
            if due_at > now:
                self._close_event.wait(due_at - now)
            while self.queued_bytes > _MAX_QUEUED_BYTES and not self._close_event.is_set():
                self._close_event.wait(_POLL_SECONDS)
            yield received

    def _record_read_time(self, packet: av.Packet) -> av.Packet:
        self.last_read_at = time.monotonic()
        return packet

    def _add_latency(self, received_packets: Iterator[ReceivedPacket]) -> Iterator[ReceivedPacket]:
        """Estimate capture times, since a playlist delivers whole segments of past footage."""
        playlist = self.playlist
        # Capture time of stream time 0. Updating it for each packet tracks camera clock drift.
        capture_origin = time.monotonic() - playlist.backlog_seconds
        max_latency = playlist.backlog_seconds + playlist.max_wait_seconds
        for received in received_packets:
            latency = min(
                max(received.received_at - capture_origin - received.time, 0), max_latency
            )
            capture_origin = received.received_at - latency - received.time
            yield received._replace(latency=latency)

    def _put_item(self, item: MediaStream | ReceivedPacket | Exception) -> bool:
        """Queue `item`, blocking while the queue is full. Return False if the reader closes."""
        while not self._close_event.is_set():
            with suppress(Full):
                self._queue.put(item, timeout=_POLL_SECONDS)
                return True
        return False


def _clear_outlier_timestamps(
    packets: Iterator[av.Packet], media: MediaStream
) -> Iterator[av.Packet]:
    """Clear the PTS and DTS of each packet whose timestamp jumps away from its neighbors'."""
    # With B-frames, FFmpeg derives DTS from the sorted PTS, so an RTP outlier is in the PTS only.
    max_delay = math.inf if media.size_bytes else float(_MAX_REORDER_SECONDS / media.time_base)
    for packet, is_outlier in flag_timestamp_outliers(packets, attrgetter("dts"), media.time_base):
        pts, dts = packet.pts, packet.dts
        if is_outlier or (pts is not None and dts is not None and abs(pts - dts) > max_delay):
            packet.pts = packet.dts = None
        yield packet


def _assign_arrival_timestamps(packets: Iterator[av.Packet]) -> Iterator[av.Packet]:
    """Set the PTS and DTS of each packet to its arrival time."""
    for packet in packets:
        packet.pts = packet.dts = round(time.monotonic() / _ARRIVAL_TIME_BASE)
        yield packet
