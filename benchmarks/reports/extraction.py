"""Prints the speed of `cade.extract` on this machine's default device: `make extraction`."""

import shutil
import tempfile
import time
from itertools import count
from pathlib import Path
from statistics import median

import av
import torch

import cade
from benchmarks.support.camera_inputs import create_camera_video
from cade.backbones.config import DEFAULT_BACKBONE, BackboneConfig
from cade.data.dataset import SNIPPET_FRAMES
from cade.reproduction.tables import format_markdown_table
from fastad.utils.worker_pool import WorkerPool

# LOOPS entry: (title, seconds of video to extract with CUDA)
INPUTS = {"240p_h264": ("320x240", 10_800), "720p_h264": ("720p", 2_400)}
SHORT_SECONDS = 20  # rounded up to whole loops
CPU_FRACTION = 1 / 400  # of the seconds of video
ROUND_COUNT = 3


def measure_rate(run_fn, round_count=ROUND_COUNT):
    """Return the median frames per second of `run_fn`, which returns its frame count."""
    rates = []
    for _ in range(round_count):
        start_time = time.perf_counter()
        rates.append(run_fn() / (time.perf_counter() - start_time))
    return median(rates)


def measure_backbone_rate(backbone):
    """Return the video frames per second of forward passes on a batch that is on the device."""
    width, height = backbone.frame_size
    shape = backbone.batch_size, backbone.input_frame_count, height, width, 3
    snippets = torch.randint(256, shape, dtype=torch.uint8, device=backbone.device)
    batch_count = 20 if backbone.device.type == "cuda" else 1

    def run_batches():
        torch.cat([backbone.compute_features(snippets) for _ in range(batch_count)]).cpu()
        return batch_count * backbone.batch_size * SNIPPET_FRAMES

    run_batches()
    return measure_rate(run_batches)


def read_seconds(path):
    with av.open(path) as container:
        return container.duration // av.time_base


def decode_video(path):
    with av.open(path) as container:
        container.streams.video[0].cctx.thread_count = 1
        return sum(1 for _ in container.decode(video=0))


def measure_decoder_rate(paths):
    """Return the frames per second of FFmpeg alone, with one process per core."""
    with WorkerPool() as pool:
        list(pool.map(decode_video, paths[:2]))  # starts the workers
        return measure_rate(lambda: sum(pool.map(decode_video, paths)), round_count=1)


def copy_video(directory, path, video_count):
    """Create a site in `directory` with `video_count` copies of `path`, and return their paths."""
    (directory / "normal").mkdir(parents=True)
    return [shutil.copy(path, directory / f"normal/{index}.mp4") for index in range(video_count)]


def build_table(directory, backbone_name=DEFAULT_BACKBONE, precision="auto"):
    backbone = BackboneConfig.from_name(backbone_name, "auto", precision).load()
    backbone_rate, rows = measure_backbone_rate(backbone), []
    directories = (directory / str(index) for index in count())
    for stem, (title, seconds) in INPUTS.items():
        seconds = round(seconds * (1 if backbone.device.type == "cuda" else CPU_FRACTION))
        short_path = create_camera_video(stem, SHORT_SECONDS)
        long_path, short_seconds = create_camera_video(stem, seconds), read_seconds(short_path)
        long_site, short_site = next(directories), next(directories)
        copy_video(long_site, long_path, 1)
        short_paths = copy_video(short_site, short_path, max(2, seconds // short_seconds))
        decoder_rate = measure_decoder_rate(short_paths)
        for site, description in (
            (long_site, f"1 of {read_seconds(long_path):,} s"),
            (short_site, f"{len(short_paths)} of {short_seconds} s"),
        ):
            rate = measure_rate(
                lambda site=site: (
                    cade.extract_features(
                        site, next(directories), backbone=backbone_name, precision=precision
                    ).frame_count
                )
            )
            rates = (f"{value:,.0f}" for value in (backbone_rate, decoder_rate, rate))
            rows.append([title, description, *rates, f"{rate / backbone_rate:.2f}x"])
    return format_markdown_table(
        ["H.264", "Videos", "Backbone", "Decoder", "`cade.extract`", "Of the backbone"], rows
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        print(build_table(Path(temporary_directory)))
