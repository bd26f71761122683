"""The `fit` entry point."""

from collections.abc import Callable, Iterable, Sequence
from datetime import datetime, tzinfo

from fastad.catalog.input_filter import find_input_sources
from fastad.core.config import FitConfig, RecognitionConfig, RegionLike, ScanConfig
from fastad.core.context import ExecutionContext
from fastad.errors import InputError
from fastad.model import Model
from fastad.sources.base import Source
from fastad.sources.discovery import SourceLike, create_worker_pool
from fastad.training.pipeline import fit_views
from fastad.training.trainer import Trainer
from fastad.utils.files import StrPath
from fastad.utils.progress import ProgressCallback, ignore_progress


def fit(
    inputs: SourceLike | Iterable[SourceLike],
    *,
    start: float | str | None = None,
    end: float | str | None = None,
    fps: float | None = None,
    recorded_at: datetime | str | None = None,
    time_zone: tzinfo | str | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    progress: ProgressCallback = ignore_progress,
    on_problem: Callable[[InputError], None] | None = None,
    method: str | None = None,
    grid: int | None = None,
    false_alarms: float | None = None,
    watch: Sequence[RegionLike] = (),
    ignore: Sequence[RegionLike] = (),
    exact: bool | None = None,
    bound: float | None = None,
    size: int | None = None,
    embed: bool = False,
    encoder: StrPath | None = None,
    device: str = "auto",
) -> Model:
    """Fit a model on video that contains no anomalies.

    With the default method, each camera view in the inputs is fitted separately within the one
    model.

    Args:
        inputs: One or more paths, glob patterns or uint8 arrays of shape (frames, height, width).
        start: Start of the part of each input to use, as seconds or a timecode.
        end: End of that part.
        fps: Frame rate of inputs that have no timestamps.
        recorded_at: As for `detect`. From the start times, the model learns the hours at which the
            view is empty.
        time_zone: As for `detect`.
        jobs: Number of worker processes, or None to choose it automatically.
        scheduler: Address of a Dask scheduler, whose workers then do the decoding.
        progress: Called with the name of the current stage and its completed fraction.
        on_problem: Called with the `InputError` of each unreadable or partly readable input, after
            which fitting continues.
        method: "cues", the default, or "paper".
        grid: Number of tiles along each side of the frame, from 1, the default, to 4.
        false_alarms: Target false alarms per hour of normal footage, which sets the threshold.
        watch: Regions to analyze. If empty, the whole frame is analyzed.
        ignore: Regions to exclude.
        exact: Disable fast, approximate decoding.
        bound: The paper's λ, the maximum reconstruction error of a normal cube.
        size: The paper's sparsity s, the number of basis vectors per combination.
        embed: Also store what the objects in `inputs` look like, for `appearance` and `alert_on`
            of `detect`. This needs the `cade` extra.
        encoder: As for `detect`, and only with `embed`.
        device: As for `detect`.

    Returns:
        The fitted model.

    Raises:
        InputError: An input is unreadable and `on_problem` is None, or there are too few frames.
        PluginError: With `embed`, the plugin is not installed or cannot load `encoder`.
        ValueError: An option has an invalid value.
    """
    fit_config = FitConfig(
        method=method,
        grid=grid,
        false_alarms=false_alarms,
        watch=watch,
        ignore=ignore,
        exact=exact,
        bound=bound,
        size=size,
    )
    scan_config = ScanConfig(
        start=start,
        end=end,
        fps=fps,
        recorded_at=recorded_at,
        time_zone=time_zone,
        jobs=jobs,
        scheduler=scheduler,
    )
    recognition_config = RecognitionConfig(appearance=embed, encoder=encoder, device=device)
    context = ExecutionContext.from_callbacks(progress, on_problem, fail_fast=on_problem is None)
    sources = find_input_sources(inputs, context.report)
    return fit_model(sources, fit_config, scan_config, recognition_config, context)


def fit_model(
    sources: list[Source],
    fit_config: FitConfig,
    scan_config: ScanConfig,
    recognition_config: RecognitionConfig,
    context: ExecutionContext,
) -> Model:
    """Fit a model on `sources`, which contain no anomalies. This implements `fit`.

    Its `embed` is `recognition_config.appearance`.
    """
    trainer, recognition_models = Trainer(fit_config, scan_config.fps), None
    if recognition_config.appearance:
        from fastad.batch.recognition import load_scan_models
        from fastad.batch.training_tracks import embed_training_tracks

        recognition_models = load_scan_models(recognition_config, sources, None, fit_config.method)
    else:
        recognition_config.reject_encoder_options()
    pool = create_worker_pool(sources, scan_config.jobs, scan_config.scheduler)
    with context.start_workers(pool) as context:
        # Workers are forked only before the encoder starts its threads.
        encoder = recognition_models and recognition_models.encoder
        model = fit_views(
            sources,
            scan_config.time_range,
            trainer,
            is_all_normal=True,
            context=context,
            time_options=scan_config.time_options,
        )
        if not encoder:
            return model
        return embed_training_tracks(
            model, sources, scan_config.time_range, trainer.frame_rate, encoder, context
        )
