"""Detection of consecutive files, from their names, timestamps and boundary frames."""

import os
from datetime import timedelta

import numpy as np
import pytest

from fastad.catalog.recordings import Catalog
from fastad.core.context import ExecutionContext
from fastad.sources.discovery import find_sources
from fastad.video.frames import FrameRate
from tests.catalog.segment_files import LOSSLESS_OPTIONS, START_DATETIME, detect_all, write_segments
from tests.support.media import (
    DATA_DIRECTORY,
    requires_data,
    write_video,
)
from tests.support.synthetic_scene import PedestrianCrossing, render_scene


def list_recording_file_names(inputs):
    """Return the file names of each recording."""
    catalog = Catalog(find_sources(inputs), FrameRate.from_fps(None), ExecutionContext())
    return [
        [os.path.basename(segment.source.name) for segment in recording.segments]
        for recording in catalog.recordings
    ]


def test_recorded_at_joins_or_separates_files(tmp_path, empty_frames, small_model):
    pattern = "%S%M%H.%d%m%y"
    segment_bounds, name = [0, 10, 20, 50, 60], f"{{time:{pattern}}}.mp4"
    paths = write_segments(tmp_path, empty_frames, segment_bounds, name)
    results = detect_all([*paths[:2], paths[3]], small_model, recorded_at=pattern)
    assert [len(result.recording.adjacent_files) for result in results] == [1, 1, 0]


@pytest.mark.parametrize("scene", ["frames", "empty_frames"])
@pytest.mark.parametrize("pattern", ["{index:03}.mp4", "{time:%Y%m%d_%H%M%S}.mp4", "{index}.h264"])
def test_consecutive_files_are_joined(request, tmp_path, scene, pattern):
    frames = request.getfixturevalue(scene)
    paths = write_segments(tmp_path, frames, [0, 20, 40, 60], pattern, options={"crf": "30"})
    assert list_recording_file_names(tmp_path) == [[path.name for path in paths]]


@pytest.mark.parametrize("pattern", ["{index}_CAMERA.mp4", "{time:%Y-%m-%dT%H-%M-%S}_CAMERA.mp4"])
def test_interleaved_cameras_form_separate_recordings(tmp_path, frames, pattern):
    expected = [
        [path.name for path in write_segments(tmp_path, view, [0, 20, 40, 60], name)]
        for view, name in [
            (frames, pattern.replace("CAMERA", "a")),
            (np.flip(frames, (1, 2)), pattern.replace("CAMERA", "b")),
        ]
    ]
    assert list_recording_file_names(tmp_path) == expected


@pytest.mark.parametrize(
    ("scene", "pattern"),
    [("frames", "{index}.mp4"), ("empty_frames", "{time:%Y%m%d_%H%M%S}.mp4")],
)
def test_files_with_time_gap_are_not_joined(request, tmp_path, scene, pattern):
    write_segments(tmp_path, request.getfixturevalue(scene), [0, 10, 50, 60], pattern)[1].unlink()
    assert [len(names) for names in list_recording_file_names(tmp_path)] == [1, 1]


@pytest.mark.usefixtures("berlin_time")
@pytest.mark.parametrize(
    ("date", "times"),
    [
        ("20260329", ["015958", "015959", "030000", "030001"]),
        ("20260329", ["025958", "025959", "030000", "030001"]),  # a clock that does not change
        ("20261025", ["025958", "025959", "020000", "020001"]),
        ("20261025", ["025958", "025959", "030000", "030001"]),
    ],
)
def test_files_are_joined_across_daylight_saving_change(tmp_path, empty_frames, date, times):
    names = [f"{date}_{time}.mp4" for time in times]
    for index, name in enumerate(names):
        write_video(tmp_path / name, empty_frames[10 * index :][:10], options=LOSSLESS_OPTIONS)
    assert list_recording_file_names(tmp_path) == [names]


@pytest.mark.parametrize(("second", "expected_count"), [(6, 1), (5, 1), (3, 2)])
def test_static_files_are_joined_unless_they_overlap(
    tmp_path, empty_frames, second, expected_count
):
    for index, name in enumerate(["20260314_080000.mp4", f"20260314_08000{second}.mp4"]):
        write_video(tmp_path / name, empty_frames[index:])
    assert len(list_recording_file_names(tmp_path)) == expected_count


def test_static_files_with_unrelated_names_are_not_joined(tmp_path, empty_frames):
    write_video(tmp_path / "monday.mp4", empty_frames[:20])
    write_video(tmp_path / "tuesday.mp4", empty_frames[20:40])
    assert list_recording_file_names(tmp_path) == [["monday.mp4"], ["tuesday.mp4"]]


@pytest.mark.parametrize("clock", ["timestamps", "creation_time"])
def test_container_times_order_and_separate_files(tmp_path, empty_frames, clock):
    for name, start in {"c.mkv": 10, "b.mkv": 11, "a.mkv": 15}.items():

        def set_creation_time(stream, start=start):
            time = START_DATETIME + timedelta(seconds=start)
            stream.container.metadata["creation_time"] = f"{time.isoformat()}Z"

        times = {"timestamps": start + np.arange(10) / 10}
        settings = times if clock == "timestamps" else {"prepare": set_creation_time}
        write_video(tmp_path / name, empty_frames[start:][:10], **settings)
    assert list_recording_file_names(tmp_path) == [["a.mkv"], ["c.mkv", "b.mkv"]]


@requires_data
def test_ucsd_clips_are_not_joined():
    assert all(
        len(names) == 1 for names in list_recording_file_names(DATA_DIRECTORY / "ucsd" / "ped2")
    )


def test_file_ending_in_motion_is_not_joined_to_static_file(tmp_path):
    write_video(
        tmp_path / "monday.mp4",
        render_scene(3, [PedestrianCrossing(0, speed=4)]),
        options=LOSSLESS_OPTIONS,
    )
    write_video(tmp_path / "tuesday.mp4", render_scene(3), options=LOSSLESS_OPTIONS)
    assert list_recording_file_names(tmp_path) == [["monday.mp4"], ["tuesday.mp4"]]


@pytest.mark.parametrize("cut", range(12, 36, 3))
def test_files_with_repeated_frames_are_joined(tmp_path, frames, cut):
    """The export triples each frame, and the camera skipped one at the cut."""
    repeated = np.repeat(np.delete(frames[:20], cut // 3, axis=0), 3, axis=0)
    write_segments(tmp_path, repeated, [cut - 12, cut, cut + 12], fps=30)
    assert list_recording_file_names(tmp_path) == [["000.mp4", "001.mp4"]]


@pytest.mark.parametrize("transform", [np.zeros_like, np.flip])
def test_files_are_joined_after_the_view_changes_within_one(tmp_path, frames, transform):
    changed = np.concatenate([frames[:35], transform(frames[35:65]), frames[65:100]])
    paths = write_segments(tmp_path, changed, range(0, 101, 20), "{time:%Y%m%d_%H%M%S}.mp4")
    assert list_recording_file_names(tmp_path) == [[path.name for path in paths]]
