"""A diagnostic, as results, evaluations, models and cached scans store it."""

from msgspec import Struct, field


class DiagnosticRangeSchema(Struct, kw_only=True):
    """A time range in seconds. An `end` of None is the end of the input."""

    start: float = field(name="start")
    end: float | None = field(name="end")


class DiagnosticSchema(Struct, kw_only=True):
    """The fields correspond to the attributes of `Diagnostic`."""

    code: str = field(name="code")
    message: str = field(name="message")
    severity: str = field(name="severity")
    source: str | None = field(name="source", default=None)
    time_range: DiagnosticRangeSchema | None = field(name="time_range", default=None)
