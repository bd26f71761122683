"""Bag sampling and caching."""

import numpy as np
import pytest
import torch

import cade
from cade.data import bags
from tests.cade.support.factories import (
    create_bag_sampler,
    create_video_specs,
    save_array,
    write_dataset,
)


@pytest.mark.parametrize("run_length", [0, 2])
def test_uncached_bags_equal_cached_bags(tmp_path, monkeypatch, run_length):
    videos = cade.load(write_dataset(tmp_path, create_video_specs(*"abc"), (40, 10, 6))).train
    cached_bags = create_bag_sampler(videos, 8, run_length).sample_bags(1, 5)
    monkeypatch.setattr(bags, "MAX_CACHE_BYTES", 0)
    assert torch.equal(create_bag_sampler(videos, 8, run_length).sample_bags(1, 5), cached_bags)


@pytest.mark.parametrize("snippet_count", [2, 50, 400])
def test_bag_sampler_samples_evenly_spaced_runs(tmp_path, snippet_count):
    write_dataset(tmp_path, create_video_specs("a"))
    save_array(tmp_path / "v0.npy", np.arange(snippet_count)[:, None] * np.ones(6))
    runs = (
        create_bag_sampler(cade.load(tmp_path).train, 12, 3)
        .sample_bags(0, 20)[..., 0]
        .view(20, 4, 3)
    )
    assert torch.equal(runs, (runs[..., :1] + torch.arange(3)).clamp(max=snippet_count - 1))
    assert (runs[..., 0].diff() - max(0, snippet_count - 3) / 4).abs().max() < 1
    assert (len(runs[:, 0, 0].unique()) > 1) == (snippet_count > 2)
