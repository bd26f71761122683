"""Encoding of frames as a surveillance camera would: sensor noise, CBR, and no B-frames."""

from fractions import Fraction
from typing import NamedTuple

import av
import numpy as np

NOISE_SIGMA = 2  # gray levels
# Footage that is encoded first and discarded, so that rate control is in its steady state.
WARMUP_SECONDS = 2
_ENCODERS = {  # codec: (encoder, encoder options)
    "H.264": ("libx264", {"preset": "veryfast", "x264-params": "scenecut=0:weightp=0"}),
    "HEVC": (
        "libx265",
        {
            "preset": "superfast",
            "x265-params": "log-level=none:scenecut=0:open-gop=0:sao=1:pools=none:frame-threads=1",
        },
    ),
}


class CameraSettings(NamedTuple):
    """The settings of a camera's stream.

    Attributes:
        codec: "H.264" or "HEVC".
        frame_size: (width, height) in pixels.
        fps: The frame rate.
        gop_seconds: The keyframe interval.
        kilobits_per_second: The constant bit rate.
    """

    codec: str
    frame_size: tuple[int, int]
    fps: int
    gop_seconds: int
    kilobits_per_second: int


def encode_as_camera(output_path, images, settings):
    """Encode `images` deterministically, unless `output_path` exists, and return that path.

    Args:
        output_path: The MP4 file to write.
        images: YUV 4:2:0 uint8 arrays of shape (height * 3 // 2, width), of any one size.
        settings: The `CameraSettings` of the output.
    """
    if output_path.exists():
        return output_path
    output_path.parent.mkdir(parents=True, exist_ok=True)
    temp_path = output_path.with_name(f".{output_path.name}")
    with av.open(temp_path, "w") as container:
        stream = _add_stream(container, settings)
        warmup_frame_count = WARMUP_SECONDS * settings.fps
        for frame in _generate_frames(list(images), settings, warmup_frame_count):
            for packet in stream.encode(frame):
                if packet.pts >= warmup_frame_count:
                    packet.pts = packet.dts = packet.pts - warmup_frame_count
                    packet.duration = 1
                    container.mux(packet)
    return temp_path.rename(output_path)


def _add_stream(container, settings):
    encoder, options = _ENCODERS[settings.codec]
    bit_rate = f"{settings.kilobits_per_second}k"
    options = options | {"b": bit_rate, "maxrate": bit_rate, "bufsize": bit_rate}
    options |= {"g": str(settings.gop_seconds * settings.fps), "bf": "0", "refs": "1"}
    stream = container.add_stream(encoder, settings.fps, options | {"forced-idr": "1"})
    stream.cctx.width, stream.cctx.height = settings.frame_size
    stream.cctx.pix_fmt = "yuv420p"
    stream.cctx.thread_count = 1  # rate control is nondeterministic with threads
    return stream


def _generate_frames(images, settings, warmup_frame_count):
    """Yield resized, noisy frames: the last `warmup_frame_count`, then all; then None."""
    width, height = settings.frame_size
    rng = np.random.default_rng(0)
    # Each frame takes a random slice, which is much faster than drawing new noise.
    noise = np.rint(rng.normal(0, NOISE_SIGMA, 4 * width * height)).astype(np.int16)
    for pts, image in enumerate(images[-warmup_frame_count:] + images):
        planes = av.VideoFrame.from_ndarray(image, "yuv420p").reformat(width, height).to_ndarray()
        planes, offset = planes.copy(), rng.integers(3 * width * height)
        luma = planes[:height] + noise[offset : offset + width * height].reshape(height, width)
        planes[:height] = luma.clip(0, 255)
        frame = av.VideoFrame.from_ndarray(planes, "yuv420p")
        frame.pts, frame.time_base = pts, Fraction(1, settings.fps)
        if pts == warmup_frame_count:
            frame.pict_type = av.video.frame.PictureType.I
        yield frame
    yield None
