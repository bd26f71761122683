"""Fixtures for the tests of the review page."""

import pytest

from tests.support import browser_fixtures
from tests.support.browser import PHONE_VIEWPORT
from tests.support.report_pages import write_three_camera_report

browser, chromium, firefox = browser_fixtures.FIXTURES


@pytest.fixture(scope="session")
def three_camera_report(tmp_path_factory):
    return write_three_camera_report(tmp_path_factory.mktemp("three-cameras"))


@pytest.fixture
def laptop_page(browser, three_camera_report):
    with browser.open_page(three_camera_report) as page:
        yield page


@pytest.fixture
def phone_page(browser, three_camera_report):
    with browser.open_page(three_camera_report, PHONE_VIEWPORT) as page:
        yield page


@pytest.fixture(params=["laptop_page", "phone_page"])
def each_page(request, browser):
    """The three-camera report on each device."""
    return request.getfixturevalue(request.param)
