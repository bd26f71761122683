"""Loading of results and alerts, from memory or from files of JSON lines."""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, tzinfo
from pathlib import Path

import numpy as np

from fastad.core.alerts import Alert, Notice, decode_alert
from fastad.core.diagnostics import Diagnostic, DiagnosticCode, DiagnosticHandler, log_diagnostic
from fastad.core.frame_scores import MAX_TIMELINE_POINTS
from fastad.core.result import Result, assign_ids
from fastad.core.result_json import convert_parse_errors, decode_result, parse_json
from fastad.errors import InputError, ResultsError, get_error_message
from fastad.query.matches import Match
from fastad.review.alert_results import LoadedAlert, convert_alerts
from fastad.review.rediscovery import assign_cameras, assign_clocks
from fastad.review.result_sources import find_scanned_source
from fastad.review.search_results import convert_matches
from fastad.utils.files import StrPath
from fastad.utils.redaction import redact_message
from fastad.utils.time_options import TimeOptions

_MAX_IN_MEMORY_TIMELINE_POINTS = 100_000  # up to this limit, keep one point per second
_MESSAGE_PREFIX = '{"source": '  # of every alert and notice; it cannot occur inside a JSON string

type ResultsInput = Result | Match | Alert | Notice | StrPath
"""A `Result`, a search's `Match`, a message from a `Watch`, or a file of JSON lines."""


def load_results(
    inputs: ResultsInput | Iterable[ResultsInput],
    recorded_at: datetime | str | None = None,
    jobs: int | None = None,
    report: DiagnosticHandler = log_diagnostic,
    time_zone: tzinfo | str | None = None,
) -> list[Result]:
    """Return a result for each video stream in `inputs`, then one for each live event.

    The results have score summaries instead of per-frame scores.

    Args:
        inputs: One or more results, alerts or files of them. Notices are ignored.
        recorded_at: As for `detect`, to replace the stored start times, but not those of alerts.
        jobs: Number of worker processes that open the clips of alerts.
        report: Called for each empty file, skipped alert and ambiguous start time.
        time_zone: As for `detect`.

    Raises:
        ResultsError: A file is unreadable or invalid, or all files are empty.
        ValueError: `recorded_at` or `time_zone` is invalid.
    """
    diagnostics = list[Diagnostic]()
    items = list(_read_inputs(inputs, diagnostics.append))
    if diagnostics and not items:  # a report without events would suggest that a scan found none
        raise ResultsError(diagnostics[0].message)
    for diagnostic in diagnostics:
        report(diagnostic)
    results = [s for item in items if isinstance(item, Result) for s in _split_streams(item)]
    results = assign_cameras(
        assign_clocks(results, TimeOptions.parse(recorded_at, time_zone), report)
    )
    results += convert_matches(item for item in items if isinstance(item, Match))
    return results + convert_alerts([item for item in items if isinstance(item, LoadedAlert)], jobs)


def _split_streams(result: Result) -> Iterator[Result]:
    for stream in result.streams or [result]:
        max_points = np.clip(stream.duration, MAX_TIMELINE_POINTS, _MAX_IN_MEMORY_TIMELINE_POINTS)
        yield _restore_content_id(
            replace(
                stream,
                frames=stream.summarize(int(max_points)),
                diagnostics=result.diagnostics,
                results_path=result.results_path,
            )
        )


def _restore_content_id(result: Result) -> Result:
    """Compute the content ID, which release 0.2.0 did not store, if the file is still there."""
    if not result.recording.content_id:
        with suppress(InputError):
            if content_id := find_scanned_source(result).content_id:
                recording = replace(result.recording, content_id=content_id)
                return assign_ids(replace(result, recording=recording))
    return result


def _read_inputs(
    inputs: ResultsInput | Iterable[ResultsInput], report: DiagnosticHandler
) -> Iterator[Result | Match | LoadedAlert]:
    if isinstance(inputs, Result | Match):
        yield inputs
    elif isinstance(inputs, Alert):
        yield LoadedAlert(inputs, "")
    elif isinstance(inputs, str | os.PathLike):
        yield from _read_file(os.fspath(inputs), report)
    elif not isinstance(inputs, Notice):
        for item in inputs:
            yield from _read_inputs(item, report)


def _read_file(path: str, report: DiagnosticHandler) -> list[Result | LoadedAlert]:
    try:
        data = Path(path).read_bytes()
    except OSError as error:
        raise ResultsError(redact_message(f"{path}: {get_error_message(error)}")) from error
    with convert_parse_errors(f"{path}: "):  # PowerShell saves a command's output as UTF-16
        text = data.decode(json.detect_encoding(data))
    items = list[Result | LoadedAlert]()
    truncated_locations = []  # reported last, since an invalid file needs only its error
    for line_number, line in enumerate(text.split("\n"), 1):
        location = f"{path}, line {line_number}: "
        with convert_parse_errors(location):
            # Concatenated files have a byte-order mark before each part.
            objects, is_truncated = _parse_line(line.removeprefix("\N{BOM}").strip())
            if is_truncated:
                truncated_locations.append(location)
            for fields in objects:
                if not (isinstance(fields, dict) and "state" in fields):
                    items.append(replace(decode_result(fields), results_path=path))
                elif fields["state"] != "notice":
                    items.append(LoadedAlert(decode_alert(fields), path))
    if not items:  # `watch` prints nothing until its first event
        report(Diagnostic(DiagnosticCode.EMPTY_RESULTS, f"{path} contains no results or alerts"))
    for location in truncated_locations:
        report(
            Diagnostic(DiagnosticCode.ALERT_TRUNCATED, f"{location}a truncated alert is skipped")
        )
    return items


def _parse_line(line: str) -> tuple[list[object], bool]:
    """Return the JSON objects in `line`, and whether it also has a truncated message.

    A killed `watch` can leave an unterminated line, to which its next run appends.
    """
    try:
        return [parse_json(line)] if line else [], False
    except json.JSONDecodeError:
        head, *tails = line.split(_MESSAGE_PREFIX)
        if not _MESSAGE_PREFIX.startswith(head):
            raise
    objects = []
    for tail in tails:
        with suppress(json.JSONDecodeError):
            objects.append(parse_json(_MESSAGE_PREFIX + tail))
    return objects, bool(head) or len(objects) < len(tails)
