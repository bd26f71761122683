"""Conversion of one live camera's scores and alerts to the records of an index.

The stream is stored as consecutive recordings that have no file. Each has its own wall-clock start,
which corrects the drift of the camera's clock.
"""

import math
import os
import sqlite3
from collections import deque
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np

from fastad.batch.indexing import encode_area
from fastad.batch.track_assembler import TrackAssembler, shift_track
from fastad.core.alerts import Alert
from fastad.core.change_log import ChangeLog
from fastad.core.events import MAX_EVENT_SECONDS, Event, assign_event_time, shift_event
from fastad.core.frame_scores import FrameScores, ScoreSummary
from fastad.core.recording import Camera, Recording, WallClock, compute_id
from fastad.core.result import Result, ScanInfo
from fastad.core.score_rows import ViewState
from fastad.live.capture_clock import CaptureClock
from fastad.live.index_queue import IndexQueue
from fastad.live.packet_reader import PacketReader, ReceivedPacket
from fastad.methods.objects.stationary.change_logger import ChangeLogger
from fastad.model import Model
from fastad.scoring.event_builder import FROZEN_REASON
from fastad.store.change_log import ChangeLogWriter
from fastad.store.coverage import ScanMode
from fastad.store.embeddings import EncoderIdentity, TrackEmbedding, store_track_embedding
from fastad.store.live_updates import EventClip, LiveUpdate, write_live_update
from fastad.store.open_events import close_other_events
from fastad.store.thumbnails import Thumbnail, add_thumbnails, set_view_thumbnail
from fastad.thumbnails.live import LiveThumbnailer, PendingImage
from fastad.utils.time_ranges import merge_ranges
from fastad.utils.timecodes import TimeRange
from fastad.video.frames import SourceFrame

if TYPE_CHECKING:
    from fastad.live.recognition.track_embeddings import TrackEmbeddings

_RECORDING_SECONDS = 600.0  # a track is split at twice this duration
_MAX_RECORDING_COUNT = 8  # that a backdated event can start in
_WRITE_INTERVAL_SECONDS = 1.5
_CHANGE_LOG_INTERVAL_SECONDS, _VIEW_INTERVAL_SECONDS = 10.0, 60.0
_MAX_FRAME_GAP_SECONDS = 0.01
_MAX_FRAME_SECONDS = 2.5  # or as many of the model's intervals; a longer frame is an outage
_UPDATE_BYTES = 2**14  # a typical update's memory, without its pictures


@dataclass(eq=False)
class _LiveRecording:
    """A part of the stream, whose time 0 is the camera time `offset`."""

    result: Result  # without its frames and events
    offset: float
    scan_mode: ScanMode
    duration: float = 0.0
    frame_count: int = 0
    timeline: list[tuple[float, float]] = field(default_factory=list)  # each write's peak
    events: dict[str, Event] = field(default_factory=dict)

    def create_result(self) -> Result:
        """Return the recording so far."""
        timeline = np.reshape(self.timeline, (-1, 2))
        frames = ScoreSummary(self.frame_count, self.duration, timeline, np.zeros((0, 6)))
        events = sorted(self.events.values(), key=lambda event: event.start)
        return replace(self.result, frames=frames, events=events)


@dataclass
class _PendingWrite:
    """An update, with the pictures and embeddings by track or event ID, and the change log."""

    update: LiveUpdate
    images: dict[str, PendingImage] = field(default_factory=dict)
    embeddings: dict[str, tuple[EncoderIdentity, TrackEmbedding]] = field(default_factory=dict)
    view_image: PendingImage | None = None
    change_log: tuple[ChangeLogWriter, ChangeLog] | None = None

    def count_bytes(self) -> int:
        """Return about how much memory it holds."""
        track_bytes = sum(track.trajectory.nbytes for track in self.update.tracks)
        images = filter(None, [*self.images.values(), self.view_image])
        return _UPDATE_BYTES + track_bytes + sum(image.byte_count for image in images)

    def write(self, connection: sqlite3.Connection) -> None:
        """Encode the pictures and write everything, within a transaction."""
        recording_id = write_live_update(connection, self.update)
        thumbnails = (Thumbnail(key, 0, image.encode()) for key, image in self.images.items())
        add_thumbnails(connection, recording_id, thumbnails)
        for track_id, (encoder, embedding) in self.embeddings.items():
            store_track_embedding(connection, encoder, recording_id, track_id, embedding)
        if self.view_image:
            set_view_thumbnail(connection, recording_id, self.view_image.encode())
        if self.change_log:
            self.change_log[0].write(recording_id, self.change_log[1])


@dataclass
class _StoredTrack:
    recording: _LiveRecording  # in which it starts
    version: tuple[int, float, float] | None = None  # its point count, end and score
    image_quality: float = 0.0
    embedding: TrackEmbedding | None = None


def create_live_camera(name: str, frame_size: tuple[int, int]) -> Camera:
    """Return the index's camera for the live stream `name`, at (width, height) `frame_size`."""
    key = f"{name} {frame_size[0]}x{frame_size[1]}".encode(errors="surrogatepass")
    return Camera(compute_id(key), frame_size, name=name)


class CameraIndexer:
    """Submits the records of one connection to `queue` every few seconds. Times are camera times.

    Args:
        queue: The index.
        name: The camera's name, which is free of secrets.
        track_id_prefix: What precedes a track's number in its ID.
        reader: The connection.
        thumbnailer: Receives its packets and frames from the caller.
        clip_padding_seconds: The footage that a clip includes after its event.
        embeddings: Those of the camera's tracks, if they are to be stored.
    """

    def __init__(
        self,
        queue: IndexQueue,
        name: str,
        track_id_prefix: str,
        reader: PacketReader,
        thumbnailer: LiveThumbnailer,
        clip_padding_seconds: float,
        embeddings: TrackEmbeddings | None = None,
    ) -> None:
        self._queue, self._name, self._track_id_prefix = queue, name, track_id_prefix
        self._reader, self._thumbnailer = reader, thumbnailer
        self._clip_padding_seconds, self._embeddings = clip_padding_seconds, embeddings
        self._clock = CaptureClock(is_replay=reader.is_finite)
        self._recordings = deque[_LiveRecording](maxlen=_MAX_RECORDING_COUNT)
        self._blocks: list[FrameScores] = []  # scored since the last write
        self._writes: dict[_LiveRecording, _PendingWrite] = {}
        self._track_assembler = TrackAssembler()
        self._tracks: dict[str, _StoredTrack] = {}  # those that can still change
        self._event_recordings: dict[str, _LiveRecording] = {}  # of the open events
        self._frozen_since: float | None = None
        self._change_logger: ChangeLogger | None = None
        self._change_log_writer = ChangeLogWriter(queue.connection)
        self._next_change_log_time = self._next_view_time = -math.inf

    def add_packet(self, received: ReceivedPacket) -> None:
        """Note the next packet, before it is decoded."""
        self._clock.add_packet(received)
        self._thumbnailer.add_packet(received.time, received.packet)

    def add_frame(self, frame: SourceFrame) -> None:
        """Add the next decoded frame."""
        self._thumbnailer.add_frame(frame)

    def add_raw_frames(self, model: Model, frames: FrameScores) -> None:
        """Add `frames` that `model` has scored, before their objects are."""
        self._change_logger = self._change_logger or ChangeLogger(model.roi, model.interval)
        self._change_logger.push(frames)

    def add_scores(
        self, model: Model, frames: FrameScores, alerts: list[Alert], is_discontinuity: bool
    ) -> None:
        """Add the next `frames` that `model` has scored, and the `alerts` that they caused.

        They are submitted if there is an alert, if `is_discontinuity`, or after an interval.
        With an alert, this waits for the commit unless the index is unavailable.
        """
        self._blocks += [frames] if frames else []
        blocks, can_block = self._blocks, self._reader.can_block
        seconds = blocks[-1].rows["time"][-1] - blocks[0].rows["time"][0] if blocks else 0
        if not (alerts or is_discontinuity or seconds >= _WRITE_INTERVAL_SECONDS):
            return
        if blocks:
            self._add_frames(FrameScores.concatenate(blocks), model)
        if not self._recordings:
            return
        for alert in alerts:
            self._add_alert(alert)
        self._update_tracks()
        self._add_periodic_records(is_discontinuity)
        writes, self._writes, self._blocks = self._writes, {}, []
        for recording, write in writes.items():
            write.update.result = recording.create_result()

        open_event_ids = list(self._event_recordings)

        def write_all() -> None:
            for write in writes.values():
                write.write(self._queue.connection)
            close_other_events(self._queue.connection, self._name, open_event_ids)

        byte_count = sum(write.count_bytes() for write in writes.values())
        if not self._queue.submit(write_all, byte_count, can_block, has_alert=bool(alerts)):
            self.restart_change_log()  # it must not span the gap
            for track in self._tracks.values():  # the pictures are lost
                track.version, track.image_quality, track.embedding = None, 0.0, None

    def restart_change_log(self) -> None:
        """Compare no later frame with an earlier one."""
        self._change_logger = None
        self._change_log_writer = ChangeLogWriter(self._queue.connection)

    def _get_write(self, recording: _LiveRecording) -> _PendingWrite:
        if recording not in self._writes:
            update = LiveUpdate(recording.result, recording.scan_mode)
            self._writes[recording] = _PendingWrite(update)
        return self._writes[recording]

    def _add_frames(self, frames: FrameScores, model: Model) -> None:
        rows = frames.rows[frames.rows["frame_size"].any(axis=1)]  # the others are not scored
        if not len(rows):
            return
        recording = self._select_recording(rows, model)
        starts = rows["time"] - recording.offset
        ends = starts + rows["duration"].clip(max=_MAX_FRAME_SECONDS * max(1, model.interval))
        peak_index = rows["score"].argmax()
        recording.timeline.append((starts[peak_index], rows["score"][peak_index]))
        recording.duration = round(float(ends[-1]), 3)
        recording.frame_count += len(rows)
        is_scanned = rows["view_state"] < ViewState.COVERED.value
        bounds = np.column_stack([starts, ends])[is_scanned].round(3).tolist()
        update = self._get_write(recording).update
        update.scanned_ranges += merge_ranges(map(tuple, bounds), _MAX_FRAME_GAP_SECONDS)
        width, height = rows["frame_size"][-1].tolist()
        self._track_assembler.add_frames(frames, self._track_id_prefix, (width, height))

    def _select_recording(self, rows: np.ndarray, model: Model) -> _LiveRecording:
        """Return the recording of the next `rows`, which is new if the latest cannot continue."""
        start, (width, height) = float(rows["time"][0]), rows["frame_size"][-1].tolist()
        camera = create_live_camera(self._name, (width, height))
        scan_mode = ScanMode(0.0, model.method.tracks_objects, encode_area(model.roi))
        if self._recordings and (
            (latest := self._recordings[-1]).result.camera == camera
            and latest.scan_mode == scan_mode
            and start < latest.offset + _RECORDING_SECONDS
            and not self._clock.has_stepped
        ):
            return latest
        clock = WallClock.from_start(self._clock.anchor_time(start), 2 * _RECORDING_SECONDS)
        result = Result(
            Recording(self._name, compute_id(os.urandom(16)), clock),
            camera=camera,
            scan=ScanInfo(
                method=model.method.name,
                threshold=model.threshold,
                tracks_objects=scan_mode.has_tracks,
            ),
        )
        self._recordings.append(_LiveRecording(result, start, scan_mode))
        return self._recordings[-1]

    def _find_recording(self, time: float) -> _LiveRecording:
        earlier = (
            recording for recording in reversed(self._recordings) if recording.offset <= time
        )
        return next(earlier, self._recordings[0])

    def _update_tracks(self) -> None:
        """Write the tracks that have changed, and remove those that have joined another."""
        time = self._recordings[-1].offset + self._recordings[-1].duration
        finished_tracks = self._track_assembler.pop_tracks(time, time - 2 * _RECORDING_SECONDS)
        obsolete_tracks, self._tracks = self._tracks, {}
        for track in finished_tracks + self._track_assembler.list_tracks():
            start, end = track.trajectory[[0, -1], 0].tolist()
            stored = _StoredTrack(recording := self._find_recording(start))
            if obsolete_tracks.get(track.id, stored).recording is recording:
                stored = obsolete_tracks.pop(track.id, stored)
            self._tracks[track.id] = stored
            if stored.version != (version := (len(track.trajectory), end, track.score)):
                stored.version, write = version, self._get_write(recording)
                write.update.tracks.append(shift_track(track, -recording.offset))
                if image := self._thumbnailer.select_object_image(
                    track.trajectory, stored.image_quality
                ):
                    write.images[track.id], stored.image_quality = image, image.quality
            if self._embeddings:
                numbers = (int(key.rpartition("-")[2]) for key in track.fragment_ids)
                embedding = self._embeddings.encode_track(numbers)
                if embedding and embedding != stored.embedding:
                    stored.embedding, write = embedding, self._get_write(recording)
                    write.embeddings[track.id] = self._embeddings.encoder, embedding
        for track_id, stored in obsolete_tracks.items():
            self._get_write(stored.recording).update.removed_track_ids.append(track_id)
        for track in finished_tracks:
            del self._tracks[track.id]

    def _add_alert(self, alert: Alert) -> None:
        self._track_assembler.add_events([alert.event])
        recording = self._event_recordings.pop(alert.id, None)
        recording = recording or self._find_recording(alert.event.start)
        if is_open := alert.state == "open":
            self._event_recordings[alert.id] = recording
        write, clock = self._get_write(recording), recording.result.recording.clock
        assert clock
        event = shift_event(alert.event, -recording.offset)
        event = replace(event, start=max(0.0, event.start), stream=0)  # it may be backdated
        recording.events[alert.id] = event = assign_event_time(event, clock.get_time(event.start))
        write.update.events.append(event)
        write.update.open_event_ids = set(self._event_recordings)
        if image := self._thumbnailer.select_event_image(alert.event, is_new=is_open):
            write.images[alert.id] = image
        if event.reason.startswith(FROZEN_REASON):
            self._frozen_since = alert.event.start if is_open else None
            write.update.frozen_ranges.append(TimeRange(event.start, event.end))
        if alert.clip and alert.clip_start is not None:
            start = alert.clip_start - recording.offset
            end = min(event.end + self._clip_padding_seconds, start + MAX_EVENT_SECONDS)
            paths = os.path.abspath(alert.clip), alert.snapshot and os.path.abspath(alert.snapshot)
            write.update.clips.append(EventClip(alert.id, *paths, TimeRange(start, end)))

    def _add_periodic_records(self, is_discontinuity: bool) -> None:
        recording = self._recordings[-1]
        write, time = self._get_write(recording), recording.offset + recording.duration
        if self._frozen_since is not None:
            frozen_range = TimeRange(self._frozen_since, time)
            write.update.frozen_ranges.append(frozen_range.shift(-recording.offset))
        elif time >= self._next_view_time and write.update.scanned_ranges:
            self._next_view_time = time + _VIEW_INTERVAL_SECONDS
            write.view_image = self._thumbnailer.select_view_image()
        if self._change_logger and (is_discontinuity or time >= self._next_change_log_time):
            self._next_change_log_time = time + _CHANGE_LOG_INTERVAL_SECONDS
            change_log = self._change_logger.pop_log(recording.offset)
            write.change_log = self._change_log_writer, change_log
