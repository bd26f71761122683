"""Persistence of marks in the browser's localStorage across regenerated reports."""

import os

import pytest

import fastad
from fastad.labels.verdicts import read_verdicts
from tests.support.numbered_video import create_result, write_numbered_video, write_verdicts

VERDICT_LABELS = "#events li .verdict"
EVENT_RANGES = [(2, 4), (8, 10), (14, 16)]


@pytest.fixture
def page(browser, tmp_path, monkeypatch):
    """An open report of a.mp4, with an event in each of EVENT_RANGES."""
    monkeypatch.chdir(tmp_path)
    write_numbered_video("a.mp4", 200)
    fastad.report(create_result("a.mp4", 200, *EVENT_RANGES), "r.html", jobs=1)
    with browser.open_page(tmp_path / "r.html") as page:
        yield page


def reload_report(page, name, event_ranges, **options):
    fastad.report(create_result(name, 200, *event_ranges), "r.html", jobs=1, **options)
    page.reload()


def export_verdicts(page):
    page.export_verdicts("export.csv")
    return [
        (v.video_path, v.time_range.start, v.time_range.end, v.label)
        for v in read_verdicts("export.csv")
    ]


def test_marks_follow_content_id_across_rescans_and_renames(page):
    page.press_keys("nin")
    os.rename("a.mp4", "b.mp4")
    reload_report(page, "b.mp4", [(1.5, 5, 3), (8.2, 8.8), (9.2, 9.8), (18, 19)])
    assert page.get_texts(VERDICT_LABELS) == ["normal", "incident", "incident", ""]
    page.press_keys("jn")
    assert page.get_texts(VERDICT_LABELS) == ["normal", "normal", "incident", ""]
    assert [row[1:] for row in export_verdicts(page)] == [
        (2, 4, "normal"),
        (8.2, 8.8, "normal"),
        (9.2, 9.8, "incident"),
        (14, 16, "normal"),
    ]
    expected_id = create_result("b.mp4", 1).recording.content_id
    assert {verdict.content_id for verdict in read_verdicts("export.csv")} == {expected_id}
    write_numbered_video("a.mp4", 200, first_number=1000)
    reload_report(page, "a.mp4", EVENT_RANGES)
    assert page.get_texts(VERDICT_LABELS) == ["", "", ""]


@pytest.mark.parametrize(
    ("button", "expected"),
    [("#use-file", ["incident", "normal", "normal"]), ("#use-browser", ["normal", "", "normal"])],
)
def test_conflicts_with_verdict_file_are_shown_until_resolved(page, button, expected):
    page.press_keys("nikujn")
    labels = ["incident", "normal", "normal"]
    rows = [
        ("a.mp4", *event_range, label)
        for event_range, label in zip(EVENT_RANGES, labels, strict=True)
    ]
    verdicts = write_verdicts("v.csv", *rows, ("a.mp4", 18, 19, "incident"))
    reload_report(page, "a.mp4", EVENT_RANGES, verdicts=verdicts)
    assert "conflicts with 2 marks" in page.get_text("#conflicts")
    assert "incident in the verdict file, normal in" in page.get_text("#conflict")
    assert page.get_texts(VERDICT_LABELS) == labels
    assert len(page.get_texts("li.conflicting")) == 2
    page.click(button)
    page.reload()
    assert not page.find("#conflicts").is_displayed()
    assert page.get_texts(VERDICT_LABELS) == expected
    assert [row[3] for row in export_verdicts(page)] == [*filter(None, expected), "incident"]


def test_marks_of_release_0_2_0_are_imported(page):
    legacy_marks = {"2.2 3.8 9": "normal", "8 10 5.5": "incident", "14.1 16 4.2": "normal"}
    for key, verdict in legacy_marks.items():
        page.evaluate("localStorage.setItem(...arguments)", f"fastad {key} a.mp4", verdict)
    page.reload()
    assert page.get_texts(VERDICT_LABELS) == ["normal", "incident", ""]
    assert "1 mark" in page.get_text("#legacy")
    page.click("#import-legacy")
    page.press_keys("u")
    page.reload()
    assert page.get_texts(VERDICT_LABELS) == ["", "incident", "normal"]
    assert not page.find("#legacy").is_displayed()
