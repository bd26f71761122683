"""The saved model and training sample of one camera."""

import json
import os
import sys
import weakref
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

import msgspec

from fastad.core.diagnostics import DiagnosticCode
from fastad.errors import ModelError
from fastad.live.addresses import CameraAddress
from fastad.live.camera_names import compute_state_digest, resolve_state_directory
from fastad.live.sample_buffer import (
    BufferedSequence,
    load_sequences,
    remove_other_sequences,
    remove_spilled_sequences,
)
from fastad.model import Model, load
from fastad.schemas import decode_json, encode_json
from fastad.schemas.live import CameraStateSchema
from fastad.training.trainer import Trainer
from fastad.utils.files import atomic_write

_MODEL_NAME, _METADATA_NAME = "camera.model", "camera.json"


class StateDirectory:
    """The subdirectory of `root_directory` of the camera at `address`, as `trainer` fits it.

    Its name depends on the regions, so that processes which watch different parts of one camera
    have one each. If there is none for these regions, one for others is renamed, unless it is in
    use. That keeps what the camera has learned, and leaves no directory behind.

    Attributes:
        path: The directory. It exists after `create`.
        metadata: The content of its `camera.json`.
    """

    def __init__(self, root_directory: Path, address: CameraAddress, trainer: Trainer) -> None:
        self._exit_stack = ExitStack()
        weakref.finalize(self, self._exit_stack.close)  # if the camera fails before it can `close`
        self.path = resolve_state_directory(root_directory, address, trainer.get_cache_key_fields())
        key_fields = Trainer(replace(trainer.config, watch=(), ignore=())).get_cache_key_fields()
        self.metadata = CameraStateSchema(
            key=compute_state_digest(address, key_fields),
            regions_digest=trainer.regions.compute_digest(),
            region_frame_size=None,
            masked_until=-1.0,
        )
        if self.path.exists():
            self._lock(self.path)
        else:
            self._adopt_directory(root_directory)

    def load(
        self, emit_notice: Callable[[DiagnosticCode, str], None]
    ) -> tuple[Model | None, list[BufferedSequence]]:
        """Return the saved model, if any, and its sample. An unreadable model is set aside."""
        model_path = self.path / _MODEL_NAME
        try:
            model = load(model_path) if model_path.exists() else None
        except ModelError as error:
            backup_path = model_path.replace(model_path.with_suffix(".unreadable"))
            text = f"{error}; it is renamed to {backup_path.name}, and the camera warms up again"
            emit_notice(DiagnosticCode.MODEL_UNREADABLE, text)
            model = None
        remove_spilled_sequences(self.path)
        if not model:
            return None, []
        sequences = load_sequences(self.path, model.roi)
        if metadata := _read_metadata(self.path):
            self.metadata = metadata
        else:
            if model.roi.area_fraction < 1:
                self.metadata.region_frame_size = model.frame_size
            if model.roi.mask is not None and sequences:
                self.metadata.masked_until = sequences[-1].timestamps[-1]
            with suppress(OSError):  # the next `save` reports it
                self._write_metadata()
        return model, sequences

    def create(self) -> None:
        """Create the directory if it is missing. It is private, because it holds video frames."""
        if not self.path.exists():
            self.path.mkdir(0o700, parents=True, exist_ok=True)
            self._lock(self.path)
            self._write_metadata()

    def save(
        self,
        model: Model,
        sequences: list[BufferedSequence],
        regions_digest: str,
        region_frame_size: tuple[int, int] | None,
    ) -> None:
        """Replace the saved state. The last two arguments are as in `CameraStateSchema`."""
        self.create()
        remove_other_sequences(self.path, sequences)  # first, since they may have another crop
        model.save(self.path / _MODEL_NAME)
        self.metadata = msgspec.structs.replace(
            self.metadata, regions_digest=regions_digest, region_frame_size=region_frame_size
        )
        self._write_metadata()
        for sequence in sequences:
            sequence.save(self.path)

    def close(self) -> None:
        """Mark the directory as no longer in use."""
        self._exit_stack.close()

    def _adopt_directory(self, root_directory: Path) -> None:
        with suppress(OSError):  # the camera then warms up
            paths = root_directory.glob(f"*/{_METADATA_NAME}")
            for path in sorted(paths, key=os.path.getmtime, reverse=True):
                metadata = _read_metadata(path.parent)
                if metadata and metadata.key == self.metadata.key and self._lock(path.parent):
                    path.parent.rename(self.path)
                    return

    def _lock(self, directory: Path) -> bool:
        """Mark `directory` as in use until `close`, and return False if it already was."""
        if sys.platform == "win32":
            return True
        import fcntl

        try:
            self._exit_stack.callback(os.close, descriptor := os.open(directory, os.O_RDONLY))
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            return not isinstance(error, BlockingIOError)  # not every file system has locks
        return True

    def _write_metadata(self) -> None:
        with atomic_write(self.path / _METADATA_NAME, "w") as file:
            json.dump(encode_json(self.metadata), file)


def _read_metadata(directory: Path) -> CameraStateSchema | None:
    with suppress(OSError, ValueError):
        return decode_json(json.loads((directory / _METADATA_NAME).read_bytes()), CameraStateSchema)
    return None
