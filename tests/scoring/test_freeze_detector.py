"""Black or frozen video is a camera event, and a static scene is not."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastad
from fastad.core.frame_scores import FrameScores
from fastad.core.score_rows import SCORE_ROW_DTYPE, ActivityFlag
from fastad.scoring.freeze_detector import FreezeDetector
from tests.support import injection
from tests.support.live_sources import collect_alerts_and_notices, get_closed_events
from tests.support.media import write_video
from tests.support.synthetic_scene import PedestrianCrossing, assert_events_match, render_scene


def list_camera_events(events):
    return [(event.reason, event.start, event.end) for event in events if event.cue == "camera"]


@pytest.mark.parametrize("keyframe_interval", [20, 250])
@pytest.mark.parametrize("is_busy", [False, True], ids=["empty", "busy"])
def test_frozen_picture_is_one_event(tmp_path, normal_frames, is_busy, keyframe_interval):
    live_frames = normal_frames[:200, ::2, ::2] if is_busy else render_scene(20, noise_amplitude=5)
    frames = np.concatenate([live_frames[:100], live_frames[[100] * 300], live_frames[100:]])
    path = write_video(tmp_path / "a.mp4", frames, options={"g": str(keyframe_interval)})
    events = fastad.detect(path).events
    expected = "the picture is frozen", pytest.approx(10, abs=2.5), pytest.approx(40, abs=0.5)
    assert list_camera_events(events) == [expected]
    assert [event.box for event in events if event.cue == "camera"] == [(0, 0, 160, 120)]


def test_watch_reports_a_frozen_picture_as_detect_does(tmp_path, normal_frames, model):
    path = write_video(tmp_path / "a.mp4", normal_frames[np.arange(250).clip(0, 60)])
    events = get_closed_events(next(collect_alerts_and_notices(path, model=model)))
    assert sorted(events, key=lambda event: event.start) == fastad.detect(path, model).events
    assert len(list_camera_events(events)) == 1


@pytest.mark.parametrize("keyframe_interval", [20, 300])
def test_static_scene_with_skipped_blocks_is_not_frozen(tmp_path, keyframe_interval):
    options = {"g": str(keyframe_interval), "crf": "30", "preset": "veryfast"}
    path = write_video(
        tmp_path / "a.mp4", render_scene(100, [PedestrianCrossing(40)]), options=options
    )
    result = fastad.detect(path)
    flags = result.score_rows["activity"] & ~np.uint8(ActivityFlag.QUIET_VIEW)
    assert (flags == ActivityFlag.STATIC).mean() > 0.7
    assert_events_match(result.events, [PedestrianCrossing(40)])


def test_noiseless_scene_with_pedestrians_is_not_frozen():
    crossings = [PedestrianCrossing(15), PedestrianCrossing(50)]
    assert_events_match(
        fastad.detect(render_scene(80, crossings, noise_amplitude=0), fps=10).events, crossings
    )


@pytest.mark.parametrize("has_caption", [False, True])
def test_black_picture_is_one_event(has_caption):
    frames = np.random.default_rng(0).integers(0, 6, (60, 240, 320), np.uint8)
    (event,) = fastad.detect(
        injection.add_timestamp_overlay(frames) if has_caption else frames, fps=10
    ).events
    assert (event.cue, event.start, event.end) == ("camera", 0, 6)
    assert "black" in event.reason


def test_light_moving_in_a_black_picture_is_an_event():
    frames, _ = injection.inject_object(
        np.full((400, 120, 160), 255, np.uint8), 300, 350, (5, 50), (3, 0), (8, 20)
    )
    assert any(30 < event.peak < 35 for event in fastad.detect(255 - frames, fps=10).events)


@given(
    st.lists(
        st.tuples(
            st.sampled_from(
                [
                    0,
                    ActivityFlag.STATIC,
                    ActivityFlag.STATIC,
                    ActivityFlag.JUMP,
                    ActivityFlag.OBJECT,
                ]
            ),
            st.sampled_from([1, 2, 30, 150, 1300]),
        ),
        min_size=1,
        max_size=12,
    ),
    st.integers(1, 200),
)
def test_freezes_do_not_depend_on_block_size(runs, block_size):
    flags = np.repeat(*np.array(runs).T)
    rows = np.zeros(len(flags), SCORE_ROW_DTYPE)
    rows["time"], rows["duration"], rows["activity"] = np.arange(len(flags)) / 8, 1 / 8, flags

    def find_freezes(row_count):
        detector, freezes = FreezeDetector(), []
        for start in range(0, len(rows), row_count):
            freezes += detector.push(FrameScores(rows)[start : start + row_count])
        return [(first[0], last[0]) for first, last in freezes + detector.flush()]

    assert find_freezes(block_size) == find_freezes(len(rows))
