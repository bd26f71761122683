"""Speed of a recap, relative to a plain loop that decodes and encodes the same frames."""

from dataclasses import replace
from datetime import UTC, datetime
from fractions import Fraction

import av
import pytest
from av.video.frame import PictureType

import fastad
from benchmarks.support.transcoding import transcode_video
from fastad.core.result import assign_start_time
from fastad.export.recap_video import RECAP_ENCODER_OPTIONS
from tests.support.media import DATA_DIRECTORY, concatenate_videos, requires_data
from tests.support.numbered_video import FPS, create_result

pytestmark = requires_data
VIDEO_SECONDS, EVENT_INTERVAL_SECONDS = 120, 2.7
# name: (frame size, event count, seconds per event)
CASES = {
    "240p, 40 short events": ((320, 240), 40, 1.0),
    "240p, one long event": ((320, 240), 1, 40.0),
    "1080p, 2 short events": ((1920, 1080), 2, 1.0),
}


def transcode_ranges(input_path, output_path, time_ranges):
    """Encode the frames in `time_ranges` on one thread, and return their number."""
    frame_count = 0
    with av.open(input_path) as container, av.open(output_path, "w") as output:
        source = container.streams.video[0]
        stream = output.add_stream("h264", source.average_rate, RECAP_ENCODER_OPTIONS)
        stream.cctx.width, stream.cctx.height = source.cctx.width, source.cctx.height
        source.cctx.thread_count = stream.cctx.thread_count = 1
        time_base = 1 / Fraction(source.average_rate)
        for start, end in time_ranges:
            container.seek(round(start * av.time_base))
            for frame in container.decode(source):
                if frame.time >= end:
                    break
                if frame.time > start - time_base:
                    frame.pts, frame.time_base = frame_count, time_base
                    frame.pict_type = PictureType.NONE
                    output.mux(stream.encode(frame))
                    frame_count += 1
        output.mux(stream.encode())
    return frame_count


@pytest.mark.parametrize("case", CASES)
def test_recap_relative_to_transcoding(case, tmp_path, check_speed_ratio):
    """Both use one core. Each event has two boxes that move."""
    (width, height), event_count, event_seconds = CASES[case]
    source_path = DATA_DIRECTORY / "cctv" / "motorway_720p.mp4"
    clip_path = transcode_video(  # one GOP of 2 s without B-frames, as a camera encodes it
        source_path, tmp_path / "clip.mp4", "H.264", (width, height), 50, bf=0, preset="superfast"
    )
    video_path = concatenate_videos(tmp_path / "yard.mp4", [clip_path], VIDEO_SECONDS)
    starts = [0.51 + index * EVENT_INTERVAL_SECONDS for index in range(event_count)]
    time_ranges = [(start, start + event_seconds) for start in starts]
    result = create_result(
        video_path, VIDEO_SECONDS * FPS, *time_ranges, frame_size=(width, height)
    )
    result.events = [
        replace(e, trajectory=((e.start, 3, 0, y, 40, 40), (e.end, 9, width - 40, y, 40, 40)))
        for e in result.events
        for y in (height // 4, height // 2)
    ]
    result = assign_start_time(result, datetime(2026, 3, 14, tzinfo=UTC))
    frame_counts = []
    check_speed_ratio(
        f"recap, {case} / transcoding",
        lambda: fastad.recap(result, tmp_path / "recap.mp4", lead=0, jobs=1),
        lambda: frame_counts.append(transcode_ranges(video_path, tmp_path / "a.mp4", time_ranges)),
        rounds=2,
    )
    with av.open(tmp_path / "recap.mp4") as container:
        assert container.streams.video[0].frames == pytest.approx(frame_counts[0], rel=0.02)
