"""Matching of descriptions, with an encoder whose dimensions are words."""

import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cade.recognition.descriptions import DescriptionScorer, list_wordings
from fastad.recognition.crops import Crop
from fastad.recognition.normal_tracks import NormalTrackBuffer
from fastad.recognition.protocol import SampleBatch

WORDS = ("person", "walking", "lying", "car", "van", "truck", "red", "dog", "wall", "other")
SYNONYMS = {"automobile": "car"}
THRESHOLD = 3.0


class WordEncoder:
    logit_scale = 20.0

    def embed_texts(self, texts):
        vectors = np.zeros((len(texts), len(WORDS)), np.float32)
        for vector, text in zip(vectors, texts, strict=True):
            words = {SYNONYMS.get(word, word) for word in re.findall(r"\w+", text.lower())}
            vector[:] = [word in words for word in WORDS]
            vector[-1] = not vector.any()
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def embed_crops(*contents):
    return WordEncoder().embed_texts(contents)


def score_crops(text, embeddings, normal_embeddings=()):
    """Return the scores of `embeddings`, given one normal track per `normal_embeddings` row."""
    buffer, indexes = NormalTrackBuffer(len(WORDS)), np.arange(len(embeddings))
    for track_key, embedding in enumerate(normal_embeddings):
        buffer.add_crop(track_key, Crop(track_key, 0.0, (0, 0, 1, 1), embedding=embedding))
    samples = SampleBatch(indexes, indexes / 2, np.zeros((len(indexes), 0)), indexes, embeddings)
    return DescriptionScorer(WordEncoder(), text).score_samples(samples, buffer.tracks, THRESHOLD)


def blend_crops(first, second, fractions):
    vectors = np.column_stack([1 - fractions, fractions]) @ embed_crops(first, second)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a person lying on the floor", ["person lying"]),
        ("someone has fallen", ["person lying"]),
        ("a person", ["person walking", "person lying"]),
        ("Someone.", ["person walking", "person lying"]),
        ("a red car", ["red car"]),
        ("a car", ["car", "red car"]),
        ("an automobile", ["car", "red car"]),
        ("vehicles", ["car", "red car", "van"]),
        ("a van or a dog", ["van", "dog"]),
    ],
)
def test_text_matches_its_instances_only(text, expected):
    contents = np.array(["person walking", "person lying", "car", "red car", "van", "dog", "wall"])
    scores = score_crops(text, embed_crops(*contents))
    assert contents[scores > THRESHOLD].tolist() == expected
    assert not scores[scores <= THRESHOLD].any()


@pytest.mark.parametrize(
    ("text", "is_fall"),
    [
        ("Someone has fallen.", True),
        ("a fallen person", True),
        ("a woman falls down the stairs", True),
        ("a fall", True),
        ("falling leaves", False),
        ("a fallen tree", False),
        ("a person by a fallen tree", False),
    ],
)
def test_fall_of_a_person_is_paraphrased(text, is_fall):
    assert ("a person lying on the floor" in list_wordings(text)) == is_fall


def test_ground_and_floor_count_for_each_other():
    texts = {"a bag on the ground", "a bag on the floor"}
    assert [set(list_wordings(text)) for text in texts] == [texts, texts]


def test_score_rises_with_confidence_up_to_three_times_the_threshold():
    scores = score_crops("a dog", blend_crops("van", "dog", np.linspace(0, 1, 50)))
    assert (np.diff(scores) >= 0).all()
    assert THRESHOLD < scores[scores > 0].min() < 1.5 * THRESHOLD
    assert 2.5 * THRESHOLD < scores.max() <= 3 * THRESHOLD


def test_normal_tracks_that_fit_do_not_change_a_score():
    embeddings = blend_crops("van", "car", np.linspace(0, 1, 50))
    scores = score_crops("a car", embeddings, embed_crops(*["car"] * 100))
    assert scores.tolist() == score_crops("a car", embeddings).tolist()


def test_normal_tracks_that_resemble_the_text_raise_its_threshold():
    embeddings = blend_crops("wall", "dog", np.linspace(0.4, 0.6, 200))
    normal_embeddings = blend_crops("van", "dog", np.full(50, 0.4))
    calibrated_count = np.count_nonzero(score_crops("a dog", embeddings, normal_embeddings))
    assert 0 < calibrated_count < np.count_nonzero(score_crops("a dog", embeddings))


@given(st.lists(st.sets(st.sampled_from(WORDS[:-1])).map(" ".join), max_size=30))
def test_calibration_never_overturns_a_clear_decision(contents):
    car_score, van_score = score_crops("a car", embed_crops("car", "van"), embed_crops(*contents))
    assert car_score > THRESHOLD
    assert van_score == 0


@given(st.text(min_size=1) | st.sampled_from(["{speed_ratio} {0} }", "or", "一只狗"]))
def test_any_text_is_quoted_and_has_finite_scores(text):
    reason = DescriptionScorer(WordEncoder(), text).reason
    assert (reason.cue, reason.format_text(1.0)) == ("description", f'fits "{text}"')
    assert np.isfinite(score_crops(text, embed_crops("car"), embed_crops("van"))).all()
