"""What the report of a search shows besides its matches."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from fastad.core.events import Event
    from fastad.core.result import Result


class SearchInfo(NamedTuple):
    """The search whose matches are the events of a report's results.

    Attributes:
        description: The query, in one line.
        unscanned: A sentence for each part of the range that was never scanned, or only in part.
        regions: The searched polygons, as (x, y) in display pixels.
        read_thumbnails: Returns the stored WebP or JPEG images that replace a result's unreadable
            video: one for a track, two (before and after) for a change, and one of the camera's
            whole frame if the event is None. The sequence is empty if there are none.
        verdict_paths: The index directory, whose verdicts the report shows.
        ranks: The `Match.rank` of each event ID, if the search is by text or by example.
    """

    description: str
    unscanned: Sequence[str] = ()
    regions: Sequence[Sequence[tuple[float, float]]] = ()
    read_thumbnails: Callable[[Result, Event | None], Sequence[bytes]] = lambda *_: ()
    verdict_paths: Sequence[str] = ()
    ranks: Mapping[str, int] = {}
