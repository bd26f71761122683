"""Segment pooling, frame score expansion and lazy loading."""

import tracemalloc

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

import cade
from cade.data.dataset import expand_to_frames, pool_segments
from tests.cade.support.factories import (
    create_random_features,
    create_video_specs,
    write_dataset,
)


@given(st.integers(1, 90), st.integers(1, 40))
def test_pool_segments_averages_each_segment(snippet_count, segment_count):
    snippets = create_random_features(snippet_count, 2, 3)
    boundaries = [snippet_count * index // segment_count for index in range(segment_count + 1)]
    expected = [
        snippets[boundaries[i] : max(boundaries[i + 1], boundaries[i] + 1)].mean(0)
        for i in range(segment_count)
    ]
    np.testing.assert_allclose(pool_segments(snippets, segment_count), expected, rtol=1e-5)


@given(st.integers(1, 90), st.integers(-15, 31))
def test_expand_to_frames_assigns_scores_to_their_source_frames(snippet_count, extra_frame_count):
    frame_count, snippets = 16 * snippet_count + extra_frame_count, np.arange(snippet_count)
    expected = np.pad(snippets.repeat(16), (0, 31), "edge")[:frame_count]
    np.testing.assert_array_equal(
        expand_to_frames(snippets, snippet_count, frame_count, False), expected
    )
    means = pool_segments(snippets[:, None, None], min(8, snippet_count)).ravel()
    assert (
        abs(expand_to_frames(means, snippet_count, frame_count, False) - expected).max()
        <= snippet_count / 16
    )
    segment_scores = expand_to_frames(snippets, snippet_count, frame_count, True)
    np.testing.assert_array_equal(
        segment_scores, np.arange(frame_count) * snippet_count // frame_count
    )


def test_load_does_not_retain_features(tmp_path):
    write_dataset(tmp_path, create_video_specs(*"abcdefgh"), (100, 10, 256))  # 33 MB
    tracemalloc.start()
    dataset = cade.load(tmp_path)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (len(dataset.train), peak_bytes < 4e6) == (16, True)
