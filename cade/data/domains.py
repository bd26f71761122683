"""Holdout splitting, and the division of a dataset into ordered domains."""

from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from cade.data.dataset import Dataset, DatasetVideo
from cade.errors import DataError, raise_if_any
from fastad.extension.utils import get_natural_sort_key

_DEFAULT_CLUSTER_COUNT = 10


@dataclass(frozen=True)
class Domain:
    """The videos of one stage of continual learning.

    Attributes:
        name: Scene name or cluster number; merged names are joined by "+".
        train: Training videos.
        test: Test videos.
    """

    name: str
    train: list[DatasetVideo]
    test: list[DatasetVideo]


def split_holdout(dataset: Dataset, fraction: float, seed: int) -> Dataset:
    """Return `dataset` with its test set replaced by held-out training videos.

    Args:
        dataset: Dataset to split.
        fraction: Fraction to hold out, stratified by scene and label. Each stratum keeps at least
            one training video.
        seed: Seed of the random selection.
    """
    rng, holdout_videos = np.random.default_rng(seed), set[DatasetVideo]()
    groups, has_scenes = defaultdict(list), dataset.has_scenes
    for video in dataset.train:
        groups[video.label, normalize_scene_name(video.scene) * has_scenes].append(video)
    for _, videos in sorted(groups.items()):
        holdout_count = min(round(fraction * len(videos)), len(videos) - 1)
        holdout_videos.update(
            videos[index] for index in rng.permutation(len(videos))[:holdout_count]
        )
    train_videos = [video for video in dataset.train if video not in holdout_videos]
    return replace(
        dataset,
        train=train_videos,
        test=[video for video in dataset.train if video in holdout_videos],
    )


class DomainSettings(Protocol):
    """The fields of `cade.Settings` that determine the domains."""

    @property
    def clusters(self) -> int:
        """Number of k-means domains, or 0 for the default."""

    @property
    def order(self) -> str:
        """The domain order: "seeded", "name" or a list."""

    @property
    def seed(self) -> int:
        """Seed of the seeded order."""


def split_domains(
    dataset: Dataset, settings: DomainSettings, cluster_by: Dataset | None = None
) -> list[Domain]:
    """Divide `dataset` into domains by scene or by clustering, and return them in training order.

    Args:
        dataset: Dataset to divide.
        settings: Supplies `clusters`, `order` and `seed`.
        cluster_by: Other features of the same videos, to cluster instead of the dataset's.

    Raises:
        DataError: Scenes are incomplete, clustering is impossible, or `settings.order` is invalid.
    """
    videos = dataset.train + dataset.test
    if not (settings.clusters or cluster_by) and dataset.has_scenes:
        raise_if_any(
            "the scene must be set for all videos or none, but is missing for",
            [video.name for video in videos if not video.scene],
        )
        canonical_names: dict[str, str] = {}
        domain_by_video = {
            video: canonical_names.setdefault(normalize_scene_name(video.scene), video.scene)
            for video in videos
        }
    else:
        cluster_names = _cluster_videos(
            dataset, cluster_by or dataset, settings.clusters or _DEFAULT_CLUSTER_COUNT
        )
        domain_by_video = dict(zip(videos, cluster_names, strict=True))
    groups = _order_domains(
        sorted({domain_by_video[video] for video in dataset.train}, key=get_natural_sort_key),
        settings,
    )
    return [
        Domain(
            "+".join(group),
            [video for video in dataset.train if domain_by_video[video] in group],
            [video for video in dataset.test if domain_by_video[video] in group],
        )
        for group in groups
    ]


def normalize_scene_name(scene: str) -> str:
    """Return the comparison key of `scene`, without leading zeros since spreadsheets drop them."""
    return scene.strip().casefold().lstrip("0")


def _cluster_videos(dataset: Dataset, cluster_by: Dataset, cluster_count: int) -> list[str]:
    """Return the k-means cluster name of each training video and then each test video.

    The fit uses only training videos and a fixed seed, so that all runs have the same domains.
    """
    from sklearn.cluster import KMeans
    from sklearn.preprocessing import normalize

    embedding_by_name = {
        video.name: video.embedding for video in cluster_by.train + cluster_by.test
    }
    names = [video.name for video in dataset.train + dataset.test]
    raise_if_any(
        "cluster_by has no features for", [name for name in names if name not in embedding_by_name]
    )
    embeddings = normalize(np.stack([embedding_by_name[name] for name in names]))
    train_embeddings = embeddings[: len(dataset.train)]
    if (
        distinct_count := len({embedding.tobytes() for embedding in train_embeddings})
    ) < cluster_count:
        raise DataError(
            f"cannot form {cluster_count} clusters from {distinct_count} distinct training videos; "
            "set --clusters to a lower value"
        )
    kmeans = KMeans(cluster_count, n_init=3, random_state=0).fit(train_embeddings)
    return [str(cluster_index + 1) for cluster_index in kmeans.predict(embeddings)]


def _order_domains(names: list[str], settings: DomainSettings) -> list[list[str]]:
    if settings.order == "name":
        return [[name] for name in names]
    if settings.order == "seeded":
        return [[names[i]] for i in np.random.default_rng(settings.seed).permutation(len(names))]
    canonical_names = {normalize_scene_name(name): name for name in names}
    groups = [group.split("+") for group in settings.order.split(",")]
    requested_names = [name for group in groups for name in group]
    unknown_names = [
        repr(name) for name in requested_names if normalize_scene_name(name) not in canonical_names
    ]
    raise_if_any(f"the domains are {', '.join(names)}, but order contains", unknown_names)
    if len(set(map(normalize_scene_name, requested_names))) < len(requested_names):
        raise DataError(f"order must not name a domain twice, got {settings.order!r}")
    return [[canonical_names[normalize_scene_name(name)] for name in group] for group in groups]
