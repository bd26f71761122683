"""The bounded buffer of training frames of a live camera: storage, eviction and replay.

Frames are cropped but not masked, so they remain valid when a region changes. Their pixels are in
files except during a fit, since a full buffer has 75 MB.
"""

import math
import os
import threading
import weakref
from collections.abc import Generator, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, override

import msgspec
import numpy as np
import safetensors
import safetensors.numpy

from fastad.preprocessing.pyramid import Pyramid, TiledPyramidBuilder
from fastad.preprocessing.roi import RegionOfInterest, get_pyramid_level
from fastad.schemas import decode_json
from fastad.schemas.live import SampleSchema
from fastad.sources.base import ReadOptions, Source
from fastad.training.frame_sequence import FrameSequence
from fastad.utils.files import atomic_write
from fastad.video.frames import DecodedFrame, FrameRate, SourceFrame
from fastad.video.packet_index import STREAM_START, PacketIndex, SeekPoint
from fastad.video.read_log import ReadLog

_MAX_AGE_SECONDS = 30 * 3600.0  # covers every time of day
_RECENT_SECONDS = 3600.0  # sampled about uniformly; beyond this, density falls with age
_MAX_ACTIVITY_WEIGHT = 8  # favors busy sequences, or a quiet street would be modeled as empty
_SAVED_PATTERN, _SPILLED_PATTERN = "stretch-*.safetensors", "spilled-*.tmp"


class BufferedSequence:
    """A `sequence` of `roi`'s crop, whose pixels are in memory or in a file. It is thread-safe.

    Args:
        sequence: The frames.
        roi: Its mask selects the pixels that count as activity.
        path: The file that `sequence` was read from, if any.

    Attributes:
        timestamps: Those of `sequence`.
        activity: That of `sequence`, within the mask.
    """

    def __init__(
        self, sequence: FrameSequence, roi: RegionOfInterest, path: Path | None = None
    ) -> None:
        self.timestamps = sequence.timestamps
        self.activity = _apply_mask(sequence, roi).activity
        self._content: FrameSequence | Path = path or sequence
        self._lock = threading.Lock()

    def __getstate__(self) -> dict[str, object]:
        with self._lock:
            return {name: value for name, value in vars(self).items() if name != "_lock"}

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state, _lock=threading.Lock())

    @property
    def is_in_memory(self) -> bool:
        """Whether no file has its pixels."""
        return isinstance(self._content, FrameSequence)

    @property
    def file_name(self) -> str:
        """The name that it is saved with, which sorts by time. Times continue across restarts."""
        return _SAVED_PATTERN.replace("*", f"{round(1000 * self.timestamps[0]):015}")

    def read(self) -> FrameSequence | None:
        """Return the frames, or None if their file is missing or corrupt."""
        with self._lock:
            content = self._content
            return _read_sequence(content) if isinstance(content, Path) else content

    def spill(self, directory: Path) -> None:
        """Move the pixels from memory to a file in `directory`, which is deleted with this."""
        with self._lock:
            if isinstance(self._content, FrameSequence):
                path = directory / _SPILLED_PATTERN.replace("*", os.urandom(8).hex())
                _write_sequence(path, self._content)
                self._content = path
                weakref.finalize(self, _remove_file, path)

    def save(self, directory: Path) -> None:
        """Move the pixels to `file_name` in `directory`. They are written once, to spare flash."""
        with self._lock:
            path = directory / self.file_name
            if isinstance(self._content, FrameSequence):
                _write_sequence(path, self._content)
            elif self._content != path:
                with suppress(FileNotFoundError):  # the user has deleted the directory
                    self._content.replace(path)
            self._content = path


def evict_sequences(
    sequences: list[BufferedSequence], max_frame_count: int
) -> list[BufferedSequence]:
    """Return `sequences`, which are oldest first, reduced to `max_frame_count` frames.

    Sequences older than `_MAX_AGE_SECONDS` are evicted first. Then the one with the lowest
    `activity_weight * gap / (age + _RECENT_SECONDS)` is evicted repeatedly, where `gap` is the
    time between its neighbors. That step never evicts the oldest or the newest sequence.
    """
    retained = [
        sequence
        for sequence in sequences
        if sequence.timestamps[0] > sequences[-1].timestamps[0] - _MAX_AGE_SECONDS
    ]
    while (
        len(retained) > 2
        and sum(len(sequence.timestamps) for sequence in retained) > max_frame_count
    ):
        start_times, activity = np.array(
            [(sequence.timestamps[0], sequence.activity) for sequence in retained]
        ).T
        activity_weights = (activity / np.quantile(activity, 0.25)).clip(1, _MAX_ACTIVITY_WEIGHT)
        relative_gaps = (start_times[2:] - start_times[:-2]) / (
            start_times[-1] - start_times[1:-1] + _RECENT_SECONDS
        )
        del retained[1 + int((relative_gaps * activity_weights[1:-1]).argmin())]
    return retained


class ReplaySource(Source):
    """A source called `name` that reads `sequences` one at a time, and ignores seek points."""

    def __init__(self, name: str, sequences: list[BufferedSequence]) -> None:
        super().__init__(name)
        self._sequences = sequences

    @override
    def index_packets(self, frame_rate: FrameRate, end_time: float = math.inf) -> PacketIndex:
        times = [time for sequence in self._sequences for time in sequence.timestamps]
        frame_duration = float(np.median(np.diff(times))) if len(times) > 1 else 1 / frame_rate.fps
        no_seek_points = np.zeros((0, len(STREAM_START)), int)
        return PacketIndex(
            np.zeros(len(times), np.uint32), frame_duration, no_seek_points, np.zeros(0)
        )

    @override
    def read_frames[Image](
        self,
        read_options: ReadOptions[Image],
        read_log: ReadLog,
        seek_point: SeekPoint = STREAM_START,
        skip_count: int = 0,
    ) -> Generator[SourceFrame[Any]]:
        yield from iter_masked_frames(self._sequences, read_options.roi)


def iter_masked_frames(
    sequences: list[BufferedSequence], roi: RegionOfInterest
) -> Iterator[SourceFrame[Pyramid]]:
    """Yield the frames of `sequences` with the mask of `roi`. Unreadable ones have no image."""
    for buffered in sequences:
        if sequence := buffered.read():
            yield from _apply_mask(sequence, roi).iter_frames()
        else:
            yield from (SourceFrame(time, None) for time in buffered.timestamps)


def load_sequences(directory: Path, roi: RegionOfInterest) -> list[BufferedSequence]:
    """Return the sequences saved in `directory`, oldest first.

    A file is skipped if it is corrupt or its pyramids do not have the size of those of `roi`.
    """
    return [
        BufferedSequence(sequence, roi, path)
        for path in sorted(directory.glob(_SAVED_PATTERN))
        if (sequence := _read_sequence(path))
        and sequence.pyramid_blocks[0].shape[1] == roi.pyramid_pixel_count
    ]


def remove_other_sequences(directory: Path, sequences: list[BufferedSequence]) -> None:
    """Delete the sequences saved in `directory`, except `sequences`."""
    retained_paths = {directory / sequence.file_name for sequence in sequences}
    for path in set(directory.glob(_SAVED_PATTERN)) - retained_paths:
        path.unlink(missing_ok=True)


def remove_spilled_sequences(directory: Path) -> None:
    """Delete the spilled sequences that a killed process has left in `directory`."""
    for path in directory.glob(_SPILLED_PATTERN):
        _remove_file(path)


def _apply_mask(sequence: FrameSequence, roi: RegionOfInterest) -> FrameSequence:
    """Return `sequence` as if it had been built with the mask of `roi`."""
    if roi.mask is None:
        return sequence
    build_pyramid = TiledPyramidBuilder(RegionOfInterest(grid_size=roi.grid_size, mask=roi.mask))
    images = get_pyramid_level(np.concatenate(sequence.pyramid_blocks), 2)
    pyramids = (build_pyramid(DecodedFrame(image, sequence.frame_size)) for image in images)
    return FrameSequence.from_pyramids(list(zip(sequence.timestamps, pyramids, strict=True)))


def _write_sequence(path: Path, sequence: FrameSequence) -> None:
    sample = SampleSchema(
        timestamps=np.array(sequence.timestamps),
        pyramids=np.concatenate(sequence.pyramid_blocks),
        frame_size=np.array(sequence.frame_size),
    )
    with atomic_write(path) as file:
        file.write(safetensors.numpy.save(msgspec.to_builtins(sample, builtin_types=(np.ndarray,))))


def _read_sequence(path: Path) -> FrameSequence | None:
    with suppress(OSError, safetensors.SafetensorError, LookupError, TypeError, ValueError):
        sample = decode_json(safetensors.numpy.load(path.read_bytes()), SampleSchema)
        timestamps = sample.timestamps.astype(float)
        width, height = sample.frame_size.tolist()
        pyramids = sample.pyramids.astype(np.uint8, casting="no", copy=False)
        if pyramids.shape[:-1] == (len(timestamps),) and np.diff(timestamps).min() > 0:
            return FrameSequence((width, height), timestamps.tolist(), [pyramids])
    return None


def _remove_file(path: Path) -> None:
    with suppress(OSError):
        path.unlink()
