"""Measures how each fast-decode option changes AUC on transcoded UCSD clips: `make shortcuts`.

The clips and finished rows are cached in build/shortcuts, so an interrupted run resumes.
"""

from pathlib import Path
from unittest.mock import patch

import fastad
from benchmarks.reports.accuracy import (
    UCSD_CAMERAS,
    compute_event_metrics,
    compute_metrics,
    list_ucsd_clips,
)
from benchmarks.support.checkpoints import measure_rows
from benchmarks.support.doc_tables import update_doc_table
from benchmarks.support.transcoding import transcode_video
from cade.reproduction.tables import format_markdown_table
from fastad.preprocessing.roi import FULL_FRAME
from fastad.video.decode_options import FAST_DECODE, FastDecodeOptions
from tests.support.media import REPOSITORY_ROOT

OUTPUT_DIRECTORY = REPOSITORY_ROOT / "build" / "shortcuts"
NO_LOOP_FILTER, QUARTER_SIZE, EIGHTH_SIZE = "No loop filter", "Quarter size", "Eighth size"
DECODER_OPTIONS = {
    NO_LOOP_FILTER: {"skip_loop_filter": "nokey"},
    QUARTER_SIZE: {"lowres": "2"},
    EIGHTH_SIZE: {"lowres": "3"},
}
# A GOP of 10 s, so that each clip has a keyframe after its first frame.
GOP_OPTIONS = {"g": 100, "bf": 0, "sc_threshold": 0}
HD_FRAME_SIZE, SD_FRAME_SIZE = (1280, 720), (720, 480)
TRANSCODE_VARIANTS = {  # name: (codec, frame size, encoder options, key of DECODER_OPTIONS)
    "H.264 720p, CRF 34": ("H.264", HD_FRAME_SIZE, GOP_OPTIONS | {"crf": 34}, NO_LOOP_FILTER),
    "H.264 720p, CRF 38": ("H.264", HD_FRAME_SIZE, GOP_OPTIONS | {"crf": 38}, NO_LOOP_FILTER),
    "HEVC 720p, CRF 36": ("HEVC", HD_FRAME_SIZE, GOP_OPTIONS | {"crf": 36}, NO_LOOP_FILTER),
    "H.264 480p, CRF 34": ("H.264", SD_FRAME_SIZE, GOP_OPTIONS | {"crf": 34}, NO_LOOP_FILTER),
    "HEVC 360p, CRF 34": ("HEVC", (640, 360), GOP_OPTIONS | {"crf": 34}, NO_LOOP_FILTER),
    "H.264 352p, CRF 33": ("H.264", (640, 352), GOP_OPTIONS | {"crf": 33}, NO_LOOP_FILTER),
    "H.264 240p, CRF 32": ("H.264", (360, 240), GOP_OPTIONS | {"crf": 32}, NO_LOOP_FILTER),
    "MJPEG 480p, q 12": ("MJPEG", SD_FRAME_SIZE, {"qmin": 12, "qmax": 12}, QUARTER_SIZE),
    "MJPEG 960p, q 12": ("MJPEG", (1440, 960), {"qmin": 12, "qmax": 12}, EIGHTH_SIZE),
    "MPEG-4 480p, q 12": (
        "MPEG-4",
        SD_FRAME_SIZE,
        {"qmin": 12, "qmax": 12, "g": 100},
        QUARTER_SIZE,
    ),
}


def compute_aucs(camera, directory):
    """Return frame AUC and pixel AUC with a fitted model, and frame AUC without a model."""
    model_metrics = compute_metrics(camera, fastad.fit(directory / "train"), directory / "test")
    results = list(fastad.detect_all([directory / "train", directory / "test"]))
    self_trained_metrics = compute_event_metrics(
        camera, results[len(list_ucsd_clips(camera, "train")) :]
    )
    return [model_metrics["auc"], model_metrics["pixel_auc"], self_trained_metrics["auc"]]


def build_row(variant_name):
    """Return the table row of `variant_name`: each exact AUC and its change with fast decoding."""
    codec, frame_size, encoder_options, option_label = TRANSCODE_VARIANTS[variant_name]
    cells = []
    for camera in UCSD_CAMERAS:
        directory, auc_lists = OUTPUT_DIRECTORY / variant_name / camera, []
        for split in ("train", "test"):
            for clip_path in list_ucsd_clips(camera, split):
                transcode_video(
                    clip_path,
                    directory / split / Path(clip_path).name,
                    codec,
                    frame_size,
                    **encoder_options,
                )
        for decoder_options in ({}, DECODER_OPTIONS[option_label]):
            with patch.object(FastDecodeOptions, "to_ffmpeg_options", return_value=decoder_options):
                auc_lists.append(compute_aucs(camera, directory))
        cells += [
            f"{exact_auc:.3f} {fast_auc - exact_auc:+.3f}"
            for exact_auc, fast_auc in zip(*auc_lists, strict=True)
        ]
    default_options = FAST_DECODE.to_ffmpeg_options(
        codec.lower().replace(".", "").replace("-", ""),
        FULL_FRAME.get_downscale_factor(*frame_size),
    )
    return [variant_name, option_label, *cells, "yes" if default_options else "no"]


def main():
    metric_headers = [
        f"{camera.title()}{suffix}"
        for camera in UCSD_CAMERAS
        for suffix in ("", ", pixel", ", no model")
    ]
    header = ["Transcode", "Shortcut", *metric_headers, "Enabled"]
    with measure_rows(OUTPUT_DIRECTORY, TRANSCODE_VARIANTS, build_row) as rows:
        update_doc_table("shortcuts", format_markdown_table(header, list(rows.values())))


if __name__ == "__main__":
    main()
