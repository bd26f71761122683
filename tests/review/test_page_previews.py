"""What previews show, and the synchronization of the player's box and clock with them."""

import io
import json
import re
from dataclasses import replace
from itertools import chain, pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fastad
from fastad.core.events import Event, Owner
from fastad.core.recording import AdjacentFile
from fastad.export.preview_videos import PreviewSpec, create_previews, group_overlapping_specs
from fastad.export.previews import get_preview_ranges
from fastad.sources.video_file import VideoFile
from fastad.sources.video_segment import MAX_LATE_START_SECONDS, create_video_segments
from fastad.utils.time_ranges import merge_ranges
from fastad.utils.timecodes import TimeRange
from fastad.video.frames import FrameRate
from tests.support.numbered_video import FPS, read_frame_numbers, write_numbered_video
from tests.support.report_pages import create_recording

# Seeks as the seek bar does, and reads the number in the displayed frame.
_SEEK_SCRIPT = """new Promise(resolve => {
    const video = document.querySelector("video"), seekBar = document.querySelector("#seek");
    const context = new OffscreenCanvas(12, 1).getContext("2d");
    video.addEventListener("seeked", () => setTimeout(() => {
        context.drawImage(video, 0, 0, 12, 1);
        const bits = context.getImageData(0, 0, 12, 1).data.filter((_, index) => index % 4 === 0);
        resolve(bits.reduce((number, level, index) => number + ((level > 127) << index), 0));
    }, 50), {once: true});
    seekBar.value = arguments[0];
    seekBar.dispatchEvent(new Event("input"));
})"""


def create_left_object_event(appeared_at, passed_at, start, peak):
    owner = Owner("1", passed_at, ((appeared_at, 0, 0, 8, 8), (peak, 80, 0, 8, 8)))
    trajectory = (start, 6, 0, 16, 8, 8), (peak + 10, 6, peak + 10 - start, 16, 8, 8)
    frame_indexes = [round(time * FPS) for time in (start, peak + 10, peak)]
    event = Event(start, peak + 10, peak, *frame_indexes, 6, (0, 16, 8, 8), "left", "stillness")
    return replace(event, owner=owner, trajectory=trajectory)


@given(st.lists(st.floats(-60, 4000), min_size=4, max_size=4).map(sorted), st.booleans())
def test_ranges_start_before_every_key_moment_and_are_short(times, is_near_miss):
    ranges = get_preview_ranges(create_left_object_event(*times), is_near_miss)
    for time in times:
        assert any(start + MAX_LATE_START_SECONDS + 1 < time < end for start, end in ranges)
    assert all(first.end < second.start for first, second in pairwise(ranges))
    assert sum(end - start for start, end in ranges) < 27


@pytest.mark.parametrize("max_bytes", [8000, 200_000])
def test_long_preview_is_cut_and_sped_up_within_its_budget(tmp_path, max_bytes):
    source = VideoFile(str(write_numbered_video(tmp_path / "a.mp4", 700)))
    ranges = get_preview_ranges(create_left_object_event(5, 10, 14, 60))
    segments = create_video_segments(source, FrameRate.from_fps(FPS), ranges, can_start_late=True)
    (preview,) = create_previews(([PreviewSpec(segments, 60)], max_bytes))
    times = np.array(preview.frame_times)
    assert read_frame_numbers(io.BytesIO(preview.video)) == (times * FPS).round().tolist()
    assert (times[0] < 4, times[-1] > 60.5, ((times > 16) & (times < 57)).any()) == (
        True,
        True,
        False,
    )
    assert len(times) * preview.frame_duration < 8.5
    assert preview.size_bytes <= max_bytes


@pytest.fixture(scope="module")
def numbered_source(tmp_path_factory):
    return VideoFile(str(write_numbered_video(tmp_path_factory.mktemp("previews") / "a.mp4", 700)))


@settings(max_examples=15)
@given(st.lists(st.tuples(st.floats(0, 30), st.floats(1, 30)), min_size=2, max_size=5))
def test_each_preview_of_a_group_shows_its_own_range(numbered_source, spans):
    ranges = [TimeRange(start, start + duration) for start, duration in spans]
    segments = create_video_segments(numbered_source, FrameRate.from_fps(FPS), ranges)
    specs = [PreviewSpec([segment], segment.time_range.end) for segment in segments]
    groups = group_overlapping_specs(specs)
    assert sorted(chain(*groups)) == list(range(len(specs)))
    assert len(groups) == len(merge_ranges(ranges))
    for group in groups:
        previews = create_previews(([specs[index] for index in group], 30_000))
        for index, preview in zip(group, previews, strict=True):
            numbers, (start, end) = read_frame_numbers(io.BytesIO(preview.video)), ranges[index]
            assert numbers == [round(time * FPS) for time in preview.frame_times]
            stride = preview.frame_duration * preview.speed * FPS
            assert np.diff(numbers)[1:] == pytest.approx(stride, rel=0.02)
            assert numbers[0] == pytest.approx(start * FPS, abs=stride + 1)
            assert numbers[-1] == pytest.approx(end * FPS, abs=stride + 1)


def test_unreadable_preview_does_not_affect_its_group(numbered_source):
    ranges = [TimeRange(68, 75), TimeRange(72, 76)]  # the video ends at 70 s
    segments = create_video_segments(numbered_source, FrameRate.from_fps(FPS), ranges)
    preview, error = create_previews(([PreviewSpec([s], 69) for s in segments], 30_000))
    assert (preview.frame_times[-1], error.cause) == (69.8, "no decodable frame at 00:01:12.0")


@pytest.mark.parametrize(("is_deleted", "expected_start"), [(False, -22), (True, 0)])
def test_preview_starts_with_the_owner_in_the_previous_file(tmp_path, is_deleted, expected_start):
    previous = create_recording(tmp_path / "a.mp4", "a", None).recording
    result = create_recording(tmp_path / "b.mp4", "a", None)
    file = AdjacentFile(previous.path, -25, 25, previous.size_bytes, previous.content_id)
    result.recording = replace(result.recording, adjacent_files=(file,))
    result.events = [create_left_object_event(-40, -20, 1, 6)]  # it appeared in an unknown file
    if is_deleted:
        (tmp_path / "a.mp4").unlink()
    fastad.report(result, tmp_path / "r.html", jobs=1, on_problem=pytest.fail)
    times = json.loads(re.search(r'"frameTimes":(\[.*?\])', (tmp_path / "r.html").read_text())[1])
    assert (times[0], times[-1]) == pytest.approx((expected_start, 7.4), abs=0.7)


def test_box_and_clock_match_the_displayed_frame(browser, tmp_path):
    result = create_recording(tmp_path / "a.mp4", "a", "2026-03-14T08:00:00", seconds=59)
    result.events = [create_left_object_event(5, 10, 14, 48)]
    fastad.report(result, tmp_path / "r.html", jobs=1)
    with browser.open_page(tmp_path / "r.html") as page:
        page.play_preview()
        for fraction, (earliest, latest) in (0, (2, 4)), (0.72, (14, 16)), (0.93, (47, 50)):
            time = page.evaluate(_SEEK_SCRIPT, fraction) / FPS
            assert earliest <= time <= latest
            assert page.get_text("#position") == f"2026-03-14 08:00:{time:04.1f}"
            left, _, width, _ = page.get_bounds("video")
            box_x = (page.get_bounds(".player .box")[0] - left) * 96 / width
            assert box_x == pytest.approx(max(0, time - 14), abs=0.2)
