"""Rejection of requests that another site, or an unexpected proxy, sends to the server."""

import re
import socket
from urllib.parse import urlsplit

from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from fastad.core.watch_config import ServerConfig
from fastad.utils.hosts import is_ip_address, is_loopback_host

_HOST_HEADER_PATTERN = re.compile(r"(?a)(?:\[([\da-f:.]+)\]|([\w.-]+?)\.?)(?::\d{1,5})?")
_PROXY_HEADERS = ("forwarded", "via", "x-forwarded-for", "x-forwarded-host", "x-real-ip")


class OriginPolicy:
    """The hosts and origins that the server of `config` accepts, given its `public_url`."""

    def __init__(self, config: ServerConfig, public_url: str | None) -> None:
        self._has_password = config.password is not None
        machine_name, public_parts = socket.gethostname(), urlsplit(public_url or "")
        names = [machine_name, f"{machine_name.partition('.')[0]}.local", config.host]
        self._host_names = {
            name.lower() for name in (*names, *config.allowed_hosts, public_parts.hostname) if name
        }
        self._public_authority = public_parts.netloc.lower()

    def check_request(self, request: Request) -> Response | None:
        """Return the response that rejects `request`, or None to accept it."""
        authority = request.headers.get("host", "").lower()
        if not self._has_password and _is_proxied(request):
            return _reject(403, "a request through a proxy requires a password in [server]")
        if not self._is_allowed_host(authority):
            hint = "add it to allowed_hosts in [server]" if self._has_password else "use localhost"
            return _reject(400, f"the Host header is not a name of this server; {hint}")
        if self._is_cross_origin(request, authority):
            return _reject(403, "requests from other sites are not accepted")
        return None

    def _is_allowed_host(self, authority: str) -> bool:
        """DNS rebinding needs a name, so any IP address is safe, as after port forwarding."""
        if not (match := _HOST_HEADER_PATTERN.fullmatch(authority)):
            return False
        host = match[1] or match[2]
        return is_loopback_host(host) or (
            self._has_password and (is_ip_address(host) or host in self._host_names)
        )

    def _is_cross_origin(self, request: Request, authority: str) -> bool:
        if (origin := request.headers.get("origin")) is not None:
            # A proxy may have ended TLS, so the scheme can differ.
            origin_authority = origin.lower().partition("://")[2]
            return not origin_authority or origin_authority not in (
                authority,
                self._public_authority,
            )
        is_link = request.method == "GET" and request.headers.get("sec-fetch-mode") == "navigate"
        return request.headers.get("sec-fetch-site") in ("cross-site", "same-site") and not is_link


def _is_proxied(request: Request) -> bool:
    # A bare `proxy_pass` of nginx adds no header, but most of its releases speak HTTP/1.0.
    return request.scope["http_version"] == "1.0" or any(
        name in request.headers for name in _PROXY_HEADERS
    )


def _reject(status: int, detail: str) -> Response:
    return JSONResponse({"detail": detail}, status)
