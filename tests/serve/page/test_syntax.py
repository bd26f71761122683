"""The page's routes and regions survive being written as text and read again."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fastad.utils.polygons import parse_polygon
from tests.support.inbox_indexes import create_inbox_index
from tests.support.inbox_servers import run_server

pytestmark = pytest.mark.slow

_TEXTS = st.text(st.characters(codec="utf-8") | st.sampled_from("/?#&+%= "), min_size=1)
_POINTS = st.lists(st.integers(0, 4000), min_size=2, max_size=2)


@pytest.fixture(scope="module")
def shared_page(chromium, tmp_path_factory):
    directory = create_inbox_index(tmp_path_factory.mktemp("index"), 1)
    with run_server(directory) as server, chromium.open_page(server.url) as page:
        yield page


@settings(max_examples=20, deadline=None)
@given(st.sampled_from(["inbox", "search", "cameras"]), _TEXTS, _TEXTS)
def test_route_round_trips_through_the_url(shared_page, view, text, open_id):
    route = {"view": view, "parameters": {"text": text}, "openId": open_id}
    script = "(history.replaceState(null, '', formatRoute(arguments[0])), getRoute())"
    assert shared_page.evaluate(script, route) == route


@settings(max_examples=20, deadline=None)
@given(st.lists(_POINTS, min_size=2, max_size=6))
def test_region_text_has_the_same_corners_in_the_page_and_the_server(shared_page, points):
    region = {"shape": "rectangle" if len(points) == 2 else "polygon", "points": points}
    if text := shared_page.evaluate("formatRegionArgument(arguments[0])", region):
        corners = shared_page.evaluate("getCorners(parseRegionArgument(arguments[0]))", text)
        assert list(map(tuple, corners)) == list(parse_polygon(text))
        assert all(point in corners for point in points)
