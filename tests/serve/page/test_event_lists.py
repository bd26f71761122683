"""The inbox's lists: arrivals, pages, links to events, and what an empty one says."""

from contextlib import ExitStack
from urllib.parse import quote

import pytest

from tests.serve.page.helpers import (
    STRONGEST_FIRST,
    get_card,
    list_card_ids,
    wait_for_cards,
    wait_for_fragment,
)
from tests.support.inbox_indexes import add_event, create_inbox_index
from tests.support.inbox_servers import run_server

MARKUP = "<img src=x onerror=alert(1)> & 100%"


def test_arrival_or_remote_verdict_moves_no_card_and_interrupts_no_clip(page, server):
    wait_for_cards(page, STRONGEST_FIRST)
    bounds = page.get_bounds(f"{get_card('event-2')} .normal")
    page.click(f"{get_card('event-2')} a")
    page.wait_for("app.viewer.player.clip?.trajectory.length")
    page.evaluate("$('#viewer video').onemptied = () => pageErrors.push('interrupted')")
    page.evaluate("app.viewer.player.togglePlayback()")
    add_event(server.directory, "event-9", score=20.0, reason=MARKUP)
    wait_for_cards(page, [*STRONGEST_FIRST, "event-9"])
    server.client.put("/api/events/event-2/verdict", json={"label": "incident"})
    page.wait_for_text(f"{get_card('event-2')} .verdict-note", "Marked as an incident")
    assert page.get_bounds(f"{get_card('event-2')} .normal") == bounds
    page.wait_for("$('#viewer .box').style.opacity === '1'")
    page.evaluate("$('#viewer video').onemptied = null")
    page.driver.back()
    page.wait_for("!app.viewer.isOpen")
    assert page.get_text("#arrivals small") == f"{MARKUP} · gate"
    page.click("#arrivals")
    assert list_card_ids(page) == ["event-9", *STRONGEST_FIRST[1:]]


@pytest.mark.slow
def test_link_opens_an_event_that_is_indexed_later_and_then_its_clip(chromium, server):
    event_id = f"event-{MARKUP}?#+"
    with chromium.open_page(f"{server.url}/#event/{quote(event_id, safe='')}") as page:
        page.wait_for_text("#viewer-title", "not in the index")
        add_event(server.directory, event_id, MARKUP, is_open=True)
        page.wait_for_text("#viewer dl", "Happening now")
        assert page.get_text("#viewer dd.camera") == MARKUP
        assert "being recorded" in page.get_text("#clip-note")
        page.click("#viewer .close")
        wait_for_fragment(page, "#inbox")


@pytest.mark.slow
def test_pages_list_every_event_and_announce_a_weak_arrival(chromium, tmp_path):
    directory = create_inbox_index(tmp_path / "index", 30)
    with run_server(directory) as server, chromium.open_page(server.url) as page:
        ids = [event["id"] for event in server.client.get("/api/events").json()["events"]]
        wait_for_cards(page, ids[:24])
        page.click("#next-page")
        wait_for_cards(page, ids[24:])
        page.reload()
        wait_for_cards(page, ids[24:])
        page.driver.back()
        wait_for_cards(page, ids[:24])
        page.click(f"{get_card(ids[0])} .incident")
        wait_for_cards(page, ids[1:25])
        assert page.get_text("#arrivals") == ""
        add_event(directory, "event-weak", score=1.0)
        page.wait_for_text("#arrivals b", "1 just in")
        assert list_card_ids(page) == ids[1:25]
        page.click("#inbox-view h1")
        page.evaluate("scrollTo(0, 0)")
        page.wait_for_frame()
        page.evaluate("app.views.inbox.lastInputTime = -Infinity")
        wait_for_cards(page, ["event-weak", *ids[1:25]])


@pytest.mark.slow
def test_login_keeps_the_link_and_a_lost_session_or_server_is_shown(chromium, directory):
    with ExitStack() as server_stack:
        server = server_stack.enter_context(run_server(directory, password="12345678"))
        with chromium.open_page(f"{server.url}/#event/event-3") as page:
            page.fill("[type=password]", "12345678")
            page.wait_for_text("#viewer dd.camera", "yard")
            page.driver.delete_all_cookies()
            page.wait_for_text("#connection", "Your login has expired")
            assert page.is_on_screen("#connection button")
            server_stack.close()
            page.wait_for_text("#connection", "The server cannot be reached")
            page.press_keys("n")
            page.wait_for_text("#toast", "The verdict may not have been saved")
            assert page.get_text("#health") == "Camera states are unknown"
            assert list_card_ids(page) == STRONGEST_FIRST
