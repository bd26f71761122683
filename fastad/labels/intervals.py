"""Readers of abnormal frame intervals: fastad's CSV format and UCSD's MATLAB script."""

import re
from pathlib import Path

from fastad.errors import LabelError
from fastad.labels.name_matching import NameMatcher
from fastad.utils.csv_reader import parse_frame_number, read_csv_rows, read_utf8_text
from fastad.utils.text import get_natural_sort_key

type FrameIntervals = list[tuple[int, int]]
"""First and last abnormal frames, 0-based and inclusive."""

_COLUMNS = ("video", "first_frame", "last_frame")


def read_csv_intervals(path: Path, name_matcher: NameMatcher) -> list[FrameIntervals]:
    """Read the CSV file `path`, and return the intervals of each recording of `name_matcher`.

    A recording without a row is entirely normal.

    Raises:
        LabelError: A row is invalid, or does not match exactly one recording.
    """
    intervals: list[FrameIntervals] = [[] for _ in name_matcher.paths]
    for location, (video_name, first, last) in read_csv_rows(path, _COLUMNS):
        if not video_name:
            raise LabelError(f"{location}: the video column is empty")
        source_intervals = intervals[name_matcher.resolve_index(video_name, location)]
        if first or last:
            source_intervals.append(
                _validate_interval(
                    parse_frame_number(first, location),
                    parse_frame_number(last, location),
                    location,
                )
            )
    return intervals


def read_ucsd_intervals(path: Path, name_matcher: NameMatcher) -> list[FrameIntervals]:
    """Read the script `path`, and return the intervals of each recording of `name_matcher`.

    A script such as UCSDped1.m has one entry per clip, in natural name order, with 1-based frames.

    Raises:
        LabelError: An entry is invalid, or the numbers of entries and recordings differ.
    """
    script = re.sub(r"%.*", "", read_utf8_text(path))
    entries = re.findall(r"gt_frame\s*=\s*\[([^\]]*)\]", script)
    if len(entries) != len(name_matcher.paths):
        raise LabelError(
            f"{path}: has {len(entries)} clips, but there are {len(name_matcher.paths)} inputs"
        )
    sorted_indexes = sorted(
        range(len(entries)), key=lambda i: get_natural_sort_key(name_matcher.paths[i])
    )
    intervals: list[FrameIntervals] = [[] for _ in entries]
    for entry_number, (index, entry) in enumerate(zip(sorted_indexes, entries, strict=True), 1):
        location = f"{path}, entry {entry_number}"
        for range_text in re.findall(r"[^\s,]+", re.sub(r"\s*:\s*", ":", entry)):
            first, _, last = range_text.partition(":")
            interval = (
                parse_frame_number(first, location) - 1,
                parse_frame_number(last or first, location) - 1,
            )
            intervals[index].append(_validate_interval(*interval, location))
    return intervals


def _validate_interval(first: int, last: int, location: str) -> tuple[int, int]:
    if not 0 <= first <= last:
        raise LabelError(
            f"{location}: an interval must have 0 <= first frame <= last frame, "
            f"got {first} to {last} (counted from 0)"
        )
    return first, last
