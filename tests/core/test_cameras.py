"""The identity and the name of cameras, from the paths of their files."""

import pytest

from fastad.core.cameras import (
    CameraFile,
    CameraKey,
    identify_camera,
    identify_cameras,
    qualify_names,
)
from fastad.utils.path_times import parse_path
from fastad.utils.timecodes import TimeRange


@pytest.mark.parametrize(
    ("first", "second", "is_same"),
    [
        ("ch01_20260314_080132.mp4", "ch01_20260315_235959.mp4", True),
        ("ch01_20260314_080132.mp4", "ch02_20260314_080132.mp4", False),
        ("01_20260314080132.mp4", "02_20260314080132.mp4", False),
        ("yard/2026/03/14/0800.mp4", "yard/2026/03/15/0900.mp4", True),
        ("yard/2026-03-14/08.00.00.mp4", "yard/2026-03-15/09.30.00.mp4", True),
        ("site1/0800.mp4", "site2/0800.mp4", False),
        ("part-9.mp4", "part-10.mp4", True),
        ("cam1.mp4", "cam2.mp4", False),
        ("cam12.mp4", "cam13.mp4", False),
        ("gate1.mp4", "gate2.mp4", False),
        ("10.0.0.101.mp4", "10.0.0.102.mp4", False),
        ("ch0001_00000000012000000.mp4", "ch0002_00000000012000000.mp4", False),
        ("ch0001_00000000012000000.mp4", "ch0001_00000000013000000.mp4", True),
        ("192.168.10.21_01_20260314080000.mp4", "192.168.10.22_01_20260314080000.mp4", False),
        ("192.168.10.21_01_20260314080000123.mp4", "192.168.10.21_01_20260315090000456.mp4", True),
        ("172.16.10.21/0800.mp4", "172.16.10.22/0800.mp4", False),
        ("E12345678_20260314080000.mp4", "E12345679_20260314080000.mp4", False),
        ("room1204_2026-03-14_08-00.mp4", "room1205_2026-03-14_08-00.mp4", False),
        ("room1204_2026-03-14_08-00.mp4", "room1204_2026-03-15_09-30.mp4", True),
        ("20260314_080000_1204.mp4", "20260314_080000_1205.mp4", False),
        ("door01_08-00-00.mp4", "door02_08-00-00.mp4", False),
        ("door01_14-03-2026_08-00-00.mp4", "door02_14-03-2026_08-00-00.mp4", False),
        ("door01_14-03-2026_08-00-00.mp4", "door01_15-04-2026_09-30-10.mp4", True),
        ("nvr_01_02_2026_03_14_08_00_00.mp4", "nvr_01_03_2026_03_14_08_00_00.mp4", False),
        ("cam_2026-03-14T08-00-00.mp4", "cam_2027-04-15T09-30-10.mp4", True),
        ("ch1_20260314080032_20260314080132.dav", "ch1_20260315090000_20260315091500.dav", True),
        ("A260314_080032_080132.265", "A260315_090000_091500.265", True),
        ("rec-20260314-080000-garden.mp4", "rec-20260314-080000-garage.mp4", False),
        ("20260314_080000[front].mp4", "20260314_080000[back].mp4", False),
        ("gate_1773475232.mp4", "gate_1773478832.mp4", True),
    ],
)
def test_camera_id_ignores_times_and_sequence_numbers(first, second, is_same):
    first_id, second_id = (identify_camera(path).id for path in (first, second))
    assert (first_id == second_id) == is_same


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("/site/lobby.mp4", "lobby"),
        ("/site/motorway_720p.mp4", "motorway_720p"),
        ("/yard/000.mp4", "yard"),
        ("/yard/part-9.mp4", "yard"),
        ("/ped2/Test/Test001", "Test"),
        ("/site/ch0001_00000000012000000.mp4", "ch0001"),
        ("/site/NVR_ch1_extra1_20260314080000.dav", "ch1_extra1"),
        ("/site/caf\udce9_20260314_080000.mp4", "caf\udce9"),
        ("/20260314_080000.mp4", "camera"),
    ],
)
def test_camera_has_the_name_of_its_file_or_directory(path, expected):
    assert identify_camera(path).name == expected


def test_each_video_track_is_a_camera():
    first, second = (identify_camera("/site/lobby.mp4", stream) for stream in range(2))
    assert first.id != second.id
    assert second.name == "lobby (track 2)"


def test_equal_names_get_only_the_directories_that_differ():
    directories = [("a", "x", "rec"), ("b", "x", "rec"), ("a", "y", "rec"), ("a", "x", "rec")]
    names = qualify_names(["ch1", "ch1", "ch1", "ch2"], directories)
    assert names == ["a/x/ch1", "b/x/ch1", "a/y/ch1", "ch2"]
    assert qualify_names(["ch1", "ch1"], [("a",), ("a",)]) == ["ch1", "ch1 (2)"]


@pytest.mark.parametrize(
    ("names", "starts", "camera_count"),
    [
        (["cam1", "cam2"], None, 2),
        (["cam_000", "cam_001"], None, 1),
        (["carpark_9", "carpark_10"], None, 1),
        (["07-20260314080000", "08-20260314090000"], [0, 3600], 1),
        (["07-20260314080000", "08-20260314080001"], [0, 1], 2),
        (["day1/ch1_20260314080000", "day2/ch1_20260315080000"], [0, 86400], 1),
        (["north/ch1_20260314080000", "south/ch1_20260314080000"], [0, 0], 2),
        (["front_20260314080000", "back_20260314090000"], [0, 3600], 2),
    ],
)
def test_one_view_is_one_camera_unless_names_or_times_contradict(names, starts, camera_count):
    files = [
        CameraFile(
            CameraKey.from_path(parse_path(f"/site/{name}.mp4")),
            view=1,
            time_range=starts and TimeRange(0, 60).shift(starts[index]),
        )
        for index, name in enumerate(names)
    ]
    assert len(set(identify_cameras(files))) == camera_count
