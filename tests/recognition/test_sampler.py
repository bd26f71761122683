"""The samples and the crop schedule of scripted tracks."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fastad.core.object_ids import FIRST_STATIC_OBJECT_ID
from fastad.core.observations import POSITION_DTYPE, POSITIONS_TABLE, Observations
from fastad.core.score_rows import ViewState
from fastad.recognition.embedding import list_crops
from fastad.recognition.sampler import SAMPLE_SECONDS, TrackSampler
from tests.support.object_rows import ScriptedObject, create_object_frames

UPRIGHT_BOX, LYING_BOX = (300, 200, 60, 200), (240, 340, 200, 60)
SMALL_BOX, FRAGMENT_BOX = (100, 100, 20, 50), (320, 360, 20, 20)


def create_frames(objects, frame_count, is_steady=True):
    """Return rows at 10 fps, in which each of `objects` is a moving track with a blob."""
    frames = create_object_frames(objects, frame_count)
    tracks = frames.observations.get("tracks", np.zeros(0, POSITION_DTYPE))
    positions = np.zeros(len(tracks), POSITION_DTYPE)
    for name in tracks.dtype.names:
        positions[name] = tracks[name]
    positions["is_steady"] = is_steady
    tables = {**frames.observations, POSITIONS_TABLE: positions}
    return replace(frames, observations=Observations(tables))


def create_track(first, stop, box, score=0.5, object_id=0):
    return ScriptedObject(first, stop, box, object_id=object_id, score=score)


def sample_crops(objects, frame_count, **options):
    return list_crops(TrackSampler().push(create_frames(objects, frame_count, **options)))


def describe_sample(sample):
    crop = sample.crop
    return *sample[:4], sample.motion.tolist(), crop.time, crop.box, crop.score


@st.composite
def generate_tracks(draw):
    """Return parts of three tracks, with gaps and changes of shape and score."""
    objects = []
    for object_id in range(3):
        stop = 0
        for _ in range(draw(st.integers(0, 4))):
            first = stop + draw(st.sampled_from([0, 3, 7, 30, 125]))
            stop = first + draw(st.integers(1, 30))
            box = draw(st.sampled_from([UPRIGHT_BOX, LYING_BOX, SMALL_BOX, FRAGMENT_BOX]))
            score = draw(st.sampled_from([0.5, 3.0, 8.0]))
            objects.append(create_track(first, stop, box, score, object_id))
    return objects


@settings(max_examples=40)
@given(generate_tracks(), st.sets(st.integers(1, 299), max_size=25))
def test_samples_are_independent_of_block_division(objects, boundaries):
    frames, sampler = create_frames(objects, 300), TrackSampler()
    expected = TrackSampler().push(frames)
    samples = [
        sample
        for start, stop in pairwise([0, *sorted(boundaries), 300])
        for sample in sampler.push(frames[start:stop])
    ]
    assert list(map(describe_sample, samples)) == list(map(describe_sample, expected))
    assert [sample.end for sample in samples] == sorted(sample.end for sample in samples)
    for sample in samples:
        assert sample.start < sample.end
        assert sample.crop.time <= sample.end
        assert np.isfinite(sample.motion).all()


def test_state_is_bounded_by_the_recent_tracks():
    objects = [create_track(10 * i, 10 * i + 20, SMALL_BOX, object_id=i + 1) for i in range(200)]
    frames = create_frames([create_track(0, 2000, UPRIGHT_BOX), *objects], 2000)
    sampler = TrackSampler()
    for start in range(0, 2000, 50):
        sampler.push(frames[start : start + 50])
    assert len(sampler._tracks) < 20
    assert len(sampler._final_crop_times) < 5
    assert len(sampler._tracks[0].history) < 15


@pytest.mark.parametrize(("box", "max_crop_count"), [(SMALL_BOX, 16), (UPRIGHT_BOX, 20)])
def test_unchanging_track_has_contiguous_samples_and_few_crops(box, max_crop_count):
    samples = TrackSampler().push(create_frames([create_track(0, 6000, box)], 6000))
    assert samples[0].end <= SAMPLE_SECONDS
    assert all(first.end == second.start for first, second in pairwise(samples))
    assert 10 <= len(list_crops(samples)) <= max_crop_count


def test_unsteady_sparse_blob_gets_a_crop_only_if_it_is_unusual():
    assert sample_crops([create_track(0, 100, SMALL_BOX)], 120, is_steady=False) == []
    assert sample_crops([create_track(0, 100, SMALL_BOX, score=5)], 120, is_steady=False)


@pytest.mark.parametrize("change", [{"box": LYING_BOX}, {"box": UPRIGHT_BOX, "score": 5.0}])
@pytest.mark.parametrize("frame_index", range(300, 400, 33))
def test_change_of_a_large_track_is_cropped_within_a_second(change, frame_index):
    objects = [create_track(0, frame_index, UPRIGHT_BOX), create_track(frame_index, 450, **change)]
    assert any(0 <= crop.time - frame_index / 10 <= 1.1 for crop in sample_crops(objects, 450))


def test_track_that_comes_to_rest_gets_a_final_crop_of_the_whole_object():
    objects = [
        create_track(0, 15, UPRIGHT_BOX),
        create_track(15, 18, LYING_BOX),
        create_track(18, 19, FRAGMENT_BOX),
    ]
    for frame_count in (23, 100):
        *_, crop = sample_crops(objects, frame_count)
        assert (crop.time, crop.box) == (2.2, pytest.approx(LYING_BOX))


def test_flush_takes_the_final_crop_of_a_file_that_ends_early():
    frames, sampler = create_frames([create_track(0, 19, UPRIGHT_BOX)], 22), TrackSampler()
    assert sampler.push(frames)[-1].end < 1.9
    (sample,) = sampler.flush(frames)
    assert sample.crop.time == sample.end == 2.1
    assert sampler.flush(frames) == []


def test_track_that_exits_gets_no_final_crop():
    objects = [create_track(0, 15, UPRIGHT_BOX), create_track(15, 18, (600, 200, 40, 200))]
    assert sample_crops(objects, 100)[-1].time < 1.8


def test_left_object_is_cropped():
    left = ScriptedObject(50, 100, SMALL_BOX, object_id=FIRST_STATIC_OBJECT_ID, cue="stillness")
    frames = replace(create_object_frames([left], 100), observations=Observations())
    crop, *_ = list_crops(TrackSampler().push(frames))
    assert crop.time - 5 <= SAMPLE_SECONDS
    assert (crop.object_id, crop.box) == (FIRST_STATIC_OBJECT_ID, pytest.approx(SMALL_BOX))


def test_covered_view_has_no_samples():
    frames = create_frames([create_track(0, 100, UPRIGHT_BOX)], 100)
    frames.rows["view_state"][30:] = ViewState.COVERED
    assert 2 < max(sample.end for sample in TrackSampler().push(frames)) < 3


def test_discarded_crop_is_replaced_at_the_next_sample():
    frames, sampler = create_frames([create_track(0, 30, SMALL_BOX)], 30), TrackSampler()
    (crop,) = list_crops(sampler.push(frames[:10]))
    sampler.discard_crop(crop)
    samples = sampler.push(frames[10:])
    assert [crop.time for crop in list_crops(samples)] == [samples[0].end]
