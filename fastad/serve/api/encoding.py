"""The pictures and videos that the API encodes. Each function uses only the caller's thread."""

import io
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from PIL import Image

from fastad.core.context import ExecutionContext
from fastad.core.diagnostics import Diagnostic
from fastad.core.events import STATIONARY_CUES
from fastad.core.result import Result
from fastad.errors import InputError
from fastad.export.rendering import encode_image
from fastad.export.snapshots import render_snapshot
from fastad.review.recap import write_recap
from fastad.review.result_sources import find_file_segments, get_frame_rate
from fastad.serve.api.footage import Footage
from fastad.sources.video_segment import create_cross_file_segments
from fastad.utils.files import atomic_write
from fastad.utils.progress import ProgressCallback, ignore_progress
from fastad.utils.timecodes import CLIP_PADDING_SECONDS, TimeRange

_MAX_PIXEL_COUNT = 1280 * 720
_JPEG_QUALITY = 85
MAX_PREVIEW_SECONDS = 20.0


def limit_jpeg_width(jpeg: bytes, max_width: int | None) -> bytes:
    """Return the image `jpeg`, scaled down if it is wider than `max_width`, or raise InputError."""
    try:
        with Image.open(io.BytesIO(jpeg), formats=["JPEG"]) as image:
            if not max_width or image.width <= max_width:
                return jpeg
            # A gap of 1 lets the decoder do most of the scaling.
            image.thumbnail((max_width, image.height), reducing_gap=1.0)
            return encode_image(image, "jpg", quality=_JPEG_QUALITY)
    except OSError, Image.DecompressionBombError:
        raise InputError("the picture", "it is not a valid JPEG image") from None


def write_picture(footage: Footage, path: Path) -> None:
    """Write the peak frame of `footage` with its box to `path`, or raise InputError."""
    result = footage.resolve_result()
    (event,) = result.events
    files, _ = find_file_segments(result, TimeRange(min(0.0, event.peak), event.peak + 1))
    time_range = TimeRange(event.peak, event.peak + 1)
    (segment,) = create_cross_file_segments(files, get_frame_rate(result), [time_range])
    image = render_snapshot(segment, event, _MAX_PIXEL_COUNT)
    with atomic_write(path) as file:
        image.save(file, "JPEG", quality=_JPEG_QUALITY)


def write_preview(footage: Footage, path: Path) -> None:
    """Write a video of `footage` to `path`, or raise InputError.

    A client waits for it, so it has only `MAX_PREVIEW_SECONDS` around a long event's peak.
    """
    event = footage.event
    if event.cue not in STATIONARY_CUES:  # a recap abridges those
        start = min(event.peak - MAX_PREVIEW_SECONDS / 2, event.end - MAX_PREVIEW_SECONDS)
        start = max(start, event.start)
        event = replace(event, start=start, end=min(event.end, start + MAX_PREVIEW_SECONDS))
    write_video([footage._replace(result=replace(footage.result, events=[event]))], path)


def write_video(
    footages: Iterable[Footage], path: Path, progress: ProgressCallback = ignore_progress
) -> list[InputError]:
    """Write a recap of `footages` to `path`, and return the errors of the footage that it omits.

    Raises:
        InputError: None of it is readable.
    """
    errors, results = list[InputError](), dict[object, Result]()
    for footage in footages:
        try:
            result = footage.resolve_result()
        except InputError as error:
            errors.append(error)
            continue
        if other := results.get(key := (result.path, result.recording.id)):
            longer = max(result, other, key=lambda item: len(item.recording.adjacent_files))
            result = replace(longer, events=[*other.events, *result.events])
        results[key] = result
    warnings = list[Diagnostic]()  # they repeat the errors
    context = ExecutionContext(progress, warnings.append).defer_failures(errors)
    if not write_recap(
        list(results.values()),
        path,
        context,
        verdicts=(),
        lead=CLIP_PADDING_SECONDS,
        jobs=1,
        max_pixels=_MAX_PIXEL_COUNT,
    ):
        raise errors[0] if errors else InputError("the video", "it has no decodable frame")
    return errors
