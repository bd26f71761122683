"""Tests of the pictures and clips of events and tracks."""

import io
import json
import os
import shutil
import threading
import time
from compression import zstd
from contextlib import closing
from http.client import HTTPConnection

import pytest
from fastapi import HTTPException
from PIL import Image

from fastad.serve.api import close_api, encoding, media_cache
from fastad.serve.api.media_cache import MediaCache
from fastad.utils.worker_pool import raise_if_cancelled
from tests.serve.api.helpers import assert_error, execute_sql, get_json, measure_video_seconds
from tests.support.faults import raise_disk_full
from tests.support.inbox_indexes import CLIP_SECONDS, FRAME_SIZE, add_event, create_client
from tests.support.inbox_servers import run_server
from tests.support.servers import wait_until


def get_image_kind(response):
    image = Image.open(io.BytesIO(response.content))
    assert response.headers["content-type"] == image.get_format_mimetype()
    return image.format, image.size


def get_first_event(client):
    return get_json(client, "events")["events"][0]


def test_h264_clip_is_served_unchanged_in_ranges(client, directory):
    data = (directory / "clips/event-1.mp4").read_bytes()
    response = client.get("/api/events/event-1/clip", headers={"Range": "bytes=10-19"})
    assert (response.status_code, response.content) == (206, data[10:20])
    event = get_json(client, "events/event-1")
    assert event["clip_boxes"][0] == [0.5, *event["box"]]


@pytest.mark.parametrize("codec", ["hevc", "mjpeg"])
def test_other_clip_is_encoded_once(client, directory, codec, monkeypatch):
    add_event(directory, "event-9", codec=codec)
    response = client.get("/api/events/event-9/clip")
    assert measure_video_seconds(response) == pytest.approx(CLIP_SECONDS)
    assert get_json(client, "events/event-9")["clip_boxes"] == []
    monkeypatch.delattr(encoding, "write_recap")
    headers = {"Range": "bytes=10-", "If-Range": response.headers["etag"]}
    assert client.get("/api/events/event-9/clip", headers=headers).content == response.content[10:]


def test_picture_is_scaled_down_and_falls_back_to_snapshot_then_thumbnail(client, directory):
    url = "/api/events/event-1/picture"
    assert get_image_kind(client.get(f"{url}?width=160")) == ("JPEG", (160, 120))
    (directory / "clips/event-1.mp4").unlink()
    assert client.get(f"{url}?width=640").content == (directory / "clips/event-1.jpg").read_bytes()
    (directory / "clips/event-1.jpg").unlink()
    assert get_image_kind(client.get(url))[0] == "WEBP"
    assert get_json(client, "events/event-1")["clip_state"] == "missing"
    assert_error(client.get("/api/events/event-1/clip"), 410, "has been deleted")


def test_moved_index_finds_its_clips(directory):
    client = create_client(directory.rename(directory.with_name("moved")))
    assert get_image_kind(client.get("/api/events/event-1/picture"))[0] == "JPEG"
    match = get_json(client, "search")["matches"][0]
    for item in (match, get_first_event(client)):
        assert item["clip_state"] == "ready"
        assert measure_video_seconds(client.get(item["clip_url"])) == pytest.approx(CLIP_SECONDS)


@pytest.mark.parametrize("method", ["absolute path", "relative path", "link", "other content"])
def test_edited_index_serves_no_other_file(client, directory, tmp_path, method):
    clip_path, snapshot_path = (directory / f"clips/event-1.{end}" for end in ("mp4", "jpg"))
    for column, path in (("path", clip_path), ("snapshot_path", snapshot_path)):
        outside_path = path.rename(tmp_path / f"private{path.suffix}")
        if method == "link":
            path.symlink_to(outside_path)
        elif method == "other content":
            path.write_text("password = 'secret'")
        else:
            name = outside_path if method == "absolute path" else f"../{outside_path.name}"
            execute_sql(directory, f"UPDATE clips SET {column} = ?", os.fsencode(name))
    assert client.get("/api/events/event-1/clip").status_code == 410
    assert get_image_kind(client.get("/api/events/event-1/picture"))[0] == "WEBP"


def test_clips_outside_the_index_are_only_served_reencoded(client, directory, tmp_path):
    outside_directory = (directory / "clips").rename(tmp_path / "elsewhere")
    (directory / "clips").symlink_to(outside_directory)
    for kind, name in (("clip", "event-1.mp4"), ("picture", "event-1.jpg")):
        response = client.get(f"/api/events/event-1/{kind}")
        assert response.status_code == 200
        assert response.content != (outside_directory / name).read_bytes()


def test_cache_follows_no_symbolic_link(client, directory, tmp_path):
    (private_path := tmp_path / "private").write_text("secret")
    expected = client.get("/api/tracks/track-1/clip").content
    (cached_path,) = (directory / "cache").iterdir()
    cached_path.unlink()
    cached_path.symlink_to(private_path)
    assert client.get("/api/tracks/track-1/clip").content == expected
    assert private_path.read_text() == "secret"


@pytest.mark.slow
def test_archive_clip_crosses_files(archive):
    event = get_first_event(client := create_client(archive))
    assert event["start"] < 7 < event["start"] + event["duration"]
    seconds = measure_video_seconds(client.get(event["clip_url"]))
    assert seconds == pytest.approx(event["duration"] + 6, abs=0.5)
    assert get_image_kind(client.get(event["picture_url"])) == ("JPEG", FRAME_SIZE)


@pytest.mark.slow
def test_long_event_is_cut_around_its_peak(archive, monkeypatch):
    monkeypatch.setattr(encoding, "MAX_PREVIEW_SECONDS", 1.0)
    monkeypatch.setattr(encoding, "CLIP_PADDING_SECONDS", 0.0)
    client = create_client(archive)
    seconds = measure_video_seconds(client.get(get_first_event(client)["clip_url"]))
    assert seconds == pytest.approx(1.0, abs=0.15)


def test_archive_footage_must_be_the_indexed_content(archive, archive_paths):
    event = get_first_event(client := create_client(archive))
    shutil.copy(archive_paths[1], archive_paths[0])
    archive_paths[1].unlink()
    assert_error(client.get(event["clip_url"]), 410, "has changed since it was scanned")
    assert get_image_kind(client.get(event["picture_url"]))[0] == "WEBP"
    for row_id, data in execute_sql(archive, "SELECT * FROM results"):
        result = json.loads(zstd.decompress(data)) | {"content_id": None, "bytes": None}
        data = zstd.compress(json.dumps(result).encode())
        execute_sql(archive, "UPDATE results SET json = ? WHERE recording_id = ?", data, row_id)
    assert_error(client.get(event["clip_url"]), 410, "was not a file")


def test_missing_archive_footage_is_explained(archive, archive_paths):
    for path in archive_paths:
        path.unlink()
    client = create_client(archive)
    assert_error(client.get(get_first_event(client)["clip_url"]), 410, "if it has moved, run")


def test_read_only_index_has_a_temporary_cache(directory, monkeypatch):
    monkeypatch.setattr(
        os, "access", lambda path, mode: mode != os.W_OK
    )  # root ignores permissions
    paths, client = set(directory.rglob("*")), create_client(directory)
    assert measure_video_seconds(client.get("/api/tracks/track-1/clip")) > 0
    close_api(client.app)
    assert set(directory.rglob("*")) == paths


def test_full_disk_fails_clips_but_not_pictures(client, monkeypatch):
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    assert_error(client.get("/api/tracks/track-1/clip"), 507, "full")
    assert get_image_kind(client.get("/api/tracks/track-1/picture"))[0] == "WEBP"


@pytest.mark.slow
def test_clip_is_not_encoded_for_a_client_that_has_left(directory, monkeypatch):
    futures, request_file, resume_event = [], MediaCache.request_file, threading.Event()

    def request_behind_other_work(cache, *arguments):
        request_file(cache, "clip", "clip-other", lambda path: resume_event.wait(40))
        futures.append(request_file(cache, *arguments))
        return futures[-1]

    monkeypatch.setattr(MediaCache, "request_file", request_behind_other_work)
    with run_server(directory) as server:
        with closing(HTTPConnection(server.url.split("/")[2])) as connection:
            connection.request("GET", "/api/tracks/track-1/clip")
            wait_until(lambda: futures)
        wait_until(futures[0].cancelled)
        resume_event.set()
        assert measure_video_seconds(server.client.get("/api/tracks/track-1/clip")) > 0


def test_cache_evicts_only_its_own_least_recently_used_files(tmp_path, monkeypatch):
    monkeypatch.setattr(media_cache, "MAX_CACHE_BYTES", 25)
    cache = MediaCache(tmp_path)
    a, b, c, d = (cache.compute_name("clip", key) for key in "abcd")
    for name in (a, b, a, c):
        cache.request_file("clip", name, lambda path: path.write_bytes(bytes(10))).result()
    assert set(os.listdir(tmp_path / "cache")) == {a, c}
    for name, age in ((".fastad-old.part", 4000), (".fastad-new.part", 0), ("user.mp4", 4000)):
        (path := tmp_path / "cache" / name).touch()
        os.utime(path, (0, time.time() - age))
    cache.request_file("clip", d, lambda path: path.write_bytes(bytes(30))).result()
    assert set(os.listdir(tmp_path / "cache")) == {".fastad-new.part", "user.mp4", d}


def test_cache_bounds_and_cancels_its_work(tmp_path, monkeypatch):
    monkeypatch.setattr(media_cache, "MAX_PENDING_COUNT", 2)
    cache, started_event = MediaCache(tmp_path), threading.Event()

    def write_until_cancelled(path):
        started_event.set()
        wait_until(raise_if_cancelled)

    first, repeated, second = (
        cache.request_file("clip", f"clip-{number}", write_until_cancelled) for number in (1, 1, 2)
    )
    with pytest.raises(HTTPException, match="too many clips"):
        cache.request_file("clip", "clip-3", write_until_cancelled)
    assert cache.request_file("picture", "picture-1", lambda path: path.touch()).result().exists()
    assert started_event.wait(40)
    cache.close()
    assert first is repeated
    assert (type(first.exception()).__name__, second.cancelled()) == ("CancelledError", True)
