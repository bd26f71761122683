"""The checks around the routes, in this process and without a socket."""

import os
import socket
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st
from starlette.testclient import TestClient

from fastad.core.watch_config import ServerConfig
from fastad.serve.access import passwords
from fastad.serve.access.middleware import (
    MAX_BODY_BYTES,
    MAX_HEADER_BYTES,
    MAX_URL_BYTES,
    protect_app,
)
from fastad.serve.access.passwords import PasswordChecker, ThrottledError
from fastad.serve.access.sessions import SESSION_SECONDS, SessionStore
from fastad.serve.app import create_app
from fastad.serve.context import ServerContext
from fastad.store.database import open_index
from tests.support.servers import PASSWORD

URL = "http://127.0.0.1:8750"
BEARER = {"Authorization": f"Bearer {PASSWORD}"}


@pytest.fixture(scope="module")
def app(tmp_path_factory):
    with open_index(directory := tmp_path_factory.mktemp("index"), "create"):
        app = create_app(ServerContext(directory))

    @app.get("/failure")
    def raise_error():
        raise RuntimeError(f"rtsp://guard:{PASSWORD}@camera")

    return app


@pytest.fixture
def create_client(app, tmp_path):
    def create(password=PASSWORD, public_url=None, **settings):
        config, errors = ServerConfig(password=password, **settings), []
        protected_app = protect_app(app, config, public_url, tmp_path, errors.append)
        client = TestClient(protected_app, URL, follow_redirects=False)
        client.errors = errors
        return client

    return create


def test_every_route_but_health_requires_password(create_client):
    client = create_client()
    document = client.get("/api/openapi.json", headers=BEARER).json()
    assert {"bearer", "basic", "session"} == document["components"]["securitySchemes"].keys()
    assert document["paths"].pop("/healthz")["get"]["security"] == []
    assert "/metrics" in document["paths"]
    for path, operations in document["paths"].items():
        for method in operations:
            assert client.request(method, path).status_code == 401, path
    assert client.get("/api/openapi.json").status_code == 401
    assert client.get("/static/%2e%2e/metrics").status_code == 404
    assert client.get("/").headers["location"] == "login"
    for path in ("/healthz", "/login", "/static/inbox.css"):
        assert client.get(path).status_code == 200


@pytest.mark.parametrize(
    ("options", "expected_status"),
    [
        ({"headers": BEARER}, 200),
        ({"auth": ("prometheus", PASSWORD)}, 200),
        ({"auth": (PASSWORD, "")}, 401),
        ({"headers": {"Authorization": f"Bearer {PASSWORD}x"}}, 401),
        ({"headers": {"Authorization": f"Digest {PASSWORD}"}}, 401),
        ({"headers": {"Authorization": "Basic a"}}, 401),
    ],
)
def test_scripts_authenticate_with_basic_or_bearer(create_client, options, expected_status):
    assert create_client().get("/metrics", **options).status_code == expected_status


def test_session_survives_restart_until_logout_or_new_password(create_client):
    password = "pässwörd: & + 密码"
    client = create_client(password)
    assert client.post("/login", data={"password": "wrong"}).status_code == 401
    assert not client.cookies
    response = client.post("/login", data={"password": password})
    cookie, *attributes = response.headers["set-cookie"].split("; ")
    assert {*attributes} == {"HttpOnly", f"Max-Age={SESSION_SECONDS}", "Path=/", "SameSite=lax"}

    def get_status(server_password):
        return create_client(server_password).get("/", headers={"Cookie": cookie}).status_code

    assert (get_status(password), get_status(PASSWORD)) == (200, 303)
    client.post("/logout")
    assert not client.cookies
    assert get_status(password) == 303


def test_cookie_is_secure_behind_https_proxy(create_client):
    headers = {"Origin": "https://cameras.example.org"}
    client = create_client(public_url="https://cameras.example.org/inbox")
    response = client.post("/login", data={"password": PASSWORD}, headers=headers)
    assert response.headers["set-cookie"].endswith("; Secure")


def test_sessions_expire_and_their_files_are_deleted(tmp_path):
    token = (store := SessionStore(tmp_path, PASSWORD)).create_session()
    (path,) = tmp_path.glob(".sessions/*")
    assert store.has_session(token)
    assert not store.has_session(path.name)
    os.utime(path, (0, time.time() - SESSION_SECONDS - 1))
    assert not store.has_session(token)
    store.create_session()
    assert not path.exists()


def test_session_is_kept_in_memory_if_it_cannot_be_saved(tmp_path):
    (tmp_path / ".sessions").touch()
    token = (store := SessionStore(tmp_path, PASSWORD)).create_session()
    assert store.has_session(token)
    store.delete_session(token)
    assert not store.has_session(token)


def test_throttling_blocks_form_and_header_but_not_sessions(create_client):
    client = create_client()
    cookie = client.post("/login", data={"password": PASSWORD}).headers["set-cookie"]
    client.cookies.clear()
    for index in range(passwords.MAX_CLIENT_GUESS_COUNT):
        assert client.get("/metrics", auth=("", f"wrong{index}")).status_code == 401
    assert client.post("/login", data={"password": PASSWORD}).status_code == 429
    assert int(client.get("/metrics", headers=BEARER).headers["retry-after"]) > 0
    assert client.get("/metrics", headers={"Cookie": cookie}).status_code == 200


def test_throttling_counts_distinct_guesses_by_network_and_in_total(monkeypatch):
    monkeypatch.setattr(passwords, "monotonic", lambda: 0)
    checker, password = PasswordChecker(PASSWORD), PASSWORD.encode()
    for _ in range(200):
        assert not checker.check_password(b"outdated", "192.0.2.1")
    for index in range(passwords.MAX_CLIENT_GUESS_COUNT):
        checker.check_password(b"%d" % index, f"2001:db8::{index}")
    with pytest.raises(ThrottledError):
        checker.check_password(password, "2001:db8::ffff")
    assert checker.check_password(password, "192.0.2.1")
    for index in range(passwords.MAX_TOTAL_GUESS_COUNT - passwords.MAX_CLIENT_GUESS_COUNT - 1):
        checker.check_password(b"wrong", f"::ffff:198.51.100.{index}")
    with pytest.raises(ThrottledError):
        checker.check_password(password, "192.0.2.1")
    monkeypatch.setattr(passwords, "monotonic", lambda: passwords.GUESS_WINDOW_SECONDS)
    assert checker.check_password(password, "2001:db8::1")


@pytest.mark.parametrize(
    ("host", "is_loopback", "is_allowed_with_password"),
    [
        ("localhost:8750", True, True),
        ("[::1]:8750", True, True),
        ("192.0.2.7:8750", False, True),
        (f"{socket.gethostname().partition('.')[0]}.local", False, True),
        ("Cameras.example.org.", False, True),
        ("nvr.example.org", False, True),
        ("127.0.0.1.example.org", False, False),
        ("localhost:8750@example.org", False, False),
        ("", False, False),
    ],
)
def test_host_must_be_a_name_of_the_server(
    create_client, host, is_loopback, is_allowed_with_password
):
    client = create_client(
        public_url="https://cameras.example.org", allowed_hosts=["nvr.example.org"]
    )
    assert client.get("/healthz", headers={"Host": host}).is_success == is_allowed_with_password
    assert create_client(None).get("/healthz", headers={"Host": host}).is_success == is_loopback


@pytest.mark.parametrize(
    ("headers", "expected_status"),
    [
        ({"Origin": URL}, 200),
        ({"Origin": "http://127.0.0.1:8751"}, 403),
        ({"Origin": "https://example.org"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Mode": "no-cors"}, 403),
        ({"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Mode": "navigate"}, 200),
        ({"X-Forwarded-For": "192.0.2.7"}, 403),
    ],
)
def test_open_server_rejects_other_sites_and_proxies(create_client, headers, expected_status):
    assert create_client(None).get("/metrics", headers=headers).status_code == expected_status


def test_oversized_requests_are_rejected(create_client):
    client = create_client()
    assert client.post("/login", content=b"x" * (MAX_BODY_BYTES + 1)).status_code == 413
    assert client.post("/login", content=iter([b"x" * MAX_BODY_BYTES] * 2)).status_code == 413
    assert client.get("/?" + "x" * MAX_URL_BYTES).status_code == 414
    assert client.get("/", headers={"X": "x" * MAX_HEADER_BYTES}).status_code == 431
    assert client.errors == []


def test_exception_is_reported_without_its_message(create_client):
    response = (client := create_client(None)).get("/failure")
    assert (response.status_code, response.text) == (500, "Internal Server Error")
    assert "frame-ancestors 'none'" in response.headers["content-security-policy"]
    (error,) = client.errors
    assert error.startswith("a request failed with RuntimeError at test_access.py:")
    assert PASSWORD not in error


def test_malformed_credentials_never_authenticate_or_raise(create_client, monkeypatch):
    monkeypatch.setattr(passwords, "GUESS_WINDOW_SECONDS", 0)
    client = create_client()

    @given(st.sampled_from([b"Basic ", b"Bearer ", b""]), st.binary(max_size=40))
    def check_request(scheme, data):
        value = data.decode("latin-1").encode()
        headers = {b"Authorization": scheme + value, b"Cookie": value}
        assert client.get("/metrics", headers=headers).status_code == 401
        assert client.post("/login", content=b"password=" + data).status_code == 401

    check_request()
