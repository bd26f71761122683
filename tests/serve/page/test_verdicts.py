"""Giving and undoing verdicts in the inbox."""

import pytest
from selenium.webdriver import Keys

from tests.serve.page.helpers import (
    STRONGEST_FIRST,
    get_card,
    get_status,
    list_card_ids,
    wait_for_cards,
    wait_for_fragment,
)
from tests.support.browser import PHONE_VIEWPORT
from tests.support.inbox_indexes import add_event


def test_keys_mark_events_and_undo_restores_them_in_turn(page, server):
    wait_for_cards(page, STRONGEST_FIRST)
    page.press_keys("i")
    wait_for_cards(page, STRONGEST_FIRST[1:])
    page.press_keys(Keys.ARROW_RIGHT + Keys.ENTER)
    wait_for_fragment(page, "#event/event-1")
    page.press_keys("i")
    wait_for_fragment(page, "#event/event-3")
    assert [get_status(server, f"event-{number}") for number in (2, 1)] == ["incident"] * 2
    page.press_keys("u")
    wait_for_fragment(page, "#event/event-1")
    page.press_keys(Keys.ESCAPE)
    page.wait_for("!app.viewer.isOpen")
    page.press_keys("u")
    wait_for_cards(page, STRONGEST_FIRST)
    assert page.get_text("#toast span") == "Verdict removed."
    assert page.evaluate("document.activeElement.parentElement.dataset.id") == "event-2"


@pytest.mark.slow
def test_normal_silences_similar_events_until_it_is_undone_later(chromium, server):
    add_event(server.directory, "event-9", box_key="event-2", score=9.0)
    with chromium.open_page(server.url, PHONE_VIEWPORT) as page:
        page.wait_for("$('.sighting')")
        all_ids = list_card_ids(page)
        page.click(f"{get_card('event-2')} .normal", repeat_count=2)
        page.wait_for_text("#toast span", "similar event")
        page.wait_for(f'!$("{get_card("event-9")}")')
        assert server.client.get("/api/inbox").json()["counts"]["normal"] == 1
        page.click("a[data-status=silenced]")
        page.wait_for(f'$("{get_card("event-9")}")')
        page.click(f"{get_card('event-9')} .verdict-note a")
        page.wait_for_text("#viewer .verdict-note", "Marked normal. It silences")
        page.reload()
        page.wait_for_text("#viewer .verdict-note", "Undo")
        page.click("#viewer .verdict-note .link")
        page.wait_for_text("#toast span", "Verdict removed.")
        page.click("#viewer .close")
        page.wait_for_text("#inbox-view .empty-state", "Nothing is silenced")
        page.click("a[data-status=new]")
        wait_for_cards(page, all_ids)
