"""A scan with a resume directory processes each file once."""

import os
import re
import shutil
import signal
import subprocess
import sys
from functools import partial
from subprocess import PIPE

import numpy as np
import pytest

import fastad
from fastad.store.database import open_index
from tests.support.media import write_images, write_video
from tests.support.serialization import to_json_lines


@pytest.fixture
def input_directory(tmp_path, sample_directory):
    (directory := tmp_path / "archive").mkdir()
    for name, original in {"1": "normal", "2": "incident", "3": "normal"}.items():
        shutil.copy(sample_directory / f"{original}.mp4", directory / f"{name}.mp4")
    return directory


def detect_with_resume(input_directory, model=None, **options):
    return list(
        fastad.detect_all(input_directory, model, resume=input_directory / "state", **options)
    )


def get_reuse_flags(results):
    return [result.is_reused for result in results]


@pytest.mark.parametrize("with_model", [True, False])
def test_interrupted_scan_resumes_with_equal_results(input_directory, model, with_model):
    model = model if with_model else None
    expected = list(fastad.detect_all(input_directory, model))
    interrupted = fastad.detect_all(input_directory, model, resume=input_directory / "state")
    next(interrupted), interrupted.close()
    resumed = detect_with_resume(input_directory, model)
    assert get_reuse_flags(resumed) == [True, False, True]  # the third is a copy of the first
    assert to_json_lines(resumed) == to_json_lines(expected)
    np.testing.assert_array_equal(resumed[1].score_rows, expected[1].score_rows)


def test_resume_reuses_model_and_scans_only_new_or_modified_files(
    input_directory, sample_directory, normal_frames
):
    first = detect_with_resume(input_directory)
    (model_path,) = input_directory.glob("state/*/*.model")
    model_bytes = model_path.read_bytes()
    shutil.copy(sample_directory / "incident.mp4", input_directory / "3.mp4")
    shutil.copy(sample_directory / "normal.mp4", input_directory / "4.mp4")
    write_video(input_directory / "5.mp4", np.flip(normal_frames[:100], (1, 2)))
    second = detect_with_resume(input_directory)
    assert get_reuse_flags(second) == [True, True, True, True, False]  # 3 and 4 are copies
    assert [(result.camera.view, result.scan.view_file_count) for result in second] == [
        (1, 3)
    ] * 4 + [(2, 1)]
    assert model_path.read_bytes() == model_bytes
    assert second[2].events == first[1].events != []
    assert (
        second[2].events == fastad.detect(input_directory / "3.mp4", fastad.load(model_path)).events
    )
    assert all(get_reuse_flags(detect_with_resume(input_directory)))


def test_only_options_that_change_scores_invalidate_cache(input_directory, model, paper_model):
    detect_with_resume(input_directory, model)
    retuned = detect_with_resume(input_directory, model, top=2, false_alarms=100)
    assert all(get_reuse_flags(retuned))
    assert to_json_lines(retuned) == to_json_lines(
        fastad.detect_all(input_directory, model, top=2, false_alarms=100)
    )
    for other_model, options in [
        (paper_model, {}),
        (model, {"ignore": ["0,0,9,9"]}),
        (model, {"fps": 5}),
    ]:
        assert not any(get_reuse_flags(detect_with_resume(input_directory, other_model, **options)))
    assert all(get_reuse_flags(detect_with_resume(input_directory, model)))


def test_cached_model_uses_false_alarm_rate_of_current_run(input_directory):
    path = input_directory / "2.mp4"
    results = [
        fastad.detect(path, resume=input_directory / "state", **options)
        for options in ({"false_alarms": 36}, {}, {"exact": True})
    ]
    assert get_reuse_flags(results) == [False, True, False]
    assert [result.scan.threshold for result in results[:2]] == pytest.approx([2, 2.954], abs=1e-3)


def test_missing_or_corrupt_cache_entries_are_recomputed(input_directory):
    expected = to_json_lines(detect_with_resume(input_directory))
    content_id = fastad.Result.from_json(expected[1]).recording.content_id

    def corrupt_entries(assignment):
        with open_index(input_directory / "state", "write") as connection:
            query = f"UPDATE cache_entries SET {assignment} WHERE content_id = ?"
            connection.execute(query, (content_id,))

    corrupt_entries("metadata = '{'")
    assert get_reuse_flags(detect_with_resume(input_directory)) == [True, False, True]
    corrupt_entries("arrays = substr(arrays, 1, 50)")
    assert "cached scan is corrupt" in detect_with_resume(input_directory)[1].error
    assert to_json_lines(detect_with_resume(input_directory)) == expected
    next(input_directory.glob("state/*/*.model")).unlink()
    rescanned = detect_with_resume(input_directory)
    assert (get_reuse_flags(rescanned), to_json_lines(rescanned)) == ([False] * 3, expected)


def test_resume_preserves_read_errors(input_directory, model, incident_frames):
    (input_directory / "1.mp4").write_text("not a video")
    os.truncate(
        truncated_path := write_video(input_directory / "4.mkv", incident_frames),
        truncated_path.stat().st_size // 2,
    )
    first = detect_with_resume(input_directory, model)
    second = detect_with_resume(input_directory, model)
    assert get_reuse_flags(second) == [False, True, True, True]
    assert [result.complete for result in second] == [False, True, True, False]
    assert (to_json_lines(second), second[3].gaps) == (to_json_lines(first), first[3].gaps)


def test_modified_image_invalidates_cached_image_sequence(tmp_path, model, incident_frames):
    write_images(tmp_path / "images", incident_frames[:20], "{}.bmp")
    runs = [detect_with_resume(tmp_path, model), detect_with_resume(tmp_path, model)]
    shutil.copy(tmp_path / "images" / "19.bmp", tmp_path / "images" / "7.bmp")
    assert [get_reuse_flags(run) for run in (*runs, detect_with_resume(tmp_path, model))] == [
        [False],
        [True],
        [False],
    ]


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize("stop_signal", [signal.SIGINT, getattr(signal, "SIGKILL", None)])
def test_signaled_command_leaves_no_workers_and_resumes(
    input_directory, sample_directory, stop_signal
):
    video_bytes = (sample_directory / "incident.mp4").read_bytes()
    for number in range(4, 40):  # a `free` box makes each distinct
        box = b"\0\0\0\x09free" + bytes([number])
        (input_directory / f"{number}.mp4").write_bytes(video_bytes + box)
    command = [
        sys.executable,
        "-m",
        "fastad",
        "detect",
        input_directory,
        "--model",
        sample_directory / "scene.model",
    ]
    command += ["--resume", input_directory / "state", "--jobs", "2"]
    restore_sigint = partial(
        signal.signal, signal.SIGINT, signal.SIG_DFL
    )  # a background job ignores it
    with subprocess.Popen(
        [*command, "--json"], stdout=PIPE, stderr=PIPE, preexec_fn=restore_sigint
    ) as process:
        try:
            process.stdout.readline()
            process.send_signal(stop_signal)
            _, stderr = process.communicate(timeout=20)  # a living worker holds the pipes open
        finally:
            process.kill()
    assert process.returncode != 0
    assert b"Traceback" not in stderr
    stdout = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert 1 <= int(re.search(r"\n39 inputs, .* (\d+) from an earlier run", stdout)[1]) < 39
