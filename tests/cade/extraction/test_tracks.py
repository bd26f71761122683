"""Extraction of bags of tracks, with an encoder that knows objects by their color."""

import shutil

import numpy as np
import pytest
from click.testing import CliRunner

import cade
from cade.cli import extract
from cade.data.track_bags import has_samples
from cade.extraction import tracks
from fastad.extension.recognition import MOTION_FEATURE_NAMES
from tests.support.color_scenes import BLUE, RED, render_colors
from tests.support.media import write_video
from tests.support.recognition import ColorEncoder
from tests.support.synthetic_scene import FPS, PedestrianCrossing

SCENES = {
    "normal/walkers": (24, [PedestrianCrossing(start, 50, 3.0) for start in (1, 8, 15)]),
    "normal/empty": (3, []),
    "abnormal/colors": (20, [RED, BLUE]),
}


@pytest.fixture(scope="module", autouse=True)
def _install_encoder():
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(tracks, "load_encoder", lambda name, device: ColorEncoder())
        yield


@pytest.fixture(scope="module")
def extracted_directory(tmp_path_factory, _install_encoder):
    directory = tmp_path_factory.mktemp("tracks")
    for name, scene in SCENES.items():
        (path := directory / "clips" / "gate" / f"{name}.mp4").parent.mkdir(
            exist_ok=True, parents=True
        )
        write_video(path, render_colors(*scene), FPS)
    cade.extract_features(directory / "clips", directory / "out", tracks=True)
    return directory


@pytest.fixture
def directory(extracted_directory, tmp_path):
    return shutil.copytree(extracted_directory, tmp_path / "copy")


def run_extract(directory, *options):
    arguments = [directory / "clips", "-o", directory / "out", *options]
    return CliRunner().invoke(extract.command, list(map(str, arguments)))


def test_bag_has_a_row_per_sample_with_its_track_and_frames(extracted_directory):
    dataset = cade.load(extracted_directory / "out")
    colors, empty, _ = dataset.train
    assert dataset.feature_dim == ColorEncoder.dimension + len(MOTION_FEATURE_NAMES)
    assert not has_samples(empty.track_index)
    rows = np.load(colors.feature_location.array_locations[0].path)
    for color_index, crossing in (0, RED), (2, BLUE):
        index = colors.track_index[rows[:, color_index] > 0.9]
        assert len(set(index["track"])) == 1
        assert index["first_frame"][0] / FPS == pytest.approx(crossing.start, abs=1.5)
        assert np.array_equal(index["first_frame"][1:], index["stop_frame"][:-1])


def test_rerun_extracts_only_new_videos_and_keeps_the_model(directory):
    (model_path,) = (directory / "out" / "models").iterdir()
    model_bytes, normal = model_path.read_bytes(), directory / "clips" / "gate" / "normal"
    shutil.copy(normal / "empty.mp4", normal / "new.mp4")
    (normal / "corrupt.mp4").write_bytes(b"x" * 100)
    result = run_extract(directory, "--tracks", "--jobs", "2")
    assert (result.exit_code, "corrupt.mp4" in result.stderr) == (1, True)
    assert "4 videos (3 from an earlier run)" in result.stdout
    assert model_path.read_bytes() == model_bytes


def test_site_without_normal_videos_needs_a_model(directory):
    (model_path,) = (directory / "out" / "models").iterdir()
    shutil.copytree(directory / "clips/gate/abnormal", directory / "clips/yard/abnormal")
    result = run_extract(directory, "--tracks")
    assert result.exit_code == 1
    assert "the site yard has no model: it has no normal training video" in result.stderr
    assert run_extract(directory, "--tracks", "--model", model_path).exit_code == 0
    assert {video.scene for video in cade.load(directory / "out").train} == {"gate", "yard"}


def test_bags_of_a_replaced_model_are_extracted_again(directory):
    assert "3 from an earlier run" in run_extract(directory, "--tracks").stdout
    shutil.rmtree(directory / "out" / "models")
    (directory / "clips" / "gate" / "normal" / "empty.mp4").unlink()
    assert "2 videos, " in run_extract(directory, "--tracks").stdout


def test_other_kind_or_encoder_is_rejected(directory, backbone, monkeypatch):
    message = "has bags of tracks, not features of whole frames"
    assert message in run_extract(directory, "--backbone", backbone).stderr
    monkeypatch.setattr(ColorEncoder, "id", "colors-2")
    assert "has features from the backbone colors" in run_extract(directory, "--tracks").stderr


@pytest.mark.parametrize("options", [("--model", "a.model"), ("--tracks", "--batch", "2")])
def test_option_of_the_other_kind_is_a_usage_error(tmp_path, options):
    assert run_extract(tmp_path, *options).exit_code == 2
