"""The arrays in which an index stores a scan's frames. See docs/formats.md."""

import numpy as np

from fastad.core.detections import Detections, Reason
from fastad.core.frame_scores import FrameScores
from fastad.core.observations import Observations
from fastad.core.score_rows import SCORE_ROW_DTYPE
from fastad.model import Model
from fastad.schemas.resume import (
    DETECTION_ARRAYS,
    OBSERVATION_PREFIX,
    RELEASE_0_3_ROW_FIELDS,
    ROW_ARRAYS,
)
from fastad.scoring.sequence_scorer import is_blank


def encode_frames(frames: FrameScores) -> dict[str, np.ndarray]:
    """Return the arrays that store `frames`, which are numbered from 0, by name."""
    return (
        {
            name: np.ascontiguousarray(frames.rows[field_name], dtype)
            for field_name, (name, dtype) in ROW_ARRAYS.items()
        }
        | {
            name: np.ascontiguousarray(getattr(frames.detections, field_name), dtype)
            for field_name, (name, dtype) in DETECTION_ARRAYS.items()
            if field_name in vars(frames.detections)
        }
        | {
            f"{OBSERVATION_PREFIX}{table_name}.{index:03}.{field_name}": table[field_name].copy()
            for table_name, table in frames.observations.items()
            for index, field_name in enumerate(table.dtype.names or ())
        }
    )


def decode_frames(
    arrays: dict[str, np.ndarray], model: Model, frame_sizes: list[tuple[int, int]]
) -> FrameScores:
    """Return the frames that `arrays` store, in the current layout or that of release 0.3.0.

    Args:
        arrays: The arrays of one scan, by name.
        model: The model that scored the frames.
        frame_sizes: The distinct (width, height) values of the frames, in order of appearance.
    """
    if "rows" in arrays:
        return _migrate_rows(arrays["rows"].view(RELEASE_0_3_ROW_FIELDS), model, frame_sizes)
    return decode_columns(arrays, model.method.reasons)


def decode_columns(arrays: dict[str, np.ndarray], reasons: tuple[Reason, ...]) -> FrameScores:
    """Return the frames that `arrays` store in the current layout, given their `reasons`."""
    rows = np.empty(len(arrays[ROW_ARRAYS["time"][0]]), SCORE_ROW_DTYPE)
    for field_name, (name, _) in ROW_ARRAYS.items():
        rows[field_name] = arrays[name]
    columns = {
        field: arrays[name] for field, (name, _) in DETECTION_ARRAYS.items() if name in arrays
    }
    detections = Detections(**columns, reasons=reasons)
    return FrameScores(rows, detections, observations=_decode_observations(arrays))


def _decode_observations(arrays: dict[str, np.ndarray]) -> Observations:
    columns_by_table: dict[str, dict[str, np.ndarray]] = {}
    for name in sorted(name for name in arrays if name.startswith(OBSERVATION_PREFIX)):
        table_name, _, field_name = name.removeprefix(OBSERVATION_PREFIX).rsplit(".", 2)
        columns_by_table.setdefault(table_name, {})[field_name] = arrays[name]
    tables = {}
    for table_name, columns in columns_by_table.items():
        dtype = [(name, column.dtype, column.shape[1:]) for name, column in columns.items()]
        tables[table_name] = np.empty(len(columns["frame_index"]), dtype)
        for name, column in columns.items():
            tables[table_name][name] = column
    return Observations(tables)


def _migrate_rows(
    old_rows: np.ndarray, model: Model, frame_sizes: list[tuple[int, int]]
) -> FrameScores:
    """Convert rows of release 0.3.0, which hold only each frame's strongest detection."""
    rows, boxes = np.empty(len(old_rows), SCORE_ROW_DTYPE), old_rows["box"]
    for field_name in "time", "score", "v", "activity":
        rows[field_name] = old_rows[field_name]
    rows["duration"], rows["view_state"] = old_rows["length"], old_rows["camera"]
    # Only a static frame's size is used, and its stored box is the whole crop at that size.
    rows["frame_size"] = frame_sizes[0]
    for frame_size in frame_sizes[1:]:
        crop_box = model.roi.to_pixel_boxes(np.array([[0, 0, 1, 1]]), (1, 1), frame_size)
        rows["frame_size"][(boxes == crop_box).all(axis=1)] = frame_size
    is_detected = ((rows["score"] > 0) | boxes[:, 2:].any(axis=1)) & ~is_blank(rows)
    columns = (old_rows[name][is_detected] for name in ("box", "score", "reason", "times"))
    box, score, reason_index, speed_ratio = columns
    detections = Detections(
        np.flatnonzero(is_detected), box, score, reason_index, speed_ratio, model.method.reasons
    )
    return FrameScores(rows, detections)
