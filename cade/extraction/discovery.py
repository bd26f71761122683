"""Discovery of videos with their labels and sites, from a directory tree or a CSV file."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from cade.data.annotation import VideoAnnotation
from cade.data.index_csv import IS_TEST_BY_SPLIT_NAME, OPTIONAL_COLUMNS, parse_annotation
from cade.errors import DataError, raise_if_any
from fastad import Diagnostic, DiagnosticCode, LabelError
from fastad.extension.frames import Source, find_sources, resolve_referenced_source
from fastad.extension.utils import (
    FORMULA_PREFIXES,
    DiagnosticHandler,
    StrPath,
    escape_unprintable,
    read_csv_rows,
)

type _PathParts = tuple[str, ...]
_LABEL_DIRECTORIES, _UNLABELED_DIRECTORY = ("normal", "abnormal"), "unreviewed"


class LabeledVideo(NamedTuple):
    """A video to extract features from.

    Attributes:
        source: The video.
        annotation: Its labels, named by its path relative to `input_path` or as the CSV file has
            it.
        input_path: Absolute path of the input directory or CSV file.
        has_default_site: Whether the site is named after `input_path`, since the input names none.
    """

    source: Source
    annotation: VideoAnnotation
    input_path: Path
    has_default_site: bool


def list_labeled_videos(
    inputs: StrPath | Iterable[StrPath], report: DiagnosticHandler
) -> list[LabeledVideo]:
    """List the labeled videos in `inputs`, which are directories or CSV files.

    `report` receives a diagnostic about videos that are skipped for lack of a label.

    Raises:
        DataError: An input is invalid or has no labeled videos, or a video is listed twice.
    """
    video_by_path: dict[str, LabeledVideo] = {}
    for item in [inputs] if isinstance(inputs, str | os.PathLike) else inputs:
        path = os.fspath(item)
        if os.path.isdir(path):
            input_videos = list(_iter_directory_videos(path, report))
        elif path.lower().endswith((".csv", ".tsv", ".txt")):
            input_videos = _read_video_list(Path(path))
        else:
            raise DataError(f"{path}: is neither a directory nor a CSV file")
        if not input_videos:
            raise DataError(f"{path}: has no videos that are labeled normal or abnormal")
        for video in input_videos:
            if (
                first_listed := video_by_path.setdefault(os.path.realpath(video.source.name), video)
            ) is not video:
                raise_if_any(
                    "a video is listed twice", [first_listed.source.name, video.source.name]
                )
            video.annotation.scene = escape_site_name(video.annotation.scene)
    return list(video_by_path.values())


def escape_site_name(name: str) -> str:
    """Escape the site `name` for index.csv, so that a spreadsheet cannot run it as a formula."""
    site = escape_unprintable(name)
    return ("_" if site.startswith(FORMULA_PREFIXES) else "") + site


def _iter_directory_videos(
    input_directory: str, report: DiagnosticHandler
) -> Iterator[LabeledVideo]:
    """Yield videos labeled by their innermost label directory, whose parents name the site."""
    absolute_path, unlabeled_paths, labeled = Path(os.path.abspath(input_directory)), [], []
    root = (
        absolute_path.parent
        if absolute_path.name.casefold() in _LABEL_DIRECTORIES
        else absolute_path
    )
    for source in find_sources(input_directory):
        parts = Path(os.path.abspath(source.name)).relative_to(root).parts
        folded_parts = [part.casefold() for part in parts]
        if _UNLABELED_DIRECTORY in folded_parts or not parts:
            continue
        if not (
            label_indices := [
                index
                for index, folded_part in enumerate(folded_parts)
                if folded_part in _LABEL_DIRECTORIES
            ]
        ):
            unlabeled_paths.append(source.name)
            continue
        labeled.append((source, parts, label_indices[-1]))
    directories = {parts[:label_index] for _, parts, label_index in labeled}
    sites = {directory: _parse_site(directory, directories) for directory in directories}
    for source, parts, label_index in labeled:
        site, is_test = sites[parts[:label_index]]
        label = _LABEL_DIRECTORIES.index(parts[label_index].casefold())
        annotation = VideoAnnotation("/".join(parts), is_test, label, site or root.name)
        yield LabeledVideo(source, annotation, root, not site)
    if unlabeled_paths:
        report(
            Diagnostic(
                DiagnosticCode.VIDEOS_SKIPPED,
                "videos skipped for being outside normal/ and abnormal/: "
                f"{len(unlabeled_paths)}, such as {unlabeled_paths[0]}",
            )
        )


def _parse_site(directory: _PathParts, directories: set[_PathParts]) -> tuple[str, bool]:
    """Return the site name of `directory`, one of `directories`, and whether it is a test split."""
    split_indices = [i for i in range(len(directory)) if _is_split(directory, i, directories)]
    site = "/".join(part for index, part in enumerate(directory) if index not in split_indices)
    return site, any(IS_TEST_BY_SPLIT_NAME[directory[index].casefold()] for index in split_indices)


def _is_split(directory: _PathParts, index: int, directories: set[_PathParts]) -> bool:
    """Return whether `directory[index]`, such as `Testing`, names a split rather than a site."""
    parent = directory[:index]
    folded_part = directory[index].casefold()
    rest = directory[index + 1 :]
    if folded_part not in IS_TEST_BY_SPLIT_NAME:
        return False
    descendants = (other[index:] for other in directories if other[:index] == parent)
    siblings = {other[0].casefold() for other in descendants if other} - {folded_part}
    if parent + rest in directories or any(
        IS_TEST_BY_SPLIT_NAME.get(sibling) == (not IS_TEST_BY_SPLIT_NAME[folded_part])
        for sibling in siblings
    ):
        return True
    return folded_part in ("train", "test") and (not siblings or bool(parent or rest))


def _read_video_list(path: Path) -> list[LabeledVideo]:
    videos = []
    try:
        for location, (video, label, *cells) in read_csv_rows(
            path, ("video", "label"), OPTIONAL_COLUMNS
        ):
            if not (video := video.replace("\\", "/")):
                raise DataError(f"{location}: the video column is empty")
            annotation = parse_annotation(video, label, cells, location)
            relative_to_list = path.parent / video
            source = resolve_referenced_source(
                str(relative_to_list) if relative_to_list.exists() else video, path
            )
            videos.append(
                LabeledVideo(source, annotation, Path(os.path.abspath(path)), not annotation.scene)
            )
    except LabelError as error:
        raise DataError(str(error)) from error
    without_site = [
        labeled_video.annotation for labeled_video in videos if not labeled_video.annotation.scene
    ]
    if len(without_site) < len(videos):
        raise_if_any(
            f"{path}: the site must be set for all videos or none, but is missing for",
            [annotation.name for annotation in without_site],
        )
    for annotation in without_site:
        annotation.scene = path.stem
    return videos
