"""Nuisances that must raise no event. Each test also injects an anomaly that must be detected."""

from functools import cache

import numpy as np
import pytest
from scipy import ndimage

import fastad
from tests.support import injection
from tests.support.media import DATA_DIRECTORY, read_gray_frames, requires_data, write_video

pytestmark = [requires_data, pytest.mark.slow]
CCTV_DIRECTORY = DATA_DIRECTORY / "cctv"
TRAINING_PATHS = sorted((DATA_DIRECTORY / "ucsd" / "ped2" / "train").glob("*.mp4"))


@pytest.fixture(scope="module")
def ped2_model():
    return fastad.fit(TRAINING_PATHS[:-3])


@cache
def load_footpath_frames(has_anomaly):
    """Return 12 held-out seconds, optionally with an object at 3x normal speed from 7 to 9 s."""
    frames = read_gray_frames(TRAINING_PATHS[-1])[:120]
    return (
        injection.inject_object(frames, 70, 90, (30, 110), (7, 0), (14, 30))[0]
        if has_anomaly
        else frames
    )


def is_injected_event(event):
    return (
        7 <= event.peak <= 9.2
        and injection.compute_box_coverage((20, 95, 180, 60), event.box) > 0.7
    )


@pytest.fixture
def add_compression_pulses(tmp_path):
    def compress_frames(frames):
        noisy = np.clip(frames + np.random.default_rng(0).normal(0, 4, frames.shape), 0, 255)
        options = {"crf": "36", "g": "15", "preset": "veryfast"}
        return read_gray_frames(
            write_video(tmp_path / "a.mp4", noisy.astype(np.uint8), options=options)
        )

    return compress_frames


def add_scene_cut(frames):
    return np.concatenate([read_gray_frames(TRAINING_PATHS[-2])[:62], frames[62:]])


def add_clock_rollover(frames):
    return injection.add_timestamp_overlay(frames, 9 * 3600 + 3594)


NUISANCES = [
    injection.add_exposure_oscillation,
    injection.add_infrared_switch,
    injection.add_global_illumination_change,
    injection.add_local_illumination_change,
    injection.add_camera_shake,
    injection.add_foliage_motion,
]


@pytest.mark.parametrize(
    "nuisance", [*NUISANCES, add_scene_cut, add_clock_rollover, "add_compression_pulses"]
)
@pytest.mark.parametrize("use_model", [True, False], ids=["model", "no model"])
def test_anomaly_is_detected_and_synthetic_nuisance_is_ignored(
    request, ped2_model, nuisance, use_model
):
    add_nuisance = request.getfixturevalue(nuisance) if isinstance(nuisance, str) else nuisance
    frames = add_nuisance(load_footpath_frames(has_anomaly=True))
    if use_model:
        assert (
            fastad.detect(add_nuisance(load_footpath_frames(has_anomaly=False)), ped2_model).events
            == []
        )
        (event,) = fastad.detect(frames, ped2_model).events
    else:
        (event,) = next(fastad.detect_all([frames, *TRAINING_PATHS[-7:-2]], fps=10)).events
    assert is_injected_event(event)


@pytest.mark.parametrize(
    ("name", "fps", "injection_args", "normal_slice"),
    [
        ("driveway_exposure.avi", 12, (10, 50, (470, 430), (7, 10), (60, 140)), np.s_[:]),
        ("carpark_overhead.mp4", 12.5, (70, 90, (10, 200), (9, 0), (30, 60)), np.s_[..., 520:]),
        ("tree_cinepak.avi", 2.3, (20, 28, (60, 100), (20, 0), (30, 60)), np.s_[:52]),
    ],
    ids=["exposure and a clock", "exposure swings beside the cars", "leaves before the hand"],
)
def test_anomaly_is_detected_and_real_nuisance_is_ignored(name, fps, injection_args, normal_slice):
    frames = read_gray_frames(CCTV_DIRECTORY / name)[normal_slice]
    assert fastad.detect(frames, fps=fps).events == []
    injected_frames, get_box = injection.inject_object(frames, *injection_args)
    (event,) = fastad.detect(injected_frames, fastad.fit(frames, fps=fps), fps=fps).events
    assert injection.compute_box_coverage(event.box, get_box(event.peak_frame)) > 0.4


def test_rain_in_training_does_not_make_an_empty_scene_busy():
    background = np.median(read_gray_frames(TRAINING_PATHS[0]), axis=0)
    rng = np.random.default_rng(0)
    frames = np.repeat(background.astype(np.uint8)[None], 700, axis=0)
    for frame_index, x, y in rng.integers(0, (700, 360, 240), (20_000, 3)):
        frames[frame_index, y : y + 14, x] = 230
    model = fastad.fit(frames[:600], fps=10)
    assert fastad.detect(frames[600:], model).events == []
    injected_frames, _ = injection.inject_object(frames[600:], 20, 80, (60, 150), (3, 0), (16, 40))
    assert [event.cue for event in fastad.detect(injected_frames, model).events] == ["place"]


def transform_after_4_seconds(transform, frames):
    return np.concatenate([frames[:40], transform(frames[40:])])


@pytest.mark.parametrize("shift_fraction", [0.06, 0.15])
@pytest.mark.parametrize("use_model", [True, False], ids=["model", "no model"])
def test_moved_camera_is_reported_once_and_detection_continues(
    ped2_model, shift_fraction, use_model
):
    def shift_frames(frames):
        return ndimage.shift(
            frames, (0, 120 * shift_fraction, 360 * shift_fraction), order=0, mode="nearest"
        )

    frames = transform_after_4_seconds(shift_frames, load_footpath_frames(has_anomaly=True))
    if not use_model:
        frames = np.concatenate([read_gray_frames(TRAINING_PATHS[-2]), frames])
    result = fastad.detect(frames, ped2_model if use_model else None, fps=10)
    moved_event, injected_event = result.events
    assert (moved_event.reason, moved_event.box) == ("the camera has moved", (0, 0, 360, 240))
    assert result.duration - moved_event.start == pytest.approx(7, abs=0.5)
    assert result.duration - injected_event.peak == pytest.approx(4, abs=1)


@pytest.mark.parametrize(
    ("transform", "expected_reason"),
    [
        (
            lambda frames: np.random.default_rng(0).integers(15, 25, frames.shape, np.uint8),
            "covered",
        ),
        (lambda frames: 0 * frames, "covered"),
        (np.flip, "different"),
    ],
)
def test_camera_tampering_is_reported_once(ped2_model, transform, expected_reason):
    frames = np.concatenate(
        [load_footpath_frames(has_anomaly=True), transform(load_footpath_frames(has_anomaly=True))]
    )
    injected_event, tamper_event = (result := fastad.detect(frames, ped2_model)).events
    assert is_injected_event(injected_event)
    assert (tamper_event.cue, expected_reason in tamper_event.reason, tamper_event.end) == (
        "camera",
        True,
        24,
    )
    assert any(expected_reason in notice for notice in result.notices)
