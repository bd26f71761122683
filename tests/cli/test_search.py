"""`fastad search`, from generated footage to its outputs."""

import json
import os
import shutil
import subprocess
import sys

import av
import pytest

import fastad
from tests.support import visit_scenes
from tests.support.cli import run_cli
from tests.support.index_rows import add_recording, create_crossing
from tests.support.media import write_video
from tests.support.object_scenes import animate_figure, draw_pedestrian, fit_scene_model
from tests.support.synthetic_scene import FPS, render_scene

DOOR, EXIT = "66,36,10,24", "140,70,10,40"
FILE_SECONDS = 10


@pytest.fixture(scope="module")
def template_directory(tmp_path_factory):
    """A figure leaves `DOOR` at 3 s. Another passes `EXIT` at 21 s, a file after it enters."""
    frames = animate_figure(render_scene(30), [(3, 71, 60, 22), (6, -5, 60, 22)])
    draw_pedestrian(frames, 16, 105, 30, 30)
    (directory := tmp_path_factory.mktemp("search") / "template" / "yard").mkdir(parents=True)
    for second in range(0, 30, FILE_SECONDS):
        file_frames = frames[second * FPS : (second + FILE_SECONDS) * FPS]
        write_video(directory / f"ch01_20260314_0800{second:02}.mp4", file_frames)
    fastad.index(directory, directory.parent / "index", fit_scene_model(render_scene), jobs=1)
    return directory.parent


@pytest.fixture
def workspace(template_directory, tmp_path, monkeypatch):
    """A copy of the footage and its index, which knows the new location."""
    monkeypatch.chdir(shutil.copytree(template_directory, tmp_path / "here"))
    fastad.index("yard", "index", fit_scene_model(render_scene), jobs=1)


def search_json(*arguments):
    result = run_cli("search", "index", "--json", *arguments)
    assert result.exit_code == 0, result.output
    return list(map(json.loads, result.stdout.splitlines()))


@pytest.mark.usefixtures("workspace")
def test_visits_are_found_where_they_begin_and_in_later_files():
    (door_visit,), (exit_visit,) = search_json("--region", DOOR), search_json("--region", EXIT)
    assert list(door_visit) == "id camera path start end peak time box score label".split()  # noqa: SIM905
    assert (door_visit["camera"], door_visit["start"]) == ("ch01", pytest.approx(3, abs=0.2))
    assert exit_visit["path"] == os.path.join("yard", "ch01_20260314_080020.mp4")
    assert exit_visit["peak"] == pytest.approx(1.1, abs=0.3)
    assert [match["id"] for match in search_json()] == [door_visit["id"], exit_visit["id"]]
    results = fastad.detect_all("yard", fit_scene_model(render_scene), resume="index", jobs=1)
    event_track_ids = {key for result in results for e in result.events for key in e.objects}
    assert event_track_ids == {door_visit["id"], exit_visit["id"]}


@pytest.mark.usefixtures("workspace")
def test_outputs_show_the_visit_and_state_the_coverage():
    arguments = (
        "search",
        "index",
        "--region",
        EXIT,
        "--from",
        "2026-03-14 07:00",
        "--to",
        "08:00:30",
    )
    result = run_cli(*arguments, "--report", "r.html", "--clips", "clips", "--lead", "1", "-j", "1")
    assert result.exit_code == 0, result.output
    note = "ch01: not scanned: 2026-03-14 07:00:00 to 08:00:00 (1 h 00 min)"
    assert result.stdout.startswith("1 track on ch01 in region 140,70,10,40")
    assert result.stdout.endswith(f"note: {note}\n")
    with open("r.html", encoding="utf-8") as file:
        assert note in file.read()
    (clip_name,) = (name for name in os.listdir("clips") if name.endswith(".mp4"))
    assert "08-00-20" in clip_name
    with av.open(os.path.join("clips", clip_name)) as container:
        assert 2 < container.duration / av.time_base < 6
    assert run_cli(*arguments, "--json").stderr == f"note: {note}\n"


@pytest.mark.usefixtures("workspace")
def test_python_report_has_thumbnails_without_the_footage(tmp_path):
    shutil.rmtree("yard")
    result, path = fastad.search("index"), tmp_path / "report.html"
    for matches, description in (result, "Tracks on ch01"), (iter(result), "Selected matches"):
        fastad.report(matches, path, jobs=1)
        assert path.read_text("utf-8").count("data:image/webp") >= len(result) == 2
        assert description in path.read_text("utf-8")
    fastad.report(fastad.search("index", start="today"), path, jobs=1)
    assert "nothing was scanned in this range" in path.read_text("utf-8")


@pytest.mark.usefixtures("workspace")
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["white", "van"], "expected one TEXT, got 'white' and 'van'"),
        ([" "], "text must be non-empty"),
        (["van", "--like", "1"], "--like cannot be combined with a text"),
        (["--label", "lorry"], "--label must be one of person, bicycle"),
        (["van", "--changed", "--region", "9,9,9,9"], "--changed cannot be combined"),
        (["--camera", "ch1'; --"], "--camera must be an indexed camera (ch01)"),
        (["--region", "900,0,5,5"], "covers no pixel of ch01 (160x120)"),
        (["--from", "soon"], "--from must be like 2026-03-14"),
        (["--from", "today", "--to", "yesterday"], "--to must be after the start"),
        (["--report", "index/index.sqlite"], "index.sqlite"),
        (["--recap", "yard/ch01_20260314_080000.mp4"], "ch01_20260314_080000.mp4"),
    ],
)
def test_invalid_arguments_are_usage_errors(arguments, message):
    result = run_cli("search", "index", *arguments)
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr
    assert len(search_json()) == 2


def test_many_matches_are_counted_and_streamed_without_heavy_imports(tmp_path, monkeypatch):
    tracks = [create_crossing(str(index), index / 20) for index in range(1001)]
    add_recording(tmp_path, "a\udcff\n.mp4", "2026-03-14T08:00+01:00", tracks)
    lines = run_cli("search", tmp_path).stdout.splitlines()
    assert (len(lines), lines[3][-13:]) == (105, r"a\udcff\n.mp4")
    assert lines[0].startswith("1,001 tracks on gate")
    assert lines[-1].startswith("These are the first 100.")
    monkeypatch.setattr("fastad.cli.commands.search._MAX_REGION_COUNT", 300)
    heading, *other_lines = run_cli("search", tmp_path, "--region=0,0,640,480").stdout.splitlines()
    assert (heading.startswith("Over 300 tracks"), other_lines) == (True, lines[1:])
    command = [sys.executable, "-X", "importtime", "-m", "fastad", "search", tmp_path, "--json"]
    with (
        open(tmp_path / "stderr", "w+") as stderr,
        subprocess.Popen(
            [*command, "--region=0,0,9,400,400,400"], stdout=-1, stderr=stderr
        ) as process,
    ):
        assert json.loads(process.stdout.readline())["path"] == str(tmp_path / "a\udcff\n.mp4")
        process.stdout.close()
        assert process.wait() == 0
    lines = (tmp_path / "stderr").read_text().splitlines()
    assert all(line.startswith("import time:") for line in lines)
    assert {"numpy", "av", "msgspec", "rich", "jinja2"}.isdisjoint(
        line.split()[-1] for line in lines
    )


@pytest.mark.slow
def test_visits_in_a_generated_scene_are_found(tmp_path):
    visit_count, separate_count, _, extra_count = visit_scenes.measure_scene(tmp_path, 1, 120, 8, 6)
    assert separate_count >= 0.95 * visit_count > 30
    assert extra_count <= 0.1 * visit_count
