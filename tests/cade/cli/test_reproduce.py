"""The `cade.reproduce` command."""

import json

import pytest
from click.testing import CliRunner

from cade.cli import reproduce
from tests.cade.support.factories import (
    create_video_specs,
    run_cade_command,
    write_dataset,
)
from tests.support.dask_cluster import run_dask_cluster


@pytest.mark.usefixtures("short_epochs", "_disable_plots")
@pytest.mark.slow
def test_reproduce_builds_every_table_and_reuses_finished_runs(tmp_path):
    scene_dataset = write_dataset(tmp_path / "scenes", create_video_specs("a", "b"))
    sceneless_dataset = write_dataset(tmp_path / "plain", create_video_specs(*[""] * 5))
    options = (
        f"--data {scene_dataset} --data {sceneless_dataset} --out {tmp_path}/out -j1 --base mist"
    )
    options += " --epochs 1 --batch 2 --seeds"
    markdown = CliRunner().invoke(reproduce.command, f"{options} 1").stdout
    assert markdown == (tmp_path / "out" / "tables.md").read_text("utf-8")
    assert [line[10:].split(":")[0] for line in markdown.splitlines() if line.startswith("#")] == [
        *("1, scenes", "2, plain", "3, scenes", "4, scenes", "5, scenes", "5, plain")
    ]
    metrics_path = tmp_path / "out" / "scenes" / "mist-ft-0" / "metrics.json"
    modified_ns = metrics_path.stat().st_mtime_ns
    markdown = CliRunner().invoke(reproduce.command, f"{options} 2 --table 1").stdout
    assert metrics_path.stat().st_mtime_ns == modified_ns
    metrics_paths = metrics_path.parents[1].glob("mist-ft-[01]/metrics.json")
    first_auc, second_auc = (json.loads(path.read_text())["auc"] for path in metrics_paths)
    mean, std = (first_auc + second_auc) / 2, abs(first_auc - second_auc) / 2**0.5
    assert f"| MIST | {mean:.3f} ± {std:.3f} |" in markdown


@pytest.mark.slow
def test_dask_cluster_tables_match_local_tables(demo_directory, tmp_path):
    options = ["--data", demo_directory, "--table=1", "--base=mist", "--seeds=1", "--epochs=1"]
    local = run_cade_command("reproduce", *options, "--out", tmp_path / "local")
    with run_dask_cluster(tmp_path) as (address, _):
        remote = run_cade_command(
            "reproduce", *options, "--out", tmp_path / "remote", "--scheduler", address
        )
    assert (local.stderr, remote.stderr) == ("", "")
    assert local.stdout.partition("###")[2] == remote.stdout.partition("###")[2] != ""
