"""The buffer of training frames: eviction, storage and masking."""

from dataclasses import replace

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from fastad.live.sample_buffer import (
    BufferedSequence,
    evict_sequences,
    iter_masked_frames,
    load_sequences,
)
from fastad.preprocessing.pyramid import TiledPyramidBuilder
from fastad.preprocessing.regions import RegionSelection
from fastad.preprocessing.roi import FULL_FRAME
from fastad.training.frame_sequence import FrameSequence
from fastad.video.frames import DecodedFrame
from fastad_ext import PYRAMID_BYTES


@given(st.integers(0, 2**32))
def test_evict_sequences_bounds_buffer_and_spans_day_and_night(seed):
    rng, retained = np.random.default_rng(seed), []
    for start_time in np.cumsum(rng.uniform(300, 900, 300)):
        frames = FrameSequence(
            (160, 120),
            (start_time + np.arange(3.0)).tolist(),
            [np.zeros((3, PYRAMID_BYTES), np.uint8)],
        )
        sequence = BufferedSequence(frames, FULL_FRAME)
        sequence.activity = rng.choice([100, 2000], p=[0.9, 0.1])
        retained = evict_sequences([*retained, sequence], 90)
    age_hours = (start_time - np.array([sequence.timestamps[0] for sequence in retained])) / 3600
    assert len(retained) == 30
    assert age_hours[-1] == 0
    assert 15 < age_hours[0] < 30
    assert np.mean([sequence.activity > 100 for sequence in retained]) > 0.2


def create_sequence(lumas, roi):
    build_pyramid = TiledPyramidBuilder(roi)
    pyramids = [build_pyramid(DecodedFrame(luma, luma.shape[::-1])) for luma in lumas]
    return FrameSequence.from_pyramids(list(enumerate(pyramids)))


@settings(max_examples=10)
@given(st.integers(0, 2**32), st.integers(1, 2))
def test_masking_a_stored_sequence_equals_reading_with_the_mask(seed, grid_size):
    rng = np.random.default_rng(seed)
    lumas = rng.integers(0, 256, (3, 360, 640), np.uint8)
    watch, ignore = [*rng.integers(2, 150, 2), 300, 200], [*rng.integers(2, 200, 2), 90, 70]
    roi = RegionSelection([watch], [ignore]).create_roi((640, 360), grid_size)
    buffered = BufferedSequence(create_sequence(lumas, replace(roi, mask=None)), roi)
    expected = create_sequence(lumas, roi)
    pixels = [frame.image.pixels for frame in iter_masked_frames([buffered], roi)]
    np.testing.assert_array_equal(pixels, expected.pyramid_blocks[0])
    assert buffered.activity == expected.activity


def test_spilled_file_is_deleted_with_its_sequence_unless_it_is_saved(tmp_path):
    frames = create_sequence(np.arange(3, dtype=np.uint8).repeat(64).reshape(3, 8, 8), FULL_FRAME)
    evicted, saved = BufferedSequence(frames, FULL_FRAME), BufferedSequence(frames, FULL_FRAME)
    evicted.spill(tmp_path)
    saved.spill(tmp_path)
    assert not evicted.is_in_memory
    assert load_sequences(tmp_path, FULL_FRAME) == []
    saved.save(tmp_path)
    del evicted, saved
    (path,), (loaded,) = tmp_path.iterdir(), load_sequences(tmp_path, FULL_FRAME)
    np.testing.assert_array_equal(loaded.read().pyramid_blocks, frames.pyramid_blocks)
    path.write_bytes(b"damaged")
    assert [frame.image for frame in iter_masked_frames([loaded], FULL_FRAME)] == [None] * 3
