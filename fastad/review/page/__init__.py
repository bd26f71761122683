"""Rendering of the report page, with its styles, scripts and previews inline."""

import hashlib
from base64 import b64encode
from functools import cache

import jinja2

from fastad.core.quick_coverage import format_guarantee_limit
from fastad.core.result import Result
from fastad.core.timeline_text import describe_normal_activity
from fastad.core.timelines import Timeline
from fastad.labels.verdicts import Verdict
from fastad.review.components import bundle_scripts, bundle_styles, create_environment
from fastad.review.page.coverage import describe_cameras
from fastad.review.page.data import build_page_data, get_frame_size
from fastad.review.report_items import ReportItem
from fastad.review.search_info import SearchInfo
from fastad.utils.text import escape_unprintable, format_count
from fastad.utils.time_ranges import sum_durations
from fastad.utils.timecodes import format_duration, format_timecode, format_wall_clock_time

# They are concatenated in this order. Only the last one runs code when it is loaded.
_SCRIPT_NAMES = (
    "clock.js",
    "verdicts.js",
    "filter.js",
    "filter_controls.js",
    "item_list.js",
    "viewer.js",
    "timeline_plot.js",
    "timeline.js",
    "heat_map.js",
    "region_editor.js",
    "review.js",
)


def render_page(
    results: list[Result],
    cameras: list[Timeline],
    items: list[ReportItem],
    notes: list[str],
    verdicts: dict[Result, list[Verdict]],
    search: SearchInfo | None,
    camera_pictures: list[bytes],
) -> bytes:
    """Render the report as UTF-8 HTML.

    Args:
        results: All scanned results, including those without events.
        cameras: Their timelines.
        items: Events and near misses, in display order.
        notes: Messages to show as banners.
        verdicts: Verdicts loaded from files, by result.
        search: The search whose matches `items` are, if any.
        camera_pictures: A WebP or JPEG image of each camera's view; empty if there is none.
    """
    script = bundle_scripts(__name__, _SCRIPT_NAMES)
    scans = [result for result in results if not result.alert]
    scanned_cameras = [camera for camera in cameras if not camera.is_live]
    guarantee = max((result.quick.guarantee for result in scans if result.quick), default=0)
    title = cameras[0].name if len(cameras) == 1 else f"{len(cameras)} cameras"
    page = _load_template().render(
        title="Search" if search else title if results else "No alerts or results",
        search=search,
        cameras=cameras,
        camera_pictures=camera_pictures,
        items=items,
        labels=sorted({item.event.label for item in items if item.event.label}),
        sources=_name_sources(cameras),
        coverage=[] if search else describe_cameras(results, cameras),
        live_cameras=[camera for camera in cameras if camera.is_live],
        notes=notes,
        quick_limit=format_guarantee_limit(guarantee) if guarantee else "",
        sampled_seconds=sum(result.quick.sampled_seconds for result in scans if result.quick),
        activity="" if search else describe_normal_activity(cameras),
        scanned_seconds=sum(sum_durations(camera.scanned_ranges) for camera in scanned_cameras),
        missing_seconds=sum(sum_durations(camera.missing_ranges) for camera in scanned_cameras),
        data=build_page_data(cameras, items, verdicts, search is not None),
        styles=bundle_styles(__name__, ["report.css"]),
        script=script,
        script_hash=_encode_base64(hashlib.sha256(script.encode()).digest()),
    )
    return page.encode()


def _name_sources(cameras: list[Timeline]) -> dict[Result, str]:
    """Return what an item's row needs besides its time: its camera, or else its file."""
    return {
        result: result.path
        if camera.epoch is None and len(camera.offsets) > 1
        else camera.name * (len(cameras) > 1)
        for camera in cameras
        for result in camera.offsets
    }


@cache
def _load_template() -> jinja2.Template:
    environment = create_environment(__name__)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    environment.filters |= {
        "format_timecode": format_timecode,
        "format_duration": format_duration,
        "escape_unprintable": escape_unprintable,
        "encode_base64": _encode_base64,
        "encode_image_url": _encode_image_url,
        "get_frame_size": get_frame_size,
        "format_wall_clock_time": format_wall_clock_time,
    }
    environment.globals["format_count"] = format_count
    return environment.get_template("report.html")


def _encode_base64(data: bytes) -> str:
    return b64encode(data).decode()


def _encode_image_url(image: bytes) -> str:
    subtype = "webp" if image.startswith(b"RIFF") else "jpeg"
    return f"data:image/{subtype};base64,{_encode_base64(image)}"
