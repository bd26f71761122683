"""Anomalous regions of frames, stored by column."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from fastad.core.observations import find_frame_records
from fastad.utils.runs import detect_run_starts

# The dtype of each column, and the shape of one detection's value.
DETECTION_COLUMNS: dict[str, tuple[type, tuple[int, ...]]] = {
    "frame_index": (np.int64, ()),
    "box": (np.uint16, (4,)),
    "score": (np.float32, ()),
    "reason_index": (np.uint8, ()),
    "speed_ratio": (np.float16, ()),
    "object_id": (np.int32, ()),
    "owner_id": (np.int32, ()),
    "age_seconds": (np.float32, ()),
    "age_frames": (np.int32, ()),
}
# These columns take no memory unless they are given.
_COLUMN_DEFAULTS = {"object_id": -1, "owner_id": -1, "age_seconds": 0, "age_frames": 0}


class _DefaultColumn:
    """A descriptor that supplies a read-only column of defaults to an instance without it."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._value = np.array(_COLUMN_DEFAULTS[name], DETECTION_COLUMNS[name][0]).tobytes()
        self._dtype = DETECTION_COLUMNS[name][0]

    def __get__(self, detections: Detections | None, owner: type) -> Any:
        if detections is None:
            return None  # the default of the constructor's parameter
        return np.ndarray(len(detections), self._dtype, self._value, strides=(0,))


def _create_default_column() -> Any:
    return _DefaultColumn()


class Reason(NamedTuple):
    """An explanation of why a region is anomalous.

    Attributes:
        cue: The value of `Event.cue`.
        template: Format string of `Event.reason`, which may contain `{speed_ratio}`.
    """

    cue: str
    template: str

    def format_text(self, speed_ratio: float) -> str:
        """Return `template` with `speed_ratio`, rounded for display."""
        rounded_ratio = max(1.1, round(speed_ratio, 1 if speed_ratio < 3 else 0))
        return self.template.format(speed_ratio=rounded_ratio)


@dataclass(frozen=True, eq=False)
class Detections:
    """Anomalous regions, any number per frame, in frame order.

    The first detection of a frame is its strongest, and has the frame's score. Detections are not
    thresholded; select with a mask, as in `detections[detections.score > threshold]`.

    Attributes:
        frame_index: 0-based frame indexes, int64 of shape (count,), non-decreasing.
        box: (x, y, width, height), uint16 of shape (count, 4). The unit is pixels as a player
            displays the frame, or anomaly map cells in the output of a method.
        score: Anomaly scores, float32 of shape (count,).
        reason_index: Indexes into `reasons`, uint8 of shape (count,).
        speed_ratio: Factor by which motion is faster or slower than normal, float16 of shape
            (count,). It is meaningful only where `cue` is "speed".
        reasons: The explanations that the method can give.
        object_id: The number of the detection's track within its recording or camera, or -1; int32
            of shape (count,).
        owner_id: For something left or removed, the track that brought or took it, and otherwise
            -1; int32 of shape (count,).
        age_seconds: How long before its frame the detection's event starts, float32 of shape
            (count,). It is 0 unless the anomaly is confirmed after a delay.
        age_frames: The same interval in frames, int32 of shape (count,).

    Raises:
        ValueError: A column has the wrong shape, `frame_index` decreases, or a `reason_index` is
            out of range.
    """

    frame_index: np.ndarray
    box: np.ndarray
    score: np.ndarray
    reason_index: np.ndarray
    speed_ratio: np.ndarray
    reasons: tuple[Reason, ...] = field(repr=False)
    object_id: np.ndarray = _create_default_column()  # noqa: RUF009
    owner_id: np.ndarray = _create_default_column()  # noqa: RUF009
    age_seconds: np.ndarray = _create_default_column()  # noqa: RUF009
    age_frames: np.ndarray = _create_default_column()  # noqa: RUF009

    def __post_init__(self) -> None:
        count = np.size(self.frame_index)
        for name, (dtype, item_shape) in DETECTION_COLUMNS.items():
            if name in _COLUMN_DEFAULTS and vars(self).get(name) is None:
                vars(self).pop(name, None)
                continue
            column: np.ndarray = np.asarray(getattr(self, name), dtype)
            if column.shape != (shape := (count, *item_shape)):
                raise ValueError(f"{name} must have shape {shape}, got {column.shape}")
            object.__setattr__(self, name, column)
            if name in _COLUMN_DEFAULTS and (column == _COLUMN_DEFAULTS[name]).all():
                del vars(self)[name]
        if (is_decreasing := self.frame_index[1:] < self.frame_index[:-1]).any():
            previous, current = self.frame_index[is_decreasing.argmax() :][:2]
            raise ValueError(f"frame_index must not decrease, got {current} after {previous}")
        if len(self) and (max_index := self.reason_index.max()) >= len(self.reasons):
            raise ValueError(f"reason_index must be less than {len(self.reasons)}, got {max_index}")

    @classmethod
    def empty(cls) -> Detections:
        """Return an instance with no detections."""
        return _EMPTY

    @classmethod
    def concatenate(cls, parts: Iterable[Detections]) -> Detections:
        """Join `parts` in frame order. Within a frame, those of earlier parts come first.

        Raises:
            ValueError: The parts have different `reasons`.
        """
        parts = [part for part in parts if len(part)]
        if len(parts) < 2:
            return parts[0] if parts else cls.empty()
        if len(distinct_reasons := {part.reasons for part in parts}) > 1:
            raise ValueError(f"parts must have equal reasons, got {len(distinct_reasons)} sets")
        columns = {
            name: np.concatenate([getattr(part, name) for part in parts])
            for name in DETECTION_COLUMNS
            if any(name in vars(part) for part in parts)
        }
        if (columns["frame_index"][1:] < columns["frame_index"][:-1]).any():
            order = columns["frame_index"].argsort(kind="stable")
            columns = {name: column[order] for name, column in columns.items()}
        return parts[0]._replace_columns(**columns)

    def __len__(self) -> int:
        return len(self.frame_index)

    def __getitem__(self, index: int | slice | np.ndarray) -> Detections:
        """Select by integer, slice, bool mask or non-decreasing index array. A slice is a view."""
        selector = [index] if isinstance(index, int | np.integer) else index
        selection = self._select_rows(selector)
        if isinstance(index, slice):
            keeps_order = index.step is None
        else:
            keeps_order = isinstance(index, np.ndarray) and index.dtype == bool and index.ndim == 1
        if not keeps_order:
            selection.__post_init__()
        return selection

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Detections):
            return NotImplemented
        return (self.reasons == other.reasons or not self) and all(
            np.array_equal(getattr(self, name), getattr(other, name)) for name in DETECTION_COLUMNS
        )

    __hash__ = None  # type: ignore[assignment]

    @property
    def cue(self) -> list[str]:
        """The machine-readable category of each detection's reason."""
        return [self.reasons[index].cue for index in self.reason_index.tolist()]

    @property
    def reason(self) -> list[str]:
        """The human-readable explanation of each detection."""
        pairs = zip(self.reason_index.tolist(), self.speed_ratio.tolist(), strict=True)
        return [self.reasons[index].format_text(speed_ratio) for index, speed_ratio in pairs]

    def slice_frames(self, start: int, stop: int) -> Detections:
        """Return a view of the detections with `start <= frame_index < stop`."""
        first, last = self.frame_index.searchsorted([start, stop]).tolist()
        return self if last - first == len(self) else self[first:last]

    def shift_frames(self, offset: int) -> Detections:
        """Return the detections with `offset` added to `frame_index`, sharing the other columns."""
        if not (offset and self):
            return self
        return self._replace_columns(frame_index=self.frame_index + np.int64(offset))

    def take_frames(self, frame_indexes: np.ndarray) -> Detections:
        """Return detections in which frame `i` has those of frame `frame_indexes[i]`."""
        if not self:
            return self
        indexes, new_frame_index = find_frame_records(self.frame_index, frame_indexes)
        return self._select_rows(indexes)._replace_columns(frame_index=new_frame_index)

    def select_strongest(self) -> Detections:
        """Return the first detection of each frame that has any."""
        return self[detect_run_starts(self.frame_index)]

    def _select_rows(self, selector: slice | list[int] | np.ndarray) -> Detections:
        return self._replace_columns(
            **{
                name: getattr(self, name)[selector]
                for name in DETECTION_COLUMNS
                if name in vars(self)
            }
        )

    def _replace_columns(self, **columns: np.ndarray) -> Detections:
        """Return a copy with `columns`, skipping validation, which costs more than most updates."""
        detections = object.__new__(Detections)
        vars(detections).update(vars(self), **columns)
        return detections


_EMPTY = Detections(
    **{name: np.zeros((0, *item_shape)) for name, (_, item_shape) in DETECTION_COLUMNS.items()},
    reasons=(),
)
