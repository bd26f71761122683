"""The `report` subcommand."""

import sys
from typing import TYPE_CHECKING

import click

from fastad.cli import options as shared
from fastad.cli.common import StrictCommand
from fastad.cli.terminal import report_diagnostic

if TYPE_CHECKING:
    from fastad.cli.output_config import OutputConfig


@click.command("report", cls=StrictCommand)
@click.argument("results", nargs=-1, required=True, metavar="RESULTS...")
@click.option("-o", "--output", "report", metavar="HTML", help="The report to write.")
@shared.recap_option
@shared.review_options
@shared.jobs_option
@shared.pass_configs("output_config")
def report_results(
    results: tuple[str, ...],
    recorded_at: str | None,
    time_zone: str | None,
    jobs: int | None,
    output_config: OutputConfig,
) -> None:
    """Build a report, a recap or clips from the --json output of `detect` or `watch`.

    Paths in RESULTS are resolved against the working directory, then its own directory.

    Example: fastad report events.jsonl -o lobby.html
    """
    from fastad.cli.review_writer import ReviewWriter
    from fastad.review.loading import load_results

    if not output_config.has_review_output:
        raise click.UsageError(
            "specify a report file with -o, a video with --recap, or a directory with --clips."
        )
    with shared.convert_value_errors():
        loaded = load_results(results, recorded_at, jobs, report_diagnostic, time_zone)
    review_writer = ReviewWriter(output_config, [result.path for result in loaded], results, jobs)
    sys.exit(review_writer.write(loaded))
