"""Schemas of the JSON in a run directory, which docs/cade/data.md describes.

Each `name` is a stored key and must never change. A new field needs a default, so that older runs
still load.
"""

import zlib
from typing import Any, Self

import msgspec
from msgspec import Struct, field

from cade.data.feature_metadata import BackboneSignature
from cade.settings import Settings

RUN_FORMAT_VERSION = 1
# The settings that every run has stored. Never extend or reorder this: later settings are optional.
REQUIRED_SETTINGS = (
    *("base", "method", "seed", "order", "clusters", "holdout", "preset", "epochs", "batch"),
    *("segments", "run_length", "scale", "precision", "replay", "components", "pairs"),
    *("shared_code", "multi_discriminator", "ensemble", "kl_weight", "gan_weight"),
    *("distance_weight", "critic_weight", "diversity_weight", "printed_diversity", "all_to_all"),
    *("replay_bags", "top_filter", "balance", "strength", "damping", "exemplars"),
)

type TrainingSeconds = dict[str, float]
"""seconds.json: the training time by domain name."""


class DomainSplit(Struct, kw_only=True):
    """The videos of one domain.

    Attributes:
        name: Domain name.
        train_videos: Names of its training videos.
        test_videos: Names of its test videos.
    """

    name: str = field(name="name")
    train_videos: list[str] = field(name="train")
    test_videos: list[str] = field(name="test")


class RunManifest(Struct, kw_only=True):
    """The schema of settings.json.

    Attributes:
        settings: Resolved settings, whose keys are stored at the top level after `format`.
        parent_checksum: `FinishedRun.checksum` of the parent of a warm start, or None.
        backbone: The backbone of the features, or None if unknown.
        data_checksum: `Dataset.checksum` of the data.
        domains: The domains in training order.
        segment_count: Segments per video, or 0 if rows are snippets.
        parent_domains: Names of the domains that parent runs trained on.
        trained_video_checksums: Checksums of the training videos, including those of parent runs.
    """

    settings: Settings = field(name="settings")
    parent_checksum: str | None = field(default=None, name="from")
    backbone: BackboneSignature | None = field(default=None, name="backbone")
    data_checksum: str = field(name="data")
    domains: list[DomainSplit] = field(name="domains")
    segment_count: int = field(default=0, name="rows")
    parent_domains: list[str] = field(default_factory=list, name="earlier")
    trained_video_checksums: list[str] = field(default_factory=list, name="seen")

    @classmethod
    def from_stored(cls, document: dict[str, Any]) -> Self:
        """Validate `document`, a parsed settings.json.

        Raises:
            ValueError: A required key is missing, or a value is invalid.
        """
        if missing := [name for name in REQUIRED_SETTINGS if name not in document]:
            raise ValueError(f"the setting {missing[0]} is missing")
        return msgspec.convert(document | {"settings": Settings.from_stored(document)}, cls)

    def to_stored(self) -> dict[str, Any]:
        """Return the content of settings.json."""
        document = msgspec.to_builtins(self)
        return {"format": RUN_FORMAT_VERSION} | document.pop("settings") | document


class StageMetrics(Struct, kw_only=True):
    """The metrics after one domain. A metric is None if the test videos do not define it.

    Attributes:
        domain: Domain name.
        video_count: Training videos in the domain.
        step_count: Optimizer steps taken.
        auc: Frame-level ROC AUC on all test videos.
        average_precision: Frame-level average precision on all test videos.
        auc_abnormal: Frame-level ROC AUC on the abnormal test videos.
        false_alarm_rate: Fraction of the frames of normal test videos that score above 0.5.
        auc_videos: Video-level ROC AUC of each video's maximum score.
        auc_by_domain: AUC on each domain's test videos, in training order.
    """

    domain: str = field(name="domain")
    video_count: int = field(name="videos")
    step_count: int = field(name="steps")
    auc: float | None = field(name="auc")
    average_precision: float | None = field(name="ap")
    auc_abnormal: float | None = field(name="auc_abnormal")
    false_alarm_rate: float | None = field(name="false_alarm_rate")
    auc_videos: float | None = field(name="auc_videos")
    auc_by_domain: list[float | None] = field(name="auc_by_domain")


class RunMetrics(Struct, kw_only=True):
    """The schema of metrics.json. Fields shared with `StageMetrics` are those of the last stage.

    Attributes:
        version: Run format version.
        is_finished: Whether all domains are trained and all outputs written.
        stored_bytes: Size of the strategy's state.
        final_average: Mean final AUC over the trained domains.
        backward_transfer: Mean change in an earlier domain's AUC since it was trained.
        forgetting: Mean drop from an earlier domain's best previous AUC to its final AUC.
        stages: Metrics after each domain.
    """

    version: int = field(name="format")
    is_finished: bool = field(name="finished")
    stored_bytes: int = field(name="stored_bytes")
    auc: float | None = field(name="auc")
    average_precision: float | None = field(name="ap")
    auc_abnormal: float | None = field(name="auc_abnormal")
    false_alarm_rate: float | None = field(name="false_alarm_rate")
    auc_videos: float | None = field(name="auc_videos")
    final_average: float | None = field(name="final_average")
    backward_transfer: float | None = field(name="backward_transfer")
    forgetting: float | None = field(name="forgetting")
    stages: list[StageMetrics] = field(name="stages")


class StoredBagShape(Struct, kw_only=True):
    """The stored form of `BagShape`."""

    crop_count: int = field(name="crops")
    instance_count: int = field(name="instances")
    feature_dim: int = field(name="features")


class CheckpointHeader(Struct, kw_only=True):
    """The JSON under a checkpoint's metadata key `cade`.

    Attributes:
        version: Run format version.
        settings: Setting values by stored name.
        shape: Shape of a training bag.
        stages: Metrics after each domain, up to this checkpoint.
    """

    version: int = field(name="format")
    settings: dict[str, Any] = field(name="settings")
    shape: StoredBagShape = field(name="shape")
    stages: list[StageMetrics] = field(name="stages")


def add_default_settings(document: dict[str, Any]) -> dict[str, Any]:
    """Return `document` with the default of each setting that was added after it was stored."""
    defaults = Settings().to_stored()
    return {name: defaults[name] for name in defaults if name not in REQUIRED_SETTINGS} | document


def compute_directory_checksum(settings: Settings, paths: tuple[str | None, ...]) -> int:
    """Return the CRC-32 of `settings` and `paths` for the name of a run's default directory.

    The same command must find its run in every release, so the hashed text is fixed, and includes
    an optional setting only if it differs from its default.
    """
    values, defaults = settings.to_stored(), Settings().to_stored()
    changed = {name for name in values if values[name] != defaults[name]}
    names = [*REQUIRED_SETTINGS, *sorted(changed.difference(REQUIRED_SETTINGS))]
    arguments = ", ".join(f"{name}={values[name]!a}" for name in names)
    return zlib.crc32(f"(Settings({arguments}), {paths!a})".encode())
