"""Measurements that decide whether a static region is an object, and who brought or took it."""

from typing import NamedTuple

import numpy as np

from fastad.methods.objects.stationary.background import LongTermBackground
from fastad.methods.objects.stationary.regions import (
    MIN_SMALL_EDGE_RATIO,
    SMALL_CELL_COUNT,
    Change,
    classify_change,
)
from fastad_ext.stationary import LOG_LEVELS, Region

_MAX_CARRIED_HEIGHT_RATIO = 0.65  # relative to the track; a taller object is the tracked one
_VISIT_SECONDS = 1.0
_MAX_FRAGMENT_CELLS = 30
# Limits for a change that no track explains, which is more often a lamp or an overlay.
_MIN_UNOWNED_EDGE_RATIO, _MAX_UNOWNED_AREA_FRACTION = 2.5, 0.12
_MIN_UNOWNED_EDGE_STEP = 22  # log levels; about 40% brighter or darker
_MIN_LAMP_LEVEL, _MAX_NIGHT_LEVEL = LOG_LEVELS[235], LOG_LEVELS[60]
_OVERLAY_BAND_FRACTION = 0.15  # of the image's height, at its top and bottom


class Evidence(NamedTuple):
    """What is known about a region. Times are in seconds.

    Attributes:
        core: The region without its shadow.
        change: The cause, according to its outline and texture.
        edge_ratio: See `classify_change`.
        edge_step: The larger step across its outline, before or after, in log levels.
        start_time: When it appeared.
        owner_id: The track that covered it just before, or -1.
        height_ratio: Its height relative to that track's, or 0.
        visitor_id: The last track that touched it.
        visit_time: When that was, or -inf.
        is_static: Whether nothing moves along its outline.
        is_abrupt: Whether it appeared with no owner and no motion nearby.
        is_isolated: Whether little else changed with no track at the same time.
        is_fragment: Whether it is a small part of a larger change, as a window is of a bus.
        is_lamp: Whether it is or was a light source.
    """

    core: Region
    change: Change
    edge_ratio: float
    edge_step: float
    start_time: float
    owner_id: int
    height_ratio: float
    visitor_id: int
    visit_time: float
    is_static: bool
    is_abrupt: bool
    is_isolated: bool
    is_fragment: bool
    is_lamp: bool

    @property
    def is_carried(self) -> bool:
        """Whether it is only a part of the track that brought it."""
        return self.owner_id >= 0 and self.height_ratio <= _MAX_CARRIED_HEIGHT_RATIO

    @property
    def is_distinct(self) -> bool:
        """Whether all of an object is in view, and clearly has arrived or departed."""
        return (
            self.change in (Change.ARRIVAL, Change.DEPARTURE)
            and not (self.core.touches_border or self.is_fragment)
            and (self.core.area >= SMALL_CELL_COUNT or self.edge_ratio >= MIN_SMALL_EDGE_RATIO)
        )

    @property
    def is_unowned_object(self) -> bool:
        """Whether it is an object even though no track explains it."""
        (_, top, _, height), (rows, cols) = self.core.box, self.core.image_shape
        return (
            self.is_distinct
            and self.is_isolated
            and not self.is_lamp
            and self.edge_ratio >= _MIN_UNOWNED_EDGE_RATIO
            and self.edge_step >= _MIN_UNOWNED_EDGE_STEP
            and self.core.area <= _MAX_UNOWNED_AREA_FRACTION * rows * cols
            and min(top + height, rows - top) > _OVERLAY_BAND_FRACTION * rows
        )

    @property
    def is_certain_arrival(self) -> bool:
        """Whether an object has come, and not a door, a curtain or a patch of light changed."""
        if self.change is Change.REPLACEMENT:
            return _MAX_CARRIED_HEIGHT_RATIO < self.height_ratio < 1 / _MAX_CARRIED_HEIGHT_RATIO
        return self.change is Change.ARRIVAL and (
            self.owner_id >= 0 or (self.is_unowned_object and self.core.area >= SMALL_CELL_COUNT)
        )

    def is_visited(self, time: float) -> bool:
        """Return whether a track touches it at `time`."""
        return time - self.visit_time <= _VISIT_SECONDS


def gather_evidence(
    background: LongTermBackground, region: Region, unowned_start_times: np.ndarray
) -> Evidence:
    """Measure `region` of `background`.

    `unowned_start_times` has the start time of each foreground cell of the image with no owner.
    """
    levels, cells = background.levels, background.cells
    background_levels, core = cells["background"], region.extract_core(levels, cells)
    change, edge_ratio = classify_change(core, levels, cells)
    start_time, owner_id, owner_height = core.find_origin(cells)
    visitor_id, visit_time = core.find_last_visit(cells)
    object_level, other_level = (image[core.indexes].max() for image in (levels, background_levels))
    if change is Change.DEPARTURE:
        object_level, other_level = other_level, object_level
    is_lamp = object_level > other_level and (
        object_level >= _MIN_LAMP_LEVEL
        or np.count_nonzero(background_levels < _MAX_NIGHT_LEVEL) > levels.size / 2
    )
    simultaneous_count = np.count_nonzero(np.abs(unowned_start_times - start_time) < 1.5)
    return Evidence(
        core,
        change,
        edge_ratio,
        max(core.measure_edge_steps(levels, cells, False)[:2]),
        start_time,
        owner_id,
        # Faint cells above the core are part of the object, as its shadow is on the ground.
        height_ratio=(core.box[1] + core.box[3] - region.box[1]) / owner_height,
        visitor_id=visitor_id,
        visit_time=visit_time,
        is_static=core.is_static(levels),
        is_abrupt=owner_id < 0 and background.is_abrupt(core, start_time),
        is_isolated=bool(simultaneous_count <= 1.5 * region.area + 2),
        is_fragment=core.area < _MAX_FRAGMENT_CELLS
        and background.count_changed_neighbors(region, start_time) > region.area,
        is_lamp=bool(is_lamp),
    )
