"""Reports of `fastad search`."""

import io
import json
import shutil
from base64 import b64decode
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from fastad.core.context import ExecutionContext
from fastad.review.loading import load_results
from fastad.review.report import write_report
from fastad.review.search_info import SearchInfo
from tests.support.browser import LAPTOP_VIEWPORT, PHONE_VIEWPORT
from tests.support.cli import run_cli
from tests.support.numbered_video import BIT_COUNT
from tests.support.report_pages import create_recording


def write_search_report(results, path, search):
    """Write the report of `search`, and return its diagnostics."""
    diagnostics = []
    context = ExecutionContext(lambda *_: None, diagnostics.append)
    write_report(load_results(results), path, context, verdicts=(), jobs=1, search=search)
    return diagnostics


def read_image_number(element):
    """Return the frame number in the `img` `element` of a numbered video."""
    image = Image.open(io.BytesIO(b64decode(element.get_property("src").partition(",")[2])))
    return (np.asarray(image.convert("L"))[16, 4::8] > 127) @ (1 << np.arange(BIT_COUNT))


def test_matches_are_listed_in_time_order_whatever_their_score(browser, tmp_path):
    results = [
        create_recording(tmp_path / "a.mp4", "a", "2026-03-14T08:00:10", (2, 4), (20, 22)),
        create_recording(tmp_path / "b.mp4", "b", "2026-03-14T08:00:00", (2, 4), (20, 22)),
    ]
    for result in results:
        result.events = [replace(e, cue="track", score=e.start / 4) for e in result.events]
    search = SearchInfo("Tracks in <door>", ["a: never scanned"], [[(0, 0), (9, 0), (9, 9)]])
    write_search_report(results, tmp_path / "r.html", search)
    with browser.open_page(tmp_path / "r.html") as page:
        assert page.get_texts("li .source") == ["b", "a", "b", "a"]
        assert page.get_texts("#rank, #score") == ["Match 1 of 4, in time order", "0.5"]
        assert page.get_texts("#search p") == ["Tracks in <door>", "a: never scanned"]
        assert "not searched in full" in page.get_text("header")
        assert not page.find("#threshold").is_displayed()
        assert page.find(".player .searched-region").get_dom_attribute("points") == "0,0 9,0 9,9"


@pytest.mark.slow
@pytest.mark.parametrize("viewport", [LAPTOP_VIEWPORT, PHONE_VIEWPORT])
def test_change_shows_before_and_after_side_by_side(browser, tmp_path, viewport):
    result = create_recording(tmp_path / "a.mp4", "a", "2026-03-14T08:00:00", (3.5, 21.5, 12))
    result.events = [replace(result.events[0], cue="changed")]
    write_search_report(result, tmp_path / "r.html", SearchInfo("Changes"))
    with browser.open_page(tmp_path / "r.html", viewport) as page:
        selectors = [f".comparison figure:nth-child({number}) .frame" for number in (1, 2)]
        assert [read_image_number(page.find(f"{s} img")) for s in selectors] == [35, 215]
        assert page.get_texts("figure time") == ["2026-03-14 08:00:03", "2026-03-14 08:00:21"]
        (left, top, width, _), (next_left, next_top, *_) = map(page.get_bounds, selectors)
        assert (top, left + width <= next_left) == (next_top, True)
        assert all(map(page.is_on_screen, selectors))
        page.click(".comparison")
        assert page.get_bounds(selectors[0])[2] == pytest.approx(3 * width)
        page.click(".tabs [value=player]")
        page.play_preview()
        page.wait_for("document.querySelector('#position').textContent.includes(' 08:00:1')")
        assert page.is_on_screen("video")


@pytest.mark.slow
def test_thumbnails_replace_footage_that_is_gone(browser, sample_directory, tmp_path):
    video_path = shutil.copy(
        sample_directory / "incident.mp4", tmp_path / "ch1_20260314_080000.mp4"
    )
    run_cli("index", video_path, "-o", tmp_path / "i", "--model", sample_directory / "scene.model")
    video_path.unlink()
    run = run_cli("search", tmp_path / "i", "--json", "--report", tmp_path / "r.html")
    matches = [json.loads(line) for line in run.stdout.splitlines()]
    assert (run.exit_code, len(matches) > 0) == (0, True)
    with browser.open_page(tmp_path / "r.html") as page:
        assert len(page.get_texts("li .cropped img")) == len(matches)
        assert page.get_text("#event-id") == matches[0]["id"]
        assert "the index's thumbnails" in page.get_text("#preview-error")
        page.click(".picture")
        assert page.find("#region-editor img").get_property("naturalWidth") > 0
        assert page.find("#region-editor [value='--region']").is_selected()
