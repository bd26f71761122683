"""Assembly of whole tracks from the tracker's fragments."""

from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fastad.batch.track_assembler import TrackAssembler
from fastad.core.events import Event
from fastad.core.frame_scores import FrameScores
from fastad.core.observations import (
    POSITION_DTYPE,
    POSITIONS_TABLE,
    TRACKS_TABLE,
    Observations,
)
from fastad.core.score_rows import SCORE_ROW_DTYPE

FPS, FRAME_SIZE = 4, (640, 480)
ARRIVAL = [(1, 0), (4, 300), (7, 300)]  # keyframes of (seconds, x)
DEPARTURE = [(25, 300), (28, 600)]


def create_frames(*fragments, is_object=True):
    """Return 100 s with a 40x100 box for each of `fragments`, whose ID is its index."""
    rows, records = np.zeros(100 * FPS, SCORE_ROW_DTYPE), []
    rows["time"], rows["frame_size"] = np.arange(len(rows)) / FPS, FRAME_SIZE
    for object_id, keyframes in enumerate(fragments):
        times, xs = np.transpose(keyframes)
        for index in range(int(times[0] * FPS), int(times[-1] * FPS) + 1):
            box = np.interp(index / FPS, times, xs), 200, 40, 100
            records.append((index, object_id, box, is_object, 0))
    table = np.array(sorted(records), POSITION_DTYPE)
    return FrameScores(
        rows, observations=Observations({POSITIONS_TABLE: table, TRACKS_TABLE: table})
    )


def create_event(object_id, start, end):
    trajectory = tuple((time, 6, 300, 200, 40, 100) for time in (start, end))
    fields = 6, (300, 200, 40, 100), "", "dwell"
    return Event(start, end, start, 0, 0, 0, *fields, objects=(object_id,), trajectory=trajectory)


def assemble(frames, events=()):
    assembler = TrackAssembler()
    assembler.add_frames(frames, "", FRAME_SIZE)
    assembler.add_events(events)
    return {track.id: tuple(track.trajectory[[0, -1], 0]) for track in assembler.list_tracks()}


@pytest.mark.parametrize(
    ("first", "second", "is_linked"),
    [
        (ARRIVAL, DEPARTURE, True),
        (ARRIVAL, [(45, 300), (48, 600)], False),  # too late
        (ARRIVAL, [(25, 400), (28, 600)], False),  # elsewhere
        ([(1, 0), (3, 200)], [(5, 400), (7, 600)], True),  # behind a pillar
        ([(1, 0), (3, 200)], [(3.5, 200), (5.5, 0)], False),  # one enters a door, and one leaves
        ([(1, 0), (3, 200)], [(9, 200), (11, 400)], False),
    ],
)
def test_fragments_are_linked_only_if_one_continues_the_other(first, second, is_linked):
    bounds = [(keyframes[0][0], keyframes[-1][0]) for keyframes in (first, second)]
    expected = {"0": (1, bounds[1][1])} if is_linked else {"0": bounds[0], "1": bounds[1]}
    assert assemble(create_frames(first, second)) == expected


def test_objects_of_events_keep_their_ids():
    frames, events = create_frames(ARRIVAL, DEPARTURE), [create_event("1", 25, 26)]
    assert assemble(frames, events) == {"1": (1, 28)}
    assert assemble(frames, [*events, create_event("0", 4, 7)]) == {"0": (1, 7), "1": (25, 28)}
    assert assemble(create_frames(), [create_event("bag", 5, 90)]) == {"bag": (5, 90)}


def test_stay_that_an_event_follows_bridges_a_long_stop():
    frames = create_frames(ARRIVAL, [(85, 300), (88, 600)])
    assert assemble(frames, [create_event("0", 4, 84)]) == {"0": (1, 88)}


def test_erratic_sparse_blob_is_no_track_unless_it_has_an_event():
    frames = create_frames(ARRIVAL, is_object=False)
    assert assemble(frames) == {}
    assert assemble(frames, [create_event("0", 4, 7)]) == {"0": (1, 7)}


@settings(max_examples=15)
@given(st.lists(st.integers(1, 399), max_size=12, unique=True))
def test_popped_tracks_do_not_depend_on_the_blocks(bounds):
    frames = create_frames(ARRIVAL, DEPARTURE, [(50, 600), (56, 0)])
    assembler, tracks = TrackAssembler(), []
    for start, stop in pairwise([0, *sorted(bounds), len(frames)]):
        assembler.add_frames(frames[start:stop], "", FRAME_SIZE)
        tracks += assembler.pop_tracks(stop / FPS)
    assert {track.id: tuple(track.trajectory[[0, -1], 0]) for track in tracks} == assemble(frames)
    assert assembler.earliest_start == np.inf
