"""Read-only access to a finished run, for inference and warm starts."""

import hashlib
from copy import replace
from pathlib import Path
from typing import TYPE_CHECKING

from cade.data.bag_shape import BagShape
from cade.data.dataset import Dataset
from cade.data.feature_metadata import ROW_KINDS, BackboneSignature
from cade.errors import DataError, RunError
from cade.settings import Settings
from cade.strategies.track_discriminant import TrackDiscriminant
from cade.training.run_directory import RunDirectory
from cade.training.schemas import RUN_FORMAT_VERSION, RunManifest
from fastad import Diagnostic, DiagnosticCode
from fastad.extension.utils import DiagnosticHandler, StrPath

if TYPE_CHECKING:
    import torch

    from cade.strategies.base import ContinualStrategy

_DATASET_SETTING_NAMES = ("order", "clusters", "holdout")  # not inherited by a warm start
_OVERRIDABLE_SETTING_NAMES = (*_DATASET_SETTING_NAMES, "seed", "epochs", "precision")


class FinishedRun:
    """A validated, finished run directory.

    Args:
        path: The run directory.

    Attributes:
        settings: The resolved settings.
        backbone: The backbone of the training features, or None if unknown.
        segment_count: Segments per training video, or 0 if rows were snippets.
        trained_video_checksums: Checksums of all videos trained on, including by parent runs.
        domain_names: All trained domains in order, including those of parent runs.
        bag_shape: Shape of a training bag.
        checksum: Hash of settings.json, by which child runs identify this run.

    Raises:
        RunError: `path` is not a run, or is unfinished, corrupt or of a newer format version.
    """

    def __init__(self, path: StrPath) -> None:
        self.path = Path(path)
        self._run_directory = run_directory = RunDirectory(self.path)
        if (document := run_directory.read_json("settings.json")) is None:
            raise RunError(f"{path}: is not a run of cade.train or fastad teach")
        try:
            if document["format"] > RUN_FORMAT_VERSION:
                raise RunError(
                    f"{path}: run format version {document['format']} needs a newer fastad"
                )
            manifest = RunManifest.from_stored(document)
            self.settings = manifest.settings
            resolved = self.settings.resolve_defaults()
            if (resolved.base, resolved.method) != (self.settings.base, self.settings.method):
                raise ValueError("the base and method are unresolved")
            self.backbone = manifest.backbone
            self.segment_count = max(0, manifest.segment_count)
            self.trained_video_checksums = frozenset(manifest.trained_video_checksums)
            self.domain_names = [
                *manifest.parent_domains,
                *(domain.name for domain in manifest.domains),
            ]
            if not (run_directory.read_final_metrics() and run_directory.list_checkpoints()):
                raise RunError(
                    f"{path}: is not finished; repeat its cade.train command to finish it"
                )
            header = run_directory.read_checkpoint_header()
            self.bag_shape = BagShape(
                crop_count=header.shape.crop_count,
                instance_count=header.shape.instance_count,
                feature_dim=header.shape.feature_dim,
                motion_dim=len(self.backbone.motion_features) if self.backbone else 0,
            )
            if len(header.stages) != len(manifest.domains):
                raise RunError(f"{path}: the last checkpoint is missing")
        except (ValueError, LookupError, TypeError, OverflowError) as error:
            raise RunError(f"{path}: settings.json is corrupt") from error
        # Child runs store this, so it covers the file's own keys and order, not the schema's.
        self.checksum = hashlib.sha256(ascii(document).encode()).hexdigest()

    @property
    def has_tracks(self) -> bool:
        """Whether the run was trained on bags of tracks rather than on whole frames."""
        return self.bag_shape.motion_dim > 0

    def load_strategy(self, device: torch.device) -> ContinualStrategy:
        """Load the trained strategy on `device`, in bf16 only if trained so and supported there."""
        from cade.devices import select_precision
        from cade.training import loop

        settings = self.settings
        if settings.precision == "bf16":
            settings = replace(settings, precision=select_precision("auto", device))
        return self.load_state_into(loop.create_strategy(settings, self.bag_shape, device))

    def load_track_discriminant(self) -> TrackDiscriminant:
        """Return the scoring function of a ridge run on tracks, without importing PyTorch."""
        feature_dim = self.bag_shape.feature_dim
        embedding_dim = feature_dim - self.bag_shape.motion_dim
        shapes = (feature_dim,), (), (embedding_dim,), (embedding_dim, embedding_dim)
        shapes_by_key = dict(zip(TrackDiscriminant._fields, shapes, strict=True))
        return TrackDiscriminant(**self._run_directory.read_arrays(shapes_by_key))

    def load_state_into(self, strategy: ContinualStrategy) -> ContinualStrategy:
        """Load the last checkpoint into `strategy`, which must have the same bag shape."""
        if strategy.bag_shape != self.bag_shape:
            raise DataError(f"{self.path} expects {self.bag_shape}, got {strategy.bag_shape}")
        self._run_directory.load_state_into(strategy)
        return strategy

    def check_feature_compatibility(
        self, backbone: BackboneSignature | None, feature_dim: int, report: DiagnosticHandler
    ) -> None:
        """Raise `DataError` if `backbone` or `feature_dim` differs from that of the run.

        If only one of the two backbones is known, `report` receives a diagnostic instead of that
        comparison.
        """
        if (has_tracks := bool(backbone and backbone.has_tracks)) != self.has_tracks:
            raise DataError(
                f"{self.path} expects {ROW_KINDS[self.has_tracks]}, got {ROW_KINDS[has_tracks]}"
            )
        if backbone and self.backbone and backbone != self.backbone:
            raise DataError(f"{self.path} expects the backbone {self.backbone}, got {backbone}")
        if feature_dim != self.bag_shape.feature_dim:
            raise DataError(
                f"{self.path} expects {self.bag_shape.feature_dim} features, got {feature_dim}"
            )
        if bool(backbone) != bool(self.backbone):
            subject = "the run" if backbone else "these features"
            message = (
                f"no backbone is recorded for {subject}, so only the feature dimension is checked"
            )
            report(Diagnostic(DiagnosticCode.BACKBONE_UNVERIFIED, message))

    def prepare_warm_start(
        self,
        requested_settings: Settings,
        dataset: Dataset,
        output_directory: Path,
        report: DiagnosticHandler,
    ) -> tuple[Settings, Dataset]:
        """Return the settings and dataset for a run that continues from this one.

        Args:
            requested_settings: Settings whose permitted changes override this run's.
            dataset: New data, from which already trained videos are removed.
            output_directory: Directory of the new run, which must be outside this one.
            report: Receives each warning.

        Raises:
            RunError: The directory or a setting is not permitted, or this run used joint training.
            DataError: The features are incompatible, or no video is new.
        """
        if output_directory.resolve().is_relative_to(self.path.resolve()):
            raise RunError(
                f"{output_directory}: is the parent run (--from) or inside it; "
                "choose another directory"
            )
        if self.settings.strategy_spec.load_class().is_joint_training:
            raise RunError(
                f"{self.path}: {self.settings.method} needs all domains at once, "
                "so none can be added"
            )
        self.check_feature_compatibility(dataset.backbone, dataset.feature_dim, report)
        if self.segment_count and dataset.segment_count != self.segment_count:
            raise DataError(f"{self.path} expects videos pooled into {self.segment_count} segments")
        values, defaults = self.settings.to_stored(), Settings().to_stored()
        for name, value in requested_settings.to_stored().items():
            if name in _DATASET_SETTING_NAMES or (
                name in _OVERRIDABLE_SETTING_NAMES and value != defaults[name]
            ):
                values[name] = value
            elif value not in (defaults[name], values[name]):
                raise RunError(
                    f"{self.path}: {name} must remain {values[name]} in a warm start, got {value}"
                )
        new_videos = [
            video for video in dataset.train if video.checksum not in self.trained_video_checksums
        ]
        if not new_videos:
            raise DataError(f"{self.path} is already trained on all of these videos")
        if skipped_count := len(dataset.train) - len(new_videos):
            report(
                Diagnostic(
                    DiagnosticCode.VIDEOS_SKIPPED,
                    f"{self.path} is already trained on {skipped_count} of these videos, "
                    "so they are skipped",
                )
            )
        backbone = dataset.backbone or self.backbone
        return Settings.from_stored(values), replace(dataset, train=new_videos, backbone=backbone)
