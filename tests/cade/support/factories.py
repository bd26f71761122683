"""Factories for synthetic features, datasets and small strategies."""

import subprocess
import sys

import numpy as np
import pytest
import torch

from cade import Settings
from cade.data.bag_shape import BagShape
from cade.data.bags import BagConfig, BagSampler
from cade.models.base import BagBatch
from cade.training import loop
from tests.support.media import DATA_DIRECTORY, REPOSITORY_ROOT

CPU_DEVICE = torch.device("cpu")
FEATURE_FORMATS_DIRECTORY = DATA_DIRECTORY / "wvad-formats"

requires_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
requires_real_features = pytest.mark.skipif(
    not FEATURE_FORMATS_DIRECTORY.is_dir(),
    reason="needs the real features and lists: set FASTAD_DATA",
)


def create_small_settings(**changes):
    sizes = {"epochs": 1, "batch": 2, "segments": 8, "pairs": 8, "exemplars": 8, "order": "name"}
    return Settings(**{"method": "cade"} | sizes | changes)


def create_random_features(*shape, seed=0):
    return np.random.default_rng(seed).random(shape, np.float32)


def save_array(path, array):
    path.parent.mkdir(parents=True, exist_ok=True)
    np.save(path, array)


def write_dataset(directory, video_specs, shape=(8, 6)):
    """Write random features of `shape` and an index.csv for `video_specs` (split, label, scene).

    Abnormal videos are annotated as abnormal in frames 17 to 48.
    """
    lines = ["video,split,label,scene,n_frames,intervals"]
    for index, (split, label, scene) in enumerate(video_specs):
        save_array(directory / f"v{index}.npy", create_random_features(*shape, seed=index))
        lines.append(f"v{index},{split},{label},{scene},{16 * shape[0]},{'17-48' * label}")
    (directory / "index.csv").write_text("\n".join(lines))
    return directory


def create_video_specs(*scenes):
    return [
        (split, label, scene) for scene in scenes for split in ("train", "test") for label in (0, 1)
    ]


def create_small_strategy(feature_dim=6, **changes):
    settings = create_small_settings(
        **{"precision": "fp32", "scale": 1.0} | changes
    ).resolve_defaults()
    return loop.create_strategy(settings, BagShape(1, settings.segments, feature_dim), CPU_DEVICE)


def create_bag_sampler(videos, instance_count=8, run_length=0, crop_count=1):
    shape = BagShape(crop_count, instance_count, len(videos[0].embedding))
    return BagSampler(videos, BagConfig(shape, run_length, 1.0, torch.float32, CPU_DEVICE))


def create_batch(normal_count=2, abnormal_count=2, crop_count=1, instance_count=8, feature_dim=6):
    bags = torch.from_numpy(
        create_random_features(
            normal_count + abnormal_count, crop_count, instance_count, feature_dim
        )
    )
    return BagBatch.from_bags(bags[:normal_count], bags[normal_count:])


def build_cade_command(module, *arguments):
    return [sys.executable, "-m", f"cade.{module}", *map(str, arguments)]


def run_cade_command(module, *arguments):
    return subprocess.run(
        build_cade_command(module, *arguments), capture_output=True, text=True, cwd=REPOSITORY_ROOT
    )
