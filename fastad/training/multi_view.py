"""Grouping of training sources by camera view, and combination of the views' models."""

from collections import defaultdict
from dataclasses import replace

from fastad.catalog.view_clustering import ViewCluster, assign_views
from fastad.core.context import ExecutionContext
from fastad.core.diagnostics import Diagnostic, DiagnosticCode
from fastad.methods.base import Method
from fastad.methods.cues.background import SAME_BACKGROUND_SIMILARITY
from fastad.methods.view_aware import MAX_VIEW_COUNT, ViewAwareMethod
from fastad.model import Model
from fastad.sources.base import Source
from fastad.utils.text import format_truncated_list
from fastad.video.frames import FrameRate
from fastad.video.packet_index import PacketIndex
from fastad_ext.grid import compute_similarity

_MIN_VIEW_SECONDS, _MIN_VIEW_FRAMES = 5.0, 20


def group_sources_by_view(
    sources: list[Source],
    packet_indexes: dict[Source, PacketIndex],
    frame_rate: FrameRate,
    context: ExecutionContext,
) -> list[list[Source]]:
    """Return the sources of each view, ordered by descending duration.

    A source that is unreadable, blank or too short to fit separately joins the first view, as do
    views beyond `MAX_VIEW_COUNT`.

    Args:
        sources: The recordings to group.
        packet_indexes: Known packet indexes. Newly built ones are added in place.
        frame_rate: Frame rate of sources that have no timestamps.
        context: Workers and callbacks.
    """
    if len(sources) < 2:
        return [sources]
    views = list[ViewCluster]()
    view_indexes, new_packet_indexes = assign_views(
        sources, views, frame_rate, context, packet_indexes
    )
    packet_indexes |= new_packet_indexes
    canonical_indexes = [_find_canonical_view(views, index) for index in range(len(views))]
    groups, durations = defaultdict[int, list[Source]](list), defaultdict[int, float](float)
    for source, index in zip(sources, view_indexes, strict=True):
        index = canonical_indexes[index]
        groups[index].append(source)
        if views[index].edge_descriptors is not None and source in packet_indexes:
            durations[index] += (
                packet_indexes[source].frame_count * packet_indexes[source].frame_duration
            )
    frame_durations = {
        i: max(
            packet_indexes[source].frame_duration
            for source in groups[i]
            if source in packet_indexes
        )
        for i in durations
    }
    ranked_indexes = sorted(durations, key=lambda index: -durations[index])
    separate_indexes = [
        index
        for index in ranked_indexes[1:]
        if durations[index]
        >= max(
            _MIN_VIEW_SECONDS,
            _MIN_VIEW_FRAMES * max(frame_durations[index], frame_durations[ranked_indexes[0]]),
        )
    ]
    separate_indexes = separate_indexes[: MAX_VIEW_COUNT - 1]
    separate_sources = {source for index in separate_indexes for source in groups[index]}
    return [
        [source for source in sources if source not in separate_sources],
        *(groups[index] for index in separate_indexes),
    ]


def _find_canonical_view(views: list[ViewCluster], index: int) -> int:
    """Return the index of the first view of the same scene at any size, as for a substream."""
    if (edge_descriptors := views[index].edge_descriptors) is None:
        return index
    for other_index, other_view in enumerate(views[:index]):
        if (
            other_view.edge_descriptors is not None
            and compute_similarity(edge_descriptors, other_view.edge_descriptors).max()
            > SAME_BACKGROUND_SIMILARITY
        ):
            return other_index
    return index


def combine_models(models: list[Model]) -> Model:
    """Combine `models` of one `ViewAwareMethod` that have the same frame interval and ROI."""
    if len(models) == 1:
        return models[0]
    method = models[0].method
    if not isinstance(method, ViewAwareMethod):
        raise TypeError(f"method {method.name!r} cannot combine views")
    return replace(
        models[0],
        method=method.combine_views([model.method for model in models]),
        training_frame_count=sum(model.training_frame_count for model in models),
        training_diagnostics=tuple(
            diagnostic.with_prefix(f"view {view_number}")
            for view_number, model in enumerate(models, 1)
            for diagnostic in model.training_diagnostics
        ),
        other_frame_sizes=tuple(model.frame_size for model in models[1:]),
    )


def describe_view_groups(groups: list[list[Source]], method_class: type[Method]) -> Diagnostic:
    """Return a warning that lists the files in `groups` and how `method_class` treats them."""
    descriptions = [
        f"view {view_number} is {format_truncated_list([source.name for source in group])}"
        for view_number, group in enumerate(groups, 1)
    ]
    consequence = "so each is fitted separately"
    if not issubclass(method_class, ViewAwareMethod):
        consequence = f"which the {method_class.name} method mixes, so fit a model for each"
    message = f"the inputs show {len(groups)} views, {consequence}: {'; '.join(descriptions)}"
    return Diagnostic(DiagnosticCode.MULTIPLE_VIEWS, message)
