"""A minimal extension, which scores each frame by its brightness."""

from dataclasses import replace

import numpy as np
import pytest

from fastad import Diagnostic, DiagnosticCode, Result
from fastad.core.result import merge_streams
from fastad.extension.frames import find_sources
from fastad.extension.results import ResultBuilder, load_saved_results
from tests.support.media import write_video

WARNING = Diagnostic(DiagnosticCode.UNSPECIFIED, "untrained")
BUILDER = ResultBuilder("brightness", 5.0, "bright")


def score_brightness(frames):
    return np.array([frames.convert_to_rgb(frame, (8, 6)).mean() / 25 for frame in frames])


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    frames = np.full((200, 48, 64), 25, np.uint8)
    frames[100:120] = 200
    (source,) = find_sources(write_video(tmp_path_factory.mktemp("video") / "flash.mp4", frames))
    return BUILDER.score_video(source, score_brightness, warnings=[WARNING])


def test_video_scores_become_whole_frame_events(result):
    (event,) = Result.from_json(result.to_json()).events
    assert (event.first_frame, event.last_frame, tuple(event.box)) == (100, 119, (0, 0, 64, 48))
    assert (result.frame_count, result.scan.method) == (200, "brightness")
    assert result.diagnostics == result.model_diagnostics == [WARNING]


def test_reranking_keeps_events_and_reads_only_their_frames(result):
    (saved,) = load_saved_results(result)
    reranked = BUILDER.rerank_events(saved, lambda frames: score_brightness(frames) / 2)
    (event,), (original,) = reranked.events, result.events
    assert replace(event, score=original.score) == original
    assert event.score == pytest.approx(original.score / 2, abs=0.01)
    assert 20 < reranked.scan.analyzed_frame_count < 100


def test_saved_streams_are_grouped_by_file(result, tmp_path):
    def create_stream(path, index):
        return replace(result, recording=replace(result.recording, path=path, stream=index))

    files = [
        merge_streams([create_stream("a.mkv", 0), create_stream("a.mkv", 1)]),
        merge_streams([create_stream("b.mkv", 1), create_stream("b.mkv", 2)]),
        create_stream("b.mkv", 0),
    ]
    (path := tmp_path / "day.jsonl").write_text("\n".join(file.to_json() for file in files))
    loaded = [(saved.path, len(saved.streams)) for saved in load_saved_results(path)]
    assert loaded == [("a.mkv", 2), ("b.mkv", 2), ("b.mkv", 0)]


def test_unreadable_video_gives_a_result_with_an_error(tmp_path):
    (path := tmp_path / "empty.mp4").write_bytes(b"not a video")
    failed = BUILDER.score_video(*find_sources(path), score_brightness)
    assert (failed.path, failed.frame_count, failed.complete) == (str(path), 0, False)


def test_scores_without_pixels_are_evenly_spaced_over_the_duration():
    built = BUILDER.build_from_scores("features", np.repeat([0.0, 9.0, 0.0], 100), 30.0)
    assert [(event.start, event.end) for event in built.events] == [(10, 20)]
    assert built.scan.is_from_features
