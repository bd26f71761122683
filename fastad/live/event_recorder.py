"""Saving of a snapshot and a clip for each event, from a camera's buffered packets."""

import io
import math
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from datetime import timedelta
from fractions import Fraction
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
from av.stream import Stream
from PIL import Image

from fastad.core.alerts import Alert
from fastad.core.events import MAX_EVENT_SECONDS, Event
from fastad.core.frame_scores import FrameScores
from fastad.core.recording import WallClock
from fastad.core.trajectories import resample_for_overlay
from fastad.errors import InputError
from fastad.export.clips import MAX_KEYFRAME_LOOKBACK_SECONDS, ClipSpec, write_clip
from fastad.export.overlay import Overlay
from fastad.export.rendering import encode_image, fit_size_to_budget
from fastad.export.snapshots import render_snapshot
from fastad.export.stream_copy import (
    SUFFIX_BY_FORMAT,
    add_stream_from_template,
    remux_packets,
    select_container_format,
)
from fastad.live.alert_pictures import PendingPicture, replace_picture
from fastad.live.file_writer import BackgroundFileWriter
from fastad.live.packet_buffer import BufferedPacket, PacketBuffer
from fastad.sources.video_file import VideoFile
from fastad.sources.video_segment import VideoSegment, create_video_segments
from fastad.utils.files import reserve_temp_path, write_without_overwrite
from fastad.utils.timecodes import TimeRange
from fastad.video.frames import FrameRate
from fastad.video.media_stream import MediaStream

_TIME_BASE = Fraction(1, 90_000)
_CLIP_START_TOLERANCE_SECONDS = 0.5  # between a stream copy's start and `Alert.clip_start`
_MAX_ONSET_SECONDS = 5.0  # how far an event's start can precede the frame that triggers it
_MAX_BACKDATING_SECONDS = 120.0  # the same, for an anomaly that is confirmed after a delay
_MAX_PICTURE_PIXEL_COUNT, _PICTURE_QUALITY = 1280 * 720, 80


class RecordingConfig(NamedTuple):
    """Snapshot and clip options shared by all cameras.

    Attributes:
        output_directory: Destination of the files.
        padding_seconds: Footage to include before and after each event.
        has_overlay: Draw bounding boxes on clips, which requires re-encoding.
        snapshot_writer: Writes snapshots and spills packet buffers to disk.
        clip_writer: Writes clips, on a separate thread.
        has_pictures: Give each open alert a picture for receivers.
        saves_files: Save snapshots and clips. Without it, only temporary files are written.
    """

    output_directory: Path
    padding_seconds: float
    has_overlay: bool
    snapshot_writer: BackgroundFileWriter
    clip_writer: BackgroundFileWriter
    has_pictures: bool = False
    saves_files: bool = True


@dataclass
class _PendingClip:
    """A clip whose footage is still arriving.

    Attributes:
        stem: Output path without its suffix.
        clock: Wall-clock time of camera time.
        time_range: Padded range in camera time; its maximum extent while the event is open.
        trajectory: Rows of (time, score, x, y, width, height) for the overlay.
        is_of_object: The overlay follows the event's object, not each frame's strongest detection.
    """

    stem: Path
    clock: WallClock
    time_range: TimeRange
    trajectory: list[list[float]] = field(default_factory=list)
    is_of_object: bool = False


class EventRecorder:
    """Buffers the packets of one connection and saves a snapshot and a clip of each event.

    Args:
        config: Output options and writers.
        media: The connection's video stream.
    """

    def __init__(self, config: RecordingConfig, media: MediaStream) -> None:
        self._config, self._source_time_base = config, media.time_base
        has_pts = media.has_timestamps and not media.is_timed_by_dts
        self._format = select_container_format(media) if has_pts else "nut"
        if self._format == "matroska" and media.stream.cctx.name != "mjpeg":
            self._format = "nut"  # NUT also holds raw video; such clips are re-encoded
        # An AVI clip may have to be encoded as an MP4, and its suffix must be known in advance.
        is_inter_avi = self._format == "avi" and not media.stream.cctx.codec.intra_only
        self._is_reencoded = config.has_overlay or self._format == "nut" or is_inter_avi
        # Copy the codec parameters, because saving can continue after the connection closes.
        self._template = add_stream_from_template(av.open(io.BytesIO(), "w", "null"), media.stream)
        self._template.time_base = _TIME_BASE
        self._is_raw = media.stream.cctx.name == "rawvideo"
        self._buffer = PacketBuffer(config.output_directory, config.snapshot_writer)
        self._pending_clips = dict[str, _PendingClip]()

    def add_packet(self, time: float, packet: av.Packet) -> None:
        """Buffer `packet`, whose decoding time is `time` seconds of camera time."""
        presentation_delay = 0.0
        if self._format != "nut" and packet.pts is not None and packet.dts is not None:
            presentation_delay = max(0.0, (packet.pts - packet.dts) * float(self._source_time_base))
        self._buffer.append(
            BufferedPacket(time, presentation_delay, packet.is_keyframe, packet, packet.size)
        )

    def record_alert(self, alert: Alert) -> Alert:
        """Start recording the event of an open `alert`, or set the clip's end for a closed one.

        Returns:
            `alert` with the future paths of its snapshot and clip, and the clip's start time. A
            path is None if the file is expected not to be saved.
        """
        config, event, stem = self._config, alert.event, self._config.output_directory / alert.id
        snapshot_path = Path(f"{stem}.jpg")
        is_disk_failing = config.snapshot_writer.is_failing
        alert = replace_picture(alert, None)
        if alert.state == "open":
            alert = self.capture_snapshot(alert)
        if not config.saves_files:
            return alert
        if alert.state == "open":
            clip_start = self._get_clip_start(max(0.0, event.start - config.padding_seconds))
            clock = WallClock(alert.time - timedelta(seconds=event.start))
            pending_clip = _PendingClip(stem, clock, TimeRange(clip_start))
            self._pending_clips[alert.id] = pending_clip
            if event.trajectory:  # a stationary object's event has no maximum duration
                max_end = event.peak + MAX_EVENT_SECONDS + 2 * config.padding_seconds
                pending_clip.time_range, pending_clip.is_of_object = (
                    TimeRange(clip_start, max_end),
                    True,
                )
            alert = replace(alert, clip_start=round(clip_start, 3))
        elif alert.id in self._pending_clips:
            pending_clip = self._pending_clips[alert.id]
            pending_clip.time_range = TimeRange(
                pending_clip.time_range.start, event.end + config.padding_seconds
            )
        if config.has_overlay and event.trajectory and alert.id in self._pending_clips:
            points = np.array(event.trajectory)
            if alert.state == "open":  # only a stationary object's clip can end before its event
                points = np.vstack([points, [max_end, *points[-1, 1:]]])
            self._pending_clips[alert.id].trajectory = resample_for_overlay(points).tolist()
        has_snapshot = not (is_disk_failing or snapshot_path in config.snapshot_writer.failed_paths)
        has_clip = not (is_disk_failing or config.clip_writer.is_failing)
        return replace(
            alert,
            snapshot=str(snapshot_path) if has_snapshot else None,
            clip=str(self._get_clip_path(stem)) if has_clip else None,
        )

    def capture_snapshot(self, alert: Alert, *, overwrites: bool = False) -> Alert:
        """Save the snapshot of an open `alert`, and return it with its picture for receivers.

        With `overwrites`, the snapshot replaces the one from an earlier state of the event.
        """
        config, packets = self._config, self._buffer.get_packets(alert.event.peak)
        path, byte_count = config.output_directory / f"{alert.id}.jpg", _count_memory_bytes(packets)
        render_fn = cache(partial(self._render_snapshot, packets, alert.event))
        if config.has_pictures:
            picture = Future[bytes | None]()
            encode_fn = partial(_encode_picture, picture, render_fn, path)
            config.snapshot_writer.submit(None, encode_fn, byte_count)
            alert = replace_picture(alert, picture)
        if config.saves_files:
            write_fn = partial(_save_snapshot, render_fn, path, overwrites)
            config.snapshot_writer.submit(path, write_fn, byte_count)
        return alert

    def update_clips(
        self,
        frames: FrameScores,
        threshold: float,
        scored_until: float,
        earliest_pending_start: float = math.inf,
    ) -> None:
        """Submit the clips that are complete, and discard or spill buffered packets.

        Args:
            frames: The newly scored frames.
            threshold: Score above which a frame's box is drawn.
            scored_until: Camera time in seconds up to which frames are scored, or `-inf`.
            earliest_pending_start: The earliest camera time to which an event can be backdated.
        """
        buffer, end_time = self._buffer, self._buffer.end_time
        for alert_id, pending_clip in list(self._pending_clips.items()):
            if self._config.has_overlay and frames and not pending_clip.is_of_object:
                row_indexes = np.flatnonzero(frames.rows["score"] > threshold)
                pending_clip.trajectory += frames.build_trajectory(row_indexes)
            if pending_clip.time_range.end < end_time:
                self._submit_clip(alert_id)
        earliest_event_start = (
            scored_until if scored_until > -math.inf else end_time
        ) - _MAX_ONSET_SECONDS
        earliest_event_start = min(
            earliest_event_start, max(earliest_pending_start, end_time - _MAX_BACKDATING_SECONDS)
        )
        clip_starts = [
            pending_clip.time_range.start for pending_clip in self._pending_clips.values()
        ]
        buffer.discard_before(
            min([earliest_event_start - self._config.padding_seconds, *clip_starts])
        )
        if buffer.has_spill_failed:
            for pending_clip in self._pending_clips.values():
                path, cause = self._get_clip_path(pending_clip.stem), "the disk is full or too slow"
                self._config.clip_writer.report_failure(path, cause, "is truncated")
            self.close()
            buffer.clear()
        elif buffer.is_full and self._is_raw and not self._pending_clips:
            buffer.discard_excess()  # spilling would write all of an idle device's frames to disk
        elif buffer.is_full:
            buffer.spill_packets()

    def close(self) -> None:
        """Submit all pending clips with the packets received so far."""
        for alert_id in list(self._pending_clips):
            self._submit_clip(alert_id)

    def _get_clip_start(self, padded_start: float) -> float:
        """Return the camera time at which a clip that must cover `padded_start` will start."""
        if not (packets := self._buffer.get_packets(padded_start)):
            return padded_start
        max_lookback = 0.0 if self._is_reencoded else MAX_KEYFRAME_LOOKBACK_SECONDS
        return packets[0].time if padded_start - packets[0].time <= max_lookback else padded_start

    def _get_clip_path(self, stem: Path) -> Path:
        return Path(f"{stem}{'.mp4' if self._is_reencoded else SUFFIX_BY_FORMAT[self._format]}")

    def _submit_clip(self, alert_id: str) -> None:
        pending_clip = self._pending_clips.pop(alert_id)
        packets = self._buffer.get_packets(pending_clip.time_range.start)
        path = self._get_clip_path(pending_clip.stem)
        write_fn = partial(self._save_clip, pending_clip, packets)
        self._config.clip_writer.submit(path, write_fn, _count_memory_bytes(packets))

    def _render_snapshot(
        self, packets: list[BufferedPacket], event: Event, path: Path
    ) -> Image.Image:
        """Return the peak frame of `event` with its box, through a temporary file beside `path`."""
        # A freeze is confirmed long after its peak, which may have left the buffer.
        start = max(event.peak, packets[0].time) if packets else event.peak
        with self._open_video_segment(path, packets, TimeRange(start, start + 1)) as video_segment:
            return render_snapshot(video_segment, event)

    def _save_clip(self, pending_clip: _PendingClip, packets: list[BufferedPacket]) -> Path:
        with self._open_video_segment(
            pending_clip.stem, packets, pending_clip.time_range
        ) as video_segment:
            trajectory = np.reshape(pending_clip.trajectory, (-1, 6)) - (
                packets[0].time,
                0,
                0,
                0,
                0,
                0,
            )
            clip_spec = ClipSpec(
                video_segment,
                pending_clip.stem,
                video_segment.time_range.start - _CLIP_START_TOLERANCE_SECONDS,
                Overlay.from_trajectory(trajectory) if self._is_reencoded else None,
                clock=WallClock(pending_clip.clock.get_time(packets[0].time)),
            )
            return write_clip(clip_spec).path

    @contextmanager
    def _open_video_segment(
        self, path: Path, packets: list[BufferedPacket], time_range: TimeRange
    ) -> Iterator[VideoSegment]:
        """Remux `packets` to a temporary file beside `path`, and yield its `time_range`."""
        if not packets:
            raise InputError(str(path), "no keyframe was received, so there is no video to save")
        first_time, last_time = packets[0].time, packets[-1].time
        relative_range = TimeRange(
            max(0, time_range.start - first_time), min(time_range.end, last_time + 1) - first_time
        )
        template = self._complete_template(packets)
        origin_pts = _restamp_packet(packets[0]).pts or 0
        with reserve_temp_path(path, path) as temp_path:
            with open(temp_path, "wb") as file:
                remux_packets(
                    file,
                    self._format,
                    template,
                    map(_restamp_packet, packets),
                    origin_pts * _TIME_BASE,
                )
            yield create_video_segments(
                VideoFile(str(temp_path)), FrameRate.from_fps(None), [relative_range]
            )[0]

    def _complete_template(self, packets: list[BufferedPacket]) -> Stream:
        """Return the stream template with its frame size set, which the muxers require.

        Probing does not find the size of a stream that was joined long before a keyframe.
        """
        codec_context = self._template.cctx
        assert isinstance(codec_context, av.VideoCodecContext)
        if codec_context.width:
            return self._template
        decoder = av.CodecContext.create(codec_context.name, "r")
        assert isinstance(decoder, av.VideoCodecContext)
        decoder.extradata = codec_context.extradata
        decoder.decode(av.Packet(bytes(packets[0].data)))
        container = av.open(io.BytesIO(), "w", "null")
        template = add_stream_from_template(container, self._template)
        assert isinstance(template, av.VideoStream)
        template.cctx.width, template.cctx.height = decoder.width, decoder.height
        template.time_base = _TIME_BASE
        container.start_encoding()  # copies the size to the stream's parameters
        return template


def _save_snapshot(render_fn: Callable[[Path], Image.Image], path: Path, overwrites: bool) -> Path:
    image = render_fn(path)
    if overwrites:
        path.unlink(missing_ok=True)
    return write_without_overwrite(path, lambda file: image.save(file, "JPEG", quality=88))


def _encode_picture(
    picture: PendingPicture, render_fn: Callable[[Path], Image.Image], snapshot_path: Path
) -> None:
    """Resolve `picture` with a small JPEG of the snapshot, or with None if that fails."""
    jpeg = None
    with suppress(Exception):  # the alert is then sent without it
        try:
            image = render_fn(snapshot_path)
        except OSError:  # a full disk must not cost a notification its picture
            image = render_fn(Path(tempfile.gettempdir(), snapshot_path.name))
        size = fit_size_to_budget(image.size, _MAX_PICTURE_PIXEL_COUNT)
        jpeg = encode_image(image.resize(size, reducing_gap=2), "jpg", quality=_PICTURE_QUALITY)
    picture.set_result(jpeg)


def _restamp_packet(source: BufferedPacket) -> av.Packet:
    """Return a packet with PTS and DTS in camera time; the originals may be missing or reset."""
    packet = av.Packet(source.data)
    packet.time_base, packet.is_keyframe = _TIME_BASE, source.is_keyframe
    packet.dts = dts = round(source.time / _TIME_BASE)
    packet.pts = dts + round(source.presentation_delay / _TIME_BASE)
    return packet


def _count_memory_bytes(packets: list[BufferedPacket]) -> int:
    return sum(packet.memory_bytes for packet in packets)
