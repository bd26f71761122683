"""Generation of the stored `cade` fixtures in the working directory."""

import json
import shutil
from contextlib import chdir, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from safetensors import safe_open

import cade
from cade.data.demo import write_demo_dataset
from tests.cade.support.backbones import QuadrantPooling, write_labeled_clips
from tests.cade.support.factories import create_random_features, create_video_specs, write_dataset

FINISHED_RUNS = [
    ("none", "ridge"),
    ("sultani", "ft"),
    ("rtfm", "ft"),
    ("mist", "ewc"),
    ("sultani", "si"),
    ("mist", "icarl"),
    ("mist", "mtl"),
    ("mist", "cade"),
]
INTERRUPTED_RUNS = [("none", "ridge"), ("mist", "ewc")]
# UR-DMU's checkpoint takes 20 MB, so only its layout is stored.
LAYOUT_RUNS = [*FINISHED_RUNS, ("urdmu", "ft"), ("rtfm", "cade")]


def create_settings(base, method):
    sizes = {"epochs": 1, "batch": 2, "segments": 8, "pairs": 8, "exemplars": 8, "components": 2}
    return cade.Settings(base, method, order="name", precision="fp32", **sizes)


def train_run(base, method, output_directory, data="data", **options):
    settings = create_settings(base, method)
    return cade.run(
        data, output_directory, settings, device="cpu", keep_checkpoints=False, **options
    )


def read_checkpoint_layout(run_directory):
    """Return the dtype and shape of each tensor in the last checkpoint, by key."""
    with safe_open(max(Path(run_directory).glob("domain-*")), "pt") as file:
        return describe_tensors(file.get_tensors())


def describe_tensors(tensors):
    return {key: f"{tensor.dtype} {list(tensor.shape)}" for key, tensor in tensors.items()}


def write_json(path, value):
    Path(path).write_text(json.dumps(value, indent=1, sort_keys=True) + "\n")


def remove_plots():
    for path in Path().rglob("*.png"):
        path.unlink()


def raise_interrupt(stage):
    raise KeyboardInterrupt


def store_runs():
    """Write a dataset, runs on it, their scores, and the metrics of uninterrupted runs."""
    write_dataset(Path("data"), create_video_specs("gate", "yard"))
    np.save("input.npy", create_random_features(8, 6, seed=100))
    scores = {}
    for base, method in FINISHED_RUNS:
        train_run(base, method, run_directory := f"finished/{base}-{method}")
        result = cade.Scorer(run_directory, device="cpu").score("input.npy")
        scores[f"{base}-{method}"] = result.scores[::16].tolist()
    write_json("scores.json", scores)
    for base, method in INTERRUPTED_RUNS:
        with suppress(KeyboardInterrupt):
            train_run(base, method, f"interrupted/{base}-{method}", on_stage=raise_interrupt)
    write_dataset(Path("new-data"), create_video_specs("dock"), (9, 6))
    with suppress(KeyboardInterrupt):
        cade.run(
            "new-data",
            "interrupted/warm-start",
            from_run="finished/none-ridge",
            device="cpu",
            on_stage=raise_interrupt,
        )
    remove_plots()


def store_checkpoint_layouts():
    layouts = {}
    with TemporaryDirectory() as directory:
        data = write_dataset(Path(directory, "data"), create_video_specs("gate"))
        for base, method in LAYOUT_RUNS:
            train_run(base, method, run_directory := Path(directory, base, method), data)
            layouts[f"{base}-{method}"] = read_checkpoint_layout(run_directory)
    write_json("checkpoint-layouts.json", layouts)


def store_features():
    """Write an exported backbone, features from it, a run on those, and one video's scores."""
    program = torch.export.export(QuadrantPooling(), (torch.zeros(1, 3, 2, 4, 4),))
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # contains absolute paths
    torch.export.save(program, "backbone.pt2")
    write_labeled_clips(Path("clips/gate"), 2)
    cade.extract_features("clips", "features", backbone="backbone.pt2", device="cpu", jobs=1)
    for sidecar in Path("features").rglob("*.cade.json"):
        sidecar.write_text(sidecar.read_text().replace(f"{Path.cwd()}/", ""))
    shutil.move("clips/gate/abnormal/0.mp4", "input.mp4")
    shutil.rmtree("clips")
    cade.run("features", "run", cade.Settings(holdout=0), device="cpu")
    result = cade.Scorer("run", backbone="backbone.pt2", device="cpu").score("input.mp4")
    write_json("scores.json", result.scores[::16].tolist())
    remove_plots()


def store_default_run():
    with TemporaryDirectory() as directory:
        write_demo_dataset(data := Path(directory, "data"))
        cade.run(data, run := Path(directory, "run"), device="cpu")
        shutil.copytree(run, "run", ignore=shutil.ignore_patterns("*.png"))
        np.save("incident.npy", np.load(data / "features.npz")["lobby-test-01"])
    Path("run.jsonl").write_text(cade.Scorer("run").score("incident.npy").to_json() + "\n")


def store_files() -> None:
    torch.set_num_threads(1)
    store_default_run()
    for name, store in [
        ("cade-runs", store_runs),
        ("cade-layouts", store_checkpoint_layouts),
        ("cade-features", store_features),
    ]:
        Path(name).mkdir()
        with chdir(name):
            store()
