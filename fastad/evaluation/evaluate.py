"""Evaluation of a model on labeled recordings."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fastad.batch.object_scans import ScanObjectScorer
from fastad.batch.recognition_setup import prepare_recognition
from fastad.batch.result_builder import build_result
from fastad.batch.scans import Scan, scan_sources
from fastad.catalog.input_filter import find_input_sources
from fastad.core.config import RecognitionConfig, ScanConfig
from fastad.core.context import ExecutionContext
from fastad.core.diagnostics import (
    Diagnostic,
    DiagnosticCode,
    encode_diagnostics,
    get_error_messages,
    get_notice_messages,
)
from fastad.errors import InputError, LabelError
from fastad.evaluation import metrics
from fastad.labels.ground_truth import read_ground_truth
from fastad.labels.masks import MapGrid
from fastad.model import Model
from fastad.schemas import encode_json
from fastad.schemas.evaluation import EvaluationSchema
from fastad.sources.discovery import SourceLike, create_worker_pool
from fastad.utils.files import StrPath
from fastad.utils.progress import ProgressCallback, ignore_progress
from fastad.video.frames import FrameRate


@dataclass(frozen=True)
class Evaluation:
    """Metrics over the pooled frames of all recordings, without per-recording normalization.

    Attributes:
        auc: The frame-level area under the ROC curve.
        eer: The frame-level equal error rate.
        ap: The frame-level average precision.
        pixel_auc: The AUC under UCSD's pixel-level criterion, over the recordings that have masks.
            None without masks, or if those recordings' frames are all of one class.
        videos: The number of recordings that were evaluated.
        videos_with_masks: How many of them have pixel masks.
        frames: The number of frames that were evaluated.
        abnormal_frames: How many of them are labeled abnormal.
        diagnostics: Warnings, and an error for each input that was excluded or only partly read.
    """

    auc: float
    eer: float
    ap: float
    pixel_auc: float | None
    videos: int
    videos_with_masks: int
    frames: int
    abnormal_frames: int
    diagnostics: list[Diagnostic]

    @property
    def errors(self) -> list[str]:
        """The text of each error in `diagnostics`."""
        return get_error_messages(self.diagnostics)

    @property
    def notices(self) -> list[str]:
        """The text of each of the other `diagnostics`."""
        return get_notice_messages(self.diagnostics)

    def to_json(self) -> str:
        """Return the JSON object that `fastad eval --json` prints."""
        schema = EvaluationSchema(
            auc=self.auc,
            eer=self.eer,
            average_precision=self.ap,
            pixel_auc=self.pixel_auc,
            video_count=self.videos,
            masked_video_count=self.videos_with_masks,
            frame_count=self.frames,
            abnormal_frame_count=self.abnormal_frames,
            errors=self.errors,
            notices=self.notices,
            diagnostics=encode_diagnostics(self.diagnostics),
        )
        return json.dumps(encode_json(schema))


def evaluate(
    inputs: SourceLike | Iterable[SourceLike],
    model: Model,
    labels: StrPath,
    *,
    masks: StrPath | None = None,
    fps: float | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    alert_on: str | Sequence[str] = (),
    ranker: StrPath | None = None,
    appearance: bool = False,
    encoder: StrPath | None = None,
    device: str = "auto",
    progress: ProgressCallback = ignore_progress,
) -> Evaluation:
    """Score `inputs` with `model`, and compare the frame scores with the ground truth.

    Args:
        inputs: Video files, directories or glob patterns; one or several.
        model: The fitted model.
        labels: The ground truth: a CSV file of abnormal intervals, a UCSD `.m` script, per-frame
            `.npy`, `.npz` or Avenue `.mat` labels, or a directory that contains them.
        masks: A file or directory of pixel masks, for the pixel-level AUC.
        fps: The frame rate of inputs without timestamps. Defaults to the model's.
        jobs: The number of parallel workers. Defaults to all usable cores, or to all of a cluster's
            threads.
        scheduler: The address of a Dask scheduler to run on, instead of this machine.
        alert_on: As for `detect`. With this or the next two, `inputs` count as one camera.
        ranker: As for `detect`.
        appearance: As for `detect`.
        encoder: As for `detect`.
        device: As for `detect`.
        progress: Called with the current stage and its completed fraction.

    Returns:
        The metrics. An unreadable input is excluded from them, and listed in `errors`.

    Raises:
        LabelError: The ground truth is unreadable, does not match the inputs, or has only one
            class.
        InputError: No input could be scored.
        WorkerError: The cluster is unreachable or fails.
        ValueError: An option has an invalid value.
    """
    config = ScanConfig(fps=fps, jobs=jobs, scheduler=scheduler)
    recognition_config = RecognitionConfig(
        alert_on=alert_on, ranker=ranker, appearance=appearance, encoder=encoder, device=device
    )
    context = ExecutionContext(progress)
    return evaluate_model(inputs, model, labels, masks, config, context, recognition_config)


def evaluate_model(
    inputs: SourceLike | Iterable[SourceLike],
    model: Model,
    labels: StrPath,
    masks: StrPath | None,
    config: ScanConfig,
    context: ExecutionContext,
    recognition_config: RecognitionConfig,
) -> Evaluation:
    """Return the metrics of `model` on `inputs`. This implements `evaluate`."""
    diagnostics = list[Diagnostic]()
    sources = find_input_sources(inputs, diagnostics.append)
    frame_rate = FrameRate.from_fps(config.fps, 1 / model.interval)
    pool = create_worker_pool(sources, config.jobs, config.scheduler)
    try:
        ground_truths = read_ground_truth(
            [source.name for source in sources],
            labels,
            masks,
            MapGrid(model.method.map_shape, model.roi.crop),
        )
    except LabelError:
        for source in sources:  # a mistyped input path is the likelier cause, so report it first
            source.check_readable()
        raise
    frame_level_pairs: list[tuple[np.ndarray, np.ndarray]] = []
    pixel_level_pairs: list[tuple[np.ndarray, np.ndarray]] = []
    masked_sources = {
        source
        for source, ground_truth in zip(sources, ground_truths, strict=True)
        if ground_truth.mask_pixel_counts is not None
    }
    start_recognition = prepare_recognition(recognition_config, sources, model)
    with context.start_workers(pool) as context:
        recognition = start_recognition(frame_rate, context.progress)
        scans = scan_sources(
            sources, lambda source: (source, model), frame_rate, context, masked_sources
        )
        for source, ground_truth, scan in zip(sources, ground_truths, scans, strict=True):
            if isinstance(scan, Scan):
                scan = ScanObjectScorer(model).score_scan(scan)
                if recognition:
                    scan = recognition.create_recognizer(None).recognize_scan(source, scan)
            if isinstance(scan, InputError):
                diagnostics.append(Diagnostic.from_error(scan))
                continue
            if source.size_bytes and len(source.list_streams()) > 1:
                message = "only its first video track is evaluated"
                diagnostics.append(
                    Diagnostic(DiagnosticCode.STREAMS_SKIPPED, message, source=source.name)
                )
            result = build_result(source.name, scan)
            # A warning that has no time range is listed once for all inputs.
            diagnostics += [
                replace(diagnostic, source=source.name)
                if diagnostic.is_error or diagnostic.time_range
                else diagnostic
                for diagnostic in result.diagnostics
            ]
            try:
                frame_level_pairs.append(
                    (ground_truth.get_frame_labels(result.frame_count), result.scores)
                )
            except LabelError:
                if result.complete:
                    raise
                error = diagnostics.pop()
                message = f"{error.message}; left out, since its frames no longer match its labels"
                diagnostics.append(replace(error, message=message))
                continue
            if ground_truth.mask_pixel_counts is not None:
                anomaly_maps = np.concatenate(scan.anomaly_maps).reshape(result.frame_count, -1)
                # The extra cell, with score 0, stands for the pixels outside the crop.
                anomaly_maps = np.pad(anomaly_maps, [(0, 0), (0, 1)])
                pixel_counts = ground_truth.mask_pixel_counts
                pixel_scores = metrics.compute_pixel_level_scores(anomaly_maps, pixel_counts)
                pixel_level_pairs.append((pixel_counts.sum(axis=1) > 0, pixel_scores))
    if not frame_level_pairs:
        raise InputError("no input could be scored", "; ".join(get_error_messages(diagnostics)[:3]))
    frame_labels, scores = _concatenate_pairs(frame_level_pairs)
    pixel_auc = None
    if pixel_level_pairs:
        try:
            pixel_auc = metrics.compute_auc(*_concatenate_pairs(pixel_level_pairs))
        except LabelError as label_error:
            diagnostics.append(
                Diagnostic(DiagnosticCode.METRIC_UNAVAILABLE, f"no pixel-level AUC: {label_error}")
            )
    return Evaluation(
        metrics.compute_auc(frame_labels, scores),
        metrics.compute_eer(frame_labels, scores),
        metrics.compute_average_precision(frame_labels, scores),
        pixel_auc,
        videos=len(frame_level_pairs),
        videos_with_masks=len(pixel_level_pairs),
        frames=len(frame_labels),
        abnormal_frames=int(frame_labels.sum()),
        diagnostics=list(dict.fromkeys(diagnostics)),
    )


def _concatenate_pairs(pairs: list[tuple[np.ndarray, np.ndarray]]) -> tuple[np.ndarray, np.ndarray]:
    frame_labels, scores = zip(*pairs, strict=True)
    return np.concatenate(frame_labels), np.concatenate(scores)
