"""Writes what recognition stores: a taught run, a model with tracks, and an embedded index."""

import json
import lzma
import shutil
from contextlib import chdir, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

import fastad
from cade.plugin import Plugin
from tests.support.media import write_video
from tests.support.recognition import ColorEncoder, install_plugin
from tests.support.synthetic_scene import FPS, PedestrianCrossing
from tests.support.teaching import FAST_SPEED, render_figures, write_site, write_verdicts

DIRECTORY_NAME = "cade-tracks"


@contextmanager
def use_color_encoder():
    """Install the real plugin, but with the color encoder."""
    plugin = Plugin()
    plugin.load_encoder = lambda name, device: ColorEncoder()
    with pytest.MonkeyPatch.context() as monkeypatch:
        install_plugin(monkeypatch, plugin)
        yield


def describe_recognition(model):
    """Return what the files in the working directory give, with `model`."""
    events = fastad.detect("new.mp4", model, ranker="run", jobs=1).events
    matches = fastad.search("index", "gray")
    return {
        "events": [[round(event.start), event.cue, event.label] for event in events],
        "matches": [[match.id, match.label, round(match.similarity, 2)] for match in matches],
    }


def store_files():
    """Write `DIRECTORY_NAME`, after the module `index` has written its index."""
    shutil.copytree("index", Path(DIRECTORY_NAME, "index"))
    with chdir(DIRECTORY_NAME), use_color_encoder(), TemporaryDirectory() as name:
        site = Path(name)
        verdicts = write_verdicts(site / "v.csv", write_site(site))
        fastad.teach(site / "yard.index", "run", verdicts=verdicts)
        fastad.embed_tracks("index")
        walkers = [PedestrianCrossing(start) for start in range(1, 55, 7)]
        frames = render_figures(60, gray=walkers[::2], red=walkers[1::2])
        model = fastad.fit(write_video(site / "normal.mp4", frames, FPS), embed=True, jobs=1)
        model.save(site / "tracks.model")
        Path("tracks.model.xz").write_bytes(lzma.compress((site / "tracks.model").read_bytes()))
        crossings = {
            "red": [PedestrianCrossing(1)],
            "green": [PedestrianCrossing(8, 50, FAST_SPEED)],
        }
        write_video("new.mp4", render_figures(12, **crossings), FPS)
        Path("expected.json").write_text(json.dumps(describe_recognition(model)) + "\n")
