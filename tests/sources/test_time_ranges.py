"""Tests of scanning and fitting on a time range (`start` and `end`)."""

import io
import json

import av
import numpy as np
import pytest

import fastad
from fastad.core.scores_csv import write_scores
from fastad.sources import trimmed
from tests.support.media import VIDEO_FORMAT_PARAMS


def assert_matches_full_result(full_result, trimmed_result, start, end):
    frame_indexes = np.flatnonzero(
        (full_result.times >= start - 1e-6) & (full_result.times < end - 1e-6)
    )
    assert trimmed_result.first_frame == frame_indexes[0]
    np.testing.assert_allclose(trimmed_result.times, full_result.times[frame_indexes], atol=1e-5)
    np.testing.assert_array_equal(trimmed_result.scores, full_result.scores[frame_indexes])
    assert trimmed_result.events == full_result.events != []
    assert trimmed_result.complete


@pytest.mark.parametrize("name", VIDEO_FORMAT_PARAMS)
def test_time_range_matches_full_scan(get_video_path, model, name, monkeypatch):
    full_result = fastad.detect(get_video_path(name), model, fps=20, jobs=1)
    monkeypatch.setattr(trimmed, "_TYPICAL_FRAME_COST_SECONDS", 1)  # forces several chunks
    trimmed_result = fastad.detect(
        get_video_path(name), model, fps=20, jobs=2, start="0:49.3", end=58
    )
    assert_matches_full_result(full_result, trimmed_result, 49.3, 58)


def test_time_range_after_pts_reset_matches_full_scan(get_video_path, model, tmp_path):
    (path := tmp_path / "twice.ts").write_bytes(get_video_path("a.ts").read_bytes() * 2)
    full_result, trimmed_result = (
        fastad.detect(path, model, start=start, jobs=1) for start in (0, 90)
    )
    assert (len(full_result.events), trimmed_result.first_frame) == (2, 1800)
    assert trimmed_result.events == full_result.events[1:]


def test_time_range_matches_full_scan_if_file_starts_mid_gop(get_video_path, model, tmp_path):
    with av.open(get_video_path("a.mp4")) as source, av.open(tmp_path / "cut.mp4", "w") as output:
        stream = output.add_stream_from_template(video := source.streams.video[0])
        for packet in filter(lambda packet: packet.size, source.demux(video)):
            pts_shift = round(0.5 / video.time_base)
            packet.pts, packet.dts, packet.stream = (
                packet.pts - pts_shift,
                packet.dts - pts_shift,
                stream,
            )
            output.mux(packet)
    full_result, trimmed_result = (
        fastad.detect(tmp_path / "cut.mp4", model, start=start) for start in (0, 40)
    )
    assert full_result.frame_count == 1190
    assert_matches_full_result(full_result, trimmed_result, 40, 60)


def test_time_range_without_model_fits_on_whole_recording(full_scene_frames):
    full_result, trimmed_result = (
        fastad.detect(full_scene_frames, fps=10, start=start) for start in (None, 59)
    )
    assert_matches_full_result(full_result, trimmed_result, 59, 70)
    write_scores(trimmed_result, csv_buffer := io.StringIO())
    assert csv_buffer.getvalue().split(",")[1:3] == ["590", "59.0"]
    assert json.loads(trimmed_result.to_json())["period"] == {"start": 59, "end": None}


def test_fit_uses_only_time_range(get_video_path):
    model = fastad.fit(get_video_path("a.mp4"), start=20.5, end=50)
    assert model.training_frame_count == pytest.approx(295, abs=2)
    assert fastad.detect(get_video_path("a.mp4"), model, start=50).events


def test_time_ranges_are_cached_separately(sample_directory, model, tmp_path):
    def scan_from(start):
        result = fastad.detect(sample_directory / "normal.mp4", model, start=start, resume=tmp_path)
        return result.first_frame, result.frame_count, result.is_reused

    assert [scan_from(15), scan_from(0), scan_from(15)] == [
        (150, 50, False),
        (0, 200, False),
        (150, 50, True),
    ]


@pytest.mark.parametrize("start", [21, 500])
def test_start_after_last_frame_raises_input_error(sample_directory, model, start):
    with pytest.raises(fastad.InputError, match=r"recording ends at 00:00:19\.9"):
        fastad.detect(sample_directory / "normal.mp4", model, start=start)
    with pytest.raises(fastad.InputError, match=r"recording ends at 00:00:19\.9"):
        fastad.fit(sample_directory / "normal.mp4", start=start)
