"""Decoding of image files."""

from contextlib import suppress
from pathlib import Path
from typing import cast

import av

from fastad.errors import InputError
from fastad.video.container import MAX_FRAME_PIXELS
from fastad.video.media_stream import open_media

_JPEG_EOI_MARKER = b"\xff\xd9"


class ImageDecoder:
    """A callable that decodes image files, detecting the format by content. Not thread-safe.

    Args:
        jpeg_options: FFmpeg decoder options for JPEG images, such as `lowres`.

    Attributes:
        lowres_context: The codec context of the last image if `jpeg_options` applied to it, or
            None.
    """

    def __init__(self, jpeg_options: dict[str, str] | None = None) -> None:
        self._jpeg_options = jpeg_options or {}
        self._codec_name: str | None = None
        self.lowres_context: av.VideoCodecContext | None = None

    def __call__(self, path: str) -> av.VideoFrame | None:
        """Return the image in the file `path`, or None if it cannot be decoded."""
        # Probing costs an extra decode, so try the previous image's codec first.
        frame = self._codec_name and self._decode_file(path, self._codec_name)
        if not frame:
            with suppress(InputError), open_media(path) as media:
                self._codec_name = media.stream.cctx.name
                frame = self._decode_file(path, self._codec_name)
        return frame or None

    def _decode_file(self, path: str, codec_name: str) -> av.VideoFrame | None:
        # A reused decoder may composite this image onto the previous one.
        decoder = cast(av.VideoCodecContext, av.CodecContext.create(codec_name, "r"))
        decoder.thread_count = 1
        self.lowres_context = decoder if codec_name == "mjpeg" and self._jpeg_options else None
        lowres_options = self._jpeg_options if self.lowres_context else {}
        decoder.options = {"max_pixels": MAX_FRAME_PIXELS, **lowres_options}
        with suppress(av.FFmpegError, OSError):
            data = Path(path).read_bytes()
            if codec_name == "mjpeg" and not data.endswith(_JPEG_EOI_MARKER):
                decoder.options["err_detect"] = "explode"  # otherwise truncation is concealed
            return next(iter(decoder.decode(av.Packet(data))), None)
        return None
