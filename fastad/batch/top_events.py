"""Selection of the `top` events of each timeline, as a step after the scan."""

import pickle
import tempfile
from collections import deque
from collections.abc import Generator, Hashable
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property

from fastad.core.event_ranking import EventRanking, limit_near_misses
from fastad.core.result import Result, with_streams
from fastad.core.timelines import ends_timeline, get_timeline_key
from fastad.utils.files import get_disk_temp_directory

_MAX_IN_MEMORY_BYTES = 16 * 2**20


@dataclass
class _Selection:
    ranking: EventRanking
    is_final: bool = False

    @cached_property
    def entries(self) -> set[tuple[Result, int]]:
        return {(entry.result, entry.event_index) for entry in self.ranking.list_entries()}


type _StreamKeys = list[tuple[_Selection, Result]]  # each stream's timeline, and its key there


def select_top_events(results: Generator[Result], top: int | None) -> Generator[Result]:
    """Yield `results` in order, with only the `top` highest-scoring intervals of each timeline.

    A result waits in a temporary file until its timeline and those of earlier results have ended.

    Args:
        results: Results with at least `top` events and near misses each, if there are as many.
        top: Number of events per timeline, whatever the threshold. None changes nothing.
    """
    if top is None:
        yield from results
        return
    selections = dict[Hashable, _Selection]()
    pending = deque[tuple[int, _StreamKeys]]()  # with the result's offset in `file`

    def pop_result() -> Result:
        offset, stream_keys = pending.popleft()
        file.seek(offset)
        return _apply_selections(pickle.load(file), stream_keys)

    with (
        closing(results),
        tempfile.SpooledTemporaryFile(_MAX_IN_MEMORY_BYTES, dir=get_disk_temp_directory()) as file,
    ):
        end_offset = 0
        for result in results:
            stream_keys: _StreamKeys = []
            for stream in result.streams or [result]:
                key = get_timeline_key(stream)
                selection = selections.pop(key, None) or _Selection(EventRanking(top))
                stream_keys.append((selection, selection.ranking.add_result(stream)))
                selection.is_final = ends_timeline(stream)
                if not selection.is_final:
                    selections[key] = selection
            while pending and _is_final(pending[0][1]):
                yield pop_result()
            if not pending and _is_final(stream_keys):
                yield _apply_selections(result, stream_keys)
                continue
            offset = file.seek(end_offset if pending else 0)
            pickle.dump(result, file)
            pending.append((offset, stream_keys))
            end_offset = file.tell()
        while pending:
            yield pop_result()


def _is_final(stream_keys: _StreamKeys) -> bool:
    return all(selection.is_final for selection, _ in stream_keys)


def _apply_selections(result: Result, stream_keys: _StreamKeys) -> Result:
    streams = [
        _apply_selection(stream, selection, key)
        for stream, (selection, key) in zip(result.streams or [result], stream_keys, strict=True)
    ]
    return with_streams(result, streams) if result.streams else streams[0]


def _apply_selection(stream: Result, selection: _Selection, key: Result) -> Result:
    """Return `stream`, which is ranked as `key`, with its entries of `selection` as its events."""
    events, near_misses = [], []
    for index, event in enumerate(stream.events + stream.near_misses):
        if (key, index) in selection.entries:
            events.append(event)
        elif index >= len(stream.events):
            near_misses.append(event)
    object_ids = {object_id for event in events for object_id in event.objects}
    return limit_near_misses(
        replace(
            stream,
            events=sorted(events, key=lambda event: event.first_frame),
            near_misses=near_misses,
            objects=[track for track in stream.objects if track.id in object_ids],
        )
    )
