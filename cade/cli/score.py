"""The `cade.score` command, which scores inputs with a finished run."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import click

import fastad
from cade.cli import options
from fastad.extension.commands import Command, scan_command


@click.command(cls=Command)
@click.argument("run")
@scan_command
@options.backbone_options("[default: the run's]")
@click.option(
    "--model",
    "model_path",
    metavar="MODEL",
    help="For a run on tracks, the `fastad fit` model that finds them.  [default: fit on INPUT]",
)
def command(
    run: str,
    inputs: tuple[str, ...],
    top: int | None,
    fps: float | None,
    model_path: str | None,
    **scorer_options: Any,
) -> tuple[Callable, list[str], list[str | None]]:
    """Score videos or features with a finished run, or rerank the events of `fastad detect`.

    Scores go from 0 to 10, and over 5 is an event.

    \b
    Examples:
      python -m cade.score runs/gate monday.mp4
      python -m cade.score runs/gate monday.jsonl --report monday.html
    """  # noqa: D301 (click needs the literal \b)
    options.check_dependencies("transformers")
    from cade.inference.inputs import get_input_name, list_feature_files, resolve_inputs
    from cade.inference.scorer import Scorer

    model = None if model_path is None else fastad.load(model_path)
    scorer, resolved_inputs = Scorer(run, model=model, **scorer_options), resolve_inputs(inputs)
    input_names = [get_input_name(resolved_input) for resolved_input in resolved_inputs]
    score_inputs = partial(scorer.score_all, resolved_inputs, fps=fps, top=top)
    protected_paths = [
        *inputs,
        model_path,
        scorer_options["backbone"],
        *map(str, Path(run).iterdir()),
        *list_feature_files(resolved_inputs),
    ]
    return score_inputs, input_names, protected_paths
