"""Regenerates the tables on the object cues: their ablation, and the leave-one-set-out AUC."""

from dataclasses import replace
from functools import cache
from itertools import product

import numpy as np

import fastad
from benchmarks.support.doc_tables import update_doc_table
from cade.reproduction.tables import format_markdown_table
from fastad.batch.chunks import merge_chunk_scans, scan_chunk
from fastad.batch.object_scans import ScanObjectScorer
from fastad.batch.scans import create_scan_chunk
from fastad.catalog.input_filter import find_input_sources
from fastad.evaluation.metrics import compute_auc
from fastad.labels.ground_truth import read_ground_truth
from fastad.labels.masks import MapGrid
from fastad.methods.objects.cues import OBJECT_CUES
from fastad.video.frames import FrameRate
from tests.support.media import DATA_DIRECTORY

DATASET_TITLES = {
    "ucsd/ped2": "Ped2",
    "ucsd/ped1": "Ped1",
    "urfd": "UR Fall",
    "fights": "AIRTLab",
    "avenue": "Avenue",
    "home-falls/subject1": "GMDCSA 1",
    "home-falls/subject2": "GMDCSA 2",
}
DEFAULT_EXPONENTS = {cue.name: cue.prior.exponent for cue in OBJECT_CUES}
CANDIDATE_EXPONENTS = {
    "speed": (1, 2, 4),
    "size": (2, 3, 4),
    "route": (0.5, 1, 2),
    "posture": (0.5, 1, 2),
    "agitation": (1, 1.5, 2),
}


@cache
def scan_dataset(name):
    """Return the model of dataset `name`, its test clips' raw scans, and their frame labels."""
    directory = DATA_DIRECTORY / name
    model = fastad.fit(directory / "train")
    sources = find_input_sources(directory / "test", print)
    chunks = [create_scan_chunk(source, model, FrameRate.from_fps(None)) for source in sources]
    scans = [merge_chunk_scans([chunk], [scan_chunk(chunk)]) for chunk in chunks]
    ground_truths = read_ground_truth(
        [source.name for source in sources],
        directory / "labels.csv",
        None,
        MapGrid(model.method.map_shape, model.roi.crop),
    )
    labels = [
        ground_truth.get_frame_labels(len(scan.frames))
        for ground_truth, scan in zip(ground_truths, scans, strict=True)
    ]
    return model, scans, np.concatenate(labels)


def isolate_object_cue(view, cue_name, exponent):
    """Return `view` with `exponent` for one object cue, and the other object cues disabled."""
    calibration = view.object_model.calibration
    calibration = replace(
        calibration,
        cues=tuple(
            cue._replace(prior=cue.prior._replace(exponent=exponent))
            if cue.name == cue_name
            else cue._replace(prior=cue.prior._replace(exponent=8))
            for cue in calibration.cues
        ),
        tail_threshold=[
            threshold if cue.name == cue_name else 1e8
            for cue, threshold in zip(calibration.cues, calibration.tail_threshold, strict=True)
        ],
    )
    return replace(view, object_model=replace(view.object_model, calibration=calibration))


@cache
def compute_scores(name, cue_name, exponent):
    """Return the test scores of dataset `name` with the per-cell cues and one object cue."""
    model, scans, _ = scan_dataset(name)
    views = tuple(isolate_object_cue(view, cue_name, exponent) for view in model.method.views)
    model = replace(model, method=replace(model.method, views=views))
    return np.concatenate(
        [ScanObjectScorer(model).score_scan(scan).frames.rows["score"] for scan in scans]
    )


def compute_aucs(exponents):
    """Return each dataset's AUC with the object cues in `exponents`, which maps their names."""
    return np.array(
        [
            compute_auc(
                scan_dataset(name)[2],
                np.max([compute_scores(name, *item) for item in exponents.items()], axis=0),
            )
            for name in DATASET_TITLES
        ]
    )


def compute_held_out_aucs():
    """Return each dataset's AUC with the exponents that minimize the others' mean log error."""
    aucs = np.array(
        [
            compute_aucs(DEFAULT_EXPONENTS | dict(zip(CANDIDATE_EXPONENTS, exponents, strict=True)))
            for exponents in product(*CANDIDATE_EXPONENTS.values())
        ]
    )
    log_errors = np.log(1 - aucs)
    best_indexes = (log_errors.sum(axis=1, keepdims=True) - log_errors).argmin(axis=0)
    return aucs[best_indexes, np.arange(len(DATASET_TITLES))]


def format_auc_table(aucs_by_label):
    rows = [[label, *(f"{auc:.3f}" for auc in aucs)] for label, aucs in aucs_by_label.items()]
    return format_markdown_table(["Frame AUC", *DATASET_TITLES.values()], rows)


def main():
    aucs_by_label = {
        "Defaults": compute_aucs(DEFAULT_EXPONENTS),
        "Exponents chosen on the other six sets": compute_held_out_aucs(),
        "No cue on tracks": compute_aucs({None: 1}),
    }
    for cue in OBJECT_CUES:
        others = {name: value for name, value in DEFAULT_EXPONENTS.items() if name != cue.name}
        aucs_by_label[f"Without `{cue.name}`"] = compute_aucs(others)
    update_doc_table("fusion", format_auc_table(aucs_by_label))


if __name__ == "__main__":
    main()
