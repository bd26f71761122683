"""Holes, truncation and bit errors: reading resumes, times are kept, and corruption is logged."""

import av
import numpy as np
import pytest

import fastad
from tests.support.dvr_formats import (
    H264_OPTIONS,
    HEVC_OPTIONS,
    assert_chunked_scan_matches,
    pack_dahua,
    pack_hikvision,
    pack_hisilicon,
    read_encoded_frames,
    read_source,
)
from tests.support.media import CLOSED_GOP_OPTIONS, write_video

FRAME_COUNT = 160
FRAME_SIZE = 96, 64


@pytest.fixture(scope="module")
def clean_files(tmp_path_factory):
    """The bytes of 16 s of noise in each format, by file name. Each frame takes 2 kB or more."""
    directory = tmp_path_factory.mktemp("formats")
    frames = np.random.default_rng(0).integers(90, 160, (FRAME_COUNT, *FRAME_SIZE[::-1]), np.uint8)
    muxers = {
        "fragmented.mp4": {"movflags": "frag_keyframe+empty_moov+default_base_moof"},
        "live.mkv": {"live": "1"},
    }
    for name in ("a.ts", "a.m2ts", "a.flv", "a.avi", "a.h264", *muxers):
        write_video(directory / name, frames, muxer=muxers.get(name, {}), options=H264_OPTIONS)
    for name in ("hevc.ts", "a.hevc"):
        write_video(directory / name, frames, 10, "hevc", options=HEVC_OPTIONS)
    write_video(directory / "a.mjpeg", frames, 10, "mjpeg", "yuvj420p", options={"qmax": "2"})
    files = {path.name: path.read_bytes() for path in directory.iterdir()}
    files["no-index.avi"] = files["a.avi"][: files.pop("a.avi").rindex(b"idx1")]
    hevc_frames = read_encoded_frames(directory / "a.hevc")
    return files | {
        "hikvision.mp4": pack_hikvision(hevc_frames),
        "hisilicon.265": pack_hisilicon(hevc_frames, FRAME_SIZE)[:-200_016],
        "dahua.dav": pack_dahua(read_encoded_frames(directory / "a.h264"), FRAME_SIZE),
    }


TIMESTAMPED_FILES = ["a.ts", "a.m2ts", "hevc.ts", "a.flv", "live.mkv", "fragmented.mp4"]
TIMESTAMPED_FILES += ["hikvision.mp4", "hisilicon.265", "dahua.dav"]
INDEX_TIMED_FILES = ["a.h264", "a.hevc", "a.mjpeg", "no-index.avi"]


@pytest.mark.parametrize("name", TIMESTAMPED_FILES + INDEX_TIMED_FILES)
def test_reading_resumes_after_a_zeroed_hole(tmp_path, model, clean_files, name):
    data = bytearray(clean_files[name])
    start, end = len(data) * 27 // 100, len(data) * 60 // 100
    data[start:end] = bytes(end - start)
    (path := tmp_path / name).write_bytes(data)
    frames, read_log = read_source(path)
    assert "damaged" in read_log.error_message
    assert read_log.gaps == [pytest.approx((4.3, 9.8), abs=0.35)]
    scanned_times = [frame.time for frame in frames if frame.image]
    assert scanned_times[-60:] == pytest.approx(np.arange(100, 160) / 10, abs=0.11)
    assert_chunked_scan_matches(path, model, start_time=14.5)


@pytest.mark.parametrize("name", ["a.ts", "hikvision.mp4", "hisilicon.265", "fragmented.mp4"])
@pytest.mark.parametrize("fill", [b"", bytes(3_000_001), b"\xe5" * 100_003], ids=len)
def test_hole_of_any_size_is_reported_and_keeps_timestamps(tmp_path, clean_files, name, fill):
    data = clean_files[name]
    start, end = len(data) * 27 // 100, len(data) * 60 // 100
    (tmp_path / name).write_bytes(data[:start] + fill + data[end:])
    frames, read_log = read_source(tmp_path / name)
    assert "damaged" in read_log.error_message
    assert frames[-1].time == pytest.approx(15.9)


@pytest.mark.parametrize("name", ["a.ts", "hikvision.mp4"])
@pytest.mark.parametrize("hole_bytes", [30_000, 1_500_000])
def test_leading_hole_is_reported_as_corruption(tmp_path, clean_files, name, hole_bytes):
    (tmp_path / name).write_bytes(bytes(hole_bytes) + clean_files[name][30_000:])
    frames, read_log = read_source(tmp_path / name)
    assert "damaged" in read_log.error_message
    assert sum(frame.image is not None for frame in frames) >= 120


@pytest.mark.parametrize("name", [*TIMESTAMPED_FILES, "a.h264", "a.mjpeg"])
def test_truncation_inside_packet_is_reported(tmp_path, clean_files, name):
    data = clean_files[name]
    (tmp_path / name).write_bytes(data)
    frames, read_log = read_source(tmp_path / name)
    assert (len(frames), read_log.error_message) == (FRAME_COUNT, None)
    (tmp_path / name).write_bytes(data[: len(data) // 3 // 188 // 192 * 188 * 192 + 1001])
    assert read_source(tmp_path / name)[1].error_message


def test_zeros_after_a_transport_stream_are_padding(tmp_path, clean_files):
    (tmp_path / "a.ts").write_bytes(clean_files["a.ts"] + bytes(300_001))
    frames, read_log = read_source(tmp_path / "a.ts")
    assert (len(frames), read_log.error_message) == (FRAME_COUNT, None)


@pytest.mark.parametrize("codec", ["h264", "hevc"])
def test_event_in_long_gop_after_packet_loss_is_detected_and_marked(
    tmp_path, model, incident_frames, codec
):
    hevc_options = HEVC_OPTIONS | {"x265-params": "keyint=999:bframes=0:log-level=none"}
    options = hevc_options if codec == "hevc" else CLOSED_GOP_OPTIONS | {"g": "999", "bf": "0"}
    path = write_video(tmp_path / "a.ts", incident_frames, 10, codec, options=options)
    with av.open(path) as container:
        offsets = [packet.pos for packet in container.demux(video=0)]
    data = path.read_bytes()
    path.write_bytes(data[: offsets[20]] + data[offsets[21] :])
    result = fastad.detect(path, model, jobs=1)
    assert not result.complete
    assert sum(end - start for start, end in result.gaps) < 0.5
    assert all(event.damaged for event in result.events)
    assert any(event.start < 6 and event.end > 8 for event in result.events)


@pytest.fixture(scope="module")
def hevc_path(tmp_path_factory, normal_frames):
    """A 12 s HEVC video with open GOPs of 4 s."""
    options = {"preset": "ultrafast", "x265-params": "keyint=40:log-level=none"}
    path = tmp_path_factory.mktemp("hevc") / "a.mp4"
    return write_video(path, normal_frames[:120], 10, "hevc", options=options)


@pytest.mark.parametrize(("gop_index", "packet_offset"), [(0, 0), (1, 0), (1, 8), (2, 0)])
def test_silent_hevc_corruption_is_logged(tmp_path, hevc_path, gop_index, packet_offset):
    with av.open(hevc_path) as container:
        packets = [packet for packet in container.demux(video=0) if packet.size]
    keyframe_index = [i for i, packet in enumerate(packets) if packet.is_keyframe][gop_index]
    packet = max(packets[keyframe_index + packet_offset :][:4], key=lambda packet: packet.size)
    data = bytearray(hevc_path.read_bytes())
    data[packet.pos + packet.size // 2] ^= 0x5A
    (tmp_path / "a.mp4").write_bytes(data)
    _, read_log = read_source(tmp_path / "a.mp4")
    assert pytest.approx((4 * gop_index, 4 * gop_index + 5)) in read_log.corrupt_ranges
    assert read_source(hevc_path)[1].corrupt_ranges == []


def test_scene_change_at_hevc_keyframe_is_not_corruption(tmp_path, normal_frames):
    frames = normal_frames[:60, ::2, ::2].copy()
    frames[20:40, 80:110, 20:50] = 255
    path = write_video(tmp_path / "a.mp4", frames, 10, "hevc", options=HEVC_OPTIONS)
    assert read_source(path)[1].corrupt_ranges == []
