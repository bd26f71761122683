"""The `fit` subcommand."""

import sys
from typing import TYPE_CHECKING

import click

import fastad
from fastad.cli import formatting
from fastad.cli import options as shared
from fastad.cli.common import StrictCommand
from fastad.cli.terminal import ProgressBar, report_diagnostic

if TYPE_CHECKING:
    from fastad.core.config import FitConfig, RecognitionConfig, ScanConfig


@click.command(cls=StrictCommand)
@click.argument("inputs", nargs=-1, metavar="INPUT...")
@click.option("-o", "--output", required=True, metavar="MODEL", help="The model file to write.")
@click.option("--model", "model_path", metavar="MODEL", help="The model that --verdicts update.")
@shared.verdicts_option
@shared.time_range_options
@shared.time_options
@shared.input_options
@click.option(
    "--embed",
    "--appearance",
    "appearance",
    is_flag=True,
    help="Also store what normal objects look like, for --appearance and --alert-on in scans.",
)
@shared.encoder_options
@shared.tuning_options
@shared.training_options
@shared.pass_configs("fit_config", "scan_config", "recognition_config")
def fit(
    inputs: tuple[str, ...],
    output: str,
    model_path: str | None,
    verdicts: tuple[str, ...],
    fit_config: FitConfig,
    scan_config: ScanConfig,
    recognition_config: RecognitionConfig,
) -> None:
    """Train a model on normal video, or update one from verdicts on its events.

    With --verdicts, events marked normal are suppressed, and those marked as incidents are still
    detected. With --model too, only the marked events are read, and INPUT may select the videos.

    \b
    Example: fastad fit quiet_week/ -o lobby.model
    Example: fastad fit --model lobby.model --verdicts verdicts.csv -o better.model
    """  # noqa: D301 (click needs a real backspace character)
    from fastad.batch.fitting import fit_model
    from fastad.catalog.input_filter import find_input_sources
    from fastad.cli.output_checks import check_output_file
    from fastad.core.context import ExecutionContext

    if not verdicts and (model_path or not inputs):
        raise click.UsageError(
            "specify INPUT to train on, or --model and --verdicts to update a model."
        )
    if not (inputs or model_path):
        raise click.UsageError(
            "--verdicts requires --model, or the INPUT that was scanned without one."
        )
    if verdicts and {scan_config.start, scan_config.end, scan_config.scheduler} != {None}:
        raise click.UsageError("--start, --end and --scheduler cannot be used with --verdicts.")
    if verdicts and (recognition_config.appearance or recognition_config.encoder is not None):
        raise click.UsageError("--embed and --encoder cannot be used with --verdicts.")
    model = None if model_path is None else fastad.load(model_path)
    sources = find_input_sources(inputs, report_diagnostic)
    with shared.convert_value_errors():
        scan_config.time_options.read_explicit_times([source.name for source in sources])
    other_input_paths = [model_path, *verdicts, *shared.list_region_arguments(fit_config)]
    check_output_file(output, [*(source.name for source in sources), *other_input_paths])
    correction = None
    with ProgressBar(output) as progress_bar:
        context = ExecutionContext(progress_bar, progress_bar.report_diagnostic)
        if verdicts:
            from fastad.feedback.correction import correct_model

            correction = correct_model(model, verdicts, sources, fit_config, scan_config, context)
            model = correction.model
        else:
            model = fit_model(sources, fit_config, scan_config, recognition_config, context)
    model.save(output)
    for diagnostic in (correction or model).diagnostics:
        report_diagnostic(diagnostic)
    click.echo(
        formatting.format_correction(output, correction)
        if correction
        else formatting.format_fit_summary(output, model)
    )
    sys.exit(progress_bar.has_reported_error)
