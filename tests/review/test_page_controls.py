"""Marking events, and the report's layout and legibility. See `write_three_camera_report`."""

import pytest

from tests.support.contrast import list_illegible_texts


def get_verdicts(page):
    return page.get_texts("li .verdict")[:3]


def test_undo_restores_each_previous_verdict_and_its_event(laptop_page):
    page = laptop_page
    page.press_keys("iknnu")
    assert get_verdicts(page) == ["normal", "", ""]
    assert page.get_text("#rank").startswith("Event 2 of")
    page.click("#undo")
    assert get_verdicts(page) == ["incident", "", ""]
    page.press_keys("u")  # nothing is left to undo, so it clears the selected event's verdict
    assert get_verdicts(page) == ["", "", ""]


@pytest.mark.slow
def test_undo_returns_an_event_to_the_unreviewed_list(laptop_page):
    laptop_page.choose_option("#verdict-filter", "Not reviewed")
    laptop_page.press_keys("nu")
    assert laptop_page.get_text("#rank").startswith("Event 1 of 7")


@pytest.mark.slow
def test_double_click_marks_one_event(each_page):
    each_page.click("[data-mark=normal]", repeat_count=2)
    assert get_verdicts(each_page) == ["normal", "", ""]


@pytest.mark.slow
def test_verdict_needs_the_event_on_screen(phone_page):
    page = phone_page
    page.scroll_to(".camera:nth-child(3)")
    page.wait_for_frame()
    assert not page.find("[data-mark=incident]").is_displayed()
    page.press_keys("i")
    assert (get_verdicts(page), page.is_on_screen("video")) == (["", "", ""], True)
    page.scroll_to("#coverage")
    page.wait_for_frame()
    page.click("#show-viewer")
    page.wait_for_frame()
    page.click("[data-mark=incident]")
    assert get_verdicts(page) == ["incident", "", ""]


@pytest.mark.slow
def test_controls_fit_the_screen_and_do_not_cover_the_picture(each_page):
    page = each_page
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    for selector in ("video", "[data-mark=normal]", "[data-mark=incident]", "#export"):
        assert page.is_on_screen(selector)
    _, top, _, height = page.get_bounds(".player .box")  # it touches the frame's bottom edge
    assert top + height <= page.get_bounds(".playback-controls")[1] + 1
    page.press_keys("+")
    clipped_texts = page.evaluate(
        """[...document.querySelectorAll(".visible-range, .period input, #position")]
            .filter(e => e.scrollWidth > e.clientWidth).map(e => e.textContent || e.value)"""
    )
    assert clipped_texts == []


@pytest.mark.slow
def test_all_text_has_sufficient_contrast_in_both_color_schemes(laptop_page):
    page = laptop_page
    page.press_keys("nik")
    page.click(".picture")
    page.drag("#region-editor svg", (0.2, 0.2), (0.6, 0.6))
    assert list_illegible_texts(page, min_text_count=100) == []
