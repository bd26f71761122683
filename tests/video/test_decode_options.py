"""Fast-decode options: when they apply, their effect on scores, and their storage in a model."""

from dataclasses import replace

import numpy as np
import pytest

import fastad
from fastad.preprocessing.roi import FULL_FRAME, NormalizedRect, RegionOfInterest
from fastad.video.decode_options import EXACT_DECODE, FAST_DECODE, FastDecodeOptions
from tests.support.media import write_images, write_video


@pytest.mark.parametrize(
    ("codec", "frame_size", "roi", "expected"),
    [
        ("hevc", (1280, 720), FULL_FRAME, {"skip_loop_filter": "nokey"}),
        ("hevc", (720, 1280), FULL_FRAME, {"skip_loop_filter": "nokey"}),
        ("h264", (640, 480), FULL_FRAME, {"skip_loop_filter": "nokey"}),
        ("h264", (640, 352), FULL_FRAME, {"skip_loop_filter": "nokey"}),
        ("h264", (352, 288), FULL_FRAME, {}),
        ("hevc", (1280, 720), RegionOfInterest(grid_size=3), {}),
        ("hevc", (1280, 720), RegionOfInterest(NormalizedRect(0, 0, 0.4, 0.4)), {}),
        ("mjpeg", (640, 360), FULL_FRAME, {}),
        ("mjpeg", (320, 240), FULL_FRAME, {}),
        ("mjpeg", (640, 480), FULL_FRAME, {"lowres": "2"}),
        ("mjpeg", (1920, 1080), FULL_FRAME, {"lowres": "3"}),
        ("mpeg4", (1920, 1080), FULL_FRAME, {}),
    ],
)
def test_fast_decode_requires_minimum_downscale_factor(codec, frame_size, roi, expected):
    downscale_factor = roi.get_downscale_factor(*frame_size)
    assert FAST_DECODE.to_ffmpeg_options(codec, downscale_factor) == expected
    assert EXACT_DECODE.to_ffmpeg_options(codec, downscale_factor) == {}


@pytest.mark.parametrize("encoding", ["mjpeg", "jpg", "hevc"])
def test_fast_decode_changes_scores_but_keeps_event_and_frame_size(
    tmp_path, model, incident_frames, encoding
):
    upscaled_frames = np.pad(
        incident_frames[30:].repeat(3, axis=1).repeat(3, axis=2), [(0, 0), (0, 2), (0, 2)], "edge"
    )
    path = tmp_path / "a.mkv"
    if encoding == "jpg":
        write_images(path := tmp_path / "images", upscaled_frames, "{}.jpg")
    elif encoding == "mjpeg":
        write_video(path, upscaled_frames, 10, encoding, "yuvj420p")
    else:
        write_video(
            path,
            upscaled_frames,
            10,
            encoding,
            options={"preset": "ultrafast", "x265-params": "log-level=none"},
        )
    fast, exact = (
        fastad.detect(path, replace(model, decode_options=options))
        for options in (FAST_DECODE, EXACT_DECODE)
    )
    assert fast.camera.frame_size == exact.camera.frame_size == (962, 722)
    assert not np.array_equal(fast.scores, exact.scores)
    (fast_event,), (exact_event,) = fast.events, exact.events
    assert (fast_event.start, fast_event.end) == pytest.approx(
        (exact_event.start, exact_event.end), abs=0.3
    )


@pytest.mark.parametrize(
    ("options", "expected"),
    [({}, FAST_DECODE), ({"exact": True}, EXACT_DECODE), ({"method": "paper"}, EXACT_DECODE)],
)
def test_model_file_stores_decode_options(tmp_path, normal_frames, options, expected):
    fastad.fit(normal_frames[:60], fps=10, **options).save(tmp_path / "m")
    assert fastad.load(tmp_path / "m").decode_options == expected


def test_model_without_a_stored_factor_keeps_the_loop_filter_below_480_lines(tmp_path, model):
    replace(model, decode_options=FastDecodeOptions(skip_loop_filter=True)).save(tmp_path / "m")
    assert b"min_loop_filter_factor" not in (tmp_path / "m").read_bytes()
    decode_options = fastad.load(tmp_path / "m").decode_options
    assert decode_options.to_ffmpeg_options("h264", 3.9) == {}
    assert decode_options.to_ffmpeg_options("h264", 4) == {"skip_loop_filter": "nokey"}
