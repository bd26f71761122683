"""Parsing of verdict files."""

import pytest

import fastad
from fastad.labels.verdicts import read_verdicts
from fastad.utils.timecodes import TimeRange


@pytest.mark.parametrize(
    "text",
    [
        '\ufeffvideo,start,end,verdict\r\n"a, b.mp4",61.50,65.00,normal\r\n',
        "Monday\n\nVerdict;Video;End;Start;Note\nNORMAL;a, b.mp4;65;61,5;the cleaner\n;;;;\n",
        "video\tstart\tend\tverdict\na, b.mp4\t00:01:01.5\t1:05\tincident\nc.mp4\t1\t2\t\n"
        "a, b.mp4\t61.5\t65\t normal \n",
    ],
)
def test_read_verdicts_accepts_csv_dialects(tmp_path, text):
    (tmp_path / "v.csv").write_bytes(text.encode())
    assert [v[:3] for v in read_verdicts(tmp_path / "v.csv")] == [
        ("a, b.mp4", TimeRange(61.5, 65), True)
    ]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("", "contains no verdicts"),
        ("a.mp4,1,2,maybe", "line 2: the verdict must be normal or incident"),
        ("a.mp4,2,1,normal", "line 2: end must be after start"),
        ("a.mp4,soon,2,normal", "line 2: 'soon' is not a time"),
        ("a.mp4,,2,normal", "line 2: a verdict needs"),
    ],
)
def test_read_verdicts_reports_invalid_row(tmp_path, row, cause):
    (tmp_path / "v.csv").write_text(f"video,start,end,verdict\n{row}\n")
    with pytest.raises(fastad.LabelError, match=cause):
        read_verdicts(tmp_path / "v.csv")
