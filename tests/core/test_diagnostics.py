"""Tests of diagnostics: their stored form, and their route to results and callbacks."""

import json
import math
import pickle
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastad
from fastad import Diagnostic, DiagnosticCode
from fastad.core.context import ExecutionContext
from fastad.core.diagnostics import Severity, create_diagnostic_handler
from fastad.core.recording import Recording
from fastad.utils.timecodes import TimeRange

DIAGNOSTICS = st.builds(
    Diagnostic,
    st.sampled_from(DiagnosticCode),
    st.text(min_size=1),
    st.sampled_from(Severity),
    st.none() | st.text(),
    st.sampled_from([None, TimeRange(1.5, 2.25), TimeRange(3.0, math.inf)]),
)


@given(st.lists(DIAGNOSTICS, max_size=3))
def test_result_json_preserves_diagnostics(diagnostics):
    line = fastad.Result(Recording("a.mp4"), diagnostics=diagnostics).to_json()
    assert fastad.Result.from_json(line).diagnostics == diagnostics


def test_messages_of_earlier_releases_and_codes_of_later_ones_are_unspecified():
    fields = json.loads(fastad.Result.from_error("a.mp4", "no video").to_json())
    fields["diagnostics"][0]["code"] = "added_later"
    error = Diagnostic(DiagnosticCode.UNSPECIFIED, "no video", Severity.ERROR)
    assert fastad.Result.from_json(json.dumps(fields)).diagnostics == [error]
    del fields["diagnostics"]
    result = fastad.Result.from_json(json.dumps(fields | {"notices": ["old"]}))
    assert result.diagnostics == [Diagnostic(DiagnosticCode.UNSPECIFIED, "old"), error]
    assert (result.error, result.notices) == ("no video", ["old"])


def test_model_keeps_codes_without_changing_its_digest(model, tmp_path):
    warning = Diagnostic(DiagnosticCode.PARTIAL_READ, "truncated", source="a.mp4")
    model = replace(model, training_diagnostics=(warning,))
    model.save(tmp_path / "a.model")
    for restored in (fastad.load(tmp_path / "a.model"), pickle.loads(pickle.dumps(model))):
        assert (restored.diagnostics[0], restored.caveats[0]) == (warning, "a.mp4: truncated")
    stored_notice = Diagnostic(DiagnosticCode.UNSPECIFIED, "a.mp4: truncated")
    old_model = replace(model, training_diagnostics=(stored_notice,))
    assert old_model.compute_digest() == model.compute_digest()


def test_unreadable_input_has_an_error_diagnostic(model, tmp_path):
    (result,) = fastad.detect_all(tmp_path / "missing.mp4", model, jobs=1)
    assert result.diagnostics == [
        Diagnostic(DiagnosticCode.INPUT_FAILED, result.error, Severity.ERROR)
    ]


def test_context_raises_reports_or_logs_a_failure(caplog):
    error, problems = fastad.InputError("a.mp4", "no video"), []
    with pytest.raises(fastad.InputError):
        ExecutionContext(fail_fast=True).report_failure(error)
    ExecutionContext(report=create_diagnostic_handler(problems.append)).report_failure(error)
    assert [(problem.name, problem.cause) for problem in problems] == [("a.mp4", "no video")]
    assert caplog.messages == []
    ExecutionContext().report_failure(error)
    assert caplog.messages == ["a.mp4: no video"]


def test_logged_text_is_escaped(caplog):
    ExecutionContext().report_failure(fastad.InputError("a\udcff\x1b[2J\n.mp4", "no video"))
    assert caplog.messages == [r"a\udcff\x1b[2J\n.mp4: no video"]
