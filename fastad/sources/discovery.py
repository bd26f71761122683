"""Resolution of input arguments (files, directories, glob patterns and arrays) to sources."""

import glob
import math
import os
import re
from collections.abc import Container, Generator, Iterable, Iterator
from contextlib import suppress
from functools import cache
from itertools import chain
from typing import override

import numpy as np

from fastad.errors import InputError, get_error_message
from fastad.sources.array import ArraySource
from fastad.sources.base import ReadOptions, Source
from fastad.sources.image_sequence import ImageSequence
from fastad.sources.mp4_fragments import classify_mp4_segment, group_fragments
from fastad.sources.video_file import VideoFile
from fastad.utils.files import DATABASE_NAME, StrPath
from fastad.utils.path_times import parse_path
from fastad.utils.redaction import is_possible_address, redact_address
from fastad.utils.text import FORMULA_PREFIXES, get_natural_sort_key
from fastad.utils.worker_pool import WorkerPool
from fastad.video.clip_metadata import is_fastad_recap
from fastad.video.frames import FrameRate, SourceFrame
from fastad.video.media_stream import open_media
from fastad.video.packet_index import STREAM_START, PacketIndex, SeekPoint
from fastad.video.read_log import ReadLog

type SourceLike = StrPath | np.ndarray | Source
"""A path or glob pattern, or grayscale frames as a uint8 array of shape (frames, height, width)."""

VIDEO_SUFFIXES = (
    *(".264", ".265", ".3gp", ".asf", ".avi", ".dav", ".flv", ".h264", ".h265", ".hevc", ".m2ts"),
    *(".m4v", ".mjpeg", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".mts", ".ts", ".webm", ".wmv"),
    *(".bvr", ".m4s"),
)
IMAGE_SUFFIXES = (".bmp", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp")
# An index has pictures that FFmpeg might probe as video, and closing it would release its locks.
_DATABASE_SUFFIXES = (".sqlite", ".sqlite-shm", ".sqlite-wal")
# Previews and deleted files, as Synology, QNAP and Windows keep them beside the footage.
_SYSTEM_DIRECTORY_NAMES = (
    *("@eaDir", "@SSRECMETA", "#recycle", "#snapshot", "@Recycle", "@Recently-Snapshot"),
    *("$RECYCLE.BIN", "System Volume Information", "lost+found"),
)
_MIN_IMAGE_COUNT = 5  # fewer images are treated as snapshots, not as a sequence
_MIN_IMAGE_COUNT_BESIDE_VIDEOS = 10


class UnreadableSource(Source):
    """A placeholder for the input `name`, which raises InputError with `cause` when it is read.

    Deferring the error lets callers report it in input order, like that of a corrupt file.
    """

    def __init__(self, name: str, cause: str) -> None:
        super().__init__(name)
        self._error = InputError(name, cause)

    @override
    def index_packets(self, frame_rate: FrameRate, end_time: float = math.inf) -> PacketIndex:
        raise self._error

    @override
    def read_frames[Image](
        self,
        read_options: ReadOptions[Image],
        read_log: ReadLog,
        seek_point: SeekPoint = STREAM_START,
        skip_count: int = 0,
    ) -> Generator[SourceFrame[Image]]:
        raise self._error


def find_sources(
    inputs: SourceLike | Iterable[SourceLike], known_videos: Container[str] = ()
) -> list[Source]:
    """Return the recordings in `inputs`, in order, searching directories recursively.

    A recap is not footage, so a directory's are skipped. An unreadable path raises InputError only
    when its source is read. The paths in `known_videos` are whole videos, and are not opened.
    """
    items = list(_expand_inputs(inputs))
    sources, list_groups = list[Source](), cache(_list_fragment_groups)
    explicit_paths = {item for item in items if isinstance(item, str)}
    for item in items:
        if isinstance(item, Source):
            sources.append(item)
        elif os.path.isdir(item):
            cause = (
                f"contains no videos, and no sequence of {_MIN_IMAGE_COUNT} or more numbered images"
            )
            sources += list(_walk_directory(item, frozenset(), known_videos)) or [
                UnreadableSource(item, cause)
            ]
        elif item not in known_videos and classify_mp4_segment(item):
            segment_paths = list_groups(os.path.dirname(item)).get(item, [item])
            if segment_paths[0] == item or segment_paths[0] not in explicit_paths:
                sources.append(VideoFile(item, segment_paths))
        else:
            sources.append(VideoFile(item))
    return sources


def _expand_inputs(inputs: SourceLike | Iterable[SourceLike]) -> Iterator[Source | str]:
    """Flatten `inputs` into sources and paths, with glob patterns expanded."""
    if isinstance(inputs, Source):
        yield inputs
    elif isinstance(inputs, np.ndarray):
        yield ArraySource(inputs)
    elif not isinstance(inputs, str | os.PathLike):
        for item in inputs:
            yield from _expand_inputs(item)
    elif not os.path.lexists(path := os.fspath(inputs)) and (matches := glob.glob(path)):
        yield from _expand_inputs(sorted(matches, key=get_natural_sort_key))
    elif not os.path.lexists(path) and is_possible_address(path):
        yield UnreadableSource(
            redact_address(path), "not a file; `fastad watch` reads live streams"
        )
    else:  # the ./ prefix keeps spreadsheets from evaluating the path as a formula
        yield os.path.join(os.curdir, path) if path.startswith(FORMULA_PREFIXES) else path


def _list_fragment_groups(directory: str) -> dict[str, list[str]]:
    """Map each initialization segment and fragment in `directory` to the files to read for it."""
    segment_paths: dict[str, list[str]] = {}
    with suppress(OSError):
        names = map(os.path.basename, list_visible_paths(directory or os.curdir))
        paths = [os.path.join(directory, name) for name in names]
        for initialization_path, fragments in group_fragments(paths).items():
            segment_paths |= {fragment: [initialization_path, fragment] for fragment in fragments}
            segment_paths[initialization_path] = [initialization_path, *fragments]
    return segment_paths


def resolve_referenced_source(name: str, referring_path: StrPath) -> Source:
    """Return the recording `name` that the file `referring_path` refers to.

    A relative `name` is resolved against the working directory, then against that file's directory.
    If neither has it, the result is an UnreadableSource.
    """
    for path in (name, os.path.join(os.path.dirname(referring_path), name)):
        sources = find_sources(path) if os.path.exists(path) else []
        if len(sources) > 1:  # a directory's path refers to its own image sequence
            sources = [source for source in sources if source.name == path]
        if sources and sources[0].size_bytes:
            return sources[0]
    hint = f" in the working directory or next to {os.fspath(referring_path)}"
    if os.path.basename(referring_path) == DATABASE_NAME:
        hint = "; if it has moved, run `fastad index` on its new location"
    return UnreadableSource(name, f"no such recording{hint}")


def check_safe_to_overwrite(
    output_path: StrPath, input_paths: Iterable[StrPath | None] = ()
) -> None:
    """Raise ValueError if `output_path` is an existing video or image, or one of `input_paths`."""
    if os.path.isfile(path := os.fspath(output_path)) and (
        # With `-o *.mp4`, the shell makes the first video the output and not an input.
        path.lower().endswith(IMAGE_SUFFIXES)
        or _is_video(path)
        or any(
            input_path and os.path.exists(input_path) and os.path.samefile(input_path, path)
            for input_path in input_paths
        )
    ):
        raise ValueError(f"{path} is a video, an image or an input; choose another output path")


def create_worker_pool(
    sources: list[Source], jobs: int | None, scheduler: str | None
) -> WorkerPool:
    """Return a WorkerPool for `jobs` and `scheduler`, with threads if `sources` has an array.

    Raises:
        ValueError: `scheduler` is combined with an array, or `jobs` is out of range.
    """
    has_in_memory_source = any(source.is_in_memory for source in sources)
    if has_in_memory_source and scheduler is not None:
        raise ValueError("scheduler cannot be used with array inputs, since a cluster reads files")
    return WorkerPool(jobs, scheduler, use_threads=has_in_memory_source)


def list_visible_paths(directory: StrPath) -> list[str]:
    """Return the paths in `directory` in natural order, except dotfiles such as .DS_Store."""
    names = sorted(
        (name for name in os.listdir(directory) if name[0] != "."), key=get_natural_sort_key
    )
    return [os.path.join(directory, name) for name in names]


def select_longest_image_sequence(paths: list[str]) -> list[str]:
    """Return the largest group of images in `paths` whose names differ only in their numbers."""
    return next(iter(_list_image_sequences(paths)), [])


def _list_image_sequences(paths: list[str]) -> list[list[str]]:
    """Group the numbered images in `paths` by name pattern, longest sequence first."""
    sequences: dict[str, list[str]] = {}
    for path in paths:
        stem, suffix = os.path.splitext(os.path.basename(path).lower())
        if suffix in IMAGE_SUFFIXES and (pattern := re.sub(r"\d+", "/", stem)) != stem:
            sequences.setdefault(pattern, []).append(path)
    return sorted(sequences.values(), key=len, reverse=True)


def _walk_directory(
    directory: str, ancestors: frozenset[str], known_videos: Container[str]
) -> Iterator[Source]:
    if (real_path := os.path.realpath(directory)) in ancestors:  # a symlink cycle
        return
    try:
        paths = list_visible_paths(directory)
    except OSError as error:
        yield UnreadableSource(directory, get_error_message(error))
        return
    paths = [path for path in paths if not path.endswith(_DATABASE_SUFFIXES)]
    known_paths = {path for path in paths if path in known_videos}
    fragment_groups = group_fragments(
        [
            path
            for path in paths
            if not (path in known_paths or path.lower().endswith(IMAGE_SUFFIXES))
        ]
    )
    fragments, video_stems = set(chain.from_iterable(fragment_groups.values())), set[str]()
    for path in paths:
        if os.path.isdir(path):
            if not _is_auxiliary_directory(path):
                yield from _walk_directory(path, ancestors | {real_path}, known_videos)
        elif path in fragment_groups:
            if _has_video(path):  # audio has a separate initialization segment
                yield VideoFile(path, [path, *fragment_groups[path]])
        elif path in known_paths or (
            path not in fragments and _is_video(path) and not is_fastad_recap(path)
        ):
            video_stems |= {path, os.path.splitext(path)[0]}
            yield VideoFile(path)
    # An image with the name of a video is its thumbnail.
    images = [path for path in paths if os.path.splitext(path)[0] not in video_stems]
    sequences = [paths for paths in _list_image_sequences(images) if len(paths) >= _MIN_IMAGE_COUNT]
    if video_stems or fragment_groups:
        sequences = [paths for paths in sequences if not _are_snapshots(paths)]
    if sequences:
        yield ImageSequence(directory, sequences)


def _is_auxiliary_directory(path: str) -> bool:
    parent, name = os.path.split(path)
    return (
        name in _SYSTEM_DIRECTORY_NAMES
        or (name.endswith("_gt") and os.path.isdir(path[:-3]))  # UCSD's masks of Test003
        or (name == "jpg" and os.path.isdir(os.path.join(parent, "dav")))  # Dahua's snapshots
    )


def _are_snapshots(paths: list[str]) -> bool:
    """Return whether the numbered images `paths`, which are beside videos, only illustrate them."""
    return (
        len(paths) < _MIN_IMAGE_COUNT_BESIDE_VIDEOS
        or paths[0].endswith(("-capture.jpg", "-analyse.jpg"))  # ZoneMinder
        or bool((time := parse_path(paths[0]).time) and not time.may_be_counter)
    )


def _is_video(path: str) -> bool:
    """Test by extension first, so that a corrupt video is reported, and otherwise by content."""
    if path.lower().endswith(VIDEO_SUFFIXES):
        return True
    if path.lower().endswith((*IMAGE_SUFFIXES, ".safetensors")) or not os.path.isfile(path):
        return False
    return not _is_model(path) and _has_video(path)


def _is_model(path: str) -> bool:
    """Test for a safetensors header, since FFmpeg probes some models' weights as MPEG-4 video."""
    with suppress(OSError), open(path, "rb") as file:
        return file.read(32)[8:].startswith(b'{"__metadata__"')
    return False


def _has_video(path: str) -> bool:
    try:
        with open_media(path) as media:
            is_still_image = media.container.format.name.endswith(("_pipe", "image2", "ico"))
            return bool(media.stream.cctx.width) and not is_still_image
    except InputError:
        return False
