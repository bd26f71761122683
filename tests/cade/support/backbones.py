"""Tiny backbones with random weights, and synthetic videos with easily separable anomalies."""

import json

import numpy as np
import torch

from tests.support.media import write_video

_TRANSFORMER_CONFIG = {"hidden_size": 16, "num_hidden_layers": 3, "num_attention_heads": 2}


def _write_random_model(directory, model_type, seed=0, **config):
    import transformers

    transformers.logging.disable_progress_bar()  # its thread would outlive the test
    torch.manual_seed(seed)
    model = transformers.AutoModel.from_config(
        transformers.AutoConfig.for_model(model_type, **config)
    )
    model.save_pretrained(directory)
    preprocessor_config = {"size": 32, "image_mean": [0.5] * 3, "image_std": [0.25] * 3}
    (directory / "preprocessor_config.json").write_text(json.dumps(preprocessor_config))
    return directory


def write_dinov2(directory, seed=0):
    return _write_random_model(
        directory, "dinov2", seed, **_TRANSFORMER_CONFIG, image_size=32, patch_size=8
    )


def write_resnet(directory):
    return _write_random_model(
        directory, "resnet", embedding_size=4, hidden_sizes=[8, 16], depths=[1, 1]
    )


def write_xclip(directory):
    text_config = _TRANSFORMER_CONFIG | {"intermediate_size": 16}
    vision_config = text_config | {"image_size": 32, "patch_size": 16, "mit_hidden_size": 8}
    return _write_random_model(
        directory, "xclip", text_config=text_config, vision_config=vision_config, projection_dim=8
    )


class QuadrantPooling(torch.nn.Module):
    """The mean of each color channel in each quadrant, with shape (batch, 3, 1, 2, 2)."""

    def forward(self, clips):
        return torch.nn.functional.adaptive_avg_pool3d(clips, (1, 2, 2))


def write_exported_module(path, input_shape=(2, 3, 16, 8, 12), has_dynamic_batch=False):
    dynamic_shapes = ({0: torch.export.Dim.DYNAMIC},) if has_dynamic_batch else None
    program = torch.export.export(
        QuadrantPooling(), (torch.rand(input_shape),), dynamic_shapes=dynamic_shapes
    )
    torch.export.save(program, path)
    return path


def create_frames(frame_count, anomaly_intervals=(), seed=0):
    """Return uint8 frames of shape (frame_count, 48, 64) of a static scene with noise.

    A bright bar moves across it during each (start, end) frame range in `anomaly_intervals`.
    """
    scene = np.random.default_rng(0).integers(60, 100, (6, 8)).repeat(8, 0).repeat(8, 1)
    frames = scene + np.random.default_rng(seed).integers(-3, 4, (frame_count, 48, 64))
    for start, end in anomaly_intervals:
        for index in range(start, end):
            frames[index, 8:40, 4 * index % 48 :][:, :16] = 250
    return frames.astype(np.uint8)


def write_labeled_clips(directory, clips_per_label):
    for label, anomaly_intervals in {"normal": (), "abnormal": [(48, 80)]}.items():
        (directory / label).mkdir(parents=True)
        for index in range(clips_per_label):
            write_video(
                directory / label / f"{index}.mp4", create_frames(120, anomaly_intervals, 1 + index)
            )
    return directory
