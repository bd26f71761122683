"""The ranker of one live camera, which is a function of the verdicts on its events."""

import os
import shutil
import threading
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from fastad.core.recording import compute_id
from fastad.errors import FastadError, InputError
from fastad.labels.index_verdicts import EventLocator, to_verdict
from fastad.model import Model
from fastad.recognition.plugins import load_plugin
from fastad.recognition.protocol import Ranker, TaughtBag, TrackEncoder
from fastad.store.clips import find_event_file
from fastad.store.database import open_index
from fastad.store.embeddings import StoredEncoder
from fastad.teaching.examples import Example, ExampleReader
from fastad.teaching.footage import IndexedFootage
from fastad.teaching.ordinary_tracks import embed_ordinary_tracks
from fastad.teaching.stored_run import StoredRun, replace_directory, write_stored_run
from fastad.utils.files import StrPath, sanitize_file_name
from fastad.utils.subprocess_call import call_in_subprocess


class MarkedEvent(NamedTuple):
    """Columns of a row of `event_verdicts`, and the path of the event's clip if it has one."""

    event_id: str
    camera_id: int
    is_normal: int
    time: float
    clip_path: bytes | None


class CameraRankerStore:
    """Keeps the run of the camera `name`, and each verdict's examples, in `index_directory`.

    A verdict's examples are computed once, so they outlive its clip and the camera's model.

    Attributes:
        directory: Where they are.
    """

    def __init__(self, index_directory: Path, name: str) -> None:
        self._index_directory = index_directory
        stem = f"{sanitize_file_name(name)}-{_compute_digest(name)[:8]}"
        self.directory = index_directory / "rankers" / stem

    def has_input(self, event: MarkedEvent) -> bool:
        """Return whether `event` has stored examples, or a clip to compute them from."""
        return self._get_path(event).is_dir() or bool(
            find_event_file(self._index_directory, event.event_id, event.clip_path or b"")
        )

    def load_bags(
        self, events: Sequence[MarkedEvent], model: Model, encoder: TrackEncoder
    ) -> tuple[list[TaughtBag], dict[MarkedEvent, str]]:
        """Return the examples of `events`, and why each of the others has none.

        Those that are not stored yet are scanned by `model`, embedded and stored.
        """
        bags, causes, ordinary_bags = [], {}, dict[object, TaughtBag]()
        for event in events:
            stored, path = StoredRun(), self._get_path(event)
            with suppress(FastadError):  # a corrupt file is replaced
                stored = StoredRun.read(path)
            if not (stored.metadata and stored.metadata.encoder_id == encoder.id):
                try:
                    examples = self._embed_examples(event, model, encoder)
                except InputError as error:
                    causes[event] = error.cause
                    continue
                with replace_directory(path) as new_directory:
                    new_directory.mkdir()
                    write_stored_run(new_directory, examples, encoder, None)
                stored = StoredRun.read(path)
            for key, batch in stored.batches.items():
                if key.kind == "ordinary":  # several incidents can have the same track
                    ordinary_bags[key.content_id] = TaughtBag(batch, key.kind, None)
                else:
                    bags.append(TaughtBag(batch, key.kind, None))
        return [*bags, *ordinary_bags.values()], causes

    def train_ranker(
        self,
        bags: Sequence[TaughtBag],
        encoder: TrackEncoder,
        parent_directory: StrPath | None,
        stop_event: threading.Event,
    ) -> tuple[Ranker, Path]:
        """Return the run of `bags` on top of any parent, and its directory.

        A child process trains it, unless it is stored.
        """
        parent_files = sorted(Path(parent_directory).rglob("*")) if parent_directory else []
        digest = _compute_digest(
            encoder.id,
            [(str(path), path.stat().st_mtime_ns) for path in parent_files],
            [(kind, compute_id(batch.embeddings.tobytes())) for batch, kind, _ in bags],
        )
        plugin, path = load_plugin(), self.directory / f"run-{digest}"
        if path.is_dir():
            with suppress(FastadError):  # a corrupt run is replaced
                return plugin.load_ranker(path), path
        identity = StoredEncoder(encoder.name, encoder.id, encoder.dimension)
        with replace_directory(path) as new_directory:
            arguments = bags, identity, self.directory.name, new_directory, parent_directory
            call_in_subprocess(partial(plugin.train_ranker, *arguments), stop_event.is_set)
        return plugin.load_ranker(path), path

    def delete_unused(self, events: Sequence[MarkedEvent], run_directory: Path | None) -> None:
        """Delete all but the examples of `events`, and `run_directory`."""
        used_paths = {run_directory, *map(self._get_path, events)}
        for path in set(self.directory.glob("*")) - used_paths:
            shutil.rmtree(path, ignore_errors=True)

    def _get_path(self, event: MarkedEvent) -> Path:
        return self.directory / f"examples-{_compute_digest(event.event_id, event.is_normal)}"

    def _embed_examples(
        self, event: MarkedEvent, model: Model, encoder: TrackEncoder
    ) -> list[Example]:
        """Return the example of `event` and, for an incident, the camera's ordinary tracks."""
        directory = os.fspath(self._index_directory)
        with open_index(directory) as connection:
            if not (item := EventLocator(connection).locate_event(event.event_id)):
                raise InputError(event.event_id, "it has no clip")
            verdict = to_verdict(item.create_verdict(bool(event.is_normal)), item.path)
            footage = IndexedFootage(connection, directory, model)
            reader = ExampleReader(connection, directory, footage, [verdict])
            examples = [reader.read_verdict(verdict)]
            if not event.is_normal:
                assert item.event.time
                # A replayed file can be ahead of the clock.
                end_time = max(event.time, item.event.time.timestamp())
                examples += embed_ordinary_tracks(connection, event.camera_id, end_time, encoder)
        assert examples[0].excerpt
        examples[0].batch = examples[0].excerpt.embed(encoder)
        return examples


def _compute_digest(*values: object) -> str:
    return compute_id(ascii(values).encode())
