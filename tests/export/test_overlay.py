"""Boxes, captions and text on frames."""

from datetime import UTC, datetime

import av
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fastad.core.recording import WallClock
from fastad.export import text_masks
from fastad.export.overlay import AMBER, BoxTrack, Caption, Overlay, OverlayRenderer
from fastad.export.rendering import get_planes
from fastad.video.frames import DecodedFrame

CLOCK = WallClock(datetime(2026, 3, 14, 8, tzinfo=UTC))


def create_frame(width, height, luma):
    samples = np.full((height * 3 // 2, width), 128, np.uint8)
    samples[:height] = luma
    frame = av.VideoFrame.from_ndarray(samples, "yuv420p")
    return DecodedFrame(get_planes(frame)[0], (width, height), True, av_frame=frame)


def test_box_is_interpolated_and_follows_the_letterbox():
    rows = np.array([[0, 5, 0, 20, 20, 10], [10, 5, 40, 20, 20, 10]], float)
    renderer = OverlayRenderer((400, 200), Overlay([BoxTrack(rows, True, has_score=False)]))
    frame = create_frame(100, 100, 60)
    ys, xs = np.nonzero(get_planes(renderer.render_frame(frame, 5))[0] == AMBER[0])
    assert (xs.min(), xs.max(), ys.min(), ys.max()) == (140, 179, 40, 59)
    assert set(np.unique(get_planes(renderer.render_frame(frame, 11))[0])) == {16, 60}


@pytest.mark.parametrize("background", [16, 128, 235])
def test_caption_contrasts_with_any_background_and_ticks(background):
    renderer = OverlayRenderer((640, 360), Overlay(caption=Caption("yard", CLOCK, [(0, "a")])))
    frame = create_frame(640, 360, background)
    first, same_second, next_second = (
        get_planes(renderer.render_frame(frame, time))[0][-18:, :170].copy() for time in (0, 0.9, 1)
    )
    assert (np.median(first[:, :100]) < 80, first[:, :100].max() > 210) == (True, True)
    assert ((first == same_second).all(), (first == next_second).all()) == (True, False)
    assert (frame.luma == background).all()  # a decoder may still use it as a reference


def test_caption_without_clock_names_each_file():
    caption = Caption("yard", None, [(-60, "x/yard_1.mp4"), (0, "x/2.mp4")])
    assert caption.format_fields(-0.5) == ("", "yard_1.mp4", "00:00:59")
    assert caption.format_fields(0) == ("", "yard  2.mp4", "00:00:00")


@settings(max_examples=30)
@given(
    sides=st.tuples(*[st.integers(1, 150)] * 4),
    box=st.tuples(*[st.integers(-50, 400)] * 4),
    name=st.text(st.characters(), max_size=200),
)
def test_any_size_box_and_name_can_be_drawn(sides, box, name):
    width, height, *output_size = (2 * side for side in sides)
    overlay = Overlay([BoxTrack(np.array([[0, 5, *box]]))], Caption(name, CLOCK, [], [(0, name)]))
    frame = OverlayRenderer(tuple(output_size), overlay).render_frame(
        create_frame(width, height, 60), 0
    )
    assert [frame.width, frame.height] == output_size
    assert 16 <= get_planes(frame)[0].min() <= get_planes(frame)[0].max() <= 235


def test_text_without_a_font_is_transliterated(monkeypatch):
    monkeypatch.setattr(text_masks, "_FALLBACK_FONT_NAMES", ("missing.ttf",))
    render_mask = text_masks.render_text_mask.__wrapped__
    assert np.array_equal(render_mask("Двор 正门", 20), render_mask("Dvor ZhengMen", 20))


def test_long_text_is_shortened_to_fit():
    assert 150 < text_masks.render_text_mask("gate " * 100, 20, 200).shape[1] <= 200
