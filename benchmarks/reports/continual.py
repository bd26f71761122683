"""Regenerates the tables of docs/cade/ridge.md: `make continual`. An interrupted run resumes."""

from dataclasses import replace
from statistics import fmean

import cade
from benchmarks.support.doc_tables import update_doc_table
from cade.reproduction.grid import ExperimentKey, Trial, run_trial
from cade.reproduction.tables import format_markdown_table, format_mean_and_std
from fastad.utils.worker_pool import WorkerPool
from tests.cade.support.ucsd import UCSD_SITES, write_ucsd_video_list
from tests.support.media import DATA_DIRECTORY, REPOSITORY_ROOT

OUTPUT_DIRECTORY = REPOSITORY_ROOT / "build" / "tables"
RIDGE_PAGE = REPOSITORY_ROOT / "docs/cade/ridge.md"
RIDGE_SETTINGS, FINE_TUNING_SETTINGS = cade.Settings(), cade.Settings("mist", "ft")
# directory name: (title, the base models on which CADE scores best in `make tables`)
DATASETS = {
    "shanghaitech": ("ShanghaiTech", {"urdmu": "UR-DMU", "rtfm": "RTFM"}),
    "ucf-crime": ("UCF-Crime", {"sultani": "Sultani"}),
}
BACKBONES = {
    "dinov2": ("facebook/dinov2-small", "bf16"),
    "dinov2-fp32": ("facebook/dinov2-small", "fp32"),
    "xclip": ("microsoft/xclip-base-patch32", "bf16"),
}


def run_trials(pool, dataset_name, dataset, settings):
    """Return the metrics of three seeds, reusing the run directories of `make tables`."""
    variant = "joint" if settings.clusters else settings.resolve_defaults().method
    experiment_key = ExperimentKey(dataset_name, settings.base, variant)
    trials = [
        Trial(
            experiment_key,
            dataset,
            replace(settings, seed=seed),
            OUTPUT_DIRECTORY / dataset_name / f"{experiment_key.base}-{variant}-{seed}",
            "cpu",
        )
        for seed in range(3)
    ]
    return list(pool.map(run_trial, trials))


def build_feature_table(pool):
    rows = []
    for dataset_name, (title, bases) in DATASETS.items():
        dataset = cade.load(DATA_DIRECTORY / dataset_name)
        settings_by_label = {
            "**ridge**": RIDGE_SETTINGS,
            "ridge, trained jointly": replace(RIDGE_SETTINGS, clusters=1),
        }
        for base, label in (bases | {"mist": "MIST"}).items():
            settings_by_label[f"CADE on {label}"] = cade.Settings(base, "cade")
        for label, settings in (settings_by_label | {"FT on MIST": FINE_TUNING_SETTINGS}).items():
            trial_metrics = run_trials(pool, dataset_name, dataset, settings)
            cells = [
                format_mean_and_std([metrics[key] for metrics in trial_metrics])
                for key in ("auc", "auc_abnormal", "ap")
            ]
            seconds = fmean(metrics["seconds"] for metrics in trial_metrics)
            rows.append([title, label, *cells, f"{seconds:.{int(seconds < 10)}f} s"])
    return format_markdown_table(
        ["Data", "Method", "AUC", "Within abnormal videos", "AP", "Training"], rows
    )


def build_video_table(pool):
    rows, video_list_path = [], write_ucsd_video_list(OUTPUT_DIRECTORY / "ucsd.csv")
    for name, (backbone, precision) in BACKBONES.items():
        cade.extract_features(
            video_list_path,
            feature_directory := OUTPUT_DIRECTORY / name,
            backbone=backbone,
            precision=precision,
        )
        dataset = cade.load(feature_directory)
        for label, settings in {
            "ridge": RIDGE_SETTINGS,
            "FT on MIST": FINE_TUNING_SETTINGS,
        }.items():
            trial_metrics = run_trials(
                pool, f"{name}-runs", dataset, replace(settings, order="name")
            )
            cells = [
                format_mean_and_std(
                    [metrics["stages"][stage]["auc_by_domain"][site] for metrics in trial_metrics]
                )
                for stage in range(len(UCSD_SITES))
                for site in range(stage + 1)
            ]
            rows.append([f"{backbone.partition('/')[2]}, {precision}", label, *cells])
    return format_markdown_table(
        ["Backbone", "Method", "Ped1 after Ped1", "Ped1 after Ped2", "Ped2"], rows
    )


if __name__ == "__main__":
    OUTPUT_DIRECTORY.mkdir(parents=True, exist_ok=True)
    with WorkerPool() as worker_pool:
        update_doc_table("features", build_feature_table(worker_pool), RIDGE_PAGE)
        update_doc_table("video", build_video_table(worker_pool), RIDGE_PAGE)
