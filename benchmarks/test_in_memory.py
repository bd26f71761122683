"""Single-core scoring speed on frames that are already decoded."""

import os
import subprocess
import sys

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

import fastad
import fastad_ext
from benchmarks.conftest import PED2_DIRECTORY
from fastad.methods.sparse_combination.cubes import find_moving_cubes
from fastad.preprocessing.pyramid import TiledPyramidBuilder
from fastad.sources.array import wrap_luma_array
from tests.support.media import read_gray_frames, requires_data

pytestmark = requires_data

# The "yardstick" of baseline.json: PCA projection of one frame's 208 cubes, as a float32 matmul.
_MATMUL_SCRIPT = """
import timeit, numpy as np
random = np.random.default_rng(0)
cubes, pca = random.random((208, 1500), np.float32), random.random((1500, 100), np.float32)
out = cubes @ pca
print(min(timeit.repeat(lambda: np.matmul(cubes, pca, out=out), number=100, repeat=5)) / 100)
"""


def time_reference_matmul(frame_count):
    """Time the matmul for `frame_count` frames, with OpenBLAS's best kernel on one thread."""
    env = {name: value for name, value in os.environ.items() if not name.startswith("OPENBLAS_")}
    env["OPENBLAS_NUM_THREADS"] = "1"
    return frame_count * float(
        subprocess.check_output([sys.executable, "-c", _MATMUL_SCRIPT], env=env)
    )


def benchmark_clips(name, clips, model, check_speed_ratio, record_metric):
    frame_count = sum(map(len, clips))
    best_seconds = check_speed_ratio(
        f"in memory, {name} / yardstick",
        lambda: [fastad.detect(clip, model, jobs=1).scores for clip in clips],
        lambda: time_reference_matmul(frame_count),
        rounds=7,
    )
    record_metric("", f"{frame_count / best_seconds:.0f} frames a second")


@pytest.mark.parametrize("method", ["cues", "paper"])
def test_ped2_scoring_speed_relative_to_matmul(method, check_speed_ratio, record_metric):
    clips = [read_gray_frames(path) for path in sorted((PED2_DIRECTORY / "test").iterdir())]
    model = fastad.fit(PED2_DIRECTORY / "train", method=method)
    with threadpool_limits(1):
        benchmark_clips(f"{method}, Ped2 test", clips, model, check_speed_ratio, record_metric)


def test_detector_push_speed_relative_to_array_input(check_speed_ratio, record_metric):
    frames = np.concatenate(
        [read_gray_frames(path) for path in sorted((PED2_DIRECTORY / "test").iterdir())]
    )
    model = fastad.fit(PED2_DIRECTORY / "train")

    def push_frames():
        detector = fastad.Detector(model)
        for frame_index, frame in enumerate(frames):
            detector.push(frame, frame_index / 10)

    def detect_array():
        fastad.detect(frames, model, jobs=1)

    with threadpool_limits(1):
        best_seconds = check_speed_ratio(
            "Detector.push / an array", push_frames, detect_array, rounds=3
        )
    record_metric("", f"{len(frames) / best_seconds:.0f} frames a second")


def test_worst_case_scoring_speed_relative_to_matmul(check_speed_ratio, record_metric):
    """In block noise, every region has combinations and nearly every cube is tested against all."""
    blocks = np.random.default_rng(0).integers(0, 256, (1600, 20, 30), np.uint8)
    frames = blocks.repeat(12, axis=1).repeat(12, axis=2)
    model = fastad.fit(frames[:600], method="paper", fps=10, bound=50)
    pyramids = np.array(
        [TiledPyramidBuilder()(wrap_luma_array(frame)).pixels for frame in frames[:50]]
    )
    assert len(find_moving_cubes(pyramids)[0]) == 46 * fastad_ext.REGION_COUNT
    benchmark_clips("paper, all moving", [frames[600:]], model, check_speed_ratio, record_metric)
    model_info = model.info()
    record_metric(
        "", f"{model_info['regions_trained']} regions trained, mean K {model_info['k_mean']:.1f}"
    )
