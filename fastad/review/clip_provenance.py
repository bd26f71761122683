"""The manifest entries of new clips: their times, sources and checksums."""

import hashlib
import os
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

from fastad.core.context import ExecutionContext
from fastad.core.events import Event
from fastad.errors import InputError, get_error_message
from fastad.export.clips import ClipSpec, WrittenClip
from fastad.schemas.manifest import ClipSchema, FrameTimeSchema, SourceFileSchema
from fastad.sources.concatenated import ConcatenatedSource, FileSegment
from fastad.sources.image_sequence import ImageSequence
from fastad.sources.video_file import VideoFile
from fastad.sources.video_segment import VideoSegment
from fastad.utils.timecodes import format_iso_time


class ClipRequest(NamedTuple):
    """A clip to write, and what only the manifest says of it.

    Attributes:
        spec: Its footage and file name.
        camera: Name of its camera.
        events: The events that it was cut for.
        overlays: What is drawn on it: "box" and "clock".
    """

    spec: ClipSpec
    camera: str
    events: Sequence[Event]
    overlays: list[str]


def hash_file(path: str) -> SourceFileSchema:
    """Return the size and SHA-256 of the file at `path`, or raise InputError. Runs in a worker."""
    try:
        with open(path, "rb") as file:
            sha256 = hashlib.file_digest(file, "sha256").hexdigest()
            return SourceFileSchema(path=path, size_bytes=file.tell(), sha256=sha256)
    except OSError as error:
        raise InputError(
            path, f"cannot compute its checksum: {get_error_message(error)}"
        ) from error


def list_file_segments(video_segment: VideoSegment) -> Sequence[FileSegment]:
    """Return the recordings that `video_segment` can read, with their offsets on its timeline."""
    source = video_segment.source
    return source.segments if isinstance(source, ConcatenatedSource) else [FileSegment(source)]


def describe_clips(
    directory: Path, clips: Sequence[tuple[ClipRequest, WrittenClip]], context: ExecutionContext
) -> list[ClipSchema]:
    """Return the entries of `clips` for a manifest in `directory`. Each file is hashed once."""
    paths_by_clip = [
        [os.fspath(clip.path), *_list_source_paths(request.spec.video_segment, *clip.frame_times)]
        for request, clip in clips
    ]
    distinct_paths = list(dict.fromkeys(path for paths in paths_by_clip for path in paths))
    files = dict[str, SourceFileSchema]()
    outcomes = context.pool.try_map_batched(hash_file, distinct_paths, get_name=str)
    for completed_count, outcome in enumerate(outcomes, 1):
        context.progress("computing checksums", completed_count / len(distinct_paths))
        if isinstance(outcome, InputError):
            context.report_failure(outcome)
        else:
            files[outcome.path] = outcome
    fastad_version = version("fastad")
    return [
        ClipSchema(
            path=clip.path.relative_to(directory).as_posix(),
            size_bytes=files[paths[0]].size_bytes,
            sha256=files[paths[0]].sha256,
            encoding="copied" if clip.is_stream_copy else "re-encoded",
            overlays=request.overlays,
            camera=request.camera,
            stream=list_file_segments(request.spec.video_segment)[0].source.stream_index,
            first_frame=_locate_frame(request.spec, clip.frame_times[0]),
            last_frame=_locate_frame(request.spec, clip.frame_times[1]),
            event_ids=[event.id for event in request.events if event.id],
            reasons=[event.reason for event in request.events if event.id],
            sources=[files[path] for path in paths[1:]],
            fastad_version=fastad_version,
        )
        for (request, clip), paths in zip(clips, paths_by_clip, strict=True)
        if all(path in files for path in paths)
    ]


def _find_segment_index(segments: Sequence[FileSegment], time: float) -> int:
    return max(0, sum(segment.offset <= time + 1e-4 for segment in segments) - 1)


def _locate_frame(spec: ClipSpec, time: float) -> FrameTimeSchema:
    segments = list_file_segments(spec.video_segment)
    source, offset, *_ = segments[_find_segment_index(segments, time)]
    time = round(time, 3)
    return FrameTimeSchema(
        source=os.path.abspath(source.name),
        seconds=round(time - offset, 3),
        time=format_iso_time(spec.clock.get_time(time)) if spec.clock else None,
    )


def _list_source_paths(
    video_segment: VideoSegment, first_time: float, last_time: float
) -> list[str]:
    """Return the absolute paths of the files that have the frames between the two times."""
    segments, paths = list_file_segments(video_segment), list[str]()
    first_index, last_index = (_find_segment_index(segments, t) for t in (first_time, last_time))
    for source, offset, *_ in segments[first_index : last_index + 1]:
        if isinstance(source, VideoFile):
            paths += source.paths
        elif isinstance(source, ImageSequence):
            first_frame, last_frame = (
                max(0, round((time - offset) / video_segment.frame_duration))
                for time in (first_time, last_time)
            )
            paths += source.paths[first_frame : last_frame + 1]
    return list(map(os.path.abspath, paths))
