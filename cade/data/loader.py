"""Dataset loading. All features are read once, so that invalid data fails before training."""

import hashlib
import zlib
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from cade.data import feature_files
from cade.data.annotation import VideoAnnotation
from cade.data.dataset import SNIPPET_FRAMES, Dataset, DatasetVideo, iter_blocks
from cade.data.feature_metadata import BackboneSignature, FeatureMetadata
from cade.data.frame_labels import is_label_file, load_frame_labels
from cade.data.index_csv import read_index
from cade.data.public_datasets import read_split_lists
from cade.data.track_bags import read_track_index
from cade.errors import DataError, raise_if_any
from fastad import LabelError
from fastad.extension.utils import ProgressCallback, StrPath, ignore_progress

MAX_CROP_COUNT, MAX_FEATURE_DIM, MAX_FEATURE_MAGNITUDE = 32, 16384, 1e9


def load(folder: StrPath, progress: ProgressCallback = ignore_progress) -> Dataset:
    """Load and validate a dataset in any layout of docs/cade/data.md.

    Args:
        folder: Directory of features, with an index.csv or a public dataset's split lists.
        progress: Called with a stage name and the fraction of videos checked.

    Returns:
        The dataset, which `cade.run` accepts in place of a path. Features remain on disk.

    Raises:
        DataError: Features or labels are missing, unreadable or inconsistent.
    """
    folder = Path(folder).absolute()
    if not folder.is_dir():
        raise DataError(f"{folder}: not a directory")
    files = feature_files.list_files_recursively(folder)
    array_locations = feature_files.find_feature_arrays(
        path for path in files if not is_label_file(path, folder)
    )
    index_paths = [
        path for path in files if path.parent == folder and path.name.lower() == "index.csv"
    ]
    try:
        annotations = (
            read_index(index_paths[0]) if index_paths else read_split_lists(files, array_locations)
        )
    except LabelError as error:
        raise DataError(str(error)) from error
    if not annotations:
        raise DataError(f"{folder}: found no index.csv and no split list that matches the features")
    raise_if_any(
        "found no features for",
        [
            annotation.name
            for annotation in annotations
            if annotation.name.casefold() not in array_locations
        ],
    )

    locations = [
        feature_files.create_feature_location(
            annotation.name, array_locations[annotation.name.casefold()]
        )
        for annotation in annotations
    ]
    backbone = _find_common_backbone(locations)
    shapes, embeddings, checksums = list[tuple[int, ...]](), [], []
    for array in feature_files.read_features(locations):
        progress("validating features", len(shapes) / len(locations))
        embedding, checksum = compute_mean_and_checksum(array)
        shapes.append(array.shape)
        embeddings.append(embedding)
        checksums.append(checksum)
    raise_if_any(
        f"features contain NaN, infinity or values beyond {MAX_FEATURE_MAGNITUDE:g}",
        [
            annotation.name
            for annotation, mean in zip(annotations, embeddings, strict=True)
            if np.isnan(mean).any()
        ],
    )
    if has_crops_first(shapes):
        locations = [location._replace(has_crops_first=True) for location in locations]
        shapes = [
            (row_count, crop_count, feature_dim) for crop_count, row_count, feature_dim in shapes
        ]
    crop_count, feature_dim = _find_common_shape(annotations, shapes)
    row_counts = [shape[0] for shape in shapes]
    label_files = [path for path in files if is_label_file(path, folder)]
    track_indexes: list[np.ndarray | None] = [None] * len(annotations)
    snippet_counts = list(row_counts)
    if backbone and backbone.has_tracks:
        for index, location in enumerate(locations):
            path = location.array_locations[0].path
            if not (metadata := FeatureMetadata.read(path)):
                raise DataError(f"{path}: is not a bag of tracks, unlike other videos' features")
            track_indexes[index] = read_track_index(path, row_counts[index])
            annotations[index].frame_count = metadata.frame_count
            snippet_counts[index] = -(-metadata.frame_count // SNIPPET_FRAMES)
    frame_labels, is_segmented = load_frame_labels(
        annotations, snippet_counts, label_files, bool(backbone)
    )

    train, test, digest = list[DatasetVideo](), list[DatasetVideo](), hashlib.sha256()
    for index in sorted(
        range(len(annotations)), key=lambda index: annotations[index].name.casefold()
    ):
        annotation, video_frame_labels = annotations[index], frame_labels[index]
        checksum_input = (
            embeddings[index].tobytes() + repr((annotation.label, checksums[index])).encode()
        )
        video = DatasetVideo(
            annotation.name,
            annotation.label,
            annotation.scene,
            locations[index],
            row_counts[index],
            embeddings[index],
            video_frame_labels,
            hashlib.sha256(checksum_input).hexdigest()[:16],
            track_indexes[index],
        )
        (test if annotation.is_test else train).append(video)
        digest.update(
            repr((annotation.name, annotation.label, annotation.scene, checksums[index])).encode()
        )
        digest.update(b"" if video_frame_labels is None else video_frame_labels.tobytes())
    return Dataset(train, test, crop_count, feature_dim, is_segmented, digest.hexdigest(), backbone)


def _find_common_backbone(
    locations: Sequence[feature_files.FeatureLocation],
) -> BackboneSignature | None:
    path_by_backbone = {
        metadata.backbone: path
        for path in dict.fromkeys(location.array_locations[0].path for location in locations)
        if (metadata := FeatureMetadata.read(path))
    }
    if len(path_by_backbone) > 1:
        raise_if_any(
            "the features are from several backbones",
            [f"{backbone} in {path}" for backbone, path in path_by_backbone.items()],
        )
    return next(iter(path_by_backbone), None)


def compute_mean_and_checksum(array: np.ndarray) -> tuple[np.ndarray, int]:
    """Return the mean feature vector and the CRC-32 of `array` (rows, crops, feature_dim).

    The mean is float32 of shape (feature_dim,). It is NaN if any value is NaN or exceeds
    `MAX_FEATURE_MAGNITUDE` in magnitude.
    """
    total, checksum = np.zeros(array.shape[2]), 0
    for block in iter_blocks(array):
        is_usable = -MAX_FEATURE_MAGNITUDE <= block.min() <= block.max() <= MAX_FEATURE_MAGNITUDE
        total += block.sum((0, 1)) if is_usable else np.nan
        checksum = zlib.crc32(block.data, checksum)
    return (total * array.shape[2] / array.size).astype(np.float32), checksum


def has_crops_first(shapes: Sequence[tuple[int, ...]]) -> bool:
    """Infer whether arrays of these `shapes` are stored as (crops, rows, feature_dim).

    The crop axis is the one whose length is constant across more videos. In a tie it is the second
    axis if that has length 10, and otherwise the shorter axis.
    """
    (first_length, first_frequency), (second_length, second_frequency) = (
        Counter(shape[axis] for shape in shapes).most_common(1)[0] for axis in (0, 1)
    )
    return second_length > 1 and (
        first_frequency > second_frequency
        or (
            first_frequency == second_frequency
            and second_length != 10
            and first_length < second_length
        )
    )


def _find_common_shape(
    annotations: list[VideoAnnotation], shapes: Sequence[tuple[int, ...]]
) -> tuple[int, int]:
    crop_count, feature_dim = Counter(shape[1:] for shape in shapes).most_common(1)[0][0]
    raise_if_any(
        f"most videos have the shape (snippets, {crop_count}, {feature_dim}), but not",
        [
            f"{annotation.name} {shape}"
            for annotation, shape in zip(annotations, shapes, strict=True)
            if shape[1:] != (crop_count, feature_dim)
        ],
    )
    if crop_count > MAX_CROP_COUNT or feature_dim > MAX_FEATURE_DIM:
        raise DataError(
            f"the limit is {MAX_CROP_COUNT} crops of {MAX_FEATURE_DIM} features, "
            f"got {crop_count} crops of {feature_dim}"
        )
    return crop_count, feature_dim
