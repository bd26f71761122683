"""Tests that the files which each release stored still open, with the same meaning."""

import json
from pathlib import Path

import pytest

STORED_DIRECTORY = Path(__file__).parents[1] / "stored"
RELEASES = sorted(path.name for path in STORED_DIRECTORY.glob("*.*.*"))


def assert_matches_stored(result, name):
    """Assert that `result` has the scores and events of the results file `name`.jsonl."""
    expected, actual = json.loads(Path(f"{name}.jsonl").read_text()), json.loads(result.to_json())
    assert actual.keys() >= expected.keys()
    assert (actual["frames"], actual["threshold"]) == (expected["frames"], expected["threshold"])
    assert actual["track"]["scores"] == pytest.approx(
        expected["track"]["scores"], rel=0.05, abs=0.05
    )
    assert len(actual["events"]) == len(expected["events"]) > 0
    for actual_event, expected_event in zip(actual["events"], expected["events"], strict=True):
        assert (actual_event["start"], actual_event["end"]) == pytest.approx(
            (expected_event["start"], expected_event["end"]), abs=0.2
        )
        assert actual_event["cue"] == expected_event.get(
            "cue", actual_event["cue"]
        )  # absent at the time of model format 1


def list_key_paths(value, prefix=""):
    """Return the dotted path of each distinct key in a JSON value, in the order of the text."""
    paths = []
    if isinstance(value, dict):
        for key, item in value.items():
            paths += [prefix + key, *list_key_paths(item, f"{prefix}{key}.")]
    elif isinstance(value, list):
        paths = [path for item in value for path in list_key_paths(item, prefix)]
    return list(dict.fromkeys(paths))
