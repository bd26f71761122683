"""Run directories and resumption."""

import json
import shutil
import subprocess
import time

import numpy as np
import pytest
import safetensors.numpy
import torch
from click.testing import CliRunner
from skimage.io import imread
from sklearn.metrics import roc_auc_score

import cade
from cade.cli import train
from cade.strategies.registry import STRATEGIES
from tests.cade.support.factories import (
    build_cade_command,
    create_random_features,
    create_small_settings,
    create_video_specs,
    save_array,
    write_dataset,
)
from tests.support.media import REPOSITORY_ROOT


def read_run_outputs(run_directory):
    checkpoint_path = max(run_directory.glob("domain-*"))
    return (
        (run_directory / "metrics.json").read_text(),
        checkpoint_path.name,
        checkpoint_path.read_bytes(),
    )


def interrupt_after_second_domain(stage):
    if stage["domain"] == "street":
        raise KeyboardInterrupt


@pytest.mark.slow
@pytest.mark.usefixtures("short_epochs", "_disable_plots")
@pytest.mark.parametrize(
    ("base", "method"),
    [*(("none", method) for method in STRATEGIES), ("rtfm", "cade"), ("urdmu", "si")],
)
def test_interrupted_run_resumes_to_same_result(demo_dataset, tmp_path, base, method):
    settings = create_small_settings(base=base, method=method)
    cade.run(demo_dataset, tmp_path / "whole", settings)
    with pytest.raises(KeyboardInterrupt):
        cade.run(
            demo_dataset, tmp_path / "stopped", settings, on_stage=interrupt_after_second_domain
        )
    assert not json.loads((tmp_path / "stopped" / "metrics.json").read_text())["finished"]
    torch.manual_seed(1)
    cade.run(demo_dataset, tmp_path / "stopped", settings)
    assert read_run_outputs(tmp_path / "stopped") == read_run_outputs(tmp_path / "whole")


@pytest.mark.slow
def test_killed_train_command_resumes_to_same_result(demo_directory, tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    options = ["--data", demo_directory, "--method=cade", "--epochs=1", "--batch=2", "--out"]
    killed_directory = tmp_path / "killed"
    with subprocess.Popen(
        build_cade_command("train", *options, killed_directory), cwd=REPOSITORY_ROOT
    ) as process:
        while process.poll() is None and not any(killed_directory.glob("domain-*")):
            time.sleep(0.01)
        process.kill()
    assert not (killed_directory / "scores.png").exists()
    (killed_directory / ".fastad-0.part").touch()
    for run_directory in (killed_directory, tmp_path / "whole"):
        assert (
            CliRunner().invoke(train.command, [*map(str, options), str(run_directory)]).exit_code
            == 0
        )
    assert read_run_outputs(killed_directory) == read_run_outputs(tmp_path / "whole")
    assert not list(killed_directory.glob(".*"))


@pytest.mark.usefixtures("short_epochs")
def test_stored_scores_reproduce_stored_metrics(tmp_path):
    dataset = cade.load(write_dataset(tmp_path, create_video_specs("$a^{$", "../b")))
    metrics = cade.run(
        dataset, run_directory := tmp_path / "run", create_small_settings(method="ft"), plot=["v2"]
    )
    assert metrics == json.loads((run_directory / "metrics.json").read_text())
    scores = safetensors.numpy.load_file(run_directory / "scores.safetensors")
    label_score_pairs = [
        pair
        for video in dataset.test
        for pair in zip(video.frame_labels, scores[video.name], strict=True)
    ]
    assert metrics["auc"] == pytest.approx(roc_auc_score(*zip(*label_score_pairs, strict=True)))
    assert [
        imread(run_directory / f"{name}.png").std() > 10 for name in ("scores", "forgetting")
    ] == [1, 1]
    assert len(list(run_directory.glob("domain-*.safetensors"))) == 2
    assert (
        cade.run(dataset, tmp_path / "other", create_small_settings(method="ft", seed=1))["auc"]
        != metrics["auc"]
    )


@pytest.mark.usefixtures("short_epochs", "_disable_plots")
def test_test_videos_do_not_affect_training(tmp_path):
    data = write_dataset(tmp_path / "data", create_video_specs("a", "b"))
    cade.run(data, tmp_path / "one", create_small_settings())
    save_array(data / "v3.npy", -5 * create_random_features(8, 6))
    cade.run(data, tmp_path / "two", create_small_settings())
    first_state, second_state = (
        safetensors.numpy.load(read_run_outputs(tmp_path / name)[2]) for name in ("one", "two")
    )
    assert all((first_state[name] == second_state[name]).all() for name in first_state)


@pytest.mark.usefixtures("short_epochs", "_disable_plots")
def test_mismatched_run_directory_is_rejected_and_unchanged(tmp_path):
    data, run_directory = (
        write_dataset(tmp_path / "data", create_video_specs("a")),
        tmp_path / "run",
    )
    cade.run(data, run_directory, create_small_settings())
    original_outputs = read_run_outputs(run_directory)
    with pytest.raises(cade.RunError, match="seed 0, not 1"):
        cade.run(data, run_directory, create_small_settings(seed=1))
    with pytest.raises(cade.RunError, match="neither empty nor a run"):
        cade.run(data, data, create_small_settings())
    shutil.copytree(run_directory, corrupt_directory := tmp_path / "damaged")
    (corrupt_directory / original_outputs[1]).write_bytes(original_outputs[2][:-1])
    with pytest.raises(cade.RunError, match=r"domain-0001\.safetensors: is corrupt"):
        cade.run(data, corrupt_directory, create_small_settings())
    save_array(data / "v0.npy", create_random_features(8, 6, seed=9))
    with pytest.raises(cade.RunError, match="different data"):
        cade.run(data, run_directory, create_small_settings())
    assert read_run_outputs(run_directory) == original_outputs


@pytest.mark.usefixtures("short_epochs", "_disable_plots")
def test_metrics_are_invariant_to_feature_scale(tmp_path):
    data = write_dataset(tmp_path / "data", create_video_specs("a", "b"))
    metrics = cade.run(data, tmp_path / "one", create_small_settings())
    for path in data.glob("*.npy"):
        save_array(path, 64 * np.load(path))
    assert cade.run(data, tmp_path / "two", create_small_settings()) == metrics


@pytest.mark.usefixtures("short_epochs")
def test_metrics_are_none_if_too_few_videos_for_holdout(tmp_path):
    data = write_dataset(tmp_path / "data", [("train", 0, "a")] * 5 + [("train", 1, "a")])
    with pytest.raises(cade.DataError, match="too few videos to hold out 30%"):
        cade.run(data, tmp_path / "run", create_small_settings(holdout=0.3))
    metrics = cade.run(data, tmp_path / "run", create_small_settings(method="ft"))
    assert metrics["stages"][0]["videos"] == 6
    assert (metrics["finished"], metrics["auc"], metrics["forgetting"]) == (True, None, None)
