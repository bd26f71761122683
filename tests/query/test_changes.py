"""`search --changed`, from generated footage to its matches and outputs."""

import json
import math
import shutil

import numpy as np
import pytest

import fastad
from fastad.review.search_results import convert_matches, describe_search
from tests.support.change_scenes import (
    BAG,
    CHANGE_SCENES,
    LOOSE_REGION,
    SECONDS,
    draw_left_and_taken,
    fit_change_model,
    get_interval,
    index_frames,
    write_camera_file,
)
from tests.support.cli import run_cli
from tests.support.stationary_scenes import draw_box, draw_visit, get_times, scale_brightness
from tests.support.synthetic_scene import FPS, render_scene

QUICK_SCENES = "left and taken", "parks and leaves", "someone stands"
BAG_TEXT = ",".join(map(str, BAG))


def find_changes(index, region=BAG, **options):
    return fastad.search(index, region=region, changed=True, **options)


def assert_changes_at(matches, times, max_seconds=12):
    intervals = list(map(get_interval, matches))
    assert len(intervals) == len(times), intervals
    for (before, after), time in zip(intervals, times, strict=True):
        assert time - max_seconds < before <= time + 0.3
        assert time - 0.3 <= after < time + max_seconds


def index_files(directory, frames_by_offset):
    for offset, frames in frames_by_offset.items():
        write_camera_file(directory / "footage", frames, offset)
    fastad.index(directory / "footage", directory / "index", fit_change_model(), jobs=1)
    return directory / "index"


@pytest.fixture(scope="module")
def bag_index(tmp_path_factory):
    """A bag is left at 21 s and taken at 46 s, and is back after a gap, in other light."""
    next_frames = scale_brightness(draw_box(render_scene(15), BAG), 0.7)
    files = {0: draw_left_and_taken(render_scene(60)), 7200: next_frames}
    return index_files(tmp_path_factory.mktemp("bag"), files)


@pytest.mark.parametrize(
    "name",
    [pytest.param(n, marks=() if n in QUICK_SCENES else pytest.mark.slow) for n in CHANGE_SCENES],
)
def test_finds_each_lasting_change_and_nothing_else(name, tmp_path):
    scene = CHANGE_SCENES[name]
    index = index_frames(tmp_path, scene.draw(render_scene(SECONDS)), fit_change_model())
    for region in (scene.box, LOOSE_REGION):
        matches = find_changes(index, region)
        assert_changes_at(matches, scene.times)
        assert [bool(match.track) for match in matches] == [scene.has_track] * len(matches)
        assert not matches.notes
    assert not find_changes(index, (120, 10, 30, 30))


def test_json_has_the_track_and_both_moments(bag_index):
    output = run_cli("search", bag_index, "--changed", "--region", BAG_TEXT, "--json")
    left, taken, returned = map(json.loads, output.stdout.splitlines())
    visits = fastad.search(bag_index, region=BAG)
    assert left.keys() > json.loads(visits[0].to_json()).keys()
    assert [left["id"], taken["id"]] == [visits[0].id, visits[-1].id]
    assert [left["change"], taken["change"]] == ["appeared", "disappeared"]
    assert left["before"]["offset"] < left["peak"] < left["after"]["offset"]
    assert left["area"] == returned["box"] == list(BAG)
    assert (returned["track"], returned["id"]) == (None, returned["change_id"])
    assert returned["before"]["path"].endswith("080000.mp4")
    assert returned["before"]["offset"] > 55
    assert returned["after"]["path"].endswith("100000.mp4")
    assert returned["after"]["time"].startswith("2026-03-14T10:00:0")
    assert "not scanned" in output.stderr


def test_table_lists_before_and_after(bag_index):
    lines = run_cli("search", bag_index, "--changed", "--region", BAG_TEXT).stdout.splitlines()
    assert lines[0].startswith("3 changes on yard")
    assert "none seen" in lines[7]
    assert "2026-03-14 08:00:5" in lines[7]
    assert "2026-03-14 10:00:0" in lines[8]


@pytest.mark.parametrize(
    ("start", "end", "expected_indexes"),
    [("08:00:30", "08:00:55", [1]), ("09:00", "09:10", [2]), ("08:00:25", "08:00:35", [])],
)
def test_time_range_selects_the_changes_that_may_be_in_it(bag_index, start, end, expected_indexes):
    matches = find_changes(bag_index, start=f"2026-03-14 {start}", end=end)
    assert list(matches) == [find_changes(bag_index)[index] for index in expected_indexes]


def test_changed_requires_a_region(bag_index):
    output = run_cli("search", bag_index, "--changed")
    assert output.exit_code == 2
    assert "--changed requires a region" in output.stderr
    with pytest.raises(ValueError, match="requires a region"):
        fastad.search(bag_index, changed=True)


def test_distant_moments_are_separate_events_with_stored_pictures(bag_index):
    matches = find_changes(bag_index)
    first, second = convert_matches(matches)
    assert [event.cue for event in first.events] == ["changed", "changed", "before_change"]
    assert [event.cue for event in second.events] == ["after_change"]
    event = first.events[0]
    assert (event.start, event.end) == (matches[0].before.offset, matches[0].after.offset)
    assert event.objects == (matches[0].track,)
    before, after = describe_search(matches).read_thumbnails(first, event)
    assert before != after


@pytest.mark.slow
def test_report_clips_and_recap_of_changes(bag_index, tmp_path):
    outputs = (
        "--report",
        tmp_path / "r.html",
        "--clips",
        tmp_path / "c",
        "--recap",
        tmp_path / "r.mp4",
    )
    assert not run_cli("search", bag_index, "--changed", "--region", BAG_TEXT, *outputs).exit_code
    assert "omething disappeared from here" in (tmp_path / "r.html").read_text()
    assert len(list((tmp_path / "c").glob("*.mp4"))) == 4
    assert (tmp_path / "r.mp4").stat().st_size


@pytest.mark.slow
@pytest.mark.parametrize("order", ["together", "forward", "backward"])
def test_short_files_give_the_same_changes_in_any_order(order, tmp_path):
    frames = draw_visit(draw_left_and_taken(render_scene(SECONDS)), 71, 55, pause_seconds=6)
    offsets = range(0, SECONDS, 10)[:: -1 if order == "backward" else 1]
    for batch in [offsets] if order == "together" else [[offset] for offset in offsets]:
        index = index_files(tmp_path, {t: frames[t * FPS : (t + 10) * FPS] for t in batch})
    shutil.rmtree(tmp_path / "footage")
    matches = find_changes(index)
    assert_changes_at(matches, (21, 46))
    assert all(match.track for match in matches)


def test_changes_at_the_edges_of_triggered_clips_keep_their_tracks(tmp_path):
    left = draw_visit(draw_box(render_scene(14), BAG, 7), 71, 6)
    taken = draw_visit(draw_box(render_scene(14), BAG, 0, 8), 71, 7)
    matches = find_changes(index_files(tmp_path, {0: left, 600: taken}))
    assert_changes_at(matches, (7, 608))
    assert all(match.track for match in matches)


def test_someone_standing_at_the_edge_of_a_clip_is_no_change(tmp_path):
    ending = draw_visit(render_scene(20), 71, 14, pause_seconds=7)
    beginning = draw_visit(render_scene(20), 71, -1, pause_seconds=7)
    files = {0: ending, 600: render_scene(15), 1200: beginning}
    assert not find_changes(index_files(tmp_path, files))


@pytest.mark.slow
@pytest.mark.parametrize("dusk_seconds", [0.1, 20])
@pytest.mark.parametrize("is_taken", [False, True])
def test_a_change_in_the_dark_has_the_interval_around_it(dusk_seconds, is_taken, tmp_path):
    frames = draw_box(render_scene(140, noise_amplitude=0), BAG, 0, 70 if is_taken else None)
    gains = ((np.abs(get_times(frames) - 70) - 20) / dusk_seconds).clip(0.01, 1)
    matches = find_changes(index_frames(tmp_path, scale_brightness(frames, gains)))
    assert_changes_at(matches, [70] * is_taken, max_seconds=55)
    assert not any(match.track for match in matches)


@pytest.mark.slow
def test_footage_of_another_view_is_noted(tmp_path):
    matches = find_changes(
        index_files(tmp_path, {0: render_scene(15), 15: render_scene(30, seed=5)})
    )
    assert not matches
    assert any("view" in note for note in matches.notes)


@pytest.mark.slow
@pytest.mark.parametrize("options", [{"watch": [(100, 100, 180, 130)]}, {"grid": 2}])
def test_changes_without_a_clock_are_in_frame_pixels(options, tmp_path):
    frames = draw_left_and_taken(render_scene(60)).repeat(2, axis=1).repeat(2, axis=2)
    path = write_camera_file(tmp_path, frames, 0).rename(tmp_path / "yard.mp4")
    fastad.index(path, tmp_path / "index", jobs=1, **options)
    matches = find_changes(tmp_path / "index", area := tuple(2 * value for value in BAG))
    assert [match.after.offset for match in matches] == pytest.approx([22.5, 47.5], abs=2)
    assert all(match.area == pytest.approx(area, abs=4) for match in matches)
    assert matches[0].before.time is None


@pytest.mark.slow
def test_watch_logs_changes(tmp_path):
    path = write_camera_file(tmp_path, draw_left_and_taken(render_scene(60)), 0)
    list(fastad.Watch(path, fit_change_model(), index=tmp_path / "index", speed=math.inf))
    matches = find_changes(tmp_path / "index")
    assert [match.change for match in matches] == ["appeared", "disappeared"]
    assert all(match.track for match in matches)
