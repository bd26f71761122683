"""The snapshots and clips named in alerts exist and are complete, or their loss is reported."""

import math
import time
from contextlib import closing
from datetime import datetime
from pathlib import Path

import av
import pytest
from PIL import Image

import fastad
from fastad.live import event_recorder, file_writer, packet_buffer, watch_runtime
from fastad.video.media_stream import open_media
from tests.support.faults import raise_disk_full
from tests.support.live_sources import collect_messages, get_message_kind, get_notice_texts
from tests.support.media import read_gray_frames, write_video
from tests.support.servers import serve_mid_stream, serve_webhook, wait_until


def run_to_last_alert(watch, stop_state=None):
    """Return all messages, and the last alert. An alert in `stop_state` stops the watch."""
    messages = collect_messages(watch, lambda message: get_message_kind(message) == stop_state)
    return messages, [message for message in messages if isinstance(message, fastad.Alert)][-1]


@pytest.mark.parametrize(
    ("codec", "options"),
    [
        ("h264", {"preset": "ultrafast"}),
        ("hevc", {"preset": "ultrafast", "x265-params": "log-level=none:open-gop=0"}),
        ("mpeg2video", {"sc_threshold": "1000000000"}),
        ("mpeg4", {"sc_threshold": "1000000000"}),
    ],
)
def test_stream_joined_long_before_a_keyframe_saves_snapshot_and_clip(
    full_scene_frames, model, tmp_path, codec, options
):
    path = tmp_path / "a.ts"
    write_video(path, full_scene_frames[540:680], codec=codec, options=options | {"g": "40"})
    with serve_mid_stream(path, 2) as url:
        watch = fastad.Watch(url, model, clips=tmp_path / "clips", lead=1)
        messages, alert = run_to_last_alert(watch, "closed")
    assert get_notice_texts(messages, "unsaved") == []
    with Image.open(alert.snapshot) as snapshot:
        assert snapshot.size == full_scene_frames[0].shape[::-1]
    assert len(read_gray_frames(alert.clip)) >= 10 * (alert.event.end - alert.event.start + 1)


@pytest.mark.parametrize("codec", ["h264", "rawvideo"])
def test_clip_is_complete_beyond_the_memory_limit(
    incident_frames, model, tmp_path, monkeypatch, codec
):
    name = "a.nut" if codec == "rawvideo" else "a.mp4"
    path = write_video(tmp_path / name, incident_frames, codec=codec)
    clips = []
    for max_bytes in (math.inf, path.stat().st_size * 0.3):
        monkeypatch.setattr(packet_buffer, "_MAX_MEMORY_BYTES", max_bytes)
        directory = tmp_path / str(len(clips))
        _, alert = run_to_last_alert(
            fastad.Watch(path, model, clips=directory, speed=math.inf, lead=1)
        )
        assert sorted(map(str, directory.iterdir())) == [alert.snapshot, alert.clip]
        with av.open(alert.clip) as container:
            clips.append([(packet.pts, bytes(packet)) for packet in container.demux()])
            creation_time = datetime.fromisoformat(container.metadata["creation_time"])
        lead_seconds = (alert.time - creation_time).total_seconds()
        assert lead_seconds == pytest.approx(alert.event.start - alert.clip_start + 0.5, abs=0.6)
    assert clips[0] == clips[1]


def test_failed_spill_is_reported(sample_directory, model, tmp_path, monkeypatch):
    monkeypatch.setattr(packet_buffer, "_MAX_MEMORY_BYTES", 1000)
    monkeypatch.setattr(packet_buffer.tempfile, "TemporaryFile", raise_disk_full)
    spill_packets = packet_buffer.PacketBuffer.spill_packets

    def spill_and_wait(buffer):
        spill_packets(buffer)
        wait_until(lambda: buffer.has_spill_failed)

    monkeypatch.setattr(packet_buffer.PacketBuffer, "spill_packets", spill_and_wait)
    watch = fastad.Watch(sample_directory / "incident.mp4", model, clips=tmp_path, speed=math.inf)
    messages, alert = run_to_last_alert(watch)
    assert f"{alert.id}.mp4" in "".join(get_notice_texts(messages, "unsaved"))
    assert get_notice_texts(messages, "error")


def test_stop_waits_for_a_slow_clip(sample_directory, model, tmp_path, monkeypatch):
    write_clip = event_recorder.write_clip
    monkeypatch.setattr(watch_runtime, "_STOP_DRAIN_TIMEOUT_SECONDS", 0)
    monkeypatch.setattr(
        event_recorder, "write_clip", lambda clip: time.sleep(0.3) or write_clip(clip)
    )
    watch = fastad.Watch(sample_directory / "incident.mp4", model, clips=tmp_path, speed=math.inf)
    _, alert = run_to_last_alert(watch, "open")
    assert Path(alert.clip).exists()


@pytest.mark.parametrize("can_block", [False, True])
def test_full_writer_queue_blocks_or_reports(tmp_path, monkeypatch, can_block):
    monkeypatch.setattr(file_writer, "_MAX_QUEUED_BYTES", 1)
    notices, paths = [], [tmp_path / name for name in "abc"]
    writer = file_writer.BackgroundFileWriter(notices.append, can_block=can_block)
    for path in paths:
        writer.submit(path, lambda path=path: time.sleep(0.1) or path.touch() or path, 2)
    writer.close(lambda: math.inf)
    assert [notice.path for notice in notices] == [str(path) for path in paths if not path.exists()]
    assert bool(notices) != can_block


def test_sinks_receive_disk_full_notices(sample_directory, model, tmp_path, monkeypatch):
    monkeypatch.setattr(event_recorder, "write_without_overwrite", raise_disk_full)
    monkeypatch.setattr(event_recorder, "write_clip", raise_disk_full)
    with serve_webhook() as webhook:
        options = {"clips": tmp_path / "clips", "state": tmp_path, "webhook": webhook.url}
        run_to_last_alert(
            fastad.Watch(sample_directory / "incident.mp4", model, speed=math.inf, **options)
        )
    first_alert = next(message for message in webhook.delivered if message["state"] == "open")
    unsaved_notices = [message for message in webhook.delivered if message.get("kind") == "unsaved"]
    assert {notice["path"] for notice in unsaved_notices} == {
        first_alert["snapshot"],
        first_alert["clip"],
    }
    assert "No space left" in unsaved_notices[0]["text"]
    assert (webhook.delivered[-1]["kind"], webhook.delivered[-1]["text"][-1]) == ("error", "2")


def test_loss_after_leaving_the_loop_is_logged(
    sample_directory, model, tmp_path, monkeypatch, caplog
):
    monkeypatch.setattr(event_recorder, "write_clip", raise_disk_full)
    watch = fastad.Watch(sample_directory / "incident.mp4", model, clips=tmp_path, speed=math.inf)
    with closing(iter(watch)) as messages:
        next(message for message in messages if isinstance(message, fastad.Alert))
    assert "snapshots and clips lost: 1" in caplog.text


def test_clip_of_an_avi_with_rare_keyframes_has_the_announced_name(
    incident_frames, model, tmp_path
):
    path = write_video(tmp_path / "a.avi", incident_frames)
    watch = fastad.Watch(path, model, clips=tmp_path / "clips", speed=math.inf, lead=1)
    assert Path(run_to_last_alert(watch)[1].clip).exists()


def test_alerts_name_no_files_until_the_disk_recovers(sample_directory, model, tmp_path):
    notices, event = [], fastad.detect(sample_directory / "incident.mp4", model).events[0]
    writer = file_writer.BackgroundFileWriter(notices.append, can_block=False)
    recording_config = event_recorder.RecordingConfig(tmp_path, 1, False, writer, writer)
    with open_media(str(sample_directory / "incident.mp4")) as media:
        recorder = event_recorder.EventRecorder(recording_config, media)
    alert = fastad.Alert("camera", "closed", "id", datetime.now(), event)
    writer.submit(tmp_path / "a.jpg", raise_disk_full, 0)
    wait_until(lambda: notices)
    assert recorder.record_alert(alert) == alert
    writer.submit(tmp_path / "b.jpg", lambda: tmp_path / "b.jpg", 0)
    writer.close(lambda: math.inf)
    assert [notice.kind for notice in notices] == ["unsaved", "saved"]
    assert recorder.record_alert(alert).clip == str(tmp_path / "id.mp4")


def test_failed_paths_are_bounded_and_each_is_counted_once(tmp_path, monkeypatch):
    monkeypatch.setattr(file_writer, "_MAX_FAILED_PATHS", 3)
    writer = file_writer.BackgroundFileWriter(lambda notice: None, can_block=False)
    paths = [tmp_path / f"{index}.jpg" for index in range(10)]
    for path in [*paths, paths[-1]]:
        writer.report_failure(path, "disk full")
    writer.close(lambda: 0)
    assert (writer.failed_count, list(writer.failed_paths)) == (10, paths[-3:])


@pytest.mark.slow
def test_freeze_that_starts_before_the_buffer_has_a_snapshot(
    incident_frames, model, tmp_path, monkeypatch
):
    # Otherwise the buffer is retained for the pedestrians, who may be the start of a dwell event.
    monkeypatch.setattr(event_recorder, "_MAX_BACKDATING_SECONDS", 0)
    frames = incident_frames[[*range(20), *[20] * 300]]
    path = write_video(tmp_path / "a.mp4", frames, options={"preset": "ultrafast", "g": "10"})
    watch = fastad.Watch(path, model, clips=tmp_path / "clips", speed=math.inf, lead=0)
    messages, alert = run_to_last_alert(watch)
    assert (alert.event.cue, alert.clip_start > alert.event.peak + 1) == ("camera", True)
    assert (get_notice_texts(messages, "unsaved"), Path(alert.snapshot).exists()) == ([], True)
