"""Stored runs of `cade` still score, resume and warm-start, and new runs have the same keys."""

import copy
import json
import shutil
from pathlib import Path

import pytest

pytest.importorskip("torch", reason="needs the extra cade")

import safetensors.torch
import torch

import cade
from cade.cli.train import _get_default_output_directory
from cade.data.bag_shape import BagShape
from cade.strategies import fine_tuning
from cade.training import loop, plots, schemas
from cade.training.checkpoint_keys import export_state, get_checkpoint_key, import_state
from tests.cade.support.factories import create_small_strategy, create_video_specs, write_dataset
from tests.compatibility import STORED_DIRECTORY, assert_matches_stored
from tests.stored.runs import (
    FINISHED_RUNS,
    INTERRUPTED_RUNS,
    LAYOUT_RUNS,
    create_settings,
    describe_tensors,
    train_run,
)
from tests.support.serialization import read_json

# Later releases write the same bytes as 0.2.0, so they have no copy of these runs.
RUN_DIRECTORIES = sorted(STORED_DIRECTORY.glob("*/cade-runs"))
LAYOUTS_PATH = STORED_DIRECTORY / "0.3.0/cade-layouts/checkpoint-layouts.json"
# The stored names of each base model's layers, in the order of the tensor `importance`.
PARAMETER_ORDER = {
    "mist": "layers.0 layers.3 head",
    "rtfm": """branches.0.0 branches.0.2 branches.1.0 branches.1.2 branches.2.0 branches.2.2
        branches.3.0 branches.3.2.projections branches.3.2.back branches.3.2.norm merge.0 merge.2
        scorer.0 scorer.3 head""",
    "urdmu": """memories embed.0 blocks.0.split.0 blocks.0.split.1 blocks.0.join.0 blocks.0.feed.0
        blocks.0.feed.1 blocks.0.feed.4 blocks.1.split.0 blocks.1.split.1 blocks.1.join.0
        blocks.1.feed.0 blocks.1.feed.1 blocks.1.feed.4 mean log_variance scorer.0 head""",
}


@pytest.fixture(autouse=True)
def _fast_training(monkeypatch):
    torch.set_num_threads(1)
    monkeypatch.setattr(plots, "write_plots", lambda *arguments: None)


@pytest.fixture(params=RUN_DIRECTORIES, ids=lambda directory: directory.parent.name)
def _stored_runs(request, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(request.param, tmp_path / "stored"))


def read_checkpoint(run_directory):
    """Return the last checkpoint's path, header and tensors."""
    path = max(Path(run_directory).glob("domain-*"))
    with safetensors.safe_open(path, "pt") as file:
        header = json.loads(file.metadata()["cade"])
    return path, header, safetensors.torch.load(path.read_bytes())


def list_keys(value):
    """Return the nested keys of parsed JSON, in order."""
    if isinstance(value, dict):
        return [(key, list_keys(item)) for key, item in value.items()]
    return [list_keys(item) for item in value] if isinstance(value, list) else None


def remove_setting(run_directory, name):
    settings = read_json(settings_path := Path(run_directory, "settings.json"))
    path, header, tensors = read_checkpoint(run_directory)
    del settings[name], header["settings"][name]
    settings_path.write_text(json.dumps(settings))
    safetensors.torch.save_file(tensors, path, {"cade": json.dumps(header)})


@pytest.mark.usefixtures("release")
def test_default_run_scores_as_stored_and_warm_starts():
    assert_matches_stored(cade.Scorer("run").score("incident.npy"), "run")
    cade.run(
        write_dataset(Path("new"), create_video_specs("dock"), (32, 64)), "both", from_run="run"
    )
    expected = [domain["name"] for domain in read_json("run/settings.json")["domains"]]
    assert read_json("both/settings.json")["earlier"] == expected


@pytest.mark.usefixtures("_stored_runs")
@pytest.mark.parametrize(("base", "method"), FINISHED_RUNS)
def test_finished_run_scores_as_stored_and_is_not_retrained(base, method):
    run_directory = f"finished/{base}-{method}"
    scores = cade.Scorer(run_directory, device="cpu").score("input.npy").scores[::16]
    assert scores == pytest.approx(read_json("scores.json")[f"{base}-{method}"], rel=1e-3)
    expected = read_json(f"{run_directory}/metrics.json")
    Path(run_directory, "scores.safetensors").unlink()
    assert train_run(base, method, run_directory) == expected
    assert not Path(run_directory, "scores.safetensors").exists()


@pytest.mark.usefixtures("_stored_runs")
@pytest.mark.parametrize(("base", "method"), [run for run in FINISHED_RUNS if run[1] != "mtl"])
def test_finished_run_warm_starts(base, method, monkeypatch):
    monkeypatch.setattr(fine_tuning, "count_training_steps", lambda counts, config: 1)
    cade.run("new-data", "child", from_run=f"finished/{base}-{method}", device="cpu")
    assert read_json("child/settings.json")["earlier"] == ["gate", "yard"]
    assert read_checkpoint("child")[2]["learned"] == 3


@pytest.mark.usefixtures("_stored_runs")
@pytest.mark.parametrize(("base", "method"), INTERRUPTED_RUNS)
def test_interrupted_run_resumes_to_the_stored_result(base, method, monkeypatch):
    train_domains, skipped_counts = loop.train_domains, []
    monkeypatch.setattr(
        loop, "train_domains", lambda *args: skipped_counts.append(args[3]) or train_domains(*args)
    )
    assert train_run(base, method, f"interrupted/{base}-{method}")["finished"]
    assert skipped_counts == [1]
    actual, expected = (
        safetensors.torch.load_file(f"{state}/{base}-{method}/scores.safetensors")
        for state in ("interrupted", "finished")
    )
    torch.testing.assert_close(actual, expected, atol=0.02, rtol=0)


@pytest.mark.usefixtures("_stored_runs")
def test_interrupted_warm_start_recognizes_its_parent():
    metrics = cade.run("new-data", "interrupted/warm-start", from_run="finished/none-ridge")
    assert metrics["finished"]


@pytest.mark.usefixtures("_stored_runs")
def test_new_run_has_the_stored_keys():
    stored = Path("finished/sultani-si")
    train_run("sultani", "si", new := Path("new"))
    assert {path.name for path in new.iterdir()} == {path.name for path in stored.iterdir()}
    assert (new / "settings.json").read_text() == (stored / "settings.json").read_text()
    for name in ("metrics.json", "seconds.json"):
        assert list_keys(read_json(new / name)) == list_keys(read_json(stored / name))
    (_, header, tensors), (_, stored_header, stored_tensors) = map(read_checkpoint, (new, stored))
    assert list_keys(header) == list_keys(stored_header)
    assert header | {"stages": []} == stored_header | {"stages": []}
    assert describe_tensors(tensors) == describe_tensors(stored_tensors)
    scores, stored_scores = (
        describe_tensors(safetensors.torch.load_file(run / "scores.safetensors"))
        for run in (new, stored)
    )
    assert scores == stored_scores


@pytest.mark.parametrize(("base", "method"), LAYOUT_RUNS)
def test_checkpoint_has_the_stored_layout(base, method):
    settings = create_settings(base, method).resolve_defaults()
    strategy = loop.create_strategy(settings, BagShape(1, 8, 6), torch.device("cpu"))
    assert describe_tensors(export_state(strategy)) == read_json(LAYOUTS_PATH)[f"{base}-{method}"]


@pytest.mark.parametrize("base", PARAMETER_ORDER)
def test_parameters_keep_the_order_that_ewc_and_si_store(base):
    network = create_small_strategy(base=base, method="ft").network
    keys = [get_checkpoint_key(network, path) for path, _ in network.named_parameters()]
    layers = dict.fromkeys(key.removesuffix(".weight").removesuffix(".bias") for key in keys)
    assert list(layers) == PARAMETER_ORDER[base].split()


def test_attribute_without_a_stored_name_is_rejected():
    strategy = create_small_strategy(method="ft")
    strategy.network.unmapped = torch.nn.Buffer(torch.zeros(1))
    with pytest.raises(AttributeError, match="unmapped has no stored name"):
        export_state(strategy)


def test_renamed_attribute_keeps_its_stored_key(monkeypatch):
    strategy = create_small_strategy(method="ft")
    strategy.renamed = torch.nn.Buffer(torch.zeros(()))
    monkeypatch.setitem(strategy.stored_names, "renamed", "original")
    state = export_state(strategy)
    assert state.keys() & {"renamed", "original"} == {"original"}
    import_state(strategy, state | {"original": torch.ones(())})
    assert strategy.renamed == 1


@pytest.mark.usefixtures("_stored_runs")
def test_run_that_predates_a_setting_resumes_and_scores(monkeypatch):
    required = tuple(name for name in schemas.REQUIRED_SETTINGS if name != "damping")
    monkeypatch.setattr(schemas, "REQUIRED_SETTINGS", required)
    remove_setting(run_directory := "interrupted/mist-ewc", "damping")
    settings = copy.replace(create_settings("mist", "ewc"), damping=0.5)
    with pytest.raises(cade.RunError, match=r"damping 0\.1, not 0\.5"):
        cade.run("data", run_directory, settings)
    assert train_run("mist", "ewc", run_directory)["finished"]
    assert cade.Scorer(run_directory).score("input.npy").complete
    assert cade.run("new-data", "child", from_run=run_directory)["finished"]


@pytest.mark.usefixtures("_stored_runs")
def test_run_without_a_required_setting_is_damaged():
    remove_setting("finished/none-ridge", "scale")
    with pytest.raises(cade.RunError, match="corrupt"):
        cade.Scorer("finished/none-ridge")


def test_default_directory_has_the_name_that_earlier_releases_chose():
    settings = cade.Settings(holdout=0.25, order="é")
    assert (
        _get_default_output_directory("gate", settings, "ridge", "runs/é", None)
        == "runs/gate-ridge-0-e7e79e82"
    )
