"""Assigning times in seconds to decoded frames, and logging gaps, corruption and truncation."""

from collections import deque
from collections.abc import Iterable, Iterator
from fractions import Fraction

import av

from fastad.core.diagnostics import Diagnostic, DiagnosticCode
from fastad.utils.timecodes import TimeRange
from fastad.video.decoder import DecoderOutput
from fastad.video.frames import FrameRate, SourceFrame
from fastad.video.media_stream import MediaStream
from fastad.video.packet_index import SeekPoint
from fastad.video.read_log import ReadLog
from fastad.video.timestamps import StreamClock, get_max_gap_seconds

# Declared durations are often wrong by a few frames. A file is truncated if more is missing.
_MAX_MISSING_SECONDS = 1.0
# Error propagation would cause false positives, so corrupt frames are dropped if a clean keyframe
# follows within this time. Otherwise they are scanned, and logged as corrupt.
MAX_DROPPED_CORRUPT_SECONDS = 7.0
_MAX_BUFFERED_FRAMES = 1000
_SILENT_CORRUPTION_MARGIN_SECONDS = 1.0  # recovery at the next keyframe also changes the image
_CORRUPT_FRAMES_WARNING = Diagnostic(
    DiagnosticCode.CORRUPT_FRAMES,
    "no clean keyframe follows the damaged data, so frames that may be corrupt are scanned",
)


class FrameTimestamper:
    """Converts decoder outputs to source frames, dropping short runs of corrupt frames.

    Args:
        media: The stream that is decoded.
        frame_rate: The frame rate to use if the stream has no timestamps.
        read_log: Receives gaps, corrupt ranges, diagnostics and the truncation reason.

    Attributes:
        clock: Maps the stream's timestamps to seconds.
    """

    def __init__(self, media: MediaStream, frame_rate: FrameRate, read_log: ReadLog) -> None:
        self._media, self._read_log, self._has_timestamps = media, read_log, media.has_timestamps
        frame_rate = media.resolve_frame_rate(frame_rate)
        if self._has_timestamps:
            self.clock = StreamClock(
                media.time_base, media.origin_pts, media.get_frame_duration(frame_rate.fps)
            )
        else:  # the frame index serves as the PTS
            self.clock = StreamClock(1 / Fraction(frame_rate.fps), 0, 1 / frame_rate.fps)
            read_log.diagnostics += frame_rate.diagnostics
        self._frame_index = self._last_duration_ticks = 0
        self._keyframe_times = deque([0.0, 0.0], maxlen=2)
        self._corruption_start_time: float | None = None
        self._is_resumed = self._is_scanning_corrupt = False

    def resume(self, first_frame: DecoderOutput, seek_point: SeekPoint) -> None:
        """Prepare for frames from `seek_point` on, timed from the stream's `first_frame`."""
        if first_frame.is_smoothed:
            self.clock.reset_origin()
        self.clock.advance(first_frame.pts if self._has_timestamps else 0)
        self.clock.time, self._frame_index, self._is_resumed = None, seek_point.frame_index, True
        if self._has_timestamps:
            self.clock.pts_offset_seconds = seek_point.pts_offset_microseconds / 1e6
        else:  # the offset stands for frames lost before the seek point
            self._frame_index += round(
                seek_point.pts_offset_microseconds / 1e6 / self.clock.frame_duration
            )

    def assign_timestamps[Image](
        self, decoder_outputs: Iterable[DecoderOutput[Image] | None]
    ) -> Iterator[SourceFrame[Image]]:
        """Yield a frame with its time in seconds for each of `decoder_outputs` that is not None.

        None marks corruption or a loss, and is logged. Corrupt frames are yielded without an image
        unless they last longer than `MAX_DROPPED_CORRUPT_SECONDS`.
        """
        clock, read_log, corrupt_frames = self.clock, self._read_log, list[SourceFrame[Image]]()
        for output in decoder_outputs:
            is_first = clock.time is None
            if output is None and is_first and self._is_resumed:
                continue  # its reference frames precede the seek point
            if output is None or output.is_corrupt:
                read_log.corrupt_count += 1
                if self._corruption_start_time is None and not self._is_scanning_corrupt:
                    self._corruption_start_time = (
                        0.0 if clock.time is None else clock.time + clock.frame_duration
                    )
            if output is None:
                continue
            if is_first and output.is_smoothed and not self._is_resumed:
                clock.reset_origin()
            self._frame_index += output.lost_frame_count
            last_time = clock.time or 0.0
            time = clock.advance(output.pts if self._has_timestamps else self._frame_index)
            self._frame_index += 1
            self._last_duration_ticks = output.duration
            if output.is_keyframe:
                self._keyframe_times.append(time)
            elif output.follows_corrupt_gop:
                self._log_silent_corruption(*self._keyframe_times)
            frame = SourceFrame(time, output.image, output.image is None)
            if output.is_corrupt:
                # The timeout for a clean keyframe restarts after a timestamp gap.
                if time - last_time > get_max_gap_seconds(clock.frame_duration):
                    yield from _flush_as_unreadable(corrupt_frames)
                corrupt_frames.append(frame)
                yield from self._release_corrupt_frames(corrupt_frames)
                continue
            self._is_scanning_corrupt = False
            if self._corruption_start_time is not None:
                yield from _flush_as_unreadable(corrupt_frames)
                self._close_corruption_gap(time)
            elif (
                is_first
                and time - clock.pts_offset_seconds > _MAX_MISSING_SECONDS
                and not self._is_resumed
            ):
                message = (
                    f"the video starts between keyframes, so the first frame is at {time:.2f} s"
                )
                read_log.add_diagnostic(
                    Diagnostic(
                        DiagnosticCode.MISSING_KEYFRAME, message, time_range=TimeRange(0.0, time)
                    )
                )
                read_log.add_gap(0.0, time)
            yield frame
        yield from _flush_as_unreadable(corrupt_frames)

    def _release_corrupt_frames[Image](
        self, corrupt_frames: list[SourceFrame[Image]]
    ) -> Iterator[SourceFrame[Image]]:
        """Yield and clear `corrupt_frames` once the wait for a clean keyframe has timed out."""
        read_log, end = self._read_log, corrupt_frames[-1].time + self.clock.frame_duration
        if not self._is_scanning_corrupt:
            if (
                end - corrupt_frames[0].time <= MAX_DROPPED_CORRUPT_SECONDS
                and len(corrupt_frames) < _MAX_BUFFERED_FRAMES
            ):
                return
            self._is_scanning_corrupt = True
            yield SourceFrame(corrupt_frames.pop(0).time, None)
            start = corrupt_frames[0].time if corrupt_frames else end
            self._close_corruption_gap(start)
            read_log.corrupt_ranges.append((start, end))
            read_log.add_diagnostic(_CORRUPT_FRAMES_WARNING)
        read_log.corrupt_ranges[-1] = (read_log.corrupt_ranges[-1][0], end)
        yield from corrupt_frames
        corrupt_frames.clear()

    def _log_silent_corruption(self, start: float, end: float) -> None:
        self._read_log.corrupt_ranges.append((start, end + _SILENT_CORRUPTION_MARGIN_SECONDS))

    def finish(self, is_last_gop_corrupt: bool = False) -> None:
        """Log the corruption, timestamp resets and truncation that remain at the end of the stream.

        At least one frame must have been timed.

        Args:
            is_last_gop_corrupt: The result of `VideoDecoder.is_last_gop_corrupt`.
        """
        clock, read_log = self.clock, self._read_log
        assert clock.time is not None
        end = clock.time + max(
            clock.frame_duration, float((self._last_duration_ticks or 0) * self._media.time_base)
        )
        self._close_corruption_gap(end)
        if is_last_gop_corrupt:
            self._log_silent_corruption(self._keyframe_times[-1], end)
        if clock.pts_offset_seconds:
            message = "the timestamps jump back; times continue from the frame before each jump"
            read_log.add_diagnostic(Diagnostic(DiagnosticCode.TIMESTAMP_RESET, message))
        elif (
            self._has_timestamps
            and (declared_duration := self._get_declared_duration()) > end + _MAX_MISSING_SECONDS
        ):
            read_log.truncation_reason = (
                f"the data ends at {end:.2f} s of {declared_duration:.2f} s"
            )
            read_log.add_gap(end, declared_duration)

    def _close_corruption_gap(self, time: float) -> None:
        if (start := self._corruption_start_time) is not None:
            self._read_log.add_gap(start, max(time, start + self.clock.frame_duration))
            self._corruption_start_time = None

    def _get_declared_duration(self) -> float:
        """Return the header's duration in seconds, or 0 if it cannot indicate truncation."""
        media = self._media
        size_bytes, container, stream = media.size_bytes, media.container, media.stream
        if container.format.name == "avi":  # frame counts are unreliable, so check the RIFF size
            is_truncated = (
                size_bytes and size_bytes < int.from_bytes(media.peek(4), "little") < 0xFFFFFFFF
            )
            return (
                float((stream.frames - media.padding_ticks) * media.time_base)
                if is_truncated
                else 0.0
            )
        if container.format.name in ("mpeg", "mpegts") and not self._read_log.corrupt_count:
            return 0.0  # no declared duration; FFmpeg estimates one from the highest timestamp
        if stream.duration:  # in a fragmented MP4, it is measured from PTS 0
            is_fragmented = "mp4" in container.format.name and not stream.frames
            return float(
                (stream.duration - is_fragmented * (stream.start_time or 0)) * media.time_base
            )
        try:  # Matroska's DURATION tag is the end time of the stream
            hours, minutes, seconds = map(float, stream.metadata["DURATION"].split(":"))
            end = 3600 * hours + 60 * minutes + seconds
        except KeyError, ValueError:
            end = (container.duration or 0) / av.time_base if len(container.streams) == 1 else 0
        return end - float((stream.start_time or 0) * media.time_base)


def _flush_as_unreadable[Image](frames: list[SourceFrame[Image]]) -> Iterator[SourceFrame[Image]]:
    """Yield `frames` without their images, and clear the list."""
    yield from (SourceFrame(frame.time, None) for frame in frames)
    frames.clear()
