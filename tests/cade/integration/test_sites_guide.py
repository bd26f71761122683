"""The commands of docs/guides/sites.md, run verbatim with a tiny encoder."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from cade.recognition.encoder import DEFAULT_ENCODER
from tests.support.media import REPOSITORY_ROOT, write_video
from tests.support.siglip import write_siglip
from tests.support.synthetic_scene import FPS, PedestrianCrossing
from tests.support.teaching import render_figures, write_verdicts

CROSSINGS = [PedestrianCrossing(start, speed=4.0) for start in range(1, 36, 5)]


@pytest.mark.slow
def test_sites_guide_finds_the_incidents_of_both_sites(tmp_path):
    write_siglip(tmp_path / DEFAULT_ENCODER)  # a directory takes precedence over a model ID
    incidents, normal = CROSSINGS[1::2], CROSSINGS[::2]
    for site, color in ("gate", "red"), ("yard", "green"):
        (tmp_path / site).mkdir()
        frames = render_figures(37, gray=normal, **{color: incidents})
        video = write_video(tmp_path / site / "monday.mp4", frames, FPS)
        write_verdicts(tmp_path / f"{site}.csv", [video], incidents, normal)
    frames = render_figures(37, gray=CROSSINGS[:5], red=CROSSINGS[5:6], green=CROSSINGS[6:])
    write_video(tmp_path / "tuesday.mp4", frames, FPS)

    guide = (REPOSITORY_ROOT / "docs/guides/sites.md").read_text()
    script = "".join(re.findall(r"```sh\n(.*?)```", guide, re.S))
    search_path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    env = os.environ | {"PATH": search_path, "OMP_NUM_THREADS": "1"}
    process = subprocess.run(["sh", "-ec", script], cwd=tmp_path, env=env, capture_output=True)
    assert process.returncode == 0, process.stderr.decode()

    assert b"runs/both: learned from 3 incidents, 4 normal verdicts" in process.stdout
    events = json.loads((tmp_path / "tuesday.jsonl").read_text())["events"]
    starts = [event["start"] for event in events if event["cue"] == "learned"]
    assert starts == pytest.approx([crossing.start for crossing in CROSSINGS[5:]], abs=1)
    assert "<video" in (tmp_path / "tuesday.html").read_text()
