"""Export of the HTML report, the clips and the recap that the command-line options request."""

import os
from collections.abc import Sequence
from itertools import combinations

import click

import fastad
from fastad.cli.options import check_clip_options, convert_value_errors
from fastad.cli.output_checks import (
    check_output_directory,
    check_output_file,
    check_parent_directory,
)
from fastad.cli.output_config import OutputConfig
from fastad.cli.terminal import ProgressBar
from fastad.review.search_info import SearchInfo
from fastad.utils.timecodes import format_duration


class ReviewWriter:
    """Validates the report, clip and recap options before a scan, and writes the outputs after.

    Args:
        config: The requested outputs.
        video_paths: The input videos, which no output may overwrite.
        other_input_paths: Further files that none may overwrite. None entries are ignored.
        job_count: Number of worker processes, or None for one per core.

    Attributes:
        is_enabled: Whether any of those outputs was requested.
    """

    def __init__(
        self,
        config: OutputConfig,
        video_paths: Sequence[str],
        other_input_paths: Sequence[str | None],
        job_count: int | None,
    ) -> None:
        check_clip_options()
        self._config, self._job_count = config, job_count
        self.is_enabled = config.has_review_output
        input_paths = [*video_paths, *other_input_paths, *config.verdicts]
        if config.report is not None:
            check_output_file(config.report, input_paths)
        if config.recap is not None:
            from fastad.review.recap import check_recap_path

            with convert_value_errors():
                check_recap_path(config.recap, input_paths)
            check_parent_directory(config.recap)
        _check_distinct_outputs(config)
        if self._config.clips is not None:
            check_output_directory(self._config.clips)
        if self._config.verdicts and not self.is_enabled:
            raise click.UsageError("--verdicts requires --clips, --recap or --report.")

    def check_verdicts(self, video_paths: Sequence[str], fps: float | None) -> None:
        """Raise LabelError if the verdicts do not match `video_paths`, read at `fps`."""
        if self._config.verdicts:
            from fastad.review.verdict_assignment import check_verdicts

            check_verdicts(self._config.verdicts, video_paths, fps)

    def summarize_result(self, result: fastad.Result) -> list[fastad.Result]:
        """Return the streams of `result` without their per-frame scores, or none if disabled."""
        if not self.is_enabled:
            return []
        from fastad.review.loading import load_results

        return load_results(result)

    def write(self, results: list[fastad.Result], search: SearchInfo | None = None) -> int:
        """Write the requested outputs of `results`, and return 1 on any error, otherwise 0.

        With `search`, the events of `results` are its matches.
        """
        from fastad.core.context import ExecutionContext
        from fastad.review.clip_planning import write_clips
        from fastad.review.recap import write_recap
        from fastad.review.report import write_report

        config, reported_messages = self._config, set[str]()

        def report_once(diagnostic: fastad.Diagnostic) -> None:
            """Skip repetitions, since the outputs read the same files."""
            if str(diagnostic) not in reported_messages:
                reported_messages.add(str(diagnostic))
                progress_bar.report_diagnostic(diagnostic)

        with ProgressBar(config.report or config.clips or config.recap or "") as progress_bar:
            context = ExecutionContext(progress_bar, report_once)
            if config.report is not None:
                write_report(
                    results,
                    config.report,
                    context,
                    verdicts=config.verdicts,
                    jobs=self._job_count,
                    search=search,
                )
                progress_bar.print_diagnostic("report", config.report)
            if config.clips is not None:
                clip_paths = write_clips(
                    results,
                    config.clips,
                    context,
                    verdicts=config.verdicts,
                    lead=config.lead,
                    draw=config.draw,
                    clock=config.clock,
                    jobs=self._job_count,
                )
                progress_bar.print_diagnostic("clips", f"{len(clip_paths)} in {config.clips}")
            if config.recap is not None and (
                seconds := write_recap(
                    results,
                    config.recap,
                    context,
                    verdicts=config.verdicts,
                    lead=config.lead,
                    jobs=self._job_count,
                )
            ):
                summary = f"{config.recap}, {format_duration(seconds)}"
                progress_bar.print_diagnostic("recap", summary)
        return int(progress_bar.has_reported_error)


def _check_distinct_outputs(config: OutputConfig) -> None:
    names = "report", "recap", "scores", "clips"
    paths = [(name, path) for name in names if (path := getattr(config, name))]
    for (name, path), (other_name, other_path) in combinations(paths, 2):
        if os.path.realpath(path) == os.path.realpath(other_path):
            raise click.UsageError(
                f"--{name} and --{other_name} must differ, got {other_path!r} for both."
            )
