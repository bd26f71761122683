"""Decoding of one live connection, with stall detection and frame dropping under overload."""

import math
import threading
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack
from itertools import chain, groupby

import av

from fastad.core.diagnostics import DiagnosticCode
from fastad.errors import InputError
from fastad.live.camera_locks import hold_burst_slot
from fastad.live.packet_reader import EndOfStreamError, PacketReader, ReceivedPacket
from fastad.live.playlists import describe_lost_segments
from fastad.preprocessing.pyramid import Pyramid
from fastad.sources.base import ReadOptions
from fastad.utils.timecodes import format_duration
from fastad.video.decoder import VideoDecoder
from fastad.video.frame_reader import NO_FRAME_MESSAGE, FrameReader, PacketRun
from fastad.video.frames import DecodedFrame, IdentityTransform, SourceFrame
from fastad.video.media_stream import MediaStream
from fastad.video.read_log import ReadLog

# Frames are decoded and scored in bursts this far apart, which costs much less than one by one.
_BURST_SECONDS, _MAX_BURST_PACKETS = 0.3, 64
_URGENT_BURST_SECONDS, _LONG_BURST_SECONDS = 0.1, 0.5
# A late alert is better than none, so frames are dropped only after a long lag.
_MAX_LAG_SECONDS = 20.0
_MAX_BACKLOG_BYTES = 2**27  # reached before the lag limit with uncompressed frames
_PIXELS_PER_THREAD = 4_000_000  # each extra decoder thread adds one frame of latency
_DECODE_TIMEOUT_SECONDS = 30.0  # added to the connection timeout while packets yield no frame
_KEYFRAME_NOTICE_SECONDS, _KEYFRAME_TIMEOUT_SECONDS = 5.0, 600.0
_CORRUPTION_NOTICE_INTERVAL_SECONDS = 60.0  # rate limit of "damage" notices
_MAX_CORRUPT_RANGE_COUNT = 100  # history limit, above the number that one event can overlap


class DecodeSession:
    """Decodes the packets of one connection into timestamped frames.

    Args:
        name: Display name of the camera.
        reader: Source of the packets.
        timeout: Seconds without a packet after which a live stream fails.
        stop_event: Set to end decoding.
        emit_notice: Called with the code and text of each notice.

    Attributes:
        on_first_packet: Called with the first decodable packet. It returns the time in seconds
            to assign to that packet; later packets are shifted by the same offset.
        on_packet: Called with every packet from then on, including those that are dropped.
        on_burst_end: Called after each burst of packets, and periodically while none arrives.
        on_drop: Called with the number of frames that were dropped because decoding lagged.
        has_started: Whether `on_first_packet` has been called.
        frame_interval: Seconds between analyzed frames, or 0 to skip no frames.
        is_urgent: Make the bursts shorter, which lowers latency at the cost of CPU time.
        has_many_cameras: Make them longer unless `is_urgent`, and take turns with the others.
        is_cancelled: Set to end decoding of only this connection.
        read_log: Corruption, gaps and notices of this connection.
    """

    def __init__(
        self,
        name: str,
        reader: PacketReader,
        timeout: float,
        stop_event: threading.Event,
        emit_notice: Callable[[DiagnosticCode, str], None],
    ) -> None:
        self._name = name
        self._reader = reader
        self._timeout = timeout
        self._stop_event = stop_event
        self._emit_notice = emit_notice
        self._last_packet_at = self._last_frame_at = self._burst_started_at = time.monotonic()
        self._is_end_of_stream = False
        self._keyframe_wait_start: float | None = None  # None unless waiting for a keyframe
        self._is_wait_reported = False
        self._reported_corrupt_count = self._reported_segment_count = 0
        self._next_corruption_notice_at = -math.inf
        self._stream_error: InputError | None = None
        self.on_first_packet: Callable[[ReceivedPacket], float] = lambda received: 0.0
        self.on_packet: Callable[[ReceivedPacket], None] = lambda received: None
        self.on_burst_end: Callable[[], None] = lambda: None
        self.on_drop: Callable[[int], None] = lambda frame_count: None
        self.frame_interval, self.is_urgent, self.has_started = 0.0, False, False
        self.has_many_cameras = False
        self.is_cancelled, self.read_log = False, ReadLog()

    def connect(self) -> MediaStream | None:
        """Wait for the stream to open and return it, or return None if stopped first.

        Raises:
            InputError: The connection failed.
        """
        while not self._stop_event.is_set():
            if isinstance(media := self._reader.get_next_item(block=True), MediaStream):
                self._last_packet_at = self._last_frame_at = time.monotonic()
                self._keyframe_wait_start = (
                    self._last_packet_at if self._reader.can_start_between_keyframes else None
                )
                return media
        return None

    def decode_first_frame(self, media: MediaStream) -> DecodedFrame | None:
        """Return the first frame of `media`, or None if stopped. This consumes the connection.

        Raises:
            InputError: The stream failed or has no decodable frame.
        """
        decoder = VideoDecoder(media, IdentityTransform())
        for output in decoder.decode(
            (received.packet, None) for received in self._receive_packets()
        ):
            if output and output.image:
                return output.image
        if self._stop_event.is_set():
            return None
        raise self._stream_error or InputError(self._name, NO_FRAME_MESSAGE)

    def read_frames(
        self, media: MediaStream, read_options: ReadOptions
    ) -> Generator[SourceFrame[Pyramid] | None]:
        """Decode `media` with `read_options` until the stream ends or decoding is stopped.

        Yields:
            Each frame, or None where frames are dropped because decoding lags.

        Raises:
            InputError: The stream failed or timed out, or a recording is truncated.
        """
        thread_count = min(3, 1 + media.frame_pixel_count // _PIXELS_PER_THREAD)
        read_options = read_options._replace(
            frame_rate=media.resolve_frame_rate(read_options.frame_rate), thread_count=thread_count
        )
        decoder = read_options.create_decoder(media)
        frame_reader = FrameReader(decoder, read_options.frame_rate, self.read_log)
        received_packets = self._receive_packets()
        first_packet = next(received_packets, None)
        # Frame skipping depends on timestamps, so the clock must include the camera time offset.
        frame_reader.clock.pts_offset_seconds = first_packet.time if first_packet else 0
        while first_packet:
            late_packets = list[ReceivedPacket]()
            packets = self._take_until_late(chain([first_packet], received_packets), late_packets)
            for frame in frame_reader.read_packets(self._split_runs(packets, media, read_options)):
                self._last_frame_at = self._last_packet_at
                yield frame
            if not late_packets:
                break
            yield None
            decoder.reset()
            first_packet = self._drop_until_keyframe(late_packets[0], received_packets)
        if self._stream_error:
            raise self._stream_error
        if self._is_end_of_stream and self._reader.is_finite:
            self.read_log.truncation_reason = self._reader.read_log.truncation_reason
            frame_reader.finish()
            if self.read_log.error_message:
                raise InputError(self._name, self.read_log.error_message)

    def _split_runs(
        self, packets: Iterator[av.Packet], media: MediaStream, read_options: ReadOptions
    ) -> Iterator[PacketRun]:
        """Yield a run of `packets` for each value that `frame_interval` takes.

        With B-frames, skipping needs lookahead, which would delay alerts, so nothing is skipped.
        """
        is_low_delay = not media.stream.cctx.has_b_frames
        frame_duration = media.get_frame_duration(read_options.frame_rate.fps)
        for frame_interval, run in groupby(packets, lambda _: self.frame_interval):
            can_skip = read_options._replace(frame_interval=frame_interval).create_skip_predicate()
            yield run, can_skip if is_low_delay and frame_duration < 0.9 * frame_interval else None

    def _receive_packets(self) -> Iterator[ReceivedPacket]:
        """Yield packets in camera time, starting with the first decodable one.

        Stream errors are stored instead of raised, so that the decoder is still flushed.
        """
        reader, burst_packet_count, time_origin = self._reader, 0, None
        burst_slot = ExitStack()
        try:
            while not (self._stop_event.is_set() or self.is_cancelled):
                received, now = reader.get_next_item(block=reader.can_block), time.monotonic()
                if isinstance(received, ReceivedPacket):
                    self._last_packet_at, burst_packet_count = now, burst_packet_count + 1
                    if time_origin is None and (
                        received.packet.is_keyframe or not reader.can_start_between_keyframes
                    ):
                        time_origin = received.time - self.on_first_packet(received)
                        self.has_started = True
                        self._end_keyframe_wait()
                    if time_origin is None:
                        self._report_keyframe_wait(now)
                    else:
                        self.on_packet(
                            received := received._replace(time=received.time - time_origin)
                        )
                        yield received
                if not reader.is_finite:
                    self._check_timeouts(now)
                if received is None or burst_packet_count >= _MAX_BURST_PACKETS:
                    self.on_burst_end()
                    burst_slot.close()
                    self._report_problems()
                    burst_packet_count = 0
                if received is None and not reader.can_block:
                    seconds = _LONG_BURST_SECONDS if self.has_many_cameras else _BURST_SECONDS
                    seconds = _URGENT_BURST_SECONDS if self.is_urgent else seconds
                    self._stop_event.wait(self._burst_started_at + seconds - time.monotonic())
                    self._burst_started_at = time.monotonic()
                    if self.has_many_cameras:
                        burst_slot.enter_context(hold_burst_slot())
        except EndOfStreamError:
            self._is_end_of_stream = True
        except InputError as error:
            self._stream_error = error
        finally:
            burst_slot.close()

    def _report_problems(self) -> None:
        """Emit the new diagnostics, lost segments and corrupt frames, and bound `read_log`."""
        read_log, now = self.read_log, time.monotonic()
        while read_log.diagnostics:
            diagnostic = read_log.diagnostics.pop(0)
            self._emit_notice(diagnostic.code, diagnostic.message)
        del read_log.gaps[1:-1], read_log.corrupt_ranges[:-_MAX_CORRUPT_RANGE_COUNT]
        if lost_count := self._reader.playlist.lost_segment_count - self._reported_segment_count:
            self._reported_segment_count += lost_count
            self._emit_notice(DiagnosticCode.FRAMES_DROPPED, describe_lost_segments(lost_count))
        corrupt_count = read_log.corrupt_count - self._reported_corrupt_count
        if corrupt_count > 0 and now > self._next_corruption_notice_at:
            self._emit_notice(DiagnosticCode.CORRUPT_STREAM, f"corrupt frames: {corrupt_count}")
            self._reported_corrupt_count += corrupt_count
            self._next_corruption_notice_at = now + _CORRUPTION_NOTICE_INTERVAL_SECONDS

    def _check_timeouts(self, now: float) -> None:
        timeout = self._timeout + self._reader.playlist.max_wait_seconds
        if now - max(self._last_packet_at, self._reader.last_read_at) > timeout:
            raise InputError(self._name, f"no data received within the timeout of {timeout:g} s")
        if self._keyframe_wait_start is None:
            if now - self._last_frame_at > timeout + _DECODE_TIMEOUT_SECONDS:
                raise InputError(self._name, f"data is received, but {NO_FRAME_MESSAGE}")
        elif now - self._keyframe_wait_start > _KEYFRAME_TIMEOUT_SECONDS:
            raise InputError(
                self._name, f"no keyframe received in {format_duration(_KEYFRAME_TIMEOUT_SECONDS)}"
            )

    def _report_keyframe_wait(self, now: float) -> None:
        wait_start = self._keyframe_wait_start or now
        if now - wait_start > _KEYFRAME_NOTICE_SECONDS and not self._is_wait_reported:
            self._is_wait_reported = True
            self._emit_notice(
                DiagnosticCode.AWAITING_KEYFRAME,
                "connected; waiting for a keyframe before detection can start",
            )

    def _end_keyframe_wait(self) -> None:
        self._keyframe_wait_start, self._last_frame_at = None, time.monotonic()

    def _is_late(self, received: ReceivedPacket, fraction: float) -> bool:
        """Return whether the backlog exceeds `fraction` of its time or byte limit."""
        reader, lag_seconds = self._reader, time.monotonic() - received.received_at
        if reader.can_block:
            return False
        if backlog_seconds := reader.playlist.backlog_seconds:  # delivered in one burst
            return lag_seconds > fraction * _MAX_LAG_SECONDS + backlog_seconds
        return (
            lag_seconds > fraction * _MAX_LAG_SECONDS
            or reader.queued_bytes > fraction * _MAX_BACKLOG_BYTES
        )

    def _take_until_late(
        self, received_packets: Iterator[ReceivedPacket], late_packets: list[ReceivedPacket]
    ) -> Iterator[av.Packet]:
        """Yield packets until one exceeds the lag limit, and append that to `late_packets`."""
        for received in received_packets:
            if self._is_late(received, 1):
                late_packets.append(received)
                return
            yield received.packet

    def _drop_until_keyframe(
        self, first_packet: ReceivedPacket, received_packets: Iterator[ReceivedPacket]
    ) -> ReceivedPacket | None:
        """Drop packets up to a keyframe within half the lag limit, and return it, if any."""
        dropped_count, last_packet, keyframe = 1, first_packet, None
        self._keyframe_wait_start = time.monotonic()
        for last_packet in received_packets:
            if last_packet.packet.is_keyframe and not self._is_late(last_packet, 0.5):
                keyframe = last_packet
                break
            dropped_count += 1
        self._end_keyframe_wait()
        self.on_drop(dropped_count)
        dropped_duration = format_duration(last_packet.time - first_packet.time)
        self._emit_notice(
            DiagnosticCode.FRAMES_DROPPED,
            f"processing fell behind and dropped {dropped_count} frames ({dropped_duration})",
        )
        return keyframe
