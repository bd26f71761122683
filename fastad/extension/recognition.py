"""What the plugin that recognizes tracks implements and receives."""

from fastad.core.detections import Reason
from fastad.defaults import TRACK_LABELS
from fastad.recognition.crops import MAX_CROP_SIDE
from fastad.recognition.motion import MOTION_FEATURE_NAMES
from fastad.recognition.protocol import (
    APPEARANCE_CUE,
    MIN_NORMAL_TRACK_COUNT,
    TRACK_KEY_BITS,
    NormalTracks,
    Plugin,
    Ranker,
    SampleBatch,
    TaughtBag,
    TrackBag,
    TrackEncoder,
    TrackScorer,
)
from fastad.store.embeddings import EncoderIdentity

__all__ = [
    "APPEARANCE_CUE",
    "MAX_CROP_SIDE",
    "MIN_NORMAL_TRACK_COUNT",
    "MOTION_FEATURE_NAMES",
    "TRACK_KEY_BITS",
    "TRACK_LABELS",
    "EncoderIdentity",
    "NormalTracks",
    "Plugin",
    "Ranker",
    "Reason",
    "SampleBatch",
    "TaughtBag",
    "TrackBag",
    "TrackEncoder",
    "TrackScorer",
]
