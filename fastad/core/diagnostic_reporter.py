"""The errors and notices of a scan's results, with each camera's repetitions counted."""

import re
from collections import defaultdict
from collections.abc import Hashable
from dataclasses import replace
from typing import NamedTuple

from fastad.core.diagnostics import Diagnostic, DiagnosticCode, DiagnosticHandler
from fastad.core.result import Result
from fastad.core.timelines import ends_timeline, get_timeline_key

_MAX_SIMILAR_NOTICES = 3
_NUMBERS = re.compile(r"\d(?:.*\d)?(?: more)?")  # with the text between, such as a list of times


class _Notice(NamedTuple):
    path: str
    camera_name: str
    diagnostic: Diagnostic


class DiagnosticReporter:
    """Passes each error to `report` at once, and the notices of a timeline when it ends."""

    def __init__(self, report: DiagnosticHandler) -> None:
        self._report = report
        self._notices = defaultdict[Hashable, list[_Notice]](list)  # by timeline
        self._first_timelines: dict[tuple[int | None, Diagnostic], Hashable] = {}  # by view

    def add_result(self, result: Result) -> None:
        """Add the diagnostics of `result`. A model's are reported only for its first camera."""
        key, camera = get_timeline_key(result), result.camera
        view, camera_name = (camera.view, camera.name) if camera else (None, None)
        for diagnostic in result.diagnostics:
            is_repeated = (
                diagnostic in result.model_diagnostics
                or diagnostic.code is DiagnosticCode.QUICK_UNAVAILABLE
            ) and self._first_timelines.setdefault((view, diagnostic), key) != key
            if not (diagnostic.is_error or is_repeated):
                notice = _Notice(result.path, camera_name or result.path, diagnostic)
                self._notices[key].append(notice)
        if ends_timeline(result):
            self._report_notices(self._notices.pop(key, []))
        for diagnostic in result.diagnostics:
            if diagnostic.is_error:
                self._report(_assign_source(diagnostic, result.path))

    def flush(self) -> None:
        """Report the notices of the timelines that have not ended."""
        for key in list(self._notices):
            self._report_notices(self._notices.pop(key))

    def _report_notices(self, notices: list[_Notice]) -> None:
        """Report one camera's `notices`, and of those that differ only in numbers the first few."""
        groups = defaultdict[str, dict[str, list[_Notice]]](dict)
        for notice in notices:
            message = str(notice.diagnostic)
            groups[_NUMBERS.sub("", message)].setdefault(message, []).append(notice)
        for group in groups.values():
            repetitions = list(group.values())
            for (path, camera_name, diagnostic), *others in repetitions[:_MAX_SIMILAR_NOTICES]:
                source = f"{camera_name} ({len(others) + 1:,} files)" if others else path
                self._report(_assign_source(diagnostic, source))
            if omitted_count := sum(map(len, repetitions[_MAX_SIMILAR_NOTICES:])):
                message = f"{omitted_count:,} more like the last, which `detect --json` lists"
                self._report(replace(diagnostic, message=message, source=notices[0].camera_name))


def _assign_source(diagnostic: Diagnostic, source: str) -> Diagnostic:
    return replace(diagnostic, message=str(diagnostic), source=source)
