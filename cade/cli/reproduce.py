"""The `cade.reproduce` command, which rebuilds the tables of the CADE paper."""

from collections import defaultdict
from pathlib import Path
from typing import Any

import click

from cade.cli import options
from cade.data.loader import load
from cade.errors import DataError
from cade.reproduction import grid
from cade.reproduction.tables import format_tables
from cade.settings import BASE_NAMES
from fastad.extension.commands import Command, ProgressBar, create_jobs_option, format_duration
from fastad.extension.utils import ExecutionContext, WorkerPool, atomic_write


@click.command(cls=Command)
@click.option(
    "--data", multiple=True, required=True, metavar="DIR", help="A dataset. May be repeated."
)
@click.option(
    "--out", default="runs/paper", show_default=True, metavar="DIR", help="Output directory."
)
@click.option(
    "--table",
    "tables",
    multiple=True,
    type=click.IntRange(1, 5),
    metavar="N",
    help="Only this table.",
)
@click.option(
    "--base",
    "bases",
    multiple=True,
    type=click.Choice(BASE_NAMES, case_sensitive=False),
    help="Only this base model.",
)
@click.option(
    "--seeds",
    type=click.IntRange(1, 100),
    metavar="N",
    help="Seeds per experiment.  [default: 3; 1 for rtfm and urdmu on the cpu preset]",
)
@options.setting_options("preset", "epochs", "batch", "precision", "clusters")
@options.device_option
@create_jobs_option("Concurrent runs.  [default: one per core]")
@options.scheduler_option
def command(
    data: tuple[str, ...],
    out: str,
    tables: tuple[int, ...],
    bases: tuple[str, ...],
    seeds: int | None,
    device: str,
    jobs: int | None,
    scheduler: str | None,
    **setting_values: Any,
) -> None:
    """Rebuild Tables 1 to 5 of the CADE paper. A rerun skips finished runs.

    Example: python -m cade.reproduce --data shanghaitech/ --data ucf-crime/
    """
    common_settings, output_directory = options.parse_settings(setting_values), Path(out).absolute()
    options.check_dependencies()
    results, tables = defaultdict(list), tables or tuple(grid.TABLE_VARIANTS)
    with ProgressBar(out) as progress:
        datasets = {Path(directory).resolve().name: load(directory, progress) for directory in data}
        if len(datasets) < len(data):
            raise DataError(
                f"the --data directories must have distinct names, got {', '.join(data)}"
            )
        trials = grid.build_trials(
            datasets, tables, bases or BASE_NAMES, seeds, common_settings, output_directory, device
        )
        if not trials:
            raise DataError(
                "nothing to run: Tables 1, 3 and 4 need scenes, 2 needs none, and 3 to 5 need mist"
            )
        pool = WorkerPool(jobs, scheduler)
        with ExecutionContext(progress, progress.report_diagnostic).start_workers(pool):
            trial_results = pool.map(
                grid.run_trial, trials, get_name=lambda trial: str(trial.output_directory)
            )
            for completed_count, trial in enumerate(trials):
                progress(f"{len(trials)} runs", completed_count / len(trials))
                results[trial.experiment_key].append(next(trial_results))
    total_seconds = sum(run["seconds"] for runs in results.values() for run in runs)
    duration = format_duration(total_seconds)
    markdown = (
        "Mean ± standard deviation over seeds and domain orders; the paper's mean in brackets.\n"
        f"{len(trials)} runs on the {common_settings.preset} preset trained for {duration}"
        f" in all, each on one thread.\n\n{format_tables(datasets, set(tables), results)}"
    )
    with atomic_write(output_directory / "tables.md", "w", encoding="utf-8") as file:
        print(markdown, file=file)
    click.echo(markdown)
