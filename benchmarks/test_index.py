"""The cost of an index: its first scan, a rerun on unchanged files, and its size."""

import shutil
from datetime import datetime, timedelta
from itertools import count
from timeit import repeat

import av
import numpy as np
import pytest

import fastad
from benchmarks.support.camera_inputs import JUNCTION_CLIP, create_camera_video
from benchmarks.support.commands import (
    build_fastad_command,
    fit_on_first_minute,
    run_command,
    time_command,
)
from fastad import demo
from tests.support.media import DATA_DIRECTORY, requires_data, write_video

FOOTAGE_BYTES_PER_SECOND = 2e6 / 8
FILE_SECONDS = 5
TARGET_FILE_COUNT = 10_000


def write_segments(directory, clip_path, file_count, file_seconds):
    """Write `file_count` consecutive files that have the packets of `clip_path`."""
    directory.mkdir()
    with av.open(clip_path) as clip:
        packets = [packet for packet in clip.demux(video=0) if packet.size]
        for index in range(file_count):
            start = datetime(2026, 3, 14) + timedelta(seconds=index * file_seconds)
            with av.open(directory / f"ch01_{start:%Y%m%d_%H%M%S}.mp4", "w") as output:
                output.metadata["title"] = str(index)  # so that no file is a copy
                stream = output.add_stream_from_template(clip.streams.video[0])
                for packet in packets:
                    copy = av.Packet(bytes(packet))
                    copy.stream, copy.is_keyframe = stream, packet.is_keyframe
                    copy.pts, copy.dts, copy.time_base = packet.pts, packet.dts, packet.time_base
                    copy.duration = packet.duration
                    output.mux(copy)


def measure_directory_bytes(directory):
    return sum(path.stat().st_size for path in directory.rglob("*") if path.is_file())


@requires_data
@pytest.mark.parametrize(
    "input_name",
    [
        "720p H.264",
        pytest.param("240p H.264", marks=pytest.mark.long),
        pytest.param("junction .dav", marks=pytest.mark.long),
    ],
)
def test_index_speed_relative_to_detect(input_name, tmp_path, check_speed_ratio):
    video_path = (
        DATA_DIRECTORY / JUNCTION_CLIP
        if input_name == "junction .dav"
        else create_camera_video(f"{input_name.split()[0]}_h264")
    )
    directories = (tmp_path / str(number) for number in count())
    check_speed_ratio(
        f"index, {input_name} / detect",
        lambda: run_command(build_fastad_command("index", video_path, "-o", next(directories))),
        lambda: time_command(build_fastad_command("detect", video_path, "--json")),
        2,
    )


@pytest.mark.parametrize(
    "file_count", [150, pytest.param(TARGET_FILE_COUNT, marks=pytest.mark.long)]
)
def test_rerun_takes_under_1_percent_of_the_first_scan(file_count, tmp_path, record_metric):
    frames = np.array(list(demo.generate_frames(40, seed=1)))
    (model := fastad.fit(frames, fps=10)).save(model_path := tmp_path / "demo.model")
    clip_path = write_video(tmp_path / "clip.mp4", frames[: 10 * FILE_SECONDS])
    write_segments(footage := tmp_path / "footage", clip_path, file_count, FILE_SECONDS)

    def run_index():
        # With few files, the start of a process would outweigh the work per file.
        if file_count < TARGET_FILE_COUNT:
            fastad.index(footage, tmp_path / "index", model)
        else:
            arguments = footage, "--model", model_path, "-o", tmp_path / "index"
            run_command(build_fastad_command("index", *arguments))

    first_seconds, *rerun_seconds = repeat(run_index, number=1, repeat=4)
    fraction = min(rerun_seconds) / first_seconds
    record_metric(
        f"index again / first scan, {file_count} files",
        f"{fraction:.2%}  ({min(rerun_seconds):.2f} s / {first_seconds:.0f} s, target 1%)",
    )
    assert fraction < 0.01
    shutil.rmtree(footage)


@requires_data
@pytest.mark.untimed
def test_index_of_a_busy_camera_is_under_1_percent_of_its_footage(tmp_path, record_metric):
    with av.open(DATA_DIRECTORY / "cctv" / "campus_walkers.avi") as video:
        frames = [
            frame.to_ndarray(width=384, height=288, format="gray")
            for frame in video.decode(video=0)
        ][:600]
    clip_path = write_video(tmp_path / "clip.mp4", frames)
    write_segments(tmp_path / "footage", clip_path, 20, 60)
    fit_on_first_minute(clip_path, model_path := tmp_path / "campus.model")
    arguments = tmp_path / "footage", "--model", model_path, "-o", tmp_path / "index"
    run_command(build_fastad_command("index", *arguments))
    fraction = measure_directory_bytes(tmp_path / "index") / (20 * 60 * FOOTAGE_BYTES_PER_SECOND)
    record_metric("index size / footage at 2 Mbit/s, 20 min", f"{fraction:.2%}  (target 1%)")
    assert fraction < 0.01
