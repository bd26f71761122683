"""Training time and AUC of cade's strategies, extraction speed, and scoring memory."""

import json
import shutil
import sys
from itertools import count

import numpy as np
import pytest
import torch

import cade
from benchmarks.conftest import BASELINE, CLIPS_BY_RESOLUTION
from benchmarks.support.commands import measure_time_and_memory
from cade.backbones.config import DEFAULT_BACKBONE, BackboneConfig
from cade.data.demo import write_demo_dataset
from tests.cade.support.factories import requires_real_features
from tests.support.media import DATA_DIRECTORY, requires_data


@requires_real_features
def test_cade_and_ridge_meet_speed_and_auc_targets(check_speed_ratio, record_metric, tmp_path):
    dataset, aucs = cade.load(DATA_DIRECTORY / "shanghaitech"), {}

    def train_method(method):
        shutil.rmtree(tmp_path / method, ignore_errors=True)
        settings = cade.Settings(method=method, epochs=2)
        aucs[method] = cade.run(dataset, tmp_path / method, settings, device="cpu")["auc"]

    def read_training_seconds(method):
        return sum(json.loads((tmp_path / method / "seconds.json").read_text()).values())

    train_method("mtl")
    train_method("ridge")
    check_speed_ratio(
        "a run of MIST, CADE / FT",
        lambda: train_method("cade"),
        lambda: train_method("ft"),
        rounds=1,
    )
    auc_text = "{ft:.3f}, {cade:.3f}, {mtl:.3f}, {ridge:.3f}".format_map(aucs)
    record_metric("AUC of FT, CADE, MTL and ridge", auc_text)
    record_metric(
        metric_name := "training, ridge / CADE",
        f"{read_training_seconds('cade') / read_training_seconds('ridge'):.0f}x",
    )
    assert (
        read_training_seconds("cade") / read_training_seconds("ridge")
        > BASELINE["targets"][metric_name]
    )
    assert aucs["mtl"] > 0.77
    assert aucs["cade"] - aucs["ft"] > (aucs["mtl"] - aucs["ft"]) / 3


@requires_data
@pytest.mark.parametrize("precision", [pytest.param("fp32", marks=pytest.mark.long), "auto"])
def test_extraction_speed_relative_to_backbone_inference(check_speed_ratio, tmp_path, precision):
    """The reference is fp32 inference with equal frame count and batch size, loading excluded."""
    (normal_directory := tmp_path / "site" / "normal").mkdir(parents=True)
    shutil.copy(CLIPS_BY_RESOLUTION["360x240"][0], normal_directory)
    backbone = BackboneConfig.from_name(DEFAULT_BACKBONE, "cpu", "fp32").load()
    output_directories = (tmp_path / str(index) for index in count())
    options = {"device": "cpu", "precision": precision}
    snippet_count = -(
        -cade.extract_features(normal_directory, next(output_directories), **options).frame_count
        // 16
    )
    batches = torch.rand(snippet_count * backbone.input_frame_count, 3, *backbone.frame_size).split(
        backbone.batch_size * backbone.input_frame_count
    )

    @torch.inference_mode()
    def run_backbone():
        for batch in batches:
            backbone.model(batch)

    metric_name = f"extraction{' in fp32' * (precision == 'fp32')} / the bare backbone"
    check_speed_ratio(
        metric_name,
        lambda: cade.extract_features(normal_directory, next(output_directories), **options),
        run_backbone,
        3,
    )


@pytest.mark.long
def test_scoring_memory_is_independent_of_feature_length(record_metric, tmp_path):
    write_demo_dataset(tmp_path / "data")
    for path in (tmp_path / "data").glob("*.npz"):
        np.savez(path, **{name: np.tile(features, 16) for name, features in np.load(path).items()})
    cade.run(tmp_path / "data", tmp_path / "run", cade.Settings(clusters=1))
    peak_megabytes = []
    for snippet_count in (12_000, 120_000):
        np.save(path := tmp_path / "long.npy", np.ones((snippet_count, 1024), np.float32))
        command = [sys.executable, "-m", "cade.score", tmp_path / "run", path, "--json"]
        peak_megabytes.append(measure_time_and_memory(command)[1])
    record_metric(
        "cade.score on 50 and 500 MB of features", "{:.0f} and {:.0f} MB".format(*peak_megabytes)
    )
    assert peak_megabytes[1] - peak_megabytes[0] < 200
