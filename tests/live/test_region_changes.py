"""Changes of a camera's regions, while it runs and between runs."""

import math
from functools import partial

import pytest

import fastad
from fastad.core.config import FitConfig
from fastad.live.addresses import CameraAddress
from fastad.live.frame_converter import FrameConverter
from fastad.live.state_directory import StateDirectory
from fastad.training.trainer import Trainer
from tests.support.live_sources import get_closed_events, get_message_kind
from tests.support.media import write_video
from tests.support.servers import wait_until
from tests.support.synthetic_scene import PedestrianCrossing, render_scene

TOP_ROW, BOTTOM_ROW = 20, 85
TOP_BAND = "0,10,160,45"  # not at an edge, so ignoring it leaves the crop as it is
WARM_UP_SECONDS = 8


@pytest.fixture(scope="module")
def video_path(tmp_path_factory):
    """Pedestrians cross at the top from 10 and 26 s, and at the bottom from 18 s."""
    crossings = [
        PedestrianCrossing(start, row, speed=4)
        for start, row in [(10, TOP_ROW), (18, BOTTOM_ROW), (26, TOP_ROW)]
    ]
    return write_video(tmp_path_factory.mktemp("video") / "a.mp4", render_scene(33, crossings))


@pytest.fixture
def run_watch(video_path, tmp_path, monkeypatch):
    """A function that returns the events' starts and the notices' kinds of one run.

    Its `changes` map a stream time to the keyword arguments of `set_regions`.
    """
    add_frame = FrameConverter.add_frame

    def run_watch(changes=(), **options):
        defaults = {"urls": video_path, "state": tmp_path / "state", "warm_up": WARM_UP_SECONDS}
        watch = fastad.Watch(names=["gate"], speed=math.inf, **defaults | options)
        pending_changes = dict(changes)

        def add_frame_and_change_regions(self, frame):
            add_frame(self, frame)
            if (regions := pending_changes.pop(round(frame.time, 1), None)) is not None:
                watch.set_regions("gate", **regions)

        monkeypatch.setattr(FrameConverter, "add_frame", add_frame_and_change_regions)
        monkeypatch.setattr("fastad.live.decode_session._MAX_BURST_PACKETS", 10)
        messages = list(watch)
        events = get_closed_events([item for item in messages if isinstance(item, fastad.Alert)])
        notices = [item for item in messages if isinstance(item, fastad.Notice)]
        kinds = [notice.kind for notice in notices if "the view is now" not in notice.text]
        return [round(event.start) for event in events], kinds

    return run_watch


def test_ignore_region_is_added_and_removed_without_a_warm_up(run_watch, tmp_path):
    changes = {9.2: {"ignore": [TOP_BAND]}, 23: {}}
    assert run_watch(changes, index=tmp_path / "index") == ([18, 26], ["warm-up", "ready"])
    first, second = fastad.search(tmp_path / "index")
    assert (second.time - first.time).total_seconds() == pytest.approx(8, abs=0.5)
    assert run_watch(ignore=[TOP_BAND]) == ([18], ["ready"])
    assert run_watch() == ([10, 18, 26], ["ready"])
    assert len(list((tmp_path / "state").iterdir())) == 1


def test_old_model_watches_while_a_smaller_crop_is_learned(run_watch, tmp_path):
    path = tmp_path / "large.mp4"
    crossings = [PedestrianCrossing(start, BOTTOM_ROW, speed=4) for start in (11, 23)]
    write_video(path, render_scene(29, crossings).repeat(2, 1).repeat(2, 2))
    watch_region = "0,130,240,110"
    starts, kinds = run_watch({9.5: {"watch": [watch_region]}}, urls=path)
    assert (starts, kinds) == ([11, 23], ["warm-up", "ready", "relearning", "ready"])
    (model_path,) = tmp_path.glob("state/*/camera.model")
    assert fastad.load(model_path).roi.crop == (0, 0.5, 0.75, 1)
    starts, kinds = run_watch(
        {2: {}, 4: {"watch": [watch_region]}}, urls=path, watch=[watch_region]
    )
    assert (starts, kinds) == ([11, 23], ["ready", "relearning"])  # undoing needs no warm-up


def test_masked_sample_of_an_earlier_release_is_not_used_for_a_larger_area(run_watch, tmp_path):
    run_watch(ignore=[TOP_BAND])
    (metadata_path,) = tmp_path.glob("state/*/camera.json")
    metadata_path.unlink()
    starts, kinds = run_watch({1: {}}, ignore=[TOP_BAND])
    assert (starts[-2:], kinds) == ([18, 26], ["ready", "relearning", "ready"])


def test_regions_of_a_given_model_can_be_removed_again(run_watch):
    model = fastad.fit(render_scene(8), fps=10)
    assert run_watch({15: {}}, model=model, ignore=[TOP_BAND]) == ([18, 26], ["ready"])


def test_directory_that_is_in_use_is_not_taken_for_other_regions(tmp_path):
    def open_directory(**regions):
        address = CameraAddress("gate", "gate.mp4")
        return StateDirectory(tmp_path, address, Trainer(FitConfig(**regions)))

    (first := open_directory()).create()
    (second := open_directory(ignore=[TOP_BAND])).close()
    assert not second.path.exists()
    first.close()
    open_directory(ignore=[TOP_BAND]).close()
    assert list(tmp_path.iterdir()) == [second.path]


def test_invalid_region_fails_one_camera_until_it_is_replaced(video_path):
    watch = fastad.Watch(
        video_path, names=["gate"], speed=math.inf, warm_up=100, ignore=["500,500,9,9"]
    )
    set_regions = partial(watch.set_regions, "gate")
    with pytest.raises(fastad.RegionError, match="no video has arrived"):
        set_regions([TOP_BAND])
    messages = watch.iter_messages(until_stopped=True)
    assert next(messages).text == "500,500,9,9: covers no pixel of the 160x120 frame"
    assert watch.get_camera_statuses()[0].state == "failed"
    assert watch.get_picture("gate")
    with pytest.raises(fastad.RegionError, match="exclude every pixel"):
        set_regions(ignore=["0,0,160,120"])
    set_regions(ignore=[TOP_BAND])
    assert get_message_kind(next(messages)) == "warm-up"
    wait_until(lambda: watch.get_camera_statuses()[0].state == "stopped")
    assert watch.get_camera_statuses()[0].ignore == (TOP_BAND,)
    messages.close()
