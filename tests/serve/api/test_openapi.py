"""Tests that cover every operation of the OpenAPI document."""

import re
from urllib.parse import quote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.serve.api.helpers import assert_error
from tests.support.media import REPOSITORY_ROOT

_VALUES = st.text(max_size=12) | st.sampled_from(
    [
        *("", "0", "-1", "nan", "1e999", "9" * 30, "\0", "../index.sqlite", "x" * 600),
        *("0001-01-01", "9999-12-31", "2999-12-31", "today", "2026-03-14T00:00+23:59"),
        *("1,2,3", "0,0,1,1", "5,5,5,5,5,5", "900,900,9,9", "WzEsICJcdWQ4MDAiLCAxXQ=="),
    ]
)
_VALID_PATH_VALUES = {"collection": "tracks", "id": "track-1", "name": "x"}


@pytest.fixture(scope="module")
def operations(shared_client):
    paths = shared_client.get("/api/openapi.json").json()["paths"]
    return {
        (method.upper(), path): operation.get("parameters", [])
        for path, methods in paths.items()
        for method, operation in methods.items()
        if path.startswith("/api/")
    }


def test_docs_list_each_operation_with_its_query_parameters(operations):
    text = (REPOSITORY_ROOT / "docs/http-api.md").read_text()
    rows = re.findall(r"^\| `([A-Z]+) (/api/\S+)` \|([^|]*)\|", text, re.M)
    documented = {(method, path): set(re.findall("`(.*?)`", cell)) for method, path, cell in rows}
    assert documented == {
        key: {parameter["name"] for parameter in parameters if parameter["in"] == "query"}
        for key, parameters in operations.items()
    }


def test_each_parameter_has_a_limit(operations):
    for parameters in operations.values():
        for parameter in parameters:
            limits = "maxLength|maximum|enum|pattern|'date'|EventStatus|Collection"
            assert re.search(limits, str(parameter["schema"])), parameter


@pytest.mark.slow
@settings(max_examples=80)
@given(data=st.data())
def test_no_parameter_causes_a_server_error(shared_client, operations, data):
    targets = [
        (path, item) for (m, path), items in operations.items() for item in items if m == "GET"
    ]
    (path, parameter), value = data.draw(st.sampled_from(targets)), data.draw(_VALUES)
    is_in_path, name = parameter["in"] == "path", parameter["name"]
    url = path.format(**_VALID_PATH_VALUES | ({name: quote(value, safe="")} if is_in_path else {}))
    query = {"date": "2026-03-14"} | ({} if is_in_path else {name: value})
    response = shared_client.get(url, params=query)
    assert response.status_code in (200, 404, 409, 422)
    assert response.status_code == 200 or isinstance(response.json()["detail"], str)


@pytest.mark.parametrize(
    ("path", "status", "text"),
    [
        ("events?limit=201", 422, "limit: "),
        ("events?cursor=abc", 422, "cursor must be the next_cursor"),
        ("events?camera=lobby", 404, "no camera 'lobby'"),
        ("events/missing", 404, "no event 'missing'"),
        ("tracks/missing/picture", 404, "no track 'missing'"),
        ("search?from=soon", 422, "from must be like"),
        ("search?from=today&to=yesterday", 422, "to must be after the start"),
        ("search?region=mask.png", 422, "region must be"),
        ("search?region=900,900,9,9", 422, "covers no pixel"),
        ("recap?date=0001-01-01", 422, "date must be from 1971"),
        ("recaps/recap-0123456789abcdef.mp4", 404, "not cached"),
    ],
)
def test_error_names_the_parameter(shared_client, path, status, text):
    assert_error(shared_client.get(f"/api/{path}"), status, text)


@pytest.mark.parametrize("body", [b"", b"{", b"\xff", b'{"label": "\\ud800"}', b"[" * 5000, b"NaN"])
def test_invalid_body_is_a_client_error(shared_client, body):
    for path in ("events/event-1/verdict", "cameras/gate/regions"):
        headers = {"Content-Type": "application/json"}
        response = shared_client.put(f"/api/{path}", content=body, headers=headers)
        assert response.status_code in (400, 422)
        assert isinstance(response.json()["detail"], str)
