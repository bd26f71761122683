"""The appearance cue, on generated descriptors and in a scan."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fastad
from cade.recognition import appearance
from cade.recognition.appearance import AppearanceScorer
from fastad.extension.recognition import (
    MIN_NORMAL_TRACK_COUNT,
    MOTION_FEATURE_NAMES,
    TRACK_KEY_BITS,
    NormalTracks,
    SampleBatch,
)
from fastad.recognition.crops import Crop
from fastad.recognition.normal_tracks import NormalTrackBuffer
from fastad.recognition.recognizer import TrackRecognizer
from tests.support.media import write_video
from tests.support.recognition import ColorPlugin, install_plugin
from tests.support.synthetic_scene import FPS, PedestrianCrossing, render_scene

THRESHOLD, DIMENSION = 2.95, 32
USUAL, NOVEL = 0, 1


def create_crops(kinds, first_key=0, interval=2.0, seed=0):
    """Return one track per item of `kinds`, whose descriptor is near the axis of that index."""
    vectors = np.random.default_rng(seed).normal(0, 0.04, (len(kinds), DIMENSION))
    vectors += np.eye(DIMENSION)[kinds]
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    indexes = np.arange(len(kinds))
    return NormalTracks(first_key + indexes, vectors.astype(np.float32), interval * indexes)


def join_crops(*parts):
    return NormalTracks(*map(np.concatenate, zip(*parts, strict=True)))


def score_crops(crops, normal_tracks, track_score=0.0, scorer=None):
    motion = np.full((len(crops.times), len(MOTION_FEATURE_NAMES)), np.log1p(track_score))
    indexes = np.arange(len(motion))
    samples = SampleBatch(crops.track_keys, crops.times, motion, indexes, crops.embeddings)
    return (scorer or AppearanceScorer()).score_samples(samples, normal_tracks, THRESHOLD)


TRAINING = create_crops([USUAL] * 200, -1 << TRACK_KEY_BITS, seed=1)


def test_only_the_novel_track_is_an_event():
    scores = score_crops(create_crops([USUAL] * 300 + [NOVEL]), TRAINING, track_score=0.5)
    assert np.flatnonzero(scores > THRESHOLD).tolist() == [300]
    assert np.mean(scores > 0) < 0.25


def test_unusual_look_amplifies_unusual_behavior():
    crops = create_crops([USUAL] * 100)
    scores, doubled_scores = (score_crops(crops, TRAINING, score) for score in (1.0, 2.0))
    assert scores[scores > 0].min() > 1
    assert doubled_scores[2:] == pytest.approx(2 * scores[2:])


@pytest.mark.parametrize("track_count", [0, 2, MIN_NORMAL_TRACK_COUNT - 1])
def test_few_normal_tracks_score_nothing(track_count):
    normal_tracks = NormalTracks(*(column[:track_count] for column in TRAINING))
    assert not score_crops(create_crops([USUAL] * 5 + [NOVEL]), normal_tracks, 2.0).any()


def test_illumination_change_fires_only_until_the_context_median_rises():
    assert score_crops(create_crops([NOVEL] * 100), TRAINING, 1.0).max() < THRESHOLD
    scores = score_crops(create_crops([USUAL] * 20 + [NOVEL] * 100), TRAINING, 1.0)
    assert np.flatnonzero(scores > THRESHOLD).tolist() == [20, 21, 22, 23]


def test_lone_track_is_ranked_but_no_event():
    scores = score_crops(create_crops([USUAL] * 5 + [NOVEL], interval=600), TRAINING)
    assert scores[:5].max() < scores[5] < THRESHOLD


def test_repeated_anomaly_does_not_become_normal():
    crops = create_crops([USUAL, USUAL, USUAL, NOVEL] * 50)
    assert (score_crops(crops, join_crops(TRAINING, crops))[3::4] > THRESHOLD).all()


def test_scanned_track_is_compared_with_neither_itself_nor_its_fragments():
    crops = create_crops([USUAL] * 200 + [NOVEL] * 4)
    assert (score_crops(crops, crops)[-4:] > THRESHOLD).all()
    crops.track_keys[-4:], crops.times[-4:] = 200, [400, 420, 440, 460]
    assert (score_crops(crops, crops)[-4:] > THRESHOLD).all()
    crops.track_keys[-4:] = [200, 201, 202, 203]
    assert (score_crops(crops, crops)[-4:] < THRESHOLD).all()


@settings(max_examples=20)
@given(st.lists(st.sampled_from([USUAL, NOVEL]), min_size=2, max_size=30), st.data())
def test_scores_do_not_depend_on_the_batches(kinds, data):
    crops, scorer = create_crops(kinds), AppearanceScorer()
    split_index = data.draw(st.integers(1, len(kinds) - 1))
    scores = [
        score_crops(NormalTracks(*(column[part] for column in crops)), TRAINING, 1.0, scorer)
        for part in (slice(split_index), slice(split_index, None))
    ]
    assert np.concatenate(scores) == pytest.approx(score_crops(crops, TRAINING, 1.0), abs=1e-3)


def test_growing_normal_tracks_are_rarely_calibrated(monkeypatch):
    crop_counts, fit_reference = [], appearance._fit_reference

    def record_fit(crops):
        crop_counts.append(len(crops.times))
        return fit_reference(crops)

    monkeypatch.setattr(appearance, "_fit_reference", record_fit)
    crops, scorer = create_crops([USUAL] * 300), AppearanceScorer()
    for count in range(100, 300):
        normal_tracks = NormalTracks(*(column[:count] for column in crops))
        score_crops(create_crops([USUAL], 1000), normal_tracks, scorer=scorer)
    assert len(crop_counts) < 15
    assert crop_counts[-1] > 260


@pytest.mark.parametrize(("interval", "message"), [(0.3, "not scored"), (2.0, "less accurate")])
def test_notice_says_whether_scanned_tracks_are_scored(interval, message):
    crops, buffer = create_crops([USUAL] * 30, interval=interval), NormalTrackBuffer(DIMENSION)
    for key, descriptor, time in zip(*crops, strict=True):
        buffer.add_crop(key, Crop(key, time, (0, 0, 1, 1), 0.0, descriptor, descriptor))
    recognizer = TrackRecognizer([AppearanceScorer()], buffer)
    assert message in recognizer.diagnose_normal_tracks().message
    assert score_crops(crops, buffer.described_tracks, 1.0).any() == (message != "not scored")


class AppearancePlugin(ColorPlugin):
    def create_appearance_scorer(self, encoder):
        return AppearanceScorer()


def write_crossings(path, crossing_count, last_color=(0, 0, 170), last_speed=3.0):
    """Write a video of blue pedestrians, one every 6 s, of which the last can differ."""
    crossings = [PedestrianCrossing(1 + 6 * index) for index in range(crossing_count)]
    crossings[-1] = crossings[-1]._replace(speed=last_speed)
    gray_frames = render_scene(6 * crossing_count + 2, crossings)
    frames, start = np.repeat(gray_frames[..., None], 3, axis=3), crossings[-1].start * FPS
    frames[gray_frames < 40] = 0, 0, 170
    frames[start:][gray_frames[start:] < 40] = last_color
    return write_video(path, frames, FPS)


def test_scan_reports_the_track_of_another_color(monkeypatch, tmp_path):
    plugin = install_plugin(monkeypatch, AppearancePlugin())
    training_video = write_crossings(tmp_path / "normal.mp4", MIN_NORMAL_TRACK_COUNT)
    model = fastad.fit(training_video, embed=True, jobs=1)
    video = write_crossings(tmp_path / "red.mp4", 4, (90, 0, 0))
    assert fastad.detect(video, model, jobs=1).events == []

    plugin.encoder.image_count, image_counts = 0, []
    for _ in range(2):
        result = fastad.detect(video, model, appearance=True, resume=tmp_path / "index", jobs=1)
        (event,) = result.events
        assert (event.cue, event.start) == ("appearance", pytest.approx(19, abs=1.2))
        assert "few_normal_tracks" not in [item.code for item in result.diagnostics]
        image_counts.append(plugin.encoder.image_count)
    assert image_counts[0] == image_counts[1]

    runner_video = write_crossings(tmp_path / "runner.mp4", 4, (90, 0, 0), last_speed=9.0)
    (plain_event,) = fastad.detect(runner_video, model, jobs=1).events
    (event,) = fastad.detect(runner_video, model, appearance=True, jobs=1).events
    assert event.cue == plain_event.cue
    assert event.score > plain_event.score

    result = fastad.detect(video, appearance=True, jobs=1)
    assert any("not scored" in text and "fit --embed" in text for text in result.notices)
