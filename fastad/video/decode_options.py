"""Decoder options that trade exact pixels for speed, and must match in training and scanning."""

from typing import NamedTuple

_LOOP_FILTER_CODECS = {"h264", "hevc"}
MIN_DOWNSCALE_FACTOR = 4.0


class FastDecodeOptions(NamedTuple):
    """The approximations that a decoder may use when frames are downscaled enough.

    Attributes:
        skip_loop_filter: Skip the H.264 and HEVC in-loop filters, except in keyframes.
        reduce_size: Decode MJPEG at 1/4 or 1/8 of its width and height.
        min_loop_filter_factor: The downscale factor from which `skip_loop_filter` applies.
    """

    skip_loop_filter: bool = False
    reduce_size: bool = False
    min_loop_filter_factor: float = MIN_DOWNSCALE_FACTOR

    def to_ffmpeg_options(self, codec: str, downscale_factor: float) -> dict[str, str]:
        """Return FFmpeg's decoder options for a stream, which are empty for exact decoding.

        Args:
            codec: The FFmpeg decoder name.
            downscale_factor: Coded pixels per analyzed pixel, along one axis.
        """
        # Keyframes stay filtered, so that the background does not change at each GOP boundary.
        if (
            self.skip_loop_filter
            and codec in _LOOP_FILTER_CODECS
            and downscale_factor >= self.min_loop_filter_factor
        ):
            return {"skip_loop_filter": "nokey"}
        # Half size is no faster, and in codecs with inter prediction the error accumulates.
        if self.reduce_size and codec == "mjpeg" and downscale_factor >= MIN_DOWNSCALE_FACTOR:
            return {"lowres": "3" if downscale_factor >= 8 else "2"}
        return {}


EXACT_DECODE = FastDecodeOptions()
# A factor of 2.9 includes 352 lines.
FAST_DECODE = FastDecodeOptions(skip_loop_filter=True, reduce_size=True, min_loop_filter_factor=2.9)
