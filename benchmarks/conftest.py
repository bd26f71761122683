"""Benchmark fixtures: shared videos, and the regression check against baseline.json."""

import json
import time
from functools import cache
from pathlib import Path
from timeit import timeit

import pytest

import fastad
import fastad_ext
from benchmarks.support.transcoding import transcode_video
from tests.support.media import DATA_DIRECTORY, concatenate_videos

BASELINE = json.loads(Path(__file__).with_name("baseline.json").read_text())
# Factor by which a speed ratio may fall below its baseline, to tolerate a noisy machine.
MAX_SLOWDOWN_FACTOR = 1.5
# Factor by which a headline ratio may fall below its target, or its baseline if that is lower.
MAX_HEADLINE_SLOWDOWN_FACTOR = 1.15
# The ISA of the baselines. On AVX-512, the yardstick's matmul has twice the vector width.
BASELINE_ISA = "avx2"
YARDSTICK_DISCOUNT_FACTOR = 2
# How long a failing ratio is measured again, since machine load comes in bursts.
RETRY_TIMEOUT_SECONDS = 90
PED2_DIRECTORY = DATA_DIRECTORY / "ucsd" / "ped2"
CLIPS_BY_RESOLUTION = {
    "360x240": sorted(PED2_DIRECTORY.glob("train/*.mp4")),
    "720p": [DATA_DIRECTORY / "cctv" / "motorway_720p.mp4"],
}

_summary_lines = []


def compute_minimum_ratio(name):
    """Return the speed ratio below which the benchmark `name` of baseline.json fails."""
    target_ratio = BASELINE["targets"][name]
    baseline_ratio = BASELINE["measured"].get(name, target_ratio)
    # Use the best supported ISA, not the active one, so that broken SIMD dispatch fails.
    if name.endswith("yardstick") and fastad_ext.list_supported_isas()[-1] != BASELINE_ISA:
        baseline_ratio /= YARDSTICK_DISCOUNT_FACTOR
    minimum_ratio = baseline_ratio / MAX_SLOWDOWN_FACTOR
    if name in BASELINE["headline"]:
        return max(minimum_ratio, min(baseline_ratio, target_ratio) / MAX_HEADLINE_SLOWDOWN_FACTOR)
    return minimum_ratio


@pytest.fixture
def record_metric():
    """Return a function that adds a metric's name and value to the terminal summary."""
    return lambda name, value: _summary_lines.append(f"{name:50}{value}")


@pytest.fixture
def check_speed_ratio(benchmark, record_metric):
    """Return a function that times two callables alternately and checks their speed ratio.

    The ratio is the minimum time of `reference_fn` over that of `measured_fn`, so higher is better.
    `name` is its key in baseline.json. `reference_fn` may return its own duration in seconds. The
    function returns the minimum time of `measured_fn`, in seconds.
    """

    def check_ratio(name, measured_fn, reference_fn, rounds):
        target_ratio, minimum_ratio = BASELINE["targets"][name], compute_minimum_ratio(name)
        reference_times = []

        def time_reference():
            start_time = time.perf_counter()
            reference_times.append(reference_fn() or time.perf_counter() - start_time)

        benchmark.pedantic(measured_fn, setup=time_reference, rounds=rounds)
        best_seconds, deadline = benchmark.stats["min"], time.monotonic() + RETRY_TIMEOUT_SECONDS
        while min(reference_times) / best_seconds < minimum_ratio and time.monotonic() < deadline:
            time_reference()
            best_seconds = min(best_seconds, timeit(measured_fn, number=1))
        ratio = benchmark.extra_info["ratio"] = min(reference_times) / best_seconds
        record_metric(name, f"{ratio:.2f}x  (target {target_ratio}x, minimum {minimum_ratio:.2f}x)")
        assert ratio >= minimum_ratio
        return best_seconds

    return check_ratio


@pytest.fixture(scope="session")
def work_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("benchmarks")


@pytest.fixture(scope="session")
def create_looped_video(work_directory):
    """Return a function that loops a CLIPS_BY_RESOLUTION entry, giving video and model paths."""

    @cache
    def create_video(resolution, seconds):
        model_path = work_directory / f"{resolution}.model"
        if not model_path.exists():
            fastad.fit(CLIPS_BY_RESOLUTION[resolution]).save(model_path)
        return concatenate_videos(
            work_directory / f"{resolution}-{seconds}.mp4", CLIPS_BY_RESOLUTION[resolution], seconds
        ), model_path

    return create_video


@pytest.fixture(scope="session")
def motorway_files(work_directory):
    """Return the paths of 720p traffic without B-frames, 4 s of it reversed, and a model."""
    (clip_path,), encoder_options = CLIPS_BY_RESOLUTION["720p"], {"g": 50, "bf": 0, "b": "2M"}
    normal_path = transcode_video(
        clip_path, work_directory / "usual", "H.264", frame_count=550, **encoder_options
    )
    reversed_path = transcode_video(
        clip_path,
        work_directory / "wrong",
        "H.264",
        frame_count=100,
        reverse=True,
        **encoder_options,
    )
    fastad.fit(normal_path).save(work_directory / "motorway.model")
    return normal_path, reversed_path, work_directory / "motorway.model"


def pytest_terminal_summary(terminalreporter):
    terminalreporter.section(f"figures, on the {fastad_ext.get_active_isa()} ISA")
    for line in _summary_lines:
        terminalreporter.line(line)
