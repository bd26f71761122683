"""The inputs of the speed benchmarks: real footage as cameras encode it, and recorders' files.

Encoding is slow, so a short clip is encoded once and its packets are repeated. Each input is
created in a cache directory on first use.
"""

from datetime import datetime, timedelta
from fractions import Fraction
from itertools import cycle, islice

import av
import numpy as np

from benchmarks.support.camera_encoding import CameraSettings, encode_as_camera
from tests.support.media import DATA_DIRECTORY, REPOSITORY_ROOT, concatenate_videos

CACHE_DIRECTORY = REPOSITORY_ROOT / "build" / "peers"
MIN_SECONDS = 180
CROSSFADE_FRAME_COUNT = 20
JUNCTION_CLIP = "cameras/junction_dahua.dav"
WALKERS_CLIP = "cctv/campus_walkers.avi"
MOTORWAY_CLIP = "cctv/motorway_720p.mp4"
# file stem: (source clip, loop seconds, settings). The loop is a whole number of GOPs.
LOOPS = {
    "240p_h264": ("cctv/motorway_cyclist.avi", 28, ("H.264", (320, 240), 25, 2, 256)),
    "240p_hevc": ("cameras/campus_sun_and_cloud.mp4", 72, ("HEVC", (320, 240), 25, 8, 128)),
    "360p_h264": ("avenue/train/10.mp4", 48, ("H.264", (640, 360), 25, 2, 512)),
    "360p_hevc": (JUNCTION_CLIP, 32, ("HEVC", (640, 360), 30, 8, 256)),
    "480p_hevc": ("cameras/courtyard_left_object.avi", 26, ("HEVC", (720, 480), 30, 2, 512)),
    "576p_h264": (WALKERS_CLIP, 64, ("H.264", (768, 576), 10, 8, 512)),
    "720p_h264": (MOTORWAY_CLIP, 20, ("H.264", (1280, 720), 25, 2, 2048)),
    "720p_hevc": (MOTORWAY_CLIP, 16, ("HEVC", (1280, 720), 25, 8, 1024)),
    "1080p_h264": (MOTORWAY_CLIP, 16, ("H.264", (1920, 1080), 25, 8, 4096)),
    "1080p_hevc": (MOTORWAY_CLIP, 12, ("HEVC", (1920, 1080), 15, 2, 2048)),
}
QUIET_CLIP = "cctv/road_overhead.avi"
QUIET_GOP_SECONDS = 2
QUIET_SETTINGS = {  # file stem: settings
    "360p_h264_quiet": CameraSettings("H.264", (640, 360), 25, QUIET_GOP_SECONDS, 512),
    "1080p_h264_quiet": CameraSettings("H.264", (1920, 1080), 25, QUIET_GOP_SECONDS, 4096),
}
QUIET_IDLE_FRAME_COUNT = 50  # the road is empty in this many leading frames
# (preceding idle clips of 4 s, first frame, end frame): 14 s of 282 s have traffic.
QUIET_ACTIVE_RANGES = [(14, 42, 192), (19, 182, 282), (22, 274, 374)]
QUIET_TRAILING_IDLE_CLIP_COUNT = 12


def _read_images(clip_name, frame_count=None):
    with av.open(DATA_DIRECTORY / clip_name) as container:
        frames = islice(container.decode(video=0), frame_count)
        return [frame.to_ndarray(format="yuv420p") for frame in frames]


def _generate_loop_images(clip_name, frame_count):
    """Yield `frame_count` images whose end dissolves into their start, so a loop has no cut."""
    images = _read_images(clip_name, frame_count + CROSSFADE_FRAME_COUNT)
    yield from images[CROSSFADE_FRAME_COUNT:frame_count]
    for index in range(CROSSFADE_FRAME_COUNT):
        weight = (index + 1) / (CROSSFADE_FRAME_COUNT + 1)
        blend = (1 - weight) * images[frame_count + index] + weight * images[index]
        yield np.rint(blend).astype(np.uint8)


def _create_once(path, write_fn):
    """Unless `path` exists, create it atomically with `write_fn(temp_path)`. Return `path`."""
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        write_fn(temp_path := path.with_name(f".{path.name}"))
        temp_path.rename(path)
    return path


def _create_loop_clip(stem):
    clip_name, loop_seconds, fields = LOOPS[stem]
    settings = CameraSettings(*fields)
    images = _generate_loop_images(clip_name, loop_seconds * settings.fps)
    return encode_as_camera(CACHE_DIRECTORY / "clips" / f"{stem}.mp4", images, settings)


def create_camera_video(stem, min_seconds=MIN_SECONDS):
    """Return the path of the LOOPS entry `stem`, repeated to at least `min_seconds`."""
    return _create_once(
        CACHE_DIRECTORY / f"{stem}{'' if min_seconds == MIN_SECONDS else f'_{min_seconds}'}.mp4",
        lambda path: concatenate_videos(path, [_create_loop_clip(stem)], min_seconds),
    )


def create_walkers_clips():
    """Return the paths of a busy 640x360 loop at 10 fps, and of one in which all briefly run."""
    settings = CameraSettings("H.264", (640, 360), 10, 2, 512)
    images = list(_generate_loop_images(WALKERS_CLIP, 640))
    directory, running_images = CACHE_DIRECTORY / "clips", images[:200] + images[200:360:4]
    return (
        encode_as_camera(directory / "walking.mp4", images, settings),
        encode_as_camera(directory / "running.mp4", running_images + images[360:], settings),
    )


def _write_packets(output_path, template_stream, packets, fps):
    """Write `packets`, which have no B-frames, at a constant frame rate from time 0."""
    with av.open(output_path, "w") as output:
        stream = output.add_stream_from_template(template_stream)
        for index, packet in enumerate(packets):
            copy = av.Packet(bytes(packet))
            copy.stream, copy.is_keyframe = stream, packet.is_keyframe
            copy.pts, copy.dts, copy.duration, copy.time_base = index, index, 1, Fraction(1, fps)
            output.mux(copy)


def _demux_packets(container):
    return (packet for packet in container.demux(video=0) if packet.size)


def create_minute_files(stem, file_count):
    """Return a directory with the LOOPS entry `stem` as consecutive, timestamped 60 s files."""
    fps, start_time = CameraSettings(*LOOPS[stem][2]).fps, datetime(2026, 3, 14, 8)

    def write_files(directory):
        directory.mkdir(exist_ok=True)
        with av.open(_create_loop_clip(stem)) as source:
            packets = cycle(_demux_packets(source))
            for minute in range(file_count):
                name = f"ch01_{start_time + timedelta(minutes=minute):%Y%m%d_%H%M%S}.mp4"
                stream = source.streams.video[0]
                _write_packets(directory / name, stream, islice(packets, 60 * fps), fps)

    return _create_once(CACHE_DIRECTORY / f"{stem}_{file_count}_minutes", write_files)


def create_junction_remux():
    """Return the path of an MP4 file with the video packets of JUNCTION_CLIP."""

    def write_remux(path):
        with av.open(DATA_DIRECTORY / JUNCTION_CLIP) as source:
            _write_packets(path, source.streams.video[0], _demux_packets(source), fps=30)

    return _create_once(CACHE_DIRECTORY / "junction_dahua.mp4", write_remux)


def create_quiet_video(stem, active_percent=5):
    """Return the path of the QUIET_SETTINGS entry `stem`: a road with occasional traffic."""
    idle_factor = (100 / active_percent - 1) / 19

    def encode_clip(name, images):
        clip_path = CACHE_DIRECTORY / "clips" / f"{stem}_{name}.mp4"
        return encode_as_camera(clip_path, images, QUIET_SETTINGS[stem])

    def write_video(path):
        images = _read_images(QUIET_CLIP)
        idle_images = images[:QUIET_IDLE_FRAME_COUNT]
        idle_path, clip_paths = encode_clip("idle", idle_images + idle_images[::-1]), []
        for idle_count, first, end in QUIET_ACTIVE_RANGES:
            clip_paths += [idle_path] * round(idle_count * idle_factor)
            clip_paths.append(encode_clip(first, images[first:end]))
        clip_paths += [idle_path] * round(QUIET_TRAILING_IDLE_CLIP_COUNT * idle_factor)
        concatenate_videos(path, clip_paths)

    suffix = f"_{active_percent}" * (active_percent != 5)
    return _create_once(CACHE_DIRECTORY / f"{stem}{suffix}.mp4", write_video)
