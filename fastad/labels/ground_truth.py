"""Loading of ground truth in any supported dataset layout."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fastad.errors import LabelError, get_error_message
from fastad.labels.intervals import FrameIntervals, read_csv_intervals, read_ucsd_intervals
from fastad.labels.masks import SINGLE_CELL_GRID, MapGrid, read_frame_annotations
from fastad.labels.name_matching import NameMatcher
from fastad.sources.discovery import list_visible_paths
from fastad.utils.files import StrPath
from fastad.utils.redaction import redact_message


@dataclass
class GroundTruth:
    """The annotations of one recording.

    Attributes:
        name: The source's name.
        labels: The abnormal intervals, or a bool array of shape (frame_count,).
        mask_pixel_counts: Abnormal pixels per frame and cell, int32 of shape (frame_count,
            cell_count + 1), or None without masks. The last column counts the pixels outside the
            crop.
    """

    name: str
    labels: FrameIntervals | np.ndarray
    mask_pixel_counts: np.ndarray | None = None

    def get_frame_labels(self, frame_count: int) -> np.ndarray:
        """Return a bool array of shape (`frame_count`,) that is true for abnormal frames.

        Raises:
            LabelError: The labels or masks do not fit `frame_count`.
        """
        for kind, annotations in (("labels", self.labels), ("masks", self.mask_pixel_counts)):
            if isinstance(annotations, np.ndarray) and len(annotations) != frame_count:
                raise LabelError(
                    f"{self.name}: has {frame_count} frames, but {len(annotations)} {kind}"
                )
        if isinstance(self.labels, np.ndarray):
            return self.labels
        frame_labels = np.zeros(frame_count, bool)
        for first_frame, last_frame in self.labels:
            if last_frame >= frame_count:
                raise LabelError(
                    f"{self.name}: a label ends at frame {last_frame}, "
                    f"but the last frame is {frame_count - 1}"
                )
            frame_labels[first_frame : last_frame + 1] = True
        return frame_labels


def read_ground_truth(
    source_names: Sequence[str],
    labels_path: StrPath,
    masks_path: StrPath | None = None,
    map_grid: MapGrid = SINGLE_CELL_GRID,
) -> list[GroundTruth]:
    """Return the ground truth of each of `source_names`, in order.

    Args:
        source_names: The paths of the recordings.
        labels_path: A CSV file, a UCSD `.m` script, a directory with one of those, or any path that
            `read_frame_annotations` accepts.
        masks_path: Pixel masks, in a layout that `read_frame_annotations` accepts.
        map_grid: The grid on which mask pixels are counted.

    Raises:
        LabelError: A file is unreadable or invalid, or a label matches no recording.
    """
    name_matcher = NameMatcher(source_names)
    try:
        ground_truths = _read_labels(Path(labels_path), name_matcher, map_grid)
        masks = (
            read_frame_annotations(Path(masks_path), name_matcher, map_grid) if masks_path else {}
        )
        for index, pixel_counts in masks.items():
            if pixel_counts.ndim != 2:
                raise LabelError(f"{masks_path}: expected pixel masks, got frame labels")
            ground_truths[index].mask_pixel_counts = pixel_counts
    except OSError as error:
        raise LabelError(redact_message(f"{error.filename}: {get_error_message(error)}")) from error
    return ground_truths


def _read_labels(path: Path, name_matcher: NameMatcher, map_grid: MapGrid) -> list[GroundTruth]:
    if path.is_dir():
        interval_files = [
            file for file in list_visible_paths(path) if file.lower().endswith((".csv", ".m"))
        ]
        if len(interval_files) > 1:
            raise LabelError(
                f"{path}: contains several label files; specify one, such as {interval_files[0]}"
            )
        path = Path(interval_files[0]) if interval_files else path
    suffix = path.suffix.lower()
    if not path.is_dir() and suffix not in (".npy", ".npz", ".mat"):
        read_intervals = read_ucsd_intervals if suffix == ".m" else read_csv_intervals
        intervals = read_intervals(path, name_matcher)
        return [GroundTruth(*pair) for pair in zip(name_matcher.paths, intervals, strict=True)]
    annotations, ground_truths = read_frame_annotations(path, name_matcher, map_grid), []
    for index, name in enumerate(name_matcher.paths):
        if (array := annotations.get(index)) is None:
            raise LabelError(f"{path}: has no labels for {name}")
        ground_truths.append(
            GroundTruth(name, array)
            if array.ndim == 1
            else GroundTruth(name, array.sum(1) > 0, array)
        )
    return ground_truths
