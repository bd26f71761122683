"""`Diagnostic`: a warning, or a failure that does not stop the call that reports it."""

import logging
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from enum import StrEnum, auto
from typing import Self, override

from fastad.errors import InputError
from fastad.schemas.diagnostics import DiagnosticRangeSchema, DiagnosticSchema
from fastad.utils.logs import log_message
from fastad.utils.timecodes import TimeRange


class Severity(StrEnum):
    """How much a diagnostic matters. An error means that some input or output was lost."""

    INFO = auto()
    WARNING = auto()
    ERROR = auto()


class DiagnosticCode(StrEnum):
    """The cause of a diagnostic. The values are stored in results, and never change."""

    UNSPECIFIED = "unspecified"  # read from a file that has only the message

    # Reading
    INPUT_FAILED = "input_failed"
    PARTIAL_READ = "partial_read"
    CLIPS_SKIPPED = "clips_skipped"
    STREAMS_SKIPPED = "streams_skipped"
    FPS_ASSUMED = "fps_assumed"
    MISSING_KEYFRAME = "missing_keyframe"
    CORRUPT_FRAMES = "corrupt_frames"
    TIMESTAMP_RESET = "timestamp_reset"
    WORKER_RETRY = "worker_retry"
    QUICK_UNAVAILABLE = "quick_unavailable"
    CLOCK_AMBIGUOUS = "clock_ambiguous"
    CLOCK_ASSUMED = "clock_assumed"

    # Scanning
    RECORDING_GAP = "recording_gap"
    FRAME_SIZE_CHANGE = "frame_size_change"
    FRAME_SIZE_MISMATCH = "frame_size_mismatch"
    LOW_FRAME_RATE = "low_frame_rate"
    UNSCORED_FRAMES = "unscored_frames"
    CAMERA_TAMPERING = "camera_tampering"

    # Models
    SMALL_TRAINING_SET = "small_training_set"
    MULTIPLE_VIEWS = "multiple_views"
    THRESHOLD_EXTRAPOLATED = "threshold_extrapolated"
    OUTDATED_MODEL = "outdated_model"
    BACKBONE_UNVERIFIED = "backbone_unverified"

    # Training data of cade
    VIDEOS_SKIPPED = "videos_skipped"
    VIDEOS_HELD_OUT = "videos_held_out"
    SITE_RENAMED = "site_renamed"

    # Evaluation, review and feedback
    EMPTY_RESULTS = "empty_results"
    ALERT_TRUNCATED = "alert_truncated"
    METRIC_UNAVAILABLE = "metric_unavailable"
    VERDICT_SKIPPED = "verdict_skipped"
    VERDICT_MATCH_INEXACT = "verdict_match_inexact"
    VERDICT_UNSATISFIED = "verdict_unsatisfied"
    REPORT_TRUNCATED = "report_truncated"
    CLIP_REMOVED = "clip_removed"
    CLIP_UNVERIFIED = "clip_unverified"
    MANIFEST_MISMATCH = "manifest_mismatch"
    RECAP_EMPTY = "recap_empty"

    # Live monitoring
    WARM_UP = "warm_up"
    READY = "ready"
    RELEARNING = "relearning"
    CONNECTION_LOST = "connection_lost"
    RECONNECTED = "reconnected"
    AWAITING_KEYFRAME = "awaiting_keyframe"
    VERDICTS_CHANGED = "verdicts_changed"
    VIEW_CHANGE = "view_change"
    FRAMES_DROPPED = "frames_dropped"
    TRACKS_DROPPED = "tracks_dropped"
    RECOGNITION_FAILED = "recognition_failed"
    FEW_NORMAL_TRACKS = "few_normal_tracks"
    CORRUPT_STREAM = "corrupt_stream"
    WRITE_FAILED = "write_failed"
    WRITE_RECOVERED = "write_recovered"
    SIZE_EXCEEDED = "size_exceeded"
    DISK_LOW = "disk_low"
    RETENTION_POSTPONED = "retention_postponed"
    FILE_RENAMED = "file_renamed"
    DELIVERY_PENDING = "delivery_pending"
    DELIVERY_RECOVERED = "delivery_recovered"
    DELIVERY_REJECTED = "delivery_rejected"
    DELIVERY_ABANDONED = "delivery_abandoned"
    OUTPUT_LOST = "output_lost"
    MODEL_UNREADABLE = "model_unreadable"
    CAMERA_FAILED = "camera_failed"
    WATCH_ABORTED = "watch_aborted"

    @classmethod
    @override
    def _missing_(cls, value: object) -> DiagnosticCode:
        return cls.UNSPECIFIED  # a later release's code


@dataclass(frozen=True)
class Diagnostic:
    """A warning or a failure. `str` gives its message, preceded by its source.

    Attributes:
        code: The cause, which is stable across releases.
        message: One line for the user. Its wording may change.
        severity: How much it matters.
        source: Name of the input that it is about, if its owner does not imply one.
        time_range: The affected part of the input, or None if unknown or all of it.
    """

    code: DiagnosticCode
    message: str
    severity: Severity = Severity.WARNING
    source: str | None = None
    time_range: TimeRange | None = None

    @classmethod
    def from_error(
        cls, error: InputError, code: DiagnosticCode = DiagnosticCode.INPUT_FAILED
    ) -> Self:
        """Return a diagnostic with `code` and severity "error" that describes `error`."""
        return cls(code, error.cause, Severity.ERROR, error.name)

    @property
    def is_error(self) -> bool:
        """Whether the severity is "error"."""
        return self.severity is Severity.ERROR

    def with_prefix(self, prefix: str) -> Self:
        """Return a copy whose message starts with `prefix` and a colon."""
        return replace(self, message=f"{prefix}: {self.message}")

    def __str__(self) -> str:
        return self.message if self.source is None else f"{self.source}: {self.message}"


def get_error_messages(diagnostics: Iterable[Diagnostic]) -> list[str]:
    """Return the text of each error in `diagnostics`."""
    return [str(diagnostic) for diagnostic in diagnostics if diagnostic.is_error]


def get_notice_messages(diagnostics: Iterable[Diagnostic]) -> list[str]:
    """Return the text of each of `diagnostics` that is not an error."""
    return [str(diagnostic) for diagnostic in diagnostics if not diagnostic.is_error]


def encode_diagnostics(diagnostics: Iterable[Diagnostic]) -> list[DiagnosticSchema]:
    """Return the stored form of `diagnostics`."""
    return [
        DiagnosticSchema(
            code=diagnostic.code.value,
            message=diagnostic.message,
            severity=diagnostic.severity.value,
            source=diagnostic.source,
            time_range=_encode_time_range(diagnostic.time_range) if diagnostic.time_range else None,
        )
        for diagnostic in diagnostics
    ]


def decode_diagnostics(
    schemas: list[DiagnosticSchema] | None, notices: Iterable[str], error: str | None = None
) -> list[Diagnostic]:
    """Return the diagnostics of a stored file.

    Args:
        schemas: The stored diagnostics, or None for a file of release 0.3.0 or earlier.
        notices: The messages of its warnings, which are used only if `schemas` is None.
        error: The message of its error, likewise.

    Raises:
        ValueError: A severity is unknown.
    """
    if schemas is None:
        warnings = [Diagnostic(DiagnosticCode.UNSPECIFIED, notice) for notice in notices]
        if error is None:
            return warnings
        return [*warnings, Diagnostic(DiagnosticCode.UNSPECIFIED, error, Severity.ERROR)]
    return [
        Diagnostic(
            DiagnosticCode(schema.code),
            schema.message,
            Severity(schema.severity),
            schema.source,
            _decode_time_range(schema.time_range) if schema.time_range else None,
        )
        for schema in schemas
    ]


def _encode_time_range(time_range: TimeRange) -> DiagnosticRangeSchema:
    end = None if time_range.end == math.inf else round(time_range.end, 3)
    return DiagnosticRangeSchema(start=round(time_range.start, 3), end=end)


def _decode_time_range(schema: DiagnosticRangeSchema) -> TimeRange:
    return TimeRange(schema.start, math.inf if schema.end is None else schema.end)


type DiagnosticHandler = Callable[[Diagnostic], None]


def log_diagnostic(diagnostic: Diagnostic) -> None:
    """Log `diagnostic` to the logger "fastad". This is the default DiagnosticHandler."""
    level = logging.getLevelNamesMapping()[diagnostic.severity.name]
    log_message(level, str(diagnostic))


def create_diagnostic_handler(
    on_problem: Callable[[InputError], None] | None, on_note: Callable[[str], None] | None = None
) -> DiagnosticHandler:
    """Return a handler that passes errors to `on_problem`, and other diagnostics to `on_note`.

    Those whose callback is None are logged.
    """

    def handle_diagnostic(diagnostic: Diagnostic) -> None:
        if diagnostic.is_error and on_problem:
            on_problem(InputError(diagnostic.source or "", diagnostic.message))
        elif not diagnostic.is_error and on_note:
            on_note(str(diagnostic))
        else:
            log_diagnostic(diagnostic)

    return handle_diagnostic
