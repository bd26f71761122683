"""Updates of the manifest and the checksum list in a directory of clips."""

import json
import os
import re
import sys
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path, PurePosixPath

from msgspec.structs import replace

from fastad.core.diagnostics import Diagnostic, DiagnosticCode, DiagnosticHandler
from fastad.errors import InputError
from fastad.review.clip_provenance import hash_file
from fastad.review.clip_pruning import CLIP_LABELS
from fastad.schemas import decode_json, encode_json
from fastad.schemas.manifest import MANIFEST_FORMAT, MANIFEST_VERSION, ClipSchema, ManifestSchema
from fastad.utils.files import atomic_write

MANIFEST_NAME, CHECKSUMS_NAME = "manifest.json", "SHA256SUMS"
# The files that fastad names. Any other entry could refer to a file outside the directory.
_CLIP_PATH_PATTERN = re.compile(rf"(?:(?:{'|'.join(CLIP_LABELS)})/)?[^/\\\n\0.][^/\\\n\0]*")


def update_manifest(
    directory: Path,
    new_entries: list[ClipSchema],
    removed_paths: Collection[Path],
    report: DiagnosticHandler,
) -> None:
    """Add `new_entries` to the manifest in `directory`, and drop the clips that no longer exist.

    The entry of a clip that was altered keeps its checksum.

    Args:
        directory: The directory of clips. If it has no manifest and no new clip, none is written.
        new_entries: The clips of the current export.
        removed_paths: The clips that the current export removed.
        report: Called for each clip that differs from its entry or is missing, and for each file
            that has the name of an output but is not fastad's.
    """

    def warn(message: str) -> None:
        report(Diagnostic(DiagnosticCode.MANIFEST_MISMATCH, message))

    if not directory.is_dir():
        return
    with _lock_directory(directory):
        manifest_path, old_entries = _find_manifest(directory)
        if not (new_entries or old_entries):
            return
        if manifest_path.name != MANIFEST_NAME:
            warn(
                f"{directory / MANIFEST_NAME} is not a manifest that this fastad can update, so "
                f"it is kept and {manifest_path.name} lists the clips"
            )
        entries = dict[str, ClipSchema]()
        new_stems = {_get_base_stem(entry.path) for entry in new_entries}
        new_paths = {entry.path for entry in new_entries}
        for entry in old_entries:
            if (path := directory / entry.path).is_file():
                # A new clip of the same name may have avoided this one because it was altered.
                is_suspect = path.stat().st_size != entry.size_bytes or (
                    _get_base_stem(entry.path) in new_stems
                )
                if is_suspect and entry.path not in new_paths and not _has_checksum(path, entry):
                    warn(f"{path} was altered; the manifest keeps its original checksum")
                entries[entry.path] = entry
            elif moved_entry := _find_moved_clip(directory, entry):
                entries.setdefault(moved_entry.path, moved_entry)
            elif path not in removed_paths:
                warn(f"{path} is missing, so it is removed from the manifest")
        for entry in new_entries:
            old_entry = entries.get(entry.path, entry)
            if old_entry.sha256 == entry.sha256:
                event_ids = list(dict.fromkeys(old_entry.event_ids + entry.event_ids))
                entries[entry.path] = replace(entry, event_ids=event_ids)
            else:
                warn(f"{directory / entry.path} is a new clip, so its manifest entry is replaced")
                entries[entry.path] = entry
        clips = [entries[path] for path in sorted(entries)]
        # The list is written first: after a kill, the manifest still accounts for its old lines.
        if not _write_checksums(directory / CHECKSUMS_NAME, clips, old_entries):
            warn(f"{directory / CHECKSUMS_NAME} has lines that fastad did not write, so it is kept")
        manifest = ManifestSchema(format=MANIFEST_FORMAT, version=MANIFEST_VERSION, clips=clips)
        # The surrogates of a name that is not UTF-8 become JSON escapes.
        with atomic_write(manifest_path, "w", encoding="utf-8", errors="backslashreplace") as file:
            file.write(json.dumps(encode_json(manifest), indent=2, ensure_ascii=False) + "\n")


@contextmanager
def _lock_directory(directory: Path) -> Iterator[None]:
    """Exclude concurrent exports into `directory`, if its file system has advisory locks."""
    if sys.platform == "win32":
        yield
        return
    import fcntl

    descriptor = os.open(directory, os.O_RDONLY)
    try:
        with suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _find_manifest(directory: Path) -> tuple[Path, list[ClipSchema]]:
    """Return the first of manifest.json, manifest-2.json and so on that is free or valid."""
    path = directory / MANIFEST_NAME
    for suffix_number in count(2):
        if not os.path.lexists(path):
            break
        with suppress(OSError, ValueError, RecursionError):
            manifest = decode_json(json.loads(path.read_bytes()), ManifestSchema)
            if (manifest.format, manifest.version) == (MANIFEST_FORMAT, MANIFEST_VERSION) and all(
                _CLIP_PATH_PATTERN.fullmatch(entry.path) for entry in manifest.clips
            ):
                return path, manifest.clips
        path = directory / MANIFEST_NAME.replace(".", f"-{suffix_number}.")
    return path, []


def _get_base_stem(path: str) -> str:
    """Return `path` without its suffix, and without the number that makes a clip's name unique."""
    return re.sub(r"(\d\d-\d\d-\d\d(?:_\d+)?)(?:-\d+)?\.\w+$", r"\1", path)


def _has_checksum(path: Path, entry: ClipSchema) -> bool:
    with suppress(InputError):
        return hash_file(os.fspath(path)).sha256 == entry.sha256
    return False


def _find_moved_clip(directory: Path, entry: ClipSchema) -> ClipSchema | None:
    """Return `entry` with its new path, if its clip was moved to the directory of another label."""
    for label in ("", *CLIP_LABELS):
        path = PurePosixPath(label, PurePosixPath(entry.path).name)
        if (directory / path).is_file() and _has_checksum(directory / path, entry):
            return replace(entry, path=str(path))
    return None


def _write_checksums(path: Path, clips: list[ClipSchema], old_clips: list[ClipSchema]) -> bool:
    """Write `clips` in the format of `sha256sum`, unless `path` has lines of neither list."""

    def format_lines(entries: Iterable[ClipSchema]) -> list[bytes]:
        return [os.fsencode(f"{entry.sha256}  {entry.path}\n") for entry in entries]

    if os.path.lexists(path) and not (
        path.is_file()
        and set(path.read_bytes().splitlines(True)) <= set(format_lines(clips + old_clips))
    ):
        return False
    with atomic_write(path) as file:
        file.writelines(format_lines(clips))
    return True
