"""Conversion of exceptions to responses that have one sentence and a fitting status."""

import errno
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse

from fastad.errors import (
    ConfigError,
    DatabaseError,
    FastadError,
    InputError,
    PluginError,
    RegionError,
    get_error_message,
)
from fastad.serve.api.models import Error
from fastad.store.database import FULL_DISK_ERROR_NAMES
from fastad.utils.text import escape_unprintable

ERROR_RESPONSES: dict[int | str, dict[str, Any]] = {
    "default": {"model": Error, "description": "The request failed."}
}

_QUERY_NAMES = {"start": "from", "end": "to"}  # by keyword argument of `search`


def add_error_handlers(app: FastAPI) -> None:
    """Make `app` answer bad input and failures of the index or the disk with an `Error`."""
    for error_type in (RequestValidationError, ConfigError, FastadError, OSError):
        app.add_exception_handler(error_type, _handle_error)


async def _handle_error(_: Request, error: Exception) -> JSONResponse:
    status, message = describe_error(error)
    return JSONResponse({"detail": escape_unprintable(message)}, status)


def describe_error(error: Exception) -> tuple[HTTPStatus, str]:
    """Return the status and the message for `error`."""
    match error:
        case RequestValidationError():
            problem = error.errors()[0]
            name = ".".join(map(str, problem["loc"][1:]))
            name = "body" if not name or problem["type"] == "json_invalid" else name
            return HTTPStatus.UNPROCESSABLE_CONTENT, f"{name}: {problem['msg']}"
        case ConfigError():
            name = _QUERY_NAMES.get(error.parameter, error.parameter)
            return HTTPStatus.UNPROCESSABLE_CONTENT, f"{name} {error.problem}"
        case RegionError():
            return HTTPStatus.UNPROCESSABLE_CONTENT, str(error)
        case InputError():
            return HTTPStatus.GONE, str(error)
        case PluginError():
            return HTTPStatus.NOT_IMPLEMENTED, str(error)
        case DatabaseError():
            return _describe_database_error(error)
        case OSError(errno=errno.ENOSPC | errno.EDQUOT):
            return HTTPStatus.INSUFFICIENT_STORAGE, "the disk is full"
        case _:
            return HTTPStatus.SERVICE_UNAVAILABLE, get_error_message(error)


def _describe_database_error(error: DatabaseError) -> tuple[HTTPStatus, str]:
    error_name = getattr(error.__cause__, "sqlite_errorname", "")
    if error_name in FULL_DISK_ERROR_NAMES:
        return HTTPStatus.INSUFFICIENT_STORAGE, "the index's disk is full"
    if error_name.startswith("SQLITE_BUSY"):
        return HTTPStatus.SERVICE_UNAVAILABLE, "another process has locked the index; try again"
    return HTTPStatus.SERVICE_UNAVAILABLE, str(error)
