"""Small videos whose frames encode their frame numbers, and synthetic results for them."""

from fractions import Fraction
from pathlib import Path

import av
import numpy as np

import fastad
from fastad.core.events import Event
from fastad.core.frame_scores import FrameScores
from fastad.core.recording import Camera, Recording
from fastad.core.result import ScanInfo
from fastad.core.score_rows import SCORE_ROW_DTYPE
from fastad.sources.video_file import VideoFile
from tests.support.media import read_gray_frames, write_video

FPS, BIT_COUNT = 10, 12


def render_numbered_frames(frame_numbers):
    """Return uint8 frames of shape (n, 32, 96), with a bar per bit of each of `frame_numbers`.

    The least significant bit is on the left.
    """
    bits = np.array(frame_numbers)[:, None] >> np.arange(BIT_COUNT) & 1
    return (255 * bits).astype(np.uint8)[:, None].repeat(32, 1).repeat(8, 2)


def read_frame_numbers(path):
    """Return the number that each frame of the video at `path` encodes."""
    return ((read_gray_frames(path)[:, 16, 4::8] > 127) @ (1 << np.arange(BIT_COUNT))).tolist()


def write_numbered_video(path, frame_count, first_number=0, gop_size=10, codec="h264", **settings):
    """Write `frame_count` frames numbered from `first_number`. `settings` go to `write_video`."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    options = {"g": str(gop_size), "bf": "3", "preset": "veryfast", "sc_threshold": "0"}
    if codec == "hevc":
        options = {"preset": "ultrafast", "x265-params": f"keyint={gop_size}:log-level=none"}
    frames = render_numbered_frames(range(first_number, first_number + frame_count))
    return write_video(path, frames, FPS, codec, options=options, **settings)


def add_beep(source_path, output_path, codec, beep_time, duration, start_time=0.0):
    """Copy a video, adding audio that is silent except for a 0.3 s tone, and return `output_path`.

    Args:
        source_path: The video to stream-copy.
        output_path: The file to write.
        codec: The FFmpeg audio encoder name.
        beep_time: The start of the tone in seconds.
        duration: The end of the audio in seconds.
        start_time: The start of the audio in seconds.
    """
    sample_rate = 8000
    times = np.arange(start_time * sample_rate, duration * sample_rate) / sample_rate
    is_beep = (times >= beep_time) & (times < beep_time + 0.3)
    samples = (12_000 * np.sin(2 * np.pi * 440 * times) * is_beep).astype(np.int16)
    with av.open(source_path) as container, av.open(output_path, "w") as output:
        video_stream = output.add_stream_from_template(container.streams.video[0])
        audio_stream = output.add_stream(codec, sample_rate, layout="mono")
        packets = [packet for packet in container.demux() if packet.size]
        for packet in packets:
            packet.stream = video_stream
        for index in range(0, len(samples), 800):
            frame = av.AudioFrame.from_ndarray(samples[None, index : index + 800], "s16", "mono")
            frame.sample_rate, frame.time_base = sample_rate, Fraction(1, sample_rate)
            frame.pts = round(start_time * sample_rate) + index
            packets += audio_stream.encode(frame)
        packets += audio_stream.encode()
        output.mux(sorted(packets, key=lambda packet: (packet.dts or 0) * packet.time_base))
    return output_path


def find_beep(path):
    """Return the time in seconds of the first loud sample in `path`, and its audio codec name."""
    with av.open(path) as container:
        for frame in container.decode(audio=0):
            samples = frame.to_ndarray()[0]
            if (is_loud := np.abs(samples) > (4000 if samples.dtype == np.int16 else 0.12)).any():
                codec = container.streams.audio[0].cctx.name
                return frame.time + is_loud.argmax() / frame.sample_rate, codec
    raise AssertionError(f"{path} is silent")


def create_result(path, frame_count, *event_times, frame_size=(96, 32), adjacent_files=()):
    """Return a Result for the video at `path`, without scanning it.

    Args:
        path: The video file.
        frame_count: The number of score rows.
        *event_times: (start, end) or (start, end, peak) in seconds, for events of descending score.
        frame_size: The video's (width, height).
        adjacent_files: The files that precede or follow it.
    """
    score_rows, events, source = np.zeros(frame_count, SCORE_ROW_DTYPE), [], VideoFile(str(path))
    score_rows["time"], score_rows["duration"] = np.arange(frame_count) / FPS, 1 / FPS
    for index, (start, end, *peak) in enumerate(event_times):
        times = start, end, peak[0] if peak else (start + end) / 2
        first_frame, stop_frame, peak_frame = (round(time * FPS) for time in times)
        score = 9.0 - index
        events.append(
            Event(
                *times, first_frame, stop_frame - 1, peak_frame, score, (0, 0, 8, 8), "motion", "x"
            )
        )
    recording = Recording(
        str(path),
        size_bytes=source.size_bytes,
        content_id=source.content_id,
        fps=FPS,
        adjacent_files=tuple(adjacent_files),
    )
    frames = FrameScores(score_rows, continuation=FrameScores(score_rows[:100]))
    return fastad.Result(
        recording, frames, events, [], Camera(None, frame_size), ScanInfo(threshold=3.0)
    )


def write_verdicts(path, *rows):
    """Write a verdict CSV file, and return `path`.

    Each of `rows` is (video, start, end, verdict), optionally followed by the Result that provides
    the content ID.
    """
    lines = ["video,start,end,verdict,content_id"]
    for video, start, end, verdict, *results in rows:
        content_id = "".join(
            f"{result.recording.content_id}-{result.recording.size_bytes}" for result in results
        )
        lines.append(f"{video},{start},{end},{verdict},{content_id}")
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text("\n".join(lines))
    return path


def list_clips(directory):
    return sorted(f"{path.parent.name}/{path.name}" for path in Path(directory).glob("*/*"))
