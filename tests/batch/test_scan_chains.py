"""The planning of reused scans, and the checkpoints that continue them."""

import pickle
from compression import zstd
from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fastad.batch.checkpoints import decode_checkpoint, encode_checkpoint
from fastad.batch.object_scans import ScanObjectScorer
from fastad.batch.scan_chains import MAX_RESCAN_SECONDS, plan_scans
from fastad.core.frame_scores import FrameScores
from fastad.sources.concatenated import FileSegment
from tests.batch.test_index_updates import frames, path_model  # noqa: F401
from tests.methods.test_stationary_stream import score_rows

FILE_SECONDS = 3600.0


def create_scans(previous_ids):
    """Return a scan for each of `previous_ids` that is not None, whose ID is its index."""
    return [
        None
        if previous_id is None
        else SimpleNamespace(
            id=index, objects=SimpleNamespace(previous_id=previous_id, offset=index * FILE_SECONDS)
        )
        for index, previous_id in enumerate(previous_ids)
    ]


def list_plans(scans, checkpoint_ids):
    """Return the file indexes and the number of reused scans of each plan."""
    segments = [FileSegment(i, i * FILE_SECONDS, FILE_SECONDS) for i in range(len(scans))]
    plans = plan_scans(segments, scans, lambda *_: True, lambda scan: scan.id in checkpoint_ids)
    return [([item.source for item in plan.segments], len(plan.reused_scans)) for plan in plans]


@pytest.mark.parametrize(
    ("previous_ids", "checkpoint_ids", "expected"),
    [
        (["", 0, 1, None], {1}, [([0, 1, 2, 3], 2)]),
        (["", 0, None], (), [([0, 1, 2], 0)]),
        (["", 0, 1, 2, 3, None], (), [([0, 1, 2, 3, 4], 5), ([5], 0)]),
        ([None, "", 1], (), [([0, 1, 2], 0)]),
        ([None, "", 1, 2, 3], (), [([0], 0), ([1, 2, 3, 4], 4)]),
        ([None] * 9, (), [(list(range(9)), 0)]),
        (["", None, 0], (), [([0], 1), ([1], 0), ([2], 1)]),
    ],
    ids=["checkpoint", "short", "long", "before short", "before long", "new", "unreadable file"],
)
def test_plan_continues_rescans_or_splits(previous_ids, checkpoint_ids, expected):
    assert list_plans(create_scans(previous_ids), checkpoint_ids) == expected


@settings(max_examples=200)
@given(st.lists(st.sampled_from([None, 1, 1, 1, 2, 99]), min_size=1), st.sets(st.integers(0, 30)))
def test_plan_reuses_only_chains_and_rescans_no_long_one(link_distances, checkpoint_ids):
    scans = create_scans([step and index - step for index, step in enumerate(link_distances)])
    plans = list_plans(scans, checkpoint_ids)
    assert [index for indexes, _ in plans for index in indexes] == list(range(len(scans)))
    for indexes, reused_count in plans:
        assert indexes
        assert all(link_distances[index] == 1 for index in indexes[1:reused_count])
        assert reused_count in (0, len(indexes)) or indexes[reused_count - 1] in checkpoint_ids
        links = "".join("+" if link_distances[i] == 1 else " " for i in indexes[reused_count:])
        assert "+" * round(MAX_RESCAN_SECONDS / FILE_SECONDS + 2) not in links


@pytest.fixture(scope="module")
def rows(path_model, frames):  # noqa: F811
    return score_rows(path_model, frames, np.arange(len(frames)) / 10)


@settings(max_examples=5)
@given(cuts=st.sets(st.integers(1, 470), min_size=3, max_size=6))
def test_restored_scorer_continues_exactly(path_model, rows, cuts):  # noqa: F811
    scorer, parts = ScanObjectScorer(path_model), []
    for start, stop in pairwise([0, *sorted(cuts), len(rows)]):
        parts.append(scorer.score_frames(rows[start:stop].renumber(0)))
        scorer = decode_checkpoint(encode_checkpoint(scorer, path_model), path_model, None)
    assert FrameScores.concatenate(parts) == ScanObjectScorer(path_model).score_frames(rows)


@pytest.mark.parametrize("value", [len, SimpleNamespace(), np.zeros(1), plan_scans])
def test_checkpoint_admits_only_scorer_state(path_model, value):  # noqa: F811
    with pytest.raises(pickle.UnpicklingError, match="is not part of a scorer"):
        decode_checkpoint(zstd.compress(pickle.dumps(value)), path_model, None)
