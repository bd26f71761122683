"""End-to-end speed of the commands, relative to other programs."""

import json
import sys
from functools import cache, partial

import pytest

from benchmarks.conftest import CLIPS_BY_RESOLUTION, PED2_DIRECTORY
from benchmarks.support.camera_inputs import (
    JUNCTION_CLIP,
    create_camera_video,
    create_quiet_video,
)
from benchmarks.support.commands import (
    build_decode_command,
    build_dvr_scan_command,
    build_fastad_command,
    fit_on_first_minute,
    run_command,
    time_command,
)
from tests.support.media import DATA_DIRECTORY, concatenate_videos, requires_data

MIN_FPS = 150
INPUTS = {  # name: a function that returns the video's path
    "junction .dav": lambda: DATA_DIRECTORY / JUNCTION_CLIP,
    "240p H.264": partial(create_camera_video, "240p_h264"),
    "360p H.264": partial(create_camera_video, "360p_h264"),
    "720p H.264": partial(create_camera_video, "720p_h264"),
    "1080p H.264": partial(create_quiet_video, "1080p_h264_quiet"),
}


@pytest.fixture(scope="module")
def build_command(work_directory):
    """Return a function that builds the command of a named program for a key of INPUTS."""

    @cache
    def build_program_command(program, input_name):
        video_path = INPUTS[input_name]()
        if program == "decoding":
            return build_decode_command(video_path)
        if program == "DVR-Scan -df 4":
            return build_dvr_scan_command([video_path], "-df", "4")
        arguments = program.split()
        if "--model" in arguments:
            arguments.append(
                fit_on_first_minute(video_path, work_directory / f"{input_name}.model")
            )
        return build_fastad_command(*arguments, video_path, "--json")

    return build_program_command


@requires_data
@pytest.mark.parametrize(
    ("program", "input_name", "peer", "round_count"),
    [
        ("detect", "junction .dav", "detect --model", 1),
        ("detect", "720p H.264", "detect --model", 1),
        ("detect", "junction .dav", "decoding", 1),
        ("detect", "720p H.264", "decoding", 1),
        ("detect --model", "240p H.264", "decoding", 3),
        ("detect --model", "360p H.264", "decoding", 2),
        ("detect", "360p H.264", "DVR-Scan -df 4", 1),
        pytest.param("detect --quick", "1080p H.264", "decoding", 1, marks=pytest.mark.long),
    ],
)
def test_detect_speed_relative_to_peer(
    program, input_name, peer, round_count, build_command, check_speed_ratio, record_metric
):
    command, peer_command = build_command(program, input_name), build_command(peer, input_name)
    outputs = []
    best_seconds = check_speed_ratio(
        f"{program}, {input_name} / {peer}",
        lambda: outputs.append(run_command(command)),
        lambda: time_command(peer_command),
        round_count,
    )
    result = json.loads(outputs[-1])
    fps = result["frames"] / best_seconds
    record_metric("", f"{fps:.0f} frames a second")
    assert result["duration"] > 170  # a scan that ends early would be fast
    assert fps >= MIN_FPS


@requires_data
def test_fit_speed_relative_to_decoding(work_directory, check_speed_ratio):
    check_speed_ratio(
        "fit, Ped2 train / decoding",
        lambda: run_command(
            build_fastad_command(
                "fit", PED2_DIRECTORY / "train", "-o", work_directory / "timed.model"
            )
        ),
        lambda: time_command(build_decode_command(*CLIPS_BY_RESOLUTION["360x240"])),
        rounds=3,
    )


@requires_data
def test_python_api_speed_relative_to_cli(work_directory, check_speed_ratio):
    """Only the CLI can disable BLAS threads, which this clip's illumination changes activate."""
    video_path = concatenate_videos(
        work_directory / "carpark.mp4", [DATA_DIRECTORY / "cctv" / "carpark_overhead.mp4"], 180
    )
    python_command = [
        sys.executable,
        "-c",
        "import sys, fastad; fastad.detect(sys.argv[1])",
        video_path,
    ]
    cli_command = build_fastad_command("detect", video_path)
    check_speed_ratio(
        "detect from Python / the command",
        lambda: run_command(python_command),
        lambda: time_command(cli_command),
        2,
    )


def test_help_speed_relative_to_numpy_import(check_speed_ratio):
    check_speed_ratio(
        "--help / import numpy",
        lambda: run_command(build_fastad_command("--help")),
        lambda: time_command([sys.executable, "-c", "import numpy"]),
        rounds=15,
    )
