"""Domain splitting, ordering and holdout."""

from dataclasses import replace

import numpy as np
import pytest

import cade
from cade.data.domains import split_domains, split_holdout
from tests.cade.support.factories import (
    create_random_features,
    create_small_settings,
    create_video_specs,
    save_array,
    write_dataset,
)


def get_domain_names(domains):
    return [domain.name for domain in domains]


def test_split_domains_orders_by_name_seed_or_list(tmp_path):
    dataset = cade.load(write_dataset(tmp_path, create_video_specs("10", "02", "03", "01")))
    assert get_domain_names(split_domains(dataset, create_small_settings())) == [
        "01",
        "02",
        "03",
        "10",
    ]
    orders = [
        get_domain_names(split_domains(dataset, create_small_settings(order="seeded", seed=seed)))
        for seed in (1, 1, 2)
    ]
    assert orders[0] == orders[1] != orders[2]
    domains = split_domains(dataset, create_small_settings(order="3, 01+10"))
    assert (get_domain_names(domains), [len(domain.train) for domain in domains]) == (
        ["03", "01+10"],
        [2, 4],
    )
    for order, message in (("01,04", "order contains: '04'"), ("01,1", "twice")):
        with pytest.raises(cade.DataError, match=message):
            split_domains(dataset, create_small_settings(order=order))


def test_clustering_recovers_scenes_from_training_videos_only(tmp_path):
    write_dataset(tmp_path, create_video_specs(*"aabbcc"))
    for index in range(24):
        save_array(
            tmp_path / f"v{index}.npy",
            create_random_features(8, 6, seed=index) + 3 * np.eye(6)[index // 8],
        )
    dataset = cade.load(tmp_path)
    domains = split_domains(dataset, create_small_settings(clusters=3))
    assert [len({video.scene for video in domain.train + domain.test}) for domain in domains] == [
        1
    ] * 3
    altered_videos = [
        replace(video, scene="", embedding=-video.embedding) for video in dataset.test
    ]
    altered_domains = split_domains(
        replace(dataset, test=altered_videos), create_small_settings(clusters=3)
    )
    assert [domain.train for domain in altered_domains] == [domain.train for domain in domains]
    assert len(split_domains(replace(dataset, test=altered_videos), create_small_settings())) == 10


def test_split_holdout_partitions_only_training_videos(demo_dataset):
    split = split_holdout(demo_dataset, 0.25, 0)
    assert sorted(split.train + split.test, key=id) == sorted(demo_dataset.train, key=id)
    assert sorted(video.label for video in split.test) == [0] * 9 + [1] * 9
