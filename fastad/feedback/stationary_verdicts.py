"""Verdicts on objects that stay, are left or are removed.

Such an event can depend on minutes of footage, whereas a labeled clip has only seconds of context.
So the consecutive clips of a verdict are scored here as one stream.
"""

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastad.core.frame_scores import FrameScores
from fastad.feedback.labeled_clips import LabeledClip
from fastad.feedback.regions import detect_inside_region
from fastad.methods.cues.method import CueMethod
from fastad.methods.objects.stationary.monitor import Kind
from fastad.methods.objects.stationary.patches import PIXELS_PER_CELL
from fastad.methods.objects.stationary.scorer import REASONS
from fastad.model import Model
from fastad.scoring.detector import Detector
from fastad_ext.stationary import Box


class LabeledObject(NamedTuple):
    """A stationary object that a verdict applies to.

    Attributes:
        kind: What it did.
        box: Its median box, in cells of the stable image.
        score: Its highest score.
        view_index: The view that it is in.
    """

    kind: Kind
    box: Box
    score: float
    view_index: int


class StationaryReplay:
    """Finds the stationary objects in labeled clips, which it must receive in order.

    Args:
        model: The model that scores them. One without object statistics finds none.
    """

    def __init__(self, model: Model) -> None:
        self._model = model
        self._detector = Detector(model)
        self._last_clip: tuple[object, float] | None = None  # its verdict, and its last timestamp

    def push(self, clip: LabeledClip) -> list[LabeledObject]:
        """Return the objects in the region of the verdict of `clip`, once per object and kind."""
        model, method, min_time = self._model, self._model.method, -math.inf
        if not (isinstance(method, CueMethod) and method.tracks_objects):
            return []
        if self._last_clip and self._last_clip[0] == clip.verdict:
            min_time = self._last_clip[1]
        else:
            self._detector = Detector(model)
        self._last_clip = clip.verdict, clip.frames[-1].time
        for frame in clip.frames:
            if frame.time > min_time:
                self._detector.add_frame(frame)
        is_last = clip.time_range.end >= clip.verdict.time_range.end
        frames = self._detector.pop_updates(is_discontinuity=is_last)[0]
        image = next(frame.image for frame in clip.frames if frame.image)
        view_index = int(method.match_views(image.pixels[None])[0])
        return [
            LabeledObject(kind, _convert_to_cells(box, model, image.frame_size), score, view_index)
            for kind, box, score in _summarize_objects(frames, clip)
        ]


def suppress_objects(
    model: Model, normal_objects: Iterable[LabeledObject], incident_objects: list[LabeledObject]
) -> tuple[Model, bool]:
    """Add each of `normal_objects` to `model`, as a normal example of its kind and location.

    One that would also cover any of `incident_objects` gets a smaller radius, or else is skipped.

    Returns:
        The updated model, and whether none was skipped.
    """
    is_complete = True
    for normal in normal_objects:
        assert isinstance(model.method, CueMethod)
        views, view = list(model.method.views), model.method.views[normal.view_index]
        assert view.object_model
        statistics = view.object_model.stationary_statistics
        if statistics.is_normal(normal.kind, normal.box):
            continue
        for dilate in (True, False):
            updated = statistics.with_normal_example(normal.kind, normal.box, dilate=dilate)
            if not any(
                updated.is_normal(incident.kind, incident.box)
                for incident in incident_objects
                if incident.view_index == normal.view_index
            ):
                object_model = replace(view.object_model, stationary_statistics=updated)
                views[normal.view_index] = replace(view, object_model=object_model)
                model = replace(model, method=replace(model.method, views=tuple(views)))
                break
        else:
            is_complete = False
    return model, is_complete


def _summarize_objects(
    frames: FrameScores, clip: LabeledClip
) -> Iterable[tuple[Kind, np.ndarray, float]]:
    """Yield the kind, median box and highest score of each object that the verdict covers."""
    detections, (start, end) = frames.detections, clip.verdict.time_range
    times = frames.rows["time"][detections.frame_index - frames.first_frame]
    is_labeled = (times >= start) & (times <= end) & detect_inside_region(clip.verdict, frames)
    for kind, reason in REASONS.items():
        if detections:
            labeled = detections[
                is_labeled & (detections.reason_index == detections.reasons.index(reason))
            ]
            for object_id in np.unique(labeled.object_id):
                selected = labeled[labeled.object_id == object_id]
                yield kind, np.median(selected.box, axis=0), float(selected.score.max())


def _convert_to_cells(box: np.ndarray, model: Model, frame_size: tuple[int, int]) -> Box:
    origin, end = np.reshape(model.roi.crop.to_pixels(*frame_size), (2, 2))
    scale = np.array(model.roi.shape[::-1]) / PIXELS_PER_CELL / (end - origin)
    (x, y), (width, height) = ((box[:2] - origin) * scale).tolist(), (box[2:] * scale).tolist()
    return x, y, width, height
