"""Training and scoring on bags of tracks."""

from itertools import product
from types import SimpleNamespace

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given, settings
from hypothesis import strategies as st

import cade
from cade.data.track_bags import (
    TRACK_INDEX_DTYPE,
    create_track_signature,
    read_track_index,
    spread_over_frames,
    write_track_bag,
)
from cade.training.finished_run import FinishedRun
from cade.training.track_scoring import SampleScorer
from fastad.extension.recognition import SampleBatch, TrackBag
from tests.cade.support import track_bags
from tests.cade.support.factories import (
    CPU_DEVICE,
    create_small_settings,
    create_video_specs,
    write_dataset,
)
from tests.cade.support.track_bags import ENCODER, create_bag, write_track_dataset

pytestmark = pytest.mark.usefixtures("_disable_plots", "short_epochs")


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return cade.load(write_track_dataset(tmp_path_factory.mktemp("tracks")))


def read_frame_scores(run_directory):
    return safetensors.numpy.load_file(run_directory / "scores.safetensors")


def test_default_method_localizes_incidents(dataset, tmp_path):
    metrics = cade.run(dataset, tmp_path)
    assert min(metrics["auc"], metrics["auc_abnormal"], metrics["auc_videos"]) > 0.9
    assert np.array_equal(read_frame_scores(tmp_path)["site0-1-0-0"], np.zeros(200))


@pytest.mark.parametrize(
    ("method", "base"),
    [
        ("ridge", "none"),
        ("ewc", "sultani"),
        ("icarl", "rtfm"),
        pytest.param("cade", "mist", marks=pytest.mark.slow),
        pytest.param("si", "urdmu", marks=pytest.mark.slow),
    ],
)
def test_stream_scores_equal_stored_scores_for_any_batching(tmp_path, method, base):
    data = cade.load(write_track_dataset(tmp_path / "data", [0]))
    data.test[:] = [video for video in data.test if video.name == "site0-1-1-2"]
    cade.run(
        data, tmp_path / "run", create_small_settings(method=method, base=base, precision="fp32")
    )
    scorer = SampleScorer(FinishedRun(tmp_path / "run").load_strategy(CPU_DEVICE))
    *columns, embeddings = create_bag([0, 1, 1, 2], has_incident=True).samples
    scores = [
        scorer.score_samples(SampleBatch(*(column[indexes] for column in columns), embeddings))
        for indexes in np.split(np.arange(60), [1, 1, 8, 31])
    ]
    expected = read_frame_scores(tmp_path / "run")["site0-1-1-2"][:: track_bags.SAMPLE_FRAMES]
    np.testing.assert_allclose(np.concatenate(scores).reshape(-1, 3).max(1), expected, atol=1e-4)


def test_frame_score_is_maximum_of_covering_rows():
    index = np.array([(1, 0, 1, 4), (2, 0, 3, 5), (2, 0, 6, 99)], TRACK_INDEX_DTYPE)
    frame_scores = spread_over_frames(np.array([0.5, 0.25, 1]), index, 7)
    assert frame_scores.tolist() == [0, 0.5, 0.5, 0.5, 0.25, 0, 1]


def test_warm_start_rejects_other_kind_or_encoder(dataset, tmp_path):
    cade.run(dataset, tmp_path / "tracks")
    frames = write_dataset(tmp_path / "data", create_video_specs("a"))
    cade.run(frames, tmp_path / "frames")
    other = write_track_dataset(tmp_path / "other", [2], SimpleNamespace(name="other", id="other"))
    for data, parent, message in [
        (frames, "tracks", "expects bags of tracks, got features of whole frames"),
        (dataset, "frames", "expects features of whole frames, got bags of tracks"),
        (other, "tracks", "expects the backbone synthetic .* got other"),
    ]:
        with pytest.raises(cade.DataError, match=message):
            cade.run(data, tmp_path / "child", from_run=tmp_path / parent)


@pytest.mark.parametrize(
    ("suffix", "message"), [(".tracks", "is missing or corrupt"), (".cade.json", "not a bag")]
)
def test_missing_sidecar_is_reported(tmp_path, suffix, message):
    (write_track_dataset(tmp_path, [0]) / "features" / f"site0-0-1-1{suffix}").unlink()
    with pytest.raises(cade.DataError, match=message):
        cade.load(tmp_path)


def test_default_method_equals_joint_training_in_any_order(dataset, tmp_path):
    cade.run(dataset, tmp_path / "joint", cade.Settings(order="site0+site1"))
    cade.run(dataset, tmp_path / "first", cade.Settings(order="site1", scale=0.5))
    cade.run(dataset, tmp_path / "both", from_run=tmp_path / "first")
    for name, expected in read_frame_scores(tmp_path / "joint").items():
        np.testing.assert_allclose(read_frame_scores(tmp_path / "both")[name], expected, atol=1e-5)


def test_decision_point_holds_on_every_trained_site_and_no_other(dataset, tmp_path):
    cade.run(dataset, tmp_path)
    strategy = FinishedRun(tmp_path).load_strategy(CPU_DEVICE)
    for site_index, has_incident in product((0, 1, 2), (False, True)):
        samples = create_bag(7, site_index, has_incident).samples
        is_alert = SampleScorer(strategy).score_samples(samples).max() > 0.5
        assert is_alert == (has_incident and site_index < 2)


def test_abnormal_videos_without_tracks_are_reported(tmp_path):
    path = write_track_dataset(tmp_path / "data", [0]) / "features" / "site0-0-1-0.npy"
    write_track_bag(path, create_bag(0, track_count=0), create_track_signature(ENCODER), "")
    notes = []
    assert cade.run(tmp_path / "data", tmp_path / "run", on_note=notes.append)["auc"] > 0.9
    assert ["without tracks" in note and path.stem in note for note in notes] == [True]


@given(st.lists(st.tuples(st.integers(0, 90), st.integers(1, 9)), max_size=6))
@settings(max_examples=25, derandomize=True, deadline=None)
def test_last_rows_cover_three_seconds_of_a_gap(tmp_path_factory, ranges):
    frame_ranges = np.array(ranges, np.int64).reshape(-1, 2).cumsum(1)
    *columns, embeddings = create_bag(0).samples
    samples = SampleBatch(*(column[: len(ranges)] for column in columns), embeddings)
    path = tmp_path_factory.mktemp("bag") / "a.npy"
    bag = TrackBag(samples, frame_ranges, frame_count=100, duration_seconds=50)
    write_track_bag(path, bag, create_track_signature(ENCODER), "")
    index, expected = read_track_index(path, max(1, len(ranges))), np.zeros(100)
    for row, (first, stop) in enumerate(frame_ranges):
        expected[first:stop] = expected[first:stop].clip(samples.times[row])
    is_covered = expected > 0
    for frame in np.flatnonzero(~is_covered[1:]) + 1:
        expected[frame] = expected[frame - 1] * is_covered[max(0, frame - 6) : frame].any()
    assert np.array_equal(spread_over_frames(index["time"], index, 100), expected)
