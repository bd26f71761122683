"""Helpers that open reports and the inbox in headless Chromium or Firefox, through WebDriver."""

import os
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from selenium import webdriver
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.actions.action_builder import ActionBuilder
from selenium.webdriver.common.actions.pointer_input import PointerInput
from selenium.webdriver.common.actions.wheel_input import ScrollOrigin
from selenium.webdriver.support.select import Select

from tests.support.servers import require_executable, wait_until

LAPTOP_VIEWPORT, PHONE_VIEWPORT = (1366, 768), (375, 667)
_BROWSER_TIME_ZONE = "Pacific/Chatham"  # no report is in it, so that any use of it shows
_TIMEOUT_SECONDS = 20
# Firefox does not let a WebDriver script see the page's own constants.
_SELECTORS_SCRIPT = """const $ = selector => document.querySelector(selector),
    $$ = selector => [...document.querySelectorAll(selector)];"""
# The page's Content-Security-Policy reports every network request as a violation.
_RECORD_ERRORS_SCRIPT = """() => {
    window.pageErrors = [];
    for (const type of ["error", "unhandledrejection", "securitypolicyviolation"]) {
        addEventListener(type, event => pageErrors.push(
            `${type}: ${event.error?.stack} ${event.message ?? event.reason ?? event.blockedURI}`));
    }
}"""


def wait_for_page(condition):
    """Call `wait_until` at a low rate, since each WebDriver command costs much CPU time."""
    return wait_until(lambda: condition() or time.sleep(0.15), _TIMEOUT_SECONDS)


class _GeckodriverService(webdriver.FirefoxService):
    def send_remote_shutdown_command(self):
        """Do nothing: geckodriver rejects it, and Selenium leaks the response. SIGTERM follows."""


def _start_chromium(download_directory, environment):
    options = webdriver.ChromeOptions()
    options.binary_location, options.enable_bidi = require_executable("chromium"), True
    for flag in (
        "headless",
        "no-sandbox",
        "disable-dev-shm-usage",
        "disable-gpu",
        "hide-scrollbars",
    ):
        options.add_argument(f"--{flag}")
    options.add_argument("--force-prefers-reduced-motion")
    preferences = {
        "download.default_directory": download_directory,
        "profile.default_content_setting_values.automatic_downloads": 1,
    }
    options.add_experimental_option("prefs", preferences)
    service = webdriver.ChromeService(require_executable("chromedriver"), env=environment)
    return webdriver.Chrome(options, service)


def _start_firefox(download_directory, environment):
    options = webdriver.FirefoxOptions()
    options.binary_location, options.enable_bidi = require_executable("firefox-esr"), True
    options.add_argument("--headless")
    options.set_preference("browser.download.dir", download_directory)
    options.set_preference("browser.download.folderList", 2)
    options.set_preference("browser.download.alwaysOpenPanel", False)
    options.set_preference("ui.prefersReducedMotion", 1)
    service = _GeckodriverService(require_executable("geckodriver"), env=environment)
    return webdriver.Firefox(options, service)


@contextmanager
def launch_browser(name="chromium"):
    """Yield a `Browser` for `name`, which is "chromium" or "firefox".

    It prefers reduced motion, so previews do not play until asked, which saves much CPU time.
    """
    start_driver = {"chromium": _start_chromium, "firefox": _start_firefox}[name]
    with (
        TemporaryDirectory() as download_directory,
        start_driver(download_directory, os.environ | {"TZ": _BROWSER_TIME_ZONE}) as driver,
    ):
        driver.script.add_preload_script(_RECORD_ERRORS_SCRIPT)
        yield Browser(driver, Path(download_directory))


class Browser:
    """A browser with one tab."""

    def __init__(self, driver, download_directory):
        self.driver, self.download_directory = driver, download_directory

    @contextmanager
    def open_page(self, path, viewport=LAPTOP_VIEWPORT):
        """Yield a `Page` of a file or URL. On exit, assert that it had no error, and unload it."""
        self.driver.browsing_context.set_viewport(
            context=self.driver.current_window_handle,
            viewport=dict(zip(("width", "height"), viewport, strict=True)),
        )
        self.driver.get(path if str(path).startswith("http") else Path(path).absolute().as_uri())
        page = Page(self, "touch" if viewport == PHONE_VIEWPORT else "mouse")
        try:
            yield page
        finally:
            errors = page.evaluate("(localStorage.clear(), window.pageErrors ?? [])")
            self.driver.get("about:blank")
            assert errors == []


class Page:
    """An open page, used through real input events of `pointer_type`, "mouse" or "touch"."""

    def __init__(self, browser, pointer_type):
        self.driver, self.pointer_type = browser.driver, pointer_type
        self._download_path = browser.download_directory / "verdicts.csv"

    def evaluate(self, expression, *arguments):
        """Return the value of the JavaScript `expression`, which may use `arguments` and `$`."""
        return self.driver.execute_script(f"{_SELECTORS_SCRIPT} return {expression}", *arguments)

    def find(self, selector):
        return self.driver.find_element("css selector", selector)

    def get_texts(self, selector):
        """Return the text, with whitespace collapsed, of each match that is not hidden."""
        texts = self.evaluate(
            """[...document.querySelectorAll(arguments[0])]
                .filter(element => !element.closest("[hidden]"))
                .map(element => element.textContent.toWellFormed())""",
            selector,
        )
        return [" ".join(text.split()) for text in texts]

    def get_text(self, selector):
        return " ".join(self.get_texts(selector))

    def get_value(self, selector):
        return self.find(selector).get_property("value")

    def get_bounds(self, selector):
        """Return the (left, top, width, height) of the first match in the viewport, in pixels."""
        bounds = self.evaluate("arguments[0].getBoundingClientRect().toJSON()", self.find(selector))
        return tuple(bounds[name] for name in ("left", "top", "width", "height"))

    def is_on_screen(self, selector):
        """Return whether two opposite corners of the first match are visible and not covered."""
        return self.evaluate(
            """(({left, top, right, bottom}) => [[left + 4, top + 4], [right - 4, bottom - 4]]
                .every(point => arguments[0].contains(document.elementFromPoint(...point)))
            )(arguments[0].getBoundingClientRect())""",
            self.find(selector),
        )

    def scroll_to(self, selector):
        """Scroll the first match on screen, below the sticky player and above the fixed buttons."""
        for block in ("nearest", "center", "end"):
            self.evaluate(
                "arguments[0].scrollIntoView({block: arguments[1]})", self.find(selector), block
            )
            if self.is_on_screen(selector):
                break

    def drag(self, selector, *points, repeat_count=1):
        """Press, move through `points` and release. They are fractions of the match's size."""
        self.scroll_to(selector)
        left, top, width, height = self.get_bounds(selector)
        first, *others = [(round(left + x * width), round(top + y * height)) for x, y in points]
        pointer = PointerInput(self.pointer_type, self.pointer_type)
        actions = ActionBuilder(self.driver, mouse=pointer, duration=0)
        for _ in range(repeat_count):
            actions.pointer_action.move_to_location(*first).pointer_down()
            for point in others:
                actions.pointer_action.move_to_location(*point)
            if others and self.pointer_type == "touch":
                actions.pointer_action.pause(0.1)  # Chromium drops the tap that follows a fling
            actions.pointer_action.pointer_up()
        actions.perform()
        self.wait_for_frame()

    def click(self, selector, point=(0.5, 0.5), repeat_count=1):
        self.drag(selector, point, repeat_count=repeat_count)

    def spread_fingers(self, selector):
        """Move two touch points apart horizontally, from the middle of the first match."""
        self.scroll_to(selector)
        left, top, width, height = self.get_bounds(selector)
        actions = ActionBuilder(self.driver)
        for sign in (-1, 1):
            finger = actions.add_pointer_input("touch", f"finger{sign}")
            for distance in (0.1, 0.2, 0.3, 0.4):
                x = round(left + (0.5 + sign * distance) * width)
                finger.create_pointer_move(0, x, round(top + height / 2))
                if distance == 0.1:
                    finger.create_pointer_down(button=0)
            finger.create_pointer_up(0)
        actions.perform()
        self.wait_for_frame()

    def turn_wheel(self, selector, delta_y, with_control=False):
        self.scroll_to(selector)
        actions = ActionChains(self.driver, duration=0)
        if with_control:
            actions.key_down(Keys.CONTROL).perform()
        origin = ScrollOrigin(self.find(selector), 0, 0)
        actions.scroll_from_origin(origin, 0, delta_y).perform()
        actions.reset_actions()

    def wait_for_frame(self):
        self.evaluate("new Promise(done => requestAnimationFrame(() => setTimeout(done)))")

    def wait_for(self, expression):
        return wait_for_page(lambda: self.evaluate(expression))

    def wait_for_text(self, selector, expected):
        """Wait until the text of the matches contains `expected`."""
        with suppress(AssertionError):
            wait_for_page(lambda: expected in self.get_text(selector))
        assert expected in (text := self.get_text(selector)), text

    def play_preview(self):
        self.press_keys(" ")
        self.wait_for("document.querySelector('video').currentTime > 0")

    def press_keys(self, keys):
        ActionChains(self.driver).send_keys(keys).perform()

    def fill(self, selector, text):
        """Replace the text of a field, and press Enter."""
        self.evaluate("(arguments[0].focus(), arguments[0].select())", self.find(selector))
        self.press_keys(Keys.DELETE + text + Keys.ENTER)

    def choose_option(self, selector, text):
        self.scroll_to(selector)
        Select(self.find(selector)).select_by_visible_text(text)

    def reload(self):
        assert self.evaluate("pageErrors") == []
        self.driver.refresh()

    def export_verdicts(self, path):
        """Press E, move the downloaded file to `path`, and return `path`."""
        self.press_keys("e")
        source = self._download_path
        wait_until(lambda: source.exists() and source.stat().st_size, _TIMEOUT_SECONDS)
        return source.move(path)
