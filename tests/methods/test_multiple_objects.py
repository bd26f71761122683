"""Detections of simultaneous objects, from the method to `Result.detections`."""

import numpy as np
import pytest

import fastad
from tests.support.media import write_video
from tests.support.synthetic_scene import PedestrianCrossing, render_scene

UPPER, LOWER = PedestrianCrossing(12, top_row=10), PedestrianCrossing(14, top_row=85, speed=-3)


@pytest.fixture(scope="module")
def empty_view_model():
    return fastad.fit(render_scene(20), fps=10, size=4, jobs=1)


@pytest.fixture(scope="module")
def frames():
    return render_scene(24, [UPPER, LOWER])


def test_each_object_has_its_own_detection(empty_view_model, frames):
    result = fastad.detect(frames, empty_view_model, jobs=1)
    assert not result.detections.slice_frames(0, 110)
    for frame_index in range(150, 165):
        detections = result.detections.slice_frames(frame_index, frame_index + 1)
        center_rows = detections.box[:, 1] + detections.box[:, 3] / 2
        assert sorted(center_rows) == pytest.approx([21, 96], abs=8)
        assert detections.score[0] == result.scores[frame_index]
        assert detections.score[0] >= detections.score[1] > empty_view_model.threshold
    assert len(result.events) == 2
    for event in result.events:
        detections = result.detections.slice_frames(event.peak_frame, event.peak_frame + 1)
        assert (list(event.box), event.reason) in zip(
            detections.box.tolist(), detections.reason, strict=True
        )


def test_time_range_keeps_frame_indexes(empty_view_model, frames):
    expected = fastad.detect(frames, empty_view_model, jobs=1).detections.slice_frames(150, 170)
    assert fastad.detect(frames, empty_view_model, start=15, end=17, jobs=1).detections == expected


def test_detections_are_equal_across_files_and_from_the_cache(empty_view_model, frames, tmp_path):
    paths = [tmp_path / f"{name}.mp4" for name in ("whole", "part-1", "part-2")]
    for path, part in zip(paths, [frames, frames[:155], frames[155:]], strict=True):
        write_video(path, part, options={"qp": "0"})
    expected = fastad.detect(paths[0], empty_view_model, jobs=1).detections
    assert np.bincount(expected.frame_index)[150:160].tolist() == [2] * 10
    for is_reused in False, True:
        first, second = fastad.detect_all(
            paths[1:], empty_view_model, jobs=1, resume=tmp_path / "resume"
        )
        assert (first.is_reused, second.is_reused) == (is_reused, is_reused)
        parts = [first.detections, second.detections.shift_frames(155)]
        assert fastad.Detections.concatenate(parts) == expected


def test_paper_method_scores_other_regions_by_their_part_of_v():
    method = fastad.fit(render_scene(6), method="paper", fps=10, size=4, jobs=1).method
    features = np.zeros(1, method.feature_dtype)
    anomaly_map = features["anomaly_map"][0]
    anomaly_map[1:3, 1:3] = 1
    anomaly_map[8, 10:13] = 0.75
    anomaly_map[10:12, 1:4] = 0.4  # under half of the peak
    anomaly_map[4, 14] = 0.9  # under the score of one abnormal cube
    features["v"] = anomaly_map.sum()
    detections = method.score_frames(features, np.ones(1, bool), slice(0, 1), 0.1).detections
    assert detections.frame_index.tolist() == [0, 0]
    assert detections.box.tolist() == [[1, 1, 2, 2], [10, 8, 3, 1]]
    assert detections.score.tolist() == [features["v"][0], 2.25]
