"""The queues, the worker, the buffers and the event builder of live recognition."""

import math
import threading
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fastad.core.detections import Reason
from fastad.core.frame_scores import FrameScores
from fastad.core.score_rows import SCORE_ROW_DTYPE
from fastad.live.incident_filter import IncidentFilter
from fastad.live.recognition import camera_queue, frame_buffer, track_embeddings
from fastad.live.recognition.camera_queue import CameraQueue, Match
from fastad.live.recognition.recognized_events import RecognizedEventBuilder
from fastad.live.recognition.track_embeddings import TrackEmbeddings
from fastad.live.recognition.worker import RecognitionWorker
from fastad.recognition.crops import Crop
from fastad.recognition.normal_tracks import NormalTrackBuffer
from fastad.recognition.recognizer import TrackRecognizer
from fastad.recognition.sampler import TrackSample
from fastad.sources.base import ReadOptions
from fastad.training.frame_sequence import FrameSequence
from fastad.video.frames import DecodedFrame, FrameRate, SourceFrame
from tests.support.recognition import ColorEncoder


def create_sample(object_id, end=1.0, score=0.0):
    box = 300 * object_id, 0, 10, 10
    return TrackSample(
        object_id, end - 0.5, end, box, np.zeros(1), Crop(object_id, end, box, score)
    )


def put_samples(queue, *samples):
    """Queue `samples`, each with an image whose level is its object ID."""
    images = {item.crop: np.full((2, 2, 3), item.object_id, np.uint8) for item in samples}
    queue.put(samples, images)


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(seconds=0.0)
    monkeypatch.setattr(camera_queue, "time", SimpleNamespace(monotonic=lambda: clock.seconds))
    return clock


@given(st.lists(st.floats(0, 9), max_size=100), st.booleans())
def test_full_queue_drops_the_least_unusual_crops_unless_it_can_block(scores, can_block):
    queue = CameraQueue(threading.Condition())
    queue.can_block = can_block
    for index, score in enumerate(scores):
        put_samples(queue, create_sample(index, score=score))
    kept_scores = [queue.pop_crop().crop.score for _ in iter(queue.get_max_score, None)]
    dropped_scores = sorted(crop.score for crop in queue.pop_results().dropped_crops)
    assert len(kept_scores) == (len(scores) if can_block else min(64, len(scores)))
    assert dropped_scores + kept_scores[::-1] == sorted(scores)


def test_stale_crop_yields_to_a_fresh_one_and_then_times_out(clock):
    queue = CameraQueue(threading.Condition())
    put_samples(queue, stale := create_sample(1), other := create_sample(2))
    clock.seconds = 2
    put_samples(queue, fresh := create_sample(1, 3.0, score=5))
    assert queue.pop_crop().crop is fresh.crop
    queue.finish_crop(fresh.crop, np.ones(4))
    assert [item.sample.end for item in queue.list_ready_samples()] == [fresh.end]
    assert queue.pop_results().dropped_crops == [stale.crop]
    clock.seconds = 6
    results = queue.pop_results()
    assert (results.dropped_crops, results.pending_since) == ([other.crop], fresh.start)


def test_worker_prefers_unusual_crops_but_starves_no_camera(clock):
    encoder, levels = ColorEncoder(), []
    worker, embed_images = RecognitionWorker(encoder), encoder.embed_images

    def record_levels(images):
        levels.extend(int(image[0, 0, 0]) for image in images)
        return embed_images(images)

    encoder.embed_images = record_levels
    quiet_queue, busy_queue = (
        worker.add_camera(TrackRecognizer([], NormalTrackBuffer(4)), TrackEmbeddings(encoder))
        for _ in range(2)
    )
    put_samples(quiet_queue, create_sample(0))
    put_samples(busy_queue, *(create_sample(index, score=index) for index in range(1, 21)))
    worker.start()
    for queue in quiet_queue, busy_queue:
        queue.wait_until_empty(lambda: math.inf)
    worker.close()
    assert levels == [20, 19, 18, 17, 0, *range(16, 0, -1)]


def create_frames(seconds):
    rows = np.zeros(10 * seconds, SCORE_ROW_DTYPE)
    rows["time"], rows["duration"], rows["frame_size"] = np.arange(len(rows)) / 10, 0.1, (2000, 100)
    return FrameScores(rows)


@given(st.permutations(range(5)))
def test_match_opens_at_once_and_on_time_in_any_order(object_ids):
    builder, frames = RecognizedEventBuilder(0, Reason("learned", "taught")), create_frames(8)
    updates = []
    for object_id in object_ids:
        sample = create_sample(object_id, end=2.0 + object_id)
        new_updates = builder.push(frames, [Match(0, sample, 5.0)], pending_since=0.0)
        (event,) = (update.event for update in new_updates if update.state == "open")
        assert (event.objects, event.peak) == ((str(object_id),), sample.end)
        updates += new_updates
    updates += builder.flush(frames)
    assert sum(update.state == "closed" for update in updates) == len(object_ids)


def test_frame_buffer_thins_its_frames_at_the_limit(monkeypatch):
    monkeypatch.setattr(frame_buffer, "_MAX_PIXEL_COUNT", 10 * 160 * 120)
    buffer = frame_buffer.FrameBuffer(ReadOptions(FrameRate.from_fps(40)), "h264")
    transform = buffer.read_options.create_transform(buffer.read_options.roi)
    for index in range(40):
        frame = DecodedFrame(np.full((120, 160), 5 * index, np.uint8), (160, 120))
        buffer.add_frame(SourceFrame(index / 40, transform(frame)))
    images = buffer.extract_images([Crop(0, index / 40, (0, 0, 8, 8)) for index in range(40)])
    indexes = np.array([round(image.mean() / 5) for image in images.values()])
    assert len(set(indexes)) == 10
    assert np.abs(indexes - np.arange(40)).max() <= 4


def test_track_embeddings_are_bounded_and_keep_the_active_track(monkeypatch):
    monkeypatch.setattr(track_embeddings, "_MAX_TRACK_COUNT", 3)
    tracks, (red, _, blue, _) = TrackEmbeddings(ColorEncoder()), np.eye(4)
    for object_id in range(1, 30):
        tracks.add_crop(create_sample(0).crop, red, threshold=3)
        tracks.add_crop(create_sample(object_id).crop, blue, threshold=3)
    assert [index for index in range(30) if tracks.encode_track([index])] == [0, 28, 29]
    assert tracks.encode_track([0, 29]).label == "person"


@given(st.integers(0, 19), st.booleans())
def test_frequent_match_neither_starves_training_nor_hides_a_rare_one(index, has_frequent_match):
    sequences = [FrameSequence((1, 1), [10 * i, 10 * i + 9], []) for i in range(20)]
    incident_filter = IncidentFilter()
    if has_frequent_match:
        incident_filter.add_incident(0, 0, 200)
    incident_filter.add_incident(1, 10 * index + 4, 10 * index + 5)
    kept_sequences = incident_filter.filter_sequences(sequences[:10])
    kept_sequences = incident_filter.filter_sequences(kept_sequences + sequences[10:])
    assert sequences[index] not in kept_sequences
    assert len(kept_sequences) == (10 if has_frequent_match else 19)
