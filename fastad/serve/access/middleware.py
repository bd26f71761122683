"""Assembly of the checks around the application, with its limits and response headers."""

from collections.abc import Callable
from pathlib import Path

from fastapi import FastAPI
from starlette.datastructures import MutableHeaders
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from fastad.core.watch_config import ServerConfig
from fastad.errors import describe_unexpected_error
from fastad.serve.access.login import LoginMiddleware, describe_login
from fastad.serve.access.origins import OriginPolicy
from fastad.serve.access.sessions import SessionStore

MAX_BODY_BYTES, MAX_URL_BYTES, MAX_HEADER_BYTES = 2**16, 2**13, 2**14
_DEFAULT_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "img-src 'self' blob: data:; media-src 'self' blob:; connect-src 'self'; manifest-src 'self'; "
    "form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",  # with no-referrer, a form's Origin is "null"
    "X-Content-Type-Options": "nosniff",
}


def protect_app(
    app: FastAPI,
    config: ServerConfig,
    public_url: str | None,
    state_directory: Path,
    report_error: Callable[[str], None],
) -> ASGIApp:
    """Return `app` behind every check, so that a new route is protected by default.

    Args:
        app: The routes.
        config: The password and the allowed host names.
        public_url: The address at which users reach the server, if it is configured.
        state_directory: Where to keep the sessions.
        report_error: Receives one line for each request that raises an exception.
    """
    inner_app: ASGIApp = app
    if config.password is not None:
        sessions = SessionStore(state_directory, config.password)
        inner_app = LoginMiddleware(app, config.password, sessions)
        describe_login(app, sessions.cookie_name)
    limited_app = RequestBodyLimitMiddleware(inner_app, MAX_BODY_BYTES)
    origin_policy = OriginPolicy(config, public_url)

    async def handle_request(scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _DEFAULT_HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        try:
            rejection = _check_sizes(scope) or origin_policy.check_request(Request(scope))
            await (rejection or limited_app)(scope, receive, send_with_headers)
        except ClientDisconnect:
            pass
        except Exception as error:  # `app` has answered with status 500
            report_error(f"a request failed with {describe_unexpected_error(error)}")

    return handle_request


def _check_sizes(scope: Scope) -> Response | None:
    if len(scope["raw_path"]) + len(scope["query_string"]) > MAX_URL_BYTES:
        return JSONResponse({"detail": f"the URL exceeds {MAX_URL_BYTES} bytes"}, 414)
    if sum(len(name) + len(value) for name, value in scope["headers"]) > MAX_HEADER_BYTES:
        return JSONResponse({"detail": f"the headers exceed {MAX_HEADER_BYTES} bytes"}, 431)
    return None
