"""The log of a scene's lasting changes, which a search reads instead of the video.

Images have the cells and log levels of the stable image; see `fastad_ext.stationary`. They are
bytes, one for each cell by rows, so that a search needs no NumPy.
"""

from enum import IntFlag, StrEnum
from typing import NamedTuple

MIN_STATE_SECONDS = 10.0
LATENCY_SECONDS = 0.5  # from the middle of a stable image's interval to its time
LEVEL_TOLERANCE = 10  # log levels; as for foreground
BLACK_LEVEL = 1  # also that of a masked cell
MIN_CELL_COUNT = 4  # of a change

type Bounds = tuple[float, float, float, float]  # left, top, right, bottom as fractions of a frame


class CellGrid(NamedTuple):
    """An image of `shape` (rows, cols), which covers `bounds` of the frame."""

    bounds: Bounds
    shape: tuple[int, int]

    def crop(self, box: tuple[int, int, int, int]) -> CellGrid:
        """Return the part of the grid in `box`, (x, y, width, height) in cells."""
        (left, top, right, bottom), (x, y, width, height) = self.bounds, box
        cell_width, cell_height = (right - left) / self.shape[1], (bottom - top) / self.shape[0]
        left, top = left + x * cell_width, top + y * cell_height
        bounds = left, top, left + width * cell_width, top + height * cell_height
        return CellGrid(bounds, (height, width))


class ChangeKind(StrEnum):
    """Whether the changed area gained an outline, lost one, or neither."""

    APPEARED = "appeared"
    DISAPPEARED = "disappeared"
    REPLACED = "replaced"


class ChangeFlag(IntFlag):
    """What is uncertain about a change. The index stores the values."""

    BRIEF_BEFORE = 1  # the old state was seen only briefly, at the start of a span
    BRIEF_AFTER = 2  # the new state was seen only briefly, at the end of a span
    AMBIGUOUS = 4  # light or foliage may be the cause, unless a track explains it
    COMPARED = 8  # it was found by comparing the snapshots of two spans
    UNOBSERVED = 16  # time passed between those spans, so no track shows it


class SceneChange(NamedTuple):
    """One area that went from one static state to another. Times are in seconds.

    Attributes:
        before: The last time that shows the old state unobstructed.
        onset: When the new state began to be visible.
        after: The first time that shows the new state unobstructed.
        kind: What happened to the area's outline.
        flags: What remains in doubt.
        grid: The area's bounding box.
        planes: Three images of `grid`: the old levels, the new levels and `mask`.
    """

    before: float
    onset: float
    after: float
    kind: ChangeKind
    flags: ChangeFlag
    grid: CellGrid
    planes: bytes

    @property
    def mask(self) -> bytes:
        """The image of `grid` that is 1 in the area, and otherwise 0."""
        return self.planes[len(self.planes) // 3 * 2 :]

    def shift(self, seconds: float) -> SceneChange:
        """Return a copy with `seconds` added to its times."""
        return self._replace(
            before=self.before + seconds, onset=self.onset + seconds, after=self.after + seconds
        )


class Snapshot(NamedTuple):
    """The background at one time of a span, which is an interval of uninterrupted observation.

    Attributes:
        start: The time of the span's previous snapshot in seconds, or the span's start.
        end: When it was taken.
        opens_span: Whether it is the span's first.
        grid: The part of the frame that was analyzed.
        levels: The image of `grid`.
        ages: Two more images: how many seconds before `end` each cell was first and last seen
            unobstructed, up to 255.
    """

    start: float
    end: float
    opens_span: bool
    grid: CellGrid
    levels: bytes
    ages: bytes

    def shift(self, seconds: float) -> Snapshot:
        """Return a copy with `seconds` added to its times."""
        return self._replace(start=self.start + seconds, end=self.end + seconds)


class ChangeLog(NamedTuple):
    """The records that some consecutive frames added to the log.

    Attributes:
        records: The final records.
        provisional_records: What would follow if the footage ended here. The next `ChangeLog` of
            the same logger supersedes them.
    """

    records: list[SceneChange | Snapshot]
    provisional_records: list[SceneChange | Snapshot]

    def shift(self, seconds: float) -> ChangeLog:
        """Return a copy with `seconds` added to its times."""
        return ChangeLog(
            [record.shift(seconds) for record in self.records],
            [record.shift(seconds) for record in self.provisional_records],
        )
