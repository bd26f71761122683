"""Times each operation by CLI and Python API, on a small and a large workload: `make timings`."""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.support.checkpoints import measure_rows
from benchmarks.support.commands import build_decode_command, build_fastad_command, run_command
from benchmarks.support.doc_tables import update_doc_table
from cade.reproduction.tables import format_markdown_table
from tests.support.media import DATA_DIRECTORY, REPOSITORY_ROOT, concatenate_videos

OUTPUT_DIRECTORY = REPOSITORY_ROOT / "build" / "timings"
CLIP_PATH = DATA_DIRECTORY / "cctv" / "carpark_overhead.mp4"
# name: (video seconds, video seconds for feature extraction, event count, feature dataset)
WORKLOADS = {"small": (30, 30, 2, "shanghaitech"), "large": (600, 90, 40, "ucf-crime")}
# A job that is faster than this runs twice, and its lower time counts.
MAX_REPEATED_SECONDS = 2

LOAD_MODEL_EXPRESSION = "fastad.load('a.model')"
JOBS = {  # row label: (command, equivalent Python expression)
    "Decoding only": (build_decode_command("a.mp4"), None),
    "`detect`": ("fastad detect a.mp4", "fastad.detect('a.mp4')"),
    "`detect --quick`": ("fastad detect a.mp4 --quick", "fastad.detect('a.mp4', quick=True)"),
    "`detect` from a pipe": ("cat a.ts | fastad detect /dev/stdin", None),
    "`detect --model`": (
        "fastad detect a.mp4 --model a.model",
        f"fastad.detect('a.mp4', {LOAD_MODEL_EXPRESSION})",
    ),
    "The same with `--scores`": ("fastad detect a.mp4 --model a.model --scores out", None),
    "The same on the last 10 s": (
        "fastad detect a.mp4 --model a.model --start {late}",
        f"fastad.detect('a.mp4', {LOAD_MODEL_EXPRESSION}, start={{late}})",
    ),
    "`detect --resume`, with nothing new": (
        "fastad detect a.mp4 --resume state",
        "fastad.detect('a.mp4', resume='state')",
    ),
    "`index`": ("fastad index a.mp4 -o out", "fastad.index('a.mp4', 'out')"),
    "`index`, with nothing new": ("fastad index a.mp4 -o state", "fastad.index('a.mp4', 'state')"),
    "`search --region`": (
        "fastad search state --region 300,100,200,200",
        "fastad.search('state', region=(300, 100, 200, 200))",
    ),
    "`watch --model --speed inf`": (
        "fastad watch a.mp4 --model a.model --speed inf",
        f"list(fastad.Watch(['a.mp4'], {LOAD_MODEL_EXPRESSION}, speed=float('inf')))",
    ),
    "`fit`": ("fastad fit a.mp4 -o out", "fastad.fit('a.mp4').save('out')"),
    "`fit --model --verdicts`": (
        "fastad fit --model a.model --verdicts verdicts.csv -o out",
        f"fastad.correct({LOAD_MODEL_EXPRESSION}, 'verdicts.csv').model.save('out')",
    ),
    "`eval`": (
        "fastad eval a.mp4 --model a.model --labels labels.csv",
        f"fastad.evaluate('a.mp4', {LOAD_MODEL_EXPRESSION}, 'labels.csv')",
    ),
    "`info`": ("fastad info a.model", f"{LOAD_MODEL_EXPRESSION}.info()"),
    "`report`": ("fastad report a.jsonl -o out", "fastad.report('a.jsonl', 'out')"),
    "`report --clips`": ("fastad report a.jsonl --clips out", "fastad.cut_clips('a.jsonl', 'out')"),
    "The same with `--draw`": (
        "fastad report a.jsonl --clips out --draw",
        "fastad.cut_clips('a.jsonl', 'out', draw=True)",
    ),
    "`report --recap`": (
        "fastad report a.jsonl --recap out.mp4",
        "fastad.recap('a.jsonl', 'out.mp4')",
    ),
    "Loading features": (None, "cade.load('data')"),
    "`cade.train`": ("python -m cade.train --data data --out out", "cade.run('data', 'out')"),
    "`cade.score`, features": (
        "python -m cade.score run data --json",
        "list(cade.Scorer('run').score_all('data'))",
    ),
    "`cade.extract`": (
        "python -m cade.extract site -o out",
        "cade.extract_features('site', 'out')",
    ),
    "`cade.score`, video": (
        "python -m cade.score ../run site/normal/b.mp4",
        "cade.Scorer('../run').score('site/normal/b.mp4')",
    ),
}


def time_shell_command(command, directory):
    """Delete the previous output, and return the seconds that `command` takes in `directory`."""
    subprocess.run(["rm", "-rf", directory / "out"], check=True)
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    start_time, is_shell_line = time.perf_counter(), isinstance(command, str)
    subprocess.run(
        command, shell=is_shell_line, cwd=directory, env=env, check=True, capture_output=True
    )
    return time.perf_counter() - start_time


def prepare_workloads():
    """Create the videos, models, results and runs that JOBS read, for each of WORKLOADS."""
    shutil.rmtree(OUTPUT_DIRECTORY, ignore_errors=True)
    for workload_name, (
        seconds,
        backbone_video_seconds,
        event_count,
        dataset_name,
    ) in WORKLOADS.items():
        directory = OUTPUT_DIRECTORY / workload_name
        (directory / "site" / "normal").mkdir(parents=True)
        video_path = concatenate_videos(directory / "a.mp4", [CLIP_PATH], seconds)
        concatenate_videos(directory / "a.ts", [video_path])
        concatenate_videos(
            directory / "site" / "normal" / "b.mp4", [CLIP_PATH], backbone_video_seconds
        )
        (directory / "data").symlink_to(DATA_DIRECTORY / dataset_name)
        (directory / "labels.csv").write_text("video,first_frame,last_frame\na.mp4,60,100\n")
        run_command(
            build_fastad_command("fit", CLIP_PATH, "-o", model_path := directory / "a.model")
        )
        results_json = run_command(
            build_fastad_command(
                "detect", video_path, "--model", model_path, "--top", str(event_count), "--json"
            )
        )
        (directory / "a.jsonl").write_bytes(results_json)
        rows = [
            f"a.mp4,{event['start']},{event['end']},normal\n"
            for event in json.loads(results_json)["events"]
        ]
        (directory / "verdicts.csv").write_text("".join(["video,start,end,verdict\n", *rows]))
        time_shell_command("fastad detect a.mp4 --resume state", directory)
        time_shell_command("python -m cade.train --data data --out run", directory)
    time_shell_command("fastad report large/a.jsonl --clips clips --lead 0", OUTPUT_DIRECTORY)
    for clip_index, clip_path in enumerate(sorted(OUTPUT_DIRECTORY.glob("clips/*.mp4"))[:4]):
        directory = OUTPUT_DIRECTORY / "site" / ("normal", "abnormal")[clip_index % 2]
        directory.mkdir(parents=True, exist_ok=True)
        clip_path.rename(directory / clip_path.name)
    time_shell_command("python -m cade.extract site -o features", OUTPUT_DIRECTORY)
    time_shell_command(
        "python -m cade.train --data features --holdout 0 --out run", OUTPUT_DIRECTORY
    )


def time_job(command, python_expression):
    """Yield a row's cells: seconds per workload for `command`, then for `python_expression`."""
    for template, is_python in ((command, False), (python_expression, True)):
        for workload_name, (seconds, *_) in WORKLOADS.items():
            if template is None:
                yield ""
                continue
            job = template.format(late=seconds - 10) if isinstance(template, str) else template
            if is_python:
                package = "cade" if "cade" in job else "fastad"
                job = [sys.executable, "-c", f"import {package};{job}"]
            directory = OUTPUT_DIRECTORY / workload_name
            if (best_seconds := time_shell_command(job, directory)) < MAX_REPEATED_SECONDS:
                best_seconds = min(best_seconds, time_shell_command(job, directory))
            yield f"{best_seconds:.2f}"


def main():
    header = ["Seconds", "Small", "Large", "Python, small", "Python, large"]
    with measure_rows(
        OUTPUT_DIRECTORY, JOBS, lambda name: list(time_job(*JOBS[name])), prepare_workloads
    ) as rows:
        table = format_markdown_table(header, [[name, *row] for name, row in rows.items()])
        update_doc_table("timings", table)


if __name__ == "__main__":
    main()
