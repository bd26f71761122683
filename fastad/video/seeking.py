"""Indexing the keyframes of a video stream, and seeking to them."""

import math
from array import array
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, dropwhile, islice, pairwise, takewhile
from operator import itemgetter
from typing import NamedTuple

import av
import numpy as np
from av.format import Flags

from fastad.video.burst_smoothing import MAX_BURST_FRAMES, smooth_bursts
from fastad.video.demuxer import demux_packets, has_complete_index
from fastad.video.dhav import find_dhav_keyframe
from fastad.video.frame_loss import get_lost_frame_count
from fastad.video.frames import FrameRate
from fastad.video.media_stream import MAX_REORDER_DEPTH, PREROLL_BYTES, MediaStream
from fastad.video.packet_index import STREAM_START, PacketIndex, SeekPoint
from fastad.video.read_log import ReadLog
from fastad.video.timestamps import StreamClock, flag_timestamp_outliers

_FRAME_DURATION_SAMPLE_PACKETS = 1000
_MAX_GOP_PACKETS = 3000  # the search for a keyframe stops after this many packets
_BURST_SAMPLE_PACKETS = 16
_BURST_LOOKBACK_SECONDS, _BURST_LOOKBACK_BYTES = 20, 2**24
_MIN_RESET_SAMPLE_COUNT = 8  # positions at which to check that the timestamps increase
_MAX_PTS = 2**53

type _Keyframe = tuple[int, int]  # PTS and byte offset


class _PacketIndexEntry(NamedTuple):
    """The fields of a packet that `av.index.IndexEntry` also has, under the same names.

    Attributes:
        is_keyframe: Whether the packet is a keyframe.
        size: The packet size in bytes.
        pos: The byte offset in the file.
        timestamp: The DTS in time-base units.
        lost_count: The frames lost directly before it, in an elementary stream.
    """

    is_keyframe: bool
    size: int
    pos: int | None
    timestamp: int | None
    lost_count: int = 0


def build_packet_index(
    media: MediaStream, frame_rate: FrameRate, end_time: float = math.inf
) -> PacketIndex:
    """Index the packet sizes and keyframes of a stream, without decoding it.

    Args:
        media: A newly opened file.
        frame_rate: The frame rate to use if the stream has no timestamps.
        end_time: The time in seconds at which to stop.
    """
    packet_sizes, seek_points, seek_times = array("I"), array("q"), array("d")
    sampled_timestamps = list[int]()
    frame_rate = media.resolve_frame_rate(frame_rate)
    is_byte_seek = _requires_byte_seek(media)
    clock = StreamClock(media.time_base, None, media.get_frame_duration(frame_rate.fps))
    entries = flag_timestamp_outliers(
        _iter_index_entries(media), lambda entry: entry.timestamp, media.time_base
    )
    timed_entries = smooth_bursts(
        (
            (entry, entry.timestamp if media.has_timestamps and not is_outlier else None)
            for entry, is_outlier in entries
        ),
        itemgetter(1),
        lambda item, timestamp: (item[0], timestamp),
        media.max_burst_pts_delta,
    )
    for frame_index, (entry, timestamp) in enumerate(timed_entries):
        if (
            not media.has_timestamps
            and clock.time is not None
            and isinstance(entry, _PacketIndexEntry)
        ):
            clock.time += entry.lost_count * clock.frame_duration
            clock.pts_offset_seconds += entry.lost_count * clock.frame_duration
        if (time := clock.advance(timestamp)) >= end_time:
            break
        # The size of an inter frame is a proxy for the amount of motion in it.
        packet_sizes.append(0 if entry.is_keyframe else entry.size)
        if timestamp is not None and frame_index < _FRAME_DURATION_SAMPLE_PACKETS:
            sampled_timestamps.append(timestamp)
        if entry.is_keyframe and entry.pos and (is_byte_seek or entry.timestamp is not None):
            seek_target = entry.pos if is_byte_seek else entry.timestamp or 0
            seek_points.extend(
                (frame_index, entry.pos, seek_target, round(clock.pts_offset_seconds * 1e6))
            )
            seek_times.append(time)
    frame_duration = (
        float(_compute_median_delta(sampled_timestamps) * media.time_base)
        if sampled_timestamps[1:] and media.has_timestamps
        else 0
    )
    return PacketIndex(
        np.frombuffer(packet_sizes, np.uint32),
        frame_duration if frame_duration > 0 else 1 / frame_rate.fps,
        np.frombuffer(seek_points, np.int64).reshape(-1, 4),
        np.frombuffer(seek_times),
    )


def _compute_median_delta(timestamps: list[int]) -> float:
    """Return the median difference of consecutive `timestamps`. `np.median` is slow to import."""
    deltas = sorted(later - earlier for earlier, later in pairwise(timestamps))
    return (deltas[(len(deltas) - 1) // 2] + deltas[len(deltas) // 2]) / 2


def find_boundary_keyframes(
    media: MediaStream, frame_rate: FrameRate, chunk_count: int
) -> list[tuple[float, SeekPoint]]:
    """Return the time in seconds and the seek point of keyframes that split a video about evenly.

    A keyframe may be listed more than once.

    Args:
        media: A newly opened file, whose read position is changed.
        frame_rate: The frame rate to use if the stream has no timestamps.
        chunk_count: The target number of chunks, which is one more than that of boundaries.
    """
    if (boundaries := _sample_boundaries(media, chunk_count)) is not None:
        return boundaries
    assert media.reopen
    with media.reopen(headers_only=True) as reopened_media:
        packet_index = build_packet_index(reopened_media, frame_rate)
    frame_indexes, pts_offsets = packet_index.seek_points[:, 0], packet_index.seek_points[:, 3]
    # Directly after a timestamp reset or a loss, times depend on the frames before it.
    earlier_indexes = frame_indexes.searchsorted(frame_indexes - _BURST_SAMPLE_PACKETS, "right") - 1
    is_candidate = (frame_indexes > 0) & (pts_offsets == pts_offsets[earlier_indexes.clip(0)])
    candidates, boundaries = np.flatnonzero(is_candidate), []
    for chunk_index in range(1, chunk_count if len(candidates) else 0):
        target_index = chunk_index * packet_index.frame_count / chunk_count
        index = candidates[abs(frame_indexes[candidates] - target_index).argmin()]
        seek_point = SeekPoint(*packet_index.seek_points[index].tolist())
        boundaries.append((float(packet_index.seek_times[index]), seek_point))
    return boundaries


def _sample_boundaries(
    media: MediaStream, chunk_count: int
) -> list[tuple[float, SeekPoint]] | None:
    """Find boundaries by seeking, or return None if their times need a pass over all packets."""
    is_unindexed_avi = media.is_timed_by_dts and not has_complete_index(media)
    if not media.has_timestamps or is_unindexed_avi:
        return None
    # With bursts, the smoothed time of a keyframe depends on the neighboring frames.
    first_packets = list(islice(demux_packets(media, ReadLog()), _BURST_SAMPLE_PACKETS))
    if _count_burst_deltas(media, first_packets) > 2:
        return None
    origin_pts, is_byte_seek = media.stream.start_time or 0, _requires_byte_seek(media)
    find_keyframes = _find_keyframes_by_offset if is_byte_seek else _find_keyframes_by_pts
    if (keyframes := find_keyframes(media, chunk_count)) is None:
        return None
    return [
        (
            float((pts - origin_pts) * media.time_base),
            SeekPoint(0, offset, offset if is_byte_seek else pts),
        )
        for pts, offset in keyframes
    ]


def _find_keyframes_by_offset(media: MediaStream, chunk_count: int) -> list[_Keyframe] | None:
    """Return keyframes at even byte offsets, or None if the timestamps are reset between them."""
    stride = math.ceil(_MIN_RESET_SAMPLE_COUNT / chunk_count)
    keyframes = [(media.stream.start_time or 0, 0)]
    for sample_index in range(1, stride * chunk_count):
        target_offset = media.size_bytes * sample_index // (stride * chunk_count)
        last_pts, last_offset = keyframe = keyframes[-1]
        if target_offset > last_offset:
            keyframe = _find_keyframe_at(media, target_offset, backward=True) or keyframe
        if keyframe[1] > last_offset and keyframe[0] <= last_pts:
            return None
        keyframes.append(keyframe)
    return keyframes[stride::stride]


def _find_keyframes_by_pts(media: MediaStream, chunk_count: int) -> list[_Keyframe] | None:
    """Return the keyframes nearest to evenly spaced times, or None if the duration is unknown."""
    origin_pts = media.stream.start_time or 0
    if not (duration_ticks := round(media.duration_seconds / media.time_base)):
        # The demuxer reads up to the last keyframe much faster than `build_packet_index` does.
        last_keyframe = _find_keyframe_at(media, _MAX_PTS, backward=True)
        if last_keyframe is None or (duration_ticks := last_keyframe[0] - origin_pts) <= 0:
            return None
    keyframes = []
    for chunk_index in range(1, chunk_count):
        target_pts = origin_pts + duration_ticks * chunk_index // chunk_count
        candidates = (_find_keyframe_at(media, target_pts, backward) for backward in (True, False))
        if nearby_keyframes := list(filter(None, candidates)):
            keyframes.append(min(nearby_keyframes, key=lambda other: abs(other[0] - target_pts)))
    return keyframes


def seek_packets(
    media: MediaStream, seek_point: SeekPoint, packets: Iterator[av.Packet]
) -> Iterator[av.Packet]:
    """Seek `media` to `seek_point`, and return `packets` from that keyframe on.

    `packets` must be a lazy iterator over `media` that has not been advanced.
    """

    def precedes_seek_point(packet: av.Packet) -> bool:
        is_video_keyframe = packet.is_keyframe and packet.stream_index == media.stream.index
        return not is_video_keyframe or (packet.pos or 0) < seek_point.byte_offset

    if seek_point != STREAM_START:
        seek_target = seek_point.seek_target
        if media.container.format.name in ("mpeg", "mpegts"):
            seek_target = max(0, seek_target - PREROLL_BYTES)
        with suppress(av.FFmpegError):  # if seeking fails, sequential reading reaches the keyframe
            _seek_container(media, seek_target)
    return dropwhile(precedes_seek_point, packets)


def read_preceding_pts(
    media: MediaStream, seek_point: SeekPoint, packets: Iterator[av.Packet]
) -> tuple[list[int], Iterator[av.Packet]]:
    """Read the PTS values before a seek point that burst smoothing needs.

    Args:
        media: The file. It is reopened if the frames at `seek_point` arrive in bursts.
        seek_point: The keyframe at which decoding resumes.
        packets: The packets from `seek_point` on, of which the first few are consumed.

    Returns:
        The sorted PTS values (none if there are no bursts), and an iterator to use in place of
        `packets`.
    """
    first_packets = list(islice(packets, _BURST_SAMPLE_PACKETS))
    packets = chain(first_packets, packets)
    first_pts = media.get_pts(first_packets[0]) if first_packets else None
    if (
        first_pts is None
        or not media.reopen
        or (len(first_packets) > 1 and not _count_burst_deltas(media, first_packets))
    ):
        return [], packets
    lookback_ticks = round(_BURST_LOOKBACK_SECONDS / media.time_base)
    with media.reopen() as reopened_media, suppress(av.FFmpegError):
        if not _requires_byte_seek(reopened_media):
            _seek_container(
                reopened_media,
                max(reopened_media.origin_pts or 0, seek_point.seek_target - lookback_ticks),
            )
        elif seek_point.byte_offset > _BURST_LOOKBACK_BYTES:
            _seek_container(reopened_media, seek_point.byte_offset - _BURST_LOOKBACK_BYTES)
        earlier_packets = takewhile(
            lambda packet: (packet.pos or 0) < seek_point.byte_offset,
            demux_packets(reopened_media, ReadLog()),
        )
        # After a timestamp reset, only the latest packets are on the same timeline.
        recent_pts = deque(
            map(reopened_media.get_pts, earlier_packets), maxlen=2 * MAX_BURST_FRAMES
        )
        timestamps = {*recent_pts, *map(media.get_pts, first_packets)}
        min_pts = first_pts - lookback_ticks
        preceding_pts = [pts for pts in timestamps if pts is not None and min_pts < pts < first_pts]
        return sorted(preceding_pts), packets
    return [], packets


def _count_burst_deltas(media: MediaStream, packets: list[av.Packet]) -> int:
    """Return how many PTS deltas between `packets` are small enough to be within a burst."""
    timestamps = sorted(pts for pts in map(media.get_pts, packets) if pts is not None)
    return int(np.count_nonzero(np.diff(timestamps) <= media.max_burst_pts_delta))


def count_preceding_frames(media: MediaStream, seek_point: SeekPoint) -> int:
    """Return how many frames decoding `media` from its start outputs before `seek_point`.

    `seek_point.frame_index` counts packets. That includes initial packets that decode to no frame,
    and excludes the frames that follow the keyframe in decoding order but are displayed before it.
    """
    undecodable_count = decodable_count = 0
    for packet in islice(demux_packets(media, ReadLog()), seek_point.frame_index):
        decodable_count += packet.is_keyframe or decodable_count > 0
        if packet.is_discard or not decodable_count:
            undecodable_count, decodable_count = undecodable_count + 1, min(decodable_count, 1)
        elif decodable_count > MAX_REORDER_DEPTH:
            break
    following_packets = islice(
        seek_packets(media, seek_point, demux_packets(media, ReadLog())), MAX_REORDER_DEPTH
    )
    timestamps = [
        packet.pts
        for packet in following_packets
        if packet.pts is not None and media.has_timestamps
    ]
    leading_frame_count = sum(pts < timestamps[0] for pts in timestamps)
    return seek_point.frame_index - undecodable_count + leading_frame_count


def _iter_index_entries(media: MediaStream) -> Iterator[_PacketIndexEntry | av.index.IndexEntry]:
    """Iterate over the container's index if it lists every frame, or else demux the file."""
    index_entries = media.stream.index_entries
    if 0 < len(index_entries) == media.stream.frames and index_entries[-1].pos < media.size_bytes:
        return iter(index_entries)
    return (
        _PacketIndexEntry(
            packet.is_keyframe, packet.size, packet.pos, packet.dts, get_lost_frame_count(packet)
        )
        for packet in demux_packets(media, ReadLog())
    )


def _find_keyframe_at(media: MediaStream, seek_target: int, backward: bool) -> _Keyframe | None:
    """Seek to `seek_target`, and return the next keyframe, or None."""
    if media.container.format.name == "dhav":
        return find_dhav_keyframe(media, seek_target)
    with suppress(av.FFmpegError):
        _seek_container(media, seek_target, backward)
        for packet in islice(demux_packets(media, ReadLog()), _MAX_GOP_PACKETS):
            if packet.is_keyframe and packet.pos and (pts := media.get_pts(packet)) is not None:
                return pts, packet.pos
    return None


def _seek_container(media: MediaStream, seek_target: int, backward: bool = True) -> None:
    """Seek to `seek_target`: a byte offset if `_requires_byte_seek`, and otherwise a timestamp."""
    if _requires_byte_seek(media):
        if media.container.format.name != "dhav":  # `demux_dhav` does its own seeking
            media.container.seek(seek_target, unsupported_byte_offset=True)
        media.seek_offset = seek_target
    else:
        media.container.seek(
            seek_target + media.padding_ticks * (seek_target > 0),
            backward=backward,
            stream=media.stream,
        )


def _requires_byte_seek(media: MediaStream) -> bool:
    """Return whether the format's timestamps are absent or may reset, so cannot be sought."""
    return bool(Flags(media.container.format.flags) & (Flags.no_timestamps | Flags.ts_discont))
