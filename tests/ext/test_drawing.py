"""`Canvas` equals slice assignments in NumPy, and stays within its planes."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fastad_ext.drawing import Canvas

SIDES, COLORS = st.integers(1, 12), st.tuples(*[st.integers(0, 255)] * 3)
SCALES = 2, 1, 1  # pixels of each plane per chroma sample


def create_planes(width, height):
    rng = np.random.default_rng(0)
    return [rng.integers(0, 256, (n * height, n * width), np.uint8) for n in SCALES]


@given(SIDES, SIDES, st.tuples(*[st.integers(0, 15)] * 4), st.integers(1, 3), COLORS)
def test_outline_is_that_of_the_visible_part(width, height, box, line_width, color):
    planes, expected_planes = create_planes(width, height), create_planes(width, height)
    Canvas(*planes).draw_outline(*box, line_width, color)
    for plane, expected, scale, value in zip(planes, expected_planes, SCALES, color, strict=True):
        x, y, box_width, box_height, size = (scale * n for n in (*box, line_width))
        crop = expected[y : y + box_height, x : x + box_width]
        crop[:size] = crop[-size:] = crop[:, :size] = crop[:, -size:] = value
        np.testing.assert_array_equal(plane, expected)


@given(SIDES, SIDES, SIDES, SIDES, st.booleans(), st.data())
def test_text_is_clipped_to_the_image(width, height, text_width, text_height, is_translucent, data):
    left, top = data.draw(st.integers(0, width)), data.draw(st.integers(0, height))
    text = ~create_planes(text_width, text_height)[0]
    planes, (luma, u, v) = create_planes(width, height), create_planes(width, height)
    Canvas(*planes).draw_text(text, left, top, 30, 200, is_translucent)
    crop = luma[2 * top :, 2 * left :][: 2 * text_height, : 2 * text_width]
    crop[:] = np.maximum(text[: len(crop), : crop.shape[1]], is_translucent * ((crop >> 2) + 12))
    for plane, value in ((u, 30), (v, 200)):
        plane[top : top + text_height, left : left + text_width] = value
    np.testing.assert_equal(planes, [luma, u, v])


def test_mismatched_planes_and_outside_text_are_rejected():
    luma, u, v = create_planes(4, 4)
    with pytest.raises(ValueError, match="luma must have shape"):
        Canvas(luma[:-1], u, v)
    with pytest.raises(ValueError, match="top must be"):
        Canvas(luma, u, v).draw_text(luma, 0, -1)
