"""Decoding of real camera files, and parsing of the published UCSD labels."""

import pytest

import fastad
from fastad.labels.ground_truth import read_ground_truth
from tests.support.media import DATA_DIRECTORY, concatenate_videos, requires_data

pytestmark = requires_data
CCTV_DIRECTORY, UCSD_DIRECTORY = DATA_DIRECTORY / "cctv", DATA_DIRECTORY / "ucsd"


@pytest.mark.parametrize(
    ("name", "frame_count", "duration", "frame_size"),
    [
        ("motorway_720p.mp4", 576, 23.04, (1280, 720)),
        ("motorway_720p_vfr.mp4", 576, 34.56, (1280, 720)),
        ("driveway_exposure.avi", 59, 4.92, (960, 1080)),
        ("motorway_cyclist.avi", 748, 29.92, (320, 240)),
        ("road_overhead.avi", 374, 12.47, (640, 360)),
        ("freeway_48px_bgr.avi", 51, 3.4, (48, 48)),
        ("campus_walkers.avi", 750, 75, (768, 576)),
        ("tree_cinepak.avi", 68, 29.9, (320, 240)),
        ("carpark_overhead.mp4", 377, 30.16, (768, 432)),
        ("carpark_size_change.ts", 150, 12, (768, 432)),
        ("carpark_mjpeg.mkv", 100, 8, (384, 216)),
        ("porch_1fps.mp4", 10, 10, (320, 240)),
        ("porch_rotated.mp4", 10, 10, (240, 320)),
        ("porch_raw.h264", 10, 10, (320, 240)),
    ],
)
def test_clip_is_read_completely(model, name, frame_count, duration, frame_size):
    result = fastad.detect(CCTV_DIRECTORY / name, model if frame_count < 50 else None)
    assert (result.frame_count, result.camera.frame_size, result.error) == (
        frame_count,
        frame_size,
        None,
    )
    assert result.duration == pytest.approx(duration, abs=0.05)
    assert result.times[0] == 0


@pytest.mark.parametrize(
    ("name", "expected_text"),
    [("carpark_size_change.ts", "384x216"), ("porch_raw.h264", "much lower")],
)
def test_stream_irregularity_produces_notice(model, name, expected_text):
    assert expected_text in " ".join(fastad.detect(CCTV_DIRECTORY / name, model).notices)


def test_variable_frame_rate_preserves_timestamps(model):
    timestamps = fastad.detect(CCTV_DIRECTORY / "motorway_720p_vfr.mp4", model).times
    assert timestamps[[288, 289, -1]] == pytest.approx([11.52, 11.6, 34.48])


def test_scene_cuts_produce_no_events(tmp_path):
    clip_paths = sorted((UCSD_DIRECTORY / "ped2" / "train").iterdir())[:8]
    model = fastad.fit(clip_paths)
    result = fastad.detect(concatenate_videos(tmp_path / "a.mp4", clip_paths), model)
    # Of the seven boundaries between clips, four are continuous and three are scene cuts.
    assert result.scan.analyzed_frame_count == 1200 - 4 * 6
    assert result.events == []


@pytest.mark.parametrize(("camera", "abnormal_frame_count"), [("ped1", 4045), ("ped2", 1648)])
def test_official_ucsd_labels_match_csv_labels(camera, abnormal_frame_count):
    camera_directory = UCSD_DIRECTORY / camera
    paths = [str(path) for path in sorted((camera_directory / "test").iterdir())]
    official_truths, csv_truths = (
        read_ground_truth(paths, camera_directory / name)
        for name in (f"UCSD{camera}.m", "labels.csv")
    )
    assert official_truths == csv_truths
    assert (
        sum(truth.get_frame_labels(200).sum() for truth in official_truths) == abnormal_frame_count
    )
