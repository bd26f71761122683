from collections.abc import Iterator

from numpy import ndarray

type _Box = tuple[int, int, int, int]
type _Bounds = tuple[float, float, float, float]
type _Point = tuple[float, float, float, float, float]

MASK_WIDTH: int
MASK_HEIGHT: int
EDGE_BIT_COUNT: int
TICKS_PER_SECOND: int
RECORD_HEADER_FORMAT: str

class Region:
    """A part of the frame.

    Args:
        mask: `MASK_HEIGHT` rows of `MASK_WIDTH` bytes, which span the frame; nonzero inside.
    """

    def __init__(self, mask: bytes) -> None: ...
    @property
    def bounds(self) -> _Bounds:
        """Its left, top, right and bottom edges, as fractions of the frame."""

    def measure_cells(self, bounds: _Bounds, shape: tuple[int, int]) -> list[float]:
        """Return the region's fraction of each cell, by rows, of a grid of `shape` in `bounds`."""

class VisitFinder:
    """Finds when an object is in `region`, from the time `start` until before `end`.

    An object is in the region while the core of its box touches it: the middle half of its width,
    and the lower three quarters of its height. Boxes are interpolated linearly between points.

    A trajectory has a little-endian uint64 for each point. From the lowest bit, it holds the box's
    left, top, right and bottom edges as fractions of the frame, in `EDGE_BIT_COUNT` bits each, and
    then the time since the previous point, in `TICKS_PER_SECOND`.
    """

    def __init__(
        self, region: Region, start: float, end: float, frame_size: tuple[int, int]
    ) -> None: ...
    def find_visit(
        self, trajectory: bytes, time: float, peak: float = 0, box: tuple[int, ...] = ()
    ) -> tuple[float, float, float, _Box] | None:
        """Return the visit of a `trajectory` that starts at `time`, or None if it has none.

        If there is a `box`, and its time `peak` is in the time range, they are the visit's peak.

        Returns:
            The start of the first stay in the region that overlaps the time range, the end of the
            last, and the peak, at which the region shows the object best, all in seconds after
            `time`; and (x, y, width, height) at the peak, in pixels of `frame_size`.
        """

class TrackSelector:
    """Counts the tracks that have a visit, and lists the first of them. Ties are in order of ID.

    Args:
        finders: Finders by camera ID. Other cameras' tracks do not match.
        by_score: Order matches by descending score, instead of by the start of their visit.
        limit: The most matches to list. It may be infinite.
        max_count: Above this count, tracks that cannot be listed are not tested or counted.
    """

    def __init__(
        self, finders: dict[int, VisitFinder], by_score: bool, limit: float, max_count: float
    ) -> None: ...
    @property
    def match_count(self) -> int: ...
    def scan_block(self, block: bytes) -> None:
        """Add the tracks of `block`.

        Args:
            block: Records, each of a `RECORD_HEADER_FORMAT` (time, `find_track_cells`, score, track
                ID, camera ID, point count) and a trajectory.

        Raises:
            ValueError: `block` is truncated.
        """

    def iterate_track_ids(self) -> Iterator[int]:
        """Yield the IDs of the listed matches, in order."""

def round_seconds(seconds: float) -> float:
    """Return `round(seconds, 2)`, in a tenth of the time."""

def decode_points(trajectory: bytes, time: float, frame_size: tuple[int, int]) -> list[_Point]:
    """Return each (time, x, y, width, height) of `trajectory`, which starts at `time` seconds."""

def trace_overlap(
    points: list[_Point], start: float, end: float, step: float, box: _Box, margin: float
) -> tuple[float, float, float, _Point] | None:
    """Sample the track `points` every `step` seconds from `start` to `end`, while it exists.

    A sample's overlap is the fraction of `box` that it covers, plus that of `box` widened by
    `margin` pixels.

    Returns:
        The integral of the overlap in seconds, the first and the last time with any, and the sample
        with the most; or None if there is no overlap.
    """

def count_levels(levels: bytes, mask: bytes, low: int, high: int) -> int:
    """Return how many of `levels`, where `mask` is 1, are from `low` to `high` inclusive."""

def count_changed_cells(
    before: bytes, after: bytes, mask: bytes, column_count: int, tolerance: int
) -> int:
    """Return in how many cells of `mask` two images differ by over `tolerance` levels.

    The median difference of every third row and column is subtracted first.
    """

def find_track_cells(trajectory: bytes) -> int:
    """Return a bit for each of 8x8 cells of the frame that the core of `trajectory` may touch."""

def select_points(points: ndarray, box_tolerance: float, frame_tolerance: float) -> list[int]:
    """Return the ascending indexes of the `points` that Douglas-Peucker simplification keeps.

    Args:
        points: Rows of (time, left, top, right, bottom), float64, in time order.
        box_tolerance: The error that interpolation may make in an edge, as a fraction of the box.
        frame_tolerance: A further allowed error, in the units of the edges.
    """
