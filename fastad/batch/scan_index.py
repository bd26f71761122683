"""The index that a scan writes to, opened for one set of options."""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING, NamedTuple

from fastad.batch.stored_time_zones import apply_stored_time_zone
from fastad.catalog.cache_store import CacheStore, compute_json_digest
from fastad.core.config import ScanConfig
from fastad.core.context import ExecutionContext
from fastad.sources.base import Source
from fastad.sources.video_file import VideoFile
from fastad.store.database import lock_index, open_index
from fastad.store.recordings import encode_path
from fastad.utils.time_options import CONTAINER_TIME
from fastad.utils.timecodes import FULL_RANGE
from fastad.utils.worker_pool import WorkerPool
from fastad.video.frames import FrameRate

if TYPE_CHECKING:
    from fastad.thumbnails.recordings import ThumbnailMaker


class ScanIndex(NamedTuple):
    """An open and locked index.

    Attributes:
        store: Its cache entries, and its connection.
        thumbnail_maker: Makes its thumbnails.
        scan_config: The run's settings.
        threshold_key: The threshold, or the option that sets it.
        recognition_key: Unique to a run that recognizes tracks, whose events are never reused.
    """

    store: CacheStore
    thumbnail_maker: ThumbnailMaker
    scan_config: ScanConfig
    threshold_key: float | None
    recognition_key: str = ""

    @property
    def options_key(self) -> str | None:
        """A digest of the options that affect the records, or None if the run has a time range."""
        config = self.scan_config
        options = [self.store.directory.name, self.threshold_key, config.quick]
        options += map(str, config.time_options)
        return compute_json_digest(options) if config.time_range == FULL_RANGE else None

    def find_earlier_sources(
        self, sources: list[Source], context: ExecutionContext
    ) -> list[Source]:
        """Return the unchanged files that were indexed with these options, other than `sources`.

        They are part of the same archive, so new files may continue them.
        """
        recorded_at = self.scan_config.recorded_at
        if recorded_at not in (None, CONTAINER_TIME) and "%" not in str(recorded_at):
            return []  # it is the time of a single file
        self.store.identify_sources(sources, context)
        content_ids = set(map(self.store.get_content_id, sources))
        paths = {encode_path(source.name) for source in sources}
        rows = self.store.connection.execute(
            "SELECT path, public_id FROM recordings WHERE options_key = ? AND stream = 0",
            (self.options_key,),
        )
        return [
            video
            for path, content_id in rows.fetchall()
            if content_id
            and content_id not in content_ids
            and path not in paths
            and self.store.recognize_source(video := VideoFile(os.fsdecode(path))) == content_id
        ]


@contextmanager
def open_scan_index(
    sources: list[Source],
    scan_config: ScanConfig,
    settings: object,
    threshold_key: float | None,
    frame_rate: FrameRate,
    pool: WorkerPool,
) -> Iterator[ScanIndex]:
    """Open or create the index in `scan_config.resume`, before the workers of `pool` start.

    `settings` and `frame_rate` are as for `CacheStore`, and `threshold_key` as for `ScanIndex`.
    The index's `scan_config` has the stored time zone of `sources`, unless one is given.

    Raises:
        ConfigError: That time zone is ambiguous.
        DatabaseError: The index is unusable, or another scan is writing to it.
    """
    from fastad.thumbnails.recordings import ThumbnailMaker

    directory = scan_config.resume
    assert directory is not None
    with (
        open_index(directory, "create") as connection,
        lock_index(directory),
        closing(ThumbnailMaker(directory, connection, frame_rate, pool)) as thumbnail_maker,
    ):
        paths = [source.name for source in sources]
        scan_config = apply_stored_time_zone(connection, paths, scan_config)
        store = CacheStore(connection, directory, settings, frame_rate)
        yield ScanIndex(store, thumbnail_maker, scan_config, threshold_key)
