"""Footage of a mostly empty view, encoded as a camera would, and comparisons of its scans."""

from functools import cache

import numpy as np

import fastad
from tests.support.media import write_video
from tests.support.synthetic_scene import FPS, PedestrianCrossing, render_scene

GOP_SECONDS = 2
CAMERA_OPTIONS = {
    "preset": "ultrafast",
    "g": str(GOP_SECONDS * FPS),
    "x264-params": "bitrate=400:vbv-maxrate=400:vbv-bufsize=400:scenecut=0",
}
# The segments of each digit, from the top clockwise and then the middle one.
_DIGIT_SEGMENTS = (
    "abcdef",
    "bc",
    "abdeg",
    "abcdg",
    "bcfg",
    "acdfg",
    "acdefg",
    "abc",
    "abcdefg",
    "abcdfg",
)
_SEGMENT_SLICES = {
    "a": np.s_[0, :3],
    "b": np.s_[:3, 2],
    "c": np.s_[2:5, 2],
    "d": np.s_[4, :3],
    "e": np.s_[2:5, 0],
    "f": np.s_[:3, 0],
    "g": np.s_[2, :3],
}


def write_camera_video(path, frames, **options):
    """Encode `frames` at a constant bit rate, with no B-frames, and return `path`."""
    return write_video(path, frames, FPS, options=CAMERA_OPTIONS | options)


@cache
def fit_quiet_model():
    """Return a model of `render_scene`, under which every visit is an event."""
    return fastad.fit(render_scene(60, [PedestrianCrossing(20)]), fps=FPS)


def draw_clock(frames, fps=FPS, top=4, left=130):
    """Draw the minutes and seconds of each frame's time in place, in digits of 3x5 pixels."""
    for index, frame in enumerate(frames):
        for position, digit in enumerate("{:02}{:02}".format(*divmod(int(index / fps), 60))):
            for segment in _DIGIT_SEGMENTS[int(digit)]:
                frame[top:, left + 4 * position :][_SEGMENT_SLICES[segment]] = 255
    return frames


def assert_same_events(events, expected_events, tolerance_seconds=0.5):
    """Assert that `events` have the cues of `expected_events`, and about their times."""
    assert [event.cue for event in events] == [event.cue for event in expected_events]
    np.testing.assert_allclose(
        [(event.start, event.end) for event in events],
        [(event.start, event.end) for event in expected_events],
        atol=tolerance_seconds,
    )
