"""Authentication: a login form with a session cookie for browsers, and Basic or Bearer."""

import base64
from typing import Any
from urllib.parse import parse_qs

from fastapi import FastAPI
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from fastad.serve.access.passwords import PasswordChecker, ThrottledError
from fastad.serve.access.sessions import SESSION_SECONDS, SessionStore
from fastad.serve.page import render_login_page

_PUBLIC_PATH_PREFIX, _HEALTH_PATH = "/static/", "/healthz"


class LoginMiddleware:
    """Passes to `app` only public or authenticated requests, and handles /login and /logout.

    Redirects are relative, so that a proxy can serve the application under any path.
    """

    def __init__(self, app: ASGIApp, password: str, sessions: SessionStore) -> None:
        self._app, self._checker, self._sessions = app, PasswordChecker(password), sessions

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Handle the request of `scope`."""
        response = await self._intercept_request(Request(scope, receive))
        await (response or self._app)(scope, receive, send)

    async def _intercept_request(self, request: Request) -> Response | None:
        path = request.scope["path"]
        if path == _HEALTH_PATH or path.startswith(_PUBLIC_PATH_PREFIX):
            return None
        token = request.cookies.get(self._sessions.cookie_name, "")
        has_session = self._sessions.has_session(token)
        match request.method, path:
            case "GET", "/login":
                return _redirect("./") if has_session else HTMLResponse(render_login_page())
            case "POST", "/login":
                return await self._log_in(request)
            case "POST", "/logout":
                self._sessions.delete_session(token)
                (response := _redirect("login")).delete_cookie(self._sessions.cookie_name)
                return response
        return None if has_session else self._check_authorization(request)

    async def _log_in(self, request: Request) -> Response:
        fields = parse_qs((await request.body()).decode("latin-1"), encoding="latin-1")
        try:
            if not self._check_password(request, fields.get("password", [""])[0].encode("latin-1")):
                return HTMLResponse(render_login_page("Wrong password."), 401)
        except ThrottledError as error:
            page = render_login_page(f"{str(error).capitalize()}.")
            return HTMLResponse(page, 429, {"Retry-After": str(error.delay_seconds)})
        response = _redirect("./")
        response.set_cookie(
            self._sessions.cookie_name,
            self._sessions.create_session(),
            max_age=SESSION_SECONDS,
            secure="https" in (request.scope["scheme"], request.headers.get("origin", "")[:5]),
            httponly=True,
            samesite="lax",  # with "strict", the link in a notification would need a new login
        )
        return response

    def _check_authorization(self, request: Request) -> Response | None:
        candidate = _parse_authorization(request.headers.get("authorization", ""))
        try:
            if candidate and self._check_password(request, candidate):
                return None
        except ThrottledError as error:
            headers = {"Retry-After": str(error.delay_seconds)}
            return JSONResponse({"detail": str(error)}, 429, headers)
        if request.scope["path"] == "/":
            return _redirect("login")
        # A Basic challenge would open the browser's own password dialog over the page.
        detail = "wrong password" if candidate else "a password is required"
        return JSONResponse({"detail": detail}, 401, {"WWW-Authenticate": "Bearer"})

    def _check_password(self, request: Request, candidate: bytes) -> bool:
        return self._checker.check_password(
            candidate, request.client.host if request.client else ""
        )


def describe_login(app: FastAPI, cookie_name: str) -> None:
    """Add the ways to authenticate to the OpenAPI document of `app`."""
    create_document = app.openapi
    schemes = {
        "bearer": {"type": "http", "scheme": "bearer", "description": "The password."},
        "basic": {"type": "http", "scheme": "basic", "description": "Any user, and the password."},
        "session": {
            "type": "apiKey",
            "in": "cookie",
            "name": cookie_name,
            "description": "Set by POST /login with the form field `password`.",
        },
    }

    def create_secured_document() -> dict[str, Any]:
        document = create_document()
        document.setdefault("components", {})["securitySchemes"] = schemes
        document["security"] = [{name: []} for name in schemes]
        document["paths"][_HEALTH_PATH]["get"]["security"] = []
        return document

    app.openapi = create_secured_document  # type: ignore[method-assign]


def _parse_authorization(header: str) -> bytes:
    """Return the password in an Authorization `header`, which is empty if there is none."""
    scheme, _, credentials = header.encode("latin-1").partition(b" ")
    if scheme.lower() == b"basic":
        try:
            return base64.b64decode(credentials).partition(b":")[2]
        except ValueError:
            return b""
    return credentials.strip() if scheme.lower() == b"bearer" else b""


def _redirect(url: str) -> Response:
    return RedirectResponse(url, 303)
