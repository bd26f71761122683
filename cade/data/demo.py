"""A small synthetic dataset on which fine-tuning shows catastrophic forgetting."""

from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from cade.data.annotation import VideoAnnotation
from cade.data.dataset import SNIPPET_FRAMES
from cade.data.index_csv import write_index

DEMO_SCENES = ("lobby", "street", "yard")
_FEATURE_DIM, _SNIPPET_COUNT, _EVENT_SNIPPET_COUNT = 64, 32, 8
_VIDEO_COUNT_BY_SPLIT = {"train": 12, "test": 6}  # per label and scene


def write_demo_dataset(directory: Path) -> None:
    """Write features.npz and index.csv into `directory`.

    Each scene's anomaly resembles a distractor in the normal videos of the later scenes.
    """
    rng = np.random.default_rng(0)
    scene_means = rng.random((len(DEMO_SCENES), _FEATURE_DIM)) / 2
    patterns = np.eye(1 + len(DEMO_SCENES)).repeat(_FEATURE_DIM // 4, 1)
    distractors, anomalies = patterns[1:], patterns[1:] + 0.75 * patterns[0]
    annotations, arrays = [], dict[str, Any]()
    for (scene_index, scene), (split, video_count) in product(
        enumerate(DEMO_SCENES), _VIDEO_COUNT_BY_SPLIT.items()
    ):
        for index in range(2 * video_count):
            features = scene_means[scene_index] + rng.normal(0, 0.2, (_SNIPPET_COUNT, _FEATURE_DIM))
            start, label = int(rng.integers(_SNIPPET_COUNT - _EVENT_SNIPPET_COUNT)), index % 2
            features[start : start + _EVENT_SNIPPET_COUNT] += (
                anomalies[scene_index] if label else distractors[:scene_index].sum(0)
            )
            name = f"{scene}-{split}-{index:02}"
            interval = start * SNIPPET_FRAMES + 1, (start + _EVENT_SNIPPET_COUNT) * SNIPPET_FRAMES
            annotations.append(
                VideoAnnotation(
                    name,
                    split == "test",
                    label,
                    scene,
                    frame_count=_SNIPPET_COUNT * SNIPPET_FRAMES,
                    intervals=[interval] * label,
                )
            )
            arrays[name] = features.clip(0).astype(np.float32)
    directory.mkdir(parents=True, exist_ok=True)
    np.savez(directory / "features.npz", **arrays)
    write_index(directory / "index.csv", annotations)
