"""Planning of which scored scans of a recording are reused.

The object scorer is sequential, so a file's scored scan is valid only after the scans that the
scorer received before it. Such scans form a chain. A chain can be continued from a checkpoint;
changing it anywhere else means scanning its files again.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from fastad.schemas.resume import ScanSchema
from fastad.sources.concatenated import FileSegment

# Rather than scan more footage than this again, a recording is split at the end of the chain.
MAX_RESCAN_SECONDS = 3 * 3600.0


class ScanPlan(NamedTuple):
    """Files that are scored as one recording.

    Attributes:
        segments: The files, with the offsets of the chain that they begin with, if any.
        reused_scans: The scored scans of the leading files.
    """

    segments: list[FileSegment]
    reused_scans: list[ScanSchema]


def plan_scans(
    segments: list[FileSegment],
    scans: list[ScanSchema | None],
    has_context: Callable[[ScanSchema, FileSegment, Sequence[FileSegment]], bool],
    has_checkpoint: Callable[[ScanSchema], bool],
) -> Iterator[ScanPlan]:
    """Divide the consecutive `segments` into recordings, and yield the plan of each.

    Args:
        segments: The files of one recording.
        scans: Each file's scored scan, or None.
        has_context: Returns whether a scan of a file read those of some files that are near it.
        has_checkpoint: Returns whether the scorer's state after a scan is stored.
    """
    chains = _find_chains(scans)
    chains_by_last_id = {chain[-1].id: start for start, chain in chains.items()}
    bounds = {0, len(segments)}
    for start, chain in chains.items():
        assert chain[0].objects
        if (previous_start := chains_by_last_id.get(chain[0].objects.previous_id, start)) < start:
            # The files in between could not be read, which ended all tracks. They are retried.
            bounds |= {previous_start + len(chains[previous_start]), start}
        elif _is_long(segments[start : start + len(chain)]):
            bounds.add(start)
    for start, stop in pairwise(sorted(bounds)):
        chain, part = chains.get(start, []), segments[start:stop]
        count = 0
        while count < len(chain) and has_context(chain[count], part[count], part):
            count += 1
        while 0 < count < len(part) and not has_checkpoint(chain[count - 1]):
            count -= 1
        if _is_long(part[: len(chain)][count:-1]):
            yield _create_plan(part[: len(chain)], chain)
            part, count = part[len(chain) :], 0
        if part:
            yield _create_plan(part, chain[:count])


def _find_chains(scans: list[ScanSchema | None]) -> dict[int, list[ScanSchema]]:
    """Return the chains in `scans`, by the index of their first item."""
    chains, chain = dict[int, list[ScanSchema]](), list[ScanSchema]()
    for index, scan in enumerate(scans):
        if not (scan and scan.objects):
            chain = []
        elif chain and chain[-1].id == scan.objects.previous_id:
            chain.append(scan)
        else:
            chain = chains[index] = [scan]
    return chains


def _is_long(segments: list[FileSegment]) -> bool:
    return sum(segment.duration for segment in segments) > MAX_RESCAN_SECONDS


def _create_plan(segments: list[FileSegment], reused_scans: list[ScanSchema]) -> ScanPlan:
    objects = reused_scans[0].objects if reused_scans else None
    offset, shifted_segments = objects.offset if objects else 0.0, []
    for segment in segments:
        shifted_segments.append(segment._replace(offset=offset))
        offset += segment.duration
    return ScanPlan(shifted_segments, reused_scans)
