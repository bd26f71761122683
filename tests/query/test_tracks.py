"""Which tracks a search finds, and what it says of them."""

import sqlite3
from contextlib import closing

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from skimage.io import imsave

import fastad
from fastad.query.regions import SearchRegion
from fastad.store.database import open_index, write_transaction
from fastad.store.trajectory_codec import decode_trajectory, encode_trajectory
from fastad.store.writer import ScoredTrack
from fastad_ext.visits import (
    MASK_HEIGHT,
    MASK_WIDTH,
    Region,
    TrackSelector,
    VisitFinder,
    round_seconds,
)
from tests.support.index_rows import FRAME_SIZE, add_recording, create_crossing

START = "2026-03-14T08:00+01:00"
GATE = 300, 250, 4, 4


def search_ids(directory, **options):
    return [match.id for match in fastad.search(directory, **options)]


def test_match_describes_the_visit_between_two_stored_points(tmp_path):
    add_recording(tmp_path, "a.mp4", START, [create_crossing("car", 10, seconds=0.6, score=2)])
    (match,) = fastad.search(tmp_path, region=GATE)
    assert (match.start, match.end) == pytest.approx((10.27, 10.29), abs=0.015)
    assert match.start <= match.peak <= match.end
    assert match.box == pytest.approx((280, 200, 40, 100), abs=12)
    assert match.time.isoformat().startswith("2026-03-14T08:00:10.2")
    (whole,) = fastad.search(tmp_path)
    assert (whole.start, whole.end, whole.peak, whole.box) == (10, 10.6, 10, (0, 200, 40, 100))


@pytest.mark.parametrize(
    ("region", "start", "end", "expected"),
    [
        ((), "08:00:50", "08:00:51", ["slow"]),  # it began before the range
        (GATE, "08:00:28", "08:00:29", ["slow"]),
        (GATE, "08:00:35", "08:01:00", []),  # it is in view, but has left the region
        (GATE, "08:00:00", "08:00:20", []),
        ((300, 290, 20, 50), "08:00:00", "08:01:00", ["slow"]),  # under its feet
        ((300, 150, 20, 60), "08:00:00", "08:01:00", []),  # behind the top of its head
    ],
)
def test_track_must_be_in_the_region_during_the_range(tmp_path, region, start, end, expected):
    add_recording(tmp_path, "a.mp4", START, [create_crossing("slow", 0, seconds=60)])
    assert search_ids(tmp_path, region=region, start=f"2026-03-14 {start}", end=end) == expected


@pytest.mark.parametrize("starts", [(START, "2026-03-14T08:01+01:00"), (None, None)])
def test_visit_in_a_later_file_has_that_path(tmp_path, monkeypatch, starts):
    add_recording(tmp_path, "a.mp4", starts[0], [create_crossing("late", 58)])
    add_recording(tmp_path, "b.mp4", starts[1])
    monkeypatch.chdir(tmp_path)
    (match,) = fastad.search(".", region=GATE)
    assert (match.path, match.start) == ("b.mp4", pytest.approx(0.7, abs=0.05))
    assert fastad.search(".")[0].path == "a.mp4"


def test_files_with_no_clock_continue_in_order_of_name_and_not_of_indexing(tmp_path):
    add_recording(tmp_path, "9.mp4", None, [create_crossing("late", 58)])
    add_recording(tmp_path, "11.mp4", None)
    add_recording(tmp_path, "10.mp4", None)
    assert fastad.search(tmp_path, region=GATE)[0].path == str(tmp_path / "10.mp4")


def test_track_is_found_between_two_points_outside_the_frame(tmp_path):
    trajectory = np.array([(1, 640, 0, 40, 100), (5, 0, 480, 40, 100)], float)
    add_recording(tmp_path, "a.mp4", START, [ScoredTrack("car", trajectory, 0, 0)])
    assert search_ids(tmp_path) == ["car"]


def test_regions_and_cameras_are_unions(tmp_path):
    for camera in ("a", "b", "c"):
        tracks = [create_crossing(f"{camera}{top}", top / 10, top=top) for top in (0, 180, 360)]
        add_recording(tmp_path, camera, START, tracks, camera=camera)
    mask = np.zeros((48, 64), np.uint8)
    mask[40:, :10] = 255
    imsave(tmp_path / "mask.png", mask, check_contrast=False)
    regions = ["0,0,100,0,0,100", tmp_path / "mask.png"]
    assert search_ids(tmp_path, camera=["A", "c"], region=regions) == ["a0", "c0", "a360", "c360"]
    assert search_ids(tmp_path, camera="b", region=mask) == ["b360"]
    with pytest.raises(ValueError, match=r"indexed camera \(a, b, c\), got 'd'"):
        fastad.search(tmp_path, camera="d")


def test_region_is_in_each_cameras_pixels(tmp_path):
    for camera, size in ("small", (320, 240)), ("large", FRAME_SIZE):
        add_recording(
            tmp_path,
            camera,
            START,
            [create_crossing(camera, 0, top=100)],
            camera=camera,
            frame_size=size,
        )
    result = fastad.search(tmp_path, region="100,150,9000,10")
    assert len(result) == 2
    assert "same pixels in large (640x480), small (320x240)" in result.notes[0]
    result = fastad.search(tmp_path, region="400,150,10,10")
    assert [match.id for match in result] == ["large"]
    assert "region is outside: small (320x240)" in result.notes[0]
    with pytest.raises(fastad.RegionError, match="at 700,0 covers no pixel of large"):
        fastad.search(tmp_path, region=["0,0,9,9", "700,0,10,10"])
    with pytest.raises(fastad.RegionError, match="not fractions of the frame"):
        fastad.search(tmp_path, region="0.5,0.1,0.4,0.9")
    assert len(fastad.search(tmp_path, camera=None, region=None)) == 2


def test_top_and_time_order_hold_across_blocks_and_edits(tmp_path):
    rng = np.random.default_rng(0)
    tracks = [create_crossing(str(i), i / 10, score=rng.random()) for i in rng.permutation(400)]
    add_recording(tmp_path, "a.mp4", START, tracks)
    by_score = [track.id for track in sorted(tracks, key=lambda track: -track.score)]
    assert search_ids(tmp_path) == list(map(str, range(400)))
    result = fastad.search(tmp_path, top=3)
    assert ([match.id for match in result], result.match_count) == (by_score[:3], 400)
    with open_index(tmp_path, "write") as connection, write_transaction(connection):
        connection.execute("DELETE FROM tracks WHERE public_id = ?", by_score[:1])
    with closing(sqlite3.connect(tmp_path / "index.sqlite", autocommit=True)) as connection:
        connection.execute("UPDATE tracks SET score = 0 WHERE public_id = ?", by_score[1:2])
    assert search_ids(tmp_path, top=3) == by_score[2:5]


def test_top_is_a_prefix_of_the_whole_ranking_when_scores_tie(tmp_path):
    for name, start in ("late", "2026-03-14T09:00+01:00"), ("early", START):
        add_recording(tmp_path, name, start, [create_crossing(f"{name}{i}", 1) for i in range(300)])
    assert search_ids(tmp_path, top=3) == search_ids(tmp_path, top=600)[:3]


def generate_trajectory(seed, max_step_seconds=2):
    rng = np.random.default_rng(seed)
    count = rng.integers(1, 12)
    times = rng.uniform(0.05, max_step_seconds, count).cumsum().round(2)
    return np.column_stack(
        [times, rng.integers(0, 400, (count, 2)), rng.integers(8, 80, (count, 2))]
    )


@settings(max_examples=40)
@given(st.integers(0, 10**6), st.sampled_from([2, 3000]))
def test_encoded_trajectory_stays_within_its_tolerance(seed, max_step_seconds):
    trajectory = generate_trajectory(seed, max_step_seconds)
    decoded = decode_trajectory(
        encode_trajectory(trajectory, FRAME_SIZE), trajectory[0, 0], FRAME_SIZE
    )
    assert decoded[[0, -1]] == pytest.approx(trajectory[[0, -1]], abs=0.006)
    for axis in (1, 2):
        errors = np.interp(trajectory[:, 0], decoded[:, 0], decoded[:, axis]) - trajectory[:, axis]
        assert (np.abs(errors) < 5 + 0.15 * trajectory[:, axis + 2]).all()


@pytest.fixture(scope="module")
def random_index(tmp_path_factory):
    """An index of random tracks, and their stored trajectories by ID."""
    tracks = [ScoredTrack(str(seed), generate_trajectory(seed), 0, 0) for seed in range(60)]
    add_recording(directory := tmp_path_factory.mktemp("index"), "a.mp4", START, tracks)
    return directory, {
        track_id: decode_trajectory(encode_trajectory(rows, FRAME_SIZE), rows[0, 0], FRAME_SIZE)
        for track_id, rows, *_ in tracks
    }


@settings(max_examples=25)
@given(st.tuples(*[st.integers(0, 400)] * 2, *[st.integers(2, 200)] * 2), st.integers(0, 8))
def test_search_agrees_with_dense_sampling(random_index, region, start):
    def is_inside(trajectory, margin):
        times = np.union1d(np.arange(*trajectory[[0, -1], 0], 0.002), trajectory[:, 0])
        time_margin = 0.3 * np.sign(margin)
        times = times[(start - time_margin <= times) & (times < start + 3 + time_margin)]
        x, y, width, height = (np.interp(times, trajectory[:, 0], c) for c in trajectory.T[1:])
        gap_x = np.maximum(x + width / 4 - region[0] - region[2], region[0] - x - 0.75 * width)
        gap_y = np.maximum(y + height / 4 - region[1] - region[3], region[1] - y - height)
        return (np.maximum(gap_x, gap_y) < margin).any()

    directory, trajectories = random_index
    bounds = {"start": f"2026-03-14 08:00:{start:02}", "end": f"08:00:{start + 3:02}"}
    found_ids = set(search_ids(directory, region=region, **bounds))
    assert found_ids >= {key for key, rows in trajectories.items() if is_inside(rows, -4)}
    assert found_ids <= {key for key, rows in trajectories.items() if is_inside(rows, 4)}


def test_concave_and_thin_polygons_are_rasterized():
    def rasterize(region, frame_size=FRAME_SIZE):
        mask = SearchRegion(region).rasterize(frame_size)
        return np.frombuffer(mask, bool).reshape(MASK_HEIGHT, MASK_WIDTH)

    mask = rasterize("0,0,30,0,30,30,20,30,20,10,10,10,10,30,0,30")
    assert (mask.sum(), mask[20, 15]) == (700, False)
    assert rasterize("1000,1000,1,1", (3840, 2160)).any()


def test_kernel_rejects_invalid_input():
    with pytest.raises(ValueError, match="mask must have"):
        Region(b"1")
    finder = VisitFinder(Region(SearchRegion().rasterize(FRAME_SIZE)), 0, 1, FRAME_SIZE)
    assert finder.find_visit(b"", 0) is None
    with pytest.raises(ValueError, match="ends within a record"):
        TrackSelector({2**32 - 1: finder}, False, 1, 1).scan_block(b"\xff" * 40)
    with pytest.raises(ValueError, match="limit must be at least 1"):
        TrackSelector({}, False, 0, 1)


def test_kernel_rounds_as_python_does():
    values = (np.arange(-2000, 20000) / 1000).tolist()
    assert list(map(round_seconds, values)) == [round(value, 2) for value in values]
