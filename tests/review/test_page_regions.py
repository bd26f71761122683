"""Regions that are drawn in the report, copied, and given to the commands."""

import json
import shlex
from fractions import Fraction

import numpy as np
import pytest
from selenium.webdriver import ActionChains, Keys

import fastad
from fastad.preprocessing.regions import RegionSelection
from tests.support.browser import LAPTOP_VIEWPORT, PHONE_VIEWPORT
from tests.support.cli import run_cli
from tests.support.injection import inject_object
from tests.support.media import write_video

PICTURE = "#region-editor svg"
_READ_PIXELS_SCRIPT = """(image => {
    const context = new OffscreenCanvas(100, 100).getContext("2d");
    context.drawImage(image, 0, 0, 100, 100);
    return [...context.getImageData(0, 0, 100, 100).data].filter((_, index) => index % 4 === 0);
})(arguments[0])"""


def paste_clipboard(page):
    """Return the clipboard's text, by pasting it into a field."""
    page.click("#region-close")
    page.evaluate("(arguments[0].focus(), arguments[0].select())", page.find("#period-start"))
    ActionChains(page.driver).key_down(Keys.CONTROL).send_keys("v").key_up(Keys.CONTROL).perform()
    return page.get_value("#period-start")


def choose_radio(page, value):
    page.click(f"label:has([value='{value}'])")


def test_rectangle_is_drawn_adjusted_and_limited_to_the_frame(each_page):
    page = each_page
    page.click(".picture")
    assert not page.find("#region-copy").is_enabled()
    page.drag(PICTURE, (0.75, 0.75), (0.5, 0.5), (0.25, 0.25))
    assert page.get_value("#region-text") == '--watch "24,8,48,16"'
    page.drag(PICTURE, (0.75, 0.75), (0.9, 0.9), (1.01, 1.03))
    choose_radio(page, "--ignore")
    page.press_keys("n")  # the page's shortcuts are off
    page.click("#region-copy")
    page.wait_for("document.querySelector('.region-hint').textContent === 'Copied.'")
    assert paste_clipboard(page) == '--ignore "24,8,72,24"'
    assert page.get_text("#reviewed-count") == "0 of 7 reviewed"


@pytest.mark.slow
def test_polygon_is_copied_without_the_clipboard_api(each_page):
    page = each_page
    page.evaluate("delete Navigator.prototype.clipboard")
    page.click(".picture")
    choose_radio(page, "polygon")
    for point in (0.125, 0.125), (0.5, 0.125), (0.75, 0.125):
        page.click(PICTURE, point)
    assert page.get_value("#region-text") == ""  # collinear corners have no area
    page.click(".region-undo")
    page.click(PICTURE, (0.125, 0.875))
    page.click("#region-copy")
    option, region = shlex.split(paste_clipboard(page))
    assert (option, region) == ("--watch", "12,4 48,4 12,28")
    mask = RegionSelection([region])._build_mask((96, 32))
    assert mask[[8, 26, 8], [16, 44, 60]].tolist() == [True, False, False]


def rotate_stream(stream):
    stream.set_display_rotation(90)


def stretch_stream(stream):
    stream.cctx.sample_aspect_ratio = Fraction(2)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("prepare", "shape", "viewport"),
    [(rotate_stream, "polygon", LAPTOP_VIEWPORT), (stretch_stream, "rectangle", PHONE_VIEWPORT)],
)
def test_region_drawn_on_eventless_camera_selects_that_area(
    browser, tmp_path, prepare, shape, viewport
):
    """One object passes a white patch, around which the region is drawn, and one is far from it."""
    background = np.random.default_rng(0).integers(60, 110, (30, 40)).repeat(8, 0).repeat(8, 1)
    background[44:56, 74:86] = 255
    frames = (background + np.random.default_rng(1).normal(0, 2, (160, 240, 320))).clip(0, 255)
    frames = frames.astype(np.uint8)
    quiet_path = write_video(tmp_path / "quiet.mp4", frames[:100], prepare=prepare)
    frames, _ = inject_object(frames, 20, 50, (30, 35), (3, 0), (24, 30))
    frames, _ = inject_object(frames, 100, 130, (180, 180), (3, 0), (24, 30))
    video_path = write_video(tmp_path / "busy.mp4", frames, prepare=prepare)
    (model := fastad.fit(quiet_path, jobs=1)).save(model_path := tmp_path / "m.model")
    result = fastad.detect(quiet_path, model, jobs=1)
    assert result.events == []
    fastad.report(result, tmp_path / "r.html", jobs=1)

    arguments = {}
    with browser.open_page(tmp_path / "r.html", viewport) as page:
        page.click(".picture")
        pixels = page.evaluate(_READ_PIXELS_SCRIPT, page.find("#region-editor img"))
        y, x = np.argwhere(np.reshape(pixels, (100, 100)) > 200).mean(axis=0) / 100
        corners = [
            (x + dx, y + dy) for dx, dy in 0.19 * np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)])
        ]
        choose_radio(page, shape)
        for points in [corners[::2]] if shape == "rectangle" else [[c] for c in corners]:
            page.drag(PICTURE, *points)
        for option in ("--watch", "--ignore", "--region"):
            choose_radio(page, option)
            arguments[option] = shlex.split(page.get_value("#region-text"))

    def detect_starts(option):
        run = run_cli("detect", video_path, "--model", model_path, "--json", *arguments[option])
        return {round(event["start"] / 8) for event in json.loads(run.stdout)["events"]}

    assert (detect_starts("--watch"), detect_starts("--ignore")) == ({0}, {1})
    fastad.index(video_path, tmp_path / "index", model, jobs=1)
    run = run_cli("search", tmp_path / "index", "--json", *arguments["--region"])
    assert {round(json.loads(line)["start"] / 8) for line in run.stdout.splitlines()} == {0}
