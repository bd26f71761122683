"""Removal of previously exported clips that newer verdicts supersede."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from fastad.core.context import ExecutionContext
from fastad.core.diagnostics import Diagnostic, DiagnosticCode
from fastad.core.result import Result
from fastad.labels.verdicts import has_majority_overlap
from fastad.sources.discovery import VIDEO_SUFFIXES
from fastad.utils.timecodes import TimeRange
from fastad.video.clip_metadata import ClipOrigin, read_clip_origin

CLIP_LABELS = NORMAL_LABEL, ABNORMAL_LABEL, UNREVIEWED_LABEL = "normal", "abnormal", "unreviewed"
_TOLERANCE_SECONDS = 0.02


def remove_superseded_clips(
    directory: Path,
    written_clips: dict[Path, ClipOrigin | None],
    results: Iterable[Result],
    context: ExecutionContext,
) -> set[Path]:
    """Remove the clips under `directory` whose label or time range `written_clips` supersede.

    A clip is removed only if fastad exported it from the same recording, and it is still in the
    subdirectory of its original label.

    Args:
        directory: Parent of the label subdirectories.
        written_clips: Origin metadata of each clip of the current export, by path.
        results: The exported results, which identify each recording's adjacent files.
        context: Workers that read the metadata of existing clips. It is told of each removed
            reviewed clip, and of each other file that has the name of a new clip.

    Returns:
        The paths of the removed clips.
    """
    reviewed_origins = defaultdict[str | None, list[ClipOrigin]](list)
    neighbors = {result.recording.content_id: result.recording.adjacent_files for result in results}
    labels_by_stem = {}
    for path, origin in written_clips.items():
        if origin and origin.label in (NORMAL_LABEL, ABNORMAL_LABEL):
            reviewed_origins[origin.content_id].append(origin)
            labels_by_stem[path.stem] = origin.label
            # With another threshold, the event may have started in a neighboring file.
            for neighbor in neighbors.get(origin.content_id, ()):
                event_range, clip_range = (
                    time_range.shift(-neighbor.offset)
                    for time_range in (origin.event_range, origin.clip_range)
                )
                reviewed_origins[neighbor.content_id].append(
                    origin._replace(event_range=event_range, clip_range=clip_range)
                )
    removed_paths = set[Path]()
    if not reviewed_origins:
        return removed_paths
    existing_paths = [
        path
        for label in CLIP_LABELS
        for path in sorted((directory / label).glob("*"))
        if path not in written_clips and path.suffix in VIDEO_SUFFIXES
    ]
    for path, old_origin in zip(
        existing_paths,
        context.pool.map_batched(read_clip_origin, existing_paths, get_name=str),
        strict=True,
    ):
        label = path.parent.name
        if old_origin and old_origin.label == label:
            if any(
                _is_superseded(old_origin, new_origin)
                for new_origin in reviewed_origins.get(old_origin.content_id, ())
            ):
                path.unlink(missing_ok=True)
                removed_paths.add(path)
                if label != UNREVIEWED_LABEL:
                    context.report(
                        Diagnostic(
                            DiagnosticCode.CLIP_REMOVED,
                            f"removed {path}, which a newer verdict supersedes",
                        )
                    )
        elif labels_by_stem.get(path.stem, label) != label:
            context.report(
                Diagnostic(
                    DiagnosticCode.CLIP_UNVERIFIED,
                    f"{path} has the name of a clip in {labels_by_stem[path.stem]}/, but its "
                    "origin cannot be verified, so it is kept; remove it if its label is wrong",
                )
            )
    return removed_paths


def _is_superseded(old_origin: ClipOrigin, new_origin: ClipOrigin) -> bool:
    if old_origin.label == new_origin.label:
        # Keep variants with another --draw or --lead, but not a normal clip with other padding:
        # a new verdict may have shortened it.
        is_changed = _ranges_differ(old_origin.event_range, new_origin.event_range) or (
            old_origin.label == NORMAL_LABEL
            and _ranges_differ(old_origin.clip_range, new_origin.clip_range)
        )
        return is_changed and has_majority_overlap(old_origin.event_range, new_origin.event_range)
    if old_origin.label == NORMAL_LABEL:
        return old_origin.clip_range.get_overlap_seconds(new_origin.event_range) > 0
    min_duration = min(
        time_range.end - time_range.start
        for time_range in (old_origin.event_range, new_origin.event_range)
    )
    return 2 * old_origin.event_range.get_overlap_seconds(new_origin.event_range) > min_duration


def _ranges_differ(first: TimeRange, second: TimeRange) -> bool:
    return abs(first.start - second.start) + abs(first.end - second.end) > _TOLERANCE_SECONDS
