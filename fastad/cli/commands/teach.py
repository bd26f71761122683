"""The `teach` subcommand."""

from typing import TYPE_CHECKING

import click

import fastad
from fastad.cli import options as shared
from fastad.cli.common import StrictCommand
from fastad.cli.output_checks import check_output_directory
from fastad.cli.terminal import ProgressBar
from fastad.utils.text import escape_unprintable, format_count

if TYPE_CHECKING:
    from fastad.core.config import RecognitionConfig
    from fastad.teaching.api import TeachSummary

_NOUNS = {"incident": "incident", "normal": "normal verdict", "ordinary": "ordinary moment"}


@click.command(cls=StrictCommand)
@click.argument("directory", metavar="DIR")
@click.option("-o", "--output", required=True, metavar="RUN", help="The run directory to write.")
@click.option("--from", "ranker", metavar="RUN", help="Add DIR to this run, which is not modified.")
@click.option(
    "--verdicts",
    multiple=True,
    metavar="CSV",
    help="First store these verdicts from a report in the index.",
)
@click.option(
    "--model",
    "model_path",
    metavar="MODEL",
    help="Scan with this what the index has no scan of, such as the clips of `fastad watch`.",
)
@shared.encoder_options
@shared.pass_configs("recognition_config")
def teach(
    directory: str,
    output: str,
    verdicts: tuple[str, ...],
    model_path: str | None,
    recognition_config: RecognitionConfig,
) -> None:
    """Learn your incidents from the verdicts in the index DIR, for `--ranker RUN`.

    Run it again when you have more verdicts. It requires the cade extra.

    Example: fastad teach gate.index --verdicts gate.csv -o runs/gate
    """
    from fastad.core.context import ExecutionContext
    from fastad.teaching.api import teach_run

    check_output_directory(output)
    model = None if model_path is None else fastad.load(model_path)
    with ProgressBar(output) as progress_bar:
        context = ExecutionContext(progress_bar, progress_bar.report_diagnostic)
        summary = teach_run(directory, output, verdicts, model, recognition_config, context)
    click.echo(_format_summary(output, summary))


def _format_summary(output: str, summary: TeachSummary) -> str:
    from fastad.teaching.api import MIN_ESTIMATE_COUNT

    totals = {kind: format_count(summary.counts.get(kind, 0), _NOUNS[kind]) for kind in _NOUNS}
    lines = ["{}: learned from {}, {} and {}".format(escape_unprintable(output), *totals.values())]
    if count := summary.inherited_count:
        lines.append(f"The parent run had already learned {format_count(count, 'verdict')}.")
    if summary.skipped:
        lines.append(f"It could not use {format_count(len(summary.skipped), 'verdict')}.")
    results = [f"{count} of {totals[kind]}" for kind, count in summary.fired_counts.items()]
    lines.append(
        f"In cross-validation, it fired on {', '.join(results)}."
        if results
        else f"An estimate of its accuracy needs {MIN_ESTIMATE_COUNT} incidents at different times."
    )
    return "\n".join(lines)
