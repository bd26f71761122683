"""The taught runs, embedded models and embedded indexes of every release that has them."""

import json
import lzma
import shutil
from pathlib import Path

import pytest

import fastad
from tests.compatibility import STORED_DIRECTORY

pytest.importorskip("torch", reason="needs the extra cade")

from tests.stored.tracks import DIRECTORY_NAME, describe_recognition, use_color_encoder


@pytest.mark.parametrize(
    "directory", sorted(STORED_DIRECTORY.glob(f"*/{DIRECTORY_NAME}")), ids=lambda p: p.parent.name
)
def test_recognition_gives_what_it_did_in_its_release(directory, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(directory, tmp_path / "stored"))
    Path("tracks.model").write_bytes(lzma.decompress(Path("tracks.model.xz").read_bytes()))
    model, expected = fastad.load("tracks.model"), json.loads(Path("expected.json").read_text())
    assert model.training_tracks
    assert "learned" in [cue for _, cue, _ in expected["events"]]
    with use_color_encoder():
        assert describe_recognition(model) == expected
