"""What a search returns."""

import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import TYPE_CHECKING, NamedTuple, overload, override

from fastad.utils.polygons import Polygon
from fastad.utils.timecodes import format_iso_time

if TYPE_CHECKING:
    from fastad.core.change_log import SceneChange
    from fastad_ext.visits import TrackPoint


class LiveClip(NamedTuple):
    """A clip that `watch` saved. `offset` is its start in a live recording, in seconds."""

    path: str
    offset: float
    duration: float


class MatchOrigin(NamedTuple):
    """Where a match is stored, for its report, clip or recap.

    Attributes:
        directory: The index directory, as an absolute path.
        recording_id: The row of `recordings` with the match's `path`.
        track_start: The time of the track's first point, in seconds from the start of that file.
        trajectory: The track's encoded trajectory.
        clip: For a live recording, the clip that is the match's `path`, if any.
    """

    directory: str
    recording_id: int
    track_start: float
    trajectory: bytes
    clip: LiveClip | None = None


@dataclass(slots=True)
class Match:
    """A track that a search found. With a region, it describes the track's visit to that region.

    Attributes:
        id: The track's ID, as in `Event.objects`.
        camera: The camera's name.
        path: The file in which the match starts. It is relative if it is in the working directory.
            For a live camera, it is a clip that `watch` saved, or else the camera's name.
        start: When the object appears or enters the region, in seconds from the start of `path`.
        end: When it last is there. It exceeds the file's duration if it is in a following file.
        peak: When it is seen best.
        time: Zone-aware wall-clock time of `start`, or None if it is unknown.
        box: (x, y, width, height) at `peak`, in display pixels.
        score: The track's highest anomaly score. Ordinary objects mostly score below 2.
        label: The kind of object, or None if the track is not embedded.
        origin: Its records in the index.
        similarity: How well it matches the text or the example of the search, if that has one. It
            is higher for a better match, and is comparable only within one search.
        rank: Its position among that search's matches by `similarity`, from 1.
    """

    id: str
    camera: str
    path: str
    start: float
    end: float
    peak: float
    time: datetime | None
    box: tuple[int, int, int, int]
    score: float
    label: str | None
    origin: MatchOrigin = field(repr=False, compare=False)
    similarity: float | None = field(default=None, kw_only=True)
    rank: int | None = field(default=None, kw_only=True)

    def to_json(self) -> str:
        """Serialize the match as the line that `fastad search --json` prints."""
        return json.dumps(self._get_json_fields())

    def _get_json_fields(self) -> dict[str, object]:
        fields: dict[str, object] = {
            "id": self.id,
            "camera": self.camera,
            "path": self.path,
            "start": self.start,
            "end": self.end,
            "peak": self.peak,
            "time": _format_time(self.time),
            "box": self.box,
            "score": self.score,
            "label": self.label,
        }
        if self.similarity is not None:
            fields["similarity"] = self.similarity
        return fields


@dataclass(frozen=True)
class Moment:
    """A frame of the indexed footage.

    Attributes:
        path: Its file, as in `Match`.
        offset: Seconds from the start of that file.
        time: Its zone-aware wall-clock time, or None if it is unknown.
        recording_id: The file's row in the index.
    """

    path: str
    offset: float
    time: datetime | None
    recording_id: int = field(repr=False, compare=False)


class ChangeOrigin(NamedTuple):
    """What the report needs of a change. Times count from the start of its `before` file.

    Attributes:
        peak: When it was done.
        parts: The logged changes that it consists of.
        snapshot_id: A row of `snapshots` from about that time.
        points: Those of its track, if it has one.
    """

    peak: float
    parts: Sequence[SceneChange]
    snapshot_id: int
    points: list[TrackPoint]


@dataclass(slots=True)
class ChangeMatch(Match):
    """A lasting change of the searched region.

    The attributes of `Match` describe the visit of the track that did it. With no such track, `id`
    is `change_id`, `start` and `peak` are at `before`, `end` is at `after`, and `box` is `area`.

    Attributes:
        change: "appeared", "disappeared" or "replaced", according to the area's outline.
        change_id: Identifies the change, and names its clip.
        track: The ID of the track that did it, or None if none was seen.
        area: (x, y, width, height) of what changed, in display pixels.
        before: The last frame that shows the old state unobstructed.
        after: The first frame that shows the new state unobstructed.
        change_origin: Its records in the index.
    """

    change: str
    change_id: str
    track: str | None
    area: tuple[int, int, int, int]
    before: Moment
    after: Moment
    change_origin: ChangeOrigin = field(repr=False, compare=False)

    @override
    def _get_json_fields(self) -> dict[str, object]:
        moments = {
            name: {"path": item.path, "offset": item.offset, "time": _format_time(item.time)}
            for name, item in (("before", self.before), ("after", self.after))
        }
        fields = {name: getattr(self, name) for name in ("change", "change_id", "track", "area")}
        return super()._get_json_fields() | fields | moments


@dataclass(frozen=True)
class SearchResult(Sequence[Match]):
    """A sequence of matches, with what the search could not see.

    Attributes:
        matches: By descending similarity if they have one, or else for `top` by descending score,
            or else in time order.
        match_count: Number of matches before `top` was applied.
        description: What was searched, in one line.
        notes: Sentences on what was never scanned, or was scanned with limits. If there are none,
            the whole range was scanned.
        unscanned: For each camera's name, the (start, end) in UTC of the searched times in which
            nothing could have been found.
        directory: The index directory, as an absolute path.
        camera_ids: The searched rows of `cameras`.
        polygons: The searched rectangles and polygons, as (x, y) in display pixels.
    """

    matches: list[Match]
    match_count: int
    description: str
    notes: list[str]
    unscanned: dict[str, list[tuple[datetime, datetime]]] = field(repr=False)
    directory: str = field(repr=False)
    camera_ids: list[int] = field(repr=False)
    polygons: list[Polygon] = field(repr=False)

    def __len__(self) -> int:
        return len(self.matches)

    def __iter__(self) -> Iterator[Match]:
        return iter(self.matches)

    @overload
    def __getitem__(self, index: int) -> Match: ...
    @overload
    def __getitem__(self, index: slice) -> list[Match]: ...
    def __getitem__(self, index: int | slice) -> Match | list[Match]:
        return self.matches[index]


def _format_time(time: datetime | None) -> str | None:
    return format_iso_time(time) if time else None


def to_display_path(stored_path: bytes, working_directory: str) -> str:
    """Return `stored_path` as text, relative to `working_directory` if it is inside it."""
    return os.fsdecode(stored_path).removeprefix(working_directory + os.sep)
