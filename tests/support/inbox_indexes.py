"""Indexes of live cameras that have events with pictures and clips, and clients of their API."""

import io
import os
from datetime import date, datetime, time, timedelta
from functools import cache
from itertools import islice

import av
import numpy as np
from fastapi.testclient import TestClient
from PIL import Image

from fastad import demo
from fastad.core.events import Event
from fastad.core.frame_scores import ScoreSummary
from fastad.core.recording import Camera, Recording, WallClock, compute_id
from fastad.core.result import Result
from fastad.serve.app import create_app
from fastad.serve.context import ServerContext
from fastad.store.coverage import ScanMode
from fastad.store.database import open_index, write_transaction
from fastad.store.live_updates import EventClip, LiveUpdate, write_live_update
from fastad.store.thumbnails import Thumbnail, add_thumbnails, set_view_thumbnail
from fastad.store.writer import ScoredTrack
from fastad.utils.timecodes import TimeRange
from fastad.video.clip_metadata import CLIP_COMMENT

FRAME_SIZE = 320, 240
CLIP_SECONDS, _FPS = 2, 5
LARGE_INDEX_CASES = {  # the options of `copy_events`, and the camera whose events are listed
    "all new": ({"score_offset": -10}, None),
    "nearly all reviewed": ({"score_offset": 10, "is_reviewed": True}, None),
    "one camera": ({"score_offset": 10, "camera": "yard"}, "gate"),
}
_CODECS = {
    "h264": ("yuv420p", {"preset": "ultrafast"}),
    "hevc": ("yuv420p", {"preset": "ultrafast", "x265-params": "log-level=none"}),
    "mjpeg": ("yuvj420p", {}),
}


def create_client(directory, **context):
    """Return a client of the API of the index in `directory`, with no login."""
    return TestClient(create_app(ServerContext(directory, **context)))


def get_yesterday_noon():
    return datetime.combine(date.today() - timedelta(days=1), time(12)).astimezone()


def create_inbox_index(directory, event_count=6, cameras=("gate", "yard")):
    """Create an index whose `cameras` take turns to have an event each minute, yesterday.

    Event N has the ID "event-N", the track "track-N", and a score from 5 to 11 that is not in
    time order. Return `directory`.
    """
    with open_index(directory, "create") as connection, write_transaction(connection):
        for number in range(event_count):
            start = get_yesterday_noon() + timedelta(minutes=number)
            camera, score = cameras[number % len(cameras)], 5.0 + number * 3 % 7
            write_event(connection, directory, f"event-{number}", camera, start, score)
    return directory


def copy_events(directory, copy_count, *, score_offset=0, camera=None, is_reviewed=False):
    """Add `copy_count` copies of each event of the index, with its recording, on earlier days.

    The copies have `score_offset` added to their scores and no files, and are on `camera` if
    that is given. This is far faster than `add_event`.
    """
    with open_index(directory, "create") as connection, write_transaction(connection):
        connection.execute("PRAGMA cache_size = -200000")
        connection.execute(
            "CREATE TEMP TABLE copies AS WITH RECURSIVE days (day) AS "
            "(SELECT 1 UNION ALL SELECT day + 1 FROM days WHERE day < ?) "
            "SELECT events.*, day * (SELECT max(id) FROM recordings) + recording_id AS new_id, "
            "day * 86400 AS age, public_id || '-' || day AS event_id FROM days, events",
            (copy_count,),
        )
        connection.execute(
            "INSERT INTO recordings (id, camera_id, public_id, path, stream, start_time, "
            "utc_offset, duration, scanned_ranges, scan_mode_id, is_live) "
            "SELECT new_id, coalesce((SELECT id FROM cameras WHERE name = ?), camera_id), "
            "event_id, path, 0, start_time - age, utc_offset, duration, scanned_ranges, "
            "scan_mode_id, 1 FROM copies JOIN recordings ON recordings.id = recording_id",
            (camera,),
        )
        connection.execute(
            "INSERT INTO events SELECT NULL, new_id, event_id, time - age, start, end, peak, "
            "score + ?, x, y, width, height, cue, reason, '[]' FROM copies",
            (score_offset,),
        )
        source = "FROM copies JOIN recordings ON recordings.id = new_id"
        connection.execute(
            "INSERT INTO clips (event_id, camera_id, path, start_time, end_time) SELECT event_id, "
            f"camera_id, CAST(event_id AS BLOB), start_time, start_time + 10 {source}"
        )
        if is_reviewed:
            connection.execute(
                "INSERT INTO event_verdicts (event_id, camera_id, is_normal, time) "
                f"SELECT event_id, camera_id, 1, time {source}"
            )


def add_event(directory, event_id, camera="gate", start=None, score=6.0, **options):
    """Add an event to the index in `directory`, by default now. `options` go to `write_event`."""
    with open_index(directory, "create") as connection, write_transaction(connection):
        start = start or datetime.now().astimezone()
        write_event(connection, directory, event_id, camera, start, score, **options)


def write_event(
    connection,
    directory,
    event_id,
    camera,
    start,
    score,
    *,
    is_open=False,
    codec="h264",
    reason="fast motion",
    box_key=None,
):
    """Write a recording from `start` with one event, its track, its pictures and its clip.

    The clip has `codec`. If that is None, the event has neither a clip nor a snapshot. Its box
    is at a position that `box_key` determines, which by default is `event_id`.
    """
    box = 20 + int(compute_id((box_key or event_id).encode()), 16) % 240, 100, 40, 60
    track_id, clock = event_id.replace("event", "track"), WallClock.from_start(start, 60)
    points = np.array([(10.5, *box), (11.5, box[0] + 20, *box[1:])])
    event = Event(
        *(10.5, 11.5, 11.0, 105, 114, 110, score, box, reason, "speed"),
        id=event_id,
        time=clock.get_time(10.5),
        objects=(track_id,),
        trajectory=tuple((point[0], score, *map(int, point[1:])) for point in points.tolist()),
    )
    result = Result(
        Recording(camera, compute_id(f"{camera} {start}".encode()), clock),
        camera=Camera(compute_id(camera.encode()), FRAME_SIZE, name=camera),
        frames=ScoreSummary(600, 60.0, np.zeros((0, 2)), np.zeros((0, 6))),
        events=[event],
    )
    update = LiveUpdate(result, ScanMode(), [ScoredTrack(track_id, points, score, 0)])
    update.events, update.scanned_ranges = [event], [TimeRange(0, 60)]
    update.open_event_ids = {event_id} if is_open else set()
    if codec:
        (clip_directory := directory / "clips").mkdir(exist_ok=True)
        clip_path = clip_directory / f"{event_id}{'.mkv' if codec == 'mjpeg' else '.mp4'}"
        (snapshot_path := clip_path.with_suffix(".jpg")).write_bytes(_encode_picture("JPEG"))
        if not is_open:
            clip_path.write_bytes(_encode_clip(codec))
        paths = map(os.path.abspath, (clip_path, snapshot_path))
        update.clips = [EventClip(event_id, *paths, TimeRange(10, 10 + CLIP_SECONDS))]
    recording_id = write_live_update(connection, update)
    thumbnails = [Thumbnail(key, 0, _encode_picture("WEBP")) for key in (event_id, track_id)]
    add_thumbnails(connection, recording_id, thumbnails)
    set_view_thumbnail(connection, recording_id, _encode_picture("JPEG"))


@cache
def _get_frames():
    return list(islice(demo.generate_frames(CLIP_SECONDS), 0, None, 10 // _FPS))


@cache
def _encode_picture(image_format):
    image, file = Image.fromarray(_get_frames()[0]), io.BytesIO()
    (image.crop((100, 80, 196, 176)) if image_format == "WEBP" else image).save(file, image_format)
    return file.getvalue()


@cache
def _encode_clip(codec):
    pixel_format, options = _CODECS[codec]
    with av.open(file := io.BytesIO(), "w", "matroska" if codec == "mjpeg" else "mp4") as output:
        output.metadata["comment"] = CLIP_COMMENT
        stream = output.add_stream(codec, _FPS, options)
        stream.cctx.width, stream.cctx.height, stream.cctx.pix_fmt = *FRAME_SIZE, pixel_format
        for pixels in _get_frames():
            output.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "gray")))
        output.mux(stream.encode())
    return file.getvalue()
