"""The JSON API under /api. See docs/http-api.md."""

from fastapi import FastAPI

from fastad.serve.api.errors import ERROR_RESPONSES, add_error_handlers
from fastad.serve.api.media_cache import MediaCache
from fastad.serve.api.routers import cameras, events, media, recaps, search, status, verdicts
from fastad.serve.context import ServerContext


def add_api(app: FastAPI, context: ServerContext) -> None:
    """Add the routes of `context` and their error handlers to `app`."""
    app.state.media_cache = MediaCache(context.directory)
    app.state.recap_encoder = recaps.RecapEncoder(app.state.media_cache)
    app.state.text_encoders = search.TextEncoderCache()
    # The paths of `media` would match those of `cameras`, and those of `events` its own.
    for module in (status, cameras, media, events, verdicts, search, recaps):
        app.include_router(module.router, prefix="/api", responses=ERROR_RESPONSES)
    add_error_handlers(app)


def close_api(app: FastAPI) -> None:
    """Cancel the encoding that requests to `app` started, and delete its temporary files."""
    app.state.media_cache.close()
