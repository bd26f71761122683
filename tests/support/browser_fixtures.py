"""Browsers, each of which lasts as long as the package whose conftest.py names it."""

import pytest

from tests.support.browser import launch_browser


@pytest.fixture(scope="package")
def chromium():
    with launch_browser("chromium") as browser:
        yield browser


@pytest.fixture(scope="package")
def firefox():
    with launch_browser("firefox") as browser:
        yield browser


@pytest.fixture(params=["chromium", pytest.param("firefox", marks=pytest.mark.slow)])
def browser(request):
    return request.getfixturevalue(request.param)


FIXTURES = browser, chromium, firefox
