"""How many falls `alert_on` finds, and how often a description fires on other footage."""

from functools import cache

import numpy as np
import pytest

import fastad
from fastad.labels.ground_truth import read_ground_truth
from tests.support.media import DATA_DIRECTORY, requires_data

pytestmark = [requires_data, pytest.mark.long]

FALL_DATASETS = ("urfd", "home-falls/subject1", "home-falls/subject2")
FALL_TEXTS = (
    "a person falling or lying on the floor",
    "a person lying on the floor",
    "person collapsed on the floor",
    "a person lying on the ground",
    "a fallen person",
    "a person falling",
    "someone has fallen",
)
ABSENT_TEXTS = ("a dog", "an elephant", "a person lying on the ground", "someone has fallen")
MIN_FOUND_FRACTION, MAX_FIRING_FRACTION = 0.85, 0.15
MAX_DELAY_SECONDS = 1.0  # after the labeled interval


def list_matches(result):
    return [event for event in result.events if event.cue == "description"]


def has_match(result, intervals):
    """Return whether a match overlaps one of the frame `intervals`, or exists if there are none."""
    return any(
        event.end > result.times[first] and event.start < result.times[last] + MAX_DELAY_SECONDS
        for first, last in intervals or [(0, -1)]
        for event in list_matches(result)
    )


@cache
def fit_dataset(name):
    return fastad.fit(DATA_DIRECTORY / name / "train")


def measure_falls(text, index_directory):
    """Return rows of (has a fall, has a match), one for each clip of `FALL_DATASETS`."""
    rows = []
    for name in FALL_DATASETS:
        for split in ("test", "train"):
            paths = sorted(map(str, (DATA_DIRECTORY / name / split).iterdir()))
            results = fastad.detect_all(
                paths, fit_dataset(name), alert_on=text, resume=index_directory / name / split
            )
            intervals = [[] for _ in paths]
            if split == "test":
                ground_truths = read_ground_truth(paths, DATA_DIRECTORY / name / "labels.csv")
                intervals = [list(ground_truth.labels) for ground_truth in ground_truths]
            rows += [
                (bool(clip_intervals), has_match(result, clip_intervals))
                for result, clip_intervals in zip(results, intervals, strict=True)
            ]
    return np.array(rows)


@pytest.mark.parametrize("text", FALL_TEXTS)
def test_description_finds_falls(text, work_directory, record_metric):
    rows = measure_falls(text, work_directory / "descriptions")
    for name, part in {"all": rows, "even": rows[::2], "odd": rows[1::2]}.items():
        falls, normal_clips = (part[part[:, 0] == has_fall, 1] for has_fall in (True, False))
        record_metric(
            f"{text}, {name}",
            f"{falls.sum()} of {len(falls)} falls, "
            f"{normal_clips.sum()} of {len(normal_clips)} normal clips",
        )
    has_fall, is_matched = rows.T
    assert is_matched[has_fall].mean() >= MIN_FOUND_FRACTION
    assert is_matched[~has_fall].mean() <= MAX_FIRING_FRACTION


@pytest.mark.parametrize("name", ["junction_dahua.dav", "campus_sun_and_cloud.mp4"])
def test_absent_objects_raise_no_event(name):
    result = fastad.detect(DATA_DIRECTORY / "cameras" / name, alert_on=ABSENT_TEXTS)
    assert list_matches(result) == []
