"""Opening a container with FFmpeg, and listing its video streams."""

import io
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import BinaryIO, cast

import av
from av.container import InputContainer
from av.stream import Disposition

from fastad.video.byte_streams import ConcatenatedFile, MediaFile, search_file

MAX_FRAME_PIXELS = 2**26  # about twice the pixels of an 8K frame
# With this option, an MPEG-TS stream that moves to another PID stays one stream. It belongs in
# `options`, since PyAV warns of `container_options` that a demuxer does not use.
DEMUXER_OPTIONS = {"merge_pmt_versions": "1"}

_NONZERO_BYTE = re.compile(rb"[^\x00]")
_SYNC_PATTERNS = {
    "mpegts": re.compile(rb"(?s)(?:G.{187}){8}|(?:G.{191}){8}"),
    "mpeg": re.compile(rb"(?s)\x00\x00\x01\xba.{8,17}\x00\x00\x01[\xbb-\xef]"),
}

# These codecs render a text file as video.
_TEXT_CODECS = {"ansi", "bintext", "idf", "xbin"}


def open_byte_stream(paths: Sequence[str]) -> io.RawIOBase:
    """Open `paths` as one binary stream: a single file or pipe, or concatenated regular files."""
    return ConcatenatedFile(paths) if len(paths) > 1 else MediaFile(paths[0])


def open_container(
    file: io.RawIOBase,
    format_name: str | None = None,
    *,
    headers_only: bool = False,
    **container_options: str,
) -> InputContainer:
    """Open a container.

    Args:
        file: The byte stream, which is rewound if it is seekable.
        format_name: The FFmpeg demuxer of a seekable file, or None to detect it from the content.
        headers_only: Probe an MP4 without decoding a frame, which is most of the probing time. The
            pixel format is then unknown, so the container cannot be decoded or stream-copied.
        **container_options: FFmpeg demuxer options.

    Raises:
        av.FFmpegError: The format is not recognized, or the headers are corrupt.
        OSError: `file` cannot be read.
    """

    def open_as_format(format_name: str | None, options: dict[str, str]) -> InputContainer:
        if file.seekable():
            file.seek(0)
        # A file object and an empty protocol whitelist keep FFmpeg from parsing the name as a URL
        # or pattern, and from opening any file or URL that a playlist refers to.
        return av.open(
            cast(BinaryIO, file),
            "r",
            format_name,
            {"max_pixels": MAX_FRAME_PIXELS, **options},  # probing decodes a frame
            {"protocol_whitelist": "", **container_options},
        )

    if not file.seekable():
        return open_as_format(None, DEMUXER_OPTIONS)
    format_name = format_name or _detect_format_after_zeros(file)
    options = DEMUXER_OPTIONS
    if headers_only and is_mp4_file(file):
        options = options | {"skip_frame": "all"}
    with suppress(av.EOFError):
        container = open_as_format(format_name, options)
        if container.format.name != "mpegts" or container.streams.video:
            return container
        container.close()
    return open_as_format(format_name, {})  # merging PIDs needs a PMT, which may be missing


def is_mp4_file(file: io.RawIOBase) -> bool:
    """Return whether `file` is seekable and starts with an ftyp box. This moves its position."""
    return file.seekable() and file.seek(4) == 4 and file.read(4) == b"ftyp"


def _detect_format_after_zeros(file: io.RawIOBase) -> str | None:
    """Return the demuxer name for an MPEG stream that starts with zero bytes, or else None.

    FFmpeg's probe is misled by leading zeros, and reads only 1 MB.
    """
    file.seek(0)
    if any(file.read(64) or b"") or (offset := search_file(file, _NONZERO_BYTE, 0)) is None:
        return None
    file.seek(offset)
    data = file.read(2**18) or b""
    return next((name for name, pattern in _SYNC_PATTERNS.items() if pattern.search(data)), None)


def list_video_streams(container: InputContainer) -> list[av.VideoStream]:
    """Return the video streams of `container`, without cover art, thumbnails and rendered text.

    Streams whose frame size probing did not find are sorted last.
    """
    streams = [
        stream
        for stream in container.streams.video
        if not stream.disposition & (Disposition.attached_pic | Disposition.timed_thumbnails)
        and not (stream.cctx and stream.cctx.name in _TEXT_CODECS)
    ]
    streams = [stream for stream in streams if stream.frames != 1] or streams[:1]
    return sorted(streams, key=lambda stream: bool(stream.cctx) and not stream.cctx.width)


def count_video_streams(path: str, fragments: Sequence[str] = ()) -> int:
    """Return the number of video streams in the file at `path`, or 1 if it has none or is invalid.

    `fragments` are the files that follow `path`, if it is an MP4 initialization segment.
    """
    with suppress(av.FFmpegError, OSError), open_byte_stream([path, *fragments]) as file:
        # With no decoder allowed, probing only parses packets.
        with open_container(file, codec_whitelist="none") as container:
            if len(container.streams.video) < 2:
                return 1
        with open_container(file) as container:
            streams = list_video_streams(container)
            while len(streams) > 1 and _is_empty_stream(streams[-1], container):
                streams.pop()
            return max(1, len(streams))
    return 1


def _is_empty_stream(stream: av.VideoStream, container: InputContainer) -> bool:
    """Return whether a declared `stream` has no keyframe, since it may start late or never."""
    if stream.cctx is None or stream.cctx.width:
        return False
    with suppress(av.FFmpegError, IndexError):
        container.seek(0, unsupported_byte_offset=True)
        return not any(packet.size and packet.is_keyframe for packet in container.demux(stream))
    return True
