"""`Watch` filling an index."""

import math
import signal
import time
from compression import zstd

import av
import numpy as np
import pytest

import fastad
from fastad.live import camera_indexer, capture_clock, decode_session, index_queue
from fastad.live.packet_reader import ReceivedPacket
from fastad.store.database import open_index
from tests.support.color_scenes import (
    CROSSINGS,
    SCENE_SECONDS,
    assert_thumbnails_show_figures,
    find_red_pixels,
    render_color_scene,
)
from tests.support.live_recordings import add_live_recording
from tests.support.live_sources import (
    collect_alerts_and_notices,
    collect_messages,
    get_closed_events,
    get_message_kind,
    send_response,
    stall_tracker_once,
)
from tests.support.media import write_video
from tests.support.quick_scenes import fit_quiet_model, write_camera_video
from tests.support.servers import WatchProcess, run_http_server, wait_until
from tests.support.synthetic_scene import FPS, render_background, render_scene


@pytest.fixture(scope="module")
def video_path(tmp_path_factory):
    return write_camera_video(tmp_path_factory.mktemp("yard") / "a.ts", render_color_scene())


def query_index(directory, statement):
    with open_index(directory) as connection:
        return connection.execute(statement).fetchall()


def read_coverage(directory):
    """Return the covered ranges, in seconds from the start of the first recording."""
    ((origin,),) = query_index(directory, "SELECT min(start_time) FROM recordings")
    return np.array(query_index(directory, "SELECT start_time, end_time FROM coverage")) - origin


@pytest.mark.parametrize("recording_seconds", [600, 5])
def test_replay_is_indexed_like_its_file(video_path, tmp_path, monkeypatch, recording_seconds):
    monkeypatch.setattr(camera_indexer, "_RECORDING_SECONDS", recording_seconds)
    monkeypatch.setattr(decode_session, "_MAX_BURST_PACKETS", 3)
    start_time, model = time.time(), fit_quiet_model()
    alerts, _ = collect_alerts_and_notices(
        video_path, model, names=["yard"], index=tmp_path, state=tmp_path
    )
    assert_thumbnails_show_figures(tmp_path)
    stored_ids = query_index(tmp_path, "SELECT public_id FROM events ORDER BY time")
    assert stored_ids == [(event.id,) for event in get_closed_events(alerts)]
    assert read_coverage(tmp_path) == pytest.approx(np.array([[0, SCENE_SECONDS]]), abs=0.2)
    ((origin,),) = query_index(tmp_path, "SELECT start_time FROM coverage")
    assert start_time <= origin <= time.time()
    matches = fastad.search(tmp_path)
    fastad.index(video_path, tmp_path, model, jobs=1)
    file_matches = [match for match in fastad.search(tmp_path) if match.camera != "yard"]
    for match, file_match, alert in zip(matches, file_matches, alerts[::2], strict=True):
        assert (match.id, match.camera, match.path) == (alert.event.objects[0], "yard", "yard")
        assert match.time.timestamp() - origin == pytest.approx(file_match.start, abs=0.02)
        assert match.end - match.start == pytest.approx(file_match.end - file_match.start, abs=0.02)


def test_indexing_a_replayed_file_keeps_the_replay(video_path, tmp_path):
    collect_alerts_and_notices(video_path, fit_quiet_model(), index=tmp_path)
    fastad.index(video_path, tmp_path, fit_quiet_model(), jobs=1)
    assert len(fastad.search(tmp_path)) == 2 * len(CROSSINGS)


def test_match_refers_to_the_clip_that_shows_it(video_path, tmp_path):
    directory, clip_directory = tmp_path / "index", tmp_path / "clips"
    alerts, _ = collect_alerts_and_notices(
        video_path, fit_quiet_model(), names=["yard"], index=directory, clips=clip_directory, lead=1
    )
    matches = fastad.search(directory)
    assert [match.path for match in matches] == [alert.clip for alert in alerts[::2]]
    cut_paths = fastad.cut_clips(matches, tmp_path / "cut")
    assert len(cut_paths) == len(CROSSINGS)
    for match in matches:
        with av.open(match.path) as container:
            frame = list(container.decode(video=0))[round(match.peak * FPS)]
        x, y, width, height = match.box
        pixels = frame.to_ndarray(format="rgb24")[y : y + height, x : x + width].astype(int)
        assert np.count_nonzero(pixels[..., 0] - pixels[..., 1] > 60) > 80
    for path in clip_directory.iterdir():
        path.unlink()
    assert [match.path for match in fastad.search(directory)] == ["yard"] * len(CROSSINGS)
    fastad.report(fastad.search(directory), tmp_path / "report.html")
    assert "data:image/webp" in (tmp_path / "report.html").read_text()


def test_mjpeg_thumbnails_are_not_reduced_like_the_analysis(tmp_path):
    frames = render_color_scene()[:90].repeat(4, axis=1).repeat(4, axis=2)
    path = write_video(tmp_path / "a.avi", frames, FPS, "mjpeg", "yuvj420p")
    collect_alerts_and_notices(path, fit_quiet_model(), index=tmp_path)
    for (image,) in (images := query_index(tmp_path, "SELECT image FROM thumbnails")):
        assert np.count_nonzero(find_red_pixels(image)) == pytest.approx(16 * 32, rel=0.2)
    assert images


def test_warm_up_is_not_covered(tmp_path):
    path = write_camera_video(tmp_path / "a.mp4", render_scene(45))
    collect_alerts_and_notices(path, warm_up=30, index=tmp_path, state=tmp_path)
    ((start, end),) = read_coverage(tmp_path)
    assert 5 < end - start <= 15


def test_covered_and_frozen_video_is_not_covered(tmp_path):
    frames = render_scene(50)
    frames[100:150], frames[250:450] = 20, frames[250]
    collect_alerts_and_notices(
        write_video(tmp_path / "a.mkv", frames, codec="ffv1"), fit_quiet_model(), index=tmp_path
    )
    assert read_coverage(tmp_path) == pytest.approx(
        np.array([[0, 10], [15, 25], [45, 50]]), abs=1.5
    )


def test_dropped_frames_are_not_covered(video_path, tmp_path, monkeypatch):
    stall_tracker_once(monkeypatch, 0.6)
    monkeypatch.setattr(decode_session, "_MAX_LAG_SECONDS", 0.5)
    collect_alerts_and_notices(video_path, fit_quiet_model(), speed=20, index=tmp_path)
    assert np.diff(read_coverage(tmp_path)).sum() < SCENE_SECONDS - 5


def test_index_has_no_secret_of_the_url(video_path, tmp_path):
    with run_http_server(lambda request: send_response(request, video_path.read_bytes())) as url:
        url = url.replace("://", "://guard:hunter2@") + "/Zq81xKp0?token=s3cr3t"
        watch = fastad.Watch(url, fit_quiet_model(), index=tmp_path)
        collect_messages(watch, lambda message: get_message_kind(message) == "lost")
    data = b"".join(path.read_bytes() for path in tmp_path.iterdir())
    for (result_json,) in query_index(tmp_path, "SELECT json FROM results"):
        data += zstd.decompress(result_json)
    assert b"***@127.0.0.1" in data
    assert not [
        secret for secret in (b"guard", b"hunter2", b"Zq81xKp0", b"s3cr3t") if secret in data
    ]


@pytest.mark.parametrize("is_queue_small", [False, True])
def test_locked_index_delays_no_alert(video_path, tmp_path, monkeypatch, is_queue_small):
    monkeypatch.setattr(index_queue, "_LOCK_TIMEOUT_SECONDS", 0)
    monkeypatch.setattr(index_queue, "_RETRY_SECONDS", 0.01)
    if is_queue_small:
        monkeypatch.setattr(index_queue, "_MAX_QUEUED_BYTES", 0)
        monkeypatch.setattr(decode_session, "_MAX_BURST_PACKETS", 3)  # the first job is kept
    with open_index(tmp_path, "create") as connection:
        connection.execute("BEGIN IMMEDIATE")

        def unlock_after_alert(message):
            if get_message_kind(message) == "closed" and connection.in_transaction:
                connection.execute("COMMIT")

        watch = fastad.Watch(video_path, fit_quiet_model(), speed=10, index=tmp_path)
        kinds = list(map(get_message_kind, collect_messages(watch, unlock_after_alert)))
    assert kinds.index("unsaved") < kinds.index("closed") < kinds.index("saved")
    assert kinds.count("closed") == len(CROSSINGS)
    assert ("error" in kinds) == is_queue_small
    covered_ranges = read_coverage(tmp_path)
    if is_queue_small:  # the first figure is lost, so its time must not be covered
        assert all(
            end < CROSSINGS[0].start or start > CROSSINGS[0].end for start, end in covered_ranges
        )
    else:
        assert_thumbnails_show_figures(tmp_path)
        assert covered_ranges == pytest.approx(np.array([[0, SCENE_SECONDS]]), abs=0.2)


def test_index_that_stays_locked_ends_in_an_error(video_path, tmp_path, monkeypatch):
    monkeypatch.setattr(index_queue, "_LOCK_TIMEOUT_SECONDS", 0)
    with open_index(tmp_path, "create") as connection:
        connection.execute("BEGIN IMMEDIATE")
        alerts, notices = collect_alerts_and_notices(video_path, fit_quiet_model(), index=tmp_path)
    assert len(get_closed_events(alerts)) == len(CROSSINGS)
    assert [notice.kind for notice in notices] == ["ready", "unsaved", "error"]
    assert not query_index(tmp_path, "SELECT * FROM coverage")


def test_event_is_committed_with_its_picture_before_its_alert(video_path, tmp_path, monkeypatch):
    monkeypatch.setattr(index_queue, "_MAX_ALERT_DELAY_SECONDS", 40)
    monkeypatch.setattr(decode_session, "_MAX_BURST_PACKETS", 3)
    watch = fastad.Watch(video_path, fit_quiet_model(), speed=math.inf, index=tmp_path)
    committed_states = []

    def read_committed_state(message, camera_name=None):
        if isinstance(message, fastad.Alert):
            rows = query_index(
                tmp_path,
                "SELECT event_id, is_open FROM inbox JOIN thumbnails ON public_id = event_id",
            )
            committed_states.append((message.state, dict(rows).get(message.id)))

    monkeypatch.setattr(watch._runtime, "emit", read_committed_state)
    list(watch)
    assert committed_states == [("open", True), ("closed", False)] * len(CROSSINGS)


def test_event_that_a_crash_left_open_is_closed_by_the_next_run(video_path, tmp_path):
    with open_index(tmp_path, "create") as connection:
        for camera in ("yard", "other"):
            add_live_recording(connection, tmp_path / "clips", time.time(), camera, is_open=True)
    collect_alerts_and_notices(video_path, fit_quiet_model(), names=["yard"], index=tmp_path)
    ((event_id,),) = query_index(tmp_path, "SELECT event_id FROM inbox WHERE is_open")
    assert event_id.startswith("other")


def test_capture_clock_follows_the_least_delayed_packet_and_a_step(monkeypatch):
    monkeypatch.setattr(capture_clock, "_measure_system_offset", lambda: 1e9)
    clock = capture_clock.CaptureClock(is_replay=False)
    for camera_time, delay in (0, 2), (1, 0.1), (2, 5):
        clock.add_packet(ReceivedPacket(None, camera_time, 100 + camera_time + delay))
    assert clock.anchor_time(2).timestamp() == pytest.approx(1e9 + 102.1, abs=1e-3)
    assert not clock.has_stepped
    clock.add_packet(ReceivedPacket(None, 600, 701))  # the camera's clock is slow
    monkeypatch.setattr(capture_clock, "_measure_system_offset", lambda: 1e9 + 3600)
    assert clock.has_stepped
    assert clock.anchor_time(600).timestamp() == pytest.approx(1e9 + 3600 + 701, abs=1e-3)


@pytest.mark.slow
def test_search_finds_a_visit_during_a_watch_and_after_a_kill(video_path, tmp_path):
    fit_quiet_model().save(tmp_path / "a.model")
    arguments = video_path, "--model", tmp_path / "a.model", "--index", tmp_path, "--speed", 2
    with WatchProcess(*arguments) as watch:
        watch.wait_for_alert(0)
        (match,) = wait_until(lambda: fastad.search(tmp_path))
        watch.wait_for_alert(1)
        watch.stop(signal.SIGKILL)
    assert fastad.search(tmp_path)[0].id == match.id
    ((start, end),) = read_coverage(tmp_path)
    assert start == 0
    assert CROSSINGS[0].end - 2 < end < SCENE_SECONDS
    assert query_index(tmp_path, "PRAGMA integrity_check") == [("ok",)]


def test_change_is_found_in_a_live_index(tmp_path, monkeypatch):
    monkeypatch.setattr(camera_indexer, "_RECORDING_SECONDS", 20)
    frames = render_scene(45)
    frames[180:, 60:80, 60:84] -= render_background()[60:80, 60:84].astype(np.uint8) - 20
    path = write_camera_video(tmp_path / "a.mp4", frames)
    collect_alerts_and_notices(path, fit_quiet_model(), index=tmp_path)
    (change,) = fastad.search(tmp_path, region=(56, 56, 32, 28), changed=True)
    ((origin,),) = query_index(tmp_path, "SELECT min(start_time) FROM recordings")
    assert (
        10 < change.before.time.timestamp() - origin < 18 < change.after.time.timestamp() - origin
    )
