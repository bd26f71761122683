"""Scaling of `fastad detect`: without a model, with more cores, and with more input."""

import os
import sys

import pytest

from benchmarks.conftest import CLIPS_BY_RESOLUTION
from benchmarks.support.camera_inputs import create_quiet_video
from benchmarks.support.commands import (
    build_fastad_command,
    build_pipe_command,
    measure_time_and_memory,
    run_command,
    time_command,
)
from fastad.utils.worker_pool import count_usable_cores
from tests.support.dask_cluster import run_dask_cluster
from tests.support.media import concatenate_videos, requires_data

MAX_MEMORY_RATIO = 1.2
pytestmark = [
    requires_data,
    pytest.mark.skipif(
        sys.platform != "linux" or count_usable_cores() < 2, reason="needs 2 Linux cores"
    ),
]


@pytest.fixture(scope="module")
def half_hour_scan(create_looped_video):
    """Return the paths of 30 minutes of 720p and its model, and the two-core scan seconds."""
    video_path, model_path = create_looped_video("720p", 1800)
    return (
        video_path,
        model_path,
        time_command(
            build_fastad_command("detect", video_path, "--model", model_path), core_count=2
        ),
    )


@pytest.mark.long
def test_self_trained_scan_speed_relative_to_model_scan(half_hour_scan, check_speed_ratio):
    video_path, _, seconds_with_model = half_hour_scan
    command = build_fastad_command("detect", video_path)
    check_speed_ratio(
        "no model / a model",
        lambda: run_command(command, core_count=2),
        lambda: seconds_with_model,
        rounds=1,
    )


@pytest.mark.long
def test_dask_speed_relative_to_local_jobs(half_hour_scan, check_speed_ratio, tmp_path):
    video_path, model_path, local_seconds = half_hour_scan
    with run_dask_cluster(tmp_path) as (address, _):
        command = build_fastad_command(
            "detect", video_path, "--model", model_path, "--scheduler", address
        )
        check_speed_ratio(
            "two Dask workers / two jobs",
            lambda: run_command(command),
            lambda: local_seconds,
            rounds=1,
        )


@pytest.mark.long
def test_two_core_speedup(create_looped_video, check_speed_ratio):
    video_path, model_path = create_looped_video("720p", 900)
    command = build_fastad_command("detect", video_path, "--model", model_path)
    check_speed_ratio(
        "two cores / one",
        lambda: run_command(command, core_count=2),
        lambda: time_command(command, 1),
        rounds=1,
    )


def check_tenfold_scaling(name, commands, record_metric):
    """Check time and total memory of two commands; return their ratio of largest-process memory."""
    small, large = map(measure_time_and_memory, commands)
    small_seconds, small_rss_mb, small_pss_mb = small
    large_seconds, large_rss_mb, large_pss_mb = large
    record_metric(f"ten times the {name}", f"{large_seconds / small_seconds:.1f}x the time")
    record_metric(
        "",
        f"largest process {small_rss_mb:.0f} and {large_rss_mb:.0f} MB, "
        f"all {small_pss_mb:.0f} and {large_pss_mb:.0f} MB",
    )
    assert large_seconds <= 11 * small_seconds
    assert large_pss_mb < 500
    return large_rss_mb / small_rss_mb


@pytest.mark.parametrize("mode", [pytest.param("a model", marks=pytest.mark.long), "no model"])
@pytest.mark.parametrize(
    "scaled_quantity", ["footage", pytest.param("files", marks=pytest.mark.long)]
)
def test_tenfold_input_takes_linear_time_and_constant_memory(
    scaled_quantity, mode, create_looped_video, tmp_path, record_metric
):
    commands = []
    for scale_factor in (1, 10):
        input_path, model_path = create_looped_video(
            "360x240", 360 * (scale_factor if scaled_quantity == "footage" else 1)
        )
        if scaled_quantity == "files":
            (input_path := tmp_path / str(scale_factor)).mkdir()
            for file_index in range(32 * scale_factor):
                os.symlink(
                    CLIPS_BY_RESOLUTION["360x240"][file_index % 16],
                    input_path / f"{file_index}.mp4",
                )
        options = ["--model", model_path] * (mode == "a model")
        commands.append(build_fastad_command("detect", input_path, "--jobs", "2", *options))
    memory_ratio = check_tenfold_scaling(f"{scaled_quantity}, {mode}", commands, record_metric)
    if (scaled_quantity, mode) == ("footage", "a model") and MAX_MEMORY_RATIO < memory_ratio < 1.4:
        pytest.xfail("the parent holds up to four chunks of the long file, and two of the short")
    assert memory_ratio <= MAX_MEMORY_RATIO


@pytest.mark.long
@pytest.mark.parametrize("mode", ["no model", "--quick", "a pipe"])
def test_tenfold_camera_footage_takes_linear_time_and_constant_memory(
    mode, tmp_path, record_metric
):
    suffix, commands = ".ts" if mode == "a pipe" else ".mp4", []
    for repeat_count in (2, 20):
        clip_paths = [create_quiet_video("360p_h264_quiet")] * repeat_count
        video_path = concatenate_videos(tmp_path / f"{repeat_count}{suffix}", clip_paths)
        command = build_fastad_command("detect", "--jobs", "2", *["--quick"] * (mode == "--quick"))
        commands.append(
            build_pipe_command(video_path, [*command, "/dev/stdin"])
            if mode == "a pipe"
            else [*command, video_path]
        )
    memory_ratio = check_tenfold_scaling(f"quiet footage, {mode}", commands, record_metric)
    assert memory_ratio <= MAX_MEMORY_RATIO
