"""The `cade.train` command, which trains one run or the demo."""

import tempfile
import time
from collections.abc import Callable
from copy import replace
from functools import partial
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from cade.cli import options
from cade.data.demo import write_demo_dataset
from cade.settings import Settings, list_setting_names
from cade.training.schemas import compute_directory_checksum
from fastad.extension.commands import ProgressBar, format_duration, format_table
from fastad.extension.utils import ExecutionContext, StrPath, escape_unprintable

_format_stage_row = "{:<14}{:>7}{:>7}{:>7}{:>7}{:>14}{:>11}".format
_METRIC_HEADINGS = {
    "auc": "AUC",
    "ap": "AP",
    "auc_abnormal": "abnormal AUC",
    "auc_videos": "video AUC",
}


@click.command(cls=options.GroupedHelpCommand)
@click.option("--data", metavar="DIR", help="Features and labels.  [default: demo data]")
@click.option("--out", metavar="RUN", help="Run directory.  [default: one under runs/]")
@click.option(
    "--from", "from_run", metavar="RUN", help="Continue training this finished run on --data."
)
@click.option(
    "--cluster-by", metavar="DIR", help="Cluster these features of the videos into domains."
)
@options.device_option
@click.option("--plot", multiple=True, metavar="VIDEO", help="Plot this test video's scores.")
@options.setting_options()
@click.pass_context
def command(
    ctx: click.Context,
    /,
    data: str | None,
    out: str | None,
    from_run: str | None,
    cluster_by: str | None,
    device: str,
    plot: tuple[str, ...],
    **setting_values: Any,
) -> None:
    """Train a detector on one domain after another, from video-level labels.

    An interrupted run resumes when it is started again.

    \b
    Examples:
      python -m cade.train --data features/gate --out runs/gate
      python -m cade.train --from runs/gate --data features/yard --out runs/both
    """  # noqa: D301 (click needs the literal \b)
    settings = options.parse_settings(setting_values)
    if data is None and (from_run or cluster_by):
        raise click.UsageError("--from and --cluster-by need --data.")
    options.check_dependencies()
    from cade.training.finished_run import FinishedRun

    resolved = settings.resolve_defaults() if from_run is None else FinishedRun(from_run).settings
    title, used_names = resolved.title, list_setting_names(resolved.method)
    if unused_options := [
        f"--{name.replace('_', '-')}"
        for name in setting_values
        if name not in used_names and _is_option_set(ctx, name)
    ]:
        click.echo(f"note: {resolved.method} ignores {', '.join(unused_options)}", err=True)
    train_fn = partial(_train_and_print, device=device, plot=plot)
    if data is None:
        click.echo("note: with no --data, this trains on three generated scenes", err=True)
        out = out or tempfile.mkdtemp(prefix="cade-")
        _run_demo(train_fn, out, settings, should_compare=not _is_option_set(ctx, "method"))
    else:
        out = out or _get_default_output_directory(data, settings, title, from_run, cluster_by)
        train_fn(Path(data), out, settings, title, from_run=from_run, cluster_by=cluster_by)
    click.echo(f"Metrics, plots and checkpoints are in {escape_unprintable(out)}")


def _is_option_set(ctx: click.Context, name: str) -> bool:
    return ctx.get_parameter_source(name) is not ParameterSource.DEFAULT


def _run_demo(
    train_fn: Callable[..., dict], output_directory: str, settings: Settings, should_compare: bool
) -> None:
    import torch

    torch.set_num_threads(1)  # the matrices are too small to benefit from threads
    if settings.order == "seeded":  # the demo scenes are designed for alphabetical order
        settings = replace(settings, order="name")
    with tempfile.TemporaryDirectory() as temporary_directory:
        write_demo_dataset(data_directory := Path(temporary_directory, "demo"))
        if not should_compare:
            train_fn(data_directory, output_directory, settings)
            return
        metrics_by_method = {
            "fine-tuning": train_fn(
                data_directory, Path(temporary_directory, "ft"), replace(settings, method="ft")
            ),
            settings.title: train_fn(data_directory, output_directory, settings),
        }
    domains = [stage["domain"] for stage in metrics_by_method["fine-tuning"]["stages"]]
    rows = [[f"AUC on {domains[0]}, after", *domains, "final AUC on all"]]
    for name, metrics in metrics_by_method.items():
        first_domain_aucs = [stage["auc_by_domain"][0] for stage in metrics["stages"]]
        rows.append([name, *map(_format_metric, [*first_domain_aucs, metrics["auc"]])])
    click.echo(format_table(rows, "<>" + ">" * len(domains)) + "\n")


def _get_default_output_directory(
    data_directory: str, settings: Settings, title: str, *other_paths: str | None
) -> str:
    """Return a path under runs/ that is a deterministic function of the command's arguments.

    Repeating a command therefore resumes its run, and other settings get another directory.
    """
    default_settings = Settings(base=settings.base, method=settings.method, seed=settings.seed)
    has_default_settings = settings == default_settings and not any(other_paths)
    suffix = (
        "" if has_default_settings else f"-{compute_directory_checksum(settings, other_paths):08x}"
    )
    dataset_name, method_name = Path(data_directory).resolve().name, title.replace(" with ", "-")
    return f"runs/{dataset_name}-{method_name}-{settings.seed}{suffix}"


def _train_and_print(
    data_directory: Path,
    output_directory: StrPath,
    settings: Settings,
    title: str = "",
    **run_options: Any,
) -> dict[str, Any]:
    from cade.training.run import train_run

    start_time = time.perf_counter()
    header_lines = [
        title or settings.title,
        _format_stage_row("after domain", "videos", "steps", *_METRIC_HEADINGS.values()),
    ]

    def on_stage(stage: dict[str, Any]) -> None:
        progress.hide()
        stage_cells = escape_unprintable(stage["domain"]), stage["videos"], stage["steps"]
        click.echo(
            "\n".join(
                [
                    *header_lines,
                    _format_stage_row(
                        *stage_cells, *(_format_metric(stage[key]) for key in _METRIC_HEADINGS)
                    ),
                ]
            )
        )
        header_lines.clear()

    with ProgressBar(data_directory.name) as progress:
        context = ExecutionContext(progress, progress.report_diagnostic)
        metrics = train_run(
            data_directory, output_directory, settings, context, on_stage, **run_options
        )
    key = "auc_videos" if metrics["auc"] is None else "auc"
    click.echo(
        f"final {_METRIC_HEADINGS[key]} {_format_metric(metrics[key])}, "
        f"forgetting {_format_metric(metrics['forgetting'])}, "
        f"in {format_duration(time.perf_counter() - start_time)}\n"
    )
    return metrics


def _format_metric(value: float | None) -> str:
    return "n/a" if value is None else f"{value:.3f}"
