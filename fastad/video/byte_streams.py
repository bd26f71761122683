"""File objects that FFmpeg reads through, and a regular-expression search over a file."""

import errno
import io
import os
import re
import sys
from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate
from typing import override

# An MPEG-2 pack header. The low three bits of its last byte count the stuffing bytes that follow.
_STUFFED_PACK_HEADER = re.compile(rb"\x00\x00\x01\xba[\x44-\x7f].{8}[\xf9-\xff]", re.DOTALL)
_MAX_PACK_HEADER_BYTES = 21
_PROGRAM_STREAM_SIGNATURES = (b"IMKH", b"\0\0\1\xba")
_SEARCH_BLOCK_BYTES, _MAX_MATCH_BYTES = 2**17, 64


class MediaFile(io.FileIO):
    """An unbuffered file or pipe, in which the stuffing of MPEG program streams reads as 0xFF.

    Hikvision recorders store a frame counter in the pack header's stuffing bytes. FFmpeg parses
    some of its values as start codes, and then skips frames.

    Args:
        path: The file or pipe to open for reading.

    Attributes:
        is_program_stream: Whether to replace stuffing bytes. If None, the next read detects it.
    """

    def __init__(self, path: str) -> None:
        super().__init__(path)
        self.is_program_stream: bool | None = None
        self._previous_bytes = b""  # a header may begin in the previous read

    @override
    def read(self, size: int | None = -1, /) -> bytes:
        data = super().read(size)
        if self.is_program_stream is None:
            self.is_program_stream = data.startswith(_PROGRAM_STREAM_SIGNATURES)
        if not self.is_program_stream:
            return data
        prefix_bytes, buffer = len(self._previous_bytes), bytearray(self._previous_bytes + data)
        for header in _STUFFED_PACK_HEADER.finditer(buffer):
            stuffing_bytes = min(buffer[header.end() - 1] & 7, len(buffer) - header.end())
            buffer[header.end() : header.end() + stuffing_bytes] = b"\xff" * stuffing_bytes
        self._previous_bytes = bytes(buffer[-_MAX_PACK_HEADER_BYTES:])
        return bytes(buffer[prefix_bytes:])

    @override
    def seek(self, offset: int, whence: int = os.SEEK_SET, /) -> int:
        try:
            position = super().seek(offset, whence)
        except OSError as error:
            if error.errno != errno.EINVAL:
                raise
            return -1  # `offset` came from a corrupt header; PyAV would print an exception
        if self.is_program_stream:
            prefix_bytes = position - super().seek(max(0, position - _MAX_PACK_HEADER_BYTES))
            self._previous_bytes = super().read(prefix_bytes)
            super().seek(position)
        return position


class ConcatenatedFile(io.RawIOBase):
    """The regular files at `paths`, read as one stream. At most one of them is open at a time."""

    def __init__(self, paths: Sequence[str]) -> None:
        self._file: io.FileIO | None = None
        self._paths, self._position = paths, 0
        self._offsets = [0, *accumulate(map(os.path.getsize, paths))]

    @override
    def readable(self) -> bool:
        return True

    @override
    def seekable(self) -> bool:
        return True

    @override
    def seek(self, offset: int, whence: int = os.SEEK_SET, /) -> int:
        self._position = offset + (0, self._position, self._offsets[-1])[whence]
        return self._position

    @override
    def read(self, size: int = -1, /) -> bytes:
        index = bisect_right(self._offsets, self._position) - 1
        if not 0 <= index < len(self._paths):
            return b""
        if self._file is None or self._file.name != self._paths[index]:
            self._close_file()
            self._file = io.FileIO(self._paths[index])
        self._file.seek(self._position - self._offsets[index])
        remaining_bytes = self._offsets[index + 1] - self._position
        data = self._file.read(min(size, remaining_bytes) if size >= 0 else remaining_bytes)
        self._position += len(data)
        return data

    @override
    def close(self) -> None:
        self._close_file()
        super().close()

    def _close_file(self) -> None:
        if self._file:
            self._file.close()
        self._file = None


class PatchedFile(io.RawIOBase):
    """A read-only view of a file, with some byte ranges replaced.

    Args:
        file: A seekable file. The caller closes it.
        patches: The replacement bytes, by file offset.
    """

    def __init__(self, file: io.RawIOBase, patches: dict[int, bytes]) -> None:
        self._file, self._patches = file, patches

    @override
    def readable(self) -> bool:
        return True

    @override
    def seekable(self) -> bool:
        return True

    @override
    def seek(self, offset: int, whence: int = os.SEEK_SET, /) -> int:
        return self._file.seek(offset, whence)

    @override
    def read(self, size: int = -1, /) -> bytes:
        read_start, data = self._file.tell(), bytearray(self._file.read(size) or b"")
        for offset, patch in self._patches.items():
            patch_start = max(offset, read_start)
            patch_end = min(offset + len(patch), read_start + len(data))
            if patch_start < patch_end:
                data[patch_start - read_start : patch_end - read_start] = patch[
                    patch_start - offset : patch_end - offset
                ]
        return bytes(data)


def search_file(
    file: io.RawIOBase, pattern: re.Pattern[bytes], offset: int, end: int = sys.maxsize
) -> int | None:
    """Return the byte offset of the first match of `pattern` in `file`, or None.

    The search covers the byte range [`offset`, `end`), and restores the file position. A match
    longer than `_MAX_MATCH_BYTES` may be missed.
    """
    position, overlap = file.tell(), b""
    try:
        file.seek(offset)
        while offset < end and (block := file.read(min(_SEARCH_BLOCK_BYTES, end - offset))):
            if match := pattern.search(overlap + block):
                return offset - len(overlap) + match.start()
            offset, overlap = offset + len(block), (overlap + block)[-_MAX_MATCH_BYTES:]
        return None
    finally:
        file.seek(position)
