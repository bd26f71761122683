"""DVR output: multiple streams, PID changes, frame rates, mirroring and containers."""

import io
from functools import partial
from itertools import product

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastad
from fastad.sources.discovery import find_sources
from fastad.video.byte_streams import MediaFile
from fastad.video.frames import FrameRate
from fastad.video.mp4_boxes import read_boxes
from tests.support.dvr_formats import (
    H264_OPTIONS,
    HEVC_OPTIONS,
    assert_chunked_scan_matches,
    pack_hikvision,
    pack_hisilicon,
    read_encoded_frames,
    read_source,
)
from tests.support.media import CLOSED_GOP_OPTIONS, write_video


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts", "a.avi"])
def test_each_video_stream_is_a_source(tmp_path, name):
    with av.open(tmp_path / name, "w") as container:
        streams = {gray_level: container.add_stream("mpeg4", 10) for gray_level in (50, 200)}
        for stream in streams.values():
            stream.cctx.width, stream.cctx.height = 64, 48
        for _, (gray_level, stream) in product(range(20), streams.items()):
            frame = av.VideoFrame.from_ndarray(np.full((48, 64), gray_level, np.uint8), "gray")
            container.mux(stream.encode(frame))
    (source,) = find_sources(tmp_path / name)
    stream_sources = source.list_streams()
    assert [
        (stream_source.name, stream_source.stream_index) for stream_source in stream_sources
    ] == [(source.name, i) for i in (0, 1)]
    assert stream_sources[0].content_id != stream_sources[1].content_id
    assert stream_sources[0].compute_fingerprint() != stream_sources[1].compute_fingerprint()
    for stream_source, gray_level in zip(stream_sources, streams, strict=True):
        decoded_frames, read_log = read_source(stream_source)
        assert (len(decoded_frames), read_log.error_message) == (20, None)
        assert decoded_frames[-1].image.pixels.mean() == pytest.approx(gray_level, abs=3)


def encode_transport_stream(frames, pid, options=CLOSED_GOP_OPTIONS, is_new_program=False):
    muxer = {"mpegts_start_pid": str(pid)}
    if is_new_program:
        muxer |= {"mpegts_service_id": str(pid), "mpegts_pmt_start_pid": str(pid + 4000)}
    write_video(file := io.BytesIO(), frames, format="mpegts", muxer=muxer, options=options)
    return file.getvalue()


@pytest.mark.parametrize(
    ("pids", "options"),
    [
        ((256, 512), CLOSED_GOP_OPTIONS),
        ((256, 300, 256), CLOSED_GOP_OPTIONS),
        ((256, 300, 400), H264_OPTIONS),
    ],
)
@pytest.mark.parametrize("is_new_program", [False, True])
def test_pid_change_loses_no_frame(tmp_path, model, frames, pids, options, is_new_program):
    parts = np.array_split(frames, len(pids))
    encode = partial(encode_transport_stream, options=options, is_new_program=is_new_program)
    # Null packets keep a middle PID out of the bytes that probing reads.
    padding = (b"\x47\x1f\xff\x10" + b"\xff" * 184) * 3000
    for name, part_pids in (("changed.ts", pids), ("constant.ts", [256] * len(pids))):
        chunks = map(encode, parts, part_pids, strict=True)
        (tmp_path / name).write_bytes(padding.join(chunks))
    (source,) = find_sources(tmp_path / "changed.ts")
    (decoded_frames, read_log), (expected, _) = (
        read_source(source),
        read_source(tmp_path / "constant.ts"),
    )
    assert (len(decoded_frames), read_log.error_message, source.list_streams()) == (
        200,
        None,
        [source],
    )
    assert [frame.time for frame in decoded_frames] == pytest.approx(np.arange(200) / 10)
    for frame, expected_frame in zip(decoded_frames, expected, strict=True):
        np.testing.assert_array_equal(frame.image.pixels, expected_frame.image.pixels)
    assert_chunked_scan_matches(source.name, model)


def test_transport_stream_without_program_map_is_read(tmp_path, frames):
    packets = np.frombuffer(encode_transport_stream(frames, 256), np.uint8).reshape(-1, 188)
    (tmp_path / "a.ts").write_bytes(packets[packets[:, 1] & 31 == 1].tobytes())
    assert len(read_source(tmp_path / "a.ts")[0]) == 200


@pytest.mark.parametrize(("quarter_turns", "is_mirrored"), list(product(range(4), (False, True))))
def test_display_matrix_is_applied(tmp_path, frames, quarter_turns, is_mirrored):
    stored_frames = np.rot90(
        frames[:2, :, ::-1] if is_mirrored else frames[:2], -quarter_turns, axes=(1, 2)
    )

    def set_matrix(stream):
        stream.set_display_rotation(90 * quarter_turns, hflip=is_mirrored)

    write_video(tmp_path / "a.mp4", stored_frames, prepare=set_matrix, options={"qp": "0"})
    pyramid = read_source(tmp_path / "a.mp4")[0][0].image
    expected = read_source(frames[:2])[0][0].image
    assert pyramid.frame_size == (80, 60)
    assert np.abs(pyramid.pixels.astype(int) - expected.pixels).max() <= 3


def test_singular_display_matrix_is_ignored(tmp_path, frames):
    data = bytearray(write_video(tmp_path / "a.mp4", frames[:2]).read_bytes())
    matrix_offset = data.index(b"tkhd") + 44
    data[matrix_offset : matrix_offset + 20] = bytes(20)
    (tmp_path / "a.mp4").write_bytes(data)
    assert read_source(tmp_path / "a.mp4")[0][0].image.frame_size == (80, 60)


@pytest.mark.parametrize(
    ("codec", "options"), [("h264", CLOSED_GOP_OPTIONS), ("hevc", HEVC_OPTIONS)]
)
def test_declared_fps_overrides_assumed_but_not_given_fps(tmp_path, model, frames, codec, options):
    path = write_video(tmp_path / f"a.{codec}", frames, 8, codec, options=options)
    declared, given = fastad.detect(path, model, jobs=1), fastad.detect(path, model, fps=20, jobs=1)
    assert (declared.duration, declared.recording.fps, given.duration) == pytest.approx((25, 8, 10))
    assert not any("assumed" in notice for notice in declared.notices)
    assert_chunked_scan_matches(path, model)


def test_time_base_is_not_used_as_frame_rate(tmp_path, frames):
    path = write_video(tmp_path / "a.h264", frames[:5], timestamps=np.arange(5) / 10)
    assert find_sources(path)[0].resolve_frame_rate(FrameRate.from_fps(None)) == FrameRate(
        25, is_assumed=True
    )


def test_frame_rate_is_read_from_xiongmai_header(tmp_path, frames):
    path = write_video(
        tmp_path / "a.h264", frames, timestamps=np.arange(200) / 10, options=H264_OPTIONS
    )
    path.write_bytes(
        b"".join(
            (b"\0\0\1\xfc\x02\x0c\x0a\x07" + b"\x68" * 4 if is_keyframe else b"\0\0\1\xfd")
            + len(data).to_bytes(4, "little")
            + data
            for data, is_keyframe in read_encoded_frames(path)
        )
    )
    decoded_frames, read_log = read_source(path)
    assert (len(decoded_frames), decoded_frames[12].time, read_log.error_message) == (
        200,
        pytest.approx(1),
        None,
    )


@pytest.fixture(scope="module")
def hevc_frames(tmp_path_factory, frames):
    path = tmp_path_factory.mktemp("hevc") / "a.hevc"
    return read_encoded_frames(write_video(path, frames[:20], 10, "hevc", options=HEVC_OPTIONS))


def test_hikvision_frame_counter_is_not_parsed_as_start_code(tmp_path, hevc_frames):
    (tmp_path / "a.mp4").write_bytes(pack_hikvision(hevc_frames * 26))
    decoded_frames, read_log = read_source(tmp_path / "a.mp4")
    assert (len(decoded_frames), decoded_frames[-1].time, read_log.error_message) == (
        520,
        pytest.approx(51.9),
        None,
    )


@given(st.integers(0, 3000), st.integers(1, 40))
def test_stuffing_is_replaced_for_any_read_size(tmp_path_factory, offset, read_size):
    data = pack_hikvision([(b"\0\0\1\x02" + b"\x55" * 9, False)] * 70)
    (path := tmp_path_factory.mktemp("stuffing") / "a.mp4").write_bytes(data)
    with MediaFile(str(path)) as file:
        expected = file.read(len(data))
        file.seek(offset)
        assert b"".join(iter(lambda: file.read(read_size), b"")) == expected[offset:]
    assert expected.count(b"\xfe" + b"\xff" * 6) == 70


def test_hisilicon_index_is_not_corruption(tmp_path, hevc_frames):
    (tmp_path / "a.265").write_bytes(pack_hisilicon(hevc_frames, (80, 60)))
    decoded_frames, read_log = read_source(tmp_path / "a.265")
    assert (len(decoded_frames), read_log.error_message) == (20, None)


def write_fragments(frames, initialization_path, fragment_pattern):
    """Write an MP4 initialization segment and 2 s fragments, numbered from 0."""
    flags = {"movflags": "frag_keyframe+empty_moov+default_base_moof+skip_trailer"}
    write_video(file := io.BytesIO(), frames, format="mp4", muxer=flags, options=H264_OPTIONS)
    offsets = [box.offset for box in read_boxes(file) if box.type == b"moof"]
    header, *fragments = np.split(np.frombuffer(file.getvalue(), np.uint8), offsets)
    header.tofile(initialization_path)
    for index, fragment in enumerate(fragments):
        fragment.tofile(initialization_path.with_name(fragment_pattern.format(index)))


@pytest.mark.parametrize("pattern", ["", "*", "init.mp4"])
def test_fragments_are_one_recording(tmp_path, model, frames, pattern):
    write_fragments(np.concatenate([frames, frames[:40]]), tmp_path / "init.mp4", "{}.m4s")
    (source,) = find_sources(tmp_path / pattern)
    decoded_frames, read_log = read_source(source)
    assert (source.name, read_log.error_message) == (str(tmp_path / "init.mp4"), None)
    assert [frame.time for frame in decoded_frames] == pytest.approx(np.arange(240) / 10)
    if not pattern:
        assert_chunked_scan_matches(tmp_path, model)


def test_fragments_are_grouped_by_initialization_segment(tmp_path, frames):
    for index, frame_count in enumerate((60, 40)):
        initialization_path = tmp_path / f"init-stream{index}.m4s"
        write_fragments(frames[:frame_count], initialization_path, f"chunk-stream{index}-{{}}.m4s")
    assert [len(read_source(source)[0]) for source in find_sources(tmp_path)] == [60, 40]
    decoded_frames, read_log = read_source(tmp_path / "chunk-stream0-2.m4s")
    assert (len(decoded_frames), decoded_frames[0].time, read_log.error_message) == (20, 0, None)


def test_truncated_fragment_is_a_gap(tmp_path, frames):
    write_fragments(frames[:100], tmp_path / "init.mp4", "{}.m4s")
    data = (tmp_path / "2.m4s").read_bytes()
    (tmp_path / "2.m4s").write_bytes(data[:-200])
    decoded_frames, read_log = read_source(tmp_path)
    assert "damaged" in read_log.error_message
    assert 4 < read_log.gaps[0][0] < read_log.gaps[-1][1] == pytest.approx(6)
    assert sum(frame.image is not None for frame in decoded_frames if frame.time > 5.99) == 40
