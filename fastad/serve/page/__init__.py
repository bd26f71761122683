"""The routes of the inbox page and its static files. The page gets its data from the JSON API."""

from functools import cache
from importlib.resources import files

import jinja2
from fastapi import APIRouter, HTTPException, Response
from fastapi.responses import HTMLResponse

from fastad.review.components import bundle_scripts, bundle_styles, create_environment
from fastad.serve.context import Context

# They are concatenated in this order. The last one starts the page.
_SCRIPT_NAMES = (
    "text.js",
    "routes.js",
    "elements.js",
    "pictures.js",
    "server_state.js",
    "camera_states.js",
    "verdicts.js",
    "sighting_grid.js",
    "viewer.js",
    "event_list.js",
    "inbox_view.js",
    "search_view.js",
    "recap_view.js",
    "region_dialog.js",
    "cameras_view.js",
    "demo_guide.js",
    "main.js",
)
_STYLE_NAMES = "layout.css", "views.css", "dialogs.css"

router = APIRouter(include_in_schema=False)


@router.get("/")
async def get_page(context: Context) -> HTMLResponse:
    """Return the page, which is the same for any content of the index."""
    return HTMLResponse(_get_environment().get_template("inbox.html").render(context=context))


@router.get("/static/{name}")
async def get_static_file(name: str) -> Response:
    """Return a script, a style sheet or an icon. They hold no data, so they need no login."""
    if name not in (static_files := _load_static_files()):
        raise HTTPException(404, "no such static file")
    content, media_type = static_files[name]
    return Response(content, media_type=media_type)


def render_login_page(error: str = "") -> str:
    """Return the HTML of a form that posts `password` to its own URL, with `error` if any."""
    return _get_environment().get_template("login.html").render(error=error)


@cache
def _get_environment() -> jinja2.Environment:
    return create_environment(__name__)


@cache
def _load_static_files() -> dict[str, tuple[str, str]]:
    """Return the content and the media type of each file, by name."""
    return {
        "inbox.js": (bundle_scripts(__name__, _SCRIPT_NAMES), "text/javascript"),
        "inbox.css": (bundle_styles(__name__, _STYLE_NAMES), "text/css"),
        "icon.svg": ((files(__name__) / "icon.svg").read_text("utf-8"), "image/svg+xml"),
    }
