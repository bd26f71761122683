"""Assembly of the ASGI application."""

from importlib.metadata import version

from fastapi import FastAPI

from fastad.serve import health, metrics, page
from fastad.serve.api import add_api
from fastad.serve.context import ServerContext


def create_app(context: ServerContext) -> FastAPI:
    """Return the application that serves `context`."""
    app = FastAPI(
        title="fastad",
        version=version("fastad"),
        openapi_url="/api/openapi.json",
        docs_url=None,  # those pages load scripts from other hosts
        redoc_url=None,
    )
    app.state.context = context
    add_api(app, context)
    for module in (page, health, metrics):
        app.include_router(module.router)
    return app
