"""Caching of probe results, so that a later run need not open unchanged files."""

from fastad.catalog.cache_store import CacheStore
from fastad.catalog.probing import StreamBoundaries
from fastad.schemas.resume import BoundariesSchema, HeaderSchema
from fastad.sources.base import Source


class ProbeCache:
    """The headers and stream boundaries in `store`."""

    def __init__(self, store: CacheStore) -> None:
        self.store = store

    def load_header(self, source: Source) -> HeaderSchema | None:
        """Return the cached header of `source`, or None."""
        return self.store.read_entry(source, "header", HeaderSchema)[0]

    def save_header(self, source: Source, header: HeaderSchema) -> None:
        """Store the `header` of `source`, so that the next run need not open it."""
        self.store.write_entry(source, "header", header, {})

    def load_boundaries(self, source: Source) -> StreamBoundaries | None:
        """Return the cached boundaries of `source`, or None."""
        metadata, arrays = self.store.read_entry(source, "boundaries", BoundariesSchema)
        if not metadata:
            return None
        return StreamBoundaries(
            thumbnails=arrays["thumbnails"],
            frame_sizes=metadata.frame_sizes,
            tolerances=metadata.tolerances,
            last_frame_time=metadata.last_time,
            duration=metadata.duration,
            frame_count=metadata.frame_count,
            is_rate_assumed=metadata.is_rate_assumed,
            is_tail_estimated=metadata.is_tail_estimated,
        )

    def save_boundaries(self, source: Source, boundaries: StreamBoundaries) -> None:
        """Store the `boundaries` of `source`, so that the next run need not decode them."""
        metadata = BoundariesSchema(
            frame_sizes=boundaries.frame_sizes,
            tolerances=boundaries.tolerances,
            last_time=boundaries.last_frame_time,
            duration=boundaries.duration,
            frame_count=boundaries.frame_count,
            is_rate_assumed=boundaries.is_rate_assumed,
            is_tail_estimated=boundaries.is_tail_estimated,
        )
        self.store.write_entry(
            source, "boundaries", metadata, {"thumbnails": boundaries.thumbnails}
        )
