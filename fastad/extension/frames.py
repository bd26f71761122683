"""Finding videos and reading their frames."""

from array import array
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Self

import numpy as np
from av.video.reformatter import VideoReformatter

from fastad.core.diagnostics import Diagnostic
from fastad.errors import InputError
from fastad.extension._snippet_chunks import convert_to_rgb
from fastad.sources.base import Source
from fastad.sources.discovery import find_sources, resolve_referenced_source
from fastad.sources.video_segment import VideoSegment, read_segment
from fastad.utils.worker_pool import count_usable_cores
from fastad.video.frame_reader import NO_FRAME_MESSAGE
from fastad.video.frames import DEFAULT_FPS, DecodedFrame, FrameRate
from fastad.video.read_log import ReadLog

__all__ = ["FrameStream", "Source", "find_sources", "resolve_referenced_source"]


class FrameStream:
    """A context manager for one pass over every frame of a video, which it iterates over.

    An unreadable frame is replaced with a readable neighbor, so that frame indexes stay valid.
    Iteration raises `InputError` if no frame can be decoded.

    Args:
        video: A source, or a time range of one.
        fps: Frame rate of a whole source that has no timestamps. Defaults to 25.
        thread_count: Number of decoder threads. Defaults to one per core.
        on_progress: Receives the fraction read, whenever `report_progress` is called.

    Attributes:
        name: Path or name of the video.
        frame_size: Display (width, height) of the first frame in pixels, once that is read.
        seekable_video: The source and its frame rate, if workers can read it in chunks.
    """

    frame_size: tuple[int, int]

    def __init__(
        self,
        video: Source | VideoSegment,
        fps: float | None = None,
        thread_count: int | None = None,
        on_progress: Callable[[float], None] = lambda fraction: None,
    ) -> None:
        self._read_log, self._on_progress = ReadLog(), on_progress
        self._start_times, self._reformatter = array("d"), VideoReformatter()
        self.seekable_video: tuple[Source, FrameRate] | None = None
        read_fn = partial(
            read_segment,
            thread_count=thread_count or count_usable_cores(),
            read_log=self._read_log,
            fill_unreadable=True,
        )
        if isinstance(video, VideoSegment):
            self.name, self._frames = video.source.name, read_fn(*video)
        else:
            frame_rate = FrameRate.from_fps(fps)
            self.name, self._frames = video.name, read_fn(video, frame_rate=frame_rate)
            if video.size_bytes and not video.is_in_memory:
                self.seekable_video = video, frame_rate

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._frames.close()
        self._reformatter = VideoReformatter()  # frees the scaler's buffers

    def __iter__(self) -> Iterator[DecodedFrame]:
        del self._start_times[:]  # those of `append_frames` are read again
        for start_time, frame in self._frames:
            if not self._start_times:
                self.frame_size = frame.display_size
            self._start_times.append(start_time)
            yield frame
        if not self._start_times:
            raise InputError(self.name, NO_FRAME_MESSAGE)

    def append_frames(
        self, start_times: Iterable[float], frame_size: tuple[int, int], read_log: ReadLog
    ) -> None:
        """Record the next frames as read, given their times, size and log from a worker."""
        if not self._start_times:
            self.frame_size = frame_size
        self._start_times.extend(start_times)
        self._read_log.extend(read_log)
        self._read_log.fraction_read = read_log.fraction_read

    @property
    def frame_count(self) -> int:
        """Number of frames read so far."""
        return len(self._start_times)

    @property
    def timestamps(self) -> np.ndarray:
        """Each frame's start and the last one's end in seconds, float64 of shape (frames + 1,)."""
        times = self._start_times
        frame_duration = times[-1] - times[-2] if len(times) > 1 else 1 / DEFAULT_FPS
        return np.append(times, times[-1] + frame_duration)

    @property
    def error(self) -> str | None:
        """Why the video was only partly read, or None."""
        return self._read_log.error_message

    @property
    def is_interrupted(self) -> bool:
        """Whether a disk or network error ended reading, so that a retry may succeed."""
        return self._read_log.is_interrupted

    @property
    def gaps(self) -> list[tuple[float, float]]:
        """The (start, end) ranges, in seconds, that could not be read."""
        return self._read_log.gaps

    @property
    def diagnostics(self) -> list[Diagnostic]:
        """The warnings from reading, followed by `error` if it is set."""
        return self._read_log.list_diagnostics()

    def report_progress(self) -> None:
        """Call `on_progress` with the fraction of the video read so far."""
        self._on_progress(self._read_log.fraction_read)

    def convert_to_rgb(self, frame: DecodedFrame, size: tuple[int, int]) -> np.ndarray:
        """Return `frame` upright and resized to `size` (width, height).

        Only frames that are converted incur this cost. The result is uint8 (height, width, 3).
        """
        return convert_to_rgb(self._reformatter, frame, size)
