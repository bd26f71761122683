"""The snapshot of an event: one whole frame, with the event's box drawn on it."""

import math
from contextlib import closing

import numpy as np
from PIL import Image

from fastad.core.events import Event
from fastad.export.overlay import BoxTrack, Overlay, OverlayRenderer
from fastad.export.rendering import convert_to_pil_image, fit_size_to_budget
from fastad.sources.video_segment import VideoSegment, read_segment


def render_snapshot(
    segment: VideoSegment, event: Event, max_pixels: float = math.inf
) -> Image.Image:
    """Return the first frame of `segment` with the box of `event`, or raise InputError."""
    with closing(read_segment(*segment)) as frames:
        time, frame = next(frames)
    rows = np.array([[time, event.score, *event.box]])
    overlay = Overlay([BoxTrack(rows, False, has_score=event.cue != "track")])
    renderer = OverlayRenderer(fit_size_to_budget(frame.display_size, max_pixels), overlay)
    return convert_to_pil_image(renderer.render_frame(frame, time))
