"""Many short files from several cameras, with no model."""

import json

import numpy as np
import pytest

import fastad
from tests.support.media import write_video


@pytest.fixture(scope="module")
def export_directory(tmp_path_factory, full_scene_frames):
    """Five files from each of three cameras, interleaved. The anomaly is in `4a.mp4`."""
    directory = tmp_path_factory.mktemp("export")
    for index, incident_segment in enumerate(np.split(full_scene_frames[260:660], 5)):
        normal_segment = full_scene_frames[80 * index :][:80]
        camera_frames = (
            incident_segment,
            np.flip(normal_segment, (1, 2)),
            normal_segment[:, ::2, ::2],
        )
        for name, frames in zip("abc", camera_frames, strict=True):
            write_video(directory / f"{index}{name}.mp4", frames // (1 + (index == 2)))
    (directory / "2x.mp4").write_text("not a video")
    return directory


def test_each_view_is_fitted_on_all_of_its_files(export_directory):
    results = list(fastad.detect_all(export_directory))
    assert [result.path for result in results] == sorted(map(str, export_directory.iterdir()))
    assert not results.pop(9).complete
    assert [(result.camera.view, result.scan.view_file_count) for result in results] == [
        (1, 5),
        (2, 5),
        (3, 5),
    ] * 5
    assert [len(result.events) for result in results] == [0] * 12 + [1, 0, 0]
    expected_camera = {"width": 320, "height": 240, "view": 2, "id": results[1].camera.id}
    expected_camera["name"] = results[1].camera.name
    assert json.loads(results[1].to_json())["camera"] == expected_camera


def test_short_inputs_of_one_view_are_pooled_for_training(normal_frames):
    results = list(fastad.detect_all(np.split(normal_frames[:90], 10), fps=10))
    assert [(result.frame_count, result.error) for result in results] == [(9, None)] * 10


def test_paper_method_fits_each_file_separately(export_directory):
    results = fastad.detect_all(export_directory / "[01]a.mp4", method="paper")
    assert [result.scan.view_file_count for result in results] == [1, 1]


def test_region_outside_one_view_fails_only_that_view(export_directory):
    small_result, large_result = fastad.detect_all(
        [export_directory / "0c.mp4", export_directory / "0a.mp4"], watch=["200,0,99,99"]
    )
    assert "covers no pixel of the 160x120 frame" in small_result.error
    assert large_result.complete
