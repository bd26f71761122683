"""Model files of every format."""

import json
import shutil
from importlib.metadata import version
from pathlib import Path

import av
import numpy as np
import pytest
import safetensors.numpy

import fastad
from fastad.model import MODEL_FORMAT_VERSION
from tests.compatibility import RELEASES, STORED_DIRECTORY, assert_matches_stored, list_key_paths
from tests.stored.batch import decompress_file, run_command

MODEL_NAMES = ["cues", "paper", "updated", "quiet", "multi-view"]


def get_model_path(name):
    path = Path(f"{name}.model")
    return path if path.exists() else decompress_file(f"{path}.xz")


def read_metadata(path):
    with safetensors.safe_open(path, "numpy") as file:
        return file.metadata()


def test_current_release_has_stored_files():
    assert version("fastad") in RELEASES


@pytest.mark.usefixtures("release")
@pytest.mark.parametrize("method", ["cues", "paper"])
def test_model_scores_as_in_its_release(method):
    assert_matches_stored(fastad.detect("incident.mp4", fastad.load(f"{method}.model")), method)


@pytest.mark.usefixtures("release")
def test_updated_model_still_suppresses_the_marked_event():
    result = fastad.detect("incident.mp4", fastad.load(get_model_path("updated")))
    expected = json.loads(Path("updated.jsonl").read_text())
    assert result.events == expected["events"] == []
    assert result.scores == pytest.approx(expected["track"]["scores"], rel=0.05, abs=0.05)


@pytest.mark.parametrize("release", RELEASES[1:], indirect=True)
@pytest.mark.parametrize(("name", "video"), [("quiet", "visit"), ("multi-view", "incident")])
def test_view_model_scores_as_in_its_release(release, name, video):
    model = fastad.load(get_model_path(name))
    assert_matches_stored(fastad.detect(f"{video}.mp4", model), name)
    assert model.info()["is_quiet"]
    assert len(model.frame_sizes) == (2 if name == "multi-view" else 1)


@pytest.mark.parametrize("release", ["0.2.0"], indirect=True)
@pytest.mark.parametrize("format_version", ["1", "2", "3"])
def test_prerelease_model_scores_as_in_the_commit_that_wrote_it(release, format_version):
    """The files are from commits e979248, e1da95e and 67794e3."""
    shutil.copytree(STORED_DIRECTORY / "model-formats", ".", dirs_exist_ok=True)
    path = get_model_path(name := f"format-{format_version}")
    assert read_metadata(path)["format_version"] == format_version
    with av.open("incident.mp4") as container:  # those commits cannot read it with this PyAV
        frames = np.array([frame.to_ndarray(format="gray") for frame in container.decode(video=0)])
    assert_matches_stored(fastad.detect(frames, fastad.load(path), fps=10), name)


@pytest.mark.parametrize("release", ["0.3.0"], indirect=True)
@pytest.mark.parametrize("name", MODEL_NAMES)
def test_saving_a_loaded_model_reproduces_its_settings_and_arrays(release, name):
    fastad.load(path := get_model_path(name)).save("copy.model")
    expected = read_metadata(path) | {"format_version": str(MODEL_FORMAT_VERSION)}
    assert read_metadata("copy.model") == expected
    np.testing.assert_equal(*map(safetensors.numpy.load_file, ("copy.model", path)))


@pytest.mark.parametrize("release", ["0.3.0"], indirect=True)
@pytest.mark.parametrize("method", ["cues", "paper"])
def test_info_has_the_stored_keys_and_values(release, method):
    actual = json.loads(run_command("info", f"{method}.model", "--json"))
    expected = json.loads(Path(f"{method}-info.json").read_text())
    assert list_key_paths(actual) == list_key_paths(expected)
    assert actual == expected | {"kernels": actual["kernels"]}
    assert fastad.load(f"{method}.model").info() | {"kernels": actual["kernels"]} == actual
