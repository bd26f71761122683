"""Regenerates the accuracy tables in docs/benchmarks.md, and accuracy.json: `make accuracy`."""

import json
from dataclasses import replace
from functools import cache, partial
from itertools import takewhile
from pathlib import Path

import numpy as np

import fastad
from benchmarks.reports.generalization import (
    DATASET_TITLES,
    build_generalization_table,
    evaluate_dataset,
)
from benchmarks.support.doc_tables import update_doc_table
from cade.reproduction.tables import format_markdown_table
from fastad.defaults import DEFAULT_FALSE_ALARMS_PER_HOUR
from fastad.evaluation.metrics import compute_auc
from fastad.labels.ground_truth import read_ground_truth
from fastad.methods.cues.builtin import CUES
from fastad.sources.array import ArraySource, wrap_luma_array
from tests.support.incident_scenarios import (
    SCENARIO_FACTORIES,
    create_runner_scenario,
    create_trespasser_scenario,
    find_matching_event,
)
from tests.support.media import DATA_DIRECTORY, read_gray_frames

UCSD_CAMERAS = ("ped2", "ped1")
CLIP_FOLD_COUNT = 5
FALSE_ALARM_RATES = (DEFAULT_FALSE_ALARMS_PER_HOUR, 20, 60)
BASELINE_METRICS = ("auc", "pixel_auc", "timely_fraction")
ACCURACY_BASELINE_PATH = Path(__file__).parents[1] / "accuracy.json"


def list_ucsd_clips(camera, split):
    return sorted(map(str, (DATA_DIRECTORY / "ucsd" / camera / split).iterdir()))


@cache
def fit_ucsd_model(camera, method):
    return fastad.fit(list_ucsd_clips(camera, "train"), method=method)


def ablate_cue(model, cue):
    """Return `model` with `cue` disabled, and the other cues and the threshold unchanged."""
    (view,) = model.method.views
    tail_thresholds = [
        1e8 if other_cue.name == cue.name else threshold
        for other_cue, threshold in zip(view.cues, view.calibration.tail_threshold, strict=True)
    ]
    calibration = replace(view.calibration, tail_threshold=tail_thresholds)
    return replace(
        model, method=replace(model.method, views=(replace(view, calibration=calibration),))
    )


def compute_metrics(camera, model, test_directory=None):
    """Return the metrics of `fastad eval` on `test_directory`, by default `camera`'s test clips."""
    camera_directory = DATA_DIRECTORY / "ucsd" / camera
    evaluation = fastad.evaluate(
        test_directory or camera_directory / "test",
        model,
        camera_directory / "labels.csv",
        masks=camera_directory / "masks.npz",
    )
    return {name: round(getattr(evaluation, name), 3) for name in ("auc", "pixel_auc", "eer", "ap")}


def compute_event_metrics(camera, results):
    """Return frame AUC, labeled intervals hit and event precision of the test clips' `results`."""
    ground_truths = read_ground_truth(
        list_ucsd_clips(camera, "test"), DATA_DIRECTORY / "ucsd" / camera / "labels.csv"
    )
    interval_hits, event_frame_labels, frame_labels = [], [], []
    for result, ground_truth in zip(results, ground_truths, strict=True):
        is_in_event = np.zeros(result.frame_count, bool)
        for event in result.events:
            is_in_event[event.first_frame : event.last_frame + 1] = True
        frame_labels.append(ground_truth.get_frame_labels(result.frame_count))
        interval_hits += [
            is_in_event[first : last + 1].any() for first, last in ground_truth.labels
        ]
        event_frame_labels += frame_labels[-1][is_in_event].tolist()
    scores = np.concatenate([result.scores for result in results])
    return {
        "auc": round(compute_auc(np.concatenate(frame_labels), scores), 3),
        "hit": int(sum(interval_hits)),
        "intervals": len(interval_hits),
        "precision": round(sum(event_frame_labels) / max(1, len(event_frame_labels)), 3),
    }


def evaluate_with_model(camera, method):
    model = fit_ucsd_model(camera, method)
    results = list(fastad.detect_all(list_ucsd_clips(camera, "test"), model))
    return compute_event_metrics(camera, results) | compute_metrics(camera, model)


def evaluate_without_model(camera):
    train_paths = list_ucsd_clips(camera, "train")
    results = list(fastad.detect_all(train_paths + list_ucsd_clips(camera, "test")))
    return compute_event_metrics(camera, results[len(train_paths) :])


def count_false_alarms(camera, false_alarm_rates=FALSE_ALARM_RATES):
    """Count the events in `camera`'s training clips at each rate, by k-fold cross-validation."""
    train_paths = list_ucsd_clips(camera, "train")
    counts = dict.fromkeys(map(str, false_alarm_rates), 0)
    for fold in range(CLIP_FOLD_COUNT):
        held_out_paths = train_paths[fold::CLIP_FOLD_COUNT]
        model = fastad.fit([path for path in train_paths if path not in held_out_paths])
        for rate in false_alarm_rates:
            results = fastad.detect_all(held_out_paths, model, false_alarms=rate)
            counts[str(rate)] += sum(len(result.events) for result in results)
    return counts


def find_min_detectable_height(create_scenario):
    """Return the smallest person height in pixels at and above which the scenario is detected."""
    return min(
        takewhile(lambda height: find_matching_event(create_scenario(height)), range(70, 0, -5))
    )


class WideViewSource(ArraySource):
    """A Ped2 clip embedded as one sixteenth of a static 1440x960 frame."""

    CLIP_BOX = (500, 300, 360, 240)

    def __init__(self, path):
        super().__init__(read_gray_frames(path))
        self._background = np.tile(self._frames[0, ::-1], (4, 4))

    def create_frame_reader(self, read_options):
        return self._read_frame

    def _read_frame(self, frame_index):
        frame, (x, y, width, height) = self._background.copy(), self.CLIP_BOX
        frame[y : y + height, x : x + width] = self._frames[frame_index]
        return wrap_luma_array(frame)


def build_wide_view_table():
    train_sources, test_sources = (
        list(map(WideViewSource, list_ucsd_clips("ped2", split))) for split in ("train", "test")
    )
    options_by_label = {"Default": {}, "`--grid 2`": {"grid": 2}, "`--grid 4`": {"grid": 4}}
    rows = []
    for label, options in (
        options_by_label | {"`--watch` on that part": {"watch": [WideViewSource.CLIP_BOX]}}
    ).items():
        model = fastad.fit(train_sources, fps=10, **options)
        metrics = compute_event_metrics("ped2", list(fastad.detect_all(test_sources, model)))
        rows.append([label, f"{metrics['auc']:.3f}", "{hit} of {intervals}".format_map(metrics)])
    return format_markdown_table(["Setting", "Frame AUC", "Intervals detected"], rows)


def build_ucsd_table(metrics):
    def build_row(label, format_cell):
        cells = [
            metrics[f"{camera}, {mode}"] for mode in EVALUATION_MODES for camera in UCSD_CAMERAS
        ]
        return [label, *(format_cell(cell) for cell in cells)]

    def create_formatter(key):
        return lambda cell: f"{cell[key]:.3f}" if key in cell else ""

    labels_by_key = {"auc": "Frame AUC", "pixel_auc": "Pixel-level AUC", "eer": "EER", "ap": "AP"}
    rows = [build_row(label, create_formatter(key)) for key, label in labels_by_key.items()]
    rows.append(build_row("Intervals detected", "{hit} of {intervals}".format_map))
    rows.append(build_row("Frame precision of events", "{precision:.1%}".format_map))
    return format_markdown_table(
        [
            "",
            *(f"{camera.title()}, {mode}" for mode in EVALUATION_MODES for camera in UCSD_CAMERAS),
        ],
        rows,
    )


def build_ablation_table():
    def build_row(name, transform_model):
        camera_metrics = [
            compute_metrics(camera, transform_model(fit_ucsd_model(camera, "cues")))
            for camera in UCSD_CAMERAS
        ]
        scenarios = {
            name: create_scenario() for name, create_scenario in SCENARIO_FACTORIES.items()
        }
        missed_names = [
            name
            for name, scenario in scenarios.items()
            if not find_matching_event(scenario, transform_model(scenario.model))
        ]
        aucs = [f"{metrics[key]:.3f}" for key in ("auc", "pixel_auc") for metrics in camera_metrics]
        return [name, *aucs, ", ".join(missed_names) or "none"]

    rows = [build_row("All", lambda model: model)]
    rows += [build_row(f"Without {cue.name}", partial(ablate_cue, cue=cue)) for cue in CUES]
    return format_markdown_table(
        ["Cues", "Ped2", "Ped1", "Ped2, pixel", "Ped1, pixel", "Incidents missed"], rows
    )


def build_false_alarm_table():
    camera_counts = [count_false_alarms(camera) for camera in UCSD_CAMERAS]
    models = [fit_ucsd_model(camera, "cues") for camera in UCSD_CAMERAS]
    hours = sum(model.training_frame_count * model.interval for model in models) / 3600
    rows = [
        [
            f"{rate:g}",
            f"{rate * hours:.1f}",
            *(counts_by_rate[str(rate)] for counts_by_rate in camera_counts),
        ]
        for rate in FALSE_ALARM_RATES
    ]
    return format_markdown_table(
        ["`--false-alarms`", "Expected, both cameras", "Ped2", "Ped1"], rows
    )


def main():
    metrics_by_run = {
        f"{camera}, {mode}": EVALUATION_MODES[mode](camera)
        for mode in EVALUATION_MODES
        for camera in UCSD_CAMERAS
    }
    height_rows = [
        ["Running on the road", find_min_detectable_height(create_runner_scenario)],
        ["Walking on empty grass", find_min_detectable_height(create_trespasser_scenario)],
    ]
    tables = {
        "ucsd": build_ucsd_table(metrics_by_run),
        "generalization": build_generalization_table(),
        "cues": build_ablation_table(),
        "false alarms": build_false_alarm_table(),
        "smallest": format_markdown_table(
            ["Scenario", "Minimum height detected, of 576 pixels"], height_rows
        ),
        "wide": build_wide_view_table(),
    }
    for name, text in tables.items():
        update_doc_table(name, text)
    metrics_by_run |= {name: evaluate_dataset(name) for name in DATASET_TITLES}
    baselines = {
        name: {key: value for key, value in metrics.items() if key in BASELINE_METRICS}
        for name, metrics in metrics_by_run.items()
    }
    ACCURACY_BASELINE_PATH.write_text(json.dumps(baselines, indent=2) + "\n")


EVALUATION_MODES = {
    "default": cache(partial(evaluate_with_model, method="cues")),
    "no model": evaluate_without_model,
    "paper": partial(evaluate_with_model, method="paper"),
}

if __name__ == "__main__":
    main()
