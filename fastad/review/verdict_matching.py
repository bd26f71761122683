"""Matching of verdicts to recordings by content ID, since file names are not unique."""

import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache, cached_property

from fastad.core.diagnostics import Diagnostic, DiagnosticCode, DiagnosticHandler
from fastad.core.result import Result
from fastad.errors import InputError, LabelError
from fastad.labels.name_matching import NameMatcher
from fastad.labels.verdicts import Verdict, drop_superseded_verdicts
from fastad.review.result_sources import find_scanned_source
from fastad.review.source_lookup import (
    DirectoryIndex,
    find_named_sources,
    find_source,
    select_stream,
)
from fastad.sources.base import Source
from fastad.sources.discovery import UnreadableSource


def _get_content_id(item: Source | Result) -> str | None:
    return (item.recording if isinstance(item, Result) else item).content_id


class VerdictMatcher:
    """Resolves the video of each verdict, among a set of inputs or in the file system.

    Args:
        inputs: Candidate sources or results.
        report: Called once with each distinct diagnostic.
    """

    def __init__(self, inputs: Sequence[Source | Result], report: DiagnosticHandler) -> None:
        self._inputs, self._report = inputs, cache(report)  # the cache deduplicates
        self._paths = [item.path if isinstance(item, Result) else item.name for item in inputs]
        self._indexes_by_path = defaultdict[str, list[int]](list)  # one index per video stream
        for index, path in enumerate(self._paths):
            self._indexes_by_path[path].append(index)
        self._name_matcher = NameMatcher(list(self._indexes_by_path))
        self._get_content_id = cache(lambda index: _get_content_id(inputs[index]))
        self._get_directory_index = cache(DirectoryIndex)
        self._indexes_by_video_key: dict[object, list[int]] = {}

    def match_inputs(self, verdicts: Sequence[Verdict]) -> dict[int, list[Verdict]]:
        """Group `verdicts` by input index. Verdicts on other videos are skipped with a note.

        Those of an index are skipped without one.

        Raises:
            LabelError: No verdict matches an input, or a name is ambiguous or matches no video.
        """
        matched, unmatched = defaultdict(list), dict[object, Verdict]()
        for verdict in verdicts:
            if not ((indexes := self.find_input_indexes(verdict)) or verdict.is_stored):
                unmatched.setdefault(_get_video_key(verdict), verdict)
            for index in indexes:
                matched[index].append(verdict)
        for verdict in unmatched.values():
            name_matches = self.find_indexes_by_name(verdict.video_path)
            detail = (
                f" ({self._paths[name_matches[0]]} is another recording)" if name_matches else ""
            )
            if not matched:
                raise LabelError(
                    f"{verdict.location}: {verdict.video_path!r} matches none of the "
                    f"{len(self._inputs)} inputs{detail}"
                )
            if not (verdict.content_id or any(find_named_sources(verdict))):
                raise LabelError(
                    f"{verdict.location}: {verdict.video_path!r} is neither an input "
                    "nor an existing video file"
                )
            self._report(
                Diagnostic(
                    DiagnosticCode.VERDICT_SKIPPED,
                    f"{verdict.video_path} is not among the inputs{detail}, "
                    "so its verdicts are skipped",
                )
            )
        return {index: drop_superseded_verdicts(group) for index, group in matched.items()}

    def locate_videos(self, verdicts: Iterable[Verdict]) -> dict[Source, list[Verdict]]:
        """Group `verdicts` by video in the file system; a missing one is an `UnreadableSource`."""
        sources_by_video_key, sources_by_file_key = dict[object, Source](), dict[object, Source]()
        verdicts_by_source = defaultdict[Source, list[Verdict]](list)
        for verdict in verdicts:
            if (key := _get_video_key(verdict)) not in sources_by_video_key:
                source = self._locate_video(verdict)
                file_key = os.path.realpath(source.name), source.content_id
                sources_by_video_key[key] = sources_by_file_key.setdefault(file_key, source)
            verdicts_by_source[sources_by_video_key[key]].append(verdict)
        return {
            source: drop_superseded_verdicts(group) for source, group in verdicts_by_source.items()
        }

    def find_input_indexes(self, verdict: Verdict) -> list[int]:
        """Return the indexes of the inputs that `verdict` matches; several if they are copies."""
        if (key := _get_video_key(verdict)) not in self._indexes_by_video_key:
            self._indexes_by_video_key[key] = self._resolve_indexes(verdict) if self._inputs else []
        return self._indexes_by_video_key[key]

    def _resolve_indexes(self, verdict: Verdict) -> list[int]:
        if verdict.content_id:
            indexes = self._find_indexes_by_content_id(verdict.content_id, verdict.video_path)
            self._report_rename(verdict, [self._paths[index] for index in indexes])
            return indexes
        if source := next(find_named_sources(verdict), None):
            if indexes := self._find_indexes_by_content_id(source.content_id, verdict.video_path):
                self._check_unambiguous(verdict, source)
            named_indexes = set(self.find_indexes_by_name(os.path.abspath(source.name)))
            named_indexes.update(self.find_indexes_by_name(verdict.video_path))
            return [index for index in indexes if index in named_indexes] or indexes
        path = verdict.video_path
        if path not in self._indexes_by_path:
            if (
                index := self._name_matcher.find_index(verdict.video_path, verdict.location)
            ) is None:
                return []
            path = self._name_matcher.paths[index]
        recording = self._inputs[self._indexes_by_path[path][0]]
        with suppress(InputError):
            source = find_scanned_source(recording) if isinstance(recording, Result) else recording
            self._check_unambiguous(verdict, source)
        return [self._indexes_by_path[path][0]]

    def _check_unambiguous(self, verdict: Verdict, source: Source) -> None:
        """Raise LabelError if `verdict`, which has no content ID, may not refer to `source`.

        The alternatives are videos of the same name under the verdict file's directory.
        """
        directory, name = os.path.dirname(verdict.csv_path), verdict.video_path.replace("\\", "/")
        if find_source(sibling_path := os.path.join(directory, name)) or not source.size_bytes:
            return
        name_matches = self._get_directory_index(directory).find_by_name(name)
        conflicting_paths = [
            other.name for other in name_matches if other.content_id != source.content_id
        ]
        has_parent = os.path.dirname(os.path.normpath(name))
        if not name_matches and has_parent and os.path.isdir(os.path.dirname(sibling_path)):
            conflicting_paths = [f"the missing {sibling_path}"]
        if conflicting_paths:
            raise LabelError(
                f"{verdict.location}: {verdict.video_path!r} could be {source.name} or "
                f"{conflicting_paths[0]}; write its path relative to the verdict file's directory"
            )
        if not name_matches:
            self._report(
                Diagnostic(
                    DiagnosticCode.VERDICT_MATCH_INEXACT,
                    f"{verdict.csv_path}: rows with no content_id are matched by name alone",
                )
            )

    def find_indexes_by_name(self, name: str) -> list[int]:
        """Return the indexes of the inputs whose paths end with `name`, whatever their content."""
        paths = (self._name_matcher.paths[index] for index in self._name_matcher.list_matches(name))
        return [index for path in paths for index in self._indexes_by_path[path]]

    def _find_indexes_by_content_id(self, content_id: str | None, name: str) -> list[int]:
        """Try the inputs called `name` first, since computing a source's ID reads its file."""
        if not isinstance(self._inputs[0], Result):
            named_indexes = self.find_indexes_by_name(name)
            if indexes := [
                index for index in named_indexes if self._get_content_id(index) == content_id
            ]:
                return indexes
        return self._indexes_by_id.get(content_id, []) if content_id else []

    @cached_property
    def _indexes_by_id(self) -> dict[str | None, list[int]]:
        indexes = defaultdict(list)
        for index in range(len(self._inputs)):
            indexes[self._get_content_id(index)].append(index)
        return indexes

    def _locate_video(self, verdict: Verdict) -> Source:
        named_sources, content_id = find_named_sources(verdict), verdict.content_id
        if content_id is None:
            if source := next(named_sources, None):
                self._check_unambiguous(verdict, source)
        elif not (
            source := next(
                filter(None, (select_stream(s, content_id) for s in named_sources)), None
            )
        ):
            directories = dict.fromkeys((os.path.dirname(verdict.csv_path), ""))
            directory_indexes = map(self._get_directory_index, directories)
            candidates = (
                index.find_by_content_id(content_id, verdict.size_bytes)
                for index in directory_indexes
            )
            if source := next(filter(None, candidates), None):
                self._report_rename(verdict, [source.name])
        cause = f"not found in the working directory or in the directory of {verdict.csv_path}"
        if not source and any(find_named_sources(verdict)):
            cause = f"its content does not match the content_id in {verdict.location}"
        return source or UnreadableSource(verdict.video_path, cause)

    def _report_rename(self, verdict: Verdict, paths: Sequence[str]) -> None:
        file_names = {os.path.basename(path.rstrip("/")) for path in paths}
        if paths and os.path.basename(verdict.video_path.rstrip("/")) not in file_names:
            self._report(
                Diagnostic(
                    DiagnosticCode.VERDICT_MATCH_INEXACT,
                    f"verdicts on {verdict.video_path} were matched to {paths[0]} by content_id",
                )
            )


def _get_video_key(verdict: Verdict) -> tuple[object, ...]:
    return verdict.csv_path, verdict.video_path, verdict.content_id
