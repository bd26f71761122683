"""The accuracy and cost of candidate encoders, on crops of falls: `make encoders`."""

import csv
import os
import time
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from tokenizers import Tokenizer

import fastad
from benchmarks.support.doc_tables import update_doc_table
from cade.backbones.config import BackboneConfig
from cade.backbones.files import resolve_model_files
from cade.recognition.checkpoint import Checkpoint
from cade.recognition.encoder import DEFAULT_ENCODER, load_encoder
from cade.recognition.onnx_tower import OnnxTower
from cade.recognition.patches import PatchGrid
from cade.recognition.torch_tower import TorchTower
from cade.reproduction.tables import format_markdown_table
from fastad.catalog.input_filter import find_input_sources
from fastad.evaluation.metrics import compute_auc
from fastad.recognition.crops import read_crop_images
from fastad.recognition.embedding import list_crops
from fastad.recognition.sampler import TrackSampler
from fastad.video.frames import FrameRate
from tests.support.media import DATA_DIRECTORY, REPOSITORY_ROOT

XCLIP = "microsoft/xclip-base-patch32"
SITES = ("urfd", "home-falls/subject1", "home-falls/subject2")
TEXTS = ("a person falling or lying on the floor", "a person standing or walking")
CROP_COUNT = 24  # of each site and class
MIN_SIDE_FRACTION = 0.3  # of the frame's height; smaller boxes are fragments
CLIP_OFFSETS = np.linspace(-1, 0, 8)  # seconds


class Example(NamedTuple):
    site: str
    is_fall: bool
    images: list[np.ndarray]  # at `CLIP_OFFSETS` from the crop


def read_examples(site):
    """Yield crops from 1 s after the start of a fall, and from clips without one."""
    directory, candidates = DATA_DIRECTORY / site, {True: [], False: []}
    with (directory / "labels.csv").open() as file:
        first_frames = {row["video"]: int(row["first_frame"]) for row in csv.DictReader(file)}
    model = fastad.fit(directory / "train")
    for result in fastad.detect_all([directory / "train", directory / "test"], model):
        rows, first_frame = result.frames.rows, first_frames.get(Path(result.path).name)
        is_fall = first_frame is not None
        candidates[is_fall] += [
            (result.path, crop)
            for crop in list_crops(TrackSampler().push(result.frames))
            if max(crop.box[2:]) > MIN_SIDE_FRACTION * rows["frame_size"][-1, 1]
            and (not is_fall or crop.time > rows["time"][first_frame] + 1)
        ]
    for is_fall, items in candidates.items():
        for index in np.random.default_rng(0).permutation(len(items))[:CROP_COUNT]:
            path, crop = items[index]
            crops = [replace(crop, time=max(0, crop.time + offset)) for offset in CLIP_OFFSETS]
            pairs = read_crop_images(find_input_sources(path)[0], FrameRate.from_fps(None), crops)
            yield Example(site, is_fall, [image for _, image in pairs])


def create_siglip_scorer(grid_size, *, is_int8=True, interpolates=False):
    checkpoint, texts = Checkpoint(DEFAULT_ENCODER), load_encoder().embed_texts(TEXTS)
    positions = checkpoint.read_positions()
    if interpolates:  # as transformers does it
        table = torch.tensor(positions).T.unflatten(1, (14, 14))[None]
        positions = torch.nn.functional.interpolate(table, grid_size, mode="bicubic")
        positions = positions[0].flatten(1).T.numpy()
    grid = PatchGrid(positions, checkpoint.patch_size, grid_size / len(positions) ** 0.5)
    tower = (
        OnnxTower(checkpoint, grid)
        if is_int8
        else TorchTower(checkpoint, grid, torch.device("cpu"))
    )

    def score_images(images):
        output = tower.embed_patches(grid.extract_patches(images[-1])[None])[0, 0]
        return (texts[0] - texts[1]) @ output / np.linalg.norm(output)

    return score_images


def create_xclip_scorer(frame_count):
    """With one frame, the output is that of a clip which repeats it."""
    backbone = BackboneConfig.from_name(XCLIP, "cpu", "fp32").load()
    for layer in backbone.model.vision_model.encoder.layers:
        layer.num_frames = frame_count
    tokenizer = Tokenizer.from_file(str(*resolve_model_files(XCLIP, ["tokenizer.json"])))
    tokenizer.enable_padding()
    token_ids = torch.tensor([encoding.ids for encoding in tokenizer.encode_batch(TEXTS)])

    @torch.inference_mode()
    def score_images(images):
        frames = [Image.fromarray(image).resize((224, 224)) for image in images[-frame_count:]]
        pixels = torch.tensor(np.array(frames)).permute(0, 3, 1, 2) / 255
        pixels = (pixels - backbone._mean) / backbone._std
        logits = backbone.model(input_ids=token_ids, pixel_values=pixels[None]).logits_per_video
        return float(logits[0, 0] - logits[0, 1])

    return score_images


CANDIDATES = {
    "X-CLIP, one frame, float32": lambda: create_xclip_scorer(1),
    "X-CLIP, 8 frames over 1 s, float32": lambda: create_xclip_scorer(8),
    "SigLIP 2, 224 px, float32": lambda: create_siglip_scorer(14, is_int8=False),
    "SigLIP 2, 224 px, int8": lambda: create_siglip_scorer(14),
    "**SigLIP 2, 160 px, int8**": lambda: create_siglip_scorer(10),
    "SigLIP 2, 112 px, int8": lambda: create_siglip_scorer(7),
    "The same, with interpolated positions": lambda: create_siglip_scorer(7, interpolates=True),
}


def main():
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)
    examples = [example for site in SITES for example in read_examples(site)]
    sites, is_fall = (np.array(column) for column in list(zip(*examples, strict=True))[:2])
    rows = []
    for title, create_scorer in CANDIDATES.items():
        score_images, start_time = create_scorer(), time.process_time()
        scores = np.array([score_images(example.images) for example in examples])
        seconds = (time.process_time() - start_time) / len(examples)
        aucs = [compute_auc(is_fall[sites == site], scores[sites == site]) for site in SITES]
        rows.append([title, *(f"{value:.2f}" for value in (seconds, *aucs))])
        print(*rows[-1], flush=True)
    header = ["Encoder", "CPU seconds per crop"]
    header += [f"`{Path(site).name}`, {np.sum(sites == site)} crops" for site in SITES]
    page_path = REPOSITORY_ROOT / "docs" / "cade" / "encoder.md"
    update_doc_table("encoders", format_markdown_table(header, rows), page_path)


if __name__ == "__main__":
    main()
