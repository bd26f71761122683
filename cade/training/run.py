"""The `run` function, which trains, evaluates and saves a checkpoint for each domain."""

from collections.abc import Callable, Sequence
from copy import replace
from pathlib import Path

from cade.data.dataset import Dataset, DatasetVideo
from cade.data.domains import Domain, split_domains, split_holdout
from cade.data.loader import load
from cade.devices import select_device
from cade.errors import DataError, raise_if_any
from cade.settings import Settings
from cade.training import loop, plots
from cade.training.finished_run import FinishedRun
from cade.training.metrics import Metrics, compute_frame_scores, compute_stage_metrics
from cade.training.run_directory import RunDirectory
from cade.training.schemas import DomainSplit, RunManifest
from cade.training.scoring import score_videos
from fastad import Diagnostic, DiagnosticCode
from fastad.extension.utils import (
    DiagnosticHandler,
    ExecutionContext,
    NoteCallback,
    ProgressCallback,
    StrPath,
    ignore_progress,
)

_DEFAULT_HOLDOUT_FRACTION = 0.2  # applies if there are no test videos


def run(
    data: Dataset | StrPath,
    out: StrPath,
    settings: Settings | None = None,
    *,
    from_run: StrPath | None = None,
    cluster_by: Dataset | StrPath | None = None,
    device: str = "auto",
    plot: Sequence[str] = (),
    keep_checkpoints: bool = True,
    progress: ProgressCallback = ignore_progress,
    on_stage: Callable[[Metrics], None] = lambda stage: None,
    on_note: NoteCallback | None = None,
) -> Metrics:
    """Train on each domain of a dataset in turn, or resume the run in `out`.

    Args:
        data: A dataset directory, or a dataset from `cade.load`.
        out: The run directory. It must be new, empty, or hold a run with the same data and
            settings.
        settings: Hyperparameters. Defaults to `Settings()`, which selects ridge.
        from_run: A finished run whose weights and settings initialize this one.
        cluster_by: Other features of the same videos, which are clustered into domains.
        device: "auto", "cpu", "cuda" or "cuda:N".
        plot: Names of the test videos whose scores to plot. Defaults to the first and last abnormal
            ones in domain order.
        keep_checkpoints: Whether to keep every domain's checkpoint rather than only the last.
        progress: Called with a stage name and the fraction of that stage completed.
        on_stage: Called with each domain's metrics, including those restored from a checkpoint.
        on_note: Called with the text of each warning. By default, they are logged.

    Returns:
        The content of metrics.json, which docs/cade/data.md describes.

    Raises:
        DataError: The data is invalid, or incompatible with `settings` or `from_run`.
        RunError: `out`, `from_run` or `device` is unusable, or training diverged or exceeded a
            memory limit.
    """
    context = ExecutionContext.from_callbacks(progress, on_note=on_note)
    return train_run(
        data,
        out,
        settings or Settings(),
        context,
        on_stage,
        from_run=from_run,
        cluster_by=cluster_by,
        device=device,
        plot=plot,
        keep_checkpoints=keep_checkpoints,
    )


def train_run(
    data: Dataset | StrPath,
    output_directory: StrPath,
    settings: Settings,
    context: ExecutionContext,
    on_stage: Callable[[Metrics], None],
    *,
    device: str,
    plot: Sequence[str],
    from_run: StrPath | None = None,
    cluster_by: Dataset | StrPath | None = None,
    keep_checkpoints: bool = True,
) -> Metrics:
    """Implement `run`, with progress and diagnostics going to `context`."""

    def ensure_loaded(dataset_or_path: Dataset | StrPath) -> Dataset:
        return (
            dataset_or_path
            if isinstance(dataset_or_path, Dataset)
            else load(dataset_or_path, context.progress)
        )

    torch_device = select_device(device)
    parent_run = None if from_run is None else FinishedRun(from_run)
    data = ensure_loaded(data)
    if parent_run:
        settings, data = parent_run.prepare_warm_start(
            settings, data, Path(output_directory), context.report
        )
    elif {video.label for video in data.train} != {0, 1}:
        raise DataError("a first run needs both normal and abnormal training videos")
    if empty_names := [video.name for video in data.train if video.label and video.is_empty]:
        message = (
            "abnormal training videos without tracks, from which nothing can be learned: "
            f"{len(empty_names)}, such as {empty_names[0]}"
        )
        context.report(Diagnostic(DiagnosticCode.VIDEOS_SKIPPED, message))
    settings, data = _apply_holdout(settings, data, context.report)
    domains = split_domains(
        data, settings, None if cluster_by is None else ensure_loaded(cluster_by)
    )
    settings = loop.resolve_settings(settings, data, domains[0], torch_device)
    plotted_videos = _select_videos_to_plot(data, domains, plot)
    strategy = loop.create_strategy(settings, loop.compute_bag_shape(settings, data), torch_device)
    if parent_run:
        parent_run.load_state_into(strategy)
    run_directory = RunDirectory(Path(output_directory))
    run_directory.create_or_validate(_build_manifest(settings, data, domains, parent_run))
    stages = run_directory.restore_checkpoint(strategy, settings)
    for stage in stages:
        on_stage(stage)
    metrics = run_directory.read_final_metrics()
    if len(stages) == len(domains) and metrics and not plot:
        return metrics

    scores, training_seconds = None, run_directory.read_training_seconds()
    for step_count, elapsed_seconds in loop.train_domains(
        strategy, domains, context.progress, len(stages)
    ):
        domain, scores = domains[len(stages)], score_videos(strategy, data.test)
        stage = {"domain": domain.name, "videos": len(domain.train), "steps": step_count}
        stages.append(stage | compute_stage_metrics(data, domains, scores))
        training_seconds[domain.name] = round(elapsed_seconds, 3)
        run_directory.write_training_seconds(training_seconds)
        run_directory.save_checkpoint(strategy, settings, stages)
        run_directory.write_metrics(strategy, stages, is_finished=False)
        run_directory.remove_stale_files(keep_checkpoints)
        on_stage(stages[-1])

    frame_scores = compute_frame_scores(data, scores or score_videos(strategy, data.test))
    run_directory.write_scores(frame_scores)
    plots.write_plots(
        run_directory.path,
        settings.title,
        stages,
        {video: frame_scores[video] for video in plotted_videos},
    )
    run_directory.remove_stale_files(keep_checkpoints)
    return run_directory.write_metrics(strategy, stages, is_finished=True)


def _apply_holdout(
    settings: Settings, dataset: Dataset, report: DiagnosticHandler
) -> tuple[Settings, Dataset]:
    fraction = (
        _DEFAULT_HOLDOUT_FRACTION * (not dataset.test)
        if settings.holdout is None
        else settings.holdout
    )
    if not fraction:
        if dataset.test and dataset.test[0].frame_labels is None:
            report(
                Diagnostic(
                    DiagnosticCode.METRIC_UNAVAILABLE,
                    "the test videos have no frame labels, so only the video AUC is measured",
                )
            )
        return replace(settings, holdout=0.0), dataset
    split = split_holdout(dataset, fraction, settings.seed)
    if {video.label for video in split.test} != {0, 1}:
        message = f"there are too few videos to hold out {fraction:.0%} of each label"
        if settings.holdout:
            raise DataError(message)
        report(
            Diagnostic(
                DiagnosticCode.METRIC_UNAVAILABLE,
                f"{message}, so all are used for training and no metrics are computed",
            )
        )
        return replace(settings, holdout=0.0), dataset
    if not settings.holdout:
        count_text = f"{len(split.test)} of {len(dataset.train)}"
        report(
            Diagnostic(
                DiagnosticCode.VIDEOS_HELD_OUT,
                f"{count_text} videos are held out for testing; --holdout 0 trains on all",
            )
        )
    return replace(settings, holdout=fraction), split


def _build_manifest(
    settings: Settings, dataset: Dataset, domains: list[Domain], parent_run: FinishedRun | None
) -> RunManifest:
    """Describe the inputs that determine the run, and derived values that later commands need."""
    domain_splits = [
        DomainSplit(
            name=domain.name,
            train_videos=[video.name for video in domain.train],
            test_videos=[video.name for video in domain.test],
        )
        for domain in domains
    ]
    checksums = {video.checksum for domain in domains for video in domain.train}
    return RunManifest(
        settings=settings,
        parent_checksum=parent_run.checksum if parent_run else None,
        backbone=dataset.backbone,
        data_checksum=dataset.checksum,
        domains=domain_splits,
        segment_count=dataset.segment_count,
        parent_domains=parent_run.domain_names if parent_run else [],
        trained_video_checksums=sorted(
            checksums.union(parent_run.trained_video_checksums if parent_run else ())
        ),
    )


def _select_videos_to_plot(
    dataset: Dataset, domains: list[Domain], names: Sequence[str]
) -> list[DatasetVideo]:
    """Return the test videos in `names`, or by default the first and last abnormal ones.

    The default follows the paper, which plots an early domain and a late one.
    """
    labeled_videos = {video.name: video for video in dataset.test if video.frame_labels is not None}
    raise_if_any(
        "plot must name test videos with frame labels, got",
        [name for name in names if name not in labeled_videos],
    )
    if names:
        return [labeled_videos[name] for name in names]
    abnormal = [
        video
        for domain in domains
        for video in domain.test
        if video.label and video.name in labeled_videos
    ]
    return abnormal[:1] + abnormal[1:][-1:]
