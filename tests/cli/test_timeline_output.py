"""The text that `detect` prints for each camera."""

import json
import re
from dataclasses import replace
from datetime import datetime
from zoneinfo import ZoneInfo

import click
import pytest
from click.testing import CliRunner

import fastad
from fastad.cli import timeline_printer
from fastad.cli.batch import print_and_write_results
from fastad.cli.output_config import OutputConfig
from fastad.core.config import ScanConfig
from fastad.core.diagnostics import Diagnostic, DiagnosticCode
from fastad.core.normal_activity import NormalActivity
from fastad.core.quick_coverage import QuickCoverage, SampledRange
from fastad.store.database import open_index
from fastad.utils.timecodes import TimeRange
from tests.support.cli import run_cli
from tests.support.timeline_results import create_file_result


def print_results(items, top=None, columns=100):
    """Run a scan that yields the results in `items`, and raises or prints the other items."""

    def scan(progress):
        for item in items:
            if isinstance(item, BaseException):
                raise item
            elif isinstance(item, str):
                click.echo(item)
            else:
                yield item

    @click.command
    def command():
        names = ["input" for item in items if not isinstance(item, str)]
        print_and_write_results(scan, names, [], OutputConfig(), ScanConfig(top=top))

    return CliRunner(env={"COLUMNS": str(columns)}).invoke(command, catch_exceptions=False)


def test_camera_has_one_ranked_list_and_its_missing_footage():
    results = [
        create_file_result(0, peaks=[(5, 4), (20, 1)]),
        create_file_result(60, 30, [(7, 9)], error="the data ends inside a packet"),
        create_file_result(3600, peaks=[(1, 6)]),
    ]
    run = print_results(results)
    *lines, totals = run.stdout.splitlines()
    assert lines == [
        "ch01  2026-03-14 00:00:00 to 01:01:00, 2 min 30 s in 3 files",
        "ch01/ch01_*",
        "",
        " #  time      length  score  file                at  why",
        " 1  00:01:07   2.0 s    9.0  ch01_000060.mp4  00:07  fast",
        " 2  01:00:01   2.0 s    6.0  ch01_003600.mp4  00:01  fast",
        " 3  00:00:05   2.0 s    4.0  ch01_000000.mp4  00:05  fast",
        "",
        "Missing footage: 00:02:00 to 01:00:00 (58 min 00 s).",
        "Not scanned: 00:01:30 to 00:02:00 (30.0 s).",
        "1 file could be read only in part: ch01_000060.mp4.",
        "",
    ]
    assert totals.startswith("3 inputs, 2 min 30 s of footage, 1 incomplete, 3 events; done in")
    assert run.stderr == "error: ch01/ch01_000060.mp4: the data ends inside a packet\n"
    assert "9.0  *000060.mp4  00:07" in print_results(results, columns=50).stdout
    assert "1.0  ch01_000000.mp4  00:20  fast (under the" in print_results(results, top=4).stdout


def test_files_without_a_clock_are_listed_with_timecodes():
    results = [create_file_result(start, peaks=[(5, 4)], epoch=None) for start in (0, 900)]
    assert print_results(results).stdout.splitlines()[3:7] == [
        " #  file             start       length  score  why",
        " 1  ch01_000000.mp4  00:00:05.0   2.0 s    4.0  fast",
        " 2  ch01_000900.mp4  00:00:05.0   2.0 s    4.0  fast",
        "",
    ]


@pytest.mark.parametrize(
    ("hour", "expected"),
    [
        (22, ["22:30:05", "23:30:05"]),
        (23, ["2026-10-25 23:30:05", "2026-10-26 00:30:05"]),
        (2, ["02:30:05+02:00", "02:30:05+01:00"]),
    ],
)
def test_times_are_unambiguous(hour, expected):
    epoch = datetime(2026, 10, 25, hour, 30, tzinfo=ZoneInfo("Europe/Berlin"))
    results = [create_file_result(start, peaks=[(5, 4)], epoch=epoch) for start in (0, 3600)]
    rows = print_results(results).stdout.splitlines()[4:6]
    assert [row.split("  ")[1] for row in rows] == expected


def test_no_events_states_the_scope_and_the_normal_activity():
    results = [
        replace(
            create_file_result(start, 30, [(20, 1)], time_range=TimeRange(10, 30)),
            normal_activity=NormalActivity(5, 0),
            quick=QuickCoverage((SampledRange(10, 20, 2),)),
        )
        for start in (0, 0, 60)
    ]
    output = print_results(results).stdout
    assert "No events, but a quick scan can miss what is in view for under 2 s." in output
    assert "10.0 s of moving objects (25% of the time). Add --top 5" in output
    assert "Only 00:00:10.0 to 00:00:30.0 of each file was requested." in output
    assert "Only keyframes were decoded in 20.0 s (50%)." in output
    assert "Missing" not in output


def test_terminal_lists_the_first_events_unless_top_is_given(monkeypatch):
    results = [create_file_result(60 * index, peaks=[(5, 4 + index)]) for index in range(40)]
    assert print_results(results).stdout.count("fast") == 40
    monkeypatch.setattr(timeline_printer, "_is_terminal", lambda: True)
    output = print_results(results).stdout
    assert output.count("fast") == timeline_printer.MAX_TERMINAL_ROWS
    assert "15 more events with a score up to 18.0. --top 40" in output
    assert print_results(results, top=30).stdout.count("fast") == 30


def test_interrupted_scan_prints_finished_cameras_early_and_the_rest_as_partial():
    items = [
        create_file_result(0, camera="gate"),
        create_file_result(60, peaks=[(5, 4)], camera="gate", is_last=True),
        "SCANNING",
        create_file_result(0, camera="yard"),
        create_file_result(600, camera="yard"),
        KeyboardInterrupt(),
    ]
    run = print_results(items)
    gate_text, yard_text = run.stdout.split("SCANNING")
    assert run.exit_code == 1
    assert ("fast" in gate_text, "partial" in gate_text) == (True, False)
    assert "No events in the part that was read.\n\nThis list is partial" in yard_text
    assert "Only 4 of 5 inputs" in yard_text


def test_repeated_notices_are_counted():
    results = [create_file_result(60 * index) for index in range(10)]
    for index, result in enumerate(results):
        result.diagnostics += [
            Diagnostic(DiagnosticCode.FPS_ASSUMED, "assuming 25 fps"),
            Diagnostic(DiagnosticCode.RECORDING_GAP, f"no frames from {index} s"),
        ]
    assert print_results(results).stderr.splitlines() == [
        "note: ch01 (10 files): assuming 25 fps",
        "note: ch01/ch01_000000.mp4: no frames from 0 s",
        "note: ch01/ch01_000060.mp4: no frames from 1 s",
        "note: ch01/ch01_000120.mp4: no frames from 2 s",
        "note: ch01: 7 more like the last, which `detect --json` lists",
    ]


def test_control_characters_in_camera_and_file_names_are_escaped():
    camera = "a\n\x1b[2J\udcff"
    results = [create_file_result(s, peaks=[(5, 4)], camera=camera, error="x") for s in (0, 60)]
    output = print_results(results).stdout
    assert output.count("a\\n\\x1b[2J\\udcff") == 7
    assert "\x1b" not in output


def test_export_of_two_cameras_is_listed_selected_and_indexed(sample_directory, tmp_path):
    (directory := tmp_path / "export").mkdir()
    for camera in ("ch01", "ch02"):
        for name, time in [("incident", "080000"), ("normal", "090000")]:
            path = directory / f"{camera}_20260314_{time}.mp4"
            path.write_bytes((sample_directory / f"{name}.mp4").read_bytes() + camera.encode())
    (directory / "ch01_20260314_080012.mp4").touch()
    model_path = sample_directory / "scene.model"

    def run_detect(index_name, *options):
        index_path = tmp_path / index_name
        return run_cli("detect", directory, "--model", model_path, "--resume", index_path, *options)

    def read_stored_results(index_name):
        with open_index(tmp_path / index_name) as connection:
            return sorted(map(tuple, connection.execute("SELECT json FROM results")))

    first_text, second_text = run_detect("all").output.split("ch02  2026-03-14 08:00:00 to")
    assert "ch01_20260314_080012.mp4: the file is empty" in first_text
    assert "Missing footage: 08:00:32 to 09:00:00" in first_text
    assert "Not scanned: 08:00:12 to 08:00:32" in first_text
    assert "Missing footage: 08:00:12 to 09:00:00" in second_text
    assert re.search(r"32.0 s in 2 files, [1-9]\d* objects", second_text)
    records = map(json.loads, run_detect("top", "--top", 1, "--json").stdout.splitlines())
    assert [len(record["events"]) for record in records] == [1, 0, 0, 1, 0]
    assert read_stored_results("top") == read_stored_results("all") != []
    results = list(fastad.detect_all(directory, fastad.load(model_path), top=3))
    assert [result.scan.is_last_of_camera for result in results] == [0, 0, 1, 0, 1]
    assert [sum(len(r.events) for r in group) for group in (results[:3], results[3:])] == [3, 3]
