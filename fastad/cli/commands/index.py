"""The `index` subcommand."""

import shlex
import sys
import time
from typing import TYPE_CHECKING

import click

import fastad
from fastad.cli import options as shared
from fastad.cli.common import StrictCommand
from fastad.cli.output_checks import check_output_directory
from fastad.cli.terminal import ProgressBar, report_diagnostic
from fastad.utils.allocator import enable_huge_pages, suspend_garbage_collection
from fastad.utils.text import escape_unprintable, format_count
from fastad.utils.timecodes import format_duration

if TYPE_CHECKING:
    from fastad.batch.index_builder import IndexSummary
    from fastad.core.config import FitConfig, RecognitionConfig, ScanConfig


@click.command(cls=StrictCommand)
@click.argument("inputs", nargs=-1, metavar="INPUT...")
@click.option("-o", "--output", "resume", required=True, metavar="DIR", help="The index directory.")
@shared.model_option
@click.option(
    "--verdicts",
    multiple=True,
    metavar="CSV",
    help="Store these verdicts from a report in the index. INPUT is then optional.",
)
@click.option(
    "--embed",
    is_flag=True,
    help="Then embed and label the tracks, for a search by text, example or label. INPUT is then "
    "optional. Requires fastad[cade].",
)
@click.option(
    "--reembed",
    is_flag=True,
    help="Like --embed, but replace all embeddings, as a new --encoder requires.",
)
@shared.encoder_options
@shared.time_options
@shared.input_options
@shared.quick_option
@shared.tuning_options
@shared.training_options
@shared.pass_configs("fit_config", "scan_config", "recognition_config")
def index(
    inputs: tuple[str, ...],
    model_path: str | None,
    verdicts: tuple[str, ...],
    embed: bool,
    reembed: bool,
    fit_config: FitConfig,
    scan_config: ScanConfig,
    recognition_config: RecognitionConfig,
) -> None:
    """Scan each INPUT once, and keep everything that moved for `fastad search`.

    Run it again to add new footage. The directory is the same as that of `detect --resume`.

    Example: fastad index /mnt/recorder -o recorder.index
    """
    embed |= reembed
    if not (inputs or verdicts or embed):
        raise click.UsageError("specify an INPUT to scan, --embed, or --verdicts to store.")
    if embed:
        from fastad.recognition.plugins import load_plugin

        load_plugin()  # so that a missing extra is reported before the scan
    elif recognition_config != type(recognition_config)():
        raise click.UsageError("--encoder and --device require --embed.")
    directory = str(scan_config.resume)
    check_output_directory(directory)
    has_errors = bool(inputs) and _scan_inputs(inputs, model_path, fit_config, scan_config)
    if verdicts:
        from fastad.review.verdict_import import import_verdicts

        verdict_count = import_verdicts(directory, verdicts, report_diagnostic)
        click.echo(f"{format_count(verdict_count, 'verdict')} stored")
    if embed:
        _embed_tracks(directory, reembed, recognition_config, scan_config.jobs)
    sys.exit(has_errors)


def _embed_tracks(
    directory: str, reembed: bool, config: RecognitionConfig, jobs: int | None
) -> None:
    start_time = time.perf_counter()
    with ProgressBar(directory) as progress_bar:
        summary = fastad.embed_tracks(
            directory,
            encoder=config.encoder,
            device=config.device,
            reembed=reembed,
            jobs=jobs,
            progress=progress_bar,
        )
    totals = f"{format_count(summary.embedded_count, 'track')} embedded"
    if count := summary.thumbnail_count:
        totals += f" ({count:,} from thumbnails, for lack of footage)"
    totals += f", {summary.unchanged_count:,} already embedded"
    if count := summary.missing_count:
        totals += f", {count:,} not embedded (no picture, or added meanwhile)"
    click.echo(f"{totals}; done in {format_duration(time.perf_counter() - start_time)}")


def _scan_inputs(
    inputs: tuple[str, ...], model_path: str | None, fit_config: FitConfig, scan_config: ScanConfig
) -> bool:
    """Update the index, print its summary, and return whether an input was incomplete."""
    start_time, directory = time.perf_counter(), str(scan_config.resume)
    enable_huge_pages()
    with suspend_garbage_collection():
        from fastad.batch.index_builder import update_index
        from fastad.core.context import ExecutionContext

        model = None if model_path is None else fastad.load(model_path)
    with ProgressBar(directory) as progress_bar, shared.convert_value_errors():
        context = ExecutionContext(progress_bar, progress_bar.report_diagnostic)
        summary = update_index(inputs, model, fit_config, scan_config, context)
    click.echo(_format_summary(summary, time.perf_counter() - start_time))
    if summary.cameras and sys.stderr.isatty():
        command = escape_unprintable(shlex.join(["fastad", "search", directory]))
        click.echo(f"\nTo see what moved: {command} --report report.html", err=True)
    return bool(summary.errors)


def _format_summary(summary: IndexSummary, elapsed_seconds: float) -> str:
    from fastad.cli.formatting import format_table

    rows = [("camera", "files", "footage", "tracks", "events")] + [
        (
            camera.name,
            f"{camera.recording_count:,}",
            format_duration(camera.seconds),
            f"{camera.track_count:,}",
            f"{camera.event_count:,}",
        )
        for camera in summary.cameras
    ]
    totals = f"{summary.scanned_count:,} scanned, {summary.unchanged_count:,} already indexed"
    totals += f", {len(summary.errors):,} incomplete" * bool(summary.errors)
    table = f"{format_table(rows, '<>>>>')}\n\n" * bool(summary.cameras)
    return f"{table}{totals}; done in {format_duration(elapsed_seconds)}"
