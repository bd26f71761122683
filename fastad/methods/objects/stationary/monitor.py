"""The sequential stage: finds what stays, is left or is removed, without scoring it."""

import math
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from fastad.methods.objects.stationary.background import LongTermBackground
from fastad.methods.objects.stationary.evidence import Evidence, gather_evidence
from fastad.methods.objects.stationary.frames import Frame
from fastad.methods.objects.stationary.regions import Change
from fastad_ext.stationary import Box, Region, Stay, StayTracker, TrackRegistry, compute_overlap

GAP_RECOVERY_SECONDS = 3.5  # until the stable image is complete again
_MIN_STATIC_SECONDS = 3.5
MAX_UPDATE_INTERVAL_SECONDS = 1.4  # patches arrive each second, unless nothing changed
_TRACK_INTERVAL_SECONDS = 0.28
_REMOVAL_REPORT_SECONDS = 3.0
_MAX_LAYER_COUNT, _MAX_LAYER_SECONDS = 64, 24 * 3600.0
_MAX_PENDING_SECONDS = 20.0  # until a region is classified despite doubt
_MIN_OWN_TRACK_SECONDS = 8.0  # after which a track on nothing but the region is not a visitor
_MIN_STOPPED_CELLS = 20  # of an object with a weak outline
_MAX_REMOVED_HEIGHT_RATIO = 0.8  # relative to the track; a taller object is the tracked one
# Log levels. The background of a busy path absorbs faint traces of walkers, which then vanish.
_MIN_REMOVED_EDGE_STEP = 22
# A track that began at the object shortly before, and is not much taller, is the object.
_MAX_STARTUP_SECONDS, _MIN_SELF_PROPELLED_HEIGHT_RATIO = 10.0, 0.5
# For how long a removed object must have been seen: near the start of the footage, and later.
_MIN_INITIAL_SECONDS, _MIN_MERGED_SECONDS = 5.0, 30.0


class Kind(IntEnum):
    """What an object did. Models store the values."""

    STAYED = 0
    LEFT = 1
    REMOVED = 2


@dataclass(slots=True, eq=False)
class StaticObject:
    """A region that has been classified and merged into the background.

    Attributes:
        kind: What happened there.
        region: Its cells.
        evidence: The measurements that classified it.
        is_certain: Whether it was seen to arrive, so that its stay can be reported.
        merge_time: When the background last changed there, in seconds.
        records: The result of `LongTermBackground.merge_layer`.
    """

    kind: Kind
    region: Region
    evidence: Evidence
    is_certain: bool
    merge_time: float
    records: np.ndarray


class StationaryMonitor:
    """Follows the stationary objects of one camera.

    Args:
        image_shape: The shape of the stable image.
        frame_interval: Seconds between analyzed frames.

    Attributes:
        objects: Those that are present, and those that were just removed, oldest first.
        stay_tracker: The stays, of both moving and static objects.
        departures: The objects of the background that left by themselves in the last `push`, each
            as its box and the seconds for which it is known to have stayed.
        finished_stays: The stays that ended in the last `push`.
    """

    def __init__(self, image_shape: tuple[int, int], frame_interval: float) -> None:
        self._stay_arguments = image_shape[0], _TRACK_INTERVAL_SECONDS + 1.5 * frame_interval
        self.objects: list[StaticObject] = []
        self.stay_tracker = StayTracker(*self._stay_arguments)
        self.departures: list[tuple[Box, float]] = []
        self.finished_stays: list[Stay] = []
        self._background = LongTermBackground(image_shape)
        self._registry = TrackRegistry()
        self._first_time = math.inf
        self._update_time = self._track_time = self._gap_time = -math.inf

    @property
    def earliest_start(self) -> float:
        """The earliest time at which an object or a stay that is not yet listed began, or inf."""
        cells = self._background.cells
        start_time = cells["start_time"][cells["foreground_level"] > 0].min(initial=math.inf)
        return min(float(start_time), self.stay_tracker.earliest_start)

    def mark_gap(self, time: float) -> None:
        """Note that footage is missing before `time`. What changed meanwhile has no known cause."""
        self._gap_time = time
        self._background.levels[:] = 0

    def end_stays(self) -> None:
        """Forget the stays so far, including those of the objects that are still static."""
        self.stay_tracker = StayTracker(*self._stay_arguments)
        for layer in self.objects:
            layer.is_certain = False

    def push(self, time: float, frame: Frame) -> bool:
        """Add the `frame` at `time` seconds, and return whether the attributes may have changed."""
        self.departures, self.finished_stays = [], []
        has_tracks = len(frame.tracks) > 0 and time - self._track_time >= _TRACK_INTERVAL_SECONDS
        if has_tracks:
            records = self._registry.update(time, frame.tracks, self._background.cells)
            self.stay_tracker.add_tracks(time, records)
            self._track_time = time
        elapsed_seconds = time - self._update_time
        if len(frame.patches):
            self._background.apply_patches(frame.patches)
            self._first_time = min(time, self._first_time)
        elif elapsed_seconds < MAX_UPDATE_INTERVAL_SECONDS:
            return has_tracks
        self._update_time = time
        self._background.update(time, min(elapsed_seconds, MAX_UPDATE_INTERVAL_SECONDS + 1))
        self._update_layers()
        self._classify_regions(time)
        self._expire_objects(time)
        for layer in self.objects:
            if layer.kind is Kind.STAYED and self._is_in_view(layer):
                evidence = layer.evidence
                self.stay_tracker.add_static_object(
                    evidence.start_time,
                    time,
                    evidence.core.box,
                    evidence.owner_id,
                    is_certain=layer.is_certain,
                )
        self.finished_stays = self.stay_tracker.pop_finished(time)
        return True

    def _expire_objects(self, time: float) -> None:
        self.objects = [
            layer
            for layer in self.objects
            if time - layer.merge_time
            < (_REMOVAL_REPORT_SECONDS if layer.kind is Kind.REMOVED else _MAX_LAYER_SECONDS)
        ]
        while len(self.objects) > _MAX_LAYER_COUNT:
            self.objects.remove(min(self.objects, key=lambda layer: layer.kind))

    def _update_layers(self) -> None:
        """Drop the objects that have gone, and restore the background that they covered."""
        background = self._background
        for index in reversed(range(len(self.objects))):
            layer = self.objects[index]
            region = layer.region
            if layer.kind is Kind.REMOVED:
                continue
            if self._is_exposed(layer):
                background.restore_layer(region, layer.records)
                del self.objects[index]
            # A change of illumination may have merged its removal.
            elif background.merge_times[region.get_slices()].max() > layer.merge_time and not any(
                compute_overlap(region.box, other.region.box, 1)
                for other in self.objects[index + 1 :]
            ):
                layer.merge_time = background.merge_times[region.get_slices()].max()
                core, cells = layer.evidence.core, background.cells
                _, edge_step, _ = core.measure_edge_steps(background.levels, cells, False)
                if edge_step < layer.evidence.edge_step / 3:
                    del self.objects[index]

    def _is_in_view(self, layer: StaticObject) -> bool:
        return self._background.measure_clear_fraction(layer.evidence.core.indexes) > 0.5

    def _is_exposed(self, layer: StaticObject) -> bool:
        background, region = self._background, layer.region
        if not background.cells["foreground_level"][region.get_slices()].any():
            return False
        if layer.kind is Kind.STAYED:  # a false positive is harmless, since it is found again
            levels = background.cells["foreground_level"][region.indexes]
            return bool(np.count_nonzero(levels) > 0.25 * region.area)
        return (
            background.measure_exposed_fraction(region, layer.records) > 0.6
            and background.measure_clear_fraction(region.list_outer_cells()) > 0.6
        )

    def _classify_regions(self, time: float) -> None:
        """Merge each static, unattended region into the background, as an object or as light."""
        background = self._background
        if not (regions := background.find_regions(_MIN_STATIC_SECONDS)):
            return
        # A moved camera or a switch of lights changes several regions at once.
        cells = background.cells
        unowned_times = cells["start_time"][
            (cells["foreground_level"] > 0) & (cells["owner_id"] < 0)
        ]
        for region in regions:
            if self._restore_overlapped_layers(region):
                continue
            evidence = gather_evidence(background, region, unowned_times)
            is_unattended = self._is_unattended(evidence, time)
            if evidence.change is Change.ILLUMINATION:
                if is_unattended or time - evidence.start_time > _MAX_PENDING_SECONDS:
                    background.merge_illumination(region, time)
            elif is_unattended:
                if (part := background.separate_object(region)) is not region:
                    evidence = gather_evidence(background, part, unowned_times)
                if self._is_unattended(evidence, time) and not self._is_occlusion(evidence, time):
                    self._merge_object(part, evidence, time)
            elif evidence.is_certain_arrival and not evidence.is_carried:
                self.stay_tracker.add_static_object(
                    evidence.start_time, time, evidence.core.box, evidence.owner_id, is_certain=True
                )

    def _is_unattended(self, evidence: Evidence, time: float) -> bool:
        """Return whether nothing moves at the region, and any carrier has been seen to go on.

        One that has only vanished, as through a door, gets `_MAX_PENDING_SECONDS` to reappear.
        """
        box, registry = evidence.core.box, self._registry
        is_stationary = time - evidence.start_time > _MIN_OWN_TRACK_SECONDS
        if not evidence.is_static or (
            evidence.is_visited(time)
            and not (is_stationary and registry.is_on(evidence.visitor_id, box))
        ):
            return False
        if evidence.change is Change.DEPARTURE or not evidence.is_carried:
            return True
        # After a long stop, the owner has a new ID.
        is_owner_current = registry.get_last_time(evidence.owner_id) >= evidence.visit_time
        track_id = evidence.owner_id if is_owner_current else evidence.visitor_id
        return (is_stationary and registry.is_on(track_id, box)) or not registry.is_within_reach(
            track_id, box, time - _MAX_PENDING_SECONDS
        )

    def _is_occlusion(self, evidence: Evidence, time: float) -> bool:
        """Return whether a left object may be hidden by what resembles the ground."""
        return (
            evidence.change is Change.DEPARTURE
            and time - evidence.start_time < _MAX_PENDING_SECONDS
            and any(
                layer.kind is Kind.LEFT and compute_overlap(evidence.core.box, layer.region.box)
                for layer in self.objects
            )
        )

    def _restore_overlapped_layers(self, region: Region) -> bool:
        """Restore the stopped objects of which `region` is a changed part, and return if any."""
        overlapped = [
            layer
            for layer in self.objects
            if layer.kind is Kind.STAYED and region.intersects(layer.region)
        ]
        for layer in reversed(overlapped):
            self._background.restore_layer(layer.region, layer.records)
            self.objects.remove(layer)
        return bool(overlapped)

    def _merge_object(self, region: Region, evidence: Evidence, time: float) -> None:
        is_after_gap = 0 <= evidence.start_time - self._gap_time <= GAP_RECOVERY_SECONDS
        kind = self._select_kind(evidence, is_after_gap)
        if kind is None and evidence.change is Change.DEPARTURE and not evidence.is_abrupt:
            seconds = math.inf if is_after_gap else self._background.measure_age(evidence.core)
            self.departures.append((evidence.core.box, seconds))
        records = self._background.merge_layer(region, time)
        if kind is not None:
            is_certain = evidence.is_certain_arrival and not is_after_gap
            self.objects.append(StaticObject(kind, region, evidence, is_certain, time, records))

    def _select_kind(self, evidence: Evidence, is_after_gap: bool) -> Kind | None:
        """Return what happened, or None for an object's own departure and for a lamp or overlay."""
        if evidence.change is Change.DEPARTURE:
            return Kind.REMOVED if not is_after_gap and self._is_removal(evidence) else None
        if evidence.is_abrupt and not is_after_gap:
            return Kind.LEFT if evidence.is_unowned_object else None
        if evidence.is_carried and evidence.is_distinct and not is_after_gap:
            return Kind.LEFT
        is_object = evidence.is_distinct or evidence.core.area >= _MIN_STOPPED_CELLS
        return Kind.STAYED if is_object else None

    def _is_removal(self, evidence: Evidence) -> bool:
        """Return whether what departed was part of the scene, and did not move by itself."""
        box, start_time = evidence.core.box, evidence.start_time
        if evidence.owner_id < 0:
            is_taken = evidence.is_abrupt and evidence.is_unowned_object
        else:
            is_taken = evidence.is_distinct and evidence.height_ratio <= _MAX_REMOVED_HEIGHT_RATIO
        # Early on, it suffices that the object has been in view for half of the time.
        min_age = np.clip(
            (start_time - self._first_time) / 2, _MIN_INITIAL_SECONDS, _MIN_MERGED_SECONDS
        )
        return bool(
            is_taken
            and evidence.edge_step >= _MIN_REMOVED_EDGE_STEP
            and self._background.measure_age(evidence.core) >= min_age
            and not any(
                box[3] > _MIN_SELF_PROPELLED_HEIGHT_RATIO * record.height
                for record in self._registry.find_started_at(box, start_time - _MAX_STARTUP_SECONDS)
            )
        )
