"""Tests of the parsing and validation of label files."""

import pytest

import fastad
from fastad.labels.ground_truth import read_ground_truth

HEADER = "video,first_frame,last_frame\n"


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffvideo;first_frame;last_frame\r\na.mp4;3;5\r\n;;\r\n",
        "Lobby, March\n\nVideo\tFirst Frame\tLast Frame\n\nA.MP4\t3\t5\n",
        'note,last_frame,"video",first_frame\n"fell, then\nran",5.0, a ,3.0E+00\n',
        HEADER + "day1\\a.mp4,3,5\nb.mp4,,\n" + HEADER,
    ],
)
def test_read_ground_truth_accepts_csv_dialects(tmp_path, text):
    (path := tmp_path / "labels.csv").write_bytes(text.encode())
    assert [
        ground_truth.labels for ground_truth in read_ground_truth(["day1/a.mp4", "b.mp4"], path)
    ] == [
        [(3, 5)],
        [],
    ]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("l.csv", HEADER + "c.mp4,3,5", "line 2: 'c.mp4' matches none of the 3 inputs"),
        ("l.csv", HEADER + "a.mp4,3,5", "could be x/a.mp4 or y/a.mp4"),
        ("l.csv", HEADER + "b.mp4,5,3", "first frame <= last frame, got 5 to 3"),
        ("l.csv", HEADER + "b.mp4,0,1.000", "'1.000' is not a frame number"),
        ("l.csv", HEADER + "b.mp4,0,1,000", "more cells than the header"),
        ("l.csv", HEADER + "b.mp4,3", "'' is not a frame number"),
        ("l.csv", HEADER + ",3,5", "the video column is empty"),
        ("l.csv", "b.mp4,3,5", "no header with video, first_frame, last_frame"),
        ("l.m", "TestVideoFile{end+1}.gt_frame = [1:2];", "has 1 clips, but there are 3 inputs"),
        ("b.npy", "not an array", "cannot be read"),
        ("l.npz", "not an archive", "cannot be read"),
    ],
)
def test_read_ground_truth_rejects_invalid_labels(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(fastad.LabelError, match=message):
        read_ground_truth(["x/a.mp4", "y/a.mp4", "b.mp4"], tmp_path / name)
