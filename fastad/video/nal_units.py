"""Splitting H.264 and HEVC packets into NAL units."""

from fastad_ext._stream import is_intact_frame as is_intact_frame
from fastad_ext._stream import parse_nal_headers as parse_nal_headers

START_CODE = b"\0\0\1"
_PREFIX_BYTES = 4


def split_length_prefixed(data: bytes) -> tuple[list[bytes], bool]:
    """Return the NAL units of `data`, and whether their declared lengths add up to its length."""
    nal_units, offset = [], 0
    while (start := offset + _PREFIX_BYTES) < len(data):
        offset = start + int.from_bytes(data[offset:start])
        nal_units.append(data[start:offset])
    return nal_units, offset == len(data)
