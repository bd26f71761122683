"""Fitting of a model to a camera's training sample, in this process or in a child."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import CancelledError
from functools import partial

from fastad.core.context import ExecutionContext
from fastad.errors import FastadError, InputError
from fastad.live.sample_buffer import BufferedSequence, ReplaySource
from fastad.model import Model
from fastad.training.pipeline import fit_unsupervised
from fastad.training.trainer import Trainer
from fastad.utils.progress import ProgressCallback, ignore_progress
from fastad.utils.subprocess_call import call_in_subprocess

_POLL_SECONDS = 0.2
# Cameras that start together refit together. A pause of this multiple of each fit's duration lets
# them catch up, where the child has slowed a core that they share.
_PAUSE_RATIO = 2.0

_fit_lock = threading.Lock()  # serializes the cameras' fits to bound peak memory
_next_refit_at = 0.0


def fit_sample(
    name: str,
    trainer: Trainer,
    sequences: list[BufferedSequence],
    is_cancelled: Callable[[], bool],
    *,
    uses_subprocess: bool,
    is_urgent: bool,
) -> Model | None:
    """Return a model of the `sequences` of the camera `name`, or None if they are too short.

    With `uses_subprocess`, a fit that is not `is_urgent` waits for a pause after the previous one.

    Raises:
        CancelledError: `is_cancelled` returned true.
        FastadError: The child process failed.
    """
    global _next_refit_at

    def raise_if_cancelled(*progress: object) -> None:
        if is_cancelled():
            raise CancelledError

    fit_fn = partial(_fit_sequences, name, trainer, sequences)
    while True:
        with _fit_lock:
            raise_if_cancelled()
            if not uses_subprocess:
                return fit_fn(raise_if_cancelled)
            if (started_at := time.monotonic()) >= _next_refit_at or is_urgent:
                try:
                    return call_in_subprocess(partial(fit_fn, ignore_progress), is_cancelled)
                except FastadError:
                    raise_if_cancelled()
                    raise
                finally:
                    ended_at = time.monotonic()
                    _next_refit_at = ended_at + _PAUSE_RATIO * (ended_at - started_at)
        time.sleep(_POLL_SECONDS)


def _fit_sequences(
    name: str, trainer: Trainer, sequences: list[BufferedSequence], progress: ProgressCallback
) -> Model | None:
    source = ReplaySource(name, sequences)
    packet_index = source.index_packets(trainer.frame_rate)
    try:
        return fit_unsupervised({source: packet_index}, trainer, ExecutionContext(progress))
    except InputError:
        return None
