"""Regenerates the tables of docs/cade/tracks.md: `make sites`. An interrupted run resumes."""

import json
import sys
from pathlib import Path
from statistics import fmean

import numpy as np
import safetensors.numpy

import cade
import fastad
from benchmarks.support.commands import run_command
from benchmarks.support.doc_tables import update_doc_table
from cade.data.feature_metadata import FeatureMetadata
from cade.reproduction.tables import format_markdown_table, format_mean_and_std
from fastad.evaluation.metrics import compute_auc
from tests.cade.support.ucsd import write_site_video_list
from tests.support.media import REPOSITORY_ROOT

OUTPUT_DIRECTORY = REPOSITORY_ROOT / "build" / "sites"
FEATURES_DIRECTORY = OUTPUT_DIRECTORY / "features"
TRACKS_PAGE = REPOSITORY_ROOT / "docs/cade/tracks.md"
SITE_PATHS = (
    *("ucsd/ped1", "ucsd/ped2", "avenue", "urfd", "fights"),
    *("home-falls/subject1", "home-falls/subject2"),
)
SITES = [Path(site_path).name for site_path in SITE_PATHS]
# title: (directory name, number of seeds, options of cade.train)
METHODS = {
    "**ridge**": ("ridge", 3, []),
    "ridge, trained jointly": ("ridge-joint", 1, ["--order", "+".join(SITES)]),
    "FT on MIST": ("ft", 3, ["--method", "ft"]),
    "CADE on MIST": ("cade", 3, ["--method", "cade"]),
    "CADE on MIST, `--top-filter`": ("cade-top", 3, ["--method", "cade", "--top-filter"]),
    "MIST, trained jointly": ("mtl", 3, ["--method", "mtl"]),
}


def run_cade(module, *arguments):
    run_command([sys.executable, "-m", f"cade.{module}", *map(str, arguments)])


def extract_sites():
    """Return the held-out videos, after extracting the bags of all videos."""
    OUTPUT_DIRECTORY.mkdir(parents=True, exist_ok=True)
    video_list_path = write_site_video_list(OUTPUT_DIRECTORY / "videos.csv", SITE_PATHS)
    run_cade("extract", video_list_path, "--tracks", "-o", FEATURES_DIRECTORY)
    return cade.load(FEATURES_DIRECTORY).test


def train_method(title, seed=0):
    """Return the frame scores by video name and the forgetting of the method `title`."""
    name, _, options = METHODS[title]
    directory = OUTPUT_DIRECTORY / f"{name}-{seed}"
    run_cade("train", "--data", FEATURES_DIRECTORY, "--out", directory, "--seed", seed, *options)
    forgetting = json.loads((directory / "metrics.json").read_text())["forgetting"]
    return safetensors.numpy.load_file(directory / "scores.safetensors"), forgetting


def detect_videos(videos):
    """Return the fast detector's frame scores by video name, with its threshold at 0.5."""
    scores = {}
    for video in videos:
        (model_path,) = (FEATURES_DIRECTORY / "models").glob(f"{video.scene}-*.model")
        metadata = FeatureMetadata.read(video.feature_location.array_locations[0].path)
        result = fastad.detect(metadata.video_path, model := fastad.load(model_path), jobs=1)
        scores[video.name] = result.scores / (2 * model.threshold)
    return scores


def compute_site_aucs(videos, scores):
    """Return the frame AUC of each site whose `videos` have frames of both labels."""
    aucs = []
    for site in SITES:
        site_videos = [video for video in videos if video.scene == site]
        labels = np.concatenate([video.frame_labels for video in site_videos])
        if not labels.all():
            site_scores = np.concatenate([scores[video.name] for video in site_videos])
            aucs.append(compute_auc(labels, site_scores))
    return aucs


def compute_metrics(videos, scores):
    """Return the sites' AUCs, their mean, that within abnormal videos, and two alert rates."""
    normal, abnormal = ([video for video in videos if video.label == label] for label in (0, 1))
    aucs = compute_site_aucs(videos, scores)
    alert_rates = [
        fmean(scores[video.name].max() > 0.5 for video in group) for group in (abnormal, normal)
    ]
    return aucs, fmean(aucs), fmean(compute_site_aucs(abnormal, scores)), *alert_rates


def build_tables(videos):
    trials_by_title = {"Fast detector alone": [(detect_videos(videos), None)]} | {
        title: [train_method(title, seed) for seed in range(seed_count)]
        for title, (_, seed_count, _) in METHODS.items()
    }
    summary_rows, site_rows = [], []
    for title, trials in trials_by_title.items():
        site_aucs, mean_aucs, abnormal_aucs, *alert_rates = zip(
            *(compute_metrics(videos, scores) for scores, _ in trials), strict=True
        )
        columns = mean_aucs, abnormal_aucs, [forgetting for _, forgetting in trials]
        alert_cells = [f"{fmean(rates):.0%}" for rates in alert_rates]
        summary_rows.append([title, *map(format_mean_and_std, columns), *alert_cells])
        site_rows.append([title, *(f"{auc:.3f}" for auc in np.mean(site_aucs, axis=0))])
    header = ["Method", "Mean AUC", "Within abnormal videos", "Forgetting"]
    header += ["Abnormal clips that alert", "Normal clips that alert"]
    return (
        format_markdown_table(header, summary_rows),
        format_markdown_table(["Method", *SITES], site_rows),
    )


if __name__ == "__main__":
    update_doc_table("sites", "\n\n".join(build_tables(extract_sites())), TRACKS_PAGE)
