"""Readers of per-frame labels and pixel masks, in the layouts of the public datasets."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fastad.errors import FastadError, LabelError, get_error_message
from fastad.labels.name_matching import NameMatcher
from fastad.preprocessing.roi import NormalizedRect
from fastad.sources.discovery import list_visible_paths, select_longest_image_sequence
from fastad.video.image_decoder import ImageDecoder
from fastad.video.media_stream import LumaExtractor

_AVENUE_FILE_PATTERN = re.compile(r"(\d+)_label\.mat")


class MapGrid(NamedTuple):
    """The position of an anomaly map's cells in the frame.

    Attributes:
        shape: The number of rows and columns of cells.
        crop: The part of the frame that the cells cover.
    """

    shape: tuple[int, int]
    crop: NormalizedRect


SINGLE_CELL_GRID = MapGrid((1, 1), NormalizedRect())


def read_frame_annotations(
    path: Path, name_matcher: NameMatcher, map_grid: MapGrid
) -> dict[int, np.ndarray]:
    """Read per-frame labels or masks.

    Args:
        path: NAME.npy, an .npz archive of such arrays, Avenue's N_label.mat, UCSD's NAME_gt image
            directory, or a directory that contains any of these.
        name_matcher: Maps each NAME or N to a recording.
        map_grid: The grid on which mask pixels are counted.

    Returns:
        By recording index, either bool labels of shape (frame_count,), or int32 counts of abnormal
        pixels of shape (frame_count, cell_count + 1), whose last column is for pixels outside the
        crop.

    Raises:
        LabelError: There are no annotations, one is invalid or unmatched, or a recording has two.
    """
    is_collection = path.is_dir() and not path.name.endswith("_gt")
    annotations: dict[int, np.ndarray] = {}
    for entry in map(Path, list_visible_paths(path)) if is_collection else [path]:
        try:
            for index, array in _read_entry(entry, name_matcher, map_grid):
                if index in annotations:
                    raise LabelError(f"{entry}: {name_matcher.paths[index]} is labeled twice")
                annotations[index] = array
        except FastadError:
            raise
        except Exception as error:  # NumPy, zipfile and SciPy raise many types on corrupt files
            raise LabelError(f"{entry}: cannot be read ({get_error_message(error)})") from error
    if not annotations:
        raise LabelError(f"{path}: found no .npy, .npz, N_label.mat or NAME_gt labels")
    return annotations


def _read_entry(
    path: Path, name_matcher: NameMatcher, map_grid: MapGrid
) -> Iterator[tuple[int, np.ndarray]]:
    location, suffix = str(path), path.suffix.lower()
    if suffix == ".npy":
        yield (
            name_matcher.resolve_index(path.stem, location),
            _convert_label_array(np.load(path, mmap_mode="r"), map_grid),
        )
    elif suffix == ".npz":
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            for name in archive.files:
                yield (
                    name_matcher.resolve_index(name, location),
                    _convert_label_array(archive[name], map_grid),
                )
    elif match := _AVENUE_FILE_PATTERN.fullmatch(path.name.lower()):
        yield (
            name_matcher.resolve_numbered_index(int(match[1]), location),
            _count_mask_pixels(_read_avenue_masks(path), map_grid),
        )
    elif path.name.endswith("_gt") and path.is_dir():
        yield (
            name_matcher.resolve_index(path.name[:-3], location),
            _count_mask_pixels(_read_image_masks(path), map_grid),
        )


def _convert_label_array(array: np.ndarray, map_grid: MapGrid) -> np.ndarray:
    if array.ndim == 3:
        return _count_mask_pixels(array, map_grid)
    if array.ndim == 0 or array.size != max(array.shape) or not np.isin(array, (0, 1)).all():
        raise ValueError(
            "expected one 0 or 1 per frame, or masks of shape (frames, height, width), "
            f"got {array.dtype} {array.shape}"
        )
    return np.array(array, bool).ravel()


def _read_avenue_masks(path: Path) -> Iterable[np.ndarray]:
    from scipy.io.matlab import MatReadError, loadmat

    try:
        cell_array = loadmat(path, variable_names=["volLabel"]).get("volLabel")
    except (MatReadError, NotImplementedError, TypeError, IndexError) as error:
        raise ValueError("not a MATLAB file of version 7 or earlier") from error
    if cell_array is None or cell_array.dtype != object:
        raise ValueError("the cell array volLabel is missing")
    return cell_array.ravel()


def _read_image_masks(directory: Path) -> Iterator[np.ndarray]:
    decode_image, extract_luma = ImageDecoder(), LumaExtractor(str(directory))
    for path in select_longest_image_sequence(list_visible_paths(directory)):
        if (frame := decode_image(path)) is None:
            raise ValueError(f"{Path(path).name} is corrupt")
        decoded_frame = extract_luma(frame)
        yield decoded_frame.luma > (16 if decoded_frame.is_limited_range else 0)


def _count_mask_pixels(masks: Iterable[np.ndarray], map_grid: MapGrid) -> np.ndarray:
    """Count each mask's nonzero pixels per cell, and in a last column those outside the crop.

    An anomaly map is constant within a cell, so the pixel-level metric needs only these counts.
    """
    row_count, column_count = map_grid.shape
    pixel_counts = []
    for mask in masks:
        height, width = mask.shape
        left, top, right, bottom = map_grid.crop.to_pixels(width, height)
        y, x = np.divmod(np.flatnonzero(mask), width)
        row = (2 * (y - top) + 1) * row_count // (2 * (bottom - top))
        column = (2 * (x - left) + 1) * column_count // (2 * (right - left))
        is_inside = (row >= 0) & (row < row_count) & (column >= 0) & (column < column_count)
        cell_indexes = np.where(is_inside, row * column_count + column, row_count * column_count)
        pixel_counts.append(
            np.bincount(cell_indexes, minlength=row_count * column_count + 1).astype(np.int32)
        )
    return np.array(pixel_counts, np.int32).reshape(-1, row_count * column_count + 1)
