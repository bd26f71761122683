"""Training of the run that `fastad teach` writes, and its cross-validation."""

from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

from cade.data.annotation import VideoAnnotation
from cade.data.domains import Domain
from cade.data.index_csv import write_index
from cade.data.loader import load
from cade.data.track_bags import create_track_signature, write_track_bag
from cade.inference.exemplars import Exemplars
from cade.inference.ranker import RankerScorer
from cade.settings import Settings
from cade.training import loop
from cade.training.finished_run import FinishedRun
from cade.training.run import run
from cade.training.track_scoring import SampleScorer
from fastad.extension.recognition import EncoderIdentity, TaughtBag, TrackBag
from fastad.extension.utils import StrPath, ignore_progress


def train_ranker(
    bags: Sequence[TaughtBag],
    encoder: EncoderIdentity,
    site: str,
    run_directory: Path,
    parent_directory: StrPath | None,
) -> list[bool]:
    """Implement `Plugin.train_ranker`."""
    with TemporaryDirectory(dir=run_directory.parent) as data_directory:
        _write_dataset(Path(data_directory), bags, encoder, site)
        dataset = load(data_directory)
        run(
            dataset,
            run_directory,
            Settings(holdout=0),
            from_run=parent_directory,
            device="cpu",
            on_note=lambda note: None,
        )
        Exemplars.from_bags(bags, parent_directory).write(run_directory)
        finished_run, has_fired = FinishedRun(run_directory), [False] * len(bags)
        for fold in {bag.fold for bag in bags} - {None}:
            strategy = loop.create_strategy(
                finished_run.settings, finished_run.bag_shape, torch.device("cpu")
            )
            if parent_directory is not None:
                FinishedRun(parent_directory).load_state_into(strategy)
            videos = [video for video in dataset.train if bags[int(video.name)].fold != fold]
            list(loop.train_domains(strategy, [Domain(site, videos, [])], ignore_progress))
            training_bags = [bag for bag in bags if bag.fold != fold]
            exemplars = Exemplars.from_bags(training_bags, parent_directory)
            for index, bag in enumerate(bags):
                if bag.fold == fold:
                    scorer = RankerScorer(SampleScorer(strategy).score_samples, exemplars)
                    has_fired[index] = bool(scorer.compute_ratios(bag.samples).max() > 1)
    return has_fired


def _write_dataset(
    directory: Path, bags: Sequence[TaughtBag], encoder: EncoderIdentity, site: str
) -> None:
    """Write each of `bags` as a video with a frame per sample, and its index as its name."""
    annotations, signature = [], create_track_signature(encoder)
    for index, (samples, kind, _) in enumerate(bags):
        name, count = f"{index:06}", len(samples.times)
        bag = TrackBag(samples, np.arange(count)[:, None] + [0, 1], count, count)
        write_track_bag(directory / f"{name}.npy", bag, signature, name)
        annotations.append(VideoAnnotation(name, False, int(kind == "incident"), site))
    write_index(directory / "index.csv", annotations)
