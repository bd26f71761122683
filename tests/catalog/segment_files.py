"""Helpers that write a recording as consecutive files, and scan them."""

from datetime import datetime, timedelta
from itertools import pairwise

import fastad
from tests.support.media import (
    write_video,
)

LOSSLESS_OPTIONS = {"preset": "ultrafast", "qp": "0", "g": "20"}
START_DATETIME = datetime(2026, 3, 14, 23, 59, 50)
SEGMENT_BOUNDS = [0, 70, 200, 232, 298, 300]  # the cart is in frames 210 to 250


def write_segments(directory, frames, segment_bounds, pattern="{index:03}.mp4", fps=10, **settings):
    """Write `frames` as consecutive files, split at `segment_bounds`, and return their paths.

    `pattern` may use `index` and `time`. Encoding is lossless unless `options` is passed.
    """
    directory.mkdir(parents=True, exist_ok=True)
    return [
        write_video(
            directory
            / pattern.format(index=index, time=START_DATETIME + timedelta(seconds=start / fps)),
            frames[start:stop],
            fps,
            **{"options": LOSSLESS_OPTIONS} | settings,
        )
        for index, (start, stop) in enumerate(pairwise(segment_bounds))
    ]


def detect_all(inputs, model=None, **options):
    return list(fastad.detect_all(inputs, model, **{"jobs": 1} | options))
