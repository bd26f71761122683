"""Streaming detection with `fastad.Detector`."""

import numpy as np
import pytest

import fastad


def run_detector(frames, timestamps, model):
    detector = fastad.Detector(model)
    events_per_call = [
        detector.push(frame, time) for frame, time in zip(frames, timestamps, strict=True)
    ]
    return [*events_per_call, detector.flush()]


@pytest.mark.parametrize("start", range(0, 15, 2))
def test_detector_matches_detect_with_bounded_latency(model, incident_frames, start):
    incident_frames = incident_frames[start:]
    buffer = np.empty_like(incident_frames[0])
    buffered_frames = (np.positive(frame, out=buffer) for frame in incident_frames)
    events_per_call = run_detector(buffered_frames, np.arange(len(incident_frames)) / 10, model)
    (event,) = fastad.detect(incident_frames, model).events
    ((frame_index, events),) = [(i, events) for i, events in enumerate(events_per_call) if events]
    assert events == [event]
    assert frame_index / 10 <= event.end + 2.4


def test_flush_closes_an_open_event(model, incident_frames):
    events_per_call = run_detector(incident_frames[:80], np.arange(80) / 10 + 1.8e9, model)
    assert not any(events_per_call[:-1])
    assert [(event.last_frame, event.end) for event in events_per_call[-1]] == [(79, 1.8e9 + 8)]


@pytest.mark.parametrize("time", [1.0, 0.5, np.nan, np.inf])
def test_detector_rejects_non_increasing_timestamps(model, incident_frames, time):
    detector = fastad.Detector(model)
    detector.push(incident_frames[0], 1.0)
    with pytest.raises(ValueError, match="increase"):
        detector.push(incident_frames[1], time)
