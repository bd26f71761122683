"""Output, exit status and error handling of the subcommands."""

import csv
import json
import os
import shutil
import subprocess
import sys
import wave

import pytest

import fastad
from fastad import demo
from tests.support.cli import run_cli


def parse_json_lines(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


@pytest.fixture(autouse=True)
def workspace(sample_directory, tmp_path, monkeypatch):
    shutil.copytree(sample_directory, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


def run_detect(*arguments):
    return run_cli("detect", *arguments, "--model", "scene.model")


def test_demo_detects_the_synthetic_anomaly():
    result = run_cli("demo", "-o", "demo.mp4", "--json")
    ((event,),) = [record["events"] for record in parse_json_lines(result)]
    assert result.exit_code == 0
    assert (event["start"], event["end"]) == pytest.approx(demo.CART_INTERVAL_SECONDS, abs=0.7)


def test_json_and_scores_match_python_api():
    result = run_detect("incident.mp4", "normal.mp4", "--json", "--scores", "s.csv")
    expected, _ = fastad.detect_all(["incident.mp4", "normal.mp4"], fastad.load("scene.model"))
    incident_record, normal_record = parse_json_lines(result)
    assert (result.exit_code, result.stderr, normal_record["events"]) == (0, "", [])
    expected_fields = {
        "path": "incident.mp4",
        "frames": 120,
        "duration": 12,
        "complete": True,
        "error": None,
    }
    assert (
        incident_record.items()
        >= (expected_fields | {"version": 1, "gaps": [], "notices": []}).items()
    )
    camera_id = expected.camera.id
    assert incident_record["camera"] == {
        "width": 320,
        "height": 240,
        "view": None,
        "id": camera_id,
        "name": os.path.basename(os.getcwd()),
    }
    (event,) = incident_record["events"]
    assert event.pop("trail") == list(map(list, expected.events[0].trajectory)) != []
    assert fastad.Event(**event | {"box": tuple(event["box"])}) == expected.events[0]
    with open("s.csv", newline="") as file:
        header, *rows = csv.reader(file)
    assert header == ["video", "frame", "time", "score", "v"]
    assert [row[0] for row in rows] == ["incident.mp4"] * 120 + ["normal.mp4"] * 200
    for column, values in enumerate([range(120), expected.times, expected.scores, expected.v], 1):
        assert [float(row[column]) for row in rows[:120]] == pytest.approx(list(values), abs=1e-4)


def test_table_lists_events_or_reports_none():
    lines = run_detect("incident.mp4").stdout.splitlines()
    assert lines[0].startswith("incident.mp4  12.0 s, scanned in")
    assert lines[1] == "120 frames read, 114 analyzed"
    assert lines[3].split() == ["#", "start", "length", "score", "box", "why"]
    assert lines[4].startswith(" 1  00:00:05.")
    assert run_detect("normal.mp4").stdout.splitlines()[-1].startswith("No events.")
    lines = run_detect("incident.mp4", "normal.mp4").stdout.splitlines()
    assert lines[3].startswith(" 1  incident.mp4  00:00:05.")
    assert lines[-1].startswith("2 inputs, 32.0 s of footage, 1 event; done in")


def test_table_shows_time_range_and_wall_clock_time():
    output = run_detect(
        "incident.mp4", "--start", "0:04", "--recorded-at", "2026-03-14 23:59:58"
    ).stdout
    assert output.startswith("incident.mp4  00:00:04.0 to 00:00:12.0, scanned in")
    assert " 1  2026-03-15 00:00:03  00:00:05." in output


def test_info_and_eval_describe_fitted_model(tmp_path):
    fit_result = run_cli(
        "fit", "normal.mp4", "-o", "m", "--method", "paper", "--lambda", 50, "-s", 8
    )
    assert (fit_result.exit_code, fit_result.stdout[:24]) == (0, "m  trained on 200 frames")
    assert "the training set is small" in fit_result.stderr
    (model_info,) = parse_json_lines(run_cli("info", "m", "--json"))
    assert (
        model_info["lambda"],
        model_info["s"],
        model_info["fps"],
        len(model_info["k_per_region"]),
    ) == (
        50,
        8,
        10,
        208,
    )
    output = run_cli("info", "m").stdout
    assert f"mean {model_info['k_mean']:.2f}, variance {model_info['k_variance']:.2f}" in output
    assert f"checking ratio   {model_info['checking_ratio']:.3f}" in output

    (tmp_path / "l.csv").write_text("video,first_frame,last_frame\nincident.mp4,51,89\n")
    command = ["eval", "incident.mp4", "normal.mp4", "--model", "m", "--labels", "l.csv"]
    (metrics,) = parse_json_lines(run_cli(*command, "--json"))
    assert min(metrics["auc"], metrics["ap"], 1 - metrics["eer"]) > 0.9
    assert f"frame AUC  {metrics['auc']:.3f}" in run_cli(*command).stdout
    partial_result = run_cli(*command, "missing.mp4", "--json")
    assert (partial_result.exit_code, parse_json_lines(partial_result)[0]["auc"]) == (
        1,
        metrics["auc"],
    )


@pytest.mark.parametrize(
    ("name", "expected_message"),
    [
        ("missing.avi", "No such file or directory"),
        ("empty.avi", "the file is empty"),
        ("noise.mp4", "not a video"),
        ("notes.txt", "not a video"),
        ("sound.wav", "no video stream"),
        ("directory", "contains no videos"),
    ],
)
def test_invalid_input_prints_one_error_and_other_inputs_are_processed(
    tmp_path, name, expected_message
):
    (tmp_path / "empty.avi").touch()
    (tmp_path / "noise.mp4").write_bytes(bytes(range(256)) * 40)
    (tmp_path / "notes.txt").write_text("Camera 3 faces the car park.\n" * 5000)
    (tmp_path / "directory").mkdir()
    with wave.open("sound.wav", "wb") as audio_file:
        audio_file.setparams((1, 2, 8000, 0, "NONE", ""))
        audio_file.writeframes(bytes(16_000))
    single_result, batch_result = (
        run_cli("detect", name),
        run_detect(name, "incident.mp4", "--json"),
    )
    fit_result = run_cli("fit", name, "normal.mp4", "-o", "m")
    for result in (single_result, batch_result, run_cli("fit", name, "-o", "never")):
        (line,) = result.stderr.splitlines()
        assert result.exit_code == 1
        assert line.startswith(f"error: {name}: ")
        assert expected_message in line
    assert [
        (record["complete"], record["frames"]) for record in parse_json_lines(batch_result)
    ] == [(False, 0), (True, 120)]
    assert expected_message in parse_json_lines(batch_result)[0]["error"]
    assert (single_result.stdout, fit_result.exit_code, fastad.load("m").training_frame_count) == (
        "",
        1,
        200,
    )
    assert not os.path.exists("never")


@pytest.mark.parametrize("command", [["info"], ["detect", "normal.mp4", "--model"]])
@pytest.mark.parametrize("path", ["scene.model", "missing.model", "normal.mp4", "."])
def test_invalid_model_prints_one_error(command, path):
    os.truncate("scene.model", 5000)
    result = run_cli(*command, path)
    (line,) = result.stderr.splitlines()
    assert (result.exit_code, result.stdout) == (1, "")
    assert line.startswith(f"error: {path}: ")


@pytest.mark.parametrize(
    "arguments",
    [
        "detect",
        "detect normal.mp4 --top 0",
        "detect normal.mp4 --fps nan",
        "detect normal.mp4 --method magic",
        "detect normal.mp4 --model scene.model --lambda 5",
        "detect normal.mp4 --model scene.model --scores scene.model",
        "detect normal.mp4 --scores ./normal.mp4",
        "detect normal.mp4 --model scene.model --grid 2",
        "detect normal.mp4 --model scene.model --method paper",
        "detect normal.mp4 --method paper --false-alarms 1",
        "detect normal.mp4 --false-alarms 0",
        "detect normal.mp4 --watch 1,2,3",
        "detect normal.mp4 --model scene.model --ignore 0,0,320,240",
        "fit normal.mp4 -o m --method paper --grid 2",
        "fit normal.mp4 -o m --ignore missing.png",
        "fit normal.mp4",
        "fit -o incident.mp4 normal.mp4",
        "fit normal.mp4 -o .",
        "demo -o normal.mp4",
        "detect normal.mp4 --start 1:75",
        "detect normal.mp4 --start 10 --end 5",
        "detect normal.mp4 --recorded-at yesterday",
        "detect normal.mp4 --report incident.mp4",
        "detect normal.mp4 --report same --scores same",
        "detect normal.mp4 --clips scene.model",
        "detect normal.mp4 --draw",
        "detect normal.mp4 --verdicts v.csv",
        "report r.jsonl",
        "fit -o m",
        "fit normal.mp4 --model scene.model -o m",
        "fit --verdicts v.csv -o m",
        "fit --model scene.model --verdicts v.csv -o scene.model",
    ],
)
def test_usage_error_exits_2_and_changes_no_file(tmp_path, arguments):
    original_contents = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert run_cli(*arguments.split()).exit_code == 2
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == original_contents


def test_info_shows_fitted_roi_and_false_alarm_rate():
    fit_result = run_cli(
        "fit", "normal.mp4", "-o", "m", "--false-alarms", 1, "--watch", "0,120,320,120"
    )
    assert "1 false alarms an hour is extrapolated" in fit_result.stderr
    output = run_cli("info", "m").stdout
    assert "1 per hour" in output
    assert "320x120 at 0,120, grid 1, 50% of the frame included" in output
    assert "No events" in run_cli("detect", "incident.mp4", "--model", "m").stdout


def test_view_is_named_and_model_notices_print_once():
    result = run_cli("detect", "normal.mp4", "incident.mp4")
    assert result.stdout.count("trained on the 2 files of view 1") == 1
    assert result.stderr.count("extrapolated") == 1


def test_missing_output_directory_fails_before_scan():
    result = run_detect("incident.mp4", "--scores", "nowhere/s.csv")
    assert (result.exit_code, result.stdout) == (1, "")


def test_failed_run_preserves_existing_scores_file(tmp_path):
    (tmp_path / "s.csv").write_text("old")
    assert run_detect("typo.mp4", "--scores", "s.csv").exit_code == 1
    assert (tmp_path / "s.csv").read_text() == "old"


@pytest.mark.parametrize(
    "name", ["[bold]庭 é.mp4", 'a,"b".mp4', "=1+1.mp4", "rtsp:cam%03d.mp4", "a\n\x1b[2J.mp4"]
)
def test_special_characters_in_file_names_are_preserved_or_escaped(name):
    os.rename("incident.mp4", name)
    (record,) = parse_json_lines(run_detect(name, "--json", "--scores", "s.csv"))
    assert record["path"] == (f"./{name}" if name[0] == "=" else name)
    with open("s.csv", newline="", encoding="utf-8") as file:
        assert {row["video"] for row in csv.DictReader(file)} == {record["path"]}
    assert name.replace("\n\x1b", "\\n\\x1b") in run_detect(name).stdout.splitlines()[0]


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
def test_progress_bar_is_drawn_on_tty():
    master_fd, slave_fd = os.openpty()
    command = [sys.executable, "-m", "fastad", "detect", "incident.mp4", "--json"]
    env = os.environ | {"TERM": "xterm", "COLUMNS": "100"}
    process = subprocess.run(command, stdout=subprocess.PIPE, stderr=slave_fd, env=env, check=True)
    output = os.read(master_fd, 2**16)
    os.close(master_fd)
    os.close(slave_fd)
    assert b"incident.mp4  training" in output
    assert json.loads(process.stdout)["frames"] == 120


def test_help_imports_no_heavy_dependency():
    command = [sys.executable, "-X", "importtime", "-m", "fastad", "detect", "--help"]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    imported_modules = {line.split("|")[-1].strip() for line in process.stderr.splitlines()}
    assert "click" in imported_modules
    assert not imported_modules & {"numpy", "av", "rich", "scipy"}
