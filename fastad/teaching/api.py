"""The `teach` entry point, which trains a ranker on the verdicts in an index."""

import os
import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from fastad.core.config import RecognitionConfig
from fastad.core.context import ExecutionContext
from fastad.core.diagnostics import Diagnostic, DiagnosticCode
from fastad.errors import FastadError, InputError, LabelError
from fastad.labels.verdicts import Verdict, read_verdicts
from fastad.model import Model
from fastad.recognition.embedding import list_crops
from fastad.recognition.plugins import load_plugin
from fastad.recognition.protocol import BagKind, Plugin, Ranker, TaughtBag, TrackEncoder
from fastad.review.verdict_import import import_verdicts
from fastad.store.database import open_index
from fastad.teaching.examples import (
    MAX_ORDINARY_CROP_COUNT,
    EmptyVerdictError,
    Example,
    ExampleReader,
)
from fastad.teaching.footage import IndexedFootage
from fastad.teaching.stored_run import StoredRun, create_key, replace_directory, write_stored_run
from fastad.utils.files import StrPath, to_path_list
from fastad.utils.progress import NoteCallback, ProgressCallback, ignore_progress
from fastad.utils.text import format_count
from fastad.utils.timecodes import format_timecode

MIN_VERDICT_COUNT = 3  # of each kind, for a first run
MIN_ESTIMATE_COUNT = 8  # of independent examples of one kind
_FOLD_COUNT = 4
_GROUP_SECONDS = 60.0  # examples this close in one file may show the same object
_OTHER_VERDICTS_PROBLEM = (
    "has learned other verdicts than these; "
    "to add to it, give it as --from, with another output directory"
)


@dataclass
class TeachSummary:
    """The outcome of `teach`. The kinds of example are "incident", "normal" and "ordinary".

    Attributes:
        counts: The number of examples of each kind that this call taught. One is a verdict, or up
            to 10 s of ordinary tracks.
        fired_counts: How many of those were an event for a ranker that was trained without them.
            It has only the kinds with enough examples for an estimate.
        inherited_count: Verdicts that were left out because the parent run has learned them.
        skipped: The verdicts that could not be used, each with the cause.
    """

    counts: dict[str, int] = field(default_factory=dict)
    fired_counts: dict[str, int] = field(default_factory=dict)
    inherited_count: int = 0
    skipped: list[Diagnostic] = field(default_factory=list)


def teach(
    directory: StrPath,
    output: StrPath,
    *,
    from_run: StrPath | None = None,
    verdicts: StrPath | Iterable[StrPath] = (),
    model: Model | None = None,
    encoder: StrPath | None = None,
    device: str = "auto",
    progress: ProgressCallback = ignore_progress,
    on_note: NoteCallback | None = None,
) -> TeachSummary:
    """Train a run for the `ranker` of `detect` and `Watch` on the verdicts in an index.

    This needs the `cade` extra.

    Args:
        directory: The index directory.
        output: The run directory. It must be new or empty, or an earlier run of this index.
        from_run: A run to add this index to. It is not modified, and its footage is not needed.
        verdicts: Verdict files to store in the index first, as by `add_verdicts`.
        model: Scans the footage of which the index has no scan, such as the clips of `Watch`.
        encoder: As for `detect`. By default, that of `from_run` or of the earlier run.
        device: As for `detect`.
        progress: Called with the name of the current stage and its completed fraction.
        on_note: Called with the text of each warning. By default, they are logged.

    Raises:
        LabelError: There are too few usable verdicts, or a verdict file is invalid.
        FastadError: The index, `output`, `from_run` or the encoder is unusable.
    """
    config = RecognitionConfig(ranker=from_run, encoder=encoder, device=device)
    context = ExecutionContext.from_callbacks(progress, on_note=on_note)
    return teach_run(os.fspath(directory), output, to_path_list(verdicts), model, config, context)


def teach_run(
    directory: str,
    output: StrPath,
    verdict_paths: Sequence[str],
    model: Model | None,
    config: RecognitionConfig,
    context: ExecutionContext,
) -> TeachSummary:
    """Implement `teach`, with `config.ranker` as the parent run, reporting to `context`."""
    plugin, has_parent = load_plugin(), config.ranker is not None
    previous, parent = StoredRun.read(output), StoredRun.read(config.ranker)
    _check_output(Path(output), previous, config.ranker)
    ranker = None if config.ranker is None else plugin.load_ranker(config.ranker)
    with open_index(directory):  # it names a missing index better than `read_verdicts`
        if verdict_paths:
            import_verdicts(directory, verdict_paths, context.report)
    verdicts = read_verdicts(directory)
    _check_parent_is_kept(output, previous, parent if has_parent else None)
    summary = TeachSummary()

    def skip_verdict(verdict: Verdict, path: str, cause: str) -> None:
        time_text = format_timecode(verdict.time_range.start)
        message = f"the {verdict.label} verdict at {time_text} is skipped: {cause}"
        summary.skipped.append(Diagnostic(DiagnosticCode.VERDICT_SKIPPED, message, source=path))
        context.report(summary.skipped[-1])

    with open_index(directory) as connection:
        if removed_count := _count_removed_verdicts(connection, output, previous, verdicts):
            message = f"verdicts that the index no longer has are left out: {removed_count}"
            context.report(Diagnostic(DiagnosticCode.VERDICT_SKIPPED, message, source=directory))
        footage = IndexedFootage(connection, directory, model)
        reader, examples = ExampleReader(connection, directory, footage, verdicts), []
        for index, verdict in enumerate(reader.verdicts):
            context.progress("reading verdicts", index / len(reader.verdicts))
            if not (key := parent.find_same_event(verdict)):
                try:
                    examples.append(_read_verdict(reader, verdict, previous))
                except InputError as error:
                    skip_verdict(verdict, error.name, error.cause)
            elif key.kind == verdict.label:
                summary.inherited_count += 1
            else:
                cause = f"{config.ranker} learned it as {key.kind}; teach that run again"
                skip_verdict(verdict, verdict.video_path, cause)
        _check_counts(directory, examples, has_parent, summary.inherited_count)
        examples += _read_ordinary_examples(reader, previous, parent, context.progress)

    encoder = _load_encoder(plugin, config, ranker, previous, output)
    for index, example in enumerate(examples):
        context.progress("recognizing", index / len(examples))
        try:
            _embed_example(example, encoder, previous)
        except InputError as error:
            if example.kind != "ordinary":
                skip_verdict(example.verdict, error.name, error.cause)
    examples = [example for example in examples if example.batch]
    _check_counts(directory, examples, has_parent, summary.inherited_count)

    context.progress("training", 0)
    bags, estimated_kinds = _assign_folds(examples, has_parent)
    with replace_directory(output) as run_directory:
        site = Path(directory).resolve().name
        has_fired = plugin.train_ranker(bags, encoder, site, run_directory, config.ranker)
        write_stored_run(run_directory, examples, encoder, parent if has_parent else None)
    summary.counts = dict(Counter(bag.kind for bag in bags))
    fired_counts = Counter(bag.kind for bag, fired in zip(bags, has_fired, strict=True) if fired)
    summary.fired_counts = {kind: fired_counts[kind] for kind in estimated_kinds}
    return summary


def _check_output(output: Path, previous: StoredRun, parent_path: StrPath | None) -> None:
    if parent_path is not None and output.resolve().is_relative_to(Path(parent_path).resolve()):
        problem = "is the parent run (--from) or inside it"
    elif output.exists() and not (
        previous.metadata or (output.is_dir() and not os.listdir(output))
    ):
        problem = "is neither empty nor a run of `fastad teach`"
    else:
        return
    raise FastadError(f"{output}: {problem}; choose another directory")


def _check_parent_is_kept(output: StrPath, previous: StoredRun, parent: StoredRun | None) -> None:
    """Raise FastadError if `previous` has inherited what `parent` has not learned."""
    if not (metadata := previous.metadata):
        return
    if metadata.has_parent and parent is None:
        raise FastadError(f"{output}: was taught with --from; repeat that, or use a new directory")
    parent_ids = {key.content_id for key in parent.keys} if parent else set()
    if any(k.kind != "ordinary" and k.content_id not in parent_ids for k in metadata.inherited):
        raise FastadError(f"{output}: {_OTHER_VERDICTS_PROBLEM}")


def _count_removed_verdicts(
    connection: sqlite3.Connection, output: StrPath, previous: StoredRun, verdicts: list[Verdict]
) -> int:
    """Return how many verdicts of `previous` were undone, or have expired with their clips.

    Raises:
        FastadError: `previous` was taught from another index.
    """
    ranges = {(verdict.content_id, *verdict.time_range) for verdict in verdicts}
    keys = [key for key in previous.batches if key.kind != "ordinary"]
    removed_keys = [key for key in keys if (key.content_id, key.start, key.end) not in ranges]
    # A clip is no recording, so only the remaining verdicts can identify the index of one.
    query = "SELECT 1 FROM recordings WHERE public_id = ? OR is_live AND ?"
    for key in removed_keys:
        if not connection.execute(query, (key.content_id, keys != removed_keys)).fetchone():
            raise FastadError(f"{output}: {_OTHER_VERDICTS_PROBLEM}")
    return len(removed_keys)


def _check_counts(
    directory: str, examples: list[Example], has_parent: bool, inherited_count: int
) -> None:
    counts = Counter(example.kind for example in examples)
    if has_parent and (counts["incident"] or counts["normal"]):
        return
    if has_parent:
        detail = f" that is not among the parent run's {inherited_count}" * bool(inherited_count)
        raise LabelError(f"{directory}: teaching needs 1 more verdict{detail}")
    missing = [
        format_count(MIN_VERDICT_COUNT - count, f"more {noun}")
        for noun, count in (("incident", counts["incident"]), ("normal verdict", counts["normal"]))
        if count < MIN_VERDICT_COUNT
    ]
    if missing:
        raise LabelError(
            f"{directory}: teaching needs {' and '.join(missing)}, to have {MIN_VERDICT_COUNT} of "
            "each; mark events in `fastad serve`, or give a report's export as --verdicts"
        )


def _read_verdict(reader: ExampleReader, verdict: Verdict, previous: StoredRun) -> Example:
    """Return the example of `verdict`, which is that of `previous` if its footage is gone."""
    try:
        return reader.read_verdict(verdict)
    except EmptyVerdictError:
        raise
    except InputError:
        key = create_key(verdict)
        for old_key, batch in previous.batches.items():
            if old_key.kind != "ordinary" and create_key(verdict, old_key.kind) == old_key:
                return Example(verdict, key.kind, batch=batch)
        raise


def _read_ordinary_examples(
    reader: ExampleReader, previous: StoredRun, parent: StoredRun, progress: ProgressCallback
) -> Iterator[Example]:
    crop_count, inherited_keys = 0, set(parent.keys)
    for row_id, window in reader.list_ordinary_windows():
        if crop_count >= MAX_ORDINARY_CROP_COUNT:
            return
        progress("finding ordinary tracks", crop_count / MAX_ORDINARY_CROP_COUNT)
        if (key := create_key(window, "ordinary")) in inherited_keys:
            continue
        try:
            if example := reader.read_ordinary_window(row_id, window):
                assert example.excerpt
                crop_count += len(list_crops(example.excerpt.samples))
                yield example
        except InputError:
            if batch := previous.batches.get(key):
                crop_count += len(batch.embeddings)
                yield Example(window, "ordinary", batch=batch)


def _load_encoder(
    plugin: Plugin,
    config: RecognitionConfig,
    ranker: Ranker | None,
    previous: StoredRun,
    output: StrPath,
) -> TrackEncoder:
    stored = previous.metadata
    default_name = ranker.encoder_name if ranker else stored.encoder_name if stored else None
    encoder = plugin.load_encoder(config.encoder_name or default_name, config.device)
    if ranker:
        ranker.create_scorer(encoder)  # validates
    if stored and stored.encoder_id != encoder.id:
        raise FastadError(
            f"{output}: was taught with another encoder, {stored.encoder_name}; "
            "choose another directory"
        )
    return encoder


def _embed_example(example: Example, encoder: TrackEncoder, previous: StoredRun) -> None:
    """Set `example.batch`, which is that of `previous` if the samples have not changed."""
    if excerpt := example.excerpt:
        batch = previous.batches.get(create_key(example.verdict, example.kind))
        is_unchanged = batch and np.array_equal(batch.motion, [s.motion for s in excerpt.samples])
        example.batch = batch if is_unchanged else excerpt.embed(encoder)


def _assign_folds(
    examples: list[Example], has_parent: bool
) -> tuple[list[TaughtBag], list[BagKind]]:
    """Return the bags of `examples`, and the kinds that have enough of them for an estimate."""
    groups = [
        (example.verdict.content_id, example.verdict.time_range.start // _GROUP_SECONDS)
        for example in examples
    ]
    pairs = sorted(zip((example.kind for example in examples), groups, strict=True))
    group_counts = Counter(kind for kind, _ in set(pairs))
    kinds = [kind for kind in sorted(group_counts) if group_counts[kind] >= MIN_ESTIMATE_COUNT]
    if not (has_parent or ("incident" in kinds and group_counts["normal"] > 1)):
        kinds = []
    distinct_groups = dict.fromkeys(group for _, group in pairs if kinds)
    folds = {group: index % _FOLD_COUNT for index, group in enumerate(distinct_groups)}
    return [
        TaughtBag(example.batch, example.kind, folds.get(group))
        for example, group in zip(examples, groups, strict=True)
        if example.batch
    ], kinds
