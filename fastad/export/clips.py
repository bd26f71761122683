"""Writing of one clip: by stream copy where possible, otherwise by re-encoding."""

import math
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from itertools import chain
from pathlib import Path
from typing import IO, NamedTuple

from fastad.core.recording import WallClock
from fastad.export.audio import AudioWriter
from fastad.export.clip_segments import ClipSegment, list_clip_segments
from fastad.export.overlay import Overlay, OverlayRenderer
from fastad.export.rendering import VideoEncoder, fit_size_to_budget
from fastad.export.stream_copy import (
    SUFFIX_BY_FORMAT,
    StreamCopyError,
    copy_segments,
    select_container_format,
)
from fastad.sources.video_segment import VideoSegment, read_segment
from fastad.utils.files import write_without_overwrite
from fastad.utils.timecodes import TimeRange
from fastad.video.clip_metadata import ClipOrigin, create_clip_container

MAX_KEYFRAME_LOOKBACK_SECONDS = 3.0  # maximum extra lead of a stream copy
ENCODER_OPTIONS = {"preset": "superfast", "crf": "22"}


class ClipSpec(NamedTuple):
    """Parameters of one clip.

    Attributes:
        video_segment: Source and time range.
        output_stem: Output path without its suffix.
        min_copy_time: Re-encode if a stream copy would include a frame before this time.
        overlay: What to draw. Any overlay, even an empty one, forces re-encoding.
        max_copy_time: Re-encode if a stream copy would include a frame at or after this time.
        origin: Provenance metadata to embed in the file.
        clock: Wall-clock time of the source, from which the file gets its `creation_time`.
    """

    video_segment: VideoSegment
    output_stem: Path
    min_copy_time: float
    overlay: Overlay | None = None
    max_copy_time: float = math.inf
    origin: ClipOrigin | None = None
    clock: WallClock | None = None


class WrittenClip(NamedTuple):
    """A clip on disk.

    Attributes:
        path: Its file.
        frame_times: Source times of its first and last frame, in seconds.
        is_stream_copy: Whether its video packets are those of the source.
    """

    path: Path
    frame_times: tuple[float, float]
    is_stream_copy: bool


def write_clip(clip: ClipSpec) -> WrittenClip:
    """Write `clip` without overwriting any file. Runs in a worker."""
    video_segment, segments = clip.video_segment, list_clip_segments(clip.video_segment)

    def write_file(
        suffix: str, write_fn: Callable[[IO[bytes]], tuple[float, float]]
    ) -> tuple[Path, tuple[float, float]]:
        frame_times = []
        path = write_without_overwrite(
            Path(f"{clip.output_stem}{suffix}"), lambda file: frame_times.append(write_fn(file))
        )
        return path, frame_times[0]

    if clip.overlay is None and segments:
        lookback_seconds = max(MAX_KEYFRAME_LOOKBACK_SECONDS, 2 * video_segment.frame_duration)
        bounds = TimeRange(
            max(clip.min_copy_time, video_segment.time_range.start - lookback_seconds),
            clip.max_copy_time,
        )
        with segments[0].video_file.open() as media:
            suffix = SUFFIX_BY_FORMAT[select_container_format(media)]
        with suppress(StreamCopyError):
            write_copy = partial(
                copy_segments,
                segments=segments,
                bounds=bounds,
                origin=clip.origin,
                clock=clip.clock,
            )
            return WrittenClip(*write_file(suffix, write_copy), is_stream_copy=True)
    write_encoded = partial(_encode_clip, clip=clip, segments=segments)
    return WrittenClip(*write_file(".mp4", write_encoded), is_stream_copy=False)


def _encode_clip(
    file: IO[bytes], clip: ClipSpec, segments: list[ClipSegment]
) -> tuple[float, float]:
    """Encode `clip` into `file`, and return the source times of its first and last frame."""
    decoded_frames = read_segment(*clip.video_segment)
    frame_duration = clip.video_segment.frame_duration
    start_time, first_frame = next(decoded_frames)
    renderer = OverlayRenderer(
        fit_size_to_budget(first_frame.display_size), clip.overlay or Overlay()
    )
    creation_time = clip.clock.get_time(start_time) if clip.clock else None
    with create_clip_container(file, "mp4", clip.origin, creation_time) as output:
        template = renderer.render_frame(first_frame, start_time)
        encoder = VideoEncoder(output, template, frame_duration, ENCODER_OPTIONS)
        with closing(AudioWriter(output, segments, start_time, can_copy=False)) as audio_writer:
            for time, decoded_frame in chain([(start_time, first_frame)], decoded_frames):
                audio_writer.write_until(time)
                encoder.write(renderer.render_frame(decoded_frame, time), time - start_time)
            encoder.flush()
            audio_writer.finish(time + frame_duration)
    return start_time, time
