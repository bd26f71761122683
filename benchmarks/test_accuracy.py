"""Accuracy on every labeled dataset, against the targets and what `make accuracy` recorded."""

import json

import pytest

from benchmarks.reports.accuracy import (
    ACCURACY_BASELINE_PATH,
    EVALUATION_MODES,
    UCSD_CAMERAS,
    count_false_alarms,
)
from benchmarks.reports.generalization import DATASET_TITLES, evaluate_dataset
from fastad.defaults import DEFAULT_FALSE_ALARMS_PER_HOUR
from tests.support.media import requires_data

pytestmark = [requires_data, pytest.mark.untimed]
MIN_AUCS = {"default": {"ped2": 0.98, "ped1": 0.91}, "paper": {"ped2": 0.78, "ped1": 0.73}}


def assert_meets_baseline(baseline_key, metrics, record_metric):
    record_metric(baseline_key, ", ".join(f"{key} {value}" for key, value in metrics.items()))
    for key, baseline_value in json.loads(ACCURACY_BASELINE_PATH.read_text())[baseline_key].items():
        assert round(baseline_value - metrics[key], 3) < 0.01, key


@pytest.mark.parametrize("name", DATASET_TITLES)
def test_dataset_accuracy_meets_baseline(name, record_metric):
    assert_meets_baseline(name, evaluate_dataset(name), record_metric)


@pytest.mark.parametrize("camera", UCSD_CAMERAS)
@pytest.mark.parametrize("mode", EVALUATION_MODES)
def test_ucsd_accuracy_meets_target_and_baseline(camera, mode, record_metric):
    baseline_key, metrics = f"{camera}, {mode}", EVALUATION_MODES[mode](camera)
    assert_meets_baseline(baseline_key, metrics, record_metric)
    if mode == "no model":
        assert metrics["auc"] >= EVALUATION_MODES["default"](camera)["auc"] - 0.04
    else:
        assert metrics["auc"] >= MIN_AUCS[mode][camera]
    if mode == "default":
        assert metrics["hit"] >= 0.8 * metrics["intervals"]
        assert metrics["precision"] >= 0.9


def test_training_clips_raise_few_false_alarms(record_metric):
    false_alarm_counts = [
        count_false_alarms(camera, [DEFAULT_FALSE_ALARMS_PER_HOUR])[
            str(DEFAULT_FALSE_ALARMS_PER_HOUR)
        ]
        for camera in UCSD_CAMERAS
    ]
    record_metric(
        "false events in the training clips", "{} in Ped2, {} in Ped1".format(*false_alarm_counts)
    )
    assert sum(false_alarm_counts) <= 2
