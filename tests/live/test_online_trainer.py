"""Online training: the warm-up, saved state, refits and the selection of training data."""

import numpy as np
import pytest

import fastad
from fastad.live import online_trainer, persistent_events
from tests.support.live_sources import collect_alerts_and_notices, get_closed_events
from tests.support.media import write_video


@pytest.fixture(scope="module")
def half_size_frames(normal_frames, incident_frames):
    """60 s of normal frames, and 12 s with an incident from 5 to 9 s."""
    return normal_frames[:, ::2, ::2], incident_frames[:, ::2, ::2]


@pytest.fixture
def watch_frames(tmp_path, monkeypatch):
    """A function that watches frames and returns the events and the notice kinds.

    Refit intervals are shortened, so that minutes of footage simulate hours.
    """
    monkeypatch.setattr(online_trainer, "_INITIAL_REFIT_INTERVAL_SECONDS", 40)
    monkeypatch.setattr(online_trainer, "_REFIT_INTERVAL_SECONDS", 40)

    def watch_frames(*frame_arrays, **options):
        path = write_video(tmp_path / "camera.mp4", np.concatenate(frame_arrays))
        alerts, notices = collect_alerts_and_notices(
            path, **{"state": tmp_path / "state", "warm_up": 40} | options
        )
        return get_closed_events(alerts), [notice.kind for notice in notices]

    return watch_frames


def test_saved_state_skips_warm_up_for_same_settings(half_size_frames, watch_frames, tmp_path):
    normal, incident = half_size_frames
    (event,), kinds = watch_frames(normal[:450], incident, watch=["0,0,160,80"])
    assert (event.start, event.first_frame) == pytest.approx((50.2, 502), rel=0.01)
    assert kinds == ["warm-up", "ready"]
    (state_directory,) = (tmp_path / "state").iterdir()
    assert state_directory.stat().st_mode & 0o077 == 0
    min(state_directory.glob("stretch-*")).write_bytes(b"damaged")

    (event,), kinds = watch_frames(incident, watch=["0,0,160,80"])
    model = fastad.load(state_directory / "camera.model")
    assert ([event], kinds) == (fastad.detect(tmp_path / "camera.mp4", model).events, ["ready"])
    assert model.roi.area_fraction == pytest.approx(2 / 3, abs=0.02)
    assert watch_frames(incident, exact=True) == ([], ["warm-up"])


@pytest.mark.slow
def test_refit_adapts_to_illumination_but_not_to_repeated_incident(
    half_size_frames, watch_frames, tmp_path
):
    normal, incident = half_size_frames
    frames = np.concatenate([normal, *[incident, normal[:300]] * 5, incident]).astype(np.float32)
    # Simulate dusk: the global gain falls, and diagonal shadows darken.
    progress = np.linspace(0, 1, len(frames), dtype=np.float32)[:, None, None]
    y, x = np.ogrid[:120, :160]
    frames *= (1 - 0.5 * progress) * np.where((x + y) % 40 < 20, 1 - 0.55 * progress, 1)
    events, _ = watch_frames(frames := frames.astype(np.uint8))
    incident_peaks = [event.peak for event in events if event.score > 7]
    assert incident_peaks == pytest.approx([67 + 42 * index for index in range(6)], abs=2)
    assert len(events) <= 8
    (path,) = tmp_path.glob("state/*/camera.model")
    backgrounds = fastad.load(path).method.views[0].background_model.backgrounds
    assert backgrounds.mean(axis=(1, 2)).min() < frames[len(frames) // 2].mean()


@pytest.mark.slow
def test_rotated_camera_is_reported_and_then_refitted(half_size_frames, watch_frames):
    normal, incident = half_size_frames
    rotated = [
        frames.swapaxes(1, 2)[:, 20:140].repeat(4, 2)[..., ::3] for frames in (normal, incident)
    ]
    events, kinds = watch_frames(normal[:450], rotated[0], rotated[0][:200], rotated[1])
    assert [event.cue == "camera" for event in events] == [True, False]
    assert events[1].peak == pytest.approx(132, abs=2)
    assert kinds == ["warm-up", "ready", "relearning"]


@pytest.mark.slow
def test_persistent_events_are_learned_as_normal(half_size_frames, watch_frames, monkeypatch):
    monkeypatch.setattr(persistent_events, "_BUCKET_SECONDS", 12)
    monkeypatch.setattr(persistent_events, "_WINDOW_BUCKET_COUNT", 8)
    monkeypatch.setattr(persistent_events, "_MIN_EVENT_BUCKET_COUNT", 7)
    normal, incident = half_size_frames
    events, kinds = watch_frames(normal[:450], *[incident] * 22)
    assert "relearning" in kinds
    assert 7 <= len(events) < 19


def test_unreadable_model_is_set_aside_and_reported(half_size_frames, watch_frames, tmp_path):
    watch_frames(half_size_frames[0][:120], warm_up=10)
    (path,) = tmp_path.glob("state/*/camera.model")
    path.write_text("from the future")
    assert watch_frames(half_size_frames[0][:120], warm_up=10)[1] == ["error", "warm-up", "ready"]
    assert path.with_suffix(".unreadable").read_text() == "from the future"
    assert fastad.load(path).training_frame_count > 0
