"""HTTP requests for webhooks and cameras. No error contains a URL.

They use `http.client`, which accepts the malformed headers of embedded servers. Strict parsers
reject those, so a delivered alert would be sent again indefinitely.
"""

import io
import socket
import ssl
import string
import time
from collections.abc import Buffer, Iterator
from contextlib import contextmanager
from functools import partial
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException, HTTPResponse, HTTPSConnection
from typing import IO, Any, override
from urllib import request
from urllib.error import HTTPError, URLError
from urllib.parse import quote, unquote, urlsplit

MALFORMED_RESPONSE_MESSAGE = "the HTTP response is truncated or malformed"
_MAX_BODY_BYTES = 2**28  # about two minutes of 4K video
_MIN_BODY_BYTES_PER_SECOND = 1000


class LoginError(OSError):
    """The server answered with `status` 401 or 403."""

    def __init__(self, status: int) -> None:
        super().__init__("the user name or password was refused")
        self.status = status


class TlsDowngradeError(OSError):
    """An HTTPS response refers to an address without TLS."""

    def __init__(self) -> None:
        super().__init__("refused a redirect or playlist entry from https:// to another scheme")


class _DeadlineReader(io.RawIOBase):
    """Reads `connection` until a deadline. Its timeout alone would restart with every byte."""

    def __init__(self, connection: socket.socket) -> None:
        self._file = connection.makefile("rb", buffering=0)
        self._timeout = connection.gettimeout() or 0.0
        self.reset_deadline(seconds_per_byte=0.0)

    def reset_deadline(self, seconds_per_byte: float) -> None:
        """Allow the timeout from now, plus `seconds_per_byte` for each further byte."""
        self._deadline, self._seconds_per_byte = time.monotonic() + self._timeout, seconds_per_byte

    @override
    def readinto(self, buffer: Buffer) -> int:
        if time.monotonic() > self._deadline:
            raise TimeoutError("timed out")
        byte_count = self._file.readinto(buffer) or 0
        self._deadline += byte_count * self._seconds_per_byte
        return byte_count

    @override
    def readable(self) -> bool:
        return True

    @override
    def close(self) -> None:
        self._file.close()
        super().close()


class _FinalResponse(HTTPResponse):
    """A response with a deadline. It skips every 1xx status; the base class skips only 100."""

    def __init__(self, connection: socket.socket, *arguments: Any, **options: Any) -> None:
        super().__init__(connection, *arguments, **options)
        self.fp.close()
        self._reader = _DeadlineReader(connection)
        self.fp = io.BufferedReader(self._reader)

    @override
    def begin(self) -> None:
        super().begin()
        while self.status < HTTPStatus.OK:
            self.headers = None  # type: ignore[assignment]
            super().begin()
        self._reader.reset_deadline(1 / _MIN_BODY_BYTES_PER_SECOND)


def create_connection(
    host: str, timeout: float, *, scheme: str, insecure: bool = False
) -> HTTPConnection:
    """Return an unopened, direct connection to `host`, which may include a port.

    `timeout` is in seconds, and `insecure` skips certificate verification if `scheme` is "https".
    """
    if scheme == "https":
        context = ssl.create_default_context()
        if insecure:
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        connection: HTTPConnection = HTTPSConnection(host, timeout=timeout, context=context)
    else:
        connection = HTTPConnection(host, timeout=timeout)
    connection.response_class = _FinalResponse
    return connection


class _ConnectionHandler(request.AbstractHTTPHandler):
    """Opens URLs with `create_connection`, and limits each to one login attempt."""

    handler_order = 0  # before the authentication handlers
    http_request = https_request = request.AbstractHTTPHandler.do_request_

    def __init__(self, insecure: bool) -> None:
        super().__init__()
        self._insecure = insecure

    def http_open(self, http_request: request.Request) -> HTTPResponse:
        connect: Any = partial(create_connection, scheme=http_request.type, insecure=self._insecure)
        return self.do_open(connect, http_request)

    https_open = http_open

    def http_error_401(
        self, http_request: request.Request, response: IO[bytes], *details: object
    ) -> None:
        response.close()  # the authentication handlers leave it open
        if http_request.has_header("Authorization"):
            raise LoginError(HTTPStatus.UNAUTHORIZED)


class _RedirectHandler(request.HTTPRedirectHandler):
    @override
    def redirect_request(
        self, req: request.Request, fp: IO[bytes], code: int, msg: str, headers: Any, newurl: str
    ) -> request.Request | None:
        fp.close()  # the base class would read the body without a size limit
        if req.type == "https" and urlsplit(newurl).scheme != "https":
            raise TlsDowngradeError
        return super().redirect_request(req, fp, code, msg, headers, newurl)


class HttpClient:
    """A camera's HTTP(S) client, with cookies and Basic and Digest authentication.

    FFmpeg's own client follows a redirect from HTTPS to HTTP. For playlist segments, it ignores
    the TLS options and looks for root certificates only where it was built.

    Args:
        url: The camera's URL. Its credentials are sent only to its own host and port.
        timeout: Socket timeout in seconds.
        insecure: Skip TLS certificate verification.

    Attributes:
        url: The URL without its credentials.
    """

    def __init__(self, url: str, timeout: float, insecure: bool) -> None:
        parts, self._timeout = urlsplit(url), timeout
        self._netloc, self._host = parts.netloc, parts.netloc.rpartition("@")[2]
        self.url = parts._replace(netloc=self._host).geturl()
        passwords = request.HTTPPasswordMgrWithDefaultRealm()
        if parts.username is not None:
            credentials = unquote(parts.username), unquote(parts.password or "")
            passwords.add_password(None, self._host, *credentials)
        self._opener = request.OpenerDirector()
        for handler in (
            _ConnectionHandler(insecure),
            request.HTTPBasicAuthHandler(passwords),
            request.HTTPDigestAuthHandler(passwords),
            request.HTTPCookieProcessor(),
            _RedirectHandler(),
            request.HTTPErrorProcessor(),
            request.HTTPDefaultErrorHandler(),
            request.UnknownHandler(),
        ):
            self._opener.add_handler(handler)

    def resolve_redirects(self) -> str:
        """Return the final URL after redirects, with the credentials if the host is unchanged."""
        with self._open(self.url, {}) as response:
            parts = urlsplit(response.url)
        netloc = self._netloc if parts.netloc == self._host else parts.netloc
        return parts._replace(netloc=netloc).geturl()

    def fetch(self, url: str, headers: dict[str, str]) -> io.BytesIO:
        """Send a GET request for `url` with the extra `headers`.

        Returns:
            The response body. Its `name` is the final URL, which is the base of relative URLs.

        Raises:
            OSError: The request failed, or the body is truncated or too large.
        """
        with self._open(url, headers) as response:
            body = io.BytesIO(response.read(_MAX_BODY_BYTES))
            if response.read(1):
                raise OSError(f"a segment exceeds the size limit of {_MAX_BODY_BYTES >> 20} MB")
            if response.length:
                raise OSError(MALFORMED_RESPONSE_MESSAGE)
        body.name = response.url
        return body

    @contextmanager
    def _open(self, url: str, headers: dict[str, str]) -> Iterator[HTTPResponse]:
        """Yield the final response. Every failure is raised as an OSError."""
        try:
            headers = {"User-Agent": "fastad"} | headers
            http_request = request.Request(quote(url, string.punctuation), headers=headers)
            with self._opener.open(http_request, timeout=self._timeout) as response:
                yield response
        except HTTPError as error:
            error.close()
            if error.code in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
                raise LoginError(error.code) from None
            if error.reason.startswith(_RedirectHandler.inf_msg):
                raise OSError("the server responded with too many redirects") from None
            raise OSError(f"the server responded with status {error.code}") from None
        except URLError as error:
            if isinstance(error.reason, OSError):
                raise error.reason from None
            raise OSError("refused a redirect or playlist entry that is not HTTP(S)") from None
        except HTTPException, ValueError:
            raise OSError(f"{MALFORMED_RESPONSE_MESSAGE}, or a URL is invalid") from None
