"""Audio of a clip: stream-copied if the container supports the codec, else encoded as AAC."""

from collections import defaultdict
from collections.abc import Generator, Sequence
from contextlib import suppress
from fractions import Fraction
from typing import NamedTuple

import av
import numpy as np
from av.container import OutputContainer

from fastad.export.clip_segments import ClipSegment
from fastad.sources.video_file import VideoFile
from fastad.video.media_stream import MAX_REORDER_DEPTH, MediaStream
from fastad.video.seeking import seek_packets

# FFmpeg can mux other codecs into MP4, such as PCM, but common players cannot play them.
_MP4_CODECS = {"aac", "ac3", "alac", "eac3", "flac", "mp3", "opus"}
_AAC_SAMPLE_RATES = {8000, 11025, 12000, 16000, 22050, 24000, 32000, 44100, 48000}
_AAC_PRIMING_SAMPLES = 1024
_MAX_JITTER_SECONDS = 0.5  # a larger step between timestamps is a gap or an overlap
_MAX_COPY_DELAY_SECONDS = 0.15
_MAX_INTERLEAVE_SECONDS = 10.0  # maximum lag of audio packets behind video in a file


class _TimedPacket(NamedTuple):
    track_index: int
    time: float  # seconds on the clip's source timeline
    packet: av.Packet
    video_file: VideoFile


def list_audio_streams(media: MediaStream) -> list[av.AudioStream]:
    """Return the audio streams of `media` that FFmpeg can decode."""
    return [s for s in media.container.streams.audio if s.cctx and s.cctx.sample_rate]


class AudioWriter:
    """Writes the audio tracks of a clip. Close it after use.

    All times are in seconds on the timeline of the clip's `VideoSegment`.

    Args:
        output: The clip's container, before its first packet is muxed.
        segments: Files to read the audio from, in order.
        start_time: Time of the clip's first video frame.
        can_copy: Allow stream copy instead of encoding.
    """

    def __init__(
        self,
        output: OutputContainer,
        segments: Sequence[ClipSegment],
        start_time: float,
        can_copy: bool,
    ) -> None:
        self._start_time, self._tracks = start_time, list[_CopiedTrack | _EncodedTrack]()
        self._packets = _demux_segments(segments)
        packets_in_range = (
            item for item in self._packets if item.time > start_time - _MAX_JITTER_SECONDS
        )
        self._pending_packet = next(packets_in_range, None)
        if self._pending_packet:
            # With no edit list, a track that starts late needs encoded silence before it.
            can_copy &= self._pending_packet.time < start_time + _MAX_COPY_DELAY_SECONDS
            with self._pending_packet.video_file.open() as media:
                for stream in list_audio_streams(media):
                    is_copied = can_copy and _supports_codec(output, stream)
                    track_class = _CopiedTrack if is_copied else _EncodedTrack
                    self._tracks.append(track_class(output, stream))

    def write_until(self, time: float) -> None:
        """Write the packets that start before `time`."""
        while item := self._pending_packet or next(self._packets, None):
            self._pending_packet = item if item.time >= time else None
            if self._pending_packet:
                return
            if item.track_index < len(self._tracks):
                self._tracks[item.track_index].write(item.packet, item.time - self._start_time)

    def finish(self, end_time: float) -> None:
        """Write the remaining packets that start before `end_time`, and flush the encoders."""
        self.write_until(end_time)
        for track in self._tracks:
            track.flush()

    def close(self) -> None:
        """Close the input file that is being demuxed."""
        self._packets.close()


def _supports_codec(output: OutputContainer, stream: av.AudioStream) -> bool:
    codecs = _MP4_CODECS if output.format.name == "mp4" else output.supported_codecs
    return stream.cctx.codec.canonical_name in codecs


def _demux_segments(segments: Sequence[ClipSegment]) -> Generator[_TimedPacket]:
    for segment in segments:
        # Audio ends at the first read error. PyAV raises IndexError if a stream appears mid-file.
        with segment.video_file.open() as media, suppress(av.FFmpegError, IndexError):
            yield from _demux_audio(media, segment)


def _demux_audio(media: MediaStream, segment: ClipSegment) -> Generator[_TimedPacket]:
    if not (streams := list_audio_streams(media)):
        return
    origin = segment.get_timestamp_origin(media)
    stop_time = segment.time_range.end + _MAX_INTERLEAVE_SECONDS
    track_indexes = {stream.index: index for index, stream in enumerate(streams)}
    last_times, offsets, late_count = dict[int, float](), defaultdict[int, float](float), 0
    demuxed_streams: list[av.VideoStream | av.AudioStream] = [*streams]
    # Audio timestamps have no padding, so a seek by padded video timestamps would overshoot.
    if not media.padding_ticks:
        list(seek_packets(media, segment.seek_point, iter(())))  # only seeks
        demuxed_streams.append(media.stream)
    for packet in media.container.demux(*demuxed_streams):
        index, previous_time = packet.stream_index, last_times.get(packet.stream_index)
        pts = packet.dts if packet.pts is None else packet.pts
        time = (
            previous_time
            if pts is None
            else float(pts * packet.time_base - origin) + offsets[index]
        )
        if time is None or not packet.size:
            continue
        late_count = late_count + 1 if time > stop_time else 0
        if late_count > MAX_REORDER_DEPTH:  # a shorter run may be timestamp outliers
            return
        if late_count:
            continue
        if previous_time is not None and time < previous_time - _MAX_INTERLEAVE_SECONDS:
            # The timestamps restarted, so continue from the previous packet's time.
            offsets[index] = offsets[index] + previous_time - time
            time = previous_time
        last_times[index] = time
        if index in track_indexes:
            yield _TimedPacket(track_indexes[index], time, packet, segment.video_file)


class _CopiedTrack:
    def __init__(self, output: OutputContainer, stream: av.AudioStream) -> None:
        self._output, self._last_pts = output, -1
        self._stream = output.add_stream_from_template(stream, opaque=True)
        self._time_base = Fraction(1, stream.cctx.sample_rate)

    def write(self, packet: av.Packet, time: float) -> None:
        if time < 0:
            return
        output_packet = av.Packet(packet)
        output_packet.stream = self._stream
        output_packet.time_base = self._time_base
        output_packet.is_keyframe = True
        output_packet.pts = output_packet.dts = self._last_pts = max(
            self._last_pts + 1, round(time / self._time_base)
        )
        output_packet.duration = round((packet.duration or 0) * packet.time_base / self._time_base)
        self._output.mux(output_packet)

    def flush(self) -> None:
        pass


class _EncodedTrack:
    def __init__(self, output: OutputContainer, stream: av.AudioStream) -> None:
        sample_rate = stream.cctx.sample_rate
        self._sample_rate = sample_rate if sample_rate in _AAC_SAMPLE_RATES else 48000
        self._layout = "mono" if stream.cctx.channels == 1 else "stereo"
        self._output = output
        self._stream = output.add_stream("aac", self._sample_rate, layout=self._layout)
        self._resamplers: dict[tuple[str, str, int], av.AudioResampler] = {}
        # The encoder's priming samples replace the first input samples, so no edit list is needed.
        self._next_pts = _AAC_PRIMING_SAMPLES

    def write(self, packet: av.Packet, time: float) -> None:
        blocks = []
        with suppress(av.FFmpegError):  # a corrupt packet leaves a gap
            blocks = [block for frame in packet.decode() for block in self._resample(frame)]
        if not blocks:
            return
        samples, gap_samples = np.hstack(blocks), round(time * self._sample_rate) - self._next_pts
        if (
            self._next_pts == _AAC_PRIMING_SAMPLES
            or abs(gap_samples) > _MAX_JITTER_SECONDS * self._sample_rate
        ):
            samples = (
                np.pad(samples, ((0, 0), (gap_samples, 0)))
                if gap_samples > 0
                else samples[:, -gap_samples:]
            )
        if samples.size:
            frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(samples), "fltp", self._layout)
            frame.sample_rate, frame.time_base = self._sample_rate, Fraction(1, self._sample_rate)
            frame.pts, self._next_pts = self._next_pts, self._next_pts + frame.samples
            self._output.mux(self._stream.encode(frame))

    def flush(self) -> None:
        self._output.mux(self._stream.encode())

    def _resample(self, frame: av.AudioFrame) -> list[np.ndarray]:
        key = frame.format.name, frame.layout.name, frame.sample_rate
        if key not in self._resamplers:
            self._resamplers[key] = av.AudioResampler("fltp", self._layout, self._sample_rate)
        return [
            np.nan_to_num(block.to_ndarray()) for block in self._resamplers[key].resample(frame)
        ]
