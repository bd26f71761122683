"""Options of `fastad watch`: repeated values, and usage errors that contain no secret."""

import json
import shutil
from dataclasses import replace

import pytest

from tests.support.cli import run_cli

TOKEN = "T0KENT0KEN"


@pytest.mark.parametrize(
    "arguments",
    [
        "watch a.mp4 --webhook https:/127.0.0.1/{}",
        "watch a.mp4 --webhook http://me:1/{}@127.0.0.1",
        "watch a.mp4 --webhook http://me:p@{}/x@127.0.0.1",
        "watch a.mp4 --webhook 127.0.0.1/{}",
        "watch a.mp4 --webhookhttps://127.0.0.1/{}",
        "watch a.mp4 --webhook:https://127.0.0.1/{}",
        "watch a.mp4 -webhook=https://127.0.0.1/{}",
        "watch a.mp4 --mqtt mqtt://127.0.0.1/a?password={}",
        "watch a.mp4 --timeout https://127.0.0.1/hooks/{}",
        "watch a.mp4 --speed=127.0.0.1/hooks/{}",
        "watch a.mp4 --method https://127.0.0.1/a?{}",
        "watch a.mp4 --clips https://127.0.0.1/hooks/{}",
        "watch a.mp4 --state mqtt://me:{}@127.0.0.1",
        "https://127.0.0.1/hooks/{}",
        "--webhookhttps://127.0.0.1/{} watch",
        "info a.model https://127.0.0.1/hooks/{}",
    ],
)
def test_usage_error_contains_no_sink_secret(arguments, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = run_cli(*arguments.format(TOKEN).split())
    assert result.exit_code in (1, 2)
    assert TOKEN.lower() not in result.output.lower()
    assert not any(tmp_path.iterdir())


def test_empty_webhook_url_is_a_usage_error(invoke_watch):
    assert invoke_watch("--webhook", "").exit_code == 2


def test_repeated_models_pair_with_the_cameras(invoke_watch, sample_directory, model, tmp_path):
    replace(model, threshold=1e6).save(insensitive_model_path := tmp_path / "other.model")
    second_camera = [sample_directory / "incident.mp4", "--name", "first", "--name", "second"]
    for options, expected in (
        ([], {"first", "second"}),
        (["--model", insensitive_model_path], {"first"}),
    ):
        result = invoke_watch(*second_camera, *options)
        assert {json.loads(payload)["source"] for payload in result.stdout.splitlines()} == expected
    result = invoke_watch("--model", insensitive_model_path)
    assert result.exit_code == 2
    assert "cameras: 1, models: 2" in result.stderr


@pytest.mark.parametrize(
    "arguments",
    [
        "watch a.mp4 b.mp4 --false-alarms 1 --false-alarms 2",
        "watch a.mp4 --clips a --clips=b",
        "detect a.mp4 --model a --model b",
        "fit a.mp4 -o a --output b",
    ],
)
def test_single_valued_option_rejects_two_values(arguments):
    result = run_cli(*arguments.split())
    assert result.exit_code == 2
    assert "takes one value" in result.stderr


def test_single_valued_option_accepts_the_same_value_twice(invoke_watch):
    assert invoke_watch("--speed", "inf", "--json", "--json").exit_code == 0


@pytest.mark.parametrize(
    "arguments",
    [
        "ftp://me:s3cret@127.0.0.1/a",
        "a.mp4 --webhook me:s3cret@127.0.0.1",
        "a.mp4 --webhook http://me:s3cret/@127.0.0.1",
        "a.mp4 --mqtt mqtt://me:s3cret@127.0.0.1/a/+",
        "a.mp4 --name one --name two",
        "a.mp4 --draw",
        "a.mp4 --speed nan",
        "a.mp4 --timeout 0",
        "a.mp4 --model scene.model --warm-up 60",
        "a.mp4 --model rtsp://me:s3cret@127.0.0.1/a",
        "a.mp4 --lead rtsp://me:s3cret@127.0.0.1/a",
    ],
)
def test_usage_error_contains_no_password(sample_directory, tmp_path, monkeypatch, arguments):
    shutil.copy(sample_directory / "scene.model", tmp_path)
    monkeypatch.chdir(tmp_path)
    result = run_cli("watch", *arguments.split())
    assert result.exit_code == (1 if "--model rtsp" in arguments else 2)
    assert "s3cret" not in result.output


def test_detect_error_contains_no_password():
    result = run_cli("detect", "rtsp://me:s3cret@127.0.0.1/a", "--json")
    assert "fastad watch" in json.loads(result.stdout)["error"]
    assert "s3cret" not in result.output
