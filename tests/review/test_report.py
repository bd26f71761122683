"""Browser tests of the HTML report, and loading of results files."""

import json
import re
import shutil
from dataclasses import replace
from datetime import datetime

import numpy as np
import pytest
from selenium.webdriver import Keys

import fastad
from fastad.core.result import assign_start_time
from fastad.labels.verdicts import read_verdicts
from fastad.review import report as report_module
from fastad.review import report_items, report_media
from tests.support.cli import run_cli
from tests.support.media import write_video
from tests.support.report_pages import read_heat_map

MARKUP_FILE_NAME = """=<img src=x onerror=alert(1)>{{7*7}}"&amp;',<!--<script>é.mp4"""


@pytest.fixture(scope="module")
def report_directory(tmp_path_factory, sample_directory, incident_frames):
    """Results and a report with three events, an eventless, a truncated and an empty file."""
    directory = tmp_path_factory.mktemp("report")
    write_video(
        directory / MARKUP_FILE_NAME, np.concatenate([incident_frames, incident_frames[::-1]])
    )
    write_video(directory / "cut.avi", incident_frames, codec="mjpeg", pix_fmt="yuvj420p")
    (directory / "cut.avi").write_bytes(
        (data := (directory / "cut.avi").read_bytes())[: len(data) * 7 // 8]
    )
    shutil.copy(sample_directory / "normal.mp4", directory)
    (directory / "empty.mp4").touch()
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(directory)
        names = [MARKUP_FILE_NAME, "cut.avi", "normal.mp4", "empty.mp4"]
        cli_result = run_cli(
            "detect",
            *names,
            "--model",
            sample_directory / "scene.model",
            "--json",
            "--report",
            "r.html",
        )
    (directory / "r.jsonl").write_text(cli_result.stdout)
    return directory


def read_ranked_events(report_directory):
    records = map(json.loads, (report_directory / "r.jsonl").read_text().splitlines())
    events = [(record["path"], event) for record in records for event in record["events"]]
    return sorted(events, key=lambda pair: -pair[1]["score"])


def test_report_ranks_events_with_thumbnail_box_and_preview(browser, report_directory):
    events = read_ranked_events(report_directory)
    with browser.open_page(report_directory / "r.html") as page:
        assert len(events) == 3
        assert page.get_texts("li .score") == [f"{e['score']:.1f}" for _, e in events]
        assert page.get_texts("li .source") == [path for path, _ in events]
        assert page.get_text("#reason") == events[0][1]["reason"]
        page.play_preview()
        assert page.find("li img").get_property("naturalWidth") == 320
        (left, top, width, _), (x, y, *_) = page.get_bounds("li img"), page.get_bounds("li .box")
        box_position = [(x - left) * 320 / width, (y - top) * 320 / width]
        assert box_position == pytest.approx(events[0][1]["box"][:2], abs=2)


def test_report_escapes_markup_in_user_text(browser, report_directory, tmp_path):
    record = json.loads((report_directory / "r.jsonl").read_text().splitlines()[0])
    markup = "</script></title><script>alert(1)</script>\udcff"
    record |= {"path": markup, "error": markup, "notices": [markup]}
    record["events"][0]["reason"] = markup
    (tmp_path / "r.jsonl").write_text(json.dumps(record))
    fastad.report(tmp_path / "r.jsonl", tmp_path / "r.html")
    for path, name in ((report_directory, MARKUP_FILE_NAME), (tmp_path, markup[:-1])):
        with browser.open_page(path / "r.html") as page:
            assert name in page.get_text(".source, #coverage")
            assert path != tmp_path or name in page.get_text("#file")
            assert page.get_texts("img[src=x]") == []


def test_report_lists_unscanned_ranges(browser, report_directory):
    with browser.open_page(report_directory / "r.html") as page:
        assert "2 not in full" in page.get_text("header")
        cut_text, empty_text = page.get_texts(".incomplete-file")
        assert re.fullmatch("cut.avi: .*no readable frames from .* to 00:00:12.0", cut_text)
        assert empty_text == "empty.mp4: the file is empty"


def test_keyboard_verdicts_persist_across_reload_and_export(browser, report_directory, tmp_path):
    with browser.open_page(report_directory / "r.html") as page:
        page.press_keys(f"i{Keys.ARROW_RIGHT}nunkki")
        page.reload()
        assert page.get_texts("li .verdict") == ["incident", "", "normal"]
        assert page.get_text("#reviewed-count") == "2 of 3 reviewed"
        page.choose_option("#verdict-filter", "Not reviewed")
        page.press_keys("n")
        assert page.get_text(".viewer-message") == "Every event is reviewed."
        page.export_verdicts(tmp_path / "v.csv")
    verdicts = {
        (v.video_path, round(v.time_range.start, 1)): v.is_normal
        for v in read_verdicts(tmp_path / "v.csv")
    }
    assert [verdicts[path, e["start"]] for path, e in read_ranked_events(report_directory)] == [
        False,
        True,
        True,
    ]

    cli_result = run_cli(
        "report",
        report_directory / "r.jsonl",
        "-o",
        tmp_path / "r.html",
        "--verdicts",
        tmp_path / "v.csv",
    )
    assert cli_result.exit_code == 0
    with browser.open_page(tmp_path / "r.html") as page:  # with empty storage
        assert page.get_texts("li .verdict") == ["incident", "normal", "normal"]
        assert len(page.get_texts("li img")) == 3


def test_threshold_slider_updates_list_and_heat_map(browser, report_directory):
    with browser.open_page(report_directory / "r.html") as page:
        heat_map = read_heat_map(page)
        upper_half, lower_half = np.array_split(heat_map, 2)
        assert (np.count_nonzero(upper_half) > 200, (lower_half > 60).any()) == (True, False)
        page.find("#threshold").send_keys(Keys.HOME)
        assert len(page.get_texts("li")) > 3
        page.find("#threshold").send_keys(Keys.END)
        assert (page.get_text("#event-count"), read_heat_map(page).any()) == ("0 events", False)
        page.click("#reset")
        assert page.get_text("#event-count") == "3 events"


def test_report_lists_events_without_its_script(browser, report_directory, tmp_path):
    html = (report_directory / "r.html").read_text()
    (tmp_path / "r.html").write_text(re.sub("(?s)<script>.*</script>", "", html))
    with browser.open_page(tmp_path / "r.html") as page:
        assert (len(page.get_texts("li img")), page.is_on_screen("li img")) == (3, True)
        assert not page.find("#viewer").is_displayed()


def test_viewer_explains_missing_events_and_previews(
    browser, model, normal_frames, incident_frames, tmp_path
):
    fastad.report(fastad.detect(normal_frames[:1].repeat(20, 0), model), tmp_path / "quiet.html")
    with browser.open_page(tmp_path / "quiet.html") as page:
        assert "No events in what was scanned" in page.get_text(".viewer-message")
        assert "Activity taken as normal: 0.0 s of moving" in page.get_text("#no-events")
    problems = []
    fastad.report(
        fastad.detect(incident_frames, model), tmp_path / "r.html", on_problem=problems.append
    )
    with browser.open_page(tmp_path / "r.html") as page:
        assert problems[0].cause.removeprefix("no pictures") in page.get_text(".viewer-message")


def test_report_respects_size_limits_and_notes_omitted_events(
    sample_directory, model, tmp_path, monkeypatch
):
    monkeypatch.setattr(report_module, "MAX_REPORT_BYTES", 350_000)
    monkeypatch.setattr(report_items, "MAX_PREVIEWS", 10)
    monkeypatch.setattr(report_media, "MAX_PREVIEWS", 10)
    monkeypatch.setattr(report_items, "_MAX_LISTED_EVENTS", 12)
    result, notes = fastad.detect(sample_directory / "incident.mp4", model), []
    results = [
        assign_start_time(replace(result, near_misses=[]), datetime(2026, 3, 14, hour))
        for hour in range(15)
    ]
    fastad.report(results, tmp_path / "r", on_note=notes.append)
    page = (tmp_path / "r").read_bytes()
    assert (len(page) <= 350_000, page.count(b"<li"), page.count(b'id="video-')) == (True, 13, 10)
    assert notes[0] == "only the highest-scoring 12 of 15 events are listed"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_report_reads_windows_encodings(report_directory, encoding, tmp_path):
    lines = (report_directory / "r.jsonl").read_text().replace("\n", "\r\n\r\n")
    (report_directory / f"{encoding}.jsonl").write_bytes(lines.encode(encoding))
    for name in ("r", encoding):
        assert (
            run_cli("report", report_directory / f"{name}.jsonl", "-o", tmp_path / name).exit_code
            == 0
        )
    assert (tmp_path / "r").read_bytes() == (tmp_path / encoding).read_bytes()


@pytest.mark.parametrize(
    ("corrupt_text", "cause"),
    [
        (lambda text: text[:-20], "line 4: invalid results"),
        (lambda text: "[1]", "line 1: invalid results"),
        (lambda text: text.replace('"score": ', '"score": NaN, "x": '), "line 1: invalid results"),
        (
            lambda text: text.replace('"width": ', '"width": 1e300, "x": '),
            "line 1: invalid results",
        ),
        (lambda text: text.replace('"version": 1', '"version": 2'), "needs a newer fastad"),
    ],
)
def test_invalid_results_give_one_line_error(report_directory, tmp_path, corrupt_text, cause):
    (tmp_path / "r.jsonl").write_text(corrupt_text((report_directory / "r.jsonl").read_text()))
    cli_result = run_cli("report", tmp_path / "r.jsonl", "-o", tmp_path / "r.html")
    (line,) = cli_result.stderr.splitlines()
    assert (cli_result.exit_code, cause in line, (tmp_path / "r.html").exists()) == (1, True, False)
