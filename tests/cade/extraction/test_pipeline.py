"""Feature extraction from videos."""

import shutil

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

import cade
from cade.backbones.config import BackboneConfig
from cade.cli import extract
from cade.data import feature_files
from tests.cade.support import backbones
from tests.cade.support.backbones import create_frames, write_exported_module, write_labeled_clips
from tests.cade.support.discovery import create_placeholder_files
from tests.cade.support.factories import requires_cuda, run_cade_command
from tests.support.dask_cluster import run_dask_cluster
from tests.support.media import write_video


def load_feature_arrays(directory):
    videos = cade.load(directory).train
    arrays = feature_files.read_features(video.feature_location for video in videos)
    return {video.name: np.array(rows[:, 0]) for video, rows in zip(videos, arrays, strict=True)}


@pytest.mark.parametrize("has_dynamic_batch", [False, True])
def test_exported_module_receives_upright_normalized_rgb(tmp_path, has_dynamic_batch):
    image = np.zeros((48, 64, 3), np.uint8)
    image[:24, :32, 0] = image[24:, :, 2] = 255
    (image_directory := tmp_path / "in" / "normal" / "images").mkdir(parents=True)
    for index in range(35):
        Image.fromarray(image).save(image_directory / f"{index}.png")
    write_video(
        image_directory.with_name("turned.mp4"),
        [np.rot90(image[..., 0], -1)] * 5,
        prepare=lambda stream: stream.set_display_rotation(90),
    )
    module = write_exported_module(tmp_path / "own.pt2", has_dynamic_batch=has_dynamic_batch)
    cade.extract_features(tmp_path / "in", tmp_path / "out", backbone=module)
    color_features, rotated_features = load_feature_arrays(tmp_path / "out").values()
    corner = [1, 0, 0, 0]
    assert color_features == pytest.approx(
        np.array([[*corner, 0, 0, 0, 0, 0, 0, 1, 1]] * 3), abs=0.08
    )
    assert rotated_features == pytest.approx(np.array([corner * 3]), abs=0.08)


@pytest.mark.parametrize(
    ("model_type", "feature_dim"), [("dinov2", 48), ("resnet", 40), ("xclip", 8)]
)
def test_features_are_stable_across_batch_size_and_precision(tmp_path, model_type, feature_dim):
    model_directory = getattr(backbones, f"write_{model_type}")(tmp_path)
    fp32_backbone, bf16_backbone = (
        BackboneConfig.from_name(model_directory, "auto", precision).load()
        for precision in ("fp32", "bf16")
    )
    snippets = np.random.default_rng(0).integers(
        0, 256, (3, fp32_backbone.input_frame_count, 32, 32, 3), np.uint8
    )
    features = fp32_backbone(snippets)
    assert features.shape == (3, feature_dim)
    assert np.abs(features[0] - features[1]).max() > 1e-3
    assert fp32_backbone(snippets[1:2])[0] == pytest.approx(features[1], abs=1e-2)
    assert 0 < np.linalg.norm(bf16_backbone(snippets) - features) < 0.05 * np.linalg.norm(features)


def test_rerun_extracts_only_new_videos_and_keeps_other_sites(backbone, tmp_path):
    gate, yard = (write_labeled_clips(tmp_path / name, 1) for name in ("gate", "yard"))
    output_directory = tmp_path / "out"
    assert cade.extract_features(gate, output_directory, backbone=backbone).frame_count == 240
    shutil.rmtree(gate)
    summary = cade.extract_features(yard, output_directory, backbone=backbone)
    previous_features = load_feature_arrays(output_directory)
    assert summary.reused_count == 0
    write_video(yard / "normal" / "0.mp4", create_frames(20))
    summary = cade.extract_features(yard, output_directory, backbone=backbone)
    assert (summary.reused_count, summary.frame_count) == (1, 20)
    assert sorted(map(len, previous_features.values())) == [8, 8, 8, 8]
    assert sorted(map(len, load_feature_arrays(output_directory).values())) == [2, 8, 8, 8]


def test_parallel_extraction_matches_serial(site_directory, backbone, tmp_path):
    cade.extract_features(site_directory / "clips", tmp_path, backbone=backbone, jobs=4)
    for key, expected in load_feature_arrays(site_directory / "features").items():
        assert np.array_equal(load_feature_arrays(tmp_path)[key], expected)


def test_unreadable_video_does_not_stop_extraction(backbone, tmp_path):
    create_placeholder_files(clips := write_labeled_clips(tmp_path / "gate", 1), "normal/bad.mp4")
    video_bytes = write_video(
        clips / "abnormal" / "cut.avi", create_frames(200), codec="mpeg4"
    ).read_bytes()
    (clips / "abnormal" / "cut.avi").write_bytes(video_bytes[: len(video_bytes) // 2])
    options = list(map(str, [clips, "-o", tmp_path / "out", "--backbone", backbone]))
    for _ in range(2):
        result = CliRunner().invoke(extract.command, options)
        truncated_error, unreadable_error = result.stderr.splitlines()
        assert (result.exit_code, result.stdout.splitlines()[1].split()) == (1, ["gate", "1", "2"])
        assert "cut.avi: only partly read" in truncated_error
        assert "bad.mp4" in unreadable_error
    assert len(load_feature_arrays(tmp_path / "out")) == 3
    assert not list((tmp_path / "out").rglob(".*"))


def test_features_from_different_backbones_are_rejected(site_directory, backbone, tmp_path):
    other_backbone = backbones.write_dinov2(tmp_path / "other", seed=1)
    shutil.copytree(site_directory / "features", output_directory := tmp_path / "out")
    with pytest.raises(cade.DataError, match=r"from the backbone .* not .*other"):
        cade.extract_features(site_directory / "clips", output_directory, backbone=other_backbone)
    moved_backbone = shutil.copytree(backbone, tmp_path / "moved")
    assert (
        cade.extract_features(
            site_directory / "clips", output_directory, backbone=moved_backbone
        ).reused_count
        == 8
    )

    cade.extract_features(
        site_directory / "clips", other_features := tmp_path / "unlike", backbone=other_backbone
    )
    with pytest.raises(cade.DataError, match="expects the backbone"):
        cade.run(other_features, tmp_path / "new", from_run=site_directory / "run")
    with pytest.raises(cade.DataError, match="expects the backbone"):
        cade.Scorer(site_directory / "run", backbone=other_backbone).score(create_frames(20))
    assert (
        "expects the backbone"
        in next(cade.Scorer(site_directory / "run").score_all(other_features)).error
    )
    shutil.copy(next(other_features.rglob("*.json")), output_directory / "features")
    with pytest.raises(cade.DataError, match="several backbones"):
        cade.load(output_directory)


def test_invalid_backbone_prints_one_error_line(site_directory, backbone, tmp_path):
    create_placeholder_files(tmp_path, "own.pt", "junk.pt2", "theirs/index.csv")
    write_exported_module(tmp_path / "flat.pt2", (2, 16, 8, 8, 3))
    shutil.copytree(backbone, tmp_path / "cut").joinpath("model.safetensors").write_bytes(b"")
    for name, output_name, message in [
        ("own.pt", "out", "torch.export.save"),
        ("junk.pt2", "out", "cannot be used as a backbone"),
        ("flat.pt2", "out", "(batch, 3, frames, height, width)"),
        ("cut", "out", "cannot be used as a backbone"),
        ("theirs", "out", "has no config.json"),
        ("missing", "out", "no such file or directory"),
        (backbone, "theirs", "an index.csv that was not written"),
    ]:
        options = [
            site_directory / "clips",
            "-o",
            tmp_path / output_name,
            "--backbone",
            tmp_path / name,
        ]
        result = CliRunner().invoke(extract.command, list(map(str, options)))
        assert (result.exit_code, len(result.stderr.splitlines())) == (1, 1)
        assert message in result.stderr


@requires_cuda
@pytest.mark.parametrize("is_module", [False, True])
def test_cuda_features_match_cpu_features(site_directory, backbone, tmp_path, is_module):
    name = write_exported_module(tmp_path / "own.pt2") if is_module else backbone
    for device in ("cpu", "cuda"):
        options = {"backbone": name, "device": device, "precision": "fp32"}
        cade.extract_features(site_directory / "clips", tmp_path / device, **options)
    for key, expected in load_feature_arrays(tmp_path / "cpu").items():
        assert load_feature_arrays(tmp_path / "cuda")[key] == pytest.approx(expected, abs=0.02)


@pytest.mark.slow
def test_dask_cluster_features_match_local_features(site_directory, backbone, tmp_path):
    options = [
        site_directory / "clips",
        "-o",
        tmp_path / "out",
        "--backbone",
        backbone,
        "--scheduler",
    ]
    with run_dask_cluster(tmp_path) as (address, _):
        assert run_cade_command("extract", *options, address).stderr == ""
    for key, expected in load_feature_arrays(site_directory / "features").items():
        assert load_feature_arrays(tmp_path / "out")[key] == pytest.approx(expected, abs=0.05)


def test_warning_is_logged_unless_on_note_is_given(tmp_path, caplog):
    (tmp_path / "unlabeled.mp4").write_bytes(b"x")
    notes = []
    for on_note in (None, notes.append):
        with pytest.raises(cade.DataError, match="has no videos that are labeled"):
            cade.extract_features(tmp_path, tmp_path / "out", on_note=on_note)
    assert caplog.messages == notes
    assert ["videos skipped" in note for note in notes] == [True]
