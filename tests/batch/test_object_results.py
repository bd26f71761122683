"""The results of consecutive files, with a scripted object scorer."""

import json
import math
from dataclasses import replace
from datetime import datetime

import numpy as np
import pytest

import fastad
from fastad.batch import object_blocks, recording_results
from fastad.batch.object_scans import ScanObjectScorer
from fastad.batch.scans import Scan
from fastad.core.result import assign_ids, assign_start_time, format_track_id_prefix
from fastad.scoring.frame_scorer import ScanStats
from fastad.sources.concatenated import FileSegment
from fastad.sources.discovery import find_sources
from fastad.video.read_log import ReadLog
from tests.support.object_rows import FRAME_SIZE, THRESHOLD, ScriptedObject, create_object_frames

FILE_FRAME_COUNT = 200
OWNER = ScriptedObject(150, 210, (20, 240, 40, 90), (10, 0), object_id=1, score=1)
BAG = ScriptedObject(430, 900, (300, 300, 30, 30), (0, 0), 2, 6, "stillness", 1, dated_frame=180)
RUNNER = ScriptedObject(430, 460, (20, 20, 40, 80), (9, 0), 3)


@pytest.fixture
def scan_files(model, monkeypatch):
    """Return a function that gives the results of `objects`, in five files of 20 s."""

    def scan(*objects, pending_seconds=30.0):
        frames = create_object_frames(objects, 5 * FILE_FRAME_COUNT)

        class ScriptedScorer:
            earliest_pending_start = math.inf

            def __init__(self, model, start_time):
                pass

            def push(self, block):
                self.earliest_pending_start = block.duration - pending_seconds
                return frames[block.first_frame : block.first_frame + len(block)]

        monkeypatch.setattr(object_blocks, "ObjectScorer", ScriptedScorer)
        sources = [find_sources(np.zeros((1, 48, 64), np.uint8))[0] for _ in range(5)]
        content_ids = {source: f"{index:016x}" for index, source in enumerate(sources)}
        raw_scan = Scan(
            replace(model, threshold=THRESHOLD),
            create_object_frames([], FILE_FRAME_COUNT),
            ScanStats([FRAME_SIZE]),
            ReadLog(),
            0.0,
            [],
        )
        segments = [FileSegment(source, 20.0 * i, 20.0) for i, source in enumerate(sources)]
        scorer, prefix = ScanObjectScorer(raw_scan.model), format_track_id_prefix(f"{0:016x}")

        def pop_scan(segment):
            return scorer.score_scan(raw_scan, segment.offset)._replace(track_id_prefix=prefix)

        results = recording_results.iterate_results(segments, pop_scan, content_ids.get, None, [])
        return [
            assign_ids(replace(r, recording=replace(r.recording, content_id=content_ids[source])))
            for source, r in results
        ]

    return scan


def list_spans(results):
    return [[(event.start, event.end) for event in result.events] for result in results]


def test_backdated_event_is_listed_in_the_earlier_file(scan_files):
    results = scan_files(OWNER, BAG, RUNNER)
    assert list_spans(results) == [[(18, 90)], [], [(3, 6)], [], []]
    assert [result.continued_until for result in results] == [0, 20, 20, 20, 10]
    (bag_event,), (runner_event,) = results[0].events, results[2].events
    assert bag_event.objects == (f"{0:016x}-object-2", f"{0:016x}-object-1")
    assert results[2].get_trajectory(runner_event)[0].tolist() == [3, 8, *RUNNER.box]
    # Both peak in the same frame.
    assert bag_event.id != runner_event.id
    assert [track.id for track in results[1].tracks] == [bag_event.owner.id]


def test_event_is_never_backdated_into_a_finished_result(scan_files):
    assert list_spans(scan_files(BAG, pending_seconds=0))[:2] == [[], [(0, 70)]]


def test_event_beyond_the_overrun_limit_is_listed_once(scan_files, monkeypatch):
    monkeypatch.setattr(recording_results, "MAX_EVENT_OVERRUN_SECONDS", 25.0)
    results = scan_files(BAG)
    assert list_spans(results) == [[(18, 60)], [], [], [], []]
    assert [result.continued_until for result in results] == [0, 20, 20, 20, 10]


def test_json_resolves_object_ids_and_round_trips(scan_files):
    result = assign_start_time(scan_files(OWNER, BAG)[0], datetime(2026, 3, 14, 14, 20))
    fields = json.loads(result.to_json())
    (event,) = fields["events"]
    assert event["reason"] == "left here, by the object that passed at 14:20:17"
    assert [track["id"] for track in fields["objects"]] == event["objects"]
    owner = fields["objects"][1]
    assert (owner["start"], owner["end"], owner["trail"][0]) == (15, 20.8, [15, *OWNER.box])
    loaded = fastad.Result.from_json(result.to_json())
    assert json.loads(loaded.to_json()) == fields
    assert loaded.events[0].owner == result.events[0].owner
