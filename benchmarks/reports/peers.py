"""Compares `fastad detect` with other programs, for the docs' tables and chart: `make peers`.

Inputs and finished rows are cached in build/peers, so an interrupted run resumes.
"""

import json
import time
from functools import partial
from statistics import fmean

from matplotlib import rc_context
from matplotlib.figure import Figure

from benchmarks.support import camera_inputs
from benchmarks.support.camera_encoding import CameraSettings
from benchmarks.support.checkpoints import measure_rows
from benchmarks.support.commands import (
    build_decode_command,
    build_dvr_scan_command,
    build_fastad_command,
    fit_on_first_minute,
    run_command,
)
from benchmarks.support.doc_tables import BENCHMARKS_PAGE, update_doc_table
from cade.reproduction.tables import format_markdown_table
from tests.support.media import DATA_DIRECTORY

NO_MODEL = "fastad detect"
WITH_MODEL = "fastad detect --model"
DECODING = "Decoding only"
DVR_SCAN = "DVR-Scan -df 4"
QUICK = "fastad detect --quick"
QUICK_WITH_MODEL = "fastad detect --quick --model"
QUIET_CASE = "quiet"
# Programs that take longer than this in total on one input run only once.
MAX_REPEATED_PASS_SECONDS = 40
RATIO_COLUMNS = {  # header: (measured program, reference program)
    "No model / `--model`": (NO_MODEL, WITH_MODEL),
    "No model / decoding": (NO_MODEL, DECODING),
    "`--model` / decoding": (WITH_MODEL, DECODING),
    "No model / DVR-Scan": (NO_MODEL, DVR_SCAN),
}


def format_case_name(stem):
    settings = CameraSettings(*camera_inputs.LOOPS[stem][2])
    return (
        f"{settings.frame_size[1]}p {settings.codec}, {settings.fps} fps, "
        f"{settings.gop_seconds} s GOP, {settings.kilobits_per_second} kbit/s"
    )


CASES = {  # row label: a function that returns the input's path
    "Dahua `.dav`, 720p HEVC": lambda: DATA_DIRECTORY / camera_inputs.JUNCTION_CLIP,
    "The same as MP4": camera_inputs.create_junction_remux,
    "HiSilicon HXVT, 1920p HEVC, 19 s": lambda: DATA_DIRECTORY / "cameras/shed_infrared_hxvt.265",
    **{
        format_case_name(stem): partial(camera_inputs.create_camera_video, stem)
        for stem in camera_inputs.LOOPS
    },
    "Ten one-minute files, 360p H.264": partial(camera_inputs.create_minute_files, "360p_h264", 10),
    "One 30-minute file of the same": partial(camera_inputs.create_camera_video, "360p_h264", 1800),
}


def build_scan_commands(input_path):
    """Fit a model on `input_path`, and return the commands of both full scans."""
    model_path = camera_inputs.CACHE_DIRECTORY / "timed.model"
    fit_on_first_minute(list_video_paths(input_path)[0], model_path)
    command = build_fastad_command("detect", input_path, "--json")
    return {NO_MODEL: command, WITH_MODEL: [*command, "--model", model_path]}


def list_video_paths(input_path):
    return sorted(input_path.iterdir()) if input_path.is_dir() else [input_path]


def time_programs(commands):
    """Run `commands` in order, and then all but the last in reverse, which cancels a linear drift.

    Returns:
        The mean wall-clock seconds and the stdout of each program, keyed like `commands`.
    """
    durations, outputs = {program: [] for program in commands}, {}

    def run_programs(programs):
        for program in programs:
            start_time = time.perf_counter()
            outputs[program] = run_command(commands[program])
            durations[program].append(time.perf_counter() - start_time)

    run_programs(commands)
    if sum(map(sum, durations.values())) <= MAX_REPEATED_PASS_SECONDS:
        run_programs(list(commands)[-2::-1])
    return {program: fmean(values) for program, values in durations.items()}, outputs


def compute_throughputs(seconds_by_program, outputs):
    """Return each program's frames per second, from the result of `time_programs`."""
    frame_count = sum(json.loads(line)["frames"] for line in outputs[NO_MODEL].splitlines())
    return {program: frame_count / seconds for program, seconds in seconds_by_program.items()}


def measure_full_scans(input_path):
    """Return each program's frames per second on `input_path`."""
    video_paths = list_video_paths(input_path)
    commands = build_scan_commands(input_path) | {
        DECODING: build_decode_command(*video_paths),
        DVR_SCAN: build_dvr_scan_command(video_paths, "-df", "4"),
    }
    return compute_throughputs(*time_programs(commands))


def format_recall(expected_events, events, min_seconds=0):
    """Count the `expected_events` that last `min_seconds` or more and overlap one of `events`."""
    is_found = [
        any(event["start"] < end and start < event["end"] for event in events)
        for start, end in ((expected["start"], expected["end"]) for expected in expected_events)
        if end - start >= min_seconds
    ]
    return f"{sum(is_found)} of {len(is_found)}"


def measure_quick_scans():
    """Return the rows of the table that compares quick and full scans of the quiet video."""
    video_path = camera_inputs.create_quiet_video("1080p_h264_quiet")
    commands = build_scan_commands(video_path)
    full_scans = {QUICK: NO_MODEL, QUICK_WITH_MODEL: WITH_MODEL}
    commands[DECODING] = build_decode_command(video_path)
    commands |= {quick: [*commands[full], "--quick"] for quick, full in full_scans.items()}
    seconds_by_program, outputs = time_programs(commands)
    throughputs, rows = compute_throughputs(seconds_by_program, outputs), []
    for program in (NO_MODEL, QUICK, WITH_MODEL, QUICK_WITH_MODEL):
        recall_cells = ["", ""]
        if program in full_scans:
            events = [json.loads(outputs[key])["events"] for key in (full_scans[program], program)]
            guarantee_seconds = camera_inputs.QUIET_GOP_SECONDS
            recall_cells = [format_recall(*events, guarantee_seconds), format_recall(*events)]
        fps = throughputs[program]
        ratio_cell = format_ratio(fps / throughputs[DECODING])
        rows.append([f"`{program}`", format_fps(fps), ratio_cell, *recall_cells])
    return rows


def format_ratio(ratio):
    return f"{ratio:.{2 if ratio < 3 else 1}f}x"


def format_fps(fps):
    return f"{round(fps, -1):,.0f}"


def build_comparison_table(throughputs):
    rows = [
        [
            case_name,
            format_fps(fps[NO_MODEL]),
            *(format_ratio(fps[program] / fps[peer]) for program, peer in RATIO_COLUMNS.values()),
        ]
        for case_name, fps in throughputs.items()
    ]
    return format_markdown_table(["Input", "Frames per second, no model", *RATIO_COLUMNS], rows)


def plot_throughput(throughputs, path):
    figure = Figure((9, 5.5), layout="constrained")
    axes = figure.subplots()
    styles = {  # program: (marker, color, marker size)
        NO_MODEL: ("o", "#c2410c", 70),
        WITH_MODEL: ("D", "#f5b38b", 28),
        DECODING: ("|", "black", 170),
        DVR_SCAN: ("s", "#1d4ed8", 35),
    }
    labels = [case_name.replace("`", "") for case_name in throughputs]
    for program, (marker, color, marker_size) in styles.items():
        values = [fps_by_program[program] for fps_by_program in throughputs.values()]
        axes.scatter(values, labels, marker_size, color, marker=marker, label=program, zorder=2)
    axes.set(xscale="log", xlabel="Frames per second, on a log scale")
    axes.xaxis.set_major_formatter("{x:,g}")
    axes.invert_yaxis()
    axes.grid(color="0.9")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=len(styles), frameon=False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "peers"}):
        figure.savefig(path, metadata={"Date": None})


def measure_case(name):
    return measure_quick_scans() if name == QUIET_CASE else measure_full_scans(CASES[name]())


def main():
    with measure_rows(camera_inputs.CACHE_DIRECTORY, [*CASES, QUIET_CASE], measure_case) as rows:
        header = ["Command", "Frames per second", "Against decoding"]
        header += ["Events of 2 s or more found", "All events found"]
        update_doc_table("quick", format_markdown_table(header, rows.pop(QUIET_CASE)))
        update_doc_table("peers", build_comparison_table(rows))
        plot_throughput(rows, BENCHMARKS_PAGE.with_name("peers.svg"))


if __name__ == "__main__":
    main()
