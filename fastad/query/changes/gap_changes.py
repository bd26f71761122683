"""The objects in which two snapshots differ. Only this part of a search for changes needs NumPy."""

import numpy as np

from fastad.core.change_log import LATENCY_SECONDS, ChangeFlag, SceneChange, Snapshot
from fastad.methods.objects.stationary.differences import (
    detect_relighting,
    find_differences,
    is_same_view,
    match_exposure,
)
from fastad.query.changes.masks import CellMasks

_MAX_OBSERVED_GAP_SECONDS = 5.0


def find_gap_changes(
    before: Snapshot, after: Snapshot, masks: CellMasks
) -> list[SceneChange] | None:
    """Return the changes in `masks` from `before` to `after`, or None if their views differ."""
    if before.grid != after.grid:
        return None
    data = b"".join([before.levels, after.levels, before.ages, after.ages, masks.cells])
    images = np.frombuffer(data, np.uint8).reshape(7, *after.grid.shape)
    (old_levels, new_levels), (_, old_ages, new_ages, _, mask) = (
        match_exposure(images[:2]),
        images[2:],
    )
    if not is_same_view(old_levels, new_levels):
        return None
    is_observed, changes = after.start - before.end < _MAX_OBSERVED_GAP_SECONDS, []
    flags = ChangeFlag.COMPARED | (ChangeFlag(0) if is_observed else ChangeFlag.UNOBSERVED)
    for difference in find_differences(old_levels, new_levels, mask):
        core = difference.core
        old_age = int(np.sort(old_ages[core.indexes])[core.area * 9 // 10])
        new_age = int(np.sort(new_ages[core.indexes])[core.area // 10])
        before_time = before.end - old_age - LATENCY_SECONDS
        after_time = max(before_time, max(after.start, after.end - new_age) - LATENCY_SECONDS)
        moments = before_time, after_time, after_time
        is_relit = detect_relighting(old_levels, new_levels, core)
        if change := difference.to_change(after.grid, moments, flags, is_relit):
            changes.append(change)
    return changes
