"""Temporary files of stills, which the workers write and the main process reads."""

import os
import shutil
import struct
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from fastad.sources.base import ReadOptions
from fastad.sources.video_file import FrameReadFn
from fastad.thumbnails.stills import Still, StillSampler
from fastad.video.frames import SourceFrame

# The time, the other fields of a Still, and the byte count of its data, which follows. A count of
# 0 repeats the previous still.
_HEADER = struct.Struct("<d??3I")
# Compression is half the cost of a still, so it starts once the disk has lost this much space.
_MAX_UNCOMPRESSED_BYTES = 2**29
_MIN_FREE_BYTES = 2**30


class StoredStill(NamedTuple):
    """The time of a still in seconds, and the file and byte offset of its record."""

    time: float
    path: Path
    offset: int

    def load_still(self) -> Still | None:
        """Return the still, or None if its file has been deleted."""
        with suppress(OSError), open(self.path, "rb", buffering=0) as file:
            file.seek(self.offset)
            _, is_compressed, is_bt709, *size, byte_count = _HEADER.unpack(file.read(_HEADER.size))
            return Still(file.read(byte_count), is_compressed, is_bt709, (size[0], size[1]))
        return None


def record_stills(
    directory: Path,
    initial_free_bytes: int,
    read_frames: FrameReadFn,
    read_options: ReadOptions[Any],
) -> Generator[SourceFrame[Any]]:
    """Yield the frames of `read_frames(read_options)`, and store stills in `directory`.

    Stills only save decoding later, so those that cannot be written are omitted.
    `initial_free_bytes` is the free space of its disk at the start of the run.
    """
    sampler = StillSampler(read_options)
    with (
        closing(_StillWriter(directory, initial_free_bytes)) as writer,
        closing(read_frames(sampler.read_options)) as frames,
    ):
        for frame in frames:
            if still := sampler.take_still(frame):
                try:
                    writer.append_still(frame.time, still)
                except OSError:  # the file may end in a partial record, so start another
                    writer.close()
            yield frame


def list_stills(directory: Path) -> list[StoredStill]:
    """Return the stills that `record_stills` has stored in `directory`, in time order."""
    return sorted(still for path in directory.glob("*") for still in _read_headers(path))


class _StillWriter:
    """Appends records to a new file in `directory`. The arguments are those of `record_stills`."""

    def __init__(self, directory: Path, initial_free_bytes: int) -> None:
        self._directory, self._initial_free_bytes = directory, initial_free_bytes
        self._file: BinaryIO | None = None
        self._last_still: Still | None = None

    def append_still(self, time: float, still: Still) -> None:
        """Write `still`, unless the disk is nearly full. Other processes can read it at once."""
        if not self._file:
            # A cluster's worker that does not share the index directory must not create it.
            self._directory.parent.mkdir(exist_ok=True)
            self._directory.mkdir(exist_ok=True)
            self._file = (self._directory / os.urandom(8).hex()).open("wb")
        if (free_bytes := shutil.disk_usage(self._directory).free) <= _MIN_FREE_BYTES:
            return
        is_repeated, self._last_still = still is self._last_still, still
        if is_repeated:
            still = still._replace(data=b"")
        elif free_bytes < self._initial_free_bytes - _MAX_UNCOMPRESSED_BYTES:
            still = still.compress()
        data, is_compressed, is_bt709, frame_size, _ = still
        self._file.write(_HEADER.pack(time, is_compressed, is_bt709, *frame_size, len(data)))
        self._file.write(data)
        self._file.flush()

    def close(self) -> None:
        """Close the file. A later `append_still` starts another."""
        if self._file:
            with suppress(OSError):
                self._file.close()
        self._file = self._last_still = None


def _read_headers(path: Path) -> Iterator[StoredStill]:
    with suppress(OSError), open(path, "rb", buffering=0) as file:
        size_bytes, offset, still_offset = os.fstat(file.fileno()).st_size, 0, 0
        while offset + _HEADER.size <= size_bytes:
            file.seek(offset)
            time, *_, byte_count = _HEADER.unpack(file.read(_HEADER.size))
            still_offset = offset if byte_count else still_offset
            offset += _HEADER.size + byte_count
            if offset <= size_bytes:  # otherwise a worker is still writing it
                yield StoredStill(time, path, still_offset)
