"""Site naming for new videos, and their merging with an existing index."""

import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

from cade.data.annotation import VideoAnnotation
from cade.data.domains import normalize_scene_name
from cade.extraction.discovery import LabeledVideo, escape_site_name
from fastad import Diagnostic, DiagnosticCode
from fastad.extension.utils import DiagnosticHandler


def merge_sites(
    labeled_videos: Sequence[LabeledVideo],
    indexed_videos: Sequence[tuple[VideoAnnotation, Path]],
    get_feature_name: Callable[[LabeledVideo], str],
    report: DiagnosticHandler,
) -> list[VideoAnnotation]:
    """Assign unique default site names in place, and return the indexed annotations to keep.

    A default site name is extended with parent directories until no other input, in this extraction
    or an earlier one, uses it: a/clips becomes `clips`, and b/clips then `b/clips`.

    Args:
        labeled_videos: The videos of this extraction.
        indexed_videos: The entries of the existing index, each with its video's absolute path.
        get_feature_name: Returns a video's name in the index, which is unchanged if its input
            moves.
        report: Receives a diagnostic for each site whose name was extended.
    """
    indexed_by_site = defaultdict[str, list[tuple[VideoAnnotation, Path]]](list)
    for annotation, video_path in indexed_videos:
        indexed_by_site[normalize_scene_name(annotation.scene)].append((annotation, video_path))
    groups = defaultdict[tuple[Path, str, bool], list[LabeledVideo]](list)
    for labeled_video in labeled_videos:
        groups[
            labeled_video.input_path, labeled_video.annotation.scene, labeled_video.has_default_site
        ].append(labeled_video)

    def assign_site(group: list[LabeledVideo], site: str) -> set[str]:
        """Return the names of the site's indexed entries that came from the group's input."""
        for labeled_video in group:
            labeled_video.annotation.scene = site
        return _find_replaced_entries(
            group, indexed_by_site[normalize_scene_name(site)], get_feature_name
        )

    used_sites = {normalize_scene_name(site) for _, site, is_default in groups if not is_default}
    replaced_names = set[str]()
    for (input_path, site, is_default), group in groups.items():
        if is_default:
            parent_paths = [
                "/".join(input_path.parts[start:-1]) for start in range(len(input_path.parts) - 1)
            ]
            candidates = [
                site,
                *(
                    escape_site_name(f"{parent_path}/{site}")
                    for parent_path in reversed(parent_paths)
                ),
            ]
            candidates = [
                name for name in candidates if normalize_scene_name(name) not in used_sites
            ]
            reused = (name for name in candidates if assign_site(group, name))
            unused = (
                name for name in candidates if not indexed_by_site[normalize_scene_name(name)]
            )
            if (name := next(reused, None) or next(unused, str(input_path))) != site:
                report(
                    Diagnostic(
                        DiagnosticCode.SITE_RENAMED,
                        f"{input_path} is the site {name}, since another input is called {site}",
                    )
                )
            used_sites.add(normalize_scene_name(site := name))
        replaced_names |= assign_site(group, site)
    return [annotation for annotation, _ in indexed_videos if annotation.name not in replaced_names]


def _find_replaced_entries(
    group: list[LabeledVideo],
    indexed_videos: list[tuple[VideoAnnotation, Path]],
    get_feature_name: Callable[[LabeledVideo], str],
) -> set[str]:
    """Return the names of the `indexed_videos` that came from the same input as `group`."""
    if not indexed_videos:
        return set()
    input_path, feature_names = group[0].input_path, set(map(get_feature_name, group))
    video_paths = {Path(os.path.abspath(labeled_video.source.name)) for labeled_video in group}
    matching_names = {
        annotation.name
        for annotation, video_path in indexed_videos
        if annotation.name in feature_names or video_path in video_paths
    }
    if input_path.is_file():  # a CSV file replaces the sites that it names, or its default site
        replaces_site = matching_names or not group[0].has_default_site
        return {annotation.name for annotation, _ in indexed_videos if replaces_site}
    is_moved = any(
        annotation.name in matching_names and not video_path.exists()
        for annotation, video_path in indexed_videos
    )
    return matching_names | {
        annotation.name
        for annotation, video_path in indexed_videos
        if video_path.is_relative_to(input_path) or (is_moved and not video_path.exists())
    }
