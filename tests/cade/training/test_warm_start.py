"""Warm starts from a finished run, and training without frame labels."""

import json
import shutil

import pytest
import safetensors.numpy
from click.testing import CliRunner

import cade
from cade.cli import train
from tests.cade.support.factories import (
    create_random_features,
    create_small_settings,
    create_video_specs,
    save_array,
    write_dataset,
)

pytestmark = pytest.mark.usefixtures("short_epochs", "_disable_plots")


def read_checkpoint_bytes(run):
    tensors = safetensors.numpy.load_file(max(run.glob("domain-*")))
    return {name: tensor.tobytes() for name, tensor in tensors.items()}


def snapshot_directory(directory):
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in directory.iterdir()}


def copy_dataset_subset(row_substring, full_dataset, directory):
    shutil.copytree(full_dataset, directory)
    header, *lines = (full_dataset / "index.csv").read_text().splitlines()
    (directory / "index.csv").write_text(
        "\n".join([header, *(line for line in lines if row_substring in line)])
    )
    return directory


@pytest.fixture
def full_dataset(tmp_path):
    return write_dataset(tmp_path / "whole", create_video_specs("gate", "yard"))


@pytest.mark.parametrize("method", ["ridge", "cade", "ewc"])
def test_warm_start_equals_single_run_without_earlier_data(full_dataset, tmp_path, method):
    cade.run(full_dataset, tmp_path / "both", create_small_settings(method=method))
    cade.run(
        gate := copy_dataset_subset("gate", full_dataset, tmp_path / "g"),
        parent_run := tmp_path / "old",
        create_small_settings(method=method),
    )
    shutil.rmtree(gate)
    snapshot, yard = (
        snapshot_directory(parent_run),
        copy_dataset_subset("yard", full_dataset, tmp_path / "y"),
    )
    metrics = cade.run(yard, child_run := tmp_path / "new", from_run=parent_run)
    assert (
        read_checkpoint_bytes(child_run)
        == read_checkpoint_bytes(tmp_path / "both")
        != read_checkpoint_bytes(parent_run)
    )
    assert snapshot_directory(parent_run) == snapshot
    assert [stage["domain"] for stage in metrics["stages"]] == ["yard"]
    assert json.loads((child_run / "settings.json").read_text())["earlier"] == ["gate"]
    assert cade.run(yard, child_run, from_run=parent_run) == metrics


def test_warm_start_skips_already_trained_videos(full_dataset, tmp_path):
    cade.run(full_dataset, tmp_path / "both", cade.Settings(order="name"))
    cade.run(
        copy_dataset_subset("gate", full_dataset, tmp_path / "g"), parent_run := tmp_path / "old"
    )
    options = ["--from", parent_run, "--data", full_dataset, "--out", child_run := tmp_path / "new"]
    result = CliRunner().invoke(train.command, list(map(str, options)))
    assert "is already trained on 2 of these videos" in result.stderr
    assert read_checkpoint_bytes(child_run) == read_checkpoint_bytes(tmp_path / "both")
    with pytest.raises(cade.DataError, match="already trained on all of these videos"):
        cade.run(full_dataset, tmp_path / "again", from_run=child_run)


def test_only_first_run_requires_both_labels(full_dataset, tmp_path):
    cade.run(
        copy_dataset_subset("gate", full_dataset, tmp_path / "g"), parent_run := tmp_path / "old"
    )
    normal_only_dataset = copy_dataset_subset("0,yard", full_dataset, tmp_path / "y")
    assert cade.run(normal_only_dataset, tmp_path / "new", from_run=parent_run)["finished"]
    with pytest.raises(cade.DataError, match="both normal and abnormal"):
        cade.run(normal_only_dataset, tmp_path / "first")


def test_warm_start_rejects_incompatible_arguments(full_dataset, tmp_path):
    cade.run(
        gate := copy_dataset_subset("gate", full_dataset, tmp_path / "g"),
        parent_run := tmp_path / "old",
    )
    cade.run(gate, joint_run := tmp_path / "joint", create_small_settings(method="mtl"))
    cade.run(gate, other_parent := tmp_path / "other", cade.Settings(seed=1))
    cade.run(
        full_dataset,
        other_child := tmp_path / "taken",
        cade.Settings(seed=1),
        from_run=other_parent,
    )
    shutil.copytree(parent_run, unfinished_run := tmp_path / "stopped")
    (unfinished_run / "metrics.json").write_text('{"finished": false}')
    wider_dataset, snapshot = (
        write_dataset(tmp_path / "wide", create_video_specs("a"), (8, 7)),
        snapshot_directory(parent_run),
    )
    for message, data, output_directory, settings, from_run in [
        ("is the parent run", full_dataset, parent_run, None, parent_run),
        ("or inside it", full_dataset, parent_run / "next", None, parent_run),
        ("expects 6 features, got 7", wider_dataset, "new", None, parent_run),
        (
            "method must remain ridge in a warm start, got ft",
            full_dataset,
            "new",
            cade.Settings(method="ft"),
            parent_run,
        ),
        ("mtl needs all domains", full_dataset, "new", None, joint_run),
        ("is not finished", full_dataset, "new", None, unfinished_run),
        ("a different parent run", full_dataset, other_child, cade.Settings(seed=1), parent_run),
    ]:
        with pytest.raises((cade.RunError, cade.DataError), match=message):
            cade.run(data, tmp_path / output_directory, settings, from_run=from_run)
    assert snapshot_directory(parent_run) == snapshot
    assert not (tmp_path / "new").exists()


def test_run_loads_without_optional_manifest_fields(full_dataset, tmp_path):
    metrics = cade.run(
        gate := copy_dataset_subset("gate", full_dataset, tmp_path / "g"),
        parent_run := tmp_path / "old",
        create_small_settings(),
    )
    document = json.loads((parent_run / "settings.json").read_text())
    for name in ("from", "backbone", "rows", "earlier", "seen"):
        del document[name]
    (parent_run / "settings.json").write_text(json.dumps(document))
    assert cade.run(gate, parent_run, create_small_settings()) == metrics
    assert cade.run(
        copy_dataset_subset("yard", full_dataset, tmp_path / "y"),
        tmp_path / "new",
        from_run=parent_run,
    )["finished"]
    assert cade.Scorer(parent_run).score(create_random_features(8, 6)).frame_count == 128


def write_weakly_labeled_dataset(directory, header, get_split_cell=lambda index: ""):
    """Write five videos per label for each of two sites, with a spike in the abnormal ones."""
    lines = [header]
    for index in range(20):
        array, label = create_random_features(9 + index, 6, seed=index), index % 2
        array[3:6, 0] += 5 * label
        save_array(directory / f"v{index}.npy", array)
        lines.append(f"v{index},{label},{'ab'[index // 10]}{get_split_cell(index)}")
    (directory / "index.csv").write_text("\n".join(lines))
    return directory


def test_default_holdout_is_stratified_by_site_and_label(tmp_path):
    data = write_weakly_labeled_dataset(tmp_path / "data", "video,label,site")
    result = CliRunner().invoke(
        train.command, ["--data", data, "--out", run_directory := tmp_path / "run"]
    )
    assert "4 of 20 videos are held out" in result.stderr
    assert "final video AUC 1.000" in result.stdout
    for domain in json.loads((run_directory / "settings.json").read_text())["domains"]:
        assert sorted(int(name[1:]) % 2 for name in domain["test"]) == [0, 1]
        assert not set(domain["train"]) & set(domain["test"])
    metrics = cade.run(data, tmp_path / "all", cade.Settings(holdout=0))
    assert [stage["videos"] for stage in metrics["stages"]] == [10, 10]


def test_video_auc_is_computed_without_frame_labels(tmp_path):
    data = write_weakly_labeled_dataset(
        tmp_path, "video,label,site,split", lambda index: ",test" * (index % 10 > 5)
    )
    metrics = cade.run(data, tmp_path / "run", on_note=(notes := []).append)
    assert (metrics["auc"], metrics["auc_videos"], metrics["final_average"]) == (None, 1, 1)
    assert "no frame labels" in notes[0]


def test_cluster_by_derives_domains_from_other_features(full_dataset, tmp_path):
    shutil.copytree(full_dataset, other_dataset := tmp_path / "other")
    for index in range(8):
        save_array(
            other_dataset / f"v{index}.npy",
            create_random_features(8, 2) * (index % 2, 1 - index % 2),
        )
    cade.run(full_dataset, tmp_path / "run", cade.Settings(clusters=2), cluster_by=other_dataset)
    domains = json.loads((tmp_path / "run" / "settings.json").read_text())["domains"]
    assert sorted(domain["train"] for domain in domains) == [["v0", "v4"], ["v1", "v5"]]
