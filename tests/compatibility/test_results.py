"""Results, verdict files, scores and evaluations."""

import csv
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import fastad
from fastad.core.result import merge_streams
from fastad.review.loading import load_results
from tests.compatibility import list_key_paths
from tests.stored.batch import load_model, run_evaluation, write_scores
from tests.support.serialization import read_json


@pytest.mark.usefixtures("release")
@pytest.mark.parametrize("name", ["cues", "paper", "run"])
def test_report_is_built_from_stored_results(name):
    problems = []
    fastad.report(f"{name}.jsonl", "report.html", on_problem=problems.append)
    html = Path("report.html").read_text("utf-8")
    assert problems == []
    assert read_json(f"{name}.jsonl")["events"][0]["reason"] in html
    assert ('id="video-0"' in html) == (name != "run")


@pytest.mark.parametrize("release", ["0.3.0"], indirect=True)
def test_results_have_the_stored_keys_in_order(release):
    result = fastad.detect("incident.mp4", load_model())
    added_keys = {"recording_id", "camera.id", "camera.name", "diagnostics"} | {
        f"{name}.{key}" for name in ("events", "near_misses") for key in ("id", "time")
    }
    keys = list_key_paths(json.loads(result.to_json()))
    assert [key for key in keys if key not in added_keys] == list_key_paths(read_json("cues.jsonl"))
    fields = json.loads(merge_streams([result, replace(result, gaps=[(1, 2)])]).to_json())
    (stream,) = fields["other_streams"]
    assert " ".join(stream) == (
        "stream frames duration camera threshold analysed gaps content_id normal_activity joined "
        "continued_until track trail recording_id"
    )
    assert stream["gaps"] == [{"start": 1, "end": 2}]


def test_path_that_is_not_utf_8_is_escaped_and_read_back(tmp_path):
    line = fastad.Result.from_error(path := "caf\xe9\udcff.mp4", "unreadable").to_json()
    assert line.startswith(r'{"path": "caf\u00e9\udcff.mp4", "frames": 0,')
    (tmp_path / "results.jsonl").write_text(line)
    assert [result.path for result in load_results(tmp_path / "results.jsonl")] == [path]


@pytest.mark.usefixtures("release")
def test_exported_verdict_suppresses_its_event():
    model = load_model()
    assert fastad.detect("incident.mp4", model).events
    updated_model = fastad.correct(model, "verdicts.csv", jobs=1).model
    assert fastad.detect("incident.mp4", updated_model).events == []


@pytest.mark.usefixtures("release")
def test_evaluation_has_the_stored_keys_and_values():
    actual, expected = json.loads(run_evaluation()), read_json("evaluation.json")
    assert list(actual) == list(expected | {"diagnostics": None})
    for key in ("auc", "eer", "ap"):
        assert actual[key] == pytest.approx(expected[key], abs=0.03)
    for key in ("pixel_auc", "videos", "videos_with_masks", "frames", "abnormal_frames", "errors"):
        assert actual[key] == expected[key]


@pytest.mark.usefixtures("release")
def test_scores_have_the_stored_columns_and_values():
    write_scores("new.csv")
    actual, expected = (
        np.array(list(csv.reader(Path(name).read_text().splitlines())))
        for name in ("new.csv", "scores.csv")
    )
    assert actual[0].tolist() == expected[0].tolist()
    assert actual[:, :3].tolist() == expected[:, :3].tolist()
    actual_scores, expected_scores = actual[1:, 3].astype(float), expected[1:, 3].astype(float)
    assert actual_scores == pytest.approx(expected_scores, rel=0.05, abs=0.05)
