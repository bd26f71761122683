"""Batch detection for the CLI: results stream as they finish, and a failed input stops no other."""

import sys
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import ExitStack, closing

import click

from fastad.batch import pipeline
from fastad.batch.top_events import select_top_events
from fastad.catalog.input_filter import find_input_sources
from fastad.cli.options import convert_value_errors, list_region_arguments
from fastad.cli.output_checks import check_output_directory, check_output_file
from fastad.cli.output_config import OutputConfig
from fastad.cli.review_writer import ReviewWriter
from fastad.cli.terminal import ProgressBar, print_diagnostic, report_diagnostic
from fastad.cli.timeline_printer import TimelinePrinter
from fastad.core.config import FitConfig, RecognitionConfig, ScanConfig
from fastad.core.context import ExecutionContext
from fastad.core.diagnostic_reporter import DiagnosticReporter
from fastad.core.result import Result
from fastad.core.scores_csv import format_scores_header, write_scores
from fastad.model import Model
from fastad.utils.files import atomic_write

_RESUME_HINT_MIN_BYTES = 2**30


def run_detection(
    inputs: Sequence[str],
    model: Model | None,
    model_path: str | None,
    fit_config: FitConfig,
    scan_config: ScanConfig,
    recognition_config: RecognitionConfig,
    output_config: OutputConfig,
) -> int:
    """Detect events in `inputs`, print the results and write the requested outputs.

    Args:
        inputs: Paths of videos or directories, or glob patterns.
        model: The model to score with, or None to fit one per view on the inputs.
        model_path: The file of `model`, which no output may overwrite.
        fit_config: Settings that train the models, or adjust `model`.
        scan_config: Settings of the scan.
        recognition_config: What to recognize in the tracks.
        output_config: The requested outputs.

    Returns:
        The exit status, as for `print_and_write_results`.
    """
    sources = find_input_sources(inputs, report_diagnostic)
    input_names = [source.name for source in sources]

    def scan_sources(progress: ProgressBar) -> Generator[Result]:
        context = ExecutionContext(progress, progress.report_diagnostic)
        with convert_value_errors():
            results = pipeline.scan_recordings(
                sources, model, fit_config, scan_config, context, recognition_config
            )
        if scan_config.resume is not None:
            check_output_directory(str(scan_config.resume))
        elif (
            len(sources) > 1
            and sum(source.size_bytes for source in sources) > _RESUME_HINT_MIN_BYTES
        ):
            print_diagnostic(
                "note", "with --resume DIR, a scan this long can be interrupted and resumed"
            )
        return results

    return print_and_write_results(
        scan_sources,
        input_names,
        [model_path, *list_region_arguments(fit_config)],
        output_config,
        scan_config,
    )


def print_and_write_results(
    scan_fn: Callable[..., Generator[Result]],
    input_names: Sequence[str],
    other_input_paths: Sequence[str | None],
    output_config: OutputConfig,
    scan_config: ScanConfig,
) -> int:
    """Run a scan, print its results, and write the scores, report and clips.

    Args:
        scan_fn: Takes a `progress` callback and yields the results. It is called after the output
            paths have been validated.
        input_names: Names of the scanned inputs, which no output may overwrite.
        other_input_paths: Further files that no output may overwrite. None entries are ignored.
        output_config: The requested outputs.
        scan_config: Supplies `top`, and the frame rate and job count for the report and clips.

    Returns:
        The exit status: 1 if an input was incomplete or an export failed, otherwise 0.
    """
    as_json, scores_path = output_config.as_json, output_config.scores
    if scores_path is not None:
        check_output_file(scores_path, [*input_names, *other_input_paths, *output_config.verdicts])
    # With a scheduler, --jobs applies to the cluster, but export is local.
    job_count = scan_config.jobs if scan_config.scheduler is None else None
    review_writer = ReviewWriter(output_config, input_names, other_input_paths, job_count)
    printer = None if as_json else TimelinePrinter(len(input_names), scan_config.top)
    diagnostic_reporter, summaries, is_complete = DiagnosticReporter(report_diagnostic), [], True

    def print_results(results: Iterable[Result]) -> Generator[Result]:
        """Yield `results` after writing the outputs that need them before `top` is applied."""
        scores_file = None
        for result in results:
            progress_bar.hide()
            if printer:
                printer.add_result(result)
            diagnostic_reporter.add_result(result)
            if scores_path is not None and result.frame_count:
                if scores_file is None:  # opened lazily: no results must not replace an old file
                    scores_file = stack.enter_context(
                        atomic_write(
                            scores_path, "w", encoding="utf-8", errors="surrogateescape", newline=""
                        )
                    )
                    scores_file.write(format_scores_header(result))
                write_scores(result, scores_file)
            yield result

    with ExitStack() as stack:
        # These also run after Ctrl-C or an error, to show what was found until then.
        stack.callback(diagnostic_reporter.flush)
        if printer:
            stack.callback(printer.flush)
        label = input_names[0] if len(input_names) == 1 else f"{len(input_names)} inputs"
        progress_bar = stack.enter_context(ProgressBar(label))
        results = stack.enter_context(closing(scan_fn(progress=progress_bar)))
        review_writer.check_verdicts(input_names, scan_config.fps)
        top = scan_config.top if as_json or review_writer.is_enabled else None
        for result in stack.enter_context(closing(select_top_events(print_results(results), top))):
            if as_json:
                click.echo(result.to_json())
            summaries += review_writer.summarize_result(result)
            is_complete &= result.complete
    if printer and printer.event_count and not review_writer.is_enabled and sys.stderr.isatty():
        click.echo("\nTo watch them, add --report report.html", err=True)
    # A run that read no input must not replace an existing report.
    if not any(summary.camera for summary in summaries):
        if output_config.recap is not None:
            print_diagnostic("note", f"no input was read, so {output_config.recap} is not written")
        return int(not is_complete)
    return review_writer.write(summaries) | (not is_complete)
