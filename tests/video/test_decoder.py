"""Decoding video files: pixel formats, display geometry, timestamps and inaccurate headers."""

import os
import re
import threading
from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image

import fastad
from fastad import demo
from fastad.sources.base import ReadOptions
from fastad.sources.video_file import VideoFile
from fastad.video.frames import FrameRate
from fastad.video.read_log import ReadLog
from tests.support import reference
from tests.support.media import CLOSED_GOP_OPTIONS, copy_packets, write_video


def read_video_file(path):
    read_log = ReadLog()
    return list(
        VideoFile(str(path)).read_frames(ReadOptions(FrameRate.from_fps(10)), read_log)
    ), read_log


@pytest.mark.parametrize(
    ("name", "codec", "pix_fmt"),
    [
        ("limited.mp4", "h264", "yuv420p"),
        ("10-bit.mp4", "h264", "yuv420p10le"),
        ("full.mkv", "mjpeg", "yuvj422p"),
        ("gray.mkv", "ffv1", "gray"),
        ("rgb.avi", "rawvideo", "bgr24"),
        ("packed.avi", "rawvideo", "yuyv422"),
        ("nv12.nut", "rawvideo", "nv12"),
    ],
)
def test_pixel_formats_decode_to_full_range_luma(tmp_path, name, codec, pix_fmt):
    ramp = np.tile(np.linspace(0, 255, 202), (90, 1)).astype(np.uint8)
    ramp[:30] = 255 - ramp[:30]
    (frame, *_), read_log = read_video_file(
        write_video(tmp_path / name, [ramp] * 3, 10, codec, pix_fmt)
    )
    assert np.abs(frame.image.pixels - reference.build_pyramid(ramp)).mean() < 1.5
    assert (frame.image.frame_size, read_log.error_message) == ((202, 90), None)


@pytest.mark.parametrize(
    ("name", "codec", "pix_fmt", "options", "frame_size"),
    [
        ("hevc.mp4", "hevc", "yuv420p", {}, (320, 240)),
        ("hevc-10-bit.mkv", "hevc", "yuv420p10le", {}, (320, 240)),
        ("10-bit.mp4", "h264", "yuv422p10le", {}, (320, 240)),
        ("interlaced.ts", "h264", "yuv420p", {"flags": "+ildct+ilme"}, (320, 240)),
        ("interlaced.mpg", "mpeg2video", "yuv420p", {"flags": "+ildct+ilme"}, (320, 240)),
        ("odd.mkv", "h264", "yuv444p", {}, (317, 233)),
        ("portrait.mp4", "h264", "yuv420p", {}, (180, 320)),
    ],
)
def test_event_is_detected_across_codecs_and_frame_layouts(
    tmp_path, model, full_scene_frames, name, codec, pix_fmt, options, frame_size
):
    frames = np.array(
        [
            np.array(Image.fromarray(frame).resize(frame_size))
            for frame in full_scene_frames[560:680]
        ]
    )
    if options:  # the lower field is half a frame later
        later_fields = np.array(list(demo.generate_frames(68, 20, 56)))[1::2]
        frames[:, 1::2] = later_fields[:, 1::2]
    preset_options = {"preset": "ultrafast"} if codec[0] == "h" else {}
    preset_options |= {"x265-params": "log-level=none"} if codec == "hevc" else {}
    path = write_video(
        tmp_path / name, frames, 10, codec, pix_fmt, options=preset_options | options
    )
    result = fastad.detect(path, model)
    assert (result.frame_count, result.camera.frame_size, result.error) == (120, frame_size, None)
    (event,) = result.events
    assert (event.start, event.end) == pytest.approx((5, 9), abs=0.7)
    assert (event.box[1] + event.box[3] / 2) / frame_size[1] == pytest.approx(65 / 240, abs=0.06)


@pytest.mark.parametrize("name", ["a.mp4", "a.png"])
def test_single_frame_raises_input_error(tmp_path, model, incident_frames, name):
    write_video(tmp_path / "a.mp4", incident_frames[:1])
    Image.fromarray(incident_frames[0]).save(tmp_path / "a.png")
    with pytest.raises(fastad.InputError, match="1 frames are too few"):
        fastad.detect(tmp_path / name, model)
    with pytest.raises(fastad.InputError, match="at least 10 frames, got 1"):
        fastad.detect(tmp_path / name)


def test_forward_timestamp_jump_yields_gap(tmp_path, model, incident_frames):
    times = np.arange(120) / 10 + 3600 * (np.arange(120) >= 30)
    result = fastad.detect(
        write_video(tmp_path / "a.mkv", incident_frames, timestamps=times), model
    )
    assert (result.gaps, result.error) == ([pytest.approx((3, 3603))], None)
    assert result.notices == ["no frames were recorded from 00:00:03.0 to 01:00:03.0"]
    assert [(event.start, event.end) for event in result.events] == [
        pytest.approx((3605, 3609), abs=0.7)
    ]


@pytest.mark.parametrize("start", [None, 4])
@pytest.mark.parametrize("bit", [0x01, 0x40])
def test_pts_outlier_does_not_shift_other_frames(tmp_path, model, incident_frames, bit, start):
    path = write_video(tmp_path / "a.ts", incident_frames, options=CLOSED_GOP_OPTIONS | {"bf": "0"})
    data, expected = bytearray(path.read_bytes()), fastad.detect(path, model, start=start)
    headers = [match.start() for match in re.finditer(b"\0\0\1\xe0", data)]
    data[headers[20] + 10] ^= bit  # shifts the PTS by 47 s or 50 min
    path.write_bytes(data)
    result = fastad.detect(path, model, start=start)
    assert result.times == pytest.approx(expected.times)
    assert (result.events, result.gaps) == (expected.events, [])


def test_variable_frame_rate_keeps_timestamps(tmp_path, model, incident_frames):
    frame_indexes = [*range(40), *range(40, 120, 2)]
    path = write_video(
        tmp_path / "a.mkv", incident_frames[frame_indexes], timestamps=np.array(frame_indexes) / 10
    )
    result = fastad.detect(path, model)
    assert result.times == pytest.approx(np.array(frame_indexes) / 10)
    assert (result.events[0].start, result.events[0].end) == pytest.approx((5, 9), abs=0.7)


@pytest.mark.parametrize(("name", "codec"), [("a.hevc", "hevc"), ("a.mjpeg", "mjpeg")])
def test_elementary_stream_uses_given_fps_or_reports_assumed_fps(
    tmp_path, model, incident_frames, name, codec
):
    pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
    no_timing_options = {"preset": "ultrafast", "x265-params": "log-level=none:vui-timing-info=0"}
    options = no_timing_options if codec == "hevc" else {}
    path = write_video(tmp_path / name, incident_frames[:60], 30, codec, pix_fmt, options=options)
    path = path.rename(tmp_path / "a.dav")
    model_rate_result, given_rate_result, default_rate_result = (
        fastad.detect(path, model),
        fastad.detect(path, model, fps=20),
        fastad.detect(path),
    )
    assert (
        model_rate_result.duration,
        given_rate_result.duration,
        default_rate_result.duration,
    ) == pytest.approx((6, 3, 2.4))
    assert "10 fps is assumed" in model_rate_result.notices[0]
    assert "25 fps is assumed" in default_rate_result.notices[0]
    assert given_rate_result.notices == []


@pytest.mark.parametrize("quarter_turns", [1, 2, 3])
def test_display_rotation_applies_to_size_and_event_box(
    tmp_path, model, incident_frames, quarter_turns
):
    stored_frames = np.rot90(incident_frames, -quarter_turns, axes=(1, 2))
    path = write_video(
        tmp_path / "a.mp4",
        stored_frames,
        options=CLOSED_GOP_OPTIONS,
        prepare=lambda stream: stream.set_display_rotation(90 * quarter_turns),
    )
    result, (upright_event,) = (
        fastad.detect(path, model),
        fastad.detect(incident_frames, model).events,
    )
    assert (result.camera.frame_size, result.notices) == ((320, 240), [])
    assert result.events[0].box[1::2] == pytest.approx(upright_event.box[1::2], abs=20)


def test_sample_aspect_ratio_scales_frame_width(tmp_path, model, incident_frames):
    def set_aspect_ratio(stream):
        stream.cctx.sample_aspect_ratio = Fraction(2)

    path = write_video(tmp_path / "a.mp4", incident_frames[:20, :, ::2], prepare=set_aspect_ratio)
    assert fastad.detect(path, model).camera.frame_size == (320, 240)


def test_concatenated_streams_of_two_sizes_have_continuous_times(tmp_path, model, incident_frames):
    parts = [incident_frames[:40], incident_frames[40:, ::2, ::2]]
    data = [write_video(tmp_path / "part.ts", part).read_bytes() for part in parts]
    (path := tmp_path / "a.ts").write_bytes(b"".join(data))
    result = fastad.detect(path, model)
    assert result.times == pytest.approx(np.arange(120) / 10)
    assert "jump back" in result.notices[0]
    assert "size changes (320x240, 160x120)" in result.notices[1]
    (event,) = result.events
    assert event.box[1] + event.box[3] / 2 == pytest.approx(65 / 2, abs=8)  # in the smaller frame


def test_start_between_keyframes_is_reported(tmp_path, model, incident_frames):
    path = write_video(
        tmp_path / "a.mkv", incident_frames, options={"g": "40", "bf": "0", "sc_threshold": "0"}
    )
    result = fastad.detect(
        copy_packets(path, tmp_path / "b.mkv", lambda index, _: index >= 10), model
    )
    assert (result.frame_count, result.times[0], result.gaps) == (80, 3, [(0, 3)])
    assert "the first frame is at 3.00 s" in result.notices[0]


def test_streams_added_mid_file_are_decoded(tmp_path, model, incident_frames):
    main_stream = write_video(tmp_path / "a.ts", incident_frames, options={"qp": "5"}).read_bytes()
    late_streams = b""
    for pid in range(300, 340):
        late_path = write_video(
            tmp_path / "b.ts", incident_frames[:1], muxer={"mpegts_start_pid": str(pid)}
        )
        late_streams += late_path.read_bytes()
    # Probing reads both ends of the file, so the added streams must be in the middle.
    (tmp_path / "a.ts").write_bytes(main_stream + late_streams + main_stream)
    assert fastad.detect(tmp_path / "a.ts", model).frame_count == 280


def test_wrong_avi_frame_count_is_ignored(tmp_path, model, incident_frames):
    data = bytearray(
        write_video(path := tmp_path / "a.avi", incident_frames, 10, "mpeg4").read_bytes()
    )
    for offset in (data.index(b"avih") + 24, data.index(b"strh") + 40):
        data[offset : offset + 4] = (99_999).to_bytes(4, "little")
    path.write_bytes(data)
    result = fastad.detect(path, model)
    assert (result.frame_count, result.error) == (120, None)


@pytest.mark.parametrize("name", ["a.mkv", "a.avi"])
def test_non_utf8_title_is_ignored(tmp_path, model, incident_frames, name):
    path = write_video(
        tmp_path / name,
        incident_frames[:20],
        prepare=lambda stream: stream.metadata.update(title="Cafe?"),
    )
    before, after = path.read_bytes().split(b"Cafe?")
    path.write_bytes(before + "Café?".encode("latin-1") + after)
    assert fastad.detect(path, model).frame_count == 20


@pytest.mark.parametrize("name", ["a.mkv", "a.mp4", "a.ts", "a.flv"])
def test_longer_audio_stream_is_not_truncation(tmp_path, model, incident_frames, name):
    with av.open(tmp_path / name, "w") as container:
        video, audio = container.add_stream("h264", 10), container.add_stream("aac", 8000)
        video.cctx.width, video.cctx.height = 320, 240
        silence = av.AudioFrame.from_ndarray(np.zeros((2, 64_000), np.float32), "fltp", "stereo")
        silence.sample_rate, silence.pts = 8000, 0
        for gray in incident_frames[:20]:
            container.mux(video.encode(av.VideoFrame.from_ndarray(gray, "gray")))
        container.mux(video.encode() + audio.encode(silence) + audio.encode())
    result = fastad.detect(tmp_path / name, model)
    assert (result.frame_count, result.duration, result.error) == (20, pytest.approx(2), None)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_named_pipe_is_scanned_like_a_file(tmp_path, model, incident_frames):
    data = write_video(tmp_path / "a.ts", incident_frames, options=CLOSED_GOP_OPTIONS).read_bytes()
    os.mkfifo(pipe := tmp_path / "pipe")
    with pytest.raises(fastad.InputError, match="a pipe can be read only once"):
        fastad.fit(pipe)
    threading.Thread(target=pipe.write_bytes, args=[data], daemon=True).start()
    assert fastad.detect(pipe, model).events == fastad.detect(tmp_path / "a.ts", model).events
