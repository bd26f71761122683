"""Command lines of the benchmarked programs, and measurement of process time and memory."""

import compileall
import os
import subprocess
import sys
import time
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil

from tests.support.media import REPOSITORY_ROOT

DVR_SCAN_REQUIREMENT = "dvr-scan==1.8.2.1"
_DECODE_SCRIPT = """
import sys, av
for path in sys.argv[2:]:
    options = {"rtsp_transport": "tcp"} if path.startswith("rtsp:") else {}
    with av.open(path, options=options) as container:
        container.streams.video[0].cctx.thread_type = sys.argv[1]
        try:
            for frame in container.decode(video=0):
                pass
        except av.InvalidDataError:
            if container.format.name != "hxvs":  # FFmpeg rejects this format's closing index
                raise
"""
# A child inherits its parent's peak RSS, so a small intermediate process launches the command.
_PEAK_MEMORY_SCRIPT = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


@cache
def _prepare_fastad_executable():
    """Return the executable's path, after compiling the bytecode that an editable install lacks."""
    for package in ("fastad", "fastad_ext"):
        compileall.compile_dir(REPOSITORY_ROOT / package, quiet=1)
    return Path(sys.executable).with_name("fastad")


@cache
def _install_dvr_scan():
    """Return DVR-Scan's path in a separate venv, since its pins conflict with fastad's."""
    venv_directory = REPOSITORY_ROOT / "build" / DVR_SCAN_REQUIREMENT
    if not (executable := venv_directory / "bin" / "dvr-scan").exists():
        run_command([sys.executable, "-m", "venv", venv_directory])
        # Without --only-binary, the newest OpenCV makes pip build an old NumPy from source.
        run_command(
            [venv_directory / "bin" / "pip", "install", "--only-binary=:all:", DVR_SCAN_REQUIREMENT]
        )
    return executable


def build_fastad_command(*arguments):
    return [_prepare_fastad_executable(), *arguments]


def build_decode_command(*paths, thread_type="AUTO"):
    """Return a command that only decodes `paths`, with PyAV's `thread_type`."""
    return [sys.executable, "-c", _DECODE_SCRIPT, thread_type, *paths]


def build_dvr_scan_command(paths, *options):
    """Return one DVR-Scan command for all `paths`, so that it also pays startup time once."""
    return [_install_dvr_scan(), "--quiet", "--scan-only", *options, "--input", *paths]


def build_pipe_command(input_path, command):
    """Return a command that pipes the file `input_path` to the standard input of `command`."""
    return ["sh", "-c", 'cat "$0" | "$@"', input_path, *command]


def fit_on_first_minute(video_path, model_path):
    """Save a model of the first minute of `video_path` as `model_path`, and return that path."""
    run_command(build_fastad_command("fit", video_path, "--end=60", "-o", model_path))
    return model_path


def run_command(command, core_count=None):
    """Run `command`, pinned to `core_count` cores if given, and return its stdout."""
    set_affinity = core_count and (
        lambda: os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:core_count])
    )
    return subprocess.run(
        command, check=True, capture_output=True, cwd=REPOSITORY_ROOT, preexec_fn=set_affinity
    ).stdout


def time_command(command, core_count=None):
    """Return the wall-clock seconds of `run_command(command, core_count)`."""
    start_time = time.perf_counter()
    run_command(command, core_count)
    return time.perf_counter() - start_time


def measure_time_and_memory(command):
    """Run `command` and measure it.

    Returns:
        Wall-clock seconds, the peak RSS of its largest process in MiB, and the peak total PSS of
        its processes in MiB, which counts shared pages once.
    """
    start_time, peak_pss_bytes = time.perf_counter(), 0
    command = [sys.executable, "-c", _PEAK_MEMORY_SCRIPT, *command]
    with psutil.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(psutil.Error):
                descendants = process.children(recursive=True)
                peak_pss_bytes = max(
                    peak_pss_bytes, sum(child.memory_full_info().pss for child in descendants)
                )
            time.sleep(0.05)
        peak_rss_kib = int(process.stdout.read())
    return time.perf_counter() - start_time, peak_rss_kib / 2**10, peak_pss_bytes / 2**20
