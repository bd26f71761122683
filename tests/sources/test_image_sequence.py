"""Tests of reading directories of numbered images."""

import os

import numpy as np
import pytest

import fastad
from fastad.sources.discovery import find_sources
from tests.support.media import write_images


@pytest.mark.parametrize("pattern", ["{}.png", "frame{:03}.BMP", "{:03}.tif", "{}.pgm"])
def test_image_sequence_scores_equal_array_scores(tmp_path, paper_model, incident_frames, pattern):
    frames, model = incident_frames[45:75], paper_model
    write_images(tmp_path, frames, pattern)
    for unrelated_name in ("._1.png", ".DS_Store", "notes.txt", "cover.png", "plan 2.png"):
        (tmp_path / unrelated_name).write_text("litter " * 200)
    result = fastad.detect(tmp_path, model)
    assert result.complete
    np.testing.assert_array_equal(result.score_rows, fastad.detect(frames, model).score_rows)


@pytest.mark.parametrize("corrupt_index", [0, 12, 29])
def test_corrupt_image_keeps_its_frame_index(tmp_path, model, incident_frames, corrupt_index):
    write_images(tmp_path, incident_frames[45:75], "{}.tif")
    os.truncate(tmp_path / f"{corrupt_index + 1}.tif", 100)
    result = fastad.detect(tmp_path, model)
    assert (result.frame_count, result.gaps) == (
        30,
        [pytest.approx((corrupt_index / 10, corrupt_index / 10 + 0.1))],
    )
    assert f"damaged, so 00:00:0{corrupt_index / 10} to" in result.error
    assert result.events[0].last_frame == 29


def test_truncated_jpeg_is_reported_as_gap(tmp_path, model, incident_frames):
    write_images(tmp_path, incident_frames[:30], "{}.jpg")
    os.truncate(truncated_path := tmp_path / "13.jpg", truncated_path.stat().st_size // 2)
    with (tmp_path / "20.jpg").open("ab") as file:
        file.write(b"a camera's notes")
    result = fastad.detect(tmp_path, model)
    assert (result.gaps, result.events) == ([pytest.approx((1.2, 1.3))], [])


def test_second_image_sequence_is_separate_stream(tmp_path, model, incident_frames):
    write_images(tmp_path, incident_frames[:40], "front{}.bmp")
    write_images(tmp_path, incident_frames[45:75], "back{}.bmp")
    (source,) = find_sources(tmp_path)
    assert [(stream.stream_index, stream.frame_count) for stream in source.list_streams()] == [
        (0, 40),
        (1, 30),
    ]


def test_image_format_is_detected_from_content(tmp_path, paper_model, incident_frames):
    frames, model = incident_frames[50:62], paper_model
    for index, frame in enumerate(frames):
        write_images(tmp_path, [frame], name := ["a.png", "a.bmp", "a.tif"][index // 2 % 3])
        (tmp_path / name).rename(tmp_path / f"{index}.jpg")
    np.testing.assert_array_equal(
        fastad.detect(tmp_path, model).score_rows, fastad.detect(frames, model).score_rows
    )
