"""The thumbnails of scanned files: from the scan's stills, or else by decoding some frames."""

import os
import shutil
import sqlite3
import zlib
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import closing, suppress
from copy import copy
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fastad.core.recording import compute_id
from fastad.core.result import Result
from fastad.errors import InputError
from fastad.sources.base import Source
from fastad.sources.video_file import VideoFile
from fastad.sources.video_segment import VideoSegment, read_segment
from fastad.store.thumbnails import Thumbnail, read_recording_thumbnails, read_view_thumbnail
from fastad.thumbnails.crops import (
    MAX_THUMBNAIL_PIXEL_COUNT,
    encode_thumbnail,
    encode_view_thumbnail,
    get_peak_trajectory,
    select_best_frame,
)
from fastad.thumbnails.still_files import StoredStill, list_stills, record_stills
from fastad.thumbnails.stills import Still, StillRenderer
from fastad.utils.files import StrPath
from fastad.utils.timecodes import TimeRange
from fastad.utils.worker_pool import WorkerPool
from fastad.video.frames import FrameRate
from fastad.video.packet_index import SeekPoint

STILLS_DIRECTORY_NAME = ".stills"
# Thumbnails shrink where there are so many that they would exceed about 0.7 kB/s.
_PIXELS_PER_SECOND, _MIN_PIXEL_COUNT = 6000, 56**2
_MIN_THREADED_COUNT = 8
_VIEW_ID = ""


class _Crop(NamedTuple):
    """The thumbnail to make for a track or event `id`, of `box` at `time`, or for `_VIEW_ID`."""

    id: str
    time: float
    box: list[float]
    max_pixel_count: float

    def encode_image(self, still: Still) -> bytes:
        """Return the thumbnail, given the `still` at `time`."""
        if self.id == _VIEW_ID:
            return encode_view_thumbnail(still)
        return encode_thumbnail(still, self.box, self.max_pixel_count)


class ThumbnailMaker:
    """Makes the thumbnails of one run's files. Close it after the workers have stopped.

    Args:
        index_directory: Holds the temporary stills, and must be locked against other scans.
            Those that a killed run left are deleted.
        connection: The index.
        frame_rate: The frame rate of files without timestamps.
        pool: The run's workers.
    """

    def __init__(
        self,
        index_directory: StrPath,
        connection: sqlite3.Connection,
        frame_rate: FrameRate,
        pool: WorkerPool,
    ) -> None:
        self._connection = connection
        self._directory = Path(index_directory, STILLS_DIRECTORY_NAME).absolute()
        self._frame_rate, self._pool = frame_rate, pool
        self.close()

    def attach_hooks(self, sources: Iterable[Source]) -> None:
        """Make later reads of `sources` store stills."""
        free_bytes = shutil.disk_usage(self._directory.parent).free
        for source in sources:
            if isinstance(source, VideoFile):
                source.read_hook = partial(record_stills, self._get_directory(source), free_bytes)

    def create_thumbnails(
        self, source: Source, result: Result, track_trajectories: Mapping[str, np.ndarray]
    ) -> tuple[list[Thumbnail], bytes | None]:
        """Return the thumbnails of the tracks and events, and of the view; delete the stills.

        Those that the index already has are reused. If it has one of the camera's view, no frame
        is decoded only to renew that.

        Args:
            source: One file.
            result: Its result.
            track_trajectories: The `Track.trajectory` of each track that starts in it, by ID.
        """
        if not (result.camera and result.recording.id):
            return [], None
        planner, directory = _CropPlanner(result, track_trajectories), self._get_directory(source)
        hashes = {
            item_id: zlib.crc32(trajectory[0].round(2).tobytes())
            for item_id, trajectory in planner.trajectories.items()
        }
        stored = read_recording_thumbnails(self._connection, result.recording.id)
        images = {item_id: stored[key] for item_id, key in hashes.items() if key in stored}
        planner.discard_ids(images)
        planner.add_view()
        images |= self._crop_stills(planner, list_stills(directory))
        shutil.rmtree(directory, ignore_errors=True)
        planner.discard_ids(images)
        if planner.trajectories.keys() - {_VIEW_ID} or (
            planner.trajectories
            and not read_view_thumbnail(self._connection, result.camera.id or "")
        ):
            images |= self._decode_crops(source, planner)
        view = images.pop(_VIEW_ID, None)
        return [Thumbnail(item_id, hashes[item_id], data) for item_id, data in images.items()], view

    def close(self) -> None:
        """Delete all stills."""
        shutil.rmtree(self._directory, ignore_errors=True)

    def _get_directory(self, source: Source) -> Path:
        return self._directory / compute_id(os.fsencode(source.location))

    def _create_threads(self, planner: _CropPlanner) -> WorkerPool:
        """Return a separate pool, since the scan's workers have a queue of later files."""
        is_threaded = len(planner.trajectories) >= _MIN_THREADED_COUNT
        return WorkerPool(self._pool.local_core_count if is_threaded else 1, use_threads=True)

    def _crop_stills(self, planner: _CropPlanner, stills: list[StoredStill]) -> dict[str, bytes]:
        stills_by_time = {still.time: still for still in stills}
        crops = planner.plan_crops(np.array(list(stills_by_time)))
        tasks = [(crop, stills_by_time[crop.time]) for crop in crops]
        with self._create_threads(planner) as threads:
            return dict(filter(None, threads.map_batched(_crop_stored_still, tasks)))

    def _decode_crops(self, source: Source, planner: _CropPlanner) -> dict[str, bytes]:
        images = dict[str, bytes]()
        if source.size_bytes:  # a pipe cannot be read again
            with suppress(InputError), self._create_threads(planner) as threads:
                pool = threads if self._pool.is_local else self._pool
                for decoded in pool.map(_crop_decoded_frames, self._plan_reads(source, planner)):
                    images |= decoded
        return images

    def _plan_reads(
        self, source: Source, planner: _CropPlanner
    ) -> list[tuple[VideoSegment, list[_Crop]]]:
        """Return one read for each GOP that is needed, with its crops. Keyframes are preferred."""
        if isinstance(source, VideoFile):
            source = copy(source)
            source.sampler = source.read_hook = None
        index = source.index_packets(self._frame_rate, planner.end_time + 1)
        crops = planner.plan_crops(index.seek_times)
        planner.discard_ids(crop.id for crop in crops)
        crops += planner.plan_crops(None)
        crops_by_seek_point = defaultdict[SeekPoint, list[_Crop]](list)
        for crop in sorted(crops, key=lambda crop: crop.time):
            crops_by_seek_point[index.find_seek_point_by_time(crop.time)].append(crop)
        return [
            (
                VideoSegment(
                    source,
                    TimeRange(gop_crops[0].time, planner.end_time + 1),
                    self._frame_rate,
                    seek_point,
                    index.frame_duration,
                ),
                gop_crops,
            )
            for seek_point, gop_crops in crops_by_seek_point.items()
        ]


class _CropPlanner:
    """Selects a frame for the view, and for each event and track of one file's `result`."""

    def __init__(self, result: Result, track_trajectories: Mapping[str, np.ndarray]) -> None:
        assert result.camera
        assert result.camera.frame_size
        self._frame_size = result.camera.frame_size
        start, self.end_time = result.scanned_range
        self.trajectories = {
            track_id: trajectory[: max(1, trajectory[:, 0].searchsorted(self.end_time))]
            for track_id, trajectory in track_trajectories.items()
        } | {str(event.id): get_peak_trajectory(event, self.end_time) for event in result.events}
        pixel_count = _PIXELS_PER_SECOND * (self.end_time - start) / max(1, len(self.trajectories))
        self._max_pixel_count = min(max(pixel_count, _MIN_PIXEL_COUNT), MAX_THUMBNAIL_PIXEL_COUNT)

    def add_view(self) -> None:
        """Also plan a picture of the whole view, from the last frame that is available."""
        self.trajectories[_VIEW_ID] = np.zeros((1, 5))

    def plan_crops(self, frame_times: np.ndarray | None) -> list[_Crop]:
        """Return the crops that the frames at `frame_times` allow. None stands for all frames."""
        crops = []
        for item_id, trajectory in self.trajectories.items():
            times = trajectory[:, 0] if frame_times is None else frame_times
            if item_id == _VIEW_ID:
                crops += [_Crop(item_id, time, [], 0) for time in times[times < self.end_time][-1:]]
            elif best_frame := select_best_frame(trajectory, times, self._frame_size):
                time = float(times[best_frame.frame_index])
                crops.append(_Crop(item_id, time, best_frame.box, self._max_pixel_count))
        return crops

    def discard_ids(self, ids: Iterable[str]) -> None:
        """Plan no further crops for `ids`."""
        for item_id in ids:
            self.trajectories.pop(item_id, None)


def _crop_stored_still(task: tuple[_Crop, StoredStill]) -> tuple[str, bytes] | None:
    crop, stored_still = task
    still = stored_still.load_still()
    return (crop.id, crop.encode_image(still)) if still else None


def _crop_decoded_frames(task: tuple[VideoSegment, list[_Crop]]) -> dict[str, bytes]:
    """Decode a segment as far as its crops need. Those of unreadable frames are omitted."""
    (video_segment, crops), renderer, images = task, StillRenderer(), dict[str, bytes]()
    with suppress(InputError), closing(read_segment(*video_segment)) as frames:
        time, decoded_frame = next(frames)
        for crop in crops:
            while time < crop.time - video_segment.frame_duration / 2 and (
                next_frame := next(frames, None)
            ):
                time, decoded_frame = next_frame
            images[crop.id] = crop.encode_image(renderer.render_still(decoded_frame))
    return images
