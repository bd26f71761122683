"""Reading and writing index.csv, the native dataset layout with one row per video."""

import csv
import re
from collections.abc import Sequence
from pathlib import Path

from cade.data.annotation import VideoAnnotation
from cade.data.feature_files import parse_video_name
from cade.errors import DataError
from fastad.extension.utils import atomic_write, read_csv_rows

IS_TEST_BY_SPLIT_NAME = {"train": False, "training": False, "test": True, "testing": True}
_LABEL_BY_TEXT = {"0": 0, "normal": 0, "false": 0, "1": 1, "abnormal": 1, "incident": 1, "true": 1}
OPTIONAL_COLUMNS = ("split", "scene", "site", "camera", "n_frames", "intervals")


def read_index(path: Path) -> list[VideoAnnotation]:
    """Parse the index.csv at `path`.

    Raises:
        DataError: A row is invalid or repeated, or there are no rows.
        LabelError: The file or a frame number cannot be parsed.
    """
    annotations: dict[str, VideoAnnotation] = {}
    for location, (video, label, *cells) in read_csv_rows(
        path, ("video", "label"), OPTIONAL_COLUMNS
    ):
        if not (name := parse_video_name(video)):
            raise DataError(f"{location}: the video column is empty")
        if name.casefold() in annotations:
            raise DataError(f"{location}: {name} is listed twice")
        annotations[name.casefold()] = parse_annotation(name, label, cells, location)
    if not annotations:
        raise DataError(f"{path}: lists no videos")
    return list(annotations.values())


def parse_annotation(
    name: str, label: str, optional_cells: Sequence[str], location: str
) -> VideoAnnotation:
    """Parse one CSV row.

    Args:
        name: Video name.
        label: Text of the label cell.
        optional_cells: Cells in the order of `OPTIONAL_COLUMNS`, empty where absent.
        location: File and line, for error messages.
    """
    split, scene, site, camera, frame_count_text, intervals = optional_cells
    if (is_test := IS_TEST_BY_SPLIT_NAME.get(split.casefold() or "train")) is None:
        raise DataError(f"{location}: the split must be train or test, got {split!r}")
    if (
        label_value := _LABEL_BY_TEXT.get(
            re.sub(r"(?<=\d)([.,]0+)?(e\+00)?$", "", label.casefold())
        )
    ) is None:
        raise DataError(
            f"{location}: the label must be 0 or 1, or normal or abnormal, got {label!r}"
        )
    annotation = VideoAnnotation(name, is_test, label_value, scene or site or camera)
    if is_test and frame_count_text:
        annotation.set_frame_count(frame_count_text, location)
    for interval in filter(str.strip, intervals.split(";") if is_test else ()):
        first, _, last = interval.partition("-")
        annotation.add_interval(first.strip(), last.strip(), location)
    return annotation


def write_index(path: Path, annotations: Sequence[VideoAnnotation]) -> None:
    """Write `annotations` atomically as an index.csv at `path`."""
    with atomic_write(path, "w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["video", "split", "label", "scene", "n_frames", "intervals"])
        for annotation in annotations:
            intervals = ";".join(f"{first}-{last}" for first, last in annotation.intervals)
            split = "test" if annotation.is_test else "train"
            writer.writerow(
                [
                    annotation.name,
                    split,
                    annotation.label,
                    annotation.scene,
                    annotation.frame_count,
                    intervals,
                ]
            )
