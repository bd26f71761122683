"""No data, and so no password, is sent to a server with an untrusted certificate."""

import re
import select
import socket
import ssl
import subprocess
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import pytest

import fastad
from fastad.live.addresses import CameraAddress
from tests.support.live_sources import send_response
from tests.support.media import HLS_PLAYLIST_TEMPLATE, write_video
from tests.support.servers import PASSWORD, WatchProcess, require_executable, run_http_server

CREDENTIALS = f"guard:{PASSWORD}"


@pytest.fixture(scope="module")
def certificate_path(tmp_path_factory):
    """A PEM file with a self-signed certificate for 127.0.0.1 and its private key."""
    path = tmp_path_factory.mktemp("tls") / "server.pem"
    arguments = "req -x509 -newkey rsa -nodes -subj /CN=camera -addext subjectAltName=IP:127.0.0.1"
    command = [require_executable("openssl"), *arguments.split(), "-keyout", "-"]
    path.write_bytes(subprocess.run(command, check=True, capture_output=True).stdout)
    return path


@pytest.fixture
def ssl_context(certificate_path):
    ssl_context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    ssl_context.load_cert_chain(certificate_path)
    return ssl_context


@pytest.fixture
def tls_server(ssl_context):
    """The port of a TLS server, and a future of its first client's first application bytes."""

    def receive_first_bytes():
        with listener:
            connection, _ = listener.accept()
        with (
            suppress(OSError),
            ssl_context.wrap_socket(connection, server_side=True) as tls_connection,
        ):
            return tls_connection.recv(4096)
        return b""

    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor() as pool:
        listener.settimeout(40)
        yield listener.getsockname()[1], pool.submit(receive_first_bytes)


@pytest.mark.parametrize("scheme", ["rtsps", "https", "rtmps"])
@pytest.mark.parametrize(
    ("host", "is_trusted", "insecure", "expects_request"),
    [
        ("127.0.0.1", False, False, False),
        ("127.0.0.1", True, False, True),
        ("localhost", True, False, False),
        ("localhost", False, True, True),
    ],
    ids=["untrusted", "trusted", "host mismatch", "insecure"],
)
def test_camera_certificate_is_verified_unless_insecure(
    tls_server,
    certificate_path,
    model,
    monkeypatch,
    scheme,
    host,
    is_trusted,
    insecure,
    expects_request,
):
    port, received = tls_server
    if is_trusted:
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate_path))
    url = f"{scheme}://{CREDENTIALS}@{host}:{port}/site/cam"
    with closing(iter(fastad.Watch(url, model, timeout=5, insecure=insecure))) as messages:
        notice = next(messages)
    assert bool(received.result()) == expects_request
    assert ("certificate is not trusted" in notice.text) != expects_request


@pytest.fixture
def https_site(ssl_context, certificate_path, incident_frames, tmp_path, monkeypatch):
    """The "host:port" and mutable bodies of a trusted server with Basic authentication.

    Its /cam/a.ts has 20 frames.
    """
    data = write_video(tmp_path / "a.ts", incident_frames[:20]).read_bytes()
    playlists = {
        "a": HLS_PLAYLIST_TEMPLATE.format("a.ts"),
        "ranges": HLS_PLAYLIST_TEMPLATE.format(
            f"#EXT-X-BYTERANGE:{len(data)}@{len(data)}\ntwice.ts"
        ),
        "encrypted": HLS_PLAYLIST_TEMPLATE.format('#EXT-X-KEY:METHOD=AES-128,URI="a.ts"\na.ts'),
        "local": HLS_PLAYLIST_TEMPLATE.format((tmp_path / "a.ts").as_uri()),
        "missing": HLS_PLAYLIST_TEMPLATE.format("missing.ts"),
        "partial": HLS_PLAYLIST_TEMPLATE.format(
            "missing.ts\n#EXTINF:12,\nmissing.ts\n#EXTINF:12,\na.ts"
        ),
    }
    body_by_path = {f"/cam/{name}.m3u8": text.encode() for name, text in playlists.items()}
    body_by_path |= {"/cam/a.ts": data, "/cam/twice.ts": data * 2}

    def handle_request(handler):
        status = 200 if handler.path in body_by_path else 404
        body = body_by_path.get(handler.path, b"")
        if handler.headers["Authorization"] != f"Basic {b64encode(CREDENTIALS.encode()).decode()}":
            status, body = 401, b""
        elif handler.path == "/moved.m3u8":
            status = 302
        elif range_match := re.fullmatch(r"bytes=(\d+)-(\d+)", handler.headers["Range"] or ""):
            status, body = 206, body[int(range_match[1]) : int(range_match[2]) + 1]
        handler.send_response(status)
        if status == 302:
            handler.send_header("Location", "/cam/a.m3u8")
        handler.send_header("WWW-Authenticate", 'Basic realm="gate"')
        handler.send_header("Content-Length", len(body))
        handler.end_headers()
        handler.wfile.write(body)

    monkeypatch.setenv("SSL_CERT_FILE", str(certificate_path))
    with run_http_server(handle_request, ssl_context) as url:
        yield url.removeprefix("https://"), body_by_path


def count_packets(url, insecure=False):
    with CameraAddress.parse("gate", url, insecure).open(timeout=5) as media:
        return sum(bool(packet.size) for packet in media.container.demux())


@pytest.mark.parametrize(
    "path", ["cam/a.ts", "cam/a.m3u8", "cam/ranges.m3u8", "cam/partial.m3u8", "moved.m3u8"]
)
@pytest.mark.parametrize("insecure", [False, True])
def test_files_and_playlists_are_read(https_site, monkeypatch, path, insecure):
    if insecure:
        monkeypatch.delenv("SSL_CERT_FILE")
    assert count_packets(f"https://{CREDENTIALS}@{https_site[0]}/{path}", insecure) == 20


@pytest.mark.parametrize(
    ("name", "cause"),
    [("encrypted", "are encrypted"), ("local", "to another scheme"), ("missing", "status 404")],
)
def test_unreadable_playlist_error_names_the_cause(https_site, name, cause):
    with pytest.raises(fastad.InputError, match=cause):
        count_packets(f"https://{CREDENTIALS}@{https_site[0]}/cam/{name}.m3u8")


@pytest.mark.parametrize(("host", "expects_request"), [("127.0.0.1", True), ("localhost", False)])
def test_segment_host_is_verified_and_receives_no_password(
    https_site, tls_server, host, expects_request
):
    (site_host, body_by_path), (port, received) = https_site, tls_server
    body_by_path["/cam/a.m3u8"] = HLS_PLAYLIST_TEMPLATE.format(
        f"https://{host}:{port}/a.ts"
    ).encode()
    with pytest.raises(fastad.InputError, match=None if expects_request else "certificate"):
        count_packets(f"https://{CREDENTIALS}@{site_host}/cam/a.m3u8")
    assert received.result().startswith(b"GET /a.ts") == expects_request
    assert b"Authorization" not in received.result()


@pytest.mark.parametrize("scheme", ["http", "https", "rtsps", "rtmps"])
def test_proxy_variable_is_ignored(tls_server, monkeypatch, scheme):
    port, received = tls_server
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{proxy.getsockname()[1]}")
        monkeypatch.setenv("no_proxy", "")
        with pytest.raises(fastad.InputError):
            count_packets(f"{scheme}://{CREDENTIALS}@127.0.0.1:{port}/site/cam", insecure=True)
        assert not select.select([proxy], [], [], 0)[0]
    assert bool(received.result()) == (scheme != "http")


@pytest.mark.parametrize("hop_count", [1, 2])
@pytest.mark.parametrize("path", ["a.ts", "a.m3u8"])
def test_redirect_from_https_to_http_is_refused(ssl_context, hop_count, path):
    requests = []

    def redirect(request):
        is_last_hop = request.path.count("/") == hop_count
        location = f"{http_url}/{path}" if is_last_hop else f"/next/{path}"
        send_response(request, status=302, Location=location)

    with (
        run_http_server(requests.append) as http_url,
        run_http_server(redirect, ssl_context) as url,
        pytest.raises(fastad.InputError, match="from https:// to another scheme"),
    ):
        count_packets(f"{url}/{path}", insecure=True)
    assert not requests


def test_https_playlist_cannot_name_http_segments(https_site):
    (host, body_by_path), requests = https_site, []
    with run_http_server(requests.append) as http_url:
        body_by_path["/cam/a.m3u8"] = HLS_PLAYLIST_TEMPLATE.format(f"{http_url}/a.ts").encode()
        with pytest.raises(fastad.InputError, match="from https:// to another scheme"):
            count_packets(f"https://{CREDENTIALS}@{host}/cam/a.m3u8")
    assert not requests


@pytest.mark.parametrize(
    ("is_trusted", "path"), [(True, "a.ts"), (False, "a.ts"), (False, "a.m3u8")]
)
def test_redirect_from_http_to_https_checks_certificate(https_site, monkeypatch, is_trusted, path):
    location = f"https://{CREDENTIALS}@{https_site[0]}/cam/{path}"
    if not is_trusted:
        monkeypatch.delenv("SSL_CERT_FILE")
    with run_http_server(
        lambda request: send_response(request, status=302, Location=location)
    ) as url:
        if is_trusted:
            assert count_packets(url) == 20
        else:
            with pytest.raises(fastad.InputError):
                count_packets(url)


def test_insecure_option_accepts_untrusted_certificate(tls_server, sample_directory):
    port, received = tls_server
    with WatchProcess(
        f"rtsps://127.0.0.1:{port}/cam", "--model", sample_directory / "scene.model", "--insecure"
    ):
        assert received.result().startswith(b"OPTIONS")


@pytest.mark.parametrize(("option", "scheme"), [("--webhook", "https"), ("--mqtt", "mqtts")])
@pytest.mark.parametrize("is_trusted", [False, True])
def test_sink_certificate_is_verified_even_with_insecure(
    tls_server, certificate_path, sample_directory, monkeypatch, option, scheme, is_trusted
):
    port, received = tls_server
    if is_trusted:
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate_path))
    options = [option, f"{scheme}://me:{PASSWORD}@127.0.0.1:{port}", "--send-notices", "--insecure"]
    with WatchProcess(
        sample_directory / "incident.mp4", "--model", sample_directory / "scene.model", *options
    ):
        assert bool(received.result()) == is_trusted
