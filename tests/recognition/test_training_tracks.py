"""The normal tracks that `fit --embed` stores, with the color plugin."""

import json
import pickle
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fastad
from fastad.batch import training_tracks
from fastad.recognition.crops import Crop
from fastad.recognition.normal_tracks import MAX_NORMAL_CROP_COUNT, NormalTrackBuffer
from tests.support.cli import run_cli
from tests.support.color_scenes import BLUE, RED, render_colors
from tests.support.media import write_video
from tests.support.recognition import ColorEncoder, install_plugin
from tests.support.synthetic_scene import FPS, PedestrianCrossing

CROSSINGS = [PedestrianCrossing(start, 50, 3.0) for start in range(1, 55, 7)]


@pytest.fixture(scope="module")
def training_video(tmp_path_factory):
    path = tmp_path_factory.mktemp("training") / "normal.mp4"
    return write_video(path, render_colors(60, CROSSINGS), FPS)


@pytest.fixture(scope="module")
def model_path(training_video):
    path = training_video.with_suffix(".model")
    with pytest.MonkeyPatch.context() as monkeypatch:
        install_plugin(monkeypatch)
        result = run_cli("fit", training_video, "--embed", "-o", path, "--jobs", "1")
    assert f"{len(CROSSINGS)} tracks embedded" in result.stdout
    return path


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    path = tmp_path_factory.mktemp("scanned") / "path.mp4"
    return write_video(path, render_colors(20, [RED, BLUE]), FPS)


@pytest.fixture
def plugin(monkeypatch):
    return install_plugin(monkeypatch)


def test_model_has_each_training_track_and_its_encoder(model_path):
    tracks = fastad.load(model_path).training_tracks
    assert (tracks.track_keys < 0).all()
    assert set(tracks.embeddings.argmax(axis=1)) == {0, 2}  # red and blue
    assert json.loads(run_cli("info", model_path, "--json").stdout)["tracks"] == {
        "encoder": ColorEncoder.name,
        "encoder_id": ColorEncoder.id,
        "tracks": len(CROSSINGS),
        "crops": len(tracks.track_keys),
    }
    assert f"of {len(CROSSINGS)} tracks, embedded by colors" in run_cli("info", model_path).stdout


def test_tracks_survive_adjustment_correction_and_pickling(model_path, tmp_path):
    runner = PedestrianCrossing(2, 50, 9.0)
    video = write_video(tmp_path / "runner.mp4", render_colors(8, [runner]), FPS)
    model = fastad.load(model_path)
    adjusted = model.adjusted(false_alarms=300, ignore=[(0, 0, 16, 16)])
    verdicts_path = tmp_path / "verdicts.csv"
    verdicts_path.write_text(f"video,start,end,verdict\n{video},1,7,normal\n")
    corrected = fastad.correct(adjusted, verdicts_path, jobs=1).model
    assert corrected.compute_digest() != adjusted.compute_digest()
    pickle.loads(pickle.dumps(corrected)).save(tmp_path / "copy.model")
    tracks = fastad.load(tmp_path / "copy.model").training_tracks
    assert tracks.settings == model.training_tracks.settings
    np.testing.assert_equal(tracks.serialize(), model.training_tracks.serialize())


def test_tracks_change_neither_the_detector_nor_its_cache_key(model_path, training_video):
    plain_model = fastad.fit(training_video, jobs=1)
    assert "tracks" not in plain_model.info()
    assert fastad.load(model_path).compute_digest() == plain_model.compute_digest()


def test_other_encoder_is_rejected(plugin, model_path, video):
    plugin.encoder.id = "colors-2"
    result = run_cli("detect", video, "--model", model_path, "--alert-on", "red")
    assert result.exit_code == 1
    assert "embedded by another version of colors" in result.stderr


def test_inconsistent_tracks_are_a_damaged_model(model_path, tmp_path):
    model = fastad.load(model_path)
    tracks = replace(model.training_tracks, track_keys=np.array([-1]))
    replace(model, training_tracks=tracks).save(tmp_path / "bad.model")
    with pytest.raises(fastad.ModelError, match="'keys' must have shape"):
        fastad.load(tmp_path / "bad.model")


def test_long_footage_is_sampled_throughout(plugin, training_video, monkeypatch):
    monkeypatch.setattr(training_tracks, "_MAX_SECONDS", 30)
    monkeypatch.setattr(training_tracks, "_MAX_EXCERPT_SECONDS", 15)
    monkeypatch.setattr(training_tracks, "MAX_TRAINING_CROP_COUNT", 4)
    tracks = fastad.fit(training_video, embed=True, jobs=1).training_tracks
    assert plugin.encoder.image_count == len(tracks.track_keys) == 4
    assert set(tracks.embeddings.argmax(axis=1)) == {0, 2}


def test_only_the_time_range_is_embedded(plugin, training_video):
    tracks = fastad.fit(training_video, embed=True, start=35, jobs=1).training_tracks
    assert set(tracks.embeddings.argmax(axis=1)) == {2}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--encoder", "colors"], "--encoder has no effect"),
        (["--appearance", "--method", "paper"], "needs their tracks"),
        (["--embed", "--verdicts", "verdicts.csv"], "cannot be used with --verdicts"),
    ],
)
def test_unsuitable_fit_is_a_usage_error(plugin, training_video, tmp_path, options, message):
    result = run_cli("fit", training_video, "-o", tmp_path / "path.model", *options)
    assert result.exit_code == 2
    assert message in result.stderr


def test_evaluation_includes_recognition(plugin, model_path, video, tmp_path):
    labels_path = tmp_path / "labels.csv"
    frame_range = f"{round(BLUE.start * FPS)},{round(BLUE.end * FPS)}"
    labels_path.write_text(f"video,first_frame,last_frame\n{video.name},{frame_range}\n")
    arguments = "eval", video, "--model", model_path, "--labels", labels_path, "--json"
    auc = json.loads(run_cli(*arguments, "--alert-on", "blue").stdout)["auc"]
    model = fastad.load(model_path)
    assert auc > fastad.evaluate(video, model, labels_path, alert_on="red").auc + 0.1


@settings(max_examples=5)
@given(st.integers(0, 2 * MAX_NORMAL_CROP_COUNT))
def test_scanned_crops_never_replace_training_crops(model_path, crop_count):
    tracks = fastad.load(model_path).training_tracks
    buffer, training_count = NormalTrackBuffer(4, tracks), len(tracks.track_keys)
    for track_key in range(crop_count):
        buffer.add_crop(track_key, Crop(track_key, 0.0, (0, 0, 1, 1), embedding=np.ones(4)))
    np.testing.assert_equal(buffer.tracks.embeddings[:training_count], tracks.embeddings)
    expected_count = min(training_count + crop_count, MAX_NORMAL_CROP_COUNT)
    assert len(buffer.tracks.track_keys) == expected_count
