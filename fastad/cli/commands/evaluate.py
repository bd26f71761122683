"""The `eval` subcommand."""

import sys
from typing import TYPE_CHECKING

import click

import fastad
from fastad.cli import formatting
from fastad.cli import options as shared
from fastad.cli.common import StrictCommand
from fastad.cli.terminal import ProgressBar, report_diagnostic

if TYPE_CHECKING:
    from fastad.core.config import RecognitionConfig, ScanConfig


@click.command("eval", cls=StrictCommand)
@shared.inputs_argument
@shared.input_options
@click.option(
    "--model", "model_path", required=True, metavar="MODEL", help="The model to evaluate."
)
@click.option(
    "--labels",
    required=True,
    metavar="PATH",
    help="A labels.csv, UCSD's .m file, or ShanghaiTech's or Avenue's label directory.",
)
@click.option("--masks", metavar="PATH", help="Pixel masks: an .npz file or a dataset's directory.")
@shared.json_option
@shared.recognition_options
@shared.pass_configs("scan_config", "recognition_config")
def evaluate(
    inputs: tuple[str, ...],
    model_path: str,
    labels: str,
    masks: str | None,
    as_json: bool,
    scan_config: ScanConfig,
    recognition_config: RecognitionConfig,
) -> None:
    """Evaluate a model against ground-truth labels.

    Example: fastad eval test/ --model lobby.model --labels labels.csv
    """
    from fastad.core.context import ExecutionContext
    from fastad.evaluation.evaluate import evaluate_model

    model = fastad.load(model_path)
    with ProgressBar(model_path) as progress_bar:
        context = ExecutionContext(progress_bar, progress_bar.report_diagnostic)
        evaluation = evaluate_model(
            inputs, model, labels, masks, scan_config, context, recognition_config
        )
    for diagnostic in evaluation.diagnostics:
        report_diagnostic(diagnostic)
    click.echo(evaluation.to_json() if as_json else formatting.format_evaluation(evaluation))
    sys.exit(bool(evaluation.errors))
