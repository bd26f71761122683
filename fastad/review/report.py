"""The HTML report."""

from collections.abc import Callable, Iterable, Iterator
from datetime import datetime, tzinfo
from functools import partial

from fastad.core.context import ExecutionContext
from fastad.core.diagnostics import Diagnostic, DiagnosticCode
from fastad.core.result import Result
from fastad.core.timelines import build_timelines
from fastad.errors import InputError
from fastad.review.loading import ResultsInput, load_results
from fastad.review.page import render_page
from fastad.review.report_items import select_items, select_matches
from fastad.review.report_media import MediaLoader
from fastad.review.search_info import SearchInfo
from fastad.review.search_results import convert_search_result, describe_search, to_search_result
from fastad.review.verdict_assignment import assign_verdicts
from fastad.sources.discovery import check_safe_to_overwrite
from fastad.utils.files import StrPath, atomic_write, check_not_protected_file, to_path_list
from fastad.utils.progress import NoteCallback, ProgressCallback, ignore_progress
from fastad.utils.worker_pool import WorkerPool

MAX_REPORT_BYTES = 24_000_000
_BASE64_EXPANSION_RATIO = 4 / 3


def report(
    results: ResultsInput | Iterable[ResultsInput],
    path: StrPath,
    *,
    verdicts: StrPath | Iterable[StrPath] = (),
    recorded_at: datetime | str | None = None,
    time_zone: tzinfo | str | None = None,
    jobs: int | None = None,
    progress: ProgressCallback = ignore_progress,
    on_problem: Callable[[InputError], None] | None = None,
    on_note: NoteCallback | None = None,
) -> None:
    """Write a self-contained HTML page for reviewing events.

    Events whose video cannot be read are listed without a preview, and the page gives the cause.

    Args:
        results: One or more `Result`s, `Alert`s, or files that `fastad detect --json` or
            `fastad watch --json` printed; or a `SearchResult`, or some of its matches.
        path: Output file.
        verdicts: One or more verdict files to show on the page.
        recorded_at: As for `detect`. It replaces the stored start times.
        time_zone: As for `detect`.
        jobs: Number of worker processes. None selects it automatically.
        progress: Called with a stage name and the completed fraction.
        on_problem: Called with the error of each unreadable input. By default, they are logged.
        on_note: Called with the text of each warning. By default, they are logged.

    Raises:
        LabelError: A verdict file is invalid or does not match the results.
        ResultsError: A results file is unreadable or invalid.
        ValueError: `path` is an input or a verdict file.
    """
    context = ExecutionContext.from_callbacks(progress, on_problem, on_note)
    if isinstance(results, Iterator):
        results = list(results)
    if (search_result := to_search_result(results)) is None:
        loaded_results = load_results(results, recorded_at, jobs, context.report, time_zone)
        write_report(loaded_results, path, context, verdicts=verdicts, jobs=jobs)
        return
    loaded_results, search = convert_search_result(search_result), describe_search(search_result)
    write_report(loaded_results, path, context, verdicts=verdicts, jobs=jobs, search=search)


def write_report(
    results: list[Result],
    path: StrPath,
    context: ExecutionContext,
    *,
    verdicts: StrPath | Iterable[StrPath],
    jobs: int | None,
    search: SearchInfo | None = None,
) -> None:
    """Implement `report` for the `results` of `load_results`, reporting to `context`.

    With `search`, the events of `results` are its matches.
    """
    verdicts = [*(search.verdict_paths if search else ()), *to_path_list(verdicts)]
    check_safe_to_overwrite(
        path, [*verdicts, *(name for r in results for name in (r.path, r.results_path))]
    )
    check_not_protected_file(path)
    timelines = build_timelines(results)
    items, notes = select_matches(results, search.ranks) if search else select_items(timelines)
    verdicts_by_result = assign_verdicts(verdicts, results, context.report)
    for note in notes:
        context.report(Diagnostic(DiagnosticCode.REPORT_TRUNCATED, note))
    render = partial(render_page, results, timelines, items, notes, verdicts_by_result, search)
    budget_bytes = (
        MAX_REPORT_BYTES - len(render([b""] * len(timelines)))
    ) / _BASE64_EXPANSION_RATIO
    with context.start_workers(WorkerPool(jobs)) as context:
        media = MediaLoader(budget_bytes, context, search)
        camera_pictures = media.create_camera_pictures(timelines)
        media.attach_previews(items)
    with atomic_write(path) as file:
        file.write(render(camera_pictures))
