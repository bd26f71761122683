"""Resolution of scorer inputs into videos, feature arrays and saved results."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cade.data import feature_files
from cade.data.annotation import MAX_FRAME_COUNT
from cade.data.dataset import SNIPPET_FRAMES
from cade.data.feature_metadata import FeatureMetadata
from cade.data.frame_labels import is_label_file
from cade.data.loader import (
    MAX_CROP_COUNT,
    MAX_FEATURE_MAGNITUDE,
    compute_mean_and_checksum,
    has_crops_first,
)
from cade.errors import DataError
from fastad import InputError, Result
from fastad.extension.frames import Source, find_sources
from fastad.extension.results import load_saved_results
from fastad.extension.utils import StrPath

_RESULT_SUFFIXES = (".json", ".jsonl", ".ndjson")


@dataclass
class FeatureInput:
    """One video's precomputed features.

    Attributes:
        name: Name for results and error messages.
        array_or_location: An array of shape (rows, crops, feature_dim), or its location on disk.
    """

    name: str
    array_or_location: feature_files.FeatureLocation | np.ndarray

    def load(
        self, feature_reader: feature_files.FeatureReader
    ) -> tuple[np.ndarray, FeatureMetadata | None]:
        """Return the validated (rows, crops, feature_dim) array and its metadata, if any.

        Args:
            feature_reader: Reads the array if it is on disk.

        Raises:
            DataError: The features are unreadable, too large or not finite.
        """
        rows, metadata = self.array_or_location, None
        if isinstance(rows, feature_files.FeatureLocation):
            metadata = FeatureMetadata.read(rows.array_locations[0].path)
            rows = feature_reader(rows)
        if rows.shape[1] > MAX_CROP_COUNT or (len(rows) == 10 and has_crops_first([rows.shape])):
            rows = rows.swapaxes(0, 1)
        if rows.shape[1] > MAX_CROP_COUNT or SNIPPET_FRAMES * len(rows) > MAX_FRAME_COUNT:
            raise DataError(
                f"the limit is {MAX_CROP_COUNT} crops and {MAX_FRAME_COUNT:,} frames, "
                f"got features of shape {rows.shape}"
            )
        if np.isnan(compute_mean_and_checksum(rows)[0]).any():
            raise DataError(
                f"features contain NaN, infinity or values beyond {MAX_FEATURE_MAGNITUDE:g}"
            )
        return rows, metadata


type ResolvedInput = Source | FeatureInput | Result | InputError
type ScorerInput = StrPath | np.ndarray | ResolvedInput


def resolve_inputs(inputs: ScorerInput | Iterable[ScorerInput]) -> list[ResolvedInput]:
    """Expand `inputs` in order. A directory is searched for features only if it has no videos.

    A uint8 array is treated as frames, and any other array as features. An unreadable feature
    file gives an `InputError` item.
    """
    if isinstance(inputs, Source | FeatureInput | InputError):
        return [inputs]
    if isinstance(inputs, Result):
        return [*load_saved_results(inputs)]
    if isinstance(inputs, np.ndarray):
        if inputs.dtype == np.uint8:
            return [*find_sources(inputs)]
        try:
            return [FeatureInput("features", feature_files.validate_feature_array(inputs))]
        except ValueError as error:
            raise InputError("features", str(error)) from error
    if not isinstance(inputs, str | os.PathLike):
        return [resolved_input for item in inputs for resolved_input in resolve_inputs(item)]
    resolved: list[ResolvedInput] = []
    for source in find_sources(inputs):  # also expands glob patterns
        path = Path(source.name)
        if path.is_dir() and not source.size_bytes:
            files = [
                file
                for file in feature_files.list_files_recursively(path)
                if not is_label_file(file, path)
            ]
            text_files = (file for file in files if file.suffix.lower() == ".txt")
            binary_files = [file for file in files if file.suffix.lower() != ".txt"]
            resolved += (
                _find_feature_inputs(source.name, binary_files)
                or _find_feature_inputs(source.name, text_files)
                or [source]
            )
        elif path.suffix.lower() in _RESULT_SUFFIXES:
            resolved += load_saved_results(path)
        elif path.suffix.lower() in feature_files.FEATURE_SUFFIXES:
            resolved += _find_feature_inputs(source.name, [path]) or [
                InputError(source.name, "the file is empty")
            ]
        else:
            resolved.append(source)
    return resolved


def get_input_name(resolved_input: ResolvedInput) -> str:
    """Return the path or display name of `resolved_input`."""
    return resolved_input.path if isinstance(resolved_input, Result) else resolved_input.name


def list_feature_files(resolved_inputs: Iterable[ResolvedInput]) -> list[str]:
    """Return the distinct paths of the feature files among `resolved_inputs`."""
    locations = (
        item.array_or_location for item in resolved_inputs if isinstance(item, FeatureInput)
    )
    array_locations = (
        array_location
        for location in locations
        if isinstance(location, feature_files.FeatureLocation)
        for array_location in location.array_locations
    )
    return [*{str(array_location.path) for array_location in array_locations}]


def _find_feature_inputs(name: str, files: Iterable[Path]) -> list[ResolvedInput]:
    """Return one input per video in `files`. Equal names in different directories are distinct."""
    paths_by_directory, feature_inputs = dict[Path, list[Path]](), list[ResolvedInput]()
    for path in files:
        paths_by_directory.setdefault(path.parent, []).append(path)
    for paths in paths_by_directory.values():
        try:
            for video_name, array_locations in feature_files.find_feature_arrays(paths).items():
                path, key = array_locations[0]
                input_name = name if path == Path(name) else str(path)
                feature_inputs.append(
                    FeatureInput(
                        f"{input_name}:{key}" if key else input_name,
                        feature_files.create_feature_location(video_name, array_locations),
                    )
                )
        except DataError as error:
            feature_inputs.append(InputError(name, str(error).removeprefix(f"{name}: ")))
    return feature_inputs
