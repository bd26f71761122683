"""Generate docs/api.md from the docstrings. Run it with `make docs`."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import itemgetter
from pathlib import Path

import griffe

REPOSITORY_ROOT = Path(__file__).resolve().parents[1]
OUTPUT_PATH = REPOSITORY_ROOT / "docs" / "api.md"

# Each package's `__all__` is documented, followed by these types that its signatures name.
RELATED_TYPES = {
    "fastad": [
        "batch.index_builder.IndexSummary",
        "batch.index_builder.IndexedCamera",
        "core.recording.Recording",
        "core.recording.Camera",
        "core.events.Owner",
        "core.frame_scores.ScoreSummary",
        "core.normal_activity.NormalActivity",
        "core.quick_coverage.QuickCoverage",
        "core.quick_coverage.SampledRange",
        "embedding.api.EmbeddingSummary",
        "evaluation.evaluate.Evaluation",
        "feedback.correction.Correction",
        "sources.discovery.SourceLike",
        "core.config.RegionLike",
        "review.loading.ResultsInput",
    ],
    "cade": ["extraction.pipeline.ExtractionSummary"],
}

# Documenting a member commits later releases to it. A class that is absent here shows them all,
# and an empty entry shows the `Attributes` section of its docstring.
PUBLIC_MEMBERS = {
    "Camera": "id name frame_size view",
    "Detections": "frame_index box score object_id cue reason concatenate slice_frames "
    "select_strongest",
    "Detector": "push flush",
    "Diagnostic": "code message severity source time_range",
    "Event": "start end peak first_frame last_frame peak_frame score box reason cue stream damaged "
    "id time objects owner trajectory",
    "ExtractionSummary": "problems",
    "Model": "threshold interval frame_size diagnostics caveats adjusted info save",
    "Notice": "source kind text time path code to_json",
    "QuickCoverage": "sampled_ranges guarantee sampled_seconds",
    "Recording": "path id stream start_time",
    "Result": "path events near_misses complete error gaps diagnostics notices threshold recording "
    "camera frame_count duration normal_activity first_frame times scores v detections streams "
    "tracks objects quick is_reused from_json to_json summarize",
    "Track": "id start end trajectory",
    "ScoreSummary": "timeline trajectory",
    "Settings": "",
    "Watch": "from_config iter_messages stop get_camera_statuses get_picture set_regions",
}
INTERNAL_PARAMETERS = ["can_change_model"]

_MAX_LINE_LENGTH = 100
_INTRODUCTION = """\
<!-- Generated from the docstrings by `make docs`. Do not edit. -->

# API reference

[Python](python.md) has examples. Names that this page does not list may change in any release."""


def render_reference() -> str:
    """Return the Markdown of the whole page."""
    loader = griffe.GriffeLoader(search_paths=[REPOSITORY_ROOT])
    blocks = [_INTRODUCTION]
    for package_name, related_paths in RELATED_TYPES.items():
        package = loader.load(package_name)
        exports = [package[name] for name in package.exports]
        exports.sort(key=lambda item: (item.name.endswith("Error"), item.is_class, item.name))
        items = {f"{package_name}.{item.name}": item for item in exports}
        items |= {package[path].name: package[path] for path in related_paths}
        links = [f"[`{title}`](#{title.replace('.', '').lower()})" for title in items]
        blocks += [f"## {package_name}", " · ".join(links)]
        for title, item in items.items():
            blocks += _render_item(item, title, heading_level=3)
    return "\n\n".join(blocks) + "\n"


def _render_item(item: griffe.Object, title: str, heading_level: int) -> Iterator[str]:
    """Yield the Markdown blocks of a function, a type alias, or a class with its members."""
    yield f"{'#' * heading_level} {title}"
    sections = item.docstring.parse(
        "google", warnings=False, returns_named_value=False, returns_multiple_items=False
    )
    entries = {"parameters": {}, "attributes": {}}
    for section in sections:
        if section.kind.value in entries:
            entries[section.kind.value] = {entry.name: entry.description for entry in section.value}
    for name in INTERNAL_PARAMETERS:
        entries["parameters"].pop(name, None)
    members = {name: member for name, member in item.members.items() if not name.startswith("_")}
    attributes = entries["attributes"] | {
        name: member.docstring.value
        for name, member in members.items()
        if member.is_attribute and member.docstring
    }
    if item.is_function or (entries["parameters"] and item.parameters):
        yield _format_signature(item, entries["parameters"])
    yield from (section.value for section in sections if section.kind.value == "text")
    if any(str(base).endswith("Enum") for base in getattr(item, "bases", ())):
        yield ", ".join(f"`{str(member.value).strip("'")}`" for member in members.values())

    default_names = [*attributes, *(name for name, m in members.items() if m.is_function)]
    names = PUBLIC_MEMBERS.get(item.name, " ".join(default_names)).split()
    names = names or list(entries["attributes"])
    yield from _format_table("Parameter", entries["parameters"].items())
    yield from _format_table("Attribute", [(n, attributes[n]) for n in names if n in attributes])
    for section in sections:
        if section.kind.value in ("returns", "yields"):
            description = _join_lines(section.value[0].description)
            yield f"**{section.kind.value.capitalize()}:** {description}"
        elif section.kind.value == "raises":
            yield from _format_table(
                "Raises", [(e.annotation, e.description) for e in section.value]
            )
    for name in (name for name in names if name not in attributes):
        yield from _render_item(members[name], f"{item.name}.{name}", heading_level + 1)


def _format_signature(item: griffe.Function | griffe.Class, documented_names: Iterable[str]) -> str:
    """Return a code block. A constructor shows only the parameters in `documented_names`."""
    parts = []
    for parameter in item.parameters:
        if parameter.name in ("self", "cls") or (
            item.is_class and parameter.name not in documented_names
        ):
            continue
        if parameter.kind is griffe.ParameterKind.keyword_only and "*" not in parts:
            parts.append("*")
        parts.append(f"{parameter.name}: {parameter.annotation}{_format_default(item, parameter)}")
    suffix = f" -> {item.returns}" if item.is_function else ""
    signature = f"{item.name}({', '.join(parts)}){suffix}"
    if len(signature) > _MAX_LINE_LENGTH:
        signature = "\n".join([f"{item.name}(", *(f"    {part}," for part in parts), f"){suffix}"])
    return f"```\n{signature}\n```"


def _format_default(item: griffe.Object, parameter: griffe.Parameter) -> str:
    default = parameter.default
    if isinstance(default, griffe.ExprName) and default.name.isupper():
        default = item.modules_collection[default.canonical_path].value
    return "" if default is None else f" = {default}"


def _format_table(title: str, rows: Iterable[tuple[object, str]]) -> Iterator[str]:
    """Yield a table unless `rows` is empty. Adjacent rows with equal descriptions are merged."""
    lines = [
        f"| {', '.join(f'`{name}`' for name, _ in group)} | {_join_lines(description)} |"
        for description, group in groupby(rows, itemgetter(1))
    ]
    if lines:
        yield "\n".join([f"| {title} | Description |", "|---|---|", *lines])


def _join_lines(text: str) -> str:
    return " ".join(text.split()).replace("|", r"\|")


if __name__ == "__main__":
    OUTPUT_PATH.write_text(render_reference(), "utf-8")
