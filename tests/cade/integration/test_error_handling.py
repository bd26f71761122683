"""Failures during training, and untrusted runs, features and backbones."""

import itertools
import json
import os
import pickle
import shutil

import h5py
import numpy as np
import pytest
import safetensors.torch
import torch
from click.testing import CliRunner

import cade
from cade.backbones.config import BackboneConfig
from cade.cli import score
from cade.data import feature_files
from cade.strategies.fine_tuning import FineTuning
from tests.cade.support.factories import (
    create_random_features,
    create_small_settings,
    create_video_specs,
    write_dataset,
)

pytestmark = pytest.mark.usefixtures("_disable_plots", "short_epochs")


@pytest.fixture
def data_directory(tmp_path):
    return write_dataset(tmp_path / "data", create_video_specs("a", "b"))


def test_run_resumes_to_same_result_after_any_write_failure(data_directory, tmp_path, monkeypatch):
    expected = cade.run(data_directory, tmp_path / "whole")
    for failing_index in itertools.count():
        write_counter, output_directory = itertools.count(), tmp_path / str(failing_index)

        def fsync(descriptor, write_counter=write_counter, failing_index=failing_index):
            if next(write_counter) == failing_index:
                raise OSError(28, "No space left on device")

        monkeypatch.setattr(os, "fsync", fsync)
        try:
            cade.run(data_directory, output_directory)
        except OSError:
            assert not list(output_directory.glob(".*"))
            assert cade.run(data_directory, output_directory) == expected
        else:
            break
    assert failing_index > 6


def test_out_of_memory_in_training_raises_run_error(data_directory, tmp_path, monkeypatch):
    monkeypatch.setattr(FineTuning, "train_step", lambda *_: torch.empty(2**60, dtype=torch.uint8))
    with pytest.raises(cade.RunError, match="out of memory; lower --batch"):
        cade.run(data_directory, tmp_path / "run", create_small_settings(method="ft"), device="cpu")


@pytest.mark.parametrize(
    ("method", "tamper", "message"),
    [
        (
            "ridge",
            lambda settings, header, tensors: header["shape"].update(features=10**9),
            "exceeds the supported limits",
        ),
        ("ridge", lambda settings, header, tensors: header["shape"].update(features=7), "corrupt"),
        ("ridge", lambda settings, header, tensors: settings.update(method="auto"), "corrupt"),
        (
            "ridge",
            lambda settings, header, tensors: tensors["look.products"].fill_(-1e9),
            "produce NaN scores",
        ),
        (
            "ridge",
            lambda settings, header, tensors: tensors["look.sums"].fill_(torch.nan),
            "corrupt",
        ),
        (
            "icarl",
            lambda settings, header, tensors: header["shape"].update(
                instances=10**5, features=10**4
            ),
            "limit is",
        ),
        ("icarl", lambda settings, header, tensors: settings.update(exemplars=True), "corrupt"),
    ],
)
def test_scorer_rejects_tampered_run(data_directory, tmp_path, method, tamper, message):
    cade.run(data_directory, run := tmp_path / "run", create_small_settings(method=method))
    checkpoint_path, settings = (
        max(run.glob("domain-*")),
        json.loads((run / "settings.json").read_text()),
    )
    tensors = safetensors.torch.load(checkpoint_path.read_bytes())
    with safetensors.safe_open(checkpoint_path, "pt") as file:
        header = json.loads(file.metadata()["cade"])
    tamper(settings, header, tensors)
    (run / "settings.json").write_text(json.dumps(settings))
    safetensors.torch.save_file(tensors, checkpoint_path, {"cade": json.dumps(header)})
    with pytest.raises(cade.RunError, match=message):
        cade.Scorer(run).score(create_random_features(8, 6))


class PicklePayload:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_pickled_data_is_never_executed(data_directory, tmp_path):
    cade.run(data_directory, run := tmp_path / "run")
    payload, scorer = PicklePayload(tmp_path / "sprung"), cade.Scorer(run)
    np.save(tmp_path / "a.npy", np.array([[payload]]))
    np.savez(tmp_path / "b.npz", b=np.array([[payload]]))
    (tmp_path / "c.npy").write_bytes(pickle.dumps(payload))
    results = scorer.score_all([tmp_path / name for name in ("a.npy", "b.npz", "c.npy")])
    assert ["cannot be read" in result.error for result in results] == [True] * 3
    torch.save(payload, max(run.glob("domain-*")))
    with pytest.raises(cade.RunError, match="corrupt"):
        cade.Scorer(run)
    assert not (tmp_path / "sprung").exists()


def test_archive_rejects_external_and_oversized_members(data_directory, tmp_path, monkeypatch):
    monkeypatch.setattr(feature_files, "_MAX_MEMBER_BYTES", 1000)
    cade.run(data_directory, run := tmp_path / "run")
    create_random_features(8, 6).tofile(secret_path := tmp_path / "secret")
    np.savez_compressed(tmp_path / "a.npz", large=np.zeros((100, 6)))
    with (
        h5py.File(tmp_path / "other.h5", "w") as other_file,
        h5py.File(tmp_path / "a.h5", "w") as file,
    ):
        other_file["rows"] = file["fine"] = create_random_features(8, 6)
        file["link"] = h5py.ExternalLink(other_file.filename, "rows")
        file.create_dataset("outside", (8, 6), "f4", external=[(secret_path, 0, 192)])
        file.create_dataset("vast", (10**9, 6), "f4", chunks=(8, 6))
    valid_result, *invalid_results = cade.Scorer(run).score_all(
        [tmp_path / "a.h5", tmp_path / "a.npz"]
    )
    assert valid_result.complete
    for result, cause in zip(
        invalid_results, ["link", "another file", "exceeds", "exceeds"], strict=True
    ):
        assert cause in result.error


@pytest.mark.parametrize("output", ["run/settings.json", "features/v0.npy"])
def test_scores_option_cannot_overwrite_run_or_features(
    data_directory, tmp_path, monkeypatch, output
):
    monkeypatch.chdir(tmp_path)
    cade.run(data_directory, "run")
    shutil.copytree(data_directory, "features")
    original_bytes = (tmp_path / output).read_bytes()
    result = CliRunner().invoke(score.command, ["run", "features", "--scores", output])
    assert (result.exit_code, (tmp_path / output).read_bytes()) == (2, original_bytes)


def test_backbone_config_cannot_load_remote_kernels(backbone, tmp_path):
    def load_backbone(**overrides):
        model_directory = shutil.copytree(backbone, tmp_path / next(iter(overrides)))
        config = json.loads((model_directory / "config.json").read_text())
        (model_directory / "config.json").write_text(json.dumps(config | overrides))
        return BackboneConfig.from_name(model_directory, "cpu", "fp32").load()

    assert (
        load_backbone(attn_implementation="nobody/nothing").model.config._attn_implementation
        == "sdpa"
    )
    with pytest.raises(cade.BackboneError, match="quantized"):
        load_backbone(quantization_config={"quant_method": "mxfp4"})
