"""Recognition of the times in recorders' paths, and `recorded_at` patterns."""

from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fastad.core.cameras import identify_camera
from fastad.utils.path_times import parse_path
from fastad.utils.time_options import TimeOptions

LAYOUTS = [  # (strftime format of a path, camera name, UTC offset of the time)
    ("NVR_ch1_main_%Y%m%d%H%M%S_20301231235959.dav", "ch1", None),
    ("%Y-%m-%d/001/dav/%H/%H.%M.%S-23.59.59[R][0@%S][0].dav", "001", None),
    ("192.168.1.64_01_%Y%m%d%H%M%S123.mp4", "192.168.1.64_01", None),
    ("192.168.1.64_01_%Y%m%d%H%M%S%d.mp4", "192.168.1.64_01", None),
    ("%Y-%m-%d/0/dav/%H/0/1/9%M%S/%H.%M.%S-23.59.59[M][0@0][0].dav", "0", None),
    ("%Y-%m-%d/10.0.0.13_1_S%H-%M-%SE23-59-59.mp4", "10.0.0.13_1", None),
    ("T8410P1520123456_%Y%m%d%H%M%S.mp4", "T8410P1520123456", None),
    ("gate_%Y%m%d_%H%M%S - Copy (%d).mp4", "gate", None),
    ("Camera 01_%Y%m%d%H%M%S_20301231235959_1234%M%S.mp4", "Camera 01", None),
    ("Mp4Record/%Y-%m-%d/RecM02_DST%Y%m%d_%H%M%S_235959_6D28808_1A%SF9.mp4", "site", None),
    ("%Y/%m/%d/Front_01_%Y%m%d%H%M%S.mp4", "Front_01", None),
    ("recordings/%Y-%m-%d/%H/front/%M.%S.mp4", "front", "+0000"),
    ("recordings/%Y-%m/%d/%H/front/%M.%S.mp4", "front", None),
    ("front_%Y%m%d_%H%M%S-20301231_235959_ab%Sxy.mp4", "front", None),
    ("Front Door (a1b2) - %Y-%m-%d - %H.%M.%S-0500.mp4", "Front Door (a1b2)", "-0500"),
    ("Cam1.%Y%m%d_%H%M%SZ_%d.mp4", "Cam1", "+0000"),
    ("Front/%Y%m%d%p/Front-%Y%m%d-%H%M%S-17734716%S123-%d.mp4", "Front", None),
    (
        "%Y%m%d/%H/%Y%m%d_%H0000_A1%d_ACCC8E123456/%Y%m%d_%H/%Y%m%d_%H%M%S_1F%S.mkv",
        "ACCC8E123456",
        None,
    ),
    (
        "20160101/%d/20160101_000000_A1B2_ACCC8E123456/%Y%m%d_%H/%Y%m%d_%H%M%S_1F%S.mkv",
        "ACCC8E123456",
        None,
    ),
    ("Camera1/%Y-%m-%d/%H-%M-%S.mp4", "Camera1", None),
    ("events/7/%y/%m/%d/%H/%M/%S/12%S-video.mp4", "7", None),
    ("events/7/%y/%m/%d/%H/%M/%S/12%S-video.h264.mp4", "7", None),
    ("%YY%mM%dD%HH/E1%MM%SS60.mp4", "site", None),
    ("videos/gate/%Y-%m-%dT%H-%M-%S.mp4", "gate", None),
    ("recordings/gate/%Y-%m-%d_%H-%M-%S-6%S456.mp4", "gate", None),
    ("%YY%mM%dD%HH/%MM%SS60.mp4", "site", None),
    ("MDalarm_%Y%m%d_%H%M%S.mkv", "site", None),
    ("%Y%m%d/A%y%m%d_%H%M%S_235959.265", "site", None),
    ("%Y/%m/gate %Y-%m-%d at %I.%M.%S %p.mov", "gate", None),
    ("gate %d%b%Y %Hh%Mm%Ss.mp4", "gate", None),
    ("%Y-%m-%dT%H:%M:%S+05:30.mp4", "site", "+0530"),
    ("%Y-%m-%d_ch01_%H-%M-%S.mp4", "ch01", None),
    ("nvr_01_02_%Y_%m_%d_%H_%M_%S.mp4", "nvr_01_02", None),
    ("%Y%m%d_%H%M%S_east.mp4", "east", None),
]
TIMES = st.datetimes(datetime(2016, 1, 1), datetime(2026, 12, 31)).map(
    lambda time: time.replace(microsecond=0)
)


def read_times(path):
    path_time = parse_path(f"/site/{path}").time
    return [str(time) for time in path_time.readings.values()] if path_time else []


@given(TIMES)
def test_layouts_give_their_time_and_one_camera(time):
    for layout, name, offset in LAYOUTS:
        path, other_path = (f"/site/{t:{layout}}" for t in (time, datetime(2026, 3, 14, 8, 0, 32)))
        (reading,) = set(parse_path(path).time.readings.values())
        assert (reading.replace(tzinfo=None), f"{reading:%z}") == (time, offset or ""), path
        assert identify_camera(path) == identify_camera(other_path), path
        assert identify_camera(path).name == name, path


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("Front Door - 3-14-2026, 12.0.32am.mp4", ["2026-03-14 00:00:32"]),
        (
            "G4 3-14-2026, 8.00.32pm GMT+1 - 3-14-2026, 8.05.00pm GMT+1.mp4",
            ["2026-03-14 20:00:32+01:00"],
        ),
        ("14-03-2026_08h00m32.avi", ["2026-03-14 08:00:32"]),
        ("gate_03-04-2026_08-00-32.mp4", ["2026-04-03 08:00:32", "2026-03-04 08:00:32"]),
        ("A260314_080032_080132.265", ["2026-03-14 08:00:32"]),
        ("A260320_080032.265", ["2026-03-20 08:00:32", "2020-03-26 08:00:32"]),
        ("2026031416/00M32S_1773475232.mp4", ["2026-03-14 08:00:32+00:00"]),
        ("B4FBE4AABBCC_0_rotating_1773475232000.mp4", ["2026-03-14 08:00:32+00:00"]),
        ("record/20260314/08/05.mp4", ["2026-03-14 08:05:00"]),
        ("gate_20260314_0800-0900.mp4", ["2026-03-14 08:00:00"]),
        ("2026-03-14_08:00:32-09:00:00.mp4", ["2026-03-14 08:00:32"]),
        ("copy_01-04-2026/2026-03-14/08-00-32.mp4", ["2026-03-14 08:00:32"]),
        ("copy_2026-04-01/14.03.2026/08-00-32.mp4", ["2026-03-14 08:00:32"]),
        ("000.mp4", []),
        ("20260314_080032/000.mp4", []),
        ("20261399_080032.mp4", []),
        ("20260231_080032.mp4", []),
        ("2026-03-14/10.10.10.11.mp4", []),
        ("2026-03-14/01/08.00.mp4", []),
        ("2026/03/14/08/00/32.mp4", []),
        ("a1773475232f.mp4", []),
        ("VIRAT_S_000200_01_000226_000268.mp4", []),
    ],
)
def test_parse_path_gives_every_valid_reading(path, expected):
    assert read_times(path) == expected


@given(st.text("0123456789-_./: T+Zapm", max_size=40))
def test_parse_path_accepts_any_text(text):
    assert identify_camera(f"/2026-03-14/{text}").name


@pytest.mark.parametrize(
    "path", ["a 3-4-2026, 8.00.32pm.mp4", "03042026_200032.mp4", "03.04.2026/x/20-00-32.mp4"]
)
def test_suggested_patterns_give_the_readings(path):
    path_time = parse_path(path).time
    assert len(path_time.readings) == 2
    for order, time in path_time.readings.items():
        assert TimeOptions(path_time.format_pattern(order)).read_explicit_times([path]) == [time]


@pytest.mark.parametrize(
    ("recorded_at", "path"),
    [
        ("2026-03-14 08:30", "a.mp4"),
        ("%Y%m%d%H%M%S", "19990101000000/ch01_20260314083000_20260314093000.mp4"),
        ("%Y%m%d%H%M%S_%Y%m%d%H%M%S", "ch01_20260314083000_20260315093000.mp4"),
        ("%Y-%m-%d/%H.%M", "yard (2)/2026-03-14/08.30.mp4"),
        ("%Y-%m-%d/*/%H.%M.%S-%H.%M.%S", "2027-01-01/2026-03-14/001/dav/08/08.30.00-09.00.00.dav"),
        ("%d?%m?%y*%H%M", "14x03x26 ch1 0830.mp4"),
        ("%m-%d-%Y, %I.%M%p", "3-14-2026, 8.30am.mp4"),
    ],
)
def test_recorded_at_accepts_datetime_or_pattern(recorded_at, path):
    assert TimeOptions(recorded_at).read_explicit_times([path]) == [datetime(2026, 3, 14, 8, 30)]


@pytest.mark.parametrize(
    ("pattern", "path"), [("_%s", "a_1773477000.mp4"), ("%Y%m%d%H%M%z", "202603140930+0100.mp4")]
)
def test_recorded_at_pattern_can_give_an_instant(pattern, path):
    expected = datetime(2026, 3, 14, 8, 30, tzinfo=UTC)
    assert TimeOptions(pattern).read_explicit_times([path]) == [expected]


@pytest.mark.parametrize(
    ("recorded_at", "paths", "message"),
    [
        ("2026-03-14 08:30", ["a.mp4", "b.mp4"], "give the pattern"),
        ("03/04/2026", ["a.mp4"], "not a date and time like"),
        ("%Y%m%d", ["20261314.mp4"], "has no date"),
        ("%Y%m%d", ["20260401/20260314.mp4", "20260401/b.mp4"], "b.mp4' has no date"),
        ("%d-%m-%Y", ["gate_20260314_080000.mp4"], "has no date"),
        ("%d-%m-%Y", ["03-04-2026 08.00.00.mp4", "03-14-2026 08.00.00.mp4"], "14-2026 08.00.00"),
        ("%H%M", ["0830.mp4"], "needs the year"),
        ("%Y%m%d%I", ["2026031408.mp4"], "needs %p"),
        ("%Y%m%d%q", ["20260314.mp4"], "may contain only"),
    ],
)
def test_recorded_at_rejects_invalid_value(recorded_at, paths, message):
    with pytest.raises(ValueError, match=message):
        TimeOptions(recorded_at).read_explicit_times(paths)


@pytest.mark.parametrize(
    ("zone", "hours"),
    [("Europe/Berlin", 2), (ZoneInfo("Asia/Tokyo"), 9), ("-05:30", -5.5), ("UTC+1", 1), ("utc", 0)],
)
def test_time_zone_is_a_name_or_an_offset(zone, hours):
    offset = TimeOptions.parse(None, zone).zone.utcoffset(datetime(2026, 7, 1))
    assert offset.total_seconds() == 3600 * hours


@pytest.mark.parametrize("zone", ["", "Berlin", "Europe", "../x", "+25:00"])
def test_unknown_time_zone_is_rejected(zone):
    with pytest.raises(ValueError, match="time_zone must be a zone like"):
        TimeOptions.parse(None, zone)
