"""The record of what a run was taught, and the atomic replacement of its directory."""

import json
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import safetensors.numpy

from fastad.errors import FastadError
from fastad.labels.verdicts import Verdict, has_majority_overlap
from fastad.recognition.protocol import BagKind, SampleBatch, TrackEncoder
from fastad.schemas import decode_json, encode_json
from fastad.schemas.teaching import (
    EXAMPLE_ARRAY_NAMES,
    TEACHING_FORMAT_VERSION,
    TeachingSchema,
    VerdictSchema,
)
from fastad.teaching.examples import Example
from fastad.utils.files import TEMP_FILE_PATTERN, StrPath, atomic_write
from fastad.utils.timecodes import TimeRange

_FILE_NAME = "examples.safetensors"


@dataclass
class StoredRun:
    """What `teach` keeps in a run directory, besides the plugin's files.

    Attributes:
        metadata: Its JSON, or None if the directory is not a taught run.
        batches: The embedded samples of its own examples.
    """

    metadata: TeachingSchema | None = None
    batches: dict[VerdictSchema, SampleBatch] = field(default_factory=dict)

    @classmethod
    def read(cls, directory: StrPath | None) -> StoredRun:
        """Return the run in `directory`, or raise FastadError if it is corrupt or too new."""
        if directory is None or not (path := Path(directory, _FILE_NAME)).is_file():
            return cls()
        try:
            with safetensors.safe_open(path, "np") as file:
                document = json.loads((file.metadata() or {})["fastad"])
                if document["format"] > TEACHING_FORMAT_VERSION:
                    raise FastadError(f"{path}: format {document['format']} needs a newer fastad")
                metadata = decode_json(document, TeachingSchema)
                batches = {
                    key: SampleBatch(*(file.get_tensor(f"{i}.{n}") for n in EXAMPLE_ARRAY_NAMES))
                    for i, key in enumerate(metadata.examples)
                }
        except (safetensors.SafetensorError, ValueError, LookupError, TypeError) as error:
            raise FastadError(f"{path}: is corrupt") from error
        return cls(metadata, batches)

    @property
    def keys(self) -> list[VerdictSchema]:
        """Everything that it and its parents were taught."""
        return self.metadata.inherited + self.metadata.examples if self.metadata else []

    def find_same_event(self, verdict: Verdict) -> VerdictSchema | None:
        """Return the one of `keys` that is a verdict on the same event as `verdict`, if any."""
        for key in self.keys:
            if (
                key.content_id == verdict.content_id
                and key.kind != "ordinary"
                and has_majority_overlap(TimeRange(key.start, key.end), verdict.time_range)
                and verdict.matches_region(key.region)
            ):
                return key
        return None


def create_key(verdict: Verdict, kind: BagKind | None = None) -> VerdictSchema:
    """Return the stored form of `verdict`, as an example of `kind` or else of its own label."""
    return decode_json(
        {
            "content_id": verdict.content_id,
            **verdict.time_range._asdict(),
            "kind": kind or verdict.label,
            "region": verdict.region,
        },
        VerdictSchema,
    )


def write_stored_run(
    directory: Path, examples: Sequence[Example], encoder: TrackEncoder, parent: StoredRun | None
) -> None:
    """Add the record of `examples`, which `encoder` embedded, to the run in `directory`."""
    metadata = TeachingSchema(
        version=TEACHING_FORMAT_VERSION,
        encoder_name=encoder.name,
        encoder_id=encoder.id,
        has_parent=parent is not None,
        inherited=parent.keys if parent else [],
        examples=[create_key(example.verdict, example.kind) for example in examples],
    )
    arrays = {
        f"{index}.{name}": array
        for index, example in enumerate(examples)
        for name, array in zip(EXAMPLE_ARRAY_NAMES, example.batch or (), strict=True)
    }
    with atomic_write(directory / _FILE_NAME) as file:
        file.write(safetensors.numpy.save(arrays, {"fastad": json.dumps(encode_json(metadata))}))


@contextmanager
def replace_directory(path: StrPath) -> Iterator[Path]:
    """Yield a new path, whose directory replaces `path` if the block raises no exception.

    The entries of `path` that the new directory lacks are kept.
    """
    target = Path(path).resolve()
    temp_directory = target.with_name(TEMP_FILE_PATTERN.replace("*", os.urandom(6).hex()))
    new_directory, old_directory = temp_directory / "new", temp_directory / "old"
    temp_directory.mkdir(parents=True)
    try:
        yield new_directory
        if target.exists():
            shutil.copymode(target, new_directory)
            target.rename(old_directory)
        new_directory.rename(target)
    finally:
        if old_directory.exists():  # this also restores it after an interruption
            target.mkdir(exist_ok=True)
            for entry in list(old_directory.iterdir()):
                if not os.path.lexists(target / entry.name):
                    entry.rename(target / entry.name)
        shutil.rmtree(temp_directory)
