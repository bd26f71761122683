"""The report's filters, timelines and clock times. See `write_three_camera_report`."""

import json
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest
from selenium.webdriver import Keys

import fastad
from fastad.core.events import assign_label
from fastad.core.recording import Camera
from fastad.core.result import assign_start_time
from fastad.labels.verdicts import read_verdicts
from tests.support.media import write_video
from tests.support.report_pages import ZONE, create_recording, read_heat_map

EXTENT_SECONDS = 205  # from 23:59:00 to 00:02:25
FULL_RANGE_TEXT = "2026-03-14 23:59:00 to 2026-03-15 00:02:25"


def get_canvas_selector(camera_number):
    return f".camera:nth-child({camera_number}) .timeline canvas"


def get_period(page):
    return page.get_value("#period-start"), page.get_value("#period-end")


@pytest.mark.slow
def test_camera_filter_narrows_list_counts_and_keys(each_page):
    page = each_page
    page.choose_option("#camera-filter", "ch4")
    assert page.get_texts("li .source") == ["ch4", "ch4"]
    assert page.get_texts(".camera h2") == ["ch4"]
    assert page.get_texts("#event-count, #reviewed-count") == ["0 of 2 reviewed", "2 of 7 events"]
    page.press_keys("jjj")
    assert page.get_text("#start-time") == "2026-03-15 00:01:05"
    page.click("#clear-filters")
    assert page.get_texts(".camera h2") == ["ch1", "ch4", "yard"]
    assert page.get_text("#event-count") == "7 events"


def test_dragged_period_filters_all_cameras_and_keeps_hidden_marks(laptop_page, tmp_path):
    page = laptop_page
    page.press_keys("i")
    assert read_heat_map(page)[28, 4]
    page.drag(get_canvas_selector(1), (100 / EXTENT_SECONDS, 0.5), (0.7, 0.5), (0.999, 0.5))
    assert get_period(page) == ("2026-03-15 00:00:40", "2026-03-15 00:02:25")
    assert len(set(page.get_texts(".visible-range"))) == 1
    assert page.get_texts("li .source") == ["ch1", "ch4", "yard"]
    assert page.get_texts(".camera .count") == ["1", "1", "1"]
    assert (read_heat_map(page)[28, [4, 28]] > 0).tolist() == [False, True]
    page.press_keys("n")
    verdicts = read_verdicts(page.export_verdicts(tmp_path / "v.csv"))
    assert [(v.time_range.start, v.label) for v in verdicts] == [(5, "incident"), (15, "normal")]
    page.click("#clear-period")
    assert (get_period(page), page.get_text("#event-count")) == (("", ""), "7 events")


@pytest.mark.slow
def test_zoom_buttons_and_keys_set_the_period(each_page):
    page = each_page
    page.click(".zoom [value=in]")
    assert page.get_text("#event-count") == "4 of 7 events"
    if page.pointer_type == "touch":
        page.drag(get_canvas_selector(1), (0.95, 0.5), (0.8, 0.5), (0.5, 0.5), (0.05, 0.5))
    else:
        page.click(".zoom [value=later]", repeat_count=2)
    assert "2026-03-15 00:01:05" in page.get_text("ol")
    page.press_keys("0")
    assert page.get_texts(".visible-range") == [FULL_RANGE_TEXT] * 3
    page.press_keys("++" + Keys.ESCAPE)
    assert page.get_text("#event-count") == "7 events"


@pytest.mark.slow
def test_pinch_sets_the_period(phone_page):
    phone_page.spread_fingers(get_canvas_selector(1))
    assert phone_page.get_texts("li .source") == ["ch4"]


@pytest.mark.slow
def test_typed_period_zooms_the_timelines(laptop_page):
    page = laptop_page
    page.fill("#period-start", "23:59:30")
    page.fill("#period-end", "0:01:30")
    assert page.get_texts(".visible-range")[2] == "2026-03-14 23:59:30 to 2026-03-15 00:01:30"
    assert page.get_texts("li .source") == ["ch1", "ch4"]
    for text, expected in [
        ("noon", "Write a time"),
        ("2026-02-30", "Write"),
        ("2025-01-01", "from"),
    ]:
        page.fill("#period-end", text)
        assert expected in page.get_text("#period-error")
    page.fill("#period-end", "")
    page.fill("#period-start", "2026-03-15 00:02:23")
    assert page.get_text(".viewer-message") == "No events for this camera and period."


@pytest.mark.slow
def test_order_by_time_interleaves_cameras(laptop_page):
    laptop_page.choose_option("#order", "By time")
    expected = ["yard", "ch1", "ch4", "ch1", "ch4", "ch1", "yard"]
    assert laptop_page.get_texts("li .source") == expected
    laptop_page.press_keys("j")
    assert laptop_page.get_text("#start-time") == "2026-03-14 23:59:05"


@pytest.mark.slow
def test_wheel_scrolls_the_page_and_zooms_only_with_control(laptop_page):
    page = laptop_page
    page.turn_wheel(get_canvas_selector(1), -200, with_control=True)
    page.wait_for("document.querySelector('#period-start').value")
    period = get_period(page)
    page.turn_wheel(get_canvas_selector(1), 100)
    page.wait_for("scrollY > 0")
    assert get_period(page) == period


@pytest.mark.slow
def test_peak_on_third_camera_plays_on_screen(each_page):
    page = each_page
    page.evaluate(
        "window.matchMedia = () => ({matches: false})"
    )  # no preference for reduced motion
    page.click(get_canvas_selector(3), (201 / EXTENT_SECONDS, 0.3))
    assert page.get_texts("#camera-name, #start-time") == ["yard", "2026-03-15 00:02:20"]
    assert page.get_texts(".camera h2") == ["ch1", "ch4", "yard"]
    assert page.is_on_screen("video")
    page.wait_for("document.querySelector('video').currentTime > 0")


@pytest.mark.slow
def test_peaks_below_the_threshold_open(laptop_page):
    page = laptop_page
    page.click(get_canvas_selector(3), (186 / EXTENT_SECONDS, 0.4))
    assert page.get_text("#score") == "2.5, under the scan's threshold"
    assert page.get_text("#event-count") == "8 events"
    page.click(get_canvas_selector(2), (5 / EXTENT_SECONDS, 0.6))
    assert page.get_texts("#start-time, #score") == ["2026-03-14 23:59:05", "50% of the threshold"]
    assert page.get_text("#file").endswith("3.mp4 at 00:00:05.0")
    assert not page.find("[data-mark=normal]").is_enabled()


@pytest.mark.slow
def test_lowering_the_threshold_hides_no_event_of_top(browser, tmp_path):
    result = create_recording(tmp_path / "a.mp4", "a", None, (2, 3), (8, 9), (14, 15), (20, 21))
    events = [replace(e, score=s) for e, s in zip(result.events, (4, 2, 1, 0.5), strict=True)]
    result.events, result.near_misses = events[:3], events[3:]
    fastad.report(result, tmp_path / "r.html", jobs=1)
    with browser.open_page(tmp_path / "r.html") as page:
        page.click("#threshold", (0.7, 0.5))
        assert page.get_text("#event-count") == "3 events"
        page.find("#threshold").send_keys(Keys.HOME)
        assert page.get_text("#event-count") == "4 events"


@pytest.mark.slow
def test_label_filter_narrows_the_list(browser, tmp_path):
    result = create_recording(tmp_path / "a.mp4", "a", None, (2, 3), (8, 9), (14, 15))
    result.events = list(map(assign_label, result.events, ["bus", "person", None], strict=True))
    fastad.report(result, tmp_path / "r.html", jobs=1)
    with browser.open_page(tmp_path / "r.html") as page:
        page.choose_option("#label-filter", "Person")
        assert page.get_text("#event-count") == "1 of 3 events"
        assert page.get_text("#reason").lower().startswith("person: ")
        page.click("#clear-filters")
        assert page.get_text("#event-count") == "3 events"


def test_missing_footage_is_stated_in_clock_times(laptop_page):
    assert "nothing left out" not in laptop_page.get_text("header")
    assert "6 min 20 s missing" in laptop_page.get_text("header")
    expected = "Missing footage: 2026-03-14 23:59:50 to 2026-03-15 00:02:00 (2 min 10 s)."
    assert expected in laptop_page.get_texts("#coverage .warning")


@pytest.mark.slow
def test_times_follow_the_cameras_daylight_saving_change(browser, tmp_path):
    result = create_recording(tmp_path / "a.mp4", "a", "2026-03-29T01:59:50", (2, 4), (15, 17))
    fastad.report(result, tmp_path / "r.html", jobs=1)
    with browser.open_page(tmp_path / "r.html") as page:
        assert page.get_text(".visible-range") == "2026-03-29 01:59:50 to 03:00:15"
        page.click(get_canvas_selector(1), (16.5 / 25, 0.5))
        assert page.get_texts("#start-time, .readout") == [
            "2026-03-29 03:00:05",
            "2026-03-29 03:00:06",
        ]
        assert page.get_text("#position").startswith("2026-03-29 03:00:0")
        page.fill("#period-start", "3:00")
        assert page.get_text("#event-count") == "1 of 2 events"


@pytest.mark.slow
def test_period_of_a_camera_without_a_clock_excludes_other_cameras(browser, tmp_path):
    results = [create_recording(tmp_path / f"{n}.mp4", n, None, (2, 4), (20, 22)) for n in "ab"]
    fastad.report(results, tmp_path / "r.html", jobs=1)
    with browser.open_page(tmp_path / "r.html") as page:
        page.drag(get_canvas_selector(2), (0.6, 0.5), (0.8, 0.5), (0.999, 0.5))
        assert page.get_texts("#camera-name, #start-time") == ["b", "00:00:20.0"]
        assert page.get_texts(".camera .count") == ["0", "1"]
        page.choose_option("#camera-filter", "a")
        page.fill("#period-end", "0:10")
        assert page.get_texts("li .item-time") == ["00:00:02.0 · 2.0 s"]


def test_event_of_overlapping_files_is_listed_once(tmp_path):
    results = [
        create_recording(tmp_path / "a.mp4", "a", "2026-03-14T08:00:00", (20, 22)),
        create_recording(tmp_path / "b.mp4", "a", "2026-03-14T08:00:15", (5, 7)),
    ]
    fastad.report(results, tmp_path / "r.html", jobs=1)
    assert (tmp_path / "r.html").read_text().count('<span class="reason">') == 1


@pytest.fixture(scope="module")
def day_report(tmp_path_factory):
    """A report of 1,440 files from each of 12 cameras, except for the hour from 03:00 of ch03."""
    directory = tmp_path_factory.mktemp("day")
    template = create_recording(directory / "a.mp4", "a", None, (30, 32), seconds=60)
    template.frames = template.summarize(10)
    midnight, results = datetime(2026, 3, 14, tzinfo=ZONE).astimezone(UTC), []
    for name in (f"ch{number:02}" for number in range(1, 13)):
        for minute in range(1440):
            if name != "ch03" or minute // 60 != 3:
                result = replace(
                    template,
                    recording=replace(template.recording, content_id=f"{len(results):016x}"),
                    camera=Camera(name, (96, 32), name=name),
                    events=template.events * (minute % 480 == 0),
                )
                start_time = (midnight + timedelta(minutes=minute)).astimezone(ZONE)
                results.append(assign_start_time(result, start_time))
    fastad.report(results, directory / "r.html", jobs=1)
    return directory / "r.html"


@pytest.mark.slow
def test_day_of_twelve_cameras_has_one_coverage_row_each(chromium, day_report):
    with chromium.open_page(day_report) as page:
        rows = page.get_texts(".coverage-row")
        assert len(rows) == 12
        assert "1,440 recordings Scanned 24 h 00 min, from 2026-03-14 00:00:00" in rows[0]
        assert rows[2].endswith("Missing footage: 03:00:00 to 04:00:00 (1 h 00 min).")
        page.fill("#period-start", "12:00")
        page.press_keys("n")
        assert page.get_text("#reviewed-count") == "1 of 12 reviewed"
        assert page.evaluate("document.querySelectorAll('*').length") < 2000


@pytest.mark.slow
def test_short_files_of_two_cameras_make_two_complete_timelines(
    browser, normal_frames, model, tmp_path
):
    for name, frames in ("ch4", normal_frames), ("yard", normal_frames[:, ::-1]):
        for index in range(3):
            write_video(tmp_path / f"{name}_{index:03}.mp4", frames[50 * index :][:50])
    fastad.report(fastad.detect_all(tmp_path, model, jobs=1), tmp_path / "r.html", jobs=1)
    with browser.open_page(tmp_path / "r.html") as page:
        assert page.get_texts(".camera h2") == ["ch4", "yard"]
        assert "30.0 s scanned in 6 recordings · nothing left out" in page.get_text("header")
        cameras = json.loads(page.get_text("#data"))["cameras"]
    assert [camera["scannedRanges"] for camera in cameras] == [[[0, 15]]] * 2
