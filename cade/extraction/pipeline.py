"""Extraction of labeled videos into a feature directory for training."""

import hashlib
from collections.abc import Callable, Iterable
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path

from cade.backbones.config import DEFAULT_BACKBONE, BackboneConfig
from cade.data.annotation import VideoAnnotation
from cade.data.feature_metadata import (
    METADATA_SUFFIX,
    ROW_KINDS,
    BackboneSignature,
    FeatureMetadata,
)
from cade.data.index_csv import read_index, write_index
from cade.errors import DataError
from cade.extraction.discovery import LabeledVideo, list_labeled_videos
from cade.extraction.extractor import ExtractionTask, Extractor
from cade.extraction.sites import merge_sites
from cade.extraction.whole_frames import WholeFrameExtractor
from fastad import Diagnostic, DiagnosticCode, InputError, Model
from fastad.extension.utils import (
    ExecutionContext,
    NoteCallback,
    ProgressCallback,
    StrPath,
    ignore_progress,
    sanitize_file_name,
)

_FEATURES_SUBDIRECTORY = "features"


@dataclass
class ExtractionSummary:
    """The result of `extract_features`.

    Attributes:
        annotations: The input videos that now have features.
        reused_count: How many of those had features from an earlier call.
        frame_count: Number of frames that this call read.
        problems: An error for each video that was unreadable or only partly read.
    """

    annotations: list[VideoAnnotation] = field(default_factory=list)
    reused_count: int = 0
    frame_count: int = 0
    problems: list[InputError] = field(default_factory=list)


def extract_features(
    videos: StrPath | Iterable[StrPath],
    out: StrPath,
    *,
    tracks: bool = False,
    model: Model | StrPath | None = None,
    backbone: StrPath | None = None,
    device: str = "auto",
    precision: str = "auto",
    batch: int | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    progress: ProgressCallback = ignore_progress,
    on_problem: Callable[[InputError], None] | None = None,
    on_note: NoteCallback | None = None,
) -> ExtractionSummary:
    """Extract features from labeled videos, skipping those that `out` already has.

    Args:
        videos: Directories that contain normal/ and abnormal/, or CSV files with the columns video,
            label and site.
        out: Output directory for the features and index.csv.
        tracks: Make a bag of each video's tracks, instead of features of whole frames.
        model: With `tracks`, the `fastad` model of every site, or its file. By default, a site
            keeps its model in `out`, or gets one that is fitted on its normal training videos.
        backbone: Hugging Face model ID, model directory or .pt2 file. Defaults to
            facebook/dinov2-small. With `tracks`, it is the encoder, with the default of `fastad`.
        device: "auto", "cpu", "cuda" or "cuda:N".
        precision: "auto", "bf16" or "fp32". "auto" selects bf16 where the hardware supports it.
        batch: Snippets per forward pass. The default depends on the device.
        jobs: Decoder processes, or concurrent videos with `tracks` or on a cluster. Defaults to 1,
            or to one per core for whole frames with CUDA.
        scheduler: Address of a Dask scheduler, whose workers must see the same paths.
        progress: Called with a stage name and the fraction completed.
        on_problem: Called with the error of each video that is unreadable, and therefore omitted,
            or only partly read. By default, they are logged.
        on_note: Called with the text of each warning. By default, they are logged.

    Returns:
        The videos that have features, the amount of work done, and the per-video errors.

    Raises:
        DataError: An input is invalid, or `out` holds another backbone's features or a foreign
            index.csv.
        BackboneError: The backbone cannot be found, loaded or run.
        RunError: `device` is not available.
        ModelError: A `fastad` model cannot be read.
        ValueError: `precision` or `batch` is invalid, or an option does not suit `tracks`.
    """
    context = ExecutionContext.from_callbacks(progress, on_problem, on_note)
    return run_extraction(
        videos,
        out,
        context,
        tracks=tracks,
        model=model,
        backbone=backbone,
        device=device,
        precision=precision,
        batch=batch,
        jobs=jobs,
        scheduler=scheduler,
    )


def run_extraction(
    videos: StrPath | Iterable[StrPath],
    output_directory: StrPath,
    context: ExecutionContext,
    *,
    tracks: bool,
    model: Model | StrPath | None,
    backbone: StrPath | None,
    device: str,
    precision: str,
    batch: int | None,
    jobs: int | None,
    scheduler: str | None,
) -> ExtractionSummary:
    """Implement `extract_features`, with progress and diagnostics going to `context`."""
    labeled_videos = list_labeled_videos(videos, context.report)
    output_directory = Path(output_directory).absolute()
    extractor: Extractor
    if tracks:
        from cade.extraction.tracks import TrackExtractor

        if precision != "auto" or batch is not None:
            raise ValueError("precision and batch do not apply to tracks")
        extractor = TrackExtractor(backbone, device, model, jobs, scheduler)
    elif model is not None:
        raise ValueError("model applies only to tracks")
    else:
        config = BackboneConfig.from_name(backbone or DEFAULT_BACKBONE, device, precision, batch)
        extractor = WholeFrameExtractor(config, jobs, scheduler)
    retained_annotations = merge_sites(
        labeled_videos,
        _prepare_output_directory(output_directory, extractor.signature),
        _compute_feature_name,
        context.report,
    )
    extractor.prepare_sites(labeled_videos, output_directory, context)
    features_directory = output_directory / _FEATURES_SUBDIRECTORY
    tasks = [
        ExtractionTask(
            video.source,
            video.annotation.scene,
            features_directory / f"{_compute_feature_name(video)}.npy",
        )
        for video in labeled_videos
    ]
    sidecars = [_read_reusable_metadata(task, extractor) for task in tasks]
    new_tasks = [task for task, metadata in zip(tasks, sidecars, strict=True) if not metadata]
    summary = ExtractionSummary()
    total_bytes, completed_bytes = sum(task.source.size_bytes for task in new_tasks) or 1, 0

    def report_progress(bytes_read: float) -> None:
        context.progress("extracting features", (completed_bytes + bytes_read) / total_bytes)

    with closing(extractor.extract_videos(new_tasks, context, report_progress)) as results:
        for (source, annotation, *_), task, metadata in zip(
            labeled_videos, tasks, sidecars, strict=True
        ):
            report_progress(0)
            if isinstance(result := metadata or next(results), InputError):
                summary.problems.append(result)
                context.report_failure(result)
                continue
            summary.annotations.append(
                replace(annotation, name=task.path.stem, frame_count=result.frame_count)
            )
            summary.reused_count += bool(metadata)
            summary.frame_count += 0 if metadata else result.frame_count
            completed_bytes += 0 if metadata else source.size_bytes
            if result.error:
                summary.problems.append(error := InputError(source.name, result.error))
                context.report(Diagnostic.from_error(error, DiagnosticCode.PARTIAL_READ))
    if summary.annotations:
        write_index(output_directory / "index.csv", retained_annotations + summary.annotations)
    return summary


def _read_reusable_metadata(task: ExtractionTask, extractor: Extractor) -> FeatureMetadata | None:
    metadata = FeatureMetadata.read(task.path) if task.path.exists() else None
    return metadata if metadata and extractor.is_current(task, metadata) else None


def _prepare_output_directory(
    output_directory: Path, signature: BackboneSignature
) -> list[tuple[VideoAnnotation, Path]]:
    """Create or validate `output_directory`, and return its index entries and their video paths."""
    sidecar_path = next(
        (output_directory / _FEATURES_SUBDIRECTORY).glob(f"*{METADATA_SUFFIX}"), None
    )
    metadata = sidecar_path and FeatureMetadata.read(
        sidecar_path.with_name(sidecar_path.name.removesuffix(METADATA_SUFFIX) + ".npy")
    )
    if metadata and metadata.backbone.has_tracks != signature.has_tracks:
        raise DataError(
            f"{output_directory}: has {ROW_KINDS[metadata.backbone.has_tracks]}, "
            f"not {ROW_KINDS[signature.has_tracks]}; choose another directory"
        )
    if metadata and metadata.backbone != signature:
        raise DataError(
            f"{output_directory}: has features from the backbone {metadata.backbone}, "
            f"not {signature}"
        )
    if not metadata and (output_directory / "index.csv").exists():
        raise DataError(
            f"{output_directory}: has an index.csv that was not written by cade.extract; "
            "choose another directory"
        )
    (output_directory / _FEATURES_SUBDIRECTORY).mkdir(parents=True, exist_ok=True)
    annotations = (
        read_index(index_path) if (index_path := output_directory / "index.csv").exists() else []
    )
    sidecars = (
        FeatureMetadata.read(output_directory / _FEATURES_SUBDIRECTORY / f"{annotation.name}.npy")
        for annotation in annotations
    )
    return [
        (annotation, Path(metadata.video_path if metadata else annotation.name))
        for annotation, metadata in zip(annotations, sidecars, strict=True)
    ]


def _compute_feature_name(video: LabeledVideo) -> str:
    """Return a feature file stem that depends on the video's fingerprint, not on the backbone."""
    source, annotation = video.source, video.annotation
    fingerprint = source.compute_fingerprint() if source.size_bytes else None
    digest = hashlib.sha256(
        ascii((annotation.scene, annotation.name, fingerprint)).encode()
    ).hexdigest()[:12]
    return f"{sanitize_file_name(Path(annotation.name).stem).replace('.', '_')}-{digest}"
