"""The search for tracks by text, by example and by label."""

import json
import math
import shlex
from collections.abc import Callable, Iterator, Sequence
from itertools import batched, filterfalse, islice
from typing import TYPE_CHECKING, NamedTuple

from fastad.defaults import DEFAULT_RANKED_MATCH_COUNT, TRACK_LABELS, VEHICLE_LABELS
from fastad.errors import ConfigError, DatabaseError
from fastad.query.matches import Match
from fastad.query.scope import SearchScope
from fastad.query.tracks import TrackSearch
from fastad.store.embeddings import StoredEncoder, check_encoder, read_encoder
from fastad.utils.text import format_count

if TYPE_CHECKING:
    import numpy as np

    from fastad.recognition.protocol import TrackEncoder

type EncoderLoader = Callable[[str, str], TrackEncoder]
"""A substitute for `similarity.load_encoder`, such as one that caches its result."""

_LABEL_GROUPS = {label: (label,) for label in TRACK_LABELS} | {"vehicle": VEHICLE_LABELS}
_BATCH_SIZE = 4096


class RecognitionQuery(NamedTuple):
    """The arguments of `search` that need embeddings. `label` has the names of `_LABEL_GROUPS`."""

    text: str | None
    like: str | None
    label: Sequence[str]
    encoder: str | None
    device: str
    load_encoder: EncoderLoader | None

    @property
    def is_ranked(self) -> bool:
        """Whether matches are ordered by similarity."""
        return bool(self.text or self.like)

    def describe(self) -> str:
        """Return the query as a phrase that follows "tracks"."""
        phrases = [f"labeled {' or '.join(self.label)}"] if self.label else []
        phrases += [f'compared with "{self.text}"'] if self.text else []
        phrases += [f"compared with {self.like}"] if self.like else []
        return " and ".join(phrases)


def parse_labels(labels: str | Sequence[str]) -> list[str]:
    """Return the distinct `labels` in lower case, or raise ConfigError if one is unknown."""
    names = [labels] if isinstance(labels, str) else labels
    for name in names:
        if name.casefold() not in _LABEL_GROUPS:
            raise ConfigError("label", f"must be one of {', '.join(_LABEL_GROUPS)}, got {name!r}")
    return list(dict.fromkeys(name.casefold() for name in names))


class RecognitionSearch:
    """The embedded tracks within `scope` that have the labels of `query`, ranked if it says so.

    Args:
        scope: The cameras, times and pixels to search.
        query: What to find.
        top: As for `search`.
        limit: The most matches to iterate over, if `query` is not ranked and `top` is None.

    Attributes:
        match_count: Number of those tracks.
        notes: A sentence on the tracks that were not searched, if there are any.

    Raises:
        DatabaseError: The index has no embeddings.
    """

    def __init__(
        self, scope: SearchScope, query: RecognitionQuery, top: int | None, limit: int | None
    ) -> None:
        self._connection = scope.connection
        command = shlex.join(["fastad", "index", "-o", scope.directory, "--embed"])
        if not (encoder := read_encoder(scope.connection)):
            raise DatabaseError(
                f"the index has no embeddings, which a search by text, example or label needs; "
                f"run `{command}`"
            )
        self._tracks = TrackSearch(scope, None, bool(top) and not query.is_ranked, math.inf)
        row_ids = list(self._tracks.iterate_row_ids())
        labels = [label for name in query.label for label in _LABEL_GROUPS[name]]
        selected_ids, unembedded_count = self._filter_tracks(row_ids, labels or TRACK_LABELS)
        self._similarities: dict[int, float] = {}
        if query.is_ranked:
            from fastad.query.similarity import rank_tracks

            vector, example_ids = self._get_query_vector(query, encoder)
            selected_ids = list(filterfalse(example_ids.__contains__, selected_ids))
            self._similarities = rank_tracks(
                self._connection, selected_ids, vector, top or DEFAULT_RANKED_MATCH_COUNT
            )
            self._row_ids = list(self._similarities)
        else:
            self._row_ids = list(
                islice(filter(set(selected_ids).__contains__, row_ids), top or limit)
            )
        self.match_count, self.notes = len(selected_ids), []
        if unembedded_count:
            tracks = format_count(unembedded_count, "track")
            self.notes.append(f"not searched: {tracks} with no embedding; run `{command}`")

    def __iter__(self) -> Iterator[Match]:
        for index, match in enumerate(self._tracks.read_matches(self._row_ids)):
            if self._similarities:
                match.rank = index + 1
                match.similarity = round(self._similarities[self._row_ids[index]], 4)
            yield match

    def _get_query_vector(
        self, query: RecognitionQuery, encoder: StoredEncoder
    ) -> tuple[np.ndarray, set[int]]:
        """Return the vector to compare with, and the rows of the track that it is from, if any."""
        from fastad.query.similarity import load_encoder, read_example

        if query.text:
            load = query.load_encoder or load_encoder
            text_encoder = load(query.encoder or encoder.name, query.device)
            check_encoder(self._connection, text_encoder)
            return text_encoder.embed_query(query.text), set()
        return read_example(self._connection, str(query.like), encoder)

    def _filter_tracks(self, row_ids: list[int], labels: Sequence[str]) -> tuple[list[int], int]:
        """Return the sorted `row_ids` that have one of `labels`, and how many have no label."""
        selected_ids, unembedded_count = [], len(row_ids)
        for batch in batched(sorted(row_ids), _BATCH_SIZE, strict=False):  # the order of the file
            embedded_count, id_array = self._connection.execute(
                "SELECT count(*), json_group_array(track_id) "
                f"FILTER (WHERE label IN ({', '.join('?' * len(labels))})) FROM json_each(?) "
                "CROSS JOIN embeddings INDEXED BY embedding_labels ON track_id = value",
                (*labels, json.dumps(batch)),
            ).fetchone()
            unembedded_count -= embedded_count
            selected_ids += json.loads(id_array)
        return selected_ids, unembedded_count
