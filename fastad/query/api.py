"""The `search` entry point."""

import math
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import TYPE_CHECKING, NamedTuple

from fastad.errors import ConfigError
from fastad.query.coverage import SearchCoverage
from fastad.query.matches import Match, SearchResult
from fastad.query.recognition import (
    EncoderLoader,
    RecognitionQuery,
    RecognitionSearch,
    parse_labels,
)
from fastad.query.regions import SearchRegion
from fastad.query.scope import SearchScope, resolve_scope
from fastad.query.time_bounds import TimeLike, parse_time_bounds
from fastad.query.tracks import TrackSearch
from fastad.store.database import open_index
from fastad.utils.files import StrPath

if TYPE_CHECKING:
    from fastad.core.config import RegionLike


class Query(NamedTuple):
    """The keyword arguments of `search`."""

    camera: str | Sequence[str] = ()
    region: RegionLike | Sequence[RegionLike] = ()
    start: TimeLike | None = None
    end: TimeLike | None = None
    top: int | None = None
    changed: bool = False
    text: str | None = None
    like: str | None = None
    label: str | Sequence[str] = ()
    encoder: StrPath | None = None
    device: str | None = None

    @property
    def is_ranked(self) -> bool:
        """Whether only the best matches are listed."""
        return bool(self.top or self.text or self.like)


class OpenSearch(NamedTuple):
    """A search whose matches are read on demand, while its index is open.

    Attributes:
        scope: What it covers.
        coverage: What it cannot find.
        noun: What a match is, in the singular.
        match_count: Number of matches, before any limit.
        matches: The matches within the limit.
    """

    scope: SearchScope
    coverage: SearchCoverage
    noun: str
    match_count: int
    matches: Iterator[Match]

    def collect(self) -> SearchResult:
        """Read the remaining matches into a result."""
        return SearchResult(
            list(self.matches),
            self.match_count,
            f"{self.noun.capitalize()}s {self.coverage.description}",
            self.coverage.notes,
            {
                name: [
                    (datetime.fromtimestamp(start, UTC), datetime.fromtimestamp(end, UTC))
                    for start, end in ranges
                ]
                for name, ranges in self.coverage.unscanned.items()
            },
            self.scope.directory,
            [camera.id for camera in self.scope.cameras],
            self.scope.region.polygons,
        )


def search(
    directory: StrPath,
    text: str | None = None,
    *,
    like: str | None = None,
    label: str | Sequence[str] | None = None,
    camera: str | Sequence[str] | None = None,
    region: RegionLike | Sequence[RegionLike] | None = None,
    start: TimeLike | None = None,
    end: TimeLike | None = None,
    top: int | None = None,
    changed: bool = False,
    encoder: StrPath | None = None,
    device: str = "auto",
) -> SearchResult:
    """Find the tracks in an index that are in a region during a time range. No video is read.

    The result, or any of its matches, can be passed to `report` and `cut_clips`. `text`, `like`
    and `label` search only the tracks that `embed_tracks` has embedded; a note counts the others.

    Args:
        directory: The directory that `index` filled.
        text: Rank the tracks by how well they fit this description. It requires the `cade` extra.
        like: Rank them by their similarity to the track or the event with this ID instead.
        label: One or more kinds of object to find, as in `Match.label`, or "vehicle" for all kinds.
        camera: One or more camera names. By default, all cameras are searched.
        region: One or more regions, each as for `watch` in `detect`. The default is the frame.
        start: The earliest time: a datetime, a date, either as ISO 8601 text, or text like "today"
            or "yesterday 14:00". A time without a zone is on each camera's own clock.
        end: The latest time, in the same forms. A day includes all of it.
        top: Return only this many matches, those with the highest scores. With `text` or `like`,
            they are the most similar ones, and the default is 20.
        changed: Find the lasting changes of `region` instead. Each match is then a `ChangeMatch`.
        encoder: The model that embeds `text`, if it has moved since the index was embedded.
        device: Where that model runs: "auto", "cpu", "cuda" or "cuda:N".

    Raises:
        DatabaseError: The index cannot be read, or lacks the embeddings that the search needs.
        PluginError: The extra or the model that `text` needs cannot be loaded.
        RegionError: A region is invalid, or outside the frame of every camera.
        ValueError: A camera is unknown, or another option has an invalid value.
    """
    camera, region = () if camera is None else camera, () if region is None else region
    query = Query(
        camera, region, start, end, top, changed, text, like, label or (), encoder, device
    )
    with open_search(directory, query) as pending_search:
        return pending_search.collect()


@contextmanager
def open_search(
    directory: StrPath,
    query: Query,
    limit: int | None = None,
    max_count: float = math.inf,
    load_encoder: EncoderLoader | None = None,
) -> Iterator[OpenSearch]:
    """Run `query` on the index in `directory`.

    `limit` bounds the matches if it has no `top`. A count above `max_count` may be too low.
    """
    if query.top is not None and not (isinstance(query.top, int) and query.top > 0):
        raise ConfigError("top", f"must be a positive integer, got {query.top!r}")
    bounds, region = parse_time_bounds(query.start, query.end), SearchRegion(query.region)
    if query.changed and not region:
        raise ConfigError("changed", "requires a region, the spot to look at")
    recognition_query = _parse_recognition_query(query, load_encoder)
    names = [query.camera] if isinstance(query.camera, str) else query.camera
    with open_index(directory) as connection:
        connection.execute(f"PRAGMA mmap_size = {2**31}")  # it halves the time of a long read
        scope = resolve_scope(os.path.abspath(directory), connection, names, region, bounds)
        if query.changed:
            yield _search_changes(scope, query.top, limit)
        elif recognition_query:
            matches = RecognitionSearch(scope, recognition_query, query.top, limit)
            coverage = SearchCoverage(scope)
            coverage.description = f"{recognition_query.describe()} {coverage.description}"
            coverage.notes += matches.notes
            yield OpenSearch(scope, coverage, "track", matches.match_count, iter(matches))
        else:
            tracks = TrackSearch(scope, query.top or limit, bool(query.top), max_count)
            coverage = SearchCoverage(scope)
            yield OpenSearch(scope, coverage, "track", tracks.match_count, iter(tracks))


def _parse_recognition_query(
    query: Query, load_encoder: EncoderLoader | None
) -> RecognitionQuery | None:
    """Return the part of `query` that needs embeddings, if any, or raise ConfigError."""
    if query.encoder is not None and query.text is None:
        raise ConfigError("encoder", "requires a text to embed")
    if query.text is None and query.like is None and not query.label:
        return None
    if query.changed:
        raise ConfigError("changed", "cannot be combined with a text, an example or a label")
    if query.text is not None and query.like is not None:
        raise ConfigError("like", f"cannot be combined with a text, got {query.text!r}")
    text = query.text and " ".join(query.text.split())
    for name, value in (("text", text), ("like", query.like)):
        if value is not None and not (value and value.encode(errors="ignore").decode() == value):
            raise ConfigError(name, f"must be non-empty Unicode text, got {value!r}")
    encoder = None if query.encoder is None else os.fspath(query.encoder)
    labels = parse_labels(query.label)
    return RecognitionQuery(text, query.like, labels, encoder, query.device or "auto", load_encoder)


def _search_changes(scope: SearchScope, top: int | None, limit: int | None) -> OpenSearch:
    from fastad.query.changes.search import ChangeSearch

    changes, coverage = ChangeSearch(scope), SearchCoverage(scope)
    coverage.notes += changes.notes
    matches = sorted(changes.matches, key=lambda match: -match.score) if top else changes.matches
    return OpenSearch(scope, coverage, "change", len(matches), iter(matches[: top or limit]))
