"""The search, the recap and the cameras, and the legibility of all views."""

from datetime import date, timedelta

import pytest

from fastad.live.config_file import read_config
from tests.serve.page.helpers import OPEN_VIEW, STRONGEST_FIRST, get_card, wait_for_cards
from tests.support.browser import PHONE_VIEWPORT
from tests.support.contrast import list_illegible_texts
from tests.support.inbox_servers import run_server, write_config
from tests.support.servers import find_free_port

SEARCH_PICTURE, REGION_PICTURE = "#search-view svg", "#region-dialog .frame svg"
_UNNAMED_CONTROLS_SCRIPT = """$$("a, button, input, select").filter(e => e.checkVisibility())
    .filter(e => !(e.ariaLabel || e.labels?.length || !e.options && e.textContent.trim()))
    .map(e => e.outerHTML)"""


def parse_numbers(text):
    return [float(number) for number in text.replace(" ", ",").split(",")]


@pytest.mark.slow
def test_search_finds_the_tracks_in_a_drawn_region(firefox, server):
    tracks = server.client.get("/api/search", params={"camera": "gate"}).json()["matches"]
    track = max(tracks, key=lambda item: item["box"][0])
    left = track["box"][0] + 35
    with firefox.open_page(f"{server.url}/#search") as page:
        page.wait_for("$('#search-view img').naturalWidth")
        page.drag(SEARCH_PICTURE, (left / 320, 0.25), (1.01, 0.75))
        region = page.get_value("[name=region]")
        assert parse_numbers(region) == pytest.approx([left, 60, 320 - left, 120], abs=2)
        page.click("#search-view .primary")
        wait_for_cards(page, [track["id"]])
        assert "gate: not scanned" in page.get_text("#search-view .notes")
        page.click(f"{get_card(track['id'])} a")
        page.reload()
        page.wait_for("$('#viewer video').duration")
        assert page.get_texts("#viewer [data-mark]") == []
        assert page.get_value("[name=region]") == region
        page.driver.back()
        page.wait_for("!app.viewer.isOpen")
        page.fill("[name=region]", "1,2,3")
        page.wait_for_text("#search-view .error", "1,2,3: expected X,Y,WIDTH,HEIGHT")
        wait_for_cards(page, [])


@pytest.mark.slow
def test_recap_plays_yesterday_and_says_what_an_empty_day_lacks(chromium, server):
    with chromium.open_page(f"{server.url}/#recap") as page:
        page.wait_for("$('.recap video').duration")
        assert page.get_text(".recap p") == "6 events"
        page.evaluate("location.hash = arguments[0]", f"recap?date={date.today() + timedelta(1)}")
        page.wait_for_text(".recap h2", "No events to recap")
        assert "does not mean that nothing happened" in page.get_text(".recap p")
        assert "gate" in page.get_text("#recap-view .notes")
        page.click("#previous-day")
        page.wait_for_text(".recap p", "6 events")


@pytest.mark.slow
def test_empty_inbox_names_the_offline_camera_and_regions_are_saved(
    chromium, tmp_path, sample_directory
):
    gate = {"url": sample_directory / "normal.mp4", "model": sample_directory / "scene.model"}
    cameras = {
        "door": {"url": f"rtsp://user:hunter2@127.0.0.1:{find_free_port()}/a"},
        "gate": gate | {"ignore": ["0,0,40,30", "100,0,40,30"]},
    }
    config_path = write_config(tmp_path, cameras, speed=0.2)
    with (
        run_server(config=config_path) as server,
        chromium.open_page(server.url, PHONE_VIEWPORT) as page,
    ):
        page.wait_for_text("#health", "1 camera watching · 1 offline")
        page.wait_for_text(f"{OPEN_VIEW} h2", "but 1 of 2 cameras may be missing some")
        assert page.get_text(f"{OPEN_VIEW} li").startswith("doorOffline, since")
        page.click("[data-view=cameras]")
        page.wait_for("$('.camera-card:last-child img')?.naturalWidth")
        assert "hunter2" not in page.driver.page_source
        page.click(".camera-card:last-child .regions")
        page.click(".region-list li:last-child button")
        page.click(".region-list .kind")
        page.drag(REGION_PICTURE, (0.125, 0.125), (1.01, 1.01))
        page.click("#region-dialog .primary")
        page.wait_for_text("#region-dialog .error", "exclude every pixel")
        page.fill(".region-list input", "0,0,80")
        assert page.evaluate("$('.region-list input').validationMessage")
        page.drag(REGION_PICTURE, (-0.01, -0.01), (0.25, 0.25))
        page.click(".add-region.watch")
        page.click("#region-dialog label:has([value=polygon])")
        for point in (0.25, 0.5), (0.75, 0.5), (0.5, 0.9):
            page.click(REGION_PICTURE, point)
        page.click("#region-dialog .primary")
        page.wait_for_text("#toast", "The regions of gate are saved.")
        assert page.evaluate("$$('.camera-card .region').length") == 2
    config = read_config(config_path).cameras[1].fit_config
    assert [parse_numbers(region) for region in (*config.watch, *config.ignore)] == [
        pytest.approx([80, 120, 240, 120, 160, 216], abs=2),
        pytest.approx([0, 0, 80, 0, 80, 60, 0, 60], abs=2),
    ]


@pytest.mark.slow
def test_demo_guide_follows_the_first_event_and_verdict(chromium):
    with run_server() as server, chromium.open_page(server.url) as page:
        page.wait_for_text("#guide h2", "Something unusual happened")
        page.wait_for("$('.sighting img')?.naturalWidth")
        page.press_keys("n")
        page.wait_for_text("#guide h2", "Your verdict is in effect")


@pytest.mark.slow
def test_views_fit_a_phone_with_legible_text_and_named_controls(chromium, server):
    with chromium.open_page(server.url, PHONE_VIEWPORT) as page:
        wait_for_cards(page, STRONGEST_FIRST)
        page.press_keys("i")
        for fragment, selector in [
            ("event/event-2", "#viewer [aria-pressed=true]"),
            ("search?limit=24", "#search-view .sighting"),
            ("recap?date=2026-03-14", "#recap-view .notes li"),
            ("cameras", ".camera-card"),
        ]:
            page.evaluate("location.hash = arguments[0]", fragment)
            page.wait_for(f"$({selector!r})")
            assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
            assert page.evaluate(_UNNAMED_CONTROLS_SCRIPT) == []
            assert list_illegible_texts(page, min_text_count=10) == []
