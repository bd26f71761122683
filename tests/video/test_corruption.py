"""Corrupt video: the affected range is reported and causes no event, and the rest is scanned."""

import os

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastad
from tests.support.media import CLOSED_GOP_OPTIONS, VIDEO_FORMATS, copy_packets, write_video

CART_INTERVAL = pytest.approx((5, 9), abs=0.7)


def get_event_intervals(result):
    return [(event.start, event.end) for event in result.events]


def list_packet_extents(path):
    """Return the (offset, size) in bytes of each video packet in `path`."""
    with av.open(path) as container:
        return [(packet.pos, packet.size) for packet in container.demux(video=0) if packet.size]


@pytest.mark.parametrize(
    ("name", "codec", "muxer"),
    [("a.mp4", "h264", {"movflags": "faststart"}), ("a.mkv", "h264", {}), ("a.avi", "mpeg4", {})],
)
@pytest.mark.parametrize("is_mid_packet", [False, True])
def test_truncated_file_is_scanned_and_marked_incomplete(
    tmp_path, model, incident_frames, name, codec, muxer, is_mid_packet
):
    path = write_video(tmp_path / name, incident_frames, 10, codec, muxer=muxer)
    with av.open(path) as container:
        packet = list(container.demux(video=0))[80]
    os.truncate(path, packet.pos + is_mid_packet * packet.size // 2)
    result = fastad.detect(path, model)
    assert not result.complete
    assert "of 12.00 s" in result.error
    assert result.frame_count == pytest.approx(80, abs=1)
    assert result.gaps[-1] == pytest.approx((8, 12), abs=0.11)
    assert result.events[0].start == pytest.approx(5, abs=0.7)


def test_corrupt_packets_are_reported_and_other_frames_scanned(tmp_path, model, incident_frames):
    path = write_video(tmp_path / "a.mp4", incident_frames, options={"g": "10", "bf": "0"})
    with av.open(path) as container, path.open("r+b") as file:
        for packet in list(container.demux(video=0))[15:20]:
            file.seek(packet.pos)
            file.write(b"\xff" * packet.size)
    result = fastad.detect(path, model)
    assert result.error == (
        "only partly read: the data is damaged, so 00:00:01.5 to 00:00:02.0 could not be scanned"
    )
    assert (result.frame_count, result.gaps) == (115, [pytest.approx((1.5, 2))])
    assert get_event_intervals(result) == [CART_INTERVAL]


@pytest.mark.parametrize("name", ["a.avi", "a.mkv"])
def test_frames_skipped_by_demuxer_are_reported(tmp_path, model, incident_frames, name):
    muxer = {"cluster_time_limit": "1"} if name == "a.mkv" else {}
    path = write_video(tmp_path / name, incident_frames, 10, "mjpeg", "yuvj420p", muxer=muxer)
    with av.open(path) as container, path.open("r+b") as file:
        ends = [packet.pos + packet.size + 4 for packet in container.demux(video=0) if packet.size]
        file.seek(ends[14])
        file.write(bytes(ends[29] - ends[14] - 8))
    result = fastad.detect(path, model)
    assert not result.complete
    assert (result.frame_count, result.duration) == (105, pytest.approx(12))
    assert result.gaps == [pytest.approx((1.5, 3), abs=0.11)]
    assert get_event_intervals(result) == [CART_INTERVAL]


@pytest.fixture(scope="module")
def clean_directory(tmp_path_factory, full_scene_frames):
    """A directory of 25 s videos whose 6 s GOPs let an error look like a stationary object."""
    directory, frames = tmp_path_factory.mktemp("clean"), full_scene_frames[420:670]
    hevc_options = {"preset": "ultrafast", "x265-params": "keyint=60:scenecut=0:log-level=none"}
    for name in ("h264.mp4", "h264.mkv", "h264.ts", "hevc.mp4", "hevc.ts", "mpeg4.avi"):
        codec = name.partition(".")[0]
        options = {
            "h264": CLOSED_GOP_OPTIONS | {"g": "60"},
            "hevc": hevc_options,
            "mpeg4": {"g": "60"},
        }[codec]
        write_video(directory / name, frames, 10, codec, options=options)
    return directory


@pytest.mark.parametrize("packet_index", [60, 64], ids=["keyframe", "inter_frame"])
@pytest.mark.parametrize("fill", ["zeros", "noise"])
@pytest.mark.parametrize(
    "name", ["h264.mp4", "h264.mkv", "h264.ts", "hevc.mp4", "hevc.ts", "mpeg4.avi"]
)
def test_error_propagation_yields_gap_and_no_event(
    clean_directory, model, tmp_path, name, fill, packet_index
):
    data, packets = (
        bytearray((clean_directory / name).read_bytes()),
        list_packet_extents(clean_directory / name),
    )
    start, stop = (
        packets[packet_index][0] + packets[packet_index][1] // 2,
        packets[packet_index + 10][0],
    )
    noise = np.random.default_rng(0).bytes(stop - start)
    data[start:stop] = noise if fill == "noise" else bytes(stop - start)
    (path := tmp_path / name).write_bytes(data)
    result = fastad.detect(path, model, jobs=1)
    assert "damaged" in result.error
    assert (result.gaps[0][0], result.gaps[-1][1]) == pytest.approx(
        (packet_index / 10, 12), abs=0.75
    )
    assert result.duration == pytest.approx(25)
    assert get_event_intervals(result) == [pytest.approx((19, 23), abs=0.7)]
    assert not result.scores[(result.times > 8) & (result.times < 11.5)].any()


def test_frames_silently_dropped_by_decoder_yield_gap(clean_directory, model, tmp_path):
    path = copy_packets(
        clean_directory / "hevc.mp4", tmp_path / "a.mp4", lambda index, packet: index != 61
    )
    result = fastad.detect(path, model)
    assert (result.gaps[0][0], result.gaps[-1][1]) == pytest.approx((6, 12), abs=0.5)
    assert not result.complete


def test_corrupt_frames_are_scanned_if_no_keyframe_follows(tmp_path, model, incident_frames):
    path = write_video(
        tmp_path / "a.mp4", incident_frames, options={"bf": "0", "sc_threshold": "0"}
    )
    with path.open("r+b") as file:
        file.seek(list_packet_extents(path)[10][0])
        file.write(b"\xff" * 8)
    result = fastad.detect(path, model)
    assert result.gaps == [pytest.approx((1, 1.2))]
    assert "may be corrupt" in result.notices[0]
    assert CART_INTERVAL in get_event_intervals(result)


def test_header_only_packet_is_not_corruption(tmp_path, sample_directory, model):
    sei_nal_unit = b"\0\0\0\x15\x06\x05\x11" + b"a camera's notes." + b"\x80"
    with (
        av.open(sample_directory / "incident.mp4") as source,
        av.open(tmp_path / "a.mp4", "w") as output,
    ):
        stream = output.add_stream_from_template(source.streams.video[0])
        for packet in list(source.demux(video=0))[:-1]:
            sei_packet = av.Packet(sei_nal_unit)
            sei_packet.time_base, sei_packet.pts, sei_packet.dts = (
                packet.time_base,
                *[packet.dts + 1] * 2,
            )
            packet.stream = sei_packet.stream = stream
            output.mux([packet, sei_packet])
    result = fastad.detect(tmp_path / "a.mp4", model)
    assert (result.frame_count, result.error, get_event_intervals(result)) == (
        120,
        None,
        [CART_INTERVAL],
    )


@pytest.mark.parametrize("split_index", [37, 41, 53])
def test_concatenated_transport_streams_are_not_corrupt(
    tmp_path, model, incident_frames, split_index
):
    parts = [
        write_video(tmp_path / "a.ts", frames).read_bytes()
        for frames in np.split(incident_frames, [split_index])
    ]
    (tmp_path / "a.ts").write_bytes(b"".join(parts))
    result = fastad.detect(tmp_path / "a.ts", model)
    assert (result.frame_count, result.error) == (120, None)


def test_avi_without_index_is_read_and_reports_data_loss(tmp_path, model, incident_frames):
    path = write_video(tmp_path / "a.avi", incident_frames, 10, "mjpeg", "yuvj420p")
    os.truncate(path, path.read_bytes().rindex(b"idx1"))
    result, data, (start, size) = (
        fastad.detect(path, model),
        path.read_bytes(),
        list_packet_extents(path)[20],
    )
    assert (result.frame_count, result.error, get_event_intervals(result)) == (
        120,
        None,
        [CART_INTERVAL],
    )
    path.write_bytes(data[: start + size - 600] + data[start + size - 100 :])
    assert fastad.detect(path, model).gaps == [pytest.approx((2.1, 2.2))]


def test_mp4_without_moov_raises_input_error(tmp_path, sample_directory, model):
    data = (sample_directory / "incident.mp4").read_bytes()
    (tmp_path / "a.mp4").write_bytes(data[: data.rindex(b"moov") - 4])
    with pytest.raises(fastad.InputError, match=r"MP4 index .* is missing"):
        fastad.detect(tmp_path / "a.mp4", model)


@given(st.sampled_from(list(VIDEO_FORMATS)), st.integers(0, 2**32), st.integers(1, 40))
@pytest.mark.slow
def test_random_corruption_yields_frames_or_error(
    get_video_path, model, tmp_path_factory, name, seed, corruption_count
):
    data, rng = bytearray(get_video_path(name).read_bytes()), np.random.default_rng(seed)
    # Cubing biases the offsets toward the header.
    for offset in (rng.random(corruption_count) ** 3 * len(data)).astype(int):
        data[offset : offset + 4] = rng.bytes(4)
    (path := tmp_path_factory.mktemp("fuzz") / name).write_bytes(data)
    (result,) = fastad.detect_all(path, model, end=8, jobs=1)
    assert result.frame_count or result.error
    assert (np.diff(result.times) > 0).all()
