"""Tests that settings are validated before any footage is read, and are declared as keywords."""

import inspect
import json
import math
from dataclasses import fields
from fractions import Fraction

import numpy as np
import pytest

import fastad
from fastad.core.config import FitConfig, ScanConfig
from fastad.core.watch_config import CameraConfig, WatchConfig
from tests.compatibility import STORED_DIRECTORY
from tests.support.cli import run_cli

FIT_ENTRY_POINTS = {
    "fit": lambda **options: fastad.fit("missing.mp4", **options),
    "detect": lambda **options: fastad.detect("missing.mp4", **options),
    "detect_all": lambda **options: fastad.detect_all("missing.mp4", **options),
    "correct": lambda **options: fastad.correct(None, "missing.csv", "missing.mp4", **options),
    "Watch": lambda **options: fastad.Watch("missing.mp4", **options),
}


@pytest.mark.parametrize("entry_point", FIT_ENTRY_POINTS)
@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("method", "papr"),
        ("grid", 5),
        ("false_alarms", math.nan),
        ("bound", 100),
        ("size", 1.5),
        ("fps", 0),
    ],
)
def test_invalid_value_is_named_before_inputs_are_read(entry_point, name, value):
    with pytest.raises(ValueError, match=rf"^{name} must be .*, got '?{value}'?$"):
        FIT_ENTRY_POINTS[entry_point](**{name: value})


@pytest.mark.parametrize("entry_point", FIT_ENTRY_POINTS)
def test_mistyped_keyword_raises_type_error(entry_point):
    with pytest.raises(TypeError, match=r"'false_alarm'\. Did you mean 'false_alarms'"):
        FIT_ENTRY_POINTS[entry_point](false_alarm=1)


@pytest.mark.parametrize(
    ("config_class", "entry_points"),
    [
        (FitConfig, FIT_ENTRY_POINTS),
        (ScanConfig, ["detect", "detect_all"]),
        (WatchConfig, ["Watch"]),
        (CameraConfig, ["Watch"]),
    ],
)
def test_entry_points_declare_each_setting_with_its_default(config_class, entry_points):
    expected = {field.name: field.default for field in fields(config_class) if field.init}
    for entry_point in entry_points:
        parameters = inspect.signature(getattr(fastad, entry_point)).parameters
        assert {name: parameters[name].default for name in expected} == expected


@pytest.mark.parametrize("options", [{"grid": 1}, {"exact": False}, {"method": "paper"}])
def test_training_setting_is_rejected_with_a_model(options):
    with pytest.raises(ValueError, match=f"^{next(iter(options))} "):
        FitConfig(**options).check_adjustable("cues")


def test_camera_config_repr_omits_credentials():
    assert "secret" not in repr(CameraConfig(webhook="http://a:secret@b", mqtt="mqtt://a:secret@b"))


def test_usage_error_names_the_flag(model, tmp_path):
    model.save(path := tmp_path / "a.model")
    result = run_cli("detect", "missing.mp4", "--model", path, "--lambda", "5")
    assert result.exit_code == 2
    assert "--lambda is fixed by training" in result.stderr


@pytest.mark.parametrize("fps", [np.int64(10), np.float32(10), Fraction(10)])
def test_numeric_scalars_can_be_stored(fps, tmp_path):
    model = fastad.load(STORED_DIRECTORY / "0.3.0" / "cues.model")
    frames = np.zeros((8, 48, 64), np.uint8)
    result = fastad.detect(frames, model, fps=fps, jobs=1, resume=tmp_path)
    assert json.loads(result.to_json())["fps"] == 10
    assert json.dumps(FitConfig(grid=np.int64(2)).grid_size) == "2"
