"""Selection of an object's frame, and its crop."""

import io

import av
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from fastad.core.trajectories import interpolate_trajectory
from fastad.export.rendering import get_planes
from fastad.sources.array import wrap_luma_array
from fastad.thumbnails.crops import MAX_THUMBNAIL_PIXEL_COUNT, encode_thumbnail, select_best_frame
from fastad.thumbnails.stills import StillRenderer
from fastad.video.media_stream import LumaExtractor

FRAME_SIZE = 640, 360


def test_shot_avoids_the_frame_edge_and_merged_objects():
    boxes = [(0, 50, 60, 80), (60, 50, 30, 60), (120, 50, 200, 200), (180, 50, 40, 70)]
    boxes += [(240, 50, 20, 40)] * 3
    trajectory = np.column_stack([np.arange(7.0), boxes])
    assert select_best_frame(trajectory, np.arange(7.0), FRAME_SIZE).box == [180, 50, 40, 70]


def test_no_shot_is_taken_while_the_object_is_hidden():
    trajectory = np.array([[1, 10, 10, 30, 60], [9, 300, 10, 30, 60.0]])
    assert select_best_frame(trajectory, np.array([0, 3, 5, 7, 10.0]), FRAME_SIZE) is None
    assert select_best_frame(trajectory, np.array([5, 9.1]), FRAME_SIZE).frame_index == 1


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    shape=st.tuples(st.integers(1, 700), st.integers(1, 700)),
    box=st.lists(st.floats(0, 800), min_size=4, max_size=4),
    is_compressed=st.booleans(),
)
def test_any_box_in_any_frame_gives_a_small_image(shape, box, is_compressed):
    still = StillRenderer().render_still(wrap_luma_array(np.full(shape, 200, np.uint8)))
    still = still.compress() if is_compressed else still
    image = Image.open(io.BytesIO(encode_thumbnail(still, box)))
    assert (image.width - 2) * (image.height - 2) <= MAX_THUMBNAIL_PIXEL_COUNT
    assert abs(np.asarray(image).mean() - 200) < 4


@pytest.mark.parametrize("colorspace", ["ITU601", "ITU709"])
def test_compressed_still_keeps_colors_and_positions(colorspace):
    pixels = np.full((90, 166, 3), (200, 60, 30), np.uint8)
    pixels[44:, 84:] = 20, 90, 220
    frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
    frame = frame.reformat(format="yuv420p", dst_colorspace=colorspace, threads=1)
    still = StillRenderer().render_still(LumaExtractor("a")(frame)).compress()
    image = np.asarray(still.crop_image((60, 20, 120, 80), (60, 60))).astype(int)
    assert np.quantile(np.abs(image - pixels[20:80, 60:120]).max(axis=2), 0.8) <= 6


@settings(max_examples=20, derandomize=True, deadline=None)
@given(width=st.integers(130, 180), height=st.integers(100, 130), seed=st.integers(0, 99))
def test_halved_still_has_the_means_of_each_plane(width, height, seed):
    shape = 6 * height, 4 * width
    pixels = np.random.default_rng(seed).integers(0, 256, shape, np.uint8)
    frame = av.VideoFrame.from_ndarray(pixels, "yuv420p")
    still = StillRenderer().render_still(LumaExtractor("a")(frame))
    sums = [
        plane.reshape(len(plane) // 2, 2, -1, 2).sum(axis=(1, 3)).ravel()
        for plane in get_planes(frame)
    ]
    assert still.size == (2 * width, 2 * height)
    assert list(still.data) == ((np.concatenate(sums) + 2) // 4).tolist()


@settings(max_examples=50, derandomize=True, deadline=None)
@given(seed=st.integers(0, 2**32), point_count=st.integers(1, 12))
def test_shot_has_the_interpolated_box_of_a_frame_near_a_point(seed, point_count):
    rng = np.random.default_rng(seed)
    point_times, frame_times = np.sort(rng.uniform(0, 9, (2, point_count)))
    trajectory = np.column_stack([point_times, rng.uniform(0, 300, (point_count, 4))])
    is_near = np.abs(frame_times[:, None] - point_times).min(axis=1) <= 0.44
    best_frame = select_best_frame(trajectory, frame_times, FRAME_SIZE)
    assert bool(best_frame) == is_near.any()
    if best_frame:
        assert is_near[best_frame.frame_index]
        expected = interpolate_trajectory(trajectory, frame_times)[best_frame.frame_index, 1:]
        np.testing.assert_allclose(best_frame.box, expected)
