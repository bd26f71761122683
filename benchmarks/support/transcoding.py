"""Transcoding of real footage to other resolutions and codecs."""

from itertools import islice

import av

CODECS = {  # name: (encoder, file suffix, default encoder options)
    "H.264": ("libx264", ".mp4", {"preset": "veryfast"}),
    "HEVC": ("libx265", ".mp4", {"preset": "superfast", "x265-params": "log-level=none:sao=1"}),
    "MJPEG": ("mjpeg", ".avi", {}),
    "MPEG-4": ("mpeg4", ".avi", {}),
}


def transcode_video(
    source_path, output_path, codec, frame_size=None, frame_count=None, reverse=False, **options
):
    """Transcode a video unless the output exists, and return the output's path.

    Args:
        source_path: The video to read.
        output_path: The file to write. Its suffix is replaced by that of `codec`.
        codec: A key of CODECS.
        frame_size: Output (width, height) in pixels, or None for the source's.
        frame_count: Number of leading frames to encode, or None for all.
        reverse: Encode those frames in reverse order.
        **options: FFmpeg encoder options.
    """
    encoder, suffix, codec_options = CODECS[codec]
    output_path = output_path.with_suffix(suffix)
    if output_path.exists():
        return output_path
    output_path.parent.mkdir(parents=True, exist_ok=True)
    temp_path = output_path.with_name(f".{output_path.name}")
    with av.open(source_path) as input_container, av.open(temp_path, "w") as output_container:
        input_stream = input_container.streams.video[0]
        options = codec_options | {name: str(value) for name, value in options.items()}
        output_stream = output_container.add_stream(encoder, input_stream.guessed_rate, options)
        output_stream.cctx.width, output_stream.cctx.height = frame_size or (
            input_stream.cctx.width,
            input_stream.cctx.height,
        )
        output_stream.cctx.pix_fmt = "yuvj420p" if codec == "MJPEG" else "yuv420p"
        output_stream.cctx.thread_type = "FRAME"  # slice threading would change the bitstream
        frames = islice(input_container.decode(input_stream), frame_count)
        for frame_index, frame in enumerate(reversed(list(frames)) if reverse else frames):
            frame = frame.reformat(
                output_stream.cctx.width, output_stream.cctx.height, output_stream.cctx.pix_fmt
            )
            frame.pts = frame_index
            frame.time_base = 1 / input_stream.guessed_rate
            frame.pict_type = 0
            output_container.mux(output_stream.encode(frame))
        output_container.mux(output_stream.encode())
    return temp_path.rename(output_path)
