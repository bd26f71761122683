"""The interface that supplies each recording's model."""

from typing import Protocol

from fastad.batch.file_batches import FileBatch, FittedView
from fastad.catalog.recordings import JoinedStream
from fastad.model import Model


class ModelProvider(Protocol):
    """Supplies the model of each recording."""

    def get_view_info(self, recording: JoinedStream) -> tuple[str, int | None, int]:
        """Return `recording`'s model name in the cache, view number, and view's file count."""

    def acquire_model(self, batch: FileBatch) -> FittedView:
        """Return the model and the replay sources for `batch`. Call it once for every file."""

    def release_file(self, recording: JoinedStream) -> None:
        """Note that a file of `recording` has been scanned."""


class FixedModelProvider:
    """A `ModelProvider` that uses `model` for every recording."""

    def __init__(self, model: Model) -> None:
        self._model = model

    def get_view_info(self, recording: JoinedStream) -> tuple[str, int | None, int]:
        """Return the same empty view information for every `recording`."""
        return "", None, 0

    def acquire_model(self, batch: FileBatch) -> FittedView:
        """Return the fixed model, for any `batch`."""
        return FittedView(self._model)

    def release_file(self, recording: JoinedStream) -> None:
        """Do nothing, since no file of `recording` holds a resource."""
