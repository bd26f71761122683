"""Servers of an index with six events, and their pages."""

import pytest

from tests.support import browser_fixtures
from tests.support.inbox_indexes import create_inbox_index
from tests.support.inbox_servers import run_server

browser, chromium, firefox = browser_fixtures.FIXTURES


@pytest.fixture
def directory(tmp_path):
    return create_inbox_index(tmp_path / "index")


@pytest.fixture
def server(directory):
    with run_server(directory) as server:
        yield server


@pytest.fixture
def page(browser, server):
    with browser.open_page(server.url) as page:
        yield page
