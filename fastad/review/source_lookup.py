"""File-system lookup of the recording that a verdict refers to."""

import os
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property

from fastad.labels.name_matching import NameMatcher
from fastad.labels.verdicts import Verdict
from fastad.sources.base import Source
from fastad.sources.discovery import IMAGE_SUFFIXES, VIDEO_SUFFIXES, resolve_referenced_source

MAX_DIRECTORY_ENTRIES = 100_000  # limit of one breadth-first search


def find_named_sources(verdict: Verdict) -> Iterator[Source]:
    """Yield the sources at `verdict`'s video path.

    The path is resolved against the verdict file's directory, then the working directory.
    """
    for directory in (os.path.dirname(verdict.csv_path), ""):
        for name in dict.fromkeys((verdict.video_path, verdict.video_path.replace("\\", "/"))):
            if source := find_source(os.path.join(directory, name)):
                yield source


def find_source(path: str) -> Source | None:
    """Return the video file or image sequence at `path`, or None if there is none."""
    source = resolve_referenced_source(path, "")
    return source if source.size_bytes else None


class DirectoryIndex:
    """Lazily built index, by size and by name, of the recordings under `directory`."""

    def __init__(self, directory: str) -> None:
        self._directory = directory

    def find_by_content_id(self, content_id: str, size_bytes: int | None) -> Source | None:
        """Return the source with `content_id`, reading only files of `size_bytes` if given."""
        paths = (
            self._name_matcher.paths
            if size_bytes is None
            else self._paths_by_size.get(size_bytes, [])
        )
        sources = filter(None, map(find_source, paths))
        return next(filter(None, (select_stream(source, content_id) for source in sources)), None)

    def find_by_name(self, name: str) -> list[Source]:
        """Return the recordings whose paths end with `name`."""
        paths = (self._name_matcher.paths[index] for index in self._name_matcher.list_matches(name))
        return list(filter(None, map(find_source, paths)))

    @cached_property
    def _name_matcher(self) -> NameMatcher:
        paths = (path for paths in self._paths_by_size.values() for path in paths)
        return NameMatcher(
            [path for path in paths if path.lower().endswith(VIDEO_SUFFIXES) or os.path.isdir(path)]
        )

    @cached_property
    def _paths_by_size(self) -> dict[int, list[str]]:
        paths_by_size = defaultdict(list)
        pending_directories = deque([self._directory])
        entry_count = 0
        while pending_directories and entry_count < MAX_DIRECTORY_ENTRIES:
            directory = pending_directories.popleft()
            with suppress(OSError), os.scandir(directory or os.curdir) as iterator:
                entries = [entry for entry in iterator if not entry.name.startswith(".")]
                entry_count += len(entries)
                has_images = has_subdirectories = False
                for entry in sorted(entries, key=lambda entry: entry.name):
                    path = os.path.join(directory, entry.name)
                    if entry.is_dir(follow_symlinks=False):
                        pending_directories.append(path)
                        has_subdirectories = True
                    elif entry.name.lower().endswith(IMAGE_SUFFIXES):
                        has_images = True
                    elif entry.is_file():
                        paths_by_size[entry.stat().st_size].append(path)
                if has_images and not has_subdirectories and (source := find_source(directory)):
                    paths_by_size[source.size_bytes].append(directory)
        return paths_by_size


def select_stream(source: Source, content_id: str) -> Source | None:
    """Return the video stream of `source` that has `content_id`, or None."""
    if source.content_id == content_id:
        return source
    return next(
        (stream for stream in source.list_streams() if stream.content_id == content_id), None
    )
