"""HLS playlists: late and lost segments, reconnection, variants and encryption."""

import math
import subprocess
import threading
from datetime import datetime

import numpy as np
import pytest

import fastad
from fastad.live.addresses import CameraAddress
from tests.support.live_sources import (
    LivePlaylist,
    collect_messages,
    encode_segments,
    format_playlist,
    get_closed_alerts,
    get_message_kind,
    send_response,
)
from tests.support.servers import require_executable, run_http_server

END_TAG = "#EXT-X-ENDLIST\n"


@pytest.fixture(scope="module")
def segments(full_scene_frames, tmp_path_factory):
    """Five MPEG-TS segments of three seconds each, with an incident from 1 to 5 s."""
    frames = np.concatenate([full_scene_frames[600:], full_scene_frames[:649:-1]])
    return encode_segments(tmp_path_factory.mktemp("hls") / "a.ts", frames, 30)


@pytest.mark.slow
def test_late_segment_is_no_outage(segments, model):
    playlist = LivePlaylist(segments[:3], segment_seconds=3, segment_count=1)

    def publish_remaining_segments():
        playlist.segment_count, playlist.footer = 3, END_TAG

    with run_http_server(playlist) as url:
        (timer := threading.Timer(4, publish_remaining_segments)).start()
        watch = fastad.Watch(f"{url}/live.m3u8", model, timeout=1)
        messages = collect_messages(watch, lambda message: get_message_kind(message) == "lost")
        timer.join()
    assert [*map(get_message_kind, messages)] == ["ready", "open", "closed", "lost"]
    assert messages[2].event.end == pytest.approx(5, abs=0.5)


@pytest.mark.slow
@pytest.mark.parametrize("footer", ["", END_TAG], ids=["stalled", "ended"])
def test_reconnection_does_not_repeat_an_event(segments, model, footer):
    playlist, kinds = LivePlaylist(segments, segment_seconds=1, segment_count=3), []

    def is_last(message):
        kinds.append(get_message_kind(message))
        if kinds[-1] == "ready":
            playlist.footer = footer
        elif kinds[-1] == "lost":
            playlist.segment_count = 4
        return kinds[-2:] == ["gap", "lost"]

    with run_http_server(playlist) as url:
        collect_messages(fastad.Watch(f"{url}/live.m3u8", model, timeout=1), is_last)
    assert kinds == ["ready", "open", "closed", "lost", "gap", "lost"]


def test_alert_time_accounts_for_the_backlog(segments, model):
    playlist = LivePlaylist(segments, segment_seconds=10, segment_count=3)
    started_at = datetime.now().astimezone()
    with run_http_server(playlist) as url:
        watch = fastad.Watch(f"{url}/live.m3u8", model)
        alert = collect_messages(watch, lambda message: get_message_kind(message) == "open")[1]
    assert (started_at - alert.time).total_seconds() == pytest.approx(30 - alert.event.start, abs=5)


@pytest.mark.parametrize("footer", ["", END_TAG], ids=["live", "finished"])
def test_lost_segment_is_reported(segments, model, footer):
    playlist = LivePlaylist(segments, segment_seconds=1, segment_count=5)
    playlist.footer, playlist.missing_indexes = footer, {3}
    with run_http_server(playlist) as url:
        watch = fastad.Watch(f"{url}/live.m3u8", model, speed=math.inf)
        messages = collect_messages(
            watch, lambda message: "segments" in message.to_json() and not footer
        )
    last_notice = [message for message in messages if "segments" in message.to_json()][-1]
    assert last_notice.kind == ("error" if footer else "dropped")


@pytest.fixture(scope="module")
def master_url(incident_frames, tmp_path_factory):
    """A master playlist with a missing variant, then 1/5, 2 and 1 times the model's frame size."""
    directory, body_by_path = tmp_path_factory.mktemp("variants"), {}
    variants = {
        "small": incident_frames[:, ::5, ::5],
        "large": incident_frames[:10].repeat(2, axis=1).repeat(2, axis=2),
        "medium": incident_frames,
    }
    for name, frames in variants.items():
        (body_by_path[f"/{name}.ts"],) = encode_segments(
            directory / f"{name}.ts", frames, len(frames)
        )
        body_by_path[f"/{name}.m3u8"] = format_playlist([f"{name}.ts"], 12, footer=END_TAG)
    entries = [f"#EXT-X-STREAM-INF:BANDWIDTH=1\n{name}.m3u8\n" for name in ["missing", *variants]]
    body_by_path["/master.m3u8"] = "".join(["#EXTM3U\n", *entries]).encode()

    def handle_request(request):
        send_response(
            request,
            body_by_path.get(request.path, b""),
            200 if request.path in body_by_path else 404,
        )

    with run_http_server(handle_request) as url:
        yield f"{url}/master.m3u8"


@pytest.mark.parametrize(
    ("min_pixels", "expected_width"), [(1, 64), (160 * 120, 320), (math.inf, 640)]
)
def test_smallest_sufficient_variant_is_selected(master_url, min_pixels, expected_width):
    with CameraAddress.parse("gate", master_url).open(5, min_pixels=min_pixels) as media:
        assert media.stream.cctx.width == expected_width


def test_master_playlist_gives_the_event_once_at_the_size_of_the_model(
    master_url, model, sample_directory
):
    (alert,) = get_closed_alerts(fastad.Watch(master_url, model, speed=math.inf))
    (expected,) = fastad.detect(sample_directory / "incident.mp4", model).events
    assert alert.event.start == pytest.approx(expected.start, abs=0.3)
    assert alert.event.box[2:] == pytest.approx(expected.box[2:], abs=32)


def test_online_training_selects_a_variant_for_its_grid(master_url, tmp_path):
    list(fastad.Watch(master_url, speed=math.inf, warm_up=10, state=tmp_path))
    assert fastad.load(next(tmp_path.glob("*/camera.model"))).frame_size == (320, 240)


def test_encrypted_segments_are_read(segments):
    key = bytes(range(16))
    command = [require_executable("openssl"), "aes-128-cbc", "-K", key.hex(), "-iv", "0" * 32]
    body_by_path = {
        "/key": key,
        "/a.ts": subprocess.run(command, input=segments[0], check=True, capture_output=True).stdout,
        "/a.m3u8": format_playlist(['#EXT-X-KEY:METHOD=AES-128,URI="key"\na.ts'], 3, 0, END_TAG),
    }
    with (
        run_http_server(lambda request: send_response(request, body_by_path[request.path])) as url,
        CameraAddress.parse("gate", f"{url}/a.m3u8").open(5) as media,
    ):
        assert len(list(media.container.decode(media.stream))) == 30
