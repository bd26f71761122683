"""Detecting bit errors in an HEVC keyframe, which FFmpeg decodes without reporting them."""

from collections.abc import Iterable, Iterator
from contextlib import suppress

import av

from fastad.video.container import MAX_FRAME_PIXELS
from fastad.video.nal_units import START_CODE, split_length_prefixed

_FIRST_NON_SLICE_TYPE = 32
_FILLER = b"\xa5\x3c\x96\x5a" * 2
_MIN_SLICE_BYTES = 64


def is_keyframe_corrupt(data: bytes, extradata: bytes | None) -> bool:
    """Return whether decoding a keyframe's last slice stops before its end, or reads past it.

    After a bit error, the entropy decoder almost never terminates at the right position. The
    pixels of a corrupt slice therefore depend on appended bytes, or not on its last bytes.

    Args:
        data: The keyframe's packet, length-prefixed or in Annex B format.
        extradata: The parameter sets of its stream.
    """
    is_length_prefixed = bool(extradata and extradata[0] == 1)
    nal_units = split_length_prefixed(data)[0] if is_length_prefixed else data.split(START_CODE)[1:]
    while nal_units and (len(nal_units[-1]) < 2 or nal_units[-1][0] >> 1 >= _FIRST_NON_SLICE_TYPE):
        nal_units.pop()
    if not nal_units or len(last_slice := nal_units.pop().rstrip(b"\0")) < _MIN_SLICE_BYTES:
        return False

    def decode_with_last_slice(last_nal_unit: bytes) -> bytes | None:
        packet = b"".join(
            (len(nal_unit).to_bytes(4) if is_length_prefixed else START_CODE) + nal_unit
            for nal_unit in (*nal_units, last_nal_unit)
        )
        return _decode_pixels(packet, extradata)

    return (pixels := decode_with_last_slice(last_slice)) is not None and (
        pixels != decode_with_last_slice(last_slice + _FILLER)
        or pixels == decode_with_last_slice(last_slice[: -len(_FILLER)] + _FILLER)
    )


def decode_exactly(
    packets: Iterable[av.Packet], extradata: bytes | None
) -> Iterator[av.VideoFrame]:
    """Yield the frames of `packets`, from a new decoder with no shortcuts, until one fails."""
    decoder = av.CodecContext.create("hevc", "r")
    decoder.extradata, decoder.thread_count = extradata, 1
    decoder.options = {"max_pixels": MAX_FRAME_PIXELS}
    with suppress(av.FFmpegError):
        for packet in (*packets, None):
            yield from decoder.decode(packet)


def _decode_pixels(data: bytes, extradata: bytes | None) -> bytes | None:
    """Return the concatenated planes of the first frame in `data`, or None if decoding fails."""
    frame = next(decode_exactly([av.Packet(data)], extradata), None)
    return b"".join(map(bytes, frame.planes)) if frame else None
