"""The frames, order, container and overwrite rules of a recap."""

import shutil
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from itertools import pairwise

import av
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fastad
from fastad.core.events import Owner
from fastad.core.frame_scores import ScoreSummary
from fastad.core.recording import AdjacentFile, Camera
from fastad.core.result import assign_start_time
from fastad.export import recap_video
from fastad.review import recap_planning
from fastad.sources.discovery import find_sources
from tests.compatibility import RELEASES, STORED_DIRECTORY
from tests.support.cli import run_cli
from tests.support.media import has_color, read_gray_frames, write_video
from tests.support.numbered_video import (
    BIT_COUNT,
    FPS,
    create_result,
    render_numbered_frames,
    write_verdicts,
)

FRAME_SIZE = 192, 96
NOON = datetime(2026, 3, 14, 12, tzinfo=UTC)


def write_footage(path, numbers, gop_size=10):
    frames = render_numbered_frames(numbers).repeat(3, axis=1).repeat(2, axis=2)
    return write_video(path, frames, options={"g": str(gop_size), "preset": "superfast"})


def read_numbers(path):
    return ((read_gray_frames(path)[:, 40, 8::16] > 127) @ (1 << np.arange(BIT_COUNT))).tolist()


def create_camera_result(path, frame_count, *event_times, camera="yard", size=FRAME_SIZE):
    result = create_result(path, frame_count, *event_times)
    return replace(result, camera=Camera(camera, size, name=camera))


def create_joined_results(paths, event_times):
    """Return results of the consecutive 4 s files `paths`, with events in the first one's time."""
    results = [
        create_camera_result(
            path, 40, *((s - 4 * i, e - 4 * i) for s, e in event_times if s // 4 == i)
        )
        for i, path in enumerate(paths)
    ]
    recordings = [result.recording for result in results]
    for index, result in enumerate(results):
        files = tuple(
            AdjacentFile(other.path, 4 * (i - index), 4, other.size_bytes, other.content_id)
            for i, other in enumerate(recordings)
            if i != index
        )
        result.recording = replace(result.recording, adjacent_files=files)
    return results


@pytest.fixture(scope="module")
def joined_paths(tmp_path_factory):
    directory = tmp_path_factory.mktemp("joined")
    return [
        write_footage(directory / f"{index}.mp4", range(40 * index, 40 * index + 40), gop_size)
        for index, gop_size in enumerate([10, 100, 7])
    ]


@settings(max_examples=25)
@given(
    events=st.lists(st.tuples(st.integers(0, 110), st.integers(1, 50)), min_size=1, max_size=4),
    lead_frames=st.integers(0, 15),
    has_all_results=st.booleans(),
)
def test_each_frame_of_the_events_is_shown_once_and_in_order(
    joined_paths, tmp_path_factory, events, lead_frames, has_all_results
):
    ranges = [(start, min(120, start + length)) for start, length in events]
    results = create_joined_results(joined_paths, [(s / FPS, e / FPS) for s, e in ranges])
    results = [result for result in results[::-1] if result.events or has_all_results]
    path = tmp_path_factory.mktemp("recap") / "r.mp4"
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(recap_planning, "_MAX_SHOT_SECONDS", 1.7)
        duration = fastad.recap(results, path, lead=lead_frames / FPS, jobs=1)
    numbers = read_numbers(path)
    expected = {
        number
        for start, end in ranges
        for number in range(max(0, start - lead_frames), min(120, end + lead_frames))
    }
    assert numbers == sorted(set(numbers))
    assert expected <= set(numbers) <= {n + step for n in expected for step in range(FPS)}
    assert (numbers[-1], duration) == (max(expected), pytest.approx(len(numbers) / FPS))


@pytest.mark.parametrize("jobs", [1, 2])
def test_cameras_are_letterboxed_in_wall_clock_order(joined_paths, tmp_path, jobs):
    white_frames = np.full((120, 64, 80), 255, np.uint8)
    portrait_path = write_video(
        tmp_path / "door.mp4", white_frames, 60, prepare=lambda s: s.set_display_rotation(90)
    )
    yard = create_camera_result(joined_paths[0], 40, (0, 1), (3, 4))
    door = create_camera_result(portrait_path, 20, (0, 1), camera="Дверь", size=(64, 80))
    results = [assign_start_time(yard, NOON), assign_start_time(door, NOON + timedelta(seconds=2))]
    fastad.recap(results, path := tmp_path / "r.mp4", lead=0, jobs=jobs)
    frames, numbers = read_gray_frames(path), read_numbers(path)
    assert (numbers[:10], numbers[-10:]) == ([*range(10)], [*range(30, 40)])
    assert len(frames) == pytest.approx(50, abs=1)  # 60 fps is halved
    assert np.count_nonzero(frames[20, 40] > 127) == pytest.approx(96 * 64 / 80, abs=2)
    with av.open(path) as container:
        stream = container.streams.video[0]
        times = [packet.dts for packet in container.demux(stream) if packet.size]
        assert (stream.cctx.name, stream.cctx.pix_fmt) == ("h264", "yuv420p")
        assert [chapter["metadata"]["title"] for chapter in container.chapters()] == [
            "yard 2026-03-14 12:00:00",
            "Дверь 2026-03-14 12:00:02",
            "yard 2026-03-14 12:00:03",
        ]
    assert all(first < second for first, second in pairwise(times))
    assert path.read_bytes().index(b"moov") < path.read_bytes().index(b"mdat")


def test_parameter_sets_do_not_depend_on_the_thread_count(tmp_path):
    def get_parameter_sets(thread_count):
        with av.open(tmp_path / "a.mp4", "w") as container:
            encoder = recap_video._create_encoder(container, (1920, 1080), thread_count)
            container.start_encoding()
            return encoder.stream.cctx.extradata

    assert get_parameter_sets(1) == get_parameter_sets(8) is not None


def plan_six_hour_event(path, **fields):
    result = create_camera_result(path, 40, (100, 21_700, 105))
    result.events = [replace(result.events[0], **fields)]
    result.frames = ScoreSummary(300_000, 30_000, np.zeros((0, 2)), np.zeros((0, 6)))
    shots = [shot for (shot,) in recap_planning.plan_scenes({result: result.events}, 3)]
    return shots, [tuple(shot.time_range) for shot in shots]


def test_long_stationary_event_shows_its_owner_and_its_end(joined_paths):
    owner = Owner("1", 96, ((95, 0, 0, 8, 8), (99, 8, 0, 8, 8)))
    trajectory = (100, 6, 0, 0, 8, 8), (21_700, 6, 0, 0, 8, 8)
    (first, last), ranges = plan_six_hour_event(
        joined_paths[0], cue="stillness", reason="left", owner=owner, trajectory=trajectory
    )
    assert ranges == [(93, 111), (21_691, 21_703)]
    assert (len(first.tracks), len(last.tracks)) == (2, 1)
    assert first.caption.format_fields(95) == ("left", "yard  0.mp4", "00:01:35")
    assert last.caption.format_fields(21_695)[0] == "6 h 00 min later: left"


def test_change_shows_before_its_cause_and_after(joined_paths):
    trajectory = (5000, 0, 0, 0, 8, 8), (5020, 0, 80, 0, 8, 8)
    shots, ranges = plan_six_hour_event(joined_paths[0], cue="changed", trajectory=trajectory)
    assert ranges == [(97, 111), (4997, 5023), (21_691, 21_703)]
    assert [len(shot.tracks) for shot in shots] == [1, 2, 1]


def test_copies_of_a_recording_are_shown_once(joined_paths, tmp_path):
    paths = joined_paths[0], shutil.copy(joined_paths[0], tmp_path)
    results = [create_camera_result(path, 40, (1, 2)) for path in paths]
    assert fastad.recap(results, tmp_path / "r.mp4", lead=0, jobs=1) == 1


def test_events_marked_normal_are_omitted(joined_paths, tmp_path):
    result = create_camera_result(joined_paths[0], 40, (0, 1), (3, 4))
    verdicts = write_verdicts(tmp_path / "v.csv", (result.path, 0, 1, "normal"))
    fastad.recap(result, tmp_path / "r.mp4", verdicts=verdicts, lead=0, jobs=2)
    assert read_numbers(tmp_path / "r.mp4") == [*range(30, 40)]


@pytest.mark.parametrize("release", RELEASES)
def test_recap_of_stored_alerts(release, tmp_path):
    alerts_path, path = STORED_DIRECTORY / release / "alerts.jsonl", tmp_path / "r.mp4"
    assert run_cli("report", alerts_path, "--recap", path, "--lead", 1, "-j1").exit_code == 0
    assert has_color(path)


def test_overlapping_clips_of_alerts_play_as_one_scene(tmp_path):
    def create_alert(first_frame, stop_frame, start, end):
        path = write_footage(tmp_path / f"{first_frame}.mp4", range(first_frame, stop_frame))
        (event,) = create_result(path, 0, (start, end)).events
        time = NOON + timedelta(seconds=start)
        fields = {"clip": str(path), "clip_start": first_frame / FPS, "frame_size": FRAME_SIZE}
        return fastad.Alert(
            source="gate", state="closed", id=path.stem, time=time, event=event, **fields
        )

    alerts = [create_alert(0, 30, 1, 2), create_alert(20, 55, 3.5, 4.5)]
    fastad.recap(alerts, tmp_path / "r.mp4", lead=10, jobs=1)
    assert read_numbers(tmp_path / "r.mp4") == [*range(55)]


@pytest.fixture
def results_path(joined_paths, tmp_path):
    """Results of copies of three consecutive files, with an event in the first and the last."""
    paths = [shutil.copy(path, tmp_path) for path in joined_paths]
    results = create_joined_results(paths, [(2, 3), (10, 11)])
    (path := tmp_path / "r.jsonl").write_text("\n".join(result.to_json() for result in results))
    return path


def test_missing_footage_is_an_error_only_if_it_has_an_event(results_path, tmp_path):
    arguments = "report", results_path, "--recap", tmp_path / "r.mp4", "--lead", 2, "-j1"
    (tmp_path / "1.mp4").unlink()
    assert run_cli(*arguments).exit_code == 0
    (tmp_path / "0.mp4").unlink()
    outcome = run_cli(*arguments)
    assert (outcome.exit_code, "0.mp4: no such recording" in outcome.stderr) == (1, True)
    assert read_numbers(tmp_path / "r.mp4") == [*range(80, 120)]
    (tmp_path / "2.mp4").unlink()
    outcome = run_cli(*arguments)
    assert (outcome.exit_code, "the earlier recap is kept" in outcome.stderr) == (1, True)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["r.jsonl", "r.mp4"]
    with pytest.raises(fastad.InputError, match="no such recording"):
        fastad.recap(results_path, tmp_path / "r.mp4", jobs=1)


def test_failed_scan_keeps_an_earlier_recap(results_path, tmp_path):
    notes, path = [], tmp_path / "r.mp4"
    fastad.recap(results_path, path, jobs=1)
    outcome = run_cli("detect", tmp_path / "missing.mp4", "--recap", path)
    assert (outcome.exit_code, "r.mp4 is not written" in outcome.stderr) == (1, True)
    fastad.recap(fastad.Result.from_error("a.mp4", "unreadable"), path, on_note=notes.append)
    assert (path.exists(), "errors: 1" in notes[0], "kept" in notes[0]) == (True, True, True)


def test_no_events_remove_an_earlier_recap(results_path, tmp_path):
    notes, path = [], tmp_path / "r\udcff:.mp4"
    assert fastad.recap(results_path, path, jobs=1) > 0
    assert fastad.recap(create_result(tmp_path / "0.mp4", 40), path, on_note=notes.append) == 0
    assert (path.exists(), "no events" in notes[0], "removed" in notes[0]) == (False, True, True)


@pytest.mark.parametrize(
    ("name", "cause"),
    [("0.mp4", "is an input"), ("other.mp4", "is not a recap"), ("r.jsonl", "must end in .mp4")],
)
def test_recap_replaces_no_other_file(results_path, tmp_path, name, cause):
    shutil.copy(tmp_path / "0.mp4", tmp_path / "other.mp4")
    original_bytes = (tmp_path / name).read_bytes()
    outcome = run_cli("report", results_path, "--recap", tmp_path / name)
    assert (outcome.exit_code, cause in outcome.stderr) == (2, True)
    with pytest.raises(ValueError, match=cause):
        fastad.recap(results_path, tmp_path / name)
    assert (tmp_path / name).read_bytes() == original_bytes


def test_recap_in_the_scanned_directory_is_not_footage(sample_directory, model, tmp_path):
    shutil.copy(sample_directory / "incident.mp4", tmp_path)
    model.save(model_path := tmp_path / "m.model")
    for _ in range(2):
        outcome = run_cli("detect", tmp_path, "--model", model_path, "--recap", tmp_path / "r.mp4")
        assert (outcome.exit_code, "recap: " in outcome.stderr) == (0, True)
    assert [source.name for source in find_sources(tmp_path)] == [str(tmp_path / "incident.mp4")]
