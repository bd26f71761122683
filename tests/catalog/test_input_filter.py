"""Exported clips and model files in an input directory are not scanned."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors
import safetensors.numpy

import fastad
from fastad.sources.discovery import check_safe_to_overwrite, find_sources
from tests.catalog.segment_files import (
    detect_all,
)
from tests.support.media import (
    copy_packets,
    write_video,
)


@pytest.mark.slow
def test_clips_in_input_directory_do_not_change_results(uncut_path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(uncut_path, "yard.mp4")

    def detect(*arguments):
        command = [sys.executable, "-m", "fastad", "detect", *arguments, "--json", "--jobs", "1"]
        output = subprocess.run(command, capture_output=True, check=True).stdout
        return [json.loads(line) for line in output.splitlines()]

    expected = detect(".", "--clips", "clips")
    clips = sorted(map(str, Path("clips").glob("*.mp4")))
    assert len(clips) == len(expected[0]["events"]) > 0
    assert detect(".", "--clips", "clips") == expected
    explicit_results = detect("yard.mp4", "clips")
    assert [line["path"] for line in explicit_results] == ["yard.mp4", *clips]
    assert explicit_results[0]["events"] == expected[0]["events"]


def test_an_untagged_clip_is_skipped_only_if_another_file_has_its_packets(
    sample_directory, model, incident_frames, tmp_path
):
    shutil.copy(sample_directory / "normal.mp4", tmp_path / "yard.mp4")
    copy_packets(
        sample_directory / "normal.mp4", tmp_path / "yard_00-00-01.mp4", lambda n, _: n < 20
    )
    write_video(tmp_path / "yard_00-00-02.mp4", incident_frames[:20])
    names = [os.path.basename(result.path) for result in detect_all(tmp_path, model, end=2)]
    assert names == ["yard.mp4", "yard_00-00-02.mp4"]


def test_model_file_containing_video_bytes_is_not_a_source(tmp_path, frames):
    video = write_video(tmp_path / "yard.m4v", frames[:20], codec="mpeg4", format="m4v")
    weights = {"weights": np.fromfile(video, np.uint8)}
    safetensors.numpy.save_file(weights, path := tmp_path / "yard.model", {"format": "fastad"})
    assert [source.name for source in find_sources(tmp_path)] == [str(video)]
    check_safe_to_overwrite(path)


def test_eval_skips_clips_in_the_input_directory(joined_results, uncut_path, small_model, tmp_path):
    shutil.copy(uncut_path, tmp_path / "yard.mp4")
    assert fastad.cut_clips(joined_results, tmp_path / "clips", jobs=1)
    (labels_path := tmp_path / "labels.csv").write_text(
        "video,first_frame,last_frame\nyard,210,250\n"
    )
    evaluation = fastad.evaluate(tmp_path, small_model, labels_path, jobs=1)
    assert (evaluation.videos, evaluation.frames) == (1, 300)
