"""Discovery of labeled videos in directories and CSV files."""

import pytest

import cade
from cade.extraction.discovery import list_labeled_videos
from tests.cade.support.discovery import create_placeholder_files, list_annotations_and_notes


def test_directory_names_determine_labels_and_sites(tmp_path):
    create_placeholder_files(
        root := tmp_path / "normal" / "all", "=a/Normal/1.mp4", "=a/unreviewed/2.mp4", "3.mp4"
    )
    create_placeholder_files(
        root, "b/c/ABNORMAL/may/4.avi", "b/test/normal/5.mkv", "normal/6.mp4", "normal/7.txt"
    )
    annotations, (note,) = list_annotations_and_notes(root)
    assert annotations == [("_=a", 0, False), ("b/c", 1, False), ("b", 0, True), ("all", 0, False)]
    assert note.endswith(f"1, such as {root / '3.mp4'}")
    assert list_annotations_and_notes(root / "b" / "c", root / "=a" / "Normal")[0] == [
        ("c", 1, 0),
        ("_=a", 0, 0),
    ]


@pytest.mark.parametrize(
    "text",
    [
        "video,label,site\nin/1.mp4,0,gate\nin/2.mp4,1,gate",
        "\ufeffOur clips\r\n\r\nSite;Video;LABEL;Note\r\ngate;in\\1.mp4;Normal;\r\n;;;\r\n"
        "gate;in\\2.mp4;incident;x\r\n",
        "video\tlabel\nin/1.mp4\t0.0\nin/2.mp4\tTRUE\n",
    ],
)
def test_video_list_parsing_ignores_spreadsheet_formatting(tmp_path, text):
    create_placeholder_files(tmp_path, "in/1.mp4", "in/2.mp4")
    (path := tmp_path / "gate.csv").write_bytes(text.encode())
    assert list_annotations_and_notes(path) == ([("gate", 0, False), ("gate", 1, False)], [])
    assert list_labeled_videos(path, print)[1].source.name == str(tmp_path / "in" / "2.mp4")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("video,label\n1.mp4,maybe", "line 2: the label must be"),
        ("video,label\n1.mp4,0\n./1.mp4,1", "listed twice"),
        ("video,label,site\n1.mp4,0,gate\n2.mp4,1,", "site must be set .* missing for: 2.mp4"),
        ("video,label\n,1", "the video column is empty"),
        ("video,label\n", "has no videos"),
        ("video\n1.mp4", "found no header"),
    ],
)
def test_invalid_video_list_is_rejected(tmp_path, text, message):
    create_placeholder_files(tmp_path, "1.mp4")
    (tmp_path / "list.csv").write_text(text)
    with pytest.raises(cade.DataError, match=message):
        list_annotations_and_notes(tmp_path / "list.csv")
