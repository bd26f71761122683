"""The location of the real datasets, and helpers that write and read synthetic video files."""

import itertools
import os
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from skimage.io import imsave

REPOSITORY_ROOT = Path(__file__).resolve().parents[2]
DOC_PAGES = [REPOSITORY_ROOT / "README.md", *sorted((REPOSITORY_ROOT / "docs").rglob("*.md"))]
DATA_DIRECTORY = Path(os.environ.get("FASTAD_DATA") or REPOSITORY_ROOT.parent / "shared" / "data")

requires_data = pytest.mark.skipif(
    not (DATA_DIRECTORY / "ucsd").is_dir(), reason="needs the real footage: set FASTAD_DATA"
)

CLOSED_GOP_OPTIONS = {"preset": "veryfast", "g": "25", "bf": "3", "sc_threshold": "0"}
OPEN_GOP_OPTIONS = CLOSED_GOP_OPTIONS | {"x264-params": "open-gop=1:b-adapt=0"}
X265_PARAMS = "keyint=25:log-level=none"
HLS_PLAYLIST_TEMPLATE = "#EXTM3U\n#EXT-X-TARGETDURATION:12\n#EXTINF:12,\n{}\n#EXT-X-ENDLIST\n"
VIDEO_FORMATS = {
    "a.mp4": ("h264", CLOSED_GOP_OPTIONS),
    "a.mkv": ("h264", CLOSED_GOP_OPTIONS),
    "live.mkv": ("h264", CLOSED_GOP_OPTIONS),
    "a.ts": ("h264", CLOSED_GOP_OPTIONS),
    "a.avi": ("h264", CLOSED_GOP_OPTIONS),
    "a.flv": ("h264", CLOSED_GOP_OPTIONS),
    "a.h264": ("h264", CLOSED_GOP_OPTIONS),
    "open.mp4": ("h264", OPEN_GOP_OPTIONS),
    "open.ts": ("h264", OPEN_GOP_OPTIONS),
    "fields.ts": ("h264", CLOSED_GOP_OPTIONS | {"flags": "+ildct"}),
    "hevc.mp4": ("hevc", {"preset": "ultrafast", "x265-params": X265_PARAMS}),
    "layers.mp4": (
        "hevc",
        {"preset": "ultrafast", "x265-params": f"{X265_PARAMS}:temporal-layers=3"},
    ),
    "b.avi": ("mpeg4", {"bf": "2", "g": "25"}),
    "a.mpg": ("mpeg2video", {"bf": "2"}),
    "mjpeg.avi": ("mjpeg", {"strict": "unofficial"}),
    "a.mjpeg": ("mjpeg", {"strict": "unofficial"}),
}
# `make test` covers three formats, and `make slow` the others.
VIDEO_FORMAT_PARAMS = [
    name if name in ("a.mp4", "open.ts", "b.avi") else pytest.param(name, marks=pytest.mark.slow)
    for name in VIDEO_FORMATS
]


def write_video(path, frames, fps=10, codec="h264", pix_fmt="yuv420p", timestamps=None, **settings):
    """Encode frames as a video, and return `path`.

    Args:
        path: The output path, or a binary file object.
        frames: A sequence of uint8 arrays of shape (height, width), or (height, width, 3) in RGB.
        fps: The nominal frame rate.
        codec: The FFmpeg encoder name.
        pix_fmt: The FFmpeg pixel format to encode.
        timestamps: The time of each frame in seconds, for a variable frame rate.
        **settings: `format` (muxer name), `muxer` (muxer options), `options` (encoder options)
            and `prepare` (called with the stream before encoding).
    """
    options = settings.get("options", {"preset": "ultrafast"} if codec == "h264" else {})
    with av.open(path, "w", settings.get("format"), settings.get("muxer", {})) as container:
        stream = container.add_stream(codec, Fraction(fps).limit_denominator(1001), options)
        stream.cctx.height, stream.cctx.width = frames[0].shape[:2]
        stream.cctx.pix_fmt = pix_fmt
        if codec not in ("h264", "hevc"):
            stream.cctx.bit_rate = 2_000_000
        if timestamps is not None:
            stream.cctx.time_base = Fraction(1, 1000)
        settings.get("prepare", lambda stream: None)(stream)
        for index, pixels in enumerate(frames):
            rgb = np.dstack([pixels] * 3) if pixels.ndim == 2 else pixels
            frame = av.VideoFrame.from_ndarray(rgb, "rgb24")
            if timestamps is not None:
                frame.pts, frame.time_base = round(1000 * timestamps[index]), Fraction(1, 1000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def write_images(directory, frames, pattern):
    """Write `frames` to `directory`, named by `pattern.format(n)` with n starting at 1."""
    directory.mkdir(parents=True, exist_ok=True)
    for file_number, frame in enumerate(frames, 1):
        imsave(directory / pattern.format(file_number), frame, check_contrast=False)


def concatenate_videos(output_path, clip_paths, min_seconds=None):
    """Stream-copy identically encoded `clip_paths` to `output_path`, and return that path.

    With `min_seconds`, the clips are repeated until the output has at least that duration.
    """
    with av.open(output_path, "w") as output:
        output_stream, pts_offset = None, 0
        for clip_path in itertools.cycle(clip_paths) if min_seconds else clip_paths:
            with av.open(clip_path) as source:
                input_stream = source.streams.video[0]
                if min_seconds and pts_offset * input_stream.time_base >= min_seconds:
                    break
                output_stream = output_stream or output.add_stream_from_template(input_stream)
                for packet in source.demux(input_stream):
                    if packet.size:
                        packet.pts, packet.dts = packet.pts + pts_offset, packet.dts + pts_offset
                        packet.stream = output_stream
                        output.mux(packet)
                pts_offset += input_stream.duration
    return output_path


def copy_packets(source_path, output_path, packet_filter):
    """Stream-copy the video of `source_path` to `output_path`, and return that path.

    `packet_filter(index, packet)` returns whether to keep a packet, and may modify it.
    """
    with av.open(source_path) as container, av.open(output_path, "w") as output:
        stream = output.add_stream_from_template(container.streams.video[0])
        for index, packet in enumerate(container.demux(video=0)):
            if packet.size and packet_filter(index, packet):
                packet.stream = stream
                output.mux(packet)
    return output_path


def read_gray_frames(path):
    """Decode the video at `path` to a uint8 array of shape (frame_count, height, width)."""
    with av.open(path) as container:
        return np.array([frame.to_ndarray(format="gray") for frame in container.decode(video=0)])


def has_color(path):
    """Return whether the video at `path` has a saturated pixel, such as an overlay on gray."""
    with av.open(path) as container:
        frames = (frame.to_ndarray(format="rgb24") for frame in container.decode(video=0))
        return any(np.ptp(frame, axis=2).max() > 100 for frame in frames)
