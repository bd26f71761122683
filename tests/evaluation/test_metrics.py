"""Tests of the ranking metrics."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fastad.evaluation import metrics

labeled_scores = st.lists(st.tuples(st.booleans(), st.integers(0, 6)), max_size=40).map(
    lambda pairs: tuple(map(np.array, zip(*pairs, (True, 3), (False, 2), strict=True)))
)


@given(labeled_scores)
def test_auc_and_average_precision_match_definitions(data):
    labels, scores = data
    pairwise_wins = np.sign(scores[labels][:, None] - scores[~labels]) / 2 + 0.5
    precisions = [labels[scores >= score].mean() for score in scores[labels]]
    assert metrics.compute_auc(labels, scores) == pytest.approx(pairwise_wins.mean())
    assert metrics.compute_average_precision(labels, scores) == pytest.approx(np.mean(precisions))


@pytest.mark.parametrize(
    ("scores", "expected"),
    [("00001111", 0), ("11110000", 1), ("11111111", 0.5), ("00031222", 0.25), ("00111122", 0.25)],
)
def test_compute_eer_returns_expected_rate(scores, expected):
    assert metrics.compute_eer(np.arange(8) >= 4, np.array([*scores], int)) == pytest.approx(
        expected
    )


def test_pixel_level_score_requires_40_percent_mask_coverage():
    masks = np.array([[40, 0, 60], [39, 0, 61], [0, 0, 0]])
    assert metrics.compute_pixel_level_scores(np.array([[5, 9, 1]] * 3), masks).tolist() == [
        5,
        1,
        9,
    ]
