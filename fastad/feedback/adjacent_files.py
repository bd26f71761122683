"""Lookup of the files adjacent to a labeled video, for ranges that cross a file boundary."""

import math
import os
from collections.abc import Sequence
from contextlib import suppress
from functools import cache

from fastad.catalog.recordings import Catalog
from fastad.core.context import ExecutionContext
from fastad.errors import InputError
from fastad.sources.base import Source
from fastad.sources.concatenated import FileSegment
from fastad.sources.discovery import VIDEO_SUFFIXES, list_visible_paths
from fastad.sources.video_file import VideoFile
from fastad.utils.timecodes import TimeRange
from fastad.utils.worker_pool import WorkerPool
from fastad.video.frames import FrameRate

# Number of files probed on each side, in name order, per file duration that a range spans.
# It exceeds 1 because the files of several cameras may be interleaved.
_CANDIDATES_PER_FILE = 8


def find_adjacent_segments(
    time_ranges: dict[Source, TimeRange],
    inputs: Sequence[Source],
    frame_rate: FrameRate,
    pool: WorkerPool,
) -> dict[Source, list[FileSegment]]:
    """Return each source at offset 0, with its consecutive files if its range exceeds it.

    Args:
        time_ranges: Required range of each source. It may start before 0.
        inputs: Candidate files. If empty, the videos in each source's directory are used.
        frame_rate: Frame rate of files without timestamps.
        pool: Workers that probe the files.
    """
    segments = {source: [FileSegment(source)] for source in time_ranges}
    crossing_sources, candidates = list[Source](), dict[Source, None]()
    list_siblings = cache(_list_videos)
    for source, time_range in time_ranges.items():
        with suppress(InputError):  # reported later, when the video is decoded
            packet_index = source.index_packets(frame_rate, time_range.end + 1)
            duration = max(1.0, packet_index.frame_count * packet_index.frame_duration)
            if (
                isinstance(source, VideoFile)
                and not 0 <= time_range.start < time_range.end <= duration
            ):
                crossing_sources.append(source)
                files = inputs or list_siblings(os.path.dirname(source.name))
                names = [os.path.normpath(file.name) for file in files]
                with suppress(ValueError):  # not listed, since it has no video suffix
                    index = names.index(os.path.normpath(source.name))
                    radius = _CANDIDATES_PER_FILE * math.ceil(time_range.end / duration)
                    candidates |= dict.fromkeys(files[max(0, index - radius) : index + radius + 1])
    if crossing_sources:
        joined_segments = _find_joined_segments(
            crossing_sources, list(candidates), frame_rate, pool
        )
        segments.update(zip(crossing_sources, joined_segments, strict=True))
    return segments


def _list_videos(directory: str) -> list[Source]:
    paths = list_visible_paths(directory or os.curdir)
    return [VideoFile(path) for path in paths if path.lower().endswith(VIDEO_SUFFIXES)]


def _find_joined_segments(
    sources: Sequence[Source], candidates: Sequence[Source], frame_rate: FrameRate, pool: WorkerPool
) -> list[list[FileSegment]]:
    """Return the segments of each source's recording, with that source at offset 0.

    Args:
        sources: The files whose recordings to find.
        candidates: Other files that may precede or follow them.
        frame_rate: Frame rate of files that have no timestamps.
        pool: Workers that probe the files.
    """
    sources_by_path = {os.path.abspath(source.name): source for source in (*sources, *candidates)}
    catalog = Catalog(list(sources_by_path.values()), frame_rate, ExecutionContext(pool=pool))
    streams_by_path = dict(zip(sources_by_path, catalog.streams, strict=True))
    segments_by_source = {
        segment.source: (recording.segments, segment)
        for recording in catalog.recordings
        for segment in recording.segments
    }
    joined_segments = []
    for source in sources:
        stream = streams_by_path[os.path.abspath(source.name)][: source.stream_index + 1][-1]
        segments, source_segment = segments_by_source[catalog.aliases.get(stream, stream)]
        joined_segments.append(
            [
                FileSegment(
                    source if segment is source_segment else segment.source,
                    segment.offset - source_segment.offset,
                    segment.duration,
                )
                for segment in segments
            ]
        )
    return joined_segments
