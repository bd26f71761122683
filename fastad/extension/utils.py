"""Helpers for files, callbacks, text, metrics and parallel work, none specific to video."""

from fastad.core.context import ExecutionContext
from fastad.core.diagnostics import DiagnosticHandler
from fastad.errors import get_error_message
from fastad.evaluation.metrics import compute_auc, compute_average_precision
from fastad.utils.csv_reader import parse_frame_number, read_csv_rows
from fastad.utils.files import TEMP_FILE_PATTERN, StrPath, atomic_write, sanitize_file_name
from fastad.utils.progress import NoteCallback, ProgressCallback, ignore_progress
from fastad.utils.text import FORMULA_PREFIXES, escape_unprintable, get_natural_sort_key
from fastad.utils.worker_pool import WorkerPool, raise_if_cancelled

__all__ = [
    "FORMULA_PREFIXES",
    "TEMP_FILE_PATTERN",
    "DiagnosticHandler",
    "ExecutionContext",
    "NoteCallback",
    "ProgressCallback",
    "StrPath",
    "WorkerPool",
    "atomic_write",
    "compute_auc",
    "compute_average_precision",
    "escape_unprintable",
    "get_error_message",
    "get_natural_sort_key",
    "ignore_progress",
    "parse_frame_number",
    "raise_if_cancelled",
    "read_csv_rows",
    "sanitize_file_name",
]
