"""The blob tracker, and the filters along its tracks."""

from functools import partial
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fastad_ext.objects import (
    BLOB_COLUMNS,
    POINT_COLUMNS,
    TRACK_SLOT_COUNT,
    BlobTracker,
    TrackFilters,
)

EXTREME_VALUES = [np.nan, np.inf, -np.inf, 3e38, -3e38, 1e-45, 0, 1, 20]
seeds = st.integers(0, 2**32 - 1)


def create_blob(frame_index, left, top=40, width=10, height=24, flow_x=0):
    box = left, top, left + width, top + height
    center = left + width / 2, top + height / 2
    return [frame_index, *box, width * height, *center, 30, 8, flow_x, 0, 0, 0]


def stack_blobs(blobs):
    return np.float32(sorted(blobs, key=lambda blob: blob[0])).reshape(-1, len(BLOB_COLUMNS))


def track_blobs(blobs, frame_interval=0.1):
    """Return the columns of the points by name, with `object_id` and `slot`."""
    blobs = stack_blobs(blobs)
    times = np.arange(blobs[-1, 0] + 1, dtype=float) * frame_interval
    points, keys = BlobTracker().link_blobs(times, blobs, frame_interval)
    return dict(zip([*POINT_COLUMNS, "object_id", "slot"], [*points.T, *keys.T], strict=True))


def generate_blobs(rng, frame_count):
    """Return objects that move or stand, with jitter and dropouts."""
    blobs = []
    for _ in range(12):
        start, stop = sorted(rng.integers(0, frame_count, 2))
        (left, top), speed = rng.uniform(0, 100, 2), rng.choice([-3, 0, 0, 2])
        blobs += [
            create_blob(t, left + speed * (t - start), top, *rng.uniform(8, 12, 2), speed)
            for t in range(start, stop)
            if rng.random() < 0.85
        ]
    return stack_blobs(blobs)


@pytest.mark.parametrize(("frame_interval", "step"), [(0.1, 3), (0.1, -14), (0.04, 1), (1, 12)])
def test_uniform_motion_is_one_track_with_its_velocity(frame_interval, step):
    blobs = [create_blob(t, 300 + step * t, flow_x=step) for t in range(20)]
    points = track_blobs(blobs, frame_interval)
    np.testing.assert_array_equal(np.transpose([points[name] for name in BLOB_COLUMNS]), blobs)
    assert set(points["object_id"]) == {0}
    assert points["age"] == pytest.approx(np.arange(20) * frame_interval)
    assert points["step"] == pytest.approx([0] + [frame_interval] * 19)
    assert points["velocity_x"] == pytest.approx(step / frame_interval, rel=0.02)
    assert not points["velocity_y"].any()


@given(seeds, st.lists(st.integers(0, 80), max_size=20))
def test_points_do_not_depend_on_the_division_among_calls(seed, bounds):
    blobs, times = generate_blobs(np.random.default_rng(seed), 80), np.arange(80) / 10
    expected_points, expected_keys = BlobTracker().link_blobs(times, blobs, 0.1)
    tracker, parts = BlobTracker(), []
    for start, stop in pairwise([0, *sorted(bounds), 80]):
        block = blobs[(blobs[:, 0] >= start) & (blobs[:, 0] < stop)]
        block[:, 0] -= start
        points, keys = tracker.link_blobs(times[start:stop], block, 0.1)
        points[:, 0] += start
        parts.append(np.hstack([points, keys]))
    np.testing.assert_array_equal(np.vstack(parts), np.hstack([expected_points, expected_keys]))


@given(seeds)
def test_each_blob_belongs_to_exactly_one_point(seed):
    blobs = generate_blobs(np.random.default_rng(seed), 80)
    points, area_column = track_blobs(blobs), BLOB_COLUMNS.index("area")
    assert np.bincount(points["frame_index"].astype(int), points["area"]) == pytest.approx(
        np.bincount(blobs[:, 0].astype(int), blobs[:, area_column])
    )
    for key in "object_id", "slot":
        assert len(set(zip(points["frame_index"], points[key], strict=True))) == len(points[key])


@pytest.mark.parametrize(
    ("gap_frames", "is_covered", "expected_id_count"),
    [(12, False, 1), (18, False, 2), (45, True, 1), (55, True, 2)],
)
def test_track_survives_a_short_occlusion(gap_frames, is_covered, expected_id_count):
    indexes = np.r_[:20, 20 + gap_frames : 30 + gap_frames]
    blobs = [create_blob(t, 2 * t, flow_x=2) for t in indexes]
    if is_covered:
        blobs += [create_blob(t, 0, 0, 200, 100) for t in range(10, 20 + gap_frames)]
    points = track_blobs(blobs)
    assert len(set(points["object_id"][points["area"] == 240])) == expected_id_count


@given(st.integers(1, 3), st.integers(1, 2), st.integers(0, 8))
def test_tracks_keep_their_ids_when_their_blobs_merge_at_a_crossing(step, other_step, offset):
    blobs = []
    for t in range(61):
        left, other_left = 200 + step * (t - 30), 200 - other_step * (t - 30)
        if (distance := abs(left - other_left)) > 10:
            blobs.append(create_blob(t, left, flow_x=step))
            blobs.append(create_blob(t, other_left, 40 + offset, flow_x=-other_step))
        else:
            flow_x = (step - other_step) / 2
            blobs.append(
                create_blob(t, min(left, other_left), 40, 10 + distance, 24 + offset, flow_x)
            )
    points = track_blobs(blobs)
    is_last = points["frame_index"] == 60
    assert points["object_id"][is_last][points["left"][is_last].argsort()].tolist() == [1, 0]


@pytest.mark.parametrize(("gap_frames", "expected_last_id"), [(90, 0), (110, 1)])
def test_stopped_track_keeps_its_box_for_ten_seconds(gap_frames, expected_last_id):
    blobs = [create_blob(t, 2 * min(t, 20), flow_x=2 * (t < 20)) for t in range(40)]
    points = track_blobs([*blobs, create_blob(40 + gap_frames, 40)])
    has_no_blob = points["area"] == 0
    assert has_no_blob.sum() == pytest.approx(min(gap_frames, 100), abs=1)
    assert set(zip(points["left"][has_no_blob], points["right"][has_no_blob], strict=True)) == {
        (40, 50)
    }
    assert points["object_id"][-1] == expected_last_id


def test_fragments_of_a_track_are_merged():
    blobs = [create_blob(t, 20) for t in range(5)]
    points = track_blobs([*blobs, create_blob(5, 20, 40, 10, 12), create_blob(5, 20, 56, 10, 8)])
    assert points["object_id"].tolist() == [0] * 6
    assert [points[name][-1] for name in ("top", "bottom", "area")] == [40, 64, 200]
    assert points["center_y"][-1] == pytest.approx((46 * 120 + 60 * 80) / 200)


def test_slots_are_recycled_over_thousands_of_tracks():
    blobs = [
        create_blob(index + t, 5 * t, 40 * (index % 50), flow_x=5)
        for index in range(3000)
        for t in range(4)
    ]
    points = track_blobs(blobs)
    assert np.bincount(points["object_id"]).tolist() == [4] * 3000
    assert points["slot"].max() < 25


def test_blobs_beyond_the_slot_count_are_dropped():
    points = track_blobs([create_blob(t, 100 * i, 500 * t) for t in (0, 1, 9) for i in range(300)])
    assert points["frame_index"].tolist() == [0] * TRACK_SLOT_COUNT + [9] * TRACK_SLOT_COUNT


def test_more_stopped_tracks_than_the_point_capacity_are_truncated():
    blobs = [create_blob(t, 100 * i) for t in range(15) for i in range(40)]
    points = track_blobs([*blobs, create_blob(30, 0, 500)])
    assert np.count_nonzero(points["frame_index"] == 20) == 16


@pytest.mark.parametrize(("is_reset", "next_time"), [(True, 0.5), (False, 0.4), (False, -9.0)])
def test_reset_or_non_increasing_time_ends_tracks(is_reset, next_time):
    tracker = BlobTracker()
    tracker.link_blobs(np.arange(5) / 10, stack_blobs(create_blob(t, 20) for t in range(5)), 0.1)
    if is_reset:
        tracker.reset()
    _, keys = tracker.link_blobs(np.array([next_time]), stack_blobs([create_blob(0, 20)]), 0.1)
    assert keys.tolist() == [[1, 0]]


@given(seeds, st.sampled_from([0.01, 0.2, 1]), st.sampled_from([1e-40, 0.1, 3e38, np.inf]))
def test_extreme_input_stays_in_bounds(seed, fraction, frame_interval):
    rng = np.random.default_rng(seed)
    blobs, times = generate_blobs(rng, 60), np.arange(60) / 10
    for array in blobs[:, rng.integers(2) :], times:
        is_replaced = rng.random(array.shape) < fraction
        array[is_replaced] = rng.choice(EXTREME_VALUES, is_replaced.sum())
    points, keys = BlobTracker().link_blobs(times, blobs, frame_interval)
    assert set(points[:, 0]) <= set(range(60))
    assert set(keys[:, 1]) <= set(range(TRACK_SLOT_COUNT))
    assert (keys[:, 0] >= 0).all()


@pytest.mark.parametrize(("frame_count", "blob_count"), [(0, 0), (0, 2), (3, 0)])
def test_empty_input_has_no_points(frame_count, blob_count):
    blobs = stack_blobs([create_blob(0, 20)] * blob_count)
    points, keys = BlobTracker().link_blobs(np.arange(frame_count) / 10, blobs, 0.1)
    assert (points.shape, keys.shape) == ((0, len(POINT_COLUMNS)), (0, 2))


@pytest.mark.parametrize(
    ("blobs", "frame_interval", "message"),
    [
        (np.zeros((1, 3), np.float32), 0.1, "blobs"),
        (np.zeros((1, len(BLOB_COLUMNS))), 0.1, "dtype"),
        (stack_blobs([]), 0, "frame_interval"),
        (stack_blobs([]), np.nan, "frame_interval"),
    ],
)
def test_invalid_tracker_argument_is_rejected(blobs, frame_interval, message):
    with pytest.raises(ValueError, match=message):
        BlobTracker().link_blobs(np.zeros(1), blobs, frame_interval)


def create_filters(slots, steps, states=None):
    steps = np.float32(steps)
    return TrackFilters(np.int32(slots), steps, steps.clip(0.1), {} if states is None else states)


def accumulate_reference(slots, steps, values, decays, combine=sum):
    state, results = {}, []
    for slot, step, value, decay in zip(slots, steps, values, decays, strict=True):
        state[slot] = combine([decay * state.get(slot, 0) * (step > 0), value])
        results.append(state[slot])
    return np.array(results)


@given(seeds, st.integers(0, 50), st.integers(0, 50))
def test_filters_match_the_reference_in_any_blocks(seed, count, split_index):
    rng = np.random.default_rng(seed)
    values, factors = rng.normal(size=count), rng.uniform(-0.2, 1, count).clip(0)
    slots, steps = rng.integers(0, 4, count), rng.choice([0, 0.1, 0.1, 0.3], count)
    accumulate, gains = partial(accumulate_reference, slots, steps), 1 / (1 + 2 / steps.clip(0.1))
    expected = [
        accumulate(values, factors),
        accumulate(gains * values, 1 - gains),
        accumulate(gains * values * factors, 1 - gains)
        / (accumulate(gains * factors, 1 - gains) + 0.1),
        accumulate(values, 2 / (steps + 2), max),
    ]
    states, blocks = {}, []
    for part in slice(split_index), slice(split_index, None):
        filters = create_filters(slots[part], steps[part], states)
        blocks.append(
            [
                filters.integrate("sum", values[part], factors[part]),
                filters.smooth("smooth", values[part], 2),
                filters.average("mean", values[part], 2, factors[part], 0.1),
                filters.hold("maximum", values[part], 2),
            ]
        )
    np.testing.assert_allclose(np.hstack(blocks), expected, atol=1e-5)


@pytest.mark.parametrize("previous", [np.nan, np.inf])
def test_new_track_does_not_inherit_a_non_finite_state(previous):
    filters, values = create_filters([0, 0, 0], [0, 0, 1]), np.array([previous, 2, 3])
    assert filters.integrate("sum", values)[1:].tolist() == [2, 5]
    assert filters.hold("maximum", values, 1)[1:].tolist() == [2, 3]


@pytest.mark.parametrize(
    ("value_count", "decay_count", "slots", "message"),
    [
        (2, 1, [0, 0], "decays"),
        (3, 2, [0, 0], "values"),
        (2, 2, [0], "steps"),
        (2, 2, [0, TRACK_SLOT_COUNT], "slots"),
        (2, 2, [-1, 0], "slots"),
    ],
)
def test_invalid_filter_argument_is_rejected(value_count, decay_count, slots, message):
    with pytest.raises(ValueError, match=message):
        create_filters(slots, [0, 1]).integrate("sum", np.ones(value_count), np.ones(decay_count))
