"""Discovery and lazy reading of feature files (.npy, .txt, .npz and HDF5)."""

import mmap
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cade.errors import DataError
from fastad.extension.utils import get_error_message

_ARCHIVE_SUFFIXES = (".npz", ".h5", ".hdf5")
FEATURE_SUFFIXES = (".npy", ".txt", *_ARCHIVE_SUFFIXES)
_SUFFIX_PATTERN = re.compile(r"(_i3d|_c(?=\.txt))?(\.(npy|txt|mp4|avi|mkv|mov))*$", re.IGNORECASE)
_MAX_MEMBER_BYTES = 2**33  # UCF-Crime's longest video takes 5 GB with ten crops
_CROP_PATTERN = re.compile(r"__(\d)$")


class ArrayLocation(NamedTuple):
    """The address of one stored array.

    Attributes:
        path: A feature file or archive.
        key: Member name within an archive, or "" for a single-array file.
    """

    path: Path
    key: str = ""


class FeatureLocation(NamedTuple):
    """The address of one video's features.

    Attributes:
        array_locations: One array, or one array per crop.
        has_crops_first: Whether the stored shape is (crops, rows, feature_dim).
    """

    array_locations: tuple[ArrayLocation, ...]
    has_crops_first: bool = False


def parse_video_name(text: str) -> str:
    """Return the video name in the path `text`, without directories, crop number or suffixes."""
    return _CROP_PATTERN.sub("", _parse_stem(text))


def _parse_stem(text: str) -> str:
    return _SUFFIX_PATTERN.sub("", re.split(r"[/\\]", text.strip())[-1])


def list_files_recursively(directory: Path) -> list[Path]:
    """List the non-hidden files under `directory`, in sorted order.

    Symbolic links are followed, since large features are often stored elsewhere.
    """
    paths, visited = [], set()
    for parent, subdirectories, file_names in os.walk(directory, followlinks=True):
        subdirectories[:] = sorted(name for name in subdirectories if not name.startswith("."))
        if (real_path := os.path.realpath(parent)) in visited:
            subdirectories.clear()
        else:
            paths += [Path(parent, name) for name in sorted(file_names) if not name.startswith(".")]
        visited.add(real_path)
    return paths


def find_feature_arrays(files: Iterable[Path]) -> dict[str, list[ArrayLocation]]:
    """Return the candidate feature arrays in `files`, keyed by case-folded video name."""
    locations_by_name = defaultdict(list)
    for path in files:
        if path.suffix.lower() in _ARCHIVE_SUFFIXES:
            with _translate_read_errors(ArrayLocation(path)), _open_archive(path) as archive:
                for key in archive:
                    locations_by_name[parse_video_name(key).casefold()].append(
                        ArrayLocation(path, key)
                    )
        elif path.suffix.lower() in FEATURE_SUFFIXES:
            locations_by_name[parse_video_name(path.name).casefold()].append(ArrayLocation(path))
    return locations_by_name


def create_feature_location(name: str, array_locations: list[ArrayLocation]) -> FeatureLocation:
    """Combine the `array_locations` of the video `name`, in crop order.

    Raises:
        DataError: There are several arrays, and they are not distinct crops.
    """
    crop_matches = [
        _CROP_PATTERN.search(_parse_stem(array_location.key or array_location.path.name))
        for array_location in array_locations
    ]
    crop_numbers = {match[1] for match in crop_matches if match}
    if len(array_locations) > 1 and len(crop_numbers) < len(array_locations):
        raise DataError(
            f"{name} has features in both {array_locations[0].path} and {array_locations[-1].path}"
        )
    return FeatureLocation(
        tuple(
            sorted(
                array_locations,
                key=lambda array_location: array_location.key or array_location.path.name,
            )
        )
    )


type FeatureReader = Callable[[FeatureLocation], np.ndarray]


def read_features(locations: Iterable[FeatureLocation]) -> Iterator[np.ndarray]:
    """Yield an array of shape (rows, crops, feature_dim) for each of `locations`."""
    with open_feature_reader() as feature_reader:
        yield from map(feature_reader, locations)


@contextmanager
def open_feature_reader() -> Iterator[FeatureReader]:
    """Yield a function that reads a video's features as (rows, crops, feature_dim).

    An .npy file is memory-mapped. Archives stay open between calls, since opening one reads its
    whole member list. The function raises `DataError` for an unreadable file.
    """
    archives: dict[Path, Any] = {}

    def read_array(array_location: ArrayLocation) -> np.ndarray:
        with _translate_read_errors(array_location):
            if not array_location.key:
                return validate_feature_array(_read_array_file(array_location.path))
            if array_location.path not in archives:
                if len(archives) == 64:  # stay below the file descriptor limit
                    stack.close()
                    archives.clear()
                archives[array_location.path] = stack.enter_context(
                    _open_archive(array_location.path)
                )
            return validate_feature_array(
                _read_archive_member(archives[array_location.path], array_location.key)
            )

    def read_video_features(location: FeatureLocation) -> np.ndarray:
        crops = [read_array(array_location) for array_location in location.array_locations]
        if len({crop.shape for crop in crops}) > 1:
            raise DataError(
                f"{location.array_locations[0].path}: the crops of this video differ in shape"
            )
        array = crops[0] if len(crops) == 1 else np.concatenate(crops, 1)
        return array.swapaxes(0, 1) if location.has_crops_first else array

    with ExitStack() as stack:
        yield read_video_features


def release_mmap_pages(array: np.ndarray) -> None:
    """Release the resident pages of `array` if it is memory-mapped."""
    buffer: Any = array
    while isinstance(buffer, np.ndarray):
        buffer = buffer.base
    if isinstance(buffer, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED"):
        buffer.madvise(mmap.MADV_DONTNEED)


def read_frame_labels(path: Path) -> np.ndarray:
    """Read the .npy file of 0/1 labels at `path` as a bool array of shape (frames,)."""
    with _translate_read_errors(ArrayLocation(path)):
        labels = np.lib.format.open_memmap(path, "r").squeeze()
        if labels.ndim != 1 or not np.isin(labels, (0, 1)).all():
            raise ValueError("expected a 0 or 1 for each frame")
        return np.array(labels, bool)


def _read_array_file(path: Path) -> np.ndarray:
    if path.suffix.lower() == ".npy":
        return np.lib.format.open_memmap(path, "r")
    if not (text := path.read_text("utf-8-sig").strip()):
        raise ValueError("the file is empty")
    return np.loadtxt(text.splitlines(), np.float32, ndmin=2)


def _read_archive_member(archive: Any, key: str) -> np.ndarray:
    """Read the member `key` into memory, rejecting external references and oversized arrays.

    The size is checked first, since a small archive can declare an array of any size.
    """
    if isinstance(archive, np.lib.npyio.NpzFile):
        assert archive.zip
        size_bytes = archive.zip.getinfo(f"{key}.npy").file_size
    else:
        import h5py

        if not isinstance(archive.get(key, getlink=True), h5py.HardLink):
            raise ValueError("expected an HDF5 dataset, got a link")
        if not isinstance(member := archive[key], h5py.Dataset):
            raise ValueError("expected an HDF5 dataset, got a group")
        if member.external or member.is_virtual:
            raise ValueError("the HDF5 dataset is stored in another file")
        size_bytes = member.nbytes
    if size_bytes > _MAX_MEMBER_BYTES:
        raise ValueError(
            f"the array exceeds {_MAX_MEMBER_BYTES // 2**30} GB; save it as an .npy file"
        )
    return np.asarray(archive[key])


def validate_feature_array(array: np.ndarray) -> np.ndarray:
    """Return `array` with shape (rows, crops, feature_dim), adding the crop axis if absent.

    Raises:
        ValueError: `array` is empty, not numeric, or not 2- or 3-dimensional.
    """
    if array.ndim not in (2, 3) or not array.size or array.dtype.kind not in "fiu":
        raise ValueError(
            "expected a numeric array of shape (snippets, features) or "
            f"(snippets, crops, features), got {array.dtype} of shape {array.shape}"
        )
    return array if array.ndim == 3 else array[:, None]


@contextmanager
def _open_archive(path: Path) -> Iterator[Mapping[str, Any]]:
    if path.suffix.lower() == ".npz":
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            yield archive
    else:
        import h5py

        with h5py.File(path, "r") as archive:
            yield archive


@contextmanager
def _translate_read_errors(array_location: ArrayLocation) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # NumPy, zipfile and h5py raise many types on a corrupt file
        location_text = (
            f"{array_location.path}, {array_location.key}"
            if array_location.key
            else array_location.path
        )
        raise DataError(f"{location_text}: cannot be read ({get_error_message(error)})") from error
