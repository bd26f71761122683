"""The accuracy of labels and of search by text, with the default encoder, on real clips."""

import csv
from pathlib import Path

import numpy as np
import pytest

import fastad
from tests.support.media import DATA_DIRECTORY, requires_data

pytestmark = [requires_data, pytest.mark.long]

CLIPS = (
    "cameras/junction_dahua.dav",
    "cameras/campus_sun_and_cloud.mp4",
    "cctv/campus_walkers.avi",
)
MIN_PRECISION, MIN_LABEL_ACCURACY, RESULT_COUNT = 0.8, 0.8, 5
_MAX_TIME_DIFFERENCE_SECONDS = 0.3
with Path(__file__).with_name("track_labels.csv").open() as _file:
    _ROWS = list(csv.DictReader(line for line in _file if not line.startswith("#")))


def find_annotations(match, column):
    """Return the values in `column` of the row nearest to `match`, or none if it has no row."""
    corner, size = np.reshape(match.box, (2, 2))
    best_distance, values = 1, []
    for row in _ROWS:
        offset = np.array([int(row["x"]), int(row["y"])]) - corner - size / 2
        time_distance = abs(float(row["time"]) - match.peak) / _MAX_TIME_DIFFERENCE_SECONDS
        distance = max(time_distance, *abs(2 * offset / size))
        if row["camera"] == match.camera and distance < best_distance:
            best_distance, values = distance, row[column].split(";")
    return set(values) - {""}


@pytest.fixture(scope="module")
def index_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("index")
    fastad.index([DATA_DIRECTORY / clip for clip in CLIPS], directory, jobs=1)  # as labelled
    fastad.embed_tracks(directory)
    return directory


def test_first_matches_fit_the_text(index_directory, record_metric):
    precisions = []
    for query in sorted({query for row in _ROWS for query in row["queries"].split(";")} - {""}):
        matches = fastad.search(index_directory, query, top=RESULT_COUNT)
        true_count = sum(query in find_annotations(match, "queries") for match in matches)
        record_metric(f"search {query!r}", f"{true_count} of {RESULT_COUNT}")
        precisions.append(true_count / RESULT_COUNT)
    record_metric("search by text, precision", f"{np.mean(precisions):.2f}")
    assert np.mean(precisions) >= MIN_PRECISION


def test_labels_name_the_objects(index_directory, record_metric):
    matches = fastad.search(index_directory)
    correct_count = sum(match.label in find_annotations(match, "labels") for match in matches)
    total_count = sum(bool(row["labels"]) for row in _ROWS)
    record_metric("correct labels", f"{correct_count} of {total_count}")
    assert correct_count >= MIN_LABEL_ACCURACY * total_count
