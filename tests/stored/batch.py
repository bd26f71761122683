"""Writes the models, results, verdicts and resume directories of `fastad`'s batch commands."""

import lzma
import os
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np

import fastad
from fastad import demo
from tests.support.cli import run_cli
from tests.support.media import write_video
from tests.support.synthetic_scene import PedestrianCrossing, render_scene

PART_NAMES = ("part-1.mp4", "part-2.mp4")
_MODIFICATION_TIME = 1_700_000_000
_ENCODER_OPTIONS = {"crf": "32"}


def store_files():
    """Write every stored file format into the working directory."""
    store_models()
    store_updated_model()
    store_command_output()
    store_resume_directories()
    store_view_models()


def store_models():
    normal_frames = np.array(list(demo.generate_frames(30, seed=1)))
    write_video(
        "incident.mp4", np.array(list(demo.generate_frames(68, start=56))), options=_ENCODER_OPTIONS
    )
    for method in ("cues", "paper"):
        (model := fastad.fit(normal_frames, fps=10, method=method, size=4)).save(f"{method}.model")
        store_result(method, model)


def store_updated_model():
    """Mark the event as normal in a report, export that verdict, and update the model with it."""
    from tests.support.browser import launch_browser

    with TemporaryDirectory() as directory, launch_browser() as browser:
        fastad.report("cues.jsonl", report_path := Path(directory, "report.html"), jobs=1)
        with browser.open_page(report_path) as page:
            page.press_keys("n")
            page.export_verdicts("verdicts.csv")
    store_compressed_model("updated", fastad.correct(load_model(), "verdicts.csv", jobs=1).model)


def store_command_output():
    Path("labels.csv").write_text("video,first_frame,last_frame\nincident.mp4,50,90\n")
    Path("evaluation.json").write_text(run_evaluation())
    for method in ("cues", "paper"):
        Path(f"{method}-info.json").write_text(run_command("info", f"{method}.model", "--json"))
    write_scores("scores.csv")


def store_resume_directories():
    frames = np.array(list(demo.generate_frames(68, start=44)))
    for name, part_frames in zip(PART_NAMES, np.split(frames, 2), strict=True):
        write_video(name, part_frames, options=_ENCODER_OPTIONS)
    for name in RESUME_OPTIONS:
        lines = [result.to_json() + "\n" for result in scan_parts(name, resume=name)]
        Path(f"{name}.jsonl").write_text("".join(lines))
        for path in Path(name).glob("*/*.model"):
            compress_file(path)


def store_view_models():
    """Write a model of a quiet view, and one of that view and the demo's."""
    write_video("visit.mp4", render_scene(12, [PedestrianCrossing(3)]), options=_ENCODER_OPTIONS)
    with TemporaryDirectory() as directory:
        yard_path = write_video(
            Path(directory, "yard.mp4"),
            render_scene(60, [PedestrianCrossing(10), PedestrianCrossing(40)]),
        )
        store_compressed_model("quiet", fastad.fit(yard_path, size=1, jobs=1), "visit.mp4")
        shutil.move(yard_path, "yard.mp4")  # the model's notice names its inputs
    model = fastad.fit(["yard.mp4", PART_NAMES[0]], size=1, jobs=1)
    os.remove("yard.mp4")
    store_compressed_model("multi-view", model)


RESUME_OPTIONS = {
    "resume-model": lambda: {"model": load_model()},
    "resume-period": lambda: {"model": load_model(), "start": 2},
    "resume-fitted": lambda: {"size": 1},
}


def scan_parts(name, resume):
    """Return the results of the two consecutive files, with the options of RESUME_OPTIONS[name].

    A resume directory identifies a file by its absolute path and modification time. Both are fixed
    here, so that the directory is valid wherever the files are copied.
    """
    for path in PART_NAMES:
        os.utime(path, (_MODIFICATION_TIME, _MODIFICATION_TIME))
    abspath, options = os.path.abspath, RESUME_OPTIONS[name]()
    with patch(
        "os.path.abspath", lambda path: f"/footage/{path}" if path in PART_NAMES else abspath(path)
    ):
        return list(fastad.detect_all(PART_NAMES, resume=resume, jobs=1, **options))


def run_evaluation():
    arguments = ["--model", "cues.model", "--labels", "labels.csv", "--json", "--jobs", "1"]
    return run_command("eval", "incident.mp4", *arguments)


def write_scores(path):
    run_command("detect", "incident.mp4", "--model", "cues.model", "--scores", path, "--jobs", "1")


def run_command(*arguments):
    result = run_cli(*arguments)
    assert result.exit_code == 0, result.output
    return result.stdout


def load_model():
    return fastad.load("cues.model")


def store_result(name, model, video="incident.mp4"):
    Path(f"{name}.jsonl").write_text(fastad.detect(video, model, jobs=1).to_json() + "\n")


def store_compressed_model(name, model, video="incident.mp4"):
    model.save(path := Path(f"{name}.model"))
    compress_file(path)
    store_result(name, model, video)


def compress_file(path):
    Path(f"{path}.xz").write_bytes(lzma.compress(path.read_bytes()))
    path.unlink()


def decompress_file(path):
    """Write the content of the .xz file `path` beside it, and return the new file's path."""
    (output_path := Path(path).with_suffix("")).write_bytes(
        lzma.decompress(Path(path).read_bytes())
    )
    return output_path
