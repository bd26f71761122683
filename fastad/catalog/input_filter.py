"""Discovery of the inputs to scan or fit on, excluding clips that fastad exported."""

import os
import re
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import av
import numpy as np

from fastad.core.diagnostics import (
    Diagnostic,
    DiagnosticCode,
    DiagnosticHandler,
    Severity,
    log_diagnostic,
)
from fastad.errors import InputError
from fastad.sources.base import Source
from fastad.sources.discovery import SourceLike, find_sources
from fastad.sources.video_file import VideoFile
from fastad.utils.files import sanitize_file_name
from fastad.video.clip_metadata import CLIP_COMMENT, is_fastad_clip

_METADATA_BYTES = 2**15  # a clip's tags are within this distance of its start or end
_PACKET_TAIL_BYTES = 64  # remuxing may rewrite the headers at a packet's start, but not these
_CLIP_STEM_PATTERNS = [  # the group is the name of the file that the clip was cut from
    re.compile(r"(.+)_\d\d-\d\d-\d\d(?:-\d+)?"),
    re.compile(r"(.+)_\d{4}-\d\d-\d\d_\d\d-\d\d-\d\d(?:-\d+)?"),
]


def find_input_sources(
    inputs: SourceLike | Iterable[SourceLike],
    report: DiagnosticHandler = log_diagnostic,
    known_videos: Container[str] = (),
) -> list[Source]:
    """Return the sources in `inputs`, without the clips in a directory that has other footage.

    A clip is included if it is named explicitly, or if the named directory has only clips.
    `report` receives a diagnostic for each directory in which clips are skipped. `known_videos`
    is as for `find_sources`.
    """
    if not isinstance(inputs, Source | np.ndarray | str | os.PathLike):
        return [
            source for item in inputs for source in find_input_sources(item, report, known_videos)
        ]
    sources = find_sources(inputs, known_videos)
    if not (isinstance(inputs, str | os.PathLike) and os.path.isdir(inputs)):
        return sources
    input_sources = [
        source
        for source in sources
        if source.name in known_videos or not _has_clip_tag(source.name)
    ]
    untagged_clips = _find_untagged_clips(
        [source for source in input_sources if isinstance(source, VideoFile) and source.size_bytes]
    )
    input_sources = [source for source in input_sources if source not in untagged_clips]
    if len(input_sources) == len(sources) or not any(source.size_bytes for source in input_sources):
        return sources
    clip_count = len(sources) - len(input_sources)
    message = (
        f"clips that fastad exported are skipped ({clip_count}); "
        "name them or their directory to include them"
    )
    report(Diagnostic(DiagnosticCode.CLIPS_SKIPPED, message, Severity.INFO, os.fspath(inputs)))
    return input_sources


def _has_clip_tag(path: str) -> bool:
    """Check for fastad's tag, with a byte search first because opening with FFmpeg is slow."""
    if os.path.isfile(path):
        with suppress(OSError), open(path, "rb") as file:
            head = file.read(_METADATA_BYTES)
            file.seek(max(0, os.path.getsize(path) - _METADATA_BYTES))
            return CLIP_COMMENT.encode() in head + file.read() and is_fastad_clip(path)
    return False


def _find_untagged_clips(videos: list[VideoFile]) -> set[VideoFile]:
    """Return the clips of release 0.2.0: named after another file that has all of their packets."""
    videos_by_name = defaultdict[str, list[VideoFile]](list)
    candidates_by_original = defaultdict[VideoFile, list[VideoFile]](list)
    for video in videos:
        path = Path(os.path.abspath(video.name))
        for name in (path.stem, f"{path.parent.name}_{path.stem}"):
            videos_by_name[sanitize_file_name(name)].append(video)
    for video in videos:
        for match in filter(
            None, (pattern.fullmatch(Path(video.name).stem) for pattern in _CLIP_STEM_PATTERNS)
        ):
            for original in videos_by_name.get(match[1], ()):
                candidates_by_original[original].append(video)
    clips = set[VideoFile]()
    for original, candidates in candidates_by_original.items():
        with suppress(InputError, av.FFmpegError, OSError):
            packet_hashes = set(_hash_packets(original))
            for candidate in candidates:
                if set() < set(_hash_packets(candidate)) <= packet_hashes:
                    clips.add(candidate)
    return clips


def _hash_packets(video: VideoFile) -> Iterator[int]:
    with video.open() as media:
        for packet in media.container.demux(media.stream):
            if packet.size:
                yield hash(bytes(packet)[-min(_PACKET_TAIL_BYTES, packet.size // 4 + 1) :])
