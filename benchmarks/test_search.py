"""The speed of `fastad search`, and the visits that it finds."""

import shlex
import sqlite3
import tomllib
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

import fastad
from benchmarks.support.commands import build_fastad_command, time_command
from benchmarks.support.large_index import (
    CAMERA_COUNT,
    TRACK_COUNT,
    add_embeddings,
    write_large_index,
)
from tests.support import visit_scenes
from tests.support.media import DATA_DIRECTORY, requires_data
from tests.support.visit_scenes import Visit, measure_search

MAX_TIME_RATIO, MAX_TRACK_BYTES = 3, 320
MAX_RANKING_SECONDS = 10
MIN_RECALL, MAX_EXTRA_FRACTION = 0.95, 0.1
_HOUR = "--from '2026-03-14 14:00' --to 15:00"
_QUERIES = {
    "no filter": "",
    "one camera": "--camera ch03",
    "small region": "--region 900,600,60,60",
    "large region": "--region 200,300,1400,700",
    "polygon": "--region 100,1000,900,400,1100,400,700,1000",
    "one hour": _HOUR,
    "one hour, JSON": f"{_HOUR} --json",
    "top 20": "--top 20",
    "top 20 in a small region, JSON": "--top 20 --region 900,600,60,60 --json",
    "rarely visited region, JSON": "--region 0,240,20,20 --json",
}
# Seconds per actor and noise amplitude. No setting was chosen on these seeds, or on these clips.
_GENERATED_SCENES = dict(enumerate([(15, 2), (15, 8), (8, 10), (8, 4), (4, 6), (3, 2)], 100))
_HELD_OUT_CLIPS = ("cameras/campus_sun_and_cloud.mp4", "cameras/junction_dahua.dav")


@pytest.mark.long
def test_search_of_a_million_tracks_is_fast_and_small(tmp_path, record_metric):
    write_large_index(tmp_path)
    commands = {"--help": build_fastad_command("--help")} | {
        name: build_fastad_command("search", tmp_path, *shlex.split(arguments))
        for name, arguments in _QUERIES.items()
    }
    rounds = [list(map(time_command, commands.values())) for _ in range(7)]
    help_seconds, *seconds = np.min(rounds, axis=0)
    for name, query_seconds in zip(_QUERIES, seconds, strict=True):
        record_metric(f"search, {name} / --help", f"{query_seconds / help_seconds:.2f}x")
    json_seconds = time_command([*commands["one camera"], "--json"])
    line_seconds = (json_seconds - seconds[list(_QUERIES).index("one camera")]) / (
        TRACK_COUNT / CAMERA_COUNT
    )
    record_metric("search --json, each line", f"{1e6 * line_seconds:.1f} µs")
    with closing(sqlite3.connect(tmp_path / "index.sqlite")) as connection:
        query = "SELECT sum(pgsize) FROM dbstat WHERE name LIKE 'track%'"
        track_bytes = connection.execute(query).fetchone()[0] / TRACK_COUNT
    record_metric("index, a track without its thumbnail", f"{track_bytes:.0f} bytes")
    assert max(seconds) <= MAX_TIME_RATIO * help_seconds
    assert track_bytes <= MAX_TRACK_BYTES


@pytest.mark.long
def test_ranking_of_a_million_embeddings_is_fast(tmp_path, record_metric):
    write_large_index(tmp_path)
    size_bytes = (tmp_path / "index.sqlite").stat().st_size
    add_embeddings(tmp_path)
    added_bytes = (tmp_path / "index.sqlite").stat().st_size - size_bytes
    record_metric("index, the embedding of a track", f"{added_bytes / TRACK_COUNT:.0f} bytes")
    like = f"--like {fastad.search(tmp_path, top=1)[0].id}"
    for name, arguments in {
        "no filter, embedded": "",
        "--label": "--label van",
        "--like": like,
        "--like with --label": f"{like} --label van",
        "--like on one camera": f"{like} --camera ch03",
        "--like in one hour": f"{like} {_HOUR}",
    }.items():
        command = build_fastad_command("search", tmp_path, *shlex.split(arguments))
        seconds = min(time_command(command) for _ in range(3))
        record_metric(f"search, {name}", f"{seconds:.2f} s")
        assert seconds <= MAX_RANKING_SECONDS


def check_counts(record_metric, name, counts):
    visit_count, separate_count, found_count, extra_count = counts
    record_metric(
        f"visits, {name}",
        f"{found_count / visit_count:.1%} of {visit_count}, {separate_count / visit_count:.1%} "
        f"with a track of their own, {extra_count / visit_count:.1%} extra tracks",
    )
    assert found_count >= MIN_RECALL * visit_count
    assert extra_count <= MAX_EXTRA_FRACTION * visit_count


@pytest.mark.untimed
def test_visits_in_generated_clips_are_found(tmp_path_factory, record_metric):
    counts = sum(
        visit_scenes.measure_scene(tmp_path_factory.mktemp("visits"), seed, 180, *settings)
        for seed, settings in _GENERATED_SCENES.items()
    )
    check_counts(record_metric, "generated clips", counts)


@requires_data
@pytest.mark.parametrize("is_held_out", [False, True])
@pytest.mark.untimed
def test_visits_in_real_clips_are_found(tmp_path, record_metric, is_held_out):
    counts = 0
    for region in tomllib.loads(Path(__file__).with_name("visits.toml").read_text())["regions"]:
        if (region["path"] in _HELD_OUT_CLIPS) == is_held_out:
            directory, visits = tmp_path / region["path"], []
            fastad.index(DATA_DIRECTORY / region["path"], directory, recorded_at=visit_scenes.START)
            for text in region["visits"].split():
                times = list(map(float, text.rstrip("?").split("-")))
                visits.append(Visit(times[0] - 0.2, times[-1] + 0.2, not text.endswith("?")))
            counts += measure_search(directory, region["box"], visits)
    check_counts(record_metric, f"real clips, {'held out' if is_held_out else 'others'}", counts)


@requires_data
@pytest.mark.untimed
def test_masked_objects_of_ucsd_are_found(tmp_path, record_metric):
    """Each object is sought at its centroid, once a second. The walkers have no masks."""
    from skimage.measure import label, regionprops

    outcomes = []
    for directory in (DATA_DIRECTORY / "ucsd" / name for name in ("ped1", "ped2")):
        model = fastad.fit(directory / "train")
        for name, masks in np.load(directory / "masks.npz").items():
            index_directory = tmp_path / directory.name / name
            video_path = directory / "test" / f"{name}.mp4"
            fastad.index(video_path, index_directory, model, recorded_at=visit_scenes.START)
            for second, mask in enumerate(masks[::10]):
                for y, x in (item.centroid for item in regionprops(label(mask))):
                    region, times = (x - 8, y - 8, 16, 16), (second - 0.3, second + 0.3)
                    outcomes.append(
                        bool(visit_scenes.search_intervals(index_directory, region, *times))
                    )
    record_metric("visits, UCSD's masked objects", f"{np.mean(outcomes):.1%} of {len(outcomes)}")
    assert np.mean(outcomes) >= MIN_RECALL
