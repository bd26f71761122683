"""Muxers for DVR formats, built from their published layouts, and helpers that read sources."""

import math
import struct
from itertools import pairwise

import av
import numpy as np

import fastad
from fastad.batch.chunks import merge_chunk_scans, scan_chunk
from fastad.batch.scans import create_scan_chunk
from fastad.sources.base import ReadOptions
from fastad.sources.discovery import find_sources
from fastad.video.frames import FrameRate
from fastad.video.packet_index import STREAM_START
from fastad.video.read_log import ReadLog

# A keyframe every 20 frames, and no B-frames.
H264_OPTIONS = {"preset": "ultrafast", "g": "20", "qp": "20"}
HEVC_OPTIONS = {
    "preset": "ultrafast",
    "x265-params": "keyint=20:bframes=0:open-gop=0:scenecut=0:qp=20:log-level=none",
}
_FRAME_RATE = FrameRate.from_fps(None, 10)


def read_source(recording):
    """Return all frames of `recording` (a path, array or source), and its ReadLog."""
    (source,), read_log = find_sources(recording), ReadLog()
    return list(source.read_frames(ReadOptions(_FRAME_RATE), read_log)), read_log


def assert_chunked_scan_matches(path, model, start_time=None):
    """Assert that a chunked scan of `path` with `model`, and a partial scan, match a single pass.

    The partial scan begins at `start_time` seconds, by default at 60% of the duration.
    """
    (source,) = find_sources(path)

    def scan_chunks(boundaries):
        bounds = pairwise([(0, STREAM_START), *boundaries, (math.inf, None)])
        chunks = [
            create_scan_chunk(source, model, _FRAME_RATE)._replace(
                seek_point=seek_point, stop_time=stop_time
            )
            for (_, seek_point), (stop_time, _) in bounds
        ]
        return merge_chunk_scans(chunks, map(scan_chunk, chunks))

    expected, chunked = (
        scan_chunks([]),
        scan_chunks(source.find_chunk_boundaries(_FRAME_RATE, lambda seconds: 4)),
    )
    assert chunked.frames == expected.frames
    assert chunked.read_log.gaps == expected.read_log.gaps
    times = expected.frames.rows["time"]
    start_time = start_time or times[-1] * 0.6
    partial_result = fastad.detect(path, model, start=start_time, jobs=1)
    np.testing.assert_allclose(partial_result.times, times[times > start_time - 1e-6], atol=1e-3)


def read_encoded_frames(path):
    """Return (data, is_keyframe) for each frame of the elementary stream at `path`."""
    with av.open(path) as container:
        return [(bytes(packet), packet.is_keyframe) for packet in container.demux() if packet.size]


def pack_hikvision(encoded_frames, fps=10):
    """Return HEVC `encoded_frames` as a program stream with a frame counter in its stuffing."""
    stream_map = bytes.fromhex("000001bc 000e e0ff 0000 0004 24e00000 00000000")
    chunks = [b"IMKH".ljust(40, b"\0")]
    for index, (data, is_keyframe) in enumerate(encoded_frames):
        pts = 90_000 + index * 90_000 // fps
        pts_field = struct.pack(">BHH", 0x21, pts >> 14 | 1, (pts << 1) & 0xFFFF | 1)
        chunks += [
            bytes.fromhex("000001ba 440004000401 0147af fe ffff") + (index + 1).to_bytes(4),
            stream_map * is_keyframe,
            b"\0\0\1\xe0" + (len(data) + 8).to_bytes(2) + b"\x80\x80\x05" + pts_field + data,
        ]
    return b"".join(chunks)


def pack_hisilicon(encoded_frames, frame_size, fps=10):
    """Return HEVC `encoded_frames` in an HXVT container, with audio and a trailing index."""
    data, keyframe_index = bytearray(b"HXVT" + struct.pack("<II4x", *frame_size)), b""
    for frame_index, (frame, is_keyframe) in enumerate(encoded_frames):
        milliseconds = frame_index * 1000 // fps
        keyframe_index += struct.pack("<II", len(data), milliseconds) * is_keyframe
        data += (
            b"HXVF" + struct.pack("<III", len(frame), 5000 + milliseconds, 2 - is_keyframe) + frame
        )
        data += (
            b"HXAF"
            + struct.pack("<III", 164, 5000 + milliseconds, 0)
            + b"\0\1\x50\0"
            + b"\xd5" * 160
        )
    header = b"HXFI" + struct.pack("<III", 200_000, len(encoded_frames) * 1000 // fps, 0)
    return bytes(data) + header + keyframe_index.ljust(200_000, b"\0")


def pack_dahua(encoded_frames, frame_size, fps=10, first_index=0):
    """Return H.264 `encoded_frames` in a DHAV container, numbered from `first_index`."""
    chunks = []
    for index, (data, is_keyframe) in enumerate(encoded_frames, first_index):
        minute, second = divmod(index // fps, 60)
        date = 26 << 26 | 3 << 22 | 14 << 17 | 8 << 12 | minute << 6 | second
        extension = bytes([0x80, 0, frame_size[0] // 8, frame_size[1] // 8, 0x81, 0, 8, fps])
        length, milliseconds = 40 + len(data), index * 1000 // fps % 2**16
        header = struct.pack("<B3xIIIHBx", 0xFC + is_keyframe, index, length, date, milliseconds, 8)
        chunks += [b"DHAV", header, extension, data, b"dhav", struct.pack("<I", length)]
    return b"".join(chunks)
