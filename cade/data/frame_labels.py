"""Frame-level ground truth for test videos, validated against the length of their features."""

import re
from pathlib import Path

import numpy as np

from cade.data.annotation import VideoAnnotation
from cade.data.dataset import SNIPPET_FRAMES
from cade.data.feature_files import read_frame_labels
from cade.errors import DataError, raise_if_any

_FRAME_LABEL_DIRECTORIES = {"test_frame_mask", "anomaly_labels"}
_LABEL_DIRECTORIES = {*_FRAME_LABEL_DIRECTORIES, "test_pixel_mask"}
_CONCATENATED_LABELS_PATTERN = re.compile(r"gt([-_].*)?\.npy", re.IGNORECASE)
_STANDARD_SEGMENT_COUNT = 32


def is_label_file(path: Path, dataset_directory: Path) -> bool:
    """Return whether `path` holds ground truth of the dataset in `dataset_directory`."""
    is_mask = path.parent != dataset_directory and path.parent.name.lower() in _LABEL_DIRECTORIES
    return is_mask or bool(_CONCATENATED_LABELS_PATTERN.fullmatch(path.name))


def load_frame_labels(
    annotations: list[VideoAnnotation],
    row_counts: list[int],
    label_files: list[Path],
    has_snippet_rows: bool,
) -> tuple[list[np.ndarray | None], bool]:
    """Build the frame labels of the test videos, and infer whether rows are segments.

    Args:
        annotations: All videos. Labels and frame counts read from files are set on them in place.
        row_counts: Number of feature rows of each video.
        label_files: Paths for which `is_label_file` is true.
        has_snippet_rows: Whether rows are known to be snippets.

    Returns:
        A bool array of shape (frames,) or None for each annotation, and whether rows are segments.

    Raises:
        DataError: The labels contradict the features or the video-level labels.
    """
    test_videos = [
        (annotation, row_count)
        for annotation, row_count in zip(annotations, row_counts, strict=True)
        if annotation.is_test
    ]
    label_paths = {
        path.stem.casefold(): path
        for path in label_files
        if path.suffix.lower() == ".npy" and path.parent.name.lower() in _FRAME_LABEL_DIRECTORIES
    }
    for annotation, _ in test_videos:
        if path := label_paths.get(annotation.name.casefold()):
            annotation.frame_labels = read_frame_labels(path)
            if annotation.frame_count not in (None, label_count := len(annotation.frame_labels)):
                raise DataError(
                    f"{path}: has {label_count} labels for {annotation.frame_count} frames"
                )
            annotation.frame_count = label_count
    concatenated_paths = [
        path for path in label_files if _CONCATENATED_LABELS_PATTERN.fullmatch(path.name)
    ]
    if concatenated_paths and any(
        annotation.label and annotation.frame_labels is None and not annotation.intervals
        for annotation, _ in test_videos
    ):
        _split_concatenated_labels(concatenated_paths, test_videos)

    with_frame_count = [
        (annotation, row_count) for annotation, row_count in test_videos if annotation.frame_count
    ]
    mismatches = [
        f"{annotation.name} ({annotation.frame_count} frames, {row_count} snippets)"
        for annotation, row_count in with_frame_count
        if abs((annotation.frame_count or 0) - SNIPPET_FRAMES * row_count) >= 2 * SNIPPET_FRAMES
    ]
    appears_segmented = (
        2 * len(mismatches) > len(with_frame_count)
        if with_frame_count
        else row_counts[0] == _STANDARD_SEGMENT_COUNT
    )
    is_segmented = not has_snippet_rows and len(set(row_counts)) == 1 and appears_segmented
    abnormal = [annotation for annotation, _ in test_videos if annotation.label]
    if abnormal and all(
        annotation.frame_labels is None and not annotation.intervals
        for annotation, _ in test_videos
    ):
        return [None] * len(annotations), is_segmented
    if is_segmented:
        without_frame_count = [
            annotation.name for annotation, _ in test_videos if not annotation.frame_count
        ]
        raise_if_any(
            f"videos cut into {row_counts[0]} segments need a frame count in their list",
            without_frame_count,
        )
    else:
        raise_if_any(
            f"frame counts do not match the features, at {SNIPPET_FRAMES} frames per snippet",
            mismatches,
        )
    frame_labels = {
        annotation.name: annotation.build_frame_labels(
            annotation.frame_count or SNIPPET_FRAMES * row_count
        )
        for annotation, row_count in test_videos
    }
    for label, message in enumerate(["normal test videos have", "abnormal test videos have no"]):
        invalid_names = [
            annotation.name
            for annotation, _ in test_videos
            if annotation.label == label != frame_labels[annotation.name].any()
        ]
        raise_if_any(f"{message} frames labeled abnormal", invalid_names)
    return [frame_labels.get(annotation.name) for annotation in annotations], is_segmented


def _split_concatenated_labels(
    paths: list[Path], test_videos: list[tuple[VideoAnnotation, int]]
) -> None:
    """Assign each test video its slice of the one label vector that has the expected length.

    Extractors round video lengths differently, so a vector matches only the features it came with.
    """
    end_frames = SNIPPET_FRAMES * np.cumsum([row_count for _, row_count in test_videos])
    vectors = {path.name: read_frame_labels(path) for path in paths}
    matching_vectors = [
        frame_labels for frame_labels in vectors.values() if len(frame_labels) == end_frames[-1]
    ]
    if len(matching_vectors) != 1:
        length_descriptions = [
            f"{name} has {len(frame_labels)}" for name, frame_labels in vectors.items()
        ]
        raise_if_any(
            f"the test features need one vector of {end_frames[-1]} labels", length_descriptions
        )
    for (annotation, _), frame_labels in zip(
        test_videos, np.split(matching_vectors[0], end_frames[:-1]), strict=True
    ):
        annotation.frame_labels, annotation.frame_count = frame_labels, len(frame_labels)
