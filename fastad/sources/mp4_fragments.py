"""Matching of DASH and HLS fragments (fMP4) to their initialization segments."""

import io
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Literal

from fastad.video.mp4_boxes import read_boxes

_FRAGMENT_FIRST_BOXES = {b"styp", b"sidx", b"moof", b"emsg", b"prft"}
_MAX_INITIALIZATION_BOX_COUNT = 8


def classify_mp4_segment(path: str) -> Literal["initialization", "fragment"] | None:
    """Return the fMP4 segment type of the file `path`, or None if it is not a segment."""
    box_types = []
    if not os.path.isfile(path):
        return None
    with suppress(OSError), io.FileIO(path) as file:
        boxes = list(islice(read_boxes(file), _MAX_INITIALIZATION_BOX_COUNT))
        box_types = [box.type for box in boxes]
        if b"moov" in box_types and {b"mdat", b"moof"}.isdisjoint(box_types):
            return "initialization" if boxes[-1].end == os.path.getsize(path) else None
    if b"moov" in box_types:
        return None
    is_fragment = not _FRAGMENT_FIRST_BOXES.isdisjoint(box_types[:1])
    return "fragment" if is_fragment or path.lower().endswith(".m4s") else None


def group_fragments(paths: Sequence[str]) -> dict[str, list[str]]:
    """Map each initialization segment in `paths` that has fragments to those, in order.

    A fragment belongs to the initialization segment whose name differs by the fewest tokens.
    """
    segment_types = {path: classify_mp4_segment(path) for path in paths}
    initialization_tokens = {
        path: _split_tokens(Path(path).stem)
        for path in paths
        if segment_types[path] == "initialization"
    }
    groups: dict[str, list[str]] = {}
    for path in paths:
        if initialization_tokens and segment_types[path] == "fragment":
            # The last number in a fragment's name is its sequence number, not its stream's.
            name_tokens = _split_tokens(re.sub(r"\d+(?=\D*$)", "", Path(path).stem))
            initialization_path = min(
                initialization_tokens,
                key=lambda candidate: len(name_tokens ^ initialization_tokens[candidate]),
            )
            groups.setdefault(initialization_path, []).append(path)
    return groups


def _split_tokens(stem: str) -> set[str]:
    return set(re.findall(r"\d+|[^\W\d_]+", stem.casefold()))
