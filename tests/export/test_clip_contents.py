"""Frames, audio and metadata of exported clips."""

from dataclasses import replace

import av
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fastad
from fastad.core.recording import AdjacentFile
from fastad.video.clip_metadata import is_fastad_clip, read_clip_origin
from tests.support.media import read_gray_frames, write_video
from tests.support.numbered_video import (
    FPS,
    add_beep,
    create_result,
    find_beep,
    read_frame_numbers,
    render_numbered_frames,
    write_numbered_video,
    write_verdicts,
)


def read_checked_frame_numbers(path):
    """Return a clip's frame numbers, asserting that none is discarded and that it starts at 0."""
    numbers = read_frame_numbers(path)
    with av.open(path) as container:
        packets = [packet for packet in container.demux(video=0) if packet.size]
    assert not any(packet.is_discard for packet in packets)
    assert (len(packets), b"elst" in path.read_bytes()) == (len(numbers), False)
    assert path.suffix != ".mp4" or packets[0].pts == 0
    assert numbers == list(range(numbers[0], numbers[-1] + 1))
    return numbers


@pytest.fixture(scope="module")
def videos_by_name(tmp_path_factory):
    directory = tmp_path_factory.mktemp("numbered")
    gop_sizes = {"short.mp4": 10, "medium.ts": 35, "long.mp4": 600, "short.avi": 10}
    return {
        name: write_numbered_video(directory / name, 300, gop_size=gop_size)
        for name, gop_size in gop_sizes.items()
    }


@pytest.mark.parametrize(("name", "first"), [("short.mp4", 200), ("long.mp4", 205)])
def test_clip_starts_at_near_keyframe_or_is_encoded(videos_by_name, name, first, tmp_path):
    result = create_result(videos_by_name[name], 300, (23.5, 25))
    (path,) = fastad.cut_clips(result, tmp_path, jobs=1)
    numbers = read_checked_frame_numbers(path)
    assert (numbers[0], 279 <= numbers[-1] <= 283) == (first, True)
    assert (is_fastad_clip(path), read_clip_origin(path).content_id) == (
        True,
        result.recording.content_id,
    )


@settings(max_examples=20)
@given(
    name=st.sampled_from(["short.mp4", "medium.ts", "long.mp4", "short.avi"]),
    incident_start=st.integers(100, 130),
    normal_start=st.integers(40, 190),
)
def test_normal_clip_excludes_incident_frames(
    videos_by_name, tmp_path_factory, name, incident_start, normal_start
):
    directory, video = tmp_path_factory.mktemp("clips"), videos_by_name[name]
    verdicts = write_verdicts(
        directory / "v.csv",
        (video, incident_start / FPS, (incident_start + 12) / FPS, "incident"),
        (video, normal_start / FPS, (normal_start + 40) / FPS, "normal"),
    )
    fastad.cut_clips(create_result(video, 300), directory, verdicts=verdicts, jobs=1)
    normal = {n for path in directory.glob("normal/*") for n in read_checked_frame_numbers(path)}
    incident = set(range(incident_start, incident_start + 12))
    assert (bool(normal), normal & incident) == (True, set())
    assert incident <= set(read_checked_frame_numbers(*directory.glob("abnormal/*")))


@pytest.mark.parametrize(
    ("codec", "audio_start", "draw"),
    [("pcm_alaw", 0, False), ("pcm_mulaw", 0, True), ("aac", 0, False), ("aac", 9, False)],
)
def test_clip_audio_is_synchronized(videos_by_name, tmp_path, codec, audio_start, draw):
    video = add_beep(videos_by_name["short.mp4"], tmp_path / "a.mov", codec, 11, 30, audio_start)
    (path,) = fastad.cut_clips(create_result(video, 300, (10.5, 12)), tmp_path, draw=draw, jobs=1)
    beep_time, clip_codec = find_beep(path)
    assert (path.suffix, clip_codec) == (".mp4", "aac")
    assert beep_time == pytest.approx(11 - read_frame_numbers(path)[0] / FPS, abs=0.15)


@pytest.mark.parametrize("name", ["a.mp4", "a.ts"])
def test_hevc_is_tagged_hvc1(tmp_path, name):
    video = write_numbered_video(tmp_path / name, 60, codec="hevc")
    (path,) = fastad.cut_clips(create_result(video, 60, (2, 3)), tmp_path, lead=1, jobs=1)
    with av.open(path) as container:
        assert container.streams.video[0].cctx.codec_tag == "hvc1"
    assert {*range(10, 40)} <= {*read_checked_frame_numbers(path)}


def test_hevc_whose_parameter_sets_change_is_still_decodable(tmp_path):
    first = write_numbered_video(tmp_path / "1.ts", 30, codec="hevc")
    frames = render_numbered_frames(range(30, 90)).repeat(2, axis=1)
    options = {"preset": "ultrafast", "x265-params": "keyint=10:log-level=none"}
    muxer = {"output_ts_offset": "3.2"}
    second = write_video(tmp_path / "2.ts", frames, FPS, "hevc", options=options, muxer=muxer)
    (video := tmp_path / "a.ts").write_bytes(first.read_bytes() + second.read_bytes())
    (path,) = fastad.cut_clips(create_result(video, 90, (6, 7)), tmp_path, lead=1, jobs=1)
    assert read_gray_frames(path).shape[1:] == (64, 96)
    assert {*range(55, 75)} <= {*read_checked_frame_numbers(path)}


@pytest.mark.parametrize("draw", [False, True])
def test_clip_preserves_display_mirroring(tmp_path, draw):
    video = write_numbered_video(
        tmp_path / "a.mp4", 30, prepare=lambda stream: stream.set_display_rotation(0, hflip=True)
    )
    result = create_result(video, 30, (1.5, 2))
    (path,) = fastad.cut_clips(result, tmp_path, lead=0.5, draw=draw, jobs=1)
    with av.open(path) as container:
        frame = next(container.decode(video=0))
    stored_frame = render_numbered_frames([10])[0]
    error = frame.to_ndarray(format="gray") - (
        stored_frame[:, ::-1] if draw else stored_frame
    ).astype(float)
    assert np.median(np.abs(error)[:, stored_frame[0, :: -1 if draw else 1] > 0]) < 30
    assert (frame.side_data.get("DISPLAYMATRIX") is None) == draw


@pytest.fixture(scope="module")
def joined_results(tmp_path_factory):
    """Two files of 10 s, with an event from 8 s in the first to 2 s in the second."""
    directory, paths = tmp_path_factory.mktemp("joined"), []
    for index, beep_time in enumerate([99, 1]):
        silent_video = write_numbered_video(
            directory / f"{index}.mp4", 100, first_number=100 * index
        )
        paths.append(add_beep(silent_video, directory / f"{index}.mov", "pcm_alaw", beep_time, 10))
    results = create_result(paths[0], 100, (8, 12)), create_result(paths[1], 100)
    for result, other, offset in zip(results, results[::-1], (10, -10), strict=True):
        neighbor = AdjacentFile(
            other.path, offset, 10, other.recording.size_bytes, other.recording.content_id
        )
        result.recording = replace(result.recording, adjacent_files=(neighbor,))
    return results


@pytest.mark.parametrize("draw", [False, True])
def test_clip_video_and_audio_cross_file_boundary(joined_results, tmp_path, draw):
    (path,) = fastad.cut_clips(joined_results, tmp_path, lead=1, draw=draw, jobs=1)
    numbers = (
        read_checked_frame_numbers(path)
        if not draw
        else range(70, 70 + len(read_gray_frames(path)))
    )
    assert (numbers[0], 129 <= numbers[-1] <= 133) == (70, True)
    assert find_beep(path)[0] == pytest.approx(4, abs=0.15)


def test_normal_clip_avoids_incident_that_starts_in_previous_file(joined_results, tmp_path):
    first, second = joined_results
    verdicts = write_verdicts(
        tmp_path / "v.csv", (first.path, 8, 12, "incident"), (second.path, 3, 5, "normal")
    )
    fastad.cut_clips(joined_results, tmp_path, verdicts=verdicts, lead=4, jobs=1)
    assert 120 <= read_checked_frame_numbers(*tmp_path.glob("normal/*"))[0] <= 122
