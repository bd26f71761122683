"""Readers of the inbox page."""

from contextlib import suppress

from tests.support.browser import wait_for_page

STRONGEST_FIRST = [f"event-{number}" for number in (2, 4, 1, 3, 5, 0)]
OPEN_VIEW = "main > section:not([hidden])"


def get_card(sighting_id):
    """Return the selector of the card of an event or a track."""
    return f"{OPEN_VIEW} .sighting[data-id='{sighting_id}']"


def list_card_ids(page):
    return page.evaluate("$$(arguments[0]).map(card => card.dataset.id)", f"{OPEN_VIEW} .sighting")


def wait_for_cards(page, expected_ids):
    with suppress(AssertionError):
        wait_for_page(lambda: list_card_ids(page) == expected_ids)
    assert (card_ids := list_card_ids(page)) == expected_ids, (card_ids, page.get_text(".error"))


def wait_for_fragment(page, fragment):
    page.wait_for(f"location.hash === {fragment!r}")


def get_status(server, event_id):
    return server.client.get(f"/api/events/{event_id}").json()["status"]
