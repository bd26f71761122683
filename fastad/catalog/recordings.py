"""Grouping of inputs into recordings: stream listing, deduplication and concatenation."""

import math
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property, partial
from itertools import pairwise
from pathlib import PurePath

from fastad.catalog.cache_store import read_content_ids
from fastad.catalog.continuity import (
    ProbedStream,
    find_expected_durations,
    link_streams,
)
from fastad.catalog.probe_cache import ProbeCache
from fastad.catalog.probing import StreamBoundaries, VideoHeader, read_boundaries, read_header
from fastad.catalog.start_times import align_start_times, find_start_times
from fastad.core.cameras import CameraFile, identify_cameras, is_same_recording
from fastad.core.context import ExecutionContext
from fastad.core.diagnostics import Diagnostic
from fastad.core.recording import Camera
from fastad.errors import InputError
from fastad.schemas.resume import HeaderSchema
from fastad.sources.base import Source
from fastad.sources.concatenated import ConcatenatedSource, FileSegment
from fastad.sources.video_file import VideoFile
from fastad.utils.time_options import AUTOMATIC_TIMES, TimeOptions
from fastad.utils.timecodes import TimeRange
from fastad.video.frames import FrameRate
from fastad.video.packet_index import PacketIndex

# The UCSD benchmark scores each clip on its own, though some were cut from one take.
_BENCHMARK_STEM_PATTERN = re.compile(r"(Train|Test)\d{3}")


@dataclass(eq=False)
class JoinedStream:
    """One video stream of a file, or of several consecutive files.

    Attributes:
        segments: The files, in time order.
        original: The recording whose bytes this one repeats, if any. Training uses only that.
        is_clip: Whether it is a clip that fastad exported.
        is_duplicate: Whether it also has the time and camera of `original`, so an index omits it.
    """

    segments: list[FileSegment]
    original: JoinedStream | None = None
    is_clip: bool = False
    is_duplicate: bool = False

    @cached_property
    def source(self) -> Source:
        """The source that reads all segments in order."""
        return (
            ConcatenatedSource(self.segments) if len(self.segments) > 1 else self.segments[0].source
        )

    def with_sources(self, substitutes: Mapping[Source, Source]) -> JoinedStream:
        """Return a copy that reads each file from its entry in `substitutes`, if it has one."""
        segments = [
            segment._replace(source=substitutes.get(segment.source, segment.source))
            for segment in self.segments
        ]
        return JoinedStream(segments)


class Catalog:
    """The recordings in a list of inputs.

    Args:
        sources: The inputs.
        frame_rate: Frame rate of inputs that have no timestamps.
        context: Workers and callbacks.
        time_options: How the inputs' start times are found.
        cache: Stores probe results between runs.
        keep_packet_indexes: Keep the packet indexes that probing builds.
        join_consecutive: Concatenate consecutive files into one recording.

    Attributes:
        frame_rate: As passed.
        context: As passed.
        streams: For each input, a source for each of its video streams.
        index_by_source: The index of each of those streams, in input order.
        recordings: The recordings, ordered by their first inputs.
        aliases: Maps each duplicate of part of a recording to the stream whose result it shares.
            Every other stream is a segment of exactly one recording.
        packet_indexes: Packet indexes by `JoinedStream.source`, if `keep_packet_indexes` is set.
        clock_diagnostics: What is ambiguous or assumed in a camera's times, by its first stream
            that is affected.
    """

    def __init__(
        self,
        sources: Sequence[Source],
        frame_rate: FrameRate,
        context: ExecutionContext,
        *,
        time_options: TimeOptions = AUTOMATIC_TIMES,
        cache: ProbeCache | None = None,
        keep_packet_indexes: bool = False,
        join_consecutive: bool = True,
    ) -> None:
        self.frame_rate = frame_rate
        self.context = context
        self._cache = cache
        self._keep_packet_indexes = keep_packet_indexes
        self.packet_indexes: dict[Source, PacketIndex] = {}
        self.aliases: dict[Source, Source] = {}
        self.streams: list[list[Source]] = []
        probed_streams = list[ProbedStream]()
        headers = self._read_headers(sources)
        starts = find_start_times([source.name for source in sources], headers, time_options)
        for source, header, start in zip(sources, headers, starts, strict=True):
            # With a single stream, the file need not be reopened to list its streams.
            is_single_stream = isinstance(source, VideoFile) and header.stream_count == 1
            self.streams.append([source] if is_single_stream else source.list_streams())
            for stream in self.streams[-1]:
                file = CameraFile(start.camera_key._replace(stream=stream.stream_index))
                probed_streams.append(ProbedStream(stream, header, start, file))
        self._content_ids = self._read_content_ids([stream.source for stream in probed_streams])
        self._probed_streams = {stream.source: stream for stream in probed_streams}
        self.recordings = self._group_streams(probed_streams, join_consecutive)
        self.index_by_source = {stream.source: index for index, stream in enumerate(probed_streams)}
        self.recordings.sort(
            key=lambda recording: min(
                self.index_by_source[segment.source] for segment in recording.segments
            )
        )
        for recording in self.recordings:
            streams = [self._probed_streams[segment.source] for segment in recording.segments]
            durations = [segment.duration for segment in recording.segments]
            align_start_times([stream.start for stream in streams], durations, time_options.zone)
            for previous, following in pairwise(streams):
                following.file.previous = previous.file
        self._cameras = _identify_cameras(probed_streams)
        self.clock_diagnostics = self._select_clock_diagnostics(probed_streams)

    def get_camera(self, source: Source) -> Camera:
        """Return the `id` and `name` of the camera of `source`, which only a file has."""
        return self._cameras.get(source, Camera())

    def get_content_id(self, source: Source) -> str | None:
        """Return `source.content_id`, without reading the file if the ID is known."""
        return self._content_ids.get(source) or source.content_id

    def get_fps(self, source: Source) -> float:
        """Return the frame rate at which `source` is read if it has no timestamps."""
        return self._probed_streams[source].header.fps or self.frame_rate.fps

    def get_start_datetime(self, source: Source) -> datetime | None:
        """Return the start time of `source` if it is known. A naive one is local time."""
        return self._probed_streams[source].start.time

    def get_duration(self, recording: JoinedStream) -> float:
        """Return the duration of `recording` in seconds, or 0 if it cannot be read."""
        if (end := recording.segments[-1].time_range.end) < math.inf:
            return end
        with suppress(InputError):
            packet_index = self.packet_indexes.get(
                recording.source
            ) or recording.source.index_packets(self.frame_rate)
            return packet_index.frame_count * packet_index.frame_duration
        return 0.0

    def _select_clock_diagnostics(self, streams: list[ProbedStream]) -> dict[Source, Diagnostic]:
        first_diagnostics = dict[object, tuple[Source, Diagnostic]]()
        for stream in streams:
            source = stream.source
            if not source.stream_index and (diagnostic := stream.start.create_diagnostic()):
                first_diagnostics.setdefault(
                    (self.get_camera(source), diagnostic.code), (source, diagnostic)
                )
        return dict(first_diagnostics.values())

    def _read_headers(self, sources: Sequence[Source]) -> list[VideoHeader]:
        cache, read_fn = self._cache, partial(_read_stored_header, frame_rate=self.frame_rate)
        videos = [
            source for source in sources if isinstance(source, VideoFile) and source.size_bytes
        ]
        headers = dict[Source, HeaderSchema | None]()
        if cache:
            cache.store.identify_sources(videos, self.context)
            headers |= {video: cache.load_header(video) for video in videos}
        videos = [video for video in videos if not headers.get(video)]
        results = self.context.pool.map_batched(read_fn, videos, get_name=lambda video: video.name)
        for index, (video, header) in enumerate(zip(videos, results, strict=True)):
            headers[video] = header
            if cache and header:
                cache.save_header(video, header)
            self.context.progress("reading headers", (index + 1) / len(videos))
        return [_restore_header(headers.get(source)) for source in sources]

    def _read_content_ids(self, sources: list[Source]) -> dict[Source, str | None]:
        """Hash the files that have equal sizes, since only those can be duplicates.

        A cache has the ID of every file.
        """
        sources = [source for source in sources if source.size_bytes and not source.is_in_memory]
        if self._cache:
            self._cache.store.identify_sources(sources, self.context)
            return {source: self._cache.store.get_content_id(source) for source in sources}
        size_counts = Counter((source.size_bytes, source.stream_index) for source in sources)
        sources = [
            source for source in sources if size_counts[source.size_bytes, source.stream_index] > 1
        ]
        return read_content_ids(sources, self.context)

    def _group_streams(
        self, probed_streams: list[ProbedStream], join_consecutive: bool
    ) -> list[JoinedStream]:
        distinct_streams, copies = self._separate_copies(probed_streams)
        joinable_streams = {
            stream for stream in distinct_streams if join_consecutive and _is_joinable(stream)
        }
        joinable_streams = (
            joinable_streams if len({stream.path for stream in joinable_streams}) > 1 else set()
        )
        sorted_streams = sorted(
            (stream for stream in distinct_streams if stream in joinable_streams),
            key=ProbedStream.get_sort_key,
        )
        groups = link_streams(
            sorted_streams, self._read_boundaries(sorted_streams), self._read_exact_boundaries
        )
        groups += [
            [FileSegment(stream.source)]
            for stream in distinct_streams
            if stream not in joinable_streams
        ]
        recordings, originals = list[JoinedStream](), dict[object, tuple[JoinedStream, Source]]()
        for segments in sorted(groups, key=lambda segments: len(segments) == 1):
            source = segments[0].source
            if len(segments) == 1 and self._get_identity(source) in originals:
                copies.append(source)  # its name has another time, but it continues no file
                continue
            recording = JoinedStream(segments, is_clip=self._probed_streams[source].header.is_clip)
            recordings.append(recording)
            for segment in segments:
                identity = self._get_identity(segment.source)
                originals.setdefault(identity, (recording, segment.source))
            self._merge_packet_indexes(recording)
        return recordings + self._group_copies(copies, originals)

    def _separate_copies(
        self, probed_streams: list[ProbedStream]
    ) -> tuple[list[ProbedStream], list[Source]]:
        """Return the distinct streams, and the sources that duplicate one of them.

        Among identical files, the original is the one whose name has a time or is in the longest
        series. Identical files with different times are distinct, because a static scene can encode
        to the same bytes.
        """
        series_lengths = Counter(stream.name_pattern for stream in probed_streams)
        start_times, copies = defaultdict[object, set[float | None]](set), set[ProbedStream]()
        for stream in sorted(
            probed_streams,
            key=lambda stream: (stream.start_time is None, -series_lengths[stream.name_pattern]),
        ):
            known_start_times = start_times[self._get_identity(stream.source)]
            if known_start_times and (
                stream.start_time is None or stream.start_time in known_start_times
            ):
                copies.add(stream)
            known_start_times.add(stream.start_time)
        return [stream for stream in probed_streams if stream not in copies], [
            stream.source for stream in probed_streams if stream in copies
        ]

    def _group_copies(
        self, copies: list[Source], originals: dict[object, tuple[JoinedStream, Source]]
    ) -> list[JoinedStream]:
        """Return the duplicates of whole recordings, and add the other `copies` to `aliases`.

        A whole duplicate is scanned again, so that the original's results need not stay in memory.
        So is a part that has its own time or camera.
        """
        unassigned = defaultdict[JoinedStream, dict[Source, list[Source]]](dict)
        for copy in copies:
            recording, source = originals[self._get_identity(copy)]
            unassigned[recording].setdefault(source, []).append(copy)
        recordings = []
        for original, copies_by_source in unassigned.items():
            while all(copies_by_source.get(segment.source) for segment in original.segments):
                segments = [
                    segment._replace(source=copies_by_source[segment.source].pop())
                    for segment in original.segments
                ]
                is_duplicate = self._is_duplicate(segments[0].source, original.segments[0].source)
                recordings.append(JoinedStream(segments, original, original.is_clip, is_duplicate))
            for source, remaining_copies in copies_by_source.items():
                for copy in remaining_copies:
                    if self._is_duplicate(copy, source):
                        self.aliases[copy] = source
                    else:
                        recordings.append(JoinedStream([FileSegment(copy)], original))
        return recordings

    def _is_duplicate(self, copy: Source, original: Source) -> bool:
        start, original_start = map(self.get_start_datetime, (copy, original))
        return is_same_recording(copy.name, start, original.name, original_start)

    def _get_identity(self, source: Source) -> object:
        return self._content_ids.get(source) or source

    def _read_boundaries(
        self, probed_streams: list[ProbedStream]
    ) -> Iterator[StreamBoundaries | None]:
        cache, read_fn = self._cache, partial(read_boundaries, frame_rate=self.frame_rate)
        cached_streams = {
            stream for stream in probed_streams if cache and cache.load_boundaries(stream.source)
        }
        durations = find_expected_durations(probed_streams)
        tasks = [
            (stream.source, durations.get(stream))
            for stream in probed_streams
            if stream not in cached_streams
        ]
        results = self.context.pool.map_batched(read_fn, tasks, get_name=lambda task: task[0].name)
        for index, stream in enumerate(probed_streams):
            self.context.progress("finding consecutive files", index / len(probed_streams))
            if cache and stream in cached_streams:
                yield cache.load_boundaries(stream.source)
                continue
            boundaries, packet_index = next(results)
            if packet_index and self._keep_packet_indexes:
                self.packet_indexes[stream.source] = packet_index
            if cache and boundaries:
                cache.save_boundaries(stream.source, boundaries)
            yield boundaries

    def _read_exact_boundaries(self, stream: ProbedStream) -> StreamBoundaries | None:
        boundaries, _ = read_boundaries((stream.source, None), self.frame_rate)
        if self._cache and boundaries:
            self._cache.save_boundaries(stream.source, boundaries)
        return boundaries

    def _merge_packet_indexes(self, recording: JoinedStream) -> None:
        if isinstance(source := recording.source, ConcatenatedSource):
            packet_indexes = [
                self.packet_indexes.pop(segment.source, None) for segment in source.segments
            ]
            if all(packet_indexes):
                self.packet_indexes[source] = source.merge_packet_indexes(packet_indexes)


def _identify_cameras(streams: list[ProbedStream]) -> dict[Source, Camera]:
    """Return the camera of each of `streams` that is a file, even an empty one."""
    files = {}
    for stream in streams:
        source, time = stream.source, stream.start.time
        if not source.is_in_memory and (source.size_bytes or os.path.isfile(source.name)):
            files[source] = stream.file
            if time:
                stream.file.time_range = TimeRange(0, stream.header.duration).shift(
                    time.timestamp()
                )
    return dict(zip(files, identify_cameras(list(files.values())), strict=True))


def _is_joinable(stream: ProbedStream) -> bool:
    source = stream.source
    is_standalone = stream.header.is_clip or _BENCHMARK_STEM_PATTERN.fullmatch(
        PurePath(source.name).stem
    )
    return isinstance(source, VideoFile) and source.size_bytes > 0 and not is_standalone


def _read_stored_header(video: VideoFile, frame_rate: FrameRate) -> HeaderSchema | None:
    if (header := read_header(video, frame_rate)) is None:
        return None
    return HeaderSchema(
        stream_count=header.stream_count,
        origin=header.first_timestamp,
        creation_time=header.creation_time,
        duration=header.duration,
        is_clip=header.is_clip,
        fps=header.fps,
        has_local_timestamps=header.has_local_timestamps,
    )


def _restore_header(stored_header: HeaderSchema | None) -> VideoHeader:
    if stored_header is None:
        return VideoHeader()
    return VideoHeader(
        stream_count=stored_header.stream_count,
        first_timestamp=stored_header.origin,
        creation_time=stored_header.creation_time,
        duration=stored_header.duration,
        is_clip=stored_header.is_clip,
        fps=stored_header.fps,
        has_local_timestamps=stored_header.has_local_timestamps,
    )
