"""Stored features of `cade`, and runs trained on them, still match their backbone."""

import json
import shutil
from pathlib import Path

import pytest

pytest.importorskip("torch", reason="needs the extra cade")

import cade
from cade.data import feature_metadata
from cade.training import plots
from tests.cade.support.backbones import create_frames
from tests.compatibility import STORED_DIRECTORY
from tests.support.media import write_video

FEATURE_DIRECTORIES = sorted(STORED_DIRECTORY.glob("*/cade-features"))


@pytest.fixture(params=FEATURE_DIRECTORIES, ids=lambda path: path.parent.name, autouse=True)
def _stored_features(request, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(request.param, tmp_path / "stored"))
    monkeypatch.setattr(plots, "write_plots", lambda *arguments: None)


def list_sidecars():
    return sorted(Path("features/features").glob("*.cade.json"))


def test_run_accepts_its_backbone_and_scores_as_stored(monkeypatch):
    monkeypatch.setattr(
        feature_metadata, "METADATA_FORMAT_VERSION", feature_metadata.METADATA_FORMAT_VERSION + 1
    )  # must not affect the digest
    result = cade.Scorer("run", backbone="backbone.pt2", device="cpu").score("input.mp4")
    assert result.notices == []
    expected = json.loads(Path("scores.json").read_text())
    assert result.scores[::16] == pytest.approx(expected, abs=0.05)


def test_sidecar_is_written_as_stored():
    sidecar = list_sidecars()[0]
    features_path = sidecar.with_name(sidecar.name.replace(".cade.json", ".npy"))
    feature_metadata.FeatureMetadata.read(features_path).write(Path("copy.npy"))
    assert Path("copy.cade.json").read_text() == sidecar.read_text()


def test_features_train_to_the_stored_run():
    cade.run("features", "new", cade.Settings(holdout=0), device="cpu")
    assert Path("new/settings.json").read_text() == Path("run/settings.json").read_text()


def test_features_and_run_take_a_new_site():
    stored_count = len(list_sidecars())
    Path("new/yard/normal").mkdir(parents=True)
    write_video("new/yard/normal/0.mp4", create_frames(32, seed=9))
    cade.extract_features("new", "features", backbone="backbone.pt2", device="cpu", jobs=1)
    assert len(cade.load("features").train) == stored_count + 1
    cade.run("features", "child", cade.Settings(holdout=0), from_run="run", device="cpu")
    assert json.loads(Path("child/settings.json").read_text())["earlier"] == ["gate"]
