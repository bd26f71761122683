"""The foreground and blob kernels, against NumPy and SciPy references."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

from fastad_ext.nuisance import ChangeKind, detect_rain
from fastad_ext.objects import BLOB_COLUMNS, compute_pixel_masks, extract_blobs
from tests.ext.test_bounds import make_pixels, make_strided_view

LOG_LEVELS = np.rint(64 * np.log1p(np.arange(256) / 5)).astype(np.uint8)
BLOB_OPTIONS = {
    "hold_frames": 2,
    "stale_frames": 3,
    "slow_lag": 2,
    "nuisance_frames": 1,
    "onset_lag": 2,
    "lookahead": 2,
    "max_count": 99,
}
seeds, cell_counts = st.integers(0, 2**32 - 1), st.integers(1, 9)


def create_features(count, rows, cols):
    fields = [
        ("pixel_mask", "u2", (2, rows, cols)),
        ("change_kind", "u1", (rows, cols)),
        ("edge_contrast", "u1", (rows, cols)),
        ("flow", "f4", (rows, cols, 3)),
        ("motion_mask", "?", (rows, cols)),
        ("has_background", "?"),
        ("is_valid", "?"),
    ]
    return np.zeros(count, np.dtype(fields, align=True))


def upsample(image, factor):
    return image.repeat(factor, axis=0).repeat(factor, axis=1)


def pack_pixels(mask):
    return mask[::2, ::2] + 2 * mask[::2, 1::2] + 4 * mask[1::2, ::2] + 8 * mask[1::2, 1::2]


def unpack_pixels(blocks):
    return upsample(blocks, 2) & np.tile([[1, 2], [4, 8]], blocks.shape) > 0


def unpack_blocks(pixel_mask):
    """Return a byte per block, with the foreground in its low nibble and the transients above."""
    _, rows, cols = pixel_mask.shape
    nibbles = pixel_mask[:, :, None, :, None] >> np.array([[[0, 8]], [[4, 12]]]) & 15
    return (nibbles[0] | nibbles[1] << 4).reshape(2 * rows, 2 * cols)


def generate_changes(rng, features):
    shape = features["motion_mask"].shape
    features["motion_mask"] = rng.random(shape) < rng.choice([0, 0.03, 0.1, 0.5, 1])
    features["change_kind"] = rng.integers(0, 4, shape) * (rng.random(shape) < rng.random() ** 3)


def detect_nuisances(features):
    kinds, is_rain = features["change_kind"], detect_rain(features)[:, None, None]
    return (kinds == ChangeKind.LIGHT) | (kinds == ChangeKind.THIN) & is_rain


def subtract_reference(current, other):
    """Return the difference less its median, and its noise limit."""
    difference, median, deviation = current - other, 0, 0
    if len(sample := difference.flat[::23][current.flat[::23] > 0]):
        median = np.quantile(sample, 0.5, method="inverted_cdf")
        deviation = np.quantile(np.abs(sample - median), 0.5, method="inverted_cdf")
    limit = 4 * min(deviation, 16, 255 - median, 256 + median)
    return (difference - median).clip(-128, 127) * (current > 0), limit


def compute_masks_reference(earlier, current, later, background, tolerance):
    difference, backward_limit = subtract_reference(current, earlier)
    forward, forward_limit = subtract_reference(current, later)
    change = np.minimum(abs(difference), abs(forward))
    mask = 16 * pack_pixels(change > max(backward_limit, forward_limit, 10))
    if background is not None:
        difference, limit = subtract_reference(current, background)
        mask += pack_pixels(abs(difference) > max(limit, 14) + tolerance.astype(int))
    cell_rows = difference.reshape(-1, 4, difference.shape[1])
    steps = abs(cell_rows[:, 2:] - cell_rows[:, :2]).max(axis=1)
    horizontal_steps = abs(cell_rows[:, ::2, 2:] - cell_rows[:, ::2, :-2]).max(axis=1)
    steps[:, :-2] = np.maximum(steps[:, :-2], horizontal_steps)
    return mask, steps.reshape(len(steps), -1, 4).max(axis=2)


def generate_images(rng, kind, *shape):
    if kind == "extreme":
        return make_pixels(rng, *shape)
    if kind in {"black", "white"}:
        return np.full(shape, 255 * (kind == "white"), np.uint8)
    images = rng.integers(100, 110, shape, np.uint8) // np.uint8(1 + (rng.random(shape) < 0.1))
    if kind == "masked":
        images[..., : shape[-1] // 2] = 0
    return images


@pytest.mark.parametrize("kind", ["scene", "masked", "extreme", "black", "white"])
@settings(max_examples=15)
@given(seeds, cell_counts, cell_counts, st.integers(1, 3), st.integers(0, 6))
def test_pixel_masks_match_the_reference(kind, seed, rows, cols, lag, count):
    rng, shape = np.random.default_rng(seed), (4 * rows, 4 * cols)
    radius = lag + rng.integers(2)
    images = make_strided_view(rng, generate_images(rng, kind, count + 2 * radius, *shape))
    backgrounds = LOG_LEVELS[generate_images(rng, "scene", 2, *shape)]
    tolerances = rng.integers(0, rng.choice([32, 256]), (2, *shape), np.uint8)
    indexes, features = rng.integers(-1, 2, count, np.int32), create_features(count, rows, cols)
    min_gray_levels = rng.integers(0, rng.choice([1, 2]), shape, np.uint8)
    generate_changes(rng, features)
    compute_pixel_masks(
        images, min_gray_levels, LOG_LEVELS, backgrounds, tolerances, indexes, lag, features
    )
    images = np.maximum(images, min_gray_levels)
    for t, index in enumerate(indexes):
        levels = LOG_LEVELS[images[radius + t - lag :: lag][:3]].astype(int)
        background = backgrounds[index] if index >= 0 else None
        mask, edge_contrast = compute_masks_reference(*levels, background, tolerances[index])
        has_foreground = (mask & 15).reshape(rows, -1).any(axis=1)
        is_active = ndimage.binary_dilation(has_foreground | features["motion_mask"][t].any(axis=1))
        mask *= is_active.repeat(2)[:, None]
        edge_contrast *= is_active[:, None]
        mask *= ~upsample(detect_nuisances(features)[t], 2)
        np.testing.assert_array_equal(unpack_blocks(features["pixel_mask"][t]), mask)
        np.testing.assert_array_equal(features["edge_contrast"][t], edge_contrast)


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("lag", 0, "lag"),
        ("lag", 2, "lag"),
        ("images", np.zeros((5, 8, 8), np.uint8), "images"),
        ("images", np.zeros((4, 9, 8), np.uint8), "images"),
        ("images", np.zeros((4, 0, 8), np.uint8), "images"),
        ("images", np.zeros((4, 8, 16), np.uint8)[..., ::2], "strides"),
        ("images", np.zeros((4, 8, 8), np.int16), "dtype"),
        ("log_levels", LOG_LEVELS[:255], "log_levels"),
        ("backgrounds", np.zeros((1, 8, 4), np.uint8), "backgrounds"),
        ("tolerances", np.zeros((2, 8, 8), np.uint8), "tolerances"),
        ("background_indexes", np.int32([0, 1]), "background_indexes"),
        ("background_indexes", np.int32([-2, 0]), "background_indexes"),
        ("features", create_features(1, 2, 2), "pixel_masks"),
        ("min_gray_levels", np.zeros((8, 4), np.uint8), "min_gray_levels"),
    ],
)
def test_invalid_pixel_mask_argument_is_rejected(name, value, message):
    arguments = {
        "images": np.zeros((4, 8, 8), np.uint8),
        "min_gray_levels": np.zeros((8, 8), np.uint8),
        "log_levels": LOG_LEVELS,
        "backgrounds": np.zeros((1, 8, 8), np.uint8),
        "tolerances": np.zeros((1, 8, 8), np.uint8),
        "background_indexes": np.int32([0, -1]),
        "lag": 1,
        "features": create_features(2, 2, 2),
    }
    with pytest.raises(ValueError, match=message):
        compute_pixel_masks(**arguments | {name: value})


def generate_features(seed, count, rows, cols):
    rng, features = np.random.default_rng(seed), create_features(count, rows, cols)
    shape = *features["pixel_mask"].shape, 4
    is_set = rng.random(shape) < rng.choice([0, 0.1, 0.2, 0.3, 1])
    nibbles = is_set * rng.integers(rng.choice([1, 15]), 16, shape)
    features["pixel_mask"] = nibbles @ 16 ** np.arange(4)
    features["is_valid"] = rng.random(count) < 0.8
    features["edge_contrast"] = rng.integers(0, 256, (count, rows, cols))
    generate_changes(rng, features)
    features["has_background"] = rng.random(count) < 0.8
    features["flow"] = rng.normal(size=(count, rows, cols, 3))
    features["flow"][..., 2] = features["flow"][..., 2].clip(0, 1)
    return features


def run_kernel(features, frames=None, **options):
    return extract_blobs(
        features,
        features["is_valid"],
        features["has_background"].copy(),
        frames or slice(0, len(features)),
        **BLOB_OPTIONS | options,
    )


def detect_motion_reference(features):
    """Return `motion_mask`, with the cells into which the foreground creeps."""
    is_moving, lag = features["motion_mask"].copy(), BLOB_OPTIONS["slow_lag"]
    masks = features["pixel_mask"][:, 0]
    for t in range(lag, len(features)):
        is_slow = np.bitwise_count(masks[t] & masks[t - 1] & ~masks[t - lag]) >= 2
        is_moving[t] |= is_slow & (is_slow.mean() < 0.03) & features["is_valid"][t - lag]
    return is_moving


def mask_edge_contrast_reference(features, t):
    recent = features[max(0, t - BLOB_OPTIONS["nuisance_frames"]) : t + 1]
    is_nuisance = (detect_nuisances(recent) & recent["motion_mask"]).any(axis=0)
    is_near = ndimage.maximum_filter(is_nuisance, 3, mode="constant")
    is_opaque = features["change_kind"][t] == ChangeKind.OPAQUE
    return features["edge_contrast"][t] * (is_opaque | ~is_near)


def select_blocks_reference(features):
    """Yield the foreground blocks of each frame."""
    is_moving = detect_motion_reference(features)
    is_near_motion = ndimage.maximum_filter(is_moving, (1, 3, 3), mode="constant")
    stale_masks = []
    for t, record in enumerate(features):
        is_held = is_near_motion[max(0, t - BLOB_OPTIONS["hold_frames"]) : t + 1].any(axis=0)
        blocks, motion = unpack_blocks(record["pixel_mask"]), is_moving[t].astype(int)
        differs = (blocks[:, ::2] | blocks[:, 1::2]) & 15 > 0
        stale_masks.append(~is_held & differs[::2] & differs[1::2])
        is_stale = np.any(stale_masks[-1 - BLOB_OPTIONS["stale_frames"] :], axis=0)
        stale_percent = 100 * stale_masks[-1].sum() // (1 + (~is_held).sum())
        is_stale |= stale_percent > 12 or not record["has_background"]
        padded = np.pad(motion, 1)
        motion += padded[:-2, 1:-1] * padded[2:, 1:-1] + padded[1:-1, :-2] * padded[1:-1, 2:]
        transients = (blocks >> 4 | 15 * upsample(motion >= 2, 2)) * upsample(is_near_motion[t], 2)
        yield np.where(upsample(is_stale, 2), transients, (blocks & 15) * upsample(is_held, 2))


def iterate_components(is_set):
    """Yield the masks of the 8-connected components, joined across vertical gaps of one."""
    structure = np.zeros((5, 3), bool)
    structure[1:4] = structure[:, 1] = True
    while is_set.any():
        seed = np.arange(is_set.size).reshape(is_set.shape) == is_set.argmax()
        component = seed
        while (
            grown := ndimage.maximum_filter(component, footprint=structure, mode="constant")
            & is_set
        ).sum() > component.sum():
            component = grown
        yield component
        is_set = is_set & ~component


def measure_onset_reference(flow, t, box):
    (left, top, right, bottom), lag = box, BLOB_OPTIONS["onset_lag"]
    rows, cols = np.mgrid[top // 4 : (bottom + 3) // 4, left // 4 : (right + 3) // 4]
    dx, dy, weight = np.moveaxis(flow[t, rows, cols], -1, 0)
    has_no_flow = np.pad(flow[t - lag, ..., 2] == 0, 50)
    origin = np.rint([rows - lag * dy, cols - lag * dx]).astype(int) + 50
    return 4 * (weight * np.hypot(dx, dy) * has_no_flow[*origin]).sum() / (5 + weight.sum())


def extract_blobs_reference(features):
    blobs = []
    for t, blocks in enumerate(select_blocks_reference(features)):
        edge_contrast = mask_edge_contrast_reference(features, t)
        for component in iterate_components(blocks > 0):
            y, x = np.nonzero(unpack_pixels(blocks * component))
            if len(x) < 5:
                continue
            box = x.min(), y.min(), x.max() + 1, y.max() + 1
            cells = t, *np.array(component.nonzero()) // 2
            dx, dy, weight = features["flow"][cells].T
            flow = 4 * (np.array([dx, dy, dy.clip(0)]) * weight).sum(axis=1) / (weight.sum() or 1)
            onsets = [
                measure_onset_reference(features["flow"], later, box)
                for later in range(BLOB_OPTIONS["onset_lag"], len(features))
                if 0 <= later - t <= BLOB_OPTIONS["lookahead"]
            ]
            center, contrast = (x.mean() + 0.5, y.mean() + 0.5), edge_contrast[cells[1:]]
            blobs.append(
                [
                    t,
                    *box,
                    len(x),
                    *center,
                    contrast.mean(),
                    weight.sum() / 4,
                    *flow,
                    max([0, *onsets]),
                ]
            )
    return np.reshape(blobs, (-1, len(BLOB_COLUMNS)))


@settings(max_examples=60)
@given(seeds, st.integers(0, 12), cell_counts, cell_counts)
def test_blobs_match_the_reference(seed, count, rows, cols):
    features = generate_features(seed, count, rows, cols)
    np.testing.assert_allclose(run_kernel(features), extract_blobs_reference(features), 1e-4, 1e-4)


@given(seeds, st.integers(0, 20), st.integers(0, 10))
def test_blobs_do_not_depend_on_the_batch_or_on_frames_beyond_the_window(seed, start, count):
    features = generate_features(seed, 30, 9, 9)
    expected = run_kernel(features)
    expected[:, 0] -= start
    expected = expected[(expected[:, 0] >= 0) & (expected[:, 0] < count)]
    np.testing.assert_array_equal(run_kernel(features, slice(start, start + count)), expected)
    lookback = min(
        start, sum(BLOB_OPTIONS[name] for name in ("hold_frames", "stale_frames", "slow_lag"))
    )
    window = features[start - lookback : start + count + BLOB_OPTIONS["lookahead"]]
    np.testing.assert_array_equal(run_kernel(window, slice(lookback, lookback + count)), expected)


@given(seeds, st.integers(1, 4))
def test_max_count_keeps_the_largest_blobs(seed, max_count):
    features = generate_features(seed, 4, 12, 12)
    all_blobs, blobs = run_kernel(features), run_kernel(features, max_count=max_count)
    assert set(map(tuple, blobs)) <= set(map(tuple, all_blobs))
    for t in range(len(features)):
        expected_areas, areas = (
            sorted(array[array[:, 0] == t, BLOB_COLUMNS.index("area")])
            for array in (all_blobs, blobs)
        )
        assert areas == expected_areas[-max_count:]


@pytest.mark.parametrize(("rows", "cols"), [(1, 1), (1, 1024), (1024, 1), (60, 80)])
def test_full_mask_is_one_blob(rows, cols):
    features = create_features(1, rows, cols)
    features["pixel_mask"], features["motion_mask"] = 0xFFFF, True
    expected = [0, 0, 0, 4 * cols, 4 * rows, 16 * rows * cols]
    assert run_kernel(features, max_count=1)[:, :6].tolist() == [expected]


@given(seeds, cell_counts, cell_counts, st.sampled_from([1, 3, 1000]))
def test_extreme_flow_does_not_affect_the_geometry(seed, rows, cols, onset_lag):
    features = generate_features(seed, onset_lag + 3, rows, cols)
    options = {"frames": slice(onset_lag - 1, onset_lag + 3), "onset_lag": onset_lag}
    expected = run_kernel(features, **options)
    values = [np.nan, np.inf, -np.inf, 3e38, -3e38, 999, -999, 1e-45, 0, 1]
    features["flow"] = np.random.default_rng(seed).choice(values, features["flow"].shape)
    geometry = np.s_[:, : BLOB_COLUMNS.index("flow_weight")]
    np.testing.assert_array_equal(run_kernel(features, **options)[geometry], expected[geometry])


def replace_field(name, value):
    """Return the fields of three frames of 2x2 cells by name, of which one is `value`."""
    features = create_features(3, 2, 2)
    return {field: features[field] for field in features.dtype.names} | {name: value}


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("frames", slice(-1, 2), "start"),
        ("frames", slice(0, 4), "stop"),
        ("hold_frames", -1, "hold_frames"),
        ("stale_frames", 2**31 - 1, "stale_frames"),
        ("onset_lag", 0, "onset_lag"),
        ("lookahead", -1, "lookahead"),
        ("max_count", 0, "max_count"),
        ("slow_lag", -1, "slow_lag"),
        ("nuisance_frames", 2**16, "nuisance_frames"),
        ("features", create_features(3, 0, 2), "rows"),
        ("features", replace_field("pixel_mask", np.zeros((3, 2, 2, 1), np.uint16)), "pixel_masks"),
        (
            "features",
            replace_field("edge_contrast", np.zeros((3, 2, 1), np.uint8)),
            "edge_contrasts",
        ),
        (
            "features",
            replace_field("flow", np.zeros((3, 2, 4, 3), np.float32)[:, :, ::2]),
            "strides",
        ),
        ("is_valid", np.zeros(2, bool), "is_valid"),
        ("has_background", np.zeros(2, bool), "has_background"),
    ],
)
def test_invalid_blob_argument_is_rejected(name, value, message):
    arguments = BLOB_OPTIONS | {
        "features": create_features(3, 2, 2),
        "is_valid": np.ones(3, bool),
        "has_background": np.zeros(3, bool),
        "frames": slice(0, 3),
    }
    with pytest.raises(ValueError, match=message):
        extract_blobs(**arguments | {name: value})
