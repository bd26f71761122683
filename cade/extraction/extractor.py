"""The interface between the extraction pipeline and a kind of features."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Sequence
from pathlib import Path
from typing import NamedTuple

from cade.data.feature_metadata import BackboneSignature, FeatureMetadata
from cade.extraction.discovery import LabeledVideo
from fastad import InputError
from fastad.extension.frames import Source
from fastad.extension.utils import ExecutionContext


class ExtractionTask(NamedTuple):
    """A video, the name of its site, and the path of its .npy file."""

    source: Source
    site: str
    path: Path


class Extractor(ABC):
    """Computes and writes one kind of features.

    Attributes:
        signature: The identity of those features.
    """

    signature: BackboneSignature

    def prepare_sites(  # noqa: B027 (an optional hook)
        self, videos: Sequence[LabeledVideo], output_directory: Path, context: ExecutionContext
    ) -> None:
        """Create what the `videos` of each site share. It precedes the other methods."""

    def is_current(self, task: ExtractionTask, metadata: FeatureMetadata) -> bool:
        """Return whether the existing features of `task`, with `metadata`, can be reused."""
        return True

    @abstractmethod
    def extract_videos(
        self,
        tasks: Sequence[ExtractionTask],
        context: ExecutionContext,
        report_progress: Callable[[float], None],
    ) -> Generator[FeatureMetadata | InputError]:
        """Write the features of each of `tasks`, and yield its metadata or error.

        `report_progress` receives the number of bytes of the current video that are done.
        """
