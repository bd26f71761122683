"""Accuracy on the labeled datasets other than UCSD, for `make accuracy` and the CI check."""

from functools import cache

import numpy as np

import fastad
from cade.reproduction.tables import format_markdown_table
from fastad.evaluation.metrics import compute_auc, compute_eer
from fastad.labels.ground_truth import read_ground_truth
from tests.support.media import DATA_DIRECTORY

DATASET_TITLES = {
    "avenue": "CUHK Avenue, subset",
    "urfd": "UR Fall Detection",
    "fights": "AIRTLab violence, camera 1",
    "home-falls/subject1": "GMDCSA-24, subject 1",
    "home-falls/subject2": "GMDCSA-24, subject 2",
}
MAX_ONSET_ERROR_SECONDS = 1.0


def detect_timely_events(result, intervals):
    """Return whether a non-camera event starts within 1 s of each labeled frame interval."""
    starts = np.array([event.start for event in result.events if event.cue != "camera"])
    return [
        bool(
            np.any(
                (starts >= result.times[first] - MAX_ONSET_ERROR_SECONDS)
                & (starts <= result.times[last] + MAX_ONSET_ERROR_SECONDS)
            )
        )
        for first, last in intervals
    ]


@cache
def evaluate_dataset(name):
    """Fit with defaults on the training split of dataset `name`, and scan its test split once.

    Returns:
        The frame AUC and EER, and for `urfd` the fraction of the falls that have a timely event.
    """
    directory = DATA_DIRECTORY / name
    model, paths = fastad.fit(directory / "train"), sorted(map(str, (directory / "test").iterdir()))
    labels, scores, is_timely = [], [], []
    for path, ground_truth in zip(
        paths, read_ground_truth(paths, directory / "labels.csv"), strict=True
    ):
        result = fastad.detect(path, model)  # alone, as in `fastad eval`, which joins no files
        labels.append(ground_truth.get_frame_labels(result.frame_count))
        scores.append(result.scores)
        is_timely += detect_timely_events(result, ground_truth.labels)
    labels, scores = np.concatenate(labels), np.concatenate(scores)
    metrics = {"auc": compute_auc(labels, scores), "eer": compute_eer(labels, scores)}
    if name == "urfd":
        metrics["timely_fraction"] = np.mean(is_timely)
    return {key: round(float(value), 3) for key, value in metrics.items()}


def build_generalization_table():
    rows = []
    for name, title in DATASET_TITLES.items():
        metrics = evaluate_dataset(name)
        timely_text = f"{metrics['timely_fraction']:.0%}" if "timely_fraction" in metrics else ""
        rows.append([title, f"{metrics['auc']:.3f}", f"{metrics['eer']:.3f}", timely_text])
    return format_markdown_table(
        ["Dataset", "Frame AUC", "EER", "Falls with an event within 1 s"], rows
    )
