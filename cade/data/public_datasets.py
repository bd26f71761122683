"""Parsers for the split lists and annotations of ShanghaiTech, CHAD and UCF-Crime."""

import re
from collections.abc import Container, Iterator
from pathlib import Path

from cade.data.annotation import VideoAnnotation
from cade.data.feature_files import parse_video_name
from cade.errors import DataError

_VIDEO_NAME_PATTERNS = {
    "ShanghaiTech": re.compile(r"(?P<scene>\d\d)_\d{3}(?P<abnormal>\d)?"),
    "CHAD": re.compile(r"(?P<scene>\d)_\d+_(0|(?P<abnormal>1))"),
    "UCF-Crime": re.compile(r"(?i)(normal_videos_?|(?P<abnormal>[a-z]+))\d+_x264"),
}
# CHAD's first split trains on normal videos alone.
_LIST_FILE_PATTERN = re.compile(r"(?i)(?!.*_split_1\.txt).*(\.list|(train|test|annotation).*\.txt)")
# Directory names may contain spaces, so they are removed before a line is split into cells.
_DIRECTORY_PREFIX_PATTERN = re.compile(r"(?i)^.*?[/\\](?=[^/\\]*\.(npy|txt|mp4|avi))")
_CELL_PATTERN = re.compile(r"""[^\s,;|"'\[\]\ufeff]+""")


def read_split_lists(files: list[Path], available_names: Container[str]) -> list[VideoAnnotation]:
    """Merge the split lists and annotation files of one dataset.

    Args:
        files: Candidate files, from which lists are selected by name.
        available_names: Case-folded names of the videos that have features. Lists of other datasets
            are ignored.

    Raises:
        DataError: A list is empty or invalid, or two lines conflict.
    """
    lines_by_path = {
        path: list(_iter_list_lines(path))
        for path in files
        if _LIST_FILE_PATTERN.fullmatch(path.name)
    }
    names_by_path = {
        path: [name for _, name, _ in lines] for path, lines in lines_by_path.items() if lines
    }
    relevant_paths = {
        path
        for path in names_by_path
        if any(name.casefold() in available_names for name in names_by_path[path])
    }
    datasets = {identify_public_dataset(names_by_path[path]) for path in relevant_paths} - {""}
    relevant_paths |= {
        path for path in names_by_path if identify_public_dataset(names_by_path[path]) in datasets
    }

    annotations: dict[str, VideoAnnotation] = {}
    has_test_list = False
    # A concatenated label vector follows the order of the .list file, so that is read first.
    for path in sorted(
        relevant_paths, key=lambda path: (_is_annotation_file(path), path.suffix != ".list", path)
    ):
        is_test = _is_annotation_file(path) or "test" in path.name.lower()
        has_test_list = has_test_list or (is_test and not _is_annotation_file(path))
        for location, name, cells in lines_by_path[path]:
            if _is_annotation_file(path) and has_test_list and name.casefold() not in annotations:
                continue
            parsed = _parse_list_line(name, cells, is_test, location)
            annotation = annotations.setdefault(name.casefold(), parsed)
            if (annotation.is_test, annotation.label) != (parsed.is_test, parsed.label):
                raise DataError(
                    f"{location}: {name} has a different split or label on another line"
                )
            annotation.frame_count = annotation.frame_count or parsed.frame_count
            annotation.intervals = annotation.intervals or parsed.intervals
    return list(annotations.values())


def _is_annotation_file(path: Path) -> bool:
    return "annotation" in path.name.lower()


def identify_public_dataset(video_names: list[str]) -> str:
    """Return the public dataset whose naming pattern matches all `video_names`, or ""."""
    return next(
        (
            name
            for name, pattern in _VIDEO_NAME_PATTERNS.items()
            if all(map(pattern.fullmatch, video_names))
        ),
        "",
    )


def _iter_list_lines(path: Path) -> Iterator[tuple[str, str, list[str]]]:
    """Yield each line's location, video name and other cells, skipping any leading title lines."""
    try:
        text = path.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        raise DataError(f"{path}: not UTF-8 text") from error
    if not text.strip():
        raise DataError(f"{path}: is empty")
    is_past_title = False
    for line_number, line in enumerate(text.split("\n"), 1):
        if cells := _CELL_PATTERN.findall(_DIRECTORY_PREFIX_PATTERN.sub("", line)):
            name = parse_video_name(cells[0])
            is_past_title = (
                is_past_title or bool(_match_video_name(name)) or cells[1:2] in (["0"], ["1"])
            )
            if is_past_title:
                yield f"{path}, line {line_number}", name, cells[1:]


def _match_video_name(name: str) -> re.Match[str] | None:
    return next(
        filter(None, (pattern.fullmatch(name) for pattern in _VIDEO_NAME_PATTERNS.values())), None
    )


def _parse_list_line(name: str, cells: list[str], is_test: bool, location: str) -> VideoAnnotation:
    """Parse one line, taking the scene and any missing label from the video's name.

    The name supplies only ground truth; scores never depend on it.
    """
    name_fields = match.groupdict() if (match := _match_video_name(name)) else {}
    has_label = cells[:1] in (["0"], ["1"])
    if not (has_label or name_fields):
        raise DataError(f"{location}: {name} has no label; list such videos in an index.csv")
    label = int(cells[0]) if has_label else int(bool(name_fields["abnormal"]))
    annotation = VideoAnnotation(name, is_test, label, name_fields.get("scene", ""))
    word_indices = [index for index, cell in enumerate(cells) if cell[0].isalpha()]
    if has_label:  # MIST: label, frames
        frame_count_cells, interval_cells = cells[1:], []
    elif word_indices:  # UCF-Crime: class, two intervals; copies add a frame count
        frame_count_cells = cells[: word_indices[0]] + cells[word_indices[0] + 5 :]
        interval_cells = cells[word_indices[0] + 1 :][:4]
    else:  # frames, intervals
        frame_count_cells, interval_cells = cells[:1], cells[1:]
    if frame_count_cells and frame_count_cells[0] != "-1":
        annotation.set_frame_count(frame_count_cells[0], location)
    if len(interval_cells := [cell for cell in interval_cells if cell != "-1"]) % 2:
        raise DataError(f"{location}: an interval has no end")
    for first, last in zip(interval_cells[::2], interval_cells[1::2], strict=True):
        annotation.add_interval(first, last, location)
    return annotation
