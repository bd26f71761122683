"""Tests of the `watch` and `ignore` regions and the tile grid."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from skimage.io import imsave

import fastad
from fastad import demo
from fastad.preprocessing.pyramid import TiledPyramidBuilder
from fastad.preprocessing.regions import RegionSelection
from fastad.preprocessing.roi import NormalizedRect, RegionOfInterest, get_pyramid_level
from fastad.video.frames import DecodedFrame
from tests.support.injection import compute_box_coverage, inject_object

LAWN_BOX = (0, 20, 320, 100)


def create_lawn_mask(scale=1):
    mask = np.zeros((240, 320), np.uint8)
    mask[20:120] = 255
    return mask.repeat(scale, 0).repeat(scale, 1)


def create_lawn_rgba_image():
    """Return a black image whose alpha channel is the lawn mask."""
    return np.dstack([0 * create_lawn_mask()] * 3 + [create_lawn_mask()])


@pytest.mark.parametrize(
    "region",
    [
        "0,20,320,100",
        " 0 20 320 100 ",
        "(0,20); (320,20); (320,120); (0,120)",
        [(-50, 20), (400, 20), (400, 120), (-50, 120)],
        create_lawn_mask() > 0,
        ("m.png", create_lawn_mask(3)),
        ("m.JPG", create_lawn_mask()),
        ("ones.png", create_lawn_mask() // 255),
        (
            "red.png",
            np.dstack([create_lawn_mask(), 0 * create_lawn_mask(), 0 * create_lawn_mask()]),
        ),
        ("layer.png", create_lawn_rgba_image()),
    ],
)
def test_all_region_formats_give_equal_roi(tmp_path, region):
    if isinstance(region, tuple):
        imsave(path := tmp_path / region[0], region[1], check_contrast=False)
        region = path
    expected, actual = (
        RegionSelection(ignore=[ignored_region]).create_roi((320, 240), 1)
        for ignored_region in (LAWN_BOX, region)
    )
    assert actual.crop == expected.crop
    np.testing.assert_array_equal(actual.mask, expected.mask)
    assert expected.area_fraction == pytest.approx(140 / 240)


@pytest.mark.parametrize(
    ("regions", "message"),
    [
        ({"watch": ["1,2,3"]}, "expected X,Y,WIDTH,HEIGHT"),
        ({"watch": ["5,5,0,10"]}, "expected X,Y,WIDTH,HEIGHT"),
        ({"watch": ["missing.png"]}, "neither a mask image"),
        ({"watch": [__file__]}, "not an image"),
        ({"ignore": ["400,0,50,50"]}, "covers no pixel of the 320x240 frame"),
        ({"ignore": ["0.1,0.1,0.3,0.3"]}, "not fractions of the frame"),
        ({"watch": ["0.1,0.1,0.5,0.5"]}, "not fractions of the frame"),
        ({"watch": [LAWN_BOX], "ignore": [LAWN_BOX]}, "exclude every pixel"),
    ],
)
def test_detect_rejects_invalid_region(model, incident_frames, regions, message):
    for optional_model in (model, None):
        with pytest.raises(fastad.RegionError, match=message):
            fastad.detect(incident_frames, optional_model, **regions)


@pytest.mark.parametrize("method", ["cues", "paper"])
def test_ignored_pixels_do_not_affect_scores(request, incident_frames, method):
    model = request.getfixturevalue("model" if method == "cues" else "paper_model")
    noisy_frames = incident_frames.copy()
    noisy_frames[:, 24:116] = np.random.default_rng(0).integers(
        0, 256, noisy_frames[:, 24:116].shape
    )
    result = fastad.detect(incident_frames, model, ignore=[LAWN_BOX])
    assert result.events == []
    np.testing.assert_array_equal(
        fastad.detect(noisy_frames, model, ignore=[LAWN_BOX]).score_rows, result.score_rows
    )


def test_small_watched_region_still_matches_model_background(model, incident_frames):
    (event,) = fastad.detect(incident_frames, model, watch=[(100, 40, 120, 50)]).events
    assert event.cue == "place"


def test_roi_is_saved_and_boxes_use_full_frame_coordinates(
    tmp_path, normal_frames, incident_frames
):
    fitted_model = fastad.fit(
        normal_frames[:200], fps=10, watch=[(100, 30, 200, 130)], ignore=[(0, 0, 130, 40)]
    )
    fitted_model.save(tmp_path / "m")
    model = fastad.load(tmp_path / "m")
    assert model.info()["analysed_box"] == [100, 30, 200, 130]
    np.testing.assert_array_equal(model.roi.mask, fitted_model.roi.mask)
    (event,) = fastad.detect(incident_frames, model).events
    assert compute_box_coverage(event.box, demo.get_cart_box(56 + event.peak)) > 0.6
    detector = fastad.Detector(model)
    closed_events = [
        closed_event
        for i, frame in enumerate(incident_frames)
        for closed_event in detector.push(frame, i / 10)
    ]
    assert closed_events + detector.flush() == [event]


@pytest.mark.parametrize("options", [{"watch": [(700, 300, 320, 240)]}, {"grid": 4}])
def test_small_object_is_detected_only_with_crop_or_finer_grid(tmp_path, options):
    background = np.random.default_rng(0).integers(110, 150, (1, 45, 80), np.uint8)
    static_frames = background.repeat(16, 1).repeat(16, 2).repeat(40, 0)
    frames, get_box = inject_object(static_frames, 5, 35, (760, 400), (2, 0), (5, 12))
    assert fastad.detect(frames, fastad.fit(static_frames, fps=10)).events == []
    fastad.fit(static_frames, fps=10, **options).save(tmp_path / "m")
    (event,) = fastad.detect(frames, fastad.load(tmp_path / "m")).events
    assert compute_box_coverage(event.box, get_box(event.peak_frame)) > 0.5
    assert max(event.box[2:]) < 60


@given(st.integers(0, 3), st.integers(1, 3), st.integers(0, 40), st.integers(0, 40), st.booleans())
def test_roi_pixels_are_independent_of_stored_rotation(
    quarter_turns, grid_size, left, top, is_masked
):
    rng = np.random.default_rng(0)
    upright = rng.integers(1, 256, (120 * grid_size + 50, 160 * grid_size + 50), np.uint8)
    (height, width), (roi_height, roi_width) = (
        upright.shape,
        RegionOfInterest(grid_size=grid_size).shape,
    )
    crop = NormalizedRect(
        left / width, top / height, (left + roi_width) / width, (top + roi_height) / height
    )
    mask = rng.random((roi_height, roi_width)) < 0.5 if is_masked else None
    decoded_frame = DecodedFrame(
        np.rot90(upright, -quarter_turns).copy(), (width, height), quarter_turns=quarter_turns
    )
    actual = get_pyramid_level(
        TiledPyramidBuilder(RegionOfInterest(crop, grid_size, mask))(decoded_frame).pixels[None], 2
    )[0]
    expected = upright[top : top + roi_height, left : left + roi_width] * (mask if is_masked else 1)
    np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("shape", [(1, 1), (3, 200)])
def test_detect_accepts_grid_finer_than_frame(shape):
    assert fastad.detect(np.full((20, *shape), 90, np.uint8), fps=10, grid=4).events == []


def test_paper_method_rejects_grid_above_one():
    with pytest.raises(ValueError, match="grid must be 1"):
        fastad.fit("missing.mp4", method="paper", grid=2)
