"""Simplification of trajectories, and the loops of a search. It loads no NumPy."""

from fastad_ext._visits import (
    EDGE_BIT_COUNT,
    MASK_HEIGHT,
    MASK_WIDTH,
    RECORD_HEADER_FORMAT,
    TICKS_PER_SECOND,
    Region,
    TrackSelector,
    VisitFinder,
    count_changed_cells,
    count_levels,
    decode_points,
    find_track_cells,
    round_seconds,
    select_points,
    trace_overlap,
)

__all__ = [
    "EDGE_BIT_COUNT",
    "MASK_HEIGHT",
    "MASK_WIDTH",
    "RECORD_HEADER_FORMAT",
    "TICKS_PER_SECOND",
    "Region",
    "TrackPoint",
    "TrackSelector",
    "VisitFinder",
    "count_changed_cells",
    "count_levels",
    "decode_points",
    "find_track_cells",
    "round_seconds",
    "select_points",
    "trace_overlap",
]

type TrackPoint = tuple[float, float, float, float, float]  # time, x, y, width, height
