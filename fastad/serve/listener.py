"""The listening socket, and uvicorn with limits on its connections."""

import asyncio
import errno
import os
import socket
from ipaddress import ip_address
from typing import override

import h11
import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.h11_impl import H11Protocol

from fastad.core.watch_config import ServerConfig
from fastad.errors import FastadError, get_error_message

MAX_CONNECTION_COUNT = 256
REQUEST_TIMEOUT_SECONDS = 20.0
_SHUTDOWN_TIMEOUT_SECONDS = 2


def open_listener(config: ServerConfig) -> socket.socket:
    """Return a socket that listens on the host and port of `config`.

    Raises:
        FastadError: The address cannot be resolved or bound.
    """
    family = socket.AF_INET6 if ":" in config.host else socket.AF_INET
    try:
        address = socket.getaddrinfo(config.host, config.port, family, socket.SOCK_STREAM)[0][4]
        return socket.create_server(address, family=family, dualstack_ipv6=address[0] == "::")
    except (socket.gaierror, UnicodeError) as error:
        cause = get_error_message(error)
    except OSError as error:  # `create_server` appends the address to its message
        cause = os.strerror(error.errno or 0)
        cause += "; choose another port" * (error.errno == errno.EADDRINUSE)
    raise FastadError(f"cannot listen on {config.host} port {config.port}: {cause}")


def get_listener_url(listener: socket.socket) -> str:
    """Return the URL at which this machine reaches `listener`."""
    host, port = listener.getsockname()[:2]
    if ip_address(host).is_unspecified:
        host = "127.0.0.1"
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def create_http_server(app: ASGIApp) -> uvicorn.Server:
    """Return a server of `app` that leaves the process's logging configuration alone."""
    config = uvicorn.Config(
        app,
        http=_LimitedProtocol,
        ws="none",
        lifespan="off",
        log_config=None,
        access_log=False,
        server_header=False,
        timeout_graceful_shutdown=_SHUTDOWN_TIMEOUT_SECONDS,
    )
    return uvicorn.Server(config)


class _LimitedProtocol(H11Protocol):
    """Closes surplus and stalled connections, whose file descriptors the cameras may need.

    uvicorn's `limit_concurrency` leaves them open, and it has no timeout for reading a request.
    """

    _timer: asyncio.TimerHandle | None = None

    @override
    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        if len(self.connections) > MAX_CONNECTION_COUNT:
            transport.abort()
        self._restart_timer()

    @override
    def on_response_complete(self) -> None:
        self._restart_timer()
        super().on_response_complete()

    @override
    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        if self._timer:
            self._timer.cancel()

    def _restart_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = self.loop.call_later(REQUEST_TIMEOUT_SECONDS, self._close_if_stalled)

    def _close_if_stalled(self) -> None:
        if self.conn.their_state in (h11.IDLE, h11.SEND_BODY):
            self.transport.close()
