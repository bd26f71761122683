"""Blobs of real features, the filters along tracks, and the perspective that tracks train."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fastad.methods.cues import builtin
from fastad.methods.cues.aggregation import FeatureWindow, get_cue_window
from fastad.methods.cues.features import attenuate_large_objects
from fastad.methods.objects.foreground import pack_blobs, unpack_blobs
from fastad.methods.objects.perspective import GroundComparison, GroundSample, Perspective
from fastad.methods.objects.tracks import Tracker
from fastad.preprocessing.pyramid import TiledPyramidBuilder
from fastad.sources.array import wrap_luma_array
from tests.ext.test_tracker import create_blob, generate_blobs, stack_blobs
from tests.support.object_scenes import draw_pedestrian, fit_scene_model, render_room
from tests.support.stationary_scenes import draw_box

MAP_SHAPE = 30, 40


def track_blobs(blobs):
    blobs = stack_blobs(blobs)
    return Tracker().push(np.arange(int(blobs[-1, 0]) + 1) / 10, blobs, 0.1)


@pytest.fixture(scope="module")
def room_window():
    """The features of 20 s with pedestrians, a stale patch and a figure that creeps."""
    frames = draw_pedestrian(draw_box(render_room(20), (60, 50, 12, 12)), -20, 20, 12, 2)
    method, build_pyramid = fit_scene_model(render_room).method, TiledPyramidBuilder()
    pyramids = np.array([build_pyramid(wrap_luma_array(frame)).pixels for frame in frames])
    features = np.zeros(len(frames) - 2 * get_cue_window(0.1).radius, method.feature_dtype)
    method.extract_features(pyramids, 0.1, np.full(len(features), 0.1), features)
    return FeatureWindow.from_features(features, 0.1)


@pytest.fixture(scope="module")
def foreground_model():
    return fit_scene_model(render_room).method.object_models[0].foreground_model


@settings(max_examples=15)
@given(st.integers(0, 180), st.integers(1, 10))
def test_blobs_depend_only_on_the_cue_window(foreground_model, room_window, start, count):
    expected = foreground_model.extract_blobs(room_window)
    expected[:, 0] -= start
    expected = expected[(expected[:, 0] >= 0) & (expected[:, 0] < count)]
    lookback = min(start, room_window.extent.lookback)
    context = slice(start - lookback, start + count + room_window.extent.lookahead)
    window = FeatureWindow.from_features(room_window.features[context], 0.1)
    blobs = foreground_model.extract_blobs(
        window._replace(frames=slice(lookback, lookback + count))
    )
    np.testing.assert_array_equal(blobs, expected)


def test_packed_blobs_keep_their_frames_and_boxes(foreground_model, room_window):
    blobs = foreground_model.extract_blobs(room_window)
    frames, unpacked = unpack_blobs(pack_blobs(blobs, room_window.features))
    assert len(blobs) > len(frames) == len(room_window.features)
    np.testing.assert_array_equal(unpacked[:, :5], blobs[:, :5])
    np.testing.assert_allclose(unpacked, blobs, 1e-3, 1e-4)


@given(st.integers(0, 2**32 - 1))
def test_filters_follow_each_track_separately(seed):
    rng = np.random.default_rng(seed)
    points = track_blobs(generate_blobs(rng, 80))
    values = rng.random(len(points), np.float32)
    sums = points.integrate("sum", values)
    maxima, means = (
        points.hold("maximum", values, 1e9),
        points.average("mean", values, 1e4, None, 0),
    )
    for object_id in set(points.object_id):
        track = points.object_id == object_id
        assert sums[track] == pytest.approx(values[track].cumsum(), rel=1e-4)
        assert points.shift_x[track].tolist() == [0, *np.diff(points.center_x[track])]
        assert maxima[track] == pytest.approx(np.maximum.accumulate(values[track]), rel=1e-4)
        expected_mean = np.average(values[track], weights=points.duration[track])
        assert means[track][-1] == pytest.approx(expected_mean, rel=1e-2)


def test_derivative_and_displacement_of_uniform_motion():
    points = track_blobs(create_blob(t, 2 * t, flow_x=2) for t in range(51))
    assert points.differentiate("left", points.left, 1)[-1] == pytest.approx(20, rel=0.03)
    assert points.displacement[-1] == pytest.approx(100, rel=0.02)
    assert (points.has_moved[[2, -1]].tolist(), points.is_lingering.any()) == ([False, True], False)


def test_swaying_blob_lingers_and_has_not_moved():
    points = track_blobs(create_blob(t, 50 + 2 * np.sin(t / 2)) for t in range(50))
    assert (points.has_moved.any(), points.is_lingering[-1]) == (False, True)


def sample_crossing(ground_row, step, height, frame_count=30):
    """Return the points of a blob that moves by `step` pixels per frame around column 80."""
    blobs = (
        create_blob(t, 75 + step * (t - 15), ground_row - height, height / 2, height, step)
        for t in range(frame_count)
    )
    return GroundSample.measure(track_blobs(blobs))


def compare_midpoint(perspective, *crossing):
    return GroundComparison(*perspective.compare(sample_crossing(*crossing))[:, 15])


def test_perspective_judges_speed_and_size_by_the_ground_row():
    samples = [
        sample_crossing(ground_row, step * scale, height * scale)
        for ground_row, step, height in [(40, 1, 12), (100, 4, 36)]
        for scale in (0.8, 0.9, 0.95, 1, 1.05, 1.1)
    ]
    perspective = Perspective.fit(GroundSample.concatenate(samples), MAP_SHAPE, 0.1)
    near, far = (compare_midpoint(perspective, ground_row, 4, 36) for ground_row in (100, 40))
    assert (near.speed_factor, near.size_ratio) == pytest.approx((1, 1), rel=0.2)
    assert (far.speed_factor, far.size_ratio) == pytest.approx((40 / 11, 18 / 7), rel=0.2)
    assert near.route_rarity == 0
    assert compare_midpoint(perspective, 70, 2, 24).remoteness > 0.9


def test_perspective_of_too_few_points_finds_nothing_unusual():
    perspective = Perspective.fit(sample_crossing(40, 1, 12), MAP_SHAPE, 0.1)
    assert not any(compare_midpoint(perspective, 100, -4, 36)[1:])


@pytest.mark.parametrize(
    ("side", "fill", "expected_gain"), [(12, 1, 1), (32, 1, 0.5), (32, 0.2, 1)]
)
def test_only_large_solid_blobs_attenuate_cell_cues(side, fill, expected_gain):
    blobs = stack_blobs([create_blob(1, 40, 40, side, side)])
    blobs[:, 5] *= fill
    maps = np.ones((len(builtin.CUES), 2, *MAP_SHAPE), np.float32)
    attenuate_large_objects(builtin.CUES, maps, blobs)
    expected = np.ones_like(maps)
    is_attenuated = [cue.is_attenuated_on_large_objects for cue in builtin.CUES]
    assert 0 < sum(is_attenuated) < len(is_attenuated)
    expected[is_attenuated, 1, 8:21, 8:21] = expected_gain
    np.testing.assert_array_equal(maps, expected)
