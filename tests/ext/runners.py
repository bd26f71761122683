"""Runs the kernels on a given ISA, natively or through the emulated C driver."""

import platform
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

import fastad_ext
from tests.support.media import REPOSITORY_ROOT

C_DIRECTORY = REPOSITORY_ROOT / "fastad_ext" / "c"
SIMDE = Path("/usr/include/simde/x86/avx512.h")


class KernelInputs(NamedTuple):
    padded_frame: np.ndarray  # the frame, and the padding of its rows
    cols: int
    is_limited_range: bool
    pyramids: np.ndarray
    region_indices: np.ndarray
    first_frames: np.ndarray
    projection: fastad_ext.Projection
    combinations: fastad_ext.CombinationSet


class KernelOutputs(NamedTuple):
    fine: np.ndarray
    differences: np.ndarray
    pixels: np.ndarray
    features: np.ndarray
    match_indices: np.ndarray
    feature_std: np.ndarray
    min_errors: np.ndarray


@contextmanager
def use_isa(isa):
    previous_isa = fastad_ext.get_active_isa()
    fastad_ext.set_active_isa(isa)
    try:
        yield
    finally:
        fastad_ext.set_active_isa(previous_isa)


def run_native(isa, inputs):
    with use_isa(isa):
        luma = inputs.padded_frame[:, : inputs.cols]
        pyramid = np.empty(fastad_ext.PYRAMID_BYTES, np.uint8)
        fastad_ext.PyramidBuilder(*luma.shape).build(luma, inputs.is_limited_range, pyramid)
        features, feature_std = inputs.projection.project_with_std(
            inputs.pyramids, inputs.region_indices, inputs.first_frames
        )
        match_indices, min_errors = inputs.combinations.match_combinations(
            features, inputs.region_indices
        )
        differences = fastad_ext.compute_region_differences(inputs.pyramids[:2])[0]
        pixels = fastad_ext.gather_cubes(
            inputs.pyramids, inputs.region_indices, inputs.first_frames
        )
        return KernelOutputs(
            pyramid[-120 * 160 :],
            differences,
            pixels,
            features,
            match_indices,
            feature_std,
            min_errors,
        )


def run_motion_native(isa, images, shift):
    """Return the first global motion of five images, and their flow under a per-frame `shift`."""
    with use_isa(isa):
        global_motions = np.float32([(*shift, 1, 0, 0)] * 4)
        flow, transient_counts = fastad_ext.estimate_flow(
            images, global_motions, np.int32([(2, 1)])
        )
        return fastad_ext.estimate_global_motion(images[:2])[0], flow[0], transient_counts[0]


def run_motion_driver(command, images, shift):
    global_motions = np.float32([(*np.multiply(shift, lag), 1, 0, 0) for lag in (2, 1, -1, -2)])
    data = images.tobytes() + global_motions.tobytes()
    process = subprocess.run(command, input=data, capture_output=True, check=True)
    dtype = [
        ("global_motion", "f4", 5),
        ("flow", "f4", (30, 40, 3)),
        ("transient_counts", "u1", (30, 40)),
    ]
    return tuple(np.frombuffer(process.stdout, dtype)[0])


def build_driver(isa, output_directory):
    """Compile driver.c and return its command: NEON under qemu, or AVX-512 emulated by SIMDe."""
    if platform.machine() != "x86_64":
        pytest.skip(f"{isa} is emulated only on x86-64 Linux")
    if isa == "neon":
        if not (shutil.which("aarch64-linux-gnu-gcc") and shutil.which("qemu-aarch64")):
            pytest.skip("needs qemu-user and gcc-aarch64-linux-gnu")
        compiler = ["aarch64-linux-gnu-gcc", "-static", *C_DIRECTORY.glob("*.c")]
        runner = ["qemu-aarch64"]
    else:
        if not SIMDE.exists():
            pytest.skip("needs a CPU with AVX-512, or libsimde-dev")
        emulation = ["-DFA_EMULATED", "-DSIMDE_ENABLE_NATIVE_ALIASES", "-include", SIMDE]
        compiler = [
            "gcc",
            *emulation,
            "-Wno-psabi",
            C_DIRECTORY / "avx512.c",
            C_DIRECTORY / "resize_plan.c",
        ]
        runner = []
    driver, source = output_directory / isa, Path(__file__).with_name("driver.c")
    flags = ["-O3", "-ffp-contract=off", "-Wall", "-Werror", "-I", C_DIRECTORY]
    subprocess.run([*compiler, *flags, source, "-o", driver, "-lm"], check=True)
    return [*runner, driver]


def run_driver(command, isa, inputs):
    projection = inputs.projection
    combinations = inputs.combinations
    cube_count = len(inputs.region_indices)
    rows, stride = inputs.padded_frame.shape
    sizes = [
        rows,
        inputs.cols,
        stride,
        int(inputs.is_limited_range),
        len(inputs.pyramids),
        cube_count,
    ]
    sizes += [*combinations.panels.shape[:2], combinations.bound]
    arrays = [
        inputs.padded_frame,
        inputs.pyramids,
        inputs.region_indices,
        inputs.first_frames,
        projection.weights,
    ]
    arrays += [projection.scale, projection.offset, combinations.panels, combinations.start_indices]
    process = subprocess.run(
        [*command, *map(str, sizes)],
        input=b"".join(array.tobytes() for array in arrays),
        capture_output=True,
        check=True,
    )
    assert process.stderr.decode() == isa
    layout = [
        ("u1", 120 * 160),
        ("u2", 208),
        ("i2", (cube_count, 500)),
        ("f4", (cube_count, 100)),
        ("i4", cube_count),
        ("f4", cube_count),
        ("f4", cube_count),
    ]
    dtype = [(name, *flow) for name, flow in zip(KernelOutputs._fields, layout, strict=True)]
    return KernelOutputs(*np.frombuffer(process.stdout, dtype)[0])
