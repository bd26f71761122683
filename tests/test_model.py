"""Saving, loading and validation of model files."""

import json
import os
import pickle
from dataclasses import replace

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given
from hypothesis import strategies as st

import fastad
from fastad.model import _compute_checksum
from fastad.video.decode_options import EXACT_DECODE
from tests.support.faults import raise_disk_full


def rewrite_model(source, target, mutate):
    """Write a copy with a valid checksum, after `mutate(metadata, settings, arrays)`."""
    arrays = safetensors.numpy.load_file(source)
    with safetensors.safe_open(source, "numpy") as file:
        metadata = file.metadata()
    settings = json.loads(metadata["settings"])
    mutate(metadata, settings, arrays)
    metadata["settings"] = json.dumps(settings)
    metadata["checksum"] = _compute_checksum(metadata["settings"], arrays)
    safetensors.numpy.save_file(arrays, target, metadata)
    return target


def test_loaded_model_gives_identical_scores(model, sample_directory, incident_frames):
    loaded = fastad.load(sample_directory / "scene.model")
    assert loaded.info() == model.info()
    np.testing.assert_array_equal(
        fastad.detect(incident_frames, loaded).score_rows,
        fastad.detect(incident_frames, model).score_rows,
    )


def test_version_1_model_gives_identical_scores(paper_model, tmp_path, incident_frames):
    def convert_to_version_1(metadata, settings, arrays):
        metadata["format_version"] = "1"
        del settings["crop"], settings["grid"], settings["decoding"]

    paper_model.save(tmp_path / "new")
    loaded = fastad.load(rewrite_model(tmp_path / "new", tmp_path / "old", convert_to_version_1))
    np.testing.assert_array_equal(
        fastad.detect(incident_frames, loaded).score_rows,
        fastad.detect(incident_frames, paper_model).score_rows,
    )


def test_version_2_model_uses_exact_decoding(model, sample_directory, tmp_path):
    def convert_to_version_2(metadata, settings, arrays):
        metadata["format_version"] = "2"
        del settings["decoding"]

    loaded = fastad.load(
        rewrite_model(sample_directory / "scene.model", tmp_path / "old", convert_to_version_2)
    )
    assert (
        loaded.compute_digest()
        == replace(model, decode_options=EXACT_DECODE).compute_digest()
        != model.compute_digest()
    )


def test_model_of_static_scene_loads_and_detects(tmp_path, incident_frames):
    fastad.fit(incident_frames[:1].repeat(60, axis=0), fps=10).save(tmp_path / "m")
    assert fastad.detect(incident_frames, fastad.load(tmp_path / "m")).events


@given(st.floats(0, 1, exclude_max=True), st.booleans())
def test_load_rejects_truncated_or_corrupted_file(
    sample_directory, tmp_path_factory, fraction, truncate
):
    data = bytearray((sample_directory / "scene.model").read_bytes())
    offset = int(fraction**4 * len(data))  # biased towards the header
    data[offset:] = b"" if truncate else bytes([data[offset] ^ 0x40]) + data[offset + 1 :]
    (path := tmp_path_factory.mktemp("damaged") / "m").write_bytes(data)
    with pytest.raises(fastad.ModelError):
        fastad.load(path)


@pytest.mark.parametrize(
    ("mutate", "message"),
    [
        (
            lambda metadata, settings, arrays: metadata.update(format_version="8"),
            "version 8 needs a newer fastad",
        ),
        (lambda metadata, settings, arrays: metadata.pop("format"), "not a fastad model"),
        (
            lambda metadata, settings, arrays: settings.update(method="future"),
            "'future' needs a newer fastad",
        ),
        (
            lambda metadata, settings, arrays: settings.update(interval=0),
            "interval must be between",
        ),
        (
            lambda metadata, settings, arrays: settings.update(threshold=float("nan")),
            "threshold must be finite",
        ),
        (lambda metadata, settings, arrays: settings.update(method_settings=None), "damaged"),
        (lambda metadata, settings, arrays: arrays.pop("0.offset"), "damaged"),
        (
            lambda metadata, settings, arrays: arrays.update({"0.counts": arrays["0.counts"] + 1}),
            "do not match",
        ),
        (
            lambda metadata, settings, arrays: arrays.update(
                {"0.bases": arrays["0.bases"].astype(float)}
            ),
            "damaged",
        ),
        (
            lambda metadata, settings, arrays: arrays.update(
                {"0.offset": arrays["0.offset"] * np.nan}
            ),
            "not finite",
        ),
        (
            lambda metadata, settings, arrays: settings.update(frame_size=[10**6, 10**6]),
            "frame_size must have",
        ),
        (
            lambda metadata, settings, arrays: settings["method_settings"]["calibration"].update(
                base=1e308
            ),
            "calibration values must be",
        ),
        (lambda metadata, settings, arrays: settings.update(grid=2), "must have shape"),
        (lambda metadata, settings, arrays: settings.update(crop=[0.5, 0, 0.5, 1]), "crop"),
        (lambda metadata, settings, arrays: arrays.update(seen=np.ones((3, 3), bool)), "mask"),
        (
            lambda metadata, settings, arrays: arrays.update(common=arrays["common"][1:]),
            "must have shape",
        ),
        (
            lambda metadata, settings, arrays: arrays.update(
                speed_spread=0 * arrays["speed_spread"]
            ),
            "'speed_spread' must be positive",
        ),
        (
            lambda metadata, settings, arrays: arrays.update(backgrounds=arrays["backgrounds"][:0]),
            "background count must be",
        ),
        (
            lambda metadata, settings, arrays: settings["method_settings"]["calibration"].update(
                base=-1
            ),
            "calibration values must be",
        ),
        (
            lambda metadata, settings, arrays: settings["method_settings"]["calibration"][
                "decade"
            ].pop(),
            "damaged",
        ),
    ],
)
def test_load_reports_invalid_contents(sample_directory, tmp_path, mutate, message):
    with pytest.raises(fastad.ModelError, match=message):
        fastad.load(rewrite_model(sample_directory / "scene.model", tmp_path / "m", mutate))


def test_load_rejects_pickle_file(tmp_path):
    (tmp_path / "m").write_bytes(pickle.dumps({"threshold": 1}))
    with pytest.raises(fastad.ModelError, match="not a fastad model"):
        fastad.load(tmp_path / "m")


def test_failed_save_preserves_existing_file(model, tmp_path, monkeypatch):
    (path := tmp_path / "m").write_text("old")
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        model.save(path)
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("m", "old")]


def test_save_preserves_symlink_and_target_permissions(model, tmp_path):
    (target := tmp_path / "real").touch(0o600)
    (link := tmp_path / "link").symlink_to(target)
    model.save(link)
    assert link.is_symlink()
    assert target.stat().st_mode & 0o777 == 0o600
    assert fastad.load(target).threshold == model.threshold
