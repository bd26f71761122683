"""The JSON sidecar in which `cade.extract` records a feature file's backbone and source video."""

import json
from pathlib import Path
from typing import Self

import msgspec
from msgspec import Struct, field

from cade.data.json_files import write_json
from cade.errors import DataError

METADATA_FORMAT_VERSION = 1
METADATA_SUFFIX = ".cade.json"
ROW_KINDS = {False: "features of whole frames", True: "bags of tracks"}  # by `has_tracks`


class BackboneSignature(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The identity of a backbone, or of an encoder of tracks. Equality ignores `name`.

    Attributes:
        name: Hugging Face model ID or absolute path.
        digest: Hexadecimal SHA-256 of the model files.
        motion_features: Names of the features that follow the embedding in a row of a track. It is
            empty for whole frames.
    """

    name: str = field(name="name")
    digest: str = field(name="digest")
    motion_features: list[str] = field(default_factory=list, name="motion")

    @property
    def has_tracks(self) -> bool:
        """Whether rows are samples of tracks rather than snippets of whole frames."""
        return bool(self.motion_features)

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, BackboneSignature)
            and self.digest == other.digest
            and self.motion_features == other.motion_features
        )

    def __ne__(self, other: object) -> bool:  # Struct.__ne__ would compare every field
        return not self == other

    def __hash__(self) -> int:
        return hash(self.digest)

    def __str__(self) -> str:
        suffix = f" on tracks, with {len(self.motion_features)} motion features" * self.has_tracks
        return f"{self.name} ({self.digest[:8]}){suffix}"


class FeatureMetadata(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The schema of the sidecar file. Each `name` is a stored key and must never change.

    Attributes:
        backbone: The backbone that produced the features.
        video_path: Absolute path of the source video.
        frame_count: Number of frames read.
        duration_seconds: End time of the last frame.
        error: Why the video was only partly read, or None.
        model_digest: `Model.compute_digest` of the detector that found the tracks, if known.
    """

    backbone: BackboneSignature = field(name="backbone")
    video_path: str = field(name="video")
    frame_count: int = field(name="frames")
    duration_seconds: float = field(name="duration")
    error: str | None = field(name="error")
    model_digest: str | None = field(default=None, name="model")

    def write(self, feature_path: Path) -> None:
        """Write the sidecar of the feature file at `feature_path`."""
        write_json(
            feature_path.with_suffix(METADATA_SUFFIX),
            {"format": METADATA_FORMAT_VERSION, **msgspec.to_builtins(self)},
        )

    @classmethod
    def read(cls, feature_path: Path) -> Self | None:
        """Read the sidecar of `feature_path`, or return None if it has none.

        Raises:
            DataError: The sidecar is corrupt or has a newer format version.
        """
        if not (path := feature_path.with_suffix(METADATA_SUFFIX)).exists():
            return None
        try:
            document = json.loads(path.read_bytes())
            if document["format"] > METADATA_FORMAT_VERSION:
                raise DataError(f"{path}: format version {document['format']} needs a newer fastad")
            return msgspec.convert(document, cls)
        except (ValueError, LookupError, TypeError, OverflowError) as error:
            raise DataError(f"{path}: is corrupt; delete it and extract again") from error
