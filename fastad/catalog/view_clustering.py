"""Clustering of recordings by camera view, using frame size and background edges."""

import math
from collections.abc import Mapping
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial

import numpy as np

from fastad.catalog.probe_cache import ProbeCache
from fastad.core.context import ExecutionContext
from fastad.errors import InputError
from fastad.methods.cues.background import (
    SAME_BACKGROUND_SIMILARITY,
    SAME_VIEW_SIMILARITY,
    compute_frame_descriptors,
)
from fastad.preprocessing.pyramid import Pyramid
from fastad.preprocessing.roi import get_pyramid_level
from fastad.sources.base import ReadOptions, Source
from fastad.sources.concatenated import ConcatenatedSource
from fastad.video.frames import FrameRate
from fastad.video.packet_index import STREAM_START, PacketIndex, SeekPoint
from fastad.video.read_log import ReadLog
from fastad_ext.grid import compute_similarity

# Stricter than for a single frame, because a wrong assignment degrades two models.
MIN_VIEW_SIMILARITY = 1.4 * SAME_VIEW_SIMILARITY
_SAMPLE_FRAME_COUNT = 3
_MAX_DESCRIPTORS_PER_VIEW = 16  # for different lighting and weather

_ViewDescriptor = tuple[tuple[int, int], np.ndarray]  # (frame size, edge descriptor)


@dataclass(eq=False)
class ViewCluster:
    """The appearances of one camera view.

    Both attributes are None for a recording that is fitted separately.

    Attributes:
        frame_size: (width, height) in pixels.
        edge_descriptors: Distinct results of `compute_frame_descriptors`, stacked on the first
            axis.
    """

    frame_size: tuple[int, int] | None = None
    edge_descriptors: np.ndarray | None = None

    def measure_similarity(self, descriptor: _ViewDescriptor) -> float:
        """Return `descriptor`'s highest similarity to this view, or 0 for another frame size."""
        frame_size, edge_descriptor = descriptor
        if self.edge_descriptors is None or frame_size != self.frame_size:
            return 0.0
        return float(compute_similarity(edge_descriptor[None], self.edge_descriptors).max())

    def add_descriptor(self, descriptor: _ViewDescriptor) -> None:
        """Add `descriptor`, unless the view has a similar one or is at its limit."""
        self.frame_size, edge_descriptor = descriptor
        if self.edge_descriptors is None:
            self.edge_descriptors = edge_descriptor[None]
        elif (
            len(self.edge_descriptors) < _MAX_DESCRIPTORS_PER_VIEW
            and self.measure_similarity(descriptor) < SAME_BACKGROUND_SIMILARITY
        ):
            self.edge_descriptors = np.concatenate([self.edge_descriptors, edge_descriptor[None]])


def assign_views(
    sources: list[Source],
    views: list[ViewCluster],
    frame_rate: FrameRate,
    context: ExecutionContext,
    known_packet_indexes: Mapping[Source, PacketIndex] = {},
    probe_cache: ProbeCache | None = None,
) -> tuple[list[int], dict[Source, PacketIndex]]:
    """Assign each source to the most similar view, or to a new one.

    An unreadable or textureless source gets its own view.

    Args:
        sources: The recordings to assign.
        views: The existing clusters, which are updated and extended in place.
        frame_rate: Frame rate of sources that have no timestamps.
        context: Workers and callbacks.
        known_packet_indexes: Packet indexes that need not be built again.
        probe_cache: Has the first frames of concatenated files, which need not be decoded again.

    Returns:
        Each source's index in `views`, and the newly built packet indexes.
    """
    view_indexes, new_packet_indexes = list[int](), {}
    cached_descriptors = {
        source: descriptors
        for source in sources
        if probe_cache and (descriptors := _load_view_descriptors(source, probe_cache))
    }
    tasks = [
        (source, known_packet_indexes.get(source))
        for source in sources
        if source not in cached_descriptors
    ]
    results = context.pool.map_batched(
        partial(_sample_view_descriptors, frame_rate=frame_rate),
        tasks,
        get_name=lambda task: task[0].name,
    )
    for source in sources:
        packet_index, descriptors = (
            (None, cached_descriptors[source]) if source in cached_descriptors else next(results)
        )
        context.progress("clustering views", len(view_indexes) / len(sources))
        similarities = [max(map(view.measure_similarity, descriptors), default=0) for view in views]
        if max(similarities, default=0) < MIN_VIEW_SIMILARITY:
            view_indexes.append(len(views))
            views.append(ViewCluster())
        else:
            view_indexes.append(int(np.argmax(similarities)))
        for descriptor in descriptors:
            views[view_indexes[-1]].add_descriptor(descriptor)
        if packet_index and source not in known_packet_indexes:
            new_packet_indexes[source] = packet_index
    return view_indexes, new_packet_indexes


def read_first_pyramid(
    source: Source, frame_rate: FrameRate, seek_point: SeekPoint = STREAM_START
) -> Pyramid | None:
    """Return the first decodable frame of `source` from `seek_point`, or None.

    `frame_rate` applies if the source has no timestamps.
    """
    with (
        suppress(InputError),
        closing(source.read_frames(ReadOptions(frame_rate), ReadLog(), seek_point)) as frames,
    ):
        return next((frame.image for frame in frames if frame.image), None)
    return None


def _sample_files(source: ConcatenatedSource) -> list[Source]:
    step = math.ceil(len(source.segments) / _MAX_DESCRIPTORS_PER_VIEW)
    return [segment.source for segment in source.segments[::step]]


def _load_view_descriptors(source: Source, probe_cache: ProbeCache) -> list[_ViewDescriptor]:
    """Return the descriptors of `_sample_view_descriptors` that `probe_cache` can supply."""
    files = _sample_files(source) if isinstance(source, ConcatenatedSource) else []
    descriptors = list[_ViewDescriptor]()
    for boundaries in filter(None, map(probe_cache.load_boundaries, files)):
        edge_descriptors, is_textured = compute_frame_descriptors(boundaries.thumbnails[:1])
        if is_textured[0]:
            width, height = boundaries.frame_sizes[0]
            descriptors.append(((width, height), edge_descriptors[0]))
    return descriptors


def _sample_view_descriptors(
    task: tuple[Source, PacketIndex | None], frame_rate: FrameRate
) -> tuple[PacketIndex | None, list[_ViewDescriptor]]:
    """Return a source's packet index, and the medoid descriptor of a few keyframes.

    Concatenated files may span day and night, so they give the descriptors of several files' first
    frames, and no packet index.
    """
    source, packet_index = task
    if isinstance(source, ConcatenatedSource):
        pyramids = [read_first_pyramid(file, frame_rate) for file in _sample_files(source)]
        return None, [
            descriptor for pyramid in pyramids for descriptor in _select_view_descriptor([pyramid])
        ]
    try:
        packet_index = packet_index or source.index_packets(frame_rate)
    except InputError:
        return None, []
    frame_indexes = (
        (2 * np.arange(_SAMPLE_FRAME_COUNT) + 1)
        * packet_index.frame_count
        // (2 * _SAMPLE_FRAME_COUNT)
    )
    seek_points = dict.fromkeys(map(packet_index.find_seek_point_by_frame, frame_indexes.tolist()))
    return packet_index, _select_view_descriptor(
        [read_first_pyramid(source, frame_rate, seek_point) for seek_point in seek_points]
    )


def _select_view_descriptor(pyramids: list[Pyramid | None]) -> list[_ViewDescriptor]:
    """Return a list of the medoid's descriptor, which is empty if no frame has edges."""
    if valid_pyramids := [*filter(None, pyramids)]:
        edge_descriptors, is_textured = compute_frame_descriptors(
            get_pyramid_level(np.array([pyramid.pixels for pyramid in valid_pyramids]), 1)
        )
        if is_textured.any():
            medoid_index = (
                compute_similarity(edge_descriptors, edge_descriptors).sum(axis=1) * is_textured
            ).argmax()
            return [(valid_pyramids[medoid_index].frame_size, edge_descriptors[medoid_index])]
    return []
