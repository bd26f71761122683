"""Reading and writing a run directory, whose format docs/cade/data.md describes.

PyTorch is imported only to save or load a strategy.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np
import safetensors.numpy
from safetensors import SafetensorError, safe_open

from cade.data.dataset import DatasetVideo
from cade.data.json_files import write_json
from cade.errors import RunError
from cade.settings import Settings
from cade.training.metrics import Metrics, summarize_stages
from cade.training.schemas import (
    RUN_FORMAT_VERSION,
    CheckpointHeader,
    RunManifest,
    RunMetrics,
    StageMetrics,
    StoredBagShape,
    TrainingSeconds,
    add_default_settings,
)
from fastad.extension.utils import TEMP_FILE_PATTERN, atomic_write

if TYPE_CHECKING:
    from cade.strategies.base import ContinualStrategy

_DERIVED_KEYS = ("rows", "earlier", "seen")  # of settings.json; the other keys determine them
_LOWER_BOUND_KEY = "generator.floor"  # is -inf if CADE was trained on a negative feature
_MISMATCH_DESCRIPTIONS = {
    "from": "a different parent run",
    "backbone": "a different backbone",
    "data": "different data",
    "domains": "different domains",
}


@contextmanager
def _report_invalid_json(path: Path) -> Iterator[None]:
    try:
        yield
    except (ValueError, RecursionError) as error:
        raise RunError(f"{path}: is corrupt or does not belong to a run") from error


class RunDirectory:
    """The files of the run at `path`. Writes are atomic, and corrupt files raise `RunError`."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def create_or_validate(self, manifest: RunManifest) -> None:
        """Write `manifest` into an empty directory, or check that the existing run matches it.

        Raises:
            RunError: The directory holds a different run or unrelated files.
        """
        expected = manifest.to_stored()
        if (stored := self.read_json("settings.json")) is None:
            self.path.mkdir(parents=True, exist_ok=True)
            if any(not path.name.startswith(".") for path in self.path.iterdir()):
                raise RunError(f"{self.path}: is neither empty nor a run; choose another directory")
            write_json(self.path / "settings.json", expected)
            return
        stored = add_default_settings(stored)
        for name, value in expected.items():
            if name not in _DERIVED_KEYS and stored.get(name) != value:
                mismatch = _MISMATCH_DESCRIPTIONS.get(
                    name, f"{name} {stored.get(name)}, not {value}"
                )
                raise RunError(
                    f"{self.path}: holds a run with {mismatch}; choose another directory"
                )

    def read_json(self, file_name: str) -> dict[str, Any] | None:
        """Return the JSON object in `file_name`, or None if the file does not exist."""
        if not (path := self.path / file_name).exists():
            return None
        with _report_invalid_json(path):
            return msgspec.convert(json.loads(path.read_bytes()), dict[str, Any])

    def read_final_metrics(self) -> Metrics | None:
        """Return the content of metrics.json, or None if the run is not finished."""
        if not (document := self.read_json("metrics.json") or {}).get("finished"):
            return None
        with _report_invalid_json(self.path / "metrics.json"):
            return msgspec.to_builtins(msgspec.convert(document, RunMetrics))

    def read_training_seconds(self) -> TrainingSeconds:
        """Return the training time by domain name, which is empty for a new run."""
        with _report_invalid_json(self.path / "seconds.json"):
            return msgspec.convert(self.read_json("seconds.json") or {}, TrainingSeconds)

    def write_training_seconds(self, seconds: TrainingSeconds) -> None:
        """Write `seconds`, the training time by domain name, to seconds.json."""
        write_json(self.path / "seconds.json", seconds)

    def list_checkpoints(self) -> list[Path]:
        """Return the checkpoint paths in training order."""
        return sorted(self.path.glob("domain-[0-9][0-9][0-9][0-9].safetensors"))

    def save_checkpoint(
        self, strategy: ContinualStrategy, settings: Settings, stages: list[Metrics]
    ) -> None:
        """Write the state of `strategy`, its `settings` and the `stages` as one checkpoint.

        A single file keeps them consistent if the process is killed.
        """
        import safetensors.torch

        from cade.training.checkpoint_keys import export_state

        shape = strategy.bag_shape
        header = CheckpointHeader(
            version=RUN_FORMAT_VERSION,
            settings=settings.to_stored(),
            shape=StoredBagShape(
                crop_count=shape.crop_count,
                instance_count=shape.instance_count,
                feature_dim=shape.feature_dim,
            ),
            stages=msgspec.convert(stages, list[StageMetrics]),
        )
        metadata = {"cade": json.dumps(msgspec.to_builtins(header))}
        with atomic_write(self.path / f"domain-{len(stages):04}.safetensors") as file:
            file.write(safetensors.torch.save(export_state(strategy), metadata))

    def restore_checkpoint(self, strategy: ContinualStrategy, settings: Settings) -> list[Metrics]:
        """Load the last checkpoint, if any, into `strategy`, and return its completed stages.

        Raises:
            RunError: The checkpoint is corrupt, or was not trained with `settings`.
        """
        if not self.list_checkpoints():
            return []
        with self._access_last_checkpoint() as path:
            header = self.read_checkpoint_header()
            stored_settings = add_default_settings(header.settings)
            if (header.version, stored_settings) != (RUN_FORMAT_VERSION, settings.to_stored()):
                raise RunError(f"{path}: belongs to a different run")
            self.load_state_into(strategy)
            return msgspec.to_builtins(header.stages)

    def read_checkpoint_header(self) -> CheckpointHeader:
        """Return the header of the last checkpoint, without loading its tensors."""
        with self._access_last_checkpoint() as path, safe_open(path, "np") as file:
            return msgspec.convert(json.loads((file.metadata() or {})["cade"]), CheckpointHeader)

    def load_state_into(self, strategy: ContinualStrategy) -> None:
        """Load the tensors of the last checkpoint into `strategy`."""
        import safetensors.torch

        from cade.training.checkpoint_keys import import_state

        with self._access_last_checkpoint() as path:
            state = safetensors.torch.load_file(path)
            if not all(
                (tensor.clamp(0) if key == _LOWER_BOUND_KEY else tensor).isfinite().all()
                for key, tensor in state.items()
            ):
                raise ValueError("a tensor contains NaN or infinity")
            import_state(strategy, state)

    def read_arrays(self, shapes: dict[str, tuple[int, ...]]) -> dict[str, np.ndarray]:
        """Return the tensors of the last checkpoint that must have `shapes`, by key."""
        with self._access_last_checkpoint() as path, safe_open(path, "np") as file:
            arrays = {key: file.get_tensor(key) for key in shapes}
            if not all(a.shape == shapes[k] and np.isfinite(a).all() for k, a in arrays.items()):
                raise ValueError("a tensor has another shape, or contains NaN or infinity")
            return arrays

    @contextmanager
    def _access_last_checkpoint(self) -> Iterator[Path]:
        """Yield the last checkpoint's path, and convert errors from reading it to `RunError`."""
        path = self.list_checkpoints()[-1]
        try:
            yield path
        except (SafetensorError, ValueError, KeyError, TypeError, RuntimeError) as error:
            raise RunError(f"{path}: is corrupt; delete it to retrain that domain") from error

    def write_metrics(
        self, strategy: ContinualStrategy, stages: list[Metrics], is_finished: bool
    ) -> Metrics:
        """Write metrics.json and return its content.

        Args:
            strategy: The strategy, whose state size is recorded.
            stages: Metrics after each completed domain.
            is_finished: Whether the run is complete.
        """
        stored_bytes = sum(tensor.nbytes for tensor in strategy.state_dict().values())
        metrics = {
            "format": RUN_FORMAT_VERSION,
            "finished": is_finished,
            "stored_bytes": stored_bytes,
        }
        document = msgspec.to_builtins(
            msgspec.convert(metrics | summarize_stages(stages), RunMetrics)
        )
        write_json(self.path / "metrics.json", document)
        return document

    def write_scores(self, frame_scores: dict[DatasetVideo, np.ndarray]) -> None:
        """Write `frame_scores`, each of shape (frames,), to scores.safetensors by video name."""
        with atomic_write(self.path / "scores.safetensors") as file:
            file.write(
                safetensors.numpy.save(
                    {video.name: scores for video, scores in frame_scores.items()}
                )
            )

    def remove_stale_files(self, keep_checkpoints: bool) -> None:
        """Delete leftover temporary files and, unless `keep_checkpoints`, earlier checkpoints."""
        for path in [
            *self.path.glob(TEMP_FILE_PATTERN),
            *self.list_checkpoints()[: 0 if keep_checkpoints else -1],
        ]:
            path.unlink()
