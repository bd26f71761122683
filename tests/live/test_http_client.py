"""Authentication, redirects, limits and logging of HTTP requests."""

import hashlib
import logging
import socket
import time
import traceback
from contextlib import nullcontext
from urllib.request import parse_http_list, parse_keqv_list

import pytest

from fastad.live import http_client, sinks
from fastad.live.http_client import HttpClient, LoginError
from fastad.live.sinks import DeliveryError, WebhookSink
from tests.support.live_sources import send_response
from tests.support.servers import PASSWORD, run_http_server, serve_webhook

BASIC_CHALLENGE = {"WWW-Authenticate": 'Basic realm="gate"'}


def fetch_body(url, timeout=5):
    client = HttpClient(url.replace("://", f"://guard:{PASSWORD}@"), timeout, insecure=True)
    return client.fetch(client.url, {}).read()


def compute_md5(*fields):
    return hashlib.md5(":".join(fields).encode()).hexdigest()


def test_digest_authentication_and_cookies_survive_a_redirect():
    def handle_request(request):
        if not (header := request.headers["Authorization"]):
            challenge = 'Digest realm="gate", nonce="n", qop="auth"'
            return send_response(request, status=401, **{"WWW-Authenticate": challenge})
        fields = parse_keqv_list(parse_http_list(header.removeprefix("Digest ")))
        secret, target = compute_md5("guard", "gate", PASSWORD), compute_md5("GET", request.path)
        expected = compute_md5(secret, "n", fields["nc"], fields["cnonce"], "auth", target)
        if fields["response"] != expected:
            return send_response(request, status=400)
        if request.path == "/old":
            return send_response(request, status=302, Location="/new?a=1", **{"Set-Cookie": "id=7"})
        send_response(request, request.headers["Cookie"].encode())

    with run_http_server(handle_request) as url:
        assert fetch_body(f"{url}/old") == b"id=7"


@pytest.mark.parametrize("is_redirected", [False, True])
def test_password_is_sent_once_and_only_to_the_camera(is_redirected):
    has_password = []

    def refuse_login(request):
        has_password.append("Authorization" in request.headers)
        send_response(request, status=401, **BASIC_CHALLENGE)

    def redirect_after_login(request):
        status = 302 if "Authorization" in request.headers else 401
        send_response(request, status=status, Location=url, **BASIC_CHALLENGE)

    with (
        run_http_server(refuse_login) as url,
        run_http_server(redirect_after_login) as redirecting_url,
        pytest.raises(LoginError),
    ):
        fetch_body(redirecting_url if is_redirected else url)
    assert has_password == ([False] if is_redirected else [False, True])


@pytest.mark.parametrize(
    ("response", "cause"),
    [
        (b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nshort", "truncated"),
        (b"HTTP/1.1 200 OK\r\n\r\n" + bytes(11), "size limit"),
        (b"HTTP/1.1 302 Found\r\nLocation: /TOKEN\r\n\r\n", "too many redirects"),
        (b"HTTP/1.1 302 Found\r\nLocation: ftp://127.0.0.1/TOKEN\r\n\r\n", r"not HTTP\(S\)"),
        (b"GET /TOKEN\r\n\r\n", "malformed"),
    ],
)
def test_bad_response_raises_error_without_secrets(monkeypatch, caplog, response, cause):
    monkeypatch.setattr(http_client, "_MAX_BODY_BYTES", 10)
    caplog.set_level(logging.DEBUG)
    path = "/TOKEN"
    with (
        run_http_server(lambda request: request.wfile.write(response)) as url,
        pytest.raises(OSError, match=cause) as error,
    ):
        fetch_body(url + path)
    assert "TOKEN" not in caplog.text + "".join(traceback.format_exception(error.value))


def test_silent_server_raises_timeout_error():
    with socket.create_server(("127.0.0.1", 0)) as listener, pytest.raises(TimeoutError):
        fetch_body(f"http://127.0.0.1:{listener.getsockname()[1]}", timeout=0.05)


def test_webhook_request_is_not_logged(caplog):
    caplog.set_level(logging.DEBUG)
    with serve_webhook() as webhook:
        WebhookSink(f"{webhook.url}/TOKEN").send("1")
    assert not caplog.records


def test_only_a_failed_connection_affects_all_messages():
    with serve_webhook(lambda message: b"") as webhook, pytest.raises(DeliveryError) as error:
        WebhookSink(webhook.url).send("1")
    assert not error.value.affects_all_messages
    with pytest.raises(DeliveryError, match="cannot connect: Connection refused") as error:
        WebhookSink(webhook.url).send("1")
    assert error.value.affects_all_messages


@pytest.mark.parametrize(
    "head",
    [
        b"HTTP/1.0  200\nServer: camera\n\n",
        b"HTTP/1.1 200 OK\r\nContent-Type : text/plain\r\nno colon\r\n\r\n",
        b"HTTP/1.1 200 OK\r\nContent-Length: \r\nTransfer-Encoding: identity\r\n\r\n",
    ],
)
def test_malformed_headers_are_accepted(head):
    with serve_webhook(lambda message: head) as webhook:
        WebhookSink(webhook.url).send("1")
    with run_http_server(lambda request: request.wfile.write(head + b"body")) as url:
        assert fetch_body(url) == b"body"


@pytest.mark.parametrize(
    ("head", "repeated_bytes", "is_delivered"),
    [
        (b"", b"HTTP/1.1 100 Continue\r\n\r\n", False),
        (b"", b"HTTP/1.1 102 Processing\r\n\r\n", False),
        (b"HTTP/1.1 200 OK\r\nServer: ", b"x", False),
        (b"HTTP/1.1 200 OK\r\n\r\n", b"x", True),
    ],
)
def test_endless_response_times_out(monkeypatch, head, repeated_bytes, is_delivered):
    def send_slowly(request):
        request.wfile.write(head)
        for _ in range(500):
            request.wfile.write(repeated_bytes)
            time.sleep(0.01)

    monkeypatch.setattr(sinks, "TIMEOUT_SECONDS", 5 if is_delivered else 0.05)
    with run_http_server(send_slowly) as url:
        with pytest.raises(TimeoutError):
            fetch_body(url, timeout=0.05)
        with nullcontext() if is_delivered else pytest.raises(DeliveryError, match="timed out"):
            WebhookSink(url).send("1")
