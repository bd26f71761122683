"""Selection of the `top` events of each timeline."""

import random
import tracemalloc
from dataclasses import replace

import numpy as np

from fastad.batch import top_events
from fastad.batch.top_events import select_top_events
from fastad.core.events import MAX_NEAR_MISSES
from fastad.core.frame_scores import FrameScores
from fastad.core.result import Result, merge_streams
from fastad.core.score_rows import SCORE_ROW_DTYPE
from tests.support.timeline_results import THRESHOLD, create_file_result


def select(results, top):
    return list(select_top_events((result for result in results), top))


def list_scores(results):
    return [[event.score for event in result.events] for result in results]


def test_events_are_the_highest_scores_of_each_camera():
    rng = random.Random(0)
    for _ in range(40):
        cameras, top, results = rng.choices("abc", k=12), rng.randrange(1, 9), []
        for index, camera in enumerate(cameras):
            peaks = [(3 * i, rng.uniform(0, 3.2)) for i in range(rng.randrange(16))]
            is_last = camera not in cameras[index + 1 :] and rng.random() < 0.7
            results.append(
                create_file_result(60 * index, 60, peaks, camera=camera, is_last=is_last)
            )
        selected = select(results, top)
        assert [result.path for result in selected] == [result.path for result in results]
        for camera in set(cameras):
            candidates, events = (
                [e for r in group if r.camera.id == camera for e in r.events + r.near_misses * flag]
                for group, flag in [(results, True), (selected, False)]
            )
            assert set(events) == set(sorted(candidates, key=lambda event: -event.score)[:top])
        for result in selected:
            assert result.events == sorted(result.events, key=lambda event: event.start)
            assert len(result.near_misses) <= MAX_NEAR_MISSES
            assert all(e.score <= THRESHOLD and e not in result.events for e in result.near_misses)


def test_result_is_yielded_once_its_timeline_has_ended():
    pending = [
        create_file_result(0, camera="a"),
        Result.from_error("empty.mp4", "the file is empty"),
        create_file_result(60, camera="a", is_last=True),
        create_file_result(0, camera="b", is_last=True),
        create_file_result(0, camera="c"),
    ]
    results = (pending.pop(0) for _ in range(5))
    assert [len(pending) for _ in select_top_events(results, 1)] == [2, 2, 2, 1, 0]


def test_event_of_duplicate_or_overlapping_files_is_selected_once():
    first = create_file_result(0, peaks=[(50, 9), (10, 5)])
    overlapping = create_file_result(40, peaks=[(10.5, 8), (30, 4)])
    assert list_scores(select([first, replace(first), overlapping], 3)) == [[5, 9], [], [4]]


def test_events_on_both_sides_of_a_file_boundary_are_distinct():
    results = [create_file_result(0, peaks=[(59, 9)]), create_file_result(60, peaks=[(0, 8)])]
    assert list_scores(select(results, 2)) == [[9], [8]]


def test_each_video_stream_has_its_own_selection():
    streams = [create_file_result(0, peaks=[(0, s), (9, s + 1)], camera=str(s)) for s in (1, 7)]
    (result,) = select([merge_streams(streams)], 1)
    assert list_scores([result, *result.streams]) == [[2, 8], [2], [8]]


def test_pending_scores_are_not_kept_in_memory(monkeypatch):
    monkeypatch.setattr(top_events, "_MAX_IN_MEMORY_BYTES", 1)
    rows = np.zeros(20_000, SCORE_ROW_DTYPE)
    results = (
        replace(create_file_result(60 * i, peaks=[(0, 4 + i)]), frames=FrameScores(rows.copy()))
        for i in range(50)
    )
    tracemalloc.start()
    try:
        frame_counts = [len(result.scores) for result in select_top_events(results, 3)]
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert frame_counts == [len(rows)] * 50
    assert peak_bytes < 10 * rows.nbytes
