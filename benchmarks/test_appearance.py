"""The accuracy and the false events of `--appearance`, with the default encoder."""

from dataclasses import replace

import pytest

import fastad
from benchmarks.reports.generalization import DATASET_TITLES
from tests.support.media import DATA_DIRECTORY, requires_data

pytestmark = [requires_data, pytest.mark.long]

MIN_AVENUE_AUC, MAX_AUC_LOSS = 0.80, 0.01
HALF_SECONDS_BY_CLIP = {
    "cameras/junction_dahua.dav": 87,
    "cameras/campus_sun_and_cloud.mp4": 36,
    "cctv/campus_walkers.avi": 40,
}


@pytest.mark.parametrize("name", [*DATASET_TITLES, "ucsd/ped2", "ucsd/ped1"])
def test_appearance_meets_its_target(name, record_metric):
    directory = DATA_DIRECTORY / name
    model = fastad.fit(directory / "train", embed=True)

    def evaluate_auc(model, **options):
        return fastad.evaluate(directory / "test", model, directory / "labels.csv", **options).auc

    plain_auc, auc = evaluate_auc(model), evaluate_auc(model, appearance=True)
    text = f"{plain_auc:.3f} -> {auc:.3f}"
    if name == "avenue":
        plain_model = replace(model, training_tracks=None)
        text += f", or {evaluate_auc(plain_model, appearance=True):.3f} without --embed"
    record_metric(f"--appearance, frame AUC of {name}", text)
    assert auc >= (MIN_AVENUE_AUC if name == "avenue" else plain_auc - MAX_AUC_LOSS)


def test_normal_footage_gains_few_events(record_metric):
    """Each clip's first half trains the model that scans its second half."""
    added_counts = {}
    for name, seconds in HALF_SECONDS_BY_CLIP.items():
        model = fastad.fit(path := DATA_DIRECTORY / name, end=seconds, embed=True)
        events = fastad.detect(path, model, start=seconds, appearance=True).events
        added_counts[path.stem] = sum(event.cue == "appearance" for event in events)
    record_metric("--appearance, false events", str(added_counts))
    assert sum(added_counts.values()) <= 1
