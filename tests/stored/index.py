"""Writes an index, and what a search finds in it."""

import os
import shutil
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import fastad
from tests.stored.batch import load_model, run_command

VIDEO_NAME = "ch01_20260314_080000.mp4"
SEARCH_ARGUMENTS = ("search", "index", "--json", "--from", "2026-03-14", "--region", "0,0,200,240")


def store_files():
    """Index incident.mp4 under a name with a time, with the verdict on it."""
    shutil.copy("incident.mp4", VIDEO_NAME)
    with _fix_video_path():
        fastad.index(VIDEO_NAME, "index", load_model(), time_zone="Europe/Berlin", jobs=1)
    os.remove(VIDEO_NAME)
    fastad.add_verdicts("index", "verdicts.csv")
    Path("search.jsonl").write_text(run_command(*SEARCH_ARGUMENTS))


@contextmanager
def _fix_video_path():
    abspath = os.path.abspath
    with patch(
        "os.path.abspath", lambda path: f"/footage/{path}" if path == VIDEO_NAME else abspath(path)
    ):
        yield
