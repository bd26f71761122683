"""Synthetic bags of tracks, in which an incident is one track with its own embedding."""

from types import SimpleNamespace

import numpy as np

from cade.data.annotation import VideoAnnotation
from cade.data.index_csv import write_index
from cade.data.track_bags import create_track_signature, write_track_bag
from fastad.extension.recognition import MOTION_FEATURE_NAMES, SampleBatch, TrackBag

ENCODER = SimpleNamespace(name="synthetic", id="synthetic-1", dimension=12)
SAMPLE_FRAMES, BAG_FRAMES, INCIDENT_FRAMES = 10, 200, (81, 140)


def create_bag(seed, site_index=0, has_incident=False, track_count=3):
    """Return a bag whose ordinary tracks span it. An incident spans `INCIDENT_FRAMES`."""
    rng = np.random.default_rng(seed)
    first_frames = np.repeat(np.arange(0, BAG_FRAMES, SAMPLE_FRAMES), track_count)
    keys = np.tile(np.arange(track_count), BAG_FRAMES // SAMPLE_FRAMES)
    is_incident = bool(has_incident) & (keys == 0) & (first_frames >= 80) & (first_frames < 140)
    embeddings = rng.normal(0, 0.1, (len(keys), ENCODER.dimension)).astype(np.float32)
    embeddings[:, site_index] += 1
    embeddings[is_incident, -1 - site_index] += 1
    embeddings /= np.linalg.norm(embeddings, axis=1, keepdims=True)
    motion = rng.uniform(0, 0.5, (len(keys), len(MOTION_FEATURE_NAMES))).astype(np.float32)
    motion[is_incident, :3] += 0.4
    frame_ranges = np.stack([first_frames, first_frames + SAMPLE_FRAMES], axis=1)
    samples = SampleBatch(keys, frame_ranges[:, 1] / 20, motion, np.arange(len(keys)), embeddings)
    return TrackBag(samples, frame_ranges, BAG_FRAMES, BAG_FRAMES / 20)


def write_track_dataset(directory, site_indexes=(0, 1), encoder=ENCODER, train_labels=(0, 1)):
    """Write six videos per site, split and label. One normal video of each six has no tracks."""
    (directory / "features").mkdir(parents=True)
    annotations = []
    for site_index in site_indexes:
        for is_test, labels in (False, train_labels), (True, (0, 1)):
            for label, number in ((label, number) for label in labels for number in range(6)):
                name = f"site{site_index}-{is_test:d}-{label}-{number}"
                seed = [site_index, is_test, label, number]
                bag = create_bag(seed, site_index, bool(label), 3 * bool(label or number))
                path = directory / "features" / f"{name}.npy"
                write_track_bag(path, bag, create_track_signature(encoder), name)
                intervals = [INCIDENT_FRAMES] * (label and is_test)
                annotations.append(
                    VideoAnnotation(name, is_test, label, f"site{site_index}", None, intervals)
                )
    write_index(directory / "index.csv", annotations)
    return directory
